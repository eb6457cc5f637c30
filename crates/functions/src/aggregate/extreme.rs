//! The least and greatest of numbers and times. Both keep the least of integer keys, which are inverted for the greatest.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{Float64Type, Int64Type};
use hashbrown::HashSet;
use multiversion::multiversion;
use ogham_types::number::{from_order_key, order_key};
use ogham_types::{Result, Type};

use super::{Accumulator, Groups, present};
use crate::cast_array;

const NO_KEY: i64 = i64::MAX;
/// Below the key of every double, since NaN wins both ways in Java.
const NAN_KEY: i64 = i64::MIN;

pub struct Extreme {
    ty: Type,
    /// All ones for the greatest, else zero.
    inversion: i64,
    keys: Vec<i64>,
    /// The groups that have really had [`NO_KEY`].
    has_no_key: HashSet<usize>,
}

impl Extreme {
    pub fn new(ty: Type, is_greatest: bool) -> Self {
        Self { ty, inversion: -i64::from(is_greatest), keys: Vec::new(), has_no_key: HashSet::new() }
    }

    fn is_whole(&self) -> bool {
        !matches!(self.ty, Type::Float | Type::Double)
    }
}

#[multiversion(targets = "simd")]
fn keys_of_doubles(values: &[f64], inversion: i64) -> Vec<i64> {
    values.iter().map(|&value| if value.is_nan() { NAN_KEY } else { order_key(value) ^ inversion }).collect()
}

#[multiversion(targets = "simd")]
fn keys_of_longs(values: &[i64], inversion: i64) -> Vec<i64> {
    values.iter().map(|value| value ^ inversion).collect()
}

#[multiversion(targets = "simd")]
fn bounds(keys: &[i64]) -> (i64, i64) {
    keys.iter().fold((i64::MAX, i64::MIN), |(least, greatest), &key| (least.min(key), greatest.max(key)))
}

impl Accumulator for Extreme {
    fn resize(&mut self, groups: usize) {
        self.keys.resize(groups, NO_KEY);
    }

    fn update(&mut self, groups: Groups, args: &[ArrayRef], keep: Option<&NullBuffer>) -> Result<()> {
        let keys = if self.is_whole() {
            keys_of_longs(args[0].as_primitive::<Int64Type>().values(), self.inversion)
        } else {
            keys_of_doubles(
                cast_array(&args[0], self.ty, Type::Double)?.as_primitive::<Float64Type>().values(),
                self.inversion,
            )
        };
        let (keep, (least, greatest), kept) = (present(&args[0], keep), bounds(&keys), self.keys.as_mut_slice());
        if greatest == NO_KEY {
            groups.for_each(keep.as_ref(), |row, group| self.has_no_key.extend((keys[row] == NO_KEY).then_some(group)));
        }
        match (groups, keep) {
            (Groups::One { group, .. }, None) => kept[group as usize] = kept[group as usize].min(least),
            (_, keep) => groups.scatter(kept, &keys, keep.as_ref(), |kept, key| *kept = key.min(*kept)),
        }
        Ok(())
    }

    fn finish(&self, groups: &[u32]) -> Result<ArrayRef> {
        let keys: Vec<i64> = groups.iter().map(|&group| self.keys[group as usize]).collect();
        let has_rows = |index: usize| keys[index] != NO_KEY || self.has_no_key.contains(&(groups[index] as usize));
        let nulls = Some(NullBuffer::new(arrow::buffer::BooleanBuffer::collect_bool(keys.len(), has_rows)));
        let nulls = nulls.filter(|nulls| nulls.null_count() > 0);
        if self.is_whole() {
            return Ok(Arc::new(Int64Array::new(keys_of_longs(&keys, self.inversion).into(), nulls)));
        }
        let value = |&key: &i64| if key == NAN_KEY { f64::NAN } else { from_order_key(key ^ self.inversion) };
        let doubles: ArrayRef = Arc::new(Float64Array::new(keys.iter().map(value).collect(), nulls));
        cast_array(&doubles, Type::Double, self.ty)
    }

    fn size_bytes(&self) -> usize {
        self.keys.capacity() * 8 + self.has_no_key.allocation_size()
    }
}
