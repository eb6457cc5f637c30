//! The named scalar functions. Each has its reference entry beside it, from which `docs/functions.md` is generated.

mod logic;
mod number;
pub mod text;
pub mod time;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use ogham_types::time::Zone;
use ogham_types::{Error, Result, Type, Value, did_you_mean, quoted};

pub use self::number::divide_or_zero;
use crate::{Expr, Kernel};

pub struct Definition {
    /// The name, then any other names.
    pub names: &'static [&'static str],
    /// Optional parameters are in brackets, and `…` repeats the last. The number of arguments is checked against this.
    pub parameters: &'static str,
    pub summary: &'static str,
    /// A SQL expression and its result as JSON, which the tests check.
    pub example: (&'static str, &'static str),
    bind: fn(Args) -> Result<Expr>,
}

/// What a query's functions know of the query.
#[derive(Clone, Debug)]
pub struct Clock {
    pub zone: Zone,
    pub now_ms: i64,
}

pub const FAMILIES: [(&str, &[Definition]); 4] =
    [("Time", time::FUNCTIONS), ("Text", text::FUNCTIONS), ("Numbers", number::FUNCTIONS), ("Other", logic::FUNCTIONS)];

fn definitions() -> impl Iterator<Item = &'static Definition> {
    FAMILIES.iter().flat_map(|(_, definitions)| *definitions)
}

/// The function with this name, in any letter case.
pub fn find(name: &str) -> Result<&'static Definition> {
    definitions().find(|definition| definition.names.iter().any(|known| known.eq_ignore_ascii_case(name))).ok_or_else(
        || {
            let known = definitions().flat_map(|definition| definition.names).chain(&crate::aggregate::SQL_NAMES);
            Error::invalid(format!(
                "function {} is unknown or not implemented{}",
                quoted(name),
                did_you_mean(name, known.copied())
            ))
        },
    )
}

pub fn call(name: &str, args: Vec<Expr>, clock: &Clock) -> Result<Expr> {
    let definition = find(name)?;
    let parameters = definition.parameters.split(',').map(str::trim).filter(|parameter| !parameter.is_empty());
    let required = parameters.clone().filter(|parameter| !parameter.starts_with(['[', '…'])).count();
    let allowed = if definition.parameters.contains('…') { usize::MAX } else { parameters.count() };
    let bound = if (required..=allowed).contains(&args.len()) {
        (definition.bind)(Args { args, clock })
    } else {
        Err(Error::invalid(format!("it cannot take {} arguments", args.len())))
    };
    bound.map_err(|error| error.within(format_args!("{}({})", name.to_ascii_uppercase(), definition.parameters)))
}

struct Args<'a> {
    args: Vec<Expr>,
    clock: &'a Clock,
}

impl Args<'_> {
    fn get(&self, index: usize) -> Expr {
        self.args[index].clone()
    }

    /// An argument as `ty`; an absent one is `default`.
    fn or(&self, index: usize, ty: Type, default: impl Into<Value>) -> Result<Expr> {
        self.args.get(index).cloned().unwrap_or_else(|| Expr::literal(default)).cast(ty)
    }

    fn of_type(&self, index: usize, ty: Type) -> Result<Expr> {
        time::cast_in_zone(self.get(index), ty, &self.clock.zone)
    }

    /// An argument that must be a literal; an absent one is null.
    fn constant(&self, index: usize) -> Result<&Value> {
        let value = self.args.get(index).map_or(Some(&Value::Null), Expr::as_literal);
        value.ok_or_else(|| Error::invalid(format!("argument {} must be a literal", index + 1)))
    }

    fn optional_text(&self, index: usize) -> Result<Option<&str>> {
        match self.constant(index)? {
            Value::Null => Ok(None),
            Value::String(text) => Ok(Some(text)),
            _ => Err(Error::invalid(format!("argument {} must be a string", index + 1))),
        }
    }

    fn text(&self, index: usize) -> Result<&str> {
        self.optional_text(index)?.ok_or_else(|| Error::invalid(format!("argument {} must not be null", index + 1)))
    }

    fn zone(&self, index: usize) -> Result<Zone> {
        self.optional_text(index)?.map_or_else(|| Ok(self.clock.zone.clone()), Zone::parse)
    }
}

/// A kernel of one string, which is null where the string is. `A` is the Arrow array of the result.
fn text_kernel<A, T>(name: &'static str, apply: impl Fn(&str) -> Option<T> + Send + Sync + 'static) -> Kernel
where
    A: FromIterator<Option<T>> + arrow::array::Array + 'static,
{
    Kernel::new(name, move |args: &[ArrayRef]| {
        Ok(Arc::new(args[0].as_string::<i32>().iter().map(|text| apply(text?)).collect::<A>()))
    })
}
