//! Some rows of a table in memory or of a segment: what segments are built from.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::new_null_array;
use arrow::buffer::ScalarBuffer;
use ogham_functions::cast_array;
use ogham_segment::{ColumnData, Rows, Segment};
use ogham_types::{Column, Result};

pub(crate) enum Table {
    Memory(HashMap<String, ColumnData>),
    Stored(Arc<Segment>),
}

#[derive(Clone)]
pub(crate) struct Piece {
    table: Arc<Table>,
    rows: Selection,
}

#[derive(Clone)]
enum Selection {
    Range(Range<usize>),
    At(ScalarBuffer<u32>),
}

impl Piece {
    /// `rows` ascend.
    pub fn at(table: Arc<Table>, rows: ScalarBuffer<u32>) -> Self {
        match Rows::of(&rows) {
            Rows::Range(range) => Self { table, rows: Selection::Range(range) },
            Rows::At(_) => Self { table, rows: Selection::At(rows) },
        }
    }

    pub fn stored(segment: Arc<Segment>, rows: Range<usize>) -> Self {
        Self { table: Arc::new(Table::Stored(segment)), rows: Selection::Range(rows) }
    }

    pub fn table(&self) -> &Arc<Table> {
        &self.table
    }

    pub fn rows(&self) -> Rows<'_> {
        match &self.rows {
            Selection::Range(range) => Rows::Range(range.clone()),
            Selection::At(rows) => Rows::At(rows),
        }
    }

    pub fn len(&self) -> usize {
        self.rows().len()
    }

    fn slice(&self, start: usize, len: usize) -> Self {
        let rows = match &self.rows {
            Selection::Range(range) => Selection::Range(range.start + start..range.start + start + len),
            Selection::At(rows) => Selection::At(rows.slice(start, len)),
        };
        Self { table: self.table.clone(), rows }
    }

    /// A column as its type, which is null if this table lacks it. A string column may be multi-value or not.
    pub fn column(&self, Column { name, ty }: &Column) -> Result<ColumnData> {
        let data = match &*self.table {
            Table::Memory(columns) => columns.get(name).map(|data| data.take(&self.rows())),
            Table::Stored(segment) => segment.column(name)?.map(|reader| reader.read_data(&self.rows())),
        };
        match data.transpose()? {
            Some(data) if data.ty().single() == ty.single() => Ok(data),
            Some(data) => ColumnData::typed(cast_array(&data.to_array()?, data.ty(), ty.single())?, *ty),
            None => ColumnData::typed(new_null_array(&ty.single().arrow(), self.len()), *ty),
        }
    }
}

impl Table {
    /// The bytes of each column that is held in memory.
    pub fn column_bytes(&self) -> Vec<usize> {
        if let Self::Memory(columns) = self {
            columns.values().map(ColumnData::size_bytes).collect()
        } else {
            Vec::new()
        }
    }
}

pub(crate) fn row_count(pieces: &[Piece]) -> usize {
    pieces.iter().map(Piece::len).sum()
}

/// Cuts pieces, in their order, into runs of `max_rows` and a last one of fewer.
pub(crate) fn cut(pieces: &[Piece], max_rows: usize) -> Vec<Vec<Piece>> {
    let (mut runs, mut room) = (Vec::<Vec<Piece>>::new(), 0);
    for piece in pieces {
        let mut start = 0;
        while start < piece.len() {
            if room == 0 {
                runs.push(Vec::new());
                room = max_rows;
            }
            let len = room.min(piece.len() - start);
            runs.last_mut().expect("a run was begun").push(piece.slice(start, len));
            (start, room) = (start + len, room - len);
        }
    }
    runs
}
