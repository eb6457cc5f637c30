//! Grouping above the scan: our accumulators inside DataFusion's operator, which spills.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::compute;
use arrow::datatypes::{DataType, Field, FieldRef, Float32Type, Float64Type};
use datafusion_common::DataFusionError;
use datafusion_execution::memory_pool::MemoryConsumer;
use datafusion_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion_expr::{AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility};
use datafusion_physical_expr::aggregate::AggregateExprBuilder;
use datafusion_physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use futures::{StreamExt, TryStreamExt};
use ogham_functions::aggregate::{Accumulator, Aggregate, Groups};
use ogham_functions::{Expr, flatten};
use ogham_types::number::{from_order_key, order_key};
use ogham_types::{Batch, Result};

use crate::step::{Operator, Step, column_of, from_datafusion, to_datafusion};

type FusionResult<T> = Result<T, DataFusionError>;

pub(crate) fn aggregate(
    input: Operator,
    keys: &[Expr],
    aggregates: &[Aggregate],
    types: Vec<DataType>,
) -> Result<Operator> {
    if keys.is_empty() {
        return Ok(totals(input, aggregates.to_vec(), types));
    }
    // The keys come first, one value to a row, and then the input's own columns.
    let input_types = input.schema().fields().iter().map(|field| field.data_type().clone()).collect::<Vec<_>>();
    let keyed_types = [&types[..keys.len()], &input_types].concat();
    let own_keys = keys.to_vec();
    let keyed = Step::map("group keys", keyed_types, input, move |batch| with_keys(batch, &own_keys));

    let mut calls = Vec::new();
    for (index, aggregate) in aggregates.iter().enumerate() {
        let mut used = Vec::new();
        let aggregate = aggregate.map_exprs(|expr| expr.gather_columns(&mut used));
        // DataFusion wants an argument even for a count.
        let args =
            used.iter().map(|column| keys.len() + column).chain([0]).map(|column| column_of(&keyed, column)).collect();
        let function = AggregateUDF::new_from_impl(Function {
            aggregate,
            signature: Signature::variadic_any(Volatility::Immutable),
        });
        let call = AggregateExprBuilder::new(Arc::new(function), args)
            .schema(keyed.schema())
            .alias(format!("a{index}"))
            .build();
        calls.push(Arc::new(call.map_err(from_datafusion)?));
    }
    let group_by =
        PhysicalGroupBy::new_single((0..keys.len()).map(|key| (column_of(&keyed, key), format!("k{key}"))).collect());
    let (filters, schema) = (vec![None; calls.len()], keyed.schema());
    Ok(Arc::new(
        AggregateExec::try_new(AggregateMode::Single, group_by, calls, filters, keyed, schema)
            .map_err(from_datafusion)?,
    ))
}

fn with_keys(mut batch: Batch, keys: &[Expr]) -> Result<Batch> {
    let width = batch.columns.len();
    for key in keys {
        let mut values = key.evaluate(&batch.columns, batch.rows)?;
        if let Some((items, owners)) = values.as_list_opt::<i32>().map(flatten) {
            batch = Batch { columns: compute::take_arrays(&batch.columns, &owners, None)?, rows: owners.len() };
            values = items;
        }
        // Both zeros are one group, as are all NaNs.
        let canonical = |value: f64| from_order_key(order_key(value));
        batch.columns.push(match values.data_type() {
            DataType::Float64 => Arc::new(values.as_primitive::<Float64Type>().unary::<_, Float64Type>(canonical)),
            DataType::Float32 => {
                Arc::new(values.as_primitive::<Float32Type>().unary::<_, Float32Type>(|v| canonical(v.into()) as f32))
            }
            _ => values,
        });
    }
    batch.columns.rotate_left(width);
    Ok(batch)
}

/// With no keys there is one row, even for no input.
fn totals(input: Operator, aggregates: Vec<Aggregate>, types: Vec<DataType>) -> Operator {
    Step::operator("totals", types, vec![input], move |mut inputs, task| {
        let (mut input, aggregates) = (inputs.remove(0), aggregates.clone());
        let reservation = MemoryConsumer::new("totals").register(task.memory_pool());
        let total = async move {
            let mut accumulators: Vec<_> = aggregates.iter().map(Aggregate::accumulator).collect();
            accumulators.iter_mut().for_each(|accumulator| accumulator.resize(1));
            while let Some(Batch { columns, rows }) = input.try_next().await? {
                for (aggregate, accumulator) in aggregates.iter().zip(&mut accumulators) {
                    aggregate.update(&mut **accumulator, Groups::One { group: 0, rows }, &columns)?;
                }
                reservation
                    .try_resize(accumulators.iter().map(|accumulator| accumulator.size_bytes()).sum())
                    .map_err(from_datafusion)?;
            }
            Ok(Batch {
                columns: accumulators.iter().map(|accumulator| accumulator.finish(&[0])).collect::<Result<_>>()?,
                rows: 1,
            })
        };
        futures::stream::once(total).boxed()
    })
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Function {
    aggregate: Aggregate,
    signature: Signature,
}

impl AggregateUDFImpl for Function {
    fn name(&self) -> &str {
        "aggregate"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> FusionResult<DataType> {
        Ok(self.aggregate.ty.arrow())
    }

    fn state_fields(&self, args: StateFieldsArgs) -> FusionResult<Vec<FieldRef>> {
        let state = self.aggregate.accumulator().state(&[]).map_err(to_datafusion)?;
        Ok(vec![Arc::new(Field::new(format!("{}_state", args.name), state.data_type().clone(), true))])
    }

    fn accumulator(&self, _: AccumulatorArgs) -> FusionResult<Box<dyn datafusion_expr::Accumulator>> {
        Err(DataFusionError::Internal("an aggregate without keys does not run in DataFusion".into()))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, _: AccumulatorArgs) -> FusionResult<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(Adapter::new(&self.aggregate)))
    }
}

struct Adapter {
    aggregate: Aggregate,
    accumulator: Box<dyn Accumulator>,
    groups: u32,
}

impl Adapter {
    fn new(aggregate: &Aggregate) -> Self {
        Self { aggregate: aggregate.clone(), accumulator: aggregate.accumulator(), groups: 0 }
    }

    fn numbers(&mut self, groups: &[usize], total: usize) -> Vec<u32> {
        self.groups = total as u32;
        self.accumulator.resize(total);
        groups.iter().map(|&group| group as u32).collect()
    }

    /// Reads the first groups, and numbers the rest from 0.
    fn emit(&mut self, emit: EmitTo, read: fn(&dyn Accumulator, &[u32]) -> Result<ArrayRef>) -> Result<ArrayRef> {
        let fresh = Self::new(&self.aggregate);
        let Self { accumulator, groups, .. } = std::mem::replace(self, fresh);
        let all: Vec<u32> = (0..groups).collect();
        let (emitted, kept) = all.split_at(if let EmitTo::First(count) = emit { count } else { all.len() });
        if !kept.is_empty() {
            self.numbers(&[], kept.len());
            self.accumulator.merge(&all[..kept.len()], &accumulator.state(kept)?)?;
        }
        read(&*accumulator, emitted)
    }
}

// Our filters travel inside the aggregate, so DataFusion's own are always absent.
impl GroupsAccumulator for Adapter {
    fn update_batch(
        &mut self,
        columns: &[ArrayRef],
        groups: &[usize],
        _: Option<&BooleanArray>,
        total: usize,
    ) -> FusionResult<()> {
        let groups = self.numbers(groups, total);
        self.aggregate.update(&mut *self.accumulator, Groups::Each(&groups), columns).map_err(to_datafusion)
    }

    fn merge_batch(&mut self, state: &[ArrayRef], groups: &[usize], total: usize) -> FusionResult<()> {
        let groups = self.numbers(groups, total);
        self.accumulator.merge(&groups, &state[0]).map_err(to_datafusion)
    }

    fn evaluate(&mut self, emit: EmitTo) -> FusionResult<ArrayRef> {
        self.emit(emit, |accumulator, groups| accumulator.finish(groups)).map_err(to_datafusion)
    }

    fn state(&mut self, emit: EmitTo) -> FusionResult<Vec<ArrayRef>> {
        Ok(vec![self.emit(emit, |accumulator, groups| accumulator.state(groups)).map_err(to_datafusion)?])
    }

    fn convert_to_state(&self, columns: &[ArrayRef], _: Option<&BooleanArray>) -> FusionResult<Vec<ArrayRef>> {
        let (mut each_row, rows) = (Self::new(&self.aggregate), columns[0].len());
        each_row.update_batch(columns, &(0..rows).collect::<Vec<_>>(), None, rows)?;
        each_row.state(EmitTo::All)
    }

    fn size(&self) -> usize {
        self.accumulator.size_bytes()
    }
}
