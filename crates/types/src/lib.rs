//! The vocabulary that every other crate shares: Druid's types and values, time, errors, and JSON in and out.

mod batch;
mod budget;
mod cancel;
pub mod document;
mod error;
mod fail_point;
mod interner;
pub mod json;
mod json_path;
pub mod json_writer;
mod lookups;
pub mod number;
mod prefetch;
mod schema;
mod sketch;
mod sorting;
mod suggest;
pub mod threads;
pub mod time;
mod value;

pub use batch::Batch;
pub use budget::{Budget, Claim};
pub use cancel::Cancel;
pub use error::{Error, ErrorKind, Place, Result, quoted};
pub use fail_point::fail_point;
pub use interner::{Interner, are_same};
pub use json_path::{JsonPath, PathStep};
pub use lookups::{LookupTable, Lookups};
pub use prefetch::prefetch;
pub use schema::{Column, TIME_COLUMN, Type};
pub use sketch::SketchKind;
pub use sorting::sorted_order;
pub use suggest::{did_you_mean, nearest};
pub use value::{Value, arrays};

/// A name as one segment of a URL's path.
pub fn path_segment(name: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
    name.bytes()
        .map(|byte| if is_plain(byte) { char::from(byte).to_string() } else { format!("%{byte:02X}") })
        .collect()
}
