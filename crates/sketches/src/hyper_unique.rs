//! Druid's own HyperLogLog, in its version 1 bytes: 2,048 registers of four bits above a common offset.
//!
//! ```text
//! version 1 | offset | registers above the offset (u16) | overflow value | overflow register (u16) | payload
//! ```
//! The payload is 1,024 bytes, with the even register in the upper half of each. A sketch with few registers in use
//! has triples instead: a byte's position in the dense form (u16) and the byte. Integers are big-endian.

use murmur3::murmur3_x64_128_of_slice;
use ogham_types::{Result, SketchKind};

use crate::{Encoding, Item, Sketch};

const REGISTERS: usize = 2048;
const HEADER_BYTES: usize = 7;
const DENSE_BYTES: usize = HEADER_BYTES + REGISTERS / 2;
const SPARSE_LIMIT: usize = 128;
const NIBBLE_MAX: u8 = 15;

pub(crate) struct HyperUnique {
    /// Druid's `cardinality` hashes strings as UTF-16, and its ingestion as UTF-8.
    encoding: Encoding,
    registers: Registers,
}

enum Registers {
    /// Registers and their ranks, in order of register.
    Sparse(Vec<(u16, u8)>),
    Dense(Box<[u8; REGISTERS]>),
}

/// A rank above the 16 bits of a register. Druid takes that from the hash's last two bytes, and the rank from its first
/// eight.
pub(crate) fn hash(item: Item, encoding: Encoding) -> Option<u32> {
    let hash = item.with_bytes(encoding, |bytes| murmur3_x64_128_of_slice(bytes, 0))?;
    let register = ((hash >> 112) as u16).swap_bytes() % REGISTERS as u16;
    Some(((hash as u64).trailing_zeros() + 1).min(64) << 16 | u32::from(register))
}

impl Registers {
    const EMPTY: Self = Self::Sparse(Vec::new());

    #[inline]
    fn raise(&mut self, register: u16, rank: u8) {
        match self {
            _ if rank == 0 => {}
            Self::Dense(ranks) => ranks[usize::from(register)] = ranks[usize::from(register)].max(rank),
            Self::Sparse(entries) => match entries.binary_search_by_key(&register, |entry| entry.0) {
                Ok(index) => entries[index].1 = entries[index].1.max(rank),
                Err(index) if entries.len() + 1 < SPARSE_LIMIT => entries.insert(index, (register, rank)),
                Err(_) => {
                    let mut ranks = Box::new([0; REGISTERS]);
                    entries
                        .iter()
                        .chain([&(register, rank)])
                        .for_each(|&(register, rank)| ranks[usize::from(register)] = rank);
                    *self = Self::Dense(ranks);
                }
            },
        }
    }

    fn merge_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        let malformed = || crate::malformed(SketchKind::HyperUnique, "its header or a position is wrong");
        let Some((&[1, offset, _, _, overflow, high, low], payload)) = bytes.split_first_chunk() else {
            return Err(malformed());
        };
        let mut raise_pair = |position: usize, byte: u8| {
            self.raise(position as u16 * 2, offset.saturating_add(byte >> 4));
            self.raise(position as u16 * 2 + 1, offset.saturating_add(byte & NIBBLE_MAX));
        };
        if bytes.len() == DENSE_BYTES {
            payload.iter().enumerate().for_each(|(position, &byte)| raise_pair(position, byte));
        } else {
            for &[high, low, byte] in payload.as_chunks().0.iter().filter(|triple| triple[2] != 0) {
                let position = usize::from(u16::from_be_bytes([high, low])).wrapping_sub(HEADER_BYTES);
                raise_pair(Some(position).filter(|&position| position < REGISTERS / 2).ok_or_else(malformed)?, byte);
            }
        }
        self.raise(u16::from_be_bytes([high, low]) % REGISTERS as u16, overflow);
        Ok(())
    }

    fn entries(&self) -> Vec<(u16, u8)> {
        match self {
            Self::Sparse(entries) => entries.clone(),
            Self::Dense(ranks) => (0..).zip(**ranks).filter(|&(_, rank)| rank > 0).collect(),
        }
    }

    fn to_bytes(&self) -> Vec<u8> {
        let entries = self.entries();
        let offset = entries.iter().map(|entry| entry.1).min().filter(|_| entries.len() == REGISTERS).unwrap_or(0);
        let overflow =
            entries.iter().copied().filter(|entry| entry.1 - offset > NIBBLE_MAX).max_by_key(|entry| entry.1);
        let (overflow_register, overflow_rank) = overflow.unwrap_or_default();
        let in_use = entries.iter().filter(|entry| entry.1 > offset).count();
        let mut bytes = vec![1, offset];
        bytes.extend(
            (in_use as u16).to_be_bytes().into_iter().chain([overflow_rank]).chain(overflow_register.to_be_bytes()),
        );
        let is_sparse = matches!(self, Self::Sparse(_));
        if !is_sparse {
            bytes.resize(DENSE_BYTES, 0);
        }
        for pair in entries.chunk_by(|a, b| a.0 / 2 == b.0 / 2) {
            let position = pair[0].0 / 2 + HEADER_BYTES as u16;
            let byte =
                pair.iter().map(|&(register, rank)| (rank - offset).min(NIBBLE_MAX) << (4 - register % 2 * 4)).sum();
            if is_sparse {
                bytes.extend(position.to_be_bytes().into_iter().chain([byte]))
            } else {
                bytes[usize::from(position)] = byte
            }
        }
        // Druid gives a sparse sketch a triple for each register, and leaves the spare ones zero.
        bytes.resize(bytes.len().max(if is_sparse { HEADER_BYTES + in_use * 3 } else { 0 }), 0);
        bytes
    }

    fn estimate(&self) -> f64 {
        let (entries, registers) = (self.entries(), REGISTERS as f64);
        let zeros = registers - entries.len() as f64;
        let sum = zeros + entries.iter().map(|entry| 0.5_f64.powi(entry.1.into())).sum::<f64>();
        let raw = 0.7213 / (1.0 + 1.079 / registers) * registers * registers / sum;
        if raw <= 2.5 * registers && zeros > 0.0 { registers * (registers / zeros).ln() } else { raw }
    }

    fn size_bytes(&self) -> usize {
        if let Self::Sparse(entries) = self { entries.capacity() * 4 } else { REGISTERS }
    }
}

pub(crate) fn estimate(bytes: &[u8]) -> Result<f64> {
    let mut registers = Registers::EMPTY;
    registers.merge_bytes(bytes).map(|()| registers.estimate())
}

impl HyperUnique {
    pub fn new(encoding: Encoding) -> Self {
        Self { encoding, registers: Registers::EMPTY }
    }
}

impl Sketch for HyperUnique {
    #[inline]
    fn add(&mut self, item: Item) {
        if let Some(hash) = if let Item::Hash(hash) = item { Some(hash) } else { hash(item, self.encoding) } {
            self.registers.raise(hash as u16, (hash >> 16) as u8);
        }
    }

    fn merge(&mut self, bytes: &[u8]) -> Result<()> {
        self.registers.merge_bytes(bytes)
    }

    fn to_bytes(&self) -> Vec<u8> {
        self.registers.to_bytes()
    }

    fn size_bytes(&self) -> usize {
        size_of::<Self>() + self.registers.size_bytes()
    }
}
