//! `+ - * / %`. Longs never wrap round, and doubles follow IEEE 754.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, Int64Array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use multiversion::multiversion;
use ogham_types::{Error, Result};

use crate::evaluate::Operand;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Arithmetic {
    pub fn symbol(self) -> &'static str {
        ["+", "-", "*", "/", "%"][self as usize]
    }

    pub(crate) fn apply(self, left: &Operand, right: &Operand, rows: usize) -> Result<ArrayRef> {
        let nulls = NullBuffer::union(left.array.nulls(), right.array.nulls());
        if *left.array.data_type() == DataType::Float64 {
            let [a, b] = [left, right].map(|side| side.array.as_primitive::<Float64Type>().values());
            return Ok(Arc::new(Float64Array::new(doubles(self, a, b).into(), nulls)));
        }
        let [a, b] = [left, right].map(|side| side.array.as_primitive::<Int64Type>().values());
        let values = match small_longs(self, a, b) {
            Some(values) => values,
            None => {
                let at = |side: &[i64], row: usize| side[row.min(side.len() - 1)];
                let is_null = |row| nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
                let value = |row| if is_null(row) { Ok(0) } else { self.checked(at(a, row), at(b, row)) };
                (0..rows).map(value).collect::<Result<_>>()?
            }
        };
        Ok(Arc::new(Int64Array::new(values.into(), nulls)))
    }

    #[inline]
    fn checked(self, a: i64, b: i64) -> Result<i64> {
        let result = match self {
            Self::Add => a.checked_add(b),
            Self::Subtract => a.checked_sub(b),
            Self::Multiply => a.checked_mul(b),
            Self::Divide | Self::Remainder if b == 0 => {
                return Err(Error::invalid(format!(
                    "{a} {} 0 divides by zero; use SAFE_DIVIDE or NULLIF",
                    self.symbol()
                )));
            }
            Self::Divide => a.checked_div(b),
            Self::Remainder => Some(a.wrapping_rem(b)),
        };
        result.ok_or_else(|| Error::overflow(&format!("{a} {} {b}", self.symbol())))
    }
}

/// A side with one value stands for every row.
#[inline(always)]
pub(crate) fn zip_with<T: Copy, R>(left: &[T], right: &[T], apply: impl Fn(T, T) -> R) -> Vec<R> {
    let mut out = Vec::with_capacity(left.len().max(right.len()));
    match (left, right) {
        (_, &[b]) => out.extend(left.iter().map(|&a| apply(a, b))),
        (&[a], _) => out.extend(right.iter().map(|&b| apply(a, b))),
        _ => out.extend(left.iter().zip(right).map(|(&a, &b)| apply(a, b))),
    }
    out
}

#[multiversion(targets = "simd")]
fn doubles(operator: Arithmetic, left: &[f64], right: &[f64]) -> Vec<f64> {
    match operator {
        Arithmetic::Add => zip_with(left, right, |a, b| a + b),
        Arithmetic::Subtract => zip_with(left, right, |a, b| a - b),
        Arithmetic::Multiply => zip_with(left, right, |a, b| a * b),
        Arithmetic::Divide => zip_with(left, right, |a, b| a / b),
        Arithmetic::Remainder => zip_with(left, right, |a, b| a % b),
    }
}

/// Skips the check of each row where the operands are too small to overflow.
#[multiversion(targets = "simd")]
fn small_longs(operator: Arithmetic, left: &[i64], right: &[i64]) -> Option<Vec<i64>> {
    let (a, b) = (magnitude_bits(left), magnitude_bits(right));
    match operator {
        Arithmetic::Add if a.max(b) < 62 => Some(zip_with(left, right, i64::wrapping_add)),
        Arithmetic::Subtract if a.max(b) < 62 => Some(zip_with(left, right, i64::wrapping_sub)),
        Arithmetic::Multiply if a + b < 63 => Some(zip_with(left, right, i64::wrapping_mul)),
        // Doubles divide such longs exactly, and many at a time.
        Arithmetic::Divide if a.max(b) < 51 && !right.contains(&0) => Some(zip_with(left, right, quotient)),
        Arithmetic::Remainder if a.max(b) < 51 && !right.contains(&0) => {
            Some(zip_with(left, right, |a, b| a - quotient(a, b) * b))
        }
        _ => None,
    }
}

#[inline(always)]
fn quotient(a: i64, b: i64) -> i64 {
    truncate_small(a as f64 / b as f64)
}

/// Drops the fraction of a double that is nearer to zero than 2^51, without the checks of a cast.
#[inline(always)]
pub(crate) fn truncate_small(value: f64) -> i64 {
    // Adding this leaves a whole number in the low bits.
    const SHIFTER: f64 = (3_i64 << 51) as f64;
    (value.trunc() + SHIFTER).to_bits() as i64 - SHIFTER.to_bits() as i64
}

/// No value is further from zero than two to this power.
#[inline(always)]
pub(crate) fn magnitude_bits(values: &[i64]) -> u32 {
    64 - values.iter().fold(0, |bits, &value| bits | (value ^ (value >> 63))).leading_zeros()
}
