//! Finding the columns of a CSV or TSV file.
//!
//! The spec's own reading comes first. Only where that would find no time column, so that every row would be
//! rejected, is the header looked for below a title, or with another separator.

use ogham_types::{Error, Result, did_you_mean, quoted};

use crate::Fields;
use crate::delimited::{is_blank, split_record};
use crate::format::Delimited;

const MAX_TITLE_ROWS: usize = 20;
const OTHER_DELIMITERS: [&str; 4] = [",", ";", "\t", "|"];

pub(crate) struct Layout {
    pub format: Delimited,
    /// The name of each field of a record, spelled as the spec has it.
    pub names: Vec<String>,
    /// The header's text, which files that were joined together repeat.
    pub header: Option<String>,
    /// Whether each row must have a time of its own.
    pub has_time: bool,
}

struct Candidate {
    names: Vec<String>,
    start: usize,
    end: usize,
}

impl Layout {
    /// Also returns how many bytes come before the first record, and notes on what was assumed.
    pub fn find(
        format: &Delimited,
        fields: &Fields,
        start: &[u8],
        is_whole_file: bool,
    ) -> Result<(Self, usize, Vec<String>)> {
        // A byte that is not UTF-8 becomes one character of one byte, so that positions stay true.
        let text: String =
            start.utf8_chunks().flat_map(|chunk| [chunk.valid(), &"???"[..chunk.invalid().len()]]).collect();
        let plain = Delimited { has_quotes: false, ..format.clone() };
        let mut skipped = 0;
        for _ in 0..format.skipped_lines.min(text.len()) {
            skipped += split_record(&text[skipped..], &plain, &mut Vec::new()).bytes;
        }
        if skipped == text.len() && !is_whole_file {
            return Err(Error::limit("[skipHeaderRows] skips over 2 MiB"));
        }
        let first = candidates(&text, skipped, format).next();
        let first = first.or_else(|| candidates(&text, skipped, &plain).next());
        let (None, Some(first)) = (&format.columns, first) else {
            return Ok((
                Self {
                    format: format.clone(),
                    names: format.columns.clone().unwrap_or_default(),
                    header: None,
                    has_time: !fields.time.is_empty(),
                },
                skipped,
                Vec::new(),
            ));
        };

        let has_time = |header: &Candidate| {
            fields.time.is_empty()
                || header.names.iter().any(|name| fields.time.iter().any(|time| is_loosely(name, time)))
        };
        let others = OTHER_DELIMITERS.iter().filter(|other| **other != format.list_delimiter);
        let others = others.map(|other| Delimited { delimiter: (*other).into(), has_quotes: true, ..format.clone() });
        let search = |format: Delimited| {
            Some((candidates(&text, skipped, &format).map(Candidate::with_every_name).find(has_time)?, format.clone()))
        };
        let Some((mut header, mut found)) =
            [format.clone()].into_iter().chain(others).filter_map(search).min_by_key(|(header, _)| header.start)
        else {
            let hint = did_you_mean(&fields.time[0], first.names.iter().map(String::as_str));
            let (time, names) = (quoted(&fields.time.join(", ")), quoted(&first.names.join(", ")));
            return Err(Error::invalid(format!("the header has no time column {time}; its columns are {names}{hint}")));
        };

        let mut notes = Vec::new();
        let is_spaced = |name: &String| name.starts_with(' ') && !fields.named.contains(name);
        if header.names.len() > 1 && header.names[1..].iter().all(is_spaced) {
            found.skips_space = true;
            header = candidates(&text, header.start, &found).next().map_or(header, Candidate::with_every_name);
            notes.push("the space after each separator was dropped".into());
        }
        notes.extend(
            (found.delimiter != format.delimiter)
                .then(|| format!("its fields are separated by {}", quoted(&found.delimiter))),
        );
        notes.extend(
            (header.start > first.start)
                .then(|| format!("the title {} was skipped", quoted(text[first.start..header.start].trim()))),
        );
        if std::str::from_utf8(&start[header.start..header.end]).is_err() {
            return Err(Error::invalid("the header is not UTF-8; save the file as UTF-8"));
        }
        header.match_names(fields, &mut notes)?;
        let layout = Self {
            format: found,
            names: header.names,
            header: Some(text[header.start..header.end].trim_end().to_owned()),
            has_time: !fields.time.is_empty(),
        };
        Ok((layout, header.end, notes))
    }
}

/// The separator, and how many lines come before the header, of a file of which nothing is known.
pub(crate) fn guess_layout(text: &str) -> (&'static str, u64) {
    let reading = |delimiter: &'static str| {
        let crate::Format::Delimited(csv) = crate::Format::csv_with_header() else { unreachable!("CSV is delimited") };
        let records: Vec<Candidate> = candidates(text, 0, &Delimited { delimiter: delimiter.into(), ..csv }).collect();
        let filled = |record: &Candidate| record.names.iter().filter(|name| !name.trim().is_empty()).count();
        // A title has fewer cells than the header, which has as many as the fullest row, or nearly.
        let most = records.iter().map(filled).max()?;
        // A table's index is saved with no name.
        let lacks_first = |record: &Candidate| most == 2 && matches!(&record.names[..], [first, _] if first.is_empty());
        let header = records.iter().position(|record| filled(record) >= 2.max(most / 2 + 1) || lacks_first(record))?;
        let (width, rows) = (records[header].names.len(), &records[header + 1..]);
        let fitting = rows.iter().filter(|row| row.names.len() == width).count();
        if header > 0 && fitting * 2 <= rows.len() {
            return None;
        }
        let score = (fitting * 2 >= rows.len(), std::cmp::Reverse(header), fitting, width);
        Some((score, delimiter, crate::splits::count_lines(&text.as_bytes()[..records[header].start])))
    };
    let best = OTHER_DELIMITERS.into_iter().rev().filter_map(reading).max_by_key(|(score, ..)| *score);
    best.map_or((",", 0), |(_, delimiter, lines)| (delimiter, lines))
}

/// The first records from `start` on that are not blank.
fn candidates(text: &str, mut start: usize, format: &Delimited) -> impl Iterator<Item = Candidate> {
    let records = std::iter::from_fn(move || {
        let mut fields = Vec::new();
        let record = (start < text.len()).then(|| split_record(&text[start..], format, &mut fields))?;
        let names = fields.iter().map(|field| field.as_deref().unwrap_or_default().to_owned()).collect();
        let candidate = Candidate { names, start, end: start + record.bytes };
        start = candidate.end;
        Some((!is_blank(&fields) && record.fault.is_none()).then_some(candidate))
    });
    records.flatten().take(MAX_TITLE_ROWS + 1)
}

/// Equal but for letter case and the spaces around.
fn is_loosely(name: &str, wanted: &str) -> bool {
    name.trim().to_lowercase() == wanted.trim().to_lowercase()
}

impl Candidate {
    fn with_every_name(mut self) -> Self {
        for (number, name) in (1..).zip(&mut self.names).filter(|(_, name)| name.is_empty()) {
            *name = format!("column_{number}");
        }
        self
    }

    fn match_names(&mut self, fields: &Fields, notes: &mut Vec<String>) -> Result<()> {
        crate::records::check_column_count(self.names.len())?;
        for wanted in &fields.named {
            if self.names.contains(wanted) {
                continue;
            }
            let mut near =
                self.names.iter_mut().filter(|name| !fields.named.contains(name) && is_loosely(name, wanted));
            match (near.next(), near.next()) {
                (Some(name), None) => notes.push(format!(
                    "column {} was read as {}",
                    quoted(&std::mem::replace(name, wanted.clone())),
                    quoted(wanted)
                )),
                (Some(a), Some(b)) => {
                    return Err(Error::invalid(format!(
                        "both {} and {} could be column {}; name one exactly",
                        quoted(a),
                        quoted(b),
                        quoted(wanted)
                    )));
                }
                _ => {}
            }
        }
        let mut seen = std::collections::HashSet::new();
        let mut read = self.names.iter().filter(|name| fields.discovers || fields.named.contains(name));
        read.find(|name| !seen.insert(*name)).map_or(Ok(()), |name| {
            Err(Error::invalid(format!("the header has column {} twice; rename one", quoted(name))))
        })
    }
}
