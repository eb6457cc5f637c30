//! String functions and pattern matching.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, StringArray};
use arrow::compute::kernels::concat_elements::concat_elements_utf8_many;
use arrow::datatypes::Int64Type;
use ogham_types::number::parse_double;
use ogham_types::{Error, Result, Type, quoted};
use regex::Regex;

use super::{Args, Definition, text_kernel};
use crate::{Comparison, Expr, Kernel};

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
        bind: |args| {
            Ok(text_kernel::<Int64Array, _>("length", |text| Some(utf16_len(text) as i64))
                .call(args.strings()?, Type::Long))
        },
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
            Ok(Kernel::new("substring", substring).call(operands, Type::String))
        },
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
    Definition {
        names: &["CONTAINS_STRING"],
        parameters: "text, part",
        summary: "Whether the text contains the part.",
        example: ("CONTAINS_STRING('Druid', 'dr')", "false"),
        bind: |args| contains(args.get(0), args.text(1)?, true),
    },
    Definition {
        names: &["ICONTAINS_STRING"],
        parameters: "text, part",
        summary: "Whether the text contains the part, in any letter case.",
        example: ("ICONTAINS_STRING('Druid', 'dr')", "true"),
        bind: |args| contains(args.get(0), args.text(1)?, false),
    },
    Definition {
        names: &["REGEXP_LIKE"],
        parameters: "text, pattern",
        summary: "Whether the pattern matches anywhere in the text.",
        example: ("REGEXP_LIKE('a12', '[0-9]+$')", "true"),
        bind: |args| matches(args.get(0), args.text(1)?),
    },
    Definition {
        names: &["REGEXP_EXTRACT"],
        parameters: "text, pattern, [group]",
        summary: "The first match, or one of its groups. Null if there is none.",
        example: ("REGEXP_EXTRACT('a=12', '(.)=(.*)', 2)", r#""12""#),
        bind: |args| {
            let (regex, group) = (compile(args.text(1)?)?, args.constant(2)?.as_long().unwrap_or(0) as usize);
            if group >= regex.captures_len() {
                return Err(Error::invalid(format!("the pattern has no group {}", group as i64)));
            }
            let settings = format!("{group} {regex}");
            let extract = move |text: &str| Some(regex.captures(text)?.get(group)?.as_str().to_owned());
            let kernel = text_kernel::<StringArray, _>("regexp_extract", extract).with_settings(settings);
            Ok(kernel.call(vec![args.of_type(0, Type::String)?], Type::String))
        },
    },
];

impl Args<'_> {
    fn strings(&self) -> Result<Vec<Expr>> {
        (0..self.args.len()).map(|index| self.of_type(index, Type::String)).collect()
    }
}

fn compile(pattern: &str) -> Result<Regex> {
    Regex::new(pattern).map_err(|error| {
        let cause = error.to_string();
        Error::invalid(format!(
            "pattern {} is not usable: {}",
            quoted(pattern),
            cause.lines().last().unwrap_or_default()
        ))
    })
}

/// Whether a regular expression matches anywhere in the text.
pub fn matches(text: Expr, pattern: &str) -> Result<Expr> {
    let regex = compile(pattern)?;
    let kernel = Kernel::new("matches", move |args| {
        // A clone has scratch space of its own, which spares threads from sharing one.
        let regex = regex.clone();
        Ok(Arc::new(BooleanArray::from_unary(args[0].as_string::<i32>(), |text| regex.is_match(text))))
    });
    Ok(kernel.with_settings(pattern.to_owned()).call(vec![text.cast(Type::String)?], Type::Boolean))
}

pub fn contains(text: Expr, part: &str, is_case_sensitive: bool) -> Result<Expr> {
    matches(text, &format!("{}{}", if is_case_sensitive { "" } else { "(?i)" }, regex::escape(part)))
}

/// SQL's `LIKE`, in which `%` and `_` also match line breaks.
pub fn like(text: Expr, pattern: &str, escape: Option<&str>, is_case_sensitive: bool) -> Result<Expr> {
    let escape = escape.map(|text| {
        text.parse::<char>().map_err(|_| Error::invalid(format!("escape {} must be one character", quoted(text))))
    });
    let (escape, mut chars) = (escape.transpose()?, pattern.chars());
    let mut parts = vec![String::from("^")];
    while let Some(char) = chars.next() {
        let (char, is_literal) =
            if Some(char) == escape { (chars.next().unwrap_or(char), true) } else { (char, false) };
        let part = parts.last_mut().expect("there is a first part");
        match char {
            '%' if !is_literal => parts.push(String::new()),
            '_' if !is_literal => part.push('.'),
            _ => part.push_str(&regex::escape(char.encode_utf8(&mut [0; 4]))),
        }
    }
    parts.last_mut().expect("there is a first part").push('$');
    // Without its anchors, `%word%` is a plain search for a substring.
    let is_open = parts.len() > 1;
    parts.retain(|part| !is_open || !matches!(part.as_str(), "" | "^" | "$"));
    matches(text, &format!("(?s{}){}", if is_case_sensitive { "" } else { "i" }, parts.join(".*")))
}

/// Cuts a string to at most this many bytes, at the end of a character. Other types pass unchanged.
pub fn cut_to_bytes(text: Expr, max_bytes: Option<usize>) -> Expr {
    let Some(max_bytes) = max_bytes.filter(|_| text.ty() == Type::String) else { return text };
    let cut = move |text: &str| Some(text[..text.floor_char_boundary(max_bytes)].to_owned());
    text_kernel::<StringArray, _>("cut", cut).with_settings(max_bytes.to_string()).call(vec![text], Type::String)
}

fn utf16_len(text: &str) -> usize {
    if text.is_ascii() { text.len() } else { text.encode_utf16().count() }
}

fn substring(args: &[ArrayRef]) -> Result<ArrayRef> {
    let (starts, lengths) = (args[1].as_primitive::<Int64Type>(), args[2].as_primitive::<Int64Type>());
    let part = |((text, start), length): ((Option<&str>, Option<i64>), Option<i64>)| {
        let (text, start) = (text?, usize::try_from(start?.saturating_sub(1)).unwrap_or(0));
        let length = usize::try_from(length?).unwrap_or(usize::MAX);
        let units: Vec<u16> = text.encode_utf16().skip(start).take(length).collect();
        (start < utf16_len(text)).then(|| String::from_utf16_lossy(&units))
    };
    Ok(Arc::new(args[0].as_string::<i32>().iter().zip(starts).zip(lengths).map(part).collect::<StringArray>()))
}

fn trim(name: &'static str, args: &Args, apply: for<'a> fn(&'a str, &str) -> &'a str) -> Result<Expr> {
    let kernel = Kernel::new(name, move |args| {
        let pairs = args[0].as_string::<i32>().iter().zip(args[1].as_string::<i32>());
        Ok(Arc::new(pairs.map(|(text, characters)| Some(apply(text?, characters?))).collect::<StringArray>()))
    });
    Ok(kernel.call(vec![args.of_type(0, Type::String)?, args.or(1, Type::String, " ")?], Type::String))
}

/// Druid's ways to order strings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SortOrder {
    Lexicographic,
    /// Text that is no number comes first.
    Numeric,
    Strlen,
}

impl SortOrder {
    /// Expressions whose values, compared one after another, put the strings in this order.
    pub fn keys(self, text: Expr) -> Result<Vec<Expr>> {
        let text = text.cast(Type::String)?;
        let length = || text_kernel::<Int64Array, _>("length", |text| Some(utf16_len(text) as i64));
        Ok(match self {
            Self::Lexicographic => vec![text],
            Self::Numeric => vec![text.clone().cast(Type::Double)?, text],
            Self::Strlen => vec![length().call(vec![text.clone()], Type::Long), text],
        })
    }

    pub fn compare(self, text: Expr, comparison: Comparison, bound: &str) -> Result<Expr> {
        let text = text.cast(Type::String)?;
        if self == Self::Lexicographic {
            return text.compare(comparison, Expr::literal(bound));
        }
        let (settings, bound) = (format!("{self:?} {comparison:?} {bound}"), bound.to_owned());
        let test = move |text: &str| Some(comparison.holds(self.ordering(text, &bound)));
        Ok(text_kernel::<BooleanArray, _>("ordered", test).with_settings(settings).call(vec![text], Type::Boolean))
    }

    fn ordering(self, a: &str, b: &str) -> Ordering {
        match (self, a.parse::<i64>(), b.parse::<i64>()) {
            (Self::Numeric, Ok(a), Ok(b)) => a.cmp(&b),
            (Self::Numeric, ..) => match (parse_double(a), parse_double(b)) {
                (None, None) => a.cmp(b),
                (a, b) => a.partial_cmp(&b).unwrap_or(Ordering::Equal),
            },
            _ => (utf16_len(a), a).cmp(&(utf16_len(b), b)),
        }
    }
}
