//! Paths into JSON documents: `$.a['b c'][0]`, or in jq's spelling `.a["b c"][0]`.

use std::fmt;

use serde_json::Value as Json;

use crate::{Error, Result, quoted};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct JsonPath(pub Vec<PathStep>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum PathStep {
    Key(String),
    /// A negative one counts from the end.
    Index(i64),
    /// `[*]` or `[]`, which only a `flattenSpec` may use.
    Each,
}

impl JsonPath {
    /// A path that leads to one value.
    pub fn parse(text: &str) -> Result<Self> {
        let path = text.strip_prefix('$').and_then(steps).filter(|steps| !steps.contains(&PathStep::Each));
        path.map(Self)
            .ok_or_else(|| Error::invalid(format!("{} is not a path; write it like $.a['b c'][0]", quoted(text))))
    }

    /// A `path` or `jq` expression of a `flattenSpec`.
    pub fn parse_flattening(text: &str) -> Result<Self> {
        let is_plain = |step: &PathStep| !matches!(step, PathStep::Key(key) if key == "*" || key.contains(['(', '|']));
        let path = steps(text.strip_prefix('$').unwrap_or(text)).filter(|steps| steps.iter().all(is_plain));
        path.map(Self).ok_or_else(|| {
            Error::unsupported(format_args!("{}, which has more than keys, indexes and [*],", quoted(text)))
        })
    }

    pub fn find<'a>(&self, json: &'a Json) -> Option<&'a Json> {
        self.0.iter().try_fold(json, |json, step| step.follow(json))
    }

    /// With a wildcard, a list of all that the path leads to.
    pub fn select(&self, json: &Json) -> Json {
        if !self.0.contains(&PathStep::Each) {
            return self.find(json).cloned().unwrap_or_default();
        }
        let mut found = vec![json];
        for step in &self.0 {
            found = match step {
                PathStep::Each => found.into_iter().filter_map(Json::as_array).flatten().collect(),
                _ => found.into_iter().filter_map(|json| step.follow(json)).collect(),
            };
        }
        found.into_iter().cloned().collect()
    }

    /// Visits each plain value, and each list of only plain values, with the path to it.
    pub fn for_each_leaf<'a>(&mut self, json: &'a Json, visit: &mut impl FnMut(&Self, &'a Json)) {
        let mut descend = |step, child| {
            self.0.push(step);
            self.for_each_leaf(child, visit);
            self.0.pop();
        };
        match json {
            Json::Object(entries) => entries.iter().for_each(|(key, value)| descend(PathStep::Key(key.clone()), value)),
            Json::Array(items) if items.iter().any(|item| item.is_array() || item.is_object()) => {
                (0..).zip(items).for_each(|(index, item)| descend(PathStep::Index(index), item))
            }
            leaf => visit(self, leaf),
        }
    }
}

impl PathStep {
    fn follow<'a>(&self, json: &'a Json) -> Option<&'a Json> {
        match self {
            Self::Key(key) => json.get(key),
            Self::Index(index) => {
                let items = json.as_array()?;
                items.get(usize::try_from(if *index < 0 { items.len() as i64 + index } else { *index }).ok()?)
            }
            Self::Each => None,
        }
    }
}

fn steps(mut rest: &str) -> Option<Vec<PathStep>> {
    let mut steps = Vec::new();
    while !matches!(rest, "" | ".") {
        let (step, after) = if let Some(inside) = rest.strip_prefix(".[").or(rest.strip_prefix('[')) {
            if let Some(quote) = inside.chars().next().filter(|char| matches!(char, '\'' | '"')) {
                let (key, after) = inside[1..].split_once(&format!("{quote}]"))?;
                (PathStep::Key(key.into()), after)
            } else {
                let (index, after) = inside.split_once(']')?;
                (if matches!(index, "" | "*") { PathStep::Each } else { PathStep::Index(index.parse().ok()?) }, after)
            }
        } else if let Some(inside) = rest.strip_prefix(".\"") {
            inside.split_once('"').map(|(key, after)| (PathStep::Key(key.into()), after))?
        } else {
            let inside = rest.strip_prefix('.')?;
            let (key, after) = inside.split_at(inside.find(['.', '[']).unwrap_or(inside.len()));
            (PathStep::Key(Some(key).filter(|key| !key.is_empty())?.into()), after)
        };
        steps.push(step);
        rest = after;
    }
    Some(steps)
}

impl fmt::Display for JsonPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("$")?;
        self.0.iter().try_for_each(|step| match step {
            PathStep::Key(key) if key.is_empty() || key.contains(['.', '[', ']', '"', '\'']) => write!(f, "['{key}']"),
            PathStep::Key(key) => write!(f, ".{key}"),
            PathStep::Index(index) => write!(f, "[{index}]"),
            PathStep::Each => f.write_str("[*]"),
        })
    }
}
