//! Operators, and the expressions that have syntax of their own.

use ogham_functions::library::{self, time};
use ogham_functions::{Arithmetic, Comparison, Expr};
use ogham_types::{Error, Result, Type, quoted};
use sqlparser::ast::{self, BinaryOperator, CeilFloorKind, DateTimeField, Expr as Sql, TrimWhereField, UnaryOperator};

use crate::parse::{at, refuse, start_of};
use crate::scope::Scope;
use crate::spelling::{IS_DISTINCT, IS_SAME};
use crate::{Binder, literal};

const MAX_DEPTH: usize = 1000;
/// `COALESCE`, `BETWEEN` and the like repeat an operand, so nesting them doubles the size at each level.
const MAX_NODES: usize = 500_000;

impl Binder<'_> {
    pub fn expr(&mut self, expr: &Sql, scope: &mut Scope) -> Result<Expr> {
        if self.depth == MAX_DEPTH {
            return Err(Error::limit(format!("an expression is over {MAX_DEPTH} operators deep")));
        }
        self.depth += 1;
        let bound = self.unlocated(expr, scope).and_then(|bound| match bound.size() {
            ..=MAX_NODES => Ok(bound),
            _ => Err(Error::limit(format!("an expression expands to over {MAX_NODES} parts"))),
        });
        self.depth -= 1;
        bound.map_err(|error| {
            if error.place.is_some() || error.kind == ogham_types::ErrorKind::Limit {
                error
            } else {
                at(error, start_of(expr))
            }
        })
    }

    fn unlocated(&mut self, expr: &Sql, scope: &mut Scope) -> Result<Expr> {
        let negate_if = |negated: bool, test: Expr| if negated { test.negated() } else { test };
        let zone = &self.context.environment.zone;
        Ok(match expr {
            Sql::Identifier(name)
                if name.quote_style.is_none()
                    && name.value.eq_ignore_ascii_case("PI")
                    && scope.resolve(std::slice::from_ref(name)).is_err() =>
            {
                library::call("PI", Vec::new(), &self.context.environment)?
            }
            Sql::Identifier(name) => self.resolve(std::slice::from_ref(name), scope)?,
            Sql::CompoundIdentifier(path) => self.resolve(path, scope)?,
            Sql::Subquery(query) => self.scalar_subquery(query, scope)?,
            Sql::Exists { subquery, negated } => negate_if(*negated, self.exists(subquery, scope)?),
            Sql::InSubquery { expr, subquery, negated } => {
                let values = self.exprs(tuple(expr), scope)?;
                negate_if(*negated, self.in_subquery(values, subquery, scope)?)
            }
            Sql::AnyOp { left, compare_op, right, .. } | Sql::AllOp { left, compare_op, right }
                if let Sql::Subquery(query) = &**right =>
            {
                let value = self.expr(left, scope)?;
                self.quantified(value, compare_op, matches!(expr, Sql::AllOp { .. }), query, scope)?
            }
            Sql::Nested(inner) => self.expr(inner, scope)?,
            Sql::Value(value) => literal::value(&value.value, self.parameters)?,
            Sql::TypedString(typed) => {
                let text = typed.value.value.clone().into_string().unwrap_or_default();
                literal::typed(Expr::literal(text), literal::data_type(&typed.data_type)?, zone)?
            }
            Sql::Cast { expr, data_type, format: None, .. } => {
                time::cast_in_zone(self.expr(expr, scope)?, literal::data_type(data_type)?, zone)?
            }
            Sql::Function(call) => self.call(call, scope)?,
            Sql::BinaryOp { left, op, right } => self.binary(left, op, right, scope)?,
            Sql::UnaryOp { op: UnaryOperator::Not, expr } => self.condition(expr, scope)?.negated(),
            Sql::UnaryOp { op: UnaryOperator::Plus, expr } => self.expr(expr, scope)?,
            Sql::UnaryOp { op: UnaryOperator::Minus, expr } => match &**expr {
                Sql::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, _), .. }) => {
                    literal::number(&format!("-{digits}"))?
                }
                _ => self.expr(expr, scope)?.arithmetic(Arithmetic::Multiply, Expr::literal(-1))?,
            },
            Sql::IsNull(inner) | Sql::IsUnknown(inner) => self.expr(inner, scope)?.is_null(),
            Sql::IsNotNull(inner) | Sql::IsNotUnknown(inner) => self.expr(inner, scope)?.is_null().negated(),
            Sql::IsTrue(inner) | Sql::IsNotTrue(inner) => {
                negate_if(matches!(expr, Sql::IsNotTrue(_)), self.condition(inner, scope)?.is_true())
            }
            Sql::IsFalse(inner) | Sql::IsNotFalse(inner) => {
                negate_if(matches!(expr, Sql::IsNotFalse(_)), self.condition(inner, scope)?.negated().is_true())
            }
            Sql::Between { expr, negated, low, high } => {
                let (value, low, high) = (self.expr(expr, scope)?, self.expr(low, scope)?, self.expr(high, scope)?);
                let above = self.compare(value.clone(), Comparison::GreaterOrEqual, low)?;
                negate_if(
                    *negated,
                    Expr::and([above, self.compare(value, Comparison::LessOrEqual, high)?]).of_one_value()?,
                )
            }
            Sql::InList { expr, list, negated } => {
                let values = self.exprs(tuple(expr), scope)?;
                let rows = list.iter().map(|row| self.exprs(tuple(row), scope)).collect::<Result<_>>()?;
                negate_if(*negated, self.is_among(values, rows)?)
            }
            Sql::Like { negated, any: false, expr: value, pattern, escape_char }
            | Sql::ILike { negated, any: false, expr: value, pattern, escape_char } => {
                let (value, pattern) = (self.expr(value, scope)?, self.expr(pattern, scope)?);
                let escape = escape_char.clone().and_then(|escape| escape.value.into_string());
                let [value, pattern] = [value, pattern].map(|side| time::cast_in_zone(side, Type::String, zone));
                negate_if(*negated, library::like(value?, pattern?, escape, matches!(expr, Sql::Like { .. }))?)
            }
            Sql::Case { operand, conditions, else_result, .. } => {
                let operand = operand.as_ref().map(|operand| self.expr(operand, scope)).transpose()?;
                let mut branches = Vec::new();
                for branch in conditions {
                    let mut test = self.expr(&branch.condition, scope)?;
                    if let Some(operand) = &operand {
                        test = self.compare(operand.clone(), Comparison::Equal, test)?;
                    }
                    branches.push((test, self.expr(&branch.result, scope)?));
                }
                Expr::case(branches, else_result.as_ref().map_or(Ok(Expr::NULL), |result| self.expr(result, scope))?)?
            }
            _ => self.function_syntax(expr, scope)?,
        })
    }

    /// Functions that are written with keywords.
    fn function_syntax(&mut self, expr: &Sql, scope: &mut Scope) -> Result<Expr> {
        let environment = &self.context.environment;
        let (name, args): (&str, Vec<&Sql>) = match expr {
            Sql::Extract { field, expr, .. } => {
                return library::call(
                    "TIME_EXTRACT",
                    vec![self.expr(expr, scope)?, Expr::literal(field.to_string())],
                    environment,
                );
            }
            Sql::Floor { expr: value, field: CeilFloorKind::DateTimeField(unit) }
            | Sql::Ceil { expr: value, field: CeilFloorKind::DateTimeField(unit) } => {
                let is_floor = matches!(expr, Sql::Floor { .. });
                if *unit != DateTimeField::NoDateTime {
                    let value = time::cast_in_zone(self.expr(value, scope)?, Type::Timestamp, &environment.zone)?;
                    return Ok((if is_floor { time::floor } else { time::ceil })(
                        value,
                        time::of_unit(&unit.to_string(), &environment.zone)?,
                    ));
                }
                (if is_floor { "FLOOR" } else { "CEIL" }, vec![value])
            }
            Sql::Substring { expr, substring_from, substring_for, .. } => {
                refuse(&[(substring_from.is_none() && substring_for.is_some(), "SUBSTRING without FROM")])?;
                (
                    "SUBSTRING",
                    [Some(&**expr), substring_from.as_deref(), substring_for.as_deref()]
                        .into_iter()
                        .flatten()
                        .collect(),
                )
            }
            Sql::Trim { trim_where, trim_what, expr, trim_characters } => {
                let name = match trim_where {
                    Some(TrimWhereField::Leading) => "LTRIM",
                    Some(TrimWhereField::Trailing) => "RTRIM",
                    _ => "BTRIM",
                };
                (
                    name,
                    [&**expr].into_iter().chain(trim_what.as_deref()).chain(trim_characters.iter().flatten()).collect(),
                )
            }
            Sql::Interval(_) => {
                return Err(Error::invalid("an INTERVAL can only be added to a time, or subtracted from one"));
            }
            Sql::Array(array) => ("ARRAY", array.elem.iter().collect()),
            Sql::CompoundFieldAccess { root, access_chain }
                if let [ast::AccessExpr::Subscript(ast::Subscript::Index { index })] = &access_chain[..] =>
            {
                ("ARRAY_ORDINAL", vec![root, index])
            }
            other => return Err(Error::unsupported(format_args!("the expression {}", quoted(&other.to_string())))),
        };
        library::call(name, self.exprs(args, scope)?, environment)
    }

    pub fn exprs<'a>(&mut self, exprs: impl IntoIterator<Item = &'a Sql>, scope: &mut Scope) -> Result<Vec<Expr>> {
        exprs.into_iter().map(|expr| self.expr(expr, scope)).collect()
    }

    pub fn resolve(&mut self, path: &[ast::Ident], scope: &Scope) -> Result<Expr> {
        scope.resolve(path).inspect_err(|_| self.missing = scope.matches(path).is_empty().then(|| path.to_vec()))
    }

    /// `IN`, of one value or a row of them.
    pub fn is_among(&self, mut values: Vec<Expr>, rows: Vec<Vec<Expr>>) -> Result<Expr> {
        if let Some(row) = rows.iter().find(|row| row.len() != values.len()) {
            return Err(Error::invalid(format!("IN compares {} values with {}", values.len(), row.len())));
        }
        if let [value] = &values[..] {
            let candidates = rows
                .into_iter()
                .flatten()
                .map(|candidate| self.comparable_with(candidate, value.ty()))
                .collect::<Result<_>>()?;
            return values.remove(0).is_in(candidates);
        }
        let is_equal = |row: Vec<Expr>| {
            let tests =
                values.iter().zip(row).map(|(value, other)| self.compare(value.clone(), Comparison::Equal, other));
            tests.collect::<Result<Vec<_>>>().map(Expr::and)
        };
        rows.into_iter().map(is_equal).collect::<Result<Vec<_>>>().map(Expr::or)
    }

    pub fn condition(&mut self, expr: &Sql, scope: &mut Scope) -> Result<Expr> {
        self.expr(expr, scope)?.into_condition().map_err(|error| at(error, start_of(expr)))
    }

    fn binary(&mut self, left: &Sql, operator: &BinaryOperator, right: &Sql, scope: &mut Scope) -> Result<Expr> {
        use BinaryOperator::*;
        match (left, operator, right) {
            (_, And | Or, _) => return self.chain(left, operator, right, scope),
            (time, Plus | Minus, span) | (span, Plus, time) if let Some((interval, count)) = as_intervals(span) => {
                let time =
                    time::cast_in_zone(self.expr(time, scope)?, Type::Timestamp, &self.context.environment.zone)?;
                let count = count.map_or(Ok(Expr::literal(1)), |count| self.expr(count, scope))?;
                if !matches!(count.ty(), Type::Long | Type::Null) {
                    return Err(Error::invalid(format!(
                        "an INTERVAL can be multiplied by a BIGINT, but not by {}",
                        count.ty()
                    )));
                }
                let steps =
                    count.arithmetic(Arithmetic::Multiply, Expr::literal(if *operator == Plus { 1 } else { -1 }))?;
                return time::shift(time, literal::interval(interval)?, steps, self.context.environment.zone.clone());
            }
            _ => {}
        }
        let (left, right) = (self.expr(left, scope)?, self.expr(right, scope)?);
        // In arithmetic, Druid gives a string the type of the number beside it.
        let beside = |side: Expr, other: Type| match (operator, side.ty(), other) {
            (Plus | Minus | Multiply | Divide | Modulo, Type::String, Type::Long)
                if side.as_literal().is_none() && library::json::as_value_at(&side).is_none() =>
            {
                side.cast(other)
            }
            _ => Ok(side),
        };
        let types = [left.ty(), right.ty()];
        let (left, right) = (beside(left, types[1])?, beside(right, types[0])?);
        match operator {
            Plus => left.arithmetic(Arithmetic::Add, right),
            Minus => left.arithmetic(Arithmetic::Subtract, right),
            Multiply => left.arithmetic(Arithmetic::Multiply, right),
            Divide => left.arithmetic(Arithmetic::Divide, right),
            Modulo => left.arithmetic(Arithmetic::Remainder, right),
            StringConcat if left.ty().element().is_some() => {
                library::call("ARRAY_CONCAT", vec![left, right], &self.context.environment)
            }
            StringConcat => library::call("CONCAT", vec![left, right], &self.context.environment),
            Custom(name) if name == IS_SAME || name == IS_DISTINCT => {
                let same = self.comparable_with(left, types[1])?.is_same(self.comparable_with(right, types[0])?)?;
                Ok(if name == IS_SAME { same } else { same.negated() })
            }
            Eq => self.compare(left, Comparison::Equal, right),
            NotEq => self.compare(left, Comparison::Equal, right).map(Expr::negated),
            Lt => self.compare(left, Comparison::Less, right),
            LtEq => self.compare(left, Comparison::LessOrEqual, right),
            Gt => self.compare(left, Comparison::Greater, right),
            GtEq => self.compare(left, Comparison::GreaterOrEqual, right),
            other => Err(Error::unsupported(format_args!("the operator [{other}]"))),
        }
    }

    /// Binds `a OR b OR c` in a loop, since dashboards send chains of thousands.
    fn chain<'a>(
        &mut self,
        mut left: &'a Sql,
        operator: &BinaryOperator,
        right: &'a Sql,
        scope: &mut Scope,
    ) -> Result<Expr> {
        let mut operands = vec![right];
        while let Sql::BinaryOp { left: next, op, right } = left
            && op == operator
        {
            operands.push(right);
            left = next;
        }
        let tests = operands
            .into_iter()
            .chain([left])
            .rev()
            .map(|test| self.condition(test, scope))
            .collect::<Result<Vec<_>>>()?;
        Ok(if *operator == BinaryOperator::And { Expr::and(tests) } else { Expr::or(tests) })
    }

    pub fn compare(&self, left: Expr, comparison: Comparison, right: Expr) -> Result<Expr> {
        let (left_type, right_type) = (left.ty(), right.ty());
        self.comparable_with(left, right_type)?.compare(comparison, self.comparable_with(right, left_type)?)
    }

    /// Text beside a time is read as a time.
    pub fn comparable_with(&self, expr: Expr, other: Type) -> Result<Expr> {
        if other.is_time() && expr.ty().is_string() {
            literal::typed(expr, Type::Timestamp, &self.context.environment.zone)
        } else {
            Ok(expr)
        }
    }
}

/// The parts of `(a, b)`, or the expression itself.
pub(crate) fn tuple(expr: &Sql) -> &[Sql] {
    if let Sql::Tuple(parts) = expr { parts } else { std::slice::from_ref(expr) }
}

/// An interval, and what it is multiplied by.
fn as_intervals(expr: &Sql) -> Option<(&ast::Interval, Option<&Sql>)> {
    match expr {
        Sql::Interval(interval) => Some((interval, None)),
        Sql::Nested(inner) => as_intervals(inner),
        Sql::BinaryOp { left, op: BinaryOperator::Multiply, right } => match (&**left, &**right) {
            (Sql::Interval(interval), count) | (count, Sql::Interval(interval)) => Some((interval, Some(count))),
            _ => None,
        },
        _ => None,
    }
}
