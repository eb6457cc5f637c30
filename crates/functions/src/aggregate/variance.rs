//! The variance, from a running mean and sum of squared distances, which keeps its precision for large values.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::Float64Type;
use ogham_types::Result;

use super::sum::pair;
use super::{Accumulator, Groups, present};

pub struct Variance {
    is_of_sample: bool,
    moments: Vec<Moments>,
}

#[derive(Clone, Copy, Default)]
struct Moments {
    count: f64,
    mean: f64,
    squares: f64,
}

impl Moments {
    fn add(&mut self, other: Self) {
        if other.count > 0.0 {
            let (distance, share) = (other.mean - self.mean, other.count / (self.count + other.count));
            self.squares += other.squares + distance * distance * self.count * share;
            self.mean += distance * share;
            self.count += other.count;
        }
    }
}

impl Variance {
    pub fn new(is_of_sample: bool) -> Self {
        Self { is_of_sample, moments: Vec::new() }
    }

    fn column(&self, groups: &[u32], read: impl Fn(Moments) -> Option<f64>) -> ArrayRef {
        Arc::new(Float64Array::from_iter(groups.iter().map(|&group| read(self.moments[group as usize]))))
    }
}

impl Accumulator for Variance {
    fn resize(&mut self, groups: usize) {
        self.moments.resize(groups, Moments::default());
    }

    fn update(&mut self, groups: Groups, args: &[ArrayRef], keep: Option<&NullBuffer>) -> Result<()> {
        let (values, keep) = (args[0].as_primitive::<Float64Type>().values(), present(&args[0], keep));
        groups.scatter(&mut self.moments, values, keep.as_ref(), |moments, mean| {
            moments.add(Moments { count: 1.0, mean, squares: 0.0 })
        });
        Ok(())
    }

    fn state(&self, groups: &[u32]) -> Result<ArrayRef> {
        let spread = pair(
            self.column(groups, |moments| Some(moments.mean)),
            self.column(groups, |moments| Some(moments.squares)),
        );
        Ok(pair(self.column(groups, |moments| Some(moments.count)), spread))
    }

    fn merge(&mut self, groups: &[u32], state: &ArrayRef) -> Result<()> {
        let spread = state.as_struct().column(1).as_struct();
        let columns = [state.as_struct().column(0), spread.column(0), spread.column(1)];
        for (row, &group) in groups.iter().enumerate() {
            let [count, mean, squares] = columns.map(|column| column.as_primitive::<Float64Type>().value(row));
            self.moments[group as usize].add(Moments { count, mean, squares });
        }
        Ok(())
    }

    /// As in Druid, a sample of one value has a variance of 0.
    fn finish(&self, groups: &[u32]) -> Result<ArrayRef> {
        let divisor = |count: f64| (count - f64::from(self.is_of_sample)).max(1.0);
        Ok(self.column(groups, |Moments { count, squares, .. }| (count > 0.0).then(|| squares / divisor(count))))
    }

    fn size_bytes(&self) -> usize {
        self.moments.capacity() * size_of::<Moments>()
    }
}
