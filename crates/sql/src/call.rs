//! Calls of scalar functions and aggregates.

use ogham_functions::aggregate::{Aggregate, Aggregator, SQL_NAMES, estimate};
use ogham_functions::{Expr, library, position_or_push};
use ogham_types::{Error, Result, TIME_COLUMN, Type, quoted};
use sqlparser::ast::{self, DuplicateTreatment, Function, FunctionArg, FunctionArgExpr, FunctionArguments};

use crate::Binder;
use crate::parse::refuse;
use crate::scope::Scope;

/// A call's arguments as written.
struct Written<'a> {
    args: Vec<&'a ast::Expr>,
    is_star: bool,
    is_distinct: bool,
}

impl Binder<'_> {
    pub fn call(&mut self, call: &Function, scope: &mut Scope) -> Result<Expr> {
        let name = call.name.to_string();
        // The parser takes a bare `user` for a function.
        if let Some(column) = scope.column(&name).filter(|_| call.args == FunctionArguments::None) {
            return Ok(column);
        }
        if call.args == FunctionArguments::None && !name.to_ascii_uppercase().starts_with("CURRENT_") {
            return scope.resolve(&crate::parse::idents(&call.name).into_iter().cloned().collect::<Vec<_>>());
        }
        refuse(&[
            (call.over.is_some(), "a window function"),
            (!call.within_group.is_empty(), "WITHIN GROUP"),
            (call.null_treatment.is_some(), "IGNORE NULLS or RESPECT NULLS"),
            (call.parameters != FunctionArguments::None, "a second list of arguments"),
        ])?;
        let (name, written) = (name.trim_matches('"').to_ascii_uppercase(), Written::of(&call.args)?);
        if SQL_NAMES.contains(&name.as_str()) {
            return self.aggregate(&name, &written, call.filter.as_deref(), scope);
        }
        library::find(&name)?;
        let arg = |(index, arg): (usize, &&ast::Expr)| match arg {
            ast::Expr::Identifier(unit) if index == 0 && name == "TIMESTAMPADD" => {
                Ok(Expr::literal(unit.value.as_str()))
            }
            _ => self.expr(arg, scope),
        };
        let args = written.args.iter().enumerate().map(arg).collect::<Result<_>>()?;
        let bound = library::call(&name, args, &self.context.clock)?;
        if written.is_star || written.is_distinct || call.filter.is_some() {
            return Err(Error::invalid(format!("{name} is not an aggregate, so it takes no *, DISTINCT or FILTER")));
        }
        Ok(bound)
    }

    fn aggregate(
        &mut self,
        name: &str,
        written: &Written,
        filter: Option<&ast::Expr>,
        scope: &mut Scope,
    ) -> Result<Expr> {
        let misplaced = || {
            Error::invalid(format!(
                "{name} cannot be used in WHERE or inside another aggregate; use HAVING or a subquery"
            ))
        };
        let mut aggregates = scope.aggregates.take().ok_or_else(misplaced)?;
        // Inside an aggregate, names are the table's own.
        let aliases = std::mem::take(&mut scope.aliases);
        let args = written.args.iter().map(|arg| self.expr(arg, scope)).collect::<Result<Vec<_>>>()?;
        let filter = filter.map_or(Ok(Expr::TRUE), |test| self.condition(test, scope))?;
        let (aggregate, max_bytes) = self.aggregate_of(name, written, &args, scope)?;
        let (aggregate, is_sketch) = (aggregate.clone().filtered(filter)?, aggregate.ty == Type::HyperUnique);
        let result =
            Expr::column(scope.columns.len() + position_or_push(&mut aggregates, aggregate.clone()), aggregate.ty);
        (scope.aggregates, scope.aliases) = (Some(aggregates), aliases);
        if is_sketch { estimate(result, true) } else { Ok(library::text::cut_to_bytes(result, max_bytes)) }
    }

    /// The aggregate, and the size to which its strings are cut, if one is given.
    fn aggregate_of(
        &self,
        name: &str,
        written: &Written,
        args: &[Expr],
        scope: &Scope,
    ) -> Result<(Aggregate, Option<usize>)> {
        let is_approximate = name.starts_with("APPROX") || self.context.approximates_distinct;
        let size = |rest: &[Expr]| match rest {
            [] => Ok(None),
            [size] if let Some(bytes @ 0..) = size.as_literal().and_then(|size| size.as_long()) => {
                Ok(Some(bytes as usize))
            }
            _ => {
                Err(Error::invalid(format!("the last argument of {name} is a size in bytes, which must be a literal")))
            }
        };
        let end = if name.starts_with("EARLIEST") { Aggregator::First } else { Aggregator::Last };
        let (aggregator, args, max_bytes) = match (name, args, written.is_distinct) {
            ("COUNT", [], false) => return Ok((Aggregate::count(), None)),
            ("COUNT", [value], false) => {
                return Ok((Aggregate::count().filtered(value.clone().is_null().negated())?, None));
            }
            ("COUNT", [value], true) | ("APPROX_COUNT_DISTINCT" | "APPROX_COUNT_DISTINCT_BUILTIN", [value], _) => {
                match value.ty() {
                    Type::HyperUnique => (Aggregator::HyperUnique, args.to_vec(), None),
                    _ => (
                        if is_approximate { Aggregator::Cardinality } else { Aggregator::CountDistinct },
                        args.to_vec(),
                        None,
                    ),
                }
            }
            ("MIN" | "MAX", [_], _) => {
                (if name == "MIN" { Aggregator::Min } else { Aggregator::Max }, args.to_vec(), None)
            }
            (_, _, true) => return Err(Error::unsupported(format_args!("{name}(DISTINCT …) with these arguments"))),
            ("SUM" | "AVG", [value], _) => {
                let value = if value.ty() == Type::Float { value.clone().cast(Type::Double)? } else { value.clone() };
                (if name == "SUM" { Aggregator::Sum } else { Aggregator::Mean }, vec![value], None)
            }
            ("ANY_VALUE", [value, rest @ ..], _) => (Aggregator::Any, vec![value.clone()], size(rest)?),
            ("EARLIEST" | "LATEST", [value, rest @ ..], _) => {
                let missing = || Error::invalid(format!("{name} needs a column named {TIME_COLUMN}; use {name}_BY"));
                (
                    end,
                    vec![value.clone(), scope.column(TIME_COLUMN).ok_or_else(missing)?.cast(Type::Timestamp)?],
                    size(rest)?,
                )
            }
            ("EARLIEST_BY" | "LATEST_BY", [value, time, rest @ ..], _) => {
                let time = library::time::cast_in_zone(time.clone(), Type::Timestamp, &self.context.clock.zone)?;
                (end, vec![value.clone(), time], size(rest)?)
            }
            _ => return Err(Error::invalid(format!("{name} cannot take {} arguments", args.len()))),
        };
        Ok((Aggregate::new(aggregator, args)?, max_bytes))
    }
}

impl<'a> Written<'a> {
    fn of(arguments: &'a FunctionArguments) -> Result<Self> {
        let mut written = Self { args: Vec::new(), is_star: false, is_distinct: false };
        let list = match arguments {
            FunctionArguments::None => return Ok(written),
            FunctionArguments::Subquery(_) => return Err(Error::unsupported("a subquery outside FROM")),
            FunctionArguments::List(list) => list,
        };
        if let Some(clause) = list.clauses.first() {
            return Err(Error::unsupported(format_args!("{} among arguments", quoted(&clause.to_string()))));
        }
        written.is_distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
        for arg in &list.args {
            match arg {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => written.args.push(expr),
                FunctionArg::Unnamed(FunctionArgExpr::Wildcard) if list.args.len() == 1 => written.is_star = true,
                other => return Err(Error::unsupported(format_args!("the argument {}", quoted(&other.to_string())))),
            }
        }
        Ok(written)
    }
}
