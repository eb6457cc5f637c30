//! Dimension specs and extraction functions.

use ogham_functions::library::{self, Clock, text, time};
use ogham_functions::{Arithmetic, Expr};
use ogham_types::json::Node;
use ogham_types::time::{Granularity, Zone};
use ogham_types::{Error, Result, Type, Value};

use crate::filter;
use crate::table::{Table, VALUE_TYPES};

const SPEC_TYPES: [&str; 6] = ["default", "extraction", "listFiltered", "regexFiltered", "prefixFiltered", "lookup"];
const FUNCTION_TYPES: [&str; 14] = [
    "regex",
    "partial",
    "searchQuery",
    "substring",
    "strlen",
    "timeFormat",
    "time",
    "lookup",
    "cascade",
    "stringFormat",
    "upper",
    "lower",
    "bucket",
    "identity",
];

impl Table {
    /// Reads a column's name or a spec, and returns the output's name and value.
    pub fn dimension<'a>(&self, node: &Node<'a>) -> Result<(&'a str, Expr)> {
        if let Some(name) = node.json.as_str() {
            return Ok((name, self.column(name).cast(Type::String).map_err(|error| node.locate(error))?));
        }
        let kind = node.optional("type", Node::str)?.unwrap_or("default");
        if kind.ends_with("Filtered") {
            let (name, values) = self.dimension(&node.require("delegate")?)?;
            return Ok((name, library::keep_values(values, |value| is_kept(node, kind, value))?));
        }
        let name = node.required_str("dimension")?;
        let value = match kind {
            "default" => self.column(name),
            "extraction" => extract(self.column(name), &node.require("extractionFn")?)?,
            "lookup" => node.refuse(&["name"]).and_then(|()| look_up(as_text(self.column(name))?, node))?,
            other => return Err(node.unknown("dimension spec", other, &SPEC_TYPES)),
        };
        let ty = node.optional("outputType", |ty| ty.choice("output type", &VALUE_TYPES))?.unwrap_or(Type::String);
        Ok((
            node.optional("outputName", Node::str)?.unwrap_or(name),
            value.cast(ty).map_err(|error| node.locate(error))?,
        ))
    }
}

fn is_kept(spec: &Node, kind: &str, value: Expr) -> Result<Expr> {
    match kind {
        "listFiltered" => {
            let is_listed = value.is_in(spec.list("values", |value| value.scalar().map(Expr::literal))?)?.is_true();
            Ok(if spec.optional("isWhitelist", Node::bool)? == Some(false) { is_listed.negated() } else { is_listed })
        }
        "regexFiltered" => spec.require("pattern")?.parsed(|pattern| text::matches(value, &format!("^(?:{pattern})$"))),
        "prefixFiltered" => text::starts_with(value, spec.required_str("prefix")?),
        other => Err(spec.unknown("dimension spec", other, &SPEC_TYPES)),
    }
}

/// The value after any `extractionFn` of a filter or having spec.
pub(crate) fn extracted(value: Expr, holder: &Node) -> Result<Expr> {
    holder.get("extractionFn").map_or(Ok(value.clone()), |function| extract(value, &function))
}

/// For functions that do not depend on the query's zone or time.
pub(crate) fn call(name: &str, args: Vec<Expr>) -> Result<Expr> {
    library::call(name, args, &Clock { zone: Zone::UTC, now_ms: 0 })
}

/// To a function of strings, a time is its ISO 8601 text.
fn as_text(value: Expr) -> Result<Expr> {
    if value.ty().is_time() { call("TIME_FORMAT", vec![value]) } else { value.cast(Type::String) }
}

fn extract(value: Expr, node: &Node) -> Result<Expr> {
    let literal = |key| Ok::<_, Error>(Expr::literal(node.optional(key, Node::str)?));
    let text = || as_text(value.clone());
    let only_if = |test: Expr| Expr::case(vec![(test, text()?)], Expr::NULL);
    if node.optional("locale", Node::str)?.is_some_and(|locale| locale != "en" && !locale.starts_with("en-")) {
        return Err(node.locate(Error::unsupported("a [locale] other than English")));
    }
    let built = match node.required_str("type")? {
        "identity" => text(),
        "cascade" => return node.require("extractionFns")?.items().iter().try_fold(value, extract),
        "lookup" => return look_up(text()?, node),
        "searchQuery" => only_if(filter::search(text()?, &node.require("query")?)?),
        "partial" => text::matches(text()?, node.required_str("expr")?).and_then(only_if),
        "regex" => {
            let (pattern, group) = (node.required_str("expr")?, node.optional("index", Node::long)?.unwrap_or(1));
            let missing = if node.flag("replaceMissingValue")? { literal("replaceMissingValueWith")? } else { text()? };
            call("REGEXP_EXTRACT", vec![text()?, Expr::literal(pattern), Expr::literal(group)])
                .and_then(|found| Expr::case(vec![(text::matches(text()?, pattern)?, found)], missing))
        }
        "substring" => {
            let (start, length) =
                (node.require("index")?.long()?.saturating_add(1), node.optional("length", Node::long)?);
            call("SUBSTRING", vec![text()?, Expr::literal(start), Expr::literal(length.unwrap_or(-1))])
        }
        "strlen" => call("LENGTH", vec![text()?])?.cast(Type::String),
        kind @ ("upper" | "lower") => call(kind, vec![text()?]),
        "stringFormat" => {
            let handlings = [("nullString", Some("null")), ("emptyString", Some("")), ("returnNull", None)];
            let for_null =
                node.optional("nullHandling", |name| name.choice("null handling", &handlings))?.unwrap_or(Some("null"));
            let value = call("COALESCE", vec![text()?, Expr::literal(for_null)])?;
            call("STRING_FORMAT", vec![Expr::literal(node.required_str("format")?), value.clone()])
                .and_then(|formatted| Expr::case(vec![(value.is_null(), Expr::NULL)], formatted))
        }
        "bucket" => bucket(value, node),
        "timeFormat" => format_time(value, node),
        "time" if node.flag("joda")? => call("TIME_PARSE", vec![text()?, literal("timeFormat")?]).and_then(|time| {
            call("COALESCE", vec![call("TIME_FORMAT", vec![time, literal("resultFormat")?])?, text()?])
        }),
        "time" => Err(Error::unsupported("[time] without [joda] set to true")),
        other => return Err(node.unknown("extraction function", other, &FUNCTION_TYPES)),
    };
    built.map_err(|error| if error.message.starts_with("at ") { error } else { node.locate(error) })
}

/// The lower edge of the value's bucket, without a fraction if it has none.
fn bucket(value: Expr, node: &Node) -> Result<Expr> {
    let number = |key, default: f64| {
        Ok::<_, Error>(node.optional(key, Node::scalar)?.map_or(Expr::literal(default), Expr::literal))
    };
    let (size, offset) = (number("size", 1.0)?.cast(Type::Double)?, number("offset", 0.0)?.cast(Type::Double)?);
    let steps = value
        .cast(Type::Double)?
        .arithmetic(Arithmetic::Subtract, offset.clone())?
        .arithmetic(Arithmetic::Divide, size.clone())?;
    let edge =
        call("FLOOR", vec![steps])?.arithmetic(Arithmetic::Multiply, size)?.arithmetic(Arithmetic::Add, offset)?;
    let is_whole = call("FLOOR", vec![edge.clone()])?.equals(edge.clone())?;
    Expr::case(vec![(is_whole, edge.clone().cast(Type::Long)?.cast(Type::String)?)], edge.cast(Type::String)?)
}

fn format_time(value: Expr, node: &Node) -> Result<Expr> {
    let is_millis = node.flag("asMillis")?;
    let mut instant = match value.ty().is_string() && !is_millis {
        true => call("TIME_PARSE", vec![value])?,
        false => value.cast(Type::Timestamp)?,
    };
    if let Some(granularity) = node.optional("granularity", Granularity::from_json)? {
        instant = time::floor(instant, granularity);
    }
    match node.optional("format", Node::str)? {
        None if is_millis => instant.cast(Type::Long)?.cast(Type::String),
        pattern => call(
            "TIME_FORMAT",
            vec![instant, Expr::literal(pattern), Expr::literal(node.optional("timeZone", Node::str)?)],
        ),
    }
}

fn look_up(key: Expr, node: &Node) -> Result<Expr> {
    let lookup = node.require("lookup")?;
    lookup.require("type")?.choice("lookup type", &[("map", ())])?;
    let entries = lookup.require("map")?;
    let entry = |key: &str| Ok((key.to_owned(), entries.optional(key, Node::str)?.map(str::to_owned)));
    let missing = match (node.flag("retainMissingValue")?, node.optional("replaceMissingValueWith", Node::str)?) {
        (true, Some(_)) => return Err(node.error("give [retainMissingValue] or [replaceMissingValueWith], not both")),
        (true, None) => key.clone(),
        (false, replacement) => Expr::literal(Value::from(replacement)),
    };
    call("COALESCE", vec![text::mapped(key, entries.object()?.keys().map(entry).collect::<Result<_>>()?), missing])
}
