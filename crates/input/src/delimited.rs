//! CSV and TSV records.
//!
//! The `csv` crate reads past a quote that is never closed and cannot tell `""` from an empty field. The first would
//! lose rows in silence, and Druid makes an empty string of the second, so the fields are split here.

use std::borrow::Cow;

use memchr::{memchr, memchr2, memchr3};
use ogham_types::{Result, quoted};

use crate::format::Delimited;
use crate::header::Layout;
use crate::records::Source;
use crate::row_writer::RowWriter;
use crate::splits::count_lines;
use crate::words::for_each_byte;
use crate::{Cell, Records, json};

/// `None` for a field with nothing in it.
pub(crate) type Field<'a> = Option<Cow<'a, str>>;

pub(crate) struct Record {
    /// With its line end.
    pub bytes: usize,
    pub lines: u64,
    pub fault: Option<&'static str>,
}

/// Reads the record that `text` starts with. One that is malformed ends with its first line.
pub(crate) fn split_record<'a>(text: &'a str, format: &Delimited, fields: &mut Vec<Field<'a>>) -> Record {
    let (bytes, delimiter) = (text.as_bytes(), format.delimiter.as_bytes());
    let past_line_end =
        |end: usize| end + if bytes[end..].starts_with(b"\r\n") { 2 } else { usize::from(end < bytes.len()) };
    let malformed = |fault| Record {
        bytes: past_line_end(memchr2(b'\n', b'\r', bytes).unwrap_or(bytes.len())),
        lines: 1,
        fault: Some(fault),
    };
    let (mut start, mut lines) = (0, 1);
    fields.clear();
    let line_end = memchr3(b'\n', b'\r', b'"', bytes).unwrap_or(bytes.len());
    if let ([delimiter], false) = (delimiter, format.skips_space || bytes.get(line_end) == Some(&b'"')) {
        let mut cut = |end: usize| {
            fields.push((start < end).then(|| text[start..end].into()));
            start = end + 1;
        };
        for_each_byte(&bytes[..line_end], *delimiter, &mut cut);
        cut(line_end);
        return Record { bytes: past_line_end(line_end), lines, fault: None };
    }
    loop {
        start += usize::from(format.skips_space && start > 0 && bytes.get(start) == Some(&b' '));
        let mut end = start;
        if format.has_quotes && bytes.get(start) == Some(&b'"') {
            let Some(close) = closing_quote(bytes, start) else { return malformed("a quote is never closed") };
            let inside = &text[start + 1..close];
            fields.push(Some(if inside.contains('"') { inside.replace("\"\"", "\"").into() } else { inside.into() }));
            lines += count_lines(inside.as_bytes());
            end = close + 1;
        } else {
            loop {
                end += memchr3(delimiter[0], b'\n', b'\r', &bytes[end..]).unwrap_or(bytes.len() - end);
                if delimiter.len() == 1 || bytes.get(end) != Some(&delimiter[0]) || bytes[end..].starts_with(delimiter)
                {
                    break;
                }
                end += 1;
            }
            fields.push((start < end).then(|| text[start..end].into()));
        }
        match bytes.get(end) {
            None | Some(b'\n' | b'\r') => return Record { bytes: past_line_end(end), lines, fault: None },
            Some(byte) if (delimiter.len() == 1 && *byte == delimiter[0]) || bytes[end..].starts_with(delimiter) => {
                start = end + delimiter.len()
            }
            Some(_) => return malformed("text follows a closing quote; write a quote inside a field twice"),
        }
    }
}

fn closing_quote(bytes: &[u8], opening: usize) -> Option<usize> {
    let mut next = opening + 1;
    loop {
        next += memchr(b'"', &bytes[next..])?;
        if bytes.get(next + 1) != Some(&b'"') {
            return Some(next);
        }
        next += 2;
    }
}

/// Just past the last line end that is outside quotes. `text` starts with a record.
pub(crate) fn last_record_end(text: &[u8], format: &Delimited) -> Option<usize> {
    let (mut start, mut end) = (0, None);
    loop {
        let opens = |&quote: &usize| {
            quote == 0
                || matches!(text[quote - 1], b'\n' | b'\r')
                || text[..quote - usize::from(format.skips_space && text[quote - 1] == b' ')]
                    .ends_with(format.delimiter.as_bytes())
        };
        let opening = format
            .has_quotes
            .then(|| memchr::memchr_iter(b'"', &text[start..]).map(|quote| start + quote).find(opens))
            .flatten();
        // The last byte is left out, as it may be half of `\r\n`.
        let outside = &text[start..opening.unwrap_or(text.len() - 1).max(start)];
        let line_end = memchr::memrchr2(b'\n', b'\r', outside).map(|position| start + position + 1);
        end = line_end.map(|end| end + usize::from(text[end - 1..].starts_with(b"\r\n"))).or(end);
        let Some(close) = opening.and_then(|opening| closing_quote(text, opening)) else { return end };
        start = close + 1;
    }
}

pub(crate) fn is_blank(fields: &[Field]) -> bool {
    fields.iter().flatten().all(|field| field.trim_start().is_empty())
}

pub(crate) fn parse(
    bytes: &[u8],
    layout: &Layout,
    mut line: u64,
    writer: &mut RowWriter,
    after_record: &mut dyn FnMut(&mut Records) -> Result<()>,
) -> Result<()> {
    let (text, format) = (
        simdutf8::basic::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed),
        &layout.format,
    );
    let is_damaged = matches!(text, Cow::Owned(_));
    let (list_marks, mut next_mark) = (memchr::memmem::Finder::new(&format.list_delimiter), 0);
    // Fields come in order, so one search serves all those before the next mark.
    let mut is_list = |field: &Cow<str>| {
        let Cow::Borrowed(field) = field else { return field.contains(&format.list_delimiter) };
        let start = field.as_ptr().addr() - text.as_ptr().addr();
        if next_mark <= start {
            next_mark = list_marks.find(&text.as_bytes()[start..]).map_or(usize::MAX / 2, |distance| start + distance);
        }
        next_mark + format.list_delimiter.len() <= start + field.len()
    };
    let columns = layout.names.iter().map(|name| writer.column(name)).collect::<Result<Vec<_>>>()?;
    let records = &mut writer.records;
    (records.has_decimal_commas, records.is_all_text) = (format.delimiter == ";", true);
    let (source, mut rest, mut fields, mut items) = (records.adopt(&text), &*text, Vec::new(), Vec::new());
    records.expect_lines(bytes);
    while !rest.is_empty() {
        let record = split_record(rest, format, &mut fields);
        let (raw, place) = (&rest[..record.bytes], line);
        (rest, line) = (&rest[record.bytes..], line + record.lines);
        let has_extra_fields = fields.len() > columns.len() && !is_blank(&fields[columns.len()..]);
        let fault = match record.fault {
            None if is_damaged && raw.contains('\u{fffd}') => Some("the text is not UTF-8; save the file as UTF-8"),
            None if has_extra_fields && format.columns.is_none() && format.has_quotes => {
                Some("the row has more fields than the header; quote a value that holds the delimiter")
            }
            None if has_extra_fields && format.columns.is_none() => {
                Some("the row has more fields than the header; a TSV value cannot hold the delimiter")
            }
            fault => fault,
        };
        // Where the time comes from a column, these could only be rejected.
        let is_filler = if layout.has_time {
            is_blank(&fields) || Some(raw.trim_end()) == layout.header.as_deref()
        } else {
            raw.trim_matches(['\r', '\n']).is_empty()
        };
        // Druid allows both of these, so they are only told of.
        if fault.is_none()
            && !is_filler
            && (has_extra_fields || fields.len() < columns.len())
            && records.warnings.is_empty()
        {
            let (count, fate) = if has_extra_fields { ("more", "left out") } else { ("fewer", "null") };
            records.warnings.push(format!(
                "file {} has rows with {count} fields than columns; the rest are {fate}",
                quoted(&records.file)
            ));
        }
        if let Some(fault) = fault {
            records.reject_row(place, format!("{fault}, in {}", quoted(raw.trim_end())));
        } else if !is_filler {
            for (field, column) in fields.iter().zip(&columns) {
                let Some(column) = *column else { continue };
                let cell = match field {
                    Some(list) if is_list(list) => {
                        items.clear();
                        match format.list_delimiter.parse::<char>() {
                            Ok(char) => {
                                items.extend(list.split([char]).map(|item| cell(item, source, format, records)))
                            }
                            Err(_) => items.extend(
                                list.split(&format.list_delimiter).map(|item| cell(item, source, format, records)),
                            ),
                        }
                        records.add_list(&items)
                    }
                    Some(text) => cell(text, source, format, records),
                    None => Cell::Null,
                };
                records.set(column, cell);
            }
            records.end_row(place);
        }
        after_record(records)?;
    }
    Ok(())
}

#[inline(always)]
fn cell(text: &str, source: Source, format: &Delimited, records: &mut Records) -> Cell {
    format.parses_numbers.then(|| json::number(text)).flatten().unwrap_or_else(|| records.add_part(source, text))
}
