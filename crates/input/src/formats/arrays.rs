//! From Arrow's columns to cells. As in Druid, times become milliseconds and decimals become numbers.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float32Type, Float64Type, Int32Type, Int64Type, TimeUnit};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ogham_types::{Error, Result, quoted};

use crate::{Cell, Fields, Records, json};

/// What the columns stand for, where their types leave that open.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ArrayKind {
    BinaryAsBase64,
    BinaryAsText,
    /// A segment, which also has multi-value strings and documents.
    Stored,
}

impl Records {
    /// The fields that are asked for: each one's position among the names, and its column.
    pub fn wanted<'a>(&mut self, names: impl Iterator<Item = &'a str>, fields: &Fields) -> Result<Vec<(usize, usize)>> {
        let mut column =
            |name: &str| self.column_for(name, fields.named.iter().position(|named| named == name), fields);
        names
            .enumerate()
            .filter_map(|(position, name)| column(name).map(|column| Some((position, column?))).transpose())
            .collect()
    }

    /// Fills empty records. Each array comes with its column, and each row has a place.
    pub fn set_arrays(
        &mut self,
        arrays: Vec<(usize, ArrayRef)>,
        places: impl Iterator<Item = u64>,
        origin: ArrayKind,
    ) -> Result<()> {
        self.expect_text(arrays.iter().map(|(_, array)| array.get_array_memory_size()).sum());
        for (column, array) in arrays {
            let cells = origin.cells(&array, self);
            self.columns[column] =
                cells.map_err(|error| error.within(format_args!("column {}", quoted(&self.names[column]))))?;
        }
        places.for_each(|place| self.end_row(place));
        Ok(())
    }
}

fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("its values cannot be read: {cause}"))
}

impl ArrayKind {
    pub(crate) fn of_file(reads_binary_as_text: bool) -> Self {
        if reads_binary_as_text { Self::BinaryAsText } else { Self::BinaryAsBase64 }
    }

    fn cells(self, array: &ArrayRef, records: &mut Records) -> Result<Vec<Cell>> {
        use DataType::*;
        let as_type = |ty| cast(array, &ty).map_err(unreadable);
        let longs = |array: ArrayRef, cell: &dyn Fn(i64) -> Cell| {
            array.as_primitive::<Int64Type>().values().iter().map(|&value| cell(value)).collect()
        };
        let mut cells: Vec<Cell> = match array.data_type() {
            Null => return Ok(vec![Cell::Null; array.len()]),
            Boolean => array.as_boolean().values().iter().map(Cell::Boolean).collect(),
            Int8 | Int16 | Int32 | Int64 | UInt8 | UInt16 | UInt32 | Time64(_) | Duration(_) => {
                as_type(Int64)?.as_primitive::<Int64Type>().values().iter().map(|&value| Cell::Long(value)).collect()
            }
            Time32(_) => return self.cells(&as_type(Int32)?, records),
            Float16 | Float32 => as_type(Float32)?
                .as_primitive::<Float32Type>()
                .values()
                .iter()
                .map(|&value| Cell::Float(value))
                .collect(),
            Float64 => array.as_primitive::<Float64Type>().values().iter().map(|&value| Cell::Double(value)).collect(),
            Date32 | Date64 => longs(cast(&as_type(Date64)?, &Int64)?, &Cell::Time),
            Timestamp(unit, _) => longs(as_type(Int64)?, &|value| {
                Cell::Time(match unit {
                    TimeUnit::Second => value.saturating_mul(1000),
                    TimeUnit::Millisecond => value,
                    TimeUnit::Microsecond => value.div_euclid(1000),
                    TimeUnit::Nanosecond => value.div_euclid(1_000_000),
                })
            }),
            // Through their digits, so that the nearest double is found and a long integer stays whole.
            UInt64 | Decimal32(..) | Decimal64(..) | Decimal128(..) | Decimal256(..) => {
                let number = |digits: Option<&str>| {
                    digits.map_or(Cell::Null, |digits| json::number(digits).unwrap_or_else(|| records.add_text(digits)))
                };
                as_type(Utf8)?.as_string::<i32>().iter().map(number).collect()
            }
            Utf8 => {
                let (offsets, bytes) =
                    (array.as_string::<i32>().value_offsets(), array.as_string::<i32>().value_data());
                let source = records.adopt(simdutf8::basic::from_utf8(bytes).map_err(unreadable)?);
                offsets
                    .windows(2)
                    .map(|ends| records.add_part(source, &source.text[ends[0] as usize..ends[1] as usize]))
                    .collect()
            }
            Dictionary(..) => {
                let (keys, entries) = (
                    array.as_dictionary::<Int32Type>().keys(),
                    self.cells(array.as_any_dictionary().values(), records)?,
                );
                keys.values().iter().map(|&key| entries.get(key as usize).copied().unwrap_or(Cell::Null)).collect()
            }
            Binary | FixedSizeBinary(_) => {
                let text = |bytes: &[u8]| {
                    if self == Self::BinaryAsText {
                        String::from_utf8_lossy(bytes).into_owned()
                    } else {
                        BASE64_STANDARD.encode(bytes)
                    }
                };
                as_type(Binary)?
                    .as_binary::<i32>()
                    .iter()
                    .map(|bytes| records.add_text(&text(bytes.unwrap_or_default())))
                    .collect()
            }
            List(_) | LargeList(_) => {
                let (items, offsets): (_, Vec<_>) = match array.as_list_opt::<i32>() {
                    Some(lists) => (lists.values(), lists.offsets().iter().map(|&end| end as usize).collect()),
                    None => (
                        array.as_list::<i64>().values(),
                        array.as_list::<i64>().offsets().iter().map(|&end| end as usize).collect(),
                    ),
                };
                let (items, is_multi_value) =
                    (self.cells(items, records)?, self == Self::Stored && matches!(array.data_type(), List(_)));
                let list = |ends: &[usize]| match &items[ends[0]..ends[1]] {
                    &[only] if is_multi_value => only,
                    items => records.add_list(items),
                };
                offsets.windows(2).map(list).collect()
            }
            LargeUtf8 if self == Self::Stored => {
                let document =
                    |text: Option<&str>| text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
                array.as_string::<i64>().iter().map(|text| records.add_json(&document(text))).collect()
            }
            Struct(fields) => {
                let columns = array
                    .as_struct()
                    .columns()
                    .iter()
                    .map(|column| self.cells(column, records))
                    .collect::<Result<Vec<_>>>()?;
                let object = |row| {
                    records.add_object(
                        fields
                            .iter()
                            .zip(&columns)
                            .map(|(field, cells): (_, &Vec<Cell>)| (field.name().clone(), cells[row])),
                    )
                };
                (0..array.len()).map(object).collect()
            }
            Map(..) => {
                let maps = array.as_map();
                let (keys, values) = (cast(maps.keys(), &Utf8)?, self.cells(maps.values(), records)?);
                let entry =
                    |entry: i32| (keys.as_string::<i32>().value(entry as usize).to_owned(), values[entry as usize]);
                maps.offsets().windows(2).map(|row| records.add_object((row[0]..row[1]).map(entry))).collect()
            }
            other => return Err(Error::unsupported(format_args!("the type {other}"))),
        };
        if let Some(nulls) = array.nulls() {
            (!nulls.inner()).set_indices().for_each(|row| cells[row] = Cell::Null);
        }
        Ok(cells)
    }
}
