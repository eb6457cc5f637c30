//! The named functions. Each has its reference entry beside it, from which `docs/functions.md` is generated.

pub mod aggregates;
mod array;
mod bitwise;
mod edit;
mod elapsed;
mod float;
mod format;
mod ip;
pub mod json;
mod logic;
mod multi_value;
mod number;
mod order;
mod pattern;
mod printf;
mod rows;
mod sketch_aggregates;
mod sketches;
pub mod text;
pub mod time;
mod trigonometry;
mod windows;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use ogham_types::time::Zone;
use ogham_types::{Error, Lookups, Result, Type, Value, did_you_mean, quoted};

use self::aggregates::{Aggregation, Modifiers};
pub use self::multi_value::keep_values;
pub use self::number::{divide_or_zero, two_sided_p_value};
pub use self::order::SortOrder;
pub use self::pattern::like_any_pattern as like;
pub use self::sketch_aggregates::finalized;
use crate::window::{Frame, WindowFunction};
use crate::{Expr, Kernel};

pub struct Definition<Bind = fn(Args) -> Result<Expr>> {
    /// The name, then any other names.
    pub names: &'static [&'static str],
    /// Optional parameters are in brackets, and `…` repeats the last. The number of arguments is checked against this.
    pub parameters: &'static str,
    pub summary: &'static str,
    /// A SQL expression and its result as JSON, which the tests check.
    pub example: (&'static str, &'static str),
    bind: Bind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Scalar,
    Aggregate,
    Window,
}

/// What a query's functions know of the query.
#[derive(Clone, Debug)]
pub struct Environment {
    pub zone: Zone,
    pub now_ms: i64,
    pub lookups: Lookups,
}

impl Environment {
    /// As native queries and transforms have it.
    pub fn in_utc(lookups: Lookups) -> Self {
        Self { zone: Zone::UTC, now_ms: ogham_types::time::now_ms(), lookups }
    }
}

const FAMILIES: [(&str, &[Definition]); 16] = [
    ("Time", time::FUNCTIONS),
    ("Elapsed time", elapsed::FUNCTIONS),
    ("Text", text::FUNCTIONS),
    ("Editing text", edit::FUNCTIONS),
    ("Patterns", pattern::FUNCTIONS),
    ("Formatting and parsing", format::FUNCTIONS),
    ("Numbers", number::FUNCTIONS),
    ("Trigonometry", trigonometry::FUNCTIONS),
    ("Floating point", float::FUNCTIONS),
    ("Bits", bitwise::FUNCTIONS),
    ("IP addresses", ip::FUNCTIONS),
    ("Arrays", array::FUNCTIONS),
    ("Multi-value strings", multi_value::FUNCTIONS),
    ("JSON", json::FUNCTIONS),
    ("Other", logic::FUNCTIONS),
    ("Reading sketches", sketches::FUNCTIONS),
];
const AGGREGATE_FAMILIES: [(&str, &[Definition<aggregates::Bind>]); 2] =
    [("Building sketches", sketch_aggregates::FUNCTIONS), ("Aggregates", aggregates::FUNCTIONS)];

/// Every function's entry in the reference, with its family.
pub fn reference() -> impl Iterator<Item = (&'static str, Kind, Definition<()>)> {
    let scalars = FAMILIES
        .iter()
        .flat_map(|(family, all)| all.iter().map(|definition| (*family, Kind::Scalar, definition.entry())));
    let aggregates = AGGREGATE_FAMILIES
        .iter()
        .flat_map(|(family, all)| all.iter().map(|definition| (*family, Kind::Aggregate, definition.entry())));
    scalars
        .chain(aggregates)
        .chain(windows::FUNCTIONS.iter().map(|definition| ("Windows", Kind::Window, definition.entry())))
}

/// Names may be in any letter case.
pub fn kind_of(name: &str) -> Result<Kind> {
    reference().find(|(.., entry)| entry.is_named(name)).map(|(_, kind, _)| kind).ok_or_else(|| unknown(name))
}

pub fn call(name: &str, args: Vec<Expr>, environment: &Environment) -> Result<Expr> {
    bind(FAMILIES.iter().flat_map(|(_, all)| *all), name, args.len(), |bind| bind(Args { args, environment }))
}

pub fn aggregate(name: &str, args: Vec<Expr>, modifiers: &Modifiers, environment: &Environment) -> Result<Aggregation> {
    bind(AGGREGATE_FAMILIES.iter().flat_map(|(_, all)| *all), name, args.len(), |bind| {
        bind(&Args { args, environment }, modifiers)
    })
}

pub fn window(name: &str, args: Vec<Expr>, frame: Frame, environment: &Environment) -> Result<WindowFunction> {
    bind(windows::FUNCTIONS, name, args.len(), |bind| bind(&Args { args, environment }, frame))
}

fn unknown(name: &str) -> Error {
    let hint = did_you_mean(name, reference().flat_map(|(.., entry)| entry.names).copied());
    Error::invalid(format!("function {} is unknown or not implemented{hint}", quoted(name)))
}

fn bind<B: 'static, T>(
    definitions: impl IntoIterator<Item = &'static Definition<B>>,
    name: &str,
    count: usize,
    apply: impl FnOnce(&B) -> Result<T>,
) -> Result<T> {
    let definition =
        definitions.into_iter().find(|definition| definition.is_named(name)).ok_or_else(|| unknown(name))?;
    let parameters = definition.parameters.split(',').map(str::trim).filter(|parameter| !parameter.is_empty());
    let required = parameters.clone().filter(|parameter| !parameter.starts_with(['[', '…'])).count();
    let allowed = if definition.parameters.contains('…') { usize::MAX } else { parameters.count() };
    let bound = if (required..=allowed).contains(&count) {
        apply(&definition.bind)
    } else {
        Err(Error::invalid(format!("it cannot take {count} arguments")))
    };
    bound.map_err(|error| error.within(format_args!("{}({})", name.to_ascii_uppercase(), definition.parameters)))
}

impl<B> Definition<B> {
    fn is_named(&self, name: &str) -> bool {
        self.names.iter().any(|known| known.eq_ignore_ascii_case(name))
    }

    fn entry(&self) -> Definition<()> {
        let Self { names, parameters, summary, example, .. } = *self;
        Definition { names, parameters, summary, example, bind: () }
    }
}

pub struct Args<'a> {
    args: Vec<Expr>,
    environment: &'a Environment,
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
        time::cast_in_zone(self.get(index), ty, &self.environment.zone)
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
        self.optional_text(index)?.map_or_else(|| Ok(self.environment.zone.clone()), Zone::parse)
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
