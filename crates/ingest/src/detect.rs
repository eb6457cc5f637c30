//! Writing a spec for files that come with none. Every row is looked at, so that a late value cannot surprise the task.

use ogham_input::{Cell, Fields, Format, Records, Source, Splits};
use ogham_types::json::Node;
use ogham_types::time::{DAY_MS, iso_text};
use ogham_types::{Error, Result, TIME_COLUMN, Type, did_you_mean, quoted};
use serde_json::{Value as Json, json};

use crate::cells;
use crate::reading::Reading;
use crate::timestamp::TimestampSpec;

/// From the most telling.
const TIME_NAMES: [&str; 7] = [TIME_COLUMN, "timestamp", "time", "datetime", "ts", "date", "day"];
/// The years 1973 to 2199, within which a count of seconds is no count of milliseconds.
const PLAUSIBLE_EPOCH: std::ops::Range<i64> = 100_000_000_000..7_258_118_400_000;
/// The years 1970 to 2099, as spreadsheets count days.
const PLAUSIBLE_SERIAL: std::ops::Range<f64> = 25_569.0..73_051.0;
const EPOCHS: [&str; 4] = ["posix", "millis", "micro", "nano"];

struct Field {
    name: String,
    ty: Type,
    has_nulls: bool,
    /// The formats that read its first value as a time, with how many values each has read. `None` until there is one.
    formats: Option<Vec<(String, TimestampSpec, usize)>>,
    example: String,
    span: Option<(i64, i64)>,
}

fn name_rank(name: &str) -> usize {
    let name = name.trim().to_lowercase();
    let is_suggestive =
        || name.contains("time") || name.contains("date") || ["_at", "_ts"].iter().any(|end| name.ends_with(end));
    TIME_NAMES
        .iter()
        .position(|usual| *usual == name)
        .unwrap_or_else(|| TIME_NAMES.len() + usize::from(!is_suggestive()))
}

/// Numbers are taken for times only under a name that says so.
fn time_formats(may_be_number: bool) -> Vec<String> {
    let days = ["d/M/", "M/d/", "d.M.", "M.d.", "d-M-", "M-d-"]
        .into_iter()
        .flat_map(|day| ["yyyy", "yy"].map(|year| format!("{day}{year}")));
    let times = ["", " H:mm", " H:mm:ss", " H:mm:ss.SSSSSSSSS", " h:mm a", " h:mm:ss a"];
    let dates =
        days.chain(["d-MMM-yy".into(), "d MMM yy".into()]).flat_map(|day| times.map(|time| format!("{day}{time}")));
    let numbers = ["yyyyMMdd", "yyyyMMddHHmmss"].into_iter().chain(EPOCHS).filter(|_| may_be_number).map(String::from);
    numbers.chain(["iso".into()]).chain(dates.filter(|format| !format.starts_with("M.d"))).collect()
}

impl Field {
    fn see(&mut self, column: &[Cell], records: &Records, options: &Options) -> Result<()> {
        self.ty = self.ty.unify(cells::type_of(column, records, true)).expect("none of these is a sketch");
        for (row, &cell) in column.iter().enumerate() {
            if cell == Cell::Null {
                self.has_nulls |= records.columns.iter().any(|other| other[row] != Cell::Null);
                continue;
            }
            if self.formats.is_none() {
                self.example = cells::shown(cell, records).into_owned();
                self.formats = Some(self.first_formats(cell, records, options)?);
            }
            for (_, spec, count) in self.formats.iter_mut().flatten() {
                let Ok(instant) = spec.read(cell, records) else { continue };
                self.span =
                    Some(self.span.map_or((instant, instant), |(first, last)| (first.min(instant), last.max(instant))));
                *count += 1;
            }
        }
        Ok(())
    }

    fn first_formats(
        &self,
        cell: Cell,
        records: &Records,
        options: &Options,
    ) -> Result<Vec<(String, TimestampSpec, usize)>> {
        let is_chosen = options.time_column.map(|name| name.eq_ignore_ascii_case(self.name.trim()));
        let may_be_number = is_chosen.unwrap_or(name_rank(&self.name) <= TIME_NAMES.len());
        let is_number = self.example.trim().parse::<f64>().is_ok();
        let names = match (cell, options.time_format) {
            _ if is_chosen == Some(false) => Vec::new(),
            (_, Some(format)) if may_be_number || !is_number => vec![format.to_owned()],
            (Cell::Time(_), _) => vec!["auto".into()],
            (Cell::List(_) | Cell::Nested(_) | Cell::Boolean(_), _) | (_, Some(_)) => Vec::new(),
            _ => time_formats(may_be_number),
        };
        let mut formats = Vec::new();
        for name in names {
            let spec =
                TimestampSpec::from_json(&Node::root(&json!({"column": self.name, "format": name})), &mut Vec::new())?;
            let is_guess = options.time_format.is_none() && !matches!(cell, Cell::Time(_));
            let has_digits =
                |count| self.example.split(|char: char| !char.is_ascii_digit()).any(|digits| digits.len() == count);
            let fits = |instant: i64| match name.as_str() {
                _ if !is_guess => true,
                // ISO 8601 would take a bare number for a year, and 1-2-3 for a date.
                "iso" => !is_number && (has_digits(4) || has_digits(8)),
                name if EPOCHS.contains(&name) => PLAUSIBLE_EPOCH.contains(&instant),
                name if is_number => name.len() == self.example.trim().len() && PLAUSIBLE_EPOCH.contains(&instant),
                name => {
                    name.contains("yyyy") == has_digits(4) && (may_be_number || has_digits(4) || name.contains('/'))
                }
            };
            if spec.read(cell, records).is_ok_and(fits) {
                formats.push((name, spec, 0));
            }
        }
        Ok(formats)
    }

    /// The format that reads most of its values.
    fn format(&self) -> Result<&str> {
        let formats = self.formats.as_deref().unwrap_or_default();
        let most = formats.iter().map(|(.., count)| *count).max();
        match Vec::from_iter(formats.iter().filter(|(.., count)| Some(*count) == most).map(|(name, ..)| name.as_str()))
            [..]
        {
            [first, second, ..] if first.starts_with('d') && second.starts_with('M') => Err(Error::invalid(format!(
                "in column {}, day and month could be either way round, as in {}; give --time-format '{first}' or --time-format '{second}'",
                quoted(&self.name),
                quoted(&self.example)
            ))),
            [first, ..] => Ok(first),
            [] => Err(Error::invalid(format!(
                "column {} does not hold times: it has {}; give its --time-format",
                quoted(&self.name),
                quoted(&self.example)
            ))),
        }
    }
}

struct Options<'a> {
    time_column: Option<&'a str>,
    time_format: Option<&'a str>,
}

impl Reading {
    /// Answers with a task's `spec`, and `notes` on what was assumed.
    pub fn detect(&self, request: &Node) -> Result<Json> {
        let source = request.require("inputSource")?;
        let options = Options {
            time_column: request.optional("timeColumn", Node::str)?,
            time_format: request.optional("timeFormat", Node::str)?,
        };
        let inputs = self.inputs(&Source::from_json(&source, &self.access, &mut Vec::new())?)?;
        let scratch = self.store.scratch_folder();
        let format = ogham_input::guess_format(&inputs, &scratch)?;
        let all = Fields { discovers: true, ..Fields::default() };
        let mut splits = Splits::new(
            inputs,
            Format::of_files(&Node::root(&format), &self.access, &mut Vec::new())?,
            all.clone(),
            scratch,
        );
        let (mut fields, mut rows) = (Vec::<Field>::new(), 0);
        while let Some(split) = splits.next_split().map_err(with_flag)? {
            split
                .parse(&all, &mut |records| {
                    if let Some(problem) = records.rejected.first() {
                        return Err(Error::invalid(problem.to_string()));
                    }
                    rows += records.rows();
                    for (name, column) in records.names.iter().zip(&records.columns) {
                        let position = fields.iter().position(|field| field.name == *name).unwrap_or_else(|| {
                            fields.push(Field {
                                name: name.clone(),
                                ty: Type::Null,
                                has_nulls: false,
                                formats: None,
                                example: String::new(),
                                span: None,
                            });
                            fields.len() - 1
                        });
                        fields[position].see(column, &records, &options)?;
                    }
                    ogham_input::check_column_count(fields.len())
                })
                .map_err(with_flag)?;
        }
        if rows == 0 {
            return Err(Error::invalid("the files have no rows"));
        }
        // A spreadsheet saves empty columns too.
        let is_unnamed = |name: &str| name.strip_prefix("column_").is_some_and(|number| number.parse::<u32>().is_ok());
        fields.retain(|field| field.ty != Type::Null || !is_unnamed(&field.name));
        if format["type"] == "csv" {
            for position in 0..fields.len() {
                let trimmed = fields[position].name.trim().to_owned();
                if !trimmed.is_empty() && fields.iter().filter(|field| field.name.trim() == trimmed).count() == 1 {
                    fields[position].name = trimmed;
                }
            }
        }
        let mut notes = splits.warnings;
        let title_lines = format["skipHeaderRows"].as_u64().filter(|&lines| lines > 0);
        notes.extend(
            title_lines.map(|lines| format!("the header is on line {}, and what is above it is skipped", lines + 1)),
        );
        let time = time_field(&fields, &options)?;
        notes.push(time.map_or("no column holds times, so every row is given the time 1970-01-01".into(), |field| {
            format!("the time is in column {}", quoted(&field.name))
        }));
        Ok(json!({"spec": task(request, &format, &fields, time, rows)?, "notes": notes}))
    }
}

fn with_flag(mut error: Error) -> Error {
    error.message = error.message.replace("save the file as UTF-8", "give its --encoding, such as windows-1252");
    if error.message.contains("invalid unicode") {
        error.message += "; if it is not UTF-8, give its --encoding";
    }
    error
}

fn time_field<'a>(fields: &'a [Field], options: &Options) -> Result<Option<&'a Field>> {
    if let Some(name) = options.time_column {
        let hint = || did_you_mean(name, fields.iter().map(|field| field.name.as_str()));
        let found = fields.iter().find(|field| field.name.trim().eq_ignore_ascii_case(name));
        return found.map(Some).ok_or_else(|| Error::invalid(format!("there is no column {}{}", quoted(name), hint())));
    }
    let has_times = |field: &&Field| field.formats.as_ref().is_some_and(|formats| !formats.is_empty());
    let best = fields.iter().filter(has_times).min_by_key(|field| (field.has_nulls, name_rank(&field.name)));
    // A column that is named for the time but cannot be read is a fault, and not a table without times.
    let named = || fields.iter().filter(|field| name_rank(&field.name) < TIME_NAMES.len() - 1);
    let is_serial = |field: &&Field| field.example.trim().parse().is_ok_and(|days| PLAUSIBLE_SERIAL.contains(&days));
    if let Some(field) = named().find(is_serial).filter(|_| best.is_none()) {
        return Err(Error::invalid(format!(
            "column {} has {}, which may be a spreadsheet's count of days; save it as dates, or rename the column",
            quoted(&field.name),
            quoted(&field.example)
        )));
    }
    Ok(best.or_else(|| named().find(|field| field.ty == Type::String)))
}

fn task(request: &Node, format: &Json, fields: &[Field], time: Option<&Field>, rows: usize) -> Result<Json> {
    let dimension = |field: &Field| match field.ty {
        Type::Null | Type::String => json!({"name": field.name, "type": "string", "multiValueHandling": "array"}),
        Type::Array(_) => json!({"name": field.name, "type": "auto", "castToType": field.ty.native_name()}),
        Type::Json => json!({"name": field.name, "type": "json"}),
        number => json!({"name": field.name, "type": number.native_name().to_lowercase()}),
    };
    let others = fields.iter().filter(|field| time.is_none_or(|time| time.name != field.name));
    let mut schema = json!({
        "dataSource": request.required_str("dataSource")?,
        "timestampSpec": match time {
            Some(field) => json!({"column": field.name, "format": field.format()?}),
            None => json!({"column": TIME_COLUMN, "missingValue": iso_text(0)}),
        },
        "dimensionsSpec": {"dimensions": Json::from_iter(others.map(dimension))},
        "granularitySpec": {"segmentGranularity": chunking(time.and_then(|field| field.span), rows), "rollup": false},
    });
    if time.is_none() && format["type"] == "csv" {
        let nulls = Json::from_iter(fields.iter().map(|field| json!({"type": "null", "column": field.name})));
        schema["transformSpec"] = json!({"filter": {"type": "not", "field": {"type": "and", "fields": nulls}}});
    }
    let mut io = json!({"inputSource": request.json["inputSource"], "inputFormat": format, "appendToExisting": true});
    if request.flag("replace")? {
        (io["appendToExisting"], io["dropExisting"]) = (false.into(), true.into());
        schema["granularitySpec"]["intervals"] = json!(["0000/10000"]);
    }
    Ok(json!({"type": "index_parallel", "spec": {"dataSchema": schema, "ioConfig": io}}))
}

/// Days, unless those would make many small segments.
fn chunking(span: Option<(i64, i64)>, rows: usize) -> &'static str {
    let days = span.map_or(0, |(first, last)| (last - first) / DAY_MS) as usize;
    let is_fine = |chunks: usize| chunks <= 31.max(rows / 100_000);
    if is_fine(days) {
        "day"
    } else if is_fine(days / 30) {
        "month"
    } else {
        "year"
    }
}
