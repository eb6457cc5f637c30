//! Parsed rows, a column at a time, before a schema has given them types.

use std::fmt;
use std::sync::Arc;

use ogham_types::{Error, Result, SketchKind, Value, quoted};
use serde_json::Value as Json;

const MAX_COLUMNS: usize = 10_000;
/// A batch is handed on at this many cells, however sparse its rows are.
const BATCH_CELLS: usize = 1 << 20;

/// Which fields to read.
#[derive(Clone, Debug, Default)]
pub struct Fields {
    /// Distinct names.
    pub named: Vec<String>,
    /// Whether to read every other field too.
    pub discovers: bool,
    /// Names that may hold the time, one of which a header must have.
    pub time: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    start: u32,
    end: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell {
    Null,
    Boolean(bool),
    Long(i64),
    Float(f32),
    Double(f64),
    /// Milliseconds, from a format that has a type for times.
    Time(i64),
    Text(Span),
    /// Of plain values.
    List(Span),
    /// An object, or a list that holds objects or lists, as JSON text.
    Nested(Span),
}

/// A text that records hold a copy of, and where.
#[derive(Clone, Copy)]
pub(crate) struct Source<'a> {
    pub text: &'a str,
    start: usize,
}

/// Why a row, or one of its cells, cannot be read.
#[derive(Clone, Debug)]
pub struct Problem {
    pub file: Arc<str>,
    /// `line` or `row`, and its number from 1.
    pub place: (&'static str, u64),
    pub message: String,
    /// Whether only a cell is bad, so that the row can be stored with null in its place.
    pub is_stored: bool,
}

#[derive(Debug)]
pub struct Records {
    pub file: Arc<str>,
    unit: &'static str,
    /// The line, or in a binary file the row, on which each record starts.
    places: Vec<u64>,
    /// The named fields in their order, then those discovered.
    pub names: Vec<String>,
    pub columns: Vec<Vec<Cell>>,
    /// Whether each column's field was met at all.
    pub is_present: Vec<bool>,
    /// Some of the fields that were met but not asked for, to suggest in messages.
    pub other_names: Vec<String>,
    /// The rows that could not be parsed, which have no cells.
    pub rejected: Vec<Problem>,
    /// What was left out that the user may have wanted.
    pub warnings: Vec<String>,
    /// Whether the file may write a decimal point as a comma.
    pub has_decimal_commas: bool,
    /// Whether the format writes numbers as text.
    pub is_all_text: bool,
    /// The fields that hold the Base64 of a datasource's sketches.
    pub sketches: Vec<(String, SketchKind)>,
    /// If set, the place of every record that follows, whatever line it is on.
    pub(crate) fixed_place: Option<u64>,
    text: String,
    /// Whether `text` still has the latest [`Source`].
    has_source: bool,
    items: Vec<Cell>,
}

impl Records {
    pub fn new(file: &Arc<str>, unit: &'static str, fields: &Fields) -> Self {
        Self {
            file: file.clone(),
            unit,
            places: Vec::new(),
            names: fields.named.clone(),
            columns: vec![Vec::new(); fields.named.len()],
            is_present: vec![false; fields.named.len()],
            other_names: Vec::new(),
            rejected: Vec::new(),
            warnings: Vec::new(),
            has_decimal_commas: false,
            is_all_text: false,
            sketches: Vec::new(),
            fixed_place: None,
            text: String::new(),
            has_source: false,
            items: Vec::new(),
        }
    }

    pub fn rows(&self) -> usize {
        self.places.len()
    }

    #[inline]
    pub fn text(&self, span: Span) -> &str {
        &self.text[span.start as usize..span.end as usize]
    }

    /// A text of under 16 bytes as one number, which no other text has.
    #[inline(always)]
    pub fn short_text(&self, span: Span) -> Option<u128> {
        let len = span.end - span.start;
        let bytes = self.text.as_bytes().get(span.start as usize..)?.first_chunk().filter(|_| len < 16)?;
        Some(u128::from_le_bytes(*bytes) & !(u128::MAX << (8 * len)) | u128::from(len + 1) << 120)
    }

    pub fn items(&self, span: Span) -> &[Cell] {
        &self.items[span.start as usize..span.end as usize]
    }

    pub fn problem(&self, row: usize, message: String) -> Problem {
        Problem { file: self.file.clone(), place: (self.unit, self.places[row]), message, is_stored: false }
    }

    /// The column for a field of the input, which is added if it is new and fields are being discovered.
    pub(crate) fn column_for(&mut self, name: &str, named: Option<usize>, fields: &Fields) -> Result<Option<usize>> {
        const SUGGESTED_NAMES: usize = 100;
        if let Some(column) = named {
            self.is_present[column] = true;
            return Ok(named);
        }
        if !fields.discovers || name.is_empty() {
            self.other_names.extend((self.other_names.len() < SUGGESTED_NAMES).then(|| name.to_owned()));
            return Ok(None);
        }
        check_column_count(self.names.len() + 1)?;
        self.names.push(name.to_owned());
        self.columns.push(Vec::new());
        self.is_present.push(true);
        Ok(Some(self.columns.len() - 1))
    }

    #[inline]
    pub(crate) fn add_text(&mut self, text: &str) -> Cell {
        let start = self.text.len() as u32;
        self.text.push_str(text);
        Cell::Text(Span { start, end: self.text.len() as u32 })
    }

    /// Copies a text whole, so that its parts need no copying.
    pub(crate) fn adopt<'a>(&mut self, text: &'a str) -> Source<'a> {
        let start = self.text.len();
        self.text.push_str(text);
        self.has_source = true;
        Source { text, start }
    }

    /// As [`Self::add_text`], for what is likely to be a part of the latest source.
    #[inline(always)]
    pub(crate) fn add_part(&mut self, source: Source, part: &str) -> Cell {
        let offset = part.as_ptr().addr().wrapping_sub(source.text.as_ptr().addr());
        if !self.has_source || offset >= source.text.len() {
            return self.add_text(part);
        }
        let start = (source.start + offset) as u32;
        Cell::Text(Span { start, end: start + part.len() as u32 })
    }

    pub(crate) fn expect_text(&mut self, bytes: usize) {
        self.text.reserve(bytes);
    }

    /// Makes room for about as many rows as a text has lines, to judge by its first.
    pub(crate) fn expect_lines(&mut self, text: &[u8]) {
        let rows = memchr::memchr(b'\n', text)
            .map_or(0, |first| text.len() / (first + 1) * 5 / 4)
            .min(BATCH_CELLS / self.columns.len().max(1));
        self.columns.iter_mut().for_each(|cells| cells.reserve(rows));
    }

    pub(crate) fn add_nested(&mut self, json: &str) -> Cell {
        let Cell::Text(span) = self.add_text(json) else { unreachable!("text was added") };
        Cell::Nested(span)
    }

    pub(crate) fn add_object(&mut self, entries: impl IntoIterator<Item = (String, Cell)>) -> Cell {
        self.add_json(&entries.into_iter().map(|(key, cell)| (key, self.json(cell).unwrap_or_default())).collect())
    }

    pub fn add_json(&mut self, json: &Json) -> Cell {
        match json {
            Json::Bool(value) => Cell::Boolean(*value),
            Json::Array(items) if !items.iter().any(|item| item.is_array() || item.is_object()) => {
                let items: Vec<Cell> = items.iter().map(|item| self.add_json(item)).collect();
                self.add_list(&items)
            }
            Json::Array(_) | Json::Object(_) => self.add_nested(&json.to_string()),
            _ => self.add_value(&Value::simplest(json)),
        }
    }

    pub fn add_value(&mut self, value: &Value) -> Cell {
        match value {
            Value::Null | Value::Bytes(_) => Cell::Null,
            Value::Boolean(value) => Cell::Boolean(*value),
            Value::Long(value) => Cell::Long(*value),
            Value::Double(value) => Cell::Double(*value),
            Value::String(text) => self.add_text(text),
            Value::List(_) | Value::Json(_) => self.add_json(&value.to_json()),
        }
    }

    /// `None` for a nested value that is too deep, or that holds a number which JSON cannot spell.
    pub fn json(&self, cell: Cell) -> Option<Json> {
        Some(match cell {
            Cell::Null => Json::Null,
            Cell::Boolean(value) => value.into(),
            Cell::Long(value) | Cell::Time(value) => value.into(),
            Cell::Float(value) => Value::Double(value.to_string().parse().ok()?).to_json(),
            Cell::Double(value) => Value::Double(value).to_json(),
            Cell::Text(span) => self.text(span).into(),
            Cell::List(span) => self.items(span).iter().map(|&item| self.json(item)).collect::<Option<_>>()?,
            Cell::Nested(span) => serde_json::from_str(self.text(span)).ok()?,
        })
    }

    /// The cells of a field that was asked for by name.
    pub fn cells_of(&self, name: &str) -> &[Cell] {
        &self.columns[self.names.iter().position(|known| known == name).expect("the field was asked for")]
    }

    /// Sets every cell of a field, which may be new.
    pub fn put(&mut self, name: &str, cells: Vec<Cell>) {
        let column = self.names.iter().position(|known| known == name).unwrap_or(self.names.len());
        if column == self.names.len() {
            self.names.push(name.to_owned());
            self.columns.push(Vec::new());
            self.is_present.push(true);
        }
        self.sketches.retain(|(field, _)| field != name);
        (self.columns[column], self.is_present[column]) = (cells, true);
    }

    pub(crate) fn add_list(&mut self, items: &[Cell]) -> Cell {
        if items.iter().any(|item| matches!(item, Cell::List(_) | Cell::Nested(_))) {
            return self.add_json(&items.iter().map(|&item| self.json(item).unwrap_or_default()).collect());
        }
        let start = self.items.len() as u32;
        self.items.extend_from_slice(items);
        Cell::List(Span { start, end: self.items.len() as u32 })
    }

    /// Sets a cell of the row that is being read.
    #[inline(always)]
    pub(crate) fn set(&mut self, column: usize, cell: Cell) {
        let cells = &mut self.columns[column];
        if cells.len() != self.places.len() {
            cells.resize(self.places.len(), Cell::Null);
        }
        cells.push(cell);
    }

    pub(crate) fn end_row(&mut self, place: u64) {
        self.places.push(self.fixed_place.unwrap_or(place));
    }

    /// Forgets the cells of the row that is being read.
    pub(crate) fn reject_row(&mut self, place: u64, message: String) {
        self.columns.iter_mut().for_each(|cells| cells.truncate(self.places.len()));
        self.rejected.push(Problem {
            file: self.file.clone(),
            place: (self.unit, self.fixed_place.unwrap_or(place)),
            message,
            is_stored: false,
        });
    }

    /// Rejects a whole message, of which some rows may have been read.
    pub(crate) fn reject_from(&mut self, first_row: usize, message: String) {
        self.places.truncate(first_row);
        self.reject_row(0, message);
    }

    pub(crate) fn fill_nulls(&mut self, column: usize, first_row: usize, cell: Cell) {
        self.columns[column].resize(self.places.len(), Cell::Null);
        self.columns[column][first_row..]
            .iter_mut()
            .filter(|known| **known == Cell::Null)
            .for_each(|null| *null = cell);
    }

    /// Keeps the first records, whether or not they were rejected.
    pub fn keep_first(&mut self, count: usize) {
        let mut places: Vec<u64> =
            self.places.iter().copied().chain(self.rejected.iter().map(|problem| problem.place.1)).collect();
        places.sort_unstable();
        let Some(&end) = places.get(count) else { return };
        self.rejected.retain(|problem| problem.place.1 < end);
        self.places.truncate(count - self.rejected.len());
        self.columns.iter_mut().for_each(|cells| cells.truncate(self.places.len()));
    }

    pub(crate) fn is_full(&self) -> bool {
        (self.rows() + self.rejected.len()) * self.columns.len() >= BATCH_CELLS
    }

    /// Hands over the rows so far, and goes on with the same columns.
    pub fn take(&mut self) -> Self {
        let fields = Fields { named: self.names.clone(), ..Fields::default() };
        let next = Self {
            is_present: self.is_present.clone(),
            other_names: self.other_names.clone(),
            has_decimal_commas: self.has_decimal_commas,
            is_all_text: self.is_all_text,
            sketches: self.sketches.clone(),
            ..Self::new(&self.file, self.unit, &fields)
        };
        let mut full = std::mem::replace(self, next);
        full.columns.iter_mut().for_each(|cells| cells.resize(full.places.len(), Cell::Null));
        full
    }
}

pub fn check_column_count(count: usize) -> Result<()> {
    if count > MAX_COLUMNS {
        return Err(Error::limit(format!(
            "the input has over {MAX_COLUMNS} fields; list the dimensions that you need"
        )));
    }
    Ok(())
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.file.is_empty() {
            write!(f, "file {}, ", quoted(&self.file))?;
        }
        write!(f, "{} {}: {}", self.place.0, self.place.1, self.message)
    }
}
