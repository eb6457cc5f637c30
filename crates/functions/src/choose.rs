//! Making one column of several, each of which gives the rows that its mask marks.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, PrimitiveArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute;
use arrow::datatypes::{ArrowPrimitiveType, DataType, Float64Type, Int64Type};
use multiversion::multiversion;
use ogham_types::Result;

use crate::evaluate::Operand;

type Branches<'a> = &'a [(BooleanBuffer, Operand)];

/// One mask marks each row.
pub(crate) fn choose(branches: Branches, rows: usize) -> Result<ArrayRef> {
    Ok(match branches[0].1.array.data_type() {
        DataType::Int64 => numbers::<Int64Type>(branches, rows),
        DataType::Float64 => numbers::<Float64Type>(branches, rows),
        DataType::Boolean => {
            let values = bits(branches, rows, |array| Some(array.as_boolean().values()));
            Arc::new(BooleanArray::new(values, nulls(branches, rows)))
        }
        _ => {
            let mut choices = vec![(0, 0); rows];
            for (branch, (taken, result)) in branches.iter().enumerate() {
                taken.set_indices().for_each(|row| choices[row] = (branch, if result.is_scalar { 0 } else { row }));
            }
            compute::interleave(&branches.iter().map(|(_, result)| &*result.array).collect::<Vec<_>>(), &choices)?
        }
    })
}

/// `of` gives a branch's bits, or `None` if all are set.
fn bits(branches: Branches, rows: usize, of: impl Fn(&ArrayRef) -> Option<&BooleanBuffer>) -> BooleanBuffer {
    branches.iter().fold(BooleanBuffer::new_unset(rows), |set, (taken, result)| match of(&result.array) {
        Some(bits) if !result.is_scalar => &set | &(taken & bits),
        Some(bit) if !bit.value(0) => set,
        _ => &set | taken,
    })
}

fn nulls(branches: Branches, rows: usize) -> Option<NullBuffer> {
    let may_be_null = branches.iter().any(|(_, result)| result.array.null_count() > 0);
    may_be_null.then(|| bits(branches, rows, |array| array.nulls().map(NullBuffer::inner)).into())
}

fn numbers<T: ArrowPrimitiveType>(branches: Branches, rows: usize) -> ArrayRef {
    let mut values = vec![T::Native::default(); rows];
    branches.iter().for_each(|(taken, result)| overlay(&mut values, taken, result.array.as_primitive::<T>().values()));
    Arc::new(PrimitiveArray::<T>::new(values.into(), nulls(branches, rows)))
}

/// Copies the marked rows. A source with one value stands for every row.
#[multiversion(targets = "simd")]
pub(crate) fn overlay<T: Copy>(values: &mut [T], marks: &BooleanBuffer, source: &[T]) {
    let ((whole, rest), words) = (values.as_chunks_mut::<64>(), marks.bit_chunks());
    let repeated = source.first().filter(|_| source.len() == 1).map(|&only| [only; 64]);
    for (index, (values, word)) in whole.iter_mut().zip(words.iter()).enumerate() {
        let source = repeated.as_ref().unwrap_or_else(|| &source.as_chunks().0[index]);
        for bit in 0..64 {
            values[bit] = std::hint::select_unpredictable(word & (1 << bit) != 0, source[bit], values[bit]);
        }
    }
    for (bit, value) in rest.iter_mut().enumerate().filter(|(bit, _)| words.remainder_bits() >> bit & 1 == 1) {
        *value = source[(whole.len() * 64 + bit).min(source.len() - 1)];
    }
}
