//! Feeding a sketch of a distribution. Small whole numbers, such as latencies, are counted first, which is many times
//! quicker than the sorting that the sketch would do, and loses nothing.

use ogham_types::Result;

use crate::{Item, Sketch};

/// A sketch with fewer values than this is not worth its counters.
const MIN_VALUES: usize = 512;
const MAX_COUNTERS: usize = 1 << 16;

pub(crate) trait Distribution: Clone + Send + Sync {
    fn new(size: u32) -> Self;
    fn parse(bytes: &[u8]) -> Result<Self>;
    /// It is not NaN.
    fn insert(&mut self, value: f64);
    fn include(&mut self, other: &Self);
    fn count(&self) -> u64;
    fn into_bytes(self) -> Vec<u8>;
    fn size_bytes(&self) -> usize;
}

pub(crate) struct Tally<D> {
    size: u32,
    sketch: D,
    /// How often each number has come, besides the times that are in the sketch.
    counts: Vec<u64>,
}

impl<D: Distribution> Tally<D> {
    pub fn new(size: u32) -> Self {
        Self { size, sketch: D::new(size), counts: Vec::new() }
    }

    #[inline(never)]
    fn add_uncounted(&mut self, value: f64) {
        let seen = self.sketch.count() as usize;
        // The counters grow no faster than the values that have missed them.
        if seen >= MIN_VALUES && value.fract() == 0.0 && (0.0..MAX_COUNTERS.min(seen * 16) as f64).contains(&value) {
            self.counts.resize(self.counts.len().max((value as usize + 1).next_power_of_two()), 0);
        }
        self.sketch.insert(value);
    }
}

impl<D: Distribution> Sketch for Tally<D> {
    #[inline]
    fn add(&mut self, item: Item) {
        let Some(value) = item.number() else { return };
        let whole = value as i32;
        match self.counts.get_mut(whole as usize) {
            Some(count) if f64::from(whole) == value => *count += 1,
            _ => self.add_uncounted(value),
        }
    }

    fn merge(&mut self, bytes: &[u8]) -> Result<()> {
        let other = D::parse(bytes)?;
        if other.count().saturating_add(self.sketch.count()) > i64::MAX as u64 / 2 {
            return Err(ogham_types::Error::overflow("the count of a sketch"));
        }
        self.sketch.include(&other);
        Ok(())
    }

    fn to_bytes(&self) -> Vec<u8> {
        // Merging a sketch with itself doubles each weight, so the counts go in a bit at a time.
        let mut counted = D::new(self.size);
        for bit in (0..self.counts.iter().max().map_or(0, |most| 64 - most.leading_zeros())).rev() {
            counted.include(&counted.clone());
            let values = self.counts.iter().enumerate().filter(|(_, count)| *count >> bit & 1 == 1);
            values.for_each(|(value, _)| counted.insert(value as f64));
        }
        let mut whole = self.sketch.clone();
        whole.include(&counted);
        whole.into_bytes()
    }

    fn size_bytes(&self) -> usize {
        size_of::<Self>() + self.sketch.size_bytes() + self.counts.capacity() * 8
    }
}
