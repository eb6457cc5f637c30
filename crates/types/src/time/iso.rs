//! ISO 8601 instants, in the partial forms that Druid takes: `2015`, `2015-09-12T04`, `2015-09-12 04:30:00.25+02`.

use super::{Civil, HOUR_MS, MINUTE_MS, SECOND_MS, Zone};

/// Reads an instant. Text with no offset of its own is wall-clock time in `zone`.
pub fn parse_iso(text: &str, zone: &Zone) -> Option<i64> {
    let mut cursor = Cursor::new(text);
    let sign = cursor.sign().unwrap_or(1);
    let mut civil = Civil { year: sign * cursor.number(1, 9)?, month: 1, day: 1, ms_of_day: 0 };
    if cursor.skip(b'-') {
        civil.month = cursor.number(1, 2)?;
        if cursor.skip(b'-') {
            civil.day = cursor.number(1, 2)?;
        }
    }
    let mut offset_ms = None;
    if cursor.skip(b'T') || cursor.skip(b't') || cursor.skip(b' ') {
        if cursor.rest.first().is_some_and(u8::is_ascii_digit) {
            civil.ms_of_day = cursor.time_of_day()?;
        }
        if !cursor.is_done() {
            cursor.skip(b' ');
            offset_ms = Some(cursor.offset()?);
        }
    }
    let local_ms = civil.to_local_ms().filter(|_| cursor.is_done())?;
    Some(offset_ms.map_or_else(|| zone.to_instant(local_ms), |offset_ms| local_ms - offset_ms))
}

/// Appends an instant as `2020-01-01T00:00:00.000Z`, or with the zone's offset in place of `Z`.
pub fn write_iso(instant: i64, zone: &Zone, out: &mut Vec<u8>) {
    let offset_ms = zone.offset_ms(instant);
    let civil = Civil::from_local_ms(instant.saturating_add(offset_ms));
    write_padded(civil.year, 4, out);
    let mut rest = *b"-00-00T00:00:00.000";
    let fields = [civil.month, civil.day, civil.hour(), civil.minute(), civil.second(), civil.millisecond() / 10];
    for (place, value) in rest.chunks_exact_mut(3).zip(fields) {
        place[1] += (value / 10) as u8;
        place[2] += (value % 10) as u8;
    }
    rest[18] += (civil.millisecond() % 10) as u8;
    out.extend_from_slice(&rest);
    if offset_ms == 0 { out.push(b'Z') } else { write_offset(offset_ms, ":", out) }
}

/// An instant in UTC.
pub fn iso_text(instant: i64) -> String {
    iso_text_in(instant, &Zone::UTC)
}

pub fn iso_text_in(instant: i64, zone: &Zone) -> String {
    let mut out = Vec::with_capacity(24);
    write_iso(instant, zone, &mut out);
    String::from_utf8(out).expect("times are ASCII")
}

pub(super) fn write_padded(value: i64, width: usize, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value.unsigned_abs());
    if value < 0 {
        out.push(b'-');
    }
    out.extend(std::iter::repeat_n(b'0', width.saturating_sub(digits.len())));
    out.extend_from_slice(digits.as_bytes());
}

pub(super) fn write_offset(offset_ms: i64, separator: &str, out: &mut Vec<u8>) {
    out.push(if offset_ms < 0 { b'-' } else { b'+' });
    write_padded(offset_ms.abs() / HOUR_MS, 2, out);
    out.extend_from_slice(separator.as_bytes());
    write_padded(offset_ms.abs() / MINUTE_MS % 60, 2, out);
    if offset_ms % MINUTE_MS != 0 {
        out.extend_from_slice(separator.as_bytes());
        write_padded(offset_ms.abs() / SECOND_MS % 60, 2, out);
    }
}

/// The unread part of a text.
pub(super) struct Cursor<'a> {
    pub rest: &'a [u8],
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { rest: text.as_bytes() }
    }

    pub fn is_done(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn skip(&mut self, byte: u8) -> bool {
        let found = self.rest.first() == Some(&byte);
        self.rest = &self.rest[usize::from(found)..];
        found
    }

    pub fn skip_ignoring_case(&mut self, word: &str) -> bool {
        let found = self.rest.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()));
        self.rest = &self.rest[if found { word.len() } else { 0 }..];
        found
    }

    pub fn sign(&mut self) -> Option<i64> {
        if self.skip(b'-') { Some(-1) } else { self.skip(b'+').then_some(1) }
    }

    pub fn number(&mut self, min_digits: usize, max_digits: usize) -> Option<i64> {
        let count = self.rest.iter().take(max_digits.min(18)).take_while(|byte| byte.is_ascii_digit()).count();
        let (digits, rest) = self.rest.split_at(count);
        (count >= min_digits).then(|| {
            self.rest = rest;
            digits.iter().fold(0, |value, digit| value * 10 + i64::from(digit - b'0'))
        })
    }

    /// Reads the digits after a decimal point, as that share of `unit_ms`, rounded down.
    pub fn fraction(&mut self, unit_ms: i64, max_digits: usize) -> Option<i64> {
        let before = self.rest.len();
        let numerator = i128::from(self.number(1, max_digits)?);
        Some((numerator * i128::from(unit_ms) / 10_i128.pow((before - self.rest.len()) as u32)) as i64)
    }

    fn time_of_day(&mut self) -> Option<i64> {
        let mut ms = self.number(1, 2).filter(|&hour| hour < 24)? * HOUR_MS;
        let mut unit_ms = HOUR_MS;
        while unit_ms > SECOND_MS && self.skip(b':') {
            unit_ms /= 60;
            ms += self.number(1, 2).filter(|&count| count < 60)? * unit_ms;
        }
        if self.skip(b'.') || self.skip(b',') {
            ms += self.fraction(unit_ms, 18)?;
        }
        Some(ms)
    }

    /// Reads `Z`, `+02`, `+0200` or `+02:00`.
    pub fn offset(&mut self) -> Option<i64> {
        if self.skip(b'Z') || self.skip(b'z') {
            return Some(0);
        }
        let sign = self.sign()?;
        let mut ms = self.number(2, 2).filter(|&hours| hours < 24)? * HOUR_MS;
        for unit_ms in [MINUTE_MS, SECOND_MS] {
            if self.skip(b':') || self.rest.first().is_some_and(u8::is_ascii_digit) {
                ms += self.number(2, 2).filter(|&count| count < 60)? * unit_ms;
            }
        }
        Some(sign * ms)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partial_forms_are_read() {
        for (text, instant) in [
            ("2015", "2015-01-01T00:00:00.000Z"),
            ("2020-01-01T00", "2020-01-01T00:00:00.000Z"),
            ("2015-09-12 04:30:00.25+02", "2015-09-12T02:30:00.250Z"),
            ("2015-09-12T04:30:01.123456789-0130", "2015-09-12T06:00:01.123Z"),
            ("-146136543-09-08T08:23:32.096Z", "-146136543-09-08T08:23:32.096Z"),
        ] {
            assert_eq!(parse_iso(text, &Zone::UTC).map(iso_text).as_deref(), Some(instant));
        }
    }

    #[test]
    fn impossible_times_are_refused() {
        for text in ["", "2015-02-29", "2015-13-01", "2015-01-01T24:00", "2015-01-01x", "01/02/2024"] {
            assert_eq!(parse_iso(text, &Zone::UTC), None, "{text}");
        }
    }
}
