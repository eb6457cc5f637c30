//! Columns of arrays: where each row starts among the elements, which are a column of their own.

use arrow::array::{Array, ArrayRef, LargeListArray, new_null_array};
use arrow::buffer::OffsetBuffer;
use bytes::Bytes;
use ogham_types::{Result, Type};

use crate::error::{SegmentError, ensure};
use crate::packed::{Packed, Rows};
use crate::reader::ColumnReader;

#[derive(Debug)]
pub struct Arrays {
    offsets: Packed,
    is_present: Packed,
    elements: ColumnReader,
    element_count: usize,
}

impl Arrays {
    /// Returns the offsets, which rows are not null, and the elements, of which there is at least one.
    pub(crate) fn encode(lists: &LargeListArray) -> (Vec<u8>, Vec<u8>, ArrayRef) {
        let (first, last) = (lists.offsets()[0], lists.offsets()[lists.len()]);
        let offsets: Vec<i64> = lists.offsets().iter().map(|offset| offset - first).collect();
        let is_present: Vec<u32> = (0..lists.len()).map(|row| lists.is_valid(row).into()).collect();
        let elements = match last - first {
            0 => new_null_array(lists.values().data_type(), 1),
            count => lists.values().slice(first as usize, count as usize),
        };
        (Packed::encode_plain(&offsets), Packed::encode_plain(&is_present), elements)
    }

    pub(crate) fn open(
        rows: usize,
        offsets: Bytes,
        is_present: Bytes,
        elements: ColumnReader,
        element_count: usize,
    ) -> Result<Self, SegmentError> {
        let (offsets, is_present) = (Packed::open(offsets)?, Packed::open(is_present)?);
        ensure(offsets.len() == rows + 1 && is_present.len() == rows, "a column of arrays has the wrong length")?;
        Ok(Self { offsets, is_present, elements, element_count })
    }

    pub fn ty(&self) -> Type {
        self.elements.ty().array_of()
    }

    pub(crate) fn read(&self, rows: &Rows) -> Result<ArrayRef> {
        let (mut positions, mut lengths) = (Vec::new(), Vec::with_capacity(rows.len()));
        for row in rows.iter() {
            let (start, end) = (self.offsets.get(row), self.offsets.get(row + 1));
            ensure(
                0 <= start && start <= end && end <= self.element_count as i64,
                "an array lies outside its elements",
            )?;
            positions.extend(start as u32..end as u32);
            lengths.push((end - start) as usize);
        }
        let elements =
            self.elements.read(&if positions.is_empty() { Rows::Range(0..0) } else { Rows::of(&positions) })?;
        let nulls = self.is_present.read_longs(rows).into_iter().map(|is_present| is_present == 1).collect();
        Ok(ogham_types::arrays(OffsetBuffer::from_lengths(lengths), elements, Some(nulls)))
    }
}
