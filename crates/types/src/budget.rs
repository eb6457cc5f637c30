//! Bounding the memory that caches keep.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Bytes to share out. Whoever is refused does the work without keeping the result.
#[derive(Clone, Debug, Default)]
pub struct Budget {
    total_bytes: usize,
    free_bytes: Arc<AtomicUsize>,
}

/// Bytes taken from a budget, which return when this is dropped.
#[derive(Debug)]
pub struct Claim {
    budget: Budget,
    bytes: usize,
}

impl Budget {
    pub fn new(bytes: usize) -> Self {
        Self { total_bytes: bytes, free_bytes: Arc::new(AtomicUsize::new(bytes)) }
    }

    pub fn has_plenty(&self) -> bool {
        self.free_bytes.load(Ordering::Relaxed) > self.total_bytes / 5
    }

    pub fn claim(&self, bytes: usize) -> Option<Claim> {
        self.free_bytes.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |free| free.checked_sub(bytes)).ok()?;
        Some(Claim { budget: self.clone(), bytes })
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.budget.free_bytes.fetch_add(self.bytes, Ordering::Relaxed);
    }
}
