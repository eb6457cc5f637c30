//! Dividing rows among parts by the hashes of their keys, so that each part's groups fit the processor's cache.

use std::ops::Range;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute;
use ogham_functions::aggregate::Groups;
use ogham_types::Result;

use super::inputs::{Columns, Inputs};
use super::partial::Partial;
use super::table::{hashes, take_keys};

const CHUNK_ROWS: usize = 1 << 16;
/// About how many rows a part should get.
pub(super) const PART_ROWS: usize = 1 << 14;

#[derive(Clone, Copy)]
pub(super) struct Division {
    pub parts: usize,
    words: usize,
}

/// Positions in order of their parts.
pub(super) struct Divided {
    pub positions: Vec<u32>,
    starts: Vec<u32>,
}

/// The rows that one thread has set aside.
#[derive(Default)]
pub(super) struct Backlog {
    keys: Vec<u64>,
    batches: Vec<Vec<ArrayRef>>,
    chunks: Vec<Chunk>,
    pub size_bytes: usize,
}

/// Rows in order of their parts.
struct Chunk {
    keys: Vec<u64>,
    columns: Vec<ArrayRef>,
    starts: Vec<u32>,
}

fn span(starts: &[u32], part: usize) -> Range<usize> {
    starts[part] as usize..starts[part + 1] as usize
}

impl Division {
    pub fn new(rows: usize, words: usize) -> Self {
        Self { parts: (rows / PART_ROWS).next_power_of_two().clamp(16, 256), words }
    }

    pub fn divide(self, keys: &[u64]) -> Divided {
        let (hashes, shift, mut next) = (hashes(keys, self.words), 32 - self.parts.ilog2(), [0_u32; 256]);
        let part = |hash: u32| usize::from((hash >> shift) as u8);
        hashes.iter().for_each(|&hash| next[part(hash)] += 1);
        let mut starts = vec![0];
        for next in &mut next[..self.parts] {
            let start = starts[starts.len() - 1];
            starts.push(start + std::mem::replace(next, start));
        }
        let mut positions = vec![0; hashes.len()];
        for (position, hash) in (0..).zip(hashes) {
            positions[next[part(hash)] as usize] = position;
            next[part(hash)] += 1;
        }
        Divided { positions, starts }
    }
}

impl Divided {
    pub fn part(&self, part: usize) -> &[u32] {
        &self.positions[span(&self.starts, part)]
    }
}

impl Backlog {
    pub fn push(&mut self, keys: &[u64], columns: Vec<ArrayRef>, division: Division) -> Result<()> {
        self.keys.extend_from_slice(keys);
        self.batches.push(columns);
        if self.keys.len() >= CHUNK_ROWS * division.words { self.seal(division) } else { Ok(()) }
    }

    /// Divides the latest rows.
    pub fn seal(&mut self, division: Division) -> Result<()> {
        let Some(width) = self.batches.first().map(Vec::len) else { return Ok(()) };
        let Divided { positions, starts } = division.divide(&self.keys);
        let (keys, positions) = (take_keys(&self.keys, division.words, &positions), UInt32Array::from(positions));
        let column = |input: usize| {
            let whole = compute::concat(&self.batches.iter().map(|batch| &*batch[input]).collect::<Vec<_>>())?;
            compute::take(&whole, &positions, None)
        };
        let columns = (0..width).map(column).collect::<Result<Vec<_>, _>>()?;
        self.size_bytes += keys.len() * 8 + columns.iter().map(|column| column.get_buffer_memory_size()).sum::<usize>();
        self.chunks.push(Chunk { keys, columns, starts });
        self.keys.clear();
        self.batches.clear();
        Ok(())
    }

    pub fn rows_in(&self, part: usize) -> usize {
        self.chunks.iter().map(|chunk| span(&chunk.starts, part).len()).sum()
    }

    pub fn feed(&self, part: usize, partial: &mut Partial, inputs: &Inputs, division: Division) -> Result<()> {
        for (index, chunk) in self.chunks.iter().enumerate() {
            self.chunks.get(index + 1).inspect(|next| next.prefetch(part, division.words));
            let rows = span(&chunk.starts, part);
            let groups = partial.table.assign_keys(&chunk.keys[rows.start * division.words..rows.end * division.words]);
            let columns = Columns::of(chunk.columns.iter().map(|column| column.slice(rows.start, rows.len())));
            inputs.accumulate(partial, Groups::Each(&groups), columns)?;
        }
        Ok(())
    }
}

impl Chunk {
    /// A part's rows in one chunk are too few for the processor to see the pattern in time.
    fn prefetch(&self, part: usize, words: usize) {
        use arrow::array::AsArray;
        use arrow::datatypes::{Float64Type, Int64Type};
        let rows = span(&self.starts, part);
        (rows.start * words..rows.end * words).step_by(8).for_each(|word| ogham_types::prefetch(&self.keys, word));
        for column in &self.columns {
            let longs = column.as_primitive_opt::<Int64Type>().map(|longs| longs.values().inner());
            if let Some(bytes) = longs.or_else(|| Some(column.as_primitive_opt::<Float64Type>()?.values().inner())) {
                rows.clone().step_by(8).for_each(|row| ogham_types::prefetch(bytes, row * 8));
            }
        }
    }
}
