//! What an aggregator's `type` and settings stand for, in a query and in a `metricsSpec` alike.

use ogham_functions::aggregate::Aggregator;
use ogham_sketches::{Encoding, HllType, Outliers, Recipe};
use ogham_types::json::Node;
use ogham_types::{Result, SketchKind, Type};

/// With the key of each one's size.
const SKETCHES: [(&str, SketchKind, &str); 22] = [
    ("hyperUnique", SketchKind::HyperUnique, ""),
    ("preComputedHyperUnique", SketchKind::HyperUnique, ""),
    ("HLLSketchBuild", SketchKind::Hll, "lgK"),
    ("HLLSketchMerge", SketchKind::Hll, "lgK"),
    ("HLLSketch", SketchKind::Hll, "lgK"),
    ("thetaSketch", SketchKind::Theta, "size"),
    ("sketchBuild", SketchKind::Theta, "size"),
    ("sketchMerge", SketchKind::Theta, "size"),
    ("arrayOfDoublesSketch", SketchKind::Tuple, "nominalEntries"),
    ("quantilesDoublesSketch", SketchKind::Quantiles, "k"),
    ("quantilesDoublesSketchMerge", SketchKind::Quantiles, "k"),
    ("KllFloatsSketch", SketchKind::KllFloats, "k"),
    ("KllFloatsSketchMerge", SketchKind::KllFloats, "k"),
    ("KllDoublesSketch", SketchKind::KllDoubles, "k"),
    ("KllDoublesSketchMerge", SketchKind::KllDoubles, "k"),
    ("tDigestSketch", SketchKind::TDigest, "compression"),
    ("approxHistogram", SketchKind::Histogram, "resolution"),
    ("approxHistogramFold", SketchKind::Histogram, "resolution"),
    ("fixedBucketsHistogram", SketchKind::FixedHistogram, "numBuckets"),
    ("bloom", SketchKind::Bloom, "maxNumEntries"),
    ("variance", SketchKind::Variance, ""),
    ("varianceFold", SketchKind::Variance, ""),
];
const TYPED: [&str; 3] =
    ["(long|double|float)(Sum|Min|Max)", "(long|double|float|string)(First|Last|Any)", "doubleMean"];

/// The aggregator and the type that it reads its field as, or for a sketch the sketch's type. `others` are the other
/// types that the caller knows.
pub fn aggregator_of(node: &Node, others: &[&str]) -> Result<(Aggregator, Type)> {
    let name = node.required_str("type")?;
    if let Some(&(_, kind, size_key)) = SKETCHES.iter().find(|(known, ..)| *known == name) {
        let recipe = recipe(node, kind, size_key).map_err(|error| node.locate(error))?;
        return Ok((Aggregator::Sketch(recipe), Type::Sketch(kind)));
    }
    typed(name).ok_or_else(|| {
        node.unknown("aggregator type", name, &[others, &TYPED, &SKETCHES.map(|(name, ..)| name)].concat())
    })
}

fn typed(name: &str) -> Option<(Aggregator, Type)> {
    let types = [("long", Type::Long), ("double", Type::Double), ("float", Type::Float), ("string", Type::String)];
    let (operation, ty) = types.into_iter().find_map(|(prefix, ty)| Some((name.strip_prefix(prefix)?, ty)))?;
    let aggregator = match operation {
        "Sum" if ty.is_number() => Aggregator::Sum,
        "Min" if ty.is_number() => Aggregator::Min,
        "Max" if ty.is_number() => Aggregator::Max,
        "Mean" if ty == Type::Double => Aggregator::Mean,
        "First" | "FirstFold" => Aggregator::First,
        "Last" | "LastFold" => Aggregator::Last,
        "Any" => Aggregator::Any,
        _ => return None,
    };
    Some((aggregator, ty))
}

pub(crate) fn recipe(node: &Node, kind: SketchKind, size_key: &str) -> Result<Recipe> {
    let recipe = Recipe::of(kind).with_size(node.optional(size_key, Node::long)?)?;
    let limits = |lower: f64, upper: f64| {
        let limit = |key, default| node.optional(key, Node::double).map(|limit| limit.unwrap_or(default));
        recipe.with_limits(limit("lowerLimit", lower)?, limit("upperLimit", upper)?)
    };
    match kind {
        SketchKind::Hll => {
            let encodings = [("utf16le", Encoding::Utf16), ("utf8", Encoding::Utf8)];
            let encoding = node.optional("stringEncoding", |name| name.choice("encoding", &encodings))?;
            let ty = node.optional("tgtHllType", |name| name.choice("HLL type", &HllType::NAMES))?;
            Ok(recipe.with_encoding(encoding.unwrap_or(Encoding::Utf16)).with_hll_type(ty.unwrap_or(HllType::FourBits)))
        }
        SketchKind::Tuple => {
            match (node.strings("metricColumns")?.len(), node.optional("numberOfValues", Node::count)?) {
                (0, width) => width.map_or(Ok(recipe), |width| recipe.with_width(width)),
                (columns, Some(width)) if columns != width => {
                    Err(node.error("[numberOfValues] must be the number of [metricColumns]"))
                }
                (columns, _) => recipe.with_width(columns),
            }
        }
        SketchKind::Histogram => limits(f64::NEG_INFINITY, f64::INFINITY),
        SketchKind::FixedHistogram => Ok(limits(0.0, 0.0)?
            .with_outliers(node.require("outlierHandlingMode")?.choice("outlier mode", &Outliers::NAMES)?)),
        _ => Ok(recipe),
    }
}

/// The column that an aggregator reads. Those that only merge may leave it out, and then read the one of their name.
pub fn field_name<'a>(node: &Node<'a>) -> Result<&'a str> {
    let only_merges = node.required_str("type")?.ends_with("SketchMerge");
    node.required_str(if only_merges && node.get("fieldName").is_none() { "name" } else { "fieldName" })
}
