//! Dividing a time chunk's rows among segments.

use std::hash::BuildHasher;
use std::io::Write;
use std::path::Path;

use arrow::array::{AsArray, UInt32Array};
use arrow::buffer::{Buffer, ScalarBuffer};
use arrow::compute::take_arrays;
use arrow::datatypes::Int64Type;
use arrow::row::{OwnedRow, RowConverter, SortField};
use foldhash::quality::FixedState;
use ogham_functions::comparable;
use ogham_segment::{ColumnData, map_file};
use ogham_types::{Column, Error, Result, Type, Value, quoted};
use rayon::prelude::*;
use serde_json::{Value as Json, json};

use crate::build::{Shape, time_column};
use crate::piece::{Piece, cut, row_count};

/// Range boundaries are chosen from about this many rows for each partition.
const SAMPLED_ROWS: usize = 4096;

#[derive(Clone, Debug)]
pub(crate) enum Partitioning {
    Dynamic {
        rows: usize,
    },
    /// With no dimensions, by the time and all of them.
    Hashed {
        rows: usize,
        shards: Option<usize>,
        dimensions: Vec<String>,
    },
    Range {
        rows: usize,
        dimensions: Vec<String>,
    },
}

pub(crate) struct Partition {
    pub pieces: Vec<Piece>,
    pub shard_spec: Json,
}

pub(crate) struct Partitioner<'a> {
    pub shape: &'a Shape,
    /// No segment may have more rows than this, for the memory that building it takes.
    pub max_rows: usize,
    pub scratch: &'a Path,
}

impl Partitioning {
    pub fn target_rows(&self) -> usize {
        let (Self::Dynamic { rows } | Self::Hashed { rows, .. } | Self::Range { rows, .. }) = self;
        *rows
    }
}

impl Partitioner<'_> {
    /// No partition is empty.
    pub fn divide(&self, pieces: Vec<Piece>, partitioning: &Partitioning) -> Result<Vec<Partition>> {
        let count = row_count(&pieces).div_ceil(partitioning.target_rows());
        let parts: Vec<(Vec<Piece>, Json)> = match partitioning {
            Partitioning::Dynamic { rows } => {
                let runs = cut(&pieces, self.max_rows.min(*rows));
                return Ok(runs
                    .into_iter()
                    .map(|pieces| Partition { pieces, shard_spec: json!({"type": "numbered"}) })
                    .collect());
            }
            Partitioning::Hashed { shards, dimensions, .. } => {
                let count = shards.unwrap_or(count);
                crate::load::check_segment_count(count)?;
                let spec = |bucket| json!({"type": "hashed", "bucketId": bucket, "numBuckets": count, "partitionDimensions": dimensions});
                self.by_hash(pieces, &self.columns(dimensions), count, 0)?.into_iter().zip((0..).map(spec)).collect()
            }
            Partitioning::Range { dimensions, .. } => self.by_range(pieces, dimensions, count)?,
        };
        let mut partitions = Vec::new();
        for (pieces, shard_spec) in parts {
            // Rows that roll up together have one hash, so they stay together.
            let parts = match row_count(&pieces).div_ceil(self.max_rows) {
                count @ 2.. if self.shape.rollup.is_some() => self.by_hash(pieces, &self.columns(&[]), count, 1)?,
                _ => cut(&pieces, self.max_rows),
            };
            partitions.extend(
                parts
                    .into_iter()
                    .filter(|pieces| !pieces.is_empty())
                    .map(|pieces| Partition { pieces, shard_spec: shard_spec.clone() }),
            );
        }
        Ok(partitions)
    }

    fn columns(&self, names: &[String]) -> Vec<Column> {
        let dimensions = &self.shape.dimensions;
        let all = || [time_column()].into_iter().chain(dimensions.iter().cloned());
        if names.is_empty() {
            return all().collect();
        }
        let column =
            |name: &String| all().find(|column| column.name == *name).unwrap_or(Column::new(name, Type::String));
        names.iter().map(column).collect()
    }

    fn by_hash(&self, pieces: Vec<Piece>, columns: &[Column], count: usize, seed: u64) -> Result<Vec<Vec<Piece>>> {
        let hasher = FixedState::with_seed(seed);
        self.scatter(pieces, count, |piece| {
            let mut hashes = vec![0_u64; piece.len()];
            for column in columns {
                match piece.column(column)? {
                    ColumnData::Plain(array) if column.ty.is_nested() => {
                        let keys = crate::build::sortable_bytes(&array)?;
                        hashes
                            .iter_mut()
                            .zip(&keys)
                            .for_each(|(hash, key)| *hash = hasher.hash_one((*hash, key.data())));
                    }
                    ColumnData::Plain(array) => {
                        let keys = comparable(&array);
                        hashes
                            .iter_mut()
                            .zip(keys.as_primitive::<Int64Type>())
                            .for_each(|(hash, key)| *hash = hasher.hash_one((*hash, key)));
                    }
                    ColumnData::Sketches(..) => unreachable!("no dimension holds sketches"),
                    ColumnData::Strings(data) => {
                        let entries: Vec<u64> = data.entries.iter().map(|entry| hasher.hash_one(entry)).collect();
                        for (row, hash) in hashes.iter_mut().enumerate() {
                            *hash = data
                                .row(row)
                                .iter()
                                .fold(*hash, |hash, &id| hasher.hash_one((hash, entries[id as usize])));
                        }
                    }
                }
            }
            Ok(hashes.into_iter().map(|hash| (hash % count as u64) as u32).collect())
        })
    }

    fn by_range(&self, pieces: Vec<Piece>, dimensions: &[String], count: usize) -> Result<Vec<(Vec<Piece>, Json)>> {
        crate::load::check_segment_count(count)?;
        let columns = self.columns(dimensions);
        let converter = RowConverter::new(columns.iter().map(|column| SortField::new(column.ty.arrow())).collect())?;
        let keys_of = |piece: &Piece| {
            let array = |column: &Column| match ColumnData::concat([piece.column(column)])? {
                data if data.ty() == Type::MultiString => Err(Error::invalid(format!(
                    "{} has rows with several values, so it cannot be partitioned by range; use hashed",
                    quoted(&column.name)
                ))),
                data => data.to_array(),
            };
            columns.iter().map(array).collect::<Result<Vec<_>>>()
        };
        let (stride, mut sample) = ((row_count(&pieces) / (count * SAMPLED_ROWS)).max(1), Vec::<OwnedRow>::new());
        for piece in pieces.iter().filter(|_| count > 1) {
            let picked = UInt32Array::from_iter_values((0..piece.len() as u32).step_by(stride));
            sample.extend(
                converter
                    .convert_columns(&take_arrays(&keys_of(piece)?, &picked, None)?)?
                    .iter()
                    .map(|row| row.owned()),
            );
        }
        sample.sort_unstable();
        let mut boundaries: Vec<&OwnedRow> = (1..count).map(|part| &sample[part * sample.len() / count]).collect();
        boundaries.dedup();

        let parts = self.scatter(pieces, boundaries.len() + 1, |piece| {
            let rows = converter.convert_columns(&keys_of(piece)?)?;
            Ok(rows.iter().map(|row| boundaries.partition_point(|boundary| boundary.row() <= row) as u32).collect())
        })?;
        let values = converter.convert_rows(boundaries.iter().map(|boundary| boundary.row()))?;
        let shown = |value: Value| {
            value.as_str().map(Json::from).or(value.as_long().map(Json::from)).unwrap_or(value.as_double().into())
        };
        let edge = |index: usize| {
            (index < boundaries.len())
                .then(|| values.iter().map(|column| shown(Value::from_array(column, index))).collect::<Json>())
        };
        let spec = |part: usize| json!({"type": "range", "dimensions": dimensions, "start": edge(part.wrapping_sub(1)), "end": edge(part)});
        Ok(parts.into_iter().zip((0..).map(spec)).collect())
    }

    /// `assign` gives the part of each row of a piece.
    fn scatter(
        &self,
        pieces: Vec<Piece>,
        count: usize,
        assign: impl Fn(&Piece) -> Result<Vec<u32>> + Sync,
    ) -> Result<Vec<Vec<Piece>>> {
        if count == 1 {
            return Ok(vec![pieces]);
        }
        let is_large = row_count(&pieces) > self.max_rows;
        let split = |piece: &Piece| {
            let mut placed: Vec<(u32, u32)> =
                assign(piece)?.into_iter().zip(piece.rows().iter().map(|row| row as u32)).collect();
            placed.sort_by_key(|(part, _)| *part);
            let rows: Vec<u32> = placed.iter().map(|(_, row)| *row).collect();
            let rows = if is_large && rows.len() >= 1 << 16 { self.on_disk(&rows)? } else { rows.into() };
            let mut start = 0;
            let part = |run: &[(u32, u32)]| {
                start += run.len();
                (run[0].0, Piece::at(piece.table().clone(), rows.slice(start - run.len(), run.len())))
            };
            Ok(placed.chunk_by(|a, b| a.0 == b.0).map(part).collect::<Vec<_>>())
        };
        let mut parts = vec![Vec::new(); count];
        for (part, piece) in pieces.par_iter().map(split).collect::<Result<Vec<_>>>()?.into_iter().flatten() {
            parts[part as usize].push(piece);
        }
        Ok(parts)
    }

    /// Row numbers grow with the input, so many of them are kept in a mapped file.
    fn on_disk(&self, rows: &[u32]) -> Result<ScalarBuffer<u32>> {
        let mapped = tempfile::tempfile_in(self.scratch)
            .and_then(|mut file| file.write_all(bytemuck::cast_slice(rows)).and_then(|()| map_file(&file)));
        Ok(Buffer::from(mapped.map_err(|error| Error::storage("write a scratch file", error))?).into())
    }
}
