//! The aggregate functions of SQL. Each is an aggregator, and an expression of its result.

use ogham_sketches::{Encoding, Reading, Recipe};
use ogham_types::{Error, Result, SketchKind, TIME_COLUMN, Type, Value};

use super::array::{self, of_elements};
use super::{Args, Definition, json, text};
use crate::aggregate::{Aggregate, Aggregator};
use crate::nested::by_row;
use crate::{Arithmetic, Expr};

/// What an aggregate is called with, besides its arguments.
pub struct Modifiers {
    pub is_distinct: bool,
    pub approximates_distinct: bool,
    /// The table's `__time`, if it has one.
    pub time: Option<Expr>,
}

pub struct Aggregation {
    pub aggregate: Aggregate,
    /// Its one column is the aggregate's result.
    pub finish: Expr,
}

impl Aggregation {
    /// For a count of distinct values by a sketch, or a first or last value: what can be combined further.
    pub fn unfinished(self) -> Self {
        use ogham_types::SketchKind::{Hll, HyperUnique, Theta};
        let is_timed = matches!(self.aggregate.aggregator, Aggregator::First | Aggregator::Last);
        if !is_timed && !matches!(self.aggregate.ty.sketch(), Some(Hll | HyperUnique | Theta)) {
            return self;
        }
        let aggregate = self.aggregate.unfinished();
        Self { finish: Expr::column(0, aggregate.ty), aggregate }
    }
}

pub(super) type Bind = fn(&Args, &Modifiers) -> Result<Aggregation>;

/// The examples are over rows whose `n` is 1, 2 and 2, and whose `s` is `a`, `b` and null, in order of time.
pub(super) const FUNCTIONS: &[Definition<Bind>] = &[
    Definition {
        names: &["COUNT"],
        parameters: "[value]",
        summary: "The number of rows for `*`, else of values that are not null. With `DISTINCT` it is exact.",
        example: ("COUNT(DISTINCT n)", "2"),
        bind: |args, modifiers| match (&args.args[..], modifiers.is_distinct) {
            ([], _) => Ok(Aggregate::count().into()),
            (_, false) => Ok(Aggregate::count().filtered(args.get(0).is_null().negated())?.into()),
            (_, true) => count_distinct(args.get(0), modifiers.approximates_distinct),
        },
    },
    Definition {
        names: &["APPROX_COUNT_DISTINCT", "APPROX_COUNT_DISTINCT_BUILTIN"],
        parameters: "value",
        summary: "An estimate of the number of distinct values, also of a column of `hyperUnique`, HLL or theta sketches.",
        example: ("APPROX_COUNT_DISTINCT(s)", "2"),
        bind: |args, _| count_distinct(args.get(0), true),
    },
    Definition {
        names: &["SUM"],
        parameters: "number",
        summary: "The sum.",
        example: ("SUM(DISTINCT n)", "3"),
        bind: |args, modifiers| match modifiers.is_distinct {
            true => distinct_numbers(args)?.then(sum),
            false => Ok(Aggregate::new(Aggregator::Sum, vec![args.addend()?])?.into()),
        },
    },
    Definition {
        names: &["AVG"],
        parameters: "number",
        summary: "The mean.",
        example: ("AVG(DISTINCT n)", "1.5"),
        bind: |args, modifiers| match modifiers.is_distinct {
            true => distinct_numbers(args)?.then(|numbers| {
                let count = super::call("ARRAY_LENGTH", vec![numbers.clone()], args.environment)?;
                sum(numbers.cast(Type::Double.array_of())?)?.arithmetic(Arithmetic::Divide, count)
            }),
            false => Ok(Aggregate::new(Aggregator::Mean, vec![args.addend()?])?.into()),
        },
    },
    Definition {
        names: &["MIN"],
        parameters: "value",
        summary: "The least value.",
        example: ("MIN(s)", r#""a""#),
        bind: |args, _| Ok(Aggregate::new(Aggregator::Min, vec![args.number_if_json(0)?])?.into()),
    },
    Definition {
        names: &["MAX"],
        parameters: "value",
        summary: "The greatest value.",
        example: ("MAX(n)", "2"),
        bind: |args, _| Ok(Aggregate::new(Aggregator::Max, vec![args.number_if_json(0)?])?.into()),
    },
    Definition {
        names: &["VAR_POP"],
        parameters: "number",
        summary: "The variance of a whole population.",
        example: ("ROUND(VAR_POP(n), 3)", "0.222"),
        bind: |args, modifiers| spread(false, false, args, modifiers),
    },
    Definition {
        names: &["VAR_SAMP", "VARIANCE"],
        parameters: "number",
        summary: "The variance of a sample. Of one value it is 0.",
        example: ("ROUND(VAR_SAMP(n), 3)", "0.333"),
        bind: |args, modifiers| spread(true, false, args, modifiers),
    },
    Definition {
        names: &["STDDEV_POP"],
        parameters: "number",
        summary: "The standard deviation of a whole population.",
        example: ("ROUND(STDDEV_POP(n), 3)", "0.471"),
        bind: |args, modifiers| spread(false, true, args, modifiers),
    },
    Definition {
        names: &["STDDEV_SAMP", "STDDEV"],
        parameters: "number",
        summary: "The standard deviation of a sample.",
        example: ("ROUND(STDDEV(n), 3)", "0.577"),
        bind: |args, modifiers| spread(true, true, args, modifiers),
    },
    Definition {
        names: &["MEDIAN"],
        parameters: "number",
        summary: "The exact median.",
        example: ("MEDIAN(n)", "2.0"),
        bind: |args, modifiers| percentile(args, modifiers, &Value::Double(0.5), true),
    },
    Definition {
        names: &["PERCENTILE_CONT", "QUANTILE_CONT"],
        parameters: "number, fraction",
        summary: "The exact percentile, between the two nearest values. Also written `PERCENTILE_CONT(fraction) WITHIN GROUP (ORDER BY number)`.",
        example: ("PERCENTILE_CONT(n, 0.25)", "1.5"),
        bind: |args, modifiers| percentile(args, modifiers, args.constant(1)?, true),
    },
    Definition {
        names: &["PERCENTILE_DISC", "QUANTILE_DISC"],
        parameters: "value, fraction",
        summary: "The least value that is not below this fraction of the values.",
        example: ("PERCENTILE_DISC(0.25) WITHIN GROUP (ORDER BY n)", "1"),
        bind: |args, modifiers| percentile(args, modifiers, args.constant(1)?, false),
    },
    Definition {
        names: &["EARLIEST"],
        parameters: "value, [bytes]",
        summary: "The value in the row with the least `__time`. A string is cut to `bytes`, if that is given.",
        example: ("EARLIEST(s)", r#""a""#),
        bind: |args, modifiers| pick(Aggregator::First, args, Some(modifiers.time()?), 1),
    },
    Definition {
        names: &["LATEST"],
        parameters: "value, [bytes]",
        summary: "The value in the row with the greatest `__time`.",
        example: ("LATEST(s)", "null"),
        bind: |args, modifiers| pick(Aggregator::Last, args, Some(modifiers.time()?), 1),
    },
    Definition {
        names: &["EARLIEST_BY"],
        parameters: "value, time, [bytes]",
        summary: "The value in the row with the least time.",
        example: ("EARLIEST_BY(s, MILLIS_TO_TIMESTAMP(n))", r#""a""#),
        bind: |args, _| pick(Aggregator::First, args, Some(args.of_type(1, Type::Timestamp)?), 2),
    },
    Definition {
        names: &["LATEST_BY"],
        parameters: "value, time, [bytes]",
        summary: "The value in the row with the greatest time.",
        example: ("LATEST_BY(n, __time)", "2"),
        bind: |args, _| pick(Aggregator::Last, args, Some(args.of_type(1, Type::Timestamp)?), 2),
    },
    Definition {
        names: &["ANY_VALUE"],
        parameters: "value, [bytes], [all_values]",
        summary: "One of the values. Of a multi-value string it is the printed list, or the first value if `all_values` is false.",
        example: ("ANY_VALUE(n) FILTER (WHERE s = 'b')", "2"),
        bind: |args, _| pick(Aggregator::Any, args, None, 1),
    },
    Definition {
        names: &["ARRAY_AGG"],
        parameters: "value, [bytes]",
        summary: "The values, with nulls, in any order. Only the server's memory limits its size.",
        example: ("ARRAY_AGG(DISTINCT s)", r#"[null,"a","b"]"#),
        bind: |args, modifiers| collect(args.get(0), modifiers.is_distinct).map(Into::into),
    },
    Definition {
        names: &["ARRAY_CONCAT_AGG"],
        parameters: "array, [bytes]",
        summary: "The elements of the arrays, in any order.",
        example: ("ARRAY_CONCAT_AGG(DISTINCT ARRAY[n, 0])", "[0,1,2]"),
        bind: |args, modifiers| {
            let ty = args.array(0)?.ty();
            collect_present(args.array(0)?, modifiers.is_distinct)?.then(|arrays| {
                let elements = of_elements("array_flatten", arrays, ty, |arrays| {
                    Ok(Value::List(arrays.iter().filter_map(Value::as_list).flatten().cloned().collect()))
                });
                Ok(if modifiers.is_distinct { array::distinct(elements) } else { elements })
            })
        },
    },
    Definition {
        names: &["STRING_AGG", "LISTAGG"],
        parameters: "value, [separator], [bytes]",
        summary: "The values that are not null, joined in any order.",
        example: ("STRING_AGG(DISTINCT n, '+')", r#""1+2""#),
        bind: |args, modifiers| {
            let separator = args.constant(1).and_then(|_| args.or(1, Type::String, ""))?;
            collect_present(args.get(0), modifiers.is_distinct)?.then(|values| Ok(array::join(values, separator)))
        },
    },
    Definition {
        names: &["BIT_AND"],
        parameters: "number",
        summary: "The bits that every value has.",
        example: ("BIT_AND(n)", "0"),
        bind: |args, _| Ok(Aggregate::new(Aggregator::BitAnd, vec![args.get(0)])?.into()),
    },
    Definition {
        names: &["BIT_OR"],
        parameters: "number",
        summary: "The bits that any value has.",
        example: ("BIT_OR(n)", "3"),
        bind: |args, _| Ok(Aggregate::new(Aggregator::BitOr, vec![args.get(0)])?.into()),
    },
    Definition {
        names: &["BIT_XOR"],
        parameters: "number",
        summary: "The bits that an odd number of values have.",
        example: ("BIT_XOR(n)", "1"),
        bind: |args, modifiers| {
            modifiers
                .refuse_distinct()
                .and_then(|()| Aggregate::new(Aggregator::BitXor, vec![args.get(0)]))
                .map(Into::into)
        },
    },
];

impl From<Aggregate> for Aggregation {
    fn from(aggregate: Aggregate) -> Self {
        Self { finish: Expr::column(0, aggregate.ty), aggregate }
    }
}

impl Aggregation {
    pub(super) fn then(self, step: impl FnOnce(Expr) -> Result<Expr>) -> Result<Self> {
        Ok(Self { finish: step(self.finish)?, ..self })
    }
}

impl Modifiers {
    fn time(&self) -> Result<Expr> {
        let missing =
            || Error::invalid(format!("it needs a column named {TIME_COLUMN}; use the form that ends in _BY"));
        self.time.clone().ok_or_else(missing)?.cast(Type::Timestamp)
    }
}

impl Args<'_> {
    /// Druid reads `JSON_VALUE` as a number where a number is wanted.
    pub(super) fn number_if_json(&self, index: usize) -> Result<Expr> {
        let arg = self.get(index);
        if arg.ty() == Type::String && json::as_value_at(&arg).is_some() { arg.cast(Type::Double) } else { Ok(arg) }
    }

    fn addend(&self) -> Result<Expr> {
        if self.get(0).ty() == Type::Float { self.get(0).cast(Type::Double) } else { Ok(self.get(0)) }
    }
}

fn count_distinct(value: Expr, is_approximate: bool) -> Result<Aggregation> {
    let value = if value.ty().is_nested() { json::to_text(value)? } else { value };
    let recipe = match value.ty().sketch() {
        Some(kind @ (SketchKind::HyperUnique | SketchKind::Hll | SketchKind::Theta)) => Recipe::of(kind),
        None if is_approximate => Recipe::of(SketchKind::HyperUnique).with_encoding(Encoding::Utf16),
        _ => return Aggregate::new(Aggregator::CountDistinct, vec![value]).map(Into::into),
    };
    Aggregation::from(Aggregate::sketch(recipe, vec![value])?).then(|sketch| sketch.estimate(true))
}

fn pick(aggregator: Aggregator, args: &Args, time: Option<Expr>, size_index: usize) -> Result<Aggregation> {
    let max_bytes = match args.constant(size_index)? {
        Value::Null => None,
        Value::Long(bytes @ 0..) => Some(*bytes as usize),
        _ => return Err(Error::invalid("[bytes] must be a whole number of 0 or more")),
    };
    let mut value = args.get(0).over_values()?;
    if value.ty().element() == Some(Type::Boolean) {
        value = value.cast(Type::Long.array_of())?;
    }
    let value = as_one_value(value, *args.constant(size_index + 1)? != Value::Boolean(false))?;
    let picked = Aggregation::from(Aggregate::new(aggregator, [value].into_iter().chain(time).collect())?);
    picked.then(|result| Ok(text::cut_to_bytes(result, max_bytes)))
}

/// A multi-value string as its printed list, or without `all_values` as its first value.
pub fn as_one_value(value: Expr, all_values: bool) -> Result<Expr> {
    if value.ty() != Type::MultiString {
        return Ok(value);
    }
    Ok(by_row("mv_print", vec![value.into_array()?, Expr::literal(all_values)], Type::String, move |row| {
        Ok(match row[0].as_list() {
            Some([_, _, ..]) if all_values => ogham_types::document::java_print(&row[0].to_json()).into(),
            values => values.and_then(<[Value]>::first).cloned().into(),
        })
    }))
}

fn spread(is_of_sample: bool, takes_root: bool, args: &Args, modifiers: &Modifiers) -> Result<Aggregation> {
    modifiers.refuse_distinct()?;
    Aggregation::from(Aggregate::sketch(Recipe::of(SketchKind::Variance), vec![args.get(0)])?).then(|moments| {
        let variance = moments.read(Reading::Variance { is_of_sample })?;
        if takes_root { super::call("SQRT", vec![variance], args.environment) } else { Ok(variance) }
    })
}

fn collect(value: Expr, is_distinct: bool) -> Result<Aggregate> {
    Aggregate::new(if is_distinct { Aggregator::CollectDistinct } else { Aggregator::Collect }, vec![value])
}

fn collect_present(value: Expr, is_distinct: bool) -> Result<Aggregation> {
    Ok(collect(value.clone(), is_distinct)?.filtered(value.is_null().negated())?.into())
}

fn distinct_numbers(args: &Args) -> Result<Aggregation> {
    collect_present(args.of_type(0, if args.get(0).ty() == Type::Long { Type::Long } else { Type::Double })?, true)
}

fn sum(numbers: Expr) -> Result<Expr> {
    let ty = numbers.ty().element().expect("they were collected");
    Ok(of_elements("array_sum", numbers, ty, |numbers| {
        let Some(Value::Long(_)) = numbers.first() else {
            return Ok(numbers.iter().filter_map(Value::as_double).sum::<f64>().into());
        };
        let total: i128 = numbers.iter().filter_map(Value::as_long).map(i128::from).sum();
        i64::try_from(total).map(Value::Long).map_err(|_| Error::overflow("the sum"))
    }))
}

fn percentile(args: &Args, modifiers: &Modifiers, fraction: &Value, interpolates: bool) -> Result<Aggregation> {
    let fraction = fraction.as_double().filter(|fraction| (0.0..=1.0).contains(fraction));
    let fraction = fraction.ok_or_else(|| Error::invalid("the fraction must be a number from 0 to 1"))?;
    let value = if interpolates { args.of_type(0, Type::Double)? } else { args.get(0) };
    let ty = value.ty().single();
    collect_present(value, modifiers.is_distinct)?.then(|values| percentile_of(values, fraction, interpolates).cast(ty))
}

/// Of the elements of an array that are not null. To interpolate, they must be doubles.
pub(super) fn percentile_of(values: Expr, fraction: f64, interpolates: bool) -> Expr {
    let ty = values.ty().element().expect("it is an array");
    by_row("percentile", vec![values, Expr::literal(fraction), Expr::literal(interpolates)], ty, move |row| {
        let Some(values) = row[0].as_list() else { return Ok(Value::Null) };
        let mut values: Vec<Value> = values.iter().filter(|value| !value.is_null()).cloned().collect();
        if values.is_empty() || !(0.0..=1.0).contains(&fraction) {
            return Ok(f64::NAN.into());
        }
        let count = values.len() as f64;
        let position = if interpolates { fraction * (count - 1.0) } else { ((fraction * count).ceil() - 1.0).max(0.0) };
        let (_, lower, above) = values.select_nth_unstable_by(position as usize, Value::compare);
        let upper = above.iter().min_by(|a, b| a.compare(b)).and_then(Value::as_double);
        Ok(match lower.as_double().zip(upper).filter(|(lower, upper)| position.fract() > 0.0 && lower != upper) {
            Some((lower, upper)) => (lower + (upper - lower) * position.fract()).into(),
            None => lower.clone(),
        })
    })
}
