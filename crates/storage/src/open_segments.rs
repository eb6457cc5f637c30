//! The segments that are mapped, capped well below the kernel's limit on maps.

use std::collections::HashMap;
use std::sync::Arc;

use ogham_segment::Segment;

/// At this many, the half that were used longest ago are closed. A query keeps those that it is reading.
const MAX_OPEN_SEGMENTS: usize = 20_000;

#[derive(Default)]
pub(crate) struct OpenSegments {
    by_location: HashMap<String, (Arc<Segment>, u64)>,
    uses: u64,
}

impl OpenSegments {
    pub fn get(&mut self, location: &str) -> Option<Arc<Segment>> {
        let (segment, last_use) = self.by_location.get_mut(location)?;
        self.uses += 1;
        *last_use = self.uses;
        Some(segment.clone())
    }

    pub fn insert(&mut self, location: &str, segment: Arc<Segment>) {
        if self.by_location.len() >= MAX_OPEN_SEGMENTS {
            let mut uses: Vec<u64> = self.by_location.values().map(|(_, last_use)| *last_use).collect();
            let median = *uses.select_nth_unstable(MAX_OPEN_SEGMENTS / 2).1;
            self.by_location.retain(|_, (_, last_use)| *last_use >= median);
        }
        self.uses += 1;
        self.by_location.insert(location.to_owned(), (segment, self.uses));
    }

    pub fn remove(&mut self, location: &str) -> Option<Arc<Segment>> {
        self.by_location.remove(location).map(|(segment, _)| segment)
    }
}
