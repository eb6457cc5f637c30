//! What happens to records before they become rows: a `flattenSpec` picks fields out of nested values, and a
//! `transformSpec` computes fields and filters rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use ogham_functions::{Expr, position_or_push};
use ogham_input::{Cell, Problem, Records};
use ogham_native::Expression;
use ogham_types::json::Node;
use ogham_types::{JsonPath, PathStep, Result, TIME_COLUMN, Type, Value, quoted};
use serde_json::Value as Json;

use crate::cells;
use crate::ledger::Ledger;

#[derive(Clone, Debug, Default)]
pub(crate) struct Transforms {
    flattened: Vec<Flattened>,
    /// Whether the `flattenSpec` lets no other field through.
    hides_other_fields: bool,
    computed: Vec<(String, Expression)>,
    filter: Option<Json>,
}

#[derive(Clone, Debug)]
struct Flattened {
    name: String,
    field: String,
    /// Within the field.
    path: JsonPath,
}

impl Transforms {
    pub fn from_json(flatten: &Node, transform: &Node, warnings: &mut Vec<String>) -> Result<Self> {
        flatten.warn_of_unknown_keys("useFieldDiscovery fields", warnings);
        transform.warn_of_unknown_keys("transforms filter", warnings);
        let computed = transform.list("transforms", |node| {
            node.require("type")?.choice("transform type", &[("expression", ())])?;
            let expression = node.require("expression")?.parsed(Expression::parse)?;
            // A misspelt function is found before any row is read.
            expression.bind(&|_| Expr::NULL).map(drop).or_else(|error| {
                if expression.inputs().is_empty() || error.message.starts_with("function ") {
                    Err(node.locate(error))
                } else {
                    Ok(())
                }
            })?;
            Ok((node.required_str("name")?.to_owned(), expression))
        })?;
        transform.optional("filter", |filter| ogham_native::bind_filter(filter, Vec::new(), Vec::new()))?;
        Ok(Self {
            flattened: flatten.list("fields", Flattened::from_json)?,
            hides_other_fields: flatten.optional("useFieldDiscovery", Node::bool)? == Some(false),
            computed,
            filter: transform.get("filter").map(|filter| filter.json.clone()),
        })
    }

    /// The fields that are read.
    pub fn inputs(&self) -> impl Iterator<Item = String> {
        let computed = self.computed.iter().flat_map(|(_, expression)| expression.inputs());
        let flattened = self.flattened.iter().map(|flattened| flattened.field.clone());
        flattened
            .chain(computed)
            .chain(self.filter.iter().flat_map(ogham_native::filter_inputs))
            .filter(|name| name != TIME_COLUMN)
    }

    /// Whether a field is made here, so that the input need not have it.
    pub fn makes(&self, name: &str) -> bool {
        self.flattened.iter().any(|flattened| flattened.name == name)
            || self.computed.iter().any(|(own, _)| own == name)
    }

    pub fn hides(&self, name: &str) -> bool {
        self.hides_other_fields && !self.makes(name)
    }

    pub fn flatten(&self, records: &mut Records) {
        let pick = |Flattened { field, path, .. }: &Flattened| {
            let cells = records.cells_of(field).to_vec();
            let inside = |cell| {
                if path.0.is_empty() {
                    cell
                } else {
                    records.add_json(&path.select(&records.json(cell).unwrap_or_default()))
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
    ) -> Result<()> {
        // Each expression sees the fields as they came, and not those that others compute.
        let names: Vec<String> = self.computed.iter().flat_map(|(_, expression)| expression.inputs()).collect();
        let inputs = Inputs::read(names, records, times)?;
        for (name, expression) in &self.computed {
            let subject = format!("transform {}", quoted(name));
            let values =
                inputs.evaluate(expression.bind(&|name| inputs.column(name)), &subject, records, times, problems)?;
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
            let inputs = Inputs::read(ogham_native::filter_inputs(filter), records, times)?;
            let columns = inputs.names.iter().map(|name| inputs.column(name)).collect();
            let test = ogham_native::bind_filter(&Node::root(filter), inputs.names.clone(), columns);
            for (passes, time) in inputs.evaluate(test, "the filter", records, times, problems)?.into_iter().zip(times)
            {
                ledger.filtered += usize::from(passes != Value::Boolean(true) && time.take().is_some());
            }
        }
        Ok(())
    }
}

impl Flattened {
    fn from_json(node: &Node) -> Result<Self> {
        let name = node.json.as_str().map_or_else(|| node.required_str("name"), Ok)?.to_owned();
        let mut steps = match node.optional("type", Node::str)?.unwrap_or("root") {
            "root" => vec![PathStep::Key(node.optional("expr", Node::str)?.unwrap_or(&name).into())],
            "tree" => node.strings("nodes")?.into_iter().map(PathStep::Key).collect(),
            "path" | "jq" => node.require("expr")?.parsed(JsonPath::parse_flattening)?.0,
            other => return Err(node.unknown("field type", other, &["root", "path", "jq", "tree"])),
        }
        .into_iter();
        match steps.next() {
            Some(PathStep::Key(field)) => Ok(Self { name, field, path: JsonPath(steps.collect()) }),
            _ => Err(node.error("the path must start with the name of a field")),
        }
    }
}

/// Fields as columns, each of the type that its values show.
struct Inputs {
    names: Vec<String>,
    columns: Vec<ArrayRef>,
    types: Vec<Type>,
}

impl Inputs {
    fn read(wanted: Vec<String>, records: &Records, times: &[Option<i64>]) -> Result<Self> {
        let mut inputs = Self { names: Vec::new(), columns: Vec::new(), types: Vec::new() };
        for name in wanted {
            position_or_push(&mut inputs.names, name);
        }
        for name in &inputs.names {
            let (ty, column): (Type, ArrayRef) = if name == TIME_COLUMN {
                (Type::Long, Arc::new(Int64Array::from(times.to_vec())))
            } else {
                let (cells, lists) = (records.cells_of(name), crate::schema::ListHandling::AsGiven);
                let ty = cells::type_of(cells, records, false);
                (ty, cells::to_column(cells, records, ty, lists, &mut |_, _| {})?.to_array()?)
            };
            inputs.types.push(ty);
            inputs.columns.push(column);
        }
        Ok(inputs)
    }

    fn column(&self, name: &str) -> Expr {
        let index = self.names.iter().position(|known| known == name).filter(|&index| self.types[index] != Type::Null);
        index.map_or(Expr::NULL, |index| Expr::column(index, self.types[index]))
    }

    /// The rows at which the expression fails are rejected.
    fn evaluate(
        &self,
        expr: Result<Expr>,
        subject: &str,
        records: &Records,
        times: &mut [Option<i64>],
        problems: &mut Vec<Problem>,
    ) -> Result<Vec<Value>> {
        let expr = expr.and_then(Expr::over_values).map_err(|error| error.within(subject))?;
        let value = |array: &ArrayRef, row| match Value::from_array(array, row) {
            Value::List(values) if expr.ty() == Type::MultiString && values.len() == 1 => values[0].clone(),
            value => value,
        };
        if let Ok(array) = expr.evaluate(&self.columns, times.len()) {
            return Ok((0..times.len()).map(|row| value(&array, row)).collect());
        }
        let one = |(row, time): (usize, &mut Option<i64>)| {
            let columns: Vec<ArrayRef> = self.columns.iter().map(|column| column.slice(row, 1)).collect();
            expr.evaluate(&columns, 1).map(|array| value(&array, 0)).unwrap_or_else(|error| {
                problems.extend(time.take().map(|_| records.problem(row, format!("{subject}: {error}"))));
                Value::Null
            })
        };
        Ok(times.iter_mut().enumerate().map(one).collect())
    }
}
