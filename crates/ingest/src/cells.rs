//! From loosely typed cells to typed columns, by Druid's rules.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, PrimitiveArray, StringArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{ArrowPrimitiveType, Float32Type, Float64Type, Int64Type};
use ogham_input::{Cell, Records};
use ogham_segment::{ColumnData, NULL_ID, StringData};
use ogham_types::document::java_print;
use ogham_types::number::{Number, java_text, parse_double, read_plain, truncate};
use ogham_types::{Interner, Result, Type, Value};
use serde_json::Value as Json;

use crate::schema::ListHandling;

/// Told of each cell that cannot be converted, with its position and what is wrong. The cell becomes null.
pub(crate) type OnBad<'a> = &'a mut dyn FnMut(usize, &'static str);

/// A plain value as text, as Java prints it.
#[inline(always)]
fn text(cell: Cell, records: &Records) -> Option<Cow<'_, str>> {
    Some(match cell {
        Cell::Text(span) => records.text(span).into(),
        Cell::Boolean(value) => if value { "true" } else { "false" }.into(),
        Cell::Long(value) | Cell::Time(value) => value.to_string().into(),
        Cell::Float(value) => java_text(value).into(),
        Cell::Double(value) => java_text(value).into(),
        Cell::Null | Cell::List(_) | Cell::Nested(_) => return None,
    })
}

/// Any cell, for a message.
pub(crate) fn shown(cell: Cell, records: &Records) -> Cow<'_, str> {
    match cell {
        Cell::List(span) => {
            format!("[{}]", records.items(span).iter().map(|&item| shown(item, records)).collect::<Vec<_>>().join(", "))
                .into()
        }
        Cell::Nested(span) => records.text(span).into(),
        _ => text(cell, records).unwrap_or("null".into()),
    }
}

/// The narrowest type that holds these cells.
///
/// A push says nothing of its types. So there a list of texts is a multi-value string, and in CSV a number is one unless it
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
            Cell::Text(span) if is_pushed && records.is_all_text && common != Type::String => {
                of_text(records.text(*span))
            }
            Cell::Text(_) => Type::String,
            Cell::List(span) => match type_of(records.items(*span), records, false) {
                plain @ (Type::String | Type::Null) if is_pushed => plain,
                element => element.array_of(),
            },
            Cell::Nested(_) => return Type::Json,
            Cell::Null => Type::Null,
        };
        common = if ty == common { ty } else { common.unify(ty).expect("none of these is a sketch") };
    }
    common
}

pub(crate) fn to_column(
    cells: &[Cell],
    records: &Records,
    ty: Type,
    lists: ListHandling,
    on_bad: OnBad,
) -> Result<ColumnData> {
    Ok(ColumnData::Plain(match (ty, ty.element()) {
        (Type::String | Type::Null, _) => return to_strings(cells, records, lists, on_bad),
        (Type::Json, _) => {
            let document = |(row, &cell): (usize, &Cell)| match records.json(cell) {
                // Druid keeps a boolean only inside a document.
                Some(Json::Bool(value)) => Value::document(&i64::from(value).into()),
                Some(json) => Value::document(&json),
                None => {
                    on_bad(row, NOT_JSON);
                    Value::Null
                }
            };
            Value::to_array(&cells.iter().enumerate().map(document).collect::<Vec<_>>(), ty)
        }
        (_, Some(element)) => to_arrays(cells, records, element, on_bad)?,
        _ => to_numbers(cells, records, ty, false, on_bad),
    }))
}

/// A plain value is an array of itself.
fn to_arrays(cells: &[Cell], records: &Records, element: Type, on_bad: OnBad) -> Result<ArrayRef> {
    let (mut items, mut offsets) = (Vec::new(), vec![0]);
    for (row, cell) in cells.iter().enumerate() {
        match *cell {
            Cell::Null => {}
            Cell::List(span) => items.extend_from_slice(records.items(span)),
            Cell::Nested(_) => on_bad(row, "is nested, so it is no array of plain values; make the column json"),
            plain => items.push(plain),
        }
        offsets.push(items.len() as i64);
    }
    let on_bad_item =
        &mut |item: usize, fault| on_bad(offsets.partition_point(|&start| start <= item as i64) - 1, fault);
    let element = if element == Type::Null { Type::Long } else { element };
    let elements = to_column(&items, records, element, ListHandling::AsGiven, on_bad_item)?.to_array()?;
    let nulls = cells.iter().map(|cell| !matches!(cell, Cell::Null | Cell::Nested(_))).collect();
    Ok(ogham_types::arrays(OffsetBuffer::new(offsets.into()), elements, Some(nulls)))
}

/// `None` if any cell is a list or is nested.
pub(crate) fn to_texts(cells: &[Cell], records: &Records) -> Option<ArrayRef> {
    let are_plain = !cells.iter().any(|cell| matches!(cell, Cell::List(_) | Cell::Nested(_)));
    are_plain.then(|| Arc::new(StringArray::from_iter(cells.iter().map(|&cell| text(cell, records)))) as ArrayRef)
}

fn to_plain_strings(cells: &[Cell], records: &Records) -> Result<StringData> {
    let mut interner = Interner::default();
    let (mut recent, mut is_unique) = (vec![(0, NULL_ID); (cells.len() / 4).clamp(2, 1024).next_power_of_two()], false);
    let shift = 64 - recent.len().ilog2();
    let id = |(position, &cell): (usize, &Cell)| {
        const SAMPLE: usize = 512;
        // Where few repeat, finding those that do is left to the building of the segment.
        is_unique |= position == SAMPLE && interner.len() > SAMPLE * 7 / 8;
        match cell {
            Cell::Text(span) if is_unique => interner.append(records.text(span)) + 1,
            Cell::Text(span) if let Some(key) = records.short_text(span) => {
                let slot = (key as u64 ^ (key >> 64) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> shift;
                let known = &mut recent[slot as usize];
                if known.0 != key {
                    *known = (key, interner.intern(records.text(span)) + 1);
                }
                known.1
            }
            _ => text(cell, records).map_or(NULL_ID, |text| interner.intern(&text) + 1),
        }
    };
    let ids = cells.iter().enumerate().map(id).collect();
    StringData::new(interner, ids, None)
}

pub(crate) fn to_strings(cells: &[Cell], records: &Records, lists: ListHandling, on_bad: OnBad) -> Result<ColumnData> {
    if !cells.iter().any(|cell| matches!(cell, Cell::List(_) | Cell::Nested(_))) {
        return to_plain_strings(cells, records).map(ColumnData::Strings);
    }
    let (mut interner, mut ids) = (Interner::default(), Vec::with_capacity(cells.len()));
    let mut id = |text: Option<&str>| text.map_or(NULL_ID, |text| interner.intern(text) + 1);
    let mut offsets = vec![0];
    let mut items = Vec::new();
    for (row, &cell) in cells.iter().enumerate() {
        match cell {
            Cell::List(span) => items.extend(records.items(span).iter().map(|&item| text(item, records))),
            // Druid stores what is nested as Java prints it.
            Cell::Nested(_) => match records.json(cell) {
                Some(Json::Array(parts)) => {
                    items.extend(parts.iter().map(|part| (!part.is_null()).then(|| java_print(part).into())))
                }
                Some(json) => items.push(Some(java_print(&json).into())),
                None => on_bad(row, NOT_JSON),
            },
            _ => {}
        }
        if items.is_empty() {
            ids.push(id(text(cell, records).as_deref()));
        } else {
            if lists != ListHandling::AsGiven {
                items.sort_unstable();
            }
            if lists == ListHandling::SortedSet {
                items.dedup();
            }
            ids.extend(items.drain(..).map(|item| id(item.as_deref())));
        }
        offsets.push(ids.len() as u32);
    }
    let offsets = (ids.len() > cells.len()).then_some(offsets);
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

/// `None` for a null or blank cell.
#[inline(always)]
fn number(cell: Cell, records: &Records) -> Option<Result<Number, &'static str>> {
    Some(match cell {
        Cell::Null => return None,
        Cell::Long(value) | Cell::Time(value) => Ok(Number::Long(value)),
        Cell::Boolean(value) => Ok(Number::Long(value.into())),
        Cell::Float(value) => Ok(Number::Double(value.into())),
        Cell::Double(value) => Ok(Number::Double(value)),
        Cell::Text(span) => {
            if let Some((number, [])) = read_plain(records.text(span).as_bytes()) {
                return Some(Ok(number));
            }
            let text = Some(records.text(span).trim()).filter(|text| !text.is_empty())?;
            parse(text).map_or_else(|| parse_with_commas(text, records.has_decimal_commas), Ok)
        }
        Cell::List(_) | Cell::Nested(_) => Err(NOT_A_NUMBER),
    })
}

pub(crate) fn to_double(cell: Cell, records: &Records) -> Result<Option<f64>, &'static str> {
    Ok(number(cell, records).transpose()?.map(Number::double))
}

fn numbers<T: ArrowPrimitiveType>(
    cells: &[Cell],
    records: &Records,
    convert: impl Fn(Number, bool) -> Result<T::Native, &'static str>,
    on_bad: OnBad,
) -> ArrayRef {
    let has_decimal_comma = |&cell: &Cell| {
        shown(cell, records).split_once(',').is_some_and(|(_, fraction)| fraction.trim().parse::<u64>().is_ok())
    };
    // Beside 2,5 the point in 1.234 marks thousands.
    let points_group = records.has_decimal_commas && cells.iter().any(has_decimal_comma);
    let grouped = |cell| parse_with_commas(&format!("{},0", shown(cell, records).trim()), true).ok();
    let mut null_rows = Vec::new();
    let value = |(row, &cell): (usize, &Cell)| {
        let converted = number(cell, records)
            .map(|number| match number {
                Ok(Number::Double(_)) if points_group && let Some(number) = grouped(cell) => Ok(number),
                number => number,
            })
            .map(|number| number.and_then(|number| convert(number, matches!(cell, Cell::Text(_)))));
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

const NOT_JSON: &str = "cannot be stored as JSON; it may hold no NaN, and nest up to 127 levels";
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
