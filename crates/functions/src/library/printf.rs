//! Java's `String.format` in an English locale, for strings, longs and doubles.

use ogham_types::number::java_text;
use ogham_types::time::{Pattern, SECOND_MS, Zone};
use ogham_types::{Error, Result, Value};

use super::edit::fill;
use super::number::round_double;
use super::rows::check_growth;
use super::text::{slice_utf16, utf16_len};

/// Druid does not fail where Java would: it lists the values after the pattern. With no values it formats nothing.
pub(super) fn printf(pattern: &str, values: &[Value]) -> Result<String> {
    if !values.is_empty()
        && let Some(text) = substitute(pattern, values)?
    {
        return Ok(text);
    }
    Ok(std::iter::once(pattern.to_owned()).chain(values.iter().map(plain_text)).collect::<Vec<_>>().join("; "))
}

/// `None` where the pattern is malformed or does not fit the values.
fn substitute(pattern: &str, values: &[Value]) -> Result<Option<String>> {
    let given_bytes = pattern.len() + values.iter().filter_map(Value::as_str).map(str::len).sum::<usize>();
    let (mut out, mut rest) = (String::new(), pattern);
    let (mut in_turn, mut value) = (values.iter(), None);
    while let Some((plain, after)) = rest.split_once('%') {
        out.push_str(plain);
        rest = after;
        let Some(specifier) = Specifier::read(&mut rest) else { return Ok(None) };
        check_growth(specifier.width.max(specifier.precision).unwrap_or(0))?;
        let text = match (specifier.conversion, specifier.precision) {
            ('a' | 'A', _) => return Err(Error::unsupported("the conversion %a")),
            ('%', None) => Some("%".to_owned()),
            ('n', None) => Some("\n".to_owned()),
            _ => {
                if !specifier.has('<') {
                    value = specifier.index.map_or_else(|| in_turn.next(), |index| values.get(index.checked_sub(1)?));
                }
                value.and_then(|value| specifier.convert(value))
            }
        };
        let Some(text) = text else { return Ok(None) };
        let spaces = fill(" ", specifier.width.unwrap_or(0).saturating_sub(utf16_len(&text)))?;
        out.extend(if specifier.has('-') { [text, spaces] } else { [spaces, text] });
        check_growth(out.len().saturating_sub(given_bytes))?;
    }
    out.push_str(rest);
    Ok(Some(out))
}

/// `%[index$][flags][width][.precision]conversion`
struct Specifier<'a> {
    index: Option<usize>,
    flags: &'a str,
    width: Option<usize>,
    precision: Option<usize>,
    conversion: char,
    /// The letter after `%t`.
    time_field: Option<char>,
}

impl<'a> Specifier<'a> {
    /// Reads what follows a `%`.
    fn read(rest: &mut &'a str) -> Option<Self> {
        let mut ahead = *rest;
        let index = take_number(&mut ahead).filter(|_| ahead.starts_with('$'));
        if index.is_some() {
            *rest = &ahead[1..];
        }
        let flags = take_while(rest, |char| "-#+ 0,(<".contains(char));
        let width = take_number(rest);
        let precision =
            if rest.starts_with('.') { Some(take_char(rest).and_then(|_| take_number(rest))?) } else { None };
        let conversion = take_char(rest)?;
        let time_field = if matches!(conversion, 't' | 'T') { take_char(rest) } else { None };
        let specifier = Self { index, flags, width, precision, conversion, time_field };
        specifier.is_legal().then_some(specifier)
    }

    fn has(&self, flag: char) -> bool {
        self.flags.contains(flag)
    }

    fn is_legal(&self) -> bool {
        let (allowed, takes_precision) = match self.conversion {
            's' | 'S' | 'b' | 'B' | 'h' | 'H' => ("<-", true),
            'c' | 'C' | 't' | 'T' | '%' => ("<-", false),
            'd' => ("<-+ 0,(", false),
            'o' | 'x' | 'X' => ("<-#0", false),
            'e' | 'E' | 'a' | 'A' => ("<-#+ 0(", true),
            'f' => ("<-#+ 0,(", true),
            'g' | 'G' => ("<-+ 0,(", true),
            'n' if self.width.is_none() => ("", false),
            _ => return false,
        };
        let count = |flags: &str| self.flags.matches(|flag: char| flags.contains(flag)).count();
        self.flags.chars().all(|flag| allowed.contains(flag) && self.flags.matches(flag).count() == 1)
            && (takes_precision || self.precision.is_none())
            && count("-0") <= usize::from(self.width.is_some())
            && count("+ ") <= 1
    }

    fn convert(&self, value: &Value) -> Option<String> {
        let cut = |text: String| slice_utf16(&text, 0, self.precision.unwrap_or(usize::MAX));
        let prefix = |prefix: &'static str| if self.has('#') { prefix } else { "" };
        let text = match (self.conversion.to_ascii_lowercase(), value) {
            ('b', _) => cut((!value.is_null()).to_string()),
            ('s', _) | (_, Value::Null) => cut(plain_text(value)),
            ('h', _) => cut(format!("{:x}", java_hash(value)?)),
            ('d', Value::Long(number)) => self.signed(*number < 0, &number.unsigned_abs().to_string()),
            ('o', Value::Long(number)) => self.zero_padded(prefix("0"), &format!("{number:o}"), ""),
            ('x', Value::Long(number)) => self.zero_padded(prefix("0x"), &format!("{number:x}"), ""),
            ('e' | 'f' | 'g', Value::Double(number)) if number.is_nan() => "NaN".to_owned(),
            ('e' | 'f' | 'g', Value::Double(number)) if number.is_infinite() => {
                let (before, after) = self.sign(*number < 0.0);
                format!("{before}Infinity{after}")
            }
            ('e' | 'f' | 'g', Value::Double(number)) => {
                self.signed(number.is_sign_negative(), &self.decimal(number.abs()))
            }
            ('t', Value::Long(instant)) => time_text(self.time_field?, *instant)?,
            _ => return None,
        };
        Some(if self.conversion.is_ascii_uppercase() { text.to_uppercase() } else { text })
    }

    fn decimal(&self, magnitude: f64) -> String {
        let (conversion, precision) = (self.conversion.to_ascii_lowercase(), self.precision.unwrap_or(6));
        let point = if self.has('#') && precision == 0 { "." } else { "" };
        if conversion == 'f' {
            return fixed_point(magnitude, precision) + point;
        }
        // The precision of `%g` counts the digit before the point too.
        let places = if conversion == 'g' { precision.saturating_sub(1) } else { precision };
        let (mantissa, exponent) = scientific(magnitude, places);
        if conversion == 'g' && (-4..=places as i64).contains(&exponent) {
            return fixed_point(magnitude, (places as i64 - exponent) as usize);
        }
        format!("{mantissa}{point}e{exponent:+03}")
    }

    /// What stands before and after a number.
    fn sign(&self, is_negative: bool) -> (&'static str, &'static str) {
        match is_negative {
            true if self.has('(') => ("(", ")"),
            true => ("-", ""),
            false if self.has('+') => ("+", ""),
            false if self.has(' ') => (" ", ""),
            false => ("", ""),
        }
    }

    fn signed(&self, is_negative: bool, magnitude: &str) -> String {
        let (mut digits, whole_digits) =
            (magnitude.to_owned(), magnitude.bytes().take_while(u8::is_ascii_digit).count());
        if self.has(',') {
            for place in (1..whole_digits.saturating_sub(2)).rev().step_by(3) {
                digits.insert(place, ',');
            }
        }
        let (before, after) = self.sign(is_negative);
        self.zero_padded(before, &digits, after)
    }

    fn zero_padded(&self, before: &str, digits: &str, after: &str) -> String {
        let width = self.width.filter(|_| self.has('0')).unwrap_or(0);
        let zeros = "0".repeat(width.saturating_sub(before.len() + digits.len() + after.len()));
        format!("{before}{zeros}{digits}{after}")
    }
}

fn take_while<'a>(rest: &mut &'a str, is_wanted: fn(char) -> bool) -> &'a str {
    let text = *rest;
    *rest = text.trim_start_matches(is_wanted);
    &text[..text.len() - rest.len()]
}

/// A number too large to hold counts as the largest, which passes every limit.
fn take_number(rest: &mut &str) -> Option<usize> {
    let digits = take_while(rest, |char| char.is_ascii_digit());
    (!digits.is_empty()).then(|| digits.parse().unwrap_or(usize::MAX))
}

fn take_char(rest: &mut &str) -> Option<char> {
    let mut chars = rest.chars();
    let first = chars.next();
    *rest = chars.as_str();
    first
}

fn plain_text(value: &Value) -> String {
    match value {
        Value::Long(number) => number.to_string(),
        Value::Double(number) => java_text(*number),
        _ => value.as_str().unwrap_or("null").to_owned(),
    }
}

fn java_hash(value: &Value) -> Option<u32> {
    let bits = match value {
        Value::Long(number) => *number as u64,
        Value::Double(number) => number.to_bits(),
        _ => {
            let units = value.as_str()?.encode_utf16();
            return Some(units.fold(0_u32, |hash, unit| hash.wrapping_mul(31).wrapping_add(u32::from(unit))));
        }
    };
    Some((bits ^ (bits >> 32)) as u32)
}

/// Java rounds the digits that a number prints as, with halves up, where Rust would round its binary value.
pub(super) fn fixed_point(number: f64, places: usize) -> String {
    let mut text = round_double(number, places as i64).to_string();
    let written = text.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    if written == 0 && places > 0 {
        text.push('.');
    }
    text.extend(std::iter::repeat_n('0', places.saturating_sub(written)));
    text
}

/// The rounded mantissa of a finite number, and its power of ten.
fn scientific(magnitude: f64, places: usize) -> (String, i64) {
    let text = format!("{magnitude:e}");
    let (mantissa, exponent) = text.split_once('e').expect("the format has an exponent");
    let exponent: i64 = exponent.parse().expect("an exponent is an integer");
    let mantissa = fixed_point(mantissa.parse().expect("a mantissa is a number"), places);
    if mantissa.starts_with("10") { (fixed_point(1.0, places), exponent + 1) } else { (mantissa, exponent) }
}

/// Java would use its process's zone, which for Druid is UTC.
fn time_text(field: char, instant: i64) -> Option<String> {
    let pattern = match field {
        's' => return Some(instant.div_euclid(SECOND_MS).to_string()),
        'Q' => return Some(instant.to_string()),
        'p' => return Some(time_text('r', instant)?.rsplit_once(' ')?.1.to_lowercase()),
        'C' => return Some(format!("{:02}", time_text('Y', instant)?.parse::<i64>().ok()? / 100)),
        'H' => "HH",
        'I' => "hh",
        'k' => "H",
        'l' => "h",
        'M' => "mm",
        'S' => "ss",
        'L' => "SSS",
        'N' => "SSS'000000'",
        'z' => "'+0000'",
        'Z' => "'UTC'",
        'B' => "MMMM",
        'b' | 'h' => "MMM",
        'A' => "EEEE",
        'a' => "EEE",
        'Y' => "yyyy",
        'y' => "yy",
        'j' => "DDD",
        'm' => "MM",
        'd' => "dd",
        'e' => "d",
        'R' => "HH:mm",
        'T' => "HH:mm:ss",
        'r' => "hh:mm:ss a",
        'D' => "MM/dd/yy",
        'F' => "yyyy-MM-dd",
        'c' => "EEE MMM dd HH:mm:ss 'UTC' yyyy",
        _ => return None,
    };
    Some(Pattern::compile(pattern).expect("these patterns are valid").format(instant, &Zone::UTC))
}
