//! Druid's histogram of equal buckets between two limits.
//!
//! ```text
//! u8 1 | u8 1 for full, 2 for sparse | f64 lower | f64 upper | i32 buckets | u8 outliers      big-endian
//! i64 count | i64 below | i64 above | i64 nulls | f64 greatest | f64 least
//! full: buckets × i64      sparse: i32 n | n × (i32 bucket, i64 count)
//! ```

use std::collections::BTreeMap;

use bytes::{Buf, BufMut};
use ogham_types::number::java_text;
use ogham_types::{Result, SketchKind, Value};

use crate::reading::of_binned;
use crate::{Item, Reading, Recipe, Sketch};

pub(crate) const MAX_BUCKETS: u32 = 1_000_000;

/// What becomes of values outside the limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outliers {
    Ignore,
    Overflow,
    Clip,
}

impl Outliers {
    /// In the order of their numbers in the bytes.
    pub const NAMES: [(&str, Self); 3] = [("ignore", Self::Ignore), ("overflow", Self::Overflow), ("clip", Self::Clip)];
}

pub(crate) struct FixedHistogram {
    limits: [f64; 2],
    buckets: u32,
    outliers: Outliers,
    /// Only the buckets that have values, since at ingestion each row is a histogram.
    counts: BTreeMap<u32, i64>,
    /// Below the lower limit, and from the upper one on.
    beyond: [i64; 2],
    nulls: i64,
    min: f64,
    max: f64,
}

impl FixedHistogram {
    pub fn new(recipe: &Recipe) -> Self {
        Self {
            limits: recipe.limits.get(),
            buckets: recipe.size,
            outliers: recipe.outliers,
            counts: BTreeMap::new(),
            beyond: [0; 2],
            nulls: 0,
            min: f64::INFINITY,
            max: f64::NEG_INFINITY,
        }
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        crate::parse(SketchKind::FixedHistogram, bytes, |bytes| {
            let (form, limits) = (bytes.try_get_u16()?, [bytes.try_get_f64()?, bytes.try_get_f64()?]);
            let (buckets, mode, _) = (bytes.try_get_u32()?, bytes.try_get_u8()?, bytes.try_get_i64()?);
            let (beyond, nulls) = ([bytes.try_get_i64()?, bytes.try_get_i64()?], bytes.try_get_i64()?);
            let (max, min) = (bytes.try_get_f64()?, bytes.try_get_f64()?);
            let mut counts: BTreeMap<u32, i64> = match form {
                0x0101 => (0..buckets)
                    .map(|bucket| bytes.try_get_i64().map(|count| (bucket, count)))
                    .collect::<Result<_, _>>()?,
                0x0102 => (0..bytes.try_get_u32()?)
                    .map(|_| bytes.try_get_u32().and_then(|bucket| Ok((bucket, bytes.try_get_i64()?))))
                    .collect::<Result<_, _>>()?,
                _ => return Ok(None),
            };
            counts.retain(|_, count| *count != 0);
            let is_sound = (1..=MAX_BUCKETS).contains(&buckets)
                && limits[0] < limits[1]
                && counts.iter().all(|(&bucket, &count)| bucket < buckets && count > 0);
            let outliers = Outliers::NAMES.get(usize::from(mode)).filter(|_| is_sound);
            Ok(outliers.map(|&(_, outliers)| Self { limits, buckets, outliers, counts, beyond, nulls, min, max }))
        })
    }

    fn width(&self) -> f64 {
        (self.limits[1] - self.limits[0]) / f64::from(self.buckets)
    }

    fn edge(&self, bucket: u32) -> f64 {
        self.limits[0] + f64::from(bucket) * self.width()
    }

    fn bucket(&self, value: f64) -> u32 {
        (((value - self.limits[0]) / self.width()) as u32).min(self.buckets - 1)
    }

    fn count(&self) -> i64 {
        self.counts.values().fold(0, |sum, &count| sum.saturating_add(count))
    }

    /// Adds values that lie from `min` to `max`.
    fn put(&mut self, bucket: u32, count: i64, [min, max]: [f64; 2]) {
        if count > 0 {
            let own = self.counts.entry(bucket).or_default();
            (*own, self.min, self.max) = (own.saturating_add(count), self.min.min(min), self.max.max(max));
        }
    }

    /// `side` is 0 below the limits, and 1 above.
    fn put_outliers(&mut self, side: usize, count: i64) {
        match self.outliers {
            Outliers::Ignore => {}
            Outliers::Overflow => self.beyond[side] = self.beyond[side].saturating_add(count),
            Outliers::Clip => self.put(self.bucket(self.limits[side]), count, [self.limits[side]; 2]),
        }
    }

    /// Adds values that are taken to lie evenly from `start` to `end`. Rounding the running total loses none.
    fn spread(&mut self, count: i64, [start, end]: [f64; 2]) {
        let below = |edge: f64| (count as f64 * ((edge - start) / (end - start)).clamp(0.0, 1.0)).round() as i64;
        self.put_outliers(0, below(self.limits[0]));
        self.put_outliers(1, count - below(self.limits[1]));
        for bucket in self.bucket(start)..=self.bucket(end) {
            let (low, high) = (self.edge(bucket), self.edge(bucket + 1));
            self.put(bucket, below(high) - below(low), [low.max(start), high.min(end)]);
        }
    }

    fn quantile(&self, share: f64) -> f32 {
        let (wanted, mut before) = (f64::from(share as f32) * self.count() as f64, 0.0);
        for (&bucket, &count) in &self.counts {
            if before + count as f64 >= wanted {
                return (self.edge(bucket) + self.width() * (wanted - before) / count as f64) as f32;
            }
            before += count as f64;
        }
        0.0
    }

    fn each_count(&self) -> impl Iterator<Item = i64> {
        (0..self.buckets).map(|bucket| self.counts.get(&bucket).copied().unwrap_or(0))
    }
}

impl Sketch for FixedHistogram {
    fn add(&mut self, item: Item) {
        match item.number() {
            None => self.nulls += 1,
            Some(value) if value < self.limits[0] => self.put_outliers(0, 1),
            Some(value) if value >= self.limits[1] => self.put_outliers(1, 1),
            Some(value) => self.put(self.bucket(value), 1, [value; 2]),
        }
    }

    fn merge(&mut self, bytes: &[u8]) -> Result<()> {
        let other = Self::parse(bytes)?;
        self.nulls = self.nulls.saturating_add(other.nulls);
        (0..2).for_each(|side| self.put_outliers(side, other.beyond[side]));
        for (&bucket, &count) in &other.counts {
            if (self.limits, self.buckets) == (other.limits, other.buckets) {
                self.put(bucket, count, [other.min, other.max]);
            } else {
                self.spread(count, [other.edge(bucket), other.edge(bucket + 1)]);
            }
        }
        Ok(())
    }

    fn to_bytes(&self) -> Vec<u8> {
        let is_sparse = self.counts.len() < self.buckets as usize / 2;
        let mut bytes = vec![1, 1 + u8::from(is_sparse)];
        self.limits.into_iter().for_each(|limit| bytes.put_f64(limit));
        bytes.put_u32(self.buckets);
        bytes.put_u8(self.outliers as u8);
        [self.count(), self.beyond[0], self.beyond[1], self.nulls].into_iter().for_each(|count| bytes.put_i64(count));
        [self.max, self.min].into_iter().for_each(|end| bytes.put_f64(end));
        if is_sparse {
            bytes.put_u32(self.counts.len() as u32);
            for (&bucket, &count) in &self.counts {
                bytes.put_u32(bucket);
                bytes.put_i64(count);
            }
        } else {
            self.each_count().for_each(|count| bytes.put_i64(count));
        }
        bytes
    }

    fn size_bytes(&self) -> usize {
        size_of::<Self>() + 200 + self.counts.len() * 24
    }
}

pub(crate) fn read(reading: &Reading, bytes: &[u8]) -> Result<Value> {
    let histogram = FixedHistogram::parse(bytes)?;
    let FixedHistogram { limits: [lower, upper], buckets, beyond: [below, above], nulls, min, max, .. } = histogram;
    if !matches!(reading, Reading::Summary) {
        return Ok(of_binned(reading, histogram.count(), [min, max], |share| histogram.quantile(share)));
    }
    // Druid gives this text, though its manual speaks of JSON.
    let [lower, upper, min, max] = [lower, upper, min, max].map(java_text);
    let (counts, mode) = (histogram.each_count().collect::<Vec<_>>(), Outliers::NAMES[histogram.outliers as usize].0);
    Ok(format!(
        "{{lowerLimit={lower}, upperLimit={upper}, numBuckets={buckets}, upperOutlierCount={above}, \
         lowerOutlierCount={below}, missingValueCount={nulls}, histogram={counts:?}, outlierHandlingMode={mode}, \
         count={}, max={max}, min={min}}}",
        histogram.count()
    )
    .into())
}
