//! Some groups, with their running results.

use std::ops::Range;

use ogham_functions::aggregate::Accumulator;
use ogham_types::Result;

use super::table::GroupTable;

pub(super) struct Partial {
    pub table: GroupTable,
    pub accumulators: Vec<Box<dyn Accumulator>>,
    /// The accumulator that has had a value for every row, which spares a flat table its marks.
    pub witness: Option<usize>,
}

impl Partial {
    /// Those of the groups that have rows.
    pub fn used_groups(&self, groups: Range<usize>) -> Vec<u32> {
        self.table.used_groups(groups.clone()).unwrap_or_else(|| {
            self.witness.map(|witness| self.accumulators[witness].used_groups(groups)).unwrap_or_default()
        })
    }

    pub fn all_groups(&self) -> Vec<u32> {
        self.used_groups(0..self.table.len())
    }

    pub fn absorb(&mut self, other: &Self, groups: &[u32]) -> Result<()> {
        self.absorb_as(&other.table.keys(groups), other, groups)
    }

    pub fn absorb_as(&mut self, keys: &[u64], other: &Self, groups: &[u32]) -> Result<()> {
        let own = self.table.assign_keys(keys);
        self.accumulators.iter_mut().zip(&other.accumulators).try_for_each(|(accumulator, other)| {
            accumulator.resize(self.table.len());
            accumulator.merge(&own, &other.state(groups)?)
        })
    }

    pub fn size_bytes(&self) -> usize {
        self.table.size_bytes() + self.accumulators.iter().map(|accumulator| accumulator.size_bytes()).sum::<usize>()
    }
}
