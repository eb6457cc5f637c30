//! From the bytes of a source to columns of loosely typed cells.
//!
//! ```text
//! Source ─ Input ─ Splits (one thread at a time: unzip, cut between records) ─ Split (any thread: parse) ─ Records
//! ```

mod access;
mod delimited;
mod fetch;
mod format;
mod header;
mod json;
mod messages;
mod parquet;
mod policy;
mod records;
mod row_writer;
pub mod secrets;
mod source;
mod splits;
mod words;

pub use access::{Access, FetchPolicy, dynamic_config, secret};
pub use format::Format;
pub use messages::{Message, MessageFormat, Messages, Offset, Origin};
pub use policy::ReadPolicy;
pub use records::{Cell, Fields, Problem, Records, check_column_count};
pub use source::{Input, Source};
pub use splits::{Split, Splits};
