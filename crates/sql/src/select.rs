//! One `SELECT`: filter, group, test the groups, and order.

use ogham_functions::aggregate::Aggregate;
use ogham_functions::{Expr, position_or_push};
use ogham_plan::{Plan, Relation, SortKey};
use ogham_types::{Error, Result, quoted};
use sqlparser::ast::{
    self, Distinct, GroupByExpr, Select, SelectItem, SelectItemQualifiedWildcardKind, WildcardAdditionalOptions,
};
use sqlparser::tokenizer::Span;

use crate::Binder;
use crate::parse::{at, idents, refuse, start_of};
use crate::query::Ending;
use crate::scope::Scope;

/// The select list.
#[derive(Default)]
struct Items<'a> {
    names: Vec<String>,
    exprs: Vec<Expr>,
    /// For messages; `None` for a column of `*`.
    sources: Vec<Option<&'a ast::Expr>>,
}

impl Binder<'_> {
    pub fn select(&mut self, select: &Select, ending: &Ending) -> Result<Relation> {
        refuse_other_dialects(select).map_err(|error| at(error, select.select_token.0.span))?;
        let (mut plan, mut scope) = self.from(&select.from)?;
        if let Some(test) = &select.selection {
            let bound = self.expr(test, &mut scope)?;
            plan = plan.filter(bound).map_err(|error| at(error, start_of(test)))?;
        }

        scope.aggregates = Some(Vec::new());
        let Items { names, exprs: mut outputs, sources } = self.items(&select.projection, &mut scope)?;
        let aliases: Vec<(String, Expr)> = names.iter().cloned().zip(outputs.iter().cloned()).collect();
        // Inside an expression of GROUP BY, a column comes before an alias of its name. Elsewhere the alias does.
        scope.aliases = aliases.iter().filter(|(name, _)| scope.column(name).is_none()).cloned().collect();
        let keys = self.group_keys(&select.group_by, &names, &outputs, &mut scope)?;
        scope.aliases = aliases;
        let having = select.having.as_ref().map(|test| self.expr(test, &mut scope)).transpose()?;
        let mut order = self.sort_keys(ending.order, &outputs, &mut scope)?;
        let aggregates = scope.aggregates.take().unwrap_or_default();

        let mut tie_breakers = Vec::new();
        if keys.is_some() || having.is_some() || !aggregates.is_empty() {
            let groups = Groups { scope: &scope, keys: keys.unwrap_or_default(), aggregates };
            plan = plan.aggregate(groups.keys.clone(), groups.aggregates.clone())?;
            tie_breakers = plan.columns()[..groups.keys.len()].to_vec();
            for (output, source) in outputs.iter_mut().zip(sources) {
                *output = groups.rebase(output, source)?;
            }
            for (key, source) in order.iter_mut().zip(ending.order) {
                key.expr = groups.rebase(&key.expr, Some(&source.expr))?;
            }
            if let Some(test) = having {
                plan = plan.filter(groups.rebase(&test, select.having.as_ref())?)?;
            }
        }
        if select.distinct == Some(Distinct::Distinct) {
            let groups = Groups { scope: &scope, keys: outputs, aggregates: Vec::new() };
            for (key, source) in order.iter_mut().zip(ending.order) {
                let not_selected = |_| {
                    at(Error::invalid("with DISTINCT, ORDER BY may use only the select list"), start_of(&source.expr))
                };
                key.expr = groups.rebase(&key.expr, None).map_err(not_selected)?;
            }
            plan = plan.aggregate(groups.keys, Vec::new())?;
            (outputs, tie_breakers) = (plan.columns(), plan.columns());
        }
        // Druid returns groups in the order of their keys, where nothing else decides.
        if ending.is_order_seen || !order.is_empty() {
            order.extend(tie_breakers.into_iter().map(|key| SortKey::new(key, false)));
        }
        Ok(Relation { names, plan: Plan::select(plan, outputs, order, ending.offset, ending.count)? })
    }

    fn items<'a>(&mut self, list: &'a [SelectItem], scope: &mut Scope) -> Result<Items<'a>> {
        let mut items = Items::default();
        for item in list {
            let (source, name) = match item {
                SelectItem::ExprWithAlias { expr, alias } => (expr, Some(alias.value.clone())),
                SelectItem::UnnamedExpr(expr) => (expr, own_name(expr)),
                SelectItem::Wildcard(options) => {
                    items.add_all(scope, options)?;
                    continue;
                }
                SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(table), options) => {
                    idents(table).last().map(|table| scope.check_table(table)).transpose()?;
                    items.add_all(scope, options)?;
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

    /// `None` if there is no `GROUP BY`.
    fn group_keys(
        &mut self,
        group_by: &GroupByExpr,
        names: &[String],
        outputs: &[Expr],
        scope: &mut Scope,
    ) -> Result<Option<Vec<Expr>>> {
        let GroupByExpr::Expressions(sources, modifiers) = group_by else {
            return Err(Error::unsupported("GROUP BY ALL"));
        };
        refuse(&[(!modifiers.is_empty(), "ROLLUP, CUBE or GROUPING SETS")])?;
        let mut keys = Vec::new();
        for source in sources
            .iter()
            .flat_map(|source| if let ast::Expr::Tuple(parts) = source { parts } else { std::slice::from_ref(source) })
        {
            let width = scope.columns.len();
            let has_aggregate = |expr: &Expr| {
                let mut is_found = false;
                expr.for_each_column(&mut |index| is_found |= index >= width);
                is_found
            };
            let is_named = |name: &String| matches!(source, ast::Expr::Identifier(ident) if ident.value == *name);
            let aliased = names
                .iter()
                .position(is_named)
                .map(|item| outputs[item].clone())
                .filter(|output| !has_aggregate(output));
            let key = aliased.map_or_else(|| self.ordinal_or_expr(source, outputs, scope), Ok)?;
            if has_aggregate(&key) {
                return Err(at(Error::invalid("an aggregate cannot be grouped by"), start_of(source)));
            }
            position_or_push(&mut keys, key);
        }
        Ok((!sources.is_empty()).then_some(keys))
    }
}

impl Items<'_> {
    fn add_all(&mut self, scope: &Scope, options: &WildcardAdditionalOptions) -> Result<()> {
        refuse(&[(*options != WildcardAdditionalOptions::default(), "a modifier after *")])?;
        for (index, column) in scope.columns.iter().enumerate() {
            self.names.push(column.name.clone());
            self.exprs.push(Expr::column(index, column.ty));
            self.sources.push(None);
        }
        Ok(())
    }
}

fn own_name(expr: &ast::Expr) -> Option<String> {
    match expr {
        ast::Expr::Identifier(name) => Some(name.value.clone()),
        ast::Expr::CompoundIdentifier(path) => path.last().map(|name| name.value.clone()),
        ast::Expr::Function(call) if call.args == ast::FunctionArguments::None => Some(call.name.to_string()),
        ast::Expr::Nested(inner) => own_name(inner),
        _ => None,
    }
}

struct Groups<'a> {
    scope: &'a Scope,
    keys: Vec<Expr>,
    aggregates: Vec<Aggregate>,
}

impl Groups<'_> {
    /// Turns an expression over the rows and aggregates into one over the groups.
    fn rebase(&self, expr: &Expr, source: Option<&ast::Expr>) -> Result<Expr> {
        let width = self.scope.columns.len();
        expr.rewrite(&mut |part| match (self.keys.iter().position(|key| key == part), part.as_column()) {
            _ if part.as_literal().is_some() => Ok(None),
            (Some(key), _) => Ok(Some(Expr::column(key, part.ty().single()))),
            (None, Some(index)) if index >= width => Ok(Some(Expr::column(self.keys.len() + index - width, part.ty()))),
            (None, Some(index)) => {
                let name = quoted(&self.scope.columns[index].name);
                let error =
                    Error::invalid(format!("column {name} is not being grouped; add it to GROUP BY, or aggregate it"));
                Err(at(error, source.map_or(Span::empty(), start_of)))
            }
            (None, None) => Ok(None),
        })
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
        (!select.named_window.is_empty(), "WINDOW"),
        (select.qualify.is_some(), "QUALIFY"),
    ])
}
