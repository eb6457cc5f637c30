//! Cutting inputs into splits that can be parsed side by side.

use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;

use ogham_types::{Error, Result, quoted};

use crate::format::Binary;
use crate::formats::lines::LinePattern;
use crate::formats::{avro, orc, parquet};
use crate::header::Layout;
use crate::row_writer::RowWriter;
use crate::sources::Content;
use crate::unpack::{Opened, Reader, unreadable};
use crate::{Fields, Format, Input, MessageFormat, Records, delimited, json};

const SPLIT_BYTES: usize = 2 << 20;
const MAX_RECORD_BYTES: usize = 64 << 20;

type Lazy<T> = Box<dyn Iterator<Item = Result<T>> + Send>;

/// Some records that one thread can parse.
pub trait Part: Send + Sync {
    /// Roughly how many bytes of input this is.
    fn size_bytes(&self) -> usize;
    /// Hands over the records in batches.
    fn parse(&self, fields: &Fields, visit: &mut dyn FnMut(Records) -> Result<()>) -> Result<()>;
}

pub type Split = Arc<dyn Part>;

pub struct Splits {
    inputs: std::vec::IntoIter<Input>,
    /// The rest of the archive that is being read.
    members: Lazy<Input>,
    ready: Lazy<Split>,
    format: Format,
    fields: Fields,
    scratch: PathBuf,
    /// What was assumed about files that differ from their spec.
    pub warnings: Vec<String>,
}

struct Text {
    file: Arc<str>,
    syntax: Syntax,
    first_line: u64,
    bytes: Vec<u8>,
}

#[derive(Clone)]
enum Syntax {
    Json(json::Shape),
    Delimited(Arc<Layout>),
    Lines(Arc<LinePattern>),
    Message(Arc<MessageFormat>),
}

struct TextFile {
    name: Arc<str>,
    reader: Reader,
    /// Read, but in no split yet. It starts with a record.
    pending: Vec<u8>,
    is_read: bool,
    next_line: u64,
}

fn lazy<T: Part + 'static>(parts: impl Iterator<Item = Result<T>> + Send + 'static) -> Lazy<Split> {
    Box::new(parts.map(|part| Ok(Arc::new(part?) as Split)))
}

impl Splits {
    /// What must be unpacked to be read goes into `scratch`.
    pub fn new(inputs: Vec<Input>, format: Format, fields: Fields, scratch: PathBuf) -> Self {
        let (members, ready) = (Box::new(std::iter::empty()), Box::new(std::iter::empty()));
        Self { inputs: inputs.into_iter(), members, ready, format, fields, scratch, warnings: Vec::new() }
    }

    pub fn next_split(&mut self) -> Result<Option<Split>> {
        loop {
            if let Some(split) = self.ready.next().transpose()? {
                return Ok(Some(split));
            }
            let member = self.members.next().transpose()?;
            let is_member = member.is_some();
            let Some(input) = member.or_else(|| self.inputs.next()) else { return Ok(None) };
            if let Content::Rows(rows) = input.content {
                return Ok(Some(rows));
            }
            self.open(&input, is_member).map_err(|error| in_file(&input.name, error))?;
        }
    }

    fn open(&mut self, input: &Input, is_member: bool) -> Result<()> {
        let (opened, name) = (input.open()?, &input.name);
        match self.format {
            _ if opened.start.is_empty() => {}
            _ if opened.is_archive() && is_member => return Err(Error::unsupported("an archive inside an archive")),
            _ if opened.is_archive() => {
                let (members, name) = (input.members(opened, &self.scratch)?, name.clone());
                self.members = Box::new(members.map(move |member| member.map_err(|error| in_file(&name, error))));
            }
            Format::Binary { kind, reads_binary_as_text: as_text } => {
                self.ready = match kind {
                    Binary::Avro => lazy(avro::Container::open(name, opened.reader, as_text)?),
                    Binary::Orc => {
                        lazy(orc::stripes(name, input.seekable(opened, &self.scratch)?, as_text)?.into_iter().map(Ok))
                    }
                    Binary::Parquet => lazy(
                        parquet::splits(name, input.seekable(opened, &self.scratch)?, as_text)?.into_iter().map(Ok),
                    ),
                }
            }
            _ if let Some(kind) = opened.binary_format() => {
                return Err(Error::invalid(format!("it is not text; set the [type] of the inputFormat to {kind}")));
            }
            _ => self.ready = self.open_text(name, opened)?,
        }
        Ok(())
    }

    fn open_text(&mut self, name: &Arc<str>, opened: Opened) -> Result<Lazy<Split>> {
        let reader = if self.format.is_text() { opened.into_text() } else { opened.reader };
        let mut file = TextFile { name: name.clone(), reader, pending: Vec::new(), is_read: false, next_line: 1 };
        file.read(SPLIT_BYTES)?;
        let syntax = match &self.format {
            Format::Delimited(format) => {
                let (layout, header_bytes, notes) = Layout::find(format, &self.fields, &file.pending, file.is_read)?;
                self.warnings.extend(notes.into_iter().map(|note| format!("file {}: {note}", quoted(name))));
                file.take(header_bytes);
                Syntax::Delimited(Arc::new(layout))
            }
            Format::Lines(pattern) => Syntax::Lines(pattern.clone()),
            Format::Message(format) => Syntax::Message(format.clone()),
            _ => Syntax::Json(json::Shape::of(&file.pending)),
        };
        Ok(lazy(std::iter::from_fn(move || file.cut(&syntax).map_err(|error| in_file(&file.name, error)).transpose())))
    }
}

impl TextFile {
    fn read(&mut self, bytes: usize) -> Result<()> {
        // A small file needs no large buffer.
        self.pending.reserve(if self.next_line > 1 { bytes + 64 } else { 0 });
        self.is_read =
            self.reader.by_ref().take(bytes as u64).read_to_end(&mut self.pending).map_err(unreadable)? < bytes;
        Ok(())
    }

    fn take(&mut self, bytes: usize) -> Vec<u8> {
        let rest = self.pending.split_off(bytes);
        self.next_line += count_lines(&self.pending);
        std::mem::replace(&mut self.pending, rest)
    }

    fn cut(&mut self, syntax: &Syntax) -> Result<Option<Text>> {
        let end = loop {
            if self.is_read {
                break self.pending.len();
            }
            if self.pending.len() >= SPLIT_BYTES / 2 {
                let end = match syntax {
                    Syntax::Json(shape) => shape.last_record_end(&self.pending),
                    Syntax::Delimited(layout) => delimited::last_record_end(&self.pending, &layout.format),
                    Syntax::Lines(_) => memchr::memrchr(b'\n', &self.pending).map(|end| end + 1),
                    Syntax::Message(_) => None,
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
        Ok(Some(Text { file: self.name.clone(), syntax: syntax.clone(), first_line, bytes }))
    }
}

impl Part for Text {
    fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    fn parse(&self, fields: &Fields, visit: &mut dyn FnMut(Records) -> Result<()>) -> Result<()> {
        let Self { file, syntax, first_line, bytes } = self;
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
            Syntax::Delimited(layout) => delimited::parse(bytes, layout, *first_line, &mut writer, after_record),
            Syntax::Lines(pattern) => pattern.parse(bytes, *first_line, &mut writer, after_record),
            Syntax::Message(format) => format.decode_file(bytes, fields, &mut writer),
        };
        visited.and(parsed.map_err(|error| in_file(file, error)))?;
        visit(writer.records.take())
    }
}

/// A line ends with `\n`, or in a text that has none, with `\r`.
pub(crate) fn count_lines(text: &[u8]) -> u64 {
    let count = |end| memchr::memchr_iter(end, text).count() as u64;
    Some(count(b'\n')).filter(|&lines| lines > 0).unwrap_or_else(|| count(b'\r'))
}

pub(crate) fn in_file(name: &str, error: Error) -> Error {
    if name.is_empty() { error } else { error.within(format_args!("file {}", quoted(name))) }
}
