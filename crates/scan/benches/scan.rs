//! The fused scan on one core, in rows a second.

use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, Float64Array, Int64Array, StringArray};
use divan::Bencher;
use divan::counter::ItemsCount;
use ogham_functions::Expr;
use ogham_functions::aggregate::{Aggregate, Aggregator};
use ogham_scan::{Grouping, Scan, SegmentSlice, SharedIdCache, Vocabulary, Workers};
use ogham_segment::{ColumnData, EncodedColumn, Segment, SegmentWriter};
use ogham_types::{Budget, Cancel, Result};

const ROWS: usize = 2_000_000;
const LABEL: usize = 1;
const WIDE_KEY: usize = 2;
const PRICE: usize = 3;

static SEGMENT: LazyLock<Arc<Segment>> = LazyLock::new(|| Arc::new(build_segment().unwrap()));

fn main() {
    divan::main();
}

fn build_segment() -> Result<Segment> {
    let columns: [(&str, ArrayRef); 3] = [
        ("label", Arc::new(StringArray::from_iter_values((0..ROWS).map(|_| fastrand::u8(..25).to_string())))),
        ("key", Arc::new(Int64Array::from_iter_values((0..ROWS).map(|_| fastrand::i64(0..200_000))))),
        ("price", Arc::new(Float64Array::from_iter_values((0..ROWS).map(|_| f64::from(fastrand::u16(..)) / 100.0)))),
    ];
    let mut bytes = Vec::new();
    let mut writer = SegmentWriter::new(
        &mut bytes,
        &ColumnData::Plain(Arc::new(Int64Array::from_iter_values(0..ROWS as i64))),
        None,
    )?;
    for (name, array) in columns {
        writer.push(EncodedColumn::new(name, &ColumnData::concat([ColumnData::from_array(array)])?, true)?)?;
    }
    writer.finish()?;
    Segment::open("bench", bytes.into(), Budget::new(1 << 30))
}

fn column(index: usize) -> Expr {
    Expr::column(index, SEGMENT.footer().columns[index].ty)
}

fn sum_prices(bencher: Bencher, filter: Expr, keys: &[Expr]) {
    let segments = vec![SegmentSlice { segment: SEGMENT.clone(), times: vec![SEGMENT.footer().time] }];
    let scan = Scan {
        columns: SEGMENT.footer().schema(),
        segments,
        filter,
        workers: Workers::new(1).unwrap(),
        cancel: Cancel::default(),
    };
    let cache = Arc::new(SharedIdCache::new(Budget::new(1 << 30)));
    let vocabulary = Vocabulary { cache, datasource: "bench".into(), generation: 0 };
    let aggregates = &[Aggregate::new(Aggregator::Sum, vec![column(PRICE)]).unwrap()];
    let grouping = Grouping {
        keys,
        aggregates,
        having: Expr::TRUE,
        top: None,
        unread_keys: &[],
        backlog_bytes: 1 << 28,
        vocabulary,
        reserve: &|_| Ok(()),
    };
    bencher.counter(ItemsCount::new(ROWS)).bench_local(|| scan.aggregate(&grouping).unwrap());
}

#[divan::bench]
fn total(bencher: Bencher) {
    sum_prices(bencher, Expr::TRUE, &[]);
}

#[divan::bench]
fn filtered_total(bencher: Bencher) {
    sum_prices(bencher, column(LABEL).equals(Expr::literal("7")).unwrap(), &[]);
}

#[divan::bench]
fn few_groups(bencher: Bencher) {
    sum_prices(bencher, Expr::TRUE, &[column(LABEL)]);
}

#[divan::bench]
fn many_groups(bencher: Bencher) {
    sum_prices(bencher, Expr::TRUE, &[column(WIDE_KEY)]);
}

#[divan::bench]
fn hashed_groups(bencher: Bencher) {
    sum_prices(bencher, Expr::TRUE, &[column(PRICE)]);
}
