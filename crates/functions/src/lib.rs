//! Typed expressions, and each scalar function and aggregator, written once over Arrow arrays.
//!
//! The fused scan, DataFusion's operators and roll-up all evaluate through this crate, so they cannot disagree.

pub mod aggregate;
mod arithmetic;
mod build;
mod cast;
mod choose;
mod compare;
mod evaluate;
mod expr;
mod lambda;
mod lanes;
pub mod library;
mod multi_value;
mod nested;
pub mod sketch;
pub mod window;

pub use arithmetic::Arithmetic;
pub use cast::cast_array;
pub use compare::{Comparison, ValueSet, comparable};
pub use evaluate::true_rows;
pub use expr::{Expr, Function, Kernel, position_or_push};
pub use lambda::Lambda;
pub use lanes::{map_each, mark_each};
pub use multi_value::combine;
pub use nested::{column_of, flatten};
