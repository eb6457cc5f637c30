//! Druid's types, and how each is held in Arrow.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use serde::{Deserialize, Serialize};

use crate::SketchKind;

pub const TIME_COLUMN: &str = "__time";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Type {
    /// The type of a bare `NULL`, which becomes whatever its neighbours need.
    Null,
    Boolean,
    Long,
    Float,
    Double,
    String,
    /// A string that may have several values in a row. Every row has at least one, which may be null.
    MultiString,
    /// Milliseconds since 1970.
    Timestamp,
    /// A timestamp at the start of a day.
    Date,
    /// What an aggregator keeps, as bytes.
    Sketch(SketchKind),
    /// A document, held as compact text.
    Json,
    Array(ArrayType),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ArrayType {
    /// 1 for an array of plain values, 2 for an array of those, and so on.
    depth: u8,
    leaf: Leaf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Leaf {
    Null,
    Boolean,
    Long,
    Double,
    String,
    Json,
}

impl Type {
    pub fn arrow(self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Null | Self::Long | Self::Timestamp | Self::Date => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::String => DataType::Utf8,
            Self::MultiString => DataType::List(Self::String.list_item()),
            Self::Sketch(_) => DataType::Binary,
            // The wide kinds keep these apart from strings and multi-value strings.
            Self::Json => DataType::LargeUtf8,
            Self::Array(_) => DataType::LargeList(self.element().expect("it is an array").list_item()),
        }
    }

    /// The type of an array of such values. In one, as in Druid, a time is a long and a float is a double.
    pub fn array_of(self) -> Self {
        let leaf = match self {
            Self::Array(array) => return Self::Array(ArrayType { depth: array.depth.saturating_add(1), ..array }),
            Self::Null => Leaf::Null,
            Self::Boolean => Leaf::Boolean,
            Self::Long | Self::Timestamp | Self::Date => Leaf::Long,
            Self::Float | Self::Double => Leaf::Double,
            Self::String | Self::MultiString | Self::Sketch(_) => Leaf::String,
            Self::Json => Leaf::Json,
        };
        Self::Array(ArrayType { depth: 1, leaf })
    }

    /// `None` unless this is an array.
    pub fn element(self) -> Option<Self> {
        let Self::Array(ArrayType { depth, leaf }) = self else { return None };
        Some(match leaf {
            _ if depth > 1 => Self::Array(ArrayType { depth: depth - 1, leaf }),
            Leaf::Null => Self::Null,
            Leaf::Boolean => Self::Boolean,
            Leaf::Long => Self::Long,
            Leaf::Double => Self::Double,
            Leaf::String => Self::String,
            Leaf::Json => Self::Json,
        })
    }

    pub fn sketch(self) -> Option<SketchKind> {
        if let Self::Sketch(kind) = self { Some(kind) } else { None }
    }

    pub fn is_nested(self) -> bool {
        matches!(self, Self::Json | Self::Array(_))
    }

    /// The type of a column, other than of sketches, that is read from a segment or is on its way into one.
    pub fn of_stored(arrow: &DataType) -> Self {
        match arrow {
            DataType::Float32 => Self::Float,
            DataType::Float64 => Self::Double,
            DataType::Utf8 => Self::String,
            DataType::LargeUtf8 => Self::Json,
            DataType::LargeList(item) => Self::of_stored(item.data_type()).array_of(),
            _ => Self::Long,
        }
    }

    /// The field that describes the elements of an Arrow list of this type.
    pub fn list_item(self) -> FieldRef {
        Arc::new(Field::new_list_field(self.arrow(), true))
    }

    pub fn is_number(self) -> bool {
        matches!(self, Self::Long | Self::Float | Self::Double)
    }

    pub fn is_time(self) -> bool {
        matches!(self, Self::Timestamp | Self::Date)
    }

    pub fn is_string(self) -> bool {
        matches!(self, Self::String | Self::MultiString)
    }

    /// The type of one value of a row.
    pub fn single(self) -> Self {
        if self == Self::MultiString { Self::String } else { self }
    }

    /// The least restrictive type, which holds the values of both.
    pub fn unify(self, other: Self) -> Option<Self> {
        use Type::*;
        Some(match (self, other) {
            _ if self == other => self,
            (Null, known) | (known, Null) => known,
            (Sketch(_), _) | (_, Sketch(_)) => return None,
            (Json, _) | (_, Json) => Json,
            (Array(_), _) | (_, Array(_)) => {
                self.element().unwrap_or(self).unify(other.element().unwrap_or(other))?.array_of()
            }
            (MultiString, _) | (_, MultiString) => MultiString,
            (String, _) | (_, String) => String,
            (Float | Double, _) | (_, Float | Double) => Double,
            (Timestamp | Date, Timestamp | Date) => Timestamp,
            _ => Long,
        })
    }

    /// The name that native queries use.
    pub fn native_name(self) -> String {
        let name = match self {
            Self::Array(_) => return format!("ARRAY<{}>", self.element().expect("it is an array").native_name()),
            Self::Json => "COMPLEX<json>",
            Self::Boolean | Self::Long | Self::Timestamp | Self::Date => "LONG",
            Self::Float => "FLOAT",
            Self::Double => "DOUBLE",
            Self::Null | Self::String | Self::MultiString => "STRING",
            Self::Sketch(kind) => return format!("COMPLEX<{}>", kind.name()),
        };
        name.into()
    }

    pub fn sql_name(self) -> String {
        let name = match self {
            Self::Array(_) => "ARRAY",
            Self::Null => "NULL",
            Self::Boolean => "BOOLEAN",
            Self::Long => "BIGINT",
            Self::String | Self::MultiString => "VARCHAR",
            Self::Timestamp => "TIMESTAMP",
            Self::Date => "DATE",
            Self::Float | Self::Double | Self::Sketch(_) | Self::Json => return self.native_name(),
        };
        name.into()
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.element() {
            Some(element) => write!(f, "{element} ARRAY"),
            None if *self == Self::MultiString => f.write_str("multi-value VARCHAR"),
            None => f.write_str(&self.sql_name()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub ty: Type,
}

impl Column {
    pub fn new(name: impl Into<String>, ty: Type) -> Self {
        Self { name: name.into(), ty }
    }
}

impl Type {
    /// Reads `LONG`, `ARRAY<STRING>`, `DOUBLE_ARRAY`, `COMPLEX<json>` and the like.
    pub fn named(name: &str) -> crate::Result<Type> {
        let upper = name.to_ascii_uppercase();
        if let Some(kind) = upper.strip_prefix("COMPLEX<").and_then(|rest| SketchKind::named(rest.strip_suffix('>')?)) {
            return Ok(Type::Sketch(kind));
        }
        let element =
            upper.strip_prefix("ARRAY<").and_then(|rest| rest.strip_suffix('>')).or(upper.strip_suffix("_ARRAY"));
        let plain = [Type::String, Type::Long, Type::Float, Type::Double, Type::Json];
        let found = plain.into_iter().find(|ty| ty.native_name().eq_ignore_ascii_case(element.unwrap_or(&upper)));
        let found = found.map(|ty| if element.is_some() { ty.array_of() } else { ty });
        found.ok_or_else(|| {
            crate::Error::invalid(format!(
                "type {} is unknown; use STRING, LONG, DOUBLE, COMPLEX<json> or ARRAY<…>",
                crate::quoted(name)
            ))
        })
    }
}
