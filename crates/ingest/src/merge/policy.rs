//! Which segments to merge next. Only those from pushes and streams are merged: a batch task's partitions are its own.
//!
//! | Segments | Are merged |
//! |---|---|
//! | In the catalog | Into files, once they are many or a second old |
//! | Files of about one size in a time chunk | Once there are eight, so that a row is rewritten only a few times |
//! | Files in an idle time chunk | Whatever their sizes, unless that would rewrite a large one for a few rows |

use std::collections::HashMap;
use std::sync::Arc;

use ogham_catalog::{MergeRule, SegmentDescription, SegmentRecord, Timeline};
use ogham_types::Type;

const INLINE_SEGMENTS: usize = 64;
const INLINE_ROWS: usize = 200_000;
const INLINE_AGE_MS: i64 = 1000;
const FAN_IN: usize = 8;
const IDLE_MS: i64 = 3000;
/// Rewriting this many rows costs too little to weigh.
const CHEAP_ROWS: usize = 200_000;
const MAX_INPUTS: usize = 512;
const MAX_INPUT_BYTES: usize = 512 << 20;

pub(super) type Inputs = Vec<Arc<SegmentRecord>>;

pub(super) struct Policy<'a> {
    pub timeline: &'a Timeline,
    /// Those of the replaces that are queued.
    pub barriers: &'a [i64],
    pub now_ms: i64,
    /// The most rows that there is memory to merge.
    pub max_rows: usize,
}

/// Whether a segment is a file that may yet be merged with others, given the most rows that there is memory to merge.
pub(crate) fn is_small_file(segment: &SegmentDescription, max_rows: usize) -> bool {
    let has_room = |rule: &MergeRule| segment.rows <= rule.max_rows.min(max_rows) / 2;
    segment.inline.is_none()
        && segment.size_bytes <= MAX_INPUT_BYTES / 2
        && segment.merge_rule.as_deref().is_some_and(has_room)
}

fn rows(segments: &[Arc<SegmentRecord>]) -> usize {
    segments.iter().map(|segment| segment.description.rows).sum()
}

impl Policy<'_> {
    pub fn inline(&self) -> Vec<Inputs> {
        let inline: Inputs =
            self.timeline.segments.iter().filter(|segment| segment.description.inline.is_some()).cloned().collect();
        let is_old =
            |segment: &Arc<SegmentRecord>| self.now_ms.abs_diff(segment.description.version_ms) >= INLINE_AGE_MS as u64;
        if inline.len() < INLINE_SEGMENTS && rows(&inline) < INLINE_ROWS && !inline.iter().any(is_old) {
            return Vec::new();
        }
        self.classes(inline).into_iter().map(|class| self.first_that_fit(class, 2 * INLINE_ROWS)).collect()
    }

    pub fn files(&self) -> Vec<Inputs> {
        let small: Inputs = self
            .timeline
            .segments
            .iter()
            .filter(|segment| is_small_file(&segment.description, self.max_rows))
            .cloned()
            .collect();
        let chunks =
            small.chunk_by(|a, b| a.description.interval == b.description.interval).filter(|chunk| chunk.len() > 1);
        let chosen = chunks.flat_map(|chunk| self.classes(chunk.to_vec())).filter_map(|class| self.choose(class));
        chosen.filter(|inputs| inputs.len() > 1).collect()
    }

    fn choose(&self, mut class: Inputs) -> Option<Inputs> {
        let max_rows = class[0].description.merge_rule.as_ref()?.max_rows;
        let tier = |segment: &Arc<SegmentRecord>| (segment.description.rows / 1024).max(1).ilog(FAN_IN);
        class.sort_by_key(tier);
        if let Some(full) = class
            .chunk_by(|a, b| tier(a) == tier(b))
            .find(|tier| tier.len() >= FAN_IN || rows(tier) >= max_rows.min(self.max_rows))
        {
            return Some(self.first_that_fit(full.to_vec(), max_rows));
        }
        class
            .iter()
            .all(|segment| self.now_ms.abs_diff(segment.description.version_ms) >= IDLE_MS as u64)
            .then_some(())?;
        class.sort_by_key(|segment| segment.description.rows);
        while let [smaller @ .., largest] = &class[..]
            && largest.description.rows > CHEAP_ROWS.max(FAN_IN * rows(smaller))
        {
            class.pop();
        }
        Some(self.first_that_fit(class, max_rows))
    }

    /// At least one, if there is any.
    fn first_that_fit(&self, mut segments: Inputs, max_rows: usize) -> Inputs {
        let (mut rows, mut bytes) = (0, 0);
        let fits = |segment: &&Arc<SegmentRecord>| {
            (rows, bytes) = (rows + segment.description.rows, bytes + segment.description.size_bytes);
            rows <= max_rows.min(self.max_rows) && bytes <= MAX_INPUT_BYTES
        };
        let count = segments.iter().take(MAX_INPUTS).take_while(fits).count();
        segments.truncate(count.max(1));
        segments.sort_by_key(|segment| segment.arrival);
        segments
    }

    /// Sorts segments into groups that can be merged: one rule, one side of each barrier, and one type for each column.
    fn classes(&self, mut segments: Inputs) -> Vec<Inputs> {
        segments.sort_by_key(|segment| segment.arrival);
        let side =
            |segment: &SegmentRecord| self.barriers.iter().filter(|&&barrier| barrier < segment.arrival.1).count();
        let mut classes: Vec<(HashMap<&str, Type>, Inputs)> = Vec::new();
        for segment in &segments {
            let own = &segment.description;
            let fits = |(types, members): &(HashMap<&str, Type>, Inputs)| {
                let other = &members[0].description;
                (side(&members[0]), &other.merge_rule, other.dimensions_and_metrics().1)
                    == (side(segment), &own.merge_rule, own.dimensions_and_metrics().1)
                    && own
                        .columns
                        .iter()
                        .all(|column| types.get(column.name.as_str()).is_none_or(|ty| *ty == column.ty.single()))
            };
            let position = classes.iter().position(fits).unwrap_or(classes.len());
            classes.resize_with(classes.len().max(position + 1), Default::default);
            classes[position].0.extend(own.columns.iter().map(|column| (column.name.as_str(), column.ty.single())));
            classes[position].1.push(segment.clone());
        }
        classes.into_iter().map(|(_, members)| members).collect()
    }
}
