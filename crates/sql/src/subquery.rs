//! Subqueries in expressions.
//!
//! One that stands alone is run while binding, and becomes literals that the scan can use. One that names columns of
//! the query around it is run once for all their distinct values, which join its own tables, and is joined back on those.

use ogham_functions::aggregate::{Aggregate, Aggregator};
use ogham_functions::{Comparison, Expr, Kernel};
use ogham_plan::{JoinKind, Plan};
use ogham_types::{Error, Result, Type, Value, quoted};
use sqlparser::ast::{BinaryOperator, Query, SetExpr};

use crate::Binder;
use crate::scope::{Named, Origin, Scope, has_later_result};

/// A longer list is joined to instead.
const MAX_LISTED_VALUES: usize = 200_000;
/// What each try at binding counts for, so that nested subqueries cannot multiply them without end.
const ATTEMPT_NODES: usize = 100;

struct Subquery {
    /// Its own columns, then one for each of `outer`.
    plan: Plan,
    own: Vec<Expr>,
    /// The columns that it names of the query around it.
    outer: Vec<Expr>,
}

impl Binder<'_> {
    pub fn scalar_subquery(&mut self, query: &Query, scope: &mut Scope) -> Result<Expr> {
        let subquery = self.subquery(query, Some(1), scope)?;
        let too_many =
            || Error::invalid("a subquery that is used as a value gave more than one row; aggregate it, or use IN");
        let value = subquery.own[0].clone();
        if subquery.outer.is_empty() {
            return match &self.rows(subquery.plan.limit(0, Some(2)))?[..] {
                [] => Ok(Expr::null(value.ty().single())),
                [row] => Ok(literal(&row[0], value.ty())),
                _ => Err(too_many()),
            };
        }
        let aggregates = vec![Aggregate::new(Aggregator::Any, vec![value.clone()])?, Aggregate::count()];
        let results = subquery.attach(None, aggregates, scope)?;
        let only = Kernel::new("only_row", move |args| match ogham_functions::true_rows(&args[1]).count_set_bits() {
            0 => Ok(args[0].clone()),
            _ => Err(too_many()),
        });
        Ok(only.call(
            vec![results[0].clone(), results[1].clone().compare(Comparison::Greater, Expr::literal(1))?],
            value.ty(),
        ))
    }

    pub fn exists(&mut self, query: &Query, scope: &mut Scope) -> Result<Expr> {
        let subquery = self.subquery(query, None, scope)?;
        if subquery.outer.is_empty() {
            return Ok(Expr::literal(!self.rows(subquery.plan.project(Vec::new())?.limit(0, Some(1)))?.is_empty()));
        }
        Ok(subquery.attach(None, vec![Aggregate::count()], scope)?.remove(0).is_null().negated())
    }

    /// `values` is one value, or a row of them.
    pub fn in_subquery(&mut self, values: Vec<Expr>, query: &Query, scope: &mut Scope) -> Result<Expr> {
        let subquery = self.subquery(query, Some(values.len()), scope)?;
        let may_join = scope.may_grow && matches!(&values[..], [value] if !has_later_result(value));
        if subquery.outer.is_empty() {
            let distinct = subquery.plan.clone().aggregate(subquery.own.clone(), Vec::new())?;
            let (types, rows) = (distinct.types(), self.rows(distinct.limit(0, Some(MAX_LISTED_VALUES + 1)))?);
            if rows.len() <= MAX_LISTED_VALUES {
                let literals =
                    |row: &Vec<Value>| row.iter().zip(&types).map(|(value, &ty)| literal(value, ty)).collect();
                return self.is_among(values, rows.iter().map(literals).collect());
            }
        }
        if !may_join {
            return Err(Error::unsupported(format_args!(
                "IN of a row or an aggregate, or in ON, with a subquery that is correlated or has over {MAX_LISTED_VALUES} values,"
            )));
        }
        let (value, member) = (values[0].clone(), subquery.own[0].clone());
        let is_absent = subquery.attach(Some(&value), vec![Aggregate::count()], scope)?.remove(0).is_null();
        let counts =
            subquery.attach(None, vec![Aggregate::count(), Aggregate::count().filtered(member.is_null())?], scope)?;
        found_or_unknown(is_absent.negated(), value, &counts[0], &counts[1])
    }

    /// `value operator ANY (query)`, or `ALL`, which is that the opposite comparison holds for none.
    pub fn quantified(
        &mut self,
        value: Expr,
        operator: &BinaryOperator,
        is_all: bool,
        query: &Query,
        scope: &mut Scope,
    ) -> Result<Expr> {
        use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
        use Comparison::{Greater, GreaterOrEqual, Less, LessOrEqual};
        let comparisons: &[Comparison] = match (operator, is_all) {
            (Eq, false) => return self.in_subquery(vec![value], query, scope),
            (NotEq, true) => return Ok(self.in_subquery(vec![value], query, scope)?.negated()),
            (NotEq, false) | (Eq, true) => &[Less, Greater],
            (Lt, false) | (GtEq, true) => &[Less],
            (LtEq, false) | (Gt, true) => &[LessOrEqual],
            (Gt, false) | (LtEq, true) => &[Greater],
            (GtEq, false) | (Lt, true) => &[GreaterOrEqual],
            _ => return Err(Error::unsupported(format_args!("ANY or ALL after {operator}"))),
        };
        let any = self.holds_for_any(value, comparisons, query, scope)?;
        Ok(if is_all { any.negated() } else { any })
    }

    /// An ordering holds for some member if it holds for the least or the greatest.
    fn holds_for_any(
        &mut self,
        value: Expr,
        comparisons: &[Comparison],
        query: &Query,
        scope: &mut Scope,
    ) -> Result<Expr> {
        let subquery = self.subquery(query, Some(1), scope)?;
        let member = subquery.own[0].clone();
        if is_multi_value(&value) || is_multi_value(&member) {
            return Err(Error::unsupported("ANY or ALL of a multi-value string"));
        }
        let (value, member) =
            (self.comparable_with(value.clone(), member.ty())?, self.comparable_with(member, value.ty())?);
        let member = member.clone().cast(Expr::comparison_type(value.ty(), member.ty())?)?;
        let aggregates = vec![
            Aggregate::new(Aggregator::Min, vec![member.clone()])?,
            Aggregate::new(Aggregator::Max, vec![member.clone()])?,
            Aggregate::count(),
            Aggregate::count().filtered(member.is_null())?,
        ];
        let results = if subquery.outer.is_empty() {
            let totals = subquery.plan.aggregate(Vec::new(), aggregates)?;
            let types = totals.types();
            self.rows(totals)?[0].iter().zip(types).map(|(value, ty)| literal(value, ty)).collect()
        } else {
            subquery.attach(None, aggregates, scope)?
        };
        let holds = |&comparison: &Comparison| {
            let needs_greatest = matches!(comparison, Comparison::Less | Comparison::LessOrEqual);
            value.clone().compare(comparison, results[usize::from(needs_greatest)].clone())
        };
        let is_found = Expr::or(comparisons.iter().map(holds).collect::<Result<Vec<_>>>()?);
        found_or_unknown(is_found, value, &results[2], &results[3])
    }

    /// Binds again with each column that the subquery turns out to need from `scope`.
    fn subquery(&mut self, query: &Query, width: Option<usize>, scope: &Scope) -> Result<Subquery> {
        let (mut needed, rows) = (Vec::<usize>::new(), scope.before_subqueries.as_ref().unwrap_or(&scope.plan));
        loop {
            self.spend(ATTEMPT_NODES + if needed.is_empty() { 0 } else { rows.size() })?;
            let outer: Vec<Expr> = needed.iter().map(|&index| scope.expr(index)).collect();
            let distinct = || {
                let columns =
                    needed.iter().map(|&index| Named { origin: Origin::Outer, ..scope.columns[index].clone() });
                let plan = rows.clone().aggregate(outer.clone(), Vec::new())?;
                Ok::<_, Error>(Scope { plan, columns: columns.collect(), ..Scope::default() })
            };
            self.missing = None;
            let error = match self.correlated_query(query, false, (!needed.is_empty()).then(distinct).transpose()?) {
                Ok(relation) => {
                    let own = relation.plan.columns()[..relation.names.len()].to_vec();
                    if let Some(width) = width.filter(|width| *width != own.len()) {
                        return Err(Error::invalid(format!(
                            "the subquery gives {} columns, but {width} are needed here",
                            own.len()
                        )));
                    }
                    return Ok(Subquery { plan: relation.plan, own, outer });
                }
                Err(error) => error,
            };
            let Some(&[index]) = self.missing.as_ref().map(|path| scope.matches(path)).as_deref() else {
                return Err(error);
            };
            let (column, is_select) = (&scope.columns[index], matches!(*query.body, SetExpr::Select(_)));
            if needed.contains(&index) || !scope.may_grow || !is_select || column.ty == Type::MultiString {
                self.missing = None;
                return Err(Error::unsupported(format_args!(
                    "a subquery that names the outer column {}, if that is multi-value or the name is in a FROM, ON or UNION,",
                    quoted(&column.name)
                )));
            }
            needed.push(index);
        }
    }

    fn rows(&self, plan: Plan) -> Result<Vec<Vec<Value>>> {
        let mut rows = Vec::new();
        for batch in self.session.run(&plan.pruned()?)? {
            let batch = batch?;
            rows.extend(
                (0..batch.rows).map(|row| batch.columns.iter().map(|column| Value::from_array(column, row)).collect()),
            );
        }
        Ok(rows)
    }
}

/// Where no member is found, a null on either side might have been one.
fn found_or_unknown(is_found: Expr, value: Expr, members: &Expr, null_members: &Expr) -> Result<Expr> {
    let is_positive = |count: &Expr| count.clone().compare(Comparison::Greater, Expr::literal(0));
    let is_unknown = Expr::or([Expr::and([is_positive(members)?, value.is_null()]), is_positive(null_members)?]);
    Expr::case(vec![(is_found, Expr::TRUE), (is_unknown, Expr::NULL)], Expr::FALSE)
}

fn is_multi_value(value: &Expr) -> bool {
    value.clone().over_values().is_ok_and(|value| value.ty() == Type::MultiString)
}

fn literal(value: &Value, ty: Type) -> Expr {
    match value {
        Value::List(_) if ty == Type::MultiString => Expr::literal(value.clone()).into_multi_value(),
        _ => Expr::Literal { value: value.clone(), ty },
    }
}

impl Subquery {
    /// Gives each row of `scope` the aggregates of its own rows of the subquery, or nulls if it has none.
    /// With `value`, only the rows whose first column equals it count.
    fn attach(&self, value: Option<&Expr>, aggregates: Vec<Aggregate>, scope: &mut Scope) -> Result<Vec<Expr>> {
        if value.is_some_and(is_multi_value) {
            return Err(Error::unsupported("IN of a multi-value string with a correlated or very large subquery"));
        }
        let mut keys = self.plan.columns().split_off(self.own.len());
        // Two members that differ may be equal in the type in which they are compared.
        let member = |value: &Expr| self.own[0].clone().cast(Expr::comparison_type(value.ty(), self.own[0].ty())?);
        keys.extend(value.map(member).transpose()?);
        let (key_count, groups) = (keys.len(), self.plan.clone().aggregate(keys, aggregates)?);
        scope.before_subqueries.get_or_insert_with(|| scope.plan.clone());
        let width = scope.columns.len();
        let origin = Origin::Subquery(self.outer.iter().chain(value).cloned().collect());
        scope.columns.extend(groups.types().into_iter().map(|ty| Named {
            name: String::new(),
            table: None,
            ty,
            origin: origin.clone(),
        }));
        let is_same = |(key, outer): (usize, &Expr)| outer.clone().is_same(scope.expr(width + key));
        let is_equal = value.map(|value| value.clone().equals(scope.expr(width + key_count - 1)));
        let condition =
            Expr::and(self.outer.iter().enumerate().map(is_same).chain(is_equal).collect::<Result<Vec<_>>>()?);
        scope.change(|plan| plan.join(groups, JoinKind::Left, condition))?;
        Ok((width + key_count..scope.columns.len()).map(|index| scope.expr(index)).collect())
    }
}
