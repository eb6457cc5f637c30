//! The threads that queries run on. Unlike the runtime's own, one can be retired after it has lowered its priority.

use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Weak};

use ogham_types::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use tokio::runtime::Handle;

const MAX_IDLE: usize = 64;

/// It is handed a function that offers its thread for another job, and may call that just before it ends.
type Job = Box<dyn FnOnce(&mut dyn FnMut()) + Send>;

#[derive(Default)]
pub(crate) struct QueryThreads {
    /// The latest is taken first, as its memory is warm.
    idle: Arc<Mutex<Vec<Sender<Job>>>>,
}

impl QueryThreads {
    pub fn run(&self, job: Job) -> Result<()> {
        let idle = self.idle.lock().pop();
        let Some(job) = (match idle {
            Some(thread) => thread.send(job).err().map(|refused| refused.0),
            None => Some(job),
        }) else {
            return Ok(());
        };
        let (idle, runtime) = (Arc::downgrade(&self.idle), Handle::current());
        let thread = std::thread::Builder::new().name("query".into()).stack_size(crate::STACK_BYTES);
        let started = thread.spawn(move || work(job, &idle, &runtime));
        started.map(drop).map_err(|error| {
            Error::new(ErrorKind::Busy, format!("no thread can be started ({error}); try again shortly"))
        })
    }
}

fn work(first: Job, idle: &Weak<Mutex<Vec<Sender<Job>>>>, runtime: &Handle) {
    let (_within, mut next) = (runtime.enter(), Some(first));
    while let Some(job) = next {
        let (sender, jobs) = channel();
        let mut offer = Some(sender);
        job(&mut || {
            if let Some(idle) = idle.upgrade().filter(|idle| idle.lock().len() < MAX_IDLE) {
                idle.lock().extend(offer.take());
            }
        });
        drop(offer);
        next = jobs.recv().ok();
    }
}
