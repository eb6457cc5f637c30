//! The kinds of value that aggregators keep as bytes, and the bytes of the one kind that results show as an object.

use serde::{Deserialize, Serialize};

use crate::{Type, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SketchKind {
    HyperUnique,
    Hll,
    Theta,
    Tuple,
    Quantiles,
    KllFloats,
    KllDoubles,
    TDigest,
    Histogram,
    FixedHistogram,
    Bloom,
    Variance,
    Mean,
    /// A first or last value, with its time.
    TimedLong,
    TimedFloat,
    TimedDouble,
    TimedString,
}

use SketchKind::*;

/// Druid's names. The first for a kind is the one that is shown.
const NAMES: [(&str, SketchKind); 23] = [
    ("hyperUnique", HyperUnique),
    ("HLLSketch", Hll),
    ("HLLSketchBuild", Hll),
    ("HLLSketchMerge", Hll),
    ("thetaSketch", Theta),
    ("thetaSketchBuild", Theta),
    ("thetaSketchMerge", Theta),
    ("arrayOfDoublesSketch", Tuple),
    ("arrayOfDoublesSketchBuild", Tuple),
    ("arrayOfDoublesSketchMerge", Tuple),
    ("quantilesDoublesSketch", Quantiles),
    ("KllFloatsSketch", KllFloats),
    ("KllDoublesSketch", KllDoubles),
    ("tDigestSketch", TDigest),
    ("approximateHistogram", Histogram),
    ("fixedBucketsHistogram", FixedHistogram),
    ("bloom", Bloom),
    ("variance", Variance),
    ("doubleMean", Mean),
    ("serializablePairLongLong", TimedLong),
    ("serializablePairLongFloat", TimedFloat),
    ("serializablePairLongDouble", TimedDouble),
    ("serializablePairLongString", TimedString),
];
const TIMED: [(SketchKind, Type); 4] =
    [(TimedLong, Type::Long), (TimedFloat, Type::Float), (TimedDouble, Type::Double), (TimedString, Type::String)];

impl SketchKind {
    pub fn name(self) -> &'static str {
        NAMES.iter().find(|(_, kind)| *kind == self).expect("every kind has a name").0
    }

    pub fn named(name: &str) -> Option<Self> {
        NAMES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, kind)| *kind)
    }

    /// The kind that keeps a value of this type with its time.
    pub fn timed(ty: Type) -> Option<Self> {
        TIMED.iter().find(|(_, own)| *own == ty).map(|(kind, _)| *kind)
    }

    /// The type of the value that is kept with its time, if that is what this kind does.
    pub fn timed_type(self) -> Option<Type> {
        TIMED.iter().find(|(kind, _)| *kind == self).map(|(_, ty)| *ty)
    }

    /// The time, then a byte that is 1 for null and a number, or a string's length (0 for null, -1 if empty) and text.
    pub fn write_timed(self, time: i64, value: &Value) -> Vec<u8> {
        let mut bytes = time.to_le_bytes().to_vec();
        match (self, value) {
            (TimedString, _) => {
                let length = value.as_str().map_or(0, |text| if text.is_empty() { -1 } else { text.len() as i32 });
                bytes.extend(length.to_le_bytes().into_iter().chain(value.as_str().unwrap_or_default().bytes()));
            }
            (_, Value::Long(long)) => bytes.extend([0].into_iter().chain(long.to_le_bytes())),
            (TimedFloat, Value::Double(float)) => bytes.extend([0].into_iter().chain((*float as f32).to_le_bytes())),
            (_, Value::Double(double)) => bytes.extend([0].into_iter().chain(double.to_le_bytes())),
            _ => bytes.push(1),
        }
        bytes
    }

    /// `None` if the bytes are malformed.
    pub fn read_timed(self, bytes: &[u8]) -> Option<(i64, Value)> {
        let (time, rest) = bytes.split_first_chunk()?;
        let value = match (self, rest) {
            (TimedString, [0, 0, 0, 0]) => Value::Null,
            (TimedString, _) => std::str::from_utf8(rest.get(4..)?).ok()?.into(),
            (_, [1]) => Value::Null,
            (TimedLong, [0, long @ ..]) => i64::from_le_bytes(long.try_into().ok()?).into(),
            (TimedFloat, [0, float @ ..]) => f64::from(f32::from_le_bytes(float.try_into().ok()?)).into(),
            (TimedDouble, [0, double @ ..]) => f64::from_le_bytes(double.try_into().ok()?).into(),
            _ => return None,
        };
        Some((i64::from_le_bytes(*time), value))
    }
}
