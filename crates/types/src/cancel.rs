//! Stopping work that nobody waits for any more.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::{Error, ErrorKind, Result};

/// A flag and a deadline, shared by the threads of one query or task, which check it between units of work.
#[derive(Clone, Default)]
pub struct Cancel {
    cancelled: Arc<AtomicBool>,
    deadline: Option<(Instant, Duration)>,
    pace: Option<Arc<dyn Fn() -> Result<()> + Send + Sync>>,
}

impl Cancel {
    /// The same flag, which now also trips `timeout` after `start`.
    pub fn with_timeout(mut self, start: Instant, timeout: Duration) -> Self {
        self.deadline = start.checked_add(timeout).map(|deadline| (deadline, timeout));
        self
    }

    /// Has each check call `pace`, which may hold the work back.
    pub fn with_pace(self, pace: impl Fn() -> Result<()> + Send + Sync + 'static) -> Self {
        Self { pace: Some(Arc::new(pace)), ..self }
    }

    pub fn cancel(&self) {
        self.cancelled.store(true, Ordering::Relaxed);
    }

    pub fn check(&self) -> Result<()> {
        if self.cancelled.load(Ordering::Relaxed) {
            return Err(Error::new(ErrorKind::Cancelled, "cancelled"));
        }
        match self.deadline {
            Some((deadline, timeout)) if Instant::now() >= deadline => Err(Error::new(
                ErrorKind::Timeout,
                format!("the query ran past its {} ms; raise `timeout` in its context", timeout.as_millis()),
            )),
            _ => self.pace.as_ref().map_or(Ok(()), |pace| pace()),
        }
    }
}
