//! The `FROM` clause.

use ogham_plan::{Plan, Relation};
use ogham_types::{Error, Result, did_you_mean, quoted};
use sqlparser::ast::{ObjectName, TableAlias, TableFactor, TableWithJoins};

use crate::Binder;
use crate::parse::{at, idents, refuse, span_of};
use crate::query::MAX_PLAN_NODES;
use crate::scope::Scope;

impl Binder<'_> {
    pub fn from(&mut self, tables: &[TableWithJoins]) -> Result<(Plan, Scope)> {
        let table = match tables {
            [] => return Ok((Plan::values(Vec::new(), vec![Vec::new()]), Scope::default())),
            [table] if table.joins.is_empty() => &table.relation,
            _ => return Err(Error::unsupported("JOIN")),
        };
        let (relation, name, alias) = match table {
            TableFactor::Table { name, alias, args, with_hints, version, partitions, sample, .. } => {
                refuse(&[
                    (args.is_some(), "a table function"),
                    (
                        version.is_some() || sample.is_some() || !with_hints.is_empty() || !partitions.is_empty(),
                        "a table modifier",
                    ),
                ])?;
                (self.table(name)?, idents(name).last().map(|name| name.value.clone()), alias)
            }
            TableFactor::Derived { subquery, alias, sample: None, .. } => (self.query(subquery, false)?, None, alias),
            other => return Err(Error::unsupported(format_args!("{} in FROM", quoted(&other.to_string())))),
        };
        let (relation, name) = match alias {
            Some(alias) => (renamed(relation, alias)?, Some(alias.name.value.clone())),
            None => (relation, name),
        };
        let scope = Scope::of(&relation, name);
        Ok((relation.plan, scope))
    }

    fn table(&mut self, name: &ObjectName) -> Result<Relation> {
        let path = idents(name);
        let (schema, table) = match path.iter().map(|ident| ident.value.as_str()).collect::<Vec<_>>()[..] {
            [table] if let Some((_, relation)) = self.named.iter().rfind(|(name, _)| name == table) => {
                let too_large = || {
                    Error::limit(format!("the tables of WITH expand to over {MAX_PLAN_NODES} steps and expressions"))
                };
                self.nodes_left = self.nodes_left.checked_sub(relation.plan.size()).ok_or_else(too_large)?;
                return Ok(relation.clone());
            }
            [table] => ("druid", table),
            [schema, table] | ["druid", schema, table] => (schema, table),
            _ => ("", ""),
        };
        let found = match schema {
            "druid" => self.session.datasource(table).map(Relation::of_datasource),
            _ => self.session.system_table(schema, table)?,
        };
        found.ok_or_else(|| {
            let known = self.session.table_names(schema);
            let hint =
                did_you_mean(table, known.iter().chain(self.named.iter().map(|(name, _)| name)).map(String::as_str));
            let name = path.iter().map(|ident| ident.value.as_str()).collect::<Vec<_>>().join(".");
            at(Error::invalid(format!("table {} not found{hint}", quoted(&name))), span_of(path))
        })
    }
}

/// Applies the column names of `AS t (a, b)`.
pub(crate) fn renamed(relation: Relation, alias: &TableAlias) -> Result<Relation> {
    match alias.columns.len() {
        0 => Ok(relation),
        count if count == relation.names.len() => {
            Ok(Relation { names: alias.columns.iter().map(|column| column.name.value.clone()).collect(), ..relation })
        }
        count => {
            let message =
                format!("{} names {count} columns, but there are {}", quoted(&alias.name.value), relation.names.len());
            Err(at(Error::invalid(message), alias.name.span))
        }
    }
}
