//! Lines whose fields are the groups of a regular expression.

use ogham_types::json::Node;
use ogham_types::{Result, quoted};
use regex::Regex;

use crate::row_writer::RowWriter;
use crate::{Cell, Records};

pub struct LinePattern {
    regex: Regex,
    columns: Vec<String>,
    list_delimiter: Option<String>,
}

impl LinePattern {
    /// Each line is the field `line`.
    pub(crate) fn whole() -> Self {
        Self {
            regex: Regex::new("(?s)^(.*)$").expect("this is a pattern"),
            columns: vec!["line".into()],
            list_delimiter: None,
        }
    }

    pub(crate) fn from_json(node: &Node) -> Result<Self> {
        let pattern = node.required_str("pattern")?;
        let regex = Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$")));
        let regex = regex.map_err(|error| node.error(format_args!("[pattern] is not usable: {error}")))?;
        let (mut columns, groups) = (node.strings("columns")?, regex.captures_len() - 1);
        if columns.is_empty() {
            columns = (1..=groups).map(|group| format!("column_{group}")).collect();
        }
        let list_delimiter =
            node.optional("listDelimiter", Node::str)?.filter(|mark| !mark.is_empty()).unwrap_or("\u{1}");
        Ok(Self { regex, columns, list_delimiter: Some(list_delimiter.into()) })
    }

    pub(crate) fn parse(
        &self,
        bytes: &[u8],
        first_line: u64,
        writer: &mut RowWriter,
        after_record: &mut dyn FnMut(&mut Records) -> Result<()>,
    ) -> Result<()> {
        let columns = self.columns.iter().map(|name| writer.column(name)).collect::<Result<Vec<_>>>()?;
        let (regex, records) = (self.regex.clone(), &mut writer.records);
        let mut groups = regex.capture_locations();
        records.is_all_text = true;
        for (place, line) in (first_line..).zip(bytes.split(|&byte| byte == b'\n')) {
            match std::str::from_utf8(line.strip_suffix(b"\r").unwrap_or(line)) {
                Ok("") => {}
                Ok(line) if regex.captures_read(&mut groups, line).is_some() => {
                    for (group, column) in (1..).zip(&columns).filter_map(|(group, column)| Some((group, (*column)?))) {
                        let cell =
                            groups.get(group).map_or(Cell::Null, |(start, end)| self.cell(&line[start..end], records));
                        records.set(column, cell);
                    }
                    records.end_row(place);
                }
                Ok(line) => {
                    records.reject_row(place, format!("the line {} does not match the [pattern]", quoted(line)))
                }
                Err(_) => records.reject_row(place, "the text is not UTF-8; save the file as UTF-8".into()),
            }
            after_record(records)?;
        }
        Ok(())
    }

    fn cell(&self, text: &str, records: &mut Records) -> Cell {
        let Some(mark) = self.list_delimiter.as_deref().filter(|mark| text.contains(mark)) else {
            return records.add_text(text);
        };
        let items: Vec<Cell> = text.split(mark).map(|item| records.add_text(item)).collect();
        records.add_list(&items)
    }
}
