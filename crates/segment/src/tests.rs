use std::sync::Arc;

use arrow::array::*;
use ogham_types::{Budget, SketchKind, Type, Value};
use proptest::prelude::*;

use crate::*;

fn write(array: &ArrayRef) -> Vec<u8> {
    let time = ColumnData::Plain(Arc::new(Int64Array::from_iter_values(0..array.len() as i64)));
    let data = match array.as_binary_opt::<i32>() {
        Some(_) => ColumnData::typed(array.clone(), Type::Sketch(SketchKind::Theta)),
        None => ColumnData::from_array(array.clone()),
    };
    let data = ColumnData::concat([data]).unwrap();
    let mut bytes = Vec::new();
    let mut writer = SegmentWriter::new(&mut bytes, &time, None).unwrap();
    writer.push(EncodedColumn::new("c", &data, true).unwrap()).unwrap();
    writer.finish().unwrap();
    bytes
}

fn open(bytes: Vec<u8>) -> ogham_types::Result<Segment> {
    Segment::open("test", bytes.into(), Budget::default())
}

/// A row with one value is the same whether or not its column is multi-value.
fn values(array: &dyn Array) -> Vec<Value> {
    let single = |value| match value {
        Value::List(items) if items.len() == 1 => items[0].clone(),
        other => other,
    };
    (0..array.len()).map(|row| single(Value::from_array(array, row))).collect()
}

/// A column drawn from a few values, in runs, with lengths around the edges of groups and blocks.
fn column(value: impl Strategy<Value = Value>, ty: Type) -> impl Strategy<Value = ArrayRef> {
    let pool = prop::collection::vec(prop_oneof![1 => Just(Value::Null), 9 => value], 1..40);
    let rows = prop::sample::select(&[1, 63, 64, 65, 2047, 2048, 2049, 5000]);
    (pool, rows, prop::sample::select(&[1, 7, 3000]), any::<u64>()).prop_map(move |(pool, rows, run, seed)| {
        let pick = |row: usize| &pool[fastrand::Rng::with_seed(seed ^ (row / run) as u64).usize(..pool.len())];
        Value::to_array((0..rows).map(pick), ty)
    })
}

fn number_column() -> impl Strategy<Value = ArrayRef> {
    let longs = (0..64_u32, prop::sample::select(&[1, 86_400_000_i64])).prop_flat_map(|(shift, step)| {
        column(any::<i64>().prop_map(move |value| Value::Long((value >> shift).wrapping_mul(step))), Type::Long)
    });
    let decimal = || (-100_000..100_000, 0..4).prop_map(|(digits, scale)| f64::from(digits) / 10_f64.powi(scale));
    let odd = || prop_oneof![any::<f64>(), prop::sample::select(&[f64::NAN, f64::INFINITY, -f64::INFINITY, -0.0, 0.0])];
    let reals =
        |ty| prop_oneof![column(decimal().prop_map(Value::Double), ty), column(odd().prop_map(Value::Double), ty)];
    prop_oneof![longs, reals(Type::Double), reals(Type::Float)]
}

fn any_column() -> impl Strategy<Value = ArrayRef> {
    let text = || "(https://example)?[ab\0é€]{0,12}".prop_map(Value::from);
    let list =
        prop::collection::vec(prop_oneof![Just(Value::Null), text()], 1..4).prop_map(|items| Value::List(items.into()));
    let bytes = prop::collection::vec(any::<u8>(), 1..9).prop_map(|bytes| Value::Bytes(bytes.into()));
    prop_oneof![
        3 => number_column(),
        1 => column(text(), Type::String),
        1 => column(list, Type::MultiString),
        1 => column(bytes, Type::Sketch(SketchKind::Theta)),
    ]
}

proptest! {
    #[test]
    fn every_encoding_reads_back_what_was_written(array in any_column(), stride in 1..200_usize, start in 0..100_usize) {
        let segment = open(write(&array)).unwrap();
        let reader = segment.column("c").unwrap().unwrap();
        let expected = values(&array);
        let picked: Vec<u32> = (0..array.len() as u32).step_by(stride).flat_map(|row| vec![row; 1 + start % 2]).collect();
        for rows in [Rows::Range(0..array.len()), Rows::Range(start.min(array.len())..array.len()), Rows::At(&picked)] {
            let expected: Vec<Value> = rows.iter().map(|row| expected[row].clone()).collect();
            prop_assert_eq!(&values(&reader.read(&rows).unwrap()), &expected);
            prop_assert_eq!(&values(&reader.read_data(&rows).unwrap().to_array().unwrap()), &expected);
        }
    }

    #[test]
    fn a_range_selects_exactly_the_rows_inside_it(array in number_column(), ends in any::<[prop::sample::Index; 2]>()) {
        let segment = open(write(&array)).unwrap();
        let Some(ColumnReader::Numbers(numbers)) = segment.column("c").unwrap() else { panic!() };
        let keys: Vec<Option<i64>> = values(&array).iter().map(Value::order_key).collect();
        let [a, b] = ends.map(|end| end.get(&keys).unwrap_or(0));
        let range = a.min(b)..=a.max(b);
        for (index, block) in numbers.packed().blocks().iter().enumerate() {
            let integers = if numbers.ty() == Type::Long { range.clone() } else { numbers.integers_for(block.scale, &range) };
            let mut mask = [0; BLOCK_WORDS];
            numbers.packed().select(index, &integers, &mut mask);
            let valid = numbers.valid_rows(index).unwrap_or([u64::MAX; BLOCK_WORDS]);
            for row in 0..numbers.packed().block_len(index) {
                let is_selected = (mask[row / 64] & valid[row / 64]) >> (row % 64) & 1 == 1;
                prop_assert_eq!(is_selected, keys[index * BLOCK_ROWS + row].is_some_and(|key| range.contains(&key)));
            }
        }
    }

    #[test]
    fn a_dictionary_is_searched_like_a_sorted_set(strings in prop::collection::btree_set("[ab\0]{0,10}", 1..80), probe in "[ab\0]{0,10}") {
        let array: ArrayRef = Arc::new(StringArray::from_iter_values(strings.iter().rev()));
        let segment = open(write(&array)).unwrap();
        let Some(ColumnReader::Strings(column)) = segment.column("c").unwrap() else { panic!() };
        let smaller = strings.iter().filter(|string| **string < probe).count() as u32;
        prop_assert_eq!(column.dictionary().search(&probe).unwrap(), (smaller + 1, strings.contains(&probe)));
    }
}

#[test]
fn rare_values_are_indexed_and_common_ones_are_not() {
    let value = |row: usize| if row % 9000 == 1 { "rare".into() } else { (row % 20).to_string() };
    let segment = open(write(&(Arc::new(StringArray::from_iter_values((0..20_000).map(value))) as ArrayRef))).unwrap();
    let Some(ColumnReader::Strings(column)) = segment.column("c").unwrap() else { panic!() };
    let rows = |value| column.indexed_rows([column.dictionary().search(value).unwrap().0].into_iter()).unwrap();
    assert_eq!(rows("rare"), Some(vec![1, 9001, 18_001]));
    assert_eq!(rows("7"), None);
}

fn segment_of(columns: &[Vec<Option<String>>]) -> Segment {
    let time = ColumnData::Plain(Arc::new(Int64Array::from_iter_values(0..columns[0].len() as i64)));
    let mut bytes = Vec::new();
    let mut writer = SegmentWriter::new(&mut bytes, &time, None).unwrap();
    for (index, texts) in columns.iter().enumerate() {
        let data = ColumnData::concat([ColumnData::from_array(Arc::new(StringArray::from(texts.clone())))]).unwrap();
        writer.push(EncodedColumn::new(&index.to_string(), &data, true).unwrap()).unwrap();
    }
    writer.finish().unwrap();
    let segment = open(bytes).unwrap();
    for (index, texts) in columns.iter().enumerate() {
        let read = segment.column(&index.to_string()).unwrap().unwrap().read(&Rows::Range(0..texts.len())).unwrap();
        assert_eq!(read.as_string::<i32>(), &StringArray::from(texts.clone()));
    }
    segment
}

#[test]
fn only_a_true_twin_shares_the_ids_of_another_column() {
    let column = |text: &dyn Fn(usize) -> Option<usize>| {
        Vec::from_iter((0..20_000).map(|row| Some(text(row % 2000)?.to_string())))
    };
    let (first, twin) = (column(&|n| n.checked_sub(1)), column(&|n| Some(n.checked_sub(1)? * 7919 % 10_007)));
    let mut almost = twin.clone();
    almost.swap(19_998, 19_999);
    let segment = segment_of(&[first, twin, almost, column(&|n| (n != 5).then_some(n))]);
    let is_shared = |meta: &ColumnMeta| matches!(meta.encoding, Encoding::Strings { translation: Some(_), .. });
    assert_eq!(Vec::from_iter(segment.footer().columns[1..].iter().map(is_shared)), [false, true, false, false]);
}

#[test]
fn a_large_dictionary_is_compressed_and_can_still_be_searched() {
    let text = |n: usize| format!("{}/café/{n}/{}", n * 7919 % 10_007, "the long way round ".repeat(n % 4));
    let texts = Vec::from_iter((0..30_000).map(|n| Some(text(n))));
    let segment = segment_of(std::slice::from_ref(&texts));
    assert!(segment.dictionary_bytes("0") < texts.iter().flatten().map(String::len).sum::<usize>() / 2);
    let Some(ColumnReader::Strings(column)) = segment.column("0").unwrap() else { panic!() };
    let (id, is_found) = column.dictionary().search(&text(12_345)).unwrap();
    assert_eq!((column.dictionary().take(&[id]).unwrap().value(0), is_found), (&*text(12_345), true));
}

#[test]
fn any_flipped_bit_or_lost_tail_is_an_error() {
    let bytes = write(&(Arc::new(StringArray::from(vec![Some("a"), None, Some("b")])) as ArrayRef));
    let read = |bytes| {
        let segment = open(bytes)?;
        segment.time()?;
        segment.column("c").map(|_| ())
    };
    read(bytes.clone()).unwrap();
    for position in 0..bytes.len() {
        let mut damaged = bytes.clone();
        damaged[position] ^= 1;
        assert!(read(damaged).is_err(), "byte {position}");
        assert!(read(bytes[..position].to_vec()).is_err(), "cut at {position}");
    }
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let mut bytes = write(&(Arc::new(Int64Array::from(vec![1])) as ArrayRef));
    let version = bytes.len() - 8;
    bytes[version] += 1;
    assert!(open(bytes).unwrap_err().message.contains("format version 2, but this build reads up to 1"));
}
