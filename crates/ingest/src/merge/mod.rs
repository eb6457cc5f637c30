//! Merging small segments in the background, and other housekeeping.
//!
//! One thread moves fresh segments out of the catalog, which must keep up. Another, at a low priority, merges files.
//! Their inputs never overlap, and a merge whose input a replace has touched meanwhile fails to commit.

mod policy;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ogham_catalog::{Commit, CommitKind, MergeRule};
use ogham_types::json::Node;
use ogham_types::threads::{Yielding, give_way};
use ogham_types::time::{Granularity, Interval, now_ms};
use ogham_types::{Column, Error, ErrorKind, Result};

pub(crate) use self::policy::is_small_file;
use self::policy::{Inputs, Policy};
use crate::build::Shape;
use crate::fresh::Writer;
use crate::piece::Piece;
use crate::realtime::Realtime;

const PAUSE: Duration = Duration::from_millis(100);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);
const HOUSEKEEPING_PERIOD: Duration = Duration::from_secs(20);
const WORKING_BYTES_PER_ROW: usize = 100;

pub(crate) fn start(realtime: &Arc<Realtime>) {
    let (inline, files) = (realtime.clone(), realtime.clone());
    std::thread::spawn(move || {
        let mut last_housekeeping = Instant::now();
        inline.merge_until_stopped(
            |policy| policy.inline(),
            inline.threads,
            || {
                inline.store.release_retired();
                if last_housekeeping.elapsed() >= HOUSEKEEPING_PERIOD {
                    last_housekeeping = Instant::now();
                    if let Err(error) = inline.runtime.block_on(inline.store.catalog().forget_expired(now_ms())) {
                        tracing::warn!(%error, "cannot trim the catalog");
                    }
                }
            },
        );
    });
    std::thread::spawn(move || {
        give_way(Yielding::Heavy);
        files.merge_until_stopped(|policy| policy.files(), 1, || {});
    });
}

impl Realtime {
    pub(crate) fn max_merge_rows(&self) -> usize {
        (self.working_bytes / WORKING_BYTES_PER_ROW).max(1000)
    }

    fn merge_until_stopped(
        &self,
        choose: fn(&Policy) -> Vec<Inputs>,
        threads: usize,
        mut between_rounds: impl FnMut(),
    ) {
        let mut resting: HashMap<String, Instant> = HashMap::new();
        while self.stop.check().is_ok() {
            let mut has_worked = false;
            resting.retain(|_, failed| failed.elapsed() < PAUSE_AFTER_FAILURE);
            for datasource in self.store.timelines().keys().cloned().collect::<Vec<_>>() {
                if resting.contains_key(&datasource) {
                    continue;
                }
                let (timeline, barriers) = self.store.timeline_with_barriers(&datasource);
                let max_rows = self.max_merge_rows();
                for inputs in choose(&Policy { timeline: &timeline, barriers: &barriers, now_ms: now_ms(), max_rows }) {
                    // A bug in one merge must not end all merging.
                    let merging = std::panic::AssertUnwindSafe(|| self.merge(&datasource, inputs, threads));
                    match std::panic::catch_unwind(merging)
                        .unwrap_or_else(|_| Err(Error::internal("the merge met a bug in Ogham")))
                    {
                        Ok(()) => has_worked = true,
                        Err(error) if error.kind == ErrorKind::Conflict || self.stop.check().is_err() => {}
                        Err(error) => {
                            tracing::error!(datasource, %error, "cannot merge segments");
                            resting.insert(datasource.clone(), Instant::now());
                        }
                    }
                }
            }
            between_rounds();
            if !has_worked {
                std::thread::sleep(PAUSE);
            }
        }
    }

    fn merge(&self, datasource: &str, inputs: Inputs, threads: usize) -> Result<()> {
        let rule = inputs[0].description.merge_rule.clone().expect("only segments with a rule are chosen");
        let granularity = Granularity::from_json(&Node::root(&rule.segment_granularity))?;
        let mut chunks: BTreeMap<Interval, Vec<Piece>> = BTreeMap::new();
        for input in &inputs {
            let segment = self.store.segment(datasource, &input.description)?;
            let time = segment.time()?;
            for visible in &input.visible {
                let (mut start, end) = (time.lower_bound(visible.start), time.lower_bound(visible.end));
                while start < end {
                    let chunk = granularity.bucket(time.get(start));
                    let rows = start..time.lower_bound(chunk.end).min(end);
                    start = rows.end;
                    chunks.entry(chunk).or_default().push(Piece::stored(segment.clone(), rows));
                }
            }
        }
        let written =
            Writer { store: &self.store, shape: shape_of(&inputs, &rule)?, rule, cancel: &self.stop, threads }
                .files(chunks)?;
        self.runtime.block_on(written.commit(
            &self.store,
            datasource,
            Commit { merged: inputs, ..Commit::new(CommitKind::Merge) },
        ))
    }
}

/// The inputs' columns together. Those of the newest come first, as they do in the datasource.
fn shape_of(inputs: &Inputs, rule: &MergeRule) -> Result<Shape> {
    let mut seen = std::collections::HashSet::new();
    let dimensions = inputs
        .iter()
        .rev()
        .flat_map(|input| input.description.dimensions_and_metrics().0)
        .filter(|column| seen.insert(&column.name));
    let specs = rule
        .rollup
        .as_ref()
        .map(|rollup| crate::metric::metrics(&Node::root(rollup), &mut Vec::new()))
        .transpose()?
        .unwrap_or_default();
    let metric = |column: &Column| {
        (column.clone(), specs.iter().find(|spec| spec.name == column.name).map(|spec| spec.combiner))
    };
    Ok(Shape {
        dimensions: dimensions.cloned().collect(),
        metrics: inputs[0].description.dimensions_and_metrics().1.iter().map(metric).collect(),
        unindexed: rule.unindexed.iter().cloned().collect(),
        rollup: rule.rollup.clone(),
    })
}
