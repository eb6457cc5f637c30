//! Hive's `BloomKFilter`, which sets all of a value's bits within one block of eight words.
//!
//! ```text
//! u8 bits for each value | i32 n | n × i64      big-endian
//! ```

use ogham_types::{Error, Result, SketchKind};

use crate::{Item, Sketch, malformed};

const HEADER_BYTES: usize = 5;
const BLOCK_WORDS: usize = 8;
const NULL_HASH: u64 = 2_862_933_555_777_941_757;

pub(crate) struct Bloom(Vec<u8>);

/// Hive's own 64-bit Murmur3, which is not a half of the usual one.
fn hive_hash(bytes: &[u8]) -> u64 {
    let scrambled =
        |word: u64| word.wrapping_mul(0x87c3_7b91_1142_53d5).rotate_left(31).wrapping_mul(0x4cf5_ad43_2745_937f);
    let (words, tail) = bytes.as_chunks();
    let step = |hash: u64, word: &[u8; 8]| {
        (hash ^ scrambled(u64::from_le_bytes(*word))).rotate_left(27).wrapping_mul(5).wrapping_add(0x52dc_e729)
    };
    let tail = tail.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
    let hash = words.iter().fold(104_729, step) ^ scrambled(tail) ^ bytes.len() as u64;
    let hash = [0xff51_afd7_ed55_8ccd, 0xc4ce_b9fe_1a85_ec53]
        .into_iter()
        .fold(hash, |hash, odd| (hash ^ hash >> 33).wrapping_mul(odd));
    hash ^ hash >> 33
}

/// The byte and the mask of each of an item's bits, in a filter that has been checked.
fn bits(filter: &[u8], item: Item) -> impl Iterator<Item = (usize, u8)> + use<> {
    let hash = match item {
        Item::Text(text) => hive_hash(text.as_bytes()),
        Item::Long(value) => hive_hash(&value.to_be_bytes()),
        Item::Float(value) => hive_hash(&value.to_le_bytes()),
        Item::Double(value) => hive_hash(&value.to_be_bytes()),
        _ => NULL_HASH,
    };
    let nth = move |step: i32| {
        let mixed = (hash as i32).wrapping_add(step.wrapping_mul((hash >> 32) as i32));
        (mixed ^ mixed >> 31) as usize
    };
    let block = nth(1) % ((filter.len() - HEADER_BYTES) / 8 / BLOCK_WORDS);
    (2..=i32::from(filter[0]) + 1).map(nth).map(move |mixed| {
        let (word, bit) = (block * BLOCK_WORDS + mixed % BLOCK_WORDS, mixed / BLOCK_WORDS % 64);
        (HEADER_BYTES + word * 8 + 7 - bit / 8, 1 << (bit % 8))
    })
}

fn check(filter: &[u8]) -> Result<()> {
    let words = filter.first_chunk().map(|&[_, a, b, c, d]| u32::from_be_bytes([a, b, c, d]) as usize);
    match words.filter(|words| *words >= BLOCK_WORDS && HEADER_BYTES + words * 8 == filter.len()) {
        Some(_) => Ok(()),
        None => Err(malformed(SketchKind::Bloom, "their length is not the one that they state")),
    }
}

pub fn may_hold(filter: &[u8], item: Item) -> Result<bool> {
    check(filter).map(|()| bits(filter, item).all(|(byte, mask)| filter[byte] & mask != 0))
}

/// A filter that goes on from these bytes.
pub fn resume(filter: &[u8]) -> Result<Box<dyn Sketch>> {
    check(filter).map(|()| Box::new(Bloom(filter.to_vec())) as _)
}

pub(crate) fn set_bits(filter: &[u8]) -> Result<i64> {
    check(filter).map(|()| filter[HEADER_BYTES..].iter().map(|byte| i64::from(byte.count_ones())).sum())
}

impl Bloom {
    /// Sized as Hive does, for one false positive in twenty.
    pub(crate) fn new(entries: u32) -> Self {
        let (entries, ln_2) = (f64::from(entries), std::f64::consts::LN_2);
        let bits = (-entries * f64::from(0.05_f32).ln() / (ln_2 * ln_2)).trunc();
        let words = ((bits as usize).div_ceil(64) + 1).next_multiple_of(BLOCK_WORDS);
        let mut bytes = vec![0; HEADER_BYTES + words * 8];
        bytes[0] = (bits / entries * ln_2).round().max(1.0) as u8;
        bytes[1..HEADER_BYTES].copy_from_slice(&(words as u32).to_be_bytes());
        Self(bytes)
    }
}

impl Sketch for Bloom {
    fn add(&mut self, item: Item) {
        bits(&self.0, item).for_each(|(byte, mask)| self.0[byte] |= mask);
    }

    fn merge(&mut self, other: &[u8]) -> Result<()> {
        check(other)?;
        if other[..HEADER_BYTES] != self.0[..HEADER_BYTES] {
            return Err(Error::invalid(
                "Bloom filters of different sizes cannot be merged; give them one maxNumEntries",
            ));
        }
        self.0.iter_mut().zip(other).for_each(|(byte, other)| *byte |= other);
        Ok(())
    }

    fn to_bytes(&self) -> Vec<u8> {
        self.0.clone()
    }

    fn size_bytes(&self) -> usize {
        size_of::<Self>() + self.0.len()
    }
}
