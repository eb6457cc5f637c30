//! Reading datasources through the fused scan.

use std::any::Any;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_execution::memory_pool::MemoryConsumer;
use ogham_catalog::Timeline;
use ogham_functions::aggregate::Aggregate;
use ogham_functions::{Expr, position_or_push};
use ogham_plan::{Datasource, TableScan};
use ogham_scan::{Grouping, Scan, SegmentSlice, TimeOrder, Top, Vocabulary, split_time_filter};
use ogham_types::time::Interval;
use ogham_types::{Column, Result};

use crate::lower::Lowering;
use crate::step::{Operator, Step, arrow_types, from_datafusion};

pub(crate) struct Snapshot(pub Arc<Timeline>);

impl Datasource for Snapshot {
    fn name(&self) -> &str {
        &self.0.datasource
    }

    fn columns(&self) -> &[Column] {
        &self.0.columns
    }

    fn metrics(&self) -> &[String] {
        &self.0.metrics
    }

    fn spans(&self) -> Vec<(Interval, Interval)> {
        self.0
            .segments
            .iter()
            .flat_map(|segment| segment.visible.iter().map(|times| (segment.description.interval, *times)))
            .collect()
    }
}

fn timeline_of(scan: &TableScan) -> &Timeline {
    &(&*scan.datasource as &dyn Any).downcast_ref::<Snapshot>().expect("datasources come from the engine's session").0
}

impl Lowering<'_> {
    /// Opens the segments that have visible rows at the times the filter allows. `used` lists the datasource's
    /// columns that the caller reads, and gains those of the filter.
    fn open(&self, timeline: &Timeline, filter: &Expr, mut used: Vec<usize>) -> Result<Scan> {
        let visible = timeline.segments.iter().flat_map(|segment| &segment.visible);
        let span = visible.copied().reduce(Interval::hull);
        let (allowed, filter) = split_time_filter(filter, 0, span.unwrap_or(Interval::ETERNITY))?;
        let mut segments = Vec::new();
        for segment in &timeline.segments {
            let times: Vec<Interval> = segment.visible.iter().flat_map(|times| times.within(&allowed)).collect();
            if !times.is_empty() {
                segments.push(SegmentSlice {
                    segment: self.engine.store.segment(&timeline.datasource, &segment.description)?,
                    times,
                });
            }
        }
        let filter = filter.gather_columns(&mut used);
        let columns = used.into_iter().map(|index| timeline.columns[index].clone()).collect();
        Ok(Scan { columns, segments, filter, workers: self.engine.workers.clone(), cancel: self.cancel.clone() })
    }

    pub fn fused_rows(&self, table: &TableScan, order: TimeOrder, limit: Option<usize>) -> Result<Operator> {
        let mut used = Vec::new();
        let outputs: Vec<Expr> = table.outputs.iter().map(|output| output.gather_columns(&mut used)).collect();
        let scan = self.open(timeline_of(table), &table.filter, used)?;
        Ok(Step::source("scan", arrow_types(outputs.iter().map(Expr::ty)), move |_| {
            Ok(scan.clone().rows(outputs.clone(), order, limit))
        }))
    }

    /// Every visible row of the columns that a scan uses, with its filter and outputs in terms of those.
    pub fn stored_columns(&self, table: &TableScan) -> Result<(Operator, Expr, Vec<Expr>)> {
        let mut columns = Vec::new();
        let mut of_stored = |expr: &Expr| {
            expr.substitute_reads(&mut |_, read| Expr::column(position_or_push(&mut columns, read.clone()), read.ty()))
        };
        let (filter, outputs) = (of_stored(&table.filter), table.outputs.iter().map(&mut of_stored).collect());
        let stored = TableScan { datasource: table.datasource.clone(), filter: Expr::TRUE, outputs: columns };
        Ok((self.fused_rows(&stored, TimeOrder::Any, None)?, filter, outputs))
    }

    pub fn fused_groups(
        &self,
        table: &TableScan,
        keys: &[Expr],
        aggregates: &[Aggregate],
        top: Option<Top>,
        types: Vec<DataType>,
    ) -> Result<Operator> {
        let (timeline, mut used) = (timeline_of(table), Vec::new());
        let mut of_stored =
            |expr: &Expr| expr.substitute(&mut |index, _| table.outputs[index].gather_columns(&mut used));
        let keys: Vec<Expr> = keys.iter().map(&mut of_stored).collect();
        let aggregates: Vec<Aggregate> =
            aggregates.iter().map(|aggregate| aggregate.map_exprs(&mut of_stored)).collect();
        let scan = self.open(timeline, &table.filter, used)?;
        let cache = self.engine.shared_ids.clone();
        let vocabulary =
            Vocabulary { cache, datasource: timeline.datasource.clone(), generation: timeline.last_hiding_commit };
        Ok(Step::source("fused grouping", types, move |task| {
            let reservation = MemoryConsumer::new("fused grouping").register(task.memory_pool());
            let reserve = &|bytes| reservation.try_grow(bytes).map_err(from_datafusion);
            let mut groups = Some(scan.aggregate(&Grouping {
                keys: &keys,
                aggregates: &aggregates,
                top,
                vocabulary: vocabulary.clone(),
                reserve,
            })?);
            // The steps above may need the memory, so the groups are let go as soon as the last is out.
            Ok(std::iter::from_fn(move || {
                let batch = groups.as_mut()?.next();
                if batch.is_none() {
                    groups = None;
                    reservation.free();
                }
                batch
            }))
        }))
    }
}
