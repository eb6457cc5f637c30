//! Joda patterns such as `dd/MMM/yyyy:HH:mm:ss Z`, with English names.

use super::iso::{Cursor, write_offset, write_padded};
use super::{Civil, DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS, Zone};
use crate::{Error, Result, quoted};

const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
const WEEKDAYS: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];
const LETTERS: &str = "yYxwMdDeEaHkhKmsSZ";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pattern {
    parts: Vec<Part>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Part {
    Text(String),
    Field { letter: char, width: usize },
}

impl Pattern {
    pub fn compile(pattern: &str) -> Result<Self> {
        let mut parts = Vec::new();
        let mut chars = pattern.chars().peekable();
        let mut in_quotes = false;
        while let Some(char) = chars.next() {
            if char == '\'' && chars.next_if_eq(&'\'').is_none() {
                in_quotes = !in_quotes;
            } else if in_quotes || !char.is_ascii_alphabetic() {
                parts.push(Part::Text(char.into()));
            } else {
                let width = 1 + std::iter::from_fn(|| chars.next_if_eq(&char)).count();
                if !LETTERS.contains(char) || (char == 'Z' && width > 2) {
                    return Err(Error::invalid(format!(
                        "time pattern {} has [{}], which is unknown or not implemented; the letters are {LETTERS}, \
                         and other text goes in single quotes",
                        quoted(pattern),
                        char.to_string().repeat(width)
                    )));
                }
                parts.push(Part::Field { letter: char, width });
            }
        }
        Ok(Self { parts })
    }

    pub fn format(&self, instant: i64, zone: &Zone) -> String {
        let civil = Civil::from_local_ms(zone.to_local(instant));
        let mut out = Vec::new();
        for part in &self.parts {
            match *part {
                Part::Text(ref text) => out.extend_from_slice(text.as_bytes()),
                Part::Field { letter: 'Z', width } => {
                    write_offset(zone.offset_ms(instant), if width == 1 { "" } else { ":" }, &mut out);
                }
                Part::Field { letter, width } => write_field(civil, letter, width, &mut out),
            }
        }
        String::from_utf8(out).expect("the parts are text")
    }

    /// Reads an instant. Text with no offset of its own is wall-clock time in `zone`.
    pub fn parse(&self, text: &str, zone: &Zone) -> Option<i64> {
        let mut cursor = Cursor::new(text);
        let mut fields = Fields::default();
        for (index, part) in self.parts.iter().enumerate() {
            match *part {
                Part::Text(ref text) => cursor.skip_ignoring_case(text).then_some(())?,
                Part::Field { letter, width } => {
                    let is_packed = matches!(self.parts.get(index + 1), Some(Part::Field { .. }));
                    fields.read(&mut cursor, letter, width, is_packed)?;
                }
            }
        }
        let local_ms = fields.local_ms().filter(|_| cursor.is_done())?;
        Some(fields.offset_ms.map_or_else(|| zone.to_instant(local_ms), |offset_ms| local_ms - offset_ms))
    }
}

fn write_field(civil: Civil, letter: char, width: usize, out: &mut Vec<u8>) {
    let name = |name: &'static str| if width < 4 { &name.as_bytes()[..3] } else { name.as_bytes() };
    let year = |year: i64| if width == 2 { year.rem_euclid(100) } else { year };
    let number = match letter {
        'M' if width >= 3 => return out.extend_from_slice(name(MONTHS[civil.month as usize - 1])),
        'E' => return out.extend_from_slice(name(WEEKDAYS[civil.weekday() as usize - 1])),
        'a' => return out.extend_from_slice(if civil.hour() < 12 { b"AM" } else { b"PM" }),
        'S' => return out.extend(format!("{:03}", civil.millisecond()).bytes().chain([b'0'; 15]).take(width)),
        'y' | 'Y' => year(civil.year),
        'x' => year(civil.iso_week().0),
        'w' => civil.iso_week().1,
        'M' => civil.month,
        'd' => civil.day,
        'D' => civil.day_of_year(),
        'e' => civil.weekday(),
        'H' => civil.hour(),
        'k' => (civil.hour() + 23) % 24 + 1,
        'h' => (civil.hour() + 11) % 12 + 1,
        'K' => civil.hour() % 12,
        'm' => civil.minute(),
        _ => civil.second(),
    };
    write_padded(number, width, out);
}

#[derive(Default)]
struct Fields {
    year: Option<i64>,
    month: Option<i64>,
    day: Option<i64>,
    day_of_year: Option<i64>,
    week: Option<i64>,
    weekday: Option<i64>,
    hour: i64,
    is_afternoon: bool,
    ms_of_hour: i64,
    offset_ms: Option<i64>,
}

impl Fields {
    /// A packed field has another right behind it, so it may take no more digits than its width.
    fn read(&mut self, cursor: &mut Cursor, letter: char, width: usize, is_packed: bool) -> Option<()> {
        let mut number = |min, max| cursor.number(1, width.max(2)).filter(|value| (min..=max).contains(value));
        match letter {
            'M' if width >= 3 => self.month = Some(read_name(cursor, &MONTHS)?),
            'E' => self.weekday = Some(read_name(cursor, &WEEKDAYS)?),
            'a' => self.is_afternoon = read_name(cursor, &["AM", "PM"])? == 2,
            'Z' => self.offset_ms = Some(cursor.offset()?),
            'S' => self.ms_of_hour += cursor.fraction(SECOND_MS, width)?,
            'y' | 'Y' | 'x' => {
                let before = cursor.rest.len();
                let year = cursor.number(1, if is_packed { width } else { 9 })?;
                let is_short = width == 2 && before - cursor.rest.len() == 2;
                self.year = Some(if is_short { full_year(year) } else { year });
            }
            'D' => self.day_of_year = Some(cursor.number(1, 3)?),
            'w' => self.week = Some(number(1, 53)?),
            'M' => self.month = Some(number(1, 12)?),
            'd' => self.day = Some(number(1, 31)?),
            'e' => self.weekday = Some(number(1, 7)?),
            'H' => self.hour = number(0, 23)?,
            'k' => self.hour = number(1, 24)? % 24,
            'h' => self.hour = number(1, 12)? % 12,
            'K' => self.hour = number(0, 11)?,
            'm' => self.ms_of_hour += number(0, 59)? * MINUTE_MS,
            _ => self.ms_of_hour += number(0, 59)? * SECOND_MS,
        }
        Some(())
    }

    fn local_ms(&self) -> Option<i64> {
        let hour = if self.is_afternoon && self.hour < 12 { self.hour + 12 } else { self.hour };
        // Joda's year for a month or day that has none is 2000, so that 29 February exists.
        let year = self.year.unwrap_or(if self.month.is_some() { 2000 } else { 1970 });
        let ms_of_day = hour * HOUR_MS + self.ms_of_hour;
        let civil = Civil { year, month: self.month.unwrap_or(1), day: self.day.unwrap_or(1), ms_of_day };
        if let (Some(week), None) = (self.week, self.day) {
            let in_first_week = Civil { month: 1, day: 4, ..civil };
            let days = (week - 1) * 7 + self.weekday.unwrap_or(1) - in_first_week.weekday();
            return Some(in_first_week.to_local_ms()? + days * DAY_MS);
        }
        let Some(day_of_year) = self.day_of_year else { return civil.to_local_ms() };
        let local_ms = Civil { month: 1, day: 1, ..civil }.to_local_ms()? + (day_of_year - 1) * DAY_MS;
        (Civil::from_local_ms(local_ms).year == year).then_some(local_ms)
    }
}

/// The position, from 1, of the name that comes next, whole or by its first three letters.
fn read_name(cursor: &mut Cursor, names: &[&str]) -> Option<i64> {
    let mut comes_next =
        |name: &str| cursor.skip_ignoring_case(name) || cursor.skip_ignoring_case(&name[..name.len().min(3)]);
    names.iter().position(|name| comes_next(name)).map(|index| index as i64 + 1)
}

/// Joda puts a two-digit year within the 80 years before now and the 20 after.
fn full_year(two_digits: i64) -> i64 {
    let first = Civil::from_local_ms(super::now_ms()).year - 80;
    first + (two_digits - first).rem_euclid(100)
}

#[cfg(test)]
mod tests {
    use super::super::iso_text;
    use super::*;

    #[test]
    fn patterns_read_what_they_write() {
        for (pattern, text, instant) in [
            ("dd/MMM/yyyy:HH:mm:ss Z", "05/Mar/2024:17:02:09 +0000", "2024-03-05T17:02:09.000Z"),
            ("yyyyMMddHHmmssSSS", "20240305170209042", "2024-03-05T17:02:09.042Z"),
            ("EEEE, MMMM d, yyyy h:mm a", "Tuesday, March 5, 2024 12:02 AM", "2024-03-05T00:02:00.000Z"),
            ("xxxx-'W'ww-e", "2020-W53-5", "2021-01-01T00:00:00.000Z"),
            ("yyyy.DDD 'o''clock'", "2024.366 o'clock", "2024-12-31T00:00:00.000Z"),
        ] {
            let pattern = Pattern::compile(pattern).unwrap();
            let parsed = pattern.parse(text, &Zone::UTC).unwrap();
            assert_eq!(iso_text(parsed), instant);
            assert_eq!(pattern.format(parsed, &Zone::UTC), text);
        }
        assert_eq!(Pattern::compile("M/d/yyyy").unwrap().parse("13/1/2024", &Zone::UTC), None);
        assert!(Pattern::compile("yyyy-MM-ddTHH").is_err());
    }
}
