//! Window functions over sorted rows. A partition is held in memory whole, and charged to the pool.

use arrow::array::ArrayRef;
use arrow::compute;
use arrow::datatypes::DataType;
use datafusion_execution::memory_pool::{MemoryConsumer, MemoryReservation};
use futures::{StreamExt, TryStreamExt};
use ogham_functions::window::Layout;
use ogham_functions::{Expr, comparable};
use ogham_plan::Window;
use ogham_types::{Batch, Cancel, Result};

use crate::step::{Operator, Step, Stream, from_datafusion};

/// For a row's frame, its place in the tree of partial results, and its result.
const WORKING_BYTES_PER_ROW: usize = 96;

struct Partitions {
    input: Stream,
    window: Window,
    input_types: Vec<DataType>,
    /// Rows of a partition that may go on.
    held: Vec<Batch>,
    reservation: MemoryReservation,
    cancel: Cancel,
}

pub(crate) fn window(input: Operator, window: &Window, types: Vec<DataType>, cancel: &Cancel) -> Operator {
    let (window, cancel) = (window.clone(), cancel.clone());
    let input_types = types[..types.len() - window.functions.len()].to_vec();
    Step::operator("window", types, vec![input], move |mut inputs, task| {
        let partitions = Partitions {
            input: inputs.remove(0).fuse().boxed(),
            window: window.clone(),
            input_types: input_types.clone(),
            held: Vec::new(),
            reservation: MemoryConsumer::new("window").register(task.memory_pool()),
            cancel: cancel.clone(),
        };
        futures::stream::try_unfold(partitions, async |mut state| Ok(state.next().await?.map(|batch| (batch, state))))
            .boxed()
    })
}

impl Partitions {
    async fn next(&mut self) -> Result<Option<Batch>> {
        let mut rest = None;
        while rest.is_none()
            && let Some(batch) = self.input.try_next().await?
        {
            self.reservation
                .try_grow(2 * batch.size_bytes() + WORKING_BYTES_PER_ROW * batch.rows)
                .map_err(from_datafusion)?;
            let starts = run_starts(&self.window.partition, &batch)?;
            let last_start = starts[starts.len() - 2];
            rest = (last_start > 0).then(|| batch.slice(last_start..batch.rows));
            self.held.push(if rest.is_some() { batch.slice(0..last_start) } else { batch });
        }
        let mut batch = Batch::concat(&std::mem::replace(&mut self.held, Vec::from_iter(rest)), &self.input_types)?;
        if batch.rows == 0 {
            return Ok(None);
        }
        let Window { partition, order, functions } = &self.window;
        let keys: Vec<Expr> = partition.iter().chain(order.iter().map(|key| &key.expr)).cloned().collect();
        let peer_starts = run_starts(&keys, &batch)?;
        let run_at = |row: usize| peer_starts.partition_point(|&start| start < row);
        let partitions =
            run_starts(partition, &batch)?.windows(2).map(|rows| run_at(rows[0])..run_at(rows[1])).collect();
        let key = order.first().map(|key| key.expr.evaluate(&batch.columns, batch.rows)).transpose()?;
        let layout = Layout { peer_starts, partitions, key };
        for function in functions {
            batch.columns.push(function.evaluate(&batch.columns, &layout, &self.cancel)?);
        }
        self.reservation.free();
        Ok(Some(batch))
    }
}

/// Where each run of rows with equal keys starts, and where the last ends.
fn run_starts(keys: &[Expr], batch: &Batch) -> Result<Vec<usize>> {
    if keys.is_empty() {
        return Ok(vec![0, batch.rows]);
    }
    let column = |key: &Expr| Ok(comparable(&key.evaluate(&batch.columns, batch.rows)?));
    let runs = compute::partition(&keys.iter().map(column).collect::<Result<Vec<ArrayRef>>>()?)?.ranges();
    Ok(runs.into_iter().map(|run| run.start).chain([batch.rows]).collect())
}
