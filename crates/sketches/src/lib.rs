//! Sketches and histograms. Their bytes are those of Druid and of DataSketches, so they can be loaded and exported.
//!
//! ```text
//! Recipe ─ Sketch (add items, merge bytes) ─ bytes ─ Reading ─ Value
//! ```

pub mod bloom;
mod fixed_histogram;
mod histogram;
mod hll;
mod hyper_unique;
mod quantiles;
mod reading;
mod recipe;
mod sets;
mod t_digest;
mod tally;
#[cfg(test)]
mod tests;
mod theta;
pub mod tuple;
pub mod variance;

use ogham_types::{Error, Result, SketchKind};

pub use fixed_histogram::Outliers;
pub use reading::{Breaks, Reading};
pub use recipe::{Encoding, HllType, Recipe};
pub use sets::SetOperation;

/// What a sketch is given for a row. Each ignores the items that mean nothing to it.
#[derive(Clone, Copy, Debug)]
pub enum Item<'a> {
    Null,
    Long(i64),
    Float(f32),
    Double(f64),
    Text(&'a str),
    /// What [`Recipe::hasher`] made of a text.
    Hash(u32),
    /// A key, and the values that add up under it.
    Tuple(&'a str, &'a [f64]),
}

pub trait Sketch: Send + Sync {
    fn add(&mut self, item: Item);
    /// Adds a sketch of the same kind.
    fn merge(&mut self, bytes: &[u8]) -> Result<()>;
    fn to_bytes(&self) -> Vec<u8>;
    fn size_bytes(&self) -> usize;

    /// One call for many rows, so that [`Self::add`] is inlined.
    fn add_hashes(&mut self, hashes: &[i64]) {
        hashes.iter().for_each(|&hash| self.add(Item::Hash(hash as u32)));
    }

    fn add_doubles(&mut self, values: &[f64]) {
        values.iter().for_each(|&value| self.add(Item::Double(value)));
    }
}

impl Item<'_> {
    #[inline(always)]
    fn number(self) -> Option<f64> {
        match self {
            Self::Long(value) => Some(value as f64),
            Self::Float(value) => Some(value.into()),
            Self::Double(value) => Some(value),
            _ => None,
        }
        .filter(|value| !value.is_nan())
    }

    /// Hands over the bytes that Java hashes for a text or a number. A float is widened first.
    #[inline]
    fn with_bytes<T>(self, encoding: Encoding, visit: impl FnOnce(&[u8]) -> T) -> Option<T> {
        Some(match self {
            Self::Text(text) if encoding == Encoding::Utf8 => visit(text.as_bytes()),
            Self::Text(text) if text.len() <= 64 && text.is_ascii() => {
                let mut units = [[0; 2]; 64];
                units.iter_mut().zip(text.bytes()).for_each(|(unit, byte)| unit[0] = byte);
                visit(units[..text.len()].as_flattened())
            }
            Self::Text(text) => visit(&text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()),
            Self::Long(value) => visit(&value.to_le_bytes()),
            // Both zeros are one value, as are all NaNs.
            Self::Float(_) | Self::Double(_) => visit(&(self.number().unwrap_or(f64::NAN) + 0.0).to_le_bytes()),
            Self::Null | Self::Hash(_) | Self::Tuple(..) => return None,
        })
    }
}

fn malformed(kind: SketchKind, cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the bytes are no {} in its compact form: {cause}", kind.name()))
}

/// Reads bytes that must all be used.
fn parse<T>(
    kind: SketchKind,
    mut bytes: &[u8],
    read: impl FnOnce(&mut &[u8]) -> Result<Option<T>, bytes::TryGetError>,
) -> Result<T> {
    let value = read(&mut bytes).map_err(|_| malformed(kind, "they are cut short"))?;
    value.filter(|_| bytes.is_empty()).ok_or_else(|| malformed(kind, "a field has an impossible value"))
}
