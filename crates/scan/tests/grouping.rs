//! Groupings too large for the processor's cache give what a plain map does, however they are divided.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{AsArray, Int64Array};
use arrow::datatypes::Int64Type;
use ogham_functions::Expr;
use ogham_functions::aggregate::{Aggregate, Aggregator};
use ogham_scan::{Grouping, Scan, SegmentSlice, SharedIdCache, Vocabulary, Workers};
use ogham_segment::{ColumnData, EncodedColumn, Segment, SegmentWriter};
use ogham_types::{Budget, Cancel, Column, Type};

fn scan_of(columns: [&[i64]; 2], cores: usize) -> Scan {
    let longs = |values: Vec<i64>| ColumnData::Plain(Arc::new(Int64Array::from(values)));
    let mut bytes = Vec::new();
    let mut writer = SegmentWriter::new(&mut bytes, &longs(vec![0; columns[0].len()]), None).unwrap();
    for (name, values) in ["key", "value"].into_iter().zip(columns) {
        writer.push(EncodedColumn::new(name, &longs(values.to_vec()), false).unwrap()).unwrap();
    }
    let times = vec![writer.finish().unwrap().0.time];
    Scan {
        columns: vec![Column::new("key", Type::Long), Column::new("value", Type::Long)],
        segments: vec![SegmentSlice {
            segment: Arc::new(Segment::open("s", bytes.into(), Budget::default()).unwrap()),
            times,
        }],
        filter: Expr::TRUE,
        workers: Workers::new(cores).unwrap(),
        cancel: Cancel::default(),
    }
}

/// `stride` spreads the keys, which decides whether a flat array can hold them.
fn agrees_with_a_map(stride: i64, cores: usize, backlog_bytes: usize) {
    let mut random = fastrand::Rng::with_seed(1);
    let (keys, values): (Vec<i64>, Vec<i64>) =
        (0..640_000).map(|_| (random.i64(-100_000..100_000) * stride, random.i64(0..4) << 40)).unzip();
    let mut expected: BTreeMap<i64, (i64, BTreeSet<i64>)> = BTreeMap::new();
    for (&key, &value) in keys.iter().zip(&values) {
        let (sum, distinct) = expected.entry(key).or_default();
        *sum += value;
        distinct.insert(value);
    }
    let of_value = |aggregator| Aggregate::new(aggregator, vec![Expr::column(1, Type::Long)]).unwrap();
    let grouping = Grouping {
        keys: &[Expr::column(0, Type::Long)],
        aggregates: &[of_value(Aggregator::Sum), of_value(Aggregator::CountDistinct)],
        having: Expr::TRUE,
        top: None,
        unread_keys: &[],
        vocabulary: Vocabulary {
            cache: Arc::new(SharedIdCache::new(Budget::default())),
            datasource: "t".into(),
            generation: 0,
        },
        reserve: &|_| Ok(()),
        backlog_bytes,
    };
    let mut found = Vec::new();
    for batch in scan_of([&keys, &values], cores).aggregate(&grouping).unwrap().map(Result::unwrap) {
        found.extend(
            (0..batch.rows)
                .map(|row| [0, 1, 2].map(|column| batch.columns[column].as_primitive::<Int64Type>().value(row))),
        );
    }
    found.sort_unstable();
    assert!(found.into_iter().eq(expected.into_iter().map(|(key, (sum, distinct))| [key, sum, distinct.len() as i64])));
}

#[test]
fn in_flat_arrays_that_are_merged_by_ranges() {
    agrees_with_a_map(1, 2, usize::MAX);
}

#[test]
fn in_parts_that_are_grouped_at_the_end() {
    agrees_with_a_map(1 << 44, 2, usize::MAX);
}

#[test]
fn in_parts_that_are_grouped_as_the_rows_come() {
    agrees_with_a_map(1 << 30, 1, 1 << 20);
}
