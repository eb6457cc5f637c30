//! Which time buckets a result has, with or without rows.

use ogham_types::time::Interval;
use ogham_types::{Error, Result};

use crate::query::Query;

const MAX_BUCKETS: usize = 1_000_000;

impl Query<'_> {
    /// The times within the intervals from the first row to the last, of the time chunks that they touch.
    fn covered_times(&self) -> Vec<Interval> {
        let spans = self.datasource.iter().flat_map(|datasource| datasource.spans());
        let asked = spans.filter(|(chunk, _)| chunk.within(&self.intervals).next().is_some());
        let whole = asked.map(|(_, times)| times).reduce(Interval::hull);
        whole.into_iter().flat_map(|whole| whole.within(&self.intervals)).collect()
    }

    /// The start of each bucket from the first row to the last. The one bucket of `all` starts where the data do.
    pub fn covered_buckets(&self) -> Result<Vec<i64>> {
        let covered = self.covered_times();
        if self.granularity.is_all() {
            return Ok(covered.first().map(|times| times.start).into_iter().collect());
        }
        let mut starts: Vec<i64> = Vec::new();
        for bucket in covered.into_iter().flat_map(|times| self.granularity.buckets(times)) {
            if starts.len() == MAX_BUCKETS {
                return Err(Error::limit(format!(
                    "the granularity makes over {MAX_BUCKETS} buckets; use a coarser one or narrower intervals, \
                     or set skipEmptyBuckets in the context"
                )));
            }
            if starts.last() != Some(&bucket.start) {
                starts.push(bucket.start);
            }
        }
        Ok(starts)
    }

    /// The start of the first interval.
    pub fn start(&self) -> i64 {
        self.intervals.first().map_or(0, |interval| interval.start)
    }
}
