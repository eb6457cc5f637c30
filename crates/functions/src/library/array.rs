//! Functions of arrays. Inside an array, null is a value like any other, and equals null.

use std::collections::HashSet;

use ogham_types::document::java_print;
use ogham_types::{Error, Result, Type, Value};

use super::{Args, Definition};
use crate::build::common_type;
use crate::nested::{by_row, lengths};
use crate::{Arithmetic, Expr, Kernel};

const MAX_PADDING: i64 = 10_000;

pub(super) const FUNCTIONS: &[Definition] = &[
    Definition {
        names: &["ARRAY"],
        parameters: "[value], …",
        summary: "An array of the values, also written `ARRAY[a, b]`.",
        example: ("ARRAY[1, NULL, 2.5]", "[1.0,null,2.5]"),
        bind: |args| {
            let ty = common_type(&args.args)?.array_of();
            let elements = args.args.into_iter().map(|arg| arg.cast(element_of(ty))).collect::<Result<_>>()?;
            Ok(by_row("array", elements, ty, |row| Ok(Value::List(row.into()))))
        },
    },
    Definition {
        names: &["ARRAY_LENGTH", "MV_LENGTH"],
        parameters: "array",
        summary: "The number of elements.",
        example: ("ARRAY_LENGTH(ARRAY['a', NULL])", "2"),
        bind: |args| Ok(Kernel::new("array_length", lengths).call(vec![args.array(0)?], Type::Long)),
    },
    Definition {
        names: &["ARRAY_OFFSET"],
        parameters: "array, index",
        summary: "The element at an index counted from 0. Null if there is none.",
        example: ("ARRAY_OFFSET(ARRAY['a', 'b'], 1)", r#""b""#),
        bind: |args| element_at(args.array(0)?, args.get(1), 0),
    },
    Definition {
        names: &["ARRAY_ORDINAL"],
        parameters: "array, index",
        summary: "The element at an index counted from 1, also written `array[index]`. Null if there is none.",
        example: ("ARRAY_ORDINAL(ARRAY['a', 'b'], 1)", r#""a""#),
        bind: |args| element_at(args.array(0)?, args.get(1), 1),
    },
    Definition {
        names: &["ARRAY_OFFSET_OF", "MV_OFFSET_OF"],
        parameters: "array, value",
        summary: "The first index of the value, counted from 0. Null if there is none.",
        example: ("ARRAY_OFFSET_OF(ARRAY['a', 'b'], 'b')", "1"),
        bind: |args| offset_of(&args),
    },
    Definition {
        names: &["ARRAY_ORDINAL_OF", "MV_ORDINAL_OF"],
        parameters: "array, value",
        summary: "The first index of the value, counted from 1. Null if there is none.",
        example: ("ARRAY_ORDINAL_OF(ARRAY['a', 'b'], 'c')", "null"),
        bind: |args| offset_of(&args)?.arithmetic(Arithmetic::Add, Expr::literal(1)),
    },
    Definition {
        names: &["ARRAY_CONTAINS"],
        parameters: "array, value",
        summary: "Whether the array has the value, or every element of another array.",
        example: ("ARRAY_CONTAINS(ARRAY[1, 2, NULL], ARRAY[NULL, 1])", "true"),
        bind: |args| {
            let array = args.array(0)?;
            let wanted = if args.is_many(1, array.ty()) { args.array(1)? } else { args.alone(1)? };
            test_sets("array_contains", array, wanted, |own, wanted| {
                Some(wanted.is_some_and(|wanted| has_all(own, wanted)))
            })
        },
    },
    Definition {
        names: &["ARRAY_OVERLAP"],
        parameters: "array, other",
        summary: "Whether the arrays have an element in common.",
        example: ("ARRAY_OVERLAP(ARRAY[1, 2], ARRAY[2, 3])", "true"),
        bind: |args| {
            test_sets("array_overlap", args.array(0)?, args.array(1)?, |own, other| {
                Some(other.is_some_and(|other| has_any(own, other)))
            })
        },
    },
    Definition {
        names: &["SCALAR_IN_ARRAY"],
        parameters: "value, array",
        summary: "Whether the array has the value. For a null value that it lacks, null.",
        example: ("SCALAR_IN_ARRAY(2, ARRAY[1, NULL])", "false"),
        bind: |args| {
            let (value, array) = (args.get(0), args.array(1)?);
            if let Some(Value::List(elements)) = array.as_literal() {
                let (nulls, others): (Vec<_>, Vec<_>) = elements.iter().cloned().partition(Value::is_null);
                let is_null = (!nulls.is_empty()).then(|| value.clone().is_null());
                return Ok(Expr::or(
                    is_null.into_iter().chain([value.is_in(others.into_iter().map(Expr::literal).collect())?]),
                ));
            }
            test_sets("scalar_in_array", array, args.alone(0)?, |own, wanted| {
                Some(has_all(own, wanted?)).filter(|found| *found || wanted != Some(&[Value::Null]))
            })
        },
    },
    Definition {
        names: &["ARRAY_APPEND"],
        parameters: "array, value",
        summary: "The array with the value at its end.",
        example: ("ARRAY_APPEND(ARRAY['a'], 1)", r#"["a","1"]"#),
        bind: |args| append(&args),
    },
    Definition {
        names: &["ARRAY_PREPEND"],
        parameters: "value, array",
        summary: "The array with the value at its start.",
        example: ("ARRAY_PREPEND(0, ARRAY[1])", "[0,1]"),
        bind: |args| prepend(&args),
    },
    Definition {
        names: &["ARRAY_CONCAT"],
        parameters: "array, other",
        summary: "The elements of one array and then of the other, in the type of the first.",
        example: ("ARRAY_CONCAT(ARRAY[1], ARRAY[2, 3])", "[1,2,3]"),
        bind: |args| concat(&args),
    },
    Definition {
        names: &["ARRAY_SET_ADD"],
        parameters: "array, value",
        summary: "The distinct elements of the array and the value, in order.",
        example: ("ARRAY_SET_ADD(ARRAY[2, 1], 2)", "[1,2]"),
        bind: |args| append(&args).map(distinct),
    },
    Definition {
        names: &["ARRAY_SET_ADD_ALL"],
        parameters: "array, other",
        summary: "The distinct elements of both arrays, in order.",
        example: ("ARRAY_SET_ADD_ALL(ARRAY[2, 1], ARRAY[3, 1])", "[1,2,3]"),
        bind: |args| concat(&args).map(distinct),
    },
    Definition {
        names: &["ARRAY_SLICE"],
        parameters: "array, start, [end]",
        summary: "The elements from `start` up to `end`, counted from 0, with nulls past the array's end. Null if `start` is out of range.",
        example: ("ARRAY_SLICE(ARRAY[1, 2, 3], 1, 4)", "[2,3,null]"),
        bind: |args| slice(&args),
    },
    Definition {
        names: &["ARRAY_QUANTILE"],
        parameters: "array, fraction",
        summary: "The exact quantile of the numbers, between the two nearest. Of no numbers it is NaN.",
        example: ("ARRAY_QUANTILE(ARRAY[4, 1, NULL, 2], 0.75)", "3.0"),
        bind: |args| {
            Ok(super::aggregates::percentile_of(args.get(0).cast(Type::Double.array_of())?, args.number(1)?, true))
        },
    },
    Definition {
        names: &["ARRAY_TO_STRING", "MV_TO_STRING"],
        parameters: "array, separator",
        summary: "The elements joined into a string.",
        example: ("ARRAY_TO_STRING(ARRAY[1, NULL], '-')", r#""1-null""#),
        bind: |args| Ok(join(args.array(0)?, args.of_type(1, Type::String)?)),
    },
    Definition {
        names: &["STRING_TO_ARRAY"],
        parameters: "text, pattern",
        summary: "The parts between matches of a regular expression, less any empty ones at the end.",
        example: ("STRING_TO_ARRAY('a,,b,', ',')", r#"["a","","b"]"#),
        bind: |args| split(&args),
    },
];

impl Args<'_> {
    pub(super) fn array(&self, index: usize) -> Result<Expr> {
        self.get(index).into_array()
    }

    /// An array that holds just this argument, even if it is null.
    fn alone(&self, index: usize) -> Result<Expr> {
        super::call("ARRAY", vec![self.get(index)], self.environment)
    }

    /// Whether an argument holds several elements for an array of this type, or is one.
    fn is_many(&self, index: usize, array: Type) -> bool {
        let depth = |ty: Type| std::iter::successors(ty.element(), |ty| ty.element()).count();
        self.get(index).ty() == Type::MultiString || depth(self.get(index).ty()) >= depth(array)
    }
}

fn element_of(array: Type) -> Type {
    array.element().expect("it is an array")
}

pub(super) fn element_at(array: Expr, index: Expr, first: i64) -> Result<Expr> {
    let (ty, operands) = (element_of(array.ty()), vec![array, index.cast(Type::Long)?, Expr::literal(first)]);
    let find = |row: &[Value]| {
        row[0].as_list()?.get(usize::try_from(row[1].as_long()?.checked_sub(row[2].as_long()?)?).ok()?).cloned()
    };
    Ok(by_row("array_element", operands, ty, move |row| Ok(find(row).into())))
}

/// Casts two arrays so that their elements can be compared. A number that is cast to text or to a double keeps its value.
fn alike(array: Expr, other: Expr) -> Result<Vec<Expr>> {
    let ty = common_type([&array, &other])?;
    Ok(vec![array.cast(ty)?, other.cast(ty)?])
}

fn offset_of(args: &Args) -> Result<Expr> {
    // Druid finds no number among strings, nor a string among numbers.
    let types = [element_of(args.array(0)?.ty()), args.get(1).ty()];
    if types.iter().any(|ty| ty.is_string()) && types.iter().any(|ty| ty.is_number()) {
        return Ok(Expr::null(Type::Long));
    }
    let find = |row: &[Value]| {
        let wanted = row[1].as_list()?.first()?;
        row[0].as_list()?.iter().position(|element| element == wanted).map(|offset| offset as i64)
    };
    Ok(by_row("array_offset_of", alike(args.array(0)?, args.alone(1)?)?, Type::Long, move |row| Ok(find(row).into())))
}

/// Null where the first array is.
pub(super) fn test_sets(
    name: &'static str,
    array: Expr,
    other: Expr,
    test: fn(&[Value], Option<&[Value]>) -> Option<bool>,
) -> Result<Expr> {
    let apply = move |row: &[Value]| Ok(row[0].as_list().and_then(|own| test(own, row[1].as_list())).into());
    Ok(by_row(name, alike(array, other)?, Type::Boolean, apply))
}

fn membership(elements: &[Value], lookups: usize) -> impl Fn(&Value) -> bool {
    const SHORT: usize = 16;
    let set: Option<HashSet<&Value>> = (elements.len().min(lookups) > SHORT).then(|| elements.iter().collect());
    move |value| set.as_ref().map_or_else(|| elements.contains(value), |set| set.contains(value))
}

pub(super) fn has_all(own: &[Value], wanted: &[Value]) -> bool {
    wanted.iter().all(membership(own, wanted.len()))
}

pub(super) fn has_any(own: &[Value], wanted: &[Value]) -> bool {
    wanted.iter().any(membership(own, wanted.len()))
}

/// `parts[leader]` gives the type, and makes the result null if it is.
fn joined(parts: [Expr; 2], leader: usize) -> Result<Expr> {
    let ty = Some(parts[leader].ty()).filter(|ty| element_of(*ty) != Type::Null).unwrap_or(parts[1 - leader].ty());
    let parts = parts.into_iter().map(|part| part.cast(ty)).collect::<Result<_>>()?;
    Ok(by_row(["array_concat", "array_prepend"][leader], parts, ty, move |row| {
        let elements = || row.iter().filter_map(Value::as_list).flatten().cloned().collect();
        Ok(if row[leader].is_null() { Value::Null } else { Value::List(elements()) })
    }))
}

pub(super) fn append(args: &Args) -> Result<Expr> {
    joined([args.array(0)?, args.alone(1)?], 0)
}

pub(super) fn prepend(args: &Args) -> Result<Expr> {
    joined([args.alone(0)?, args.array(1)?], 1)
}

pub(super) fn concat(args: &Args) -> Result<Expr> {
    joined([args.array(0)?, args.array(1)?], 0)
}

/// A function of an array's elements, which is null where the array is.
pub(super) fn of_elements(name: &'static str, array: Expr, ty: Type, apply: fn(&[Value]) -> Result<Value>) -> Expr {
    by_row(name, vec![array], ty, move |row| row[0].as_list().map_or(Ok(Value::Null), apply))
}

pub(super) fn distinct(array: Expr) -> Expr {
    let ty = array.ty();
    of_elements("array_distinct", array, ty, |elements| {
        let mut sorted = elements.to_vec();
        sorted.sort_unstable_by(Value::compare);
        sorted.dedup();
        Ok(Value::List(sorted.into()))
    })
}

pub(super) fn slice(args: &Args) -> Result<Expr> {
    let operands = vec![args.array(0)?, args.of_type(1, Type::Long)?, args.or(2, Type::Long, Value::Null)?];
    let ty = operands[0].ty();
    Ok(by_row("array_slice", operands, ty, |row| {
        let (Some(elements), Some(start)) = (row[0].as_list(), row[1].as_long()) else { return Ok(Value::Null) };
        let (length, end) = (elements.len() as i64, row[2].as_long().unwrap_or(elements.len() as i64));
        if start < 0 || start > length.min(end) {
            return Ok(Value::Null);
        }
        if end - length > MAX_PADDING {
            return Err(Error::limit(format!("the end {end} is over {MAX_PADDING} past the array's; leave it out")));
        }
        Ok(Value::List((start..end).map(|index| elements.get(index as usize).cloned().into()).collect()))
    }))
}

pub(super) fn join(array: Expr, separator: Expr) -> Expr {
    by_row("array_to_string", vec![array, separator], Type::String, |row| {
        let text = |element: &Value| match element {
            Value::Boolean(value) => u8::from(*value).to_string(),
            other => java_print(&other.to_json()),
        };
        let elements = row[0].as_list().filter(|elements| *elements != [Value::Null]);
        let separator = row[1].as_str().unwrap_or_default();
        Ok(elements.map(|elements| elements.iter().map(text).collect::<Vec<_>>().join(separator)).into())
    })
}

/// As Java's `String.split`.
pub(super) fn split(args: &Args) -> Result<Expr> {
    let pattern = args.of_type(1, Type::String)?;
    let compile = |pattern: &Value| super::pattern::compile(pattern.as_str().unwrap_or_default());
    let fixed = pattern.as_literal().map(compile).transpose()?;
    Ok(by_row("string_to_array", vec![args.of_type(0, Type::String)?, pattern], Type::String.array_of(), move |row| {
        let Some(text) = row[0].as_str() else { return Ok(Value::Null) };
        let own = fixed.is_none().then(|| compile(&row[1])).transpose()?;
        let regex = own.as_ref().or(fixed.as_ref()).expect("one of them is compiled");
        let starts_with_nothing = regex.find(text).is_some_and(|found| found.end() == 0);
        let mut parts: Vec<&str> = regex.split(text).skip(starts_with_nothing.into()).collect();
        while !text.is_empty() && parts.pop_if(|part| part.is_empty()).is_some() {}
        Ok(Value::List(parts.into_iter().map(Value::from).collect()))
    }))
}
