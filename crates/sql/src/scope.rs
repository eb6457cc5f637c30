//! The columns that an expression can name. As in Druid, names are case-sensitive.

use ogham_functions::Expr;
use ogham_functions::aggregate::Aggregate;
use ogham_plan::Relation;
use ogham_types::{Column, Error, Result, did_you_mean, quoted};
use sqlparser::ast::Ident;

use crate::parse::{at, span_of};

#[derive(Default)]
pub(crate) struct Scope {
    /// The table's name or alias.
    pub table: Option<String>,
    pub columns: Vec<Column>,
    /// Names from the select list, which come before the columns where they are allowed.
    pub aliases: Vec<(String, Expr)>,
    /// Where aggregates are allowed, those met so far. They are numbered after the columns.
    pub aggregates: Option<Vec<Aggregate>>,
}

impl Scope {
    pub fn of(relation: &Relation, table: Option<String>) -> Self {
        Self { table, columns: relation.columns(), ..Self::default() }
    }

    pub fn column(&self, name: &str) -> Option<Expr> {
        self.columns
            .iter()
            .position(|column| column.name == name)
            .map(|index| Expr::column(index, self.columns[index].ty))
    }

    pub fn resolve(&self, path: &[Ident]) -> Result<Expr> {
        let (name, qualifiers) = path.split_last().expect("a name has a part");
        let located = |message: String| at(Error::invalid(message), span_of(path));
        if let Some(table) = qualifiers.last() {
            self.check_table(table)?;
        } else if let Some((_, expr)) = self.aliases.iter().find(|(alias, _)| *alias == name.value) {
            return Ok(expr.clone());
        }
        if self.columns.iter().filter(|column| column.name == name.value).count() > 1 {
            return Err(located(format!(
                "column {} is ambiguous; give the columns different names",
                quoted(&name.value)
            )));
        }
        self.column(&name.value).ok_or_else(|| {
            let mut hint = did_you_mean(&name.value, self.columns.iter().map(|column| column.name.as_str()));
            if hint.is_empty() && name.quote_style.is_some() {
                hint = "; text goes in single quotes".into();
            }
            located(format!("column {} not found{hint}", quoted(&name.value)))
        })
    }

    pub fn check_table(&self, table: &Ident) -> Result<()> {
        if self.table.as_ref() == Some(&table.value) {
            return Ok(());
        }
        let hint = did_you_mean(&table.value, self.table.as_deref());
        Err(at(Error::invalid(format!("table {} not found in FROM{hint}", quoted(&table.value))), table.span))
    }
}
