//! Replaces and drops whose intervals overlap run one at a time, in the order they came. Appends never wait.

use std::sync::Arc;

use ogham_catalog::Hide;
use ogham_types::time::Interval;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::Timelines;

#[derive(Default)]
pub(crate) struct ReplaceQueue {
    waiting: Mutex<Vec<Arc<Reach>>>,
    one_left: Notify,
}

struct Reach {
    datasource: String,
    /// Condensed.
    intervals: Vec<Interval>,
    barrier: i64,
}

/// A place in the queue, given up when dropped.
pub struct Replace {
    queue: Arc<ReplaceQueue>,
    reach: Arc<Reach>,
}

impl ReplaceQueue {
    pub fn join(
        self: &Arc<Self>,
        datasource: &str,
        intervals: Vec<Interval>,
        last_commit: impl FnOnce() -> i64,
    ) -> Replace {
        let mut waiting = self.waiting.lock();
        let reach = Arc::new(Reach {
            datasource: datasource.to_owned(),
            intervals: Interval::condense(intervals),
            barrier: last_commit(),
        });
        waiting.push(reach.clone());
        Replace { queue: self.clone(), reach }
    }

    pub fn barriers(&self, datasource: &str) -> Vec<i64> {
        self.waiting.lock().iter().filter(|reach| reach.datasource == datasource).map(|reach| reach.barrier).collect()
    }
}

impl Reach {
    fn overlaps(&self, other: &Self) -> bool {
        self.datasource == other.datasource
            && self.intervals.iter().any(|interval| interval.within(&other.intervals).next().is_some())
    }
}

impl Replace {
    fn has_turn(&self) -> bool {
        let waiting = self.queue.waiting.lock();
        !waiting.iter().take_while(|ahead| !Arc::ptr_eq(ahead, &self.reach)).any(|ahead| ahead.overlaps(&self.reach))
    }

    pub async fn wait_for_turn(&self) {
        loop {
            let one_left = self.queue.one_left.notified();
            if self.has_turn() {
                return;
            }
            one_left.await;
        }
    }

    /// The datasources as the replace must read them: its own without the rows appended since it was queued, which
    /// will stay beside what it writes.
    pub fn view(&self, timelines: &Timelines) -> Timelines {
        let mut all = (**timelines).clone();
        if let Some(own) = all.get_mut(&self.reach.datasource) {
            Arc::make_mut(own).segments.retain(|segment| !segment.came_after(self.reach.barrier));
        }
        Arc::new(all)
    }

    /// Hides what these intervals, which lie within the replace's own, held when it was queued.
    pub fn hide(&self, intervals: Vec<Interval>) -> Hide {
        Hide { intervals: Interval::condense(intervals), barrier: self.reach.barrier }
    }
}

impl Drop for Replace {
    fn drop(&mut self) {
        self.queue.waiting.lock().retain(|reach| !Arc::ptr_eq(reach, &self.reach));
        self.queue.one_left.notify_waiters();
    }
}
