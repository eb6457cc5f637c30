//! The `timestampSpec`: reading each row's time.

use std::ops::Range;
use std::sync::LazyLock;

use ogham_input::{Cell, Records};
use ogham_types::json::Node;
use ogham_types::time::{Pattern, Zone, parse_iso};
use ogham_types::{Result, TIME_COLUMN};

use crate::cells;

/// The years 0 to 9999.
pub(crate) const STORABLE: Range<i64> = -62_167_219_200_000..253_402_300_800_000;
const YEAR_100: i64 = -59_011_459_200_000;
const YEAR_1971: i64 = 31_536_000_000;
/// The years 1990 to 2099 in seconds, which as milliseconds fall in 1970.
const PLAUSIBLE_SECONDS: Range<i64> = 631_152_000..4_102_444_800;

/// Spellings that `auto` takes besides ISO 8601, because they can be read in only one way.
static UNAMBIGUOUS: LazyLock<Vec<Pattern>> = LazyLock::new(|| {
    let dates = ["yyyy/M/d", "yyyy.M.d", "d MMM yyyy", "d-MMM-yyyy", "MMM d, yyyy", "MMM d yyyy", "EEE, d MMM yyyy"];
    let times = ["", " H:mm", " H:mm:ss", " H:mm:ss.SSSSSSSSS", " H:mm:ss Z", " h:mm a", " h:mm:ss a"];
    let patterns = dates.iter().flat_map(|date| times.map(|time| Pattern::compile(&format!("{date}{time}"))));
    patterns.collect::<Result<_>>().expect("these patterns are valid")
});

#[derive(Clone, Debug)]
pub(crate) struct TimestampSpec {
    /// The first of these that a row has holds its time.
    pub columns: Vec<String>,
    format: TimeFormat,
    pub missing_value: Option<i64>,
}

#[derive(Clone, Debug)]
enum TimeFormat {
    Auto,
    Iso,
    /// A count of units, each ten to this power of milliseconds.
    Epoch(i32),
    Pattern(String, Pattern),
}

impl TimestampSpec {
    pub fn from_json(node: &Node, warnings: &mut Vec<String>) -> Result<Self> {
        node.warn_of_unknown_keys("column format missingValue", warnings);
        let missing_value = node.optional("missingValue", |value| {
            parse_iso(value.str()?, &Zone::UTC)
                .ok_or_else(|| value.error(format_args!("{} is not an ISO 8601 time", value.json)))
        })?;
        Ok(Self {
            columns: vec![node.optional("column", Node::str)?.unwrap_or("timestamp").to_owned()],
            format: node.optional("format", |format| format.parsed(TimeFormat::parse))?.unwrap_or(TimeFormat::Auto),
            missing_value,
        })
    }

    /// A push may have its time under any of the usual names, or says where and how it is.
    pub fn for_push(&mut self, is_declared: bool, column: Option<&str>, format: Option<&str>) -> Result<()> {
        let declared = self.columns.pop().filter(|_| is_declared);
        let usual = [TIME_COLUMN, "timestamp", "time"]
            .map(String::from)
            .into_iter()
            .filter(|name| Some(name) != declared.as_ref());
        self.columns =
            column.map_or_else(|| declared.iter().cloned().chain(usual).collect(), |column| vec![column.to_owned()]);
        self.format = format.map_or_else(|| Ok(self.format.clone()), TimeFormat::parse)?;
        Ok(())
    }

    /// The time in a cell that is not null, or what is wrong with it.
    #[inline]
    pub fn read(&self, cell: Cell, records: &Records) -> Result<i64, String> {
        let instant = match (cell, &self.format) {
            (Cell::Time(instant), _) => instant,
            (Cell::Long(count), TimeFormat::Epoch(0)) => count,
            (Cell::Text(span), TimeFormat::Auto) if is_packed_date(records.text(span)) => {
                return Err(
                    "may be a date or milliseconds; set the format to yyyyMMdd, yyyyMMddHHmmss or millis".into()
                );
            }
            (Cell::Text(span), _) => self.format.read(records.text(span).trim().trim_matches('"'))?,
            (Cell::Double(count), _) => self.format.read(&count.to_string())?,
            _ => self.format.read(&cells::shown(cell, records))?,
        };
        if !STORABLE.contains(&instant) {
            return Err(
                "lies outside the years 0 to 9999; check the format, which may be posix, millis, micro or nano".into(),
            );
        }
        Ok(instant)
    }
}

impl TimeFormat {
    fn parse(name: &str) -> Result<Self> {
        Ok(match name.to_ascii_lowercase().as_str() {
            "auto" => Self::Auto,
            "iso" => Self::Iso,
            "posix" | "ruby" => Self::Epoch(3),
            "millis" => Self::Epoch(0),
            "micro" => Self::Epoch(-3),
            "nano" => Self::Epoch(-6),
            _ => Self::Pattern(name.to_owned(), Pattern::compile(name)?),
        })
    }

    fn read(&self, text: &str) -> Result<i64, String> {
        match self {
            Self::Epoch(power) => epoch(text, *power).ok_or_else(|| "is not a number; check the format".into()),
            Self::Pattern(source, pattern) => match pattern.parse(text, &Zone::UTC) {
                Some(..YEAR_100) => {
                    Err("lies before the year 100; for a year of two digits, write yy in the pattern".into())
                }
                parsed => parsed.ok_or_else(|| format!("does not fit the pattern [{source}]")),
            },
            Self::Auto if let Some(instant) = epoch(text, 0) => match instant {
                _ if PLAUSIBLE_SECONDS.contains(&instant) => {
                    Err("looks like seconds, but as milliseconds lies in 1970; set the format to posix or millis"
                        .into())
                }
                0..YEAR_1971 if text.contains('.') => {
                    Err("may be a spreadsheet's count of days; save the column as dates, or set the format to millis"
                        .into())
                }
                _ => Ok(instant),
            },
            Self::Auto | Self::Iso => parse_iso(text, &Zone::UTC).or_else(|| spelled_out(text)).ok_or_else(|| {
                "is not an ISO 8601 time; set the format, such as posix, millis or M/d/yyyy H:mm".into()
            }),
        }
    }
}

fn is_packed_date(text: &str) -> bool {
    let has_shape = matches!(text.len(), 8 | 14)
        && text.bytes().all(|byte| byte.is_ascii_digit())
        && matches!(&text[..2], "19" | "20");
    has_shape && parse_iso(&format!("{}-{}-{}", &text[..4], &text[4..6], &text[6..8]), &Zone::UTC).is_some()
}

/// Reads a decimal number of units exactly, and rounds it down to a millisecond.
fn epoch(text: &str, power: i32) -> Option<i64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let mut count: i128 = whole.parse::<i64>().ok()?.into();
    let sign = if whole.starts_with('-') { -1 } else { 1 };
    for place in 0..fraction.len().max(3) {
        let digit = fraction.as_bytes().get(place).map_or(Some(0), |&digit| char::from(digit).to_digit(10))?;
        count = if place < 3 { count * 10 + sign * i128::from(digit) } else { count };
    }
    Some(count.div_euclid(10_i128.pow((3 - power) as u32)).clamp(i64::MIN.into(), i64::MAX.into()) as i64)
}

fn spelled_out(text: &str) -> Option<i64> {
    let in_zone = text.rsplit_once(' ').and_then(|(time, zone)| Some((time, Zone::parse(zone).ok()?)));
    let (text, zone) = in_zone.unwrap_or((text, Zone::UTC));
    // A pattern's year takes any number of digits, and 01/02/03 must not pass for the year 1.
    let has_full_year = text.split(|char: char| !char.is_ascii_digit()).any(|digits| digits.len() == 4);
    let starts_with_short_number =
        text.find(['/', '.']).is_some_and(|end| end < 4 && text[..end].parse::<u8>().is_ok());
    let by_pattern = || {
        UNAMBIGUOUS
            .iter()
            .find_map(|pattern| pattern.parse(text, &zone))
            .filter(|_| has_full_year && !starts_with_short_number)
    };
    parse_iso(text, &zone).or_else(by_pattern)
}
