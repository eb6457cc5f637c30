//! The rows of a `FROM` clause, and the columns that an expression can name. As in Druid, names are case-sensitive.

use ogham_functions::Expr;
use ogham_functions::aggregate::Aggregate;
use ogham_plan::{Plan, Relation, Window};
use ogham_types::{Error, Result, Type, did_you_mean, quoted};
use sqlparser::ast::{Ident, NamedWindowDefinition};

use crate::parse::{at, span_of};

/// Results that do not exist until later steps stand in expressions as columns, numbered from these.
pub(crate) const AGGREGATES: usize = 1 << 28;
pub(crate) const GROUPINGS: usize = 2 << 28;
pub(crate) const WINDOWS: usize = 3 << 28;

#[derive(Default)]
pub(crate) struct Scope {
    pub plan: Plan,
    /// One for each of the plan's columns.
    pub columns: Vec<Named>,
    /// The columns of `*`, which are also those that a bare name can mean.
    pub star: Vec<usize>,
    /// Names from the select list, which come before the columns where they are allowed.
    pub aliases: Vec<(String, Expr)>,
    /// Where aggregates are allowed, those met so far.
    pub aggregates: Option<Vec<Aggregate>>,
    /// The arguments of each `GROUPING`.
    pub groupings: Vec<Vec<Expr>>,
    /// Where window functions are allowed, those met so far, each in a window of its own.
    pub windows: Option<Vec<Window>>,
    pub named_windows: Vec<NamedWindowDefinition>,
    /// Whether the result of a subquery may be joined on.
    pub may_grow: bool,
    /// The plan as it was before the first was.
    pub before_subqueries: Option<Plan>,
}

#[derive(Clone)]
pub(crate) struct Named {
    pub name: String,
    pub table: Option<String>,
    pub ty: Type,
    pub origin: Origin,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Origin {
    Table,
    /// The query around this one.
    Outer,
    /// A subquery, whose result depends only on these.
    Subquery(Vec<Expr>),
}

impl Scope {
    pub fn of(Relation { plan, names }: Relation, table: Option<String>) -> Self {
        let named = |(name, ty)| Named { name, table: table.clone(), ty, origin: Origin::Table };
        let columns: Vec<Named> = names.into_iter().zip(plan.types()).map(named).collect();
        Self { plan, star: (0..columns.len()).collect(), columns, ..Self::default() }
    }

    /// Puts another table's columns after these. The caller joins the plans.
    pub fn extend(&mut self, other: &Self) {
        self.star.extend(other.star.iter().map(|index| self.columns.len() + index));
        self.columns.extend(other.columns.iter().cloned());
    }

    pub fn change(&mut self, step: impl FnOnce(Plan) -> Result<Plan>) -> Result<()> {
        self.plan = step(std::mem::take(&mut self.plan))?;
        Ok(())
    }

    pub fn expr(&self, index: usize) -> Expr {
        Expr::column(index, self.columns[index].ty)
    }

    /// The columns of `*`, as a table.
    pub fn into_relation(self) -> Result<Relation> {
        let (names, outputs) =
            self.star.iter().map(|&index| (self.columns[index].name.clone(), self.expr(index))).unzip();
        Ok(Relation { names, plan: self.plan.project(outputs)? })
    }

    pub fn column(&self, name: &str) -> Option<Expr> {
        self.star.iter().find(|&&index| self.columns[index].name == name).map(|&index| self.expr(index))
    }

    /// The columns that a name may mean. Those of the query around count only if there is no other.
    pub fn matches(&self, path: &[Ident]) -> Vec<usize> {
        let (name, qualifiers) = path.split_last().expect("a name has a part");
        let table = qualifiers.last().map(|table| &table.value);
        let fits = |index: &usize| {
            let column = &self.columns[*index];
            column.name == name.value && (table.is_none() || column.table.as_ref() == table)
        };
        let of = |origin: Origin| {
            (0..self.columns.len()).filter(move |&index| self.columns[index].origin == origin).filter(fits)
        };
        let own: Vec<usize> = if table.is_some() {
            of(Origin::Table).collect()
        } else {
            self.star.iter().copied().filter(fits).collect()
        };
        if own.is_empty() { of(Origin::Outer).collect() } else { own }
    }

    pub fn resolve(&self, path: &[Ident]) -> Result<Expr> {
        if let [name] = path
            && let Some((_, expr)) = self.aliases.iter().find(|(alias, _)| *alias == name.value)
        {
            return Ok(expr.clone());
        }
        let (name, qualifiers) = path.split_last().expect("a name has a part");
        let message = match self.matches(path)[..] {
            [index] => return Ok(self.expr(index)),
            [] => {
                qualifiers.last().map(|table| self.columns_of(table)).transpose()?;
                let mut hint = did_you_mean(&name.value, self.columns.iter().map(|column| column.name.as_str()));
                if hint.is_empty() && name.quote_style.is_some() {
                    hint = "; text goes in single quotes".into();
                }
                format!("column {} not found{hint}", quoted(&name.value))
            }
            _ => format!(
                "column {} is ambiguous; name its table, or give the columns different names",
                quoted(&name.value)
            ),
        };
        Err(at(Error::invalid(message), span_of(path)))
    }

    pub fn columns_of(&self, table: &Ident) -> Result<Vec<usize>> {
        let is_own = |column: &Named| column.origin == Origin::Table && column.table.as_ref() == Some(&table.value);
        let found: Vec<usize> = (0..self.columns.len()).filter(|&index| is_own(&self.columns[index])).collect();
        if found.is_empty() {
            let hint = did_you_mean(&table.value, self.columns.iter().filter_map(|column| column.table.as_deref()));
            return Err(at(
                Error::invalid(format!("table {} not found in FROM{hint}", quoted(&table.value))),
                table.span,
            ));
        }
        Ok(found)
    }
}

/// Whether an expression uses an aggregate or a window function.
pub(crate) fn has_later_result(expr: &Expr) -> bool {
    let mut is_found = false;
    expr.for_each_column(&mut |index| is_found |= index >= AGGREGATES);
    is_found
}
