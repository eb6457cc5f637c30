//! Counts, sums and means.
//!
//! A sum of no rows is null. That is marked by a value that no sum holds, which spares each row a second write.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, Float64Array, Int64Array, StructArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{Decimal128Type, Float64Type, Int64Type};
use hashbrown::HashMap;
use multiversion::multiversion;
use ogham_types::{Error, Result, Type};

use super::{Accumulator, Groups, present};
use crate::arithmetic::magnitude_bits;
use crate::choose::overlay;
use crate::{cast_array, mark_each};

fn gather<T: Copy>(values: &[T], groups: &[u32]) -> Vec<T> {
    groups.iter().map(|&group| values[group as usize]).collect()
}

fn groups_where<T: Copy>(cells: &[T], groups: Range<usize>, is_used: impl Fn(T) -> bool) -> Vec<u32> {
    let (first, cells) = (groups.start as u32, &cells[groups]);
    mark_each(cells, is_used).set_indices_u32().map(|group| first + group).collect()
}

/// The values, with zero in place of those that are not kept.
fn kept_or_zero<'a, T: Copy + Default>(values: &'a [T], keep: Option<&NullBuffer>) -> Cow<'a, [T]> {
    let Some(keep) = keep else { return values.into() };
    let mut kept = vec![T::default(); values.len()];
    overlay(&mut kept, keep.inner(), values);
    kept.into()
}

fn nulls_where<T: Copy>(values: &[T], is_empty: impl Fn(T) -> bool) -> Option<NullBuffer> {
    Some(NullBuffer::new(mark_each(values, |value| !is_empty(value)))).filter(|nulls| nulls.null_count() > 0)
}

#[derive(Default)]
pub struct Count {
    counts: Vec<i64>,
}

impl Accumulator for Count {
    fn resize(&mut self, groups: usize) {
        self.counts.resize(groups, 0);
    }

    fn update(&mut self, groups: Groups, _: &[ArrayRef], keep: Option<&NullBuffer>) -> Result<()> {
        let counts = self.counts.as_mut_slice();
        match groups {
            Groups::One { group, rows } => {
                counts[group as usize] += (rows - keep.map_or(0, NullBuffer::null_count)) as i64
            }
            Groups::Each(each) => groups.scatter(counts, each, keep, |count, _| *count += 1),
        }
        Ok(())
    }

    fn merge(&mut self, groups: &[u32], state: &ArrayRef) -> Result<()> {
        let counts = state.as_primitive::<Int64Type>().values();
        Groups::Each(groups).scatter(&mut self.counts, counts, None, |count, more| *count += more);
        Ok(())
    }

    fn finish(&self, groups: &[u32]) -> Result<ArrayRef> {
        Ok(Arc::new(Int64Array::from(gather(&self.counts, groups))))
    }

    fn size_bytes(&self) -> usize {
        self.counts.capacity() * 8
    }

    fn used_groups(&self, groups: Range<usize>) -> Vec<u32> {
        groups_where(&self.counts, groups, |count| count > 0)
    }
}

/// Exact: only a total that does not fit is an overflow, whatever the order of the rows.
#[derive(Default)]
pub struct LongSum {
    sums: Vec<i64>,
    /// What did not fit in `sums`.
    carried: HashMap<usize, i128>,
    /// No sum is further from zero than this. While it is small, no row needs a check for overflow.
    bound: u128,
}

const NO_LONGS: i64 = i64::MIN;

#[inline(always)]
fn add_long(sums: &mut [i64], carried: &mut HashMap<usize, i128>, group: usize, value: i64) {
    let sum = &mut sums[group];
    let before = if *sum == NO_LONGS { 0 } else { *sum };
    *sum = match before.checked_add(value) {
        Some(after) if after != NO_LONGS => after,
        _ => carry(carried, group, i128::from(before) + i128::from(value)),
    };
}

#[cold]
fn carry(carried: &mut HashMap<usize, i128>, group: usize, amount: i128) -> i64 {
    *carried.entry(group).or_default() += amount;
    0
}

#[multiversion(targets = "simd")]
fn bound_of_sum(values: &[i64]) -> u128 {
    (values.len() as u128) << magnitude_bits(values)
}

#[multiversion(targets = "simd")]
fn sum_longs(values: &[i64]) -> i64 {
    values.iter().fold(0, |sum: i64, &value| sum.wrapping_add(value))
}

impl LongSum {
    fn total(&self, group: u32) -> i128 {
        let carried = if self.carried.is_empty() { None } else { self.carried.get(&(group as usize)) };
        i128::from(self.sums[group as usize]) + carried.unwrap_or(&0)
    }
}

impl Accumulator for LongSum {
    fn resize(&mut self, groups: usize) {
        self.sums.resize(groups, NO_LONGS);
    }

    fn update(&mut self, groups: Groups, args: &[ArrayRef], keep: Option<&NullBuffer>) -> Result<()> {
        let (values, keep) = (&args[0].as_primitive::<Int64Type>().values()[..], present(&args[0], keep));
        let (sums, carried) = (self.sums.as_mut_slice(), &mut self.carried);
        self.bound += bound_of_sum(values);
        // Below the bound the top bit only repeats the sign, so dropping it turns no sum into 0 and leaves the rest.
        let add = |sum: &mut i64, value: i64| *sum = (*sum << 1 >> 1).wrapping_add(value);
        match (groups, keep) {
            (_, keep) if self.bound >= 1 << 62 => {
                groups.for_each(keep.as_ref(), |row, group| add_long(sums, carried, group, values[row]))
            }
            (Groups::One { group, rows }, keep) if rows > keep.as_ref().map_or(0, NullBuffer::null_count) => {
                add(&mut sums[group as usize], sum_longs(&kept_or_zero(values, keep.as_ref())))
            }
            (_, keep) => groups.scatter(sums, values, keep.as_ref(), add),
        }
        Ok(())
    }

    fn state(&self, groups: &[u32]) -> Result<ArrayRef> {
        let nulls = nulls_where(groups, |group| self.sums[group as usize] == NO_LONGS);
        Ok(Arc::new(Decimal128Array::new(groups.iter().map(|&group| self.total(group)).collect(), nulls)))
    }

    fn merge(&mut self, groups: &[u32], state: &ArrayRef) -> Result<()> {
        let totals = state.as_primitive::<Decimal128Type>().values();
        Groups::Each(groups).for_each(state.nulls(), |row, group| {
            let value = i64::try_from(totals[row]).unwrap_or_else(|_| carry(&mut self.carried, group, totals[row]));
            self.bound += u128::from(value.unsigned_abs());
            add_long(&mut self.sums, &mut self.carried, group, value);
        });
        Ok(())
    }

    fn finish(&self, groups: &[u32]) -> Result<ArrayRef> {
        let mut sums = gather(&self.sums, groups);
        let nulls = nulls_where(&sums, |sum| sum == NO_LONGS);
        if !self.carried.is_empty() {
            for (sum, &group) in sums.iter_mut().zip(groups) {
                *sum = i64::try_from(self.total(group))
                    .map_err(|_| Error::overflow(&format!("the sum {}", self.total(group))))?;
            }
        }
        Ok(Arc::new(Int64Array::new(sums.into(), nulls)))
    }

    fn size_bytes(&self) -> usize {
        self.sums.capacity() * 8 + self.carried.allocation_size()
    }

    fn used_groups(&self, groups: Range<usize>) -> Vec<u32> {
        groups_where(&self.sums, groups, |sum| sum != NO_LONGS)
    }
}

pub struct DoubleSum {
    ty: Type,
    sums: Vec<f64>,
}

/// Adding anything but itself changes it, and values have 0 added first so that none is negative zero.
const NO_DOUBLES: f64 = -0.0;

#[multiversion(targets = "simd")]
fn sum_doubles(values: &[f64]) -> f64 {
    let (chunks, rest) = values.as_chunks::<32>();
    let mut lanes = [0.0; 32];
    for chunk in chunks {
        lanes = std::array::from_fn(|lane| lanes[lane] + chunk[lane]);
    }
    lanes.iter().chain(rest).fold(0.0, |sum, value| sum + value)
}

impl DoubleSum {
    pub fn new(ty: Type) -> Self {
        Self { ty, sums: Vec::new() }
    }
}

impl Accumulator for DoubleSum {
    fn resize(&mut self, groups: usize) {
        self.sums.resize(groups, NO_DOUBLES);
    }

    fn update(&mut self, groups: Groups, args: &[ArrayRef], keep: Option<&NullBuffer>) -> Result<()> {
        let (values, sums) = (&args[0].as_primitive::<Float64Type>().values()[..], self.sums.as_mut_slice());
        match (groups, present(&args[0], keep)) {
            (Groups::One { group, rows }, keep) if rows > keep.as_ref().map_or(0, NullBuffer::null_count) => {
                sums[group as usize] += sum_doubles(&kept_or_zero(values, keep.as_ref()))
            }
            (_, keep) => groups.scatter(sums, values, keep.as_ref(), |sum, value| *sum += value + 0.0),
        }
        Ok(())
    }

    fn state(&self, groups: &[u32]) -> Result<ArrayRef> {
        let sums = gather(&self.sums, groups);
        let nulls = nulls_where(&sums, |sum| sum.to_bits() == NO_DOUBLES.to_bits());
        Ok(Arc::new(Float64Array::new(sums.into(), nulls)))
    }

    fn finish(&self, groups: &[u32]) -> Result<ArrayRef> {
        cast_array(&self.state(groups)?, Type::Double, self.ty)
    }

    fn size_bytes(&self) -> usize {
        self.sums.capacity() * 8
    }

    fn used_groups(&self, groups: Range<usize>) -> Vec<u32> {
        groups_where(&self.sums, groups, |sum| sum.to_bits() != NO_DOUBLES.to_bits())
    }
}

pub struct Mean {
    /// A double, or the bytes of the sum and the count.
    ty: Type,
    sum: DoubleSum,
    count: Count,
}

impl Mean {
    pub fn new(ty: Type) -> Self {
        Self { ty, sum: DoubleSum::new(Type::Double), count: Count::default() }
    }
}

impl Accumulator for Mean {
    fn resize(&mut self, groups: usize) {
        self.sum.resize(groups);
        self.count.resize(groups);
    }

    fn update(&mut self, groups: Groups, args: &[ArrayRef], keep: Option<&NullBuffer>) -> Result<()> {
        self.sum.update(groups, args, keep)?;
        self.count.update(groups, &[], present(&args[0], keep).as_ref())
    }

    fn state(&self, groups: &[u32]) -> Result<ArrayRef> {
        Ok(pair(self.sum.state(groups)?, self.count.state(groups)?))
    }

    fn merge(&mut self, groups: &[u32], state: &ArrayRef) -> Result<()> {
        self.sum.merge(groups, state.as_struct().column(0))?;
        self.count.merge(groups, state.as_struct().column(1))
    }

    fn finish(&self, groups: &[u32]) -> Result<ArrayRef> {
        if self.ty != Type::Double {
            let bytes = |group: usize| {
                [(self.sum.sums[group] + 0.0).to_be_bytes(), self.count.counts[group].to_be_bytes()].concat()
            };
            return super::sketches::column(groups.iter().map(|&group| Some(bytes(group as usize))));
        }
        let counts = cast_array(&self.count.finish(groups)?, Type::Long, Type::Double)?;
        Ok(arrow::compute::kernels::numeric::div(&self.sum.finish(groups)?, &counts)?)
    }

    fn size_bytes(&self) -> usize {
        self.sum.size_bytes() + self.count.size_bytes()
    }
}

/// A state of two columns.
pub(super) fn pair(first: ArrayRef, second: ArrayRef) -> ArrayRef {
    let field =
        |name, array: ArrayRef| (Arc::new(arrow::datatypes::Field::new(name, array.data_type().clone(), true)), array);
    Arc::new(StructArray::from(vec![field("first", first), field("second", second)]))
}
