//! Functions that write values as text, and read them back.

use arrow::array::Int64Array;
use ogham_types::{Error, Result, Type, Value};

use super::printf::{fixed_point, printf};
use super::rows::{build_text, row_kernel};
use super::{Args, Definition};
use crate::Expr;

pub(super) const FUNCTIONS: &[Definition] = &[
    Definition {
        names: &["STRING_FORMAT"],
        parameters: "pattern, [value], …",
        summary: "Writes the values as Java's `String.format` does, adding up to 1 MiB. If the pattern does not \
                  fit them, they follow it after semicolons.",
        example: ("STRING_FORMAT('%s: %,d (%05.1f%%)', 'hits', 12345, 7.25)", r#""hits: 12,345 (007.3%)""#),
        bind: string_format,
    },
    Definition {
        names: &["HUMAN_READABLE_BINARY_BYTE_FORMAT"],
        parameters: "bytes, [digits]",
        summary: "Writes a size in KiB, MiB and so on, with 0 to 3 decimal places, or 2.",
        example: ("HUMAN_READABLE_BINARY_BYTE_FORMAT(1536)", r#""1.50 KiB""#),
        bind: |args| human_readable("human_readable_binary_byte_format", &args, binary_scale, "B"),
    },
    Definition {
        names: &["HUMAN_READABLE_DECIMAL_BYTE_FORMAT"],
        parameters: "bytes, [digits]",
        summary: "Writes a size in KB, MB and so on, with 0 to 3 decimal places, or 2.",
        example: ("HUMAN_READABLE_DECIMAL_BYTE_FORMAT(1536, 1)", r#""1.5 KB""#),
        bind: |args| human_readable("human_readable_decimal_byte_format", &args, decimal_scale, "B"),
    },
    Definition {
        names: &["HUMAN_READABLE_DECIMAL_FORMAT"],
        parameters: "number, [digits]",
        summary: "Writes a number in K, M and so on, with 0 to 3 decimal places, or 2.",
        example: ("HUMAN_READABLE_DECIMAL_FORMAT(2500000)", r#""2.50 M""#),
        bind: |args| human_readable("human_readable_decimal_format", &args, decimal_scale, ""),
    },
    Definition {
        names: &["PARSE_LONG"],
        parameters: "text, [radix]",
        summary: "Reads an integer in a radix from 2 to 36, or 10. Null if it is none.",
        example: ("PARSE_LONG('0xff', 16)", "255"),
        bind: |args| {
            let kernel =
                row_kernel::<Int64Array, _>("parse_long", |row| parse_long(row.text(0)?, row.long(1)?).map(Ok));
            Ok(kernel.call(vec![args.of_type(0, Type::String)?, args.or(1, Type::Long, 10)?], Type::Long))
        },
    },
    Definition {
        names: &["DECODE_BASE64_UTF8"],
        parameters: "text",
        summary: "Decodes Base64 and reads the bytes as UTF-8.",
        example: ("DECODE_BASE64_UTF8('b2doYW0=')", r#""ogham""#),
        bind: |args| {
            Ok(build_text("decode_base64_utf8", args.of_types(&[Type::String])?, |row| row.text(0).map(decode_base64)))
        },
    },
];

fn string_format(args: Args) -> Result<Expr> {
    let as_text = |arg: Expr| if arg.ty().is_nested() { super::json::to_text(arg) } else { Ok(arg) };
    let args = Args { args: args.args.into_iter().map(as_text).collect::<Result<_>>()?, ..args };
    // Druid hands Java only strings, longs and doubles, so a time or a boolean is a long.
    let type_of = |(index, arg): (usize, &Expr)| match arg.ty() {
        ty if index == 0 || ty.is_string() => Type::String,
        Type::Float | Type::Double => Type::Double,
        _ => Type::Long,
    };
    let types: Vec<Type> = args.args.iter().enumerate().map(type_of).collect();
    Ok(build_text("string_format", args.of_types(&types)?, |row| {
        let values: Vec<Value> = row.values().skip(1).collect();
        Some(printf(row.text(0)?, &values))
    }))
}

/// A number in the largest unit that it fills, and the prefix of that unit. `None` if it fills none.
type Scale = fn(i64) -> Option<(f64, &'static str)>;

fn human_readable(name: &'static str, args: &Args, scale: Scale, unit: &'static str) -> Result<Expr> {
    Ok(build_text(name, vec![args.of_type(0, Type::Long)?, args.or(1, Type::Long, 2)?], move |row| {
        let number = row.long(0)?;
        let Some(digits @ 0..=3) = row.long(1) else {
            return Some(Err(Error::invalid("the digits must be from 0 to 3")));
        };
        Some(Ok(match scale(number) {
            Some((scaled, prefix)) => format!("{} {prefix}{unit}", fixed_point(scaled, digits as usize)),
            None => format!("{number} {unit}").trim_end().to_owned(),
        }))
    }))
}

fn binary_scale(number: i64) -> Option<(f64, &'static str)> {
    let power = number.unsigned_abs().checked_ilog(1024)?.checked_sub(1)?;
    Some(((number as f64) / (1024_i64.pow(power + 1) as f64), ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"][power as usize]))
}

fn decimal_scale(number: i64) -> Option<(f64, &'static str)> {
    let power = number.unsigned_abs().checked_ilog(1000)?.checked_sub(1)?;
    // Druid drops all but three decimal places before it rounds.
    Some(((number / 1000_i64.pow(power)) as f64 / 1000.0, ["K", "M", "G", "T", "P", "E"][power as usize]))
}

fn parse_long(text: &str, radix: i64) -> Option<i64> {
    let digits = match (radix, text.split_at_checked(2)) {
        (16, Some(("0x" | "0X", digits))) => digits,
        (2..=36, _) => text,
        _ => return None,
    };
    i64::from_str_radix(digits, radix as u32).ok()
}

fn decode_base64(text: &str) -> Result<String> {
    let bytes = crate::sketch::decode_base64(text)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
