//! Opening a segment. The footer is read at once, and each column is checked when it is first asked for.

use std::collections::HashMap;
use std::fs::File;
use std::sync::{Arc, OnceLock};

use arrow::array::ArrayRef;
use bytes::Bytes;
use ogham_types::{Budget, Error, JsonPath, Result, SketchKind, TIME_COLUMN, Type};

use crate::arrays::Arrays;
use crate::blobs::Blobs;
use crate::data::ColumnData;
use crate::dictionary::Dictionary;
use crate::error::{SegmentError, ensure};
use crate::footer::{ColumnMeta, Encoding, FORMAT_VERSION, Footer, MAGIC, Part, TRAILER_BYTES};
use crate::numbers::Numbers;
use crate::packed::{Packed, Rows, field};
use crate::paths::{is_storable, path_column};
use crate::strings::Strings;

#[derive(Debug)]
pub struct Segment {
    name: String,
    bytes: Bytes,
    footer: Footer,
    positions: HashMap<String, usize>,
    columns: Vec<OnceLock<Result<ColumnReader>>>,
    budget: Budget,
}

#[derive(Clone, Debug)]
pub enum ColumnReader {
    Numbers(Arc<Numbers>),
    Strings(Arc<Strings>),
    Sketches(SketchKind, Arc<Blobs>),
    Arrays(Arc<Arrays>),
    /// The texts of the documents.
    Json(Arc<ColumnReader>),
}

/// Maps a file that nobody writes to any more.
#[allow(unsafe_code)]
pub fn map_file(file: &File) -> std::io::Result<Bytes> {
    // SAFETY: segment files are complete before they are opened, and are never rewritten or truncated.
    unsafe { memmap2::Mmap::map(file) }.map(Bytes::from_owner)
}

impl Segment {
    /// `name` is for messages. Decoded dictionaries are kept as far as `budget` allows.
    pub fn open(name: impl Into<String>, bytes: Bytes, budget: Budget) -> Result<Self> {
        let name = name.into();
        let footer = read_footer(&bytes).map_err(|error| unreadable(&name, error))?;
        let all = || footer.columns.iter().chain(&footer.paths);
        let (positions, columns) =
            (all().map(|column| column.name.clone()).zip(0..).collect(), all().map(|_| OnceLock::new()).collect());
        Ok(Self { name, bytes, footer, positions, columns, budget })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn footer(&self) -> &Footer {
        &self.footer
    }

    pub fn rows(&self) -> usize {
        self.footer.rows
    }

    pub fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    fn meta(&self, position: usize) -> &ColumnMeta {
        self.footer.columns.get(position).unwrap_or_else(|| &self.footer.paths[position - self.footer.columns.len()])
    }

    /// Whether [`path_column`] names all the plain values that a column has at a path, or it has none.
    pub fn knows_path(&self, column: &str, path: &str) -> bool {
        match self.positions.get(column).map(|&position| &self.meta(position).encoding) {
            None => true,
            Some(Encoding::Json { mixed_paths, has_more_paths, .. }) => {
                let is_absent = || {
                    !has_more_paths
                        && mixed_paths.iter().all(|mixed| mixed != path)
                        && JsonPath::parse(path).is_ok_and(|path| is_storable(&path))
                };
                self.positions.contains_key(&path_column(column, path)) || is_absent()
            }
            Some(_) => false,
        }
    }

    pub fn column_type(&self, name: &str) -> Option<Type> {
        self.positions.get(name).map(|&position| self.meta(position).ty)
    }

    /// The size of a column's dictionary, known without opening it; 0 if it has none.
    pub fn dictionary_bytes(&self, name: &str) -> usize {
        match self.positions.get(name).map(|&position| &self.meta(position).encoding) {
            Some(Encoding::Strings { dictionary, .. }) => dictionary.size_bytes,
            _ => 0,
        }
    }

    pub fn column(&self, name: &str) -> Result<Option<&ColumnReader>> {
        let Some(&position) = self.positions.get(name) else { return Ok(None) };
        let open =
            || self.open_column(name, self.meta(position), self.rows()).map_err(|error| unreadable(&self.name, error));
        self.columns[position].get_or_init(open).as_ref().map(Some).map_err(Error::clone)
    }

    /// The rows' times, which ascend.
    pub fn time(&self) -> Result<&Packed> {
        match self.column(TIME_COLUMN)? {
            Some(ColumnReader::Numbers(time)) => Ok(time.packed()),
            _ => Err(unreadable(&self.name, SegmentError::Damaged("it has no time column"))),
        }
    }

    fn open_column(&self, name: &str, column: &ColumnMeta, rows: usize) -> Result<ColumnReader, SegmentError> {
        let read = |part: Part| verified(&self.bytes, part, || format!("column [{name}]"));
        let read_if_any = |part: Option<Part>| part.map(read).transpose();
        Ok(match column.encoding {
            Encoding::Arrays { offsets, present, element_count, ref elements }
                if !elements.ty.is_nested() && column.ty == elements.ty.array_of() =>
            {
                let elements = self.open_column(name, elements, element_count)?;
                ColumnReader::Arrays(
                    Arrays::open(rows, read(offsets)?, read(present)?, elements, element_count)?.into(),
                )
            }
            Encoding::Json { ref texts, .. } if (column.ty, texts.ty) == (Type::Json, Type::String) => {
                ColumnReader::Json(self.open_column(name, texts, rows)?.into())
            }
            Encoding::Numbers { values, validity } if column.ty.is_number() => {
                ColumnReader::Numbers(Numbers::open(column.ty, rows, read(values)?, read_if_any(validity)?)?.into())
            }
            Encoding::Strings { dictionary, ids, translation, lengths, index } if column.ty.is_string() => {
                let dictionary = Dictionary::open(read(dictionary)?, self.budget.clone())?;
                let strings = Strings::open(
                    rows,
                    dictionary,
                    (read(ids)?, read_if_any(translation)?),
                    read_if_any(lengths)?,
                    read_if_any(index)?,
                )?;
                ColumnReader::Strings(Arc::new(strings))
            }
            Encoding::Blobs { offsets, bytes } if let Some(kind) = column.ty.sketch() => {
                ColumnReader::Sketches(kind, Blobs::open(rows, read(offsets)?, read(bytes)?)?.into())
            }
            _ => return Err(SegmentError::Damaged("a column's encoding does not fit its type")),
        })
    }
}

impl ColumnReader {
    pub fn ty(&self) -> Type {
        match self {
            Self::Numbers(numbers) => numbers.ty(),
            Self::Strings(strings) if strings.is_multi_value() => Type::MultiString,
            Self::Strings(_) => Type::String,
            Self::Sketches(kind, _) => Type::Sketch(*kind),
            Self::Arrays(arrays) => arrays.ty(),
            Self::Json(_) => Type::Json,
        }
    }

    pub fn may_be_null(&self) -> bool {
        match self {
            Self::Numbers(numbers) => numbers.has_nulls(),
            Self::Strings(strings) => strings.has_nulls(),
            Self::Sketches(..) | Self::Arrays(_) | Self::Json(_) => true,
        }
    }

    pub fn read(&self, rows: &Rows) -> Result<ArrayRef> {
        match self {
            Self::Numbers(numbers) => Ok(numbers.read(rows)),
            Self::Strings(strings) => strings.read(rows),
            Self::Sketches(_, blobs) => blobs.read(rows),
            Self::Arrays(arrays) => arrays.read(rows),
            Self::Json(texts) => Ok(arrow::compute::cast(&texts.read(rows)?, &Type::Json.arrow())?),
        }
    }

    /// Reads rows for writing into another segment.
    pub fn read_data(&self, rows: &Rows) -> Result<ColumnData> {
        match self {
            Self::Strings(strings) => strings.read_data(rows).map(ColumnData::Strings),
            _ => ColumnData::typed(self.read(rows)?, self.ty()),
        }
    }
}

fn unreadable(name: &str, error: SegmentError) -> Error {
    Error::from(error).within(format_args!("cannot read segment [{name}]"))
}

fn read_footer(bytes: &Bytes) -> Result<Footer, SegmentError> {
    if bytes.len() < MAGIC.len() + TRAILER_BYTES || !bytes.starts_with(MAGIC) {
        return Err(SegmentError::NotASegment);
    }
    ensure(bytes.ends_with(MAGIC), "its end is missing")?;
    let end = bytes.len() - TRAILER_BYTES;
    let [size_bytes, checksum, version] = [0, 4, 8].map(|offset| u32::from_le_bytes(field(bytes, end + offset)));
    if version > FORMAT_VERSION {
        return Err(SegmentError::FormatTooNew { found: version, newest: FORMAT_VERSION });
    }
    ensure(version > 0, "its format version is 0")?;
    let size_bytes = size_bytes as usize;
    let footer =
        verified(bytes, Part { offset: end.wrapping_sub(size_bytes), size_bytes, checksum }, || "the footer".into())?;
    serde_json::from_slice(&footer).map_err(|_| SegmentError::Damaged("its footer is malformed"))
}

fn verified(file: &Bytes, part: Part, describe: impl Fn() -> String) -> Result<Bytes, SegmentError> {
    ensure(
        part.offset.checked_add(part.size_bytes).is_some_and(|end| end <= file.len()),
        "a part lies outside the file",
    )?;
    let bytes = file.slice(part.offset..part.offset + part.size_bytes);
    if crc32fast::hash(&bytes) == part.checksum { Ok(bytes) } else { Err(SegmentError::Checksum { part: describe() }) }
}
