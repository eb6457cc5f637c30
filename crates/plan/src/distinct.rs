//! An exact distinct count as two groupings, which can spill where a set of the values cannot.

use ogham_functions::Expr;
use ogham_functions::aggregate::{Aggregate, Aggregator};
use ogham_types::Result;

use crate::{JoinKind, Plan};

impl Plan {
    /// For a grouping with a distinct count: a plan with the same rows, in which the first such count is gone.
    pub fn with_distinct_count_grouped(&self) -> Result<Option<Self>> {
        let Self::Aggregate { input, keys, aggregates } = self else { return Ok(None) };
        let Some(position) = aggregates.iter().position(|aggregate| aggregate.aggregator == Aggregator::CountDistinct)
        else {
            return Ok(None);
        };
        let (mut others, width) = (aggregates.clone(), keys.len());
        let Aggregate { args, filter, .. } = others.remove(position);
        let pairs =
            input.clone().filter(filter.unwrap_or(Expr::TRUE))?.aggregate([&keys[..], &args].concat(), Vec::new())?;
        let mut columns = pairs.columns();
        let count = Aggregate::count().filtered(columns.pop().expect("the value is a key").is_null().negated())?;
        let counts = pairs.aggregate(columns, vec![count])?;

        let rest = input.clone().aggregate(keys.clone(), others)?;
        let mut outputs = rest.columns();
        let of_counts = |index: usize| Expr::column(outputs.len() + index, counts.types()[index]);
        let same_keys =
            (0..width).map(|key| outputs[key].clone().is_same(of_counts(key))).collect::<Result<Vec<_>>>()?;
        let count = Expr::case(vec![(of_counts(width).is_null(), Expr::literal(0_i64))], of_counts(width))?;
        outputs.insert(width + position, count);
        rest.join(counts, JoinKind::Left, Expr::and(same_keys))?.project(outputs).map(Some)
    }
}
