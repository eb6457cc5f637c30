//! Functions of the whole of a multi-value string. Those that give no such string are among the array functions.

use ogham_types::{Result, Type, Value};

use super::array::{self, has_all, has_any, test_sets};
use super::{Args, Definition, text};
use crate::{Expr, Lambda};

pub(super) const FUNCTIONS: &[Definition] = &[
    Definition {
        names: &["MV_TO_ARRAY"],
        parameters: "values",
        summary: "The values as an array.",
        example: ("MV_TO_ARRAY('a')", r#"["a"]"#),
        bind: |args| args.texts(0),
    },
    Definition {
        names: &["ARRAY_TO_MV"],
        parameters: "array",
        summary: "The elements as a multi-value string.",
        example: ("ARRAY_TO_MV(ARRAY[1, 2])", r#""[\"1\",\"2\"]""#),
        bind: |args| args.array(0).map(Expr::into_multi_value),
    },
    Definition {
        names: &["STRING_TO_MV"],
        parameters: "text, pattern",
        summary: "As `STRING_TO_ARRAY`.",
        example: ("STRING_TO_MV('a b', ' ')", r#""[\"a\",\"b\"]""#),
        bind: |args| array::split(&args).map(Expr::into_multi_value),
    },
    Definition {
        names: &["MV_OFFSET"],
        parameters: "values, index",
        summary: "As `ARRAY_OFFSET`.",
        example: ("MV_OFFSET('a', 0)", r#""a""#),
        bind: |args| array::element_at(args.texts(0)?, args.get(1), 0),
    },
    Definition {
        names: &["MV_ORDINAL"],
        parameters: "values, index",
        summary: "As `ARRAY_ORDINAL`.",
        example: ("MV_ORDINAL('a', 2)", "null"),
        bind: |args| array::element_at(args.texts(0)?, args.get(1), 1),
    },
    Definition {
        names: &["MV_APPEND"],
        parameters: "values, value",
        summary: "As `ARRAY_APPEND`.",
        example: ("MV_APPEND('a', 'b')", r#""[\"a\",\"b\"]""#),
        bind: |args| array::append(&args).map(Expr::into_multi_value),
    },
    Definition {
        names: &["MV_PREPEND"],
        parameters: "value, values",
        summary: "As `ARRAY_PREPEND`.",
        example: ("MV_PREPEND('b', 'a')", r#""[\"b\",\"a\"]""#),
        bind: |args| array::prepend(&args).map(Expr::into_multi_value),
    },
    Definition {
        names: &["MV_CONCAT"],
        parameters: "values, others",
        summary: "As `ARRAY_CONCAT`.",
        example: ("MV_CONCAT('a', 'a')", r#""[\"a\",\"a\"]""#),
        bind: |args| array::concat(&args).map(Expr::into_multi_value),
    },
    Definition {
        names: &["MV_SLICE"],
        parameters: "values, start, [end]",
        summary: "As `ARRAY_SLICE`.",
        example: ("MV_SLICE(STRING_TO_MV('a b', ' '), 1, 2)", r#""b""#),
        bind: |args| array::slice(&args).map(Expr::into_multi_value),
    },
    Definition {
        names: &["MV_CONTAINS"],
        parameters: "values, value",
        summary: "Whether the values include this one, or every element of an array. A null is one null value.",
        example: ("MV_CONTAINS('a', 'a')", "true"),
        bind: |args| {
            // In this form the scan can use its indexes.
            if let Some(wanted) = args.listed_texts() {
                let has = |text: Value| Ok(args.get(0).equals(Expr::literal(text))?.over_values()?.is_true());
                return Ok(Expr::and(wanted.into_iter().map(has).collect::<Result<Vec<_>>>()?));
            }
            test_sets("mv_contains", args.values(0)?, args.texts(1)?, |own, wanted| {
                Some(has_all(own, wanted.unwrap_or(&[Value::Null])))
            })
        },
    },
    Definition {
        names: &["MV_OVERLAP"],
        parameters: "values, others",
        summary: "Whether the two have a value in common. Null if they have none and the first has a null.",
        example: ("MV_OVERLAP('a', ARRAY['a', 'b'])", "true"),
        bind: |args| {
            if let Some(others) = args.listed_texts() {
                return args.get(0).is_among(&others).over_values();
            }
            test_sets("mv_overlap", args.values(0)?, args.texts(1)?, |own, others| {
                let is_known = others.is_none_or(<[Value]>::is_empty) || !own.contains(&Value::Null);
                Some(has_any(own, others.unwrap_or(&[Value::Null]))).filter(|found| *found || is_known)
            })
        },
    },
    Definition {
        names: &["MV_FILTER_ONLY"],
        parameters: "values, array",
        summary: "The values that are in the array.",
        example: ("MV_FILTER_ONLY(STRING_TO_MV('a b', ' '), ARRAY['b'])", r#""b""#),
        bind: |args| keep_values(args.get(0), |value| args.is_listed(value)),
    },
    Definition {
        names: &["MV_FILTER_NONE"],
        parameters: "values, array",
        summary: "The values that are not in the array.",
        example: ("MV_FILTER_NONE(STRING_TO_MV('a b', ' '), ARRAY['b'])", r#""a""#),
        bind: |args| keep_values(args.get(0), |value| Ok(args.is_listed(value)?.is_true().negated())),
    },
    Definition {
        names: &["MV_FILTER_REGEX"],
        parameters: "values, pattern",
        summary: "The values that a regular expression matches whole.",
        example: ("MV_FILTER_REGEX(STRING_TO_MV('a1 a', ' '), 'a.')", r#""a1""#),
        bind: |args| keep_values(args.get(0), |value| text::matches(value, &format!("^(?:{})$", args.text(1)?))),
    },
    Definition {
        names: &["MV_FILTER_PREFIX"],
        parameters: "values, prefix",
        summary: "The values that start with the prefix.",
        example: ("MV_FILTER_PREFIX(STRING_TO_MV('ab b', ' '), 'a')", r#""ab""#),
        bind: |args| keep_values(args.get(0), |value| text::starts_with(value, args.text(1)?)),
    },
];

impl Args<'_> {
    fn texts(&self, index: usize) -> Result<Expr> {
        self.get(index).cast(Type::String.array_of())
    }

    /// If a string is tested against a few literal strings: those.
    fn listed_texts(&self) -> Option<Vec<Value>> {
        let literal = self.get(1).as_literal()?.clone();
        let texts = literal.as_list().map_or_else(|| vec![literal.clone()], <[Value]>::to_vec);
        let are_plain = (1..=100).contains(&texts.len()) && texts.iter().all(|text| text.as_str().is_some());
        (are_plain && self.get(0).ty().is_string()).then_some(texts)
    }

    /// Never null or empty: either is one null value.
    fn values(&self, index: usize) -> Result<Expr> {
        let ty = Type::String.array_of();
        let values = self.texts(index)?;
        Ok(crate::nested::by_row("mv_values", vec![values], ty, |row| {
            Ok(if row[0].as_list().is_none_or(<[Value]>::is_empty) {
                Value::List([Value::Null].into())
            } else {
                row[0].clone()
            })
        }))
    }

    fn is_listed(&self, value: Expr) -> Result<Expr> {
        super::call("SCALAR_IN_ARRAY", vec![value, self.texts(1)?], self.environment)
    }
}

/// The values of a string, multi-value or not, that pass a test. Null if none does.
pub fn keep_values(values: Expr, test: impl FnOnce(Expr) -> Result<Expr>) -> Result<Expr> {
    let (values, value) = (values.over_values()?, Expr::column(usize::MAX, Type::String));
    if values.ty() != Type::MultiString && !values.ty().is_nested() {
        return Expr::case(vec![(test(values.clone())?, values)], Expr::NULL);
    }
    let lambda = Lambda::new(std::slice::from_ref(&value), &test(value.clone())?);
    Ok(lambda.filter(values.cast(Type::String.array_of())?).into_multi_value())
}
