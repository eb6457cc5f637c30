//! From the digits of keys to group numbers.
//!
//! Digits are packed into 64-bit words. Where one small word holds them all, the word is the group number, and the
//! accumulators are flat arrays. Otherwise a hash table numbers the keys as they come.

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use multiversion::multiversion;

use crate::keys::{Digit, Radix};

/// No flat array has more cells than this.
const MAX_CELLS: u64 = 1 << 23;

/// Where each digit goes.
pub(crate) struct Layout {
    places: Vec<Place>,
    words: usize,
    /// How many keys there can be, if few enough for a flat array.
    pub cells: Option<usize>,
}

struct Place {
    word: usize,
    multiplier: u64,
    radix: Radix,
}

impl Layout {
    pub fn new(radixes: impl IntoIterator<Item = Radix>) -> Self {
        // How many values each word can take so far.
        let mut sizes: Vec<Radix> = Vec::new();
        let place = |radix: Radix| {
            let grown = |size: &Radix| (*size)?.checked_mul(radix?);
            let word = sizes.iter().position(|size| grown(size).is_some()).unwrap_or(sizes.len());
            if word == sizes.len() {
                sizes.push(Some(1));
            }
            let multiplier = sizes[word].expect("the word has room");
            sizes[word] = grown(&sizes[word]);
            Place { word, multiplier, radix }
        };
        let places = radixes.into_iter().map(place).collect();
        let cells = match sizes[..] {
            [] => Some(1),
            [Some(size)] if size <= MAX_CELLS => Some(size as usize),
            _ => None,
        };
        Self { places, words: sizes.len().max(1), cells }
    }

    /// The cell of each row, for a layout that has cells.
    pub fn pack_cells(&self, digits: Vec<Digit>) -> Digit {
        let (mut constant, mut cells) = (0, None::<Vec<u32>>);
        for (digit, place) in digits.into_iter().zip(&self.places) {
            let multiplier = place.multiplier as u32;
            match (digit, &mut cells) {
                (Digit::Constant(code), _) => constant += code * multiplier,
                (Digit::Each(codes), None) if multiplier == 1 => cells = Some(codes),
                (Digit::Each(codes), _) => {
                    add_multiples(cells.get_or_insert_with(|| vec![0; codes.len()]), &codes, multiplier)
                }
                (Digit::Wide(_), _) => unreachable!("a wide digit leaves no cells"),
            }
        }
        let Some(mut cells) = cells else { return Digit::Constant(constant) };
        if constant != 0 {
            cells.iter_mut().for_each(|cell| *cell += constant);
        }
        Digit::Each(cells)
    }

    /// The words of each row, one row after another.
    pub fn pack_words(&self, digits: Vec<Digit>, rows: usize) -> Vec<u64> {
        let mut keys = vec![0; rows * self.words];
        for (digit, place) in digits.into_iter().zip(&self.places) {
            let words = keys.chunks_exact_mut(self.words).map(|key| &mut key[place.word]);
            match digit {
                Digit::Constant(code) => words.for_each(|word| *word += u64::from(code) * place.multiplier),
                Digit::Each(codes) => {
                    words.zip(codes).for_each(|(word, code)| *word += u64::from(code) * place.multiplier)
                }
                Digit::Wide(codes) => words.zip(codes).for_each(|(word, code)| *word = code),
            }
        }
        keys
    }

    /// Each digit of the keys, in order.
    pub fn unpack(&self, keys: &[u64]) -> impl Iterator<Item = Vec<u64>> {
        self.places.iter().map(|place| {
            let digit = |word: u64| place.radix.map_or(word, |radix| word / place.multiplier % radix);
            keys.chunks_exact(self.words).map(|key| digit(key[place.word])).collect()
        })
    }
}

#[multiversion(targets = "simd")]
fn add_multiples(cells: &mut [u32], codes: &[u32], multiplier: u32) {
    cells.iter_mut().zip(codes).for_each(|(cell, code)| *cell += code * multiplier);
}

pub(crate) enum GroupTable {
    /// `is_used` is left empty if an accumulator tells which cells have rows.
    Flat {
        cells: usize,
        is_used: Vec<bool>,
    },
    Hashed {
        table: HashTable<(u64, u32)>,
        keys: Vec<u64>,
        words: usize,
        seed: u64,
    },
}

impl GroupTable {
    pub fn flat(cells: usize, marks_used: bool) -> Self {
        Self::Flat { cells, is_used: vec![false; if marks_used { cells } else { 0 }] }
    }

    pub fn hashed(layout: &Layout) -> Self {
        use std::hash::BuildHasher;
        let seed = foldhash::fast::RandomState::default().hash_one(0);
        Self::Hashed { table: HashTable::new(), keys: Vec::new(), words: layout.words, seed }
    }

    /// One more than the greatest group number.
    pub fn len(&self) -> usize {
        match self {
            Self::Flat { cells, .. } => *cells,
            Self::Hashed { table, .. } => table.len(),
        }
    }

    pub fn size_bytes(&self) -> usize {
        match self {
            Self::Flat { is_used, .. } => is_used.len(),
            Self::Hashed { table, keys, .. } => table.allocation_size() + keys.capacity() * 8,
        }
    }

    /// The group of each row: never [`Digit::Wide`].
    pub fn assign(&mut self, layout: &Layout, digits: Vec<Digit>, rows: usize) -> Digit {
        match self {
            Self::Flat { is_used, .. } => {
                let cells = layout.pack_cells(digits);
                match &cells {
                    Digit::Constant(cell) => mark(is_used, &[*cell]),
                    Digit::Each(cells) => mark(is_used, cells),
                    Digit::Wide(_) => unreachable!("cells are narrow"),
                }
                cells
            }
            Self::Hashed { .. } if digits.iter().all(|digit| matches!(digit, Digit::Constant(_))) => {
                Digit::Constant(self.assign_keys(&layout.pack_words(digits, 1))[0])
            }
            Self::Hashed { .. } => Digit::Each(self.assign_keys(&layout.pack_words(digits, rows))),
        }
    }

    pub fn assign_keys(&mut self, batch: &[u64]) -> Vec<u32> {
        let (table, keys, words, seed) = match self {
            Self::Hashed { table, keys, words, seed } => (table, keys, *words, *seed),
            Self::Flat { is_used, .. } => {
                let cells: Vec<u32> = batch.iter().map(|&key| key as u32).collect();
                mark(is_used, &cells);
                return cells;
            }
        };
        let group = |key: &[u64]| {
            let hash = key.iter().fold(seed, |hash, word| mix(hash ^ word));
            // `mix` is one to one, so keys of one word are equal if their hashes are.
            let is_key = |&(known, group): &(u64, u32)| {
                known == hash && (words == 1 || keys[group as usize * words..][..words] == *key)
            };
            let next = table.len() as u32;
            match table.entry(hash, is_key, |&(known, _)| known) {
                Entry::Occupied(entry) => entry.get().1,
                Entry::Vacant(entry) => {
                    entry.insert((hash, next));
                    keys.extend_from_slice(key);
                    next
                }
            }
        };
        batch.chunks_exact(words).map(group).collect()
    }

    /// The groups that have rows, if the table knows.
    pub fn groups(&self) -> Option<Vec<u32>> {
        match self {
            Self::Flat { is_used, .. } if is_used.is_empty() => None,
            Self::Flat { is_used, .. } => {
                Some((0..).zip(is_used).filter_map(|(cell, is_used)| is_used.then_some(cell)).collect())
            }
            Self::Hashed { table, .. } => Some((0..table.len() as u32).collect()),
        }
    }

    pub fn keys(&self, groups: &[u32]) -> Vec<u64> {
        match self {
            Self::Flat { .. } => groups.iter().map(|&cell| cell.into()).collect(),
            Self::Hashed { keys, words, .. } => {
                groups.iter().flat_map(|&group| &keys[group as usize * words..][..*words]).copied().collect()
            }
        }
    }
}

fn mark(is_used: &mut [bool], cells: &[u32]) {
    if !is_used.is_empty() {
        cells.iter().for_each(|&cell| is_used[cell as usize] = true);
    }
}

#[inline(always)]
fn mix(value: u64) -> u64 {
    let value = (value ^ (value >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (value ^ (value >> 29)).wrapping_mul(0xbf58_476d_1ce4_e5b9).rotate_left(26)
}
