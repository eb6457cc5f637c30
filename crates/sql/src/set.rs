//! `UNION`, `INTERSECT`, `EXCEPT` and `VALUES`.

use ogham_functions::aggregate::Aggregate;
use ogham_functions::library::time::cast_in_zone;
use ogham_functions::{Comparison, Expr};
use ogham_plan::{Plan, Relation};
use ogham_types::{Error, Result, Type, Value};
use sqlparser::ast::{self, SetExpr, SetOperator, SetQuantifier};

use crate::Binder;
use crate::query::Ending;
use crate::scope::Scope;

/// What an operation that nests its inputs counts for against the size of a plan.
const OPERATION_NODES: usize = 500;

impl Binder<'_> {
    pub fn set(&mut self, mut body: &SetExpr) -> Result<Relation> {
        // A chain of thousands of `UNION ALL` is bound in a loop, and stays flat.
        let mut rest = Vec::new();
        while let SetExpr::SetOperation { left, op, set_quantifier, right } = body {
            rest.push((*op, *set_quantifier, &**right));
            body = left;
        }
        let Relation { plan, names } = match body {
            SetExpr::Select(select) => {
                self.select(select, &Ending { order: &[], offset: 0, count: None, is_order_seen: true }, None)
            }
            SetExpr::Query(query) => self.query(query, true),
            SetExpr::Values(values) => self.values(values),
            _ => Err(Error::unsupported("a statement inside a query")),
        }?;
        let mut parts = vec![plan];
        for (operator, quantifier, right) in rest.into_iter().rev() {
            let keeps_repeats = match quantifier {
                SetQuantifier::All => true,
                SetQuantifier::None | SetQuantifier::Distinct => false,
                _ => return Err(Error::unsupported("BY NAME")),
            };
            let right = self.set(right)?.plan;
            if operator == SetOperator::Union && keeps_repeats {
                parts.push(right);
            } else {
                self.spend(OPERATION_NODES)?;
                let left = self.union(std::mem::take(&mut parts))?;
                parts.push(combine(operator, keeps_repeats, self.conform(vec![left, right])?)?);
            }
        }
        Ok(Relation { names, plan: self.union(parts)? })
    }

    fn union(&self, mut parts: Vec<Plan>) -> Result<Plan> {
        if parts.len() == 1 { Ok(parts.remove(0)) } else { self.conform(parts).map(Plan::Union) }
    }

    /// Gives the plans' columns the same types.
    pub fn conform(&self, plans: Vec<Plan>) -> Result<Vec<Plan>> {
        let types = common_types(plans.iter().map(Plan::types))?;
        let conform = |plan: Plan| {
            let columns = plan.columns().into_iter().zip(&types).map(|(column, &ty)| self.convert(column, ty));
            plan.project(columns.collect::<Result<_>>()?)
        };
        plans.into_iter().map(conform).collect()
    }

    fn values(&mut self, values: &ast::Values) -> Result<Relation> {
        let bind_row = |row: &ast::Parens<Vec<ast::Expr>>| self.exprs(&row.content, &mut Scope::default());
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
        let converted = cast_in_zone(expr, ty.single(), &self.context.environment.zone)?;
        Ok(if ty == Type::MultiString { converted.into_multi_value() } else { converted })
    }
}

/// Groups the rows of both sides together, and keeps a group by which sides it has rows from.
fn combine(operator: SetOperator, keeps_repeats: bool, sides: Vec<Plan>) -> Result<Plan> {
    let width = sides[0].types().len();
    let tagged = |(is_left, mut side): (bool, Plan)| {
        // Repeats become distinct rows once they are numbered.
        if keeps_repeats {
            let columns = side.columns();
            side = Plan::numbered(side, columns, Vec::new())?;
        }
        let outputs = [side.columns(), vec![Expr::literal(is_left)]].concat();
        side.project(outputs)
    };
    let rows = Plan::Union([true, false].into_iter().zip(sides).map(tagged).collect::<Result<_>>()?);
    let mut keys = rows.columns();
    let is_left = keys.pop().expect("the rows were tagged");
    let counts = vec![Aggregate::count().filtered(is_left.clone())?, Aggregate::count().filtered(is_left.negated())?];
    let has_rows =
        |side: usize| Expr::column(keys.len() + side, Type::Long).compare(Comparison::Greater, Expr::literal(0));
    let test = match operator {
        SetOperator::Union => Expr::TRUE,
        SetOperator::Intersect => Expr::and([has_rows(0)?, has_rows(1)?]),
        SetOperator::Except | SetOperator::Minus => has_rows(1)?.negated(),
    };
    let groups = rows.aggregate(keys, counts)?.filter(test)?;
    let outputs = groups.columns()[..width].to_vec();
    groups.project(outputs)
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
