//! Evaluating an expression over columns, with SQL's three-valued logic.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{self, and_kleene, or_kleene};
use ogham_types::{Result, Value};

use crate::choose::choose;
use crate::{Expr, Function, cast_array, multi_value};

/// One side of an operator: a column, or one value that stands for every row.
pub(crate) struct Operand {
    pub array: ArrayRef,
    pub is_scalar: bool,
}

/// The rows at which a boolean column is true, as opposed to false or null.
pub fn true_rows(array: &dyn Array) -> BooleanBuffer {
    let values = array.as_boolean().values();
    array.nulls().map_or_else(|| values.clone(), |nulls| values & nulls.inner())
}

impl Expr {
    pub fn evaluate(&self, columns: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let (function, args, ty) = match self {
            Self::Column { index, .. } => return Ok(columns[*index].clone()),
            Self::Literal { value, ty } => return Ok(value.repeat(*ty, rows)),
            Self::Call { function, args, ty } => (function, args, *ty),
        };
        let array = |index: usize| args[index].evaluate(columns, rows);
        let arrays = || (0..args.len()).map(array).collect::<Result<Vec<_>>>();
        let operands = || -> Result<_> {
            let left = args[0].operand(columns, rows)?;
            let right = if left.is_scalar {
                Operand { array: array(1)?, is_scalar: false }
            } else {
                args[1].operand(columns, rows)?
            };
            Ok((left, right))
        };
        match function {
            Function::And | Function::Or => connect(*function == Function::And, args, columns, rows),
            Function::Not => Ok(Arc::new(compute::not(array(0)?.as_boolean())?)),
            Function::IsNull => Ok(Arc::new(compute::is_null(&array(0)?)?)),
            Function::Case => case(args, columns, rows),
            Function::Cast => cast_array(&array(0)?, args[0].ty(), ty),
            Function::Compare(comparison) => operands().and_then(|(left, right)| comparison.apply(&left, &right)),
            Function::Arithmetic(operator) => operands().and_then(|(left, right)| operator.apply(&left, &right, rows)),
            Function::In(set) => Ok(set.contains_each(&array(0)?)),
            Function::Each(body) => multi_value::each(body, &arrays()?),
            Function::Kernel(kernel) => (kernel.run)(&arrays()?),
        }
    }

    fn operand(&self, columns: &[ArrayRef], rows: usize) -> Result<Operand> {
        let is_scalar = self.as_literal().is_some_and(|value| *value != Value::Null);
        Ok(Operand { array: self.evaluate(columns, if is_scalar { 1 } else { rows })?, is_scalar })
    }

    /// Evaluates for the sake of `needed` rows alone, so that `x <> 0` can guard `1 / x`. Doing all the rows is
    /// quicker, so that comes first.
    pub fn evaluate_where(&self, needed: &BooleanBuffer, columns: &[ArrayRef]) -> Result<ArrayRef> {
        self.evaluate(columns, needed.len()).or_else(|_| {
            let (mut used, count) = (Vec::new(), needed.count_set_bits());
            if count == 0 {
                return Ok(new_null_array(&self.ty().arrow(), needed.len()));
            }
            let expr = self.gather_columns(&mut used);
            let mask = BooleanArray::new(needed.clone(), None);
            let columns =
                used.iter().map(|&index| compute::filter(&columns[index], &mask)).collect::<Result<Vec<_>, _>>()?;
            let positions = needed.iter().scan(0, |next, is_needed| {
                *next += u32::from(is_needed);
                Some(is_needed.then(|| *next - 1))
            });
            Ok(compute::take(&expr.evaluate(&columns, count)?, &arrow::array::UInt32Array::from_iter(positions), None)?)
        })
    }
}

fn connect(is_and: bool, args: &[Expr], columns: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
    let mut result = args[0].evaluate(columns, rows)?.as_boolean().clone();
    for arg in &args[1..] {
        let decided = if is_and { true_rows(&compute::not(&result)?) } else { true_rows(&result) };
        let next = arg.evaluate_where(&!&decided, columns)?;
        result = if is_and { and_kleene(&result, next.as_boolean())? } else { or_kleene(&result, next.as_boolean())? };
    }
    Ok(Arc::new(result))
}

fn case(args: &[Expr], columns: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
    let (mut open, mut branches) = (BooleanBuffer::new_set(rows), Vec::new());
    for branch in args.chunks(2) {
        let (taken, result) = match branch {
            [condition, result] => (&true_rows(&condition.evaluate_where(&open, columns)?) & &open, result),
            _ => (open.clone(), &branch[0]),
        };
        let is_scalar = result.as_literal().is_some();
        let array = if is_scalar { result.evaluate(&[], 1)? } else { result.evaluate_where(&taken, columns)? };
        open = &open ^ &taken;
        branches.push((taken, Operand { array, is_scalar }));
    }
    choose(&branches, rows)
}
