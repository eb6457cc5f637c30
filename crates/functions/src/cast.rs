//! Casts between the types of storage. Casts that involve a time zone are in the library.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Float64Array, Int64Array, ListArray, StringArray, new_null_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute;
use arrow::datatypes::{DataType, Float32Type, Float64Type, Int64Type};
use ogham_types::number::{java_text, parse_double, parse_long, truncate};
use ogham_types::{Error, Result, Type};

use crate::arithmetic::truncate_small;
use crate::{map_each, mark_each};

/// Druid yields NULL for text that is not a number, so that is not an error.
pub fn cast_array(array: &ArrayRef, from: Type, to: Type) -> Result<ArrayRef> {
    let (source, target) = (from.arrow(), to.arrow());
    if source == target && from.sketch() == to.sketch() {
        return Ok(array.clone());
    }
    if from.is_nested() && (from, to) != (Type::Json, Type::MultiString) || to.is_nested() {
        return crate::nested::cast(array, from, to);
    }
    if to == Type::MultiString {
        let offsets = OffsetBuffer::from_lengths(std::iter::repeat_n(1, array.len()));
        return Ok(Arc::new(ListArray::new(
            Type::String.list_item(),
            offsets,
            cast_array(array, from, Type::String)?,
            None,
        )));
    }
    if array.null_count() == array.len() {
        return Ok(new_null_array(&target, array.len()));
    }
    let texts = || array.as_string::<i32>().iter();
    Ok(match (source, &target) {
        (DataType::Binary | DataType::List(_), _) | (_, DataType::Binary) => {
            return Err(Error::invalid(format!("{from} cannot be read as {to}")));
        }
        (DataType::Utf8, DataType::Int64) => Arc::new(Int64Array::from_iter(texts().map(|text| parse_long(text?)))),
        (DataType::Utf8, DataType::Boolean) => {
            Arc::new(BooleanArray::from_unary(array.as_string::<i32>(), |text| text.eq_ignore_ascii_case("true")))
        }
        (DataType::Utf8, _) => {
            compute::cast(&Float64Array::from_iter(texts().map(|text| parse_double(text?))), &target)?
        }
        (DataType::Float32, DataType::Utf8) => Arc::new(StringArray::from_iter(
            array.as_primitive::<Float32Type>().iter().map(|value| value.map(java_text)),
        )),
        (DataType::Float64, DataType::Utf8) => Arc::new(StringArray::from_iter(
            array.as_primitive::<Float64Type>().iter().map(|value| value.map(java_text)),
        )),
        (DataType::Float32 | DataType::Float64, DataType::Int64) => {
            // Java makes 0 of NaN.
            let to_long = |value: f64| {
                truncate(value).or(value.is_nan().then_some(0)).ok_or_else(|| Error::overflow(&java_text(value)))
            };
            let doubles = compute::cast(array, &DataType::Float64)?;
            let doubles = doubles.as_primitive::<Float64Type>();
            match mark_each(doubles.values(), |value| value.abs() < 1e15).count_set_bits() == doubles.len() {
                true => Arc::new(Int64Array::new(
                    map_each(doubles.values(), truncate_small).into(),
                    doubles.nulls().cloned(),
                )),
                false => Arc::new(doubles.try_unary::<_, Int64Type, _>(to_long)?),
            }
        }
        (DataType::Int64, DataType::Float64) => Arc::new(Float64Array::new(
            map_each(array.as_primitive::<Int64Type>().values(), |value| value as f64).into(),
            array.nulls().cloned(),
        )),
        // In Druid a number is true when it is positive.
        (_, DataType::Boolean) => {
            let doubles = compute::cast(array, &DataType::Float64)?;
            Arc::new(BooleanArray::from_unary(doubles.as_primitive::<Float64Type>(), |value| value > 0.0))
        }
        _ => compute::cast(array, &target)?,
    })
}
