use ogham_types::Value;
use proptest::prelude::*;

use super::*;

/// Aggregates into one group, by merging an accumulator for each `chunk` rows.
fn aggregate(aggregator: Aggregator, ty: Type, values: &[Value], chunk: usize) -> Result<Value> {
    let aggregate = Aggregate::new(aggregator, vec![Expr::column(0, ty)])?;
    let mut total = aggregate.accumulator();
    total.resize(1);
    for values in values.chunks(chunk) {
        let mut part = aggregate.accumulator();
        part.resize(1);
        let arg = aggregate.args[0].evaluate(&[Value::to_array(values, ty)], values.len())?;
        part.update(Groups::One { group: 0, rows: values.len() }, &[arg], None)?;
        total.merge(&[0], &part.state(&[0])?)?;
    }
    Ok(Value::from_array(&total.finish(&[0])?, 0))
}

proptest! {
    #[test]
    fn aggregates_of_longs_match_plain_arithmetic(
        longs in prop::collection::vec(prop::option::of(prop::sample::select(&[0, 1, -1, 7, i64::MAX, i64::MIN])), 0..8),
        chunk in 1..8_usize,
    ) {
        let values: Vec<Value> = longs.iter().map(|&value| value.into()).collect();
        let present: Vec<i64> = longs.into_iter().flatten().collect();
        let of = |aggregator| aggregate(aggregator, Type::Long, &values, chunk).ok();
        let sum = i64::try_from(present.iter().map(|&value| i128::from(value)).sum::<i128>()).ok();
        prop_assert_eq!(of(Aggregator::Sum), sum.map(|sum| (!present.is_empty()).then_some(sum).into()));
        prop_assert_eq!(of(Aggregator::Min), Some(present.iter().copied().min().into()));
        prop_assert_eq!(of(Aggregator::Max), Some(present.iter().copied().max().into()));
        let distinct = present.iter().collect::<std::collections::HashSet<_>>().len() as i64;
        prop_assert_eq!(of(Aggregator::CountDistinct), Some(distinct.into()));
    }
}

#[test]
fn a_sum_of_zeros_is_zero_and_a_sum_of_nulls_is_null() {
    let sum = |values: &[Value]| aggregate(Aggregator::Sum, Type::Double, values, 1).unwrap();
    assert_eq!(sum(&[(-0.0).into(), Value::Null]), 0.0.into());
    assert_eq!(sum(&[Value::Null]), Value::Null);
}
