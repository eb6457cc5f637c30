//! What is visible in a datasource at one commit.

use std::sync::Arc;

use bytes::Bytes;
use ogham_types::time::{Interval, iso_text};
use ogham_types::{Column, TIME_COLUMN, Type};
use serde::{Deserialize, Serialize};

/// What is known of a segment when it is written.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SegmentDescription {
    /// Its place in deep storage, which is also its identity.
    pub location: String,
    /// Its time chunk.
    pub interval: Interval,
    pub version_ms: i64,
    pub partition: usize,
    pub shard_spec: serde_json::Value,
    pub size_bytes: usize,
    pub rows: usize,
    /// From the first row's time to just past the last's.
    pub time: Interval,
    pub columns: Arc<[Column]>,
    /// How many of the columns, at the end, are metrics.
    pub metric_count: usize,
    /// For a segment from a push or a stream, which is merged with others that have the same rule.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub merge_rule: Option<Arc<MergeRule>>,
    /// The whole segment, if it is stored in the catalog. It may then span several time chunks.
    #[serde(skip)]
    pub inline: Option<Bytes>,
}

/// What a merge must know of the spec that segments were written under.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MergeRule {
    pub segment_granularity: serde_json::Value,
    pub rollup: Option<serde_json::Value>,
    pub max_rows: usize,
    /// The dimensions that get no inverted index.
    pub unindexed: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct SegmentRecord {
    pub description: SegmentDescription,
    /// The first and last commit in which its rows arrived.
    pub arrival: (i64, i64),
    /// Whether a replace wrote it.
    pub is_replacement: bool,
    /// The times of its rows that no later commit has hidden: condensed, and never empty.
    pub visible: Vec<Interval>,
}

#[derive(Clone, Debug, Default)]
pub struct Timeline {
    pub datasource: String,
    pub commit: i64,
    /// The last commit known to have hidden rows.
    pub last_hiding_commit: i64,
    /// In order of time chunk, then of arrival.
    pub segments: Vec<Arc<SegmentRecord>>,
    /// The union of the segments' columns.
    pub columns: Vec<Column>,
    pub metrics: Vec<String>,
}

impl SegmentRecord {
    /// Whether its rows were appended after a commit.
    pub fn came_after(&self, commit: i64) -> bool {
        self.arrival.1 > commit && !self.is_replacement
    }
}

impl SegmentDescription {
    /// Its name in Druid's form.
    pub fn id(&self, datasource: &str) -> String {
        let [start, end, version] = [self.interval.start, self.interval.end, self.version_ms].map(iso_text);
        let partition = if self.partition == 0 { String::new() } else { format!("_{}", self.partition) };
        format!("{datasource}_{start}_{end}_{version}{partition}")
    }

    /// The dimensions, without `__time`, and the metrics.
    pub fn dimensions_and_metrics(&self) -> (&[Column], &[Column]) {
        self.columns[1..].split_at(self.columns.len() - 1 - self.metric_count)
    }
}

impl SegmentRecord {
    /// Whether none of its rows is hidden.
    pub fn is_whole(&self) -> bool {
        self.visible == [self.description.time]
    }
}

impl Timeline {
    pub fn empty(datasource: &str) -> Self {
        Self { datasource: datasource.to_owned(), ..Self::default() }
    }

    pub(crate) fn new(
        datasource: &str,
        commit: i64,
        last_hiding_commit: i64,
        mut segments: Vec<Arc<SegmentRecord>>,
    ) -> Self {
        segments.sort_by_key(|segment| (segment.description.interval, segment.arrival, segment.description.partition));
        let mut timeline = Self { commit, last_hiding_commit, ..Self::empty(datasource) };
        timeline.columns.push(Column::new(TIME_COLUMN, Type::Timestamp));
        let mut positions = std::collections::HashMap::new();
        let mut previous: &[Column] = &[];
        // As in Druid, the newest segment sets the order, and a column has the least restrictive of its types.
        for SegmentRecord { description, .. } in segments.iter().rev().map(AsRef::as_ref) {
            if std::ptr::eq(previous, &*description.columns) {
                continue;
            }
            previous = &description.columns;
            for (index, column) in description.columns.iter().enumerate().skip(1) {
                let position = *positions.entry(&column.name).or_insert_with(|| {
                    timeline.columns.push(column.clone());
                    timeline
                        .metrics
                        .extend((index >= previous.len() - description.metric_count).then(|| column.name.clone()));
                    timeline.columns.len() - 1
                });
                let ty = &mut timeline.columns[position].ty;
                *ty = ty.unify(column.ty).unwrap_or(*ty);
            }
        }
        Self { segments, ..timeline }
    }
}

/// Lets a segment share its list of columns with an earlier one that has the same.
pub(crate) fn share_columns(description: &mut SegmentDescription, earlier: &[Arc<SegmentRecord>]) {
    const SEGMENTS_SEARCHED: usize = 8;
    let mut recent = earlier.iter().rev().take(SEGMENTS_SEARCHED).map(|segment| &segment.description.columns);
    if let Some(same) = recent.find(|columns| **columns == description.columns) {
        description.columns = same.clone();
    }
}
