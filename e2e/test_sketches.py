"""Sketches go to and from the DataSketches library."""

import base64
import json
import random

import datasketches as ds
import pytest

# Each sketch is empty, exact and estimating at some size here.
SIZES = [0, 1, 5, 200, 3000, 60_000]


def text(sketch):
    write = getattr(sketch, "serialize_compact", None) or sketch.serialize
    return base64.b64encode(write()).decode()


def filled(sketch, values):
    for value in values:
        sketch.update(value)
    return sketch


def parts(size):
    """Three runs of values that overlap."""
    return [
        [f"u{n}" for n in range(part * size // 2, part * size // 2 + size)] for part in range(3)
    ]


def load(server, metric, sketches):
    """Two of each size's sketches meet in roll-up, and the third is in another segment."""
    rows = [
        {"ts": f"2024-01-0{1 + part // 2}", "size": str(size), "x": text(sketch)}
        for size in SIZES
        for part, sketch in enumerate(sketches[size])
    ]
    server.load(rows, [metric | {"name": "x", "fieldName": "x"}], ["size"])


def ask(server, size, aggregator, reading=None, finalize=True):
    query = {
        "queryType": "timeseries",
        "dataSource": "t",
        "intervals": "2024/2025",
        "granularity": "all",
        "filter": {"type": "selector", "dimension": "size", "value": str(size)},
        "aggregations": [{"name": "x", "fieldName": "x"} | aggregator],
        "context": {"finalize": finalize},
    }
    if reading:
        field = {"type": "fieldAccess", "fieldName": "x"}
        query["postAggregations"] = [reading | {"name": "y", "field": field}]
    return server.call("/druid/v2", query)[0]["result"]["y" if reading else "x"]


def exported(server, size, aggregator):
    return base64.b64decode(ask(server, size, aggregator, finalize=False))


@pytest.mark.parametrize("kind", [ds.HLL_4, ds.HLL_6, ds.HLL_8])
def test_hll_sketches_load_merge_and_come_back(server, kind):
    merge = {"type": "HLLSketchMerge", "lgK": 12, "tgtHllType": kind.name}
    sketches = {
        size: [filled(ds.hll_sketch(12, kind), values) for values in parts(size)] for size in SIZES
    }
    load(server, merge, sketches)
    for size in SIZES:
        expected = filled(ds.hll_union(12), sketches[size]).get_estimate()
        assert ask(server, size, merge) == pytest.approx(expected, rel=1e-9)
        ours = ds.hll_sketch.deserialize(exported(server, size, merge))
        assert ours.get_estimate() == pytest.approx(expected, rel=1e-9)
        alone = sketches[size][0]
        estimate = f"HLL_SKETCH_ESTIMATE(COMPLEX_DECODE_BASE64('HLLSketch', '{text(alone)}'))"
        assert server.sql(f"SELECT {estimate}") == [[pytest.approx(alone.get_estimate())]]


def test_theta_sketches_load_merge_intersect_and_come_back(server):
    merge = {"type": "thetaSketch", "size": 4096, "isInputThetaSketch": True}
    sketches = {
        size: [filled(ds.update_theta_sketch(12), values).compact() for values in parts(size)]
        for size in SIZES
    }
    load(server, merge, sketches)
    for size in SIZES:
        expected = filled(ds.theta_union(12), sketches[size]).get_result()
        assert ask(server, size, merge) == pytest.approx(expected.get_estimate())
        ours = ds.compact_theta_sketch.deserialize(exported(server, size, merge))
        assert (sorted(ours), ours.theta64) == (sorted(expected), expected.theta64)

        pair = sketches[size][:2]
        both = ", ".join(f"COMPLEX_DECODE_BASE64('thetaSketch', '{text(s)}')" for s in pair)
        results = {
            "INTERSECT": filled(ds.theta_intersection(), pair).get_result(),
            "NOT": ds.theta_a_not_b().compute(*pair),
        }
        for name, result in results.items():
            found = server.sql(f"SELECT THETA_SKETCH_ESTIMATE(THETA_SKETCH_{name}({both}))")
            assert found == [[pytest.approx(result.get_estimate())]]


@pytest.mark.parametrize(
    ("name", "library"),
    [
        ("quantilesDoublesSketch", ds.quantiles_doubles_sketch),
        ("KllDoublesSketch", ds.kll_doubles_sketch),
        ("KllFloatsSketch", ds.kll_floats_sketch),
    ],
)
def test_quantile_sketches_load_merge_and_come_back(server, name, library):
    merge, ranks = {"type": name, "k": 256}, [0.1, 0.5, 0.99]
    sketches = {
        size: [
            filled(library(256), map(float, random.sample(range(part, 3 * size, 3), size)))
            for part in range(3)
        ]
        for size in SIZES
    }
    load(server, merge, sketches)
    for size in SIZES:
        ours = library.deserialize(exported(server, size, merge))
        assert ours.n == ask(server, size, merge) == 3 * size
        if size:
            assert (ours.get_min_value(), ours.get_max_value()) == (0, 3 * size - 1)
            found = ask(server, size, merge, {"type": f"{name}ToQuantiles", "fractions": ranks})
            assert found == pytest.approx(ours.get_quantiles(ranks, inclusive=True), abs=size // 50)
            assert found == pytest.approx([3 * size * rank for rank in ranks], abs=1 + size // 15)


def test_sketches_built_here_hash_values_as_the_library_does(server):
    names, numbers = [f"üser {n}" for n in range(20_000)], range(-10_000, 10_000)
    pairs = zip(names, numbers, strict=True)
    rows = [{"ts": "2024-01-01", "size": "all", "s": s, "n": n} for s, n in pairs]
    server.load(rows, [], ["size", "s", {"type": "long", "name": "n"}])
    for column, values in [("s", names), ("n", numbers)]:
        [[cell]] = server.sql(f"SELECT DS_THETA({column}, 4096) FROM t")
        theta = base64.b64decode(json.loads(cell))
        build = {"type": "HLLSketchBuild", "stringEncoding": "utf8", "fieldName": column}
        hll = exported(server, "all", build)
        expected = filled(ds.theta_union(12), [filled(ds.update_theta_sketch(12), values)])
        assert sorted(ds.compact_theta_sketch.deserialize(theta)) == sorted(expected.get_result())
        # Merging ours into theirs adds nothing, and the reverse.
        theirs, ours = filled(ds.hll_sketch(12), values), ds.hll_sketch.deserialize(hll)
        unions = [[theirs, theirs], [theirs, ours], [ours, ours]]
        assert len({filled(ds.hll_union(12), pair).get_estimate() for pair in unions}) == 1
