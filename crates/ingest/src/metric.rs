//! The entries of a `metricsSpec`. Each row's metric is made as if the row had been rolled up alone, so that all later
//! steps only combine.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BinaryArray, BooleanArray, Int64Array};
use ogham_functions::aggregate::Aggregator;
use ogham_functions::sketch::decode_base64;
use ogham_input::{Cell, Records};
use ogham_native::{Expression, aggregator_of, field_name};
use ogham_segment::ColumnData;
use ogham_sketches::{Item, Recipe, Sketch};
use ogham_types::json::Node;
use ogham_types::{Error, Result, SketchKind, TIME_COLUMN, Type, Value, quoted};

use crate::cells::{self, shown};
use crate::transform::Derived;

const KEYS: &str = "type name fieldName expression round shouldFinalize isInputHyperUnique isInputThetaSketch lgK tgtHllType \
    stringEncoding size errorBoundsStdDev k maxStreamLength nominalEntries metricColumns numberOfValues compression resolution \
    numBuckets lowerLimit upperLimit outlierHandlingMode finalizeAsBase64Binary estimator inputType timeColumn maxStringBytes";
const NOT_A_SKETCH: &str = "is not the Base64 of a sketch of this metric's type, in its compact form";

#[derive(Clone, Debug)]
pub(crate) struct Metric {
    pub name: String,
    /// The fields that it reads: none for a count, else its value and then any time or the columns of a tuple.
    pub fields: Vec<String>,
    /// The fields that say which rows count.
    tests: Vec<String>,
    /// How those of the fields that are not the input's own are made.
    pub derived: Vec<(String, Derived)>,
    pub ty: Type,
    /// What combines two of its values.
    pub combiner: Aggregator,
    /// Whether the input holds sketches, and not values.
    takes_sketches: bool,
    max_string_bytes: Option<usize>,
}

/// Told of each bad cell, with its field, its row and what is wrong.
pub(crate) type OnBadCell<'a> = &'a mut dyn FnMut(&str, usize, &'static str);

pub(crate) fn metrics(holder: &Node, warnings: &mut Vec<String>) -> Result<Vec<Metric>> {
    holder.list("metricsSpec", |metric| Metric::from_json(metric, warnings))
}

impl Metric {
    fn from_json(node: &Node, warnings: &mut Vec<String>) -> Result<Self> {
        let (kind, hidden_field) = (node.required_str("type")?, node.path().to_owned());
        if kind == "filtered" {
            node.warn_of_unknown_keys("type name aggregator filter", warnings);
            let mut inner = Self::from_json(&node.require("aggregator")?, warnings)?;
            inner.derived.push((hidden_field.clone(), Derived::filter(&node.require("filter")?)?));
            inner.tests.push(hidden_field);
            return Ok(Self { name: node.optional("name", Node::str)?.map_or(inner.name, str::to_owned), ..inner });
        }
        node.warn_of_unknown_keys(KEYS, warnings);
        let (combiner, mut ty) =
            if kind == "count" { (Aggregator::Sum, Type::Long) } else { aggregator_of(node, &["count", "filtered"])? };
        let expression = node.optional("expression", |text| text.parsed(Expression::parse))?;
        let mut fields = match expression {
            _ if kind == "count" => Vec::new(),
            Some(_) => vec![hidden_field.clone()],
            None => [vec![field_name(node)?.to_owned()], node.strings("metricColumns")?].concat(),
        };
        match combiner {
            Aggregator::First | Aggregator::Last => {
                fields.extend(
                    node.optional("timeColumn", Node::str)?.filter(|name| *name != TIME_COLUMN).map(str::to_owned),
                );
                ty = Type::Sketch(SketchKind::timed(ty).expect("the four types can be timed"));
            }
            _ if matches!(combiner, Aggregator::Mean | Aggregator::Any) || kind == "bloom" => {
                return Err(node.locate(Error::invalid(format!("[{kind}] is for queries only, as in Druid"))));
            }
            _ => {}
        }
        Ok(Self {
            name: node.required_str("name")?.to_owned(),
            takes_sketches: matches!(kind, "HLLSketchMerge" | "HLLSketch" | "sketchMerge" | "preComputedHyperUnique")
                || (ty == Type::Sketch(SketchKind::Tuple) && fields.len() == 1)
                || node.flag("isInputThetaSketch")?
                || node.flag("isInputHyperUnique")?,
            derived: expression.map(|expression| (hidden_field, Derived::Expression(expression))).into_iter().collect(),
            max_string_bytes: node.optional("maxStringBytes", Node::count)?,
            tests: Vec::new(),
            fields,
            ty,
            combiner,
        })
    }

    /// `instants` are the rows' times before they are cut to the query granularity.
    pub fn data(&self, records: &Records, instants: &[i64], on_bad: OnBadCell) -> Result<ColumnData> {
        let tests: Vec<&[Cell]> = self.tests.iter().map(|test| records.cells_of(test)).collect();
        let counts = |row: usize| tests.iter().all(|test| test[row] == Cell::Boolean(true));
        let mut on_bad = |field: &str, row, fault| {
            if counts(row) {
                on_bad(field, row, fault)
            }
        };
        let mut column = |field: &String, ty: Type| {
            let (cells, on_bad) = (records.cells_of(field), &mut |row, fault| on_bad(field, row, fault));
            if ty.is_number() {
                return cells::to_numbers(cells, records, ty, true, on_bad);
            }
            let text = |&cell: &Cell| Value::from((cell != Cell::Null).then(|| shown(cell, records).into_owned()));
            Value::to_array(&cells.iter().map(text).collect::<Vec<_>>(), ty)
        };
        let values = match (self.fields.split_first(), self.combiner, self.ty.sketch()) {
            (None, ..) => {
                return Ok(ColumnData::Plain(Arc::new(Int64Array::from_iter_values(
                    (0..instants.len()).map(|row| counts(row).into()),
                ))));
            }
            (Some((field, _)), _, own)
                if let Some(&(_, kind)) = records.sketches.iter().find(|(name, _)| name == field) =>
            {
                if own != Some(kind) {
                    return Err(Error::invalid(format!(
                        "column {} is {}, which the metric {} cannot merge; give it the type that made the column",
                        quoted(field),
                        Type::Sketch(kind),
                        quoted(&self.name)
                    )));
                }
                let bytes =
                    |&cell: &Cell| (cell != Cell::Null).then(|| decode_base64(&shown(cell, records))).transpose();
                Arc::new(records.cells_of(field).iter().map(bytes).collect::<Result<BinaryArray>>()?)
            }
            (Some((field, _)), _, None) => column(field, self.ty),
            (Some((field, others)), Aggregator::Sketch(recipe), _) => {
                let others: Vec<ArrayRef> = others.iter().map(|other| column(other, Type::Double)).collect();
                let sketch = |(row, &cell): (usize, &Cell)| {
                    let values: Option<Vec<f64>> =
                        others.iter().map(|other| Value::from_array(other, row).as_double()).collect();
                    self.sketch_of(&recipe, cell, &values?, records).inspect_err(|fault| on_bad(field, row, fault)).ok()
                };
                Arc::new(records.cells_of(field).iter().enumerate().map(sketch).collect::<BinaryArray>())
            }
            (Some((field, others)), _, Some(kind)) => {
                let values = column(field, kind.timed_type().expect("it is a first or last value"));
                let times = others.first().map(|time| column(time, Type::Long));
                let timed = |row: usize| {
                    let time =
                        times.as_ref().map_or(Some(instants[row]), |times| Value::from_array(times, row).as_long());
                    let value = match (Value::from_array(&values, row), self.max_string_bytes) {
                        // At ingestion Druid passes over a null string, but not a null number.
                        (Value::Null, _) if kind == SketchKind::TimedString => return None,
                        (Value::String(text), Some(bytes)) => text[..text.floor_char_boundary(bytes)].into(),
                        (value, _) => value,
                    };
                    Some(kind.write_timed(time?, &value))
                };
                Arc::new((0..values.len()).map(timed).collect::<BinaryArray>())
            }
        };
        if tests.is_empty() {
            return ColumnData::typed(values, self.ty);
        }
        let is_left_out: BooleanArray = (0..values.len()).map(|row| Some(!counts(row))).collect();
        ColumnData::typed(arrow::compute::nullif(&values, &is_left_out)?, self.ty)
    }

    fn sketch_of(
        &self,
        recipe: &Recipe,
        cell: Cell,
        tuple: &[f64],
        records: &Records,
    ) -> Result<Vec<u8>, &'static str> {
        let mut sketch = recipe.start();
        let merge =
            |sketch: &mut dyn Sketch, cell| decode_base64(&shown(cell, records)).and_then(|bytes| sketch.merge(&bytes));
        let items = if let Cell::List(span) = cell { records.items(span) } else { std::slice::from_ref(&cell) };
        for &item in items {
            // HLL and theta sketches hash a number as a number, unless it is in a list. The others hash its text.
            let hashes_numbers = matches!(recipe.kind, SketchKind::Hll | SketchKind::Theta) && item == cell;
            match item {
                Cell::Null => sketch.add(Item::Null),
                Cell::Text(span)
                    if records.text(span).is_empty() && (self.takes_sketches || recipe.takes_numbers()) =>
                {
                    sketch.add(Item::Null)
                }
                _ if self.takes_sketches => merge(&mut *sketch, item).map_err(|_| NOT_A_SKETCH)?,
                _ if recipe.takes_numbers() => match cells::to_double(item, records) {
                    Ok(number) => sketch.add(number.map_or(Item::Null, Item::Double)),
                    Err(_) => {
                        merge(&mut *sketch, item).map_err(|_| "is neither a number nor the Base64 of such a sketch")?
                    }
                },
                Cell::Nested(_) => return Err("is nested, so it cannot go into a sketch"),
                Cell::Long(long) | Cell::Time(long) if hashes_numbers => sketch.add(Item::Long(long)),
                Cell::Float(float) if hashes_numbers => sketch.add(Item::Float(float)),
                Cell::Double(double) if hashes_numbers => sketch.add(Item::Double(double)),
                _ if recipe.kind == SketchKind::Tuple => sketch.add(Item::Tuple(&shown(item, records), tuple)),
                _ => sketch.add(Item::Text(&shown(item, records))),
            }
        }
        Ok(sketch.to_bytes())
    }
}
