//! The classic quantiles sketch and the KLL sketches of DataSketches. As in Druid, a rank includes equal values.

use datasketches::common::NonNanFloat;
use datasketches::common::SearchCriteria::Inclusive;
use datasketches::kll::KllSketch;
use datasketches::quantiles::{QuantilesDeserializer, QuantilesSketch};
use ogham_types::{Result, SketchKind, Value};

use crate::reading::doubles;
use crate::tally::Distribution;
use crate::{Breaks, Reading, malformed};

pub(crate) type Classic = QuantilesSketch<NonNanFloat<f64>>;
pub(crate) type KllFloats = KllSketch<NonNanFloat<f32>>;
pub(crate) type KllDoubles = KllSketch<NonNanFloat<f64>>;

/// The answers are NaN for an empty sketch.
pub(crate) trait Ranked: Distribution + std::fmt::Debug {
    fn ends(&self) -> [f64; 2];
    fn values_at(&self, shares: &[f64]) -> Vec<f64>;
    fn shares_up_to(&self, values: &[f64]) -> Vec<f64>;
}

macro_rules! ranked {
    ($sketch:ty, $float:ty, $kind:ident, $parse:expr) => {
        impl Distribution for $sketch {
            /// The seed is fixed, so that the same rows in the same order give the same answer.
            fn new(size: u32) -> Self {
                Self::new(size as u16).expect("the size was checked").with_random_seed(1)
            }

            fn parse(bytes: &[u8]) -> Result<Self> {
                $parse(bytes).map_err(|error| malformed(SketchKind::$kind, error))
            }

            fn insert(&mut self, value: f64) {
                self.update(NonNanFloat::<$float>::new(value as $float).expect("it is not NaN"));
            }

            fn include(&mut self, other: &Self) {
                self.merge(other);
            }

            fn count(&self) -> u64 {
                self.total_weight()
            }

            fn into_bytes(self) -> Vec<u8> {
                self.serialize()
            }

            fn size_bytes(&self) -> usize {
                self.estimated_size()
            }
        }

        impl Ranked for $sketch {
            fn ends(&self) -> [f64; 2] {
                [self.min_item(), self.max_item()].map(|end| end.map_or(f64::NAN, |end| end.into_inner().into()))
            }

            fn values_at(&self, shares: &[f64]) -> Vec<f64> {
                let view = self.sorted_view();
                let at = |&share| view.quantile(share, Inclusive).ok().flatten();
                shares.iter().map(|share| at(share).map_or(f64::NAN, |value| value.into_inner().into())).collect()
            }

            fn shares_up_to(&self, values: &[f64]) -> Vec<f64> {
                let view = self.sorted_view();
                let rank = |&value| view.rank(&NonNanFloat::<$float>::new(value as $float).ok()?, Inclusive);
                values.iter().map(|value| rank(value).unwrap_or(f64::NAN)).collect()
            }
        }
    };
}

ranked!(Classic, f64, Quantiles, |bytes| Classic::deserialize_with(bytes, QuantilesDeserializer::doubles()));
ranked!(KllFloats, f32, KllFloats, KllFloats::deserialize);
ranked!(KllDoubles, f64, KllDoubles, KllDoubles::deserialize);

pub(crate) fn read<S: Ranked>(reading: &Reading, bytes: &[u8]) -> Result<Value> {
    let sketch = S::parse(bytes)?;
    let cumulative = |points: &[f64]| sketch.shares_up_to(&[points, &[f64::INFINITY]].concat());
    let histogram = |points: &[f64]| {
        let counts = cumulative(points).into_iter().map(|share| (share * sketch.count() as f64).round());
        doubles(counts.scan(0.0, |below, count| Some(count - std::mem::replace(below, count))))
    };
    Ok(match reading {
        Reading::Quantile(share) => sketch.values_at(&[*share])[0].into(),
        Reading::Quantiles(shares) => doubles(sketch.values_at(shares)),
        Reading::Rank(value) => sketch.shares_up_to(&[*value])[0].into(),
        Reading::Cumulative(points) => doubles(cumulative(points)),
        Reading::Histogram(Breaks::At(points)) => histogram(points),
        Reading::Histogram(Breaks::Even(bins)) => {
            let [min, max] = sketch.ends();
            histogram(&(1..*bins).map(|bin| min + (max - min) / *bins as f64 * bin as f64).collect::<Vec<_>>())
        }
        Reading::Summary => format!("{sketch:#?}").into(),
        _ => (sketch.count() as i64).into(),
    })
}
