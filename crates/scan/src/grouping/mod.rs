//! Grouping and aggregating a scan.

mod inputs;
mod merge;
mod partial;
mod parts;
mod pass;
mod sieve;
mod table;

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::BooleanBuffer;
use ogham_functions::Expr;
use ogham_functions::aggregate::{Aggregate, Aggregator, Groups};
use ogham_types::{Batch, Result, Type};

use self::partial::Partial;
use self::pass::{CACHED_GROUPS, Pass, Worker};
use self::sieve::Sieve;
use self::table::{GroupTable, take_keys};
use crate::keys::Key;
use crate::layout::{Digit, Layout};
use crate::selection::Selection;
use crate::{Scan, Top, Vocabulary};

pub struct Grouping<'a> {
    /// A row counts once for each value of a multi-value key.
    pub keys: &'a [Expr],
    pub aggregates: &'a [Aggregate],
    /// Groups that fail this are left out. Its columns, and those of `top`, are the aggregates.
    pub having: Expr,
    pub top: Option<Top>,
    /// The keys that nothing reads, which come out as nulls.
    pub unread_keys: &'a [usize],
    pub vocabulary: Vocabulary,
    /// Asks for this many more bytes, which are held until the result is dropped.
    pub reserve: &'a (dyn Fn(usize) -> Result<()> + Sync),
    /// How much each thread may set aside before it groups it.
    pub backlog_bytes: usize,
}

/// The finished groups, in no order. Each batch has the keys and then the aggregates.
pub struct Grouped {
    keys: Vec<Key>,
    unread_keys: Vec<usize>,
    layout: Layout,
    batches: std::vec::IntoIter<Finished>,
}

struct Finished {
    keys: Vec<u64>,
    results: Batch,
    ranks: Vec<i64>,
}

/// What all the passes of one grouping share.
pub(crate) struct Context<'a> {
    pub scan: &'a Scan,
    pub grouping: &'a Grouping<'a>,
    /// For each segment that may have rows.
    pub selections: &'a [Selection],
    /// How many rows the filter is tried on.
    pub rows: usize,
    /// Whether binding an expression to every segment may be real work, as when functions run over large dictionaries.
    is_binding_slow: bool,
}

/// The memory that has been reserved for one holder.
#[derive(Default)]
struct Meter(usize);

impl Meter {
    fn grow_to(&mut self, bytes: usize, context: &Context) -> Result<()> {
        if bytes > self.0 {
            (context.grouping.reserve)(bytes - self.0)?;
            self.0 = bytes;
        }
        Ok(())
    }
}

impl Scan {
    pub fn aggregate(&self, grouping: &Grouping) -> Result<Grouped> {
        const LARGE_BYTES: usize = 64 << 10;
        let dictionaries = self
            .segments
            .iter()
            .flat_map(|slice| self.columns.iter().map(|column| slice.segment.dictionary_bytes(&column.name)));
        let is_binding_slow = self.segments.len() > 64 || dictionaries.sum::<usize>() > LARGE_BYTES;
        let mut selections =
            self.workers.map(self.segments.len(), is_binding_slow && self.filter != Expr::TRUE, |index| {
                self.cancel.check().and_then(|()| Selection::new(&self.segments[index], &self.columns, &self.filter))
            })?;
        selections.retain(|selection| selection.rows() > 0);
        let rows = selections.iter().map(Selection::rows).sum();
        Context { scan: self, grouping, selections: &selections, rows, is_binding_slow }.group()
    }
}

impl Context<'_> {
    pub fn for_each_segment<T: Send>(
        &self,
        may_be_slow: bool,
        work: impl Fn(&Selection) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let work = |index: usize| self.scan.cancel.check().and_then(|()| work(&self.selections[index]));
        self.scan.workers.map(self.selections.len(), may_be_slow && self.is_binding_slow, work)
    }

    /// Whether no segment has a column as another type.
    pub fn stores_as(&self, column: usize, ty: Type) -> bool {
        self.selections
            .iter()
            .filter_map(|selection| selection.binder.reader(column))
            .all(|reader| reader.ty().arrow() == ty.arrow())
    }

    fn group(&self) -> Result<Grouped> {
        let keys = self.grouping.keys.iter().map(|expr| Key::new(expr, self)).collect::<Result<Vec<_>>>()?;
        let mut aggregates: Vec<Aggregate> =
            self.grouping.aggregates.iter().map(Aggregate::with_case_as_filter).collect();
        // Where repeats of a value do not count, a pass of its own finds the distinct ones. The main pass gives such
        // an aggregate no rows, and only takes in what that one gathers.
        let mut distincts = Vec::new();
        for (index, aggregate) in aggregates.iter_mut().enumerate() {
            let of_distinct = match aggregate.aggregator {
                Aggregator::CountDistinct if !aggregate.args[0].ty().is_nested() => Aggregate::count(),
                Aggregator::Min | Aggregator::Max if aggregate.ty == Type::String => aggregate.clone(),
                _ => continue,
            };
            distincts
                .push((index, std::mem::replace(aggregate, Aggregate { filter: Some(Expr::FALSE), ..of_distinct })));
        }
        let mut pass = Pass::new(self, keys.iter().collect(), &aggregates, None)?;
        if distincts.is_empty() {
            pass.only_cells = self.top_cells(&pass, &keys, &aggregates)?;
        }
        let mut workers = Vec::new();
        for (index, distinct) in &distincts {
            workers.extend(self.aggregate_distinct(&pass, &keys, *index, distinct)?);
        }
        if distincts.len() < aggregates.len() || distincts.iter().all(|(_, distinct)| distinct.filter.is_some()) {
            workers.extend(pass.run()?);
        }
        if keys.is_empty() {
            workers = vec![Self::only_group(&pass, workers)?.into()];
        }
        let batches =
            self.finish(&pass, workers, &Sieve::new(self.grouping.having.clone(), self.grouping.top.clone()))?;
        let layout = pass.layout.clone();
        Ok(Grouped { keys, unread_keys: self.grouping.unread_keys.to_vec(), layout, batches: batches.into_iter() })
    }

    /// With no keys there is one group, even of no rows.
    fn only_group(pass: &Pass, workers: Vec<Worker>) -> Result<Partial> {
        let mut only = pass.inputs.partial(GroupTable::flat(0..1, true));
        only.table.assign_keys(&[0]);
        workers.iter().try_for_each(|worker| only.absorb(&worker.partial, &worker.partial.all_groups())).map(|()| only)
    }

    fn finish(&self, pass: &Pass, workers: Vec<Worker>, sieve: &Sieve) -> Result<Vec<Finished>> {
        let finished = pass.merge(workers, Vec::new, |finished, partial, groups| {
            let (groups, ranks) = sieve.sift(partial, groups)?;
            if !groups.is_empty() {
                let columns = partial.accumulators.iter().map(|accumulator| accumulator.finish(&groups));
                let (keys, results) = (
                    partial.table.keys(&groups),
                    Batch { columns: columns.collect::<Result<_>>()?, rows: groups.len() },
                );
                (self.grouping.reserve)((keys.len() + ranks.len()) * 8 + results.size_bytes())?;
                finished.push(Finished { keys, results, ranks });
            }
            Ok(())
        })?;
        sieve.close();
        let mut batches: Vec<Finished> = finished.into_iter().flatten().collect();
        for batch in batches.iter_mut().filter(|batch| !batch.ranks.is_empty()) {
            let kept = sieve.contenders(&batch.ranks);
            batch.keys = take_keys(&batch.keys, pass.layout.words, &Vec::from_iter(kept.set_indices_u32()));
            batch.results = batch.results.clone().filter(&kept)?;
        }
        batches.retain(|batch| batch.results.rows > 0);
        Ok(batches)
    }

    /// Groups by the keys and the value, then adds those groups to accumulator `index` of the main pass's kind.
    fn aggregate_distinct(&self, main: &Pass, keys: &[Key], index: usize, distinct: &Aggregate) -> Result<Vec<Worker>> {
        let value = Key::new(&distinct.args[0], self)?;
        let pass = Pass::new(self, keys.iter().chain([&value]).collect(), &[], distinct.filter.as_ref())?;
        let key_digits = keys.iter().flat_map(Key::radixes).count();
        let start = || {
            let cells = main.layout.cells.filter(|&cells| cells <= CACHED_GROUPS);
            let table =
                cells.map_or_else(|| GroupTable::hashed(&main.layout, 0), |cells| GroupTable::flat(0..cells, true));
            (main.inputs.partial(table), Meter::default())
        };
        let counted = pass.merge(pass.run()?, start, |(counts, meter), pairs, groups| {
            let packed = pairs.table.keys(groups);
            let mut digits = pass.layout.unpack(&packed);
            let own = main.layout.pack_words(digits.by_ref().take(key_digits).map(Digit::Wide).collect(), groups.len());
            let own = counts.table.assign_keys(if keys.is_empty() { &own[..1] } else { &own });
            let own = if keys.is_empty() { Groups::One { group: 0, rows: groups.len() } } else { Groups::Each(&own) };
            counts.accumulators.iter_mut().for_each(|accumulator| accumulator.resize(counts.table.len()));
            match distinct.aggregator {
                Aggregator::CountDistinct => {
                    let present = value.presence(&digits.next().expect("the value has a digit"));
                    counts.accumulators[index].update(own, &[], present.as_ref())?
                }
                _ => counts.accumulators[index].update(own, &[value.decode(&mut digits)?], None)?,
            }
            meter.grow_to(counts.size_bytes(), self)
        })?;
        Ok(counted.into_iter().map(|(counts, _)| counts.into()).collect())
    }

    /// With more groups than the processor's cache holds, each aggregate misses it at every row. It is then quicker
    /// to rank the groups first, and work out the other aggregates in a second pass for the winners alone.
    fn top_cells(&self, main: &Pass, keys: &[Key], aggregates: &[Aggregate]) -> Result<Option<BooleanBuffer>> {
        let (Some(top), Some(cells)) = (&self.grouping.top, main.layout.cells) else { return Ok(None) };
        let mut used = Vec::new();
        let (having, top) =
            (self.grouping.having.gather_columns(&mut used), Top { key: top.key.gather_columns(&mut used), ..*top });
        let are_many = cells >= (8 * CACHED_GROUPS).max(top.count.saturating_mul(64));
        if used.len() == aggregates.len() || !are_many || cells > self.rows || !main.is_unfiltered() {
            return Ok(None);
        }
        let ranking: Vec<Aggregate> = used.into_iter().map(|index| aggregates[index].clone()).collect();
        let (pass, mut winners) =
            (Pass::new(self, keys.iter().collect(), &ranking, None)?, BooleanBufferBuilder::new(cells));
        winners.append_n(cells, false);
        for batch in self.finish(&pass, pass.run()?, &Sieve::new(having, Some(top)))? {
            batch.keys.into_iter().for_each(|cell| winners.set_bit(cell as usize, true));
        }
        Ok(Some(winners.finish()))
    }
}

impl Iterator for Grouped {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Self::Item> {
        let Finished { keys, results, .. } = self.batches.next()?;
        let mut digits = self.layout.unpack(&keys);
        let decode = |(index, key): (usize, &Key)| match self.unread_keys.contains(&index) {
            true => Ok(key.skip(&mut digits, results.rows)),
            false => key.decode(&mut digits),
        };
        let columns = self.keys.iter().enumerate().map(decode).chain(results.columns.into_iter().map(Ok));
        Some(columns.collect::<Result<_>>().map(|columns| Batch { columns, rows: results.rows }))
    }
}
