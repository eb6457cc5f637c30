//! Druid's types, and how each is held in Arrow.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use serde::{Deserialize, Serialize};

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
    HyperUnique,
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
            Self::HyperUnique => DataType::Binary,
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
            (HyperUnique, _) | (_, HyperUnique) => return None,
            (MultiString, _) | (_, MultiString) => MultiString,
            (String, _) | (_, String) => String,
            (Float | Double, _) | (_, Float | Double) => Double,
            (Timestamp | Date, Timestamp | Date) => Timestamp,
            _ => Long,
        })
    }

    /// The name that native queries use.
    pub fn native_name(self) -> &'static str {
        match self {
            Self::Boolean | Self::Long | Self::Timestamp | Self::Date => "LONG",
            Self::Float => "FLOAT",
            Self::Double => "DOUBLE",
            Self::Null | Self::String | Self::MultiString => "STRING",
            Self::HyperUnique => "COMPLEX<hyperUnique>",
        }
    }

    pub fn sql_name(self) -> &'static str {
        match self {
            Self::Null => "NULL",
            Self::Boolean => "BOOLEAN",
            Self::Long => "BIGINT",
            Self::String | Self::MultiString => "VARCHAR",
            Self::Timestamp => "TIMESTAMP",
            Self::Date => "DATE",
            Self::Float | Self::Double | Self::HyperUnique => self.native_name(),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::MultiString { "multi-value VARCHAR" } else { self.sql_name() })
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
