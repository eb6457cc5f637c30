//! Arrow columns to JSON text, with no tree of values in between.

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
    Time(&'a [i64], &'a Zone),
    Float(&'a [f32]),
    Double(&'a [f64]),
    String(&'a StringArray),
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
            Type::Timestamp | Type::Date => Cells::Time(array.as_primitive::<Int64Type>().values(), zone),
            Type::Float => Cells::Float(array.as_primitive::<Float32Type>().values()),
            Type::Double => Cells::Double(array.as_primitive::<Float64Type>().values()),
            Type::String => Cells::String(array.as_string()),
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

    #[inline]
    pub fn write(&self, row: usize, out: &mut Vec<u8>) {
        if self.nulls.is_some_and(|nulls| nulls.is_null(row)) {
            return out.extend_from_slice(b"null");
        }
        match &self.cells {
            Cells::Boolean(values) => out.extend_from_slice(if values.value(row) { b"true" } else { b"false" }),
            Cells::Long(values) => out.extend_from_slice(itoa::Buffer::new().format(values[row]).as_bytes()),
            Cells::Time(values, zone) => in_quotes(out, |out| write_iso(values[row], zone, out)),
            // JSON has no NaN or infinity, so Druid writes them as strings.
            Cells::Float(values) if values[row].is_finite() => write_java(values[row], out),
            Cells::Float(values) => in_quotes(out, |out| write_java(values[row], out)),
            Cells::Double(values) if values[row].is_finite() => write_java(values[row], out),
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
    pub fn write(&self, out: &mut Vec<u8>, mut write_value: impl FnMut(usize, &mut Vec<u8>)) {
        out.push(b'{');
        for (index, key) in self.keys.iter().enumerate() {
            out.extend_from_slice(key);
            write_value(index, out);
        }
        out.push(b'}');
    }
}
