//! The `dataSource` of a query.

use std::sync::Arc;

use ogham_functions::{Expr, column_of, position_or_push};
use ogham_plan::{Datasource, JoinKind, Plan, QueryContext, Relation, Session};
use ogham_types::json::Node;
use ogham_types::time::Interval;
use ogham_types::{Column, Error, Result, TIME_COLUMN, Type, Value, quoted};

use crate::query::Query;
use crate::table::Table;
use crate::{group_by, scan, timeseries, top_n, virtual_columns};

const SOURCE_TYPES: [&str; 9] =
    ["table", "union", "inline", "query", "join", "lookup", "unnest", "filter", "globalTable"];

/// Rows to query, with `__time` first.
pub(crate) struct Source {
    pub relation: Relation,
    /// `None` if there is no such datasource, which in Druid is an empty result and not an error.
    pub datasource: Option<Arc<dyn Datasource>>,
}

/// Stands for a datasource where the rows are computed.
struct Derived {
    columns: Vec<Column>,
    metrics: Vec<String>,
    spans: Vec<(Interval, Interval)>,
}

impl Datasource for Derived {
    fn name(&self) -> &str {
        "derived"
    }

    fn columns(&self) -> &[Column] {
        &self.columns
    }

    fn metrics(&self) -> &[String] {
        &self.metrics
    }

    fn spans(&self) -> Vec<(Interval, Interval)> {
        self.spans.clone()
    }
}

pub(crate) struct Sources<'a> {
    pub context: &'a QueryContext,
    pub session: &'a dyn Session,
    /// If given, what stands for the table.
    pub segment: Option<Arc<dyn Datasource>>,
}

impl Sources<'_> {
    pub fn table(&self, relation: &Relation) -> Table {
        Table::new(relation.names.clone(), relation.plan.columns(), &self.context.environment.lookups)
    }

    /// `is_for_group_by` says what kind of query reads the rows.
    pub fn read(&self, node: &Node, is_for_group_by: bool) -> Result<Source> {
        match node.optional("type", Node::str)?.unwrap_or("table") {
            "table" | "globalTable" => {
                let name = node.json.as_str().map_or_else(|| node.required_str("name"), Ok)?;
                let datasource = self.segment.clone().or_else(|| self.session.datasource(name));
                let nothing = || Relation {
                    plan: Plan::values(vec![Type::Timestamp], Vec::new()),
                    names: vec![TIME_COLUMN.into()],
                };
                Ok(Source { relation: datasource.clone().map_or_else(nothing, Relation::of_datasource), datasource })
            }
            "union" => {
                union(node.list("dataSources", |part| self.read(part, false))?).map_err(|error| node.locate(error))
            }
            "inline" => derived(inline(node)?, None),
            "query" => derived(self.subquery(&node.require("query")?, is_for_group_by)?, None),
            "lookup" => derived(
                Relation::of_lookup(
                    &*node.require("lookup")?.parsed(|name| self.context.environment.lookups.get(name))?,
                ),
                None,
            ),
            "filter" => {
                let Source { relation, datasource } = self.read(&node.require("base")?, is_for_group_by)?;
                let test =
                    node.optional("filter", |filter| self.table(&relation).filter(filter))?.unwrap_or(Expr::TRUE);
                derived(Relation { plan: relation.plan.filter(test)?, ..relation }, Some(Vec::from_iter(datasource)))
            }
            "join" => self.join(node),
            "unnest" => self.unnest(node),
            other => Err(node.unknown("datasource type", other, &SOURCE_TYPES)),
        }
    }

    fn subquery(&self, node: &Node, is_for_group_by: bool) -> Result<Relation> {
        let settings = node.section("context")?;
        let query = Query { finalizes: true, ..Query::from_json(node, &settings, self)? };
        match node.required_str("queryType")? {
            // As in Druid, a groupBy of a groupBy can merge its sketches.
            "groupBy" => {
                group_by::relation(&Query { keeps_sketches: is_for_group_by && !settings.flag("finalize")?, ..query })
            }
            "scan" => scan::relation(&query),
            "topN" => top_n::relation(&query),
            "timeseries" => timeseries::relation(&query),
            other => {
                Err(node
                    .error(format_args!("a {other} query has no rows to query; use groupBy, scan, topN or timeseries")))
            }
        }
    }

    fn join(&self, node: &Node) -> Result<Source> {
        let (left, right) =
            (self.read(&node.require("left")?, false)?, self.read(&node.require("right")?, false)?.relation);
        let kinds = [
            ("INNER", JoinKind::Inner),
            ("LEFT", JoinKind::Left),
            ("RIGHT", JoinKind::Right),
            ("FULL", JoinKind::Full),
        ];
        let (kind, prefix) =
            (node.require("joinType")?.choice("join type", &kinds)?, node.required_str("rightPrefix")?);
        let filter = node.optional("leftFilter", |filter| self.table(&left.relation).filter(filter))?;
        let names: Vec<String> = left
            .relation
            .names
            .iter()
            .cloned()
            .chain(right.names.iter().map(|name| format!("{prefix}{name}")))
            .collect();
        if let Some(name) = left.relation.names.iter().find(|name| name.starts_with(prefix)) {
            return Err(
                node.error(format_args!("the left column {} starts with [rightPrefix]; choose another", quoted(name)))
            );
        }
        let types = left.relation.plan.types().into_iter().chain(right.plan.types());
        let columns = types.enumerate().map(|(index, ty)| Expr::column(index, ty)).collect();
        let both = Table::new(names, columns, &self.context.environment.lookups);
        let condition = both.test(&node.require("condition")?)?;
        let plan = left.relation.plan.filter(filter.unwrap_or(Expr::TRUE))?.join(right.plan, kind, condition)?;
        derived(Relation { plan, names: both.names }, Some(Vec::from_iter(left.datasource)))
    }

    fn unnest(&self, node: &Node) -> Result<Source> {
        let (base, column) = (self.read(&node.require("base")?, false)?, node.require("virtualColumn")?);
        let (mut table, name) = (self.table(&base.relation), virtual_columns::name_of(&column)?);
        let plan = base.relation.plan.unnest(table.virtual_column(&column)?)?;
        table.set(&column, name, plan.columns().pop().expect("the element is a column"))?;
        let filter = node.optional("unnestFilter", |filter| table.filter(filter))?.unwrap_or(Expr::TRUE);
        derived(
            Relation { plan: plan.filter(filter)?.project(table.exprs)?, names: table.names },
            Some(Vec::from_iter(base.datasource)),
        )
    }
}

fn columns_of(relation: &Relation) -> Table {
    Table::new(relation.names.clone(), relation.plan.columns(), &Default::default())
}

/// Rows without a time are at 0. `bases` are the datasources whose times they have, if they have any's.
fn derived(relation: Relation, bases: Option<Vec<Arc<dyn Datasource>>>) -> Result<Source> {
    let table = columns_of(&relation);
    let time = Expr::case(vec![(table.time().is_null(), Expr::timestamp(0))], table.time().cast(Type::Timestamp)?)?;
    let time = if bases.is_some() { table.time() } else { time };
    let others = table.names.into_iter().zip(table.exprs).filter(|(name, _)| name != TIME_COLUMN);
    let (names, outputs) = [(TIME_COLUMN.to_owned(), time)].into_iter().chain(others).unzip();
    let relation = Relation { plan: relation.plan.project(outputs)?, names };
    let spans = bases.as_ref().map_or(vec![(Interval::ETERNITY, Interval::ETERNITY)], |bases| {
        bases.iter().flat_map(|base| base.spans()).collect()
    });
    let metrics = bases.iter().flatten().flat_map(|base| base.metrics().to_vec()).collect();
    let datasource = (!spans.is_empty())
        .then(|| Arc::new(Derived { columns: relation.columns(), metrics, spans }) as Arc<dyn Datasource>);
    Ok(Source { relation, datasource })
}

fn union(parts: Vec<Source>) -> Result<Source> {
    let mut names = Vec::new();
    for name in parts.iter().flat_map(|part| &part.relation.names) {
        position_or_push(&mut names, name.clone());
    }
    let tables: Vec<Table> = parts.iter().map(|part| columns_of(&part.relation)).collect();
    let common = |name: &String| {
        let mut types = tables.iter().filter_map(|table| table.find(name)).map(|column| column.ty());
        types
            .try_fold(Type::Null, Type::unify)
            .ok_or_else(|| Error::invalid(format!("column {} has no common type", quoted(name))))
    };
    let types = names.iter().map(common).collect::<Result<Vec<_>>>()?;
    let widened = |(part, table): (&Source, &Table)| {
        let column = |(name, &ty): (&String, &Type)| {
            let column = table.find(name).unwrap_or(Expr::NULL).cast(ty)?;
            Ok(if ty == Type::MultiString { column.into_multi_value() } else { column })
        };
        part.relation.plan.clone().project(names.iter().zip(&types).map(column).collect::<Result<_>>()?)
    };
    let plans = parts.iter().zip(&tables).map(widened).collect::<Result<Vec<_>>>()?;
    if plans.is_empty() {
        return Err(Error::invalid("[dataSources] is empty"));
    }
    derived(
        Relation { plan: Plan::Union(plans), names },
        Some(parts.into_iter().filter_map(|part| part.datasource).collect()),
    )
}

fn inline(node: &Node) -> Result<Relation> {
    let (names, declared) =
        (node.strings("columnNames")?, node.list("columnTypes", |ty| ty.json.as_str().map(Type::named).transpose())?);
    let row = |row: &Node| {
        let cells = row.json.as_array().filter(|cells| cells.len() == names.len());
        cells
            .map(|cells| cells.iter().map(Value::simplest).collect::<Vec<_>>())
            .ok_or_else(|| row.error("it must list a value for each column"))
    };
    let (mut rows, mut types) = (node.list("rows", row)?, Vec::new());
    for column in 0..names.len() {
        let values: Vec<Value> = rows.iter().map(|row| row[column].clone()).collect();
        let shown = values.iter().fold(Type::Null, |common, value| common.unify(value.ty()).unwrap_or(common));
        let ty = declared.get(column).copied().flatten().unwrap_or(shown);
        let ty = if ty == Type::String && shown.element().is_some() { Type::MultiString } else { ty };
        let typed = column_of(&values, ty).map_err(|error| node.locate(error))?;
        rows.iter_mut().enumerate().for_each(|(index, row)| row[column] = Value::from_array(&typed, index));
        types.push(ty);
    }
    Ok(Relation { names, plan: Plan::values(types, rows) })
}
