//! The formats of files other than JSON and CSV.

mod arrays;
pub(crate) mod avro;
pub(crate) mod lines;
pub(crate) mod orc;
pub(crate) mod parquet;

use ogham_types::Error;

pub use self::arrays::ArrayKind;

/// How many rows of a columnar file are handed on at a time.
const BATCH_ROWS: usize = 1 << 13;

fn malformed(format: &str, cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("it cannot be read as {format}: {cause}"))
}
