//! Whole columns in memory, on their way into a segment.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray, UInt32Array};
use arrow::buffer::{BooleanBuffer, OffsetBuffer};
use arrow::compute;
use arrow::datatypes::DataType;
use ogham_types::{Error, Interner, Result, SketchKind, Type, prefetch, sorted_order};

use crate::dictionary::NULL_ID;
use crate::packed::Rows;
use crate::strings::into_rows;

#[derive(Clone, Debug)]
pub enum ColumnData {
    /// Numbers, arrays or JSON.
    Plain(ArrayRef),
    Sketches(SketchKind, ArrayRef),
    Strings(StringData),
}

#[derive(Clone, Debug)]
pub struct StringData {
    /// The value of each id, starting with null.
    pub entries: StringArray,
    pub ids: Vec<u32>,
    /// For multi-value rows: where each starts in `ids`, and where the last ends. No row is empty.
    pub offsets: Option<Vec<u32>>,
}

impl ColumnData {
    pub fn typed(array: ArrayRef, ty: Type) -> Result<Self> {
        match ty.sketch() {
            Some(kind) => Ok(Self::Sketches(kind, array)),
            None => Self::from_array(array),
        }
    }

    /// For anything but sketches, whose kind an array does not tell.
    pub fn from_array(array: ArrayRef) -> Result<Self> {
        let (strings, offsets) = match array.data_type() {
            DataType::Utf8 => (array, None),
            DataType::List(_) => {
                let lists = array.as_list::<i32>();
                let (first, last) = (lists.offsets()[0], lists.offsets()[lists.len()]);
                let offsets = lists.offsets().iter().map(|&offset| (offset - first) as u32).collect();
                (lists.values().slice(first as usize, (last - first) as usize), Some(offsets))
            }
            _ => return Ok(Self::Plain(array)),
        };
        let mut interner = Interner::default();
        let id = |value: Option<&str>| value.map_or(NULL_ID, |value| interner.intern(value) + 1);
        let ids = strings.as_string::<i32>().iter().map(id).collect();
        Ok(Self::Strings(StringData::new(interner, ids, offsets)?))
    }

    pub fn to_array(&self) -> Result<ArrayRef> {
        match self {
            Self::Plain(array) | Self::Sketches(_, array) => Ok(array.clone()),
            Self::Strings(data) => {
                Ok(into_rows(Arc::new(take_strings(&data.entries, &data.ids)?), data.offsets.as_deref()))
            }
        }
    }

    pub fn ty(&self) -> Type {
        match self {
            Self::Strings(data) if data.offsets.is_some() => Type::MultiString,
            Self::Strings(_) => Type::String,
            Self::Sketches(kind, _) => Type::Sketch(*kind),
            Self::Plain(array) => Type::of_stored(array.data_type()),
        }
    }

    pub fn rows(&self) -> usize {
        match self {
            Self::Plain(array) | Self::Sketches(_, array) => array.len(),
            Self::Strings(data) => data.rows(),
        }
    }

    pub fn size_bytes(&self) -> usize {
        match self {
            Self::Plain(array) | Self::Sketches(_, array) => array.get_buffer_memory_size(),
            Self::Strings(data) => {
                data.entries.get_buffer_memory_size() + 4 * (data.ids.len() + data.offsets.as_ref().map_or(0, Vec::len))
            }
        }
    }

    /// The rows at these positions, which may come in any order.
    pub fn take(&self, rows: &Rows) -> Result<Self> {
        let taken = match (self, rows) {
            (Self::Strings(data), _) => return Ok(Self::Strings(data.take(rows))),
            (_, Rows::Range(range)) => self.to_array()?.slice(range.start, range.len()),
            (_, Rows::At(rows)) => compute::take(&self.to_array()?, &UInt32Array::from(rows.to_vec()), None)?,
        };
        Self::typed(taken, self.ty())
    }

    /// Joins columns of one type, end to end. Strings get a sorted dictionary of the values that are used.
    pub fn concat(parts: impl IntoIterator<Item = Result<Self>>) -> Result<Self> {
        let (mut arrays, mut strings, mut ty) = (Vec::new(), StringsJoiner::default(), Type::Null);
        for part in parts {
            let part = part?;
            ty = part.ty();
            match part {
                Self::Plain(array) | Self::Sketches(_, array) => arrays.push(array),
                Self::Strings(data) => strings.push(&data),
            }
        }
        if arrays.is_empty() {
            return strings.finish().map(Self::Strings);
        }
        assert!(strings.ids.is_empty(), "parts are cast to one type before they are joined");
        let joined = compute::concat(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>());
        Self::typed(
            joined.map_err(|_| Error::limit("a column takes over 2 GiB in one segment; lower maxRowsPerSegment"))?,
            ty,
        )
    }
}

impl StringData {
    /// `ids` are one more than the interner's numbers, or [`NULL_ID`].
    pub fn new(interner: Interner, ids: Vec<u32>, offsets: Option<Vec<u32>>) -> Result<Self> {
        Ok(Self { entries: behind_null(interner.into_array()?), ids, offsets })
    }

    pub fn rows(&self) -> usize {
        self.offsets.as_ref().map_or(self.ids.len(), |offsets| offsets.len() - 1)
    }

    pub fn id_count(&self) -> usize {
        self.entries.len()
    }

    #[inline]
    pub fn row(&self, row: usize) -> &[u32] {
        match &self.offsets {
            Some(offsets) => &self.ids[offsets[row] as usize..offsets[row + 1] as usize],
            None => &self.ids[row..=row],
        }
    }

    fn take(&self, rows: &Rows) -> Self {
        let (ids, offsets) = match (&self.offsets, rows) {
            (None, Rows::Range(range)) => (self.ids[range.clone()].to_vec(), None),
            (None, Rows::At(rows)) => (rows.iter().map(|&row| self.ids[row as usize]).collect(), None),
            (Some(_), _) => {
                let (mut ids, mut offsets) = (Vec::new(), vec![0]);
                for row in rows.iter() {
                    ids.extend_from_slice(self.row(row));
                    offsets.push(ids.len() as u32);
                }
                (ids, Some(offsets))
            }
        };
        Self { entries: self.entries.clone(), ids, offsets }
    }
}

#[derive(Default)]
struct StringsJoiner {
    interner: Interner,
    ids: Vec<u32>,
    offsets: Option<Vec<u32>>,
}

impl StringsJoiner {
    fn push(&mut self, data: &StringData) {
        let start = self.ids.len() as u32;
        if data.ids.len() > data.rows() || self.offsets.is_some() {
            let offsets = self.offsets.get_or_insert_with(|| (0..=start).collect());
            match &data.offsets {
                Some(own) => offsets.extend(own[1..].iter().map(|end| start + end)),
                None => offsets.extend(start + 1..=start + data.ids.len() as u32),
            }
        }
        // Only the entries that are used are looked at, once each.
        let mut new_ids = vec![NULL_ID; data.id_count()];
        data.ids.iter().for_each(|&id| new_ids[id as usize] = 1);
        new_ids[NULL_ID as usize] = NULL_ID;
        let used: Vec<usize> =
            BooleanBuffer::collect_bool(new_ids.len(), |id| new_ids[id] == 1).set_indices().collect();
        let mut ids = used.iter();
        self.interner.intern_all(used.iter().map(|&id| Some(data.entries.value(id))), |new_id| {
            ids.next().zip(new_id).into_iter().for_each(|(&id, new_id)| new_ids[id] = new_id + 1)
        });
        self.ids.extend(data.ids.iter().map(|&id| new_ids[id as usize]));
    }

    fn finish(mut self) -> Result<StringData> {
        let unsorted = self.interner.into_array()?;
        let order = sorted_order(unsorted.len(), |position| unsorted.value(position as usize).as_bytes());
        let mut new_ids = vec![NULL_ID; order.len() + 1];
        (1..).zip(&order).for_each(|(new_id, &position)| new_ids[position as usize + 1] = new_id);
        self.ids.iter_mut().for_each(|id| *id = new_ids[*id as usize]);
        Ok(StringData { entries: behind_null(take_strings(&unsorted, &order)?), ids: self.ids, offsets: self.offsets })
    }
}

fn behind_null(strings: StringArray) -> StringArray {
    let (offsets, text, _) = strings.into_parts();
    let is_valid = BooleanBuffer::collect_bool(offsets.len(), |id| id != NULL_ID as usize);
    let offsets = OffsetBuffer::new(std::iter::once(0).chain(offsets.iter().copied()).collect());
    StringArray::new(offsets, text, Some(is_valid.into()))
}

/// Only the first of `entries` may be null.
pub(crate) fn take_strings(entries: &StringArray, ids: &[u32]) -> Result<StringArray> {
    const STRIDE: usize = 32;
    let (starts, all) = (entries.value_offsets(), entries.value_data());
    let spans: Vec<(i32, i32)> =
        ids.iter().map(|&id| (starts[id as usize], starts[id as usize + 1] - starts[id as usize])).collect();
    let bytes = spans.iter().map(|&(_, len)| len as usize).sum::<usize>();
    if i32::try_from(bytes).is_err() {
        return Err(Error::limit("one batch of strings takes over 2 GiB"));
    }
    let (mut text, mut offsets) = (Vec::with_capacity(bytes + STRIDE), Vec::with_capacity(ids.len() + 1));
    offsets.push(0);
    for (index, &(start, len)) in spans.iter().enumerate() {
        spans.get(index + 16).inspect(|later| prefetch(all, later.0 as usize));
        let (rest, end) = (&all[start as usize..], text.len() + len as usize);
        // Copying a fixed number and dropping the rest is quicker than an exact copy.
        match rest.first_chunk::<STRIDE>().filter(|_| len as usize <= STRIDE) {
            Some(stride) => text.extend_from_slice(stride),
            None => text.extend_from_slice(&rest[..len as usize]),
        }
        text.truncate(end);
        offsets.push(end as i32);
    }
    let has_nulls = entries.null_count() > 0 && ids.contains(&NULL_ID);
    let nulls = has_nulls.then(|| BooleanBuffer::collect_bool(ids.len(), |row| ids[row] != NULL_ID).into());
    Ok(StringArray::try_new(OffsetBuffer::new(offsets.into()), text.into(), nulls)?)
}
