//! `PIVOT`, which is a grouping with filtered aggregates, and `UNPIVOT`, which is a union.

use ogham_functions::{Comparison, Expr};
use ogham_plan::{Plan, Relation};
use ogham_types::{Error, Result};
use sqlparser::ast::{self, ExprWithAlias, NullInclusion, PivotValueSource, TableFactor};

use crate::Binder;
use crate::expr::tuple;
use crate::scope::{AGGREGATES, Scope};

impl Binder<'_> {
    pub fn pivot(&mut self, factor: &TableFactor) -> Result<Relation> {
        match factor {
            TableFactor::Pivot {
                table,
                aggregate_functions,
                value_column,
                value_source: PivotValueSource::List(values),
                default_on_null: None,
                ..
            } => {
                let scope = self.factor(table)?;
                self.spread(scope, aggregate_functions, value_column, values)
            }
            TableFactor::Unpivot { table, value, name, columns, null_inclusion, .. } => {
                let scope = self.factor(table)?;
                self.stack(
                    scope,
                    tuple(value),
                    &name.value,
                    columns,
                    *null_inclusion == Some(NullInclusion::IncludeNulls),
                )
            }
            _ => Err(Error::unsupported("PIVOT without a list of values")),
        }
    }

    fn spread(
        &mut self,
        mut scope: Scope,
        measures: &[ExprWithAlias],
        axes: &[ast::Expr],
        values: &[ExprWithAlias],
    ) -> Result<Relation> {
        let axes = self.exprs(axes.iter().flat_map(tuple), &mut scope)?;
        scope.aggregates = Some(Vec::new());
        let results = self.exprs(measures.iter().map(|measure| &measure.expr), &mut scope)?;
        let aggregates = scope.aggregates.take().unwrap_or_default();
        let (mut names, keys) =
            unused(&scope, axes.iter().chain(aggregates.iter().flat_map(|aggregate| aggregate.exprs())));
        let (mut outputs, mut filtered) = (
            keys.iter().enumerate().map(|(index, key)| Expr::column(index, key.ty().single())).collect::<Vec<_>>(),
            Vec::new(),
        );
        for ExprWithAlias { expr, alias } in values {
            let wanted = self.exprs(tuple(expr), &mut Scope::default())?;
            if wanted.len() != axes.len() {
                return Err(Error::invalid(format!("[{expr}] must have a value for each column after FOR")));
            }
            let test =
                axes.iter().zip(wanted).map(|(axis, value)| self.compare(axis.clone(), Comparison::Equal, value));
            let (test, first) = (Expr::and(test.collect::<Result<Vec<_>>>()?), keys.len() + filtered.len());
            self.spend(aggregates.len() * test.size())?;
            for (result, measure) in results.iter().zip(measures) {
                outputs.push(result.rewrite(&mut |part| {
                    match part.as_column().map(|index| index.checked_sub(AGGREGATES)) {
                        Some(None) => Err(Error::invalid(format!("[{}] in PIVOT must be an aggregate", measure.expr))),
                        found => Ok(found.flatten().map(|index| Expr::column(first + index, part.ty()))),
                    }
                })?);
                let name = alias.as_ref().map_or_else(|| expr.to_string(), |alias| alias.value.clone());
                names.push(measure.alias.as_ref().map_or(name.clone(), |suffix| format!("{name}_{}", suffix.value)));
            }
            filtered.extend(aggregates.iter().map(|aggregate| aggregate.clone().filtered(test.clone())));
        }
        Ok(Relation {
            names,
            plan: scope.plan.aggregate(keys, filtered.into_iter().collect::<Result<_>>()?)?.project(outputs)?,
        })
    }

    fn stack(
        &mut self,
        mut scope: Scope,
        measures: &[ast::Expr],
        axis: &str,
        sources: &[ExprWithAlias],
        keeps_nulls: bool,
    ) -> Result<Relation> {
        let values =
            sources.iter().map(|source| self.exprs(tuple(&source.expr), &mut scope)).collect::<Result<Vec<_>>>()?;
        let (mut names, kept) = unused(&scope, values.iter().flatten());
        let name_of = |expr: &ast::Expr| crate::select::own_name(expr).unwrap_or_else(|| expr.to_string());
        names.extend([axis.to_owned()].into_iter().chain(measures.iter().map(name_of)));
        let mut parts = Vec::new();
        for (ExprWithAlias { expr, alias }, values) in sources.iter().zip(values) {
            if values.len() != measures.len() {
                return Err(Error::invalid(format!("[{expr}] must have a column for each name before FOR")));
            }
            self.spend(scope.plan.size())?;
            let label = alias.as_ref().map_or_else(
                || tuple(expr).iter().map(name_of).collect::<Vec<_>>().join("_"),
                |alias| alias.value.clone(),
            );
            let has_value = Expr::or(
                values.iter().map(|value| value.clone().is_null().negated()).chain([Expr::literal(keeps_nulls)]),
            );
            parts.push(
                scope
                    .plan
                    .clone()
                    .filter(has_value)?
                    .project([kept.clone(), vec![Expr::literal(label)], values].concat())?,
            );
        }
        Ok(Relation { names, plan: Plan::Union(self.conform(parts)?) })
    }
}

/// The columns that none of these expressions reads.
fn unused<'a>(scope: &Scope, exprs: impl Iterator<Item = &'a Expr>) -> (Vec<String>, Vec<Expr>) {
    let mut used = Vec::new();
    exprs.for_each(|expr| expr.for_each_column(&mut |index| used.push(index)));
    scope
        .star
        .iter()
        .filter(|index| !used.contains(index))
        .map(|&index| (scope.columns[index].name.clone(), scope.expr(index)))
        .unzip()
}
