//! What pushes, streams and merging share.

use std::sync::Arc;

use ogham_input::Access;
use ogham_storage::Store;
use ogham_types::{Budget, Cancel, Result};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use crate::supervisors::Supervisors;
use crate::{merge, push};

pub struct Realtime {
    pub(crate) store: Arc<Store>,
    pub(crate) access: Access,
    pub(crate) runtime: Handle,
    pub(crate) threads: usize,
    pub(crate) supervisors: Supervisors,
    pub(crate) push_queues: push::Queues,
    /// Bounds how many pushes are parsed at once.
    pub(crate) parsers: Arc<Semaphore>,
    pub(crate) max_inline_bytes: usize,
    /// For one merge, or for the batches of all streams.
    pub(crate) working_bytes: usize,
    pub(crate) stop: Cancel,
    push_budget: Budget,
}

impl Realtime {
    /// Starts merging, and the supervisors that were running.
    pub async fn start(store: Arc<Store>, access: Access, memory_bytes: usize, threads: usize) -> Result<Arc<Self>> {
        let quarter = memory_bytes / 4;
        let realtime = Arc::new(Self {
            store,
            access,
            threads,
            runtime: Handle::current(),
            supervisors: Supervisors::default(),
            push_queues: push::Queues::default(),
            parsers: Arc::new(Semaphore::new(2 * threads)),
            max_inline_bytes: quarter.min(256 << 20),
            working_bytes: quarter,
            stop: Cancel::default(),
            push_budget: Budget::new(quarter),
        });
        realtime.resume_supervisors().await?;
        merge::start(&realtime);
        Ok(realtime)
    }

    /// The memory for the pushes that are under way, and its size.
    pub fn push_budget(&self) -> (&Budget, usize) {
        (&self.push_budget, self.working_bytes)
    }

    pub fn stop(&self) {
        self.stop.cancel();
        self.supervisors.stop_all();
    }
}
