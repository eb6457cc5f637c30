//! A test of one column, as the ranges of integers that pass it: times, longs, order keys or dictionary ids.

use std::ops::RangeInclusive;

use ogham_functions::{Comparison, Expr, Function, ValueSet};
use ogham_segment::Dictionary;
use ogham_types::{Result, Value};

/// In order, and neither overlapping nor touching.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Ranges(pub Vec<RangeInclusive<i64>>);

impl Ranges {
    pub fn new(ranges: impl IntoIterator<Item = RangeInclusive<i64>>) -> Self {
        let mut sorted: Vec<_> = ranges.into_iter().filter(|range| !range.is_empty()).collect();
        sorted.sort_unstable_by_key(|range| *range.start());
        sorted.dedup_by(|next, kept| {
            let touches = *next.start() <= kept.end().saturating_add(1);
            if touches {
                *kept = *kept.start()..=*kept.end().max(next.end());
            }
            touches
        });
        Self(sorted)
    }

    /// The first mark is that of `first`.
    pub fn of_marks(marks: &arrow::buffer::BooleanBuffer, first: i64) -> Self {
        Self(marks.set_slices().map(|(start, end)| first + start as i64..=first + (end as i64 - 1)).collect())
    }

    pub fn complement(&self) -> Self {
        let starts = std::iter::once(Some(i64::MIN)).chain(self.0.iter().map(|range| range.end().checked_add(1)));
        let ends = self.0.iter().map(|range| range.start().checked_sub(1)).chain([Some(i64::MAX)]);
        Self(starts.zip(ends).filter_map(|(start, end)| Some(start?..=end?)).collect())
    }

    pub fn clip(&self, bounds: &RangeInclusive<i64>) -> Self {
        Self::new(self.0.iter().map(|range| *range.start().max(bounds.start())..=*range.end().min(bounds.end())))
    }

    /// The ranges that overlap `min..=max`.
    pub fn overlapping(&self, min: i64, max: i64) -> &[RangeInclusive<i64>] {
        let rest = &self.0[self.0.partition_point(|range| *range.end() < min)..];
        &rest[..rest.partition_point(|range| *range.start() <= max)]
    }

    pub fn count(&self) -> f64 {
        self.0.iter().map(|range| range.end().abs_diff(*range.start()) as f64 + 1.0).sum()
    }

    /// For a test made only of comparisons of a column with literals: the values that pass. Such a test is unknown
    /// for null and false for the rest. Strings need the column's dictionary.
    pub fn of(test: &Expr, dictionary: Option<&Dictionary>) -> Result<Option<Self>> {
        let Expr::Call { function, args, .. } = test else { return Ok(None) };
        let parts = || args.iter().map(|arg| Self::of(arg, dictionary)).collect::<Result<Option<Vec<_>>>>();
        // The first integer that is not less than the literal, and whether it is equal.
        let locate = |literal: &Value| match (literal.as_str(), dictionary) {
            (Some(text), Some(dictionary)) => {
                dictionary.search(text).map(|(id, is_equal)| Some((i64::from(id), is_equal)))
            }
            _ => Ok(literal.order_key().map(|key| (key, true))),
        };
        Ok(match (function, args.as_slice()) {
            (Function::Or, _) => parts()?.map(|parts| Self::new(parts.into_iter().flat_map(|part| part.0))),
            (Function::And, _) => {
                parts()?.map(|parts| Self::new(parts.iter().flat_map(|part| part.complement().0)).complement())
            }
            (Function::Not, [inner]) => Self::of(inner, dictionary)?.map(|inner| inner.complement()),
            (Function::Compare(comparison), [Expr::Column { .. }, Expr::Literal { value, .. }]) => {
                locate(value)?.map(|(position, is_equal)| Self::compared(*comparison, position, is_equal))
            }
            (Function::In(set), [Expr::Column { .. }]) => match (&**set, dictionary) {
                (ValueSet::Numbers(keys), _) => Some(Self::new(keys.iter().map(|&key| key..=key))),
                // A search costs as much as looking up many entries in the set.
                (ValueSet::Strings(texts), Some(dictionary)) if texts.len() <= 8 + dictionary.id_count() / 32 => {
                    let found = texts.iter().map(|text| dictionary.search(text)).collect::<Result<Vec<_>>>()?;
                    Some(Self::new(found.into_iter().filter(|found| found.1).map(|(id, _)| id.into()..=id.into())))
                }
                _ => None,
            },
            _ => None,
        })
    }

    fn compared(comparison: Comparison, position: i64, is_equal: bool) -> Self {
        let at_least = Self(vec![position..=i64::MAX]);
        let at_most = if is_equal { Self(vec![i64::MIN..=position]) } else { at_least.complement() };
        match comparison {
            Comparison::Equal => Self::new(is_equal.then_some(position..=position)),
            Comparison::Less => at_least.complement(),
            Comparison::LessOrEqual => at_most,
            Comparison::Greater => at_most.complement(),
            Comparison::GreaterOrEqual => at_least,
        }
    }
}
