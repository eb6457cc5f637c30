//! Leaving out the groups that the query will not return, before their keys are decoded.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{ArrayRef, AsArray, NullArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::Int64Type;
use ogham_functions::{Expr, comparable, map_each, mark_each, true_rows};
use ogham_types::Result;
use parking_lot::Mutex;

use super::partial::Partial;
use crate::Top;

/// The columns of its expressions are the results of the aggregates.
pub(super) struct Sieve {
    having: Expr,
    top: Option<Top>,
    /// Among these are the lowest ranks so far. Lower is better.
    best: Mutex<Vec<i64>>,
    cutoff: AtomicI64,
}

impl Sieve {
    pub fn new(having: Expr, top: Option<Top>) -> Self {
        Self { having, top: top.filter(|top| top.count > 0), best: Mutex::default(), cutoff: AtomicI64::new(i64::MAX) }
    }

    /// The groups that may be needed, and their ranks if there is a top.
    pub fn sift(&self, partial: &Partial, groups: &[u32]) -> Result<(Vec<u32>, Vec<i64>)> {
        let groups = match self.having == Expr::TRUE {
            true => groups.to_vec(),
            false => picked(groups, &true_rows(&evaluate(&self.having, partial, groups)?)),
        };
        let Some(top) = &self.top else { return Ok((groups, Vec::new())) };
        let values = comparable(&evaluate(&top.key, partial, &groups)?);
        let inversion = -i64::from(top.is_descending);
        let mut ranks = map_each(values.as_primitive::<Int64Type>().values(), |value| value ^ inversion);
        // Null ties with the furthest value, which only keeps more groups.
        if let Some(nulls) = values.nulls() {
            (!nulls.inner())
                .set_indices()
                .for_each(|row| ranks[row] = if top.has_nulls_first { i64::MIN } else { i64::MAX });
        }
        let kept = self.contenders(&ranks);
        let (groups, ranks) = (picked(&groups, &kept), picked(&ranks, &kept));
        if !ranks.is_empty() {
            let mut best = self.best.lock();
            best.extend(&ranks);
            self.tighten(&mut best, top.count.saturating_mul(2));
        }
        let kept = self.contenders(&ranks);
        Ok((picked(&groups, &kept), picked(&ranks, &kept)))
    }

    fn tighten(&self, best: &mut Vec<i64>, when_over: usize) {
        if let Some(top) = self.top.as_ref().filter(|_| best.len() > when_over) {
            self.cutoff.store(*best.select_nth_unstable(top.count - 1).1, Relaxed);
            best.truncate(top.count);
        }
    }

    /// Makes the cutoff exact, once every group has been sifted.
    pub fn close(&self) {
        self.top.as_ref().inspect(|top| self.tighten(&mut self.best.lock(), top.count));
    }

    pub fn contenders(&self, ranks: &[i64]) -> BooleanBuffer {
        let cutoff = self.cutoff.load(Relaxed);
        mark_each(ranks, |rank| rank <= cutoff)
    }
}

fn picked<T: Copy>(values: &[T], marks: &BooleanBuffer) -> Vec<T> {
    marks.set_indices().map(|row| values[row]).collect()
}

fn evaluate(expr: &Expr, partial: &Partial, groups: &[u32]) -> Result<ArrayRef> {
    let unread: ArrayRef = std::sync::Arc::new(NullArray::new(groups.len()));
    let results = partial.accumulators.iter().enumerate();
    let results = results
        .map(|(index, accumulator)| if expr.reads(index) { accumulator.finish(groups) } else { Ok(unread.clone()) });
    expr.evaluate(&results.collect::<Result<Vec<_>>>()?, groups.len())
}
