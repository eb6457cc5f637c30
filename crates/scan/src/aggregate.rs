//! Grouping and aggregating a scan.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, BooleanBufferBuilder};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::Int64Type;
use ogham_functions::aggregate::{Accumulator, Aggregate, Aggregator, Groups};
use ogham_functions::{Expr, comparable, position_or_push, true_rows};
use ogham_segment::Rows;
use ogham_types::{Batch, Error, Result};
use parking_lot::Mutex;

use crate::binding::Bound;
use crate::groups::{GroupTable, Layout};
use crate::keys::{Digit, Key, KeyReader};
use crate::selection::{MORSEL_ROWS, SHARED_ROWS, Selection};
use crate::{Scan, Vocabulary};

const OUTPUT_ROWS: usize = 8192;
/// A hash table becomes a flat array once it has a group for one cell in this many.
const FLAT_FILL_RATIO: usize = 16;
const UNCACHED_CELLS: usize = 1 << 17;
/// Multi-value keys multiply rows. A batch that has grown past this is halved before the next such key.
const MAX_EXPLODED_ROWS: usize = 1 << 14;

pub struct Grouping<'a> {
    /// A row counts once for each value of a multi-value key.
    pub keys: &'a [Expr],
    pub aggregates: &'a [Aggregate],
    pub top: Option<Top>,
    pub vocabulary: Vocabulary,
    /// Asks for this many more bytes, which are held until the result is dropped.
    pub reserve: &'a (dyn Fn(usize) -> Result<()> + Sync),
}

/// Only the groups that rank among the first `count` by one aggregate, with ties, are needed. Null is the lowest.
#[derive(Clone, Copy, Debug)]
pub struct Top {
    pub aggregate: usize,
    pub is_descending: bool,
    pub count: usize,
}

/// The finished groups, in no order. Each batch has the keys and then the aggregates.
pub struct Grouped {
    keys: Vec<Key>,
    layout: Layout,
    result: Partial,
    groups: Vec<u32>,
    next: usize,
}

/// What the grouping reads from one segment.
struct Source {
    selection: Selection,
    keys: Vec<KeyReader>,
    inputs: Vec<Bound>,
}

/// One pass over the rows, which all threads share.
struct Pass<'a> {
    scan: &'a Scan,
    grouping: &'a Grouping<'a>,
    sources: &'a [Source],
    keys: &'a [Key],
    layout: &'a Layout,
    /// The aggregates of this pass, each with the positions among the inputs of its arguments and then its filter.
    aggregates: &'a [(&'a Aggregate, Vec<usize>)],
    /// If given, only rows in the cells that this marks are aggregated.
    only_cells: Option<BooleanBuffer>,
}

/// One thread's groups.
struct Partial {
    table: GroupTable,
    accumulators: Vec<Box<dyn Accumulator>>,
    /// The accumulator that has had a value for every row, if there is one that tells.
    witness: Option<usize>,
    reserved_bytes: usize,
}

impl Scan {
    pub fn aggregate(&self, grouping: &Grouping) -> Result<Grouped> {
        let stored_rows: usize = self.segments.iter().map(|slice| slice.segment.rows()).sum();
        let new_key = |expr| Key::new(expr, self, &grouping.vocabulary, stored_rows);
        let keys = grouping.keys.iter().map(new_key).collect::<Result<Vec<_>>>()?;
        let mut inputs = Vec::new();
        let wire = |aggregate| Aggregate::exprs(aggregate).map(|expr| position_or_push(&mut inputs, expr)).collect();
        let aggregates: Vec<(&Aggregate, Vec<usize>)> =
            grouping.aggregates.iter().zip(grouping.aggregates.iter().map(wire)).collect();

        let sources = self.workers.map(self.segments.len(), self.has_large_dictionaries(), |index| {
            self.cancel.check()?;
            let slice = &self.segments[index];
            let selection = Selection::new(slice, &self.columns, &self.filter)?;
            if selection.rows() == 0 {
                return Ok(None);
            }
            let binder = &selection.binder;
            let keys = keys.iter().map(|key| key.reader(&slice.segment, binder)).collect::<Result<_>>()?;
            let inputs = inputs.iter().map(|expr| binder.bind(&binder.localize(expr))).collect::<Result<_>>()?;
            Ok(Some(Source { selection, keys, inputs }))
        });
        keys.iter().for_each(|key| key.settle(&grouping.vocabulary));
        let sources: Vec<Source> = sources?.into_iter().flatten().collect();

        let radixes = keys
            .iter()
            .enumerate()
            .flat_map(|(index, key)| key.radixes(sources.iter().map(|source| &source.keys[index])));
        let layout = Layout::new(radixes);
        let mut pass = Pass {
            scan: self,
            grouping,
            sources: &sources,
            keys: &keys,
            layout: &layout,
            aggregates: &aggregates,
            only_cells: None,
        };
        if let Some(top) = grouping.top {
            pass.only_cells = pass.top_cells(top)?;
        }
        let result = pass.run()?;
        let mut groups = if keys.is_empty() { vec![0] } else { result.groups() };
        if let Some(top) = grouping.top {
            top.retain(&mut groups, &*result.accumulators[top.aggregate])?;
        }
        Ok(Grouped { keys, layout, result, groups, next: 0 })
    }

    /// Whether preparing the segments may be real work, as it is when functions run over many dictionary entries.
    fn has_large_dictionaries(&self) -> bool {
        const LARGE_BYTES: usize = 64 << 10;
        let dictionaries = self
            .segments
            .iter()
            .flat_map(|slice| self.columns.iter().map(|column| slice.segment.dictionary_bytes(&column.name)));
        self.segments.len() > 64 || dictionaries.sum::<usize>() > LARGE_BYTES
    }
}

impl Pass<'_> {
    fn rows(&self) -> usize {
        self.sources.iter().map(|source| source.selection.rows()).sum()
    }

    fn is_unfiltered(&self) -> bool {
        self.sources.iter().all(|source| source.selection.passes_every_row())
    }

    /// With more groups than the processor's cache holds, each aggregate misses it at every row. It is then quicker
    /// to rank the groups by one aggregate, and work out the others in a second pass for the winners alone.
    fn top_cells(&self, top: Top) -> Result<Option<BooleanBuffer>> {
        let is_worth_it = |&cells: &usize| {
            self.aggregates.len() > 1
                && cells >= UNCACHED_CELLS.max(top.count.saturating_mul(64))
                && cells * 2 <= self.rows()
        };
        let Some(cells) = self.layout.cells.filter(is_worth_it).filter(|_| self.is_unfiltered()) else {
            return Ok(None);
        };
        let ranked =
            Pass { aggregates: &self.aggregates[top.aggregate..=top.aggregate], only_cells: None, ..*self }.run()?;
        let (mut groups, mut winners) = (ranked.groups(), BooleanBufferBuilder::new(cells));
        top.retain(&mut groups, &*ranked.accumulators[0])?;
        winners.append_n(cells, false);
        ranked.table.keys(&groups).into_iter().for_each(|cell| winners.set_bit(cell as usize, true));
        Ok(Some(winners.finish()))
    }

    fn run(&self) -> Result<Partial> {
        let morsels: Vec<(&Source, Range<usize>)> = self
            .sources
            .iter()
            .flat_map(|source| source.selection.morsels(MORSEL_ROWS).map(move |morsel| (source, morsel)))
            .collect();
        let (rows, is_unfiltered) = (self.rows(), self.is_unfiltered() && self.only_cells.is_none());
        // Clearing and reading a cell costs about as much as filtering many rows.
        let affordable_cells = if is_unfiltered { rows / 2 } else { (rows / 64).min(1 << 16) }.max(1 << 12);
        let cells = self.layout.cells.filter(|&cells| cells <= affordable_cells);
        let reads_nothing =
            is_unfiltered && self.keys.is_empty() && self.aggregates.iter().all(|(_, wires)| wires.is_empty());

        let (scan, new_state) = (self.scan, || (self.new_partial(cells), Vec::new()));
        let states = scan.workers.fold(
            morsels.len(),
            rows >= SHARED_ROWS && !reads_nothing,
            new_state,
            |(partial, scratch), task| {
                let (source, morsel) = &morsels[task];
                if reads_nothing {
                    return self.add(partial, source, Rows::Range(morsel.clone()));
                }
                scan.cancel.check()?;
                source.selection.for_each_batch(morsel.clone(), scratch, |rows| self.add(partial, source, rows))?;
                self.settle(partial)
            },
        )?;
        let mut partials: Vec<Partial> = states.into_iter().map(|(partial, _)| partial).collect();
        partials.sort_by_key(|partial| partial.table.len());
        let mut result = partials.pop().expect("the caller's thread has a state");
        for other in partials {
            scan.cancel.check()?;
            result.absorb(&other, scan)?;
            self.settle(&mut result)?;
        }
        Ok(result)
    }

    fn new_partial(&self, cells: Option<usize>) -> Partial {
        let is_never_null = |wire: &usize| {
            self.sources
                .iter()
                .all(|source| source.inputs[*wire].as_numbers().is_some_and(|numbers| !numbers.has_nulls()))
        };
        let witness = self
            .aggregates
            .iter()
            .position(|(aggregate, wires)| aggregate.tells_used_groups() && wires.iter().all(is_never_null));
        let table =
            cells.map_or_else(|| GroupTable::hashed(self.layout), |cells| GroupTable::flat(cells, witness.is_none()));
        let accumulators = self.aggregates.iter().map(|(aggregate, _)| aggregate.accumulator()).collect();
        let mut partial = Partial { table, accumulators, witness, reserved_bytes: 0 };
        partial.accumulators.iter_mut().for_each(|accumulator| accumulator.resize(partial.table.len()));
        partial
    }

    /// Moves to a flat array if the groups have come to fill enough of one, and accounts for the memory.
    fn settle(&self, partial: &mut Partial) -> Result<()> {
        if let (Some(cells), GroupTable::Hashed { .. }) = (self.layout.cells, &partial.table)
            && partial.table.len() * FLAT_FILL_RATIO >= cells
        {
            let flat = Partial { reserved_bytes: partial.reserved_bytes, ..self.new_partial(Some(cells)) };
            let hashed = std::mem::replace(partial, flat);
            partial.absorb(&hashed, self.scan)?;
        }
        let accumulators = partial.accumulators.iter().map(|accumulator| accumulator.size_bytes());
        let bytes =
            partial.table.size_bytes() + accumulators.chain(self.keys.iter().map(Key::own_bytes)).sum::<usize>();
        if bytes > partial.reserved_bytes {
            (self.grouping.reserve)(bytes - partial.reserved_bytes)?;
            partial.reserved_bytes = bytes;
        }
        Ok(())
    }

    fn add(&self, partial: &mut Partial, source: &Source, rows: Rows) -> Result<()> {
        let (mut digits, mut exploded) = (Vec::with_capacity(self.keys.len()), None::<Vec<u32>>);
        for (key, reader) in self.keys.iter().zip(&source.keys) {
            let current = exploded.as_deref().map_or(rows.clone(), Rows::At);
            if key.is_multi_value() && current.len() > MAX_EXPLODED_ROWS {
                return self.add_in_halves(partial, source, rows);
            }
            let earlier = digits.len();
            if let Some(owners) = key.read(reader, &current, &mut digits)? {
                digits[..earlier].iter_mut().for_each(|digit| digit.repeat(&owners));
                exploded = Some(owners.into_iter().map(|owner| current.get(owner as usize) as u32).collect());
            }
        }
        let rows = exploded.as_deref().map_or(rows, Rows::At);
        let Some(wanted) = &self.only_cells else {
            let assigned = partial.table.assign(self.layout, digits, rows.len());
            return self.accumulate(partial, source, &rows, assigned);
        };
        let cells = match self.layout.pack_cells(digits) {
            Digit::Constant(cell) => vec![cell; rows.len()],
            Digit::Each(cells) => cells,
            Digit::Wide(_) => unreachable!("cells are narrow"),
        };
        let bits = wanted.values();
        let found = cells.iter().enumerate().filter(|&(_, &cell)| bits[cell as usize / 8] >> (cell % 8) & 1 == 1);
        let (rows, keys): (Vec<u32>, Vec<u64>) =
            found.map(|(index, &cell)| (rows.get(index) as u32, u64::from(cell))).unzip();
        if rows.is_empty() {
            return Ok(());
        }
        let assigned = Digit::Each(partial.table.assign_keys(&keys));
        self.accumulate(partial, source, &Rows::At(&rows), assigned)
    }

    fn accumulate(&self, partial: &mut Partial, source: &Source, rows: &Rows, assigned: Digit) -> Result<()> {
        let groups = match &assigned {
            Digit::Constant(group) => Groups::One { group: *group, rows: rows.len() },
            Digit::Each(groups) => Groups::Each(groups),
            Digit::Wide(_) => unreachable!("group numbers are narrow"),
        };

        // Each input is read just before its first use, while the processor's cache still holds it.
        let mut inputs: Vec<Option<ArrayRef>> = vec![None; source.inputs.len()];
        for ((aggregate, wires), accumulator) in self.aggregates.iter().zip(&mut partial.accumulators) {
            accumulator.resize(partial.table.len());
            if let (Groups::One { group, .. }, Aggregator::Sum, &[wire]) = (groups, aggregate.aggregator, &wires[..])
                && let Some(sum) = source.inputs[wire].as_numbers().and_then(|numbers| numbers.sum(rows))
            {
                accumulator.update(Groups::One { group, rows: 1 }, &[sum], None)?;
                continue;
            }
            let (arg_wires, filter_wire) = wires.split_at(aggregate.args.len());
            let mut input = |wire: usize, keep: Option<&NullBuffer>| match &inputs[wire] {
                Some(array) => Ok(array.clone()),
                None => source.inputs[wire]
                    .evaluate_where(rows, keep)
                    .inspect(|array| inputs[wire] = keep.is_none().then(|| array.clone())),
            };
            let keep = filter_wire
                .first()
                .map(|&wire| input(wire, None))
                .transpose()?
                .map(|test| NullBuffer::new(true_rows(&test)));
            let args = arg_wires.iter().map(|&wire| input(wire, keep.as_ref())).collect::<Result<Vec<_>>>()?;
            accumulator.update(groups, &args, keep.as_ref())?;
        }
        Ok(())
    }

    fn add_in_halves(&self, partial: &mut Partial, source: &Source, rows: Rows) -> Result<()> {
        if rows.len() == 1 {
            return Err(Error::limit(format!(
                "one row has over {MAX_EXPLODED_ROWS} combinations of multi-value keys; group by fewer of them"
            )));
        }
        let rows: Vec<u32> = rows.iter().map(|row| row as u32).collect();
        rows.chunks(rows.len().div_ceil(2)).try_for_each(|half| self.add(partial, source, Rows::At(half)))
    }
}

impl Partial {
    /// The groups that have rows.
    fn groups(&self) -> Vec<u32> {
        self.table.groups().unwrap_or_else(|| {
            self.accumulators[self.witness.expect("the table or an accumulator knows")].used_groups()
        })
    }

    fn absorb(&mut self, other: &Self, scan: &Scan) -> Result<()> {
        let from = other.groups();
        let to = self.table.assign_keys(&other.table.keys(&from));
        let (groups, accumulators) =
            (self.table.len(), self.accumulators.iter_mut().map(Mutex::new).collect::<Vec<_>>());
        let merge = |index: usize| {
            let mut accumulator = accumulators[index].lock();
            accumulator.resize(groups);
            accumulator.merge(&to, &other.accumulators[index].state(&from)?)
        };
        scan.workers.map(accumulators.len(), from.len() >= MORSEL_ROWS, merge).map(|_| ())
    }
}

impl Top {
    fn retain(self, groups: &mut Vec<u32>, accumulator: &dyn Accumulator) -> Result<()> {
        if !(1..groups.len()).contains(&self.count) {
            return Ok(());
        }
        let (mut best, mut worst_kept): (Vec<(i128, u32)>, _) = (Vec::new(), i128::MAX);
        let prune = |best: &mut Vec<(i128, u32)>| {
            let worst = best.select_nth_unstable(self.count - 1).1.0;
            best.retain(|(rank, _)| *rank <= worst);
            worst
        };
        let mut next_prune = self.count * 2;
        for chunk in groups.chunks(OUTPUT_ROWS) {
            let values = comparable(&accumulator.finish(chunk)?);
            let Some(values) = values.as_primitive_opt::<Int64Type>() else { return Ok(()) };
            for (row, (&value, &group)) in values.values().iter().zip(chunk).enumerate() {
                let value = if values.is_null(row) { i128::from(i64::MIN) - 1 } else { value.into() };
                let rank = if self.is_descending { -value } else { value };
                if rank <= worst_kept {
                    best.push((rank, group));
                }
            }
            if best.len() >= next_prune {
                worst_kept = prune(&mut best);
                next_prune = best.len() * 2;
            }
        }
        prune(&mut best);
        *groups = best.into_iter().map(|(_, group)| group).collect();
        Ok(())
    }
}

impl Iterator for Grouped {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Self::Item> {
        let groups = self.groups[self.next..].chunks(OUTPUT_ROWS).next()?;
        self.next += groups.len();
        let packed = self.result.table.keys(groups);
        let mut digits = self.layout.unpack(&packed);
        let keys = self.keys.iter().map(|key| key.decode(&mut digits));
        let columns = keys.chain(self.result.accumulators.iter().map(|accumulator| accumulator.finish(groups)));
        Some(columns.collect::<Result<_>>().map(|columns| Batch { columns, rows: groups.len() }))
    }
}
