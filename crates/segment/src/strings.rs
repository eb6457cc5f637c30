//! String columns: a dictionary, an id for each value, and for multi-value rows their lengths.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, ListArray};
use arrow::buffer::OffsetBuffer;
use bytes::Bytes;
use ogham_types::{Result, Type};

use crate::data::StringData;
use crate::dictionary::{Dictionary, NULL_ID};
use crate::error::{SegmentError, ensure};
use crate::index::Index;
use crate::packed::{BLOCK_ROWS, Packed, Rows};

#[derive(Debug)]
pub struct Strings {
    dictionary: Dictionary,
    codes: Packed,
    /// The id of each code, where the codes are another column's ids.
    translation: Option<Vec<u32>>,
    has_nulls: bool,
    lengths: Option<Lengths>,
    index: Option<Index>,
}

#[derive(Debug)]
struct Lengths {
    packed: Packed,
    /// Where among the ids each block of rows starts.
    block_starts: Vec<u32>,
}

impl Strings {
    pub(crate) fn open(
        rows: usize,
        dictionary: Dictionary,
        (codes, translation): (Bytes, Option<Bytes>),
        lengths: Option<Bytes>,
        index: Option<Bytes>,
    ) -> Result<Self, SegmentError> {
        let (codes, translation) = (Packed::open(codes)?, translation.map(Packed::open).transpose()?);
        let lies_below = |packed: &Packed, end: usize| {
            packed.bounds().is_none_or(|bounds| *bounds.start() >= 0 && *bounds.end() < end as i64)
        };
        let has_ids = |translation: &Packed| {
            translation.len() == dictionary.id_count() && lies_below(translation, translation.len())
        };
        ensure(
            lies_below(&codes, dictionary.id_count()) && translation.as_ref().is_none_or(has_ids),
            "an id lies outside its dictionary",
        )?;
        let translation = translation.map(|ids| ids.read_above(0, &Rows::Range(0..ids.len())));
        let lengths = lengths.map(|lengths| Lengths::open(lengths, rows, codes.len())).transpose()?;
        ensure(lengths.is_some() || codes.len() == rows, "a column of strings has the wrong length")?;
        let has_nulls = codes.bounds().is_none_or(|bounds| *bounds.start() == i64::from(NULL_ID));
        Ok(Self { dictionary, codes, translation, has_nulls, lengths, index: index.map(Index::open).transpose()? })
    }

    pub fn dictionary(&self) -> &Dictionary {
        &self.dictionary
    }

    /// One code for each row, unless the column is multi-value. They are its ids, unless it has a translation.
    pub fn codes(&self) -> &Packed {
        &self.codes
    }

    /// The id of each code. Null is the same in both.
    pub fn translation(&self) -> Option<&[u32]> {
        self.translation.as_deref()
    }

    pub fn is_multi_value(&self) -> bool {
        self.lengths.is_some()
    }

    pub fn has_nulls(&self) -> bool {
        self.has_nulls
    }

    /// The rows that have any of `ids`, in order, if the index holds them all.
    pub fn indexed_rows(&self, ids: impl Iterator<Item = u32>) -> Result<Option<Vec<u32>>> {
        Ok(self.index.as_ref().map(|index| index.rows_of(ids)).transpose()?.flatten())
    }

    /// For a multi-value column: where each row of a block starts among the ids, and where the last ends.
    pub fn value_starts(&self, block: usize) -> Option<Vec<u32>> {
        Some(self.lengths.as_ref()?.starts(block))
    }

    /// For a multi-value column: how many values each row has, or null if its only one is.
    pub fn value_counts(&self, rows: &Rows) -> Int64Array {
        let counts = self.lengths.as_ref().expect("the column is multi-value").packed.read_longs(rows);
        let nulls = self.has_nulls.then(|| {
            let (ids, offsets) = self.read_ids(rows);
            offsets
                .iter()
                .flatten()
                .zip(&counts)
                .map(|(&first, &count)| count > 1 || ids[first as usize] != NULL_ID)
                .collect()
        });
        Int64Array::new(counts.into(), nulls)
    }

    /// The ids of the rows' values. For a multi-value column, also where each row starts among them, and the end.
    pub fn read_ids(&self, rows: &Rows) -> (Vec<u32>, Option<Vec<u32>>) {
        let (mut ids, offsets) = self.read_codes(rows);
        if let Some(translation) = self.translation() {
            ids.iter_mut().for_each(|id| *id = translation[*id as usize]);
        }
        (ids, offsets)
    }

    fn read_codes(&self, rows: &Rows) -> (Vec<u32>, Option<Vec<u32>>) {
        let Some(lengths) = &self.lengths else { return (self.codes.read_above(0, rows), None) };
        if let Rows::Range(range) = rows
            && let mut blocks = rows.by_block()
            && let (Some((block, _)), None) = (blocks.next(), blocks.next())
        {
            let starts = &lengths.starts(block)[range.start % BLOCK_ROWS..][..=range.len()];
            let ids = self.codes.read_above(0, &Rows::Range(starts[0] as usize..starts[range.len()] as usize));
            return (ids, Some(starts.iter().map(|start| start - starts[0]).collect()));
        }
        let (mut positions, mut offsets) = (Vec::with_capacity(rows.len() * 3), Vec::with_capacity(rows.len() + 1));
        offsets.push(0);
        for (block, wanted) in rows.by_block() {
            let starts = lengths.starts(block);
            for row in wanted.iter() {
                let (start, end, known) = (starts[row % BLOCK_ROWS], starts[row % BLOCK_ROWS + 1], positions.len());
                // Writing too many and dropping the rest spares a branch that cannot be foreseen.
                positions
                    .extend_from_slice(&std::array::from_fn::<u32, 8, _>(|index| start.wrapping_add(index as u32)));
                positions.extend(start.saturating_add(8)..end);
                positions.truncate(known + (end - start) as usize);
                offsets.push(positions.len() as u32);
            }
        }
        // A repeated row steps back among the ids, which a read by block cannot do.
        let ids = if positions.is_sorted() {
            self.codes.read_above(0, &Rows::At(&positions))
        } else {
            positions.iter().map(|&position| self.codes.get(position as usize) as u32).collect()
        };
        (ids, Some(offsets))
    }

    pub fn read(&self, rows: &Rows) -> Result<ArrayRef> {
        let (ids, offsets) = self.read_ids(rows);
        Ok(into_rows(Arc::new(self.dictionary.take(&ids)?), offsets.as_deref()))
    }

    /// The rows with a dictionary of only their own values.
    pub(crate) fn read_data(&self, rows: &Rows) -> Result<StringData> {
        let (mut ids, offsets) = self.read_ids(rows);
        let mut new_ids = vec![0; self.dictionary.id_count()];
        new_ids[NULL_ID as usize] = 1;
        ids.iter().for_each(|&id| new_ids[id as usize] = 1);
        let used: Vec<u32> = (0..new_ids.len() as u32).filter(|&id| new_ids[id as usize] == 1).collect();
        (0..).zip(&used).for_each(|(new_id, &id)| new_ids[id as usize] = new_id);
        ids.iter_mut().for_each(|id| *id = new_ids[*id as usize]);
        Ok(StringData { entries: self.dictionary.decode(used.into_iter())?, ids, offsets })
    }
}

/// Gathers strings into multi-value rows, if there are offsets.
pub fn into_rows(values: ArrayRef, offsets: Option<&[u32]>) -> ArrayRef {
    let Some(offsets) = offsets else { return values };
    let offsets = OffsetBuffer::new(offsets.iter().map(|&offset| offset as i32).collect());
    Arc::new(ListArray::new(Type::String.list_item(), offsets, values, None))
}

impl Lengths {
    fn open(bytes: Bytes, rows: usize, values: usize) -> Result<Self, SegmentError> {
        let mut lengths = Self { packed: Packed::open(bytes)?, block_starts: vec![0] };
        for block in 0..lengths.packed.blocks().len() {
            let starts = lengths.starts(block);
            lengths.block_starts.extend(starts.last());
        }
        let adds_up = lengths.packed.len() == rows && lengths.block_starts.last() == Some(&(values as u32));
        ensure(adds_up, "the lengths of multi-value rows do not add up")?;
        Ok(lengths)
    }

    /// Where each row of a block starts among the ids, and where the last ends.
    fn starts(&self, block: usize) -> Vec<u32> {
        let first = block * BLOCK_ROWS;
        let mut starts = self.packed.read_above(0, &Rows::Range(first..first + self.packed.block_len(block)));
        starts.push(0);
        let mut next = self.block_starts[block];
        for slot in &mut starts {
            next = next.wrapping_add(std::mem::replace(slot, next));
        }
        starts
    }
}
