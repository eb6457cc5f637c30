//! Long, float and double columns.
//!
//! A block of floats or doubles is stored as integers in the same order: decimals with their point moved, where
//! that is exact for the whole block, or else the bits. So zone maps and range filters work on all three types.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float32Array, Float64Array, Int64Array};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::datatypes::{DataType, Float32Type, Float64Type, Int64Type};
use bytes::Bytes;
use multiversion::multiversion;
use ogham_types::Type;
use ogham_types::number::{flip_negatives, from_order_key, order_key, sortable_bits};

use crate::error::{SegmentError, ensure};
use crate::packed::{BLOCK_ROWS, BLOCK_WORDS, Block, BlockMask, Packed, Rows};

const POWERS_OF_TEN: [f64; 16] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15];
const DOUBLE_BITS: u8 = 255;
const FLOAT_BITS: u8 = 254;

#[derive(Debug)]
pub struct Numbers {
    ty: Type,
    values: Packed,
    validity: Option<NullBuffer>,
    bounds: Option<RangeInclusive<i64>>,
}

impl Numbers {
    /// Returns the values, and the validity bitmap if any is null.
    pub(crate) fn encode(array: &dyn Array) -> (Vec<u8>, Option<Vec<u8>>) {
        let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
        let (integers, scales) = match array.data_type() {
            DataType::Float32 => {
                let floats = without_nulls(array.as_primitive::<Float32Type>().values(), nulls);
                to_integers(&floats.into_iter().map(f64::from).collect::<Vec<_>>(), FLOAT_BITS)
            }
            DataType::Float64 => {
                to_integers(&without_nulls(array.as_primitive::<Float64Type>().values(), nulls), DOUBLE_BITS)
            }
            _ => (without_nulls(array.as_primitive::<Int64Type>().values(), nulls), Vec::new()),
        };
        let values = Packed::encode(&integers, |block| {
            let start = block * BLOCK_ROWS;
            let nulls = nulls.map_or(0, |nulls| nulls.slice(start, BLOCK_ROWS.min(array.len() - start)).null_count());
            (scales.get(block).copied().unwrap_or(0), nulls as u16)
        });
        let validity = nulls.map(|nulls| {
            let mut bitmap: Vec<u8> = nulls.inner().bit_chunks().iter_padded().flat_map(u64::to_le_bytes).collect();
            bitmap.resize(array.len().next_multiple_of(BLOCK_ROWS) / 8, 0);
            bitmap
        });
        (values, validity)
    }

    pub(crate) fn open(ty: Type, rows: usize, values: Bytes, validity: Option<Bytes>) -> Result<Self, SegmentError> {
        let values = Packed::open(values)?;
        let is_known = |block: &Block| usize::from(block.scale) < POWERS_OF_TEN.len() || block.scale >= FLOAT_BITS;
        ensure(
            values.len() == rows && values.blocks().iter().all(is_known),
            "a column of numbers has the wrong shape",
        )?;
        let covers = |bitmap: &Bytes| bitmap.len() * 8 == rows.next_multiple_of(BLOCK_ROWS);
        ensure(validity.as_ref().is_none_or(covers), "a validity bitmap has the wrong length")?;
        let validity = validity.map(|bitmap| NullBuffer::new(BooleanBuffer::new(Buffer::from(bitmap), 0, rows)));
        Ok(Self { ty, bounds: values.bounds(), values, validity })
    }

    pub fn ty(&self) -> Type {
        self.ty
    }

    /// The stored integers, which are the values of a long column. A null row repeats a neighbour.
    pub fn packed(&self) -> &Packed {
        &self.values
    }

    /// A range that holds every stored integer.
    pub fn bounds(&self) -> Option<RangeInclusive<i64>> {
        self.bounds.clone()
    }

    pub fn has_nulls(&self) -> bool {
        self.validity.is_some()
    }

    /// The rows of a block that are not null; `None` if that is all of them.
    pub fn valid_rows(&self, block: usize) -> Option<BlockMask> {
        let bitmap = self.validity.as_ref().filter(|_| self.values.blocks()[block].nulls > 0)?.validity();
        let words = bitmap[block * BLOCK_WORDS * 8..].as_chunks::<8>().0;
        Some(std::array::from_fn(|word| u64::from_le_bytes(words[word])))
    }

    pub fn nulls(&self, rows: &Rows) -> Option<NullBuffer> {
        let validity = self.validity.as_ref()?;
        let nulls = match rows {
            Rows::Range(range) => validity.slice(range.start, range.len()),
            Rows::At(rows) => {
                let bitmap = validity.validity();
                let bit = |row: u32| bitmap[row as usize / 8] >> (row % 8) & 1;
                let byte = |rows: &[u32]| rows.iter().rfold(0, |byte, &row| byte << 1 | bit(row));
                let (whole, rest) = rows.as_chunks::<8>();
                BooleanBuffer::new(
                    whole.iter().map(|rows| byte(rows)).chain([byte(rest)]).collect::<Vec<u8>>().into(),
                    0,
                    rows.len(),
                )
                .into()
            }
        };
        (nulls.null_count() > 0).then_some(nulls)
    }

    pub fn read(&self, rows: &Rows) -> ArrayRef {
        let nulls = self.nulls(rows);
        match self.ty {
            Type::Double => Arc::new(Float64Array::new(read_doubles(&self.values, rows).into(), nulls)),
            Type::Float => {
                let floats = read_doubles(&self.values, rows).into_iter().map(|value| value as f32).collect();
                Arc::new(Float32Array::new(floats, nulls))
            }
            _ => Arc::new(Int64Array::new(self.values.read_longs(rows).into(), nulls)),
        }
    }

    /// The sum of some rows, as a column of one row, where adding their stored integers is the quicker way to it.
    pub fn sum(&self, rows: &Rows) -> Option<ArrayRef> {
        let is_integral = |block: &Block| block.nulls == 0 && usize::from(block.scale) < POWERS_OF_TEN.len();
        if self.ty == Type::Float
            || rows.if_sparse().is_some()
            || !self.values.by_block(rows).all(|(block, _)| is_integral(block))
        {
            return None;
        }
        if self.ty == Type::Long {
            let mut total = 0;
            self.values.sum_by_block(rows, |_, sum| total += sum);
            return Some(Arc::new(Int64Array::from_value(total.try_into().ok()?, 1)));
        }
        let mut total = 0.0;
        self.values.sum_by_block(rows, |block, sum| total += sum as f64 / POWERS_OF_TEN[usize::from(block.scale)]);
        Some(Arc::new(Float64Array::from_value(total, 1)))
    }

    /// The least and greatest of the rows, if they are one whole block, whose entry has them.
    pub fn extremes(&self, rows: &Rows) -> Option<ArrayRef> {
        let Rows::Range(range) = rows else { return None };
        let block = &self.values.blocks()[range.start / BLOCK_ROWS];
        if !range.start.is_multiple_of(BLOCK_ROWS)
            || range.len() != BLOCK_ROWS
            || usize::from(block.nulls) == BLOCK_ROWS
        {
            return None;
        }
        let reals = [block.min, block.max].map(|integer| from_integer(integer, block.scale));
        Some(match self.ty {
            Type::Double => Arc::new(Float64Array::from_iter_values(reals)),
            Type::Float => Arc::new(Float32Array::from_iter_values(reals.map(|real| real as f32))),
            _ => Arc::new(Int64Array::from_iter_values([block.min, block.max])),
        })
    }

    /// In float or double blocks of this scale, the stored integers whose values have an [`order_key`] in `keys`.
    pub fn integers_for(&self, scale: u8, keys: &RangeInclusive<i64>) -> RangeInclusive<i64> {
        let domain = match scale {
            DOUBLE_BITS => order_key(f64::NEG_INFINITY)..=order_key(f64::NAN),
            FLOAT_BITS => float_bits(f32::NEG_INFINITY)..=float_bits(f32::NAN),
            _ => -MAX_DECIMAL..=MAX_DECIMAL,
        };
        let key = |integer| order_key(narrow(from_integer(integer, scale), self.ty == Type::Float));
        let first_where = |holds: &dyn Fn(i64) -> bool| {
            let (mut low, mut high) = (*domain.start(), domain.end() + 1);
            while low < high {
                let middle = low + (high.abs_diff(low) / 2) as i64;
                if holds(key(middle)) { high = middle } else { low = middle + 1 }
            }
            low
        };
        first_where(&|key| key >= *keys.start())..=first_where(&|key| key > *keys.end()) - 1
    }
}

const MAX_DECIMAL: i64 = 1 << 52;

fn float_bits(value: f32) -> i64 {
    flip_negatives((if value.is_nan() { f32::NAN } else { value }.to_bits() as i32).into(), i32::MAX.into())
}

#[inline(always)]
fn from_integer(integer: i64, scale: u8) -> f64 {
    match scale {
        DOUBLE_BITS => from_order_key(integer),
        FLOAT_BITS => f32::from_bits(flip_negatives(integer, i32::MAX.into()) as u32).into(),
        _ => integer as f64 / POWERS_OF_TEN[usize::from(scale) % POWERS_OF_TEN.len()],
    }
}

#[inline(always)]
fn narrow(value: f64, is_float: bool) -> f64 {
    if is_float { (value as f32).into() } else { value }
}

#[multiversion(targets = "simd")]
fn read_doubles(packed: &Packed, rows: &Rows) -> Vec<f64> {
    packed.read(rows, |block| {
        let scale = block.scale;
        move |integer| from_integer(integer, scale)
    })
}

/// Returns the integers, and the scale of each block. `bits_scale` says whether the values are floats or doubles.
#[multiversion(targets = "simd")]
fn to_integers(values: &[f64], bits_scale: u8) -> (Vec<i64>, Vec<u8>) {
    let is_float = bits_scale == FLOAT_BITS;
    // A float has under ten digits, so longer decimals would take more room than its bits.
    let limit = if is_float { f64::from(i32::MAX) } else { MAX_DECIMAL as f64 };
    let to_decimal = |value: f64, scale: u8| (value * POWERS_OF_TEN[usize::from(scale)]).round_ties_even();
    let is_exact = |value: f64, scale: u8| {
        let decimal = to_decimal(value, scale);
        decimal.abs() < limit && narrow(from_integer(decimal as i64, scale), is_float).to_bits() == value.to_bits()
    };
    let (mut integers, mut scales) = (Vec::with_capacity(values.len()), Vec::new());
    for block in values.chunks(BLOCK_ROWS) {
        let scale = (0..POWERS_OF_TEN.len() as u8).find(|&scale| block.iter().all(|&value| is_exact(value, scale)));
        match scale {
            Some(scale) => integers.extend(block.iter().map(|&value| to_decimal(value, scale) as i64)),
            None if is_float => integers.extend(block.iter().map(|&value| float_bits(value as f32))),
            None => integers.extend(block.iter().map(|&value| sortable_bits(value))),
        }
        scales.push(scale.unwrap_or(bits_scale));
    }
    (integers, scales)
}

/// Gives each null row the value of another row of its block, so that it widens neither codes nor zone maps.
fn without_nulls<T: Copy + Default>(values: &[T], nulls: Option<&NullBuffer>) -> Vec<T> {
    let mut filled = values.to_vec();
    let Some(nulls) = nulls else { return filled };
    let mut filler = nulls.valid_indices().next().map_or_else(T::default, |row| values[row]);
    for (index, block) in filled.chunks_mut(BLOCK_ROWS).enumerate() {
        let nulls = nulls.slice(index * BLOCK_ROWS, block.len());
        filler = nulls.valid_indices().next().map_or(filler, |row| block[row]);
        for (value, is_valid) in block.iter_mut().zip(&nulls) {
            *value = if is_valid { *value } else { filler };
        }
    }
    filled
}
