//! Numbering distinct strings.

use std::hash::BuildHasher;

use arrow::array::StringArray;
use arrow::buffer::OffsetBuffer;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use crate::{Error, Result};

/// Gives each distinct string a number, from 0 in order of first sight.
#[derive(Debug, Default)]
pub struct Interner {
    /// Ids with half of their hash, so that growing never reads the text again.
    table: HashTable<(u32, u32)>,
    hasher: RandomState,
    text: String,
    ends: Vec<usize>,
}

impl Interner {
    #[inline]
    pub fn intern(&mut self, value: &str) -> u32 {
        let hash = self.hasher.hash_one(value.as_bytes()) as u32;
        let (text, ends) = (&self.text, &self.ends);
        let is_value =
            |&(id, stored): &(u32, u32)| stored == hash && text.as_bytes()[span(ends, id)] == *value.as_bytes();
        match self.table.entry(widen(hash), is_value, |&(_, stored)| widen(stored)) {
            Entry::Occupied(entry) => entry.get().0,
            Entry::Vacant(entry) => {
                let id = self.ends.len() as u32;
                entry.insert((id, hash));
                self.text.push_str(value);
                self.ends.push(self.text.len());
                id
            }
        }
    }

    #[inline]
    pub fn get(&self, id: u32) -> &str {
        &self.text[span(&self.ends, id)]
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn size_bytes(&self) -> usize {
        self.text.capacity() + self.ends.capacity() * 8 + self.table.capacity() * 10
    }

    /// The strings, in order of their numbers.
    pub fn into_array(self) -> Result<StringArray> {
        if i32::try_from(self.text.len()).is_err() {
            return Err(Error::limit("the distinct values of a string column take over 2 GiB in one segment"));
        }
        let offsets: Vec<i32> = std::iter::once(0).chain(self.ends.iter().map(|&end| end as i32)).collect();
        Ok(StringArray::new(OffsetBuffer::new(offsets.into()), self.text.into_bytes().into(), None))
    }
}

/// The table takes its bucket from the low bits and its tag from the top ones.
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

#[inline]
fn span(ends: &[usize], id: u32) -> std::ops::Range<usize> {
    let id = id as usize;
    (if id == 0 { 0 } else { ends[id - 1] })..ends[id]
}
