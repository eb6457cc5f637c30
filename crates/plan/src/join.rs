//! Joins, and how far down each part of a condition may go.

use ogham_functions::{Comparison, Expr, Function};
use ogham_types::{Result, Type};

use crate::Plan;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
}

/// The left columns, then the right. The right side is the one that is held in memory.
#[derive(Clone)]
pub struct Join {
    pub left: Plan,
    pub right: Plan,
    pub kind: JoinKind,
    pub keys: Vec<JoinKey>,
    /// What a pair of rows with equal keys must also pass.
    pub test: Expr,
}

/// Each expression is of its own side's columns.
#[derive(Clone, Debug)]
pub struct JoinKey {
    pub left: Expr,
    pub right: Expr,
    pub matches_null: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    Left,
    Right,
    Both,
}

impl JoinKind {
    /// Whether left rows without a partner are kept.
    pub fn keeps_left(self) -> bool {
        matches!(self, Self::Left | Self::Full)
    }

    pub fn keeps_right(self) -> bool {
        matches!(self, Self::Right | Self::Full)
    }
}

impl Plan {
    pub fn join(self, right: Self, kind: JoinKind, condition: Expr) -> Result<Self> {
        let join = Join { left: self, right, kind, keys: Vec::new(), test: Expr::TRUE };
        let (condition, width) = (condition.into_condition()?.over_values()?, join.left.types().len());
        Ok(Self::Join(Box::new(parts(&condition).into_iter().try_fold(join, |join, part| join.on(part, width))?)))
    }

    /// Puts what `replace` gives in place of each join, from the bottom, and folds the steps above into it.
    pub fn replace_joins(self, replace: &impl Fn(Join) -> Result<Self>) -> Result<Self> {
        let below = |input: Box<Self>| input.replace_joins(replace).map(Box::new);
        Ok(match self {
            Self::Scan(_) | Self::Values { .. } | Self::External { .. } => self,
            Self::Join(join) => replace(Join {
                left: join.left.replace_joins(replace)?,
                right: join.right.replace_joins(replace)?,
                ..*join
            })?,
            Self::Filter { input, test } => below(input)?.filter(test)?,
            Self::Project { input, outputs } => below(input)?.project(outputs)?,
            Self::Aggregate { input, keys, aggregates } => Self::Aggregate { input: below(input)?, keys, aggregates },
            Self::Sort { input, keys } => Self::Sort { input: below(input)?, keys },
            Self::Limit { input, offset, count } => Self::Limit { input: below(input)?, offset, count },
            Self::Unnest { input, list } => Self::Unnest { input: below(input)?, list },
            Self::Window { input, window } => Self::Window { input: below(input)?, window },
            Self::Union(inputs) => {
                Self::Union(inputs.into_iter().map(|input| input.replace_joins(replace)).collect::<Result<_>>()?)
            }
        })
    }

    pub fn has_joins(&self) -> bool {
        match self {
            Self::Scan(_) | Self::Values { .. } | Self::External { .. } => false,
            Self::Join(_) => true,
            Self::Union(inputs) => inputs.iter().any(Self::has_joins),
            Self::Filter { input, .. }
            | Self::Project { input, .. }
            | Self::Aggregate { input, .. }
            | Self::Sort { input, .. }
            | Self::Limit { input, .. }
            | Self::Unnest { input, .. }
            | Self::Window { input, .. } => input.has_joins(),
        }
    }
}

impl Join {
    fn on(mut self, part: Expr, width: usize) -> Result<Self> {
        match (side(&part, width), key(&part, width)) {
            (Side::Left, _) if !self.kind.keeps_left() => self.left = self.left.filter(part)?,
            (Side::Right, _) if !self.kind.keeps_right() => self.right = self.right.filter(shifted(&part, width))?,
            (_, Some(key)) => self.keys.push(key),
            _ => self.test = Expr::and([self.test, part]),
        }
        Ok(self)
    }

    /// Takes in what it can of a filter on its rows, and returns the rest.
    pub(crate) fn absorb(mut self, test: &Expr) -> Result<(Self, Vec<Expr>)> {
        let (width, mut rest) = (self.left.types().len(), Vec::new());
        for part in parts(test) {
            match side(&part, width) {
                Side::Left if !self.kind.keeps_right() => self.left = self.left.filter(part)?,
                Side::Right if !self.kind.keeps_left() => self.right = self.right.filter(shifted(&part, width))?,
                Side::Both if self.kind == JoinKind::Inner => self = self.on(part, width)?,
                _ => rest.push(part),
            }
        }
        Ok((self, rest))
    }
}

/// The parts of an `AND`, with those that every branch of an `OR` among them has.
fn parts(test: &Expr) -> Vec<Expr> {
    let shared = |part: &Expr| match part {
        Expr::Call { function: Function::Or, args, .. } => {
            let is_everywhere = |inner: &&Expr| args[1..].iter().all(|branch| branch.conjuncts().contains(inner));
            args[0].conjuncts().iter().filter(is_everywhere).cloned().collect()
        }
        _ => Vec::new(),
    };
    test.conjuncts().iter().flat_map(|part| shared(part).into_iter().chain([part.clone()])).collect()
}

fn side(expr: &Expr, width: usize) -> Side {
    let (mut has_left, mut has_right) = (false, false);
    expr.for_each_column(&mut |index| *(if index < width { &mut has_left } else { &mut has_right }) = true);
    match (has_left, has_right) {
        (true, true) => Side::Both,
        (_, true) => Side::Right,
        _ => Side::Left,
    }
}

fn shifted(expr: &Expr, width: usize) -> Expr {
    expr.substitute(&mut |index, ty| Expr::column(index - width, ty))
}

fn key(part: &Expr, width: usize) -> Option<JoinKey> {
    let (equality, matches_null) = match part.as_same() {
        Some(equality) => (equality, true),
        None => (part, false),
    };
    let Expr::Call { function: Function::Compare(Comparison::Equal), args, .. } = equality else { return None };
    let (left, right) = match [&args[0], &args[1]].map(|arg| side(arg, width)) {
        [Side::Left, Side::Right] => (&args[0], &args[1]),
        [Side::Right, Side::Left] => (&args[1], &args[0]),
        _ => return None,
    };
    (left.ty() != Type::MultiString).then(|| JoinKey { left: left.clone(), right: shifted(right, width), matches_null })
}
