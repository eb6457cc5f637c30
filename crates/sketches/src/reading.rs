//! What can be asked of a sketch.

use datasketches::common::NumStdDev;
use ogham_types::{Error, Result, SketchKind, Type, Value};

use crate::quantiles::{self, Classic, KllDoubles, KllFloats};
use crate::{bloom, fixed_histogram, histogram, hll, hyper_unique, t_digest, theta, tuple, variance};

const MAX_BINS: usize = 100_000;

#[derive(Clone, Debug)]
pub enum Reading {
    /// Of the number of distinct values.
    Estimate,
    /// The estimate, and its lower and upper bound at so many standard deviations.
    Bounds(i64),
    /// How many values went in. Of a tuple sketch its entries, and of a Bloom filter its set bits.
    Count,
    Summary,
    Quantile(f64),
    Quantiles(Vec<f64>),
    Rank(f64),
    /// The share of values up to each split point, and then 1.
    Cumulative(Vec<f64>),
    Histogram(Breaks),
    Least,
    Greatest,
    Variance {
        is_of_sample: bool,
    },
    /// These three give a number for each of a tuple sketch's columns.
    Means,
    Variances,
    Sums,
    /// A quantiles sketch of one of a tuple sketch's columns, which count from 1.
    Distribution {
        column: usize,
        k: Option<i64>,
    },
}

/// Where a histogram's bins end.
#[derive(Clone, Debug)]
pub enum Breaks {
    At(Vec<f64>),
    /// So many bins of one width.
    Even(usize),
    Grid {
        width: f64,
        offset: f64,
    },
}

impl Reading {
    /// Checks the parameters, and that this can be asked of such a sketch.
    pub fn ty(&self, kind: SketchKind) -> Result<Type> {
        use SketchKind::*;
        self.check()?;
        let (is_ranked, is_binned) =
            (matches!(kind, Quantiles | KllFloats | KllDoubles), matches!(kind, Histogram | FixedHistogram));
        let (number, doubles) =
            (if is_binned || kind == KllFloats { Type::Float } else { Type::Double }, Type::Double.array_of());
        Ok(match (self, kind) {
            (Self::Estimate, HyperUnique | Hll | Theta | Tuple) | (Self::Variance { .. }, Variance) => Type::Double,
            (Self::Bounds(_), Theta) | (Self::Histogram(_), Histogram) => Type::Json,
            (Self::Bounds(_), Hll | Tuple) | (Self::Means | Self::Variances | Self::Sums, Tuple) => doubles,
            (Self::Count, _) if is_ranked || is_binned || matches!(kind, Tuple | TDigest | Bloom) => Type::Long,
            (Self::Summary, _) if is_ranked || matches!(kind, Hll | Theta | Tuple | FixedHistogram) => Type::String,
            (Self::Quantile(_), _) if is_ranked || is_binned || kind == TDigest => number,
            (Self::Least | Self::Greatest, _) if is_binned => Type::Double,
            (Self::Quantiles(_), _) if is_binned => Type::Json,
            (Self::Quantiles(_), _) if is_ranked || kind == TDigest => doubles,
            (Self::Rank(_), _) if is_ranked => Type::Double,
            (Self::Cumulative(_) | Self::Histogram(Breaks::At(_) | Breaks::Even(_)), _) if is_ranked => doubles,
            (Self::Distribution { .. }, Tuple) => Type::Sketch(Quantiles),
            _ => return Err(Error::invalid(format!("it cannot read a {}", kind.name()))),
        })
    }

    fn check(&self) -> Result<()> {
        let is_share = |share: &f64| (0.0..=1.0).contains(share);
        let fault = match self {
            Self::Bounds(deviations) if !(1..=3).contains(deviations) => "the standard deviations must be 1, 2 or 3",
            Self::Quantile(share) if !is_share(share) => "the fraction must be from 0 to 1",
            Self::Quantiles(shares) if shares.is_empty() || !shares.iter().all(is_share) => {
                "give one or more fractions, each from 0 to 1"
            }
            Self::Rank(value) if value.is_nan() => "the value must be a number",
            Self::Cumulative(points) | Self::Histogram(Breaks::At(points))
                if points.is_empty() || points[0].is_nan() || !points.is_sorted_by(|a, b| a < b) =>
            {
                "give one or more split points, each above the one before"
            }
            Self::Histogram(Breaks::Even(bins)) if !(2..=MAX_BINS).contains(bins) => "give 2 to 100000 bins",
            Self::Histogram(Breaks::Grid { width, offset }) if !(*width > 0.0 && (width + offset).is_finite()) => {
                "the size of a bucket must be above 0"
            }
            _ => return Ok(()),
        };
        Err(Error::invalid(fault))
    }

    /// [`Self::ty`] has accepted the kind.
    pub fn of(&self, kind: SketchKind, bytes: &[u8]) -> Result<Value> {
        match kind {
            SketchKind::HyperUnique => hyper_unique::estimate(bytes).map(Value::from),
            SketchKind::Hll => hll::read(self, bytes),
            SketchKind::Theta => theta::read(self, bytes),
            SketchKind::Tuple => tuple::read(self, bytes),
            SketchKind::Quantiles => quantiles::read::<Classic>(self, bytes),
            SketchKind::KllFloats => quantiles::read::<KllFloats>(self, bytes),
            SketchKind::KllDoubles => quantiles::read::<KllDoubles>(self, bytes),
            SketchKind::TDigest => t_digest::read(self, bytes),
            SketchKind::Histogram => histogram::read(self, bytes),
            SketchKind::FixedHistogram => fixed_histogram::read(self, bytes),
            SketchKind::Bloom => bloom::set_bits(bytes).map(Value::from),
            _ => variance::read(self, bytes),
        }
    }
}

pub(crate) fn deviations(count: i64) -> NumStdDev {
    [NumStdDev::One, NumStdDev::Two, NumStdDev::Three][count as usize - 1]
}

pub(crate) fn doubles(values: impl IntoIterator<Item = f64>) -> Value {
    Value::List(values.into_iter().map(Value::Double).collect())
}

/// What both kinds of histogram give for a reading of their quantiles or ends.
pub(crate) fn of_binned(reading: &Reading, count: i64, [min, max]: [f64; 2], quantile: impl Fn(f64) -> f32) -> Value {
    // A float is shown with the digits that it has, and not with those of the double that equals it.
    let shown = |value: f32| Value::Double(value.to_string().parse().expect("it is a number")).to_json();
    match reading {
        Reading::Least => min.into(),
        Reading::Greatest => max.into(),
        Reading::Quantile(share) => f64::from(quantile(*share)).into(),
        Reading::Quantiles(shares) => Value::document(&serde_json::json!({
            "probabilities": shares.iter().map(|&share| shown(share as f32)).collect::<Vec<_>>(),
            "quantiles": shares.iter().map(|&share| shown(quantile(share))).collect::<Vec<_>>(),
            "min": shown(min as f32),
            "max": shown(max as f32),
        })),
        _ => count.into(),
    }
}
