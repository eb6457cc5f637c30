//! Rows on their way through a query.

use arrow::array::{ArrayRef, BooleanArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::FilterBuilder;

use crate::Result;

/// Columns of equal length. There may be none, as under `COUNT(*)`.
#[derive(Clone, Debug)]
pub struct Batch {
    pub columns: Vec<ArrayRef>,
    pub rows: usize,
}

impl Batch {
    pub fn filter(self, keep: &BooleanBuffer) -> Result<Self> {
        let predicate = FilterBuilder::new(&BooleanArray::new(keep.clone(), None)).optimize().build();
        let columns = self.columns.iter().map(|column| predicate.filter(column)).collect::<Result<_, _>>()?;
        Ok(Self { columns, rows: predicate.count() })
    }
}
