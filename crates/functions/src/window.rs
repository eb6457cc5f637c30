//! Window functions, over rows that are sorted by partition and then by the window's order.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, UInt32Array};
use arrow::compute;
use ogham_types::{Cancel, Result, Type, Value};

use crate::Expr;
use crate::aggregate::{Aggregate, Groups};

/// Frames are aggregated this many at a time, which bounds the memory that their states take.
const FRAMES_AT_ONCE: usize = 4096;

#[derive(Clone, Debug, PartialEq)]
pub enum WindowFunction {
    RowNumber,
    Rank,
    DenseRank,
    PercentRank,
    CumulativeShare,
    Tile(usize),
    /// The value this many rows later, or earlier if that is negative.
    Shifted {
        value: Expr,
        rows: i64,
        default: Expr,
    },
    /// The value at a position in the frame; a negative one counts from its end.
    Nth {
        value: Expr,
        position: i64,
        frame: Frame,
    },
    Aggregate(Aggregate, Frame),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Frame {
    pub unit: FrameUnit,
    /// Offsets from the current row, negative before it, or `None` for the partition's edge.
    pub start: Option<f64>,
    pub end: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameUnit {
    Rows,
    /// Runs of rows that tie in the window's order.
    Peers,
    /// Distances in the one key of the order.
    Values {
        is_descending: bool,
    },
}

/// How some whole partitions lie.
pub struct Layout {
    /// Where each run of peers starts, and where the last ends.
    pub peer_starts: Vec<usize>,
    /// Each as a range of those runs.
    pub partitions: Vec<Range<usize>>,
    /// The first key of the order.
    pub key: Option<ArrayRef>,
}

/// Where one row lies.
struct Place {
    row: usize,
    peers: usize,
    partition_peers: Range<usize>,
    partition: Range<usize>,
}

impl WindowFunction {
    pub fn ty(&self) -> Type {
        match self {
            Self::RowNumber | Self::Rank | Self::DenseRank | Self::Tile(_) => Type::Long,
            Self::PercentRank | Self::CumulativeShare => Type::Double,
            Self::Shifted { value, .. } | Self::Nth { value, .. } => value.ty(),
            Self::Aggregate(aggregate, _) => aggregate.ty,
        }
    }

    pub fn map_exprs(&self, mut map: impl FnMut(&Expr) -> Expr) -> Self {
        match self {
            Self::Shifted { value, rows, default } => {
                Self::Shifted { value: map(value), rows: *rows, default: map(default) }
            }
            Self::Nth { value, position, frame } => Self::Nth { value: map(value), position: *position, frame: *frame },
            Self::Aggregate(aggregate, frame) => Self::Aggregate(aggregate.map_exprs(map), *frame),
            other => other.clone(),
        }
    }

    pub fn evaluate(&self, columns: &[ArrayRef], layout: &Layout, cancel: &Cancel) -> Result<ArrayRef> {
        let (starts, rows) = (&layout.peer_starts, layout.peer_starts.last().copied().unwrap_or(0));
        let counts = |count: &dyn Fn(Place) -> usize| -> ArrayRef {
            Arc::new(Int64Array::from_iter_values(layout.places().map(|place| count(place) as i64 + 1)))
        };
        let shares = |share: &dyn Fn(Place) -> f64| -> ArrayRef {
            Arc::new(Float64Array::from_iter_values(layout.places().map(share)))
        };
        let within = |rows: Range<usize>, row: i64| usize::try_from(row).ok().filter(|row| rows.contains(row));
        Ok(match self {
            Self::RowNumber => counts(&|place| place.row - place.partition.start),
            Self::Rank => counts(&|place| starts[place.peers] - place.partition.start),
            Self::DenseRank => counts(&|place| place.peers - place.partition_peers.start),
            Self::PercentRank => shares(&|place| {
                (starts[place.peers] - place.partition.start) as f64 / (place.partition.len() - 1).max(1) as f64
            }),
            Self::CumulativeShare => {
                shares(&|place| (starts[place.peers + 1] - place.partition.start) as f64 / place.partition.len() as f64)
            }
            Self::Tile(tiles) => counts(&|Place { row, partition, .. }| {
                let (position, size, larger) =
                    (row - partition.start, partition.len() / tiles, partition.len() % tiles);
                if position < larger * (size + 1) { position / (size + 1) } else { (position - larger) / size }
            }),
            Self::Shifted { value, rows: shift, default } => {
                let choice = |Place { row, partition, .. }| {
                    within(partition, shift.saturating_add(row as i64)).map_or((1, row), |other| (0, other))
                };
                let choices: Vec<_> = layout.places().map(choice).collect();
                let defaults = crate::cast_array(&default.evaluate(columns, rows)?, default.ty(), value.ty())?;
                compute::interleave(&[&value.evaluate(columns, rows)?, &defaults], &choices)?
            }
            Self::Nth { value, position, frame } => {
                let choice = |place| {
                    let frame = layout.frame(frame, &place);
                    let edge = if *position < 0 { frame.end } else { frame.start };
                    within(frame, position.saturating_add(edge as i64)).map_or((1, 0), |row| (0, row))
                };
                let choices: Vec<_> = layout.places().map(choice).collect();
                compute::interleave(&[&value.evaluate(columns, rows)?, &Value::Null.repeat(value.ty(), 1)], &choices)?
            }
            Self::Aggregate(aggregate, frame) => {
                let (mut frames, mut frame_of_row) = (Vec::new(), Vec::with_capacity(rows));
                for frame in layout.places().map(|place| layout.frame(frame, &place)) {
                    frames.extend((frames.last() != Some(&frame)).then_some(frame));
                    frame_of_row.push(frames.len() as u32 - 1);
                }
                compute::take(
                    &over_frames(aggregate, columns, rows, &frames, cancel)?,
                    &UInt32Array::from(frame_of_row),
                    None,
                )?
            }
        })
    }
}

impl Layout {
    fn places(&self) -> impl Iterator<Item = Place> {
        let starts = &self.peer_starts;
        self.partitions.iter().flat_map(move |runs| {
            let partition = starts[runs.start]..starts[runs.end];
            let rows =
                runs.clone().flat_map(move |peers| (starts[peers]..starts[peers + 1]).map(move |row| (row, peers)));
            rows.map(move |(row, peers)| Place {
                row,
                peers,
                partition_peers: runs.clone(),
                partition: partition.clone(),
            })
        })
    }

    /// A frame that ends before it starts is empty.
    fn frame(&self, frame: &Frame, place: &Place) -> Range<usize> {
        let moved = |from: usize, offset: f64, limits: &Range<usize>| {
            (from as i64).saturating_add(offset as i64).clamp(limits.start as i64, limits.end as i64) as usize
        };
        let edge = |offset: f64, is_end: bool| match (frame.unit, &self.key) {
            (FrameUnit::Rows, _) => moved(place.row + usize::from(is_end), offset, &place.partition),
            (FrameUnit::Values { is_descending }, Some(key)) if key.is_valid(place.row) => {
                let distance = |row: usize| match (Value::from_array(key, row), Value::from_array(key, place.row)) {
                    (Value::Long(other), Value::Long(own)) => Some((i128::from(other) - i128::from(own)) as f64),
                    (other, own) => Some(other.as_double()? - own.as_double()?),
                };
                let is_before = |&row: &usize| match distance(row).map(|far| if is_descending { -far } else { far }) {
                    Some(far) => far < offset || (is_end && far == offset),
                    None => row < place.row,
                };
                let runs = &self.peer_starts[place.partition_peers.clone()];
                self.peer_starts[place.partition_peers.start + runs.partition_point(is_before)]
            }
            (FrameUnit::Values { .. }, _) => self.peer_starts[place.peers + usize::from(is_end)],
            (FrameUnit::Peers, _) => {
                self.peer_starts[moved(place.peers + usize::from(is_end), offset, &place.partition_peers)]
            }
        };
        let start = frame.start.map_or(place.partition.start, |offset| edge(offset, false));
        start..frame.end.map_or(place.partition.end, |offset| edge(offset, true)).max(start)
    }
}

/// Aggregates each frame from a tree of partial states, in which a node covers two of the level below. So any
/// aggregator works with any frame, and a frame costs the logarithm of its size.
fn over_frames(
    aggregate: &Aggregate,
    columns: &[ArrayRef],
    rows: usize,
    frames: &[Range<usize>],
    cancel: &Cancel,
) -> Result<ArrayRef> {
    let numbers: Vec<u32> = (0..rows.max(frames.len()) as u32).collect();
    let accumulator = |groups| {
        let mut accumulator = aggregate.accumulator();
        accumulator.resize(groups);
        accumulator
    };
    // Frames that share no row, such as whole partitions, need no tree.
    if frames[0].start == 0
        && frames.windows(2).all(|pair| pair[0].end == pair[1].start)
        && frames[frames.len() - 1].end == rows
    {
        let groups = (0..).zip(frames).flat_map(|(group, frame)| std::iter::repeat_n(group, frame.len()));
        let mut results = accumulator(frames.len());
        aggregate.update(&mut *results, Groups::Each(&groups.collect::<Vec<_>>()), columns)?;
        return results.finish(&numbers[..frames.len()]);
    }

    let mut leaves = accumulator(rows);
    aggregate.update(&mut *leaves, Groups::Each(&numbers[..rows]), columns)?;
    let mut levels = vec![leaves.state(&numbers[..rows])?];
    for _ in 0..frames.iter().map(Range::len).max().unwrap_or(0).max(1).ilog2() {
        let below = &levels[levels.len() - 1];
        let (mut parents, count) = (accumulator(below.len().div_ceil(2)), below.len().div_ceil(2));
        parents.merge(&numbers[..below.len()].iter().map(|node| node / 2).collect::<Vec<_>>(), below)?;
        levels.push(parents.state(&numbers[..count])?);
    }
    let aggregate_some = |frames: &[Range<usize>]| {
        cancel.check()?;
        // Nodes are merged from left to right: those at the start of a frame upwards, and those at its end downwards.
        let mut passes = vec![(Vec::new(), Vec::new()); 2 * levels.len()];
        for (group, &Range { mut start, mut end }) in (0..).zip(frames) {
            for level in 0..levels.len() {
                let mut add = |pass: usize, node: usize| {
                    passes[pass].0.push(group);
                    passes[pass].1.push(node as u32);
                };
                if start < end && (start % 2 == 1 || level + 1 == levels.len()) {
                    add(level, start);
                    start += 1;
                }
                if start < end && (end % 2 == 1 || level + 1 == levels.len()) {
                    end -= 1;
                    add(2 * levels.len() - 1 - level, end);
                }
                (start, end) = if start < end { (start / 2, end / 2) } else { (0, 0) };
            }
        }
        let mut results = accumulator(frames.len());
        for ((groups, nodes), states) in passes.into_iter().zip(levels.iter().chain(levels.iter().rev())) {
            if !groups.is_empty() {
                results.merge(&groups, &compute::take(states, &UInt32Array::from(nodes), None)?)?;
            }
        }
        results.finish(&numbers[..frames.len()])
    };
    let parts = frames.chunks(FRAMES_AT_ONCE).map(aggregate_some).collect::<Result<Vec<_>>>()?;
    Ok(compute::concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
}
