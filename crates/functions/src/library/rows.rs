//! Kernels that work row by row, and the limits on the text that they build.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringBuilder, UInt64Array, new_empty_array};
use arrow::compute::{interleave, take_arrays};
use arrow::datatypes::Int64Type;
use ogham_types::{Error, Result, Type, Value};

use super::Args;
use crate::{Expr, Function, Kernel};

/// The most that one call may add to a string. More is refused before it is built.
const MAX_GROWTH_BYTES: usize = 1 << 20;
/// The most text that a function may build for one batch of rows. More is refused.
const MAX_BATCH_BYTES: usize = 1 << 28;
/// A literal is copied for each row with no check of the batch's size, so longer results stay calls.
const MAX_FOLDED_BYTES: usize = 1 << 14;

/// The arguments of one call. Each is `None` where it is null.
#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    columns: &'a [ArrayRef],
    index: usize,
}

impl<'a> Row<'a> {
    pub(super) fn text(self, argument: usize) -> Option<&'a str> {
        let column = self.columns[argument].as_string::<i32>();
        column.is_valid(self.index).then(|| column.value(self.index))
    }

    pub(super) fn long(self, argument: usize) -> Option<i64> {
        let column = self.columns[argument].as_primitive::<Int64Type>();
        column.is_valid(self.index).then(|| column.value(self.index))
    }

    pub(super) fn values(self) -> impl Iterator<Item = Value> {
        self.columns.iter().map(move |column| Value::from_array(column, self.index))
    }
}

fn rows(columns: &[ArrayRef]) -> impl Iterator<Item = Row<'_>> {
    (0..columns[0].len()).map(move |index| Row { columns, index })
}

/// A kernel that is null where `apply` gives `None`. `A` is the Arrow array of the result.
pub(super) fn row_kernel<A, T>(
    name: &'static str,
    apply: impl Fn(Row) -> Option<Result<T>> + Send + Sync + 'static,
) -> Kernel
where
    A: FromIterator<Option<T>> + Array + 'static,
{
    Kernel::new(name, move |columns| {
        Ok(Arc::new(rows(columns).map(|row| apply(row).transpose()).collect::<Result<A>>()?))
    })
}

/// A call that builds a string for each row. Whatever `build` has compiled in must also be among the operands.
pub(super) fn build_text(
    name: &'static str,
    operands: Vec<Expr>,
    build: impl Fn(Row) -> Option<Result<String>> + Send + Sync + 'static,
) -> Expr {
    let kernel = Kernel::new(name, move |columns| {
        let mut texts = StringBuilder::new();
        for row in rows(columns) {
            let text = build(row).transpose().map_err(|error| error.within(name.to_ascii_uppercase()))?;
            if texts.values_slice().len() + text.as_ref().map_or(0, String::len) > MAX_BATCH_BYTES {
                let message = format!("the results for one batch of rows pass the limit of {MAX_BATCH_BYTES} bytes");
                return Err(Error::limit(message).within(name.to_ascii_uppercase()));
            }
            texts.append_option(text);
        }
        Ok(Arc::new(texts.finish()))
    });
    let call = kernel.clone().call(operands.clone(), Type::String);
    if call.as_literal().and_then(Value::as_str).is_some_and(|text| text.len() > MAX_FOLDED_BYTES) {
        return Expr::Call { function: Function::Kernel(kernel), args: operands, ty: Type::String };
    }
    call
}

pub(super) fn check_growth(added_bytes: usize) -> Result<()> {
    if added_bytes > MAX_GROWTH_BYTES {
        return Err(Error::limit(format!("the text would grow by more than the limit of {MAX_GROWTH_BYTES} bytes")));
    }
    Ok(())
}

impl Args<'_> {
    /// The first arguments, as these types.
    pub(super) fn of_types(&self, types: &[Type]) -> Result<Vec<Expr>> {
        types.iter().enumerate().map(|(index, &ty)| self.of_type(index, ty)).collect()
    }

    /// Lets the arguments at `settings`, which `bind` needs as literals, differ from row to row: each batch is then
    /// bound once for each combination that it holds. The result is null where the first setting is.
    pub(super) fn with_varying(
        &self,
        name: &'static str,
        settings: &'static [usize],
        ty: Type,
        bind: fn(&Args) -> Result<Expr>,
    ) -> Result<Expr> {
        if self.args[settings[0]].as_literal().is_some_and(Value::is_null) {
            return Ok(Expr::null(ty));
        }
        if settings.iter().filter_map(|&index| self.args.get(index)).all(|arg| arg.as_literal().is_some()) {
            return bind(self);
        }
        let types: Vec<Type> = self.args.iter().map(|arg| arg.ty().single()).collect();
        let environment = self.environment.clone();
        let kernel = Kernel::new(name, move |columns| {
            let (mut results, mut places) = (Vec::new(), vec![(0, 0); columns[0].len()]);
            for members in group_rows(columns, settings) {
                let argument = |(index, &ty): (usize, &Type)| {
                    if settings.contains(&index) {
                        Expr::Literal { value: Value::from_array(&columns[index], members[0]), ty }
                    } else {
                        Expr::column(index, ty)
                    }
                };
                let args = Args { args: types.iter().enumerate().map(argument).collect(), environment: &environment };
                let indices = UInt64Array::from_iter_values(members.iter().map(|&row| row as u64));
                for (place, &row) in members.iter().enumerate() {
                    places[row] = (results.len(), place);
                }
                let bound = args.with_varying(name, settings, ty, bind)?;
                results.push(bound.evaluate(&take_arrays(columns, &indices, None)?, members.len())?);
            }
            let results: Vec<&dyn Array> = results.iter().map(|result| result.as_ref()).collect();
            Ok(if results.is_empty() { new_empty_array(&ty.arrow()) } else { interleave(&results, &places)? })
        });
        Ok(kernel.with_settings(format!("varying {:?}", self.environment.zone)).call(self.args.clone(), ty))
    }
}

/// The rows that agree in the `keys` columns, in order of first appearance. Keys past the last column are skipped.
fn group_rows(columns: &[ArrayRef], keys: &[usize]) -> Vec<Vec<usize>> {
    let mut numbers: HashMap<Vec<Value>, usize> = HashMap::new();
    let mut groups: Vec<Vec<usize>> = Vec::new();
    for row in 0..columns[0].len() {
        let key = keys.iter().filter_map(|&key| Some(Value::from_array(columns.get(key)?, row))).collect();
        let number = *numbers.entry(key).or_insert_with(|| {
            groups.push(Vec::new());
            groups.len() - 1
        });
        groups[number].push(row);
    }
    groups
}
