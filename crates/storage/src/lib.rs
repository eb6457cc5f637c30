//! A node's data folder, and the write path: store segments, commit, and show the new timeline to queries.
//!
//! ```text
//! lock                                 held while a server runs
//! catalog.sqlite                       commits, segments and tasks
//! segments/<catalog>/<lease>/<n>.ogh   deep storage
//! scratch/                             spills; emptied at start
//! ```

mod deep;
mod open_segments;
mod replaces;
mod sweep;

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use ogham_catalog::{Catalog, Commit, CommitKind, SegmentDescription, Timeline};
use ogham_segment::Segment;
use ogham_types::time::{Interval, now_ms};
use ogham_types::{Budget, Error, ErrorKind, Lookups, Result};
use parking_lot::{Mutex, RwLock};

pub use deep::{DeepStorage, NewFile};
use open_segments::OpenSegments;
pub use replaces::Replace;
use replaces::ReplaceQueue;

/// Every datasource at one moment, with those that were dropped.
pub type Timelines = Arc<BTreeMap<String, Arc<Timeline>>>;

pub struct Store {
    folder: PathBuf,
    catalog: Catalog,
    deep: DeepStorage,
    timelines: RwLock<Timelines>,
    open_segments: Mutex<OpenSegments>,
    retired: Mutex<Vec<sweep::Retired>>,
    replaces: Arc<ReplaceQueue>,
    /// Held from a commit's start until its timeline is shown, so that timelines are shown in order.
    committing: tokio::sync::Mutex<()>,
    last_version_ms: AtomicI64,
    cache_budget: Budget,
    lookups: Lookups,
    _lock: File,
}

impl Store {
    pub async fn open(folder: &Path, cache_budget: Budget) -> Result<Arc<Self>> {
        let unusable = |error| Error::storage(format_args!("use the data folder {}", folder.display()), error);
        if !folder.exists() {
            // The catalog holds the secrets of supervisors.
            deep::create_folder(folder)
                .and_then(|()| fs::set_permissions(folder, fs::Permissions::from_mode(0o700)))
                .map_err(unusable)?;
        }
        let folder = folder.canonicalize().map_err(unusable)?;
        let lock = File::create(folder.join("lock")).map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::new(
                ErrorKind::Conflict,
                format!(
                    "another server is using the data folder {}; stop it, or give another --data-dir",
                    folder.display()
                ),
            ),
            TryLockError::Error(error) => unusable(error),
        })?;
        let scratch = folder.join("scratch");
        if scratch.exists() {
            fs::remove_dir_all(&scratch).map_err(unusable)?;
        }
        fs::create_dir(scratch).map_err(unusable)?;

        let catalog = Catalog::open(&folder.join("catalog.sqlite")).await?;
        let timelines =
            catalog.timelines().await?.into_iter().map(|timeline| (timeline.datasource.clone(), Arc::new(timeline)));
        let store = Arc::new(Self {
            retired: Mutex::default(),
            deep: DeepStorage::new(folder.join("segments"), catalog.id(), catalog.lease()),
            timelines: RwLock::new(Arc::new(timelines.collect())),
            open_segments: Mutex::default(),
            replaces: Arc::default(),
            committing: tokio::sync::Mutex::default(),
            last_version_ms: AtomicI64::new(0),
            lookups: Lookups::default(),
            _lock: lock,
            folder,
            catalog,
            cache_budget,
        });
        store.sweep().await?;
        Ok(store)
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn scratch_folder(&self) -> PathBuf {
        self.folder.join("scratch")
    }

    pub fn lookups(&self) -> &Lookups {
        &self.lookups
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    pub fn deep_storage(&self) -> &DeepStorage {
        &self.deep
    }

    pub fn cache_budget(&self) -> &Budget {
        &self.cache_budget
    }

    pub fn timelines(&self) -> Timelines {
        self.timelines.read().clone()
    }

    pub fn timeline(&self, datasource: &str) -> Arc<Timeline> {
        self.timelines.read().get(datasource).cloned().unwrap_or_else(|| Arc::new(Timeline::empty(datasource)))
    }

    /// The time now, but later than any given before, to tell one writer's segments from another's.
    pub fn new_version_ms(&self) -> i64 {
        self.last_version_ms.fetch_max(now_ms(), Ordering::Relaxed);
        self.last_version_ms.fetch_add(1, Ordering::Relaxed)
    }

    pub fn segment(&self, datasource: &str, description: &SegmentDescription) -> Result<Arc<Segment>> {
        if let Some(segment) = self.open_segments.lock().get(&description.location) {
            return Ok(segment);
        }
        let bytes = description.inline.clone().map_or_else(|| self.deep.map(&description.location), Ok);
        let segment = bytes.and_then(|bytes| Segment::open(&description.location, bytes, self.cache_budget.clone()));
        let segment =
            Arc::new(segment.map_err(|error| error.within(format_args!("segment [{}]", description.id(datasource))))?);
        self.open_segments.lock().insert(&description.location, segment.clone());
        Ok(segment)
    }

    /// Joins the queue of replaces, and sets the barrier: rows appended from now on will stay.
    pub fn queue_replace(&self, datasource: &str, intervals: Vec<Interval>) -> Replace {
        self.replaces.join(datasource, intervals, || self.timeline(datasource).commit)
    }

    /// The timeline, with the barriers of the replaces that are queued. No merge may join rows from both sides of one.
    pub fn timeline_with_barriers(&self, datasource: &str) -> (Arc<Timeline>, Vec<i64>) {
        // In this order, a replace that is missed has either committed or a barrier at or past this timeline.
        loop {
            let (timeline, barriers) = (self.timeline(datasource), self.replaces.barriers(datasource));
            if self.timeline(datasource).last_hiding_commit == timeline.last_hiding_commit {
                return (timeline, barriers);
            }
        }
    }

    /// When this returns, the commit is durable and every new query sees it. Its segments are stored already.
    pub async fn commit(self: &Arc<Self>, datasource: &str, commit: Commit) -> Result<Arc<Timeline>> {
        // Its own task, because a caller that goes away must not leave a commit that landed unseen.
        let (store, datasource) = (self.clone(), datasource.to_owned());
        let committing = tokio::spawn(async move { store.commit_and_show(&datasource, &commit).await });
        committing.await.map_err(|error| Error::internal(error.to_string()))?
    }

    async fn commit_and_show(&self, datasource: &str, commit: &Commit) -> Result<Arc<Timeline>> {
        let _in_order = self.committing.lock().await;
        let before = self.timeline(datasource);
        let after = match self.catalog.commit(&before, commit).await {
            // It may have landed all the same, which its token will tell.
            Err(error) if error.kind == ErrorKind::Storage => self.catalog.commit(&before, commit).await,
            outcome => outcome,
        };
        let after = Arc::new(after?);
        Arc::make_mut(&mut self.timelines.write()).insert(datasource.to_owned(), after.clone());
        if commit.kind != CommitKind::Append {
            self.retire(&before, &after, commit.kind == CommitKind::Merge);
        }
        Ok(after)
    }

    /// Hides every row of a datasource, and returns how many segments that was. Their files are kept.
    pub async fn drop_datasource(self: &Arc<Self>, datasource: &str) -> Result<usize> {
        let replace = self.queue_replace(datasource, vec![Interval::ETERNITY]);
        replace.wait_for_turn().await;
        let segments = self.timeline(datasource).segments.len();
        if segments > 0 {
            self.commit(
                datasource,
                Commit { hide: Some(replace.hide(vec![Interval::ETERNITY])), ..Commit::new(CommitKind::Drop) },
            )
            .await?;
        }
        Ok(segments)
    }
}
