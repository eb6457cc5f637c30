//! From packed keys to group numbers.
//!
//! Where one small word holds a key, the word is the group number, and the accumulators are flat arrays. Otherwise a
//! hash table numbers the keys as they come.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::LazyLock;

use multiversion::multiversion;
use ogham_functions::mark_each;
use ogham_types::prefetch;

use crate::layout::{Digit, Layout, add_multiples};

const EMPTY: u32 = u32::MAX;
/// A table with no more slots than this stays in the processor's cache, and can afford to be mostly empty.
const CACHED_SLOTS: usize = 1 << 16;

pub(super) enum GroupTable {
    /// Group 0 is the first of `cells`. `is_used` is left empty if an accumulator tells which have rows.
    Flat {
        cells: Range<usize>,
        is_used: Vec<bool>,
    },
    Hashed(KeyTable),
}

/// Open addressing, with the keys in order of their group numbers.
pub(super) struct KeyTable {
    slots: Vec<u32>,
    keys: Vec<u64>,
    words: usize,
}

impl GroupTable {
    pub fn flat(cells: Range<usize>, marks_used: bool) -> Self {
        Self::Flat { is_used: vec![false; if marks_used { cells.len() } else { 0 }], cells }
    }

    pub fn hashed(layout: &Layout, expected_groups: usize) -> Self {
        let mut table = KeyTable { slots: Vec::new(), keys: Vec::new(), words: layout.words };
        table.reserve(expected_groups);
        Self::Hashed(table)
    }

    pub fn is_flat(&self) -> bool {
        matches!(self, Self::Flat { .. })
    }

    /// One more than the greatest group number.
    pub fn len(&self) -> usize {
        match self {
            Self::Flat { cells, .. } => cells.len(),
            Self::Hashed(table) => table.keys.len() / table.words,
        }
    }

    pub fn size_bytes(&self) -> usize {
        match self {
            Self::Flat { is_used, .. } => is_used.len(),
            Self::Hashed(table) => table.slots.len() * 4 + table.keys.capacity() * 8,
        }
    }

    /// The group of each row: never [`Digit::Wide`]. A flat table has all the layout's cells, and adds
    /// `lane_starts` to the first rows'.
    pub fn assign(&mut self, layout: &Layout, digits: Vec<Digit>, rows: usize, lane_starts: &[u32]) -> Digit {
        match self {
            Self::Flat { is_used, .. } => {
                let mut cells = layout.pack_cells(digits);
                match &mut cells {
                    Digit::Constant(cell) => mark(is_used, &[*cell]),
                    Digit::Each(cells) => {
                        add_multiples(cells, lane_starts, 1);
                        mark(is_used, cells)
                    }
                    Digit::Wide(_) => unreachable!("cells are narrow"),
                }
                cells
            }
            Self::Hashed(_) if digits.iter().all(|digit| matches!(digit, Digit::Constant(_))) => {
                Digit::Constant(self.assign_keys(&layout.pack_words(digits, 1))[0])
            }
            Self::Hashed(_) => Digit::Each(self.assign_keys(&layout.pack_words(digits, rows))),
        }
    }

    pub fn assign_keys(&mut self, keys: &[u64]) -> Vec<u32> {
        match self {
            Self::Flat { cells, is_used } => {
                let groups: Vec<u32> = keys.iter().map(|&key| key as u32 - cells.start as u32).collect();
                mark(is_used, &groups);
                groups
            }
            Self::Hashed(table) => match table.words {
                1 => table.assign(keys, 1),
                2 => table.assign(keys, 2),
                words => table.assign(keys, words),
            },
        }
    }

    /// Those of the groups that have rows, if the table knows.
    pub fn used_groups(&self, groups: Range<usize>) -> Option<Vec<u32>> {
        match self {
            Self::Flat { is_used, .. } => {
                let used = mark_each(is_used.get(groups.clone())?, |is_used| is_used);
                Some(used.set_indices_u32().map(|group| group + groups.start as u32).collect())
            }
            Self::Hashed(_) => Some((groups.start as u32..groups.end as u32).collect()),
        }
    }

    pub fn keys(&self, groups: &[u32]) -> Vec<u64> {
        match self {
            Self::Flat { cells, .. } => groups.iter().map(|&group| u64::from(group) + cells.start as u64).collect(),
            Self::Hashed(table) => take_keys(&table.keys, table.words, groups),
        }
    }
}

impl KeyTable {
    /// Makes room for this many more groups.
    fn reserve(&mut self, more: usize) {
        self.keys.reserve(more * self.words);
        let groups = self.keys.len() / self.words + more;
        let needed = (groups * 4).min(CACHED_SLOTS).max(groups * 2);
        if needed <= self.slots.len() {
            return;
        }
        self.slots = vec![EMPTY; needed.next_power_of_two()];
        let last = self.slots.len() - 1;
        for (group, hash) in (0..).zip(hashes(&self.keys, self.words)) {
            let mut slot = hash as usize & last;
            while self.slots[slot] != EMPTY {
                slot = (slot + 1) & last;
            }
            self.slots[slot] = group;
        }
    }

    #[inline(always)]
    fn assign(&mut self, batch: &[u64], words: usize) -> Vec<u32> {
        if (1..CACHED_SLOTS / 64).contains(&(self.keys.len() / words))
            && batch.len() > 2 * self.keys.len()
            && let Some(found) = self.find_known(batch, words)
        {
            return found;
        }
        // Each hash is the next slot to try, until it gives way to the group.
        let mut found = hashes(batch, words);
        self.reserve(found.len());
        let (last, mut groups) = (self.slots.len().wrapping_sub(1), self.keys.len() / words);
        self.keys.resize(self.keys.len() + batch.len(), 0);
        let (slots, keys) = (&mut self.slots[..], &mut self.keys[..]);
        if last >= 2 * CACHED_SLOTS {
            found.iter().for_each(|&hash| prefetch(slots, hash as usize & last));
        }
        // Rows try one slot each in a round, with no branch, since whether a slot is free cannot be foreseen.
        let mut waiting = Vec::from_iter(0..found.len() as u32);
        while !waiting.is_empty() {
            let mut still_waiting = 0;
            for position in 0..waiting.len() {
                let row = waiting[position] as usize;
                let (key, slot) = (&batch[row * words..][..words], found[row] as usize & last);
                let group = slots[slot].min(groups as u32);
                slots[slot] = group;
                keys[groups * words..][..words].copy_from_slice(key);
                groups += usize::from(group as usize == groups);
                let is_own =
                    keys[group as usize * words..][..words].iter().zip(key).fold(true, |same, (a, b)| same & (a == b));
                found[row] = std::hint::select_unpredictable(is_own, group, slot as u32 + 1);
                waiting[still_waiting] = row as u32;
                still_waiting += usize::from(!is_own);
            }
            waiting.truncate(still_waiting);
        }
        self.keys.truncate(groups * words);
        found
    }

    /// For a table whose keys are nearly all known, where branches are foreseen.
    #[inline(always)]
    fn find_known(&self, batch: &[u64], words: usize) -> Option<Vec<u32>> {
        let (mut found, last) = (hashes(batch, words), self.slots.len().checked_sub(1)?);
        for (found, key) in found.iter_mut().zip(batch.chunks_exact(words)) {
            let mut slot = *found as usize & last;
            while self.keys.get(self.slots[slot] as usize * words..)?.get(..words)? != key {
                slot = (slot + 1) & last;
            }
            *found = self.slots[slot];
        }
        Some(found)
    }
}

pub(super) fn take_keys(keys: &[u64], words: usize, positions: &[u32]) -> Vec<u64> {
    let positions = positions.iter().map(|&position| position as usize);
    match words {
        1 => positions.map(|position| keys[position]).collect(),
        2 => positions.map(|position| keys.as_chunks::<2>().0[position]).collect::<Vec<_>>().into_flattened(),
        _ => positions.flat_map(|position| &keys[position * words..][..words]).copied().collect(),
    }
}

fn mark(is_used: &mut [bool], cells: &[u32]) {
    if !is_used.is_empty() {
        cells.iter().for_each(|&cell| is_used[cell as usize] = true);
    }
}

/// Tables use the low bits, which leaves the top ones for dividing keys among tables.
#[multiversion(targets = "simd")]
pub(super) fn hashes(keys: &[u64], words: usize) -> Vec<u32> {
    static SEED: LazyLock<u64> = LazyLock::new(|| foldhash::fast::RandomState::default().hash_one(0));
    let seed = *SEED;
    let mix = |value: u64| {
        let value = (value ^ (value >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (value ^ (value >> 29)).wrapping_mul(0xbf58_476d_1ce4_e5b9)
    };
    let hash = |key: &[u64]| (key.iter().fold(seed, |hash, word| mix(hash ^ word)) >> 32) as u32;
    let mut out = vec![0; keys.len() / words];
    match words {
        1 => out.iter_mut().zip(keys).for_each(|(out, &key)| *out = hash(&[key])),
        2 => out.iter_mut().zip(keys.as_chunks::<2>().0).for_each(|(out, key)| *out = hash(key)),
        _ => out.iter_mut().zip(keys.chunks_exact(words)).for_each(|(out, key)| *out = hash(key)),
    }
    out
}
