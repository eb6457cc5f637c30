//! Building one segment from pieces: sort, roll up, encode.
//!
//! It works a column at a time, so its memory does not grow with the number of columns. Rows are sorted by time, and
//! then those that still tie by one dimension after another. Whatever ties at the end is what rolls up.

use std::collections::{HashMap, HashSet};
use std::io::Write;
use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::Int64Type;
use arrow::row::{RowConverter, SortField};
use ogham_catalog::SegmentDescription;
use ogham_functions::aggregate::{Aggregate, Aggregator, Groups};
use ogham_functions::{Expr, comparable};
use ogham_segment::{ColumnData, EncodedColumn, Footer, Rows, SegmentWriter};
use ogham_storage::{NewFile, Store};
use ogham_types::time::Interval;
use ogham_types::{Cancel, Column, Result, TIME_COLUMN, Type, quoted};
use rayon::prelude::*;

use crate::piece::{Piece, row_count};
use crate::schema::DataSchema;

/// The columns of the segments to build.
#[derive(Clone, Debug)]
pub(crate) struct Shape {
    pub dimensions: Vec<Column>,
    /// With what combines their values, which only roll-up needs.
    pub metrics: Vec<(Column, Option<Aggregator>)>,
    pub unindexed: HashSet<String>,
    pub rollup: Option<serde_json::Value>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Publish,
    /// It will be built again, so it needs no index, and no order beyond what roll-up takes.
    Scratch,
}

pub(crate) struct Builder<'a> {
    pub shape: &'a Shape,
    pub cancel: &'a Cancel,
    /// Columns read for sorting are kept for writing, as far as this goes.
    pub spare_bytes: usize,
    pub threads: usize,
}

/// The input's rows in sorted order, and the runs of it that tie so far.
struct Order {
    rows: Vec<u32>,
    ties: Vec<Range<u32>>,
}

impl Shape {
    /// `found` has the types that the values have shown, with the discovered dimensions in order of first sight.
    /// `keeps_empty` says of a dimension with only nulls, given whether it and its type are declared, if it is stored.
    pub fn new(schema: &DataSchema, found: &[Column], keeps_empty: impl Fn(bool, bool) -> bool) -> Self {
        let found_types: HashMap<&String, Type> = found.iter().map(|column| (&column.name, column.ty)).collect();
        let declared = schema.dimensions.iter().map(|dimension| (&dimension.name, true, dimension.ty));
        let discovered = found
            .iter()
            .filter(|column| !schema.excluded.contains(&column.name))
            .map(|column| (&column.name, false, None));
        let column = |(name, is_declared, ty): (&String, bool, Option<Type>)| match found_types.get(name) {
            None | Some(Type::Null) => {
                keeps_empty(is_declared, ty.is_some()).then(|| Column::new(name, ty.unwrap_or(Type::String)))
            }
            Some(&shown) => Some(Column::new(name, shown)),
        };
        Self {
            dimensions: declared.chain(discovered).filter_map(column).collect(),
            metrics: schema
                .metrics
                .iter()
                .map(|metric| (Column::new(&metric.name, metric.ty), Some(metric.combiner)))
                .collect(),
            unindexed: schema
                .dimensions
                .iter()
                .filter(|dimension| !dimension.may_index)
                .map(|dimension| dimension.name.clone())
                .collect(),
            rollup: schema.rollup.clone(),
        }
    }
}

pub(crate) fn time_column() -> Column {
    Column::new(TIME_COLUMN, Type::Long)
}

impl Builder<'_> {
    /// Writes a segment to deep storage, durably.
    pub fn write_file(
        &self,
        store: &Store,
        pieces: &[Piece],
        chunk: Interval,
    ) -> Result<(SegmentDescription, NewFile)> {
        let mut file = store.deep_storage().create()?;
        let (footer, size_bytes) = self.write(pieces, Purpose::Publish, file.writer())?;
        file.sync()?;
        Ok((self.describe(&footer, size_bytes, file.location().to_owned(), chunk), file))
    }

    /// The caller goes on to give it a version and a partition.
    pub fn describe(
        &self,
        footer: &Footer,
        size_bytes: usize,
        location: String,
        interval: Interval,
    ) -> SegmentDescription {
        SegmentDescription {
            location,
            interval,
            version_ms: 0,
            partition: 0,
            shard_spec: serde_json::Value::Null,
            size_bytes,
            rows: footer.rows,
            time: footer.time,
            columns: footer.schema().into(),
            metric_count: self.shape.metrics.len(),
            merge_rule: None,
            inline: None,
        }
    }

    /// Returns the footer and the size. There is at least one row.
    pub fn write(&self, pieces: &[Piece], purpose: Purpose, out: impl Write) -> Result<(Footer, usize)> {
        let shape = self.shape;
        let load = |column: &Column| {
            self.cancel.check().and_then(|()| ColumnData::concat(pieces.iter().map(|piece| piece.column(column))))
        };
        let rows = row_count(pieces) as u32;
        let mut order = Order { rows: (0..rows).collect(), ties: std::iter::once(0..rows).collect() };
        let time = load(&time_column())?;
        order.refine(&time)?;

        let (mut kept, mut spare_bytes) = (Vec::new(), self.spare_bytes);
        for dimension in shape.dimensions.iter().filter(|_| purpose == Purpose::Publish || shape.rollup.is_some()) {
            if order.ties.is_empty() {
                break;
            }
            let data = load(dimension)?;
            order.refine(&data)?;
            spare_bytes = spare_bytes.saturating_sub(data.size_bytes());
            kept.push((spare_bytes > 0).then_some(data));
        }
        let (firsts, groups) =
            if shape.rollup.is_some() && !order.ties.is_empty() { order.roll_up() } else { (order.rows, None) };
        let is_in_place = groups.is_none() && firsts.is_sorted();
        let arranged = |data: ColumnData| if is_in_place { Ok(data) } else { data.take(&Rows::At(&firsts)) };

        let encode = |index: usize| {
            let (column, data) = match index.checked_sub(shape.dimensions.len()).map(|metric| &shape.metrics[metric]) {
                None => {
                    let column = &shape.dimensions[index];
                    (column, kept.get(index).cloned().flatten().map_or_else(|| load(column), Ok).and_then(arranged))
                }
                Some((column, combiner)) => (
                    column,
                    load(column).and_then(|data| match &groups {
                        Some(groups) => {
                            combine(&data, combiner.expect("a roll-up spec names every metric"), groups, firsts.len())
                        }
                        None => arranged(data),
                    }),
                ),
            };
            let data = data.map_err(|error| error.within(format_args!("column {}", quoted(&column.name))))?;
            EncodedColumn::new(
                &column.name,
                &data,
                purpose == Purpose::Publish && !shape.unindexed.contains(&column.name),
            )
        };
        let mut writer = SegmentWriter::new(out, &arranged(time)?, shape.rollup.clone())?;
        let indexes: Vec<usize> = (0..shape.dimensions.len() + shape.metrics.len()).collect();
        for wave in indexes.chunks(4 * self.threads) {
            let encoded: Vec<EncodedColumn> = match rows >= PARALLEL_ROWS && self.threads > 1 {
                false => wave.iter().map(|&index| encode(index)).collect::<Result<_>>()?,
                true => wave.par_iter().with_max_len(1).map(|&index| encode(index)).collect::<Result<_>>()?,
            };
            encoded.into_iter().try_for_each(|column| writer.push(column))?;
        }
        writer.finish()
    }
}

/// A smaller segment is encoded sooner than threads could share it.
const PARALLEL_ROWS: u32 = 20_000;

pub(crate) fn sortable_bytes(array: &ArrayRef) -> Result<arrow::row::Rows> {
    Ok(RowConverter::new(vec![SortField::new(array.data_type().clone())])?
        .convert_columns(std::slice::from_ref(array))?)
}

fn combine(data: &ColumnData, combiner: Aggregator, groups: &[u32], group_count: usize) -> Result<ColumnData> {
    let aggregate = Aggregate::new(combiner, vec![Expr::column(0, data.ty())])?.unfinished();
    let (mut accumulator, all): (_, Vec<u32>) = (aggregate.accumulator(), (0..group_count as u32).collect());
    accumulator.resize(group_count);
    aggregate.update(&mut *accumulator, Groups::Each(groups), &[data.to_array()?])?;
    ColumnData::typed(accumulator.finish(&all)?, aggregate.ty)
}

impl Order {
    fn refine(&mut self, column: &ColumnData) -> Result<()> {
        match column {
            ColumnData::Strings(data) if data.offsets.is_some() => self.refine_by(|row| data.row(row)),
            ColumnData::Strings(data) => self.refine_by(|row| data.ids[row]),
            ColumnData::Plain(array) if column.ty().is_nested() => {
                let keys = sortable_bytes(array)?;
                self.refine_by(|row| keys.row(row));
            }
            ColumnData::Sketches(..) => unreachable!("no dimension holds sketches"),
            ColumnData::Plain(array) => {
                let keys = comparable(array);
                let keys = keys.as_primitive::<Int64Type>();
                if keys.null_count() == 0 {
                    self.refine_by(|row| keys.values()[row]);
                } else {
                    self.refine_by(|row| keys.is_valid(row).then(|| keys.value(row)));
                }
            }
        }
        Ok(())
    }

    /// Rows that tie stay in the order of the input.
    fn refine_by<K: Ord + Copy>(&mut self, key: impl Fn(usize) -> K) {
        let (mut keyed, mut ties) = (Vec::new(), Vec::new());
        for tie in &self.ties {
            let rows = &mut self.rows[tie.start as usize..tie.end as usize];
            keyed.clear();
            keyed.extend(rows.iter().map(|&row| (key(row as usize), row)));
            keyed.sort_by_key(|(key, _)| *key);
            rows.iter_mut().zip(&keyed).for_each(|(slot, (_, row))| *slot = *row);
            let mut start = tie.start;
            for run in keyed.chunk_by(|a, b| a.0 == b.0) {
                ties.extend((run.len() > 1).then_some(start..start + run.len() as u32));
                start += run.len() as u32;
            }
        }
        self.ties = ties;
    }

    /// The first input row of each group, and the group of each input row.
    fn roll_up(self) -> (Vec<u32>, Option<Vec<u32>>) {
        let (mut firsts, mut groups) = (Vec::new(), vec![0; self.rows.len()]);
        let (mut ties, mut start) = (self.ties.into_iter().peekable(), 0);
        while start < self.rows.len() {
            let end = ties.next_if(|tie| tie.start as usize == start).map_or(start + 1, |tie| tie.end as usize);
            self.rows[start..end].iter().for_each(|&row| groups[row as usize] = firsts.len() as u32);
            firsts.push(self.rows[start]);
            start = end;
        }
        (firsts, Some(groups))
    }
}
