//! Ingestion: from batch tasks, pushes and streams to committed segments, all by one path.
//!
//! ```text
//! Records ─ convert ─ pieces by time chunk ─┬────────────────────┬─ partition ─ sort, roll up, encode ─ commit
//!                                           └─ spill to scratch ─┘
//! ```

mod build;
mod cells;
mod convert;
mod detect;
mod external;
mod fresh;
mod insert;
mod ledger;
mod load;
mod merge;
mod metric;
mod partition;
mod piece;
mod push;
mod reading;
mod realtime;
mod sampler;
mod schema;
mod spec;
mod supervisors;
mod tasks;
mod timestamp;
mod transform;

use ogham_types::{Error, Result};

pub use external::Externals;
pub use insert::{RunQuery, View};
pub use push::{Push, Pushed};
pub use reading::Reading;
pub use realtime::Realtime;
pub use supervisors::{Change, Supervisor};
pub use tasks::{Stage, Submitted, Tasks};

/// Runs to its end even if the caller goes away, which must not leave a change recorded but not carried out.
async fn uninterrupted<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    tokio::spawn(work).await.map_err(|error| Error::internal(error.to_string()))?
}
