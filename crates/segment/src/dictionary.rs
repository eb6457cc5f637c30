//! The sorted, front-coded dictionary of a string column. Id 0 is null, and the strings follow in byte order.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{Array, ArrayRef, StringArray};
use arrow::buffer::{BooleanBuffer, OffsetBuffer};
use bytes::Bytes;
use ogham_types::{Budget, Claim, Error, Result};
use parking_lot::Mutex;

use crate::buckets::{BUCKET_ENTRIES, Bucket, Buckets, DAMAGED};
use crate::error::SegmentError;

pub const NULL_ID: u32 = 0;
const SAMPLED_BUCKETS: usize = 64;

#[derive(Debug)]
pub struct Dictionary {
    buckets: Buckets,
    /// How many entries have been decoded one by one.
    taken: AtomicUsize,
    budget: Budget,
    decoded: OnceLock<(StringArray, Claim)>,
    /// The entries' hashes, by the name of the hash function.
    hashes: Mutex<Vec<(String, ArrayRef, Claim)>>,
}

impl Dictionary {
    /// `entries` holds null, then distinct strings in order.
    pub(crate) fn encode(entries: &StringArray) -> Vec<u8> {
        Buckets::encode((1..entries.len()).map(|id| entries.value(id).as_bytes()))
    }

    pub(crate) fn open(bytes: Bytes, budget: Budget) -> Result<Self, SegmentError> {
        Ok(Self {
            buckets: Buckets::open(bytes)?,
            taken: AtomicUsize::new(0),
            budget,
            decoded: OnceLock::new(),
            hashes: Mutex::default(),
        })
    }

    /// One more than the greatest id.
    pub fn id_count(&self) -> usize {
        self.buckets.strings() + 1
    }

    /// The id of the first string that is not less than `value`, and whether it is `value`.
    pub fn search(&self, value: &str) -> Result<(u32, bool)> {
        let (strings, value, mut bucket) = (self.buckets.strings(), value.as_bytes(), Bucket::default());
        let (mut low, mut high) = (0, strings.div_ceil(BUCKET_ENTRIES));
        while low < high {
            let middle = low.midpoint(high);
            self.buckets.read(middle, 1, &mut bucket)?;
            if bucket.get(0) <= value { low = middle + 1 } else { high = middle }
        }
        let Some(index) = low.checked_sub(1) else { return Ok((1, false)) };
        let count = BUCKET_ENTRIES.min(strings - index * BUCKET_ENTRIES);
        self.buckets.read(index, count, &mut bucket)?;
        let position = (0..count).find(|&position| bucket.get(position) >= value).unwrap_or(count);
        Ok(((index * BUCKET_ENTRIES + position + 1) as u32, position < count && bucket.get(position) == value))
    }

    /// Every entry, at the position of its id. It is kept for next time if the budget allows.
    pub fn entries(&self) -> Result<StringArray> {
        if let Some((entries, _)) = self.decoded.get() {
            return Ok(entries.clone());
        }
        let entries = self.decode_all()?;
        if let Some(claim) = self.budget.claim(entries.get_buffer_memory_size()) {
            self.decoded.get_or_init(|| (entries.clone(), claim));
        }
        Ok(entries)
    }

    pub fn is_decoded(&self) -> bool {
        self.decoded.get().is_some()
    }

    /// As [`Self::entries`], for a caller that will not ask again.
    pub fn entries_once(&self) -> Result<StringArray> {
        self.decoded.get().map_or_else(|| self.decode_all(), |(entries, _)| Ok(entries.clone()))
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
        // All are decoded once as much time has gone on decoding a few at a time.
        if self.decoded.get().is_some()
            || (self.taken.fetch_add(ids.len(), Relaxed) + ids.len()) * BUCKET_ENTRIES >= self.id_count()
        {
            self.taken.store(0, Relaxed);
            crate::data::take_strings(&self.entries()?, ids)
        } else {
            self.decode(ids.iter().copied())
        }
    }

    fn decode_all(&self) -> Result<StringArray> {
        let (strings, mut bucket, mut text) = (self.buckets.strings(), Bucket::default(), Vec::new());
        let mut offsets = Vec::with_capacity(strings + 2);
        offsets.extend([0, 0]);
        for index in 0..strings.div_ceil(BUCKET_ENTRIES) {
            let count = BUCKET_ENTRIES.min(strings - index * BUCKET_ENTRIES);
            self.buckets.read(index, count, &mut bucket)?;
            let (own, ends) = bucket.first(count);
            if text.len() + own.len() > i32::MAX as usize {
                return Err(too_long());
            }
            offsets.extend(ends.iter().map(|end| (text.len() + end) as i32));
            text.extend_from_slice(own);
            // The first few tell about how long the rest are, which spares copying as the text grows.
            if index == SAMPLED_BUCKETS {
                text.reserve((text.len() / (offsets.len() - 2) + 4).saturating_mul(strings).min(1 << 28));
            }
        }
        text.shrink_to_fit();
        let nulls = Some(BooleanBuffer::collect_bool(strings + 1, |id| id != NULL_ID as usize).into());
        Ok(StringArray::try_new(OffsetBuffer::new(offsets.into()), text.into(), nulls).map_err(|_| DAMAGED)?)
    }

    /// Quick when the ids ascend.
    pub(crate) fn decode(&self, ids: impl ExactSizeIterator<Item = u32>) -> Result<StringArray> {
        let (mut bucket, mut current) = (Bucket::default(), usize::MAX);
        let (mut text, mut offsets, mut is_valid) = (Vec::new(), vec![0], Vec::with_capacity(ids.len()));
        for id in ids {
            if let Some(position) = (id as usize).checked_sub(1) {
                if id as usize >= self.id_count() {
                    return Err(DAMAGED.into());
                }
                if std::mem::replace(&mut current, position / BUCKET_ENTRIES) != current {
                    self.buckets.read(
                        current,
                        BUCKET_ENTRIES.min(self.buckets.strings() - current * BUCKET_ENTRIES),
                        &mut bucket,
                    )?;
                }
                text.extend_from_slice(bucket.get(position % BUCKET_ENTRIES));
            }
            offsets.push(i32::try_from(text.len()).map_err(|_| too_long())?);
            is_valid.push(id != NULL_ID);
        }
        text.shrink_to_fit();
        let nulls = Some(BooleanBuffer::from(is_valid).into());
        Ok(StringArray::try_new(OffsetBuffer::new(offsets.into()), text.into(), nulls).map_err(|_| DAMAGED)?)
    }
}

fn too_long() -> Error {
    Error::limit("one batch of strings takes over 2 GiB")
}
