//! Functions that measure, cut and search strings. Lengths and places count UTF-16 code units, as in Druid.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, StringArray};
use arrow::compute::kernels::concat_elements::concat_elements_utf8_many;
use ogham_types::{Error, LookupTable, Result, Type};

pub use super::pattern::{contains, like, matches};
use super::rows::{Row, build_text, row_kernel};
use super::{Args, Definition, text_kernel};
use crate::{Expr, Kernel};

pub(super) const FUNCTIONS: &[Definition] = &[
    Definition {
        names: &["CONCAT", "TEXTCAT"],
        parameters: "text, …",
        summary: "Joins strings, as `||` does. Null if any is null.",
        example: ("CONCAT('a', 1, 'b')", r#""a1b""#),
        bind: |args| {
            let kernel = Kernel::new("concat", |args| {
                Ok(Arc::new(concat_elements_utf8_many(
                    &args.iter().map(AsArray::as_string::<i32>).collect::<Vec<_>>(),
                )?))
            });
            Ok(kernel.call(args.strings()?, Type::String))
        },
    },
    Definition {
        names: &["LENGTH", "CHAR_LENGTH", "CHARACTER_LENGTH", "STRLEN"],
        parameters: "text",
        summary: "The length in UTF-16 code units.",
        example: ("LENGTH('Köln')", "4"),
        bind: |args| Ok(Kernel::new("length", lengths).call(args.strings()?, Type::Long)),
    },
    Definition {
        names: &["LOWER"],
        parameters: "text",
        summary: "The text in lower case.",
        example: ("LOWER('ÄB')", r#""äb""#),
        bind: |args| {
            Ok(text_kernel::<StringArray, _>("lower", |text| Some(text.to_lowercase()))
                .call(args.strings()?, Type::String))
        },
    },
    Definition {
        names: &["UPPER"],
        parameters: "text",
        summary: "The text in upper case.",
        example: ("UPPER('äb')", r#""ÄB""#),
        bind: |args| {
            Ok(text_kernel::<StringArray, _>("upper", |text| Some(text.to_uppercase()))
                .call(args.strings()?, Type::String))
        },
    },
    Definition {
        names: &["SUBSTRING", "SUBSTR"],
        parameters: "text, start, [length]",
        summary: "Part of the text, counted from 1 in UTF-16 code units. Null from past the end.",
        example: ("SUBSTRING('analytics', 2, 3)", r#""nal""#),
        bind: |args| {
            let operands =
                vec![args.of_type(0, Type::String)?, args.of_type(1, Type::Long)?, args.or(2, Type::Long, -1)?];
            Ok(build_text("substring", operands, |row| substring(row.text(0)?, row.long(1)?, row.long(2)?).map(Ok)))
        },
    },
    Definition {
        names: &["LEFT"],
        parameters: "text, length",
        summary: "The start of the text.",
        example: ("LEFT('analytics', 3)", r#""ana""#),
        bind: |args| text_end("left", &args, |text, length| slice_utf16(text, 0, length)),
    },
    Definition {
        names: &["RIGHT"],
        parameters: "text, length",
        summary: "The end of the text.",
        example: ("RIGHT('analytics', 4)", r#""tics""#),
        bind: |args| {
            text_end("right", &args, |text, length| slice_utf16(text, utf16_len(text).saturating_sub(length), length))
        },
    },
    Definition {
        names: &["POSITION"],
        parameters: "part, text, [start]",
        summary: "Where the part first occurs at or after the start, counted from 1. It is 0 if it does not.",
        example: ("POSITION('a', 'banana', 3)", "4"),
        bind: |args| position(&args, 1, 0),
    },
    Definition {
        names: &["STRPOS"],
        parameters: "text, part",
        summary: "Where the part first occurs, counted from 1. It is 0 if it does not.",
        example: ("STRPOS('banana', 'na')", "3"),
        bind: |args| position(&args, 0, 1),
    },
    Definition {
        names: &["BTRIM"],
        parameters: "text, [characters]",
        summary: "Removes spaces, or these characters, from both ends, as `TRIM` does.",
        example: ("BTRIM('--a-', '-')", r#""a""#),
        bind: |args| trim("btrim", &args, |text, characters| text.trim_matches(|char| characters.contains(char))),
    },
    Definition {
        names: &["LTRIM"],
        parameters: "text, [characters]",
        summary: "Removes spaces, or these characters, from the start.",
        example: ("LTRIM(' a ')", r#""a ""#),
        bind: |args| trim("ltrim", &args, |text, characters| text.trim_start_matches(|char| characters.contains(char))),
    },
    Definition {
        names: &["RTRIM"],
        parameters: "text, [characters]",
        summary: "Removes spaces, or these characters, from the end.",
        example: ("RTRIM(' a ')", r#"" a""#),
        bind: |args| trim("rtrim", &args, |text, characters| text.trim_end_matches(|char| characters.contains(char))),
    },
];

impl Args<'_> {
    fn strings(&self) -> Result<Vec<Expr>> {
        (0..self.args.len()).map(|index| self.of_type(index, Type::String)).collect()
    }
}

/// Cuts a string to at most this many bytes, at the end of a character. Other types pass unchanged.
pub fn cut_to_bytes(text: Expr, max_bytes: Option<usize>) -> Expr {
    let Some(max_bytes) = max_bytes.filter(|_| text.ty() == Type::String) else { return text };
    let cut = move |text: &str| Some(text[..text.floor_char_boundary(max_bytes)].to_owned());
    text_kernel::<StringArray, _>("cut", cut).with_settings(max_bytes.to_string()).call(vec![text], Type::String)
}

fn lengths(args: &[ArrayRef]) -> Result<ArrayRef> {
    let texts = args[0].as_string::<i32>();
    let lengths = match texts.is_ascii() {
        true => texts.offsets().lengths().map(|bytes| bytes as i64).collect(),
        false => (0..texts.offsets().len() - 1).map(|row| utf16_len(texts.value(row)) as i64).collect(),
    };
    Ok(std::sync::Arc::new(Int64Array::new(lengths, args[0].nulls().cloned())))
}

pub(super) fn utf16_len(text: &str) -> usize {
    if text.is_ascii() { text.len() } else { text.encode_utf16().count() }
}

/// Half of a surrogate pair becomes U+FFFD, since UTF-8 cannot hold it.
pub(super) fn slice_utf16(text: &str, start: usize, length: usize) -> String {
    if text.is_ascii() {
        let rest = &text[start.min(text.len())..];
        return rest[..length.min(rest.len())].to_owned();
    }
    String::from_utf16_lossy(&text.encode_utf16().skip(start).take(length).collect::<Vec<_>>())
}

/// How many code units come before a place that is counted from 1.
fn units_before(place: i64) -> usize {
    usize::try_from(place.saturating_sub(1)).unwrap_or(0)
}

fn substring(text: &str, start: i64, length: i64) -> Option<String> {
    let start = units_before(start);
    (start < utf16_len(text)).then(|| slice_utf16(text, start, usize::try_from(length).unwrap_or(usize::MAX)))
}

fn text_end(name: &'static str, args: &Args, cut: fn(&str, usize) -> String) -> Result<Expr> {
    Ok(build_text(name, args.of_types(&[Type::String, Type::Long])?, move |row| {
        let (text, length) = (row.text(0)?, row.long(1)?);
        let length = usize::try_from(length).map_err(|_| Error::invalid(format!("length {length} must be 0 or more")));
        Some(length.map(|length| cut(text, length)))
    }))
}

fn position(args: &Args, text_index: usize, part_index: usize) -> Result<Expr> {
    let find = |row: Row| -> Option<Result<i64>> {
        let (text, part, start) = (row.text(0)?, row.text(1)?, units_before(row.long(2)?));
        let (mut rest, mut skipped) = (text.chars(), 0);
        while skipped < start
            && let Some(char) = rest.next()
        {
            skipped += char.len_utf16();
        }
        let rest = rest.as_str();
        Some(Ok(rest.find(part).map_or(0, |found| (skipped + utf16_len(&rest[..found]) + 1) as i64)))
    };
    let operands = vec![
        args.of_type(text_index, Type::String)?,
        args.of_type(part_index, Type::String)?,
        args.or(2, Type::Long, 1)?,
    ];
    Ok(row_kernel::<Int64Array, _>("position", find).call(operands, Type::Long))
}

fn trim(name: &'static str, args: &Args, apply: for<'a> fn(&'a str, &str) -> &'a str) -> Result<Expr> {
    let kernel = Kernel::new(name, move |args| {
        let pairs = args[0].as_string::<i32>().iter().zip(args[1].as_string::<i32>());
        Ok(Arc::new(pairs.map(|(text, characters)| Some(apply(text?, characters?))).collect::<StringArray>()))
    });
    Ok(kernel.call(vec![args.of_type(0, Type::String)?, args.or(1, Type::String, " ")?], Type::String))
}

pub fn starts_with(text: Expr, prefix: &str) -> Result<Expr> {
    matches(text, &format!("^{}", regex::escape(prefix)))
}

/// The value that the table has for the text, or null.
pub fn looked_up(text: Expr, table: Arc<LookupTable>) -> Expr {
    let settings = format!("{:p}", Arc::as_ptr(&table));
    let kernel = Kernel::new("lookup", move |args| {
        Ok(Arc::new(StringArray::from_iter(args[0].as_string::<i32>().iter().map(|key| table.get(key?)))))
    });
    kernel.with_settings(settings).call(vec![text], Type::String)
}
