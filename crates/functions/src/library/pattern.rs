//! Matching strings against parts, `LIKE` patterns and regular expressions.

use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, BooleanBufferBuilder, StringArray};
use ogham_types::{Error, Result, Type, quoted};
use regex::{Captures, Regex};

use super::rows::{build_text, check_growth};
use super::{Args, Definition};
use crate::{Expr, Kernel};

pub(super) const FUNCTIONS: &[Definition] = &[
    Definition {
        names: &["CONTAINS_STRING"],
        parameters: "text, part",
        summary: "Whether the text contains the part.",
        example: ("CONTAINS_STRING('Druid', 'dr')", "false"),
        bind: |args| {
            args.with_varying("contains_string", &[1], Type::Boolean, |args| contains(args.get(0), args.text(1)?, true))
        },
    },
    Definition {
        names: &["ICONTAINS_STRING"],
        parameters: "text, part",
        summary: "Whether the text contains the part, in any letter case.",
        example: ("ICONTAINS_STRING('Druid', 'dr')", "true"),
        bind: |args| {
            args.with_varying("icontains_string", &[1], Type::Boolean, |args| {
                contains(args.get(0), args.text(1)?, false)
            })
        },
    },
    Definition {
        names: &["REGEXP_LIKE"],
        parameters: "text, pattern",
        summary: "Whether the pattern matches anywhere in the text.",
        example: ("REGEXP_LIKE('a12', '[0-9]+$')", "true"),
        bind: |args| args.with_varying("regexp_like", &[1], Type::Boolean, |args| matches(args.get(0), args.text(1)?)),
    },
    Definition {
        names: &["REGEXP_EXTRACT"],
        parameters: "text, pattern, [group]",
        summary: "The first match, or one of its groups. Null if there is none.",
        example: ("REGEXP_EXTRACT('a=12', '(.)=(.*)', 2)", r#""12""#),
        bind: |args| args.with_varying("regexp_extract", &[1, 2], Type::String, extract),
    },
    Definition {
        names: &["REGEXP_REPLACE"],
        parameters: "text, pattern, replacement",
        summary: "Replaces every match. In the replacement, `$1` or `${name}` stands for a group, and a backslash \
                  makes the next character plain.",
        example: ("REGEXP_REPLACE('a=1 b=2', '(.)=(.)', '$2$1')", r#""1a 2b""#),
        bind: |args| {
            args.with_varying("regexp_replace", &[1], Type::String, |args| {
                let regex = compile(args.text(1)?)?;
                let operands = args.of_types(&[Type::String; 3])?;
                Ok(build_text("regexp_replace", operands, move |row| {
                    Some(replace_all(&regex, row.text(0)?, row.text(2)?))
                }))
            })
        },
    },
];

pub(super) fn compile(pattern: &str) -> Result<Regex> {
    Regex::new(pattern).map_err(|error| unusable(pattern, &error))
}

fn unusable(pattern: &str, error: &regex::Error) -> Error {
    let cause = error.to_string();
    Error::invalid(format!("pattern {} is not usable: {}", quoted(pattern), cause.lines().last().unwrap_or_default()))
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
    let pattern = format!("{}{}", if is_case_sensitive { "" } else { "(?i)" }, regex::escape(part));
    // Shorter parts are in so many texts that a search of each is quicker.
    if part.len() < 3 {
        return matches(text, &pattern);
    }
    let regex = regex::bytes::Regex::new(&pattern).map_err(|error| unusable(&pattern, &error))?;
    let kernel = Kernel::new("contains", move |args| Ok(Arc::new(search_all(args[0].as_string(), &regex.clone()))));
    Ok(kernel.with_settings(pattern).call(vec![text.cast(Type::String)?], Type::Boolean))
}

/// Looks for a plain part in one pass over all the texts' bytes.
fn search_all(texts: &StringArray, part: &regex::bytes::Regex) -> BooleanArray {
    let (offsets, mut found) = (texts.value_offsets(), BooleanBufferBuilder::new(texts.len()));
    let (all, mut row) = (&texts.value_data()[..offsets[texts.len()] as usize], 0);
    found.append_n(texts.len(), false);
    while let Some(hit) = part.find_at(all, offsets[row] as usize) {
        // Hits are often near each other, so the search for the row starts small.
        let reach = (0..)
            .map(|power| 8 << power)
            .find(|&reach| offsets.get(row + reach).is_none_or(|&start| start as usize > hit.start()));
        let ends = &offsets[row + 1..offsets.len().min(row + 1 + reach.expect("the offsets end"))];
        row += ends.partition_point(|&end| end as usize <= hit.start());
        found.set_bit(row, hit.end() <= offsets[row + 1] as usize);
        row += 1;
    }
    BooleanArray::new(found.finish(), texts.nulls().cloned())
}

/// SQL's `LIKE`, in which `%` and `_` also match line breaks.
pub fn like(text: Expr, pattern: &str, escape: Option<&str>, is_case_sensitive: bool) -> Result<Expr> {
    let escape = escape.map(|text| {
        text.parse::<char>().map_err(|_| Error::invalid(format!("escape {} must be one character", quoted(text))))
    });
    let (escape, mut chars) = (escape.transpose()?, pattern.chars());
    let is_special = |char| char == '%' || char == '_' || Some(char) == escape;
    if let Some(part) = pattern.strip_prefix('%').and_then(|rest| rest.strip_suffix('%'))
        && !part.contains(is_special)
        && escape != Some('%')
    {
        return contains(text, part, is_case_sensitive);
    }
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

fn extract(args: &Args) -> Result<Expr> {
    let (regex, group) = (compile(args.text(1)?)?, args.constant(2)?.as_long().unwrap_or(0) as usize);
    if group >= regex.captures_len() {
        return Err(Error::invalid(format!("the pattern has no group {}", group as i64)));
    }
    let settings = format!("{group} {regex}");
    let kernel = Kernel::new("regexp_extract", move |args| {
        let regex = regex.clone();
        let mut groups = regex.capture_locations();
        let mut find = |text| regex.captures_read(&mut groups, text).and_then(|_| groups.get(group));
        let parts =
            args[0].as_string::<i32>().iter().map(|text| find(text?).and_then(|(start, end)| text?.get(start..end)));
        Ok(Arc::new(StringArray::from_iter(parts)))
    });
    let kernel = kernel.with_settings(settings);
    Ok(kernel.call(vec![args.of_type(0, Type::String)?], Type::String))
}

/// Java also replaces an empty match that directly follows another match, which `Regex::replace_all` skips.
fn replace_all(regex: &Regex, text: &str, replacement: &str) -> Result<String> {
    let (mut out, mut copied, mut from) = (String::new(), 0, 0);
    while from <= text.len()
        && let Some(groups) = regex.captures_at(text, from)
    {
        let found = groups.get(0).expect("group 0 is the whole match");
        out.push_str(&text[copied..found.start()]);
        let mut rest = replacement;
        while !rest.is_empty() {
            let (piece, after) = next_piece(regex, &groups, rest).ok_or_else(|| {
                Error::invalid(format!(
                    "replacement {} names no group of the pattern, or ends in a backslash; write \\$ for a plain $",
                    quoted(replacement)
                ))
            })?;
            check_growth((out.len() + piece.len()).saturating_sub(text.len()))?;
            out.push_str(piece);
            rest = after;
        }
        copied = found.end();
        from = copied + if found.is_empty() { text[copied..].chars().next().map_or(1, char::len_utf8) } else { 0 };
    }
    out.push_str(&text[copied..]);
    Ok(out)
}

/// What the start of a replacement stands for, and the rest of the replacement.
fn next_piece<'a>(regex: &Regex, groups: &Captures<'a>, replacement: &'a str) -> Option<(&'a str, &'a str)> {
    let (group, rest) = if let Some(named) = replacement.strip_prefix("${") {
        let (name, rest) = named.split_once('}')?;
        (regex.capture_names().position(|known| known == Some(name))?, rest)
    } else if let Some(numbered) = replacement.strip_prefix('$') {
        // Digits count for as long as they name a group, so with fewer than ten groups `$10` is `$1` and a zero.
        let digits = numbered.bytes().take_while(u8::is_ascii_digit).count();
        let read = |length: usize| {
            let group = numbered[..length].parse::<usize>().ok().filter(|&group| group < groups.len())?;
            Some((group, &numbered[length..]))
        };
        (1..=digits).map_while(read).last()?
    } else if let Some(escaped) = replacement.strip_prefix('\\') {
        return Some(escaped.split_at(escaped.chars().next()?.len_utf8()));
    } else {
        return Some(replacement.split_at(replacement.find(['$', '\\']).unwrap_or(replacement.len())));
    };
    Some((groups.get(group).map_or("", |found| found.as_str()), rest))
}

/// `LIKE`, with a pattern that may differ from row to row.
pub fn like_any_pattern(text: Expr, pattern: Expr, escape: Option<String>, is_case_sensitive: bool) -> Result<Expr> {
    let environment = &super::Environment::in_utc(Default::default());
    let args = Args { args: vec![text, pattern, Expr::literal(escape), Expr::literal(is_case_sensitive)], environment };
    args.with_varying("like", &[1, 2, 3], Type::Boolean, |args| {
        like(args.get(0), args.text(1)?, args.optional_text(2)?, args.constant(3)?.as_bool() == Some(true))
    })
}
