//! The aggregate functions that build or merge a sketch. Each takes values, or sketches of its own kind.

use ogham_sketches::{Encoding, Outliers, Reading, Recipe};
use ogham_types::{Error, Result, SketchKind, Type};

use super::aggregates::{Aggregation, Bind, Modifiers};
use super::{Args, Definition};
use crate::Expr;
use crate::aggregate::Aggregate;

pub(super) const FUNCTIONS: &[Definition<Bind>] = &[
    Definition {
        names: &["APPROX_COUNT_DISTINCT_DS_HLL"],
        parameters: "value, [lgK], [type]",
        summary: "The number of distinct values by an HLL sketch. `lgK` is 12 and `type` is `HLL_4` unless given.",
        example: ("APPROX_COUNT_DISTINCT_DS_HLL(s)", "2"),
        bind: |args, _| of_first(args, args.hll(1)?)?.then(|sketch| sketch.estimate(true)),
    },
    Definition {
        names: &["APPROX_COUNT_DISTINCT_DS_HLL_UTF8"],
        parameters: "text, [lgK], [type]",
        summary: "The same, with text hashed as UTF-8 and not as UTF-16.",
        example: ("APPROX_COUNT_DISTINCT_DS_HLL_UTF8(s, 10, 'HLL_8')", "2"),
        bind: |args, _| {
            of_first(args, args.hll(1)?.with_encoding(Encoding::Utf8))?.then(|sketch| sketch.estimate(true))
        },
    },
    Definition {
        names: &["DS_HLL"],
        parameters: "value, [lgK], [type]",
        summary: "An HLL sketch.",
        example: ("HLL_SKETCH_ESTIMATE(DS_HLL(n, 14), TRUE)", "2.0"),
        bind: |args, _| of_first(args, args.hll(1)?),
    },
    Definition {
        names: &["APPROX_COUNT_DISTINCT_DS_THETA"],
        parameters: "value, [size]",
        summary: "The number of distinct values by a theta sketch. `size` is 16384 unless given.",
        example: ("APPROX_COUNT_DISTINCT_DS_THETA(s)", "2"),
        bind: |args, _| sized(args, SketchKind::Theta, 1)?.then(|sketch| sketch.estimate(false)?.cast(Type::Long)),
    },
    Definition {
        names: &["DS_THETA"],
        parameters: "value, [size]",
        summary: "A theta sketch.",
        example: ("DS_THETA(NULL)", r#""\"AQMDAAAeAAA=\"""#),
        bind: |args, _| sized(args, SketchKind::Theta, 1),
    },
    Definition {
        names: &["APPROX_QUANTILE_DS"],
        parameters: "number, fraction, [k]",
        summary: "The value at this fraction, by a quantiles sketch. `k` is 128 unless given. Of no values it is NaN.",
        example: ("APPROX_QUANTILE_DS(n, 0.9)", "2.0"),
        bind: |args, modifiers| quantile(sized(args, SketchKind::Quantiles, 2)?, args, modifiers),
    },
    Definition {
        names: &["DS_QUANTILES_SKETCH"],
        parameters: "number, [k]",
        summary: "A quantiles sketch.",
        example: ("DS_RANK(DS_QUANTILES_SKETCH(n, 256), 0)", "0.0"),
        bind: |args, modifiers| modifiers.refuse_distinct().and_then(|()| sized(args, SketchKind::Quantiles, 1)),
    },
    Definition {
        names: &["DS_TUPLE_DOUBLES"],
        parameters: "key, [number], …, [entries]",
        summary: "A tuple sketch, which sums the numbers for each key. A literal at the end is its size, by default 4096.",
        example: ("DS_TUPLE_DOUBLES_METRICS_SUM_ESTIMATE(DS_TUPLE_DOUBLES(s, n, 64))", "[3.0]"),
        bind: |args, modifiers| {
            let mut values = args.args.clone();
            let size =
                values.pop_if(|last| args.args.len() > 1 && last.ty() == Type::Long && last.as_literal().is_some());
            let recipe = Recipe::of(SketchKind::Tuple).with_size(size.and_then(|size| size.as_literal()?.as_long()))?;
            modifiers.refuse_distinct().and_then(|()| Aggregate::sketch(recipe, values)).map(Into::into)
        },
    },
    Definition {
        names: &["APPROX_QUANTILE"],
        parameters: "number, fraction, [resolution]",
        summary: "The value at this fraction, by an approximate histogram of 50 bins unless given.",
        example: ("APPROX_QUANTILE(n, 0.1)", "1.0"),
        bind: |args, modifiers| quantile(sized(args, SketchKind::Histogram, 2)?, args, modifiers),
    },
    Definition {
        names: &["APPROX_QUANTILE_FIXED_BUCKETS"],
        parameters: "number, fraction, buckets, lower, upper, [outliers]",
        summary: "The value at this fraction, by a histogram of equal buckets. `outliers` is `ignore`, `overflow` or `clip`.",
        example: ("APPROX_QUANTILE_FIXED_BUCKETS(n, 0.5, 4, 0, 4)", "2.25"),
        bind: |args, modifiers| {
            let outliers = args.choice(5, "outlier mode", &Outliers::NAMES)?.unwrap_or(Outliers::Ignore);
            let recipe = Recipe::of(SketchKind::FixedHistogram).with_outliers(outliers).with_size(args.whole(2)?)?;
            quantile(of_first(args, recipe.with_limits(args.number(3)?, args.number(4)?)?)?, args, modifiers)
        },
    },
    Definition {
        names: &["TDIGEST_QUANTILE"],
        parameters: "number, fraction, [compression]",
        summary: "The value at this fraction, by a t-digest. `compression` is 100 unless given.",
        example: ("TDIGEST_QUANTILE(n, 0)", "1.0"),
        bind: |args, modifiers| quantile(sized(args, SketchKind::TDigest, 2)?, args, modifiers),
    },
    Definition {
        names: &["TDIGEST_GENERATE_SKETCH"],
        parameters: "number, [compression]",
        summary: "A t-digest.",
        example: ("DS_GET_QUANTILE(TDIGEST_GENERATE_SKETCH(n), 1)", "2.0"),
        bind: |args, modifiers| modifiers.refuse_distinct().and_then(|()| sized(args, SketchKind::TDigest, 1)),
    },
    Definition {
        names: &["BLOOM_FILTER"],
        parameters: "value, entries",
        summary: "A Bloom filter that is wrong one time in twenty with this many distinct values in it.",
        example: ("BLOOM_FILTER_TEST('z', BLOOM_FILTER(s, 10))", "false"),
        bind: |args, _| sized(args, SketchKind::Bloom, 1),
    },
];

fn of_first(args: &Args, recipe: Recipe) -> Result<Aggregation> {
    let value = if recipe.takes_numbers() { args.number_if_json(0)? } else { args.get(0) };
    Aggregate::sketch(recipe, vec![value]).map(Into::into)
}

/// The argument at `index` is the size.
fn sized(args: &Args, kind: SketchKind, index: usize) -> Result<Aggregation> {
    of_first(args, Recipe::of(kind).with_size(args.whole(index)?)?)
}

fn quantile(sketch: Aggregation, args: &Args, modifiers: &Modifiers) -> Result<Aggregation> {
    modifiers.refuse_distinct()?;
    sketch.then(|sketch| sketch.read(Reading::Quantile(args.number(1)?))?.cast(Type::Double))
}

impl Modifiers {
    pub(super) fn refuse_distinct(&self) -> Result<()> {
        if self.is_distinct { Err(Error::unsupported("DISTINCT")) } else { Ok(()) }
    }
}

/// What `sqlFinalizeOuterSketches` shows in place of a sketch.
pub fn finalized(result: Expr) -> Result<Expr> {
    match result.ty().sketch() {
        Some(kind @ (SketchKind::Hll | SketchKind::Theta)) => result.estimate(kind == SketchKind::Hll),
        Some(SketchKind::Quantiles) => result.read(Reading::Count),
        _ => Ok(result),
    }
}
