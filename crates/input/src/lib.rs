//! From the bytes of a source to columns of loosely typed cells.
//!
//! ```text
//! Source ─ Input ─ Splits (one thread at a time: unzip, cut between records) ─ Split (any thread: parse) ─ Records
//! ```

mod access;
mod delimited;
mod fetch;
mod format;
mod formats;
mod guess;
mod header;
mod json;
mod messages;
mod policy;
mod records;
mod row_writer;
pub mod secrets;
mod sources;
mod splits;
mod unpack;
mod uploads;
mod words;

pub use access::{Access, FetchPolicy, dynamic_config, secret};
pub use format::Format;
pub use formats::ArrayKind;
pub use guess::guess_format;
pub use messages::{Message, MessageFormat, Messages, Offset, Origin};
pub use policy::ReadPolicy;
pub use records::{Cell, Fields, Problem, Records, check_column_count};
pub use sources::{Input, Source, Stored};
pub use splits::{Part, Split, Splits};
pub use uploads::Uploads;
