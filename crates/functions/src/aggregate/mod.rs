//! Aggregators, each written once over group numbers and typed columns.

mod bits;
mod collect;
mod distinct;
mod extreme;
mod hyper_unique;
mod pick;
mod sum;
mod variance;

use arrow::array::{Array, ArrayRef};
use arrow::buffer::NullBuffer;
use ogham_types::{Error, Result, Type, prefetch};

pub use self::hyper_unique::estimate;
use crate::{Expr, true_rows};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Aggregator {
    /// Counts rows, and takes no argument.
    Count,
    Sum,
    Min,
    Max,
    Mean,
    PopulationVariance,
    SampleVariance,
    CountDistinct,
    /// Takes a value and a time.
    First,
    Last,
    Any,
    /// Builds a sketch as ingestion does, or merges sketches.
    HyperUnique,
    /// Builds a sketch of all its arguments' values, hashed as Druid's `cardinality` hashes them.
    Cardinality,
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
    /// The groups that have had a value, for the aggregators of which [`Aggregate::tells_used_groups`] holds.
    fn used_groups(&self) -> Vec<u32> {
        unreachable!("this aggregator does not tell which groups are used")
    }
}

impl Aggregate {
    pub fn new(aggregator: Aggregator, args: Vec<Expr>) -> Result<Self> {
        use Aggregator::*;
        let mut args = args.into_iter().map(Expr::over_values).collect::<Result<Vec<_>>>()?;
        let input = args.first().map_or(Type::Null, Expr::ty);
        let (wanted, ty) = match (aggregator, input) {
            (Count, _) => (input, Type::Long),
            (HyperUnique, Type::HyperUnique | Type::MultiString) | (Cardinality, _) => (input, Type::HyperUnique),
            (HyperUnique, _) => (Type::String, Type::HyperUnique),
            (_, Type::HyperUnique) => {
                return Err(Error::invalid("a hyperUnique column can only be counted, as with COUNT(DISTINCT …)"));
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
            (Sum | Mean | PopulationVariance | SampleVariance, _) => (Type::Double, Type::Double),
            (Min | Max | First | Last | Any, _) => (input, input),
        };
        if let Some(first) = args.first_mut() {
            *first = first.clone().cast(wanted)?;
        }
        Ok(Self { aggregator, args, filter: None, ty })
    }

    pub fn count() -> Self {
        Self { aggregator: Aggregator::Count, args: Vec::new(), filter: None, ty: Type::Long }
    }

    pub fn filtered(self, test: Expr) -> Result<Self> {
        let filter = Expr::and(self.filter.into_iter().chain([test.into_condition()?.over_values()?]));
        Ok(Self { filter: Some(filter).filter(|filter| *filter != Expr::TRUE), ..self })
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
            Mean => Box::<sum::Mean>::default(),
            Min | Max if self.ty.is_number() || self.ty.is_time() => {
                Box::new(extreme::Extreme::new(self.ty, self.aggregator == Max))
            }
            Min | Max | First | Last | Any => Box::new(pick::Pick::new(self.aggregator, self.ty)),
            CountDistinct => {
                Box::<distinct::CountDistinct>::new(distinct::CountDistinct::new(self.args[0].ty().is_string()))
            }
            Collect | CollectDistinct => Box::new(collect::Collect::new(self.ty, self.aggregator == CollectDistinct)),
            PopulationVariance | SampleVariance => Box::new(variance::Variance::new(self.aggregator == SampleVariance)),
            BitAnd => Box::new(bits::Bits::new(|a, b| a & b)),
            BitOr => Box::new(bits::Bits::new(|a, b| a | b)),
            BitXor => Box::new(bits::Bits::new(|a, b| a ^ b)),
            HyperUnique | Cardinality => Box::new(hyper_unique::Sketches::new(self.aggregator == Cardinality)),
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
    visit: impl FnOnce(&ArrayRef, Groups, Option<&NullBuffer>) -> Result<()>,
) -> Result<()> {
    use arrow::array::AsArray;
    let Some(lists) = array.as_list_opt::<i32>() else { return visit(array, groups, present(array, keep).as_ref()) };
    let (values, owners) = crate::flatten(lists);
    let owners = owners.values().iter().map(|&row| row as usize);
    let keep = keep.map(|keep| owners.clone().map(|row| keep.is_valid(row)).collect::<NullBuffer>());
    let group_of = |row: usize| match groups {
        Groups::One { group, .. } => group,
        Groups::Each(groups) => groups[row],
    };
    visit(&values, Groups::Each(&owners.map(group_of).collect::<Vec<_>>()), present(&values, keep.as_ref()).as_ref())
}

#[cfg(test)]
mod tests;
