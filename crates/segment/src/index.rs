//! The inverted index of a string column: the rows of each rare value, as roaring bitmaps.
//!
//! Scanning packed ids is so quick that an index beats it only for rare values, and it would double the size of a
//! column whose values are all rare. So the rarest values are indexed, as far as a small share of the column allows.

use bytes::Bytes;
use croaring::{Bitmap, Portable};

use crate::data::StringData;
use crate::error::{SegmentError, ensure};
use crate::packed::{BLOCK_ROWS, field};

/// A value is rare when at most one row in this many has it.
const RARE_RATIO: usize = 512;
/// The index may take one byte for this many bytes of ids.
const SIZE_RATIO: usize = 8;
const FEW_IDS: usize = 16;
const ENTRY_BYTES: usize = 8;

#[derive(Debug)]
pub(crate) struct Index {
    /// Pairs of an id and the end of its bitmap, in order of id.
    table: Bytes,
    bitmaps: Bytes,
}

impl Index {
    pub fn encode(data: &StringData, ids_bytes: usize) -> Option<Vec<u8>> {
        let rows = data.rows();
        // Among so few values a scan takes a few bits for each row, and no index is much quicker.
        if rows <= BLOCK_ROWS || data.id_count() <= FEW_IDS {
            return None;
        }
        let mut counts = vec![0_usize; data.id_count()];
        for &id in &data.ids {
            counts[id as usize] += 1;
        }
        let likely_bytes = |count: usize| ENTRY_BYTES + 8 + 2 * count + 8 * count.min(rows.div_ceil(1 << 16));
        let size = |most: usize| {
            counts.iter().filter(|&&count| (1..=most).contains(&count)).map(|&count| likely_bytes(count)).sum::<usize>()
        };
        let mut thresholds = std::iter::successors(Some(rows / RARE_RATIO), |most| Some(most / 4));
        let most = thresholds.find(|&most| size(most) <= ids_bytes / SIZE_RATIO)?;
        let rare: Vec<u32> = (0..counts.len() as u32).filter(|&id| (1..=most).contains(&counts[id as usize])).collect();
        if rare.is_empty() {
            return None;
        }

        let (mut bitmaps, mut places) = (vec![Bitmap::new(); rare.len()], vec![usize::MAX; counts.len()]);
        rare.iter().enumerate().for_each(|(place, &id)| places[id as usize] = place);
        let mut row = 0;
        for (value, &id) in data.ids.iter().enumerate() {
            if let Some(bitmap) = bitmaps.get_mut(places[id as usize]) {
                row = data.offsets.as_ref().map_or(value, |ends| {
                    row + ends[row + 1..].iter().take_while(|&&end| end as usize <= value).count()
                });
                bitmap.add(row as u32);
            }
        }
        let (mut out, mut serialized) = ((rare.len() as u32).to_le_bytes().to_vec(), Vec::new());
        for (id, mut bitmap) in rare.into_iter().zip(bitmaps) {
            bitmap.run_optimize();
            serialized.extend(bitmap.serialize::<Portable>());
            out.extend([id, serialized.len() as u32].into_iter().flat_map(u32::to_le_bytes));
        }
        out.append(&mut serialized);
        Some(out)
    }

    pub fn open(bytes: Bytes) -> Result<Self, SegmentError> {
        ensure(bytes.len() >= 4, "an index lacks its header")?;
        let end = 4 + u32::from_le_bytes(field(&bytes, 0)) as usize * ENTRY_BYTES;
        ensure(end <= bytes.len(), "an index lacks its table")?;
        Ok(Self { table: bytes.slice(4..end), bitmaps: bytes.slice(end..) })
    }

    /// The rows that have any of `ids`, in order; `None` unless every id is indexed.
    pub fn rows_of(&self, ids: impl Iterator<Item = u32>) -> Result<Option<Vec<u32>>, SegmentError> {
        let table = self.table.as_chunks::<ENTRY_BYTES>().0;
        let end_of = |position: usize| u32::from_le_bytes(field(&table[position], 4)) as usize;
        let find = |id: u32| table.binary_search_by_key(&id, |entry| u32::from_le_bytes(field(entry, 0))).ok();
        let Some(positions) = ids.map(find).collect::<Option<Vec<_>>>() else { return Ok(None) };
        let mut rows = Bitmap::new();
        for position in positions {
            let bytes = self.bitmaps.get(position.checked_sub(1).map_or(0, end_of)..end_of(position));
            rows |= bytes
                .and_then(Bitmap::try_deserialize::<Portable>)
                .ok_or(SegmentError::Damaged("a bitmap is malformed"))?;
        }
        Ok(Some(rows.to_vec()))
    }
}
