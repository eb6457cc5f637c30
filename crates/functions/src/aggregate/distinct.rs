//! The exact count of distinct values.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, ListArray, StringArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::Int64Type;
use hashbrown::{HashMap, HashSet};
use ogham_types::{Interner, Result, Type};

use super::{Accumulator, Groups, flattened, present};
use crate::compare::comparable;

pub struct CountDistinct {
    /// Each group with each of its values: a number's order key, or a string's number in `strings`.
    seen: HashSet<(u32, i64)>,
    counts: Vec<i64>,
    strings: Option<Interner>,
}

impl CountDistinct {
    pub fn new(is_string: bool) -> Self {
        Self { seen: HashSet::new(), counts: Vec::new(), strings: is_string.then(Interner::default) }
    }
}

impl Accumulator for CountDistinct {
    fn resize(&mut self, groups: usize) {
        self.counts.resize(groups, 0);
    }

    fn update(&mut self, groups: Groups, args: &[ArrayRef], keep: Option<&NullBuffer>) -> Result<()> {
        flattened(&args[0], groups, keep, |values, groups, keep| {
            let keep = present(values, keep);
            let keep = keep.as_ref();
            let mut add =
                |group: usize, key: i64| self.counts[group] += i64::from(self.seen.insert((group as u32, key)));
            if let Some(strings) = &mut self.strings {
                let texts = values.as_string::<i32>();
                groups.for_each(keep, |row, group| add(group, strings.intern(texts.value(row)).into()));
            } else {
                let keys = comparable(values);
                let keys = keys.as_primitive::<Int64Type>().values();
                groups.for_each(keep, |row, group| add(group, keys[row]));
            }
        });
        Ok(())
    }

    fn state(&self, groups: &[u32]) -> Result<ArrayRef> {
        let offsets =
            OffsetBuffer::<i32>::from_lengths(groups.iter().map(|&group| self.counts[group as usize] as usize));
        let mut next: HashMap<u32, usize> =
            groups.iter().zip(offsets.iter()).map(|(&group, &start)| (group, start as usize)).collect();
        let mut keys = vec![0; offsets[groups.len()] as usize];
        for (group, key) in &self.seen {
            if let Some(next) = next.get_mut(group) {
                keys[*next] = *key;
                *next += 1;
            }
        }
        let (ty, values): (Type, ArrayRef) = match &self.strings {
            Some(strings) => {
                (Type::String, Arc::new(StringArray::from_iter_values(keys.iter().map(|&key| strings.get(key as u32)))))
            }
            None => (Type::Long, Arc::new(Int64Array::from(keys))),
        };
        Ok(Arc::new(ListArray::new(ty.list_item(), offsets, values, None)))
    }

    fn finish(&self, groups: &[u32]) -> Result<ArrayRef> {
        Ok(Arc::new(Int64Array::from_iter_values(groups.iter().map(|&group| self.counts[group as usize]))))
    }

    fn size_bytes(&self) -> usize {
        self.seen.allocation_size() + self.counts.capacity() * 8 + self.strings.as_ref().map_or(0, Interner::size_bytes)
    }
}
