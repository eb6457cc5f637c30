//! Numeric functions.

use std::sync::Arc;

use arrow::array::{AsArray, Float64Array, Int64Array};
use arrow::compute::{binary, try_binary};
use arrow::datatypes::{Float64Type, Int64Type};
use arrow::error::ArrowError;
use ogham_types::{Error, Result, Type};

use super::{Args, Definition};
use crate::{Arithmetic, Comparison, Expr, Kernel};

pub(super) const FUNCTIONS: &[Definition] = &[
    Definition {
        names: &["ABS"],
        parameters: "number",
        summary: "The number without its sign.",
        example: ("ABS(-3)", "3"),
        bind: |args| {
            if args.get(0).ty() != Type::Long {
                return of_double("abs", &args, f64::abs);
            }
            let negative = Expr::literal(0).arithmetic(Arithmetic::Subtract, args.get(0))?;
            Expr::case(vec![(args.get(0).compare(Comparison::Less, Expr::literal(0))?, negative)], args.get(0))
        },
    },
    Definition {
        names: &["FLOOR"],
        parameters: "number",
        summary: "Rounds down. `FLOOR(time TO unit)` rounds a time.",
        example: ("FLOOR(-1.5)", "-2.0"),
        bind: |args| {
            if args.get(0).ty() == Type::Long { Ok(args.get(0)) } else { of_double("floor", &args, f64::floor) }
        },
    },
    Definition {
        names: &["CEIL"],
        parameters: "number",
        summary: "Rounds up. `CEIL(time TO unit)` rounds a time.",
        example: ("CEIL(1.2)", "2.0"),
        bind: |args| if args.get(0).ty() == Type::Long { Ok(args.get(0)) } else { of_double("ceil", &args, f64::ceil) },
    },
    Definition {
        names: &["ROUND"],
        parameters: "number, [digits]",
        summary: "Rounds to a number of decimal places, with halves away from zero.",
        example: ("ROUND(2.675, 2)", "2.68"),
        bind: round,
    },
    Definition {
        names: &["SQRT"],
        parameters: "number",
        summary: "The square root.",
        example: ("SQRT(9)", "3.0"),
        bind: |args| of_double("sqrt", &args, f64::sqrt),
    },
    Definition {
        names: &["EXP"],
        parameters: "number",
        summary: "e to this power.",
        example: ("EXP(0)", "1.0"),
        bind: |args| of_double("exp", &args, f64::exp),
    },
    Definition {
        names: &["LN"],
        parameters: "number",
        summary: "The logarithm to base e.",
        example: ("LN(1)", "0.0"),
        bind: |args| of_double("ln", &args, f64::ln),
    },
    Definition {
        names: &["LOG10"],
        parameters: "number",
        summary: "The logarithm to base 10.",
        example: ("LOG10(1000)", "3.0"),
        bind: |args| of_double("log10", &args, f64::log10),
    },
    Definition {
        names: &["POWER"],
        parameters: "base, exponent",
        summary: "The base to this power.",
        example: ("POWER(2, 10)", "1024.0"),
        bind: |args| of_doubles("power", args.get(0), args.get(1), f64::powf),
    },
    Definition {
        names: &["MOD"],
        parameters: "dividend, divisor",
        summary: "The remainder, with the sign of the dividend.",
        example: ("MOD(-7, 3)", "-1"),
        bind: |args| args.get(0).arithmetic(Arithmetic::Remainder, args.get(1)),
    },
    Definition {
        names: &["SAFE_DIVIDE"],
        parameters: "dividend, divisor",
        summary: "The quotient, or null where the divisor is 0.",
        example: ("SAFE_DIVIDE(7, 0)", "null"),
        bind: |args| {
            let quotient = args.get(0).arithmetic(Arithmetic::Divide, args.get(1))?;
            Expr::case(vec![(args.get(1).equals(Expr::literal(0))?, Expr::NULL)], quotient)
        },
    },
];

fn of_double(name: &'static str, args: &Args, apply: fn(f64) -> f64) -> Result<Expr> {
    let kernel = Kernel::new(name, move |args| {
        Ok(Arc::new(args[0].as_primitive::<Float64Type>().unary::<_, Float64Type>(apply)))
    });
    Ok(kernel.call(vec![args.of_type(0, Type::Double)?], Type::Double))
}

fn of_doubles(name: &'static str, left: Expr, right: Expr, apply: fn(f64, f64) -> f64) -> Result<Expr> {
    let kernel = Kernel::new(name, move |args| {
        let results: Float64Array =
            binary(args[0].as_primitive::<Float64Type>(), args[1].as_primitive::<Float64Type>(), apply)?;
        Ok(Arc::new(results))
    });
    Ok(kernel.call(vec![left.cast(Type::Double)?, right.cast(Type::Double)?], Type::Double))
}

/// The `/` of Druid's post-aggregators.
pub fn divide_or_zero(dividend: Expr, divisor: Expr) -> Result<Expr> {
    of_doubles(
        "divide_or_zero",
        dividend,
        divisor,
        |dividend, divisor| if divisor == 0.0 { 0.0 } else { dividend / divisor },
    )
}

fn round(args: Args) -> Result<Expr> {
    let digits = args.or(1, Type::Long, 0)?;
    if args.get(0).ty() == Type::Long {
        let kernel = Kernel::new("round", |args| {
            let checked =
                |value, digits: i64| round_whole(value, digits.saturating_neg()).ok_or(ArrowError::DivideByZero);
            let rounded: Result<Int64Array, _> =
                try_binary(args[0].as_primitive::<Int64Type>(), args[1].as_primitive::<Int64Type>(), checked);
            Ok(Arc::new(rounded.map_err(|_| Error::overflow("ROUND"))?))
        });
        return Ok(kernel.call(vec![args.get(0), digits], Type::Long));
    }
    let kernel = Kernel::new("round", |args| {
        let rounded: Float64Array =
            binary(args[0].as_primitive::<Float64Type>(), args[1].as_primitive::<Int64Type>(), round_double)?;
        Ok(Arc::new(rounded))
    });
    Ok(kernel.call(vec![args.of_type(0, Type::Double)?, digits], Type::Double))
}

/// Rounds to a multiple of ten to the power `zeros`.
fn round_whole(value: i64, zeros: i64) -> Option<i64> {
    let unit = 10_i128.pow(zeros.clamp(0, 30) as u32);
    i64::try_from((i128::from(value) + i128::from(value.signum()) * (unit / 2)) / unit * unit).ok()
}

/// Druid rounds the digits that the number prints as, not its binary value, and makes finite what is not.
fn round_double(value: f64, digits: i64) -> f64 {
    if !value.is_finite() {
        return if value.is_nan() { 0.0 } else { value.signum() * f64::MAX };
    }
    let text = format!("{value:e}");
    let (mantissa, exponent) = text.split_once('e').expect("the format has an exponent");
    let places = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i64);
    let exponent = exponent.parse::<i64>().expect("an exponent is an integer") - places;
    let whole = mantissa.replace('.', "").parse().expect("a double has at most 17 digits");
    let rounded = round_whole(whole, (-exponent).saturating_sub(digits)).expect("17 digits round to at most 18");
    format!("{rounded}e{exponent}").parse().expect("this is a number")
}
