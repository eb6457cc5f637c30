//! What happens to records before they become rows: a `flattenSpec` picks fields out of nested values, and a
//! `transformSpec` computes fields and filters rows.

use std::collections::HashMap;

use arrow::array::ArrayRef;
use ogham_functions::Expr;
use ogham_input::{Cell, Problem, Records};
use ogham_native::Expression;
use ogham_types::json::Node;
use ogham_types::number::parse_double;
use ogham_types::{ErrorKind, JsonPath, Lookups, PathStep, Result, TIME_COLUMN, Type, Value, quoted};
use serde_json::Value as Json;

use crate::cells;
use crate::ledger::Ledger;
use crate::schema::ListHandling;

#[derive(Clone, Debug, Default)]
pub(crate) struct Transforms {
    flattened: Vec<Flattened>,
    /// Whether the `flattenSpec` lets no other field through.
    hides_other_fields: bool,
    computed: Vec<(String, Derived)>,
    filter: Option<Derived>,
    /// The fields that metrics and spatial dimensions make for themselves, after the transforms and the filter.
    pub derived: Vec<(String, Derived)>,
}

#[derive(Clone, Debug)]
pub(crate) enum Derived {
    Expression(Expression),
    Filter(Json),
    /// These fields with commas between, unless the row has the point already.
    Point(Vec<String>),
}

#[derive(Clone, Debug)]
struct Flattened {
    name: String,
    field: String,
    /// Within the field.
    path: JsonPath,
    summary: Option<Summary>,
}

/// A function at the end of a path, of the list there.
type Summary = fn(&[Json]) -> Option<Json>;

const SUMMARIES: [(&str, Summary); 6] = [
    (".length()", |items| Some(items.len().into())),
    ("| length", |items| Some(items.len().into())),
    (".min()", |items| numbers(items).reduce(f64::min).map(Json::from)),
    (".max()", |items| numbers(items).reduce(f64::max).map(Json::from)),
    (".sum()", |items| numbers(items).reduce(|sum, number| sum + number).map(Json::from)),
    (".avg()", |items| Some((numbers(items).sum::<f64>() / numbers(items).count() as f64).into())),
];

fn numbers(items: &[Json]) -> impl Iterator<Item = f64> {
    items.iter().filter_map(Json::as_f64)
}

impl Transforms {
    pub fn from_json(flatten: &Node, transform: &Node, warnings: &mut Vec<String>) -> Result<Self> {
        flatten.warn_of_unknown_keys("useFieldDiscovery fields", warnings);
        transform.warn_of_unknown_keys("transforms filter", warnings);
        let computed = transform.list("transforms", |node| {
            node.require("type")?.choice("transform type", &[("expression", ())])?;
            let expression = node.require("expression")?.parsed(Expression::parse)?;
            expression.check_names().map_err(|error| node.locate(error))?;
            Ok((node.required_str("name")?.to_owned(), Derived::Expression(expression)))
        })?;
        Ok(Self {
            flattened: flatten.list("fields", Flattened::from_json)?,
            hides_other_fields: flatten.optional("useFieldDiscovery", Node::bool)? == Some(false),
            computed,
            filter: transform.optional("filter", Derived::filter)?,
            derived: Vec::new(),
        })
    }

    /// The fields that are read.
    pub fn inputs(&self) -> impl Iterator<Item = String> {
        let made = self.computed.iter().chain(&self.derived).map(|(_, derived)| derived).chain(&self.filter);
        let flattened = self.flattened.iter().map(|flattened| flattened.field.clone());
        flattened.chain(made.flat_map(Derived::inputs)).filter(|name| name != TIME_COLUMN)
    }

    /// Whether a field is made here, so that the input need not have it.
    pub fn makes(&self, name: &str) -> bool {
        self.flattened.iter().any(|flattened| flattened.name == name)
            || self.computed.iter().chain(&self.derived).any(|(own, _)| own == name)
    }

    pub fn hides(&self, name: &str) -> bool {
        self.hides_other_fields && !self.makes(name)
    }

    pub fn flatten(&self, records: &mut Records) {
        let pick = |Flattened { field, path, summary, .. }: &Flattened| {
            let cells = records.cells_of(field).to_vec();
            if path.0.is_empty() && summary.is_none() {
                return cells;
            }
            let inside = |cell| {
                let found = path.select(&records.json(cell).unwrap_or_default());
                match summary {
                    None => records.add_json(&found),
                    Some(summary) => {
                        records.add_json(&found.as_array().and_then(|items| summary(items)).unwrap_or_default())
                    }
                }
            };
            cells.into_iter().map(inside).collect()
        };
        let columns: Vec<Vec<Cell>> = self.flattened.iter().map(pick).collect();
        self.flattened.iter().zip(columns).for_each(|(flattened, cells)| records.put(&flattened.name, cells));
    }

    /// A row that is rejected or filtered out has no time.
    pub fn apply(
        &self,
        records: &mut Records,
        times: &mut [Option<i64>],
        problems: &mut Vec<Problem>,
        ledger: &mut Ledger,
        lookups: &Lookups,
    ) -> Result<()> {
        // Each expression sees the fields as they came, and not those that others compute.
        let mut columns = Vec::new();
        for (name, expression) in &self.computed {
            let subject = format!("transform {}", quoted(name));
            columns.push((name, expression.values(&subject, records, times, problems, lookups)?, subject));
        }
        for (name, values, subject) in columns {
            if name != TIME_COLUMN {
                let cells = values.iter().map(|value| records.add_value(value)).collect();
                records.put(name, cells);
                continue;
            }
            for (row, (time, value)) in times.iter_mut().zip(values).enumerate().filter(|(_, (time, _))| time.is_some())
            {
                *time = value
                    .as_long()
                    .or(value.as_double().map(|ms| ms as i64))
                    .filter(|ms| crate::timestamp::STORABLE.contains(ms));
                if time.is_none() {
                    let message = format!(
                        "{subject}: the value [{}] is not milliseconds within the years 0 to 9999",
                        value.to_json()
                    );
                    problems.push(records.problem(row, message));
                }
            }
        }
        if let Some(filter) = &self.filter {
            let results = filter.values("the filter", records, times, problems, lookups)?;
            for (passes, time) in results.into_iter().zip(&mut *times) {
                ledger.filtered += usize::from(passes != Value::Boolean(true) && time.take().is_some());
            }
        }
        for (name, derived) in &self.derived {
            let values = derived.values(name, records, times, problems, lookups)?;
            let mut cells: Vec<Cell> = values.iter().map(|value| records.add_value(value)).collect();
            if let Derived::Point(_) = derived {
                cells
                    .iter_mut()
                    .zip(records.cells_of(name))
                    .filter(|(_, own)| **own != Cell::Null)
                    .for_each(|(cell, own)| *cell = *own);
            }
            records.put(name, cells);
        }
        Ok(())
    }
}

impl Derived {
    pub fn filter(node: &Node) -> Result<Self> {
        ogham_native::bind_filter(node, Vec::new(), Vec::new(), &Lookups::assumed())
            .map(|_| Self::Filter(node.json.clone()))
    }

    fn inputs(&self) -> Vec<String> {
        match self {
            Self::Expression(expression) => expression.inputs(),
            Self::Filter(filter) => ogham_native::filter_inputs(filter),
            Self::Point(axes) => axes.clone(),
        }
    }

    fn values(
        &self,
        subject: &str,
        records: &Records,
        times: &mut [Option<i64>],
        problems: &mut Vec<Problem>,
        lookups: &Lookups,
    ) -> Result<Vec<Value>> {
        match self {
            Self::Expression(expression) => {
                let bind = |names: &[String], fields: Vec<Expr>| {
                    let column = |name: &str| {
                        names.iter().position(|known| known == name).map_or(Expr::NULL, |index| fields[index].clone())
                    };
                    expression.bind(&column, lookups)
                };
                evaluate(self.inputs(), bind, subject, records, times, problems)
            }
            Self::Filter(filter) => {
                let bind = |names: &[String], fields| {
                    ogham_native::bind_filter(&Node::root(filter), names.to_vec(), fields, lookups)
                };
                evaluate(self.inputs(), bind, subject, records, times, problems)
            }
            Self::Point(axes) => {
                let axes: Vec<&[Cell]> = axes.iter().map(|axis| records.cells_of(axis)).collect();
                let number =
                    |cell| Some(cells::shown(cell, records)).filter(|text| parse_double(text.trim()).is_some());
                let point = |row: usize| axes.iter().map(|axis| number(axis[row])).collect::<Option<Vec<_>>>();
                Ok((0..times.len())
                    .map(|row| point(row).filter(|parts| !parts.is_empty()).map(|parts| parts.join(",")).into())
                    .collect())
            }
        }
    }
}

impl Flattened {
    fn from_json(node: &Node) -> Result<Self> {
        let name = node.json.as_str().map_or_else(|| node.required_str("name"), Ok)?.to_owned();
        let summary =
            SUMMARIES.iter().find(|(ending, _)| node.json["expr"].as_str().is_some_and(|expr| expr.ends_with(ending)));
        let mut steps = match node.optional("type", Node::str)?.unwrap_or("root") {
            "root" => vec![PathStep::Key(node.optional("expr", Node::str)?.unwrap_or(&name).into())],
            "tree" => node.strings("nodes")?.into_iter().map(PathStep::Key).collect(),
            "path" | "jq" => {
                let path = |text: &str| {
                    JsonPath::parse_flattening(
                        text.strip_suffix(summary.map_or("", |(ending, _)| ending)).unwrap_or(text).trim_end(),
                    )
                };
                node.require("expr")?.parsed(path)?.0
            }
            other => return Err(node.unknown("field type", other, &["root", "path", "jq", "tree"])),
        }
        .into_iter();
        match steps.next() {
            Some(PathStep::Key(field)) => {
                Ok(Self { name, field, path: JsonPath(steps.collect()), summary: summary.map(|(_, summary)| *summary) })
            }
            _ => Err(node.error("the path must start with the name of a field")),
        }
    }
}

/// Evaluates what `bind` makes of some fields. Each row's values have types of their own, so it is bound once for each
/// combination of types. The rows at which it fails are rejected.
fn evaluate(
    mut names: Vec<String>,
    bind: impl Fn(&[String], Vec<Expr>) -> Result<Expr>,
    subject: &str,
    records: &Records,
    times: &mut [Option<i64>],
    problems: &mut Vec<Problem>,
) -> Result<Vec<Value>> {
    names.sort_unstable();
    names.dedup();
    let time_cells: Vec<Cell> = times.iter().map(|time| time.map_or(Cell::Null, Cell::Long)).collect();
    let fields: Vec<&[Cell]> =
        names.iter().map(|name| if name == TIME_COLUMN { &time_cells } else { records.cells_of(name) }).collect();
    let (mut alike, mut types) = (HashMap::<Vec<Type>, Vec<usize>>::new(), Vec::new());
    for row in (0..times.len()).filter(|&row| times[row].is_some()) {
        types.clear();
        types.extend(fields.iter().map(|cells| cells::type_of(&cells[row..=row], records, false)));
        match alike.get_mut(&types) {
            Some(rows) => rows.push(row),
            None => drop(alike.insert(types.clone(), vec![row])),
        }
    }

    let mut values = vec![Value::Null; times.len()];
    for (types, rows) in alike {
        let column = |(cells, &ty): (&&[Cell], &Type)| {
            let cells: Vec<Cell> = rows.iter().map(|&row| cells[row]).collect();
            cells::to_column(&cells, records, ty, ListHandling::AsGiven, &mut |_, _| {})?.to_array()
        };
        let columns = fields.iter().zip(&types).map(column).collect::<Result<Vec<_>>>()?;
        let field = |(index, &ty): (usize, &Type)| if ty == Type::Null { Expr::NULL } else { Expr::column(index, ty) };
        let expr = bind(&names, types.iter().enumerate().map(field).collect()).and_then(Expr::over_values);
        // A lookup that is still loading is no fault of the rows.
        if let Err(error) = expr.as_ref()
            && error.kind == ErrorKind::Busy
        {
            return Err(error.clone().within(subject));
        }
        let run = |start, count| {
            let columns: Vec<ArrayRef> = columns.iter().map(|column| column.slice(start, count)).collect();
            expr.as_ref().map_err(Clone::clone)?.evaluate(&columns, count)
        };
        let together = run(0, rows.len());
        for (position, &row) in rows.iter().enumerate() {
            match together
                .as_ref()
                .map_or_else(|_| run(position, 1).map(|alone| plain(&alone, 0)), |all| Ok(plain(all, position)))
            {
                Ok(value) => values[row] = value,
                Err(error) => {
                    problems.extend(times[row].take().map(|_| records.problem(row, format!("{subject}: {error}"))))
                }
            }
        }
    }
    Ok(values)
}

/// A multi-value string with one value is that value.
fn plain(results: &ArrayRef, row: usize) -> Value {
    match Value::from_array(results, row) {
        Value::List(values) if *results.data_type() == Type::MultiString.arrow() && values.len() == 1 => {
            values[0].clone()
        }
        value => value,
    }
}
