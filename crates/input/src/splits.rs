//! Cutting inputs into splits that can be parsed side by side.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::PathBuf;
use std::sync::Arc;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use ogham_types::{Error, Result, quoted};

use crate::header::Layout;
use crate::parquet::ParquetSplit;
use crate::row_writer::RowWriter;
use crate::source::Content;
use crate::{Fields, Format, Input, Records, delimited, json, parquet};

const SPLIT_BYTES: usize = 2 << 20;
const MAX_RECORD_BYTES: usize = 64 << 20;

const OTHER_CONTAINERS: [(&[u8], &str); 7] = [
    (b"\x28\xb5\x2f\xfd", "zstd compression"),
    (b"BZh91AY&SY", "bzip2 compression"),
    (b"\xfd7zXZ\0", "xz compression"),
    (b"PK\x03\x04", "a zip archive or a spreadsheet"),
    (b"\xff\x06\0\0sNaPpY", "snappy compression"),
    (b"Obj\x01", "an Avro file"),
    (b"PAR1\x15", "a Parquet file, as a text format,"),
];

pub struct Splits {
    inputs: std::vec::IntoIter<Input>,
    format: Format,
    fields: Fields,
    scratch: PathBuf,
    text: Option<(TextFile, Syntax)>,
    ready: std::vec::IntoIter<ParquetSplit>,
    /// What was assumed about files that differ from their spec.
    pub warnings: Vec<String>,
}

pub struct Split(Kind);

enum Kind {
    Text { file: Arc<str>, syntax: Syntax, first_line: u64, bytes: Vec<u8> },
    Parquet(ParquetSplit),
}

#[derive(Clone)]
enum Syntax {
    Json(json::Shape),
    Delimited(Arc<Layout>),
}

struct TextFile {
    name: Arc<str>,
    reader: Box<dyn Read + Send>,
    /// Read, but in no split yet. It starts with a record.
    pending: Vec<u8>,
    is_read: bool,
    next_line: u64,
}

impl Splits {
    /// A gzipped Parquet file is unzipped into `scratch`.
    pub fn new(inputs: Vec<Input>, format: Format, fields: Fields, scratch: PathBuf) -> Self {
        Self {
            inputs: inputs.into_iter(),
            format,
            fields,
            scratch,
            text: None,
            ready: Vec::new().into_iter(),
            warnings: Vec::new(),
        }
    }

    pub fn next_split(&mut self) -> Result<Option<Split>> {
        loop {
            if let Some(split) = self.ready.next() {
                return Ok(Some(Split(Kind::Parquet(split))));
            }
            if let Some((file, syntax)) = &mut self.text
                && let Some(split) = file.cut(syntax).map_err(|error| in_file(&file.name, error))?
            {
                return Ok(Some(split));
            }
            self.text = None;
            let Some(input) = self.inputs.next() else { return Ok(None) };
            self.open(&input).map_err(|error| in_file(&input.name, error))?;
        }
    }

    fn open(&mut self, input: &Input) -> Result<()> {
        let Some((mut reader, is_gzipped)) = input.unzipped()? else { return Ok(()) };
        if let Format::Parquet { reads_binary_as_text } = self.format {
            let bytes = match &input.content {
                Content::File(path) if !is_gzipped => parquet::SharedFile::open(File::open(path).map_err(unreadable)?),
                _ => {
                    let mut copy = tempfile::tempfile_in(&self.scratch)
                        .map_err(|error| Error::storage("make a scratch file", error))?;
                    io::copy(&mut reader, &mut copy).map_err(unreadable)?;
                    parquet::SharedFile::open(copy)
                }
            };
            self.ready = parquet::splits(&input.name, bytes.map_err(unreadable)?, reads_binary_as_text)?.into_iter();
            return Ok(());
        }

        let reader = decoded(reader);
        let mut file = TextFile { name: input.name.clone(), reader, pending: Vec::new(), is_read: false, next_line: 1 };
        file.read(SPLIT_BYTES)?;
        if let Some((_, container)) = OTHER_CONTAINERS.iter().find(|(magic, _)| file.pending.starts_with(magic)) {
            return Err(Error::unsupported(format_args!("reading {container}")));
        }
        let syntax = match &self.format {
            Format::Delimited(format) => {
                let (layout, header_bytes, notes) = Layout::find(format, &self.fields, &file.pending, file.is_read)?;
                self.warnings.extend(notes.into_iter().map(|note| format!("file {}: {note}", quoted(&input.name))));
                file.take(header_bytes);
                Syntax::Delimited(Arc::new(layout))
            }
            _ => Syntax::Json(json::Shape::of(&file.pending)),
        };
        self.text = Some((file, syntax));
        Ok(())
    }
}

type Reader = Box<dyn Read + Send>;

fn decoded(reader: Reader) -> Reader {
    Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(reader))
}

impl Input {
    /// Its bytes, and whether they were gzipped. `None` if it is empty.
    fn unzipped(&self) -> Result<Option<(Reader, bool)>> {
        let mut reader: Box<dyn BufRead + Send> = match &self.content {
            Content::File(path) => Box::new(BufReader::with_capacity(1 << 16, File::open(path).map_err(unreadable)?)),
            Content::Memory(bytes) => Box::new(io::Cursor::new(bytes.clone())),
        };
        Ok(match reader.fill_buf().map_err(unreadable)? {
            [] => None,
            [0x1f, 0x8b, ..] => Some((Box::new(MultiGzDecoder::new(reader)), true)),
            _ => Some((reader, false)),
        })
    }

    /// Its text, as UTF-8.
    pub fn text(&self) -> Result<impl Read + use<>> {
        Ok(decoded(self.unzipped()?.map_or(Box::new(io::empty()), |(reader, _)| reader)))
    }
}

impl TextFile {
    fn read(&mut self, bytes: usize) -> Result<()> {
        self.pending.reserve(bytes + 64);
        self.is_read =
            self.reader.by_ref().take(bytes as u64).read_to_end(&mut self.pending).map_err(unreadable)? < bytes;
        Ok(())
    }

    fn take(&mut self, bytes: usize) -> Vec<u8> {
        let rest = self.pending.split_off(bytes);
        self.next_line += count_lines(&self.pending);
        std::mem::replace(&mut self.pending, rest)
    }

    fn cut(&mut self, syntax: &Syntax) -> Result<Option<Split>> {
        let end = loop {
            if self.is_read {
                break self.pending.len();
            }
            if self.pending.len() >= SPLIT_BYTES / 2 {
                let end = match syntax {
                    Syntax::Json(shape) => shape.last_record_end(&self.pending),
                    Syntax::Delimited(layout) => delimited::last_record_end(&self.pending, &layout.format),
                };
                if let Some(end) = end {
                    break end;
                }
            }
            if self.pending.len() >= MAX_RECORD_BYTES {
                let (line, limit) = (self.next_line, MAX_RECORD_BYTES >> 20);
                return Err(Error::limit(format!(
                    "the record at line {line} is over {limit} MiB; is a quote or a brace left open?"
                )));
            }
            self.read(self.pending.len().max(SPLIT_BYTES))?;
        };
        let (first_line, bytes) = (self.next_line, self.take(end));
        if bytes.is_empty() {
            return Ok(None);
        }
        if let (Syntax::Json(json::Shape::Array), true) =
            (syntax, self.is_read && !bytes.trim_ascii_end().ends_with(b"]"))
        {
            return Err(Error::invalid(format!(
                "the JSON array is not closed at line {}; is the file cut short?",
                self.next_line
            )));
        }
        Ok(Some(Split(Kind::Text { file: self.name.clone(), syntax: syntax.clone(), first_line, bytes })))
    }
}

impl Split {
    /// Roughly how many bytes of input this is.
    pub fn size_bytes(&self) -> usize {
        match &self.0 {
            Kind::Text { bytes, .. } => bytes.len(),
            Kind::Parquet(split) => split.size_bytes,
        }
    }

    /// Hands over the records in batches.
    pub fn parse(&self, fields: &Fields, visit: &mut dyn FnMut(Records) -> Result<()>) -> Result<()> {
        match &self.0 {
            Kind::Parquet(split) => split.parse(fields, visit),
            Kind::Text { file, syntax, first_line, bytes } => {
                let mut writer = RowWriter::new(Records::new(file, "line", fields), fields);
                let mut visited = Ok(());
                let after_record = &mut |records: &mut Records| {
                    if records.is_full() {
                        visited = visit(records.take());
                    }
                    visited.clone()
                };
                let parsed = match syntax {
                    Syntax::Json(shape) => json::parse(bytes, *shape, *first_line, &mut writer, after_record),
                    Syntax::Delimited(layout) => {
                        delimited::parse(bytes, layout, *first_line, &mut writer, after_record)
                    }
                };
                visited.and(parsed.map_err(|error| in_file(file, error)))?;
                visit(writer.records.take())
            }
        }
    }
}

/// A line ends with `\n`, or in a text that has none, with `\r`.
pub(crate) fn count_lines(text: &[u8]) -> u64 {
    let count = |end| memchr::memchr_iter(end, text).count() as u64;
    Some(count(b'\n')).filter(|&lines| lines > 0).unwrap_or_else(|| count(b'\r'))
}

fn unreadable(error: io::Error) -> Error {
    Error::invalid(format!("it cannot be read to its end: {error}"))
}

pub(crate) fn in_file(name: &str, error: Error) -> Error {
    if name.is_empty() { error } else { error.within(format_args!("file {}", quoted(name))) }
}
