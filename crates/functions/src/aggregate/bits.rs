//! Bitwise aggregators.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::Int64Type;
use ogham_types::Result;

use super::{Accumulator, Groups, present};

pub struct Bits {
    combine: fn(i64, i64) -> i64,
    results: Vec<Option<i64>>,
}

impl Bits {
    pub fn new(combine: fn(i64, i64) -> i64) -> Self {
        Self { combine, results: Vec::new() }
    }
}

impl Accumulator for Bits {
    fn resize(&mut self, groups: usize) {
        self.results.resize(groups, None);
    }

    fn update(&mut self, groups: Groups, args: &[ArrayRef], keep: Option<&NullBuffer>) -> Result<()> {
        let (values, keep) = (args[0].as_primitive::<Int64Type>().values(), present(&args[0], keep));
        groups.scatter(&mut self.results, values, keep.as_ref(), |result, value| {
            *result = Some(result.map_or(value, |so_far| (self.combine)(so_far, value)))
        });
        Ok(())
    }

    fn finish(&self, groups: &[u32]) -> Result<ArrayRef> {
        Ok(Arc::new(Int64Array::from_iter(groups.iter().map(|&group| self.results[group as usize]))))
    }

    fn size_bytes(&self) -> usize {
        self.results.capacity() * size_of::<Option<i64>>()
    }
}
