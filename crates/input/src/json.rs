//! JSON objects: one to a line, spread over lines, or in one array.

use hashbrown::HashMap;
use jiter::{Jiter, JiterError, JiterErrorType, Peek};
use ogham_types::{Error, Result, quoted};

use crate::splits::count_lines;
use crate::{Cell, Fields, Records};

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
            (Some(b'['), _) => Self::Array,
            (_, Ok(())) if count_lines(&start[..jiter.current_index()]) > 0 => Self::Spread,
            (_, Ok(())) if memchr::memchr2(b'\n', b'\r', start).is_none() => Self::Spread,
            _ if start.strip_prefix(b"{").is_some_and(|rest| rest.starts_with(b"\n") || rest.starts_with(b"\r")) => {
                Self::Spread
            }
            _ => Self::Lines,
        }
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

struct Parser<'a> {
    records: Records,
    fields: &'a Fields,
    /// The keys met so far with their columns, and their positions in that list.
    keys: Vec<(String, Option<usize>)>,
    positions: HashMap<String, usize>,
    /// For each key, the one that followed it last time.
    followers: Vec<usize>,
    first_key: usize,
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

pub(crate) fn parse(
    text: &[u8],
    shape: Shape,
    mut line: u64,
    records: Records,
    fields: &Fields,
    visit: &mut dyn FnMut(Records) -> Result<()>,
) -> Result<()> {
    let mut parser =
        Parser { records, fields, keys: Vec::new(), positions: HashMap::new(), followers: Vec::new(), first_key: 0 };
    let is_between = |byte: &u8| {
        byte.is_ascii_whitespace() || *byte == b',' || (shape == Shape::Array && matches!(byte, b'[' | b']'))
    };
    let (mut rest, mut line_bytes) = (text, 0);
    loop {
        let skipped = rest.iter().position(|byte| !is_between(byte)).unwrap_or(rest.len());
        line += count_lines(&rest[..skipped]);
        rest = &rest[skipped..];
        if rest.is_empty() {
            return visit(parser.records.take());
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
        let used = match parser.object(&mut jiter) {
            Ok(()) => {
                parser.records.end_row(line);
                jiter.current_index()
            }
            Err(Failure::Fatal(error)) => return Err(crate::splits::in_file(&parser.records.file, error)),
            Err(Failure::Syntax(error)) => {
                let place = jiter.error_position(error.index);
                let cause = match &error.error_type {
                    JiterErrorType::WrongType { .. } => "expected an object".to_owned(),
                    other => other.to_string(),
                };
                let shown = quoted(&String::from_utf8_lossy(&record[..record.len().min(1000)]));
                parser.records.reject_row(
                    line + place.line as u64 - 1,
                    format!("malformed JSON at character {} ({cause}) in {shown}", place.column),
                );
                if shape != Shape::Lines {
                    // There is no telling where the next record starts, so the rest cannot be counted.
                    return Err(Error::invalid(parser.records.rejected.pop().expect("it was just added").to_string()));
                }
                record.len()
            }
        };
        if shape != Shape::Lines {
            line += count_lines(&rest[..used]);
        }
        (rest, line_bytes) = (&rest[used..], line_bytes - used);
        if parser.records.is_full() {
            visit(parser.records.take())?;
        }
    }
}

impl Parser<'_> {
    fn object(&mut self, jiter: &mut Jiter) -> Result<(), Failure> {
        let mut previous = None;
        let mut next = jiter.next_object()?;
        while let Some(key) = next {
            // Rows mostly list their keys in the same order, which spares hashing them.
            let guess = previous.map_or(self.first_key, |previous: usize| self.followers[previous]);
            let position = if self.keys.get(guess).is_some_and(|(known, _)| known == key) {
                guess
            } else {
                self.position_of(key)?
            };
            *previous.map_or(&mut self.first_key, |previous| &mut self.followers[previous]) = position;
            previous = Some(position);
            match self.keys[position].1 {
                Some(column) => {
                    let cell = jiter.peek().and_then(|peek| self.value(jiter, peek, true))?;
                    self.records.set(column, cell);
                }
                None => jiter.next_skip()?,
            }
            next = jiter.next_key()?;
        }
        Ok(())
    }

    fn position_of(&mut self, key: &str) -> Result<usize, Failure> {
        if let Some(&position) = self.positions.get(key) {
            return Ok(position);
        }
        let named = self.fields.named.iter().position(|name| name == key);
        self.keys.push((key.to_owned(), self.records.column_for(key, named, self.fields).map_err(Failure::Fatal)?));
        self.followers.push(self.keys.len());
        self.positions.insert(key.to_owned(), self.keys.len() - 1);
        Ok(self.keys.len() - 1)
    }

    #[inline]
    fn value(&mut self, jiter: &mut Jiter, peek: Peek, may_be_list: bool) -> Result<Cell, JiterError> {
        Ok(match peek {
            Peek::String => self.records.add_text(jiter.known_str()?),
            Peek::Null => jiter.known_null().map(|()| Cell::Null)?,
            Peek::True | Peek::False => Cell::Boolean(jiter.known_bool(peek)?),
            Peek::Array if may_be_list => {
                let (mut items, mut next) = (Vec::new(), jiter.known_array()?);
                while let Some(peek) = next {
                    items.push(self.value(jiter, peek, false)?);
                    next = jiter.array_step()?;
                }
                self.records.add_list(&items)
            }
            Peek::Array | Peek::Object => jiter.known_skip(peek).map(|()| Cell::Nested)?,
            _ => {
                let digits = std::str::from_utf8(jiter.known_number_bytes(peek)?).expect("a number is ASCII");
                number(digits).unwrap_or_else(|| self.records.add_text(digits))
            }
        })
    }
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
