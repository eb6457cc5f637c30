//! Post-aggregators.

use ogham_functions::{Arithmetic, Comparison, Expr, library, sketch};
use ogham_sketches::{Breaks, Reading, SetOperation};
use ogham_types::json::Node;
use ogham_types::{Result, SketchKind, Type};

use crate::aggregator_spec::recipe;
use crate::aggregators::is_of_sample;
use crate::dimension::call;
use crate::outputs::{Outputs, Stages, as_value};

const TYPES: &str = "arithmetic fieldAccess finalizingFieldAccess constant expression doubleGreatest doubleLeast \
    longGreatest longLeast hyperUniqueCardinality stddev zscore2sample pvalue2tailedZtest \
    HLLSketch(Estimate|EstimateWithBounds|Union|ToString) thetaSketch(Estimate|SetOp|Constant|ToString) \
    (quantilesDoubles|KllDoubles|KllFloats)SketchTo(Quantile|Quantiles|Histogram|Rank|CDF|String) \
    arrayOfDoublesSketch(To…|SetOp|TTest|Constant) quantileFromTDigestSketch quantilesFromTDigestSketch \
    equalBuckets buckets customBuckets min max quantile quantiles";

/// What the names of each sketch's post-aggregators start with, and the key of the size of a set operation's result.
const FAMILIES: [(&str, SketchKind, &str); 7] = [
    ("HLLSketch", SketchKind::Hll, "lgK"),
    ("thetaSketch", SketchKind::Theta, "size"),
    ("sketch", SketchKind::Theta, "size"),
    ("arrayOfDoublesSketch", SketchKind::Tuple, "nominalEntries"),
    ("quantilesDoublesSketch", SketchKind::Quantiles, ""),
    ("KllDoublesSketch", SketchKind::KllDoubles, ""),
    ("KllFloatsSketch", SketchKind::KllFloats, ""),
];

fn numbers(node: &Node, key: &str) -> Result<Vec<f64>> {
    node.require(key)?.items().iter().map(Node::double).collect()
}

impl Outputs {
    pub fn add_post_aggregator(&mut self, node: &Node) -> Result<()> {
        let mut stages = Stages::from(self.post_aggregator(node)?);
        if node.optional("ordering", |name| name.choice("ordering", &[("numericFirst", ())]))?.is_some() {
            stages = stages.with_numbers_first()?;
        }
        let is_named_for_field = node.json["type"] == "hyperUniqueCardinality" && node.get("name").is_none();
        self.add(node, node.required_str(if is_named_for_field { "fieldName" } else { "name" })?, stages, false)
    }

    fn post_aggregator(&self, node: &Node) -> Result<Expr> {
        self.unlocated(node).map_err(|error| node.locate(error))
    }

    fn number(&self, node: &Node, ty: Type) -> Result<Expr> {
        match node.json["type"] == "fieldAccess" {
            true => self.named(&node.require("fieldName")?)?.finished.clone().cast(ty),
            false => as_value(self.post_aggregator(node)?)?.cast(ty),
        }
    }

    fn unlocated(&self, node: &Node) -> Result<Expr> {
        let (name, named) = (node.required_str("type")?, || self.named(&node.require("fieldName")?));
        let fields = |ty| node.list("fields", |field| self.number(field, ty));
        let double = |key| node.require(key)?.double();
        let of_named = |reading| named()?.raw.clone().read(reading);
        let of_digest =
            |reading| self.post_aggregator(&node.require("field")?)?.into_sketch(SketchKind::TDigest)?.read(reading);
        match name {
            "fieldAccess" => named()
                .map(|Stages { raw, finished, .. }| if raw.ty().sketch().is_some() { raw } else { finished }.clone()),
            "finalizingFieldAccess" | "hyperUniqueCardinality" => Ok(named()?.finished.clone()),
            "expression" => self.finished.expression(node),
            "constant" => Ok(Expr::literal(node.require("value")?.scalar()?)),
            "doubleGreatest" => call("GREATEST", fields(Type::Double)?),
            "doubleLeast" => call("LEAST", fields(Type::Double)?),
            "longGreatest" => call("GREATEST", fields(Type::Long)?),
            "longLeast" => call("LEAST", fields(Type::Long)?),
            "arithmetic" => arithmetic(node, fields(Type::Double)?),
            "stddev" => call("SQRT", vec![of_named(Reading::Variance { is_of_sample: is_of_sample(node)? })?]),
            "zscore2sample" => self.z_score(node),
            "pvalue2tailedZtest" => {
                Ok(library::two_sided_p_value(self.number(&node.require("zScore")?, Type::Double)?))
            }
            "min" => of_named(Reading::Least),
            "max" => of_named(Reading::Greatest),
            "quantile" => of_named(Reading::Quantile(double("probability")?)),
            "quantiles" => of_named(Reading::Quantiles(numbers(node, "probabilities")?)),
            "equalBuckets" => of_named(Reading::Histogram(Breaks::Even(node.require("numBuckets")?.count()?))),
            "customBuckets" => of_named(Reading::Histogram(Breaks::At(numbers(node, "breaks")?))),
            "buckets" => {
                let offset = node.optional("offset", Node::double)?.unwrap_or(0.0);
                of_named(Reading::Histogram(Breaks::Grid { width: double("bucketSize")?, offset }))
            }
            "quantileFromTDigestSketch" => of_digest(Reading::Quantile(double("fraction")?)),
            "quantilesFromTDigestSketch" => of_digest(Reading::Quantiles(numbers(node, "fractions")?)),
            _ => match FAMILIES
                .iter()
                .find_map(|&(prefix, kind, size_key)| Some((name.strip_prefix(prefix)?, kind, size_key)))
            {
                Some((operation, kind, size_key)) => self.of_sketch(node, operation, kind, size_key),
                None => Err(unknown(node, name)),
            },
        }
    }

    fn of_sketch(&self, node: &Node, operation: &str, kind: SketchKind, size_key: &str) -> Result<Expr> {
        use SketchKind::{Hll, Theta, Tuple};
        let field = || self.post_aggregator(&node.require("field")?)?.into_sketch(kind);
        let fields = || {
            node.require("fields")?.items().iter().map(|field| self.post_aggregator(field)).collect::<Result<Vec<_>>>()
        };
        let combine = |operation| sketch::combine(operation, recipe(node, kind, size_key)?, fields()?);
        let chosen = |key| node.require(key)?.choice("set operation", &SetOperation::NAMES);
        let bounds = |key| node.optional(key, Node::long).map(|count| Reading::Bounds(count.unwrap_or(1)));
        let reading = match (operation, kind) {
            ("Union", Hll) => return combine(SetOperation::Union),
            ("SetOp" | "SetOper", Theta) => return combine(chosen("func")?),
            ("SetOp", Tuple) => return combine(chosen("operation")?),
            ("Constant", Theta | Tuple) => return Expr::literal(node.required_str("value")?).into_sketch(kind),
            ("ToBase64String", Tuple) => return Ok(field()?.into_base64()),
            ("TTest", Tuple) => {
                let [left, right] =
                    <[Expr; 2]>::try_from(fields()?).map_err(|_| node.error("[fields] needs exactly two"))?;
                return sketch::t_test(left, right);
            }
            ("Estimate", Theta) if node.get("errorBoundsStdDev").is_some() => bounds("errorBoundsStdDev")?,
            ("Estimate", Hll | Theta) | ("ToEstimate", Tuple) => {
                return field()?.estimate(node.flag("round")?)?.cast(Type::Double);
            }
            ("EstimateWithBounds", Hll) => bounds("numStdDev")?,
            ("ToEstimateAndBounds", Tuple) => bounds("numStdDevs")?,
            ("ToNumEntries", Tuple) => Reading::Count,
            ("ToMeans", Tuple) => Reading::Means,
            ("ToVariances", Tuple) => Reading::Variances,
            ("ToMetricsSumEstimate", Tuple) => Reading::Sums,
            ("ToQuantilesSketch", Tuple) => Reading::Distribution {
                column: node.optional("column", Node::positive)?.unwrap_or(1),
                k: node.optional("k", Node::long)?,
            },
            ("ToString", _) => Reading::Summary,
            ("ToQuantile", _) => Reading::Quantile(node.require("fraction")?.double()?),
            ("ToQuantiles", _) => Reading::Quantiles(numbers(node, "fractions")?),
            ("ToRank", _) => Reading::Rank(node.require("value")?.double()?),
            ("ToCDF", _) => Reading::Cumulative(numbers(node, "splitPoints")?),
            ("ToHistogram", _) => match (node.get("splitPoints"), node.optional("numBins", Node::count)?) {
                (Some(_), Some(_)) => return Err(node.error("give [splitPoints] or [numBins], not both")),
                (Some(_), None) => Reading::Histogram(Breaks::At(numbers(node, "splitPoints")?)),
                (None, bins) => Reading::Histogram(Breaks::Even(bins.unwrap_or(10))),
            },
            _ => return Err(unknown(node, node.required_str("type")?)),
        };
        field()?.read(reading)
    }

    /// How many standard errors lie between two rates. It is null where a count of successes is impossible.
    fn z_score(&self, node: &Node) -> Result<Expr> {
        use Arithmetic::*;
        let sample = |successes, size| {
            let size = self.number(&node.require(size)?, Type::Double)?;
            let rate = self.number(&node.require(successes)?, Type::Double)?.arithmetic(Divide, size.clone())?;
            let spread = rate.clone().arithmetic(Multiply, Expr::literal(1.0).arithmetic(Subtract, rate.clone())?)?;
            let is_possible = spread.clone().compare(Comparison::GreaterOrEqual, Expr::literal(0.0))?;
            Ok::<_, ogham_types::Error>((
                Expr::case(vec![(is_possible, rate)], Expr::NULL)?,
                spread.arithmetic(Divide, size)?,
            ))
        };
        let (first, second) = (sample("successCount1", "sample1Size")?, sample("successCount2", "sample2Size")?);
        first
            .0
            .arithmetic(Subtract, second.0)?
            .arithmetic(Divide, call("SQRT", vec![first.1.arithmetic(Add, second.1)?])?)
    }
}

fn unknown(node: &Node, name: &str) -> ogham_types::Error {
    node.unknown("post-aggregator type", name, &TYPES.split_whitespace().collect::<Vec<_>>())
}

fn arithmetic(node: &Node, operands: Vec<Expr>) -> Result<Expr> {
    let (operator, mut operands) = (node.required_str("fn")?, operands.into_iter());
    let first =
        operands.next().filter(|_| operands.len() > 0).ok_or_else(|| node.error("[fields] needs two or more"))?;
    operands.try_fold(first, |left, right| match operator {
        "+" => left.arithmetic(Arithmetic::Add, right),
        "-" => left.arithmetic(Arithmetic::Subtract, right),
        "*" => left.arithmetic(Arithmetic::Multiply, right),
        "quotient" => left.arithmetic(Arithmetic::Divide, right),
        "/" => library::divide_or_zero(left, right),
        "pow" => call("POWER", vec![left, right]),
        other => Err(node.unknown("function", other, &["+", "-", "*", "/", "quotient", "pow"])),
    })
}
