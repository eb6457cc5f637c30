//! Rows on their way through a query.

use std::ops::Range;

use arrow::array::{ArrayRef, BooleanArray, UInt32Array, new_empty_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{self, FilterBuilder};
use arrow::datatypes::DataType;

use crate::Result;

/// Columns of equal length. There may be none, as under `COUNT(*)`.
#[derive(Clone, Debug)]
pub struct Batch {
    pub columns: Vec<ArrayRef>,
    pub rows: usize,
}

impl Batch {
    pub fn concat(batches: &[Self], types: &[DataType]) -> Result<Self> {
        let column = |(index, ty)| match batches {
            [] => Ok(new_empty_array(ty)),
            _ => compute::concat(
                &batches.iter().map(|batch| ArrayRef::as_ref(&batch.columns[index])).collect::<Vec<_>>(),
            ),
        };
        let columns = (0_usize..).zip(types).map(column).collect::<Result<_, _>>()?;
        Ok(Self { columns, rows: batches.iter().map(|batch| batch.rows).sum() })
    }

    pub fn slice(&self, rows: Range<usize>) -> Self {
        Self {
            columns: self.columns.iter().map(|column| column.slice(rows.start, rows.len())).collect(),
            rows: rows.len(),
        }
    }

    pub fn take(&self, rows: &UInt32Array) -> Result<Self> {
        Ok(Self { columns: compute::take_arrays(&self.columns, rows, None)?, rows: rows.len() })
    }

    /// Of its own rows, and not of the buffers that it shares with others.
    pub fn size_bytes(&self) -> usize {
        self.columns
            .iter()
            .map(|column| column.to_data().get_slice_memory_size().unwrap_or_else(|_| column.get_array_memory_size()))
            .sum()
    }

    pub fn filter(self, keep: &BooleanBuffer) -> Result<Self> {
        let predicate = FilterBuilder::new(&BooleanArray::new(keep.clone(), None)).optimize().build();
        let columns = self.columns.iter().map(|column| predicate.filter(column)).collect::<Result<_, _>>()?;
        Ok(Self { columns, rows: predicate.count() })
    }
}
