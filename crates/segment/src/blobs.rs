//! Columns of opaque bytes, such as sketches. An empty value is null.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray};
use bytes::Bytes;
use ogham_types::Result;

use crate::error::{SegmentError, ensure};
use crate::packed::{Packed, Rows};

#[derive(Debug)]
pub struct Blobs {
    offsets: Packed,
    bytes: Bytes,
}

impl Blobs {
    /// Returns the offsets and the bytes.
    pub(crate) fn encode(array: &BinaryArray) -> (Vec<u8>, Vec<u8>) {
        let (mut offsets, mut bytes) = (vec![0], Vec::new());
        for value in array {
            bytes.extend_from_slice(value.unwrap_or_default());
            offsets.push(bytes.len() as i64);
        }
        (Packed::encode_plain(&offsets), bytes)
    }

    pub(crate) fn open(rows: usize, offsets: Bytes, bytes: Bytes) -> Result<Self, SegmentError> {
        let offsets = Packed::open(offsets)?;
        ensure(offsets.len() == rows + 1, "a column of bytes has the wrong length")?;
        Ok(Self { offsets, bytes })
    }

    pub(crate) fn read(&self, rows: &Rows) -> Result<ArrayRef> {
        let value = |row| {
            let bytes = self.bytes.get(self.offsets.get(row) as usize..self.offsets.get(row + 1) as usize);
            let bytes = bytes.ok_or(SegmentError::Damaged("a value lies outside its part"))?;
            Ok(Some(bytes).filter(|bytes| !bytes.is_empty()))
        };
        Ok(Arc::new(rows.iter().map(value).collect::<Result<BinaryArray>>()?))
    }
}
