//! Aggregators.

use ogham_functions::aggregate::{Aggregate, Aggregator};
use ogham_functions::library::{self, aggregates::as_one_value, json};
use ogham_functions::{Comparison, Expr, position_or_push};
use ogham_sketches::{Breaks, Encoding, Reading, Recipe};
use ogham_types::json::Node;
use ogham_types::{Error, Result, SketchKind, Type};
use serde_json::Value as Json;

use crate::aggregator_spec::{aggregator_of, field_name};
use crate::dimension::call;
use crate::expression::Expression;
use crate::outputs::{Outputs, Stages, as_value};
use crate::query::Query;

const OWN_TYPES: [&str; 6] = ["count", "filtered", "cardinality", "grouping", "expression", "singleValue"];

impl Query<'_> {
    /// Reads the query's aggregators, and adds them and its post-aggregators to `outputs`. Their expressions refer
    /// to a grouping with `key_count` keys.
    pub fn aggregations(&self, key_count: usize, outputs: &mut Outputs) -> Result<Vec<Aggregate>> {
        let (nodes, mut aggregates) =
            (self.json.get("aggregations").map(|list| list.items()).unwrap_or_default(), Vec::new());
        let mut read = |node| {
            let (name, aggregate, spec) = self.aggregator(node)?;
            let aggregate = if self.finalizes { aggregate } else { aggregate.unfinished() };
            let ty = aggregate.ty;
            Ok((name, Expr::column(key_count + position_or_push(&mut aggregates, aggregate), ty), spec))
        };
        for (name, raw, spec) in nodes.iter().map(&mut read).collect::<Result<Vec<_>>>()? {
            let stages = match spec.required_str("type")? {
                "grouping" => self.grouping(&spec, key_count + aggregates.len(), outputs).map(Stages::from),
                "expression" => self.folded(raw, &spec),
                "singleValue" => only_element(raw).map(Stages::from),
                _ if spec.optional("shouldFinalize", Node::bool)? == Some(false) => Ok(raw.into()),
                _ => finished(raw.clone(), &spec).map(|finished| Stages { raw, finished, order: None }),
            };
            let shows_raw = !self.finalizes
                || spec.optional("shouldFinalize", Node::bool)? == Some(false)
                || (self.keeps_sketches && spec.json["type"] != "expression");
            outputs.add(&spec, name, stages.map_err(|error| spec.locate(error))?, shows_raw)?;
        }
        for node in self.json.get("postAggregations").map(|list| list.items()).unwrap_or_default() {
            outputs.add_post_aggregator(&node)?;
        }
        Ok(aggregates)
    }

    /// Returns the name, the aggregate, and the spec that lies inside any `filtered` ones.
    fn aggregator<'a>(&self, node: &Node<'a>) -> Result<(&'a str, Aggregate, Node<'a>)> {
        let built = match node.required_str("type")? {
            "filtered" => {
                let (inner_name, aggregate, innermost) = self.aggregator(&node.require("aggregator")?)?;
                let name = node.optional("name", Node::str)?.unwrap_or(inner_name);
                return Ok((name, aggregate.filtered(self.table.filter(&node.require("filter")?)?)?, innermost));
            }
            "count" | "grouping" => Ok(Aggregate::count()),
            "singleValue" => Aggregate::new(Aggregator::Collect, vec![self.field(node)?]),
            "expression" => self.fields_of_rows(node),
            "cardinality" => {
                let fields = node.get("fieldNames").map_or_else(|| node.require("fields"), Ok)?;
                let values =
                    fields.items().iter().map(|field| self.table.stored_dimension(field)).collect::<Result<_>>()?;
                let recipe = Recipe::of(SketchKind::HyperUnique).with_encoding(Encoding::Utf16);
                Aggregate::sketch(recipe, if node.flag("byRow")? { vec![as_one_text(values)?] } else { values })
            }
            _ => self.of_field(node),
        };
        Ok((node.required_str("name")?, built.map_err(|error| node.locate(error))?, node.clone()))
    }

    fn field(&self, node: &Node) -> Result<Expr> {
        match node.get("expression") {
            Some(_) if node.get("fieldName").is_some() => Err(node.error("give [fieldName] or [expression], not both")),
            Some(_) => self.table.expression(node),
            None => Ok(self.table.find(field_name(node)?).unwrap_or(Expr::NULL)),
        }
    }

    fn of_field(&self, node: &Node) -> Result<Aggregate> {
        match aggregator_of(node, &OWN_TYPES)? {
            (Aggregator::Sketch(recipe), ty) => {
                let only_merges = matches!(node.required_str("type")?, "hyperUnique" | "HLLSketchMerge" | "HLLSketch");
                let first = match recipe.kind {
                    SketchKind::Bloom => self.table.stored_dimension(&node.require("field")?)?,
                    _ if only_merges => self.field(node)?.cast(ty)?,
                    SketchKind::FixedHistogram if self.field(node)?.ty() == Type::String => {
                        self.field(node)?.into_sketch(recipe.kind)?
                    }
                    _ => self.field(node)?,
                };
                let values = node.list("metricColumns", |name| Ok(self.table.column(name.str()?)))?;
                Aggregate::sketch(recipe, [vec![first], values].concat())
            }
            (aggregator @ (Aggregator::First | Aggregator::Last), ty) => {
                let time =
                    self.table.column(node.optional("timeColumn", Node::str)?.unwrap_or(ogham_types::TIME_COLUMN));
                let [value, time] = self.field(node)?.timed_parts().unwrap_or([self.field(node)?, time]);
                Aggregate::new(
                    aggregator,
                    vec![as_one_value(value.cast(ty)?.over_values()?, true)?, time.cast(Type::Timestamp)?],
                )
            }
            (Aggregator::Any, ty) => {
                let all_values = node.optional("aggregateMultipleValues", Node::bool)?.unwrap_or(true);
                Aggregate::new(
                    Aggregator::Any,
                    vec![as_one_value(self.field(node)?.cast(ty)?.over_values()?, all_values)?],
                )
            }
            (aggregator, ty) => Aggregate::new(aggregator, vec![as_value(self.field(node)?)?.cast(ty)?]),
        }
    }

    /// A bit for each of `groupings` that a row's subtotal leaves out. The subtotal's number is the column `subtotal`.
    fn grouping(&self, node: &Node, subtotal: usize, outputs: &Outputs) -> Result<Expr> {
        let names = node.strings("groupings")?;
        if !(1..64).contains(&names.len()) {
            return Err(node.error("[groupings] must name 1 to 63 dimensions"));
        }
        let bits = |has: &dyn Fn(&String) -> bool| {
            Expr::literal(names.iter().fold(0, |bits, name| bits << 1 | i64::from(!has(name))))
        };
        let branch = |(index, own): (i64, &Json)| {
            let has = |name: &String| own.as_array().is_some_and(|own| own.contains(&name.as_str().into()));
            Ok((Expr::column(subtotal, Type::Long).equals(Expr::literal(index))?, bits(&has)))
        };
        let subtotals = self.json.json["subtotalsSpec"].as_array().filter(|_| self.json.json["queryType"] == "groupBy");
        let branches = (0..).zip(subtotals.into_iter().flatten()).map(branch).collect::<Result<_>>()?;
        Expr::case(branches, bits(&|name| outputs.finished.find(name).is_some()))
    }

    /// An expression aggregator gathers its field, or a document of its fields, for each row.
    fn fields_of_rows(&self, node: &Node) -> Result<Aggregate> {
        let fields: Vec<Expr> = node.list("fields", |name| Ok(self.table.column(name.str()?)))?;
        let skips_nulls = node.optional("shouldAggregateNullInputs", Node::bool)? == Some(false);
        let test = Expr::and(fields.iter().filter(|_| skips_nulls).map(|field| field.clone().is_null().negated()));
        let row = match &fields[..] {
            [] => Expr::literal(0),
            [only] if only.ty() != Type::MultiString && only.ty().sketch().is_none() => only.clone(),
            _ => {
                let entry = |(index, field): (usize, Expr)| {
                    [
                        Expr::literal(format!("f{index}")),
                        if field.ty().sketch().is_some() { field.into_base64() } else { field },
                    ]
                };
                call("JSON_OBJECT", fields.into_iter().enumerate().flat_map(entry).collect())?
            }
        };
        Aggregate::new(Aggregator::Collect, vec![row])?.filtered(test)
    }

    /// The result of an expression aggregator. All of a group's rows are folded in one go, and combined once.
    fn folded(&self, rows: Expr, node: &Node) -> Result<Stages> {
        let (names, lookups) = (node.strings("fields")?, &self.table.lookups);
        let expression = |key| node.require(key)?.parsed(Expression::parse);
        let constant = |key| expression(key)?.bind(&|_| Expr::NULL, lookups);
        let accumulator = node.optional("accumulatorIdentifier", Node::str)?.unwrap_or("__acc");
        let fields = |row: &Expr| {
            let field = |(index, name): (usize, &String)| {
                let at = |ty| json::value_at(row.clone(), Expr::literal(format!("$.f{index}")), ty);
                match self.table.column(name).ty() {
                    ty if names.len() == 1 && (row.ty() != Type::Json || ty == Type::Json) => Ok(row.clone()),
                    Type::Sketch(kind) => at(Type::String)?.into_sketch(kind),
                    Type::MultiString => at(Type::String.array_of()),
                    ty => at(ty),
                }
            };
            names.iter().enumerate().map(|named| Ok((named.1.clone(), field(named)?))).collect()
        };
        let start = constant("initialValue")?;
        let mut raw = expression("fold")?.fold(rows.clone(), &fields, (accumulator, start.clone()), lookups)?;
        if node.optional("isNullUnlessAggregated", Node::bool)? == Some(false) {
            raw = Expr::case(vec![(rows.is_null(), start)], raw)?;
        }
        if node.get("initialCombineValue").is_some() && node.get("combine").is_some() {
            let (start, own) = (constant("initialCombineValue")?, node.required_str("name")?);
            let column = |name: &str| {
                [(accumulator, &start), (own, &raw)]
                    .iter()
                    .find(|known| known.0 == name)
                    .map_or(Expr::NULL, |known| known.1.clone())
            };
            raw =
                Expr::case(vec![(raw.clone().is_null(), Expr::NULL)], expression("combine")?.bind(&column, lookups)?)?;
        }
        let finished = match node.get("finalize") {
            Some(_) => {
                expression("finalize")?.bind(&|name| if name == "o" { raw.clone() } else { Expr::NULL }, lookups)?
            }
            None => raw.clone(),
        };
        let order = node.get("compare").map(|compare| Err(compare.locate(Error::unsupported("sorting by [compare]"))));
        Ok(Stages { raw, finished, order })
    }
}

/// Text that differs whenever any of these strings does.
fn as_one_text(values: Vec<Expr>) -> Result<Expr> {
    let sorted =
        |value: Expr| call("ARRAY_SET_ADD_ALL", vec![value.clone().cast(Type::String)?, value.cast(Type::String)?]);
    json::to_text(call("ARRAY", values.into_iter().map(sorted).collect::<Result<_>>()?)?)
}

fn only_element(values: Expr) -> Result<Expr> {
    let has_several = call("ARRAY_LENGTH", vec![values.clone()])?.compare(Comparison::Greater, Expr::literal(1))?;
    let refuse = ogham_functions::Kernel::new("single_value", |args| {
        match ogham_functions::true_rows(&args[0]).count_set_bits() {
            0 => Ok(args[1].clone()),
            _ => Err(Error::invalid("[singleValue] met more than one row")),
        }
    });
    let first = call("ARRAY_OFFSET", vec![values, Expr::literal(0)])?;
    Ok(refuse.call(vec![has_several, first.clone()], first.ty()))
}

pub(crate) fn is_of_sample(spec: &Node) -> Result<bool> {
    Ok(!spec.optional("estimator", Node::str)?.is_some_and(|estimator| estimator.eq_ignore_ascii_case("population")))
}

/// What Druid shows for an aggregator's result.
pub(crate) fn finished(raw: Expr, spec: &Node) -> Result<Expr> {
    use SketchKind::*;
    let Some(kind) = raw.ty().sketch() else {
        return match spec.json["type"] == "doubleMean" {
            true => call("COALESCE", vec![raw, Expr::literal(0.0)]),
            false => Ok(library::text::cut_to_bytes(raw, spec.optional("maxStringBytes", Node::count)?)),
        };
    };
    match kind {
        _ if spec.flag("finalizeAsBase64Binary")? => Ok(raw),
        Theta if let Some(count) = spec.optional("errorBoundsStdDev", Node::long)? => raw.read(Reading::Bounds(count)),
        HyperUnique | Hll | Theta | Tuple => raw.estimate(matches!(kind, HyperUnique | Hll) && spec.flag("round")?),
        Quantiles | KllFloats | KllDoubles => raw.read(Reading::Count),
        Histogram => raw.read(Reading::Histogram(Breaks::Even(spec.optional("numBuckets", Node::count)?.unwrap_or(7)))),
        FixedHistogram => raw.read(Reading::Summary),
        Variance => raw.read(Reading::Variance { is_of_sample: is_of_sample(spec)? }),
        Mean => Ok(ogham_functions::sketch::mean(raw)),
        _ => Ok(raw.timed_parts().map_or(raw, |[value, _]| value)),
    }
}
