//! Building operators with Druid's coercions. SQL and native queries both come through here.

use std::sync::Arc;

use ogham_types::number::{parse_double, truncate};
use ogham_types::time::Interval;
use ogham_types::{Error, Result, Type, Value, quoted};

use crate::library::json;
use crate::{Arithmetic, Comparison, Expr, Function, ValueSet};

impl Expr {
    /// Converts between the types of storage, in which a time is its milliseconds.
    pub fn cast(self, to: Type) -> Result<Self> {
        let (from, to) = (self.ty().single(), to.single());
        match (from, to) {
            _ if from == to => Ok(self),
            (Type::Null, _) => Ok(Self::null(to)),
            (Type::Sketch(_), _) | (_, Type::Sketch(_)) => {
                Err(Error::invalid(format!("{from} cannot be used as {to}")))
            }
            (Type::Array(_), _) if !to.is_nested() => Err(Error::invalid(format!(
                "{from} cannot be used as {to}; take an element, or use ARRAY_TO_STRING or UNNEST"
            ))),
            _ if to.is_nested() => Ok(Self::call(Function::Cast, vec![self.over_values()?], to)),
            // A number in a document is read as one, and not by way of its text.
            (Type::String, _)
                if (to.is_number() || to == Type::Boolean)
                    && let Some((json, path)) = json::as_value_at(&self) =>
            {
                json::value_at(json.clone(), Self::literal(path), to)
            }
            _ => Ok(Self::call(Function::Cast, vec![self], to)),
        }
    }

    /// The expression as a test, which it must be already.
    pub fn into_condition(self) -> Result<Self> {
        match self.ty() {
            Type::Boolean | Type::Null => self.cast(Type::Boolean),
            other => Err(Error::invalid(format!("a condition must be BOOLEAN, not {other}; compare it with a value"))),
        }
    }

    pub fn and(tests: impl IntoIterator<Item = Self>) -> Self {
        connect(Function::And, Self::TRUE, Self::FALSE, tests)
    }

    pub fn or(tests: impl IntoIterator<Item = Self>) -> Self {
        connect(Function::Or, Self::FALSE, Self::TRUE, tests)
    }

    pub fn negated(self) -> Self {
        Self::call(Function::Not, vec![self], Type::Boolean)
    }

    pub fn is_null(self) -> Self {
        Self::call(Function::IsNull, vec![self], Type::Boolean)
    }

    /// True where the test is, and false where it is false or unknown.
    pub fn is_true(self) -> Self {
        Self::call(Function::Case, vec![self, Self::TRUE, Self::FALSE], Type::Boolean)
    }

    pub fn case(branches: Vec<(Self, Self)>, otherwise: Self) -> Result<Self> {
        if branches.is_empty() {
            return Ok(otherwise);
        }
        let ty = common_type(branches.iter().map(|(_, result)| result).chain([&otherwise]))?;
        let mut args = Vec::new();
        for (condition, result) in branches {
            args.extend([condition.into_condition()?, result.cast(ty)?]);
        }
        args.push(otherwise.cast(ty)?);
        Ok(Self::call(Function::Case, args, ty))
    }

    pub fn arithmetic(self, operator: Arithmetic, other: Self) -> Result<Self> {
        let is_whole =
            |side: &Self| matches!(side.ty(), Type::Null | Type::Boolean | Type::Long | Type::Timestamp | Type::Date);
        let ty = if is_whole(&self) && is_whole(&other) { Type::Long } else { Type::Double };
        Ok(Self::call(Function::Arithmetic(operator), vec![self.cast(ty)?, other.cast(ty)?], ty))
    }

    /// A literal moves to the right and takes the other side's type, so that the scan can test packed values.
    pub fn compare(self, comparison: Comparison, other: Self) -> Result<Self> {
        let (left, right) = match (self.as_literal(), other.as_literal()) {
            (Some(Value::Null), _) | (_, Some(Value::Null)) => return Ok(Self::null(Type::Boolean)),
            (None, Some(Value::Long(_) | Value::Double(_)))
                if self.ty() == Type::String && json::as_value_at(&self).is_some() =>
            {
                return self.cast(Type::Double)?.compare(comparison, other);
            }
            (Some(_), None) => return other.compare(comparison.flipped(), self),
            (None, Some(_)) => {
                let literal = literal_for(self.ty(), comparison, other)?;
                if let (Type::Long, Some(Value::Double(bound))) = (self.ty(), literal.as_literal()) {
                    return self.compare_with_fraction(comparison, *bound);
                }
                (self, literal)
            }
            _ => (self, other),
        };
        let ty = Self::comparison_type(left.ty(), right.ty())?;
        // A time and a long are held alike, so neither needs a cast.
        let convert = |side: Self| if side.ty().arrow() == ty.arrow() { Ok(side) } else { side.cast(ty) };
        Ok(Self::call(Function::Compare(comparison), vec![convert(left)?, convert(right)?], Type::Boolean))
    }

    /// The type in which values of two types are compared.
    pub fn comparison_type(left: Type, right: Type) -> Result<Type> {
        match (left.single(), right.single()) {
            (Type::Sketch(_), _) | (_, Type::Sketch(_)) => Err(Error::invalid("sketches cannot be compared")),
            (Type::String, other) | (other, Type::String) if other.is_number() => Ok(Type::Double),
            (a, b) => Ok(a.unify(b).expect("only sketches have no common type")),
        }
    }

    /// `IS NOT DISTINCT FROM`.
    pub fn is_same(self, other: Self) -> Result<Self> {
        Ok(Self::or([Self::and([self.clone().is_null(), other.clone().is_null()]), self.equals(other)?.is_true()]))
    }

    /// The equality inside what [`Self::is_same`] made, if it compares its sides as they are.
    pub fn as_same(&self) -> Option<&Self> {
        let equality = self.args().get(1)?.args().first()?;
        let [left, right] = equality.args() else { return None };
        (left.clone().is_same(right.clone()).ok()? == *self).then_some(equality)
    }

    /// The test itself, for one that [`Self::is_true`] wrapped, since a filter keeps the same rows for both.
    pub fn as_filter(&self) -> &Self {
        match self {
            Self::Call { function: Function::Case, args, .. } if args[1..] == [Self::TRUE, Self::FALSE] => &args[0],
            _ => self,
        }
    }

    /// Compares a long with a double exactly, as a comparison of longs.
    fn compare_with_fraction(self, comparison: Comparison, bound: f64) -> Result<Self> {
        use Comparison::*;
        let (comparison, whole) = match comparison {
            Less | GreaterOrEqual => (comparison, truncate(bound.ceil())),
            LessOrEqual | Greater => (comparison, truncate(bound.floor())),
            Equal => (Equal, truncate(bound).filter(|_| bound.fract() == 0.0)),
        };
        let is_above_all = bound.is_nan() || bound > 0.0;
        let always = comparison != Equal && matches!(comparison, Less | LessOrEqual) == is_above_all;
        match whole {
            Some(whole) => self.compare(comparison, Self::literal(whole)),
            None => self.compare(if always { GreaterOrEqual } else { Less }, Self::literal(i64::MIN)),
        }
    }

    pub fn equals(self, other: Self) -> Result<Self> {
        self.compare(Comparison::Equal, other)
    }

    pub fn is_in(self, candidates: Vec<Self>) -> Result<Self> {
        let (mut values, mut others) = (Vec::new(), Vec::new());
        let can_hash = self.ty() != Type::Boolean && !self.ty().is_nested();
        let is_number = |candidate: &Self| candidate.ty().is_number();
        if self.ty() == Type::String && json::as_value_at(&self).is_some() && candidates.iter().any(is_number) {
            return self.cast(Type::Double)?.is_in(candidates);
        }
        for candidate in candidates {
            let test = self.clone().equals(candidate)?;
            match &test {
                Self::Call { function: Function::Compare(Comparison::Equal), args, .. }
                    if can_hash && args[0] == self =>
                {
                    match args[1].as_literal() {
                        Some(value) => values.push(value.clone()),
                        None => others.push(test),
                    }
                }
                _ if test.as_literal().is_some() && others.last() == Some(&test) => {}
                _ => others.push(test),
            }
        }
        if !values.is_empty() {
            others.insert(0, Self::call(Function::In(Arc::new(ValueSet::new(&values))), vec![self], Type::Boolean));
        }
        Ok(Self::or(others))
    }

    /// As [`Self::is_in`], for numbers or strings of the expression's own type. Nulls among them are passed over.
    pub fn is_among(self, values: &[Value]) -> Self {
        let values: Vec<Value> = values.iter().filter(|value| **value != Value::Null).cloned().collect();
        if values.is_empty() {
            Self::FALSE
        } else {
            Self::call(Function::In(Arc::new(ValueSet::new(&values))), vec![self], Type::Boolean)
        }
    }

    /// Whether a time lies in any of the intervals.
    pub fn is_within(self, intervals: &[Interval]) -> Result<Self> {
        let test = |interval: &Interval| {
            let edge = |comparison, instant| self.clone().compare(comparison, Self::timestamp(instant));
            Ok(Self::and([edge(Comparison::GreaterOrEqual, interval.start)?, edge(Comparison::Less, interval.end)?]))
        };
        Ok(Self::or(intervals.iter().map(test).collect::<Result<Vec<_>>>()?))
    }
}

/// The type that holds the values of all these expressions.
pub(crate) fn common_type<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> Result<Type> {
    exprs.into_iter().map(|expr| expr.ty().single()).try_fold(Type::Null, |common, ty| {
        common.unify(ty).ok_or_else(|| Error::invalid(format!("{common} and {ty} have no common type")))
    })
}

fn connect(function: Function, neutral: Expr, decisive: Expr, tests: impl IntoIterator<Item = Expr>) -> Expr {
    let mut flat = Vec::new();
    for test in tests {
        match test {
            Expr::Call { function: inner, args, .. } if inner == function => flat.extend(args),
            _ if test == decisive => return decisive,
            _ if test == neutral => {}
            _ => flat.push(test),
        }
    }
    if flat.len() > 1 { Expr::call(function, flat, Type::Boolean) } else { flat.pop().unwrap_or(neutral) }
}

/// Turns a literal into what Druid would compare with a value of type `ty`.
fn literal_for(ty: Type, comparison: Comparison, literal: Expr) -> Result<Expr> {
    match (ty.single(), literal.as_literal()) {
        // Druid tests a string for equality with a number by the number's text.
        (Type::String, Some(Value::Long(_) | Value::Double(_))) if comparison == Comparison::Equal => {
            literal.cast(Type::String)
        }
        // A boolean is stored as a long.
        (Type::Long, Some(Value::String(text))) if let Ok(truth) = text.parse::<bool>() => {
            Ok(Expr::literal(i64::from(truth)))
        }
        (ty, Some(Value::String(text))) if ty.is_number() => {
            let number =
                text.trim().parse().map(Value::Long).ok().or_else(|| parse_double(text.trim()).map(Value::Double));
            let number = number.ok_or_else(|| {
                Error::invalid(format!("{} is not a number, so it cannot be compared with a {ty}", quoted(text)))
            })?;
            literal_for(ty, comparison, Expr::literal(number))
        }
        (Type::Float, Some(Value::Long(_) | Value::Double(_))) => literal.cast(Type::Float),
        _ => Ok(literal),
    }
}
