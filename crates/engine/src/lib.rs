//! Runs plans. What lies directly over a datasource becomes one fused scan; DataFusion's operators sort and group
//! what lies above, and spill when the memory pool refuses.
//!
//! Plans go straight to physical operators: DataFusion's optimizer and planner alone would cost more than a whole
//! dashboard query may.

mod facts;
mod fusing;
mod grouping;
mod joining;
mod lower;
mod saved;
mod small_joins;
mod sorting;
mod source;
mod spill;
mod step;
mod system;
mod windowing;

use std::cell::Cell;
use std::sync::Arc;

use datafusion_execution::TaskContext;
use datafusion_execution::config::SessionConfig;
use datafusion_execution::memory_pool::GreedyMemoryPool;
use datafusion_execution::runtime_env::RuntimeEnvBuilder;
use futures::StreamExt;
use ogham_plan::{Batches, Datasource, ExternalTables, Plan, QueryContext, Relation, SegmentFacts, Session, Work};
use ogham_scan::{SharedIdCache, Workers};
use ogham_storage::{Store, Timelines};
use ogham_types::time::Interval;
use ogham_types::{Cancel, Error, ErrorKind, Result};
use tokio::runtime::Handle;

use crate::lower::{Fusion, Lowering};
pub use crate::saved::SavedRows;
use crate::source::Snapshot;
use crate::step::{from_datafusion, to_batch};

/// Gives the summary of each supervisor, with its `spec`.
pub type ListSupervisors = Box<dyn Fn() -> Vec<serde_json::Value> + Send + Sync>;

pub struct Engine {
    store: Arc<Store>,
    task: Arc<TaskContext>,
    memory_bytes: usize,
    workers: Workers,
    shared_ids: Arc<SharedIdCache>,
    runtime: Handle,
    supervisors: ListSupervisors,
}

/// One query's view: every datasource as it was when the query arrived.
pub struct QuerySession {
    engine: Arc<Engine>,
    timelines: Timelines,
    externals: Arc<dyn ExternalTables>,
    context: QueryContext,
    cancel: Cancel,
    work: Cell<Work>,
    admit: Admit,
}

/// Told before each plan runs of all the work so far. It may wait for the query's turn.
pub type Admit = Box<dyn Fn(Work) -> Result<()>>;

impl Engine {
    /// Called within the runtime on which DataFusion may read and write its spill files.
    pub fn new(
        store: Arc<Store>,
        memory_bytes: usize,
        cores: usize,
        supervisors: ListSupervisors,
    ) -> Result<Arc<Self>> {
        let environment = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(GreedyMemoryPool::new(memory_bytes)))
            .with_temp_file_path(store.scratch_folder())
            .with_max_temp_directory_size(u64::MAX);
        let config = SessionConfig::new().with_sort_spill_reservation_bytes((memory_bytes / 16).min(10 << 20));
        let task = TaskContext::default()
            .with_session_config(config)
            .with_runtime(environment.build_arc().map_err(from_datafusion)?);
        Ok(Arc::new(Self {
            task: Arc::new(task),
            memory_bytes,
            workers: Workers::new(cores)?,
            shared_ids: Arc::new(SharedIdCache::new(store.cache_budget().clone())),
            runtime: Handle::current(),
            store,
            supervisors,
        }))
    }

    /// The memory that running queries hold.
    pub fn reserved_bytes(&self) -> usize {
        self.task.memory_pool().reserved()
    }

    pub fn is_memory_short(&self) -> bool {
        self.reserved_bytes() > self.memory_bytes / 4
    }

    /// The session blocks while it runs plans, so it belongs on a thread of its own.
    pub fn session(
        self: &Arc<Self>,
        context: &QueryContext,
        timelines: Timelines,
        externals: Arc<dyn ExternalTables>,
        cancel: Cancel,
        admit: Admit,
    ) -> QuerySession {
        QuerySession {
            engine: self.clone(),
            timelines,
            externals,
            context: context.clone(),
            cancel,
            work: Cell::default(),
            admit,
        }
    }
}

impl QuerySession {
    fn run_fused(&self, plan: &Plan) -> Result<Batches> {
        let mut batches = self.start(plan, Fusion::Full)?;
        // The fused scan keeps its groups in memory. If they do not fit, the grouping that spills takes over.
        if matches!(batches.peek(), Some(Err(Error { kind: ErrorKind::OutOfMemory, .. }))) {
            drop(batches);
            batches = self.start(plan, Fusion::RowsOnly)?;
        }
        Ok(Box::new(batches))
    }

    fn start(&self, plan: &Plan, fusion: Fusion) -> Result<std::iter::Peekable<Batches>> {
        let operator =
            Lowering { engine: &self.engine, cancel: &self.cancel, context: &self.context, fusion, work: &self.work }
                .lower(plan)?;
        (self.admit)(self.work.get())?;
        let (runtime, cancel) = (self.engine.runtime.clone(), self.cancel.clone());
        let _within = self.engine.runtime.enter();
        let mut stream = operator.execute(0, self.engine.task.clone()).map_err(from_datafusion)?;
        let batches = std::iter::from_fn(move || {
            let batch = runtime.block_on(stream.next())?;
            Some(cancel.check().and(batch.map(to_batch).map_err(from_datafusion)))
        });
        Ok((Box::new(batches) as Batches).peekable())
    }
}

impl Session for QuerySession {
    fn datasource(&self, name: &str) -> Option<Arc<dyn Datasource>> {
        let timeline = self.timelines.get(name).filter(|timeline| !timeline.segments.is_empty())?;
        Some(Arc::new(Snapshot(timeline.clone())))
    }

    fn system_table(&self, schema: &str, name: &str) -> Result<Option<Relation>> {
        system::table(self, schema, name)
    }

    fn table_names(&self, schema: &str) -> Vec<String> {
        if schema == "lookup" {
            return self.context.environment.lookups.names();
        }
        if schema != "druid" {
            return system::table_names(schema);
        }
        self.timelines
            .values()
            .filter(|timeline| !timeline.segments.is_empty())
            .map(|timeline| timeline.datasource.clone())
            .collect()
    }

    fn segments(&self, datasource: &str, intervals: &[Interval]) -> Result<Vec<SegmentFacts>> {
        let all = self
            .timelines
            .get(datasource)
            .into_iter()
            .flat_map(|timeline| &timeline.segments)
            .map(|record| &record.description);
        let describe = |description| {
            self.cancel.check()?;
            facts::of_segment(datasource, description, &*self.engine.store.segment(datasource, description)?)
        };
        all.filter(|description| description.interval.within(intervals).next().is_some()).map(describe).collect()
    }

    fn external_tables(&self) -> Arc<dyn ExternalTables> {
        self.externals.clone()
    }

    fn write_each(&self, tasks: usize, write: &(dyn Fn(usize) -> Vec<u8> + Sync)) -> Result<Vec<Vec<u8>>> {
        self.engine.workers.map(tasks, true, |task| Ok(write(task)))
    }

    fn work(&self) -> Work {
        self.work.get()
    }

    fn run(&self, plan: &Plan) -> Result<Batches> {
        if !self.context.uses_pushdown {
            return Ok(Box::new(self.start(plan, Fusion::None)?));
        }
        let inlined =
            plan.has_joins().then(|| plan.clone().replace_joins(&|join| self.inline_if_small(join))).transpose()?;
        self.run_fused(inlined.as_ref().unwrap_or(plan))
    }
}
