//! Keeping heavy queries out of the way of light ones.
//!
//! What a query costs shows only as it runs. So each starts in the light lane, and one that has had its share of the
//! processor there waits for a place in the heavy lane, where its thread gives way to the others.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::thread::ThreadId;
use std::time::{Duration, Instant};

use ogham_types::threads::{Yielding, give_way, thread_time};
use ogham_types::time::now_ms;
use ogham_types::{Cancel, Result};
use parking_lot::{Condvar, Mutex};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const LIGHT_TIME: Duration = Duration::from_millis(10);
const LIGHT_PER_CORE: usize = 4;
const HEAVY_PER_CORE: usize = 1;
const PAUSE_WHILE_WAITING: Duration = Duration::from_millis(100);
/// Heavy queries give way for this long after two queries last ran at once.
const CONTENTION_MS: i64 = 10_000;

pub(crate) struct Lanes {
    light: Arc<Semaphore>,
    light_places: usize,
    heavy: Mutex<Queue>,
    place_freed: Condvar,
    contended_ms: AtomicI64,
}

#[derive(Default)]
struct Queue {
    free_places: usize,
    places: usize,
    /// By priority, then in order of arrival.
    waiting: BTreeSet<(Reverse<i64>, u64)>,
    arrivals: u64,
}

/// A query's place in a lane. It belongs to the query's own thread.
pub(crate) struct Turn {
    lanes: Arc<Lanes>,
    priority: i64,
    cancel: Cancel,
    thread: ThreadId,
    started: (Instant, Duration),
    place: Mutex<Place>,
    has_given_way: AtomicBool,
}

enum Place {
    Light(#[expect(dead_code, reason = "it is only held")] OwnedSemaphorePermit),
    Heavy,
    None,
}

impl Lanes {
    pub fn new(cores: usize) -> Arc<Self> {
        let (light_places, places) = (cores * LIGHT_PER_CORE, cores * HEAVY_PER_CORE + 1);
        Arc::new(Self {
            light: Arc::new(Semaphore::new(light_places)),
            light_places,
            heavy: Mutex::new(Queue { free_places: places, places, ..Queue::default() }),
            place_freed: Condvar::new(),
            contended_ms: AtomicI64::new(0),
        })
    }

    /// `None` if the time ran out.
    pub async fn enter(&self, timeout: Option<Duration>) -> Option<OwnedSemaphorePermit> {
        let is_heavy_used = Some(self.heavy.lock()).is_some_and(|heavy| heavy.free_places < heavy.places);
        if is_heavy_used || self.light.available_permits() < self.light_places {
            self.contended_ms.store(now_ms(), Relaxed);
        }
        tokio::time::timeout(timeout.unwrap_or(Duration::MAX), self.light.clone().acquire_owned()).await.ok()?.ok()
    }

    fn wait_for_heavy(&self, priority: i64, cancel: &Cancel) -> Result<()> {
        let mut queue = self.heavy.lock();
        queue.arrivals += 1;
        let (own, mut outcome) = ((Reverse(priority), queue.arrivals), Ok(()));
        queue.waiting.insert(own);
        while outcome.is_ok() && (queue.free_places == 0 || queue.waiting.first() != Some(&own)) {
            self.place_freed.wait_for(&mut queue, PAUSE_WHILE_WAITING);
            outcome = cancel.check();
        }
        queue.waiting.remove(&own);
        queue.free_places -= usize::from(outcome.is_ok());
        if queue.free_places > 0 {
            self.place_freed.notify_all();
        }
        outcome
    }
}

impl Turn {
    pub fn new(lanes: Arc<Lanes>, permit: Option<OwnedSemaphorePermit>, priority: i64, cancel: Cancel) -> Arc<Self> {
        let (thread, started) = (std::thread::current().id(), (Instant::now(), thread_time()));
        let place = Mutex::new(permit.map_or(Place::None, Place::Light));
        Arc::new(Self { lanes, priority, cancel, thread, started, place, has_given_way: AtomicBool::new(false) })
    }

    /// Called between units of work, on any thread.
    pub fn pace(&self) -> Result<()> {
        if self.started.0.elapsed() < LIGHT_TIME || std::thread::current().id() != self.thread {
            return Ok(());
        }
        let is_light = matches!(*self.place.lock(), Place::Light(_));
        if is_light && thread_time() - self.started.1 < LIGHT_TIME {
            return Ok(());
        }
        self.become_heavy()?;
        let is_contended = || now_ms() - self.lanes.contended_ms.load(Relaxed) < CONTENTION_MS;
        if self.priority <= 0 && !self.has_given_way() && is_contended() {
            self.has_given_way.store(true, Relaxed);
            give_way(Yielding::Heavy);
        }
        Ok(())
    }

    pub fn become_heavy(&self) -> Result<()> {
        let mut place = self.place.lock();
        if matches!(*place, Place::Light(_)) {
            *place = Place::None;
            self.lanes.wait_for_heavy(self.priority, &self.cancel)?;
            *place = Place::Heavy;
        }
        Ok(())
    }

    pub fn leave(&self) {
        if matches!(std::mem::replace(&mut *self.place.lock(), Place::None), Place::Heavy) {
            self.lanes.heavy.lock().free_places += 1;
            self.lanes.place_freed.notify_all();
        }
    }

    /// If so, the thread is no longer fit for a light query.
    pub fn has_given_way(&self) -> bool {
        self.has_given_way.load(Relaxed)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.leave();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_heavy_lane_takes_the_highest_priority_first_and_drops_who_is_cancelled() {
        let (lanes, order) = (Lanes::new(0), Mutex::new(Vec::new()));
        let (cancelled, free_place) = (Cancel::default(), || {
            lanes.heavy.lock().free_places += 1;
            lanes.place_freed.notify_all();
        });
        lanes.wait_for_heavy(0, &Cancel::default()).unwrap();
        std::thread::scope(|scope| {
            for (arrival, priority) in [0, -1, 9, 5, 0].into_iter().enumerate() {
                let (lanes, order, cancel) =
                    (&lanes, &order, if priority == 9 { cancelled.clone() } else { Cancel::default() });
                scope.spawn(move || {
                    if lanes.wait_for_heavy(priority, &cancel).is_ok() {
                        order.lock().push(arrival);
                        free_place();
                    }
                });
                while lanes.heavy.lock().waiting.len() <= arrival {
                    std::thread::yield_now();
                }
            }
            cancelled.cancel();
            while lanes.heavy.lock().waiting.len() > 4 {
                std::thread::yield_now();
            }
            free_place();
        });
        assert_eq!(order.into_inner(), [3, 0, 4, 1]);
    }
}
