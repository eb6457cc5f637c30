//! From records to typed rows in time chunks.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::Int64Array;
use ogham_input::{Cell, Problem, Records};
use ogham_segment::ColumnData;
use ogham_types::time::Interval;
use ogham_types::{Column, Lookups, Result, TIME_COLUMN, Type, did_you_mean, quoted};

use crate::cells::{self, OnBad};
use crate::ledger::Ledger;
use crate::piece::{Piece, Table};
use crate::schema::{DataSchema, Dimension, Discovery, ListHandling};

/// How records become rows.
pub(crate) struct Conversion<'a> {
    schema: &'a DataSchema,
    /// How many of the records' columns the schema names.
    named: usize,
    /// The types that a column without a declared one is widened to, so that small segments stay alike.
    known_types: HashMap<&'a str, Type>,
    /// Rows at other times are left out.
    accepted: Interval,
    lookups: Lookups,
}

#[derive(Default)]
pub(crate) struct Converted {
    /// The position among the records of each row of the pieces' table.
    pub kept: Vec<usize>,
    /// Each with its time chunk.
    pub pieces: Vec<(Interval, Piece)>,
    /// The type of each dimension, which is null if all its values are.
    pub found: Vec<(String, Type)>,
    pub ledger: Ledger,
    /// The rejected rows and those with a bad cell, one entry for each, in the order of the input.
    pub problems: Vec<Problem>,
    /// What was left out that the user may have wanted.
    pub warnings: Vec<String>,
}

impl<'a> Conversion<'a> {
    pub fn new(schema: &'a DataSchema, known: &'a [Column], accepted: Interval, lookups: &Lookups) -> Self {
        let is_plain = |column: &&Column| column.ty.is_number() || column.ty.is_string() || column.ty.is_nested();
        let known_types =
            known.iter().filter(is_plain).map(|column| (column.name.as_str(), column.ty.single())).collect();
        Self { schema, named: schema.declared_fields().len(), known_types, accepted, lookups: lookups.view() }
    }

    /// `None` if every cell is null.
    fn dimension_data(
        &self,
        dimension: &Dimension,
        cells: &[Cell],
        records: &Records,
        on_bad: OnBad,
    ) -> Result<Option<ColumnData>> {
        if cells.iter().all(|cell| *cell == Cell::Null) {
            return Ok(None);
        }
        let ty = dimension.ty.unwrap_or_else(|| {
            let shown = cells::type_of(cells, records, self.schema.discovery == Discovery::Pushed);
            self.known_types.get(dimension.name.as_str()).and_then(|known| known.unify(shown)).unwrap_or(shown)
        });
        cells::to_column(cells, records, ty, dimension.lists, on_bad).map(Some)
    }

    /// The fields that become dimensions without being declared.
    fn discovered(&self, records: &Records) -> Vec<Dimension> {
        let schema = self.schema;
        if schema.discovery == Discovery::Off {
            return Vec::new();
        }
        // Of several fields that may hold the time, those that did not are ordinary.
        let spare_times = 0..schema.timestamp.columns.len() * usize::from(schema.timestamp.columns.len() > 1);
        let mut dimensions = Vec::new();
        for column in spare_times.chain((self.named..records.names.len()).filter(|&column| records.is_present[column]))
        {
            let name = &records.names[column];
            if schema.excluded.contains(name) || schema.transforms.hides(name) {
                continue;
            }
            let lists =
                if schema.discovery == Discovery::Pushed { ListHandling::AsGiven } else { ListHandling::Sorted };
            dimensions.push(Dimension {
                lists,
                ..Dimension::new(name, (schema.discovery == Discovery::Strings).then_some(Type::String))
            });
        }
        dimensions
    }
}

impl Converted {
    /// The bytes of each column.
    pub fn column_bytes(&self) -> Vec<usize> {
        self.pieces.first().map(|(_, piece)| piece.table().column_bytes()).unwrap_or_default()
    }
}

pub(crate) fn convert(mut records: Records, conversion: &Conversion) -> Result<Converted> {
    let (schema, mut problems) = (conversion.schema, std::mem::take(&mut records.rejected));
    let mut ledger = Ledger { read: records.rows() + problems.len(), ..Ledger::default() };
    schema.transforms.flatten(&mut records);
    let mut instants = read_times(&records, schema, &mut problems);
    schema.transforms.apply(&mut records, &mut instants, &mut problems, &mut ledger, &conversion.lookups)?;
    let (kept, times, chunks) = place(&instants, schema, conversion.accepted, &mut ledger);
    ledger.rejected = problems.len();
    if schema.timestamp.columns.len() > 1 {
        forget_times(&mut records, schema);
    }
    if kept.len() < records.rows() {
        for cells in &mut records.columns {
            *cells = kept.iter().map(|&row| cells[row]).collect();
        }
    }
    let discovered = conversion.discovered(&records);

    let positions: HashMap<&str, usize> = records.names.iter().map(String::as_str).zip(0..).collect();
    let mut bad_cells = BTreeMap::new();
    let mut on_bad = |field: &str, row: usize, fault: &'static str| {
        let message = || bad_value(field, records.columns[positions[field]][row], &records, fault);
        bad_cells.entry(row).or_insert_with(|| Problem { is_stored: true, ..records.problem(kept[row], message()) });
    };

    let mut columns = HashMap::from([(TIME_COLUMN.to_owned(), ColumnData::Plain(Arc::new(Int64Array::from(times))))]);
    let mut found = Vec::new();
    for dimension in schema.dimensions.iter().chain(&discovered) {
        let (name, cells) = (&dimension.name, &records.columns[positions[dimension.name.as_str()]]);
        let data = conversion.dimension_data(dimension, cells, &records, &mut |row, fault| on_bad(name, row, fault));
        let data = data.map_err(|error| error.within(format_args!("column {}", quoted(name))))?;
        found.push((dimension.name.clone(), data.as_ref().map_or(Type::Null, |data| data.ty().single())));
        columns.extend(data.map(|data| (dimension.name.clone(), data)));
    }
    let instants: Vec<i64> =
        kept.iter().take_while(|_| !schema.metrics.is_empty()).filter_map(|&row| instants[row]).collect();
    for metric in &schema.metrics {
        columns.insert(metric.name.clone(), metric.data(&records, &instants, &mut on_bad)?);
    }

    ledger.stored_with_bad_cell = bad_cells.len();
    problems.extend(bad_cells.into_values());
    problems.sort_by_key(|problem| problem.place);
    let table = Arc::new(Table::Memory(columns));
    let pieces = chunks.into_iter().map(|(chunk, rows)| (chunk, Piece::at(table.clone(), rows.into()))).collect();
    Ok(Converted { kept, pieces, found, ledger, problems, warnings: records.warnings })
}

/// Clears the cell from which each row took its time, unless the schema reads that field for itself.
fn forget_times(records: &mut Records, schema: &DataSchema) {
    let is_read = |name: &String| {
        schema.excluded.contains(name) || schema.metrics.iter().any(|metric| metric.fields.contains(name))
    };
    let is_kept: Vec<bool> = schema.timestamp.columns.iter().map(is_read).collect();
    for row in 0..records.rows() {
        if let Some((cells, false)) =
            records.columns.iter_mut().zip(&is_kept).find(|(cells, _)| cells[row] != Cell::Null)
        {
            cells[row] = Cell::Null;
        }
    }
}

pub(crate) fn bad_value(field: &str, cell: Cell, records: &Records, fault: &str) -> String {
    format!("column {}: the value {} {fault}", quoted(field), quoted(&cells::shown(cell, records)))
}

/// A row without a time is rejected.
fn read_times(records: &Records, schema: &DataSchema, problems: &mut Vec<Problem>) -> Vec<Option<i64>> {
    let spec = &schema.timestamp;
    let read = |row: usize| {
        // The time's columns come first among the fields.
        let cell = spec
            .columns
            .iter()
            .zip(&records.columns)
            .map(|(name, cells): (_, &Vec<Cell>)| (name, cells[row]))
            .find(|(_, cell)| *cell != Cell::Null);
        let instant = match cell {
            Some((name, cell)) => spec.read(cell, records).map_err(|fault| bad_value(name, cell, records, &fault)),
            None => spec.missing_value.ok_or_else(|| {
                let others = records.other_names.iter().chain(&records.names[spec.columns.len()..]).map(String::as_str);
                let way_out = if spec.columns.len() > 1 {
                    "name its column with ?timeColumn="
                } else {
                    "name its column in the timestampSpec, or give a missingValue"
                };
                let hint = if records.is_present[0] { String::new() } else { did_you_mean(&spec.columns[0], others) };
                format!("column {}: the time is missing; {way_out}{hint}", quoted(&spec.columns.join(", ")))
            }),
        };
        instant.map_err(|message| problems.push(records.problem(row, message))).ok()
    };
    (0..records.rows()).map(read).collect()
}

/// The rows that are kept, their times at the query granularity, and their positions among those by time chunk.
pub(crate) fn place(
    instants: &[Option<i64>],
    schema: &DataSchema,
    accepted: Interval,
    ledger: &mut Ledger,
) -> (Vec<usize>, Vec<i64>, BTreeMap<Interval, Vec<u32>>) {
    let (mut kept, mut times) = (Vec::with_capacity(instants.len()), Vec::with_capacity(instants.len()));
    let (mut chunk_of, mut bucket_of) = (schema.segment_granularity.bucketer(), schema.query_granularity.bucketer());
    let mut runs: Vec<(Interval, u32)> = Vec::new();
    for (row, &instant) in instants.iter().enumerate() {
        let Some(instant) = instant else { continue };
        if !accepted.contains(instant) {
            ledger.outside_intervals += 1;
            continue;
        }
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
