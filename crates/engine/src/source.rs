//! Reading datasources through the fused scan.

use std::any::Any;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_execution::memory_pool::MemoryConsumer;
use ogham_catalog::{SegmentRecord, Timeline};
use ogham_functions::aggregate::Aggregate;
use ogham_functions::library::json;
use ogham_functions::{Expr, position_or_push};
use ogham_plan::{Datasource, TableScan};
use ogham_scan::{Grouping, ReadAhead, RowLimit, Scan, SegmentSlice, Vocabulary, split_time_filter};
use ogham_storage::Store;
use ogham_types::time::Interval;
use ogham_types::{Column, Result};

use crate::fusing::FusedGrouping;
use crate::lower::Lowering;
use crate::step::{Operator, Step, arrow_types, from_datafusion};

const MAX_BACKLOG_BYTES: usize = 256 << 20;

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

    fn segments(&self) -> Vec<(String, Interval, Arc<dyn Datasource>)> {
        let rest = Timeline { segments: Vec::new(), ..Timeline::clone(&self.0) };
        let alone = |record: &Arc<SegmentRecord>| {
            let only = Self(Arc::new(Timeline { segments: vec![record.clone()], ..rest.clone() }));
            (record.description.id(self.name()), record.description.interval, Arc::new(only) as Arc<dyn Datasource>)
        };
        self.0.segments.iter().map(alone).collect()
    }
}

/// Meets needs in the background, from the newest segment.
fn read_ahead(store: &Arc<Store>, timeline: &Arc<Timeline>, needs: Vec<ReadAhead>) {
    const MAX_SEGMENTS: usize = 200;
    for need in needs {
        let (store, timeline) = (store.clone(), timeline.clone());
        std::thread::spawn(move || {
            let read =
                |record: &Arc<SegmentRecord>| need.read(&*store.segment(&timeline.datasource, &record.description)?);
            // A query that needs a segment will report what is wrong with it.
            timeline.segments.iter().rev().take(MAX_SEGMENTS).all(|record| read(record).unwrap_or(false))
        });
    }
}

fn timeline_of(scan: &TableScan) -> &Arc<Timeline> {
    &(&*scan.datasource as &dyn Any).downcast_ref::<Snapshot>().expect("datasources come from the engine's session").0
}

/// A scan that is learning which columns it must read.
struct Reading<'a> {
    timeline: &'a Timeline,
    scan: Scan,
}

impl Reading<'_> {
    /// Turns an expression of the datasource's columns into one of the scan's.
    fn adopt(&mut self, expr: &Expr) -> Expr {
        let mut read = |part: &Expr| {
            let column = self.stored_path(part).or_else(|| Some(self.timeline.columns[part.as_column()?].clone()));
            Ok(column.map(|column| Expr::column(position_or_push(&mut self.scan.columns, column), part.ty())))
        };
        expr.rewrite(&mut read).expect("nothing here fails")
    }

    /// For a `JSON_VALUE`, the column that holds its path, if no segment must be parsed for it.
    fn stored_path(&self, expr: &Expr) -> Option<Column> {
        let (json, path) = json::as_value_at(expr).filter(|_| !expr.ty().is_nested())?;
        let name = &self.timeline.columns[json.as_column()?].name;
        let is_stored = self.scan.segments.iter().all(|slice| slice.segment.knows_path(name, path));
        is_stored.then(|| Column::new(ogham_segment::path_column(name, path), expr.ty()))
    }

    fn into_scan(mut self) -> Scan {
        let filter = std::mem::replace(&mut self.scan.filter, Expr::TRUE);
        Scan { filter: self.adopt(&filter), ..self.scan }
    }
}

impl Lowering<'_> {
    /// Opens the segments that have visible rows at the times the filter allows.
    fn open<'a>(&self, table: &'a TableScan) -> Result<Reading<'a>> {
        let (timeline, mut work) = (timeline_of(table), self.work.get());
        let visible = timeline.segments.iter().flat_map(|segment| &segment.visible);
        let span = visible.copied().reduce(Interval::hull);
        let (allowed, filter) = split_time_filter(&table.filter, 0, span.unwrap_or(Interval::ETERNITY))?;
        let mut segments = Vec::new();
        for record in &timeline.segments {
            let times: Vec<Interval> = record.visible.iter().flat_map(|times| times.within(&allowed)).collect();
            if !times.is_empty() {
                let segment = self.engine.store.segment(&timeline.datasource, &record.description)?;
                work.rows += match times == [record.description.time] {
                    true => segment.rows(),
                    false => segment.time().map(|time| {
                        times.iter().map(|times| time.lower_bound(times.end) - time.lower_bound(times.start)).sum()
                    })?,
                };
                segments.push(SegmentSlice { segment, times });
            }
        }
        work.segments_read += segments.len();
        work.segments_pruned += timeline.segments.len() - segments.len();
        self.work.set(work);
        let (workers, cancel) = (self.engine.workers.clone(), self.cancel.clone());
        Ok(Reading { timeline, scan: Scan { columns: Vec::new(), segments, filter, workers, cancel } })
    }

    pub fn fused_rows(&self, table: &TableScan, mut limit: RowLimit) -> Result<Operator> {
        let mut reading = self.open(table)?;
        let outputs: Vec<Expr> = table.outputs.iter().map(|output| reading.adopt(output)).collect();
        if let RowLimit::Top { top, .. } = &mut limit {
            top.key = reading.adopt(&top.key);
        }
        let scan = reading.into_scan();
        Ok(Step::source("scan", arrow_types(outputs.iter().map(Expr::ty)), move |_| {
            Ok(scan.clone().rows(outputs.clone(), limit.clone()))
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
        Ok((self.fused_rows(&stored, RowLimit::None)?, filter, outputs))
    }

    pub fn fused_groups(&self, table: &TableScan, grouping: FusedGrouping, types: Vec<DataType>) -> Result<Operator> {
        let (timeline, mut reading) = (timeline_of(table), self.open(table)?);
        let FusedGrouping { keys, aggregates, having, top, unread_keys } = grouping;
        let keys: Vec<Expr> = keys.iter().map(|key| reading.adopt(key)).collect();
        let aggregates: Vec<Aggregate> =
            aggregates.iter().map(|aggregate| aggregate.map_exprs(|expr| reading.adopt(expr))).collect();
        let scan = reading.into_scan();
        let cache = self.engine.shared_ids.clone();
        let vocabulary =
            Vocabulary { cache, datasource: timeline.datasource.clone(), generation: timeline.last_hiding_commit };
        let backlog_bytes = (self.engine.memory_bytes / 8 / self.engine.workers.cores()).min(MAX_BACKLOG_BYTES);
        let (store, timeline) = (self.engine.store.clone(), timeline.clone());
        Ok(Step::source("fused grouping", types, move |task| {
            let reservation = MemoryConsumer::new("fused grouping").register(task.memory_pool());
            let reserve = &|bytes| reservation.try_grow(bytes).map_err(from_datafusion);
            let mut groups = Some(scan.aggregate(&Grouping {
                keys: &keys,
                aggregates: &aggregates,
                having: having.clone(),
                top: top.clone(),
                unread_keys: &unread_keys,
                backlog_bytes,
                vocabulary: vocabulary.clone(),
                reserve,
            })?);
            read_ahead(&store, &timeline, scan.needs(&aggregates, &vocabulary));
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
