//! A stable sort. Rows that fit in memory are sorted at once. Others go to DataFusion's operator, which spills, or keeps
//! only the top rows.

use std::sync::{Arc, Mutex};

use arrow::array::{Int64Array, UInt32Array};
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};
use datafusion_execution::memory_pool::MemoryConsumer;
use datafusion_physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion_physical_plan::sorts::sort::SortExec;
use futures::{StreamExt, TryStreamExt};
use ogham_functions::comparable;
use ogham_plan::SortKey;
use ogham_types::{Batch, Error, Result, Type, sorted_order};

use crate::step::{BATCH_ROWS, Operator, Step, Stream, column_of, from_datafusion, keyed_bytes, to_batch};

/// Keeping the top rows cannot spill, and is slower than sorting when they are many.
const MAX_TOP_ROWS: usize = 50_000;

/// With a small limit, keeping only the top rows is quicker past this many.
const MANY_ROWS: usize = 8192;

/// Only the first `count` rows are needed. No more than `max_bytes` are held without spilling.
pub(crate) fn sort(
    input: Operator,
    keys: &[SortKey],
    count: Option<usize>,
    types: Vec<DataType>,
    max_bytes: usize,
) -> Operator {
    let max_rows = count.filter(|&count| count <= MAX_TOP_ROWS).map_or(usize::MAX, |count| MANY_ROWS + 4 * count);
    let keys = Arc::<[SortKey]>::from(keys);
    Step::operator("sort", types.clone(), vec![input], move |mut inputs, task| {
        let (mut input, keys, types, task) = (inputs.remove(0), keys.clone(), types.clone(), task.clone());
        let sorted = async move {
            let (reservation, mut batches, mut rows) =
                (MemoryConsumer::new("sort").register(task.memory_pool()), Vec::new(), 0);
            while let Some(batch) = input.try_next().await? {
                let bytes = keyed_bytes(&batch);
                rows += batch.rows;
                batches.push(batch);
                if rows > max_rows || reservation.size() + bytes > max_bytes || reservation.try_grow(bytes).is_err() {
                    let all = Mutex::new(Some(futures::stream::iter(batches).map(Ok).chain(input).boxed()));
                    let all = Step::operator("rows", types.clone(), Vec::new(), move |_, _| {
                        all.lock().ok().and_then(|mut all| all.take()).expect("it runs once")
                    });
                    let sorted = spilling_sort(all, &keys, count, types).execute(0, task).map_err(from_datafusion)?;
                    return Ok(sorted.map_ok(to_batch).map_err(from_datafusion).boxed());
                }
            }
            let all = Batch::concat(&batches, &types)?;
            let order = order_of(&all, &keys)?.slice(0, count.unwrap_or(rows).min(rows));
            let batches = (0..order.len()).step_by(BATCH_ROWS).map(move |start| {
                let _held = &reservation;
                all.take(&order.slice(start, BATCH_ROWS.min(order.len() - start)))
            });
            Ok::<Stream, Error>(futures::stream::iter(batches).boxed())
        };
        futures::stream::once(sorted).try_flatten().boxed()
    })
}

fn options(key: &SortKey) -> SortOptions {
    SortOptions { descending: key.is_descending, nulls_first: key.has_nulls_first }
}

fn order_of(batch: &Batch, keys: &[SortKey]) -> Result<UInt32Array> {
    let columns = keys
        .iter()
        .map(|key| Ok(comparable(&key.expr.evaluate(&batch.columns, batch.rows)?)))
        .collect::<Result<Vec<_>>>()?;
    let fields = keys
        .iter()
        .zip(&columns)
        .map(|(key, column)| SortField::new_with_options(column.data_type().clone(), options(key)));
    let rows = RowConverter::new(fields.collect())?.convert_columns(&columns)?;
    Ok(sorted_order(batch.rows, |row| rows.row(row as usize).data()).into())
}

fn spilling_sort(input: Operator, keys: &[SortKey], count: Option<usize>, types: Vec<DataType>) -> Operator {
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
        order.push((column, options(key)));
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
    Step::map("sorted", types, Arc::new(sorted), move |mut batch| {
        batch.columns.truncate(width);
        Ok(batch)
    })
}
