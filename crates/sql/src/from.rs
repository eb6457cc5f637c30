//! The `FROM` clause: tables, joins and `UNNEST`.

use ogham_functions::{Expr, library};
use ogham_plan::{JoinKind, Plan, Relation};
use ogham_types::{Error, Result, did_you_mean, quoted};
use sqlparser::ast::{
    self, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, JoinConstraint, JoinOperator, ObjectName, TableAlias,
    TableFactor, TableWithJoins,
};

use crate::Binder;
use crate::parse::{at, idents, refuse, span_of};
use crate::scope::{Named, Origin, Scope};

/// What a join counts for against the size of a plan. It also bounds how deep joins nest.
const JOIN_NODES: usize = 500;

impl Binder<'_> {
    pub fn from(&mut self, tables: &[TableWithJoins]) -> Result<Scope> {
        let mut scope = None;
        for table in tables {
            let mut joined = self.join(scope, &table.relation, JoinKind::Inner, &JoinConstraint::None)?;
            for join in &table.joins {
                use JoinOperator::*;
                let (kind, constraint) = match &join.join_operator {
                    Join(constraint) | Inner(constraint) | CrossJoin(constraint) => (JoinKind::Inner, constraint),
                    Left(constraint) | LeftOuter(constraint) => (JoinKind::Left, constraint),
                    Right(constraint) | RightOuter(constraint) => (JoinKind::Right, constraint),
                    FullOuter(constraint) => (JoinKind::Full, constraint),
                    _ => return Err(Error::unsupported(quoted(join.to_string().trim()))),
                };
                joined = self.join(Some(joined), &join.relation, kind, constraint)?;
            }
            scope = Some(joined);
        }
        Ok(scope.unwrap_or_default())
    }

    fn join(
        &mut self,
        left: Option<Scope>,
        table: &TableFactor,
        kind: JoinKind,
        constraint: &JoinConstraint,
    ) -> Result<Scope> {
        if let TableFactor::UNNEST { alias, array_exprs, with_offset, with_ordinality, .. } = table {
            refuse(&[
                (*with_offset || *with_ordinality, "UNNEST with ORDINALITY or OFFSET"),
                (array_exprs.len() != 1, "UNNEST of several arrays"),
                (kind != JoinKind::Inner, "an outer join to UNNEST"),
                (matches!(constraint, JoinConstraint::Using(_) | JoinConstraint::Natural), "UNNEST with USING"),
            ])?;
            let mut scope = self.unnest(left.unwrap_or_default(), &array_exprs[0], alias.as_ref())?;
            if let JoinConstraint::On(test) = constraint {
                let test = self.condition(test, &mut scope)?;
                scope.change(|plan| plan.filter(test))?;
            }
            return Ok(scope);
        }
        let right = self.factor(table)?;
        let Some(mut scope) = left else { return Ok(right) };
        self.spend(JOIN_NODES)?;
        let names: Vec<Ident> = match constraint {
            JoinConstraint::Using(names) => names.iter().flat_map(idents).cloned().collect(),
            JoinConstraint::Natural => {
                let names = scope.star.iter().map(|&index| &scope.columns[index].name);
                names.filter(|name| right.column(name).is_some()).map(Ident::new).collect()
            }
            _ => Vec::new(),
        };
        let width = scope.columns.len();
        let pair = |name: &Ident| {
            let [left, right] = [&scope, &right].map(|side| side.resolve(std::slice::from_ref(name)));
            Ok([left?, right?.substitute(&mut |index, ty| Expr::column(width + index, ty))])
        };
        let shared = names.iter().map(pair).collect::<Result<Vec<_>>>()?;
        scope.extend(&right);
        let condition = match constraint {
            JoinConstraint::On(test) => self.condition(test, &mut scope)?,
            _ => Expr::and(shared.iter().cloned().map(|[left, right]| left.equals(right)).collect::<Result<Vec<_>>>()?),
        };
        scope.change(|plan| plan.join(right.plan, kind, condition))?;

        // A column of USING appears once, before the others.
        let mut outputs = scope.plan.columns();
        for (position, (name, pair)) in names.into_iter().zip(shared).enumerate() {
            scope.star.retain(|&index| pair.iter().all(|side| side.as_column() != Some(index)));
            let merged = if kind.keeps_right() {
                library::call("COALESCE", pair.into(), &self.context.environment)?
            } else {
                pair[0].clone()
            };
            scope.star.insert(position, outputs.len());
            scope.columns.push(Named { name: name.value, table: None, ty: merged.ty(), origin: Origin::Table });
            outputs.push(merged);
        }
        scope.change(|plan| plan.project(outputs))?;
        Ok(scope)
    }

    fn unnest(&mut self, mut scope: Scope, source: &ast::Expr, alias: Option<&TableAlias>) -> Result<Scope> {
        self.spend(JOIN_NODES)?;
        let list = self.expr(source, &mut scope)?;
        scope.change(|plan| plan.unnest(list))?;
        let name = alias.map_or("EXPR$0", |alias| &alias.name.value).to_owned();
        let element = Plan::values(Vec::from_iter(scope.plan.types().pop()), Vec::new());
        scope.extend(&aliased(Relation { names: vec![name], plan: element }, None, alias)?);
        Ok(scope)
    }

    pub fn factor(&mut self, table: &TableFactor) -> Result<Scope> {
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
            TableFactor::Derived { subquery, alias, sample: None, lateral: false } => {
                (self.query(subquery, false)?, None, alias)
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                let scope = self.from(std::slice::from_ref(table_with_joins))?;
                if alias.is_none() {
                    return Ok(scope);
                }
                (scope.into_relation()?, None, alias)
            }
            TableFactor::TableFunction { expr: ast::Expr::Function(call), alias }
                if call.name.to_string().eq_ignore_ascii_case("APPEND") =>
            {
                (self.append(&call.args)?, None, alias)
            }
            TableFactor::TableFunction { expr: ast::Expr::Function(call), alias } => {
                (self.external(call)?, None, alias)
            }
            TableFactor::Pivot { alias, .. } | TableFactor::Unpivot { alias, .. } => (self.pivot(table)?, None, alias),
            other => return Err(Error::unsupported(format_args!("{} in FROM", quoted(&other.to_string())))),
        };
        aliased(relation, name, alias.as_ref())
    }

    /// `TABLE(APPEND('a', 'b'))`: the rows of several datasources, with their columns matched by name.
    fn append(&mut self, args: &FunctionArguments) -> Result<Relation> {
        let misused = || Error::invalid("APPEND takes the names of datasources, in single quotes");
        let FunctionArguments::List(list) = args else { return Err(misused()) };
        let table = |arg: &FunctionArg| match arg {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::Value(name))) => {
                let name = Ident::with_span(name.span, name.value.clone().into_string().ok_or_else(misused)?);
                Ok(Scope::of(self.table(&vec![name].into())?, None))
            }
            _ => Err(misused()),
        };
        let (tables, mut names) = (list.args.iter().map(table).collect::<Result<Vec<_>>>()?, Vec::new());
        for column in tables.iter().flat_map(|table| &table.columns) {
            ogham_functions::position_or_push(&mut names, column.name.clone());
        }
        let widened = |table: Scope| {
            let outputs = names.iter().map(|name| table.column(name).unwrap_or(Expr::NULL)).collect();
            table.plan.project(outputs)
        };
        let plans = tables.into_iter().map(widened).collect::<Result<Vec<_>>>()?;
        if plans.is_empty() {
            return Err(misused());
        }
        Ok(Relation { plan: Plan::Union(self.conform(plans)?), names })
    }

    fn table(&mut self, name: &ObjectName) -> Result<Relation> {
        let path = idents(name);
        let (schema, table) = match path.iter().map(|ident| ident.value.as_str()).collect::<Vec<_>>()[..] {
            [table] if let Some((_, relation)) = self.named.iter().rfind(|(name, _)| name == table) => {
                let relation = relation.clone();
                return self.spend(relation.plan.size()).map(|()| relation);
            }
            [table] => ("druid", table),
            [schema, table] | ["druid", schema, table] => (schema, table),
            _ => ("", ""),
        };
        let found = match schema {
            "druid" => self.session.datasource(table).map(Relation::of_datasource),
            _ => self.session.system_table(schema, table)?,
        };
        self.datasources.extend((schema == "druid").then(|| table.to_owned()));
        found.ok_or_else(|| {
            let known = self.session.table_names(schema);
            let hint =
                did_you_mean(table, known.iter().chain(self.named.iter().map(|(name, _)| name)).map(String::as_str));
            let name = path.iter().map(|ident| ident.value.as_str()).collect::<Vec<_>>().join(".");
            at(Error::invalid(format!("table {} not found{hint}", quoted(&name))), span_of(path))
        })
    }
}

fn aliased(relation: Relation, name: Option<String>, alias: Option<&TableAlias>) -> Result<Scope> {
    Ok(match alias {
        Some(alias) => Scope::of(renamed(relation, alias)?, Some(alias.name.value.clone())),
        None => Scope::of(relation, name),
    })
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
