//! The logical plan that SQL and native queries both become, and what they share on the way in and out.

mod context;
mod describe;
mod distinct;
mod external;
mod facts;
mod join;
mod output;
mod plan;
mod prune;

use std::any::Any;
use std::sync::Arc;

use ogham_types::time::Interval;
use ogham_types::{Batch, Column, LookupTable, Result, Type};

pub use context::QueryContext;
pub use external::{ExternalRows, ExternalTables, Insert, SentBatches};
pub use facts::{ColumnFacts, SegmentFacts};
pub use join::{Join, JoinKey, JoinKind};
pub use output::Output;
pub use plan::{Plan, SortKey, TableScan, Window};

/// A datasource as of one commit.
pub trait Datasource: Any + Send + Sync {
    fn name(&self) -> &str;
    /// `__time` first.
    fn columns(&self) -> &[Column];
    /// The columns that some segment stores as a metric.
    fn metrics(&self) -> &[String];
    /// For each visible stretch of each segment: its time chunk, and the times from its first row to its last.
    fn spans(&self) -> Vec<(Interval, Interval)>;
    /// Each segment as a datasource of its own, with its id and its time chunk. Computed rows have none.
    fn segments(&self) -> Vec<(String, Interval, Arc<dyn Datasource>)> {
        Vec::new()
    }
}

/// A plan with names for its columns.
#[derive(Clone)]
pub struct Relation {
    pub plan: Plan,
    pub names: Vec<String>,
}

pub type Batches = Box<dyn Iterator<Item = Result<Batch>>>;

/// What a front end needs of the server, for one query. Each datasource stays as it was when first looked up.
pub trait Session {
    fn datasource(&self, name: &str) -> Option<Arc<dyn Datasource>>;
    /// A table of `lookup`, `sys` or `INFORMATION_SCHEMA`.
    fn system_table(&self, schema: &str, name: &str) -> Result<Option<Relation>>;
    fn table_names(&self, schema: &str) -> Vec<String>;
    /// The segments whose time chunks the intervals touch, in order of time.
    fn segments(&self, datasource: &str, intervals: &[Interval]) -> Result<Vec<SegmentFacts>>;
    fn external_tables(&self) -> Arc<dyn ExternalTables>;
    fn run(&self, plan: &Plan) -> Result<Batches>;
    /// Runs `write` for each task on the cores that are idle, and returns the texts in order.
    fn write_each(&self, tasks: usize, write: &(dyn Fn(usize) -> Vec<u8> + Sync)) -> Result<Vec<Vec<u8>>>;
    /// Of all the plans that have been run.
    fn work(&self) -> Work;
}

/// What scans were given to read, after pruning by time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    pub segments_read: usize,
    pub segments_pruned: usize,
    pub rows: usize,
}

impl Relation {
    pub fn of_datasource(datasource: Arc<dyn Datasource>) -> Self {
        Self {
            names: datasource.columns().iter().map(|column| column.name.clone()).collect(),
            plan: Plan::scan(datasource),
        }
    }

    /// A lookup as a table of `k` and `v`.
    pub fn of_lookup(table: &LookupTable) -> Self {
        let rows = table.iter().map(|(key, value)| vec![(**key).into(), (**value).into()]).collect();
        Self { names: vec!["k".into(), "v".into()], plan: Plan::values(vec![Type::String; 2], rows) }
    }

    pub fn columns(&self) -> Vec<Column> {
        self.names.iter().zip(self.plan.types()).map(|(name, ty)| Column::new(name, ty)).collect()
    }
}
