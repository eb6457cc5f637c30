//! Between JSON documents and typed values, by Druid's rules.

use serde_json::Value as Json;

use crate::number::java_text;
use crate::{Type, Value};

impl Value {
    /// A document as it stands. JSON's null is SQL's.
    pub fn document(json: &Json) -> Self {
        if json.is_null() { Self::Null } else { Self::Json(json.to_string().into()) }
    }

    /// What a document is most simply: a boolean is 0 or 1, a list of plain values is an array of the one type that
    /// holds them all, and anything deeper stays a document.
    pub fn simplest(json: &Json) -> Self {
        match json {
            Json::Null => Self::Null,
            Json::Bool(value) => Self::Long((*value).into()),
            Json::Number(number) => number.as_i64().map_or_else(|| number.as_f64().into(), Self::Long),
            Json::String(text) => text.as_str().into(),
            Json::Array(items) if !items.iter().any(|item| item.is_array() || item.is_object()) => {
                let types = items.iter().map(|item| Self::simplest(item).ty());
                let common = types.fold(Type::Null, |common, ty| common.unify(ty).expect("these are plain"));
                let element = |item: &Json| match (common, item) {
                    (_, Json::Null) => Self::Null,
                    (Type::String, _) => java_print(item).into(),
                    (Type::Double, _) => Self::simplest(item).as_double().into(),
                    _ => Self::simplest(item),
                };
                Self::List(items.iter().map(element).collect())
            }
            _ => Self::document(json),
        }
    }

    pub fn to_json(&self) -> Json {
        match self {
            Self::Null | Self::Bytes(_) => Json::Null,
            Self::Boolean(value) => (*value).into(),
            Self::Long(value) => (*value).into(),
            Self::Double(value) if value.is_finite() => (*value).into(),
            Self::Double(value) => java_text(*value).into(),
            Self::String(text) => (**text).into(),
            Self::Json(text) => serde_json::from_str(text).unwrap_or_default(),
            Self::List(items) => items.iter().map(Self::to_json).collect(),
        }
    }
}

/// As Java prints it: `[3, [4, 5]]`, `{a=1}`.
pub fn java_print(json: &Json) -> String {
    match json {
        Json::String(text) => text.clone(),
        Json::Number(number) if number.is_f64() => number.as_f64().map(java_text).unwrap_or_default(),
        Json::Array(items) => format!("[{}]", items.iter().map(java_print).collect::<Vec<_>>().join(", ")),
        Json::Object(entries) => {
            let entries: Vec<String> =
                entries.iter().map(|(key, value)| format!("{key}={}", java_print(value))).collect();
            format!("{{{}}}", entries.join(", "))
        }
        other => other.to_string(),
    }
}
