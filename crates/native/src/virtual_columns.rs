//! Virtual columns. One hides a stored column of its name, and may use any other.

use std::collections::{HashMap, HashSet};

use ogham_functions::Expr;
use ogham_functions::library::{self, json};
use ogham_types::json::Node;
use ogham_types::{Error, JsonPath, PathStep, Result, Type, quoted};
use serde_json::Value as Json;

use crate::dimension::{call, is_kept};
use crate::expression::Expression;
use crate::table::Table;

const MAX_VIRTUAL_COLUMNS: usize = 10_000;
const TYPES: [&str; 8] = [
    "expression",
    "nested-field",
    "nested-object",
    "nested-merge",
    "mv-filtered",
    "mv-regex-filtered",
    "mv-prefix-filtered",
    "fallback",
];

pub(crate) fn name_of<'a>(node: &Node<'a>) -> Result<&'a str> {
    node.get("outputName").map_or_else(|| node.required_str("name"), |name| name.str())
}

/// The names of the columns that a spec reads.
fn inputs(spec: &Json) -> Vec<String> {
    let of_entry = |(key, value): (&String, &Json)| match (key.as_str(), value.as_str()) {
        ("expression", Some(text)) => Expression::parse(text).map(|expression| expression.inputs()).unwrap_or_default(),
        ("columnName" | "delegate" | "dimension" | "columns", _) => inputs(value),
        ("object", _) => value.as_object().into_iter().flatten().flat_map(|(_, entry)| inputs(entry)).collect(),
        _ => Vec::new(),
    };
    match spec {
        Json::String(name) => vec![name.clone()],
        Json::Array(items) => items.iter().flat_map(inputs).collect(),
        _ => spec.as_object().into_iter().flatten().flat_map(of_entry).collect(),
    }
}

impl Table {
    pub fn with_virtual_columns(mut self, query: &Node) -> Result<Self> {
        let nodes = query.get("virtualColumns").map(|list| list.items()).unwrap_or_default();
        if nodes.len() > MAX_VIRTUAL_COLUMNS {
            return Err(Error::limit(format!("the query has over {MAX_VIRTUAL_COLUMNS} virtual columns")));
        }
        let mut waiting = HashMap::new();
        for node in &nodes {
            if waiting.insert(name_of(node)?, node).is_some() {
                return Err(
                    node.error(format_args!("the name {} is used twice; give each its own", quoted(name_of(node)?)))
                );
            }
        }
        nodes.iter().try_for_each(|node| self.add_virtual(name_of(node)?, &mut waiting, &mut HashSet::new()))?;
        Ok(self)
    }

    /// Adds a column that is waiting, after those that it reads. `open` are the ones that wait for it.
    fn add_virtual<'a>(
        &mut self,
        name: &str,
        waiting: &mut HashMap<&'a str, &Node>,
        open: &mut HashSet<&'a str>,
    ) -> Result<()> {
        let Some((&name, &node)) = waiting.get_key_value(name) else { return Ok(()) };
        if !open.insert(name) {
            return Err(
                node.error(format_args!("the virtual column {} depends on itself through another", quoted(name)))
            );
        }
        inputs(node.json)
            .iter()
            .filter(|input| *input != name)
            .try_for_each(|input| self.add_virtual(input, waiting, open))?;
        waiting.remove(name);
        self.set(node, name, self.virtual_column(node)?.over_values()?)
    }

    pub fn virtual_column(&self, node: &Node) -> Result<Expr> {
        let kind = node.optional("type", Node::str)?.unwrap_or("expression");
        let built = match kind {
            "expression" => self.expression(node),
            "nested-field" => {
                let (document, path) =
                    (self.column(node.required_str("columnName")?), Expr::literal(path(node)?.to_string()));
                match node.optional("expectedType", |ty| ty.parsed(Type::named))?.unwrap_or(Type::String) {
                    ty if ty == Type::Json || node.flag("processFromRaw")? => call("JSON_QUERY", vec![document, path]),
                    ty => json::value_at(document, path, ty),
                }
            }
            "nested-object" => {
                let object = node.require("object")?;
                let entry = |key| Ok([Expr::literal(key), self.expression(&object.require(key)?)?]);
                call("JSON_OBJECT", object.object()?.keys().map(entry).collect::<Result<Vec<_>>>()?.concat())
            }
            "nested-merge" => call("JSON_MERGE", node.list("columns", |name| Ok(self.column(name.str()?)))?),
            "mv-filtered" | "mv-regex-filtered" | "mv-prefix-filtered" => {
                library::keep_values(self.dimension(&node.require("delegate")?)?.1, |value| is_kept(node, kind, value))
            }
            // The first column that the datasource has, whether or not it is null in a row.
            "fallback" => {
                let specs = node.require("columns")?.items();
                let exists = |spec: &&Node| inputs(spec.json).iter().all(|name| self.find(name).is_some());
                match specs.iter().find(exists) {
                    Some(spec) if spec.get("extractionFn").is_some() => Ok(self.dimension(spec)?.1),
                    spec => Ok(spec
                        .and_then(|spec| self.find(&inputs(spec.json).pop()?))
                        .unwrap_or(Expr::null(Type::String))),
                }
            }
            other => Err(node.unknown("virtual column type", other, &TYPES)),
        };
        built.map_err(|error| node.locate(error))
    }
}

fn path(node: &Node) -> Result<JsonPath> {
    let step = |part: &Node| match part.required_str("type")? {
        "field" => Ok(PathStep::Key(part.required_str("field")?.into())),
        "arrayElement" => part.require("index")?.long().map(PathStep::Index),
        other => Err(part.unknown("path part", other, &["field", "arrayElement"])),
    };
    match (node.get("path"), node.get("pathParts")) {
        (Some(path), None) if node.flag("useJqSyntax")? => path.parsed(JsonPath::parse_flattening),
        (Some(path), None) => path.parsed(JsonPath::parse),
        (None, Some(_)) => node.list("pathParts", step).map(JsonPath),
        _ => Err(node.error("give one of [path] and [pathParts]")),
    }
}
