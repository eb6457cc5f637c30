//! A key that is a function of parts with few values. It is worked out once for each combination of them.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{ArrayRef, AsArray};
use ogham_functions::{Expr, Function, position_or_push};
use ogham_segment::Rows;
use ogham_types::{Result, TIME_COLUMN, Type};

use super::Key;
use super::coding::Coding;
use crate::grouping::Context;
use crate::layout::{Digit, Layout};
use crate::shared_ids::SharedIds;

const UNKNOWN: u32 = u32::MAX;
/// Up to this many combinations are all worked out at the start, which tells how few the results are.
const MAX_EAGER_CELLS: usize = 1 << 16;

pub(super) struct Composite {
    parts: Vec<Key>,
    layout: Layout,
    /// Its columns are the parts.
    function: Expr,
    /// The key's code for each combination that has been met.
    codes: Vec<AtomicU32>,
}

impl Composite {
    pub fn new(expr: &Expr, context: &Context) -> Result<Option<(Self, Coding)>> {
        let mut splitter = Splitter { context, parts: Vec::new() };
        let Some(function) = splitter.inside(expr, false).filter(|_| !splitter.parts.is_empty()) else {
            return Ok(None);
        };
        let is_whole = |part: &Expr| {
            part.ty() == Type::String || part.ty().arrow() == Type::Long.arrow() || !part.args().is_empty()
        };
        if !splitter.parts.iter().all(is_whole) {
            return Ok(None);
        }
        let parts = splitter.parts.iter().map(|part| Key::new(part, context)).collect::<Result<Vec<_>>>()?;
        let layout = Layout::new(parts.iter().flat_map(Key::radixes));
        let Some(cells) = layout.cells.filter(|&cells| cells <= context.rows.max(256)) else { return Ok(None) };
        let mut composite = Self { parts, layout, function, codes: Vec::new() };

        // A combination that no row has may fail, so a failure is left to the rows.
        let is_eager = cells <= (context.rows / 32).clamp(256, MAX_EAGER_CELLS);
        let results = is_eager.then(|| composite.evaluate(&Vec::from_iter(0..cells as u64)).ok()).flatten();
        let ids = Arc::<SharedIds>::default();
        let (coding, codes) = match (results, expr.ty() == Type::String) {
            (Some(results), true) => {
                let codes = ids.intern(results.as_string());
                (Coding::Strings { radix: ids.id_count() as u64, ids, is_own: true }, codes)
            }
            (Some(results), false) => Coding::listing(&results)?,
            (None, true) => (Coding::Strings { ids, radix: cells as u64 + 1, is_own: true }, vec![UNKNOWN; cells]),
            (None, false) => return Ok(None),
        };
        composite.codes = codes.into_iter().map(AtomicU32::new).collect();
        Ok(Some((composite, coding)))
    }

    fn evaluate(&self, cells: &[u64]) -> Result<ArrayRef> {
        let mut digits = self.layout.unpack(cells);
        let parts = self.parts.iter().map(|part| part.decode(&mut digits)).collect::<Result<Vec<_>>>()?;
        self.function.evaluate(&parts, cells.len())
    }

    pub fn read(&self, segment: usize, rows: &Rows, coding: &Coding) -> Result<Digit> {
        let mut digits = Vec::with_capacity(self.parts.len());
        self.parts.iter().try_for_each(|part| part.read(segment, rows, &mut digits).map(drop))?;
        Ok(match self.layout.pack_cells(digits) {
            Digit::Constant(cell) => Digit::Constant(self.codes_of(&[cell], coding)?[0]),
            cells => Digit::Each(self.codes_of(&cells.into_each(rows.len()), coding)?),
        })
    }

    fn codes_of(&self, cells: &[u32], coding: &Coding) -> Result<Vec<u32>> {
        let known = &self.codes[..];
        let look_up = || cells.iter().map(|&cell| known[cell as usize].load(Relaxed)).collect::<Vec<_>>();
        let codes = look_up();
        let (Coding::Strings { ids, .. }, true) = (coding, codes.contains(&UNKNOWN)) else { return Ok(codes) };
        let mut new: Vec<u64> =
            cells.iter().zip(codes).filter(|(_, code)| *code == UNKNOWN).map(|(&cell, _)| cell.into()).collect();
        new.sort_unstable();
        new.dedup();
        let codes = ids.intern(self.evaluate(&new)?.as_string());
        new.iter().zip(codes).for_each(|(&cell, code)| known[cell as usize].store(code, Relaxed));
        Ok(look_up())
    }
}

struct Splitter<'a> {
    context: &'a Context<'a>,
    parts: Vec<Expr>,
}

impl Splitter<'_> {
    fn part(&mut self, expr: Expr) -> Expr {
        let ty = expr.ty();
        Expr::column(position_or_push(&mut self.parts, expr), ty)
    }

    /// Parts are evaluated at every row. So where a test guards an expression, only its columns may be parts.
    fn whole(&mut self, expr: &Expr, is_guarded: bool) -> Option<Expr> {
        let has_codes = |index: usize| {
            let column = &self.context.scan.columns[index];
            column.ty == Type::String || column.name == TIME_COLUMN
        };
        match expr.ty() {
            _ if expr.is_constant() => Some(expr.clone()),
            Type::MultiString | Type::Sketch(_) => None,
            ty if ty.is_nested() => self.inside(expr, is_guarded),
            ty if let Some(column) = expr.as_column() => {
                self.context.stores_as(column, ty).then(|| self.part(expr.clone()))
            }
            _ if !is_guarded && expr.only_column().is_some_and(has_codes) => Some(self.part(expr.clone())),
            _ => self.inside(expr, is_guarded),
        }
    }

    fn inside(&mut self, expr: &Expr, is_guarded: bool) -> Option<Expr> {
        let Expr::Call { function, args, ty } = expr else { return None };
        let mut args = args.clone();
        if *function == Function::Case && !is_guarded {
            // Which branch a row takes is one part, however many the tests.
            let number = |position: usize| Expr::literal(position as i64 / 2);
            let is_test = |position: usize, all: usize| position.is_multiple_of(2) && position + 1 < all;
            let count = args.len();
            let numbered = args
                .iter()
                .enumerate()
                .map(|(position, arg)| if is_test(position, count) { arg.clone() } else { number(position) });
            let branch = self.part(Expr::Call { function: Function::Case, args: numbered.collect(), ty: Type::Long });
            for (position, arg) in args.iter_mut().enumerate() {
                *arg = if is_test(position, count) {
                    branch.clone().equals(number(position)).ok()?
                } else {
                    self.whole(arg, true)?
                };
            }
        } else {
            let is_guarded = is_guarded || matches!(function, Function::And | Function::Or);
            args = args.iter().map(|arg| self.whole(arg, is_guarded)).collect::<Option<_>>()?;
        }
        Some(Expr::Call { function: function.clone(), args, ty: *ty })
    }
}
