//! Comparisons and `IN`. Strings compare by their bytes; of doubles, both zeros are equal and NaN is the greatest.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Datum, Int64Array, Scalar, make_comparator};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::SortOptions;
use arrow::compute::kernels::cmp;
use arrow::datatypes::{DataType, Float32Type, Float64Type, Int64Type};
use hashbrown::HashSet;
use multiversion::multiversion;
use ogham_types::number::order_key;
use ogham_types::{Result, Value};

use crate::arithmetic::zip_with;
use crate::evaluate::Operand;
use crate::lanes::{map_each, packed};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Comparison {
    Equal,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Comparison {
    /// The comparison that holds with the sides swapped.
    pub fn flipped(self) -> Self {
        match self {
            Self::Equal => Self::Equal,
            Self::Less => Self::Greater,
            Self::LessOrEqual => Self::GreaterOrEqual,
            Self::Greater => Self::Less,
            Self::GreaterOrEqual => Self::LessOrEqual,
        }
    }

    pub fn holds(self, ordering: Ordering) -> bool {
        match self {
            Self::Equal => ordering.is_eq(),
            Self::Less => ordering.is_lt(),
            Self::LessOrEqual => ordering.is_le(),
            Self::Greater => ordering.is_gt(),
            Self::GreaterOrEqual => ordering.is_ge(),
        }
    }

    pub(crate) fn apply(self, left: &Operand, right: &Operand) -> Result<ArrayRef> {
        if left.array.data_type().is_nested() {
            let order = make_comparator(&left.array, &right.array, SortOptions::default())?;
            let (at, rows) = (
                |side: &Operand, row| if side.is_scalar { 0 } else { row },
                if left.is_scalar { &right.array } else { &left.array }.len(),
            );
            let holds = BooleanBuffer::collect_bool(rows, |row| self.holds(order(at(left, row), at(right, row))));
            return Ok(Arc::new(BooleanArray::new(holds, NullBuffer::union(left.array.nulls(), right.array.nulls()))));
        }
        if let [Some(a), Some(b)] =
            [&left.array, &right.array].map(comparable).each_ref().map(AsArray::as_primitive_opt::<Int64Type>)
        {
            let nulls = NullBuffer::union(a.nulls(), b.nulls());
            return Ok(Arc::new(BooleanArray::new(packed(compare_longs(self, a.values(), b.values())), nulls)));
        }
        let datum = |side: &Operand| -> Box<dyn Datum> {
            let array = side.array.clone();
            if side.is_scalar { Box::new(Scalar::new(array)) } else { Box::new(array) }
        };
        let compare = match self {
            Self::Equal => cmp::eq,
            Self::Less => cmp::lt,
            Self::LessOrEqual => cmp::lt_eq,
            Self::Greater => cmp::gt,
            Self::GreaterOrEqual => cmp::gt_eq,
        };
        Ok(Arc::new(compare(&*datum(left), &*datum(right))?))
    }
}

#[multiversion(targets = "simd")]
fn compare_longs(comparison: Comparison, left: &[i64], right: &[i64]) -> Vec<u8> {
    match comparison {
        Comparison::Equal => zip_with(left, right, |a, b| u8::from(a == b)),
        Comparison::Less => zip_with(left, right, |a, b| u8::from(a < b)),
        Comparison::LessOrEqual => zip_with(left, right, |a, b| u8::from(a <= b)),
        Comparison::Greater => zip_with(left, right, |a, b| u8::from(a > b)),
        Comparison::GreaterOrEqual => zip_with(left, right, |a, b| u8::from(a >= b)),
    }
}

/// Floats and doubles as longs in the same order; anything else as it is.
pub fn comparable(array: &ArrayRef) -> ArrayRef {
    let longs = |keys: Vec<i64>| Arc::new(Int64Array::new(keys.into(), array.nulls().cloned()));
    match array.data_type() {
        DataType::Float64 => longs(map_each(array.as_primitive::<Float64Type>().values(), order_key)),
        DataType::Float32 => {
            longs(map_each(array.as_primitive::<Float32Type>().values(), |value| order_key(value.into())))
        }
        _ => array.clone(),
    }
}

/// The literals of an `IN`, none of them null.
#[derive(Debug, PartialEq, Eq)]
pub enum ValueSet {
    /// Longs, or the order keys of floats and doubles.
    Numbers(HashSet<i64>),
    Strings(HashSet<Arc<str>>),
}

impl ValueSet {
    pub(crate) fn new(values: &[Value]) -> Self {
        match values.first() {
            Some(Value::String(_)) => Self::Strings(values.iter().filter_map(Value::as_str).map(Arc::from).collect()),
            _ => Self::Numbers(values.iter().filter_map(Value::order_key).collect()),
        }
    }

    pub(crate) fn contains_each(&self, array: &ArrayRef) -> ArrayRef {
        Arc::new(match self {
            Self::Numbers(set) => {
                BooleanArray::from_unary(comparable(array).as_primitive::<Int64Type>(), |key| set.contains(&key))
            }
            Self::Strings(set) => BooleanArray::from_unary(array.as_string::<i32>(), |text| set.contains(text)),
        })
    }
}

impl Hash for ValueSet {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::mem::discriminant(self).hash(state);
    }
}
