//! Aggregators and post-aggregators.

use ogham_functions::aggregate::{Aggregate, Aggregator, estimate};
use ogham_functions::{Arithmetic, Expr, library};
use ogham_types::json::Node;
use ogham_types::{Result, Type};
use serde_json::Value as Json;

use crate::expression::Expression;
use crate::query::Query;
use crate::table::Table;

const AGGREGATOR_TYPES: [&str; 15] = [
    "variance",
    "grouping",
    "expression",
    "count",
    "longSum",
    "doubleSum",
    "floatSum",
    "(long|double|float)Min",
    "(long|double|float)Max",
    "doubleMean",
    "(long|double|float|string)(First|Last)",
    "(long|double|float|string)Any",
    "hyperUnique",
    "cardinality",
    "filtered",
];
const POST_AGGREGATOR_TYPES: [&str; 11] = [
    "stddev",
    "expression",
    "arithmetic",
    "fieldAccess",
    "finalizingFieldAccess",
    "constant",
    "doubleGreatest",
    "doubleLeast",
    "longGreatest",
    "longLeast",
    "hyperUniqueCardinality",
];

/// For a name such as `longSum`: the aggregator, and the type that it reads its field as.
pub fn numeric_aggregator(name: &str) -> Option<(Aggregator, Type)> {
    typed_aggregator(name)
        .filter(|(aggregator, _)| matches!(aggregator, Aggregator::Sum | Aggregator::Min | Aggregator::Max))
}

fn typed_aggregator(name: &str) -> Option<(Aggregator, Type)> {
    let types = [("long", Type::Long), ("double", Type::Double), ("float", Type::Float), ("string", Type::String)];
    let (operation, ty) = types.into_iter().find_map(|(prefix, ty)| Some((name.strip_prefix(prefix)?, ty)))?;
    let aggregator = match operation {
        "Sum" if ty.is_number() => Aggregator::Sum,
        "Min" if ty.is_number() => Aggregator::Min,
        "Max" if ty.is_number() => Aggregator::Max,
        "Mean" if ty == Type::Double => Aggregator::Mean,
        "First" => Aggregator::First,
        "Last" => Aggregator::Last,
        "Any" => Aggregator::Any,
        _ => return None,
    };
    Some((aggregator, ty))
}

impl Query<'_> {
    /// Reads the query's aggregators, and adds them and its post-aggregators to `outputs`. Their expressions refer
    /// to a grouping with `key_count` keys.
    pub fn aggregations(&self, key_count: usize, outputs: &mut Table) -> Result<Vec<Aggregate>> {
        if self.settings.optional("finalize", Node::bool)? == Some(false) {
            return Err(self.settings.locate(ogham_types::Error::unsupported("[finalize] set to false")));
        }
        let mut aggregates = Vec::new();
        for node in self.json.get("aggregations").map(|list| list.items()).unwrap_or_default() {
            let (name, aggregate, innermost) = self.aggregator(&node)?;
            let result = Expr::column(key_count + aggregates.len(), aggregate.ty);
            let finished = match aggregate.ty {
                _ if innermost.json["type"] == "grouping" => self.grouping(&innermost, key_count, outputs)?,
                _ if aggregate.aggregator == Aggregator::Collect => folded(result, &innermost)?,
                Type::HyperUnique => estimate(result, innermost.flag("round")?)?,
                _ => library::text::cut_to_bytes(result, innermost.optional("maxStringBytes", Node::count)?),
            };
            outputs.add(&node, name, finished)?;
            aggregates.push(aggregate);
        }
        for node in self.json.get("postAggregations").map(|list| list.items()).unwrap_or_default() {
            let value = self.post_aggregator(&node, outputs)?;
            outputs.add(&node, node.required_str("name")?, value)?;
        }
        Ok(aggregates)
    }

    /// Returns the name, the aggregate, and the spec that lies inside any `filtered` ones.
    fn aggregator<'a>(&self, node: &Node<'a>) -> Result<(&'a str, Aggregate, Node<'a>)> {
        node.refuse(&["isInputHyperUnique"])?;
        let field = || match node.get("expression") {
            Some(_) if node.get("fieldName").is_some() => Err(node.error("give [fieldName] or [expression], not both")),
            Some(_) => self.table.expression(node),
            None => Ok(self.table.find(node.required_str("fieldName")?).unwrap_or(Expr::NULL)),
        };
        let built = match node.required_str("type")? {
            "filtered" => {
                let (inner_name, aggregate, innermost) = self.aggregator(&node.require("aggregator")?)?;
                let name = node.optional("name", Node::str)?.unwrap_or(inner_name);
                return Ok((name, aggregate.filtered(self.table.filter(&node.require("filter")?)?)?, innermost));
            }
            "count" | "grouping" => Ok(Aggregate::count()),
            "variance" => {
                node.optional("inputType", |ty| {
                    ty.choice("input type", &[("float", ()), ("double", ()), ("long", ())])
                })?;
                node.optional("estimator", Node::str)?;
                Aggregate::new(
                    if is_of_population(node.json) {
                        Aggregator::PopulationVariance
                    } else {
                        Aggregator::SampleVariance
                    },
                    vec![field()?],
                )
            }
            "expression" => {
                let value = self.table.column(&only_field(node)?);
                let skips_nulls = node.optional("shouldAggregateNullInputs", Node::bool)? == Some(false);
                let test = if skips_nulls { value.clone().is_null().negated() } else { Expr::TRUE };
                Aggregate::new(Aggregator::Collect, vec![value]).and_then(|values| values.filtered(test))
            }
            "hyperUnique" => field()?
                .cast(Type::HyperUnique)
                .and_then(|sketch| Aggregate::new(Aggregator::HyperUnique, vec![sketch])),
            "cardinality" => {
                let fields = node.get("fieldNames").map_or_else(|| node.require("fields"), Ok)?;
                let values =
                    fields.items().iter().map(|field| Ok(self.table.dimension(field)?.1)).collect::<Result<_>>()?;
                Aggregate::new(
                    Aggregator::Cardinality,
                    if node.flag("byRow")? { vec![self.as_one_text(values)?] } else { values },
                )
            }
            name => {
                let (aggregator, ty) =
                    typed_aggregator(name).ok_or_else(|| node.unknown("aggregator type", name, &AGGREGATOR_TYPES))?;
                let time = node.optional("timeColumn", |name| self.table.column(name.str()?).cast(Type::Timestamp))?;
                let time = matches!(aggregator, Aggregator::First | Aggregator::Last)
                    .then(|| time.unwrap_or_else(|| self.table.time()));
                field()?
                    .cast(ty)
                    .and_then(|value| Aggregate::new(aggregator, [value].into_iter().chain(time).collect()))
            }
        };
        Ok((node.required_str("name")?, built.map_err(|error| node.locate(error))?, node.clone()))
    }

    /// Text that differs whenever any of these strings does.
    fn as_one_text(&self, values: Vec<Expr>) -> Result<Expr> {
        let call = |name, args| library::call(name, args, self.clock);
        let sorted = |value: Expr| call("ARRAY_SET_ADD_ALL", vec![value.clone(), value]);
        library::json::to_text(call("ARRAY", values.into_iter().map(sorted).collect::<Result<_>>()?)?)
    }

    /// A bit for each of `groupings` that a row's subtotal leaves out. The subtotal's number follows the aggregates.
    fn grouping(&self, node: &Node, key_count: usize, outputs: &Table) -> Result<Expr> {
        let names = node.strings("groupings")?;
        if !(1..64).contains(&names.len()) {
            return Err(node.error("[groupings] must name 1 to 63 dimensions"));
        }
        let bits = |has: &dyn Fn(&String) -> bool| {
            Expr::literal(names.iter().fold(0, |bits, name| bits << 1 | i64::from(!has(name))))
        };
        let number = Expr::column(key_count + self.json.require("aggregations")?.items().len(), Type::Long);
        let branch = |(index, subtotal): (i64, &Json)| {
            Ok((
                number.clone().equals(Expr::literal(index))?,
                bits(&|name| subtotal.as_array().is_some_and(|own| own.contains(&name.as_str().into()))),
            ))
        };
        let branches: Vec<_> = (0..)
            .zip(self.json.json["subtotalsSpec"].as_array().into_iter().flatten())
            .map(branch)
            .collect::<Result<_>>()?;
        let whole = bits(&|name| outputs.find(name).is_some());
        if branches.is_empty() || self.json.json["queryType"] != "groupBy" {
            Ok(whole)
        } else {
            Expr::case(branches, whole)
        }
    }

    fn post_aggregator(&self, node: &Node, outputs: &Table) -> Result<Expr> {
        let fields = |ty| node.list("fields", |field| self.post_aggregator(field, outputs)?.cast(ty));
        let call = |name, ty| library::call(name, fields(ty)?, self.clock).map_err(|error| node.locate(error));
        match node.required_str("type")? {
            "fieldAccess" | "finalizingFieldAccess" | "hyperUniqueCardinality" => {
                outputs.output(&node.require("fieldName")?)
            }
            "expression" => node.refuse(&["ordering"]).and_then(|()| outputs.expression(node)),
            "stddev" => {
                let name = node.require("fieldName")?;
                let specs = self.json.json["aggregations"].as_array().into_iter().flatten();
                if specs
                    .filter(|spec| spec["name"] == *name.json)
                    .any(|spec| is_of_population(spec) != is_of_population(node.json))
                {
                    return Err(
                        node.locate(ogham_types::Error::unsupported("an [estimator] other than the variance's own"))
                    );
                }
                library::call("SQRT", vec![outputs.output(&name)?], self.clock)
            }
            "constant" => Ok(Expr::literal(node.require("value")?.scalar()?)),
            "doubleGreatest" => call("GREATEST", Type::Double),
            "doubleLeast" => call("LEAST", Type::Double),
            "longGreatest" => call("GREATEST", Type::Long),
            "longLeast" => call("LEAST", Type::Long),
            "arithmetic" => {
                node.refuse(&["ordering"])?;
                let (operator, mut operands) = (node.required_str("fn")?, fields(Type::Double)?.into_iter());
                let first = operands
                    .next()
                    .filter(|_| operands.len() > 0)
                    .ok_or_else(|| node.error("[fields] needs two or more"))?;
                operands.try_fold(first, |left, right| match operator {
                    "+" => left.arithmetic(Arithmetic::Add, right),
                    "-" => left.arithmetic(Arithmetic::Subtract, right),
                    "*" => left.arithmetic(Arithmetic::Multiply, right),
                    "quotient" => left.arithmetic(Arithmetic::Divide, right),
                    "/" => library::divide_or_zero(left, right),
                    "pow" => library::call("POWER", vec![left, right], self.clock),
                    other => Err(node.unknown("function", other, &["+", "-", "*", "/", "quotient", "pow"])),
                })
            }
            other => Err(node.unknown("post-aggregator type", other, &POST_AGGREGATOR_TYPES)),
        }
    }
}

fn is_of_population(spec: &Json) -> bool {
    spec["estimator"].as_str().is_some_and(|estimator| estimator.eq_ignore_ascii_case("population"))
}

fn only_field(aggregator: &Node) -> Result<String> {
    let fields = <[String; 1]>::try_from(aggregator.strings("fields")?);
    fields.map(|[field]| field).map_err(|_| {
        aggregator.locate(ogham_types::Error::unsupported("an expression aggregator of other than one field"))
    })
}

/// The result of an expression aggregator. All of a group's values are folded in one go, so nothing is combined.
fn folded(values: Expr, aggregator: &Node) -> Result<Expr> {
    aggregator.refuse(&["compare"])?;
    let expression = |key| aggregator.require(key)?.parsed(Expression::parse);
    let names = vec![
        only_field(aggregator)?,
        aggregator.optional("accumulatorIdentifier", Node::str)?.unwrap_or("__acc").to_owned(),
    ];
    let start = expression("initialValue")?.bind(&|_| Expr::NULL)?;
    let mut result =
        expression("fold")?.fold(names, values.clone(), start.clone()).map_err(|error| aggregator.locate(error))?;
    if aggregator.optional("isNullUnlessAggregated", Node::bool)? == Some(false) {
        result = Expr::case(vec![(values.is_null(), start)], result)?;
    }
    match aggregator.get("finalize") {
        Some(_) => expression("finalize")?.bind(&|name| if name == "o" { result.clone() } else { Expr::NULL }),
        None => Ok(result),
    }
}
