//! Ids that mean the same string in every segment of a datasource, so that groups meet without comparing text.
//!
//! They are an index: built from dictionaries alone, kept within a budget, and built again if they were let go.

use std::sync::{Arc, Weak};

use arrow::array::{Array, StringArray};
use hashbrown::HashMap;
use ogham_segment::{NULL_ID, Strings};
use ogham_types::{Budget, Claim, Interner, Result};
use parking_lot::{Mutex, RwLock};

/// The shared id of each of a segment's own; `None` where they are the same.
pub(crate) type IdMap = Option<Arc<[u32]>>;

#[derive(Default)]
pub(crate) struct SharedIds {
    inner: RwLock<Inner>,
}

#[derive(Default)]
struct Inner {
    strings: Interner,
    /// By segment, with its column, which tells when the segment has been closed.
    maps: HashMap<String, (IdMap, Weak<Strings>)>,
    map_bytes: usize,
    maps_at_last_purge: usize,
}

impl SharedIds {
    /// One more than the greatest id.
    pub fn id_count(&self) -> usize {
        self.inner.read().strings.len() + 1
    }

    pub fn size_bytes(&self) -> usize {
        let inner = self.inner.read();
        inner.strings.size_bytes() + inner.map_bytes
    }

    pub fn intern(&self, texts: &StringArray) -> Vec<u32> {
        /// Others may use the ids between batches.
        const BATCH: usize = 16_384;
        let mut ids = Vec::with_capacity(texts.len());
        for start in (0..texts.len()).step_by(BATCH) {
            let texts = texts.slice(start, BATCH.min(texts.len() - start));
            self.inner.write().strings.intern_all(texts.iter(), |id| ids.push(id.map_or(NULL_ID, |id| id + 1)));
        }
        ids
    }

    pub fn knows(&self, segment: &str) -> bool {
        self.inner.read().maps.contains_key(segment)
    }

    pub fn map_of(&self, segment: &str, column: &Arc<Strings>) -> Result<IdMap> {
        if let Some((map, _)) = self.inner.read().maps.get(segment) {
            return Ok(map.clone());
        }
        let ids = self.intern(&column.dictionary().entries_once()?);
        let map: IdMap = (0..).zip(&ids).any(|(own, &shared)| own != shared).then(|| ids.into());
        let bytes = |map: &IdMap| 256 + map.as_ref().map_or(0, |map| map.len() * 4);
        let inner = &mut *self.inner.write();
        // A stream's segments are merged away within seconds.
        if inner.maps.len() > 2 * inner.maps_at_last_purge + 16 {
            inner.maps.retain(|_, (_, column)| column.strong_count() > 0);
            (inner.map_bytes, inner.maps_at_last_purge) =
                (inner.maps.values().map(|(map, _)| bytes(map)).sum(), inner.maps.len());
        }
        inner.map_bytes += bytes(&map);
        inner.maps.insert(segment.to_owned(), (map.clone(), Arc::downgrade(column)));
        Ok(map)
    }

    pub fn texts(&self, ids: &[u64]) -> StringArray {
        self.inner.read().strings.take(ids.iter().map(|id| Some(id.checked_sub(1)? as u32)))
    }
}

/// The shared ids of every column that has been grouped by.
pub struct SharedIdCache {
    budget: Budget,
    columns: Mutex<HashMap<(String, String), Cached>>,
    announced: Mutex<HashMap<(String, String), i64>>,
}

#[derive(Default)]
struct Cached {
    generation: i64,
    ids: Arc<SharedIds>,
    claim: Option<Claim>,
}

/// One datasource's part of the cache.
#[derive(Clone)]
pub struct Vocabulary {
    pub cache: Arc<SharedIdCache>,
    pub datasource: String,
    /// Changes when segments leave the datasource, so that their strings do not linger.
    pub generation: i64,
}

impl SharedIdCache {
    pub fn new(budget: Budget) -> Self {
        Self { budget, columns: Mutex::default(), announced: Mutex::default() }
    }
}

impl Vocabulary {
    pub(crate) fn of_column(&self, column: &str) -> Arc<SharedIds> {
        let mut columns = self.cache.columns.lock();
        let cached = columns.entry((self.datasource.clone(), column.to_owned())).or_default();
        if cached.generation < self.generation {
            *cached = Cached { generation: self.generation, ..Cached::default() };
        }
        cached.ids.clone()
    }

    /// A column's ids, if it has any.
    pub(crate) fn known(&self, column: &str) -> Option<Arc<SharedIds>> {
        self.cache.columns.lock().get(&(self.datasource.clone(), column.to_owned())).map(|cached| cached.ids.clone())
    }

    /// True the first time that it is asked about something of this generation.
    pub(crate) fn is_news(&self, what: String) -> bool {
        self.cache.announced.lock().insert((self.datasource.clone(), what), self.generation) != Some(self.generation)
    }

    pub(crate) fn has_room(&self) -> bool {
        self.cache.budget.has_plenty()
    }

    /// Charges a column's ids to the budget. To make room the other columns are let go, and at last this one.
    pub(crate) fn settle(&self, column: &str, ids: &SharedIds) {
        let (key, size_bytes) = ((self.datasource.clone(), column.to_owned()), ids.size_bytes());
        let mut columns = self.cache.columns.lock();
        let Some(mut cached) = columns.remove(&key) else { return };
        cached.claim = None;
        cached.claim = self.cache.budget.claim(size_bytes).or_else(|| {
            columns.clear();
            self.cache.budget.claim(size_bytes)
        });
        if cached.claim.is_some() {
            columns.insert(key, cached);
        }
    }
}
