//! Arrow columns to JSON text, with no tree of values in between.

use std::cell::Cell;

use arrow::array::{Array, AsArray, BinaryArray, BooleanArray, LargeStringArray, ListArray, StringArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{Float32Type, Float64Type, Int64Type};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::number::write_java;
use crate::time::{Zone, write_iso};
use crate::{SketchKind, Type, Value};

/// Writes the cells of one column. The type is looked at once, not for each row.
pub struct CellWriter<'a> {
    cells: Cells<'a>,
    nulls: Option<&'a NullBuffer>,
}

enum Cells<'a> {
    Boolean(&'a BooleanArray),
    Long(&'a [i64]),
    Time(&'a [i64], TimeWriter<'a>),
    Float(&'a [f32]),
    Double(&'a [f64]),
    String(&'a StringArray),
    /// None of which needs escaping.
    PlainString(&'a [i32], &'a [u8]),
    MultiString(&'a ListArray),
    Bytes(&'a BinaryArray),
    Timed(&'a BinaryArray, SketchKind),
    Json(&'a LargeStringArray),
    Array(&'a [i64], Box<CellWriter<'a>>),
}

impl<'a> CellWriter<'a> {
    /// Times are written as ISO 8601 text in `zone`.
    pub fn new(array: &'a dyn Array, ty: Type, zone: &'a Zone) -> Self {
        let cells = match ty {
            Type::Boolean => Cells::Boolean(array.as_boolean()),
            Type::Null | Type::Long => Cells::Long(array.as_primitive::<Int64Type>().values()),
            Type::Timestamp | Type::Date => {
                Cells::Time(array.as_primitive::<Int64Type>().values(), TimeWriter::new(zone))
            }
            Type::Float => Cells::Float(array.as_primitive::<Float32Type>().values()),
            Type::Double => Cells::Double(array.as_primitive::<Float64Type>().values()),
            Type::String => {
                let (offsets, text) = (array.as_string::<i32>().value_offsets(), array.as_string::<i32>().value_data());
                let own = &text[offsets[0] as usize..offsets[array.len()] as usize];
                let is_plain = own
                    .iter()
                    .fold(true, |is_plain, &byte| is_plain & (byte >= b' ') & (byte != b'"') & (byte != b'\\'));
                if is_plain { Cells::PlainString(offsets, text) } else { Cells::String(array.as_string()) }
            }
            Type::MultiString => Cells::MultiString(array.as_list()),
            Type::Sketch(kind) if kind.timed_type().is_some() => Cells::Timed(array.as_binary(), kind),
            Type::Sketch(_) => Cells::Bytes(array.as_binary()),
            Type::Json => Cells::Json(array.as_string()),
            Type::Array(_) => {
                let (lists, element) = (array.as_list::<i64>(), ty.element().expect("it is an array"));
                Cells::Array(lists.value_offsets(), Box::new(Self::new(lists.values(), element, zone)))
            }
        };
        Self { cells, nulls: array.nulls() }
    }

    #[inline(always)]
    pub fn write(&self, row: usize, out: &mut Vec<u8>) {
        match &self.cells {
            _ if self.nulls.is_some_and(|nulls| nulls.is_null(row)) => out.extend_from_slice(b"null"),
            Cells::Long(values) => write_long(values[row], out),
            Cells::Time(values, times) => in_quotes(
                out,
                #[inline(always)]
                |out| times.write(values[row], out),
            ),
            Cells::Double(values) if values[row].is_finite() => write_double(values[row], out),
            Cells::PlainString(offsets, text) => in_quotes(
                out,
                #[inline(always)]
                |out| append(&text[offsets[row] as usize..], (offsets[row + 1] - offsets[row]) as usize, out),
            ),
            _ => self.write_uncommon(row, out),
        }
    }

    fn write_uncommon(&self, row: usize, out: &mut Vec<u8>) {
        match &self.cells {
            Cells::Long(_) | Cells::Time(..) | Cells::PlainString(..) => unreachable!("these are common"),
            Cells::Boolean(values) => out.extend_from_slice(if values.value(row) { b"true" } else { b"false" }),
            // JSON has no NaN or infinity, so Druid writes them as strings.
            Cells::Float(values) if values[row].is_finite() => write_java(values[row], out),
            Cells::Float(values) => in_quotes(out, |out| write_java(values[row], out)),
            Cells::Double(values) => in_quotes(out, |out| write_java(values[row], out)),
            Cells::String(values) => write_string(values.value(row), out),
            Cells::Bytes(values) => write_string(&BASE64_STANDARD.encode(values.value(row)), out),
            Cells::Timed(values, kind) => {
                let (time, value) = kind.read_timed(values.value(row)).unzip();
                let ty = kind.timed_type().expect("the kind is timed");
                out.extend_from_slice(format!("{{\"lhs\":{},\"rhs\":", serde_json::Value::from(time)).as_bytes());
                CellWriter::new(&Value::from(value).repeat(ty, 1), ty, &Zone::UTC).write(0, out);
                out.push(b'}');
            }
            Cells::Json(values) => out.extend_from_slice(values.value(row).as_bytes()),
            Cells::Array(offsets, items) => {
                write_array(offsets[row]..offsets[row + 1], out, |item, out| items.write(item as usize, out))
            }
            Cells::MultiString(lists) => {
                let items = CellWriter::new(lists.values(), Type::String, &Zone::UTC);
                let range = lists.value_offsets()[row] as usize..lists.value_offsets()[row + 1] as usize;
                // Druid writes a row with one value as that value, not as a list.
                if range.len() == 1 {
                    items.write(range.start, out);
                } else {
                    write_array(range, out, |item, out| items.write(item, out));
                }
            }
        }
    }
}

/// Appends the first `len` bytes. Copying a fixed number and dropping the rest is quicker than an exact copy.
#[inline(always)]
fn append(bytes: &[u8], len: usize, out: &mut Vec<u8>) {
    match bytes.first_chunk::<32>() {
        Some(chunk) if len <= 32 => {
            out.extend_from_slice(chunk);
            out.truncate(out.len() - 32 + len);
        }
        _ => out.extend_from_slice(&bytes[..len]),
    }
}

/// The eight digits of a number, one to a byte, worked out side by side.
#[inline(always)]
fn eight_digits(value: u64) -> u64 {
    let fours = (value / 10_000) | (value % 10_000) << 32;
    let hundreds = ((fours * 10_486) >> 20) & 0x7f_0000_007f;
    let twos = hundreds | (fours - hundreds * 100) << 16;
    let tens = ((twos * 103) >> 10) & 0x000f_000f_000f_000f;
    tens | (twos - tens * 10) << 8
}

#[inline(always)]
fn write_digits(digits: u64, left_out: u32, out: &mut Vec<u8>) {
    out.extend_from_slice(&(digits | 0x3030_3030_3030_3030).to_le_bytes());
    out.truncate(out.len() - left_out as usize);
}

#[inline(always)]
fn write_long(value: i64, out: &mut Vec<u8>) {
    let Ok(value @ ..100_000_000) = u64::try_from(value) else {
        return out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
    };
    let digits = eight_digits(value);
    let zeros = (digits.trailing_zeros() / 8).min(7);
    write_digits(digits >> (zeros * 8), zeros, out);
}

/// A decimal of up to 15 digits that reads back as the value is the shortest that does.
#[inline(always)]
fn write_double(value: f64, out: &mut Vec<u8>) {
    const SCALE: i64 = 100_000_000;
    let scaled = (value * SCALE as f64 + 0.5) as i64;
    if !(1e-3..1e7).contains(&value) || scaled as f64 / SCALE as f64 != value {
        return write_java(value, out);
    }
    write_long(scaled / SCALE, out);
    out.push(b'.');
    let digits = eight_digits((scaled % SCALE) as u64);
    write_digits(digits, (digits.leading_zeros() / 8).min(7), out);
}

/// Writes times, which often share their second with the one before.
struct TimeWriter<'a> {
    zone: &'a Zone,
    /// A second, its text, and that text's length. Offsets change only on whole seconds.
    last: Cell<(i64, [u8; 32], usize)>,
}

impl<'a> TimeWriter<'a> {
    fn new(zone: &'a Zone) -> Self {
        Self { zone, last: Cell::new((i64::MAX, [0; 32], 0)) }
    }

    #[inline(always)]
    fn write(&self, instant: i64, out: &mut Vec<u8>) {
        const MILLISECONDS_AT: usize = "2000-01-01T00:00:00.".len();
        let (start, (second, text, len)) = (out.len(), self.last.get());
        if second == instant.div_euclid(1000) {
            append(&text, len, out);
            let ms = instant.rem_euclid(1000);
            out[start + MILLISECONDS_AT..][..3]
                .copy_from_slice(&[ms / 100, ms / 10 % 10, ms % 10].map(|digit| b'0' + digit as u8));
            return;
        }
        write_iso(instant, self.zone, out);
        let (written, mut text) = (&out[start..], [0; 32]);
        if written.len() <= text.len()
            && written[MILLISECONDS_AT - 1] == b'.'
            && self.zone.offset_ms(instant) % 1000 == 0
        {
            text[..written.len()].copy_from_slice(written);
            self.last.set((instant.div_euclid(1000), text, written.len()));
        }
    }
}

#[inline(always)]
fn in_quotes(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    out.push(b'"');
    write(out);
    out.push(b'"');
}

pub fn write_string(text: &str, out: &mut Vec<u8>) {
    serde_json::to_writer(&mut *out, text).expect("writing to memory succeeds");
    // pydruid splits rows by counting quotes and braces, and loses count at a string that ends in `\\`.
    if text.ends_with('\\') {
        out.truncate(out.len() - 2);
        out.extend_from_slice(b"u005c\"");
    }
}

#[inline(always)]
pub fn write_array<T>(items: impl IntoIterator<Item = T>, out: &mut Vec<u8>, mut write: impl FnMut(T, &mut Vec<u8>)) {
    out.push(b'[');
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write(item, out);
    }
    out.push(b']');
}

/// Writes objects that all have the same keys, which are escaped once.
pub struct ObjectWriter {
    keys: Vec<Vec<u8>>,
}

impl ObjectWriter {
    pub fn new<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        let key = |(index, name)| {
            let mut key = if index == 0 { Vec::new() } else { vec![b','] };
            write_string(name, &mut key);
            key.push(b':');
            key
        };
        Self { keys: names.into_iter().enumerate().map(key).collect() }
    }

    /// Calls `write_value` with the position of each key.
    #[inline(always)]
    pub fn write(&self, out: &mut Vec<u8>, mut write_value: impl FnMut(usize, &mut Vec<u8>)) {
        out.push(b'{');
        for (index, key) in self.keys.iter().enumerate() {
            out.extend_from_slice(key);
            write_value(index, out);
        }
        out.push(b'}');
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::Int64Array;

    use super::*;
    use crate::time::iso_text_in;

    fn written(values: &[i64], ty: Type, zone: &Zone) -> Vec<String> {
        let array = Int64Array::from(values.to_vec());
        let cells = CellWriter::new(&array, ty, zone);
        let text = |row| {
            let mut out = Vec::new();
            cells.write(row, &mut out);
            String::from_utf8(out).unwrap()
        };
        (0..values.len()).map(text).collect()
    }

    #[test]
    fn longs_are_written_as_they_print() {
        let values: Vec<i64> =
            (-20..20_000).chain((0..110_000_000).step_by(9973)).chain([99_999_999, i64::MIN]).collect();
        assert_eq!(written(&values, Type::Long, &Zone::UTC), Vec::from_iter(values.iter().map(i64::to_string)));
    }

    #[test]
    fn doubles_are_written_as_java_prints_them() {
        let decimals =
            (0..30_000).flat_map(|digits| [1e0, 1e3, 1e6, 1e8, 3e0].map(|scale| f64::from(digits * 337) / scale));
        for value in decimals.chain([9_999_999.999_999_99, -1.5]) {
            let mut out = Vec::new();
            write_double(value, &mut out);
            assert_eq!(out, crate::number::java_text(value).as_bytes());
        }
    }

    #[test]
    fn times_within_one_second_keep_their_milliseconds() {
        let values = [-1001, -1000, -999, -1, 0, 7, 999, 1000, 400_000_000_000_001, 400_000_000_000_020];
        for zone in [Zone::UTC, Zone::parse("Africa/Monrovia").unwrap()] {
            assert_eq!(
                written(&values, Type::Timestamp, &zone),
                values.map(|value| format!("{:?}", iso_text_in(value, &zone)))
            );
        }
    }
}
