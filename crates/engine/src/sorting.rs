//! A stable sort on DataFusion's operator, which spills, or keeps only the top rows.

use std::sync::Arc;

use arrow::array::Int64Array;
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use datafusion_physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion_physical_plan::sorts::sort::SortExec;
use ogham_functions::comparable;
use ogham_plan::SortKey;
use ogham_types::{Result, Type};

use crate::step::{Operator, Step, column_of};

/// Keeping the top rows cannot spill, and is slower than sorting when they are many.
const MAX_TOP_ROWS: usize = 50_000;

/// Only the first `count` rows are needed.
pub(crate) fn sort(input: Operator, keys: &[SortKey], count: Option<usize>, types: Vec<DataType>) -> Result<Operator> {
    // Floats sort by their order keys, and ties by row number. Both are added as columns, and dropped after.
    let (width, mut widened, mut added) = (types.len(), types.clone(), Vec::new());
    let mut order = Vec::new();
    for key in keys {
        let column =
            key.expr.as_column().filter(|_| !matches!(key.expr.ty(), Type::Float | Type::Double)).unwrap_or_else(
                || {
                    widened.push(if key.expr.ty().is_number() { DataType::Int64 } else { key.expr.ty().arrow() });
                    added.push(key.expr.clone());
                    widened.len() - 1
                },
            );
        order.push((column, SortOptions { descending: key.is_descending, nulls_first: key.has_nulls_first }));
    }
    order.push((widened.len(), SortOptions::default()));
    widened.push(DataType::Int64);

    let mut next_row = 0;
    let keyed = Step::map("sort keys", widened, input, move |mut batch| {
        for expr in &added {
            batch.columns.push(comparable(&expr.evaluate(&batch.columns, batch.rows)?));
        }
        batch.columns.push(Arc::new(Int64Array::from_iter_values(next_row..next_row + batch.rows as i64)));
        next_row += batch.rows as i64;
        Ok(batch)
    });
    let order = order.into_iter().map(|(column, options)| PhysicalSortExpr::new(column_of(&keyed, column), options));
    let order = LexOrdering::new(order).expect("the row number is a key");
    let sorted = SortExec::new(order, keyed).with_fetch(count.filter(|&count| count <= MAX_TOP_ROWS));
    Ok(Step::map("sorted", types, Arc::new(sorted), move |mut batch| {
        batch.columns.truncate(width);
        Ok(batch)
    }))
}
