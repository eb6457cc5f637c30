//! Rows from outside the server's datasources, and rows on their way into one.

use std::sync::Arc;

use ogham_functions::Expr;
use ogham_types::{Batch, Cancel, Column, Result};
use serde_json::Value as Json;

use crate::Relation;

pub type SentBatches = Box<dyn Iterator<Item = Result<Batch>> + Send>;

pub trait ExternalTables: Send + Sync {
    /// The table of an `inputSource` and an `inputFormat`.
    fn table(self: Arc<Self>, source: &Json, format: &Json, columns: &[Column]) -> Result<Relation>;
}

pub trait ExternalRows: Send + Sync {
    fn read(&self, columns: &[usize], cancel: &Cancel) -> SentBatches;
}

/// An `INSERT` or a `REPLACE`.
pub struct Insert {
    pub datasource: String,
    /// For a `REPLACE`: a test whose one column is the time.
    pub overwrite: Option<Expr>,
    /// Of the time chunks, as a spec would give it.
    pub granularity: Json,
    /// The time, the columns of `CLUSTERED BY`, and then the others, each of a type that can be stored.
    pub relation: Relation,
    pub clustered_count: usize,
}
