//! Numeric functions.

use std::sync::Arc;

use arrow::array::{AsArray, Int64Array, PrimitiveArray};
use arrow::compute::{binary, try_binary};
use arrow::datatypes::{ArrowPrimitiveType, Float64Type, Int64Type};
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
        names: &["TRUNCATE", "TRUNC"],
        parameters: "number, [digits]",
        summary: "Drops what follows a number of decimal places.",
        example: ("TRUNCATE(-2.678, 2)", "-2.67"),
        bind: truncate,
    },
    Definition {
        names: &["SQRT"],
        parameters: "number",
        summary: "The square root.",
        example: ("SQRT(9)", "3.0"),
        bind: |args| of_double("sqrt", &args, f64::sqrt),
    },
    Definition {
        names: &["CBRT"],
        parameters: "number",
        summary: "The cube root.",
        example: ("CBRT(-8)", "-2.0"),
        bind: |args| of_double("cbrt", &args, f64::cbrt),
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
        names: &["EXPM1"],
        parameters: "number",
        summary: "`EXP(number) - 1`, which stays precise near 0.",
        example: ("EXPM1(0)", "0.0"),
        bind: |args| of_double("expm1", &args, f64::exp_m1),
    },
    Definition {
        names: &["LOG1P"],
        parameters: "number",
        summary: "`LN(1 + number)`, which stays precise near 0.",
        example: ("LOG1P(0)", "0.0"),
        bind: |args| of_double("log1p", &args, f64::ln_1p),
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
        names: &["DIV"],
        parameters: "dividend, divisor",
        summary: "The quotient as an integer, with its fraction dropped.",
        example: ("DIV(-7.5, 2)", "-3"),
        bind: |args| args.get(0).arithmetic(Arithmetic::Divide, args.get(1))?.cast(Type::Long),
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

/// A kernel of one number, of Arrow type `A`, whose result is of type `R`.
pub(super) fn unary_kernel<A: ArrowPrimitiveType, R: ArrowPrimitiveType>(
    name: &'static str,
    apply: impl Fn(A::Native) -> R::Native + Copy + Send + Sync + 'static,
) -> Kernel {
    Kernel::new(name, move |args| {
        let results = crate::map_each(args[0].as_primitive::<A>().values(), apply);
        Ok(Arc::new(PrimitiveArray::<R>::new(results.into(), args[0].nulls().cloned())))
    })
}

/// A kernel of two numbers, whose result is of the type of the first.
pub(super) fn binary_kernel<A: ArrowPrimitiveType, B: ArrowPrimitiveType>(
    name: &'static str,
    apply: fn(A::Native, B::Native) -> A::Native,
) -> Kernel {
    Kernel::new(name, move |args| {
        let results: PrimitiveArray<A> = binary(args[0].as_primitive::<A>(), args[1].as_primitive::<B>(), apply)?;
        Ok(Arc::new(results))
    })
}

pub(super) fn of_double(
    name: &'static str,
    args: &Args,
    apply: impl Fn(f64) -> f64 + Copy + Send + Sync + 'static,
) -> Result<Expr> {
    Ok(unary_kernel::<Float64Type, Float64Type>(name, apply).call(vec![args.of_type(0, Type::Double)?], Type::Double))
}

pub(super) fn of_doubles(name: &'static str, left: Expr, right: Expr, apply: fn(f64, f64) -> f64) -> Result<Expr> {
    let kernel = binary_kernel::<Float64Type, Float64Type>(name, apply);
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
    let kernel = binary_kernel::<Float64Type, Int64Type>("round", round_double);
    Ok(kernel.call(vec![args.of_type(0, Type::Double)?, digits], Type::Double))
}

/// Rounds to a multiple of ten to the power `zeros`.
fn round_whole(value: i64, zeros: i64) -> Option<i64> {
    let unit = 10_i128.pow(zeros.clamp(0, 30) as u32);
    i64::try_from((i128::from(value) + i128::from(value.signum()) * (unit / 2)) / unit * unit).ok()
}

/// Druid rounds the digits that the number prints as, not its binary value, and makes finite what is not.
pub(super) fn round_double(value: f64, digits: i64) -> f64 {
    if !value.is_finite() {
        return if value.is_nan() { 0.0 } else { value.signum() * f64::MAX };
    }
    // Unless it is all but a tie, the binary value rounds the same way.
    if let Ok(digits @ ..=15) = u32::try_from(digits)
        && let factor = 10_i64.pow(digits) as f64
        && let scaled = value * factor
        && scaled.abs() < 1e9
        && (scaled.abs().fract() - 0.5).abs() > 1e-5
    {
        return scaled.round() / factor + 0.0;
    }
    let text = format!("{value:e}");
    let (mantissa, exponent) = text.split_once('e').expect("the format has an exponent");
    let places = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i64);
    let exponent = exponent.parse::<i64>().expect("an exponent is an integer") - places;
    let whole = mantissa.replace('.', "").parse().expect("a double has at most 17 digits");
    let rounded = round_whole(whole, (-exponent).saturating_sub(digits)).expect("17 digits round to at most 18");
    format!("{rounded}e{exponent}").parse().expect("this is a number")
}

fn truncate(args: Args) -> Result<Expr> {
    let (kernel, ty) = if args.get(0).ty() == Type::Long {
        (binary_kernel::<Int64Type, Int64Type>("truncate", truncate_whole), Type::Long)
    } else {
        (binary_kernel::<Float64Type, Int64Type>("truncate", truncate_double), Type::Double)
    };
    Ok(kernel.call(vec![args.of_type(0, ty)?, args.or(1, Type::Long, 0)?], ty))
}

fn truncate_whole(value: i64, digits: i64) -> i64 {
    10_i64.checked_pow(digits.clamp(-30, 0).unsigned_abs() as u32).map_or(0, |unit| value / unit * unit)
}

/// Unlike in `ROUND`, Druid scales the binary value, so 0.29 to two places is 0.28.
fn truncate_double(value: f64, digits: i64) -> f64 {
    let factor = 10_f64.powf(digits.clamp(-323, 308) as f64);
    let scaled = value * factor;
    // Adding zero makes negative zero positive.
    if scaled.is_finite() { scaled.trunc() / factor + 0.0 } else { value }
}

/// The chance that a normal variable lies this many standard deviations from its mean, or more.
pub fn two_sided_p_value(z_score: Expr) -> Expr {
    crate::nested::by_row("p_value", vec![z_score], Type::Double, |row| {
        Ok(row[0].as_double().map(|z| libm::erfc(z.abs() / std::f64::consts::SQRT_2)).into())
    })
}
