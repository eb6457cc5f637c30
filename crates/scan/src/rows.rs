//! A scan that returns rows, a few morsels at a time, so that a reader who stops early stops the work.

use std::collections::VecDeque;
use std::ops::Range;

use arrow::array::UInt32Array;
use arrow::compute;
use ogham_functions::Expr;
use ogham_segment::{BLOCK_ROWS, Rows};
use ogham_types::{Batch, Result, TIME_COLUMN};

use crate::binding::Bound;
use crate::leaders::Leaders;
use crate::selection::{SHARED_ROWS, Selection};
use crate::{Scan, SegmentSlice, Top};

const MORSEL_ROWS: usize = 4 * BLOCK_ROWS;
/// Waves of morsels double in size up to this many for each core.
const MAX_WAVE_PER_CORE: usize = 32;

/// Which end of time the rows within a limit must come from. The caller still sorts them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeOrder {
    Any,
    Earliest,
    Latest,
}

/// Which rows may be within a limit.
#[derive(Clone)]
pub enum RowLimit {
    None,
    First(usize, TimeOrder),
    /// By a number, a time or a string.
    Top {
        top: Top,
        has_more_keys: bool,
    },
}

pub struct RowScan {
    scan: Scan,
    leaders: Option<Leaders>,
    outputs: Vec<Expr>,
    order: TimeOrder,
    limit: usize,
    waiting: std::vec::IntoIter<SegmentSlice>,
    current: Option<Current>,
    /// Rows of the current segment that passed the filter and are not read yet.
    passed: VecDeque<Vec<u32>>,
    ready: VecDeque<Batch>,
    wave: usize,
    taken: usize,
    /// With a time order: the furthest time taken, counted from the wanted end.
    furthest: i64,
}

struct Current {
    slice: SegmentSlice,
    selection: Selection,
    outputs: Vec<Bound>,
    /// What the leaders are ranked by.
    key: Option<Bound>,
    morsels: VecDeque<Range<usize>>,
    /// How many more rows this segment may give.
    allowance: usize,
}

impl Scan {
    /// The values of `outputs` at the rows that pass. With a limit, only rows that may be within it.
    pub fn rows(mut self, outputs: Vec<Expr>, limit: RowLimit) -> RowScan {
        let is_time = |key: &Expr| key.as_column().is_some_and(|column| self.columns[column].name == TIME_COLUMN);
        let (order, limit, leaders) = match limit {
            RowLimit::None => (TimeOrder::Any, usize::MAX, None),
            RowLimit::First(count, order) => (order, count, None),
            RowLimit::Top { top, has_more_keys } => {
                let order = if is_time(&top.key) && top.is_descending { TimeOrder::Latest } else { TimeOrder::Any };
                (order, usize::MAX, Some(Leaders::new(top, has_more_keys)))
            }
        };
        let mut waiting = std::mem::take(&mut self.segments);
        if order != TimeOrder::Any {
            waiting.sort_by_key(|slice| order.nearest(slice));
        }
        RowScan {
            scan: self,
            outputs,
            order,
            limit,
            leaders,
            waiting: waiting.into_iter(),
            current: None,
            passed: VecDeque::new(),
            ready: VecDeque::new(),
            wave: 1,
            taken: 0,
            furthest: i64::MIN,
        }
    }
}

impl TimeOrder {
    /// Grows with the distance from the wanted end.
    fn distance(self, instant: i64) -> i64 {
        if self == Self::Latest { -instant } else { instant }
    }

    fn nearest(self, slice: &SegmentSlice) -> i64 {
        slice
            .times
            .iter()
            .flat_map(|times| [times.start, times.end - 1])
            .map(|instant| self.distance(instant))
            .min()
            .unwrap_or(i64::MAX)
    }
}

impl RowScan {
    /// Does a step of work; false when none is left.
    fn advance(&mut self) -> Result<bool> {
        self.scan.cancel.check()?;
        match &self.current {
            Some(_) if !self.passed.is_empty() => self.read_passed()?,
            Some(current) if current.allowance > 0 && !current.morsels.is_empty() => self.filter_wave()?,
            _ => return self.open_next(),
        }
        Ok(true)
    }

    fn open_next(&mut self) -> Result<bool> {
        let may_matter = |slice: &SegmentSlice| {
            self.taken < self.limit || (self.order != TimeOrder::Any && self.order.nearest(slice) < self.furthest)
        };
        let Some(slice) = self.waiting.next().filter(may_matter) else { return Ok(false) };
        let mut selection = Selection::new(&slice, &self.scan.columns, &self.scan.filter)?;
        let allowance = if self.order == TimeOrder::Any { self.limit - self.taken } else { self.limit };
        let most = self.leaders.as_ref().map_or(allowance, |leaders| leaders.top.count);
        selection.binder.expect_at_most(most.min(selection.rows()));
        let bind = |expr| selection.binder.bind(&selection.binder.localize(expr));
        let outputs = self.outputs.iter().map(bind).collect::<Result<_>>()?;
        let key = self.leaders.as_ref().map(|leaders| bind(&leaders.top.key)).transpose()?;
        selection.binder.expect_at_most(selection.rows());
        let mut morsels: VecDeque<_> = selection.morsels(MORSEL_ROWS).collect();
        if self.order == TimeOrder::Latest {
            morsels.make_contiguous().reverse();
        }
        self.current = Some(Current { slice, selection, outputs, key, morsels, allowance });
        Ok(true)
    }

    fn filter_wave(&mut self) -> Result<()> {
        let current = self.current.as_mut().expect("a segment is open");
        let morsels: Vec<_> = current.morsels.drain(..self.wave.min(current.morsels.len())).collect();
        self.wave = (self.wave * 2).min(MAX_WAVE_PER_CORE * self.scan.workers.cores());
        if let Some(leaders) = &self.leaders {
            current.selection.cut_off(&leaders.test()?)?;
        }
        let mut found = self.scan.workers.map(morsels.len(), morsels.len() * MORSEL_ROWS >= SHARED_ROWS, |task| {
            let mut rows = Vec::new();
            current.selection.passing_rows(morsels[task].clone(), &mut rows).map(|()| rows)
        })?;
        if let (Some(leaders), Some(key)) = (&mut self.leaders, &current.key) {
            let mut rows = found.concat();
            rows.sort_unstable();
            if !rows.is_empty() {
                leaders.offer(&key.evaluate(&Rows::of(&rows))?, &mut rows)?;
            }
            found = rows.chunks(MORSEL_ROWS).map(<[u32]>::to_vec).collect();
            if self.order == TimeOrder::Latest {
                found.reverse();
            }
        }
        let is_latest = self.order == TimeOrder::Latest;
        for mut rows in found {
            let count = rows.len().min(current.allowance);
            if count == 0 {
                continue;
            }
            if is_latest {
                drop(rows.drain(..rows.len() - count))
            } else {
                rows.truncate(count)
            }
            (current.allowance, self.taken) = (current.allowance - count, self.taken + count);
            if self.order != TimeOrder::Any {
                let row = if is_latest { rows[0] } else { rows[count - 1] };
                self.furthest = self.furthest.max(self.order.distance(current.slice.segment.time()?.get(row as usize)));
            }
            match self.passed.back_mut().filter(|earlier| earlier.len() + count <= MORSEL_ROWS) {
                Some(earlier) if is_latest => drop(earlier.splice(..0, rows)),
                Some(earlier) => earlier.append(&mut rows),
                None => self.passed.push_back(rows),
            }
        }
        Ok(())
    }

    fn read_passed(&mut self) -> Result<()> {
        let current = self.current.as_ref().expect("a segment is open");
        let batches: Vec<_> = self.passed.drain(..self.passed.len().min(2 * self.scan.workers.cores())).collect();
        self.ready.extend(self.scan.workers.map(batches.len(), true, |task| {
            let rows = Rows::of(&batches[task]);
            let mut columns =
                current.outputs.iter().map(|output| output.evaluate(&rows)).collect::<Result<Vec<_>>>()?;
            if self.order == TimeOrder::Latest && self.leaders.is_none() {
                columns =
                    compute::take_arrays(&columns, &UInt32Array::from_iter_values((0..rows.len() as u32).rev()), None)?;
            }
            Ok(Batch { columns, rows: rows.len() })
        })?);
        Ok(())
    }
}

impl Iterator for RowScan {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.ready.is_empty() {
            match self.advance() {
                Ok(true) => {}
                Ok(false) => return None,
                Err(error) => return Some(Err(error)),
            }
        }
        self.ready.pop_front().map(Ok)
    }
}
