//! How each kind of sketch is set up, and the limits on its settings.

use std::ops::RangeInclusive;

use ogham_types::{Error, Result, SketchKind};

use crate::bloom::Bloom;
use crate::fixed_histogram::{FixedHistogram, Outliers};
use crate::histogram::Histogram;
use crate::hll::Hll;
use crate::hyper_unique::HyperUnique;
use crate::quantiles::{Classic, KllDoubles, KllFloats};
use crate::t_digest::TDigest;
use crate::tally::Tally;
use crate::theta::Theta;
use crate::tuple::Tuple;
use crate::variance::Moments;
use crate::{Item, Sketch};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Recipe {
    pub kind: SketchKind,
    /// The one setting of accuracy that each kind has: its `lgK`, `k`, entries, compression, resolution or buckets.
    pub(crate) size: u32,
    pub encoding: Encoding,
    pub(crate) hll_type: HllType,
    /// How many values a tuple sketch keeps for each key; `None` for as many as the sketches that are merged have.
    pub(crate) width: Option<u8>,
    pub(crate) limits: Limits,
    pub(crate) outliers: Outliers,
}

/// How text is hashed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Encoding {
    Utf8,
    Utf16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum HllType {
    FourBits,
    SixBits,
    EightBits,
}

/// The range of a histogram, as bits so that recipes can be compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Limits([u64; 2]);

impl HllType {
    pub const NAMES: [(&str, Self); 3] =
        [("HLL_4", Self::FourBits), ("HLL_6", Self::SixBits), ("HLL_8", Self::EightBits)];
}

impl Limits {
    pub(crate) fn get(self) -> [f64; 2] {
        self.0.map(f64::from_bits)
    }
}

/// Druid's default size, the sizes allowed, and whether they must be powers of two.
fn sizes(kind: SketchKind) -> (u32, RangeInclusive<i64>, bool) {
    match kind {
        SketchKind::Hll => (12, 4..=21, false),
        SketchKind::Theta => (16_384, 16..=1 << 26, true),
        SketchKind::Tuple => (4096, 16..=1 << 26, true),
        SketchKind::Quantiles => (128, 2..=32_768, true),
        SketchKind::KllFloats | SketchKind::KllDoubles => (200, 8..=65_535, false),
        SketchKind::TDigest => (100, 10..=32_767, false),
        SketchKind::Histogram => (50, 2..=32_767, false),
        SketchKind::FixedHistogram => (10, 1..=crate::fixed_histogram::MAX_BUCKETS.into(), false),
        SketchKind::Bloom => (1500, 1..=100_000_000, false),
        _ => (0, 0..=0, false),
    }
}

impl Recipe {
    /// With Druid's defaults.
    pub fn of(kind: SketchKind) -> Self {
        let limits = if kind == SketchKind::Histogram { [f64::NEG_INFINITY, f64::INFINITY] } else { [0.0, 1.0] };
        Self {
            kind,
            size: sizes(kind).0,
            encoding: if kind == SketchKind::Hll { Encoding::Utf16 } else { Encoding::Utf8 },
            hll_type: HllType::FourBits,
            width: None,
            limits: Limits(limits.map(f64::to_bits)),
            outliers: Outliers::Ignore,
        }
    }

    pub fn with_size(self, size: Option<i64>) -> Result<Self> {
        let ((_, allowed, is_power), Some(size)) = (sizes(self.kind), size) else { return Ok(self) };
        if !allowed.contains(&size) || (is_power && size.count_ones() != 1) {
            let (what, name) = (if is_power { "a power of two" } else { "a whole number" }, self.kind.name());
            let (least, most) = allowed.into_inner();
            return Err(Error::invalid(format!("[{size}] cannot size a {name}; give {what} from {least} to {most}")));
        }
        Ok(Self { size: size as u32, ..self })
    }

    pub fn with_encoding(self, encoding: Encoding) -> Self {
        Self { encoding, ..self }
    }

    pub fn with_hll_type(self, hll_type: HllType) -> Self {
        Self { hll_type, ..self }
    }

    pub fn with_outliers(self, outliers: Outliers) -> Self {
        Self { outliers, ..self }
    }

    pub fn with_width(self, width: usize) -> Result<Self> {
        match u8::try_from(width) {
            Ok(width @ 1..=127) => Ok(Self { width: Some(width), ..self }),
            _ => Err(Error::invalid(format!("a tuple sketch keeps 1 to 127 values for each key, not {width}"))),
        }
    }

    pub fn with_limits(self, lower: f64, upper: f64) -> Result<Self> {
        if lower < upper && (self.kind == SketchKind::Histogram || (upper - lower).is_finite()) {
            return Ok(Self { limits: Limits([lower, upper].map(f64::to_bits)), ..self });
        }
        Err(Error::invalid(format!("the upper limit [{upper}] must be a number above the lower limit [{lower}]")))
    }

    /// Whether the sketch is of numbers, as opposed to values of any type.
    pub fn takes_numbers(&self) -> bool {
        use SketchKind::*;
        !matches!(self.kind, HyperUnique | Hll | Theta | Tuple | Bloom)
    }

    /// Whether [`Item::Null`] changes the sketch.
    pub fn counts_nulls(&self) -> bool {
        matches!(self.kind, SketchKind::Bloom | SketchKind::FixedHistogram)
    }

    /// For a sketch that keeps only 32 bits of each value's hash: what makes them. Text that it ignores has none.
    pub fn hasher(&self) -> Option<fn(Item, Encoding) -> Option<u32>> {
        match self.kind {
            SketchKind::HyperUnique => Some(crate::hyper_unique::hash),
            SketchKind::Hll => Some(crate::hll::coupon),
            _ => None,
        }
    }

    /// An empty sketch.
    pub fn start(&self) -> Box<dyn Sketch> {
        let size = self.size;
        match self.kind {
            SketchKind::HyperUnique => Box::new(HyperUnique::new(self.encoding)),
            SketchKind::Hll => Box::new(Hll::new(self)),
            SketchKind::Theta => Box::new(Theta::new(size)),
            SketchKind::Tuple => Box::new(Tuple::new(size, self.width)),
            SketchKind::Quantiles => Box::new(Tally::<Classic>::new(size)),
            SketchKind::KllFloats => Box::new(Tally::<KllFloats>::new(size)),
            SketchKind::KllDoubles => Box::new(Tally::<KllDoubles>::new(size)),
            SketchKind::TDigest => Box::new(Tally::<TDigest>::new(size)),
            SketchKind::Histogram => Box::new(Histogram::new(self)),
            SketchKind::FixedHistogram => Box::new(FixedHistogram::new(self)),
            SketchKind::Bloom => Box::new(Bloom::new(size)),
            SketchKind::Variance => Box::<Moments>::default(),
            other => unreachable!("{} is kept by an aggregator of its own", other.name()),
        }
    }
}
