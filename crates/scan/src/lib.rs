//! The fused scan: filter, group and aggregate inside segments, on dictionary ids and packed numbers.
//!
//! ```text
//! time ranges ─ row ranges ─ morsels ─┬ block masks ─ surviving rows ─ key codes ─ group numbers ─ accumulators
//!                                     └ … on each idle core; the partial results are merged at the end
//! ```
//! Strings are made only for the rows and groups that are returned.

mod binding;
mod grouping;
mod keys;
mod layout;
mod leaders;
mod masks;
mod predicate;
mod ranges;
mod read_ahead;
mod rows;
mod selection;
mod shared_ids;
mod time;
mod workers;

use std::sync::Arc;

use ogham_functions::Expr;
use ogham_segment::Segment;
use ogham_types::time::Interval;
use ogham_types::{Cancel, Column};

pub use grouping::{Grouped, Grouping};
pub use read_ahead::ReadAhead;
pub use rows::{RowLimit, RowScan, TimeOrder};
pub use shared_ids::{SharedIdCache, Vocabulary};
pub use time::split_time_filter;
pub use workers::Workers;

/// The rows of some segments that pass a filter. Expressions refer to `columns` by position.
#[derive(Clone)]
pub struct Scan {
    pub columns: Vec<Column>,
    pub segments: Vec<SegmentSlice>,
    pub filter: Expr,
    pub workers: Workers,
    pub cancel: Cancel,
}

/// A segment, and the times in it that are both visible and asked for.
#[derive(Clone)]
pub struct SegmentSlice {
    pub segment: Arc<Segment>,
    /// Condensed, and within the times of the segment's rows.
    pub times: Vec<Interval>,
}

/// Only what ranks among the first `count` by a key, with ties, is needed.
#[derive(Clone, Debug)]
pub struct Top {
    pub key: Expr,
    pub is_descending: bool,
    pub has_nulls_first: bool,
    pub count: usize,
}
