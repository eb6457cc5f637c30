//! Functions of the 64 bits of an integer. A double loses its fraction first.

use arrow::datatypes::{Float64Type, Int64Type};
use ogham_types::{Result, Type};

use super::number::{binary_kernel, unary_kernel};
use super::{Args, Definition};
use crate::Expr;

pub(super) const FUNCTIONS: &[Definition] = &[
    Definition {
        names: &["BITWISE_AND"],
        parameters: "a, b",
        summary: "The bits that are set in both.",
        example: ("BITWISE_AND(6, 3)", "2"),
        bind: |args| of_longs("bitwise_and", &args, |a, b| a & b),
    },
    Definition {
        names: &["BITWISE_OR"],
        parameters: "a, b",
        summary: "The bits that are set in either.",
        example: ("BITWISE_OR(6, 3)", "7"),
        bind: |args| of_longs("bitwise_or", &args, |a, b| a | b),
    },
    Definition {
        names: &["BITWISE_XOR"],
        parameters: "a, b",
        summary: "The bits that are set in one but not the other.",
        example: ("BITWISE_XOR(6, 3)", "5"),
        bind: |args| of_longs("bitwise_xor", &args, |a, b| a ^ b),
    },
    Definition {
        names: &["BITWISE_COMPLEMENT"],
        parameters: "number",
        summary: "Flips every bit.",
        example: ("BITWISE_COMPLEMENT(6)", "-7"),
        bind: |args| {
            let kernel = unary_kernel::<Int64Type, Int64Type>("bitwise_complement", |bits| !bits);
            Ok(kernel.call(args.of_types(&[Type::Long])?, Type::Long))
        },
    },
    Definition {
        names: &["BITWISE_SHIFT_LEFT"],
        parameters: "number, places",
        summary: "Moves the bits left. The places count modulo 64.",
        example: ("BITWISE_SHIFT_LEFT(3, 4)", "48"),
        bind: |args| of_longs("bitwise_shift_left", &args, |bits, places| bits.wrapping_shl(places as u32)),
    },
    Definition {
        names: &["BITWISE_SHIFT_RIGHT"],
        parameters: "number, places",
        summary: "Moves the bits right and keeps the sign. The places count modulo 64.",
        example: ("BITWISE_SHIFT_RIGHT(-48, 4)", "-3"),
        bind: |args| of_longs("bitwise_shift_right", &args, |bits, places| bits.wrapping_shr(places as u32)),
    },
    Definition {
        names: &["BITWISE_CONVERT_DOUBLE_TO_LONG_BITS"],
        parameters: "number",
        summary: "The IEEE 754 bits of a double, as an integer.",
        example: ("BITWISE_CONVERT_DOUBLE_TO_LONG_BITS(2.0)", "4611686018427387904"),
        bind: |args| {
            // Java gives every NaN the same bits.
            let bits = |value: f64| (if value.is_nan() { f64::NAN } else { value }).to_bits() as i64;
            let kernel = unary_kernel::<Float64Type, Int64Type>("double_to_bits", bits);
            Ok(kernel.call(args.of_types(&[Type::Double])?, Type::Long))
        },
    },
    Definition {
        names: &["BITWISE_CONVERT_LONG_BITS_TO_DOUBLE"],
        parameters: "bits",
        summary: "The double with these IEEE 754 bits.",
        example: ("BITWISE_CONVERT_LONG_BITS_TO_DOUBLE(4611686018427387904)", "2.0"),
        bind: |args| {
            let kernel = unary_kernel::<Int64Type, Float64Type>("bits_to_double", |bits| f64::from_bits(bits as u64));
            Ok(kernel.call(args.of_types(&[Type::Long])?, Type::Double))
        },
    },
];

fn of_longs(name: &'static str, args: &Args, apply: fn(i64, i64) -> i64) -> Result<Expr> {
    Ok(binary_kernel::<Int64Type, Int64Type>(name, apply).call(args.of_types(&[Type::Long; 2])?, Type::Long))
}
