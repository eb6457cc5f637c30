//! The theta sketch of DataSketches.

use datasketches::hash::value::raw_bytes;
use datasketches::theta::{
    CompactThetaSketch, ThetaANotB, ThetaIntersection, ThetaSketch, ThetaSketchBuilder, ThetaUnion, ThetaUnionBuilder,
};
use ogham_types::{Error, Result, SketchKind, Value};

use crate::reading::deviations;
use crate::{Encoding, Item, Reading, SetOperation, Sketch};

const CHECKED: &str = "the size was checked, and the seed is the default";

pub(crate) struct Theta {
    lg_k: u8,
    built: Option<ThetaSketch>,
    merged: Option<ThetaUnion>,
}

fn malformed(cause: datasketches::error::Error) -> Error {
    crate::malformed(SketchKind::Theta, cause)
}

fn parse(bytes: &[u8]) -> Result<CompactThetaSketch> {
    CompactThetaSketch::deserialize(bytes).map_err(malformed)
}

fn union(lg_k: u8) -> ThetaUnion {
    ThetaUnionBuilder::default().lg_k(lg_k).build().expect(CHECKED)
}

/// The library's smallest table has 32 entries.
pub(crate) fn lg_of(entries: u32) -> u8 {
    entries.ilog2().max(5) as u8
}

impl Theta {
    pub fn new(entries: u32) -> Self {
        Self { lg_k: lg_of(entries), built: None, merged: None }
    }
}

impl Sketch for Theta {
    fn add(&mut self, item: Item) {
        let sketch =
            self.built.get_or_insert_with(|| ThetaSketchBuilder::default().lg_k(self.lg_k).build().expect(CHECKED));
        // Java ignores empty text.
        item.with_bytes(Encoding::Utf8, |bytes| {
            (!bytes.is_empty()).then(|| sketch.update(raw_bytes::from_slice(bytes)))
        });
    }

    fn merge(&mut self, bytes: &[u8]) -> Result<()> {
        self.merged.get_or_insert_with(|| union(self.lg_k)).update(&parse(bytes)?).map_err(malformed)
    }

    fn to_bytes(&self) -> Vec<u8> {
        let mut all = union(self.lg_k);
        self.built.iter().for_each(|built| all.update(built).expect(CHECKED));
        self.merged.iter().for_each(|merged| all.update(&merged.to_sketch(false)).expect(CHECKED));
        all.serialize(true)
    }

    fn size_bytes(&self) -> usize {
        size_of::<Self>()
            + self.built.as_ref().map_or(0, ThetaSketch::estimated_size)
            + self.merged.as_ref().map_or(0, ThetaUnion::estimated_size)
    }
}

/// An intersection or a difference, of one sketch or more.
pub(crate) fn narrow(operation: SetOperation, sketches: &[&[u8]]) -> Result<Vec<u8>> {
    let step = |left: CompactThetaSketch, right: &&[u8]| {
        let (right, mut both) = (parse(right)?, ThetaIntersection::new());
        if operation == SetOperation::Difference {
            return ThetaANotB::new().compute(&left, &right, true).map_err(malformed);
        }
        [&left, &right].into_iter().try_for_each(|sketch| both.update(sketch)).map_err(malformed)?;
        Ok(both.to_sketch(true).expect("it was given sketches"))
    };
    Ok(sketches[1..].iter().try_fold(parse(sketches[0])?, step)?.serialize())
}

pub(crate) fn read(reading: &Reading, bytes: &[u8]) -> Result<Value> {
    let sketch = parse(bytes)?;
    Ok(match *reading {
        Reading::Bounds(count) => Value::document(&serde_json::json!({
            "estimate": sketch.estimate(),
            "highBound": sketch.upper_bound(deviations(count)),
            "lowBound": sketch.lower_bound(deviations(count)),
            "numStdDev": count,
        })),
        Reading::Summary => format!("{sketch:#?}").into(),
        _ => sketch.estimate().into(),
    })
}
