//! The order of doubles, and numbers to and from text in Java's spelling, which Druid's users know.

use std::fmt::LowerExp;

/// Appends a float or double as Java prints it: plain from 0.001 up to ten million, else like `1.0E7`.
pub fn write_java<F: zmij::Float + LowerExp + Into<f64> + Copy>(value: F, out: &mut Vec<u8>) {
    let wide: f64 = value.into();
    if wide == 0.0 || (1e-3..1e7).contains(&wide.abs()) {
        out.extend_from_slice(zmij::Buffer::new().format(value).as_bytes());
    } else if wide.is_nan() {
        out.extend_from_slice(b"NaN");
    } else if wide.is_infinite() {
        out.extend_from_slice(if wide > 0.0 { b"Infinity" } else { b"-Infinity" });
    } else {
        let text = format!("{value:e}");
        let (digits, exponent) = text.split_once('e').expect("the format has an exponent");
        out.extend_from_slice(digits.as_bytes());
        out.extend_from_slice(if digits.contains('.') { b"E" } else { b".0E" });
        out.extend_from_slice(exponent.as_bytes());
    }
}

pub fn java_text<F: zmij::Float + LowerExp + Into<f64> + Copy>(value: F) -> String {
    let mut out = Vec::new();
    write_java(value, &mut out);
    String::from_utf8(out).expect("numbers are ASCII")
}

/// Reads a decimal number, `NaN` or `Infinity`. Words that only Rust takes, such as `inf`, are not numbers.
pub fn parse_double(text: &str) -> Option<f64> {
    let value: f64 = text.parse().ok()?;
    let is_spelled = value.is_finite() || text.ends_with(|c: char| c.is_ascii_digit());
    (is_spelled || matches!(text.trim_start_matches(['+', '-']), "NaN" | "Infinity")).then_some(value)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Long(i64),
    Double(f64),
}

impl Number {
    pub fn double(self) -> f64 {
        match self {
            Self::Long(value) => value as f64,
            Self::Double(value) => value,
        }
    }
}

/// Reads the commonest numbers quickly: a few digits, with or without a point, and with no sign or leading zero.
/// Returns what follows too, which may be an exponent.
#[inline(always)]
pub fn read_plain(text: &[u8]) -> Option<(Number, &[u8])> {
    const POWERS: [f64; 15] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14];
    let mut value = 0_i64;
    let mut digits = |text: &[u8]| {
        let add = |byte: &&u8| value = value.wrapping_mul(10).wrapping_add((**byte - b'0').into());
        text.iter().take(19).take_while(|byte| byte.is_ascii_digit()).inspect(add).count()
    };
    let whole = digits(text);
    if !(1..=18).contains(&whole) || (whole > 1 && text[0] == b'0') {
        return None;
    }
    let [b'.', fraction @ ..] = &text[whole..] else { return Some((Number::Long(value), &text[whole..])) };
    let places = digits(fraction);
    // Both sides of the division are exact, so it rounds as reading the text would.
    (places > 0 && whole + places <= 15).then(|| (Number::Double(value as f64 / POWERS[places]), &fraction[places..]))
}

/// Reads an integer, or a decimal number with its fraction dropped.
pub fn parse_long(text: &str) -> Option<i64> {
    text.parse().ok().or_else(|| truncate(parse_double(text)?))
}

/// Drops the fraction; `None` where the whole part does not fit.
pub fn truncate(value: f64) -> Option<i64> {
    const LIMIT: f64 = -(i64::MIN as f64);
    (-LIMIT..LIMIT).contains(&value).then_some(value as i64)
}

/// An integer that sorts as doubles compare: both zeros are equal, and NaN is the greatest.
#[inline(always)]
pub fn order_key(value: f64) -> i64 {
    sortable_bits(value + 0.0)
}

/// As [`order_key`], but negative zero keeps its sign.
#[inline(always)]
pub fn sortable_bits(value: f64) -> i64 {
    flip_negatives(if value.is_nan() { f64::NAN } else { value }.to_bits() as i64, i64::MAX)
}

#[inline(always)]
pub fn from_order_key(key: i64) -> f64 {
    f64::from_bits(flip_negatives(key, i64::MAX) as u64)
}

/// Turns IEEE bits into integers in the same order, and back.
#[inline(always)]
pub fn flip_negatives(bits: i64, low_bits: i64) -> i64 {
    bits ^ ((bits >> 63) & low_bits)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_print_as_in_java() {
        for (value, text) in [
            (1.0, "1.0"),
            (-0.25, "-0.25"),
            (0.001, "0.001"),
            (0.00012, "1.2E-4"),
            (9_999_999.0, "9999999.0"),
            (1e7, "1.0E7"),
            (-1.5e300, "-1.5E300"),
            (f64::NEG_INFINITY, "-Infinity"),
        ] {
            assert_eq!(java_text(value), text);
        }
        assert_eq!(java_text(0.1_f32), "0.1");
    }

    #[test]
    fn plain_numbers_read_as_the_general_parser_reads_them() {
        for text in
            (0..200_000_u64).map(|n| format!("{}.{:0width$}", n % 977, n * 7919 % 1_000_003, width = n as usize % 13))
        {
            assert_eq!(read_plain(text.as_bytes()), Some((Number::Double(text.parse().unwrap()), &[][..])));
        }
        assert_eq!(read_plain(b"120e3"), Some((Number::Long(120), &b"e3"[..])));
        for text in ["", "-1", "01", "1.", ".5", "0.1234567890123456", "9999999999999999999"] {
            assert_eq!(read_plain(text.as_bytes()), None, "{text}");
        }
    }

    #[test]
    fn only_numbers_parse() {
        assert_eq!(parse_long("12.9"), Some(12));
        assert_eq!(parse_long("40000000000000000001"), None);
        assert_eq!(parse_double("inf"), None);
        assert_eq!(parse_double("-Infinity"), Some(f64::NEG_INFINITY));
    }
}
