//! For a sorted scan with a limit: the best keys so far, and the test that a later row must pass to displace one.

use arrow::array::{Array, ArrayRef, UInt32Array, make_comparator, new_empty_array};
use arrow::compute::{self, SortOptions};
use ogham_functions::{Comparison, Expr, comparable};
use ogham_types::{Result, Value};

use crate::Top;

pub(crate) struct Leaders {
    pub top: Top,
    /// Whether a later row that ties with the last leader may still win, by a further key.
    keeps_ties: bool,
    keys: ArrayRef,
}

impl Leaders {
    pub fn new(top: Top, keeps_ties: bool) -> Self {
        Self { keys: new_empty_array(&top.key.ty().arrow()), top, keeps_ties }
    }

    /// Takes in the keys of some rows, and drops the rows that are beaten already.
    pub fn offer(&mut self, keys: &ArrayRef, rows: &mut Vec<u32>) -> Result<()> {
        let (known, all) = (self.keys.len(), compute::concat(&[&self.keys, keys])?);
        if all.len() < self.top.count {
            self.keys = all;
            return Ok(());
        }
        let options = SortOptions { descending: self.top.is_descending, nulls_first: self.top.has_nulls_first };
        let (ordered, mut positions) = (comparable(&all), Vec::from_iter(0..all.len() as u32));
        let order = make_comparator(&ordered, &ordered, options)?;
        let last = *positions.select_nth_unstable_by(self.top.count - 1, |&a, &b| order(a as usize, b as usize)).1;
        positions.truncate(self.top.count);
        self.keys = compute::take(&all, &UInt32Array::from(positions), None)?;
        let mut position = known..;
        rows.retain(|_| position.next().is_some_and(|position| order(position, last as usize).is_le()));
        Ok(())
    }

    pub fn test(&self) -> Result<Expr> {
        if self.keys.len() < self.top.count {
            return Ok(Expr::TRUE);
        }
        let Top { key, is_descending, has_nulls_first, count } = &self.top;
        let (last, is_null) = (Value::from_array(&self.keys, count - 1), key.clone().is_null());
        if last == Value::Null {
            let (better, ties) = (
                if *has_nulls_first { Expr::FALSE } else { is_null.clone().negated() },
                self.keeps_ties.then_some(is_null),
            );
            return Ok(Expr::or(std::iter::once(better).chain(ties)));
        }
        let below = if self.keeps_ties { Comparison::LessOrEqual } else { Comparison::Less };
        let better = key.clone().compare(
            if *is_descending { below.flipped() } else { below },
            Expr::Literal { value: last, ty: key.ty() },
        )?;
        Ok(Expr::or(std::iter::once(better).chain(has_nulls_first.then_some(is_null))))
    }
}
