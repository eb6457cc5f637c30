use ogham_types::SketchKind::{self, *};
use ogham_types::Value;

use crate::{Breaks, Item, Outliers, Reading, Recipe, SetOperation, bloom};

/// Builds a sketch of each `chunk` items, and merges them.
fn sketch_of<'a>(recipe: Recipe, items: impl IntoIterator<Item = Item<'a>>, chunk: usize) -> Vec<u8> {
    let mut total = recipe.start();
    for items in items.into_iter().collect::<Vec<_>>().chunks(chunk) {
        let mut part = recipe.start();
        items.iter().for_each(|&item| part.add(item));
        total.merge(&part.to_bytes()).unwrap();
    }
    total.to_bytes()
}

fn read(kind: SketchKind, bytes: &[u8], reading: Reading) -> Value {
    reading.ty(kind).unwrap();
    reading.of(kind, bytes).unwrap()
}

fn number(kind: SketchKind, bytes: &[u8], reading: Reading) -> f64 {
    read(kind, bytes, reading).as_double().unwrap()
}

#[test]
fn distinct_counts_are_close_however_they_are_merged() {
    for (kind, count) in
        [HyperUnique, Hll, Theta].into_iter().flat_map(|kind| [1, 100, 3000, 50_000].map(|n| (kind, n)))
    {
        let texts: Vec<String> = (0..count * 2).map(|n| format!("user{}", n % count)).collect();
        for chunk in [50, count * 2] {
            let bytes = sketch_of(Recipe::of(kind), texts.iter().map(|text| Item::Text(text)), chunk);
            let estimate = number(kind, &bytes, Reading::Estimate);
            assert!((estimate / count as f64 - 1.0).abs() < 0.06, "{kind:?} of {count}: {estimate}");
        }
    }
}

#[test]
fn a_hyper_unique_of_one_value_gives_what_druid_prints() {
    let bytes = sketch_of(Recipe::of(HyperUnique), [Item::Text("a")], 1);
    assert!((number(HyperUnique, &bytes, Reading::Estimate) - 1.000_244_220_126_918_2).abs() < 1e-12);
}

#[test]
fn quantiles_are_close_for_counted_and_uncounted_values() {
    for (kind, shift) in
        [Quantiles, KllFloats, KllDoubles, TDigest, Histogram].into_iter().flat_map(|k| [(k, 0.0), (k, 0.5)])
    {
        let items = (0..60_000_u64).map(|n| Item::Double((n * 7919 % 1000) as f64 + shift));
        let bytes = sketch_of(Recipe::of(kind), items, 20_000);
        assert_eq!(number(kind, &bytes, Reading::Count), 60_000.0, "{kind:?}");
        for share in [0.1, 0.5, 0.95] {
            let found = number(kind, &bytes, Reading::Quantile(share));
            assert!((found - share * 1000.0).abs() < 25.0, "{kind:?} at {share}: {found}");
        }
    }
}

#[test]
fn theta_sets_are_exact_while_they_are_small() {
    let recipe = Recipe::of(Theta);
    let [low, high] = [0..100, 70..200].map(|keys| sketch_of(recipe, keys.map(Item::Long), 1000));
    let counts = SetOperation::NAMES.map(|(_, operation)| {
        [Some(&high[..]), None]
            .map(|other| number(Theta, &operation.apply(&recipe, &[Some(&low), other]).unwrap(), Reading::Estimate))
    });
    assert_eq!(counts, [[200.0, 100.0], [30.0, 0.0], [70.0, 100.0]]);
}

#[test]
fn the_t_test_agrees_with_a_worked_example() {
    let of = |values: [f64; 4]| {
        let (keys, values) = (["a", "b", "c", "d"], values.map(|value| [value]));
        let items = keys.iter().zip(&values).map(|(key, values)| Item::Tuple(key, values));
        sketch_of(Recipe::of(Tuple).with_width(1).unwrap(), items, 2)
    };
    // Equal variances of 5/3 give t = 2.1909 with 6 degrees of freedom.
    let p_values = crate::tuple::t_test(&of([1.0, 2.0, 3.0, 4.0]), &of([3.0, 4.0, 5.0, 6.0])).unwrap();
    assert!((p_values.as_list().unwrap()[0].as_double().unwrap() - 0.070_988).abs() < 1e-5, "{p_values:?}");
}

#[test]
fn a_bloom_filter_holds_its_values_and_few_others() {
    let filter = sketch_of(Recipe::of(Bloom), (0..1500).map(Item::Long), 400);
    let held =
        |keys: std::ops::Range<i64>| keys.filter(|&key| bloom::may_hold(&filter, Item::Long(key)).unwrap()).count();
    assert_eq!(held(0..1500), 1500);
    assert!(held(1500..11_500) < 700);
}

#[test]
fn a_fixed_histogram_keeps_its_total_under_other_buckets() {
    let recipe =
        |buckets, upper| Recipe::of(FixedHistogram).with_size(Some(buckets)).unwrap().with_limits(0.0, upper).unwrap();
    let mut coarse = Recipe { outliers: Outliers::Clip, ..recipe(3, 50.0) }.start();
    coarse.merge(&sketch_of(recipe(7, 100.0), (0..100).map(Item::Long), 9)).unwrap();
    assert_eq!(number(FixedHistogram, &coarse.to_bytes(), Reading::Count), 100.0);
}

#[test]
fn an_approximate_histogram_of_few_values_is_exact() {
    let bytes = sketch_of(Recipe::of(Histogram), [1, 2, 2, 9].map(Item::Long), 3);
    let shown = |breaks| read(Histogram, &bytes, Reading::Histogram(breaks)).to_json().to_string();
    assert_eq!(shown(Breaks::Even(3)), r#"{"breaks":[-3.0,1.0,5.0,9.0],"counts":[1.0,2.0,1.0]}"#);
    assert_eq!(
        shown(Breaks::Grid { width: 2.0, offset: 0.0 }),
        r#"{"breaks":[0.0,2.0,8.0,10.0],"counts":[3.0,0.0,1.0]}"#
    );
}

#[test]
fn damaged_bytes_never_panic() {
    let kinds = [
        HyperUnique,
        Hll,
        Theta,
        Quantiles,
        KllFloats,
        KllDoubles,
        TDigest,
        Histogram,
        FixedHistogram,
        Bloom,
        Variance,
    ];
    for (kind, count) in kinds.into_iter().flat_map(|kind| [(kind, 3), (kind, 900)]) {
        let (recipe, mut refusals) = (Recipe::of(kind), 0);
        let bytes = sketch_of(recipe, (0..count).map(Item::Long), 500);
        for position in 0..bytes.len().min(64) {
            let flipped = |mask: u8| [&bytes[..position], &[bytes[position] ^ mask], &bytes[position + 1..]].concat();
            for damaged in [bytes[..position].to_vec(), flipped(1), flipped(0x80), flipped(0xff)] {
                let mut sketch = recipe.start();
                refusals += usize::from(sketch.merge(&damaged).is_err());
                sketch.to_bytes();
            }
        }
        assert!(refusals > 0, "{kind:?}");
    }
}
