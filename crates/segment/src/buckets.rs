//! Sorted strings in buckets. Each is stored as what differs from the one before, and that is compressed with FSST.

use bytes::Bytes;
use fsst::{Compressor, Decompressor, Symbol};

use crate::error::{SegmentError, ensure};
use crate::packed::field;

/// Each bucket starts with a whole string, so reading one entry decodes at most this many.
pub(crate) const BUCKET_ENTRIES: usize = 16;
pub(crate) const DAMAGED: SegmentError = SegmentError::Damaged("a dictionary entry is malformed");
/// Less text than this is not worth the time that choosing symbols takes.
const MIN_COMPRESSED_BYTES: usize = 256 << 10;
const SYMBOLS: usize = 255;
/// Copying this many bytes and ignoring the rest is quicker than an exact copy.
const STRIDE: usize = 32;

pub(crate) struct Buckets {
    strings: usize,
    symbols: Option<Box<([Symbol; SYMBOLS], [u8; SYMBOLS])>>,
    ends: Bytes,
    coded: Bytes,
}

/// The strings of one bucket.
#[derive(Default)]
pub(crate) struct Bucket {
    text: Vec<u8>,
    starts: [usize; BUCKET_ENTRIES + 1],
}

impl std::fmt::Debug for Buckets {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} strings", self.strings)
    }
}

impl Buckets {
    pub fn encode<'a>(strings: impl ExactSizeIterator<Item = &'a [u8]>) -> Vec<u8> {
        let mut out = (strings.len() as u32).to_le_bytes().to_vec();
        let (mut lengths, mut suffixes, mut starts, mut previous) = (Vec::new(), Vec::new(), Vec::new(), &[][..]);
        for (position, string) in strings.enumerate() {
            let mut shared = shared_prefix(previous, string);
            assert!(
                position == 0 || previous[shared..].first() < string[shared..].first(),
                "a dictionary is sorted before it is written"
            );
            if position % BUCKET_ENTRIES == 0 {
                starts.push((lengths.len(), suffixes.len()));
                shared = 0;
            }
            write_varint(shared, &mut lengths);
            write_varint(string.len() - shared, &mut lengths);
            suffixes.extend_from_slice(&string[shared..]);
            previous = string;
        }
        starts.push((lengths.len(), suffixes.len()));
        let texts: Vec<&[u8]> = starts.windows(2).map(|pair| &suffixes[pair[0].1..pair[1].1]).collect();
        let compressor =
            (suffixes.len() >= MIN_COMPRESSED_BYTES).then(|| Compressor::train(&texts)).filter(|compressor| {
                let sample = &suffixes[suffixes.len() / 2..][..8 << 10];
                compressor.compress(sample).len() < sample.len() * 7 / 8
            });
        let symbols =
            compressor.iter().flat_map(|compressor| compressor.symbol_table().iter().zip(compressor.symbol_lengths()));
        out.push(symbols.clone().count() as u8);
        symbols.for_each(|(symbol, &length)| out.extend(symbol.to_u64().to_le_bytes().into_iter().chain([length])));

        let mut coded = Vec::with_capacity(lengths.len() + suffixes.len());
        for (pair, text) in starts.windows(2).zip(texts) {
            coded.extend_from_slice(&lengths[pair[0].0..pair[1].0]);
            match &compressor {
                Some(compressor) => coded.append(&mut compressor.compress(text)),
                None => coded.extend_from_slice(text),
            }
            out.extend((coded.len() as u32).to_le_bytes());
        }
        out.append(&mut coded);
        out
    }

    pub fn open(bytes: Bytes) -> Result<Self, SegmentError> {
        ensure(bytes.len() >= 5, "a dictionary lacks its header")?;
        let (strings, symbols_end) = (u32::from_le_bytes(field(&bytes, 0)) as usize, 5 + usize::from(bytes[4]) * 9);
        let start = symbols_end + strings.div_ceil(BUCKET_ENTRIES) * 4;
        ensure(start <= bytes.len(), "a dictionary lacks its buckets")?;
        let mut symbols = None;
        for (code, entry) in bytes[5..symbols_end].chunks(9).enumerate() {
            let table = symbols.get_or_insert_with(|| Box::new(([Symbol::ZERO; SYMBOLS], [0; SYMBOLS])));
            (table.0[code], table.1[code]) = (Symbol::from_slice(&field(entry, 0)), entry[8]);
            ensure(entry[8] <= 8, "a dictionary's symbol is too long")?;
        }
        Ok(Self { strings, symbols, ends: bytes.slice(symbols_end..start), coded: bytes.slice(start..) })
    }

    pub fn strings(&self) -> usize {
        self.strings
    }

    /// Decodes the first `count` strings of a bucket.
    pub fn read(&self, index: usize, count: usize, bucket: &mut Bucket) -> Result<(), SegmentError> {
        let stored = self.strings.checked_sub(index * BUCKET_ENTRIES).filter(|&stored| stored >= count.max(1));
        let stored = stored.ok_or(SegmentError::Damaged("an id lies outside its dictionary"))?.min(BUCKET_ENTRIES);
        let end = |index: usize| u32::from_le_bytes(field(&self.ends, index * 4)) as usize;
        let mut rest = self.coded.get(index.checked_sub(1).map_or(0, end)..end(index)).ok_or(DAMAGED)?;
        let mut lengths = [(0, 0); BUCKET_ENTRIES];
        for lengths in &mut lengths[..stored] {
            *lengths = read_varint(&mut rest).zip(read_varint(&mut rest)).ok_or(DAMAGED)?;
        }
        let expanded = self.symbols.as_ref().map(|table| Decompressor::new(&table.0, &table.1).decompress(rest));
        let (mut suffixes, mut previous, text) = (expanded.as_deref().unwrap_or(rest), 0, &mut bucket.text);
        for (position, &(shared, own)) in lengths[..count].iter().enumerate() {
            let start = bucket.starts[position];
            if shared > start - previous || own > suffixes.len() {
                return Err(DAMAGED);
            }
            if text.len() < start + shared + own + STRIDE {
                text.resize(start + shared + own + STRIDE, 0);
            }
            match shared {
                ..=STRIDE => text.copy_within(previous..previous + STRIDE, start),
                _ => text.copy_within(previous..previous + shared, start),
            }
            match suffixes.first_chunk::<STRIDE>().filter(|_| own <= STRIDE) {
                Some(stride) => text[start + shared..][..STRIDE].copy_from_slice(stride),
                None => text[start + shared..][..own].copy_from_slice(&suffixes[..own]),
            }
            (suffixes, previous, bucket.starts[position + 1]) = (&suffixes[own..], start, start + shared + own);
        }
        Ok(())
    }
}

impl Bucket {
    /// The first strings end to end, and where each ends.
    pub fn first(&self, count: usize) -> (&[u8], &[usize]) {
        (&self.text[..self.starts[count]], &self.starts[1..=count])
    }

    pub fn get(&self, position: usize) -> &[u8] {
        &self.text[self.starts[position]..self.starts[position + 1]]
    }
}

fn shared_prefix(a: &[u8], b: &[u8]) -> usize {
    let whole = 8 * a.as_chunks::<8>().0.iter().zip(b.as_chunks::<8>().0).take_while(|(a, b)| a == b).count();
    whole + a[whole..].iter().zip(&b[whole..]).take_while(|(a, b)| a == b).count()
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
