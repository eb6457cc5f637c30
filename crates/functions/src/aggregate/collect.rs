//! Gathering each group's values into an array.

use arrow::array::{ArrayRef, AsArray};
use arrow::buffer::NullBuffer;
use hashbrown::HashSet;
use ogham_types::{Result, Type, Value};

use super::{Accumulator, Groups};

pub struct Collect {
    ty: Type,
    values: Vec<Vec<Value>>,
    /// Only if the values must be distinct. They are then given in order.
    seen: Option<HashSet<(usize, Value)>>,
    value_bytes: usize,
}

impl Collect {
    pub fn new(ty: Type, is_distinct: bool) -> Self {
        Self { ty, values: Vec::new(), seen: is_distinct.then(HashSet::new), value_bytes: 0 }
    }

    fn add(&mut self, group: usize, value: Value) {
        if self.seen.as_mut().is_none_or(|seen| seen.insert((group, value.clone()))) {
            // A vector has room for up to twice what it holds.
            self.value_bytes += size_of::<Value>() + value.size_bytes();
            self.values[group].push(value);
        }
    }
}

impl Accumulator for Collect {
    fn resize(&mut self, groups: usize) {
        self.values.resize_with(groups, Vec::new);
    }

    fn update(&mut self, groups: Groups, args: &[ArrayRef], keep: Option<&NullBuffer>) -> Result<()> {
        groups.for_each(keep, |row, group| self.add(group, Value::from_array(&args[0], row)));
        Ok(())
    }

    fn merge(&mut self, groups: &[u32], state: &ArrayRef) -> Result<()> {
        let (values, owners) = crate::flatten(state.as_list::<i64>());
        let groups: Vec<u32> = owners.values().iter().map(|&row| groups[row as usize]).collect();
        self.update(Groups::Each(&groups), &[values], None)
    }

    fn finish(&self, groups: &[u32]) -> Result<ArrayRef> {
        let array = |&group: &u32| {
            let mut values = self.values[group as usize].clone();
            if self.seen.is_some() {
                values.sort_unstable_by(Value::compare);
            }
            if values.is_empty() { Value::Null } else { Value::List(values.into()) }
        };
        Ok(Value::to_array(&groups.iter().map(array).collect::<Vec<_>>(), self.ty))
    }

    fn size_bytes(&self) -> usize {
        self.values.capacity() * size_of::<Vec<Value>>()
            + self.value_bytes
            + self.seen.as_ref().map_or(0, HashSet::allocation_size)
    }
}
