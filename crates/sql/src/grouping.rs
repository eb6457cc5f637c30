//! `GROUP BY`, with its grouping sets.

use ogham_functions::aggregate::Aggregate;
use ogham_functions::{Expr, position_or_push};
use ogham_plan::Plan;
use ogham_types::{Error, Result, Type, quoted};
use sqlparser::ast::{self, GroupByExpr};
use sqlparser::tokenizer::Span;

use crate::Binder;
use crate::expr::tuple;
use crate::parse::{at, refuse, start_of};
use crate::scope::{AGGREGATES, GROUPINGS, Named, Origin, Scope, WINDOWS, has_later_result};

const MAX_SETS: usize = 4096;

#[derive(Default)]
pub(crate) struct Groups {
    pub keys: Vec<Expr>,
    /// Each lists some of the keys.
    sets: Vec<Vec<usize>>,
    aggregate_count: usize,
}

impl Binder<'_> {
    /// `None` if there is no `GROUP BY`.
    pub fn group_by(
        &mut self,
        group_by: &GroupByExpr,
        names: &[String],
        outputs: &[Expr],
        scope: &mut Scope,
    ) -> Result<Option<Groups>> {
        let GroupByExpr::Expressions(sources, modifiers) = group_by else {
            return Err(Error::unsupported("GROUP BY ALL"));
        };
        refuse(&[(!modifiers.is_empty(), "GROUP BY … WITH")])?;
        let mut keys = Vec::new();
        let mut set = |sources: &[ast::Expr]| {
            let key = |source: &ast::Expr| {
                let is_named = |name: &String| matches!(source, ast::Expr::Identifier(ident) if ident.value == *name);
                let aliased = names
                    .iter()
                    .position(is_named)
                    // With `ARRAY_TO_MV(tags) AS tags`, Druid's way to roll up, the key is the whole array.
                    .filter(|&item| {
                        let is_array = |column: Expr| column.ty().is_nested() && column.ty() != Type::MultiString;
                        outputs[item].ty() != Type::MultiString || !scope.column(&names[item]).is_some_and(is_array)
                    })
                    .map(|item| outputs[item].clone())
                    .filter(|output| !has_later_result(output));
                let key = aliased.map_or_else(|| self.ordinal_or_expr(source, outputs, scope), Ok)?;
                if has_later_result(&key) {
                    return Err(at(
                        Error::invalid("an aggregate or a window function cannot be grouped by"),
                        start_of(source),
                    ));
                }
                Ok(position_or_push(&mut keys, key))
            };
            sources.iter().flat_map(tuple).map(key).collect::<Result<Vec<usize>>>()
        };
        let mut sets = vec![Vec::new()];
        for source in sources {
            let choices = choices(source, &mut set)?;
            check_count(sets.len() * choices.len())?;
            sets = sets.iter().flat_map(|set| choices.iter().map(move |choice| [&set[..], choice].concat())).collect();
        }
        Ok((!sources.is_empty()).then_some(Groups { keys, sets, aggregate_count: 0 }))
    }

    /// Groups the scope's rows. The columns are then the keys, the aggregates, each `GROUPING`, and the set's number.
    pub fn group(
        &mut self,
        groups: &mut Groups,
        mut aggregates: Vec<Aggregate>,
        scope: &mut Scope,
        outer: Option<&Plan>,
    ) -> Result<()> {
        groups.sets.resize(groups.sets.len().max(1), Vec::new());
        let has_empty_set = groups.sets.iter().any(Vec::is_empty);
        if let Some(outer) = outer.filter(|_| has_empty_set) {
            refuse(&[(groups.sets.len() > 1, "an empty grouping set in a correlated subquery")])?;
            let is_real = add_empty_groups(scope, outer)?;
            aggregates =
                aggregates.into_iter().map(|aggregate| aggregate.filtered(is_real.clone())).collect::<Result<_>>()?;
        }
        // What is the same throughout a group may be used as if it were a key.
        for (index, column) in scope.columns.iter().enumerate().filter(|(_, column)| column.origin != Origin::Table) {
            let key = groups.keys.len();
            let is_key = |input: &Expr| groups.sets.iter().all(|set| set.iter().any(|&key| groups.keys[key] == *input));
            let is_fixed = match &column.origin {
                Origin::Subquery(inputs) => !has_empty_set && inputs.iter().all(is_key),
                _ => true,
            };
            if is_fixed {
                groups.keys.push(scope.expr(index));
                groups.sets.iter_mut().for_each(|set| set.push(key));
            }
        }
        groups.aggregate_count = aggregates.len();
        if groups.sets.len() == 1 && scope.groupings.is_empty() {
            return scope.change(|plan| plan.aggregate(groups.keys.clone(), aggregates));
        }

        self.spend(scope.plan.size().saturating_mul(groups.sets.len()))?;
        let groupings = |set: &[usize]| {
            let bit = |bits: i64, arg: &Expr| match groups.keys.iter().position(|key| key == arg) {
                Some(key) => Ok(bits << 1 | i64::from(!set.contains(&key))),
                None => Err(Error::invalid("each argument of GROUPING must be in GROUP BY")),
            };
            scope.groupings.iter().map(|args| args.iter().try_fold(0, bit).map(Expr::literal)).collect()
        };
        scope.plan = scope.plan.grouping_sets(&groups.keys, &groups.sets, &aggregates, groupings)?;
        Ok(())
    }
}

/// The sets that one item of `GROUP BY` stands for.
fn choices(source: &ast::Expr, set: &mut dyn FnMut(&[ast::Expr]) -> Result<Vec<usize>>) -> Result<Vec<Vec<usize>>> {
    Ok(match source {
        ast::Expr::GroupingSets(sets) => {
            let nested = |sources: &Vec<ast::Expr>| match &sources[..] {
                [one] => choices(one, set),
                _ => Ok(vec![set(sources)?]),
            };
            sets.iter().map(nested).collect::<Result<Vec<_>>>()?.concat()
        }
        ast::Expr::Rollup(parts) | ast::Expr::Cube(parts) => {
            let parts = parts.iter().map(|part| set(part)).collect::<Result<Vec<_>>>()?;
            if matches!(source, ast::Expr::Rollup(_)) {
                check_count(parts.len())?;
                return Ok((0..=parts.len()).rev().map(|count| parts[..count].concat()).collect());
            }
            check_count(1 << parts.len().min(30))?;
            let subset = |mask: usize| {
                parts
                    .iter()
                    .rev()
                    .enumerate()
                    .filter(|(bit, _)| mask >> bit & 1 == 1)
                    .flat_map(|(_, part)| part.clone())
                    .collect()
            };
            (0..1 << parts.len()).rev().map(subset).collect()
        }
        _ => vec![set(std::slice::from_ref(source))?],
    })
}

fn check_count(sets: usize) -> Result<()> {
    if sets > MAX_SETS { Err(Error::limit(format!("GROUP BY has over {MAX_SETS} grouping sets"))) } else { Ok(()) }
}

/// An aggregate without `GROUP BY` gives a row even for none. So in a correlated subquery each outer value gets a row
/// that no aggregate counts. Returns the test for the other rows.
fn add_empty_groups(scope: &mut Scope, outer: &Plan) -> Result<Expr> {
    let mut values = outer.columns().into_iter();
    let cell =
        |column: &Named| if column.origin == Origin::Outer { values.next() } else { Some(Expr::null(column.ty)) };
    let empty = outer.clone().project(scope.columns.iter().filter_map(cell).chain([Expr::FALSE]).collect())?;
    let real = [scope.plan.columns(), vec![Expr::TRUE]].concat();
    scope.change(|plan| Ok(Plan::Union(vec![plan.project(real)?, empty])))?;
    Ok(Expr::column(scope.columns.len(), Type::Boolean))
}

impl Groups {
    pub fn of(keys: Vec<Expr>) -> Self {
        Self { keys, ..Self::default() }
    }

    /// Druid gives groups in the order of their sets and then of their keys, where nothing else decides.
    pub fn order(&self, grouped: &Plan) -> Vec<Expr> {
        let columns = grouped.columns();
        columns.last().filter(|_| self.sets.len() > 1).into_iter().chain(&columns[..self.keys.len()]).cloned().collect()
    }

    /// Turns an expression over the rows and aggregates into one over the groups.
    pub fn rebase(&self, expr: &Expr, source: Option<&ast::Expr>, columns: &[Named]) -> Result<Expr> {
        let after_keys = |index: usize, part: &Expr| Ok(Some(Expr::column(self.keys.len() + index, part.ty())));
        expr.rewrite(&mut |part| match (self.keys.iter().position(|key| key == part), part.as_column()) {
            _ if part.as_literal().is_some() => Ok(None),
            (Some(key), _) => Ok(Some(Expr::column(key, part.ty().single()))),
            (None, None | Some(WINDOWS..)) => Ok(None),
            (None, Some(index @ GROUPINGS..)) => after_keys(self.aggregate_count + index - GROUPINGS, part),
            (None, Some(index @ AGGREGATES..)) => after_keys(index - AGGREGATES, part),
            (None, Some(index)) => {
                let name = columns.get(index).filter(|column| !column.name.is_empty());
                let what = name.map_or("a column that a subquery uses".into(), |column| {
                    format!("column {}", quoted(&column.name))
                });
                let error = Error::invalid(format!("{what} is not being grouped; add it to GROUP BY, or aggregate it"));
                Err(at(error, source.map_or(Span::empty(), start_of)))
            }
        })
    }
}
