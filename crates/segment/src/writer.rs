//! Writing a segment, a column at a time.

use std::io::Write;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute;
use arrow::datatypes::Int64Type;
use bytes::Bytes;
use ogham_types::time::Interval;
use ogham_types::{Error, Result, TIME_COLUMN, Type};

use crate::arrays::Arrays;
use crate::blobs::Blobs;
use crate::data::ColumnData;
use crate::dictionary::Dictionary;
use crate::footer::{ColumnMeta, Encoding, FORMAT_VERSION, Footer, MAGIC, Part};
use crate::index::Index;
use crate::numbers::Numbers;
use crate::packed::Packed;
use crate::paths::{Paths, path_column};
use crate::twins::Twins;

/// A column as bytes. Encoding is the slow step, and columns can go through it side by side.
pub struct EncodedColumn {
    name: String,
    ty: Type,
    rows: usize,
    parts: EncodedParts,
}

enum EncodedParts {
    Numbers { values: Vec<u8>, validity: Option<Vec<u8>> },
    Strings { dictionary: Vec<u8>, id_count: usize, ids: Vec<u8>, lengths: Option<Vec<u8>>, index: Option<Vec<u8>> },
    Blobs { offsets: Vec<u8>, bytes: Vec<u8> },
    Arrays { offsets: Vec<u8>, present: Vec<u8>, elements: Box<EncodedColumn> },
    Json { texts: Box<EncodedColumn>, paths: Vec<EncodedColumn>, mixed_paths: Vec<String>, has_more_paths: bool },
}

impl EncodedColumn {
    /// The dictionary of a string column must be sorted, as [`ColumnData::concat`] leaves it.
    pub fn new(name: &str, data: &ColumnData, may_index: bool) -> Result<Self> {
        let parts = match data {
            ColumnData::Plain(array) if data.ty().is_number() => {
                let (values, validity) = Numbers::encode(array);
                EncodedParts::Numbers { values, validity }
            }
            ColumnData::Plain(array) if data.ty() == Type::Json => {
                let texts = compute::cast(array, &Type::String.arrow())
                    .map_err(|_| Error::limit("a column takes over 2 GiB in one segment; lower maxRowsPerSegment"))?;
                let texts = ColumnData::concat([ColumnData::from_array(texts)])?;
                let ColumnData::Strings(documents) = &texts else { unreachable!("they were cast to strings") };
                let (found, mut paths, mut mixed_paths) = (Paths::of(documents), Vec::new(), Vec::new());
                let has_more_paths = found.has_more;
                for (path, values) in found.columns(documents) {
                    match values {
                        Some(values) => paths.push(Self::of_array(&path_column(name, &path), values?, may_index)?),
                        None => mixed_paths.push(path),
                    }
                }
                EncodedParts::Json {
                    texts: Box::new(Self::new("", &texts, false)?),
                    paths,
                    mixed_paths,
                    has_more_paths,
                }
            }
            ColumnData::Plain(array) => {
                let (offsets, present, elements) = Arrays::encode(array.as_list());
                EncodedParts::Arrays { offsets, present, elements: Box::new(Self::of_array("", elements, false)?) }
            }
            ColumnData::Sketches(_, array) => {
                let (offsets, bytes) = Blobs::encode(array.as_binary());
                EncodedParts::Blobs { offsets, bytes }
            }
            ColumnData::Strings(data) => {
                let ids = Packed::encode_plain(&data.ids);
                let lengths = |offsets: &Vec<u32>| offsets.windows(2).map(|row| row[1] - row[0]).collect::<Vec<_>>();
                EncodedParts::Strings {
                    dictionary: Dictionary::encode(&data.entries),
                    id_count: data.id_count(),
                    lengths: data.offsets.as_ref().map(|offsets| Packed::encode_plain(&lengths(offsets))),
                    index: may_index.then(|| Index::encode(data, ids.len())).flatten(),
                    ids,
                }
            }
        };
        Ok(Self { name: name.to_owned(), ty: data.ty(), rows: data.rows(), parts })
    }

    fn of_array(name: &str, array: ArrayRef, may_index: bool) -> Result<Self> {
        Self::new(name, &ColumnData::concat([ColumnData::from_array(array)])?, may_index)
    }
}

pub struct SegmentWriter<W> {
    out: W,
    size_bytes: usize,
    footer: Footer,
    twins: Twins,
}

impl<W: Write> SegmentWriter<W> {
    /// Starts a segment with its time column, which has at least one row, no nulls, and ascends.
    pub fn new(out: W, time: &ColumnData, rollup: Option<serde_json::Value>) -> Result<Self> {
        let array = time.to_array()?;
        let times = array.as_primitive::<Int64Type>().values();
        assert!(times.is_sorted() && !times.is_empty(), "rows are sorted by time before they are written");
        let span = Interval { start: times[0], end: times[times.len() - 1] + 1 };
        let mut writer = Self {
            out,
            size_bytes: 0,
            twins: Twins::default(),
            footer: Footer { rows: times.len(), time: span, columns: Vec::new(), paths: Vec::new(), rollup },
        };
        writer.write(MAGIC)?;
        writer.push(EncodedColumn::new(TIME_COLUMN, time, false)?)?;
        Ok(writer)
    }

    pub fn push(&mut self, column: EncodedColumn) -> Result<()> {
        assert_eq!(column.rows, self.footer.rows, "every column has a value for each row");
        let written = self.write_column(column)?;
        self.footer.columns.push(written);
        Ok(())
    }

    fn write_column(&mut self, column: EncodedColumn) -> Result<ColumnMeta> {
        let encoding = match column.parts {
            EncodedParts::Arrays { offsets, present, elements } => Encoding::Arrays {
                offsets: self.write(&offsets)?,
                present: self.write(&present)?,
                element_count: elements.rows,
                elements: Box::new(self.write_column(*elements)?),
            },
            EncodedParts::Json { texts, paths, mixed_paths, has_more_paths } => {
                for path in paths {
                    let written = self.write_column(path)?;
                    self.footer.paths.push(written);
                }
                Encoding::Json { texts: Box::new(self.write_column(*texts)?), mixed_paths, has_more_paths }
            }
            EncodedParts::Numbers { values, validity } => {
                Encoding::Numbers { values: self.write(&values)?, validity: self.write_if_any(validity)? }
            }
            EncodedParts::Strings { dictionary, id_count, ids, lengths, index } => {
                let ids = Bytes::from(ids);
                let (ids, translation) = match self.twins.find(&ids, id_count) {
                    Some((ids, translation)) => (ids, Some(self.write(&translation)?)),
                    None => {
                        let part = self.write(&ids)?;
                        self.twins.remember(ids, id_count, part);
                        (part, None)
                    }
                };
                let (dictionary, lengths, index) =
                    (self.write(&dictionary)?, self.write_if_any(lengths)?, self.write_if_any(index)?);
                Encoding::Strings { dictionary, ids, translation, lengths, index }
            }
            EncodedParts::Blobs { offsets, bytes } => {
                Encoding::Blobs { offsets: self.write(&offsets)?, bytes: self.write(&bytes)? }
            }
        };
        Ok(ColumnMeta { name: column.name, ty: column.ty, encoding })
    }

    /// Returns the footer and the segment's size.
    pub fn finish(mut self) -> Result<(Footer, usize)> {
        let footer = self.write(&serde_json::to_vec(&self.footer).expect("a footer is plain data"))?;
        self.write([footer.size_bytes as u32, footer.checksum, FORMAT_VERSION].map(u32::to_le_bytes).as_flattened())?;
        self.write(MAGIC)?;
        Ok((self.footer, self.size_bytes))
    }

    fn write(&mut self, bytes: &[u8]) -> Result<Part> {
        self.out.write_all(bytes).map_err(|error| Error::storage("write a segment", error))?;
        let part = Part { offset: self.size_bytes, size_bytes: bytes.len(), checksum: crc32fast::hash(bytes) };
        self.size_bytes += bytes.len();
        Ok(part)
    }

    fn write_if_any(&mut self, bytes: Option<Vec<u8>>) -> Result<Option<Part>> {
        bytes.map(|bytes| self.write(&bytes)).transpose()
    }
}
