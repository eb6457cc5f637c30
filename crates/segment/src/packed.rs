//! Packed integers: blocks of 2,048, each stored as distances from its minimum in as few bits as they need.
//!
//! Numbers, dictionary ids, lengths and offsets are all stored this way.

use std::cell::Cell;
use std::ops::{Range, RangeInclusive};

use bytes::Bytes;
use multiversion::multiversion;
use ogham_types::prefetch;

use crate::error::{SegmentError, ensure};
use crate::kernels::{PADDING_BYTES, Simd, code_at, pack, storable_width};

pub const BLOCK_ROWS: usize = 2048;
pub const BLOCK_WORDS: usize = BLOCK_ROWS / 64;
const HEADER_BYTES: usize = 16;
const ENTRY_BYTES: usize = 24;
/// With fewer than one row wanted in this many, reading each alone beats unpacking its block.
const SPARSE_RATIO: usize = 24;

/// One bit for each row of a block.
pub type BlockMask = [u64; BLOCK_WORDS];

/// Which rows to read.
#[derive(Clone, Debug)]
pub enum Rows<'a> {
    Range(Range<usize>),
    /// In ascending order; a row may repeat.
    At(&'a [u32]),
}

impl<'a> Rows<'a> {
    /// Distinct rows in ascending order, as a range if they have no gaps.
    pub fn of(rows: &'a [u32]) -> Self {
        match rows {
            &[first, .., last] if (last - first) as usize + 1 == rows.len() => {
                Self::Range(first as usize..last as usize + 1)
            }
            _ => Self::At(rows),
        }
    }

    pub(crate) fn if_sparse(&self) -> Option<&'a [u32]> {
        match *self {
            Self::At(rows @ [first, .., last]) if rows.len() * SPARSE_RATIO < (last - first) as usize => Some(rows),
            _ => None,
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Range(range) => range.len(),
            Self::At(rows) => rows.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn get(&self, index: usize) -> usize {
        match self {
            Self::Range(range) => range.start + index,
            Self::At(rows) => rows[index] as usize,
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = usize> + Clone {
        (0..self.len()).map(|index| self.get(index))
    }

    /// Turns positions among these rows into the rows.
    pub fn at(&self, mut positions: Vec<u32>) -> Vec<u32> {
        match self {
            Self::Range(range) => positions.iter_mut().for_each(|position| *position += range.start as u32),
            Self::At(rows) => positions.iter_mut().for_each(|position| *position = rows[*position as usize]),
        }
        positions
    }

    /// The number of each block that has any of the rows, with those.
    #[inline(always)]
    pub fn by_block(&self) -> impl Iterator<Item = (usize, Rows<'a>)> + use<'a> {
        let mut rest = self.clone();
        std::iter::from_fn(move || {
            let index = (!rest.is_empty()).then(|| rest.get(0) / BLOCK_ROWS)?;
            let block_end = (index + 1) * BLOCK_ROWS;
            let wanted = match &mut rest {
                Rows::Range(range) => {
                    Rows::Range(std::mem::replace(&mut range.start, block_end)..range.end.min(block_end))
                }
                Rows::At(rows) => Rows::At(rows.split_off(..rows.partition_point(|&row| (row as usize) < block_end))?),
            };
            Some((index, wanted))
        })
    }
}

/// A block's entry in the table: its zone map, and where its codes are.
#[derive(Clone, Copy, Debug)]
pub struct Block {
    pub min: i64,
    pub max: i64,
    offset_words: u32,
    pub width: u8,
    /// For floats and doubles: how the integers stand for them.
    pub scale: u8,
    pub nulls: u16,
}

#[derive(Debug)]
pub struct Packed {
    len: usize,
    /// Every distance is a multiple of this, such as a day for dates, and is stored divided by it.
    step: u64,
    blocks: Vec<Block>,
    codes: Bytes,
}

impl Packed {
    /// `describe` gives the scale and the number of nulls of each block.
    pub(crate) fn encode<T: Copy + Ord + Into<i64>>(values: &[T], describe: impl Fn(usize) -> (u8, u16)) -> Vec<u8> {
        let bounds: Vec<(i64, i64)> = values.chunks(BLOCK_ROWS).map(bounds).collect();
        let step = common_step(values, &bounds);
        let mut out = [(values.len() as u64).to_le_bytes(), step.to_le_bytes()].concat();
        let codes_start = HEADER_BYTES + bounds.len() * ENTRY_BYTES;
        out.resize(codes_start, 0);
        for (index, (block, &(min, max))) in values.chunks(BLOCK_ROWS).zip(&bounds).enumerate() {
            let width = storable_width(64 - (max.abs_diff(min) / step).leading_zeros());
            let offset_words = ((out.len() - codes_start) / 8) as u32;
            let (scale, nulls) = describe(index);
            let fields: [&[u8]; 5] = [
                &min.to_le_bytes(),
                &max.to_le_bytes(),
                &offset_words.to_le_bytes(),
                &[width as u8, scale],
                &nulls.to_le_bytes(),
            ];
            out[HEADER_BYTES + index * ENTRY_BYTES..][..ENTRY_BYTES].copy_from_slice(&fields.concat());
            let distances = block.iter().map(|&value| value.into().wrapping_sub(min) as u64);
            match (width, step) {
                (0, _) => {}
                (_, 1) => pack(distances, width, &mut out),
                _ => pack(distances.map(|distance| distance / step), width, &mut out),
            }
        }
        out.extend([0; PADDING_BYTES]);
        out
    }

    pub(crate) fn encode_plain<T: Copy + Ord + Into<i64>>(values: &[T]) -> Vec<u8> {
        Self::encode(values, |_| (0, 0))
    }

    pub(crate) fn open(bytes: Bytes) -> Result<Self, SegmentError> {
        ensure(bytes.len() >= HEADER_BYTES, "packed integers lack their header")?;
        let (len, step) = (u64::from_le_bytes(field(&bytes, 0)) as usize, u64::from_le_bytes(field(&bytes, 8)));
        let codes_start = HEADER_BYTES + len.div_ceil(BLOCK_ROWS) * ENTRY_BYTES;
        ensure(step > 0 && codes_start <= bytes.len(), "packed integers lack their block table")?;
        let entry = |entry: &[u8]| Block {
            min: i64::from_le_bytes(field(entry, 0)),
            max: i64::from_le_bytes(field(entry, 8)),
            offset_words: u32::from_le_bytes(field(entry, 16)),
            width: entry[20],
            scale: entry[21],
            nulls: u16::from_le_bytes(field(entry, 22)),
        };
        let blocks = bytes[HEADER_BYTES..codes_start].chunks(ENTRY_BYTES).map(entry).collect();
        let packed = Self { len, step, blocks, codes: bytes.slice(codes_start..) };
        for (index, block) in packed.blocks.iter().enumerate() {
            let width = storable_width(64 - (block.max.abs_diff(block.min) / step).leading_zeros());
            let words = block.offset_words as usize + packed.block_len(index).div_ceil(64) * width as usize;
            let fits = words * 8 + PADDING_BYTES <= packed.codes.len();
            ensure(fits && block.min <= block.max && u32::from(block.width) == width, "a block lies outside its part")?;
        }
        Ok(packed)
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn blocks(&self) -> &[Block] {
        &self.blocks
    }

    pub fn block_len(&self, index: usize) -> usize {
        BLOCK_ROWS.min(self.len - index * BLOCK_ROWS)
    }

    pub(crate) fn bounds(&self) -> Option<RangeInclusive<i64>> {
        Some(self.blocks.iter().map(|block| block.min).min()?..=self.blocks.iter().map(|block| block.max).max()?)
    }

    #[inline(always)]
    fn codes_of(&self, block: &Block) -> &[u8] {
        &self.codes[block.offset_words as usize * 8..]
    }

    #[inline(always)]
    pub fn get(&self, row: usize) -> i64 {
        let block = &self.blocks[row / BLOCK_ROWS];
        let code = code_at(self.codes_of(block), block.width.into(), row % BLOCK_ROWS);
        block.min.wrapping_add(code.wrapping_mul(self.step) as i64)
    }

    /// In integers that ascend, the first position whose value is at least `value`.
    pub fn lower_bound(&self, value: i64) -> usize {
        let block = self.blocks.partition_point(|block| block.max < value);
        let (mut low, mut high) = (self.len.min(block * BLOCK_ROWS), self.len.min((block + 1) * BLOCK_ROWS));
        while low < high {
            let middle = low.midpoint(high);
            if self.get(middle) < value { low = middle + 1 } else { high = middle }
        }
        low
    }

    /// Sets the bit of each row of a block whose value lies in `range`. Bits past the block's end may be set too.
    pub fn select(&self, index: usize, range: &RangeInclusive<i64>, mask: &mut BlockMask) {
        let block = &self.blocks[index];
        let (low, high) = (block.min.max(*range.start()), block.max.min(*range.end()));
        if low > high {
            return;
        }
        if (low, high) == (block.min, block.max) {
            return mask.fill(u64::MAX);
        }
        let (low, high) = (low.abs_diff(block.min), high.abs_diff(block.min));
        let codes = if self.step == 1 { low..=high } else { low.div_ceil(self.step)..=high / self.step };
        let (rows, width) = (self.block_len(index), u32::from(block.width));
        if width > 32 {
            for row in 0..rows {
                mask[row / 64] |= u64::from(codes.contains(&code_at(self.codes_of(block), width, row))) << (row % 64);
            }
        } else if !codes.is_empty() {
            let (low, high) = (*codes.start() as u32, *codes.end() as u32);
            Simd::widest().select(self.codes_of(block), width, low, high, &mut mask[..rows.div_ceil(64)]);
        }
    }

    pub fn read_longs(&self, rows: &Rows) -> Vec<i64> {
        read_longs(self, rows)
    }

    /// Reads integers that are known to lie from `base` to `base + u32::MAX`, as distances from it.
    pub fn read_above(&self, base: i64, rows: &Rows) -> Vec<u32> {
        read_above(self, base, rows)
    }

    /// The one reading loop. Callers are compiled for each instruction set, with `decoder` inlined.
    #[inline(always)]
    pub(crate) fn read<T: Copy, D: Fn(i64) -> T>(&self, rows: &Rows, decoder: impl Fn(&Block) -> D) -> Vec<T> {
        let mut out = Vec::with_capacity(rows.len());
        if let Some(rows) = rows.if_sparse() {
            self.for_each_sparse(rows, |block, value| out.push(decoder(block)(value)));
            return out;
        }
        let mut unpacked = Unpacked::take();
        for (block, wanted) in self.by_block(rows) {
            let (decode, min) = (decoder(block), block.min);
            let value = |code: u32| decode(min.wrapping_add(code.into()));
            match (self.unpack(block, &wanted, &mut unpacked), wanted) {
                (_, wanted) if block.width == 0 => out.resize(out.len() + wanted.len(), decode(min)),
                (None, wanted) => {
                    let (codes, width, step) = (self.codes_of(block), block.width.into(), self.step);
                    let value = |row: usize| {
                        decode(min.wrapping_add(code_at(codes, width, row % BLOCK_ROWS).wrapping_mul(step) as i64))
                    };
                    match wanted {
                        Rows::Range(rows) => out.extend(rows.map(value)),
                        Rows::At(rows) => out.extend(rows.iter().map(|&row| value(row as usize))),
                    }
                }
                (Some(codes), Rows::Range(rows)) => {
                    out.extend(codes[rows.start % BLOCK_ROWS..][..rows.len()].iter().map(|&code| value(code)));
                }
                (Some(codes), Rows::At(rows)) => out.extend(picked(codes, rows).iter().map(|&code| value(code))),
            }
        }
        unpacked.put_back();
        out
    }

    /// Hands over the sum of the wanted integers of each block, without decoding them one by one.
    pub(crate) fn sum_by_block(&self, rows: &Rows, mut visit: impl FnMut(&Block, i128)) {
        let mut unpacked = Unpacked::take();
        for (block, wanted) in self.by_block(rows) {
            let of_minimums = i128::from(block.min) * wanted.len() as i128;
            let sum = match self.unpack(block, &wanted, &mut unpacked) {
                _ if block.width == 0 => of_minimums,
                Some(codes) => of_minimums + i128::from(sum_codes(codes, &wanted)),
                None => wanted.iter().map(|row| i128::from(self.get(row))).sum(),
            };
            visit(block, sum);
        }
        unpacked.put_back();
    }

    /// Rows that lie far apart each miss the processor's cache, so they are asked for well ahead.
    #[inline(always)]
    fn for_each_sparse(&self, rows: &[u32], mut visit: impl FnMut(&Block, i64)) {
        const AHEAD: usize = 32;
        let (codes, blocks) = (&self.codes[..], &self.blocks[..]);
        let ask_for = |row: u32| {
            let block = &blocks[row as usize / BLOCK_ROWS];
            prefetch(codes, block.offset_words as usize * 8 + row as usize % BLOCK_ROWS * usize::from(block.width) / 8);
        };
        rows.iter().take(AHEAD).for_each(|&row| ask_for(row));
        for (index, &row) in rows.iter().enumerate() {
            ask_for(*rows.get(index + AHEAD).unwrap_or(&row));
            visit(&blocks[row as usize / BLOCK_ROWS], self.get(row as usize));
        }
    }

    /// Each block that has wanted rows, with those.
    #[inline(always)]
    pub(crate) fn by_block<'a>(&self, rows: &Rows<'a>) -> impl Iterator<Item = (&Block, Rows<'a>)> {
        rows.by_block().map(|(index, wanted)| (&self.blocks[index], wanted))
    }

    /// The block's distances from its minimum, as far as the last wanted row; `None` if SIMD cannot give them.
    #[inline(always)]
    fn unpack<'a>(&self, block: &Block, wanted: &Rows, out: &'a mut Unpacked) -> Option<&'a [u32; BLOCK_ROWS]> {
        if !(1..=32).contains(&block.width) || self.step > 1 {
            return None;
        }
        let groups = wanted.get(wanted.len() - 1) % BLOCK_ROWS / 64 + 1;
        Simd::widest().unpack(self.codes_of(block), block.width.into(), &mut out.0[..groups]);
        out.0.as_flattened().first_chunk()
    }
}

/// Room for one block's codes, aligned for the widest stores. Each thread keeps one, so that it is never cleared.
#[repr(align(64))]
struct Unpacked([[u32; 64]; BLOCK_WORDS]);

thread_local! {
    static UNPACKED: Cell<Option<Box<Unpacked>>> = const { Cell::new(None) };
}

impl Unpacked {
    fn take() -> Box<Self> {
        UNPACKED.take().unwrap_or_else(|| Box::new(Self([[0; 64]; BLOCK_WORDS])))
    }

    fn put_back(self: Box<Self>) {
        UNPACKED.set(Some(self));
    }
}

/// Kept apart from its callers, since plain loads are quicker than the gather instructions that they would get.
#[inline(never)]
fn picked(codes: &[u32; BLOCK_ROWS], rows: &[u32]) -> Vec<u32> {
    rows.iter().map(|&row| codes[row as usize % BLOCK_ROWS]).collect()
}

#[multiversion(targets = "simd")]
fn sum_codes(codes: &[u32; BLOCK_ROWS], rows: &Rows) -> u64 {
    match rows {
        Rows::Range(rows) => codes[rows.start % BLOCK_ROWS..][..rows.len()].iter().map(|&code| u64::from(code)).sum(),
        Rows::At(rows) => picked(codes, rows).iter().map(|&code| u64::from(code)).sum(),
    }
}

#[multiversion(targets = "simd")]
fn read_longs(packed: &Packed, rows: &Rows) -> Vec<i64> {
    packed.read(rows, |_| |value| value)
}

#[multiversion(targets = "simd")]
fn read_above(packed: &Packed, base: i64, rows: &Rows) -> Vec<u32> {
    packed.read(rows, |_| move |value: i64| value.wrapping_sub(base) as u32)
}

#[multiversion(targets = "simd")]
fn bounds<T: Copy + Ord + Into<i64>>(values: &[T]) -> (i64, i64) {
    let (mut min, mut max) = (values[0], values[0]);
    for &value in values {
        min = if value < min { value } else { min };
        max = if value > max { value } else { max };
    }
    (min.into(), max.into())
}

/// The greatest common divisor of the distances, where it saves enough bits to pay for a slower read.
fn common_step<T: Copy + Into<i64>>(values: &[T], bounds: &[(i64, i64)]) -> u64 {
    const SMALLEST_USEFUL: u64 = 1000;
    let mut step = 0;
    for (block, &(min, _)) in values.chunks(BLOCK_ROWS).zip(bounds).filter(|(_, (min, max))| min != max) {
        for &value in block {
            let mut other = value.into().abs_diff(min);
            while other != 0 {
                (step, other) = (other, step % other);
            }
            if (1..SMALLEST_USEFUL).contains(&step) {
                return 1;
            }
        }
    }
    step.max(1)
}

pub(crate) fn field<const N: usize>(bytes: &[u8], offset: usize) -> [u8; N] {
    *bytes[offset..].first_chunk().expect("the length was checked")
}
