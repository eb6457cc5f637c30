//! Expressions of `__time` alone. Rows are sorted by it, so a test becomes ranges of rows, and a bucket a run.

use arrow::array::{ArrayRef, Int64Array};
use ogham_functions::{Expr, Function, true_rows};
use ogham_types::Result;
use ogham_types::time::{Granularity, Interval};

use crate::ranges::Ranges;

/// Past this many buckets, a test is left to be evaluated on the rows.
const MAX_FILTER_STEPS: usize = 10_000;

/// An expression that changes only at the edges of time buckets, worked out once for each bucket.
pub(crate) struct Steps {
    /// Where each step starts, and where the last ends.
    pub edges: Vec<i64>,
    pub values: ArrayRef,
}

impl Steps {
    /// `expr` reads the time column alone. `None` if it is no such expression, or has over `limit` steps in `span`.
    pub fn of(expr: &Expr, span: Interval, limit: usize) -> Option<Self> {
        let mut granularities = Vec::new();
        collect_granularities(expr, &mut granularities)?;
        let mut edges = vec![span.start];
        for granularity in granularities {
            let count = span.end.abs_diff(span.start) / granularity.mean_ms() as u64;
            (count as usize + edges.len() <= limit).then_some(())?;
            edges.extend(granularity.buckets(span).skip(1).map(|bucket| bucket.start));
        }
        edges.sort_unstable();
        edges.dedup();
        let starts: ArrayRef = std::sync::Arc::new(Int64Array::from(edges.clone()));
        // A step with no rows may fail where no row would, so a failure is left to the rows.
        let values = expr.gather_columns(&mut Vec::new()).evaluate(&[starts], edges.len()).ok()?;
        edges.push(span.end);
        Some(Self { edges, values })
    }
}

fn collect_granularities<'a>(expr: &'a Expr, found: &mut Vec<&'a Granularity>) -> Option<()> {
    match expr {
        Expr::Column { .. } => return None,
        Expr::Call { function: Function::Kernel(kernel), args, .. } if matches!(args[..], [Expr::Column { .. }]) => {
            found.push(kernel.steps()?);
        }
        _ => expr.args().iter().try_for_each(|arg| collect_granularities(arg, found))?,
    }
    Some(())
}

/// Splits a filter into the times within `span` that it allows, condensed, and the tests that remain.
pub fn split_time_filter(filter: &Expr, time_column: usize, span: Interval) -> Result<(Vec<Interval>, Expr)> {
    let (mut allowed, mut rest) = (vec![span], Vec::new());
    for test in filter.conjuncts() {
        let passing = match test.only_column() {
            _ if test.as_literal().is_some() && *test != Expr::TRUE => Some(Vec::new()),
            Some(column) if column == time_column => passing_times(test, span)?,
            _ => None,
        };
        match passing {
            Some(passing) => allowed = allowed.iter().flat_map(|interval| interval.within(&passing)).collect(),
            None => rest.push(test.clone()),
        }
    }
    Ok((allowed, Expr::and(rest)))
}

fn passing_times(test: &Expr, span: Interval) -> Result<Option<Vec<Interval>>> {
    if let Some(ranges) = Ranges::of(test, None)? {
        let interval = |range: std::ops::RangeInclusive<i64>| Interval {
            start: *range.start(),
            end: range.end().saturating_add(1),
        };
        return Ok(Some(ranges.0.into_iter().map(interval).collect()));
    }
    Ok(Steps::of(test, span, MAX_FILTER_STEPS).map(|Steps { edges, values }| {
        true_rows(&values).set_slices().map(|(first, end)| Interval { start: edges[first], end: edges[end] }).collect()
    }))
}
