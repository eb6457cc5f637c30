//! Functions of angles, which are in radians.

use super::Definition;
use super::number::{of_double, of_doubles};
use crate::Expr;

pub(super) const FUNCTIONS: &[Definition] = &[
    Definition {
        names: &["PI"],
        parameters: "",
        summary: "The ratio of a circle's circumference to its diameter.",
        example: ("PI()", "3.141592653589793"),
        bind: |_| Ok(Expr::literal(std::f64::consts::PI)),
    },
    Definition {
        names: &["SIN"],
        parameters: "angle",
        summary: "The sine of an angle in radians.",
        example: ("SIN(PI() / 2)", "1.0"),
        bind: |args| of_double("sin", &args, f64::sin),
    },
    Definition {
        names: &["COS"],
        parameters: "angle",
        summary: "The cosine of an angle in radians.",
        example: ("COS(0)", "1.0"),
        bind: |args| of_double("cos", &args, f64::cos),
    },
    Definition {
        names: &["TAN"],
        parameters: "angle",
        summary: "The tangent of an angle in radians.",
        example: ("TAN(0)", "0.0"),
        bind: |args| of_double("tan", &args, f64::tan),
    },
    Definition {
        names: &["COT"],
        parameters: "angle",
        summary: "The cotangent of an angle in radians.",
        example: ("ROUND(COT(1), 3)", "0.642"),
        bind: |args| of_double("cot", &args, |angle| angle.cos() / angle.sin()),
    },
    Definition {
        names: &["ASIN"],
        parameters: "number",
        summary: "The angle with this sine, from -π/2 to π/2.",
        example: ("ASIN(1)", "1.5707963267948966"),
        bind: |args| of_double("asin", &args, f64::asin),
    },
    Definition {
        names: &["ACOS"],
        parameters: "number",
        summary: "The angle with this cosine, from 0 to π.",
        example: ("ACOS(1)", "0.0"),
        bind: |args| of_double("acos", &args, f64::acos),
    },
    Definition {
        names: &["ATAN"],
        parameters: "number",
        summary: "The angle with this tangent, from -π/2 to π/2.",
        example: ("ATAN(1)", "0.7853981633974483"),
        bind: |args| of_double("atan", &args, f64::atan),
    },
    Definition {
        names: &["ATAN2"],
        parameters: "y, x",
        summary: "The angle from the x axis to the point, from -π to π.",
        example: ("ATAN2(0, -1)", "3.141592653589793"),
        bind: |args| of_doubles("atan2", args.get(0), args.get(1), f64::atan2),
    },
    Definition {
        names: &["HYPOT"],
        parameters: "x, y",
        summary: "The distance from the origin to the point.",
        example: ("HYPOT(3, 4)", "5.0"),
        bind: |args| of_doubles("hypot", args.get(0), args.get(1), f64::hypot),
    },
    Definition {
        names: &["SINH"],
        parameters: "number",
        summary: "The hyperbolic sine.",
        example: ("SINH(0)", "0.0"),
        bind: |args| of_double("sinh", &args, f64::sinh),
    },
    Definition {
        names: &["COSH"],
        parameters: "number",
        summary: "The hyperbolic cosine.",
        example: ("COSH(0)", "1.0"),
        bind: |args| of_double("cosh", &args, f64::cosh),
    },
    Definition {
        names: &["TANH"],
        parameters: "number",
        summary: "The hyperbolic tangent.",
        example: ("TANH(0)", "0.0"),
        bind: |args| of_double("tanh", &args, f64::tanh),
    },
    Definition {
        names: &["DEGREES"],
        parameters: "radians",
        summary: "Converts radians to degrees.",
        example: ("DEGREES(PI())", "180.0"),
        bind: |args| of_double("degrees", &args, f64::to_degrees),
    },
    Definition {
        names: &["RADIANS"],
        parameters: "degrees",
        summary: "Converts degrees to radians.",
        example: ("RADIANS(180)", "3.141592653589793"),
        bind: |args| of_double("radians", &args, f64::to_radians),
    },
];
