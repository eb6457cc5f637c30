//! From loosely typed cells to typed columns, by Druid's rules.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, PrimitiveArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{ArrowPrimitiveType, Float32Type, Float64Type, Int64Type};
use ogham_input::{Cell, Records};
use ogham_segment::{ColumnData, NULL_ID, StringData};
use ogham_types::number::{java_text, parse_double, truncate};
use ogham_types::{Interner, Result, Type};

use crate::schema::ListHandling;

/// Told of each cell that cannot be converted, with its position and what is wrong. The cell becomes null.
pub(crate) type OnBad<'a> = &'a mut dyn FnMut(usize, &'static str);

/// A plain value as text, as Java prints it.
#[inline]
fn text(cell: Cell, records: &Records) -> Option<Cow<'_, str>> {
    Some(match cell {
        Cell::Text(span) => records.text(span).into(),
        Cell::Boolean(value) => if value { "true" } else { "false" }.into(),
        Cell::Long(value) | Cell::Time(value) => value.to_string().into(),
        Cell::Float(value) => java_text(value).into(),
        Cell::Double(value) => java_text(value).into(),
        Cell::Null | Cell::List(_) | Cell::Nested => return None,
    })
}

/// Any cell, for a message.
pub(crate) fn shown(cell: Cell, records: &Records) -> Cow<'_, str> {
    match cell {
        Cell::List(span) => {
            format!("[{}]", records.items(span).iter().map(|&item| shown(item, records)).collect::<Vec<_>>().join(", "))
                .into()
        }
        Cell::Nested => "a nested value".into(),
        _ => text(cell, records).unwrap_or("null".into()),
    }
}

/// The narrowest type that holds the plain values among these cells.
///
/// A push says nothing of its types. So there a list is a multi-value string, and in CSV a number is one unless it
/// is written like a code, with a leading zero or a plus sign.
pub(crate) fn type_of(cells: &[Cell], records: &Records, is_pushed: bool) -> Type {
    let of_text = |text: &str| {
        let digits = text.strip_prefix('-').unwrap_or(text).as_bytes();
        let is_plain = !matches!(digits, [b'0', b'0'..=b'9', ..]) && digits.first().is_some_and(u8::is_ascii_digit);
        match parse(text)
            .or_else(|| parse_with_commas(text, true).ok().filter(|_| records.has_decimal_commas))
            .filter(|_| is_plain)
        {
            Some(Number::Long(_)) => Type::Long,
            Some(Number::Double(_)) if text.contains(['.', ',']) => Type::Double,
            _ => Type::String,
        }
    };
    let mut common = Type::Null;
    for cell in cells {
        let ty = match cell {
            Cell::Boolean(_) | Cell::Long(_) | Cell::Time(_) => Type::Long,
            Cell::Float(_) | Cell::Double(_) => Type::Double,
            Cell::Text(span) if is_pushed && records.is_all_text => of_text(records.text(*span)),
            Cell::Text(_) => Type::String,
            Cell::List(_) if is_pushed => Type::String,
            Cell::Null | Cell::List(_) | Cell::Nested => Type::Null,
        };
        common = if ty == common { ty } else { common.unify(ty).expect("these are numbers and strings") };
        if common == Type::String {
            break;
        }
    }
    common
}

pub(crate) fn to_strings(cells: &[Cell], records: &Records, lists: ListHandling, on_bad: OnBad) -> Result<ColumnData> {
    let (mut interner, mut ids) = (Interner::default(), Vec::with_capacity(cells.len()));
    let mut id = |text: Option<&str>| text.map_or(NULL_ID, |text| interner.intern(text) + 1);
    let mut offsets = cells.iter().any(|cell| matches!(cell, Cell::List(_))).then(|| vec![0]);
    let mut items = Vec::new();
    for (row, &cell) in cells.iter().enumerate() {
        match cell {
            Cell::List(span) if !records.items(span).is_empty() => {
                items.extend(records.items(span).iter().map(|&item| text(item, records)));
                if lists != ListHandling::AsGiven {
                    items.sort_unstable();
                }
                if lists == ListHandling::SortedSet {
                    items.dedup();
                }
                ids.extend(items.drain(..).map(|item| id(item.as_deref())));
            }
            Cell::Nested => {
                on_bad(row, "cannot be stored: nested columns are not implemented; flatten the field, or leave it out");
                ids.push(NULL_ID);
            }
            _ => ids.push(id(text(cell, records).as_deref())),
        }
        offsets.iter_mut().for_each(|offsets| offsets.push(ids.len() as u32));
    }
    let offsets = offsets.filter(|_| ids.len() > cells.len());
    StringData::new(interner, ids, offsets).map(ColumnData::Strings)
}

/// With `drops_fractions`, text such as `12.5` may be a long. Druid allows that of metrics, but not of dimensions.
pub(crate) fn to_numbers(
    cells: &[Cell],
    records: &Records,
    ty: Type,
    drops_fractions: bool,
    on_bad: OnBad,
) -> ArrayRef {
    let to_long = |number, is_text: bool| match number {
        Number::Long(value) => Ok(value),
        Number::Double(value) if is_text && !drops_fractions && value.fract() != 0.0 => {
            Err("is not a whole number; make the column a double")
        }
        Number::Double(value) => truncate(value).ok_or("does not fit a long; make the column a double or a string"),
    };
    let to_float = |value: f64| {
        Some(value as f32)
            .filter(|float| float.is_finite() == value.is_finite())
            .ok_or("does not fit a float; make the column a double")
    };
    match ty {
        Type::Long => numbers::<Int64Type>(cells, records, to_long, on_bad),
        Type::Float => numbers::<Float32Type>(cells, records, |number, _| to_float(number.double()), on_bad),
        _ => numbers::<Float64Type>(cells, records, |number, _| Ok(number.double()), on_bad),
    }
}

enum Number {
    Long(i64),
    Double(f64),
}

impl Number {
    fn double(self) -> f64 {
        match self {
            Self::Long(value) => value as f64,
            Self::Double(value) => value,
        }
    }
}

fn numbers<T: ArrowPrimitiveType>(
    cells: &[Cell],
    records: &Records,
    convert: impl Fn(Number, bool) -> Result<T::Native, &'static str>,
    on_bad: OnBad,
) -> ArrayRef {
    let mut null_rows = Vec::new();
    let value = |(row, &cell): (usize, &Cell)| {
        let converted = match cell {
            Cell::Null => None,
            Cell::Long(value) | Cell::Time(value) => Some(convert(Number::Long(value), false)),
            Cell::Boolean(value) => Some(convert(Number::Long(value.into()), false)),
            Cell::Float(value) => Some(convert(Number::Double(value.into()), false)),
            Cell::Double(value) => Some(convert(Number::Double(value), false)),
            Cell::Text(span) => Some(records.text(span).trim()).filter(|text| !text.is_empty()).map(|text| {
                parse(text)
                    .map_or_else(|| parse_with_commas(text, records.has_decimal_commas), Ok)
                    .and_then(|number| convert(number, true))
            }),
            Cell::List(_) | Cell::Nested => Some(Err(NOT_A_NUMBER)),
        };
        converted.and_then(|converted| converted.inspect_err(|fault| on_bad(row, fault)).ok()).unwrap_or_else(|| {
            null_rows.push(row);
            T::Native::default()
        })
    };
    let values = cells.iter().enumerate().map(value).collect();
    let nulls = (!null_rows.is_empty()).then(|| {
        let mut is_valid = vec![true; cells.len()];
        null_rows.iter().for_each(|&row| is_valid[row] = false);
        NullBuffer::from(is_valid)
    });
    Arc::new(PrimitiveArray::<T>::new(values, nulls))
}

const NOT_A_NUMBER: &str = "is not a number; correct it, or make the column a string";

#[inline]
fn parse(text: &str) -> Option<Number> {
    let whole = || {
        text.trim_end_matches('0').strip_suffix('.')?.parse().ok().filter(|whole: &i64| whole.unsigned_abs() > 1 << 53)
    };
    text.parse().ok().or_else(whole).map(Number::Long).or_else(|| parse_double(text).map(Number::Double))
}

/// Druid drops every comma, which reads `0,65` as 65. Here a comma must be a thousands mark or, in a file whose
/// fields are separated by semicolons, a decimal one.
fn parse_with_commas(text: &str, may_be_decimal: bool) -> Result<Number, &'static str> {
    let ungrouped = |group: char, point: char| {
        let (whole, fraction) = text.split_once(point).unwrap_or((text, ""));
        let groups: Vec<&str> = whole.trim_start_matches(['-', '+']).split(group).collect();
        let is_grouped = (1..=3).contains(&groups[0].len())
            && !groups[0].starts_with('0')
            && groups[1..].iter().all(|group| group.len() == 3);
        let plain = format!("{}{}{fraction}", whole.replace(group, ""), if fraction.is_empty() { "" } else { "." });
        parse(&plain).filter(|_| groups.len() == 1 || is_grouped)
    };
    match (ungrouped(',', '.'), ungrouped('.', ',')) {
        (Some(_), Some(_)) if may_be_decimal => {
            Err("has a comma that may mark thousands or decimals; write it with a point and no grouping")
        }
        (Some(number), _) => Ok(number),
        (None, Some(number)) if may_be_decimal => Ok(number),
        (None, Some(_)) => Err("has a decimal comma; write it with a point"),
        (None, None) => Err(NOT_A_NUMBER),
    }
}
