//! The vocabulary that every other crate shares: Druid's types and values, time, errors, and JSON in and out.

mod batch;
mod budget;
mod cancel;
mod error;
mod interner;
pub mod json;
pub mod json_writer;
pub mod number;
mod prefetch;
mod schema;
mod suggest;
pub mod time;
mod value;

pub use batch::Batch;
pub use budget::{Budget, Claim};
pub use cancel::Cancel;
pub use error::{Error, ErrorKind, Place, Result, quoted};
pub use interner::Interner;
pub use prefetch::prefetch;
pub use schema::{Column, TIME_COLUMN, Type};
pub use suggest::{did_you_mean, nearest};
pub use value::Value;
