//! Dimension specs and extraction functions.

use std::sync::Arc;

use ogham_functions::library::{self, Environment, text, time};
use ogham_functions::{Arithmetic, Expr};
use ogham_types::json::Node;
use ogham_types::time::Granularity;
use ogham_types::{Error, Lookups, Result, Type, Value};

use crate::filter;
use crate::table::{Table, VALUE_TYPES};

const SPEC_TYPES: [&str; 6] = ["default", "extraction", "listFiltered", "regexFiltered", "prefixFiltered", "lookup"];
const FUNCTION_TYPES: [&str; 15] = [
    "registeredLookup",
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
            "extraction" => extract(self.column(name), &node.require("extractionFn")?, &self.lookups)?,
            "lookup" => look_up(as_text(self.column(name))?, node, node.get("name"), &self.lookups)?,
            other => return Err(node.unknown("dimension spec", other, &SPEC_TYPES)),
        };
        let ty = node.optional("outputType", |ty| ty.choice("output type", &VALUE_TYPES))?.unwrap_or(Type::String);
        Ok((
            node.optional("outputName", Node::str)?.unwrap_or(name),
            value.cast(ty).map_err(|error| node.locate(error))?,
        ))
    }

    /// As [`Self::dimension`], but a column that is only named keeps its type, as it does in a sketch.
    pub fn stored_dimension(&self, node: &Node) -> Result<Expr> {
        match node.optional("type", Node::str)?.unwrap_or("default") {
            "default" => Ok(self.column(node.str().or_else(|_| node.required_str("dimension"))?)),
            _ => Ok(self.dimension(node)?.1),
        }
    }

    /// The value after any `extractionFn` of a filter or having spec.
    pub fn extracted(&self, value: Expr, holder: &Node) -> Result<Expr> {
        holder.get("extractionFn").map_or(Ok(value.clone()), |function| extract(value, &function, &self.lookups))
    }
}

/// The test of a dimension spec or a virtual column that filters values.
pub(crate) fn is_kept(spec: &Node, kind: &str, value: Expr) -> Result<Expr> {
    match kind {
        "listFiltered" | "mv-filtered" => {
            let is_listed = value.is_in(spec.list("values", |value| value.scalar().map(Expr::literal))?)?.is_true();
            let allows = spec.optional("isWhitelist", Node::bool)?.or(spec.optional("isAllowList", Node::bool)?);
            Ok(if allows == Some(false) { is_listed.negated() } else { is_listed })
        }
        "regexFiltered" | "mv-regex-filtered" => {
            spec.require("pattern")?.parsed(|pattern| text::matches(value, &format!("^(?:{pattern})$")))
        }
        "prefixFiltered" | "mv-prefix-filtered" => text::starts_with(value, spec.required_str("prefix")?),
        other => Err(spec.unknown("dimension spec", other, &SPEC_TYPES)),
    }
}

/// For functions that do not depend on the query's zone or time.
pub(crate) fn call(name: &str, args: Vec<Expr>) -> Result<Expr> {
    library::call(name, args, &Environment::in_utc(Lookups::default()))
}

/// To a function of strings, a time is its ISO 8601 text.
fn as_text(value: Expr) -> Result<Expr> {
    if value.ty().is_time() { call("TIME_FORMAT", vec![value]) } else { value.cast(Type::String) }
}

fn extract(value: Expr, node: &Node, lookups: &Lookups) -> Result<Expr> {
    let literal = |key| Ok::<_, Error>(Expr::literal(node.optional(key, Node::str)?));
    let text = || as_text(value.clone());
    let only_if = |test: Expr| Expr::case(vec![(test, text()?)], Expr::NULL);
    check_locale(node)?;
    let built = match node.required_str("type")? {
        "identity" => text(),
        "cascade" => {
            return node
                .require("extractionFns")?
                .items()
                .iter()
                .try_fold(value, |value, node| extract(value, node, lookups));
        }
        "lookup" => look_up(text()?, node, None, lookups),
        "registeredLookup" => look_up(text()?, node, Some(node.require("lookup")?), lookups),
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
        "time" => call("TIME_PARSE", vec![text()?, time_pattern(node, "timeFormat")?]).and_then(|time| {
            call("COALESCE", vec![call("TIME_FORMAT", vec![time, time_pattern(node, "resultFormat")?])?, text()?])
        }),
        other => return Err(node.unknown("extraction function", other, &FUNCTION_TYPES)),
    };
    built.map_err(|error| node.locate(error))
}

/// The parts of a time pattern that are outside quotes.
fn unquoted(pattern: &str) -> String {
    pattern.split('\'').step_by(2).collect::<Vec<_>>().join(" ")
}

/// Another language is refused only where it would change the result.
fn check_locale(node: &Node) -> Result<()> {
    let language = node.optional("locale", Node::str)?.and_then(|locale| locale.split(['-', '_']).next());
    let has_names = |pattern: String| pattern.contains("MMM") || pattern.contains(['E', 'a']);
    match (language, node.optional("format", Node::str)?) {
        (None | Some("en"), _) => Ok(()),
        (_, Some(pattern)) if has_names(unquoted(pattern)) => {
            Err(node.locate(Error::unsupported("naming months and days in a [locale] other than English")))
        }
        (Some("tr" | "az" | "lt"), None) => Err(node.locate(Error::unsupported("the letter case of this [locale]"))),
        _ => Ok(()),
    }
}

/// Without `joda` a pattern is ICU's, of which the letters that mean the same in both are taken.
fn time_pattern(node: &Node, key: &str) -> Result<Expr> {
    let pattern = node.required_str(key)?;
    match unquoted(pattern).chars().find(|letter| letter.is_ascii_alphabetic() && !"yMdDEaHkhKmsSZ".contains(*letter)) {
        Some(letter) if !node.flag("joda")? => {
            Err(Error::unsupported(format_args!("the letter [{letter}] without [joda]")))
        }
        _ => Ok(Expr::literal(pattern)),
    }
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

/// In the lookup with this `name`, or else in the spec's own map.
fn look_up(key: Expr, node: &Node, name: Option<Node>, lookups: &Lookups) -> Result<Expr> {
    let table = match name {
        Some(name) => name.parsed(|name| lookups.get(name))?,
        None => {
            let lookup = node.require("lookup")?;
            lookup.require("type")?.choice("lookup type", &[("map", ())])?;
            Arc::new(lookup.require("map")?.lookup_table()?)
        }
    };
    let missing = match (node.flag("retainMissingValue")?, node.optional("replaceMissingValueWith", Node::str)?) {
        (true, Some(_)) => return Err(node.error("give [retainMissingValue] or [replaceMissingValueWith], not both")),
        (true, None) => key.clone(),
        (false, replacement) => Expr::literal(Value::from(replacement)),
    };
    call("COALESCE", vec![text::looked_up(key, table), missing])
}
