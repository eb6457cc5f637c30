//! Functions that pad, repeat and rearrange strings.

use arrow::array::StringArray;
use ogham_types::{Result, Type};

use super::rows::{build_text, check_growth};
use super::text::{slice_utf16, utf16_len};
use super::{Args, Definition, text_kernel};
use crate::Expr;

pub(super) const FUNCTIONS: &[Definition] = &[
    Definition {
        names: &["LPAD"],
        parameters: "text, length, [padding]",
        summary: "Cuts the text to the length, or adds up to 1 MiB of spaces or padding before it. Null for length \
                  0.",
        example: ("LPAD('7', 4, 'ab')", r#""aba7""#),
        bind: |args| pad("lpad", &args, |text, padding| [padding, text].concat()),
    },
    Definition {
        names: &["RPAD"],
        parameters: "text, length, [padding]",
        summary: "Cuts the text to the length, or adds up to 1 MiB of spaces or padding after it. Null for length 0.",
        example: ("RPAD('7', 4, 'ab')", r#""7aba""#),
        bind: |args| pad("rpad", &args, |text, padding| [text, padding].concat()),
    },
    Definition {
        names: &["REPEAT"],
        parameters: "text, count",
        summary: "The text this many times, which may add up to 1 MiB. Null for a count below 1.",
        example: ("REPEAT('ab', 3)", r#""ababab""#),
        bind: |args| {
            Ok(build_text("repeat", args.of_types(&[Type::String, Type::Long])?, |row| {
                // Druid yields NULL for no repeats, not an empty string.
                let (text, count) = (row.text(0)?, usize::try_from(row.long(1)?).ok().filter(|&count| count > 0)?);
                Some(check_growth(text.len().saturating_mul(count - 1)).map(|()| text.repeat(count)))
            }))
        },
    },
    Definition {
        names: &["REPLACE"],
        parameters: "text, part, replacement",
        summary: "Replaces every occurrence of the part, which may add up to 1 MiB.",
        example: ("REPLACE('banana', 'an', 'o')", r#""booa""#),
        bind: |args| {
            let operands = args.of_types(&[Type::String; 3])?;
            Ok(build_text("replace", operands, |row| Some(replace(row.text(0)?, row.text(1)?, row.text(2)?))))
        },
    },
    Definition {
        names: &["REVERSE"],
        parameters: "text",
        summary: "The characters in reverse order.",
        example: ("REVERSE('Köln')", r#""nlöK""#),
        bind: |args| {
            let kernel = text_kernel::<StringArray, _>("reverse", |text| Some(text.chars().rev().collect::<String>()));
            Ok(kernel.call(args.of_types(&[Type::String])?, Type::String))
        },
    },
];

fn pad(name: &'static str, args: &Args, join: fn(&str, &str) -> String) -> Result<Expr> {
    let mut operands = args.of_types(&[Type::String, Type::Long])?;
    operands.push(args.or(2, Type::String, " ")?);
    Ok(build_text(name, operands, move |row| {
        // Druid yields NULL for a length of zero, but an empty string for a negative one.
        let length = usize::try_from(row.long(1).filter(|&length| length != 0)?).unwrap_or(0);
        let (text, padding) = (slice_utf16(row.text(0)?, 0, length), row.text(2)?);
        Some(fill(padding, length - utf16_len(&text)).map(|padding| join(&text, &padding)))
    }))
}

/// Repeats the padding up to this many UTF-16 code units. Empty padding stays empty.
pub(super) fn fill(padding: &str, length: usize) -> Result<String> {
    let units = utf16_len(padding);
    let Some(count) = length.checked_div(units) else { return Ok(String::new()) };
    let last = slice_utf16(padding, 0, length % units);
    check_growth(padding.len().saturating_mul(count).saturating_add(last.len()))?;
    Ok([padding.repeat(count), last].concat())
}

fn replace(text: &str, part: &str, replacement: &str) -> Result<String> {
    if replacement.len() > part.len() {
        check_growth(text.matches(part).count().saturating_mul(replacement.len() - part.len()))?;
    }
    Ok(text.replace(part, replacement))
}
