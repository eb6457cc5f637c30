//! Spreading a query's tasks over the cores that are idle.
//!
//! The caller's own thread always works, and helpers join only while cores are spare. So a query alone has the
//! whole machine, and among many no query waits for another's tasks.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use ogham_types::{Error, Result};
use parking_lot::Mutex;

/// Expressions are evaluated by recursion, to the depth that the front ends allow.
const STACK_BYTES: usize = 32 << 20;

#[derive(Clone)]
pub struct Workers {
    helpers: Arc<rayon::ThreadPool>,
    busy: Arc<AtomicUsize>,
    cores: usize,
}

/// Counts a thread as busy until dropped.
struct Busy<'a>(&'a AtomicUsize);

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Workers {
    pub fn new(cores: usize) -> Result<Self> {
        let builder = rayon::ThreadPoolBuilder::new().num_threads(cores.max(2) - 1).stack_size(STACK_BYTES);
        let helpers = builder.thread_name(|index| format!("scan-{index}")).build();
        Ok(Self {
            helpers: Arc::new(helpers.map_err(|error| Error::internal(error.to_string()))?),
            busy: Arc::default(),
            cores,
        })
    }

    pub fn cores(&self) -> usize {
        self.cores
    }

    /// Runs `step` for each task, and returns the states that the threads worked on: at least one.
    /// Without `is_worth_sharing`, which says that the work outweighs waking a thread, the caller does it all.
    pub fn fold<S: Send>(
        &self,
        tasks: usize,
        is_worth_sharing: bool,
        new_state: impl Fn() -> S + Sync,
        step: impl Fn(&mut S, usize) -> Result<()> + Sync,
    ) -> Result<Vec<S>> {
        let mut own = new_state();
        self.busy.fetch_add(1, Relaxed);
        let _busy = Busy(&self.busy);
        if !is_worth_sharing || tasks < 2 {
            return (0..tasks).try_for_each(|task| step(&mut own, task)).map(|()| vec![own]);
        }

        let (next, states, failure) = (AtomicUsize::new(0), Mutex::new(Vec::new()), Mutex::new(None));
        let take_task = || Some(next.fetch_add(1, Relaxed)).filter(|&task| task < tasks);
        let run = |state: &mut S, task| {
            if let Err(error) = step(state, task) {
                next.store(tasks, Relaxed);
                failure.lock().get_or_insert(error);
            }
        };
        let help = || {
            let _busy = Busy(&self.busy);
            let mut state = states.lock().pop();
            while self.busy.load(Relaxed) <= self.cores
                && let Some(task) = take_task()
            {
                run(state.get_or_insert_with(&new_state), task);
            }
            states.lock().extend(state);
        };
        let claim_core =
            || self.busy.fetch_update(Relaxed, Relaxed, |busy| (busy < self.cores).then_some(busy + 1)).is_ok();
        self.helpers.in_place_scope(|scope| {
            while let Some(task) = take_task() {
                (next.load(Relaxed)..tasks).take_while(|_| claim_core()).for_each(|_| scope.spawn(|_| help()));
                run(&mut own, task);
            }
        });
        let mut states = states.into_inner();
        states.insert(0, own);
        failure.into_inner().map_or(Ok(states), Err)
    }

    /// Runs `work` for each task, and returns the results in order.
    pub fn map<T: Send>(
        &self,
        tasks: usize,
        is_worth_sharing: bool,
        work: impl Fn(usize) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let step = |done: &mut Vec<_>, task| work(task).map(|result| done.push((task, result)));
        let mut done: Vec<(usize, T)> =
            self.fold(tasks, is_worth_sharing, Vec::new, step)?.into_iter().flatten().collect();
        done.sort_by_key(|(task, _)| *task);
        Ok(done.into_iter().map(|(_, result)| result).collect())
    }
}
