//! One pass over the rows, which all threads share.
//!
//! A thread starts with a hash table, unless a flat array is sure to be cheap. It moves to a flat array if its groups
//! come to fill one. If new groups keep coming, it sets its rows aside in parts, to be grouped a part at a time.

use std::ops::Range;
use std::sync::OnceLock;

use arrow::buffer::BooleanBuffer;
use ogham_functions::aggregate::{Aggregate, Groups};
use ogham_functions::{Expr, mark_each, true_rows};
use ogham_segment::{BLOCK_ROWS, Rows};
use ogham_types::{Error, Result};
use parking_lot::Mutex;

use super::inputs::Inputs;
use super::partial::Partial;
use super::parts::{Backlog, Division, PART_ROWS};
use super::{Context, Meter};
use crate::binding::Bound;
use crate::keys::Key;
use crate::layout::{Digit, Layout};
use crate::selection::{MORSEL_ROWS, SHARED_ROWS};

/// A hash table becomes a flat array once it has a group for one cell in this many.
const FLAT_FILL_RATIO: usize = 16;
/// More groups than this outgrow the processor's nearest large cache.
pub(super) const CACHED_GROUPS: usize = 1 << 15;
/// Past this many, a hash table is slow even if few of its rows are new.
const MAX_HASHED_GROUPS: usize = 1 << 20;
const LANES: usize = 8;
const MAX_SPREAD_CELLS: usize = 256;
/// Multi-value keys multiply rows. A batch that has grown past this is halved before the next such key.
const MAX_EXPLODED_ROWS: usize = 1 << 14;

pub(super) struct Pass<'a> {
    pub context: &'a Context<'a>,
    keys: Vec<&'a Key>,
    pub layout: Layout,
    pub inputs: Inputs,
    /// For each segment, a further test of the rows.
    tests: Option<Vec<Bound>>,
    /// If given, only rows in the cells that this marks are aggregated.
    pub only_cells: Option<BooleanBuffer>,
    pub division: Division,
    /// With few cells, each row's cell is in one of several copies, so that it need not wait for the row before.
    lane_starts: Vec<u32>,
    /// The groups of each part, where backlogs grew too large to keep until the end.
    parts: OnceLock<Vec<Part>>,
}

type Part = Mutex<Option<(Partial, Meter)>>;

/// What one thread has gathered.
pub(super) struct Worker {
    pub partial: Partial,
    pub backlog: Option<Backlog>,
    meter: Meter,
    rows_tried: usize,
    rows_added: usize,
}

impl From<Partial> for Worker {
    fn from(partial: Partial) -> Self {
        Self { partial, backlog: None, meter: Meter::default(), rows_tried: 0, rows_added: 0 }
    }
}

impl<'a> Pass<'a> {
    pub fn new(
        context: &'a Context,
        keys: Vec<&'a Key>,
        aggregates: &[Aggregate],
        test: Option<&Expr>,
    ) -> Result<Self> {
        let layout = Layout::new(keys.iter().flat_map(|key| key.radixes()));
        let bind = |test: &Expr| {
            context.for_each_segment(true, |selection| {
                selection.binder.bind(&selection.binder.localize(&test.clone().is_true()))
            })
        };
        let is_spread = |&cells: &usize| {
            (2..=MAX_SPREAD_CELLS).contains(&cells)
                && context.rows >= SHARED_ROWS
                && !aggregates.is_empty()
                && aggregates.iter().all(Aggregate::is_light)
        };
        let lane_starts = |cells: usize| (0..2 * BLOCK_ROWS).map(|row| (row % LANES * cells) as u32).collect();
        Ok(Self {
            lane_starts: layout.cells.filter(is_spread).map(lane_starts).unwrap_or_default(),
            context,
            keys,
            division: Division::new(context.rows, layout.words),
            layout,
            inputs: Inputs::new(aggregates, context)?,
            tests: test.map(bind).transpose()?,
            only_cells: None,
            parts: OnceLock::new(),
        })
    }

    pub fn is_unfiltered(&self) -> bool {
        self.tests.is_none()
            && self.only_cells.is_none()
            && self.context.selections.iter().all(|selection| selection.passes_every_row())
    }

    /// Clearing and reading a cell costs about as much as aggregating a row, if it has accumulators.
    fn affordable_cells(&self, rows: usize) -> Option<usize> {
        let most = if self.inputs.has_aggregates() { rows } else { rows * 16 };
        self.layout.cells.filter(|&cells| cells <= most.max(1 << 12))
    }

    pub fn run(&self) -> Result<Vec<Worker>> {
        let Context { scan, selections, rows, .. } = *self.context;
        let morsels: Vec<(usize, Range<usize>)> = (0..selections.len())
            .flat_map(|segment| selections[segment].morsels(MORSEL_ROWS).map(move |morsel| (segment, morsel)))
            .collect();
        let is_unfiltered = self.is_unfiltered();
        let cells = self.affordable_cells(if is_unfiltered { rows / 2 } else { (rows / 64).min(1 << 16) });
        let reads_nothing = is_unfiltered && self.keys.is_empty() && self.inputs.is_empty();
        let lanes = if self.lane_starts.is_empty() { 1 } else { LANES };
        let start = || {
            let partial = cells.map_or_else(
                || self.inputs.hashed_partial(&self.layout, 0),
                |cells| self.inputs.flat_partial(0..cells * lanes),
            );
            (Worker::from(partial), Vec::new())
        };
        let states = scan.workers.fold(
            morsels.len(),
            rows >= SHARED_ROWS && !reads_nothing,
            start,
            |(worker, scratch), task| {
                let (segment, morsel) = morsels[task].clone();
                if reads_nothing {
                    return self.add(worker, segment, Rows::Range(morsel));
                }
                scan.cancel.check()?;
                let before = (worker.partial.table.len(), worker.rows_added);
                worker.rows_tried += morsel.len();
                selections[segment].for_each_batch(morsel, scratch, |rows| self.add_passing(worker, segment, rows))?;
                self.adapt(worker, before)
            },
        )?;
        let seal = |(mut worker, _): (Worker, _)| {
            if let Some(cells) = cells.filter(|_| lanes > 1) {
                let spread = std::mem::replace(&mut worker.partial, self.inputs.flat_partial(0..cells));
                let groups = spread.all_groups();
                worker.partial.absorb_as(
                    &Vec::from_iter(groups.iter().map(|&group| u64::from(group) % cells as u64)),
                    &spread,
                    &groups,
                )?;
            }
            worker.backlog.iter_mut().try_for_each(|backlog| backlog.seal(self.division)).map(|()| worker)
        };
        states.into_iter().map(seal).collect()
    }

    /// Chooses how to go on, given the groups and rows before the last morsel, and accounts for the memory.
    fn adapt(&self, worker: &mut Worker, (groups_before, rows_before): (usize, usize)) -> Result<()> {
        let groups = worker.partial.table.len();
        if let Some(backlog) =
            worker.backlog.as_mut().filter(|backlog| backlog.size_bytes > self.context.grouping.backlog_bytes)
        {
            self.clear(backlog)?;
        } else if worker.backlog.is_none() && !worker.partial.table.is_flat() {
            let expected_rows =
                (self.context.rows as f64 * worker.rows_added as f64 / worker.rows_tried as f64) as usize;
            let is_growing =
                (groups - groups_before) * 4 > worker.rows_added - rows_before && expected_rows > 8 * groups;
            let is_too_large = groups > if is_growing { CACHED_GROUPS } else { MAX_HASHED_GROUPS };
            let is_filled = |&cells: &usize| groups * FLAT_FILL_RATIO >= cells;
            if let Some(cells) = self.affordable_cells(expected_rows).filter(|cells| is_too_large || is_filled(cells)) {
                let hashed = std::mem::replace(&mut worker.partial, self.inputs.flat_partial(0..cells));
                worker.partial.absorb(&hashed, &hashed.all_groups())?;
            } else if is_too_large {
                worker.backlog = Some(Backlog::default());
            }
        }
        let others = self
            .keys
            .iter()
            .map(|key| key.own_bytes())
            .chain(worker.backlog.as_ref().map(|backlog| backlog.size_bytes));
        worker.meter.grow_to(worker.partial.size_bytes() + others.sum::<usize>(), self.context)
    }

    /// Groups the rows of a backlog now.
    fn clear(&self, backlog: &mut Backlog) -> Result<()> {
        backlog.seal(self.division)?;
        let parts = self.parts.get_or_init(|| (0..self.division.parts).map(|_| Mutex::default()).collect());
        for (index, part) in parts.iter().enumerate() {
            let mut part = part.lock();
            let (partial, meter) =
                part.get_or_insert_with(|| (self.inputs.hashed_partial(&self.layout, 0), Meter::default()));
            backlog.feed(index, partial, &self.inputs, self.division)?;
            meter.grow_to(partial.size_bytes(), self.context)?;
        }
        *backlog = Backlog::default();
        Ok(())
    }

    /// What a part has gathered so far.
    pub fn take_part(&self, part: usize, expected_groups: usize) -> Partial {
        let gathered = self.parts.get().and_then(|parts| parts[part].lock().take());
        gathered.map_or_else(
            || self.inputs.hashed_partial(&self.layout, expected_groups.min(2 * PART_ROWS)),
            |(partial, _)| partial,
        )
    }

    fn add_passing(&self, worker: &mut Worker, segment: usize, rows: Rows) -> Result<()> {
        let Some(tests) = &self.tests else { return self.add(worker, segment, rows) };
        let passing: Vec<u32> =
            true_rows(&tests[segment].evaluate(&rows)?).set_indices().map(|index| rows.get(index) as u32).collect();
        if passing.is_empty() { Ok(()) } else { self.add(worker, segment, Rows::At(&passing)) }
    }

    fn add(&self, worker: &mut Worker, segment: usize, rows: Rows) -> Result<()> {
        let (mut digits, mut exploded) = (Vec::with_capacity(self.keys.len()), None::<Vec<u32>>);
        for key in &self.keys {
            let current = exploded.as_deref().map_or(rows.clone(), Rows::At);
            if key.is_multi_value() && current.len() > MAX_EXPLODED_ROWS {
                return self.add_in_halves(worker, segment, rows);
            }
            let earlier = digits.len();
            if let Some(owners) = key.read(segment, &current, &mut digits)? {
                digits[..earlier].iter_mut().for_each(|digit| digit.repeat(&owners));
                exploded = Some(current.at(owners));
            }
        }
        let (mut rows, wanted_rows) = (exploded.as_deref().map_or(rows, Rows::At), &mut Vec::new());
        let assigned = if let Some(wanted) = &self.only_cells {
            let (cells, bits) = (self.layout.pack_cells(digits).into_each(rows.len()), wanted.values());
            let found = mark_each(&cells, |cell| bits[cell as usize / 8] >> (cell % 8) & 1 == 1);
            let keys: Vec<u64> = found.set_indices().map(|row| cells[row].into()).collect();
            if keys.is_empty() {
                return Ok(());
            }
            *wanted_rows = rows.at(found.set_indices_u32().collect());
            rows = Rows::At(wanted_rows);
            Digit::Each(worker.partial.table.assign_keys(&keys))
        } else if let Some(backlog) = &mut worker.backlog {
            let columns = self.inputs.read_all(self.inputs.at(segment, &rows))?;
            return backlog.push(&self.layout.pack_words(digits, rows.len()), columns, self.division);
        } else {
            worker.partial.table.assign(&self.layout, digits, rows.len(), &self.lane_starts)
        };
        let groups = match &assigned {
            Digit::Constant(group) => Groups::One { group: *group, rows: rows.len() },
            Digit::Each(groups) => Groups::Each(groups),
            Digit::Wide(_) => unreachable!("group numbers are narrow"),
        };
        worker.rows_added += rows.len();
        self.inputs.accumulate(&mut worker.partial, groups, self.inputs.at(segment, &rows))
    }

    fn add_in_halves(&self, worker: &mut Worker, segment: usize, rows: Rows) -> Result<()> {
        if rows.len() == 1 {
            return Err(Error::limit(format!(
                "one row has over {MAX_EXPLODED_ROWS} combinations of multi-value keys; group by fewer of them"
            )));
        }
        let rows: Vec<u32> = rows.iter().map(|row| row as u32).collect();
        rows.chunks(rows.len().div_ceil(2)).try_for_each(|half| self.add(worker, segment, Rows::At(half)))
    }
}
