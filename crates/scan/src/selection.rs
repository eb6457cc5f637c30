//! From a segment's time ranges and the filter to batches of surviving rows.

use std::ops::Range;
use std::sync::Arc;

use ogham_functions::Expr;
use ogham_segment::kernels::Simd;
use ogham_segment::{BLOCK_ROWS, Rows, Segment};
use ogham_types::{Column, Result};

use crate::SegmentSlice;
use crate::binding::Binder;
use crate::masks::{is_empty, mask_of};
use crate::predicate::Predicate;

/// The unit of work that a thread takes.
pub(crate) const MORSEL_ROWS: usize = 32 * BLOCK_ROWS;
/// Fewer rows than this take less time than waking a thread.
pub(crate) const SHARED_ROWS: usize = 4 * MORSEL_ROWS;

pub(crate) struct Selection {
    pub segment: Arc<Segment>,
    pub binder: Binder,
    predicate: Predicate,
    /// A further test, which may change as the scan goes on.
    cutoff: Predicate,
    ranges: Vec<Range<usize>>,
}

impl Selection {
    pub fn new(slice: &SegmentSlice, columns: &[Column], filter: &Expr) -> Result<Self> {
        let (segment, whole) = (&slice.segment, slice.segment.footer().time);
        let mut ranges = Vec::new();
        for times in &slice.times {
            ranges.push(if *times == whole {
                0..segment.rows()
            } else {
                segment.time()?.lower_bound(times.start)..segment.time()?.lower_bound(times.end)
            });
        }
        let binder = Binder::new(segment, columns, ranges.iter().map(Range::len).sum())?;
        let predicate = Predicate::compile(&binder, &binder.localize(filter), true)?;
        ranges.retain(|range| !range.is_empty() && !matches!(predicate, Predicate::Constant(false)));
        Ok(Self { segment: segment.clone(), binder, predicate, cutoff: Predicate::Constant(true), ranges })
    }

    /// Makes [`Self::passing_rows`] leave out the rows that fail this too.
    pub fn cut_off(&mut self, test: &Expr) -> Result<()> {
        self.cutoff = Predicate::compile(&self.binder, &self.binder.localize(test), true)?;
        Ok(())
    }

    /// How many rows the filter is tried on.
    pub fn rows(&self) -> usize {
        self.ranges.iter().map(Range::len).sum()
    }

    pub fn passes_every_row(&self) -> bool {
        matches!(self.predicate, Predicate::Constant(true))
    }

    pub fn morsels(&self, size: usize) -> impl Iterator<Item = Range<usize>> {
        self.ranges.iter().flat_map(move |range| aligned_chunks(range.clone(), size))
    }

    /// Appends the rows of a morsel that pass.
    pub fn passing_rows(&self, morsel: Range<usize>, rows: &mut Vec<u32>) -> Result<()> {
        for range in aligned_chunks(morsel, BLOCK_ROWS) {
            let (block, mut mask) = (range.start / BLOCK_ROWS, mask_of(range));
            // The filter must guard an expression that may fail.
            let (first, second) =
                if self.cutoff.may_fail() { (&self.predicate, &self.cutoff) } else { (&self.cutoff, &self.predicate) };
            first.narrow(block, &mut mask)?;
            if !is_empty(&mask) {
                second.narrow(block, &mut mask)?;
            }
            if !is_empty(&mask) {
                Simd::widest().positions(&mask, (block * BLOCK_ROWS) as u32, rows);
            }
        }
        Ok(())
    }

    /// Hands over the rows of a morsel that pass, in batches small enough to stay in the processor's cache.
    /// Sparse rows are gathered from many blocks, so that a batch is worth its fixed cost.
    pub fn for_each_batch(
        &self,
        morsel: Range<usize>,
        rows: &mut Vec<u32>,
        mut visit: impl FnMut(Rows) -> Result<()>,
    ) -> Result<()> {
        rows.clear();
        for range in aligned_chunks(morsel.clone(), BLOCK_ROWS) {
            if self.passes_every_row() {
                visit(Rows::Range(range))?;
                continue;
            }
            self.passing_rows(range.clone(), rows)?;
            if rows.len() >= BLOCK_ROWS * 3 / 4 || (range.end == morsel.end && !rows.is_empty()) {
                visit(Rows::of(rows))?;
                rows.clear();
            }
        }
        Ok(())
    }
}

/// Cuts a range at the multiples of `size`.
fn aligned_chunks(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    (range.start / size..range.end.div_ceil(size))
        .map(move |chunk| range.start.max(chunk * size)..range.end.min((chunk + 1) * size))
}
