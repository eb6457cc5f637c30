//! The variance, from a running mean and sum of squared distances, which keeps its precision for large values.

use bytes::{Buf, BufMut};
use ogham_types::{Result, SketchKind, Value};

use crate::{Item, Reading, Sketch};

#[derive(Clone, Copy, Default)]
pub struct Moments {
    pub(crate) count: f64,
    pub(crate) mean: f64,
    pub(crate) squares: f64,
}

impl Moments {
    pub fn of(value: f64) -> Self {
        Self { count: 1.0, mean: value, squares: 0.0 }
    }

    #[inline]
    pub fn include(&mut self, other: Self) {
        if other.count > 0.0 {
            let (distance, share) = (other.mean - self.mean, other.count / (self.count + other.count));
            self.squares += other.squares + distance * distance * self.count * share;
            self.mean += distance * share;
            self.count += other.count;
        }
    }

    /// As in Druid, a sample of one value has a variance of 0.
    pub(crate) fn variance(&self, is_of_sample: bool) -> Option<f64> {
        (self.count > 0.0).then(|| self.squares / (self.count - f64::from(is_of_sample)).max(1.0))
    }
}

/// Its bytes are the count, the sum and the squares, big-endian.
impl Sketch for Moments {
    fn add(&mut self, item: Item) {
        item.number().into_iter().for_each(|value| self.include(Self::of(value)));
    }

    fn merge(&mut self, bytes: &[u8]) -> Result<()> {
        self.include(crate::parse(SketchKind::Variance, bytes, |bytes| {
            let (count, sum, squares) = (bytes.try_get_i64()? as f64, bytes.try_get_f64()?, bytes.try_get_f64()?);
            Ok((count >= 0.0).then_some(Self { count, mean: sum / count, squares }))
        })?);
        Ok(())
    }

    fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(24);
        bytes.put_i64(self.count as i64);
        bytes.put_f64(self.mean * self.count);
        bytes.put_f64(self.squares);
        bytes
    }

    fn size_bytes(&self) -> usize {
        size_of::<Self>()
    }
}

pub(crate) fn read(reading: &Reading, bytes: &[u8]) -> Result<Value> {
    let mut moments = Moments::default();
    moments.merge(bytes)?;
    Ok(moments.variance(matches!(reading, Reading::Variance { is_of_sample: true })).into())
}
