//! From the bytes of a source to columns of loosely typed cells.
//!
//! ```text
//! Source ─ Input ─ Splits (one thread at a time: unzip, cut between records) ─ Split (any thread: parse) ─ Records
//! ```

mod delimited;
mod format;
mod header;
mod json;
mod parquet;
mod policy;
mod records;
mod source;
mod splits;

pub use format::Format;
pub use policy::ReadPolicy;
pub use records::{Cell, Fields, Problem, Records, check_column_count};
pub use source::{Input, Source};
pub use splits::{Split, Splits};
