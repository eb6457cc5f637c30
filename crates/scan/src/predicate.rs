//! A filter compiled for one segment, which narrows the mask of a block.
//!
//! | Test | Becomes |
//! |---|---|
//! | Comparisons of a column with literals | Ranges of its packed integers, tested against zone maps and then with SIMD |
//! | Any test of one string column | The ids that pass, found once from the dictionary |
//! | A few rare values | Their rows, from the inverted index |
//! | Anything else | An expression, evaluated last and only at the rows that are left |

use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use ogham_functions::{Expr, Function, true_rows};
use ogham_segment::kernels::Simd;
use ogham_segment::{BLOCK_ROWS, BLOCK_WORDS, BlockMask, ColumnReader, NULL_ID, Numbers, Packed, Rows, Strings};
use ogham_types::{Result, Type};

use crate::binding::{Binder, Bound};
use crate::ranges::Ranges;

/// Each range is a pass over the block; past this many, looking each row up is quicker.
const MAX_RANGE_PASSES: usize = 6;
/// With no more rows than this left in a block, reading just those beats a pass.
const FEW_ROWS: u32 = 6;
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
        let mut passes = Vec::new();
        if ranges.0.len() > MAX_RANGE_PASSES || strings.is_multi_value() {
            passes.resize(id_count, false);
            each_id().for_each(|id| passes[id as usize] = true);
        }
        Ok(Self::Ids { strings: strings.clone(), ranges, passes })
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
        if is_empty { Self::Constant(false) } else { Self::Numbers { numbers: numbers.clone(), by_scale } }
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
                ranges.count() / strings.dictionary().id_count() as f64 + f64::from(!passes.is_empty())
            }
            Self::Numbers { numbers, by_scale } => {
                numbers.bounds().map_or(0.0, |bounds| (by_scale[0].1.count() / Ranges(vec![bounds]).count()).min(1.0))
            }
            Self::Null { .. } => 0.5,
            Self::And(parts) | Self::Or(parts) => parts.iter().map(Self::rank).fold(0.0, f64::max),
            Self::Evaluated(_) => 3.0,
        }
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
            Self::Ids { strings, passes, .. } if strings.is_multi_value() => retain(first_row, mask, |rows| {
                let (ids, offsets) = strings.read_ids(rows);
                let offsets = offsets.expect("the column is multi-value");
                let values = |row: usize| &ids[offsets[row] as usize..offsets[row + 1] as usize];
                Ok(BooleanBuffer::collect_bool(rows.len(), |row| values(row).iter().any(|&id| passes[id as usize])))
            })?,
            Self::Ids { strings, ranges, passes } => {
                if !narrow_by_ranges(strings.ids(), block, ranges, mask) {
                    let ids = strings
                        .ids()
                        .read_above(0, &Rows::Range(first_row..first_row + strings.ids().block_len(block)));
                    for (word, ids) in mask.iter_mut().zip(ids.chunks(64)).filter(|(word, _)| **word != 0) {
                        *word &= ids
                            .iter()
                            .enumerate()
                            .fold(0, |bits, (bit, &id)| bits | u64::from(passes[id as usize]) << bit);
                    }
                }
            }
            Self::Numbers { numbers, by_scale } => {
                let packed = numbers.packed();
                let (_, ranges) = by_scale
                    .iter()
                    .find(|(scale, _)| *scale == packed.blocks()[block].scale)
                    .expect("each scale was compiled");
                if let Some(valid) = numbers.valid_rows(block) {
                    combine(mask, &valid, |mask, valid| mask & valid);
                }
                if !narrow_by_ranges(packed, block, ranges, mask) {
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
            Self::Evaluated(bound) => retain(first_row, mask, |rows| Ok(true_rows(&bound.evaluate(rows)?)))?,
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
    Ok(results.map(|results| {
        Ranges(true_rows(&results).set_slices().map(|(first, end)| first as i64..=end as i64 - 1).collect())
    }))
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

/// Returns false, having done nothing, if too many of the ranges overlap the block.
fn narrow_by_ranges(packed: &Packed, block: usize, ranges: &Ranges, mask: &mut BlockMask) -> bool {
    let zone = &packed.blocks()[block];
    let overlapping = ranges.overlapping(zone.min, zone.max);
    if overlapping.len() > MAX_RANGE_PASSES {
        return false;
    }
    if !overlapping.is_empty() && has_few_rows(mask) {
        for_each_set(mask, |row| {
            let value = packed.get(block * BLOCK_ROWS + row);
            overlapping.iter().any(|range| range.contains(&value))
        });
    } else {
        let mut passing = [0; BLOCK_WORDS];
        overlapping.iter().for_each(|range| packed.select(block, range, &mut passing));
        combine(mask, &passing, |mask, passing| mask & passing);
    }
    true
}

fn has_few_rows(mask: &BlockMask) -> bool {
    mask.iter().map(|&word| u32::from(word != 0)).sum::<u32>() <= FEW_ROWS
        && mask.iter().filter(|&&word| word != 0).map(|word| word.count_ones()).sum::<u32>() <= FEW_ROWS
}

pub(crate) fn is_empty(mask: &BlockMask) -> bool {
    mask.iter().fold(0, |any, word| any | word) == 0
}

#[inline(always)]
fn combine(mask: &mut BlockMask, other: &BlockMask, apply: impl Fn(u64, u64) -> u64) {
    mask.iter_mut().zip(other).for_each(|(word, &other)| *word = apply(*word, other));
}

/// Asks, for each set bit in order, whether it stays.
#[inline(always)]
fn for_each_set(mask: &mut BlockMask, mut stays: impl FnMut(usize) -> bool) {
    for (index, word) in mask.iter_mut().enumerate() {
        let mut rest = *word;
        while rest != 0 {
            let bit = rest.trailing_zeros();
            *word ^= u64::from(!stays(index * 64 + bit as usize)) << bit;
            rest &= rest - 1;
        }
    }
}

/// Keeps those of the mask's rows that `test` passes.
fn retain(first_row: usize, mask: &mut BlockMask, test: impl FnOnce(&Rows) -> Result<BooleanBuffer>) -> Result<()> {
    if *mask == [u64::MAX; BLOCK_WORDS] {
        let passing = test(&Rows::Range(first_row..first_row + BLOCK_ROWS))?;
        mask.iter_mut().zip(passing.bit_chunks()).for_each(|(word, passing)| *word = passing);
    } else if !is_empty(mask) {
        let mut rows = Vec::new();
        Simd::widest().positions(mask, first_row as u32, &mut rows);
        let passing = test(&Rows::At(&rows))?;
        let mut passing = passing.iter();
        for_each_set(mask, |_| passing.next() == Some(true));
    }
    Ok(())
}
