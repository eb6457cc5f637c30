//! JSON objects: one to a line, spread over lines, or in one array.

use std::ops::Range;

use jiter::{Jiter, JiterError, JiterErrorType, Peek};
use ogham_types::number::{Number, read_plain};
use ogham_types::{Error, Result, quoted};

use crate::records::Source;
use crate::row_writer::RowWriter;
use crate::splits::count_lines;
use crate::words::{bytes_below, bytes_equal, find_byte};
use crate::{Cell, Records};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shape {
    /// A malformed line costs only itself.
    Lines,
    Spread,
    Array,
}

impl Shape {
    pub fn of(start: &[u8]) -> Self {
        let start = start.trim_ascii_start();
        let mut jiter = Jiter::new(start);
        match (start.first(), jiter.next_skip()) {
            (Some(b'['), _) if matches!(start[1..].trim_ascii_start().first(), Some(b'{' | b']') | None) => Self::Array,
            (_, Ok(())) if count_lines(&start[..jiter.current_index()]) > 0 => Self::Spread,
            (_, Ok(())) if memchr::memchr2(b'\n', b'\r', start).is_none() => Self::Spread,
            _ if start.strip_prefix(b"{").is_some_and(|rest| rest.starts_with(b"\n") || rest.starts_with(b"\r")) => {
                Self::Spread
            }
            _ => Self::Lines,
        }
    }

    /// A message is one unit, so a fault anywhere in it rejects it whole.
    pub fn of_message(bytes: &[u8]) -> Self {
        if bytes.trim_ascii_start().starts_with(b"[") { Self::Array } else { Self::Spread }
    }

    /// `text` starts between records.
    pub fn last_record_end(self, text: &[u8]) -> Option<usize> {
        if self == Self::Lines {
            return memchr::memrchr(b'\n', text).or_else(|| memchr::memrchr(b'\r', text)).map(|end| end + 1);
        }
        let (mut depth, mut in_string, mut end) = (0, false, None);
        let mut bytes = text.iter().enumerate();
        while let Some((position, byte)) = bytes.next() {
            match (byte, in_string) {
                (b'\\', true) => drop(bytes.next()),
                (b'"', _) => in_string = !in_string,
                (b'{', false) => depth += 1,
                (b'}', false) => {
                    depth -= 1;
                    end = if depth == 0 { Some(position + 1) } else { end };
                }
                _ => {}
            }
        }
        end
    }
}

enum Failure {
    Syntax(JiterError),
    Fatal(Error),
}

impl From<JiterError> for Failure {
    fn from(error: JiterError) -> Self {
        Self::Syntax(error)
    }
}

/// `after_record` may take the records so far.
pub(crate) fn parse(
    text: &[u8],
    shape: Shape,
    mut line: u64,
    writer: &mut RowWriter,
    after_record: &mut dyn FnMut(&mut Records) -> Result<()>,
) -> Result<()> {
    let is_between = |byte: &u8| {
        byte.is_ascii_whitespace() || *byte == b',' || (shape == Shape::Array && matches!(byte, b'[' | b']'))
    };
    let source = simdutf8::basic::from_utf8(text).ok().map(|text| writer.records.adopt(text));
    writer.records.expect_lines(text);
    let (mut rest, mut line_bytes) = (text, 0);
    loop {
        let skipped = rest.iter().position(|byte| !is_between(byte)).unwrap_or(rest.len());
        line += count_lines(&rest[..skipped]);
        rest = &rest[skipped..];
        if rest.is_empty() {
            return Ok(());
        }
        if line_bytes <= skipped {
            line_bytes = if shape == Shape::Lines {
                memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len())
            } else {
                rest.len()
            };
        } else {
            line_bytes -= skipped;
        }
        let record = &rest[..line_bytes];
        let mut jiter = Jiter::new(record).with_allow_inf_nan();
        let start = text.len() - rest.len();
        let familiar = source.and_then(|source| familiar_object(source, start..start + line_bytes, writer));
        let used = match familiar.map_or_else(|| object(&mut jiter, writer).map(|()| jiter.current_index()), Ok) {
            Ok(used) => {
                writer.records.end_row(line);
                used
            }
            Err(Failure::Fatal(error)) => return Err(error.within(format_args!("line {line}"))),
            Err(Failure::Syntax(error)) => {
                let place = jiter.error_position(error.index);
                let cause = match &error.error_type {
                    JiterErrorType::WrongType { .. } => "expected an object".to_owned(),
                    other => other.to_string(),
                };
                let shown = quoted(&String::from_utf8_lossy(&record[..record.len().min(1000)]));
                writer.records.reject_row(
                    line + place.line as u64 - 1,
                    format!("malformed JSON at character {} ({cause}) in {shown}", place.column),
                );
                if shape != Shape::Lines {
                    // There is no telling where the next record starts, so the rest cannot be counted.
                    let problem = writer.records.rejected.pop().expect("it was just added");
                    return Err(Error::invalid(format!("line {}: {}", line + place.line as u64 - 1, problem.message)));
                }
                record.len()
            }
        };
        if shape != Shape::Lines {
            line += count_lines(&rest[..used]);
        }
        (rest, line_bytes) = (&rest[used..], line_bytes - used);
        after_record(&mut writer.records)?;
    }
}

/// Most records have the keys of the one before, and plain values. This reads such a one, and returns its length.
fn familiar_object(source: Source, record: Range<usize>, writer: &mut RowWriter) -> Option<usize> {
    let mut rest = source.text.as_bytes()[record.clone()].strip_prefix(b"{")?;
    loop {
        let (column, after) = writer.skip_likely_key(rest)?;
        let (start, records) = (after.strip_prefix(b" ").unwrap_or(after), &mut writer.records);
        let cell;
        (cell, rest) = if let Some(length) = plain_string_length(start) {
            let first = record.end - start.len() + 1;
            (records.add_part(source, &source.text[first..first + length]), &start[length + 2..])
        } else if let Some((number, rest @ [b',' | b'}', ..])) = read_plain(start) {
            (
                match number {
                    Number::Long(long) => Cell::Long(long),
                    Number::Double(double) => Cell::Double(double),
                },
                rest,
            )
        } else {
            let mut jiter = Jiter::new(start).with_allow_inf_nan();
            let cell = match column {
                Some(_) => jiter.peek().and_then(|peek| value(&mut jiter, peek, true, records)),
                None => jiter.next_skip().map(|()| Cell::Null),
            };
            (cell.ok()?, &start[jiter.current_index()..])
        };
        column.into_iter().for_each(|column| records.set(column, cell));
        rest = match rest {
            [b',', b' ', rest @ ..] | [b',', rest @ ..] => rest,
            [b'}', rest @ ..] => return Some(record.len() - rest.len()),
            _ => return None,
        };
    }
}

/// For a string with no escapes: the length of what is between its quotes.
#[inline(always)]
fn plain_string_length(json: &[u8]) -> Option<usize> {
    let inside = json.strip_prefix(b"\"")?;
    let length = find_byte(inside, |word| bytes_equal(word, b'"') | bytes_equal(word, b'\\') | bytes_below(word, b' '));
    (*inside.get(length)? == b'"').then_some(length)
}

fn object(jiter: &mut Jiter, writer: &mut RowWriter) -> Result<(), Failure> {
    let mut next = jiter.next_object()?;
    while let Some(key) = next {
        match writer.column(key).map_err(Failure::Fatal)? {
            Some(column) => {
                let cell = jiter.peek().and_then(|peek| value(jiter, peek, true, &mut writer.records))?;
                writer.records.set(column, cell);
            }
            None => jiter.next_skip()?,
        }
        next = jiter.next_key()?;
    }
    Ok(())
}

#[inline]
fn value(jiter: &mut Jiter, peek: Peek, may_be_list: bool, records: &mut Records) -> Result<Cell, JiterError> {
    Ok(match peek {
        Peek::String => records.add_text(jiter.known_str()?),
        Peek::Null => jiter.known_null().map(|()| Cell::Null)?,
        Peek::True | Peek::False => Cell::Boolean(jiter.known_bool(peek)?),
        Peek::Array if may_be_list => {
            let (start, mut items, mut next) = (jiter.current_index(), Vec::new(), jiter.known_array()?);
            while let Some(peek) = next {
                items.push(value(jiter, peek, false, records)?);
                next = jiter.array_step()?;
            }
            match items.iter().any(|item| matches!(item, Cell::Nested(_))) {
                true => records.add_nested(&String::from_utf8_lossy(jiter.slice_to_current(start))),
                false => records.add_list(&items),
            }
        }
        Peek::Array | Peek::Object => {
            let start = jiter.current_index();
            jiter.known_skip(peek)?;
            records.add_nested(&String::from_utf8_lossy(jiter.slice_to_current(start)))
        }
        _ => {
            let digits = std::str::from_utf8(jiter.known_number_bytes(peek)?).expect("a number is ASCII");
            number(digits).unwrap_or_else(|| records.add_text(digits))
        }
    })
}

/// An integer too long for a long is no number, so that it is kept as text with every digit.
#[inline]
pub(crate) fn number(text: &str) -> Option<Cell> {
    let is_integer = || text.trim_start_matches(['-', '+']).bytes().all(|byte| byte.is_ascii_digit());
    match text.parse() {
        Ok(long) => Some(Cell::Long(long)),
        Err(_) if is_integer() => None,
        Err(_) => ogham_types::number::parse_double(text).map(Cell::Double),
    }
}
