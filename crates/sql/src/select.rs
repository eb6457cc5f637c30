//! One `SELECT`: filter, group, test the groups, apply windows, and order.

use std::ops::ControlFlow;

use ogham_functions::{Comparison, Expr};
use ogham_plan::{JoinKind, Plan, Relation, SortKey};
use ogham_types::{Error, Result, Type, quoted};
use sqlparser::ast::{
    self, BinaryOperator, Distinct, Select, SelectItem, SelectItemQualifiedWildcardKind, WildcardAdditionalOptions,
};

use crate::grouping::Groups;
use crate::parse::{at, idents, refuse, start_of};
use crate::query::Ending;
use crate::scope::{Origin, Scope, WINDOWS};
use crate::{Binder, window};

/// What a window function counts for against the size of a plan.
const WINDOW_NODES: usize = 200;

/// The select list.
#[derive(Default)]
struct Items<'a> {
    names: Vec<String>,
    exprs: Vec<Expr>,
    /// For messages; `None` for a column of `*`.
    sources: Vec<Option<&'a ast::Expr>>,
}

impl Binder<'_> {
    pub fn select(&mut self, select: &Select, ending: &Ending, outer: Option<Scope>) -> Result<Relation> {
        refuse_other_dialects(select).map_err(|error| at(error, select.select_token.0.span))?;
        let mut scope =
            Scope { may_grow: true, named_windows: select.named_window.clone(), ..self.from(&select.from)? };
        if let Some(outer) = &outer {
            scope.extend(outer);
            scope.change(|plan| plan.join(outer.plan.clone(), JoinKind::Inner, Expr::TRUE))?;
        }
        select.selection.iter().try_for_each(|test| self.filter(test, &mut scope))?;

        (scope.aggregates, scope.windows) = (Some(Vec::new()), Some(Vec::new()));
        let Items { names, exprs: mut outputs, mut sources } = self.items(&select.projection, &mut scope)?;
        let aliases: Vec<(String, Expr)> = names.iter().cloned().zip(outputs.iter().cloned()).collect();
        // Inside an expression of GROUP BY, a column comes before an alias of its name. Elsewhere the alias does.
        scope.aliases = aliases.iter().filter(|(name, _)| scope.column(name).is_none()).cloned().collect();
        let groups = self.group_by(&select.group_by, &names, &outputs, &mut scope)?;
        scope.aliases = aliases;
        let mut qualify = select.qualify.as_ref().map_or(Ok(Expr::TRUE), |test| self.condition(test, &mut scope))?;
        let mut order = self.sort_keys(ending.order, Some(&outputs), &mut scope)?;
        let mut windows = scope.windows.take().unwrap_or_default();
        let having = select.having.as_ref().map(|test| self.condition(test, &mut scope)).transpose()?;
        let aggregates = scope.aggregates.take().unwrap_or_default();

        // A correlated subquery does everything once for each outer value.
        let outer_columns: Vec<Expr> = (0..scope.columns.len())
            .filter(|&index| scope.columns[index].origin == Origin::Outer)
            .map(|index| scope.expr(index))
            .collect();
        windows.iter_mut().for_each(|window| window.partition.extend(outer_columns.iter().cloned()));
        outputs.extend(outer_columns);
        sources.resize(outputs.len(), None);

        let mut tie_breakers = Vec::new();
        if groups.is_some() || having.is_some() || !aggregates.is_empty() || !scope.groupings.is_empty() {
            let mut groups = groups.unwrap_or_default();
            self.group(&mut groups, aggregates, &mut scope, outer.as_ref().map(|outer| &outer.plan))?;
            tie_breakers = groups.order(&scope.plan);
            let rebase = |expr: &Expr, source| groups.rebase(expr, source, &scope.columns);
            outputs =
                outputs.iter().zip(sources).map(|(output, source)| rebase(output, source)).collect::<Result<_>>()?;
            for (key, source) in order.iter_mut().zip(ending.order) {
                key.expr = rebase(&key.expr, Some(&source.expr))?;
            }
            windows =
                windows.iter().map(|window| window.try_map_exprs(|expr| rebase(expr, None))).collect::<Result<_>>()?;
            qualify = rebase(&qualify, select.qualify.as_ref())?;
            let having = rebase(&having.unwrap_or(Expr::TRUE), select.having.as_ref())?;
            if crate::scope::has_later_result(&having) {
                return Err(Error::invalid("HAVING cannot use a window function; use QUALIFY"));
            }
            scope.change(|plan| plan.filter(having))?;
        }
        let mut plan = std::mem::take(&mut scope.plan);
        if !windows.is_empty() {
            self.spend(WINDOW_NODES * windows.len())?;
            let results;
            (plan, results) = window::apply(plan, &windows, &std::mem::take(&mut tie_breakers))?;
            for expr in outputs.iter_mut().chain(order.iter_mut().map(|key| &mut key.expr)).chain([&mut qualify]) {
                *expr = expr.substitute(&mut |index, ty| {
                    index.checked_sub(WINDOWS).map_or(Expr::column(index, ty), |window| results[window].clone())
                });
            }
        }
        plan = plan.filter(qualify)?;
        if select.distinct == Some(Distinct::Distinct) {
            let groups = Groups::of(outputs);
            for (key, source) in order.iter_mut().zip(ending.order) {
                let not_selected = |_| {
                    at(Error::invalid("with DISTINCT, ORDER BY may use only the select list"), start_of(&source.expr))
                };
                key.expr = groups.rebase(&key.expr, None, &[]).map_err(not_selected)?;
            }
            plan = plan.aggregate(groups.keys, Vec::new())?;
            (outputs, tie_breakers) = (plan.columns(), plan.columns());
        }
        if ending.is_order_seen || !order.is_empty() {
            order.extend(tie_breakers.into_iter().map(|key| SortKey::new(key, false)));
        }
        let plan = match outer {
            Some(_) => limit_each(plan, outputs[names.len()..].to_vec(), order, ending)?.project(outputs)?,
            None => plan.select(outputs, order, ending.offset, ending.count)?,
        };
        Ok(Relation { names, plan })
    }

    /// Parts with subqueries come last, so that those are run only for rows that pass the others.
    fn filter(&mut self, test: &ast::Expr, scope: &mut Scope) -> Result<()> {
        let (mut parts, mut rest) = (Vec::new(), test);
        while let ast::Expr::BinaryOp { left, op: BinaryOperator::And, right } = rest {
            parts.push(&**right);
            rest = left;
        }
        let (with_subqueries, plain): (Vec<_>, Vec<_>) =
            parts.into_iter().chain([rest]).rev().partition(|part| has_subquery(part));
        for parts in [&plain[..]].into_iter().chain(with_subqueries.chunks(1)) {
            let tests = parts.iter().map(|part| self.condition(part, scope)).collect::<Result<Vec<_>>>()?;
            scope.change(|plan| plan.filter(Expr::and(tests))).map_err(|error| at(error, start_of(test)))?;
        }
        Ok(())
    }

    fn items<'a>(&mut self, list: &'a [SelectItem], scope: &mut Scope) -> Result<Items<'a>> {
        let mut items = Items::default();
        for item in list {
            let (source, name) = match item {
                SelectItem::ExprWithAlias { expr, alias } => (expr, Some(alias.value.clone())),
                SelectItem::UnnamedExpr(expr) => (expr, own_name(expr)),
                SelectItem::Wildcard(options) => {
                    items.add_all(scope, &scope.star, options)?;
                    continue;
                }
                SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(table), options) => {
                    let columns = idents(table).last().map(|table| scope.columns_of(table)).transpose()?;
                    items.add_all(scope, &columns.unwrap_or_default(), options)?;
                    continue;
                }
                other => {
                    return Err(Error::unsupported(format_args!("{} in a select list", quoted(&other.to_string()))));
                }
            };
            items.names.push(name.unwrap_or_else(|| format!("EXPR${}", items.exprs.len())));
            items.exprs.push(self.expr(source, scope)?);
            items.sources.push(Some(source));
        }
        if items.exprs.is_empty() {
            return Err(Error::invalid("the select list has no columns"));
        }
        Ok(items)
    }
}

impl Items<'_> {
    fn add_all(&mut self, scope: &Scope, columns: &[usize], options: &WildcardAdditionalOptions) -> Result<()> {
        refuse(&[(*options != WildcardAdditionalOptions::default(), "a modifier after *")])?;
        let mut taken: std::collections::HashSet<String> = self.names.iter().cloned().collect();
        for &index in columns {
            // As in Druid, a name that is taken gets a number.
            let name = &scope.columns[index].name;
            let mut names = [name.clone()].into_iter().chain((0..).map(|number| format!("{name}{number}")));
            self.names.extend(names.find(|name| taken.insert(name.clone())));
            self.exprs.push(scope.expr(index));
            self.sources.push(None);
        }
        Ok(())
    }
}

fn has_subquery(expr: &ast::Expr) -> bool {
    use ast::Expr::{Exists, InSubquery, Subquery};
    let visit = |part: &ast::Expr| {
        if matches!(part, Subquery(_) | InSubquery { .. } | Exists { .. }) {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    };
    ast::visit_expressions(expr, visit).is_break()
}

/// Applies a correlated subquery's limit to the rows of each outer value.
fn limit_each(
    plan: Plan,
    outer: Vec<Expr>,
    order: Vec<SortKey>,
    &Ending { offset, count, .. }: &Ending,
) -> Result<Plan> {
    if offset == 0 && count.is_none() {
        return Ok(plan);
    }
    let number = Expr::column(plan.types().len(), Type::Long);
    let is = |comparison, bound: usize| {
        number.clone().compare(comparison, Expr::literal(bound.min(i64::MAX as usize) as i64))
    };
    let last = offset.saturating_add(count.unwrap_or(usize::MAX));
    Plan::numbered(plan, outer, order)?
        .filter(Expr::and([is(Comparison::Greater, offset)?, is(Comparison::LessOrEqual, last)?]))
}

pub(crate) fn own_name(expr: &ast::Expr) -> Option<String> {
    match expr {
        ast::Expr::Identifier(name) => Some(name.value.clone()),
        ast::Expr::CompoundIdentifier(path) => path.last().map(|name| name.value.clone()),
        ast::Expr::Function(call) if call.args == ast::FunctionArguments::None => Some(call.name.to_string()),
        ast::Expr::Nested(inner) => own_name(inner),
        _ => None,
    }
}

fn refuse_other_dialects(select: &Select) -> Result<()> {
    refuse(&[
        (matches!(select.distinct, Some(Distinct::On(_))), "DISTINCT ON"),
        (select.top.is_some(), "TOP"),
        (select.into.is_some(), "SELECT INTO"),
        (select.exclude.is_some(), "EXCLUDE"),
        (!select.lateral_views.is_empty(), "LATERAL VIEW"),
        (select.prewhere.is_some(), "PREWHERE"),
        (!select.connect_by.is_empty(), "CONNECT BY"),
        (
            !select.cluster_by.is_empty() || !select.distribute_by.is_empty() || !select.sort_by.is_empty(),
            "CLUSTER, DISTRIBUTE or SORT BY",
        ),
    ])
}
