//! Aggregators, each written once over group numbers and typed columns.

mod bits;
mod collect;
mod distinct;
mod extreme;
mod pick;
mod sketches;
mod sum;
mod variance;

use arrow::array::{Array, ArrayRef};
use arrow::buffer::NullBuffer;
use ogham_sketches::Recipe;
use ogham_types::{Error, Result, SketchKind, Type, Value, prefetch};

use crate::{Expr, Function, sketch, true_rows};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Aggregator {
    /// Counts rows, and takes no argument.
    Count,
    Sum,
    Min,
    Max,
    Mean,
    CountDistinct,
    /// Takes a value and a time, or a stored value that has its time.
    First,
    Last,
    Any,
    /// Builds a sketch of the values of all its arguments, or merges sketches.
    Sketch(Recipe),
    /// Builds a sketch from what [`Recipe::hasher`] has made of strings.
    SketchOfHashes(Recipe),
    /// Gives an array of the values.
    Collect,
    CollectDistinct,
    BitAnd,
    BitOr,
    BitXor,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Aggregate {
    pub aggregator: Aggregator,
    pub args: Vec<Expr>,
    /// Only the rows for which this is true count.
    pub filter: Option<Expr>,
    pub ty: Type,
}

/// Which group each row of a batch belongs to.
#[derive(Clone, Copy, Debug)]
pub enum Groups<'a> {
    One { group: u32, rows: usize },
    Each(&'a [u32]),
}

/// The running results of one aggregate, for groups numbered from 0.
pub trait Accumulator: Send + Sync {
    /// Makes room for this many groups. It never shrinks.
    fn resize(&mut self, groups: usize);
    /// Adds rows. With `keep`, only those that it marks valid.
    fn update(&mut self, groups: Groups, args: &[ArrayRef], keep: Option<&NullBuffer>) -> Result<()>;
    /// What another accumulator of the same aggregate needs to carry these groups on. By default, their results.
    fn state(&self, groups: &[u32]) -> Result<ArrayRef> {
        self.finish(groups)
    }
    /// Takes in states. The default is right only where a state counts as one more value, as for a minimum.
    fn merge(&mut self, groups: &[u32], state: &ArrayRef) -> Result<()> {
        self.update(Groups::Each(groups), std::slice::from_ref(state), None)
    }
    fn finish(&self, groups: &[u32]) -> Result<ArrayRef>;
    fn size_bytes(&self) -> usize;
    /// Those of the groups that have had a value, for the aggregators of which [`Aggregate::tells_used_groups`] holds.
    fn used_groups(&self, _groups: std::ops::Range<usize>) -> Vec<u32> {
        unreachable!("this aggregator does not tell which groups are used")
    }
}

impl Aggregate {
    pub fn new(aggregator: Aggregator, args: Vec<Expr>) -> Result<Self> {
        use Aggregator::*;
        let mut args = args.into_iter().map(Expr::over_values).collect::<Result<Vec<_>>>()?;
        if let (First | Last, Some(parts)) = (aggregator, args.first().and_then(Expr::timed_parts)) {
            args = parts.into();
        }
        let input = args.first().map_or(Type::Null, Expr::ty);
        let (wanted, ty) = match (aggregator, input) {
            (Count, _) => (input, Type::Long),
            (Sketch(recipe) | SketchOfHashes(recipe), _) => return Self::sketch(recipe, args),
            (_, Type::Sketch(_)) => {
                return Err(Error::invalid(format!("a column of type {input} needs an aggregator of its own kind")));
            }
            (CountDistinct, Type::Boolean) => (Type::Long, Type::Long),
            (CountDistinct, _) => (input, Type::Long),
            (_, Type::MultiString) => {
                args[0] = args[0].clone().only_value()?;
                return Self::new(aggregator, args);
            }
            (Collect | CollectDistinct, _) => (input.array_of().element().expect("it is an array"), input.array_of()),
            (Sum, Type::Long | Type::Boolean | Type::Null) | (BitAnd | BitOr | BitXor, _) => (Type::Long, Type::Long),
            (Sum, Type::Float) => (Type::Double, Type::Float),
            (Sum | Mean, _) => (Type::Double, Type::Double),
            (Min | Max | First | Last | Any, _) => (input, input),
        };
        if let Some(first) = args.first_mut() {
            *first = first.clone().cast(wanted)?;
        }
        Ok(Self { aggregator, args, filter: None, ty })
    }

    /// Of a tuple sketch, the arguments after the first are the values for each key.
    pub fn sketch(mut recipe: Recipe, args: Vec<Expr>) -> Result<Self> {
        let (ty, mut args) =
            (Type::Sketch(recipe.kind), args.into_iter().map(Expr::over_values).collect::<Result<Vec<_>>>()?);
        let number = |arg: &Expr| match arg.ty() {
            Type::MultiString => arg.clone().only_value()?.cast(Type::Double),
            _ => arg.clone().cast(Type::Double),
        };
        args = match &args[..] {
            [] => return Err(Error::invalid("a sketch needs a value")),
            [stored] if stored.ty().sketch().is_some() => vec![stored.clone().cast(ty)?],
            [stored] if recipe.kind == SketchKind::Tuple => vec![stored.clone().into_sketch(recipe.kind)?],
            [key, values @ ..] if recipe.kind == SketchKind::Tuple => {
                recipe = recipe.with_width(values.len())?;
                [key.clone().cast(Type::String)?.over_values()]
                    .into_iter()
                    .chain(values.iter().map(number))
                    .collect::<Result<_>>()?
            }
            [text] if let Some(hash) = sketch::hash_of(text, &recipe) => {
                return Ok(Self { aggregator: Aggregator::SketchOfHashes(recipe), args: vec![hash], filter: None, ty });
            }
            values if recipe.takes_numbers() => values.iter().map(number).collect::<Result<_>>()?,
            _ => args.into_iter().map(sketch::hashable).collect::<Result<_>>()?,
        };
        Ok(Self { aggregator: Aggregator::Sketch(recipe), args, filter: None, ty })
    }

    /// Makes a first or last value keep its time, and a mean its sum and count, so that results can be combined later.
    pub fn unfinished(self) -> Self {
        let kind = match self.aggregator {
            Aggregator::First | Aggregator::Last => SketchKind::timed(self.ty),
            Aggregator::Mean => Some(SketchKind::Mean),
            _ => None,
        };
        Self { ty: kind.map_or(self.ty, Type::Sketch), ..self }
    }

    pub fn count() -> Self {
        Self { aggregator: Aggregator::Count, args: Vec::new(), filter: None, ty: Type::Long }
    }

    pub fn filtered(self, test: Expr) -> Result<Self> {
        let filter = Expr::and(self.filter.into_iter().chain([test.into_condition()?.over_values()?]));
        Ok(Self { filter: Some(filter).filter(|filter| *filter != Expr::TRUE), ..self })
    }

    /// Where nulls do not count, `CASE WHEN test THEN value END` is the value with a filter.
    pub fn with_case_as_filter(&self) -> Self {
        use Aggregator::*;
        match (self.aggregator, &self.args[..]) {
            (Sum | Min | Max | Mean | CountDistinct, [Expr::Call { function: Function::Case, args, .. }])
                if let [test, value, Expr::Literal { value: Value::Null, .. }] = &args[..] =>
            {
                let filter = Expr::and(self.filter.iter().chain([test]).cloned());
                Self { args: vec![value.clone()], filter: Some(filter), ..*self }
            }
            _ => self.clone(),
        }
    }

    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.args.iter().chain(&self.filter)
    }

    pub fn map_exprs(&self, mut map: impl FnMut(&Expr) -> Expr) -> Self {
        Self { args: self.args.iter().map(&mut map).collect(), filter: self.filter.as_ref().map(map), ..*self }
    }

    pub fn accumulator(&self) -> Box<dyn Accumulator> {
        use Aggregator::*;
        match self.aggregator {
            Count => Box::<sum::Count>::default(),
            Sum if self.ty == Type::Long => Box::<sum::LongSum>::default(),
            Sum => Box::new(sum::DoubleSum::new(self.ty)),
            Mean => Box::new(sum::Mean::new(self.ty)),
            Min | Max if self.ty.is_number() || self.ty.is_time() => {
                Box::new(extreme::Extreme::new(self.ty, self.aggregator == Max))
            }
            Min | Max | First | Last | Any => Box::new(pick::Pick::new(self.aggregator, self.ty)),
            CountDistinct => {
                Box::<distinct::CountDistinct>::new(distinct::CountDistinct::new(self.args[0].ty().is_string()))
            }
            Collect | CollectDistinct => Box::new(collect::Collect::new(self.ty, self.aggregator == CollectDistinct)),
            BitAnd => Box::new(bits::Bits::new(|a, b| a & b)),
            BitOr => Box::new(bits::Bits::new(|a, b| a | b)),
            BitXor => Box::new(bits::Bits::new(|a, b| a ^ b)),
            Sketch(recipe) if recipe.kind == SketchKind::Variance => Box::<variance::Variance>::default(),
            Sketch(recipe) => Box::new(sketches::Sketches::new(recipe, false)),
            SketchOfHashes(recipe) => Box::new(sketches::Sketches::new(recipe, true)),
        }
    }

    /// Adds rows, of whose columns the arguments and the filter are expressions.
    pub fn update(&self, accumulator: &mut dyn Accumulator, groups: Groups, columns: &[ArrayRef]) -> Result<()> {
        let keep = self
            .filter
            .as_ref()
            .map(|test| test.evaluate(columns, groups.rows()).map(|test| true_rows(&test)))
            .transpose()?;
        let evaluate = |arg: &Expr| {
            keep.as_ref().map_or_else(|| arg.evaluate(columns, groups.rows()), |keep| arg.evaluate_where(keep, columns))
        };
        let args = self.args.iter().map(evaluate).collect::<Result<Vec<_>>>()?;
        accumulator.update(groups, &args, keep.map(NullBuffer::new).as_ref())
    }

    /// Whether the accumulator knows which groups have had rows, given that its argument is never null.
    pub fn tells_used_groups(&self) -> bool {
        self.filter.is_none() && matches!(self.aggregator, Aggregator::Count | Aggregator::Sum)
    }

    /// Whether a group's state is a few numbers, so that a row costs little but the wait for the last row's.
    pub fn is_light(&self) -> bool {
        match self.aggregator {
            Aggregator::Count | Aggregator::Sum | Aggregator::Mean => true,
            Aggregator::Min | Aggregator::Max => self.ty.is_number() || self.ty.is_time(),
            Aggregator::Sketch(recipe) => recipe.kind == SketchKind::Variance,
            _ => false,
        }
    }

    /// The result over no rows.
    pub fn empty_result(&self) -> Result<ArrayRef> {
        let mut accumulator = self.accumulator();
        accumulator.resize(1);
        accumulator.finish(&[0])
    }
}

impl Groups<'_> {
    pub fn rows(self) -> usize {
        match self {
            Self::One { rows, .. } => rows,
            Self::Each(groups) => groups.len(),
        }
    }

    /// Applies each kept row's value to its group's cell.
    #[inline(always)]
    fn scatter<S, V: Copy>(self, cells: &mut [S], values: &[V], keep: Option<&NullBuffer>, apply: impl Fn(&mut S, V)) {
        const CACHED_BYTES: usize = 512 << 10;
        const AHEAD: usize = 48;
        match (self, keep) {
            (Self::Each(groups), None) if size_of_val(cells) > CACHED_BYTES => {
                let later = groups.iter().skip(AHEAD).chain(std::iter::repeat(&0));
                for ((&group, &value), &later) in groups.iter().zip(values).zip(later) {
                    prefetch(cells, later as usize);
                    apply(&mut cells[group as usize], value);
                }
            }
            (Self::Each(groups), None) => {
                groups.iter().zip(values).for_each(|(&group, &value)| apply(&mut cells[group as usize], value))
            }
            _ => self.for_each(keep, |row, group| apply(&mut cells[group], values[row])),
        }
    }

    /// Hands over the kept values with their groups, many at a time where the groups are few.
    #[inline(always)]
    fn for_each_run<V: Copy + Default>(
        self,
        values: &[V],
        keep: Option<&NullBuffer>,
        mut visit: impl FnMut(usize, &[V]),
    ) {
        const FEW_GROUPS: usize = 32;
        const RUN: usize = 64;
        if let (Self::One { group, .. }, None) = (self, keep) {
            return visit(group as usize, values);
        }
        let (mut runs, mut lengths) = ([[V::default(); RUN]; FEW_GROUPS], [0; FEW_GROUPS]);
        self.for_each(keep, |row, group| match lengths.get_mut(group) {
            Some(length) => {
                runs[group][*length % RUN] = values[row];
                *length = (*length + 1) % RUN;
                if *length == 0 {
                    visit(group, &runs[group]);
                }
            }
            None => visit(group, &values[row..=row]),
        });
        (0..FEW_GROUPS)
            .filter(|&group| lengths[group] > 0)
            .for_each(|group| visit(group, &runs[group][..lengths[group]]));
    }

    /// Visits the row and group of each row that is kept.
    #[inline(always)]
    fn for_each(self, keep: Option<&NullBuffer>, mut visit: impl FnMut(usize, usize)) {
        match (self, keep) {
            (Self::Each(groups), None) => {
                groups.iter().enumerate().for_each(|(row, &group)| visit(row, group as usize))
            }
            (Self::Each(groups), Some(keep)) => keep.valid_indices().for_each(|row| visit(row, groups[row] as usize)),
            (Self::One { group, rows }, None) => (0..rows).for_each(|row| visit(row, group as usize)),
            (Self::One { group, .. }, Some(keep)) => keep.valid_indices().for_each(|row| visit(row, group as usize)),
        }
    }
}

/// The rows that are kept and not null.
fn present(array: &dyn Array, keep: Option<&NullBuffer>) -> Option<NullBuffer> {
    NullBuffer::union(array.nulls(), keep).filter(|present| present.null_count() > 0)
}

/// Visits the single values of a column with their groups, going inside multi-value rows.
fn flattened(
    array: &ArrayRef,
    groups: Groups,
    keep: Option<&NullBuffer>,
    visit: impl FnOnce(&ArrayRef, Groups, Option<&NullBuffer>),
) {
    use arrow::array::AsArray;
    let Some(lists) = array.as_list_opt::<i32>() else { return visit(array, groups, keep) };
    let (values, owners) = crate::flatten(lists);
    let owners = owners.values().iter().map(|&row| row as usize);
    let keep = keep.map(|keep| owners.clone().map(|row| keep.is_valid(row)).collect::<NullBuffer>());
    let group_of = |row: usize| match groups {
        Groups::One { group, .. } => group,
        Groups::Each(groups) => groups[row],
    };
    visit(&values, Groups::Each(&owners.map(group_of).collect::<Vec<_>>()), keep.as_ref())
}

#[cfg(test)]
mod tests;
