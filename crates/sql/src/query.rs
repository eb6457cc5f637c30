//! Queries: `WITH`, `UNION ALL`, `VALUES`, and the ordering and limit that end them.

use ogham_functions::Expr;
use ogham_functions::library::time::cast_in_zone;
use ogham_plan::{Plan, Relation, SortKey};
use ogham_types::{Error, Result, Type, Value};
use sqlparser::ast::{self, LimitClause, OrderByExpr, OrderByKind, Query, SetExpr, SetOperator, SetQuantifier};

use crate::Binder;
use crate::parse::{at, refuse, start_of};
use crate::scope::Scope;

pub(crate) const MAX_PLAN_NODES: usize = 200_000;

/// What follows the body of a query.
pub(crate) struct Ending<'a> {
    pub order: &'a [OrderByExpr],
    pub offset: usize,
    pub count: Option<usize>,
    /// Whether someone may see or rely on the order of the rows.
    pub is_order_seen: bool,
}

impl Binder<'_> {
    pub fn query(&mut self, query: &Query, is_order_seen: bool) -> Result<Relation> {
        refuse(&[
            (query.with.as_ref().is_some_and(|with| with.recursive), "WITH RECURSIVE"),
            (!query.locks.is_empty() || query.for_clause.is_some(), "FOR"),
            (query.settings.is_some() || query.format_clause.is_some(), "SETTINGS or FORMAT"),
            (!query.pipe_operators.is_empty(), "the pipe operator"),
        ])?;
        let outer_names = self.named.len();
        for table in query.with.iter().flat_map(|with| &with.cte_tables) {
            let relation = self.query(&table.query, false)?;
            self.named.push((table.alias.name.value.clone(), crate::from::renamed(relation, &table.alias)?));
        }
        let ending = self.ending(query, is_order_seen)?;
        let relation = match &*query.body {
            SetExpr::Select(select) => self.select(select, &ending),
            body => self.set(body).and_then(|relation| self.end(relation, &ending)),
        };
        self.named.truncate(outer_names);
        relation
    }

    fn ending<'a>(&mut self, query: &'a Query, is_order_seen: bool) -> Result<Ending<'a>> {
        let order = match query.order_by.as_ref().map(|order| (&order.kind, &order.interpolate)) {
            None => &[][..],
            Some((OrderByKind::Expressions(order), None)) if order.iter().all(|key| key.with_fill.is_none()) => order,
            Some(_) => return Err(Error::unsupported("this form of ORDER BY")),
        };
        let (offset, mut count) = match &query.limit_clause {
            None => (None, None),
            Some(LimitClause::OffsetCommaLimit { offset, limit }) => (Some(offset), Some(limit)),
            Some(LimitClause::LimitOffset { limit, offset, limit_by }) => {
                refuse(&[(!limit_by.is_empty(), "LIMIT BY")])?;
                (offset.as_ref().map(|offset| &offset.value), limit.as_ref())
            }
        };
        if let Some(fetch) = &query.fetch {
            refuse(&[(
                fetch.with_ties || fetch.percent || fetch.quantity.is_none() || count.is_some(),
                "this form of FETCH",
            )])?;
            count = fetch.quantity.as_ref();
        }
        let mut whole_number = |expr: &ast::Expr| {
            let number = self.expr(expr, &mut Scope::default())?.cast(Type::Long)?;
            let number = number.as_literal().and_then(|number| usize::try_from(number.as_long()?).ok());
            number.ok_or_else(|| {
                at(
                    Error::invalid(format!("LIMIT and OFFSET take a whole number of 0 or more, not [{expr}]")),
                    start_of(expr),
                )
            })
        };
        let (offset, count) =
            (offset.map(&mut whole_number).transpose()?.unwrap_or(0), count.map(whole_number).transpose()?);
        Ok(Ending { order, offset, count, is_order_seen: is_order_seen || offset > 0 || count.is_some() })
    }

    fn end(&mut self, relation: Relation, ending: &Ending) -> Result<Relation> {
        let (mut scope, outputs) = (Scope::of(&relation, None), relation.plan.columns());
        let order = self.sort_keys(ending.order, &outputs, &mut scope)?;
        Ok(Relation { plan: relation.plan.select(outputs, order, ending.offset, ending.count)?, ..relation })
    }

    pub fn sort_keys(&mut self, order: &[OrderByExpr], outputs: &[Expr], scope: &mut Scope) -> Result<Vec<SortKey>> {
        let key = |key: &OrderByExpr| {
            let sort = SortKey::new(self.ordinal_or_expr(&key.expr, outputs, scope)?, key.options.asc == Some(false));
            Ok(SortKey { has_nulls_first: key.options.nulls_first.unwrap_or(sort.has_nulls_first), ..sort })
        };
        order.iter().map(key).collect()
    }

    /// In `GROUP BY` and `ORDER BY`, a bare integer stands for that item of the select list.
    pub fn ordinal_or_expr(&mut self, expr: &ast::Expr, outputs: &[Expr], scope: &mut Scope) -> Result<Expr> {
        let ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(number, _), span }) = expr else {
            return self.expr(expr, scope);
        };
        let output = number.parse::<usize>().ok().and_then(|ordinal| outputs.get(ordinal.checked_sub(1)?));
        output.cloned().ok_or_else(|| {
            at(Error::invalid(format!("there is no column {number}; the select list has {}", outputs.len())), *span)
        })
    }

    fn set(&mut self, mut body: &SetExpr) -> Result<Relation> {
        let mut parts = Vec::new();
        while let SetExpr::SetOperation { left, op, set_quantifier, right } = body {
            if (*op, *set_quantifier) != (SetOperator::Union, SetQuantifier::All) {
                return Err(Error::unsupported(format_args!("{op}, other than UNION ALL,")));
            }
            parts.push(&**right);
            body = left;
        }
        let part = |part: &SetExpr| match part {
            SetExpr::Select(select) => {
                self.select(select, &Ending { order: &[], offset: 0, count: None, is_order_seen: true })
            }
            SetExpr::Query(query) => self.query(query, true),
            SetExpr::Values(values) => self.values(values),
            SetExpr::SetOperation { .. } => self.set(part),
            _ => Err(Error::unsupported("a statement inside a query")),
        };
        let mut parts = parts.into_iter().chain([body]).rev().map(part).collect::<Result<Vec<_>>>()?;
        if parts.len() == 1 {
            return Ok(parts.remove(0));
        }
        let (names, types) = (parts[0].names.clone(), common_types(parts.iter().map(|part| part.plan.types()))?);
        let conform = |Relation { plan, .. }| {
            let columns = plan.columns().into_iter().zip(&types).map(|(column, &ty)| self.convert(column, ty));
            plan.project(columns.collect::<Result<_>>()?)
        };
        Ok(Relation { names, plan: Plan::Union(parts.into_iter().map(conform).collect::<Result<_>>()?) })
    }

    fn values(&mut self, values: &ast::Values) -> Result<Relation> {
        let bind_row = |row: &ast::Parens<Vec<ast::Expr>>| {
            row.content.iter().map(|cell| self.expr(cell, &mut Scope::default())).collect()
        };
        let rows: Vec<Vec<Expr>> = values.rows.iter().map(bind_row).collect::<Result<_>>()?;
        let types = common_types(rows.iter().map(|row| row.iter().map(Expr::ty).collect()))?;
        let value = |(cell, &ty): (Expr, &Type)| Ok(Value::from_array(&self.convert(cell, ty)?.evaluate(&[], 1)?, 0));
        let rows =
            rows.into_iter().map(|row| row.into_iter().zip(&types).map(value).collect()).collect::<Result<_>>()?;
        Ok(Relation {
            names: (0..types.len()).map(|index| format!("EXPR${index}")).collect(),
            plan: Plan::values(types, rows),
        })
    }

    fn convert(&self, expr: Expr, ty: Type) -> Result<Expr> {
        let converted = cast_in_zone(expr, ty.single(), &self.context.clock.zone)?;
        Ok(if ty == Type::MultiString { converted.into_multi_value() } else { converted })
    }
}

fn common_types(mut rows: impl Iterator<Item = Vec<Type>>) -> Result<Vec<Type>> {
    let first = rows.next().unwrap_or_default();
    rows.try_fold(first, |common, row| {
        if common.len() != row.len() {
            return Err(Error::invalid(format!(
                "one part has {} columns and another {}; all must have as many",
                common.len(),
                row.len()
            )));
        }
        let unify = |(a, b): (Type, Type)| {
            a.unify(b).ok_or_else(|| Error::invalid(format!("a column is {a} in one part and {b} in another")))
        };
        common.into_iter().zip(row).map(unify).collect()
    })
}
