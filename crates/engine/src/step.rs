//! Our own steps as DataFusion operators, and the conversions at that border.

use std::fmt;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion_common::DataFusionError;
use datafusion_common::tree_node::TreeNodeRecursion;
use datafusion_execution::{SendableRecordBatchStream, TaskContext};
use datafusion_physical_expr::expressions::Column;
use datafusion_physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion_physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion_physical_plan::stream::RecordBatchStreamAdapter;
use datafusion_physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use ogham_types::{Batch, Error, ErrorKind, Result, Type};

/// A step that multiplies rows gives about this many at a time.
pub(crate) const BATCH_ROWS: usize = 8192;

pub(crate) type Operator = Arc<dyn ExecutionPlan>;
pub(crate) type Stream = BoxStream<'static, Result<Batch>>;
type Run = dyn Fn(Vec<Stream>, &Arc<TaskContext>) -> Stream + Send + Sync;

/// An operator with one partition, given as a function from the streams of its inputs to its own.
#[derive(Clone)]
pub(crate) struct Step {
    name: &'static str,
    inputs: Vec<Operator>,
    properties: Arc<PlanProperties>,
    run: Arc<Run>,
}

impl Step {
    pub fn operator(
        name: &'static str,
        types: Vec<DataType>,
        inputs: Vec<Operator>,
        run: impl Fn(Vec<Stream>, &Arc<TaskContext>) -> Stream + Send + Sync + 'static,
    ) -> Operator {
        let equivalences = EquivalenceProperties::new(schema_of(types));
        let properties = PlanProperties::new(
            equivalences,
            Partitioning::UnknownPartitioning(1),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Arc::new(Self { name, inputs, properties: Arc::new(properties), run: Arc::new(run) })
    }

    /// An operator that turns each batch into another. `apply` is cloned for each run, and may keep state.
    pub fn map(
        name: &'static str,
        types: Vec<DataType>,
        input: Operator,
        apply: impl FnMut(Batch) -> Result<Batch> + Clone + Send + Sync + 'static,
    ) -> Operator {
        Self::operator(name, types, vec![input], move |mut inputs, _| {
            let mut apply = apply.clone();
            inputs.remove(0).map(move |batch| apply(batch?)).boxed()
        })
    }

    /// An operator with no input. `open` is called when the first batch is asked for.
    pub fn source<I: Iterator<Item = Result<Batch>> + Send + 'static>(
        name: &'static str,
        types: Vec<DataType>,
        open: impl Fn(&Arc<TaskContext>) -> Result<I> + Send + Sync + 'static,
    ) -> Operator {
        let open = Arc::new(open);
        Self::operator(name, types, Vec::new(), move |_, task| {
            let (open, task) = (open.clone(), task.clone());
            futures::stream::once(async move { open(&task).map(futures::stream::iter) }).try_flatten().boxed()
        })
    }
}

impl ExecutionPlan for Step {
    fn name(&self) -> &str {
        self.name
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Operator> {
        self.inputs.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Operator>) -> Result<Operator, DataFusionError> {
        Ok(Arc::new(Self { inputs, ..Self::clone(&self) }))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion, DataFusionError>,
    ) -> Result<TreeNodeRecursion, DataFusionError> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, _: usize, task: Arc<TaskContext>) -> Result<SendableRecordBatchStream, DataFusionError> {
        let start =
            |input: &Operator| Ok(input.execute(0, task.clone())?.map_ok(to_batch).map_err(from_datafusion).boxed());
        let inputs = self.inputs.iter().map(start).collect::<Result<_, DataFusionError>>()?;
        let schema = self.schema();
        let batches = (self.run)(inputs, &task).try_filter(|batch| std::future::ready(batch.rows > 0));
        let batches = batches.map(move |batch| from_batch(batch?, &schema)).map_err(to_datafusion);
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}

impl fmt::Debug for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl DisplayAs for Step {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

pub(crate) fn schema_of(types: Vec<DataType>) -> SchemaRef {
    let fields = types.into_iter().enumerate().map(|(index, ty)| Field::new(format!("c{index}"), ty, true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

pub(crate) fn arrow_types(types: impl IntoIterator<Item = Type>) -> Vec<DataType> {
    types.into_iter().map(Type::arrow).collect()
}

pub(crate) fn column_of(operator: &Operator, index: usize) -> Arc<dyn PhysicalExpr> {
    Arc::new(Column::new(operator.schema().field(index).name(), index))
}

pub(crate) fn to_batch(batch: RecordBatch) -> Batch {
    let (_, columns, rows) = batch.into_parts();
    Batch { columns, rows }
}

pub(crate) fn from_batch(batch: Batch, schema: &SchemaRef) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new_with_options(
        schema.clone(),
        batch.columns,
        &RecordBatchOptions::new().with_row_count(Some(batch.rows)),
    )?)
}

pub(crate) fn to_datafusion(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

pub(crate) fn from_datafusion(error: DataFusionError) -> Error {
    match error.find_root() {
        DataFusionError::External(cause) if let Some(ours) = cause.downcast_ref::<Error>() => ours.clone(),
        DataFusionError::ResourcesExhausted(cause) => Error::new(
            ErrorKind::OutOfMemory,
            format!("the query needs more memory than is free; narrow it, or raise --memory-limit ({cause})"),
        ),
        DataFusionError::IoError(cause) => Error::storage("spill to disk", cause),
        other => Error::internal(other.to_string()),
    }
}

/// To sort or hash rows, they are held once as they came, once end to end, and in part as keys.
pub(crate) fn keyed_bytes(batch: &Batch) -> usize {
    3 * batch.size_bytes() + 32 * batch.rows
}
