//! The array-of-doubles tuple sketch of DataSketches: a theta sketch whose keys each have sums.

use datasketches::aod::{
    ArrayOfNumbersANotB, ArrayOfNumbersIntersection, ArrayOfNumbersSketch, ArrayOfNumbersSketchBuilder,
    ArrayOfNumbersUnion, ArrayOfNumbersUnionBuilder, CompactArrayOfNumbersSketch,
};
use datasketches::hash::value::raw_bytes;
use ogham_types::{Error, Result, SketchKind, Value};
use statrs::function::beta::checked_beta_reg;

use crate::reading::{deviations, doubles};
use crate::variance::Moments;
use crate::{Item, Reading, Recipe, SetOperation, Sketch};

const CHECKED: &str = "the size and the width were checked";

type Compact = CompactArrayOfNumbersSketch<f64>;

pub(crate) struct Tuple {
    lg_k: u8,
    width: Option<u8>,
    built: Option<ArrayOfNumbersSketch<f64>>,
    merged: Option<ArrayOfNumbersUnion<f64>>,
}

fn parse(bytes: &[u8]) -> Result<Compact> {
    Compact::deserialize(bytes).map_err(|error| crate::malformed(SketchKind::Tuple, error))
}

fn unlike(cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the tuple sketches differ in how many values they keep for each key: {cause}"))
}

impl Tuple {
    pub(crate) fn new(entries: u32, width: Option<u8>) -> Self {
        Self { lg_k: crate::theta::lg_of(entries), width, built: None, merged: None }
    }

    fn union(&self) -> ArrayOfNumbersUnion<f64> {
        ArrayOfNumbersUnionBuilder::default()
            .lg_k(self.lg_k)
            .num_values(self.width.unwrap_or(1))
            .build()
            .expect(CHECKED)
    }
}

impl Sketch for Tuple {
    fn add(&mut self, item: Item) {
        if let Item::Tuple(key, values) = item
            && !key.is_empty()
        {
            let new = || ArrayOfNumbersSketchBuilder::default().lg_k(self.lg_k).num_values(values.len() as u8).build();
            let sketch = self.built.get_or_insert_with(|| new().expect(CHECKED));
            sketch.update(raw_bytes::from_str(key), values).expect(CHECKED);
        }
    }

    fn merge(&mut self, bytes: &[u8]) -> Result<()> {
        let sketch = parse(bytes)?;
        if sketch.is_empty() {
            return Ok(());
        }
        self.width.get_or_insert(sketch.num_values());
        let union = self.merged.take().unwrap_or_else(|| self.union());
        self.merged.insert(union).update(&sketch).map_err(unlike)
    }

    fn to_bytes(&self) -> Vec<u8> {
        let mut all = self.union();
        self.built.iter().for_each(|built| all.update(built).expect(CHECKED));
        self.merged.iter().for_each(|merged| all.update(&merged.to_sketch(false)).expect(CHECKED));
        all.serialize(true)
    }

    fn size_bytes(&self) -> usize {
        size_of::<Self>()
            + self.built.as_ref().map_or(0, ArrayOfNumbersSketch::estimated_size)
            + self.merged.as_ref().map_or(0, ArrayOfNumbersUnion::estimated_size)
    }
}

/// An intersection, which adds the values up, or a difference, of one sketch or more.
pub(crate) fn narrow(operation: SetOperation, sketches: &[&[u8]]) -> Result<Vec<u8>> {
    let step = |left: Compact, right: &&[u8]| {
        let right = parse(right)?;
        match operation {
            _ if left.is_empty() => Ok(left),
            SetOperation::Difference if right.is_empty() => Ok(left),
            SetOperation::Difference => ArrayOfNumbersANotB::new().compute(&left, &right, true).map_err(unlike),
            _ if right.is_empty() => Ok(right),
            _ => {
                let add =
                    |sums: &mut [f64], more: &[f64]| sums.iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
                let mut both = ArrayOfNumbersIntersection::new(left.num_values(), add).expect(CHECKED);
                [&left, &right].into_iter().try_for_each(|sketch| both.update(sketch)).map_err(unlike)?;
                Ok(both.to_sketch(true).expect("it was given sketches"))
            }
        }
    };
    Ok(sketches[1..].iter().try_fold(parse(sketches[0])?, step)?.serialize())
}

fn columns(sketch: &Compact) -> Vec<Moments> {
    let mut columns = vec![Moments::default(); sketch.num_values().into()];
    for entry in sketch.iter() {
        columns.iter_mut().zip(entry.values()).for_each(|(column, &value)| column.include(Moments::of(value)));
    }
    columns
}

pub(crate) fn read(reading: &Reading, bytes: &[u8]) -> Result<Value> {
    let sketch = parse(bytes)?;
    let each = |read: &dyn Fn(&Moments) -> Option<f64>| {
        doubles(columns(&sketch).iter().map(|column| read(column).unwrap_or(f64::NAN)))
    };
    Ok(match *reading {
        Reading::Bounds(count) => {
            doubles([sketch.estimate(), sketch.lower_bound(deviations(count)), sketch.upper_bound(deviations(count))])
        }
        Reading::Count => (sketch.num_retained() as i64).into(),
        Reading::Summary => format!("{sketch:#?}").into(),
        Reading::Means => each(&|column| (column.count > 0.0).then_some(column.mean)),
        Reading::Variances => each(&|column| column.variance(true)),
        Reading::Sums => {
            let sum = |column: usize| sketch.iter().fold(0.0, |sum, entry| sum + entry.values()[column]);
            doubles((0..sketch.num_values().into()).map(|column| sum(column) / sketch.theta()))
        }
        Reading::Distribution { column, k } => {
            let mut quantiles = Recipe::of(SketchKind::Quantiles).with_size(k)?.start();
            for entry in sketch.iter() {
                let absent = || Error::invalid(format!("the sketch has no column {column}; they count from 1"));
                quantiles.add(Item::Double(*entry.values().get(column.wrapping_sub(1)).ok_or_else(absent)?));
            }
            Value::Bytes(quantiles.to_bytes().into())
        }
        _ => sketch.estimate().into(),
    })
}

/// For each column, the two-sided p-value of Welch's test that the two sketches have one mean.
pub fn t_test(left: &[u8], right: &[u8]) -> Result<Value> {
    let (left, right) = (columns(&parse(left)?), columns(&parse(right)?));
    if left[0].count.min(right[0].count) < 2.0 {
        return Err(Error::invalid("a t-test needs two or more entries in each sketch"));
    }
    if left.len() != right.len() {
        return Err(unlike(format_args!("{} and {}", left.len(), right.len())));
    }
    let p_value = |(a, b): (&Moments, &Moments)| {
        let [error_a, error_b] = [a, b].map(|side| side.squares / (side.count - 1.0) / side.count);
        let t_squared = (a.mean - b.mean).powi(2) / (error_a + error_b);
        let freedom =
            (error_a + error_b).powi(2) / (error_a.powi(2) / (a.count - 1.0) + error_b.powi(2) / (b.count - 1.0));
        let share = Some(freedom / (freedom + t_squared)).filter(|share| share.is_finite());
        share.and_then(|share| checked_beta_reg(freedom / 2.0, 0.5, share).ok()).unwrap_or(f64::NAN)
    };
    Ok(doubles(left.iter().zip(&right).map(p_value)))
}
