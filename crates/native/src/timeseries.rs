//! `timeseries`: one row for each time bucket, with the empty ones filled in.

use std::collections::BTreeMap;

use std::sync::Arc;

use arrow::array::{Array, AsArray, Int64Array};
use arrow::compute::interleave;
use arrow::datatypes::Int64Type;
use ogham_functions::Expr;
use ogham_functions::aggregate::Aggregate;
use ogham_plan::{Output, Plan, Relation};
use ogham_types::json::Node;
use ogham_types::json_writer::ObjectWriter;
use ogham_types::{Batch, Column, Result, TIME_COLUMN, Type, Value};

use crate::outputs::Outputs;
use crate::query::Query;
use crate::rows::visit_rows;

/// Where a bucket's aggregates are: a batch and a row.
type Found = (usize, usize);
/// The first batch holds the aggregates of no rows.
const EMPTY: Found = (0, 0);

/// The outputs, and the rows. Their last column is the start of the bucket, which is null for the grand total.
fn result(query: &Query) -> Result<(Vec<Column>, Batch)> {
    let (mut outputs, start) = (Outputs::new(&query.table.lookups), Expr::column(0, Type::Long));
    if let Some(name) = query.settings.get("timestampResultField").filter(|name| name.json != "") {
        outputs.add(&name, name.str()?, start.clone().into(), false)?;
    }
    let aggregates = query.aggregations(1, &mut outputs)?;
    let mut batches =
        vec![Batch { columns: aggregates.iter().map(Aggregate::empty_result).collect::<Result<_>>()?, rows: 1 }];
    let mut rows: Vec<(Option<i64>, Found)> =
        buckets(query, &aggregates, &mut batches)?.into_iter().map(|(start, found)| (Some(start), found)).collect();
    if query.json.flag("descending")? {
        rows.reverse();
    }
    rows.truncate(query.json.optional("limit", Node::count)?.filter(|&limit| limit > 0).unwrap_or(usize::MAX));
    if query.settings.flag("grandTotal")? && query.datasource.is_some() {
        // The total is of the buckets that are returned.
        let starts = rows.iter().filter_map(|(start, _)| *start);
        let returned: Vec<_> = starts.map(|start| query.granularity.bucket(start)).collect();
        let returned = query.table.time().is_within(&ogham_types::time::Interval::condense(returned))?;
        rows.push((None, (batches.len(), 0)));
        for batch in query.run(&query.rows.clone().filter(returned)?.aggregate(Vec::new(), aggregates.clone())?)? {
            batches.push(batch?);
        }
    }

    let found: Vec<Found> = rows.iter().map(|(_, found)| *found).collect();
    let gather = |column: usize| {
        interleave(&batches.iter().map(|batch| &*batch.columns[column]).collect::<Vec<&dyn Array>>(), &found)
    };
    let mut columns = (0..aggregates.len()).map(gather).collect::<Result<Vec<_>, _>>()?;
    columns.insert(0, Arc::new(Int64Array::from_iter(rows.iter().map(|(start, _)| *start))));
    let shown = outputs.shown.iter().chain([&start]).map(|output| output.evaluate(&columns, rows.len()));
    let named = outputs.finished.names.iter().zip(&outputs.shown).map(|(name, output)| Column::new(name, output.ty()));
    Ok((named.collect(), Batch { columns: shown.collect::<Result<_>>()?, rows: rows.len() }))
}

/// The outputs, then the time of the bucket.
pub(crate) fn relation(query: &Query) -> Result<Relation> {
    let (columns, batch) = result(query)?;
    let (names, types) = columns
        .into_iter()
        .chain([Column::new(TIME_COLUMN, Type::Timestamp)])
        .map(|column| (column.name, column.ty))
        .unzip();
    let rows = (0..batch.rows).map(|row| batch.columns.iter().map(|column| Value::from_array(column, row)).collect());
    Ok(Relation { names, plan: Plan::values(types, rows.collect()) })
}

pub(crate) fn run(query: &Query, out: &mut Output) -> Result<()> {
    let (columns, batch) = result(query)?;
    let (keys, mut is_first) = (ObjectWriter::new(columns.iter().map(|column| column.name.as_str())), true);
    let mut starts = batch.columns[columns.len()].as_primitive::<Int64Type>().iter();
    visit_rows(&batch, &columns.iter().map(|column| column.ty).collect::<Vec<_>>(), query.zone(), |row| {
        out.separate(&mut is_first);
        out.push("{");
        match starts.next().flatten() {
            Some(start) => query.write_timestamp(start, out),
            None => out.push("\"timestamp\":null"),
        }
        out.push(",\"result\":");
        row.write_object(&keys, out);
        out.push("}");
        out.send_if_full()
    })
}

/// Runs the query, adds its batches of aggregates, and says where each bucket's are.
fn buckets(query: &Query, aggregates: &[Aggregate], batches: &mut Vec<Batch>) -> Result<BTreeMap<i64, Found>> {
    let skips_empty = query.settings.flag("skipEmptyBuckets")?;
    let key = query.bucket_key();
    let mut buckets = BTreeMap::new();
    if query.datasource.is_none() {
        return Ok(buckets);
    }
    if key.is_some() && !skips_empty {
        buckets.extend(query.covered_buckets()?.into_iter().map(|start| (start, EMPTY)));
    }
    // Either way the first column is a long: the bucket, or with none the count that tells if the one is empty.
    let aggregates = key.is_none().then(Aggregate::count).into_iter().chain(aggregates.iter().cloned()).collect();
    for batch in query.run(&query.rows.clone().aggregate(key.clone().into_iter().collect(), aggregates)?)? {
        let mut batch = batch?;
        for (row, &first) in batch.columns.remove(0).as_primitive::<Int64Type>().values().iter().enumerate() {
            if key.is_some() {
                buckets.insert(first, (batches.len(), row));
            } else if first > 0 || !skips_empty {
                buckets.insert(query.covered_buckets()?.pop().unwrap_or(query.start()), (batches.len(), row));
            }
        }
        batches.push(batch);
    }
    Ok(buckets)
}
