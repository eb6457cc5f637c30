//! Numbering distinct strings.

use std::hash::{BuildHasher, Hasher};

use arrow::array::{StringArray, StringBuilder};
use arrow::buffer::OffsetBuffer;
use foldhash::fast::RandomState;

use crate::{Error, Result, prefetch};

const EMPTY: u32 = u32::MAX;
/// Strings are looked up this many at a time, so that their waits for memory overlap.
const BATCH: usize = 64;

/// Gives each distinct string a number, from 0 in order of first sight.
#[derive(Debug, Default)]
pub struct Interner {
    /// Open addressing. Each id has its hash, so that growing never reads the text again.
    slots: Vec<(u32, u32)>,
    hasher: RandomState,
    text: String,
    ends: Vec<usize>,
}

impl Interner {
    #[inline(always)]
    pub fn intern(&mut self, value: &str) -> u32 {
        self.reserve(1);
        self.insert(value, self.hash(value))
    }

    /// Gives a string a new number without looking for it, which may be quicker where few repeat.
    #[inline(always)]
    pub fn append(&mut self, value: &str) -> u32 {
        self.text.push_str(value);
        self.ends.push(self.text.len());
        self.ends.len() as u32 - 1
    }

    /// Hands over the number of each value that is not null. It is quicker than one at a time once the strings are many.
    pub fn intern_all<'a>(
        &mut self,
        mut values: impl Iterator<Item = Option<&'a str>>,
        mut visit: impl FnMut(Option<u32>),
    ) {
        let mut batch = Vec::with_capacity(BATCH);
        loop {
            self.reserve(BATCH);
            batch.extend(values.by_ref().take(BATCH).map(|value| value.map(|value| (value, self.hash(value)))));
            if batch.is_empty() {
                return;
            }
            let homes = || batch.iter().flatten().map(|&(_, hash)| (hash, hash as usize & (self.slots.len() - 1)));
            let likely = || {
                homes().filter(|&(hash, home)| self.slots[home].1 == hash).map(|(_, home)| self.slots[home].0 as usize)
            };
            if self.slots.len() > 1 << 16 {
                homes().for_each(|(_, home)| prefetch(&self.slots, home));
                likely().for_each(|id| prefetch(&self.ends, id));
                likely()
                    .filter_map(|id| self.ends.get(id))
                    .for_each(|end| prefetch(self.text.as_bytes(), end.saturating_sub(8)));
            }
            batch.drain(..).for_each(|value| visit(value.map(|(value, hash)| self.insert(value, hash))));
        }
    }

    #[inline(always)]
    fn hash(&self, value: &str) -> u32 {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(value.as_bytes());
        (hasher.finish().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32
    }

    #[inline(always)]
    fn insert(&mut self, value: &str, hash: u32) -> u32 {
        let last = self.slots.len() - 1;
        let mut slot = hash as usize & last;
        loop {
            match self.slots[slot] {
                (EMPTY, _) => break,
                (id, known)
                    if known == hash && are_same(&self.text.as_bytes()[span(&self.ends, id)], value.as_bytes()) =>
                {
                    return id;
                }
                _ => slot = (slot + 1) & last,
            }
        }
        self.slots[slot] = (self.append(value), hash);
        self.slots[slot].0
    }

    /// Makes room for this many more strings.
    #[inline(always)]
    pub fn reserve(&mut self, more: usize) {
        if (self.len() + more) * 2 > self.slots.len() {
            self.grow(self.len() + more);
        }
    }

    #[cold]
    fn grow(&mut self, strings: usize) {
        // A table that is not huge can afford to be mostly empty, and so to grow seldom.
        let slots = (strings * 2).max((strings * 8).min(1 << 18)).next_power_of_two();
        for (id, hash) in
            std::mem::replace(&mut self.slots, vec![(EMPTY, 0); slots]).into_iter().filter(|&(id, _)| id != EMPTY)
        {
            let mut slot = hash as usize & (slots - 1);
            while self.slots[slot].0 != EMPTY {
                slot = (slot + 1) & (slots - 1);
            }
            self.slots[slot] = (id, hash);
        }
    }

    /// The strings with these numbers.
    pub fn take(&self, ids: impl Iterator<Item = Option<u32>>) -> StringArray {
        let spans: Vec<_> = ids.map(|id| id.map(|id| span(&self.ends, id))).collect();
        let mut taken =
            StringBuilder::with_capacity(spans.len(), spans.iter().flatten().map(ExactSizeIterator::len).sum());
        for batch in spans.chunks(BATCH) {
            batch
                .iter()
                .flatten()
                .flat_map(|span| [span.start, span.end])
                .for_each(|byte| prefetch(self.text.as_bytes(), byte));
            batch.iter().for_each(|span| taken.append_option(span.clone().map(|span| &self.text[span])));
        }
        taken.finish()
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
        self.text.capacity() + self.ends.capacity() * 8 + self.slots.len() * 8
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

/// For short texts, quicker than the call that `==` makes.
#[inline(always)]
pub fn are_same(a: &[u8], b: &[u8]) -> bool {
    match a.len() {
        len if len != b.len() => false,
        len @ 1..4 => (a[0] == b[0]) & (a[len / 2] == b[len / 2]) & (a[len - 1] == b[len - 1]),
        4..8 => (a.first_chunk::<4>() == b.first_chunk()) & (a.last_chunk::<4>() == b.last_chunk()),
        8..=16 => (a.first_chunk::<8>() == b.first_chunk()) & (a.last_chunk::<8>() == b.last_chunk()),
        _ => a == b,
    }
}

#[inline]
fn span(ends: &[usize], id: u32) -> std::ops::Range<usize> {
    let id = id as usize;
    (if id == 0 { 0 } else { ends[id - 1] })..ends[id]
}
