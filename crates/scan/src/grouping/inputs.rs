//! What aggregates read from segments, and feeding it to their accumulators.

use arrow::array::ArrayRef;
use arrow::buffer::NullBuffer;
use ogham_functions::aggregate::{Aggregate, Aggregator, Groups};
use ogham_functions::{Expr, position_or_push, true_rows};
use ogham_segment::Rows;
use ogham_types::Result;

use super::Context;
use super::partial::Partial;
use super::table::GroupTable;
use crate::binding::Bound;
use crate::layout::Layout;

pub(super) struct Inputs {
    aggregates: Vec<Wired>,
    /// For each input, the input that marks the only rows at which it must not fail.
    guards: Vec<Option<usize>>,
    /// By segment, then by input.
    bounds: Vec<Vec<Bound>>,
    witness: Option<usize>,
}

/// An aggregate, with the positions among the inputs of its arguments and its filter.
struct Wired {
    aggregate: Aggregate,
    args: Vec<usize>,
    filter: Option<usize>,
    /// No row counts.
    is_idle: bool,
}

/// The inputs at some rows, each of which is read when it is first needed, so that the processor's cache holds it.
pub(super) struct Columns<'a> {
    arrays: Vec<Option<ArrayRef>>,
    stored: Option<(&'a [Bound], &'a Rows<'a>)>,
}

impl Inputs {
    pub fn new(aggregates: &[Aggregate], context: &Context) -> Result<Self> {
        let mut inputs: Vec<(Expr, Option<usize>)> = Vec::new();
        let wire = |aggregate: &Aggregate| {
            let is_idle = aggregate.filter == Some(Expr::FALSE);
            let filter = aggregate
                .filter
                .clone()
                .filter(|_| !is_idle)
                .map(|test| position_or_push(&mut inputs, (test.is_true(), None)));
            let wire =
                |arg: &Expr| position_or_push(&mut inputs, (arg.clone(), filter.filter(|_| arg.as_column().is_none())));
            Wired {
                args: aggregate.args.iter().filter(|_| !is_idle).map(wire).collect(),
                aggregate: aggregate.clone(),
                filter,
                is_idle,
            }
        };
        let aggregates: Vec<Wired> = aggregates.iter().map(wire).collect();
        let bounds: Vec<Vec<Bound>> =
            context.for_each_segment(inputs.iter().any(|(expr, _)| expr.as_column().is_none()), |selection| {
                inputs.iter().map(|(expr, _)| selection.binder.bind(&selection.binder.localize(expr))).collect()
            })?;
        let is_never_null = |&input: &usize| {
            bounds.iter().all(|bounds| bounds[input].as_numbers().is_some_and(|numbers| !numbers.has_nulls()))
        };
        let witness = aggregates
            .iter()
            .position(|wired| wired.aggregate.tells_used_groups() && wired.args.iter().all(is_never_null));
        Ok(Self { aggregates, guards: inputs.into_iter().map(|(_, guard)| guard).collect(), bounds, witness })
    }

    pub fn is_empty(&self) -> bool {
        self.guards.is_empty()
    }

    pub fn has_aggregates(&self) -> bool {
        !self.aggregates.is_empty()
    }

    pub fn flat_partial(&self, cells: std::ops::Range<usize>) -> Partial {
        self.partial(GroupTable::flat(cells, self.witness.is_none()))
    }

    pub fn hashed_partial(&self, layout: &Layout, expected_groups: usize) -> Partial {
        self.partial(GroupTable::hashed(layout, expected_groups))
    }

    pub fn partial(&self, table: GroupTable) -> Partial {
        let mut accumulators: Vec<_> = self.aggregates.iter().map(|wired| wired.aggregate.accumulator()).collect();
        accumulators.iter_mut().for_each(|accumulator| accumulator.resize(table.len()));
        Partial { table, accumulators, witness: self.witness }
    }

    pub fn at<'a>(&'a self, segment: usize, rows: &'a Rows) -> Columns<'a> {
        Columns { arrays: vec![None; self.guards.len()], stored: Some((&self.bounds[segment], rows)) }
    }

    pub fn read_all(&self, mut columns: Columns) -> Result<Vec<ArrayRef>> {
        (0..self.guards.len()).map(|input| self.read(&mut columns, input)).collect()
    }

    fn read(&self, columns: &mut Columns, input: usize) -> Result<ArrayRef> {
        if let Some(array) = &columns.arrays[input] {
            return Ok(array.clone());
        }
        let (bounds, rows) = columns.stored.expect("what has not been read is stored");
        let array = bounds[input].evaluate_where(rows, self.kept(columns, self.guards[input])?.as_ref())?;
        Ok(columns.arrays[input].insert(array).clone())
    }

    fn kept(&self, columns: &mut Columns, filter: Option<usize>) -> Result<Option<NullBuffer>> {
        filter.map(|filter| Ok(NullBuffer::new(true_rows(&self.read(columns, filter)?)))).transpose()
    }

    pub fn accumulate(&self, partial: &mut Partial, groups: Groups, mut columns: Columns) -> Result<()> {
        for (wired, accumulator) in self.aggregates.iter().zip(&mut partial.accumulators) {
            accumulator.resize(partial.table.len());
            if let Groups::One { group, .. } = groups
                && let Some(digest) = columns.digest(wired)
            {
                accumulator.update(Groups::One { group, rows: digest.len() }, &[digest], None)?;
            } else if !wired.is_idle {
                let keep = self.kept(&mut columns, wired.filter)?;
                let args =
                    wired.args.iter().map(|&input| self.read(&mut columns, input)).collect::<Result<Vec<_>>>()?;
                accumulator.update(groups, &args, keep.as_ref())?;
            }
        }
        Ok(())
    }
}

impl Columns<'_> {
    pub fn of(arrays: impl IntoIterator<Item = ArrayRef>) -> Self {
        Self { arrays: arrays.into_iter().map(Some).collect(), stored: None }
    }

    /// A few values that have the same result as all the rows, where the stored form gives them sooner.
    fn digest(&self, wired: &Wired) -> Option<ArrayRef> {
        let (bounds, rows) = self.stored.filter(|_| wired.aggregate.filter.is_none())?;
        let numbers = bounds[*wired.args.first()?].as_numbers()?;
        match wired.aggregate.aggregator {
            Aggregator::Sum => numbers.sum(rows),
            Aggregator::Min | Aggregator::Max => numbers.extremes(rows),
            _ => None,
        }
    }
}
