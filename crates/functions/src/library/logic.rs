//! Functions that choose among their arguments.

use ogham_types::{Result, Type, Value};

use super::{Args, Definition};
use crate::build::common_type;
use crate::{Comparison, Expr, Kernel};

pub(super) const FUNCTIONS: &[Definition] = &[
    Definition {
        names: &["COALESCE", "NVL"],
        parameters: "value, …",
        summary: "The first value that is not null.",
        example: ("COALESCE(NULL, 'b', 'c')", r#""b""#),
        bind: |Args { mut args, .. }| {
            let last = args.pop().expect("one argument is required");
            Expr::case(args.into_iter().map(|arg| (arg.clone().is_null().negated(), arg)).collect(), last)
        },
    },
    Definition {
        names: &["NULLIF"],
        parameters: "value, other",
        summary: "Null if the two are equal, else the first.",
        example: ("NULLIF(0, 0)", "null"),
        bind: |args| Expr::case(vec![(args.get(0).equals(args.get(1))?, Expr::NULL)], args.get(0)),
    },
    Definition {
        names: &["LOOKUP"],
        parameters: "key, name, [default]",
        summary: "The value that a [lookup](lookups.md) has for the key, or else the default.",
        example: ("LOOKUP('fr', 'countries', 'unknown')", r#""France""#),
        bind: |args| {
            let value =
                super::text::looked_up(args.of_type(0, Type::String)?, args.environment.lookups.get(args.text(1)?)?);
            match args.or(2, Type::String, Value::Null)? {
                default if default == Expr::null(Type::String) => Ok(value),
                default => super::call("COALESCE", vec![value, default], args.environment),
            }
        },
    },
    Definition {
        names: &["GREATEST"],
        parameters: "[value], …",
        summary: "The greatest value. Nulls are left out.",
        example: ("GREATEST(1, NULL, 2.5)", "2.5"),
        bind: |args| extreme(args.args, Comparison::Greater),
    },
    Definition {
        names: &["LEAST"],
        parameters: "[value], …",
        summary: "The least value. Nulls are left out.",
        example: ("LEAST('b', NULL, 'a')", r#""a""#),
        bind: |args| extreme(args.args, Comparison::Less),
    },
];

fn extreme(args: Vec<Expr>, beats: Comparison) -> Result<Expr> {
    if args.is_empty() {
        return Ok(Expr::NULL);
    }
    let ty = common_type(&args)?;
    let (best, next) = (Expr::column(0, ty), Expr::column(1, ty));
    let wins = Expr::or([best.clone().is_null(), next.clone().compare(beats, best.clone())?]);
    let better = Expr::case(vec![(wins, next)], best)?;
    let kernel = Kernel::new("extreme", move |args| {
        args[1..].iter().try_fold(args[0].clone(), |best, next| better.evaluate(&[best, next.clone()], next.len()))
    });
    let args = args.into_iter().map(|arg| arg.cast(ty)).collect::<Result<_>>()?;
    Ok(kernel.with_settings(format!("{beats:?}")).call(args, ty))
}
