//! Letting urgent threads go first.

use std::time::Duration;

/// How readily a thread gives way to others: its niceness.
#[derive(Clone, Copy)]
pub enum Yielding {
    /// Heavy queries, and merges of files.
    Heavy = 10,
    BatchLoad = 15,
}

/// It lasts for the thread's life, since only a privileged process may undo it. Only Linux does it for one thread.
pub fn give_way(how: Yielding) {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), how as i32);
    let _ = how;
}

/// The processor time that this thread has had.
pub fn thread_time() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
