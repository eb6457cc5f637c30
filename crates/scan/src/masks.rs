//! Narrowing the mask of a block, which has a bit for each row that may still pass.

use std::ops::Range;

use arrow::buffer::BooleanBuffer;
use ogham_functions::mark_each;
use ogham_segment::kernels::Simd;
use ogham_segment::{BLOCK_ROWS, BLOCK_WORDS, BlockMask, Packed, Rows};
use ogham_types::Result;

use crate::ranges::Ranges;

/// Each range is a pass over the block; past this many, looking each row up is quicker.
pub(crate) const MAX_RANGE_PASSES: usize = 6;
/// With no more rows than this left in a block, reading just those beats a pass.
const FEW_ROWS: u32 = 6;

/// For rows that all lie in one block.
pub(crate) fn mask_of(rows: Range<usize>) -> BlockMask {
    if rows.len() == BLOCK_ROWS {
        return [u64::MAX; BLOCK_WORDS];
    }
    let start = rows.start % BLOCK_ROWS;
    let from = |row: usize, word: usize| u64::MAX.unbounded_shl(row.saturating_sub(word * 64) as u32);
    std::array::from_fn(|word| from(start, word) & !from(start + rows.len(), word))
}

/// `passes` tells of each integer from `base` on.
pub(crate) fn narrow_by_table(packed: &Packed, block: usize, (base, passes): (i64, &[bool]), mask: &mut BlockMask) {
    let first_row = block * BLOCK_ROWS;
    let codes = packed.read_above(base, &Rows::Range(first_row..first_row + packed.block_len(block)));
    if count_rows(mask) < BLOCK_ROWS / 4 {
        return for_each_set(mask, |row| passes[codes[row] as usize]);
    }
    keep_marked(mask, &mark_each(&codes, |code| passes[code as usize]));
}

pub(crate) fn count_rows(mask: &BlockMask) -> usize {
    mask.iter().map(|word| word.count_ones() as usize).sum()
}

/// `passing` has a bit for each row of the block.
pub(crate) fn keep_marked(mask: &mut BlockMask, passing: &BooleanBuffer) {
    mask.iter_mut().zip(passing.bit_chunks().iter_padded()).for_each(|(word, passing)| *word &= passing);
}

/// Keeps the multi-value rows of which `narrow` keeps any value. `starts` says where each row's are among the ids.
pub(crate) fn narrow_by_any_value(starts: &[u32], mask: &mut BlockMask, narrow: impl Fn(usize, &mut BlockMask)) {
    let (values, mut passing) = (starts[0] as usize..starts[starts.len() - 1] as usize, Vec::new());
    for (block, values) in Rows::Range(values).by_block() {
        let mut kept = mask_of(values.get(0)..values.get(0) + values.len());
        narrow(block, &mut kept);
        Simd::widest().positions(&kept, (block * BLOCK_ROWS) as u32, &mut passing);
    }
    let (mut found, mut row) = ([0; BLOCK_WORDS], 0);
    for value in passing {
        // Counting in fixed strides spares a branch that cannot be foreseen.
        loop {
            let ahead = &starts[row + 1..];
            let behind = |starts: &[u32]| starts.iter().filter(|&&start| start <= value).count();
            let step = ahead.first_chunk::<32>().map_or_else(|| behind(ahead), |stride| behind(stride));
            row += step;
            if step < 32 {
                break;
            }
        }
        found[row / 64] |= 1 << (row % 64);
    }
    combine(mask, &found, |mask, found| mask & found);
}

/// Returns false, having done nothing, if too many of the ranges overlap the block.
pub(crate) fn narrow_by_ranges(packed: &Packed, block: usize, ranges: &Ranges, mask: &mut BlockMask) -> bool {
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
pub(crate) fn combine(mask: &mut BlockMask, other: &BlockMask, apply: impl Fn(u64, u64) -> u64) {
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
pub(crate) fn retain(
    first_row: usize,
    mask: &mut BlockMask,
    test: impl FnOnce(&Rows) -> Result<BooleanBuffer>,
) -> Result<()> {
    if *mask == [u64::MAX; BLOCK_WORDS] {
        let passing = test(&Rows::Range(first_row..first_row + BLOCK_ROWS))?;
        mask.iter_mut().zip(passing.bit_chunks()).for_each(|(word, passing)| *word = passing);
    } else if !is_empty(mask) {
        let mut rows = Vec::new();
        Simd::widest().positions(mask, first_row as u32, &mut rows);
        let passing = test(&Rows::At(&rows))?;
        mask.fill(0);
        passing
            .set_indices()
            .map(|index| rows[index] as usize)
            .for_each(|row| mask[row % BLOCK_ROWS / 64] |= 1 << (row % 64));
    }
    Ok(())
}
