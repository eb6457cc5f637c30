//! Reading specs and native queries: JSON that knows its own path, so that every error names the place.
//!
//! It is as lenient as Druid: `null` is an absent key, and numbers and booleans may come as strings.

use std::fmt::Display;

use serde_json::Value as Json;

use crate::{Error, ErrorKind, Result, Value, did_you_mean, quoted};

/// A string's own text, and any other value as JSON.
pub fn text_of(json: &Json) -> String {
    json.as_str().map_or_else(|| json.to_string(), str::to_owned)
}

/// Parses a request body. Nesting is limited to 128 levels.
pub fn parse(body: &[u8]) -> Result<Json> {
    serde_json::from_slice(body)
        .map_err(|error| Error::new(ErrorKind::MalformedJson, format!("the body is not valid JSON: {error}")))
}

#[derive(Clone, Debug)]
pub struct Node<'a> {
    pub json: &'a Json,
    path: String,
}

impl<'a> Node<'a> {
    pub fn root(json: &'a Json) -> Self {
        Self { json, path: String::new() }
    }

    /// JSON that stands at a place with this name.
    pub fn named(json: &'a Json, path: String) -> Self {
        Self { json, path }
    }

    pub fn path(&self) -> &str {
        if self.path.is_empty() { "the top level" } else { &self.path }
    }

    pub fn error(&self, message: impl Display) -> Error {
        self.locate(Error::invalid(message.to_string()))
    }

    /// Names this place in an error, unless it names a narrower one already.
    pub fn locate(&self, error: Error) -> Error {
        if error.has_path {
            error
        } else {
            Error { has_path: true, ..error.within(format_args!("at {}", self.path())) }
        }
    }

    fn child(&self, key: &str, json: &'a Json) -> Self {
        Self { json, path: if self.path.is_empty() { key.to_owned() } else { format!("{}.{key}", self.path) } }
    }

    fn expected(&self, what: &str) -> Error {
        self.error(format_args!("expected {what}, found {}", quoted(&self.json.to_string())))
    }

    /// This node, once it is known to be an object.
    pub fn object(&self) -> Result<&Self> {
        if self.json.is_object() { Ok(self) } else { Err(self.expected("an object")) }
    }

    pub fn get(&self, key: &str) -> Option<Self> {
        self.json.get(key).filter(|json| !json.is_null()).map(|json| self.child(key, json))
    }

    /// The object under `key`, or an empty one.
    pub fn section(&self, key: &str) -> Result<Self> {
        match self.get(key) {
            Some(node) => node.object().cloned(),
            None => Ok(self.child(key, &Json::Null)),
        }
    }

    pub fn require(&self, key: &str) -> Result<Self> {
        if !self.json.is_null() {
            self.object()?;
        }
        self.get(key).ok_or_else(|| {
            let misspelt = crate::nearest(key, self.keys().filter(|present| *present != key));
            let hint = misspelt.map(|found| format!("; is {} a misspelling of it?", quoted(found)));
            self.error(format_args!("[{key}] is missing{}", hint.unwrap_or_default()))
        })
    }

    pub fn keys(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.json.as_object().into_iter().flat_map(|object| object.keys().map(String::as_str))
    }

    pub fn str(&self) -> Result<&'a str> {
        self.json.as_str().ok_or_else(|| self.expected("a string"))
    }

    pub fn bool(&self) -> Result<bool> {
        let from_text = || self.json.as_str()?.to_ascii_lowercase().parse().ok();
        self.json.as_bool().or_else(from_text).ok_or_else(|| self.expected("true or false"))
    }

    pub fn long(&self) -> Result<i64> {
        let from_text = || self.json.as_str()?.parse().ok();
        let from_double = || crate::number::truncate(self.json.as_f64().filter(|value| value.fract() == 0.0)?);
        self.json.as_i64().or_else(from_text).or_else(from_double).ok_or_else(|| self.expected("an integer"))
    }

    pub fn double(&self) -> Result<f64> {
        let from_text = || crate::number::parse_double(self.json.as_str()?);
        self.json.as_f64().or_else(from_text).ok_or_else(|| self.expected("a number"))
    }

    /// An integer that is not negative.
    pub fn count(&self) -> Result<usize> {
        usize::try_from(self.long()?).map_err(|_| self.expected("an integer of 0 or more"))
    }

    pub fn positive(&self) -> Result<usize> {
        self.count().ok().filter(|&count| count > 0).ok_or_else(|| self.expected("an integer of 1 or more"))
    }

    /// A string, number, boolean or null.
    pub fn scalar(&self) -> Result<Value> {
        match self.json {
            Json::Null => Ok(Value::Null),
            Json::Bool(value) => Ok((*value).into()),
            Json::Number(number) => Ok(number.as_i64().map_or_else(|| number.as_f64().into(), Value::Long)),
            Json::String(text) => Ok(text.as_str().into()),
            _ => Err(self.expected("a string, a number or null")),
        }
    }

    /// An object of keys and values. A key whose value is null is left out.
    pub fn lookup_table(&self) -> Result<crate::LookupTable> {
        let text = |value: Self| value.scalar().map(|_| crate::document::java_print(value.json).into());
        self.object()?.keys().filter_map(|key| Some(text(self.get(key)?).map(|value| (key.into(), value)))).collect()
    }

    /// The elements of an array. Anything else stands for an array of itself.
    pub fn items(&self) -> Vec<Self> {
        match self.json {
            Json::Array(items) => {
                items.iter().enumerate().map(|(i, json)| Self { json, path: format!("{}[{i}]", self.path) }).collect()
            }
            _ => vec![self.clone()],
        }
    }

    /// Reads the value under `key`, if there is one.
    pub fn optional<T>(&self, key: &str, read: impl FnOnce(&Self) -> Result<T>) -> Result<Option<T>> {
        self.get(key).map(|node| read(&node)).transpose()
    }

    /// Reads each element under `key`, if there are any.
    pub fn list<T>(&self, key: &str, read: impl FnMut(&Self) -> Result<T>) -> Result<Vec<T>> {
        self.get(key).map(|node| node.items()).unwrap_or_default().iter().map(read).collect()
    }

    pub fn strings(&self, key: &str) -> Result<Vec<String>> {
        self.list(key, |node| node.str().map(str::to_owned))
    }

    pub fn flag(&self, key: &str) -> Result<bool> {
        Ok(self.optional(key, Self::bool)?.unwrap_or(false))
    }

    pub fn required_str(&self, key: &str) -> Result<&'a str> {
        self.require(key)?.str()
    }

    /// Passes the string here to `parse`, and adds the path to its error.
    pub fn parsed<T>(&self, parse: impl FnOnce(&'a str) -> Result<T>) -> Result<T> {
        parse(self.str()?).map_err(|error| self.locate(error))
    }

    /// The value that goes with the name here, in any letter case.
    pub fn choice<T: Clone>(&self, what: &str, choices: &[(&str, T)]) -> Result<T> {
        let name = self.str()?;
        let found = choices.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        let names: Vec<&str> = choices.iter().map(|(known, _)| *known).collect();
        found.map(|(_, value)| value.clone()).ok_or_else(|| self.unknown(what, name, &names))
    }

    /// The error for a `type` that is unknown, or Druid's but not implemented here.
    pub fn unknown(&self, what: &str, name: &str, known: &[&str]) -> Error {
        if name.eq_ignore_ascii_case("javascript") {
            return self.error(format_args!("JavaScript is left out of Ogham; {}", in_place_of_javascript(what)));
        }
        let hint = did_you_mean(name, known.iter().copied());
        self.error(format_args!(
            "{what} {} is unknown or not implemented; the known ones are {}{hint}",
            quoted(name),
            known.join(", ")
        ))
    }

    /// Refuses keys that would change the result in Druid and are not implemented. Empty and false values pass.
    pub fn refuse(&self, keys: &[&str]) -> Result<()> {
        match keys.iter().filter_map(|key| Some((key, self.get(key)?))).find(|(_, node)| !is_blank(node.json)) {
            Some((key, node)) => Err(node.locate(Error::unsupported(format_args!("[{key}]")))),
            None => Ok(()),
        }
    }

    /// Adds a warning for each key that is not among `known`, a list with spaces between.
    pub fn warn_of_unknown_keys(&self, known: &str, warnings: &mut Vec<String>) {
        for key in self.keys().filter(|key| !known.split_whitespace().any(|name| name == *key)) {
            let hint = did_you_mean(key, known.split_whitespace());
            warnings.push(format!("at {}: key {} is unknown and has no effect{hint}", self.path(), quoted(key)));
        }
    }
}

fn in_place_of_javascript(what: &str) -> &'static str {
    match what {
        "filter type" => r#"write the test as an expression, as in {"type": "expression", "expression": "x >= 'a'"}"#,
        "aggregator type" => {
            r#"fold with an expression, as in {"type": "expression", "fields": ["x"], "initialValue": "0", "fold": "__acc + x"}"#
        }
        "post-aggregator type" => r#"use an expression, as in {"type": "expression", "expression": "100.0 * a / b"}"#,
        _ => {
            r#"use an expression in a virtual column or a transform, as in {"type": "expression", "expression": "upper(x)"}"#
        }
    }
}

fn is_blank(json: &Json) -> bool {
    match json {
        Json::Null | Json::Bool(false) => true,
        Json::Array(items) => items.is_empty(),
        Json::Object(entries) => entries.values().all(is_blank),
        _ => false,
    }
}
