//! Filters, and the `having` specs that are built like them.

use ogham_functions::library::{SortOrder, text};
use ogham_functions::{Comparison, Expr, sketch};
use ogham_types::json::Node;
use ogham_types::{Lookups, Result, Type, Value};

use crate::dimension::call;
use crate::expression::{Expression, as_values};
use crate::query::intervals;
use crate::table::{Table, VALUE_TYPES, sort_order};

const FILTER_TYPES: [&str; 24] = [
    "spatial",
    "bloom",
    "extraction",
    "arrayContainsElement",
    "expression",
    "and",
    "or",
    "not",
    "selector",
    "equals",
    "null",
    "in",
    "inType",
    "bound",
    "range",
    "like",
    "regex",
    "search",
    "interval",
    "columnComparison",
    "true",
    "false",
    "istrue",
    "isfalse",
];
const HAVING_TYPES: [&str; 9] =
    ["always", "greaterThan", "lessThan", "equalTo", "dimSelector", "filter", "and", "or", "not"];

/// A filter over fields that are being ingested, in which a list is a multi-value string.
pub fn bind_filter(node: &Node, names: Vec<String>, fields: Vec<Expr>, lookups: &Lookups) -> Result<Expr> {
    Table::new(names, fields.into_iter().map(as_values).collect(), lookups).filter(node)
}

/// The names of the columns that a filter reads.
pub fn filter_inputs(filter: &serde_json::Value) -> Vec<String> {
    let each = |keys: [&'static str; 2]| {
        keys.into_iter()
            .flat_map(|key| filter[key].as_array().map_or(std::slice::from_ref(&filter[key]), Vec::as_slice))
    };
    let named = each(["dimension", "column"])
        .chain(each(["dimensions", ""]))
        .filter_map(|name| name.as_str().or(name["dimension"].as_str()));
    let computed = filter["expression"]
        .as_str()
        .and_then(|text| Expression::parse(text).ok())
        .map(|expression| expression.inputs());
    let inner = each(["field", "fields"]).filter(|inner| inner.is_object()).flat_map(filter_inputs);
    named.map(str::to_owned).chain(computed.into_iter().flatten()).chain(inner).collect()
}

impl Table {
    pub fn filter(&self, node: &Node) -> Result<Expr> {
        let column = |key| self.extracted(self.column(node.required_str(key)?), node);
        let inner = || self.filter(&node.require("field")?);
        let fields =
            || node.require("fields")?.items().iter().map(|field| self.filter(field)).collect::<Result<Vec<_>>>();
        let located = |built: Result<Expr>| built.map_err(|error| node.locate(error));
        match node.required_str("type")? {
            "expression" => self.test(&node.require("expression")?),
            "spatial" => crate::spatial::is_within(column("dimension")?, &node.require("bound")?),
            "bloom" => {
                located(sketch::bloom_test(column("dimension")?, Expr::literal(node.required_str("bloomKFilter")?)))
            }
            "true" => Ok(Expr::TRUE),
            "false" => Ok(Expr::FALSE),
            "and" => Ok(Expr::and(fields()?)),
            "or" => Ok(Expr::or(fields()?)),
            "not" => Ok(inner()?.negated()),
            "istrue" => Ok(inner()?.over_values()?.is_true()),
            "isfalse" => Ok(inner()?.negated().over_values()?.is_true()),
            "null" => Ok(column("column")?.is_null()),
            "arrayContainsElement" => {
                let element = node.get("elementMatchValue").map_or(Value::Null, |value| Value::simplest(value.json));
                let ty = node.optional("elementMatchValueType", |ty| ty.parsed(Type::named))?.unwrap_or(element.ty());
                let wanted = call("ARRAY", vec![Expr::literal(element).cast(ty)?])?;
                located(call("ARRAY_CONTAINS", vec![column("column")?, wanted]))
            }
            "selector" | "extraction" => located(is_any_of(
                column("dimension")?,
                vec![node.optional("value", Node::scalar)?.unwrap_or(Value::Null)],
            )),
            "in" => located(is_any_of(
                column("dimension")?,
                node.require("values")?.items().iter().map(Node::scalar).collect::<Result<_>>()?,
            )),
            "equals" => located(is_any_of(column("column")?, vec![match_value(node, &node.require("matchValue")?)?])),
            "inType" => {
                let values = node.get("sortedValues").map_or_else(|| node.require("values"), Ok)?;
                located(is_any_of(
                    column("column")?,
                    values.items().iter().map(|value| match_value(node, value)).collect::<Result<_>>()?,
                ))
            }
            "bound" => bounds(node, ["lowerStrict", "upperStrict"], |comparison, limit| {
                let (value, limit) = (column("dimension")?, limit.scalar()?);
                let text = Expr::literal(limit).cast(Type::String)?;
                let order =
                    if node.flag("alphaNumeric")? { SortOrder::Alphanumeric } else { sort_order(node, "ordering")? };
                let compared = match order {
                    SortOrder::Numeric if !value.ty().is_string() => as_number(value).compare(comparison, text),
                    order => {
                        order.compare(value, comparison, text.as_literal().and_then(Value::as_str).unwrap_or_default())
                    }
                };
                located(compared)
            }),
            "range" => bounds(node, ["lowerOpen", "upperOpen"], |comparison, limit| {
                located(as_number(column("column")?).compare(comparison, Expr::literal(match_value(node, limit)?)))
            }),
            "like" => located(text::like(
                column("dimension")?,
                node.required_str("pattern")?,
                node.optional("escape", Node::str)?,
                true,
            )),
            "regex" => located(text::matches(column("dimension")?, node.required_str("pattern")?)),
            "search" => search(column("dimension")?, &node.require("query")?)?.of_one_value(),
            "interval" => {
                column("dimension")?.cast(Type::Timestamp)?.is_within(&intervals(&node.require("intervals")?)?)
            }
            "columnComparison" => {
                let values = node.list("dimensions", |dimension| self.dimension(dimension)?.1.cast(Type::String))?;
                let same = |pair: &[Expr]| pair[0].clone().is_same(pair[1].clone())?.of_one_value();
                Ok(Expr::and(values.windows(2).map(same).collect::<Result<Vec<_>>>()?))
            }
            other => Err(node.unknown("filter type", other, &FILTER_TYPES)),
        }
    }

    pub fn having(&self, node: &Node) -> Result<Expr> {
        let compared = |comparison| {
            let value = self.output(&node.require("aggregation")?)?;
            // Here Druid has no unknown: a null is neither more nor less, so `not` passes it.
            Ok(value.compare(comparison, Expr::literal(node.require("value")?.scalar()?))?.is_true())
        };
        match node.required_str("type")? {
            "always" => Ok(Expr::TRUE),
            "greaterThan" => compared(Comparison::Greater),
            "lessThan" => compared(Comparison::Less),
            "equalTo" => compared(Comparison::Equal),
            "dimSelector" => {
                let value = node.optional("value", Node::scalar)?.unwrap_or(Value::Null);
                Ok(is_any_of(self.extracted(self.output(&node.require("dimension")?)?, node)?, vec![value])?.is_true())
            }
            "filter" => Ok(self.filter(&node.require("filter")?)?.is_true()),
            "and" => Ok(Expr::and(node.list("havingSpecs", |spec| self.having(spec))?)),
            "or" => Ok(Expr::or(node.list("havingSpecs", |spec| self.having(spec))?)),
            "not" => Ok(self.having(&node.require("havingSpec")?)?.negated()),
            other => Err(node.unknown("having type", other, &HAVING_TYPES)),
        }
    }
}

/// To a native filter, `__time` is a long.
fn as_number(value: Expr) -> Expr {
    match value {
        Expr::Column { index, ty: Type::Timestamp } => Expr::column(index, Type::Long),
        other => other,
    }
}

/// A null among the values matches nulls, and a value that the column could not hold matches nothing.
fn is_any_of(column: Expr, values: Vec<Value>) -> Result<Expr> {
    let column = as_number(column);
    let has_null = values.iter().any(Value::is_null);
    let literals = values.into_iter().filter(|value| !value.is_null()).map(Expr::literal);
    let literals = literals.map(|value| {
        if value.ty() == Type::Boolean && column.ty().is_string() { value.cast(Type::String) } else { Ok(value) }
    });
    let mut candidates = literals.collect::<Result<Vec<_>>>()?;
    candidates.retain(|candidate| column.clone().equals(candidate.clone()).is_ok());
    let when_null = match (has_null, candidates.is_empty()) {
        (true, _) => column.clone().is_null(),
        (false, true) => Expr::and([column.clone().is_null(), Expr::null(Type::Boolean)]),
        (false, false) => Expr::FALSE,
    };
    Ok(Expr::or([column.is_in(candidates)?, when_null]))
}

fn match_value(filter: &Node, value: &Node) -> Result<Value> {
    if let Some(ty) = filter.json["matchValueType"].as_str().filter(|ty| ty.starts_with("ARRAY<")) {
        let typed = Type::named(ty)
            .and_then(|ty| Expr::literal(Value::simplest(value.json)).cast(ty))
            .map_err(|error| value.locate(error))?;
        return typed.as_literal().cloned().ok_or_else(|| value.error(format_args!("{} is not an {ty}", value.json)));
    }
    let ty = filter.require("matchValueType")?.choice("match value type", &VALUE_TYPES)?;
    let given = value.scalar()?;
    // A fraction is compared as it is, not cut to a long.
    if ty == Type::Long && matches!(given, Value::Double(_)) {
        return Ok(given);
    }
    let typed = Expr::literal(given.clone()).cast(ty)?;
    let typed = typed.as_literal().filter(|typed| typed.is_null() == given.is_null());
    typed.cloned().ok_or_else(|| value.error(format_args!("{} is not a {}", value.json, ty.native_name())))
}

/// Tests `lower` and `upper`. The flags name the keys that make each strict.
fn bounds(node: &Node, flags: [&str; 2], test: impl Fn(Comparison, &Node) -> Result<Expr>) -> Result<Expr> {
    use Comparison::*;
    let lower =
        node.optional("lower", |limit| test(if node.flag(flags[0])? { Greater } else { GreaterOrEqual }, limit))?;
    let upper = node.optional("upper", |limit| test(if node.flag(flags[1])? { Less } else { LessOrEqual }, limit))?;
    if lower.is_none() && upper.is_none() {
        return Err(node.error("give [lower], [upper] or both"));
    }
    Expr::and(lower.into_iter().chain(upper)).of_one_value()
}

/// The test of a search query spec.
pub(crate) fn search(value: Expr, spec: &Node) -> Result<Expr> {
    let is_case_sensitive = spec.flag("caseSensitive")?;
    match spec.required_str("type")? {
        "contains" => text::contains(value, spec.required_str("value")?, is_case_sensitive),
        "insensitive_contains" => text::contains(value, spec.required_str("value")?, false),
        "fragment" => {
            Ok(Expr::and(spec.list("values", |part| text::contains(value.clone(), part.str()?, is_case_sensitive))?))
        }
        "regex" => spec.require("pattern")?.parsed(|pattern| text::matches(value, pattern)),
        "all" => Ok(Expr::TRUE),
        other => {
            Err(spec.unknown("search type", other, &["contains", "insensitive_contains", "fragment", "regex", "all"]))
        }
    }
}
