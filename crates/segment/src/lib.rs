//! The segment file format, which `FORMAT.md` specifies.
//!
//! ```text
//! ColumnData ─ EncodedColumn ─ SegmentWriter ─ bytes ─ Segment ─ ColumnReader ─ Arrow arrays, ids, masks
//! ```

mod arrays;
mod blobs;
mod buckets;
mod data;
mod dictionary;
mod error;
mod footer;
mod index;
pub mod kernels;
mod numbers;
mod packed;
mod paths;
mod reader;
mod strings;
#[cfg(test)]
mod tests;
mod twins;
mod writer;

pub use data::{ColumnData, StringData};
pub use dictionary::{Dictionary, NULL_ID};
pub use error::SegmentError;
pub use footer::{ColumnMeta, Encoding, FORMAT_VERSION, Footer, Part};
pub use numbers::Numbers;
pub use packed::{BLOCK_ROWS, BLOCK_WORDS, Block, BlockMask, Packed, Rows};
pub use paths::path_column;
pub use reader::{ColumnReader, Segment, map_file};
pub use strings::{Strings, into_rows};
pub use writer::{EncodedColumn, SegmentWriter};
