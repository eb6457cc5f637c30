//! What a segment says of itself, for `segmentMetadata`.

use ogham_types::Type;
use ogham_types::time::Interval;

pub struct SegmentFacts {
    pub id: String,
    pub interval: Interval,
    /// With any that a replace has hidden.
    pub rows: usize,
    /// The `queryGranularity` and `metricsSpec`, if it is rolled up.
    pub rollup: Option<serde_json::Value>,
    pub has_metrics: bool,
    pub columns: Vec<ColumnFacts>,
}

#[derive(Clone)]
pub struct ColumnFacts {
    pub name: String,
    pub ty: Type,
    pub has_nulls: bool,
    /// An estimate of its size as text.
    pub flat_bytes: usize,
    /// These three are known of strings.
    pub cardinality: Option<usize>,
    pub least: Option<String>,
    pub greatest: Option<String>,
}
