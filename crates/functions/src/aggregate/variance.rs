//! The variance's sketch, which is small enough to be kept in a flat array.

use arrow::array::{ArrayRef, AsArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::Float64Type;
use ogham_sketches::Sketch;
use ogham_sketches::variance::Moments;
use ogham_types::Result;

use super::{Accumulator, Groups, present, sketches};

#[derive(Default)]
pub struct Variance {
    moments: Vec<Moments>,
}

impl Accumulator for Variance {
    fn resize(&mut self, groups: usize) {
        self.moments.resize(groups, Moments::default());
    }

    fn update(&mut self, groups: Groups, args: &[ArrayRef], keep: Option<&NullBuffer>) -> Result<()> {
        let (keep, mut outcome) = (present(&args[0], keep), Ok(()));
        if let Some(stored) = args[0].as_binary_opt::<i32>() {
            groups.for_each(keep.as_ref(), |row, group| {
                outcome = outcome.clone().and(self.moments[group].merge(stored.value(row)))
            });
        } else {
            let values = args[0].as_primitive::<Float64Type>().values();
            groups.scatter(&mut self.moments, values, keep.as_ref(), |moments, value| {
                moments.include(Moments::of(value))
            });
        }
        outcome
    }

    fn finish(&self, groups: &[u32]) -> Result<ArrayRef> {
        sketches::column(groups.iter().map(|&group| Some(self.moments[group as usize].to_bytes())))
    }

    fn size_bytes(&self) -> usize {
        self.moments.capacity() * size_of::<Moments>()
    }
}
