"""Generated queries, against DuckDB and against each other.

OGHAM_SEED picks the tables and queries, and OGHAM_QUERIES is how many of each kind to run.
"""

import json
import os
from collections import Counter
from datetime import datetime
from itertools import product

import duckdb
import pytest

from generator import SCHEMA, Generator, druid, duck, tables
from server import Server
from waiting import until

SEED = os.environ.get("OGHAM_SEED", "1")
QUERIES = int(os.environ.get("OGHAM_QUERIES", "20"))
TABLES = tables(SEED)
TASKS = "/druid/indexer/v1/task"
PARTITIONED = ["filters", "joins", "subqueries", "correlated_subqueries"]
KINDS = """expressions filters groups distinct_aggregates medians top_groups top_rows grouping_sets
    equality_joins other_joins subqueries correlated_subqueries set_operations windows qualify"""


def ingest(server, name, rows, granularity):
    dimensions = [{"name": column, "type": kind} for column, kind in SCHEMA.items()]
    schema = {
        "dataSource": name,
        "timestampSpec": {"column": "__time"},
        "dimensionsSpec": {"dimensions": dimensions},
        "granularitySpec": {"segmentGranularity": granularity, "rollup": False},
    }
    source = {"type": "inline", "data": "\n".join(map(json.dumps, rows))}
    io = {"type": "index_parallel", "inputSource": source, "inputFormat": {"type": "json"}}
    spec = {"type": "index_parallel", "spec": {"dataSchema": schema, "ioConfig": io}}
    task = server.call(TASKS, spec)["task"]
    until(lambda: server.call(f"{TASKS}/{task}/status")["status"]["status"], "SUCCESS")


def push(server, loading):
    for name, rows in TABLES.items():
        for start in range(0, len(rows), 15):
            server.call(f"/v1/post/{loading}_{name}", rows[start : start + 15])


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """One for all tests, since loading takes longer than asking."""
    server = Server(tmp_path_factory.mktemp("differential"))
    try:
        push(server, "merged")
        for name, rows in TABLES.items():
            ingest(server, f"one_{name}", rows, "year")
            ingest(server, f"many_{name}", rows, "hour")
        until(lambda: server.sql("SELECT SUM(is_realtime) FROM sys.segments"), [[0]])
        count = "SELECT COUNT(*) FROM sys.segments WHERE datasource = '{}_t'"
        assert server.sql(count.format("one")) == [[1]]
        assert server.sql(count.format("many")) >= [[40]]
        yield server
    finally:
        server.kill()


@pytest.fixture
def ways(server, request):
    """Each loading, with and without pushdown. Pushes soon merge, so each test makes its own."""
    fresh = "fresh_" + "".join(filter(str.isalnum, request.node.name))
    push(server, fresh)
    return list(product([fresh, "merged", "one", "many"], [True, False]))


@pytest.fixture(scope="module")
def oracle():
    types = {"long": "BIGINT", "double": "DOUBLE", "string": "VARCHAR"}
    columns = {"__time": "TIMESTAMP"} | {name: types[kind] for name, kind in SCHEMA.items()}
    with duckdb.connect(config={"threads": 1}) as connection:
        for name, rows in TABLES.items():
            query = f"CREATE TABLE {name} AS SELECT UNNEST(from_json(?, ?), recursive := true)"
            connection.execute(query, [json.dumps(rows), json.dumps([columns])])
        yield connection


def cell(value):
    if isinstance(value, datetime):
        return value.isoformat(timespec="milliseconds") + "Z"
    # Means and ranks are quotients, whose last bits may differ.
    return float(f"{value:.13g}") if isinstance(value, float) else value


def normal(rows):
    return [tuple(map(cell, row)) for row in rows]


def ask(server, query, loading, pushdown):
    """The rows, and what is needed to ask again."""
    sql = druid(query, loading)
    case = f"OGHAM_SEED={SEED}, pushdown {pushdown}\nOgham:  {sql}"
    body = {"query": sql, "resultFormat": "array", "context": {"pushdown": pushdown}}
    status, text = server.send("/druid/v2/sql", body)
    if status != 200:
        pytest.fail(f"{case}\n{status} {text}", pytrace=False)
    return normal(json.loads(text)), case


def compare(found, expected, case, ordered=False):
    extra, missing = Counter(found) - Counter(expected), Counter(expected) - Counter(found)
    if extra or missing:
        rows = f"Extra:   {list(extra.elements())[:5]}\nMissing: {list(missing.elements())[:5]}"
        pytest.fail(f"{case}\n{len(found)} rows for {len(expected)}\n{rows}", pytrace=False)
    if ordered and found != expected:
        pairs = [pair for pair in zip(found, expected, strict=True) if pair[0] != pair[1]]
        pytest.fail(f"{case}\nOut of order, as (found, expected): {pairs[:5]}", pytrace=False)


@pytest.mark.parametrize("kind", KINDS.split())
def test_answers_agree_with_duckdb(server, ways, oracle, kind):
    generator = Generator(f"{SEED} {kind}")
    for _ in range(QUERIES):
        query = getattr(generator, kind)()
        expected = normal(oracle.execute(duck(query)).fetchall())
        for way in ways:
            found, case = ask(server, query, *way)
            compare(found, expected, f"{case}\nDuckDB: {duck(query)}", ordered=" LIMIT " in query)


@pytest.mark.parametrize("kind", PARTITIONED)
def test_true_false_and_unknown_rows_add_up_to_the_whole(server, ways, kind):
    generator = Generator(f"{SEED} partition {kind}")
    for _ in range(QUERIES):
        query, test = generator.partition(kind)
        parts = [f"{query} WHERE {part}" for part in (test, f"NOT {test}", f"{test} IS NULL")]
        for way in ways:
            whole, _ = ask(server, query, *way)
            answers = [ask(server, part, *way) for part in parts]
            found = [row for rows, _ in answers for row in rows]
            compare(found, whole, "\n".join(case for _, case in answers))
