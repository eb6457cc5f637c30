//! Functions of JSON documents. Any other value is the document that spells it.

use ogham_types::{Error, JsonPath, Result, Type, Value, quoted};
use serde_json::{Map, Value as Json};

use super::Definition;
use crate::nested::{by_row, plain_value};
use crate::{Expr, Function};

const VALUE: &str = "json_value";

pub(super) const FUNCTIONS: &[Definition] = &[
    Definition {
        names: &["JSON_VALUE"],
        parameters: "json, path",
        summary: "The plain value at a path, as text unless `RETURNING type` follows the path or the value is used as a number.",
        example: (r#"JSON_VALUE(PARSE_JSON('{"a": [1, 2]}'), '$.a[-1]' RETURNING BIGINT)"#, "2"),
        bind: |args| value_at(args.get(0), args.get(1), Type::String),
    },
    Definition {
        names: &["JSON_QUERY"],
        parameters: "json, path",
        summary: "The document at a path.",
        example: (r#"JSON_QUERY(PARSE_JSON('{"a": [1]}'), '$.a')"#, r#""[1]""#),
        bind: |args| at_path("json_query", args.get(0), args.get(1), Type::Json, |json, _| Value::document(json)),
    },
    Definition {
        names: &["JSON_QUERY_ARRAY"],
        parameters: "json, path",
        summary: "The list at a path, as an array of documents. Anything else there is the one element.",
        example: (r#"JSON_QUERY_ARRAY(PARSE_JSON('{"a": {}}'), '$.a')"#, "[{}]"),
        bind: |args| value_at(args.get(0), args.get(1), Type::Json.array_of()),
    },
    Definition {
        names: &["JSON_KEYS"],
        parameters: "json, path",
        summary: "The keys of the object at a path, or the indexes of the list there.",
        example: (r#"JSON_KEYS(PARSE_JSON('{"a": 1, "b": 2}'), '$')"#, r#"["a","b"]"#),
        bind: |args| {
            at_path("json_keys", args.get(0), args.get(1), Type::String.array_of(), |json, _| match json {
                Json::Object(entries) => Value::List(entries.keys().map(|key| key.as_str().into()).collect()),
                Json::Array(items) => Value::List((0..items.len()).map(|index| index.to_string().into()).collect()),
                _ => Value::Null,
            })
        },
    },
    Definition {
        names: &["JSON_PATHS"],
        parameters: "json",
        summary: "The path to each plain value, and to each list of them.",
        example: (r#"JSON_PATHS(PARSE_JSON('{"a": {"b": [1]}, "c": 2}'))"#, r#"["$.a.b","$.c"]"#),
        bind: |args| {
            Ok(by_row("json_paths", vec![args.of_type(0, Type::Json)?], Type::String.array_of(), |row| {
                let mut paths = Vec::new();
                JsonPath::default()
                    .for_each_leaf(&row[0].to_json(), &mut |path, _| paths.push(path.to_string().into()));
                Ok(Value::List(paths.into()))
            }))
        },
    },
    Definition {
        names: &["JSON_OBJECT"],
        parameters: "[key], [value], …",
        summary: "An object, also written with `KEY 'a' VALUE 1` or `'a': 1`.",
        example: ("JSON_OBJECT(KEY 'a' VALUE 1, KEY 'b' VALUE NULL)", r#""{\"a\":1,\"b\":null}""#),
        bind: |args| {
            if !args.args.len().is_multiple_of(2) {
                return Err(Error::invalid("its last key has no value"));
            }
            let operand = |index| args.of_type(index, if index % 2 == 0 { Type::String } else { Type::Json });
            Ok(by_row("json_object", (0..args.args.len()).map(operand).collect::<Result<_>>()?, Type::Json, |row| {
                let entry = |pair: &[Value]| Some((pair[0].as_str()?.to_owned(), pair[1].to_json()));
                let entries: Option<Map<String, Json>> = row.chunks(2).map(entry).collect();
                document(&entries.ok_or_else(|| Error::invalid("a key of JSON_OBJECT is null"))?.into())
            }))
        },
    },
    Definition {
        names: &["JSON_MERGE"],
        parameters: "json, other, …",
        summary: "Merges documents, or strings that spell them. Later values win, and lists are joined. Null if any is null.",
        example: (r#"JSON_MERGE('{"a": [1], "b": 1}', '{"a": [2], "b": 2}')"#, r#""{\"a\":[1,2],\"b\":2}""#),
        bind: |args| {
            let operand = |arg: Expr| if arg.ty().is_string() { parse(arg, true) } else { arg.cast(Type::Json) };
            Ok(by_row("json_merge", args.args.into_iter().map(operand).collect::<Result<_>>()?, Type::Json, |row| {
                let merged = row.iter().map(Value::to_json).reduce(merge).filter(|_| !row.contains(&Value::Null));
                Ok(merged.as_ref().map(Value::document).into())
            }))
        },
    },
    Definition {
        names: &["PARSE_JSON"],
        parameters: "text",
        summary: "The document that the text spells. An error if there is none.",
        example: ("PARSE_JSON('[1, true]')", r#""[1,true]""#),
        bind: |args| parse(args.get(0), true),
    },
    Definition {
        names: &["TRY_PARSE_JSON"],
        parameters: "text",
        summary: "The document that the text spells, or null.",
        example: ("TRY_PARSE_JSON('[1')", "null"),
        bind: |args| if args.get(0).ty().is_string() { parse(args.get(0), false) } else { Ok(Expr::null(Type::Json)) },
    },
    Definition {
        names: &["TO_JSON_STRING"],
        parameters: "value",
        summary: "The value as JSON text.",
        example: ("TO_JSON_STRING('a')", r#""\"a\"""#),
        bind: |args| to_text(args.get(0)),
    },
];

pub fn to_text(value: Expr) -> Result<Expr> {
    Ok(by_row("to_json_string", vec![value.cast(Type::Json)?], Type::String, |row| {
        Ok(if let Value::Json(text) = &row[0] { Value::String(text.clone()) } else { Value::Null })
    }))
}

pub fn value_at(json: Expr, path: Expr, ty: Type) -> Result<Expr> {
    if ty.is_time() {
        return value_at(json, path, Type::Long)?.cast(ty);
    }
    at_path(VALUE, json, path, ty, plain_value)
}

/// For a call of `JSON_VALUE` with a literal path: the document and the path.
pub fn as_value_at(expr: &Expr) -> Option<(&Expr, &str)> {
    match expr {
        Expr::Call { function: Function::Kernel(kernel), args, .. } if kernel.name == VALUE && args.len() == 1 => {
            Some((&args[0], kernel.settings.as_str()))
        }
        _ => None,
    }
}

fn at_path(name: &'static str, json: Expr, path: Expr, ty: Type, read: fn(&Json, Type) -> Value) -> Result<Expr> {
    let path = path.cast(Type::String)?;
    let fixed = path.as_literal().and_then(Value::as_str).map(JsonPath::parse).transpose()?;
    let spelling = fixed.as_ref().map(JsonPath::to_string);
    let mut call = by_row(name, vec![json.cast(Type::Json)?, path], ty, move |row| {
        let own = row[1].as_str().filter(|_| fixed.is_none()).map(JsonPath::parse).transpose()?;
        let (path, json) = (own.as_ref().or(fixed.as_ref()), row[0].to_json());
        Ok(path.and_then(|path| path.find(&json)).map(|found| read(found, ty)).into())
    });
    if let Expr::Call { function: Function::Kernel(kernel), .. } = &mut call {
        match spelling {
            Some(spelling) => kernel.settings = spelling,
            None => kernel.name = if name == VALUE { "json_value_at_column" } else { name },
        }
    }
    Ok(call)
}

fn parse(text: Expr, is_strict: bool) -> Result<Expr> {
    if text.ty().is_nested() {
        return Err(Error::invalid(format!("it takes a string, not {}", text.ty())));
    }
    Ok(by_row("parse_json", vec![text.cast(Type::String)?, Expr::literal(is_strict)], Type::Json, move |row| {
        let Some(text) = row[0].as_str() else { return Ok(Value::Null) };
        match serde_json::from_str(text) {
            Ok(json) => Ok(Value::document(&json)),
            Err(error) if is_strict => {
                Err(Error::invalid(format!("{} is not JSON ({error}); use TRY_PARSE_JSON to get null", quoted(text))))
            }
            Err(_) => Ok(Value::Null),
        }
    }))
}

/// Refuses a document that is too deep to be read again.
fn document(json: &Json) -> Result<Value> {
    const MAX_DEPTH: usize = 127;
    fn depth(json: &Json) -> usize {
        let children = json.as_array().into_iter().flatten().chain(json.as_object().into_iter().flat_map(Map::values));
        usize::from(json.is_array() || json.is_object()) + children.map(depth).max().unwrap_or(0)
    }
    if depth(json) > MAX_DEPTH {
        return Err(Error::limit(format!("the document is nested over {MAX_DEPTH} levels deep")));
    }
    Ok(Value::document(json))
}

fn merge(earlier: Json, later: Json) -> Json {
    match (earlier, later) {
        (Json::Object(mut entries), Json::Object(changes)) => {
            for (key, change) in changes {
                let entry = entries.entry(key).or_insert(Json::Null);
                *entry = merge(entry.take(), change);
            }
            entries.into()
        }
        (Json::Array(earlier), Json::Array(later)) => [earlier, later].concat().into(),
        (_, later) => later,
    }
}
