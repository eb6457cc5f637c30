//! Arrays and JSON documents as columns: casts to and from them, and functions that work a row at a time.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, GenericListArray, LargeListArray, OffsetSizeTrait, UInt32Array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute;
use ogham_types::{Error, Result, Type, Value};
use serde_json::Value as Json;

use crate::{Expr, Kernel, cast_array, position_or_push};

impl Expr {
    /// For `MV_LENGTH` of a column: the column.
    pub fn as_value_count(&self) -> Option<usize> {
        let Self::Call { function: crate::Function::Kernel(kernel), args, .. } = self else { return None };
        args.first()?.as_column_read().filter(|_| kernel.name == "array_length")
    }

    /// The whole of a multi-value row, or a plain value, as an array.
    pub fn into_array(self) -> Result<Self> {
        let ty = if self.ty().element().is_some() { self.ty() } else { self.ty().array_of() };
        self.cast(ty)
    }
}

/// A function of one row's values. Literals are taken once, and not made into columns.
pub(crate) fn by_row(
    name: &'static str,
    args: Vec<Expr>,
    ty: Type,
    apply: impl Fn(&[Value]) -> Result<Value> + Send + Sync + 'static,
) -> Expr {
    let literals: Vec<Value> = args.iter().map(|arg| arg.as_literal().cloned().unwrap_or(Value::Null)).collect();
    let (mut slots, mut columns): (Vec<usize>, Vec<Expr>) =
        args.into_iter().enumerate().filter(|(_, arg)| arg.as_literal().is_none()).unzip();
    if columns.is_empty() {
        // A kernel learns the number of rows from its arguments.
        (slots, columns) = (Vec::new(), vec![Expr::NULL]);
    }
    let settings = format!("{literals:?} {slots:?}");
    let run = move |columns: &[ArrayRef]| {
        let mut values = literals.clone();
        let result = |row| {
            slots.iter().zip(columns).for_each(|(&slot, column)| values[slot] = Value::from_array(column, row));
            apply(&values)
        };
        column_of(&(0..columns[0].len()).map(result).collect::<Result<Vec<_>>>()?, ty)
    };
    Kernel::new(name, run).with_settings(settings).call(columns, ty)
}

/// Builds a column from values of any types, each cast to `ty`.
pub fn column_of(values: &[Value], ty: Type) -> Result<ArrayRef> {
    let (mut types, mut sorted) = (Vec::new(), Vec::<Vec<&Value>>::new());
    let place = |value| {
        let own = Some(Value::ty(value)).filter(|own| *own != Type::Null).unwrap_or(ty);
        let kind = position_or_push(&mut types, own);
        sorted.resize_with(types.len(), Vec::new);
        sorted[kind].push(value);
        (kind, sorted[kind].len() - 1)
    };
    let places: Vec<(usize, usize)> = values.iter().map(place).collect();
    let cast = |(values, own): (Vec<&Value>, Type)| cast_array(&Value::to_array(values, own), own, ty);
    let mut arrays = sorted.into_iter().zip(types).map(cast).collect::<Result<Vec<_>>>()?;
    if arrays.len() < 2 {
        return Ok(arrays.pop().unwrap_or_else(|| Value::to_array([], ty)));
    }
    Ok(compute::interleave(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>(), &places)?)
}

/// The elements of lists, and for each the row that it is from. A null list has none.
pub fn flatten<O: OffsetSizeTrait>(lists: &GenericListArray<O>) -> (ArrayRef, UInt32Array) {
    let (offsets, rows) = (lists.value_offsets(), 0..lists.len());
    let span =
        |row: usize| if lists.is_valid(row) { offsets[row].as_usize()..offsets[row + 1].as_usize() } else { 0..0 };
    let owners = rows.clone().flat_map(|row| std::iter::repeat_n(row as u32, span(row).len()));
    let owners = UInt32Array::from(owners.collect::<Vec<_>>());
    let (first, last) = (offsets[0].as_usize(), offsets[lists.len()].as_usize());
    if owners.len() == last - first {
        return (lists.values().slice(first, last - first), owners);
    }
    let kept = UInt32Array::from_iter_values(rows.flat_map(span).map(|position| position as u32));
    (compute::take(lists.values(), &kept, None).expect("a part of an array fits as the whole does"), owners)
}

/// Gathers elements into one array for each row. `owners` ascend.
pub(crate) fn gather(values: ArrayRef, owners: &[u32], rows: usize, nulls: Option<NullBuffer>) -> ArrayRef {
    let mut lengths = vec![0; rows];
    owners.iter().for_each(|&row| lengths[row as usize] += 1);
    ogham_types::arrays(OffsetBuffer::from_lengths(lengths), values, nulls)
}

/// What `JSON_VALUE` makes of a document: null, unless it is of the kind that is asked for.
pub(crate) fn plain_value(json: &Json, to: Type) -> Value {
    match (Value::simplest(json), to.element()) {
        (_, Some(Type::Json)) if let Json::Array(items) = json => {
            Value::List(items.iter().map(Value::document).collect())
        }
        (value, Some(Type::Json)) if !value.is_null() => Value::List([Value::document(json)].into()),
        (Value::List(_), None) if to == Type::Json => Value::document(json),
        (Value::Json(_), _) | (Value::List(_), None) => Value::Null,
        (value, _) => value,
    }
}

/// One of the two types is an array or JSON, and they are held differently.
pub(crate) fn cast(array: &ArrayRef, from: Type, to: Type) -> Result<ArrayRef> {
    // Inside an array or a document, Druid holds a boolean as a long.
    let as_longs = match (from, from.element()) {
        (Type::Boolean, _) => Type::Long,
        (_, Some(Type::Boolean)) => Type::Long.array_of(),
        _ => to,
    };
    if as_longs != to && to.element() != Some(Type::Boolean) {
        return cast_array(&cast_array(array, from, as_longs)?, as_longs, to);
    }
    let rows = || (0..array.len()).map(|row| Value::from_array(array, row));
    let document = |value: Value| match value {
        Value::List(values) if from == Type::MultiString && values.len() == 1 => Value::document(&values[0].to_json()),
        other => Value::document(&other.to_json()),
    };
    let plain = |value: Value| match plain_value(&value.to_json(), to) {
        Value::Null if let (Type::String, Value::Json(text)) = (to, &value) => Value::String(text.clone()),
        plain => plain,
    };
    Ok(match (from.element(), to.element()) {
        _ if to == Type::Json => Value::to_array(&rows().map(document).collect::<Vec<_>>(), to),
        _ if from == Type::Json => column_of(&rows().map(plain).collect::<Vec<_>>(), to)?,
        (Some(from), Some(to)) => {
            let lists: &LargeListArray = array.as_list();
            let (values, owners) = flatten(lists);
            gather(cast_array(&values, from, to)?, owners.values(), lists.len(), lists.nulls().cloned())
        }
        (Some(_), None) if to == Type::MultiString => {
            let texts = cast_array(array, from, Type::String.array_of())?;
            Value::to_array(&(0..texts.len()).map(|row| Value::from_array(&texts, row)).collect::<Vec<_>>(), to)
        }
        (None, Some(element)) if from == Type::MultiString => {
            let lists = array.as_list::<i32>();
            let is_present = |row: &[i32]| row[1] - row[0] > 1 || lists.values().is_valid(row[0] as usize);
            let (nulls, (values, owners)) =
                (lists.value_offsets().windows(2).map(is_present).collect(), flatten(lists));
            gather(cast_array(&values, Type::String, element)?, owners.values(), lists.len(), Some(nulls))
        }
        (None, Some(element)) => {
            let offsets = OffsetBuffer::from_repeated_length(1, array.len());
            ogham_types::arrays(offsets, cast_array(array, from, element)?, array.nulls().cloned())
        }
        _ => return Err(Error::invalid(format!("{from} cannot be read as {to}"))),
    })
}

pub(crate) fn lengths(args: &[ArrayRef]) -> Result<ArrayRef> {
    let lists = args[0].as_list::<i64>();
    let lengths = lists.offsets().lengths().map(|length| length as i64).collect();
    Ok(Arc::new(arrow::array::Int64Array::new(lengths, lists.nulls().cloned())))
}
