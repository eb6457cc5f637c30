//! A task whose rows come from a query: `INSERT` and `REPLACE`.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, AsArray};
use arrow::datatypes::Int64Type;
use ogham_plan::Insert;
use ogham_segment::ColumnData;
use ogham_storage::Timelines;
use ogham_types::json::Node;
use ogham_types::time::{Interval, iso_text};
use ogham_types::{Batch, Cancel, Column, Error, Result, TIME_COLUMN};
use serde_json::json;

use crate::Externals;
use crate::build::Shape;
use crate::convert::{Converted, place};
use crate::ledger::Ledger;
use crate::partition::Partitioning;
use crate::piece::{Piece, Table};
use crate::schema::{DataSchema, check_sorted_by_time};
use crate::spec::{Mode, Rows, TaskSpec};
use crate::timestamp::STORABLE;

const DEFAULT_ROWS_PER_SEGMENT: usize = 3_000_000;

/// What a query sees of the server when its turn has come.
pub struct View {
    pub timelines: Timelines,
    pub externals: Arc<Externals>,
    pub cancel: Cancel,
}

/// Plans a query afresh and runs it. It hands over batches of the columns that it had when it was submitted.
pub type RunQuery = dyn Fn(View, &mut dyn FnMut(Batch) -> Result<()>) -> Result<()> + Send + Sync;

#[derive(Clone)]
pub(crate) struct Query {
    /// `__time` first.
    columns: Vec<Column>,
    pub context: serde_json::Value,
    pub run: Arc<RunQuery>,
}

impl TaskSpec {
    pub fn of_insert(insert: &Insert, context: &Node, run: Arc<RunQuery>) -> Result<Self> {
        let json = json!({"dataSource": insert.datasource, "granularitySpec": {"segmentGranularity": insert.granularity, "rollup": false}});
        let mut schema = DataSchema::from_json(&Node::root(&json), &Node::root(&json!({})), &mut Vec::new())?;
        schema.intervals = insert.overwrite.as_ref().map(|test| overwritten(test, &schema)).transpose()?;
        context.refuse(&["segmentSortOrder"])?;
        check_sorted_by_time(context)?;
        let columns = insert.relation.columns();
        let rows = context.optional("rowsPerSegment", Node::positive)?.unwrap_or(DEFAULT_ROWS_PER_SEGMENT);
        let dimensions: Vec<String> =
            columns[1..=insert.clustered_count].iter().map(|column| column.name.clone()).collect();
        Ok(Self {
            id: Some(format!("query-{}", uuid::Uuid::new_v4())),
            kind: "query_controller".into(),
            partitioning: if dimensions.is_empty() {
                Partitioning::Dynamic { rows }
            } else {
                Partitioning::Range { rows, dimensions }
            },
            mode: if schema.intervals.is_some() { Mode::ReplaceIntervals } else { Mode::Append },
            schema,
            rows: Rows::Query(Query { columns, context: context.json.clone(), run }),
            max_bad_rows: usize::MAX,
            saved_problems: 100,
            may_store_nothing: !context.flag("failOnEmptyInsert")?,
            stores_empty_columns: true,
            warnings: Vec::new(),
        })
    }
}

fn overwritten(test: &ogham_functions::Expr, schema: &DataSchema) -> Result<Vec<Interval>> {
    let (intervals, rest) = ogham_scan::split_time_filter(test, 0, Interval::ETERNITY)?;
    if rest != ogham_functions::Expr::TRUE || intervals.is_empty() {
        return Err(Error::invalid("OVERWRITE WHERE must compare __time with timestamps, and leave some time"));
    }
    let granularity = &schema.segment_granularity;
    let mut edges = intervals.iter().flat_map(|interval| [interval.start, interval.end]);
    match edges.find(|&edge| STORABLE.contains(&edge) && granularity.bucket(edge).start != edge) {
        None => Ok(intervals),
        Some(edge) => Err(Error::invalid(format!(
            "OVERWRITE WHERE has an edge at {}, inside a time chunk of PARTITIONED BY; use >= and < with the starts of chunks",
            iso_text(edge)
        ))),
    }
}

impl Query {
    /// Sketches cannot be sorted by, so they are metrics.
    pub fn shape(&self) -> Shape {
        let stored = self.columns[1..].iter().map(|column| Column::new(&column.name, column.ty.single()));
        let (metrics, dimensions): (Vec<_>, _) = stored.partition(|column| column.ty.sketch().is_some());
        Shape {
            dimensions,
            metrics: metrics.into_iter().map(|column| (column, None)).collect(),
            unindexed: Default::default(),
            rollup: None,
        }
    }

    pub fn convert(&self, batch: Batch, schema: &DataSchema) -> Result<Converted> {
        let times = batch.columns[0].as_primitive::<Int64Type>();
        if times.null_count() > 0 {
            return Err(Error::invalid(format!(
                "a row's {TIME_COLUMN} is null; check the pattern of TIME_PARSE, or leave such rows out with WHERE"
            )));
        }
        let is_allowed = |instant: &&i64| {
            STORABLE.contains(instant)
                && schema.intervals.as_ref().is_none_or(|all| all.iter().any(|interval| interval.contains(**instant)))
        };
        if let Some(&instant) = times.values().iter().find(|instant| !is_allowed(instant)) {
            return Err(Error::invalid(format!(
                "a row's {TIME_COLUMN} is {}, outside OVERWRITE WHERE or the years 0 to 9999; leave such rows out with WHERE",
                iso_text(instant)
            )));
        }
        let mut ledger = Ledger { read: batch.rows, ..Ledger::default() };
        let (_, _, chunks) = place(&Vec::from_iter(times), schema, Interval::ETERNITY, &mut ledger);
        let data = self
            .columns
            .iter()
            .zip(batch.columns)
            .map(|(column, array)| Ok((column.name.clone(), ColumnData::typed(array, column.ty)?)));
        let table = Arc::new(Table::Memory(data.collect::<Result<HashMap<_, _>>>()?));
        let pieces = chunks.into_iter().map(|(chunk, rows)| (chunk, Piece::at(table.clone(), rows.into()))).collect();
        Ok(Converted { pieces, ledger, ..Converted::default() })
    }
}
