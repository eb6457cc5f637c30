//! From records to typed rows in time chunks.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::Int64Array;
use ogham_functions::Expr;
use ogham_functions::aggregate::{Aggregate, Groups};
use ogham_input::{Cell, Problem, Records};
use ogham_segment::ColumnData;
use ogham_types::time::Interval;
use ogham_types::{Error, Result, TIME_COLUMN, Type, did_you_mean, quoted};

use crate::cells::{self, OnBad};
use crate::ledger::Ledger;
use crate::piece::{Piece, Table};
use crate::schema::{DataSchema, Dimension, Discovery, ListHandling, Metric};

pub(crate) struct Converted {
    /// Each with its time chunk.
    pub pieces: Vec<(Interval, Piece)>,
    /// The discovered dimensions, and the declared ones whose values decide their type.
    pub found: Vec<(String, Type)>,
    pub ledger: Ledger,
    /// The rejected rows and those with a bad cell, one entry for each, in the order of the input.
    pub problems: Vec<Problem>,
}

/// `named` is how many of the records' columns the schema names.
pub(crate) fn convert(mut records: Records, schema: &DataSchema, named: usize) -> Result<Converted> {
    let mut problems = std::mem::take(&mut records.rejected);
    let mut ledger = Ledger { read: records.rows() + problems.len(), ..Ledger::default() };
    let (kept, times, chunks) = read_times(&records, schema, &mut problems, &mut ledger);
    ledger.rejected = problems.len();
    if kept.len() < records.rows() {
        for cells in &mut records.columns {
            *cells = kept.iter().map(|&row| cells[row]).collect();
        }
    }

    let positions: HashMap<&str, usize> = records.names.iter().map(String::as_str).zip(0..).collect();
    let mut bad_cells = BTreeMap::new();
    let mut read = |field: &str, convert: &dyn Fn(&[Cell], OnBad) -> Result<Option<ColumnData>>| {
        let cells = &records.columns[positions[field]];
        let converted = convert(cells, &mut |row, fault| {
            bad_cells
                .entry(row)
                .or_insert_with(|| records.problem(kept[row], bad_value(field, cells[row], &records, fault)));
        });
        converted
            .map_err(|error| error.within(format_args!("file {}, column {}", quoted(&records.file), quoted(field))))
    };

    let mut columns = HashMap::from([(TIME_COLUMN.to_owned(), ColumnData::Plain(Arc::new(Int64Array::from(times))))]);
    let is_discoverable = |name: &&String| !schema.excluded.contains(*name);
    let discovered_type = (schema.discovery == Discovery::Strings).then_some(Type::String);
    let discovered: Vec<Dimension> = records.names[named..]
        .iter()
        .filter(is_discoverable)
        .map(|name| Dimension::new(name, discovered_type))
        .collect();
    let mut found = Vec::new();
    for (index, dimension) in schema.dimensions.iter().chain(&discovered).enumerate() {
        let is_discovered = index >= schema.dimensions.len();
        if let Some(data) =
            read(&dimension.name, &|cells, on_bad| dimension_data(dimension, is_discovered, cells, &records, on_bad))?
        {
            found.extend(
                (is_discovered || dimension.ty.is_none()).then(|| (dimension.name.clone(), data.ty().single())),
            );
            columns.insert(dimension.name.clone(), data);
        } else if dimension.ty.is_none() {
            found.push((dimension.name.clone(), Type::Null));
        }
    }
    for metric in &schema.metrics {
        let data = match &metric.field {
            Some(field) => read(field, &|cells, on_bad| metric_data(metric, cells, &records, on_bad).map(Some))?,
            None => Some(ColumnData::Plain(Arc::new(Int64Array::from_value(1, kept.len())))),
        };
        columns.extend(data.map(|data| (metric.name.clone(), data)));
    }

    ledger.stored_with_bad_cell = bad_cells.len();
    problems.extend(bad_cells.into_values());
    problems.sort_by_key(|problem| problem.place);
    let table = Arc::new(Table::Memory(columns));
    let pieces = chunks.into_iter().map(|(chunk, rows)| (chunk, Piece::at(table.clone(), rows.into()))).collect();
    Ok(Converted { pieces, found, ledger, problems })
}

fn bad_value(field: &str, cell: Cell, records: &Records, fault: &str) -> String {
    format!("column {}: the value {} {fault}", quoted(field), quoted(&cells::shown(cell, records)))
}

/// The rows that are kept, their times at the query granularity, and their positions among those by time chunk.
fn read_times(
    records: &Records,
    schema: &DataSchema,
    problems: &mut Vec<Problem>,
    ledger: &mut Ledger,
) -> (Vec<usize>, Vec<i64>, BTreeMap<Interval, Vec<u32>>) {
    let spec = &schema.timestamp;
    let (mut kept, mut times) = (Vec::with_capacity(records.rows()), Vec::with_capacity(records.rows()));
    let (mut chunk_of, mut bucket_of) = (schema.segment_granularity.bucketer(), schema.query_granularity.bucketer());
    let mut runs: Vec<(Interval, u32)> = Vec::new();
    for row in 0..records.rows() {
        // The time's columns come first among the fields.
        let cell = spec
            .columns
            .iter()
            .zip(&records.columns)
            .map(|(name, cells)| (name, cells[row]))
            .find(|(_, cell)| *cell != Cell::Null);
        let instant = match cell {
            Some((name, cell)) => spec.read(cell, records).map_err(|fault| bad_value(name, cell, records, &fault)),
            None => spec.missing_value.ok_or_else(|| {
                let others = records.other_names.iter().chain(&records.names[spec.columns.len()..]).map(String::as_str);
                let hint = if records.is_present[0] { String::new() } else { did_you_mean(&spec.columns[0], others) };
                format!("column {}: the time is missing; name its column in the timestampSpec, or give a missingValue{hint}", quoted(&spec.columns.join(", ")))
            }),
        };
        let Ok(instant) = instant.map_err(|message| problems.push(records.problem(row, message))) else { continue };
        let chunk = chunk_of(instant);
        if runs.last().is_none_or(|(last, _)| *last != chunk) {
            if schema.intervals.as_ref().is_some_and(|intervals| chunk.within(intervals).next().is_none()) {
                ledger.outside_intervals += 1;
                continue;
            }
            runs.push((chunk, kept.len() as u32));
        }
        kept.push(row);
        times.push(bucket_of(instant).start.max(chunk.start));
    }
    let mut chunks: BTreeMap<Interval, Vec<u32>> = BTreeMap::new();
    let ends = runs.iter().skip(1).map(|(_, start)| *start).chain([kept.len() as u32]);
    runs.iter().zip(ends).for_each(|(&(chunk, start), end)| chunks.entry(chunk).or_default().extend(start..end));
    (kept, times, chunks)
}

/// `None` if there is nothing to store.
fn dimension_data(
    dimension: &Dimension,
    is_discovered: bool,
    cells: &[Cell],
    records: &Records,
    on_bad: OnBad,
) -> Result<Option<ColumnData>> {
    let ty = dimension.ty.or_else(|| cells::type_of(cells)).ok_or_else(|| {
        Error::invalid("it holds lists or objects, and array and JSON columns are not implemented; declare it as a string, or exclude it")
    })?;
    // Discovering strings, Druid passes over nested values.
    if ty == Type::Null
        || (is_discovered
            && cells.contains(&Cell::Nested)
            && cells.iter().all(|cell| matches!(cell, Cell::Nested | Cell::Null)))
    {
        return Ok(None);
    }
    Ok(Some(match ty {
        Type::String => cells::to_strings(cells, records, dimension.lists, on_bad)?,
        _ => ColumnData::Plain(cells::to_numbers(cells, records, ty, false, on_bad)),
    }))
}

/// Each row's metric as if it had been rolled up alone, so that all later steps only combine.
fn metric_data(metric: &Metric, cells: &[Cell], records: &Records, on_bad: OnBad) -> Result<ColumnData> {
    if metric.ty.is_number() {
        return Ok(ColumnData::Plain(cells::to_numbers(cells, records, metric.ty, true, on_bad)));
    }
    let values = cells::to_strings(cells, records, ListHandling::AsGiven, on_bad)?;
    let mut sketches = Aggregate::new(metric.combiner, vec![Expr::column(0, values.ty())])?.accumulator();
    let rows: Vec<u32> = (0..cells.len() as u32).collect();
    sketches.resize(rows.len());
    sketches.update(Groups::Each(&rows), &[values.to_array()?], None)?;
    sketches.finish(&rows).map(ColumnData::Plain)
}
