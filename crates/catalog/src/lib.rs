//! The catalog: numbered commits, the segments that they add and hide, and tasks.
//!
//! A commit is one transaction. It happens whole or not at all, and is on disk when it returns.

mod commit;
mod lookups;
mod streams;
mod tasks;
#[cfg(test)]
mod tests;
mod timeline;

use std::path::Path;

use ogham_types::{Error, Result};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};
use sqlx::{SqlitePool, Transaction};

pub use commit::{Commit, CommitKind, Hide};
pub use streams::{MAX_REJECTED_ROWS, Positions, Receipt, RejectedRow, StreamMove, SupervisorRecord};
pub use tasks::{Task, TaskDetails, TaskOutcome, TaskState};
pub use timeline::{MergeRule, SegmentDescription, SegmentRecord, Timeline};

const FORMAT_VERSION: i64 = 1;

type Tx = Transaction<'static, sqlx::Sqlite>;

pub struct Catalog {
    /// One connection, since SQLite has one writer; waiting for the pool is fairer than waiting for its lock.
    writer: SqlitePool,
    readers: SqlitePool,
    id: String,
    lease: i64,
}

impl Catalog {
    /// Opens or creates the catalog and takes a new lease on it, which fences off every earlier holder.
    /// Tasks that were running under those have failed.
    pub async fn open(path: &Path) -> Result<Self> {
        let options = SqliteConnectOptions::new()
            .filename(path)
            .create_if_missing(true)
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full);
        let pool = |size| {
            SqlitePoolOptions::new().max_connections(size).test_before_acquire(false).connect_lazy_with(options.clone())
        };
        let (writer, readers) = (pool(1), pool(2));

        let mut tx = begin(&writer).await?;
        let (version,): (i64,) = sqlx::query_as("PRAGMA user_version").fetch_one(&mut *tx).await.map_err(failed)?;
        if version > FORMAT_VERSION {
            let cause = format!(
                "it has format version {version}, but this build reads up to {FORMAT_VERSION}; use a newer Ogham"
            );
            return Err(Error::storage(format_args!("open {}", path.display()), cause));
        }
        if version == 0 {
            sqlx::raw_sql(include_str!("schema.sql")).execute(&mut *tx).await.map_err(failed)?;
            let insert = sqlx::query("INSERT INTO catalog (id, lease) VALUES ($1, 0)");
            insert.bind(uuid::Uuid::new_v4().simple().to_string()).execute(&mut *tx).await.map_err(failed)?;
        }
        let take_lease = sqlx::query_as("UPDATE catalog SET lease = lease + 1 RETURNING id, lease");
        let (id, lease) = take_lease.fetch_one(&mut *tx).await.map_err(failed)?;
        tasks::fail_interrupted(&mut tx).await?;
        tx.commit().await.map_err(failed)?;
        Ok(Self { writer, readers, id, lease })
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// The fencing number of this holder.
    pub fn lease(&self) -> i64 {
        self.lease
    }

    pub async fn close(&self) {
        self.readers.close().await;
        self.writer.close().await;
    }
}

async fn begin(pool: &SqlitePool) -> Result<Tx> {
    pool.begin_with("BEGIN IMMEDIATE").await.map_err(failed)
}

fn failed(error: impl std::fmt::Display) -> Error {
    Error::storage("use the catalog", error)
}

fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("records are plain data")
}

fn from_json<T: serde::de::DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(failed)
}
