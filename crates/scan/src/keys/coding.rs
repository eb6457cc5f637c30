//! What the digits of a key stand for.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, Int64Array, UInt32Array, UInt64Array};
use arrow::buffer::NullBuffer;
use arrow::compute;
use arrow::datatypes::Int64Type;
use hashbrown::HashMap;
use ogham_functions::{cast_array, comparable, map_each, mark_each};
use ogham_types::number::from_order_key;
use ogham_types::{Result, Type, Value};

use crate::layout::{Digit, Radix};
use crate::shared_ids::SharedIds;

/// Null is 0 in the first digit.
pub(super) enum Coding {
    /// `is_own` says that the ids are this query's alone.
    Strings { ids: Arc<SharedIds>, radix: u64, is_own: bool },
    /// Code 1 is `min`.
    Offset { min: i64, max: i64 },
    /// The value of each code.
    Listed(ArrayRef),
    /// A digit that tells null, if it may be, and then the number's 64 bits.
    Bits { may_be_null: bool },
}

impl Coding {
    /// For longs that are known to lie in a range.
    pub fn between(min: i64, max: i64) -> Option<Self> {
        (min <= max && max.abs_diff(min) < 1 << 62).then_some(Self::Offset { min, max })
    }

    /// A coding of just these values, and the code of each.
    pub fn listing(values: &ArrayRef) -> Result<(Self, Vec<u32>)> {
        let (mut known, mut firsts) = (HashMap::<Value, u32>::from([(Value::Null, 0)]), vec![None]);
        let code = |position: usize| {
            let value = Value::from_array(values, position);
            *known.entry(value.order_key().map_or(value, Value::Long)).or_insert_with(|| {
                firsts.push(Some(position as u32));
                firsts.len() as u32 - 1
            })
        };
        let codes = (0..values.len()).map(code).collect();
        Ok((Self::Listed(compute::take(values, &UInt32Array::from(firsts), None)?), codes))
    }

    pub fn radixes(&self) -> Vec<Radix> {
        match self {
            Self::Strings { radix, .. } => vec![Some(*radix)],
            Self::Offset { min, max } => vec![Some(max.abs_diff(*min) + 2)],
            Self::Listed(values) => vec![Some(values.len() as u64)],
            Self::Bits { may_be_null: false } => vec![None],
            Self::Bits { may_be_null: true } => vec![Some(2), None],
        }
    }

    pub fn encode(&self, array: &ArrayRef, ty: Type, digits: &mut Vec<Digit>) -> Result<()> {
        let nulls = array.nulls();
        match *self {
            Self::Strings { ref ids, .. } => digits.push(Digit::Each(ids.intern(array.as_string()))),
            Self::Offset { min, max } => {
                let longs = cast_array(array, ty, Type::Long)?;
                let longs = longs.as_primitive::<Int64Type>().values();
                let code = |value: i64| value.wrapping_sub(min).wrapping_add(1) as u64;
                digits.push(match is_narrow(min, max) {
                    true => Digit::Each(zero_at_nulls(map_each(longs, |value| code(value) as u32), nulls)),
                    false => Digit::Wide(zero_at_nulls(map_each(longs, code), nulls)),
                });
            }
            Self::Bits { may_be_null } => {
                let flags = |nulls: &NullBuffer| Digit::Each(zero_at_nulls(vec![1; nulls.len()], Some(nulls)));
                digits.extend(may_be_null.then(|| nulls.map_or(Digit::Constant(1), flags)));
                let bits =
                    comparable(array).as_primitive::<Int64Type>().values().iter().map(|&bits| bits as u64).collect();
                digits.push(Digit::Wide(zero_at_nulls(bits, nulls)));
            }
            Self::Listed(_) => unreachable!("listed values are given their codes beforehand"),
        }
        Ok(())
    }

    /// The values, from the next of the groups' digits.
    pub fn decode(&self, digits: &mut impl Iterator<Item = Vec<u64>>, ty: Type) -> Result<ArrayRef> {
        let mut next = || digits.next().expect("each key has its digits");
        match self {
            Self::Strings { ids, .. } => Ok(Arc::new(ids.texts(&next()))),
            Self::Offset { min, .. } => {
                let codes = next();
                let nulls = non_zero(&codes);
                let longs = codes.into_iter().map(|code| min.wrapping_add(code as i64).wrapping_sub(1)).collect();
                cast_array(&(Arc::new(Int64Array::new(longs, nulls)) as ArrayRef), Type::Long, ty)
            }
            Self::Listed(values) => Ok(compute::take(values, &UInt64Array::from(next()), None)?),
            Self::Bits { may_be_null } => {
                let nulls = may_be_null.then(|| non_zero(&next())).flatten();
                let bits = next().into_iter().map(|bits| bits as i64);
                if !matches!(ty, Type::Float | Type::Double) {
                    return Ok(Arc::new(Int64Array::new(bits.collect(), nulls)));
                }
                let doubles: ArrayRef = Arc::new(Float64Array::new(bits.map(from_order_key).collect(), nulls));
                cast_array(&doubles, Type::Double, ty)
            }
        }
    }
}

/// Whether the codes of a range fit 32 bits.
pub(super) fn is_narrow(min: i64, max: i64) -> bool {
    max.abs_diff(min) < u64::from(u32::MAX) - 1
}

/// `None` if that is all of them.
pub(super) fn non_zero(codes: &[u64]) -> Option<NullBuffer> {
    Some(NullBuffer::new(mark_each(codes, |code| code != 0))).filter(|present| present.null_count() > 0)
}

pub(super) fn zero_at_nulls<T: Default>(mut values: Vec<T>, nulls: Option<&NullBuffer>) -> Vec<T> {
    if let Some(nulls) = nulls {
        (!nulls.inner()).set_indices().for_each(|row| values[row] = T::default());
    }
    values
}
