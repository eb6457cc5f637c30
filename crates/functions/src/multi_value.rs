//! Multi-value strings in expressions.
//!
//! Expressions are built as if every string had one value. [`Expr::over_values`] then wraps them, as Druid does:
//! each test in a filter holds if it does for any value, and any other expression is mapped over the values.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, ListArray};
use arrow::buffer::OffsetBuffer;
use arrow::compute;
use arrow::datatypes::DataType;
use ogham_types::{Error, Result, Type, Value};

use crate::expr::position_or_push;
use crate::{Expr, Function, flatten};

impl Expr {
    /// Makes an expression that uses multi-value strings ready to evaluate.
    pub fn over_values(self) -> Result<Self> {
        if self.multi_value_operand().is_none() {
            return Ok(self);
        }
        self.rewrite(&mut |expr| match (expr, expr.multi_value_operand()) {
            (Self::Call { function: Function::And | Function::Or | Function::Not, .. }, _) => Ok(None),
            // Druid reads `SUM(CASE WHEN tags = 'a' THEN n END)` as a filtered sum.
            (Self::Call { function: Function::Case | Function::Cast | Function::Arithmetic(_), args, ty }, _)
                if ty.is_number() && args.iter().all(|arg| !arg.ty().is_string()) =>
            {
                Ok(None)
            }
            (_, Some(list)) => expr.for_each_value_of(list).map(Some),
            (_, None) => Ok(Some(expr.clone())),
        })
    }

    /// A test with several parts, such as a range, that one and the same value must pass.
    pub fn of_one_value(self) -> Result<Self> {
        self.multi_value_operand().map_or_else(|| Ok(self.clone()), |list| self.for_each_value_of(list))
    }

    /// A string as a multi-value one, to stand in a column with others.
    pub fn into_multi_value(self) -> Self {
        if self.ty() == Type::MultiString {
            self
        } else {
            Self::Call { function: Function::Cast, args: vec![self], ty: Type::MultiString }
        }
    }

    /// Whether this takes multi-value rows whole, and has its arguments ready.
    fn takes_whole_rows(&self) -> bool {
        match self {
            Self::Call { function: Function::Each(_), .. } => true,
            Self::Call { function: Function::Cast, args, ty } => ty.is_nested() && args[0].ty() == Type::MultiString,
            _ => false,
        }
    }

    /// The first multi-value string that is used as a single one.
    fn multi_value_operand(&self) -> Option<&Self> {
        match self {
            _ if self.takes_whole_rows() => None,
            _ => self
                .args()
                .iter()
                .find_map(|arg| if arg.ty() == Type::MultiString { Some(arg) } else { arg.multi_value_operand() }),
        }
    }

    fn for_each_value_of(&self, list: &Self) -> Result<Self> {
        let mut args = vec![list.clone()];
        let body = self.rewrite(&mut |expr| match expr {
            _ if expr == list => Ok(Some(Self::column(0, Type::String))),
            _ if expr.as_column().is_some()
                || expr.takes_whole_rows()
                || (expr.ty() == Type::MultiString && expr != self) =>
            {
                Ok(Some(Self::column(position_or_push(&mut args, expr.clone()), expr.ty())))
            }
            _ => Ok(None),
        })?;
        let ty = if self.ty().is_string() { Type::MultiString } else { self.ty() };
        // Any other multi-value string goes round inside, which makes every combination.
        Ok(Self::Call { function: Function::Each(Box::new(body.of_one_value()?)), args, ty })
    }

    /// A multi-value string as a plain one, for rows that have one value.
    pub(crate) fn only_value(self) -> Result<Self> {
        Ok(crate::nested::by_row("only_value", vec![self.into_array()?], Type::String, |row| match row[0].as_list() {
            Some([_, _, ..]) => Err(several_values()),
            values => Ok(values.and_then(<[Value]>::first).cloned().into()),
        }))
    }
}

pub(crate) fn each(body: &Expr, args: &[ArrayRef]) -> Result<ArrayRef> {
    // Once grouped by, a multi-value string has one value.
    let Some(lists) = args[0].as_list_opt::<i32>() else { return body.evaluate(args, args[0].len()) };
    let (values, owners) = flatten(lists);
    let mut columns = compute::take_arrays(&args[1..], &owners, None)?;
    columns.insert(0, values);
    combine(body.evaluate(&columns, owners.len())?, OffsetBuffer::from_lengths(lists.offsets().lengths()))
}

/// Turns a result for each value into one for each row.
pub fn combine(results: ArrayRef, offsets: OffsetBuffer<i32>) -> Result<ArrayRef> {
    let multi_value =
        |offsets, values| Ok(Arc::new(ListArray::new(Type::String.list_item(), offsets, values, None)) as ArrayRef);
    let tests = match results.data_type() {
        DataType::Boolean => results.as_boolean(),
        DataType::Utf8 => return multi_value(offsets, results),
        DataType::List(_) => {
            let inner = results.as_list::<i32>();
            let offsets = offsets.iter().map(|&start| inner.value_offsets()[start as usize]).collect();
            return multi_value(OffsetBuffer::new(offsets), inner.values().clone());
        }
        _ if results.len() == offsets.len() - 1 => return Ok(results),
        _ => return Err(several_values()),
    };
    let any = |row: &[i32]| {
        let mut values = row[0] as usize..row[1] as usize;
        let is_true = values.clone().any(|value| tests.is_valid(value) && tests.value(value));
        (is_true || values.all(|value| tests.is_valid(value))).then_some(is_true)
    };
    Ok(Arc::new(offsets.windows(2).map(any).collect::<BooleanArray>()))
}

fn several_values() -> Error {
    Error::invalid(
        "a multi-value string has several values where one is needed; pick one with MV_OFFSET, or use UNNEST(MV_TO_ARRAY(…))",
    )
}
