//! Calls of scalar, aggregate and window functions.

use ogham_functions::library::aggregates::{Aggregation, Modifiers};
use ogham_functions::library::{self, Kind};
use ogham_functions::window::WindowFunction;
use ogham_functions::{Expr, position_or_push};
use ogham_types::{Error, Result, TIME_COLUMN, Type, quoted};
use sqlparser::ast::{
    self, DuplicateTreatment, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments,
};

use crate::parse::{idents, refuse};
use crate::scope::{AGGREGATES, GROUPINGS, Scope};
use crate::{Binder, literal};

/// A call's arguments as written.
#[derive(Default)]
struct Written<'a> {
    args: Vec<&'a ast::Expr>,
    is_star: bool,
    is_distinct: bool,
    returning: Option<&'a ast::DataType>,
    filter: Option<&'a ast::Expr>,
}

impl Binder<'_> {
    pub fn call(&mut self, call: &Function, scope: &mut Scope) -> Result<Expr> {
        let name = call.name.to_string();
        // The parser takes a bare `user` for a function.
        if call.args == FunctionArguments::None
            && (scope.column(&name).is_some() || !name.to_ascii_uppercase().starts_with("CURRENT_"))
        {
            return self.resolve(&idents(&call.name).into_iter().cloned().collect::<Vec<_>>(), scope);
        }
        let name = name.trim_matches('"').to_ascii_uppercase();
        let written = Written::of(call, &name)?;
        if name == "GROUPING" {
            let args = self.exprs(written.args, scope)?;
            if scope.aggregates.is_none() || !(1..64).contains(&args.len()) {
                return Err(Error::invalid("GROUPING takes 1 to 63 keys of GROUP BY, where an aggregate could stand"));
            }
            return Ok(Expr::column(GROUPINGS + position_or_push(&mut scope.groupings, args), Type::Long));
        }
        let (kind, environment) = (library::kind_of(&name)?, &self.context.environment);
        if kind != Kind::Aggregate && (written.is_star || written.is_distinct || written.filter.is_some()) {
            return Err(Error::invalid(format!("{name} is not an aggregate, so it takes no *, DISTINCT or FILTER")));
        }
        match (kind, &call.over) {
            (Kind::Scalar, None) => self.scalar(&name, &written, scope),
            (Kind::Aggregate, None) => self.aggregate(&name, &written, scope),
            (Kind::Aggregate, Some(over)) => {
                let mut finish = Expr::NULL;
                let result = self.over(over, scope, |binder, scope, frame| {
                    let aggregation = binder.aggregation(&name, &written, scope)?;
                    finish = aggregation.finish;
                    Ok(WindowFunction::Aggregate(aggregation.aggregate, frame))
                })?;
                Ok(finish.substitute(&mut |_, _| result.clone()))
            }
            (Kind::Window, Some(over)) => self.over(over, scope, |binder, scope, frame| {
                library::window(&name, binder.exprs(written.args, scope)?, frame, environment)
            }),
            (Kind::Window, None) => Err(Error::invalid(format!("{name} is a window function; add OVER (…)"))),
            (Kind::Scalar, Some(_)) => {
                Err(Error::invalid(format!("{name} is not an aggregate or a window function; remove OVER")))
            }
        }
    }

    fn scalar(&mut self, name: &str, written: &Written, scope: &mut Scope) -> Result<Expr> {
        let arg = |(index, arg): (usize, &&ast::Expr)| match arg {
            ast::Expr::Identifier(unit) if index == 0 && matches!(name, "TIMESTAMPADD" | "TIMESTAMPDIFF") => {
                Ok(Expr::literal(unit.value.as_str()))
            }
            _ => self.expr(arg, scope),
        };
        let args: Vec<Expr> = written.args.iter().enumerate().map(arg).collect::<Result<_>>()?;
        match (written.returning, name, &args[..]) {
            (None, ..) => library::call(name, args, &self.context.environment),
            (Some(ty), "JSON_VALUE", [json, path]) => {
                library::json::value_at(json.clone(), path.clone(), literal::data_type(ty)?)
            }
            _ => Err(Error::invalid("only JSON_VALUE(json, path) takes RETURNING")),
        }
    }

    fn aggregate(&mut self, name: &str, written: &Written, scope: &mut Scope) -> Result<Expr> {
        let misplaced = || {
            Error::invalid(format!(
                "{name} cannot be used in WHERE or inside another aggregate; use HAVING or a subquery"
            ))
        };
        let mut aggregates = scope.aggregates.take().ok_or_else(misplaced)?;
        // Inside an aggregate, names are the table's own.
        let (aliases, windows) = (std::mem::take(&mut scope.aliases), scope.windows.take());
        let Aggregation { aggregate, finish } = self.aggregation(name, written, scope)?;
        let result = Expr::column(AGGREGATES + position_or_push(&mut aggregates, aggregate.clone()), aggregate.ty);
        (scope.aggregates, scope.aliases, scope.windows) = (Some(aggregates), aliases, windows);
        Ok(finish.substitute(&mut |_, _| result.clone()))
    }

    fn aggregation(&mut self, name: &str, written: &Written, scope: &mut Scope) -> Result<Aggregation> {
        let args = self.exprs(written.args.iter().copied(), scope)?;
        let filter = written.filter.map_or(Ok(Expr::TRUE), |test| self.condition(test, scope))?;
        let modifiers = Modifiers {
            is_distinct: written.is_distinct,
            approximates_distinct: self.context.approximates_distinct,
            time: scope.column(TIME_COLUMN),
        };
        let Aggregation { aggregate, finish } = library::aggregate(name, args, &modifiers, &self.context.environment)?;
        let aggregation = Aggregation { aggregate: aggregate.filtered(filter)?, finish };
        Ok(if self.keeps_states && self.queries == 1 { aggregation.unfinished() } else { aggregation })
    }
}

impl<'a> Written<'a> {
    fn of(call: &'a Function, name: &str) -> Result<Self> {
        let mut written = Self { filter: call.filter.as_deref(), ..Self::default() };
        refuse(&[
            (call.null_treatment == Some(ast::NullTreatment::IgnoreNulls), "IGNORE NULLS"),
            (call.parameters != FunctionArguments::None, "a second list of arguments"),
        ])?;
        match &call.within_group[..] {
            [] => {}
            [key] if name.starts_with("PERCENTILE_") && key.options.asc != Some(false) => written.args.push(&key.expr),
            _ => return Err(Error::unsupported("WITHIN GROUP, other than ascending for a percentile,")),
        }
        let list = match &call.args {
            FunctionArguments::None => return Ok(written),
            FunctionArguments::Subquery(_) => {
                return Err(Error::invalid("a subquery that is an argument needs brackets of its own"));
            }
            FunctionArguments::List(list) => list,
        };
        for clause in &list.clauses {
            match clause {
                FunctionArgumentClause::JsonReturningClause(clause) => written.returning = Some(&clause.data_type),
                _ => return Err(Error::unsupported(format_args!("{} among arguments", quoted(&clause.to_string())))),
            }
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
