//! The sorted, front-coded dictionary of a string column. Id 0 is null, and the strings follow in byte order.

use std::sync::OnceLock;

use arrow::array::{Array, ArrayRef, StringArray};
use arrow::buffer::{BooleanBuffer, OffsetBuffer};
use bytes::Bytes;
use ogham_types::{Budget, Claim, Error, Result};
use parking_lot::Mutex;

use crate::error::{SegmentError, ensure};
use crate::packed::field;

pub const NULL_ID: u32 = 0;
/// Each bucket starts with a whole string, so reading one entry decodes at most this many.
const BUCKET_ENTRIES: usize = 16;
const DAMAGED: SegmentError = SegmentError::Damaged("a dictionary entry is malformed");

#[derive(Debug)]
pub struct Dictionary {
    strings: usize,
    bucket_offsets: Bytes,
    coded: Bytes,
    budget: Budget,
    decoded: OnceLock<(StringArray, Claim)>,
    /// The entries' hashes, by the name of the hash function.
    hashes: Mutex<Vec<(String, ArrayRef, Claim)>>,
}

impl Dictionary {
    /// `entries` holds null, then distinct strings in order.
    pub(crate) fn encode(entries: &StringArray) -> Vec<u8> {
        let mut out = (entries.len() as u32 - 1).to_le_bytes().to_vec();
        let mut coded = Vec::new();
        for id in 1..entries.len() {
            let (previous, entry) = (entries.value(id - 1).as_bytes(), entries.value(id).as_bytes());
            assert!(id == 1 || previous < entry, "a dictionary is sorted before it is written");
            let shared = if (id - 1) % BUCKET_ENTRIES == 0 {
                out.extend((coded.len() as u32).to_le_bytes());
                0
            } else {
                previous.iter().zip(entry).take_while(|(a, b)| a == b).count()
            };
            write_varint(shared, &mut coded);
            write_varint(entry.len() - shared, &mut coded);
            coded.extend_from_slice(&entry[shared..]);
        }
        out.append(&mut coded);
        out
    }

    pub(crate) fn open(bytes: Bytes, budget: Budget) -> Result<Self, SegmentError> {
        ensure(bytes.len() >= 4, "a dictionary lacks its header")?;
        let strings = u32::from_le_bytes(field(&bytes, 0)) as usize;
        let start = 4 + strings.div_ceil(BUCKET_ENTRIES) * 4;
        ensure(start <= bytes.len(), "a dictionary lacks its buckets")?;
        Ok(Self {
            strings,
            bucket_offsets: bytes.slice(4..start),
            coded: bytes.slice(start..),
            budget,
            decoded: OnceLock::new(),
            hashes: Mutex::default(),
        })
    }

    /// One more than the greatest id.
    pub fn id_count(&self) -> usize {
        self.strings + 1
    }

    /// The id of the first string that is not less than `value`, and whether it is `value`.
    pub fn search(&self, value: &str) -> Result<(u32, bool)> {
        let mut cursor = Cursor::new(self);
        let (mut low, mut high) = (0, self.strings.div_ceil(BUCKET_ENTRIES));
        while low < high {
            let middle = low.midpoint(high);
            if cursor.seek(middle * BUCKET_ENTRIES)? <= value.as_bytes() { low = middle + 1 } else { high = middle }
        }
        for position in low.saturating_sub(1) * BUCKET_ENTRIES..self.strings {
            let entry = cursor.seek(position)?;
            if entry >= value.as_bytes() {
                return Ok((position as u32 + 1, entry == value.as_bytes()));
            }
        }
        Ok((self.id_count() as u32, false))
    }

    /// Every entry, at the position of its id. It is kept for next time if the budget allows.
    pub fn entries(&self) -> Result<StringArray> {
        if let Some((entries, _)) = self.decoded.get() {
            return Ok(entries.clone());
        }
        let entries = self.decode(0..self.id_count() as u32)?;
        if let Some(claim) = self.budget.claim(entries.get_buffer_memory_size()) {
            self.decoded.get_or_init(|| (entries.clone(), claim));
        }
        Ok(entries)
    }

    /// As [`Self::entries`], for a caller that will not ask again.
    pub fn entries_once(&self) -> Result<StringArray> {
        self.decoded.get().map_or_else(|| self.decode(0..self.id_count() as u32), |(entries, _)| Ok(entries.clone()))
    }

    /// A hash of every entry. They are kept for next time if the budget allows.
    pub fn hashes(&self, name: &str, hash: impl FnOnce(StringArray) -> Result<ArrayRef>) -> Result<ArrayRef> {
        let mut known = self.hashes.lock();
        if let Some((_, hashes, _)) = known.iter().find(|(known, ..)| known == name) {
            return Ok(hashes.clone());
        }
        let hashes = hash(self.entries_once()?)?;
        known.extend(
            self.budget.claim(hashes.get_buffer_memory_size()).map(|claim| (name.to_owned(), hashes.clone(), claim)),
        );
        Ok(hashes)
    }

    pub fn take(&self, ids: &[u32]) -> Result<StringArray> {
        let is_worth_decoding = self.decoded.get().is_some() || ids.len() * BUCKET_ENTRIES / 2 >= self.strings;
        if is_worth_decoding {
            crate::data::take_strings(&self.entries()?, ids)
        } else {
            self.decode(ids.iter().copied())
        }
    }

    /// Quick when the ids ascend.
    pub(crate) fn decode(&self, ids: impl ExactSizeIterator<Item = u32>) -> Result<StringArray> {
        let mut cursor = Cursor::new(self);
        let (mut text, mut offsets, mut is_valid) = (Vec::new(), vec![0], Vec::with_capacity(ids.len()));
        for id in ids {
            if id != NULL_ID {
                text.extend_from_slice(cursor.seek(id as usize - 1)?);
            }
            offsets.push(i32::try_from(text.len()).map_err(|_| Error::limit("one batch of strings takes over 2 GiB"))?);
            is_valid.push(id != NULL_ID);
        }
        text.shrink_to_fit();
        let nulls = Some(BooleanBuffer::from(is_valid).into());
        Ok(StringArray::try_new(OffsetBuffer::new(offsets.into()), text.into(), nulls).map_err(|_| DAMAGED)?)
    }
}

struct Cursor<'a> {
    dictionary: &'a Dictionary,
    /// The position of the entry that `rest` starts with; `entry` is the one before it.
    next: usize,
    rest: &'a [u8],
    entry: Vec<u8>,
}

impl<'a> Cursor<'a> {
    fn new(dictionary: &'a Dictionary) -> Self {
        Self { dictionary, next: 0, rest: &dictionary.coded, entry: Vec::new() }
    }

    fn seek(&mut self, position: usize) -> Result<&[u8], SegmentError> {
        ensure(position < self.dictionary.strings, "an id lies outside its dictionary")?;
        let bucket = position / BUCKET_ENTRIES;
        if self.next < bucket * BUCKET_ENTRIES || self.next > position + 1 {
            let offset = u32::from_le_bytes(field(&self.dictionary.bucket_offsets, bucket * 4));
            self.rest = self.dictionary.coded.get(offset as usize..).ok_or(DAMAGED)?;
            self.next = bucket * BUCKET_ENTRIES;
        }
        while self.next <= position {
            self.entry.truncate(read_varint(&mut self.rest).ok_or(DAMAGED)?);
            let suffix = read_varint(&mut self.rest).and_then(|length| self.rest.split_off(..length));
            self.entry.extend_from_slice(suffix.ok_or(DAMAGED)?);
            self.next += 1;
        }
        Ok(&self.entry)
    }
}

fn write_varint(mut value: usize, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline]
fn read_varint(bytes: &mut &[u8]) -> Option<usize> {
    let mut value = 0;
    for shift in (0..35).step_by(7) {
        let byte = *bytes.split_off_first()?;
        value |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}
