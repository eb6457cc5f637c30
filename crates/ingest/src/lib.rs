//! Ingestion: from a spec and its input to committed segments.
//!
//! ```text
//! Records ─ convert ─ pieces by time chunk ─┬────────────────────┬─ partition ─ sort, roll up, encode ─ commit
//!                                           └─ spill to scratch ─┘
//! ```

mod build;
mod cells;
mod convert;
mod ledger;
mod load;
mod partition;
mod piece;
mod schema;
mod secrets;
mod spec;
mod tasks;
mod timestamp;

pub use tasks::{Submitted, Tasks};
