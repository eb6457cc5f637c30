//! One value, for literals and small tables. Anything that handles many rows uses Arrow arrays.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field, Float32Type, Float64Type, Int64Type};

use crate::Type;

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    Boolean(bool),
    Long(i64),
    /// Also holds floats, which it does exactly.
    Double(f64),
    String(Arc<str>),
    Bytes(Arc<[u8]>),
    /// An array, or the values of a multi-value string.
    List(Arc<[Value]>),
    /// Compact text.
    Json(Arc<str>),
}

impl Value {
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn as_bool(&self) -> Option<bool> {
        if let Self::Boolean(value) = self { Some(*value) } else { None }
    }

    pub fn as_long(&self) -> Option<i64> {
        if let Self::Long(value) = self { Some(*value) } else { None }
    }

    pub fn as_double(&self) -> Option<f64> {
        match self {
            Self::Long(value) => Some(*value as f64),
            Self::Double(value) => Some(*value),
            _ => None,
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(value) = self { Some(value) } else { None }
    }

    pub fn as_list(&self) -> Option<&[Self]> {
        if let Self::List(items) = self { Some(items) } else { None }
    }

    /// Orders values of one type. Null is the lowest, also inside an array.
    pub fn compare(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::String(a), Self::String(b)) | (Self::Json(a), Self::Json(b)) => a.cmp(b),
            (Self::List(a), Self::List(b)) => a
                .iter()
                .zip(&**b)
                .map(|(a, b)| a.compare(b))
                .find(|order| order.is_ne())
                .unwrap_or(a.len().cmp(&b.len())),
            _ => (!self.is_null(), self.order_key()).cmp(&(!other.is_null(), other.order_key())),
        }
    }

    /// With what it points to.
    pub fn size_bytes(&self) -> usize {
        const SHARING_BYTES: usize = 16;
        size_of::<Self>()
            + match self {
                Self::String(text) | Self::Json(text) => SHARING_BYTES + text.len(),
                Self::Bytes(bytes) => SHARING_BYTES + bytes.len(),
                Self::List(items) => SHARING_BYTES + items.iter().map(Self::size_bytes).sum::<usize>(),
                _ => 0,
            }
    }

    /// For a number, time or boolean: an integer that sorts as the value does among those of its type.
    pub fn order_key(&self) -> Option<i64> {
        match self {
            Self::Boolean(value) => Some((*value).into()),
            Self::Long(value) => Some(*value),
            Self::Double(value) => Some(crate::number::order_key(*value)),
            _ => None,
        }
    }

    /// The type that a literal with this value has.
    pub fn ty(&self) -> Type {
        match self {
            Self::Null => Type::Null,
            Self::Boolean(_) => Type::Boolean,
            Self::Long(_) => Type::Long,
            Self::Double(_) => Type::Double,
            Self::String(_) => Type::String,
            // Bytes do not tell which kind of sketch they are, so like null they take the type of their place.
            Self::Bytes(_) => Type::Null,
            Self::List(items) => {
                items.iter().fold(Type::Null, |common, item| common.unify(item.ty()).unwrap_or(common)).array_of()
            }
            Self::Json(_) => Type::Json,
        }
    }

    pub fn from_array(array: &dyn Array, row: usize) -> Self {
        if array.is_null(row) {
            return Self::Null;
        }
        match array.data_type() {
            DataType::Boolean => Self::Boolean(array.as_boolean().value(row)),
            DataType::Int64 => Self::Long(array.as_primitive::<Int64Type>().value(row)),
            DataType::Float32 => Self::Double(array.as_primitive::<Float32Type>().value(row).into()),
            DataType::Float64 => Self::Double(array.as_primitive::<Float64Type>().value(row)),
            DataType::Utf8 => array.as_string::<i32>().value(row).into(),
            DataType::Binary => Self::Bytes(array.as_binary::<i32>().value(row).into()),
            DataType::LargeUtf8 => Self::Json(array.as_string::<i64>().value(row).into()),
            DataType::List(_) => Self::from_list(array.as_list::<i32>(), row),
            DataType::LargeList(_) => Self::from_list(array.as_list::<i64>(), row),
            other => unreachable!("no type of ours is held as {other}"),
        }
    }

    fn from_list<O: OffsetSizeTrait>(lists: &GenericListArray<O>, row: usize) -> Self {
        let items = lists.value_offsets()[row].as_usize()..lists.value_offsets()[row + 1].as_usize();
        Self::List(items.map(|item| Self::from_array(lists.values(), item)).collect())
    }

    /// Builds a column from values that are null or of type `ty`.
    pub fn to_array<'a>(values: impl IntoIterator<Item = &'a Self>, ty: Type) -> ArrayRef {
        let values = values.into_iter();
        match ty {
            Type::Boolean => Arc::new(BooleanArray::from_iter(values.map(Self::as_bool).collect::<Vec<_>>())),
            Type::Null | Type::Long | Type::Timestamp | Type::Date => {
                Arc::new(Int64Array::from_iter(values.map(Self::as_long)))
            }
            Type::Float => Arc::new(Float32Array::from_iter(values.map(|v| v.as_double().map(|v| v as f32)))),
            Type::Double => Arc::new(Float64Array::from_iter(values.map(Self::as_double))),
            Type::String => Arc::new(StringArray::from_iter(values.map(Self::as_str))),
            Type::Sketch(_) => Arc::new(BinaryArray::from_iter(
                values.map(|value| if let Self::Bytes(bytes) = value { Some(bytes) } else { None }),
            )),
            Type::Json => Arc::new(LargeStringArray::from_iter(
                values.map(|value| if let Self::Json(text) = value { Some(text) } else { None }),
            )),
            Type::Array(_) => {
                let rows: Vec<Option<&[Self]>> = values.map(Self::as_list).collect();
                let items: Vec<&Self> = rows.iter().copied().flatten().flatten().collect();
                let offsets = OffsetBuffer::from_lengths(rows.iter().map(|row| row.map_or(0, <[Self]>::len)));
                let nulls = rows.iter().map(Option::is_some).collect();
                arrays(offsets, Self::to_array(items, ty.element().expect("it is an array")), Some(nulls))
            }
            Type::MultiString => {
                let rows: Vec<&[Self]> = values
                    .map(|value| value.as_list().unwrap_or(std::slice::from_ref(value)))
                    .map(|row| if row.is_empty() { &[Self::Null] } else { row })
                    .collect();
                let items = Arc::new(StringArray::from_iter(rows.iter().copied().flatten().map(Self::as_str)));
                let offsets = OffsetBuffer::from_lengths(rows.iter().map(|row| row.len()));
                Arc::new(ListArray::new(Type::String.list_item(), offsets, items, None))
            }
        }
    }

    /// A column of `rows` copies.
    pub fn repeat(&self, ty: Type, rows: usize) -> ArrayRef {
        match (self, ty) {
            (Self::Long(value), Type::Long | Type::Timestamp) => Arc::new(Int64Array::from_value(*value, rows)),
            (Self::Double(value), Type::Double) => Arc::new(Float64Array::from_value(*value, rows)),
            _ => Self::to_array(std::iter::repeat_n(self, rows), ty),
        }
    }
}

/// A column of arrays.
pub fn arrays(offsets: OffsetBuffer<i64>, elements: ArrayRef, nulls: Option<NullBuffer>) -> ArrayRef {
    let item = Arc::new(Field::new_list_field(elements.data_type().clone(), true));
    Arc::new(LargeListArray::new(item, offsets, elements, nulls.filter(|nulls| nulls.null_count() > 0)))
}

/// Literals are equal when they are the same literal, so NaN equals itself.
impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Null, Self::Null) => true,
            (Self::Boolean(a), Self::Boolean(b)) => a == b,
            (Self::Long(a), Self::Long(b)) => a == b,
            (Self::Double(a), Self::Double(b)) => a.to_bits() == b.to_bits(),
            (Self::String(a), Self::String(b)) | (Self::Json(a), Self::Json(b)) => a == b,
            (Self::Bytes(a), Self::Bytes(b)) => a == b,
            (Self::List(a), Self::List(b)) => a == b,
            _ => false,
        }
    }
}

impl Eq for Value {}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Null => {}
            Self::Boolean(value) => value.hash(state),
            Self::Long(value) => value.hash(state),
            Self::Double(value) => value.to_bits().hash(state),
            Self::String(value) | Self::Json(value) => value.hash(state),
            Self::Bytes(value) => value.hash(state),
            Self::List(value) => value.hash(state),
        }
    }
}

impl From<bool> for Value {
    fn from(value: bool) -> Self {
        Self::Boolean(value)
    }
}

impl From<i64> for Value {
    fn from(value: i64) -> Self {
        Self::Long(value)
    }
}

impl From<f64> for Value {
    fn from(value: f64) -> Self {
        Self::Double(value)
    }
}

impl From<&str> for Value {
    fn from(value: &str) -> Self {
        Self::String(value.into())
    }
}

impl From<String> for Value {
    fn from(value: String) -> Self {
        Self::String(value.into())
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
