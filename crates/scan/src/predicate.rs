//! A filter compiled for one segment, which narrows the mask of a block.
//!
//! | Test | Becomes |
//! |---|---|
//! | Comparisons of a column with literals | Ranges of its packed integers, tested against zone maps and then with SIMD |
//! | Any test of one string column | The ids that pass, found once from the dictionary |
//! | Any test of one long column with a narrow range | The values that pass, found once from the range |
//! | A few rare values | Their rows, from the inverted index |
//! | Anything else | An expression, evaluated last and only at the rows that are left |

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanBufferBuilder, Int64Array};
use arrow::buffer::BooleanBuffer;
use ogham_functions::{Expr, Function, ValueSet, mark_each, true_rows};
use ogham_segment::{BLOCK_ROWS, BLOCK_WORDS, BlockMask, ColumnReader, NULL_ID, Numbers, Rows, Strings};
use ogham_types::{Result, Type};

use crate::binding::{Binder, Bound};
use crate::masks::{
    MAX_RANGE_PASSES, combine, count_rows, is_empty, keep_marked, mask_of, narrow_by_any_value, narrow_by_ranges,
    narrow_by_table, retain,
};
use crate::ranges::Ranges;

const MAX_INDEXED_IDS: f64 = 256.0;

pub(crate) enum Predicate {
    Constant(bool),
    And(Vec<Predicate>),
    Or(Vec<Predicate>),
    Ids {
        strings: Arc<Strings>,
        ranges: Ranges,
        passes: Vec<bool>,
    },
    /// The stored integers that pass, for each scale that the column's blocks have.
    Numbers {
        numbers: Arc<Numbers>,
        by_scale: Vec<(u8, Ranges)>,
        /// If not empty, whether each long passes, from the column's least.
        passes: Vec<bool>,
    },
    Null {
        numbers: Arc<Numbers>,
        is_null: bool,
    },
    Listed(Vec<u32>),
    Evaluated(Bound),
}

impl Predicate {
    /// The rows for which a localized test is `wanted`, as opposed to the opposite or unknown.
    pub fn compile(binder: &Binder, test: &Expr, wanted: bool) -> Result<Self> {
        let test = if wanted { test.as_filter() } else { test };
        let as_wanted = |test: &Expr| if wanted { test.clone() } else { test.clone().negated() };
        if test.is_constant()
            && let Ok(result) = as_wanted(test).evaluate(&[], 1)
        {
            return Ok(Self::Constant(true_rows(&result).value(0)));
        }
        // A multi-value row fails a test only if all its values do, which the ids that fail cannot tell.
        if let Some((strings, function)) =
            binder.function_of_strings(test).filter(|(strings, _)| wanted || !strings.is_multi_value())
            && let Some(ids) = passing_ids(binder, strings, &as_wanted(&function))?
        {
            return Self::of_ids(strings, ids);
        }
        if let Some(ColumnReader::Numbers(numbers)) = test.only_column().and_then(|column| binder.reader(column)) {
            let is_long_list = matches!(test, Expr::Call { function: Function::In(set), .. } if matches!(&**set, ValueSet::Numbers(set) if set.len() > MAX_RANGE_PASSES));
            if is_long_list && let Some(predicate) = Self::over_range(binder, numbers, &as_wanted(test)) {
                return Ok(predicate);
            }
            if let Some(ranges) = Ranges::of(test, None)? {
                return Ok(Self::of_numbers(numbers, if wanted { ranges } else { ranges.complement() }));
            }
            if matches!(test, Expr::Call { function: Function::IsNull, args, .. } if args[0].as_column().is_some()) {
                let constant = Self::Constant(!wanted);
                return Ok(if numbers.has_nulls() {
                    Self::Null { numbers: numbers.clone(), is_null: wanted }
                } else {
                    constant
                });
            }
            if let Some(predicate) = Self::over_range(binder, numbers, &as_wanted(test)) {
                return Ok(predicate);
            }
        }
        match test {
            Expr::Call { function: Function::Not, args, .. } => Self::compile(binder, &args[0], !wanted),
            Expr::Call { function: function @ (Function::And | Function::Or), args, .. } => {
                let parts =
                    joined_by_column(function, args).into_iter().map(|part| Self::compile(binder, &part, wanted));
                Ok(Self::connect((*function == Function::And) == wanted, parts.collect::<Result<_>>()?))
            }
            _ => Ok(Self::Evaluated(binder.bind(&as_wanted(test))?)),
        }
    }

    fn of_ids(strings: &Arc<Strings>, ids: Ranges) -> Result<Self> {
        let id_count = strings.dictionary().id_count();
        let in_use = i64::from(!strings.has_nulls())..=id_count as i64 - 1;
        let ranges = ids.clip(&in_use);
        if ranges.0.is_empty() || ranges.0 == [in_use] {
            return Ok(Self::Constant(!ranges.0.is_empty()));
        }
        let each_id = || ranges.0.iter().cloned().flatten();
        if ranges.count() <= MAX_INDEXED_IDS
            && let Some(rows) = strings.indexed_rows(each_id().map(|id| id as u32))?
        {
            return Ok(Self::Listed(rows));
        }
        let (mut ranges, mut passes) = (ranges, Vec::new());
        if ranges.0.len() > MAX_RANGE_PASSES || strings.translation().is_some() {
            passes.resize(id_count, false);
            ranges.0.iter().for_each(|ids| passes[*ids.start() as usize..=*ids.end() as usize].fill(true));
        }
        if let Some(ids) = strings.translation() {
            passes = ids.iter().map(|&id| passes[id as usize]).collect();
            ranges = Ranges::of_marks(&mark_each(&passes, |passes| passes), 0);
        }
        Ok(Self::Ids { strings: strings.clone(), ranges, passes })
    }

    /// Tries a test on every long from a column's least to its greatest, if those are few. `None` too if null passes,
    /// or if any fails, since no row may have it.
    fn over_range(binder: &Binder, numbers: &Arc<Numbers>, test: &Expr) -> Option<Self> {
        let (min, max) = numbers.bounds().filter(|_| numbers.ty() == Type::Long)?.into_inner();
        let count = usize::try_from(max.abs_diff(min)).ok().filter(|&span| span < binder.expected_rows() / 2)? + 1;
        let test = test.gather_columns(&mut Vec::new());
        let passing = |longs: Int64Array| {
            let rows = longs.len();
            test.evaluate(&[Arc::new(longs) as ArrayRef], rows).ok().map(|results| true_rows(&results))
        };
        if numbers.has_nulls() && passing(Int64Array::new_null(1))?.value(0) {
            return None;
        }
        let passing = passing(Int64Array::from_iter_values((0..count).map(|distance| min + distance as i64)))?;
        let ranges = Ranges::of_marks(&passing, min);
        Some(Self::Numbers { numbers: numbers.clone(), by_scale: vec![(0, ranges)], passes: passing.iter().collect() })
    }

    fn of_numbers(numbers: &Arc<Numbers>, keys: Ranges) -> Self {
        let mut by_scale: Vec<(u8, Ranges)> = Vec::new();
        if numbers.ty() == Type::Long {
            by_scale.extend(numbers.bounds().map(|bounds| (0, keys.clip(&bounds))));
        } else {
            for block in numbers.packed().blocks() {
                if by_scale.iter().all(|(scale, _)| *scale != block.scale) {
                    by_scale.push((
                        block.scale,
                        Ranges::new(keys.0.iter().map(|keys| numbers.integers_for(block.scale, keys))),
                    ));
                }
            }
        }
        let is_empty = by_scale.iter().all(|(_, ranges)| ranges.0.is_empty());
        if is_empty {
            Self::Constant(false)
        } else {
            Self::Numbers { numbers: numbers.clone(), by_scale, passes: Vec::new() }
        }
    }

    fn connect(is_and: bool, mut parts: Vec<Self>) -> Self {
        parts.retain(|part| !matches!(part, Self::Constant(value) if *value == is_and));
        if parts.is_empty() || parts.iter().any(|part| matches!(part, Self::Constant(_))) {
            return Self::Constant(parts.is_empty() == is_and);
        }
        // The sort is stable, so a test that guards an expression stays ahead of it.
        parts.sort_by(|a, b| a.rank().total_cmp(&b.rank()));
        if is_and { Self::And(parts) } else { Self::Or(parts) }
    }

    /// Cheap tests that pass few rows come first: about the share that pass, and above 1 for slow tests.
    fn rank(&self) -> f64 {
        match self {
            Self::Constant(_) | Self::Listed(_) => 0.0,
            Self::Ids { strings, ranges, passes } => {
                ranges.count() / strings.dictionary().id_count() as f64
                    + f64::from(!passes.is_empty() || strings.is_multi_value())
            }
            Self::Numbers { numbers, by_scale, .. } => {
                let ranges = &by_scale[0].1;
                numbers.bounds().map_or(0.0, |bounds| (ranges.count() / Ranges(vec![bounds]).count()).min(1.0))
                    + f64::from(ranges.0.len() > MAX_RANGE_PASSES)
            }
            Self::Null { .. } => 0.5,
            Self::And(parts) | Self::Or(parts) => parts.iter().map(Self::rank).fold(0.0, f64::max),
            Self::Evaluated(_) => 3.0,
        }
    }

    pub fn may_fail(&self) -> bool {
        match self {
            Self::And(parts) | Self::Or(parts) => parts.iter().any(Self::may_fail),
            other => matches!(other, Self::Evaluated(_)),
        }
    }

    /// Which of the rows pass, for a predicate that cannot fail at the rows between them.
    pub fn holds_at(&self, rows: &Rows) -> Result<BooleanBuffer> {
        let mut holds = BooleanBufferBuilder::new(rows.len());
        for (block, wanted) in rows.by_block() {
            let mut mask = [0; BLOCK_WORDS];
            match wanted.len() {
                count @ 64.. => mask = mask_of(wanted.get(0)..wanted.get(count - 1) + 1),
                _ => wanted.iter().for_each(|row| mask[row % BLOCK_ROWS / 64] |= 1 << (row % 64)),
            }
            self.narrow(block, &mut mask)?;
            let is_set = |row: u32| mask[row as usize % BLOCK_ROWS / 64] >> (row % 64) & 1 == 1;
            match wanted {
                Rows::Range(rows) => {
                    let start = rows.start % BLOCK_ROWS;
                    holds.append_packed_range(start..start + rows.len(), mask.map(u64::to_le_bytes).as_flattened());
                }
                Rows::At(rows) => holds.append_buffer(&mark_each(rows, is_set)),
            }
        }
        Ok(holds.finish())
    }

    /// Clears the bits of the block's rows that fail.
    pub fn narrow(&self, block: usize, mask: &mut BlockMask) -> Result<()> {
        let first_row = block * BLOCK_ROWS;
        match self {
            Self::Constant(true) => {}
            Self::Constant(false) => mask.fill(0),
            Self::And(parts) => {
                for part in parts {
                    if is_empty(mask) {
                        break;
                    }
                    part.narrow(block, mask)?;
                }
            }
            Self::Or(parts) => {
                let mut failing = *mask;
                for part in parts {
                    let mut passing = failing;
                    part.narrow(block, &mut passing)?;
                    combine(&mut failing, &passing, |failing, passing| failing & !passing);
                }
                combine(mask, &failing, |mask, failing| mask & !failing);
            }
            Self::Ids { strings, ranges, passes } => {
                let narrow_ids = |block: usize, mask: &mut BlockMask| {
                    if !narrow_by_ranges(strings.codes(), block, ranges, mask) {
                        narrow_by_table(strings.codes(), block, (0, passes), mask);
                    }
                };
                match strings.value_starts(block) {
                    Some(starts) => narrow_by_any_value(&starts, mask, narrow_ids),
                    None => narrow_ids(block, mask),
                }
            }
            Self::Numbers { numbers, by_scale, passes } => {
                let packed = numbers.packed();
                let (_, ranges) = by_scale
                    .iter()
                    .find(|(scale, _)| *scale == packed.blocks()[block].scale)
                    .expect("each scale was compiled");
                if let Some(valid) = numbers.valid_rows(block) {
                    combine(mask, &valid, |mask, valid| mask & valid);
                }
                if narrow_by_ranges(packed, block, ranges, mask) {
                    return Ok(());
                }
                if let Some(bounds) = numbers.bounds().filter(|_| !passes.is_empty()) {
                    narrow_by_table(packed, block, (*bounds.start(), passes), mask);
                } else {
                    retain(first_row, mask, |rows| {
                        Ok(packed
                            .read_longs(rows)
                            .into_iter()
                            .map(|value| !ranges.overlapping(value, value).is_empty())
                            .collect())
                    })?;
                }
            }
            Self::Null { numbers, is_null } => {
                let valid = numbers.valid_rows(block).unwrap_or([u64::MAX; BLOCK_WORDS]);
                combine(mask, &valid, |mask, valid| mask & if *is_null { !valid } else { valid });
            }
            Self::Listed(rows) => {
                let mut listed = [0; BLOCK_WORDS];
                let rest = rows[rows.partition_point(|&row| (row as usize) < first_row)..].iter();
                for row in rest.map(|&row| row as usize - first_row).take_while(|&row| row < BLOCK_ROWS) {
                    listed[row / 64] |= 1 << (row % 64);
                }
                combine(mask, &listed, |mask, listed| mask & listed);
            }
            Self::Evaluated(bound) => {
                // Picking out most of a block costs more than evaluating it all, though that may fail at the others.
                let block_len = bound
                    .plain_numbers()
                    .filter(|_| count_rows(mask) > BLOCK_ROWS / 3)
                    .map(|numbers| numbers.packed().block_len(block));
                let whole = block_len.map(|len| bound.evaluate(&Rows::Range(first_row..first_row + len)));
                match whole {
                    Some(Ok(results)) => keep_marked(mask, &true_rows(&results)),
                    _ => retain(first_row, mask, |rows| Ok(true_rows(&bound.evaluate(rows)?)))?,
                }
            }
        }
        Ok(())
    }
}

fn passing_ids(binder: &Binder, strings: &Strings, test: &Expr) -> Result<Option<Ranges>> {
    let null = Ranges(vec![i64::from(NULL_ID)..=i64::from(NULL_ID)]);
    let is_null = Expr::column(0, Type::String).is_null();
    if *test == is_null || *test == is_null.clone().negated() {
        return Ok(Some(if *test == is_null { null } else { null.complement() }));
    }
    if let Some(ranges) = Ranges::of(test, Some(strings.dictionary()))? {
        return Ok(Some(ranges.clip(&(1..=i64::MAX))));
    }
    let results = binder.evaluate_entries(strings, test)?;
    Ok(results.map(|results| Ranges::of_marks(&true_rows(&results), 0)))
}

/// Joins the comparisons of each column into one test, so that `BETWEEN` is a single pass.
fn joined_by_column(function: &Function, tests: &[Expr]) -> Vec<Expr> {
    let mut groups: Vec<(Option<usize>, Vec<Expr>)> = Vec::new();
    for test in tests {
        let is_simple =
            |args: &[Expr]| args[0].as_column().is_some() && args[1..].iter().all(|arg| arg.as_literal().is_some());
        let column = match test {
            Expr::Call { function: Function::Compare(_) | Function::In(_), args, .. } if is_simple(args) => {
                args[0].as_column()
            }
            _ => None,
        };
        match column.and_then(|column| groups.iter_mut().find(|(known, _)| *known == Some(column))) {
            Some((_, group)) => group.push(test.clone()),
            None => groups.push((column, vec![test.clone()])),
        }
    }
    if groups.len() == 1 {
        return tests.to_vec();
    }
    groups
        .into_iter()
        .map(|(_, group)| if *function == Function::And { Expr::and(group) } else { Expr::or(group) })
        .collect()
}
