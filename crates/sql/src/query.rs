//! Queries: `WITH`, and the ordering and limit that end them.

use ogham_functions::Expr;
use ogham_plan::{Relation, SortKey};
use ogham_types::{Error, Result, Type};
use sqlparser::ast::{self, LimitClause, OrderByExpr, OrderByKind, Query, SetExpr};

use crate::Binder;
use crate::parse::{at, refuse, start_of};
use crate::scope::Scope;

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
        self.correlated_query(query, is_order_seen, None)
    }

    /// `outer` has the distinct values of the outer columns that the query names. The plan gives them after its own columns.
    pub fn correlated_query(&mut self, query: &Query, is_order_seen: bool, outer: Option<Scope>) -> Result<Relation> {
        let outer_names = self.named.len();
        self.queries += 1;
        let relation = self.query_within(query, is_order_seen, outer);
        self.queries -= 1;
        self.named.truncate(outer_names);
        relation
    }

    fn query_within(&mut self, query: &Query, is_order_seen: bool, outer: Option<Scope>) -> Result<Relation> {
        refuse(&[
            (query.with.as_ref().is_some_and(|with| with.recursive), "WITH RECURSIVE"),
            (!query.locks.is_empty() || query.for_clause.is_some(), "FOR"),
            (query.settings.is_some() || query.format_clause.is_some(), "SETTINGS or FORMAT"),
            (!query.pipe_operators.is_empty(), "the pipe operator"),
        ])?;
        for table in query.with.iter().flat_map(|with| &with.cte_tables) {
            let relation = self.query(&table.query, false)?;
            self.named.push((table.alias.name.value.clone(), crate::from::renamed(relation, &table.alias)?));
        }
        let ending = self.ending(query, is_order_seen)?;
        match &*query.body {
            SetExpr::Select(select) => self.select(select, &ending, outer),
            body => self.set(body).and_then(|relation| self.end(relation, &ending)),
        }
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
        let (names, outputs) = (relation.names.clone(), relation.plan.columns());
        let mut scope = Scope::of(relation, None);
        let order = self.sort_keys(ending.order, Some(&outputs), &mut scope)?;
        Ok(Relation { plan: scope.plan.select(outputs, order, ending.offset, ending.count)?, names })
    }

    /// With `outputs`, a number stands for one of them.
    pub fn sort_keys(
        &mut self,
        order: &[OrderByExpr],
        outputs: Option<&[Expr]>,
        scope: &mut Scope,
    ) -> Result<Vec<SortKey>> {
        let key = |key: &OrderByExpr| {
            let expr = match outputs {
                Some(outputs) => self.ordinal_or_expr(&key.expr, outputs, scope),
                None => self.expr(&key.expr, scope),
            };
            let sort = SortKey::new(expr?, key.options.asc == Some(false));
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
}
