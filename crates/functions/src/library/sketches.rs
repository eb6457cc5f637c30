//! The functions of sketches.

use ogham_sketches::{Breaks, HllType, Reading, Recipe, SetOperation};
use ogham_types::json::Node;
use ogham_types::{Error, Result, SketchKind, Type, Value, quoted};

use super::{Args, Definition};
use crate::{Expr, sketch};

pub(super) const FUNCTIONS: &[Definition] = &[
    Definition {
        names: &["HLL_SKETCH_ESTIMATE"],
        parameters: "hll, [round]",
        summary: "The estimate of the number of distinct values, as a double.",
        example: ("HLL_SKETCH_ESTIMATE(DS_HLL(s), TRUE)", "2.0"),
        bind: |args| {
            let is_rounded = matches!(args.constant(1)?, Value::Boolean(true) | Value::Long(1..));
            args.sketch(SketchKind::Hll)?.estimate(is_rounded)?.cast(Type::Double)
        },
    },
    Definition {
        names: &["HLL_SKETCH_ESTIMATE_WITH_ERROR_BOUNDS"],
        parameters: "hll, [deviations]",
        summary: "The estimate, and its lower and upper bound at 1, 2 or 3 standard deviations.",
        example: ("HLL_SKETCH_ESTIMATE_WITH_ERROR_BOUNDS(DS_HLL(NULL))", "[0.0,0.0,0.0]"),
        bind: |args| args.sketch(SketchKind::Hll)?.read(Reading::Bounds(args.whole(1)?.unwrap_or(1))),
    },
    Definition {
        names: &["HLL_SKETCH_UNION"],
        parameters: "[lgK], [type], hll, …",
        summary: "The union of sketches.",
        example: ("HLL_SKETCH_ESTIMATE(HLL_SKETCH_UNION(DS_HLL(s), DS_HLL(n)), TRUE)", "4.0"),
        bind: |args| match args.get(0).ty() {
            Type::Long => sketch::combine(SetOperation::Union, args.hll(0)?, args.args.into_iter().skip(2).collect()),
            _ => sketch::combine(SetOperation::Union, Recipe::of(SketchKind::Hll), args.args),
        },
    },
    Definition {
        names: &["HLL_SKETCH_TO_STRING"],
        parameters: "hll",
        summary: "A description for people to read.",
        example: ("HLL_SKETCH_TO_STRING(DS_HLL(s)) LIKE '%estimate%'", "true"),
        bind: |args| args.sketch(SketchKind::Hll)?.read(Reading::Summary),
    },
    Definition {
        names: &["THETA_SKETCH_ESTIMATE"],
        parameters: "theta",
        summary: "The estimate of the number of distinct values. It is exact up to the sketch's size.",
        example: ("THETA_SKETCH_ESTIMATE(DS_THETA(s))", "2.0"),
        bind: |args| args.sketch(SketchKind::Theta)?.estimate(false),
    },
    Definition {
        names: &["THETA_SKETCH_ESTIMATE_WITH_ERROR_BOUNDS"],
        parameters: "theta, deviations",
        summary: "An object with `estimate`, `highBound`, `lowBound` and `numStdDev`.",
        example: ("JSON_VALUE(THETA_SKETCH_ESTIMATE_WITH_ERROR_BOUNDS(DS_THETA(s), 2), '$.lowBound')", r#""2.0""#),
        bind: |args| args.sketch(SketchKind::Theta)?.read(Reading::Bounds(args.whole(1)?.unwrap_or(0))),
    },
    Definition {
        names: &["THETA_SKETCH_UNION"],
        parameters: "[size], theta, …",
        summary: "The union of sketches.",
        example: ("THETA_SKETCH_ESTIMATE(THETA_SKETCH_UNION(DS_THETA(n), DS_THETA(n + 1)))", "3.0"),
        bind: |args| of_sets(SetOperation::Union, SketchKind::Theta, args),
    },
    Definition {
        names: &["THETA_SKETCH_INTERSECT"],
        parameters: "[size], theta, …",
        summary: "The values that every sketch has.",
        example: ("THETA_SKETCH_ESTIMATE(THETA_SKETCH_INTERSECT(DS_THETA(n), DS_THETA(n + 1)))", "1.0"),
        bind: |args| of_sets(SetOperation::Intersection, SketchKind::Theta, args),
    },
    Definition {
        names: &["THETA_SKETCH_NOT"],
        parameters: "[size], theta, …",
        summary: "The values of the first sketch that no other has.",
        example: ("THETA_SKETCH_ESTIMATE(THETA_SKETCH_NOT(DS_THETA(n), DS_THETA(n * 2)))", "1.0"),
        bind: |args| of_sets(SetOperation::Difference, SketchKind::Theta, args),
    },
    Definition {
        names: &["DS_GET_QUANTILE"],
        parameters: "quantiles, fraction",
        summary: "The value at this fraction of a quantiles or KLL sketch, or of a t-digest.",
        example: ("DS_GET_QUANTILE(DS_QUANTILES_SKETCH(n), 0.5)", "2.0"),
        bind: |args| args.distribution()?.read(Reading::Quantile(args.numbers(1)?[0])),
    },
    Definition {
        names: &["DS_GET_QUANTILES"],
        parameters: "quantiles, fraction, …",
        summary: "The value at each fraction.",
        example: ("DS_GET_QUANTILES(DS_QUANTILES_SKETCH(n), 0, 1)", "[1.0,2.0]"),
        bind: |args| args.distribution()?.read(Reading::Quantiles(args.numbers(1)?)),
    },
    Definition {
        names: &["DS_RANK"],
        parameters: "quantiles, value",
        summary: "The share of the values that are no greater.",
        example: ("DS_RANK(DS_QUANTILES_SKETCH(n), 2)", "1.0"),
        bind: |args| args.distribution()?.read(Reading::Rank(args.numbers(1)?[0])),
    },
    Definition {
        names: &["DS_HISTOGRAM"],
        parameters: "quantiles, point, …",
        summary: "How many values lie in each bin. A bin includes the split point at its end.",
        example: ("DS_HISTOGRAM(DS_QUANTILES_SKETCH(n), 1)", "[1.0,2.0]"),
        bind: |args| args.distribution()?.read(Reading::Histogram(Breaks::At(args.numbers(1)?))),
    },
    Definition {
        names: &["DS_CDF"],
        parameters: "quantiles, point, …",
        summary: "The rank of each split point, and then 1.",
        example: ("DS_CDF(DS_QUANTILES_SKETCH(n), 0)", "[0.0,1.0]"),
        bind: |args| args.distribution()?.read(Reading::Cumulative(args.numbers(1)?)),
    },
    Definition {
        names: &["DS_QUANTILE_SUMMARY"],
        parameters: "quantiles",
        summary: "A description for people to read.",
        example: ("DS_QUANTILE_SUMMARY(DS_QUANTILES_SKETCH(n)) LIKE '%k: 128%'", "true"),
        bind: |args| args.distribution()?.read(Reading::Summary),
    },
    Definition {
        names: &["DS_TUPLE_DOUBLES_METRICS_SUM_ESTIMATE"],
        parameters: "tuple",
        summary: "For each of the sketch's columns, the estimate of its sum over all keys.",
        example: ("DS_TUPLE_DOUBLES_METRICS_SUM_ESTIMATE(DS_TUPLE_DOUBLES(s, n, n * 10))", "[3.0,30.0]"),
        bind: |args| args.sketch(SketchKind::Tuple)?.read(Reading::Sums),
    },
    Definition {
        names: &["DS_TUPLE_DOUBLES_UNION"],
        parameters: "tuple, …, [entries]",
        summary: "The union of sketches. The values of a key add up.",
        example: (
            "DS_TUPLE_DOUBLES_METRICS_SUM_ESTIMATE(DS_TUPLE_DOUBLES_UNION(DS_TUPLE_DOUBLES(s, n), DS_TUPLE_DOUBLES('a', n)))",
            "[8.0]",
        ),
        bind: |args| of_sets(SetOperation::Union, SketchKind::Tuple, args),
    },
    Definition {
        names: &["DS_TUPLE_DOUBLES_INTERSECT"],
        parameters: "tuple, …, [entries]",
        summary: "The keys that every sketch has. Their values add up.",
        example: (
            "DS_TUPLE_DOUBLES_METRICS_SUM_ESTIMATE(DS_TUPLE_DOUBLES_INTERSECT(DS_TUPLE_DOUBLES(s, n), DS_TUPLE_DOUBLES('a', n)))",
            "[6.0]",
        ),
        bind: |args| of_sets(SetOperation::Intersection, SketchKind::Tuple, args),
    },
    Definition {
        names: &["DS_TUPLE_DOUBLES_NOT"],
        parameters: "tuple, …, [entries]",
        summary: "The keys of the first sketch that no other has.",
        example: (
            "DS_TUPLE_DOUBLES_METRICS_SUM_ESTIMATE(DS_TUPLE_DOUBLES_NOT(DS_TUPLE_DOUBLES(s, n), DS_TUPLE_DOUBLES('a', n)))",
            "[2.0]",
        ),
        bind: |args| of_sets(SetOperation::Difference, SketchKind::Tuple, args),
    },
    Definition {
        names: &["BLOOM_FILTER_TEST"],
        parameters: "value, filter",
        summary: "Whether a Bloom filter, or its Base64, may hold the value.",
        example: ("BLOOM_FILTER_TEST('a', BLOOM_FILTER(s, 10))", "true"),
        bind: |args| sketch::bloom_test(args.get(0), args.get(1)),
    },
    Definition {
        names: &["COMPLEX_DECODE_BASE64", "DECODE_BASE64_COMPLEX"],
        parameters: "type, text",
        summary: "The sketch of this type that the Base64 holds.",
        example: ("THETA_SKETCH_ESTIMATE(COMPLEX_DECODE_BASE64('thetaSketch', 'AQMDAAAeAAA='))", "0.0"),
        bind: |args| {
            let name = args.text(0)?;
            let unknown =
                || Error::invalid(format!("{} is no type of sketch, as thetaSketch and HLLSketch are", quoted(name)));
            args.get(1).into_sketch(SketchKind::named(name).ok_or_else(unknown)?)
        },
    },
];

/// A whole number among the arguments is the size of the result.
fn of_sets(operation: SetOperation, kind: SketchKind, Args { mut args, .. }: Args) -> Result<Expr> {
    let size = args.extract_if(.., |arg| arg.as_literal().is_some_and(|size| size.as_long().is_some())).last();
    sketch::combine(operation, Recipe::of(kind).with_size(size.and_then(|size| size.as_literal()?.as_long()))?, args)
}

impl Args<'_> {
    fn sketch(&self, kind: SketchKind) -> Result<Expr> {
        self.get(0).into_sketch(kind)
    }

    fn distribution(&self) -> Result<Expr> {
        self.sketch(self.get(0).ty().sketch().unwrap_or(SketchKind::Quantiles))
    }

    /// A literal whole number, if there is one.
    pub(super) fn whole(&self, index: usize) -> Result<Option<i64>> {
        match self.constant(index)? {
            Value::Null => Ok(None),
            Value::Long(whole) => Ok(Some(*whole)),
            _ => Err(Error::invalid(format!("argument {} must be a whole number", index + 1))),
        }
    }

    /// The literal numbers from `first` on.
    pub(super) fn numbers(&self, first: usize) -> Result<Vec<f64>> {
        (first..self.args.len()).map(|index| self.number(index)).collect()
    }

    pub(super) fn number(&self, index: usize) -> Result<f64> {
        self.constant(index)?
            .as_double()
            .ok_or_else(|| Error::invalid(format!("argument {} must be a number", index + 1)))
    }

    /// One of some names, if any is given.
    pub(super) fn choice<T: Clone>(&self, index: usize, what: &str, names: &[(&str, T)]) -> Result<Option<T>> {
        let choose = |name: &str| Node::named(&name.into(), format!("argument {}", index + 1)).choice(what, names);
        self.optional_text(index)?.map(choose).transpose()
    }

    /// An HLL sketch's `lgK` and type, from `first` on.
    pub(super) fn hll(&self, first: usize) -> Result<Recipe> {
        let ty = self.choice(first + 1, "HLL type", &HllType::NAMES)?.unwrap_or(HllType::FourBits);
        Recipe::of(SketchKind::Hll).with_hll_type(ty).with_size(self.whole(first)?)
    }
}
