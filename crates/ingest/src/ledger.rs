//! Where every row went: read = stored + rolled up + filtered + outside the intervals + rejected.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Ledger {
    pub read: usize,
    pub stored: usize,
    pub rolled_up: usize,
    pub filtered: usize,
    pub outside_intervals: usize,
    pub rejected: usize,
    /// Of those stored or rolled up: how many had a cell that became null.
    pub stored_with_bad_cell: usize,
    pub bytes_read: usize,
}

impl Ledger {
    /// What a supervisor has read since it was first made.
    pub fn stored_in(record: &ogham_catalog::SupervisorRecord) -> Self {
        record.ledger.as_ref().and_then(|ledger| Self::deserialize(ledger).ok()).unwrap_or_default()
    }

    pub fn add(&mut self, other: &Self) {
        self.read += other.read;
        self.stored += other.stored;
        self.rolled_up += other.rolled_up;
        self.filtered += other.filtered;
        self.outside_intervals += other.outside_intervals;
        self.rejected += other.rejected;
        self.stored_with_bad_cell += other.stored_with_bad_cell;
        self.bytes_read += other.bytes_read;
    }

    /// The rows that go on to be stored or rolled up.
    pub fn accepted(&self) -> usize {
        self.read - self.filtered - self.outside_intervals - self.rejected
    }

    /// Druid's own counters.
    pub fn row_stats(&self) -> serde_json::Value {
        serde_json::json!({
            "processed": self.accepted() - self.stored_with_bad_cell,
            "processedBytes": self.bytes_read,
            "processedWithError": self.stored_with_bad_cell,
            "thrownAway": self.filtered + self.outside_intervals,
            "unparseable": self.rejected,
        })
    }
}

impl fmt::Display for Ledger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { read, stored, rolled_up, filtered, outside_intervals, rejected, stored_with_bad_cell, .. } = self;
        write!(f, "{read} rows read = {stored} stored + {rolled_up} rolled up + {filtered} filtered + ")?;
        write!(
            f,
            "{outside_intervals} outside the intervals + {rejected} rejected; {stored_with_bad_cell} kept with a bad cell"
        )
    }
}
