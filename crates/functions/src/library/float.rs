//! The operations of IEEE 754 that Druid has only in native expressions.

use arrow::datatypes::{Float64Type, Int64Type};
use ogham_types::Type;

use super::Definition;
use super::number::{binary_kernel, of_double, of_doubles, unary_kernel};

pub(super) const FUNCTIONS: &[Definition] = &[
    Definition {
        names: &["SIGNUM"],
        parameters: "number",
        summary: "-1, 0 or 1, as the number is negative, zero or positive.",
        example: ("SIGNUM(-4)", "-1.0"),
        bind: |args| of_double("signum", &args, |value| if value == 0.0 { value } else { value.signum() }),
    },
    Definition {
        names: &["COPYSIGN"],
        parameters: "number, sign",
        summary: "The first number with the sign of the second.",
        example: ("COPYSIGN(3, -1)", "-3.0"),
        bind: |args| of_doubles("copysign", args.get(0), args.get(1), f64::copysign),
    },
    Definition {
        names: &["RINT"],
        parameters: "number",
        summary: "Rounds to a whole number, with halves to the even one.",
        example: ("RINT(2.5)", "2.0"),
        bind: |args| of_double("rint", &args, f64::round_ties_even),
    },
    Definition {
        names: &["REMAINDER"],
        parameters: "dividend, divisor",
        summary: "The distance from the nearest multiple of the divisor, with its sign.",
        example: ("REMAINDER(8, 3)", "-1.0"),
        bind: |args| of_doubles("remainder", args.get(0), args.get(1), libm::remainder),
    },
    Definition {
        names: &["GETEXPONENT"],
        parameters: "number",
        summary: "The power of two in the number's binary form: -1023 for zero, and 1024 if it is not finite.",
        example: ("GETEXPONENT(10)", "3"),
        bind: |args| {
            let kernel = unary_kernel::<Float64Type, Int64Type>("getexponent", exponent);
            Ok(kernel.call(args.of_types(&[Type::Double])?, Type::Long))
        },
    },
    Definition {
        names: &["SCALB"],
        parameters: "number, exponent",
        summary: "The number times two to this power.",
        example: ("SCALB(3, 4)", "48.0"),
        bind: |args| {
            let kernel = binary_kernel::<Float64Type, Int64Type>("scalb", scale);
            Ok(kernel.call(args.of_types(&[Type::Double, Type::Long])?, Type::Double))
        },
    },
    Definition {
        names: &["NEXTUP"],
        parameters: "number",
        summary: "The least double that is greater than the number.",
        example: ("NEXTUP(1)", "1.0000000000000002"),
        bind: |args| of_double("nextup", &args, f64::next_up),
    },
    Definition {
        names: &["NEXTAFTER"],
        parameters: "number, target",
        summary: "The next double on the way to the target.",
        example: ("NEXTAFTER(1, 0)", "0.9999999999999999"),
        bind: |args| of_doubles("nextafter", args.get(0), args.get(1), libm::nextafter),
    },
    Definition {
        names: &["ULP"],
        parameters: "number",
        summary: "The gap between the number and the next double further from zero.",
        example: ("ULP(9007199254740992)", "2.0"),
        bind: |args| of_double("ulp", &args, ulp),
    },
];

fn exponent(value: f64) -> i64 {
    (value.abs().to_bits() >> 52) as i64 - 1023
}

fn scale(value: f64, exponent: i64) -> f64 {
    libm::scalbn(value, exponent.clamp(i32::MIN.into(), i32::MAX.into()) as i32)
}

fn ulp(value: f64) -> f64 {
    // Below the normal range, the gaps stop shrinking.
    if value.is_finite() { scale(f64::EPSILON, exponent(value).max(-1022)) } else { value.abs() }
}
