//! Druid's approximate histogram, after Ben-Haim and Tom-Tov: bins at positions, of which the closest two are joined
//! when there is no more room.
//!
//! ```text
//! dense     i32 size | i32 n  | size × f32 position | size × i64 count | f32 least | f32 greatest      big-endian
//! sparse    i32 size | i32 -n | n × f32 position    | n × i64 count    | f32 least | f32 greatest
//! compact   i16 -size | [i8 -a | a × f32 | f32 least | f32 greatest] | i8 e | e × f32
//! ```
//! The top bit of a count marks a bin that has been joined. The compact form lists each value, joined ones first.

use bytes::{Buf, BufMut, TryGetError};
use ogham_types::{Error, Result, SketchKind, Value};

use crate::reading::{doubles, of_binned};
use crate::{Breaks, Item, Reading, Recipe, Sketch};

const MAX_GRID_STEPS: f64 = 1e6;
/// A bucket with no more than this in it counts as empty.
const LEAST_MASS: f64 = 0.1;

#[derive(Clone, Copy)]
struct Bin {
    position: f32,
    count: i64,
    is_joined: bool,
}

pub(crate) struct Histogram {
    size: usize,
    limits: [f32; 2],
    bins: Vec<Bin>,
    min: f32,
    max: f32,
}

impl Bin {
    fn exact(position: f32) -> Self {
        Self { position, count: 1, is_joined: false }
    }

    fn join(&mut self, other: Self) {
        let count = self.count.saturating_add(other.count);
        if self.position != other.position {
            let moment = |bin: Self| f64::from(bin.position) * bin.count as f64;
            (self.position, self.is_joined) = (((moment(*self) + moment(other)) / count as f64) as f32, true);
        }
        (self.count, self.is_joined) = (count, self.is_joined || other.is_joined);
    }
}

impl Histogram {
    pub fn new(recipe: &Recipe) -> Self {
        let limits = recipe.limits.get().map(|limit| limit as f32);
        Self { size: recipe.size as usize, limits, bins: Vec::new(), min: f32::INFINITY, max: f32::NEG_INFINITY }
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        let mut parsed = Self { size: usize::MAX, ..Self::new(&Recipe::of(SketchKind::Histogram)) };
        let (bins, ends) = crate::parse(SketchKind::Histogram, bytes, |bytes| {
            let (bins, ends) =
                if bytes.first().is_some_and(|&first| first >= 0x80) { compact(bytes) } else { listed(bytes) }?;
            Ok(bins.iter().all(|bin| bin.count > 0 && bin.position.is_finite()).then_some((bins, ends)))
        })?;
        parsed.include(bins, ends);
        Ok(parsed)
    }

    fn include(&mut self, bins: Vec<Bin>, [min, max]: [f32; 2]) {
        self.min = bins.iter().fold(self.min.min(min), |min, bin| min.min(bin.position));
        self.max = bins.iter().fold(self.max.max(max), |max, bin| max.max(bin.position));
        self.bins.extend(bins);
        self.bins.sort_by(|a, b| a.position.total_cmp(&b.position));
        self.bins.dedup_by(|next, kept| (next.position == kept.position).then(|| kept.join(*next)).is_some());
        // Each round joins pairs that are no further apart than the closest that must go.
        while let Some(excess @ 1..) = self.bins.len().checked_sub(self.size) {
            let mut gaps: Vec<f32> = self.bins.windows(2).map(|pair| self.gap(pair)).collect();
            let (widest, mut left, mut index) = (*gaps.select_nth_unstable_by(excess - 1, f32::total_cmp).1, excess, 0);
            let mut kept = Vec::with_capacity(self.bins.len());
            while let Some(&(mut bin)) = self.bins.get(index) {
                if left > 0 && self.bins.get(index..index + 2).is_some_and(|pair| self.gap(pair) <= widest) {
                    (left, index) = (left - 1, index + 1);
                    bin.join(self.bins[index]);
                }
                kept.push(bin);
                index += 1;
            }
            self.bins = kept;
        }
    }

    /// Bins beyond a limit are the first to be joined.
    fn gap(&self, pair: &[Bin]) -> f32 {
        let is_beyond = pair[1].position < self.limits[0] || pair[0].position > self.limits[1];
        if is_beyond { 0.0 } else { pair[1].position - pair[0].position }
    }

    fn count(&self) -> i64 {
        self.bins.iter().fold(0, |count, bin| count.saturating_add(bin.count))
    }

    /// How many values are up to each of `points`. A joined bin's mass slopes down to its neighbours.
    fn masses_up_to(&self, points: &[f32]) -> Vec<f64> {
        let mut before = vec![0.0];
        self.bins.iter().for_each(|bin| before.push(before[before.len() - 1] + bin.count as f64));
        let mass = |&point: &f32| {
            if !(self.min..self.max).contains(&point) {
                return if point >= self.max { before[self.bins.len()] } else { 0.0 };
            }
            let next = self.bins.partition_point(|bin| bin.position <= point);
            let end = |position| Bin { position, count: 0, is_joined: false };
            let low = next.checked_sub(1).map_or(end(self.min), |index| self.bins[index]);
            let high = self.bins.get(next).copied().unwrap_or(end(self.max));
            let [low_height, high_height] = [low, high].map(|bin| if bin.is_joined { bin.count as f64 } else { 0.0 });
            let along = f64::from((point - low.position) / (high.position - low.position));
            before[next] - low_height / 2.0 + along * (2.0 * low_height + (high_height - low_height) * along) / 2.0
        };
        points.iter().map(mass).collect()
    }

    fn quantile(&self, share: f64) -> f32 {
        let (wanted, mut before) = (f64::from(share as f32 * self.count() as f32), 0.0);
        let found = self.bins.iter().position(|bin| {
            before += bin.count as f64;
            before > wanted
        });
        let (low, high) = match found {
            _ if self.bins.is_empty() => return f32::NAN,
            None => return self.max,
            Some(0) => return self.min,
            Some(index) => (self.bins[index - 1], self.bins[index]),
        };
        let rest = wanted - (before - high.count as f64);
        let (slope, height) = ((high.count - low.count) as f64, 2.0 * low.count as f64);
        let along = match slope {
            0.0 => 2.0 * rest / height,
            _ => ((height * height + 8.0 * slope * rest).sqrt() - height) / (2.0 * slope),
        };
        ((f64::from(low.position) + f64::from(high.position - low.position) * along) as f32).min(self.max)
    }

    fn breaks(&self, breaks: &Breaks) -> Result<Vec<f32>> {
        Ok(match *breaks {
            Breaks::At(ref points) => points.iter().map(|&point| point as f32).collect(),
            // The first bin lies below the least value and holds just that.
            Breaks::Even(bins) => {
                let step = (self.max - self.min) / (bins - 1) as f32;
                std::iter::successors(Some(self.min - step), |edge| Some(edge + step))
                    .take(bins)
                    .chain([self.max])
                    .collect()
            }
            Breaks::Grid { .. } if self.bins.is_empty() => Vec::new(),
            Breaks::Grid { width, offset } => {
                let [first, last] = [self.min, self.max].map(|end| (f64::from(end) - offset) / width);
                let (first, steps) = (first.floor() - 1.0, last.ceil() - first.floor() + 1.0);
                if steps > MAX_GRID_STEPS {
                    return Err(Error::limit(format!("the bucketSize makes over {MAX_GRID_STEPS} buckets; raise it")));
                }
                let grid: Vec<f32> =
                    (0..=steps as u32).map(|step| ((first + f64::from(step)) * width + offset) as f32).collect();
                let masses = self.masses_up_to(&grid);
                let filled = (1..grid.len()).filter(|&edge| masses[edge] - masses[edge - 1] > LEAST_MASS);
                let mut edges: Vec<f32> = filled.flat_map(|edge| [grid[edge - 1], grid[edge]]).collect();
                edges.dedup();
                edges
            }
        })
    }
}

type Parsed = Result<(Vec<Bin>, [f32; 2]), TryGetError>;

fn floats(bytes: &mut &[u8], count: usize) -> Result<Vec<f32>, TryGetError> {
    (0..count).map(|_| bytes.try_get_f32()).collect()
}

fn compact(bytes: &mut &[u8]) -> Parsed {
    let (_, mut count) = (bytes.try_get_i16()?, bytes.try_get_i8()?);
    let (mut bins, mut ends) = (Vec::new(), [f32::INFINITY, f32::NEG_INFINITY]);
    if count < 0 {
        let joined = floats(bytes, count.unsigned_abs().into())?;
        bins.extend(joined.into_iter().map(|position| Bin { is_joined: true, ..Bin::exact(position) }));
        (ends, count) = ([bytes.try_get_f32()?, bytes.try_get_f32()?], bytes.try_get_i8()?);
    }
    bins.extend(floats(bytes, count.unsigned_abs().into())?.into_iter().map(Bin::exact));
    Ok((bins, ends))
}

fn listed(bytes: &mut &[u8]) -> Parsed {
    let (size, used) = (bytes.try_get_u32()?, bytes.try_get_i32()?);
    let positions = floats(bytes, if used < 0 { used.unsigned_abs() } else { size } as usize)?;
    let bin =
        |position| bytes.try_get_i64().map(|count| Bin { position, count: count & i64::MAX, is_joined: count < 0 });
    let mut bins = positions.into_iter().map(bin).collect::<Result<Vec<_>, _>>()?;
    bins.truncate(used.unsigned_abs() as usize);
    Ok((bins, [bytes.try_get_f32()?, bytes.try_get_f32()?]))
}

impl Sketch for Histogram {
    fn add(&mut self, item: Item) {
        let Some(value) = item.number().map(|value| value as f32).filter(|value| value.is_finite()) else { return };
        (self.min, self.max) = (self.min.min(value), self.max.max(value));
        let index = self.bins.partition_point(|bin| bin.position < value);
        match self.bins.get_mut(index).filter(|bin| bin.position == value) {
            Some(bin) => bin.count += 1,
            None => self.bins.insert(index, Bin::exact(value)),
        }
        if self.bins.len() > self.size {
            let gaps = self.bins.windows(2).map(|pair| self.gap(pair)).enumerate();
            let (closest, _) = gaps.min_by(|a, b| a.1.total_cmp(&b.1)).expect("there are two bins or more");
            let next = self.bins.remove(closest + 1);
            self.bins[closest].join(next);
        }
    }

    fn merge(&mut self, bytes: &[u8]) -> Result<()> {
        Self::parse(bytes).map(|other| self.include(other.bins, [other.min, other.max]))
    }

    fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        if self.bins.len() <= i8::MAX as usize && self.bins.iter().all(|bin| bin.count == 1 && !bin.is_joined) {
            bytes.put_i16(-(self.size as i16));
            bytes.put_i8(self.bins.len() as i8);
            self.bins.iter().for_each(|bin| bytes.put_f32(bin.position));
            return bytes;
        }
        [self.size as i32, -(self.bins.len() as i32)].into_iter().for_each(|field| bytes.put_i32(field));
        self.bins.iter().for_each(|bin| bytes.put_f32(bin.position));
        self.bins.iter().for_each(|bin| bytes.put_i64(bin.count | i64::from(bin.is_joined) << 63));
        [self.min, self.max].into_iter().for_each(|end| bytes.put_f32(end));
        bytes
    }

    fn size_bytes(&self) -> usize {
        size_of::<Self>() + self.bins.capacity() * size_of::<Bin>()
    }
}

pub(crate) fn read(reading: &Reading, bytes: &[u8]) -> Result<Value> {
    let histogram = Histogram::parse(bytes)?;
    let Reading::Histogram(breaks) = reading else {
        let ends = [histogram.min, histogram.max].map(f64::from);
        return Ok(of_binned(reading, histogram.count(), ends, |share| histogram.quantile(share)));
    };
    let breaks = histogram.breaks(breaks)?;
    let counts = histogram.masses_up_to(&breaks).windows(2).map(|pair| (pair[1] - pair[0]) as f32).collect();
    let [breaks, counts] = [breaks, counts].map(|floats| doubles(floats.into_iter().map(f64::from)).to_json());
    Ok(Value::document(&serde_json::json!({"breaks": breaks, "counts": counts})))
}
