//! Letting go of segments that nothing needs any more.

use std::sync::{Arc, Weak};

use ogham_catalog::{SegmentRecord, Timeline};
use ogham_types::{Result, fail_point};

use crate::Store;

/// A segment that has left its timeline, but that a running query may still read.
pub(crate) struct Retired {
    record: Weak<SegmentRecord>,
    location: String,
    /// A hidden segment's file is kept, so that the hiding can be undone.
    is_forgotten: bool,
}

impl Store {
    pub(crate) fn retire(&self, before: &Timeline, after: &Timeline, is_merge: bool) {
        let kept: std::collections::HashSet<&String> =
            after.segments.iter().map(|segment| &segment.description.location).collect();
        let gone = before.segments.iter().filter(|segment| !kept.contains(&segment.description.location));
        self.retired.lock().extend(gone.map(|segment| Retired {
            record: Arc::downgrade(segment),
            location: segment.description.location.clone(),
            is_forgotten: is_merge && segment.is_whole() && segment.description.inline.is_none(),
        }));
    }

    /// Closes the retired segments that no query holds, and deletes those that were merged away.
    pub fn release_retired(&self) {
        let released: Vec<Retired> =
            self.retired.lock().extract_if(.., |retired| retired.record.strong_count() == 0).collect();
        for Retired { location, is_forgotten, .. } in released {
            let _unmapped_outside_the_lock = self.open_segments.lock().remove(&location);
            if is_forgotten {
                fail_point("before-delete");
                self.deep.delete(&location);
                fail_point("after-delete");
            }
        }
    }

    /// Deletes the files that earlier servers wrote, but did not live to commit or to delete.
    pub(crate) async fn sweep(&self) -> Result<()> {
        let named = self.catalog.locations().await?;
        self.deep
            .earlier_files()
            .filter(|location| !named.contains(location))
            .for_each(|location| self.deep.delete(&location));
        Ok(())
    }
}
