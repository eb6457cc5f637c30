"""How light queries fare while heavy queries and batch loads take all that they can."""

import itertools
import multiprocessing
import random
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from yardstick.answers import check
from yardstick.cache import log
from yardstick.engines.base import Batch, Client
from yardstick.engines.druid import Druid
from yardstick.literals import Literals
from yardstick.queries import Query, Workload
from yardstick.streaming.feeds import new_table
from yardstick.tables import EVENTS

HOUR = {"between": EVENTS.interval.split("/"), "align": "second", "length": "1 hour"}
COUNT_HOUR = Query("count_hour", "SELECT COUNT(*) FROM events WHERE ${hour}")
LIGHT = ("series_minute", "latest_100")
LARGE_RESULTS = ("large_ordered_result", "export")
HEAVY_CLIENTS = 8
PAUSE_SECONDS = 0.01
RAMP_SECONDS = 1  # for the load to build up before the light client starts
IDLE_SHARE = 1 / 3  # of the time; the loaded phase needs more for as many samples
ROUNDS = 200  # of each mix, prepared beforehand; a client that finishes them starts over
CHECKED_ROUNDS = 3


def _rounds(workload: Workload, seed: int, reference: Client) -> list[list[Query]]:
    literals = Literals(workload, seed, lambda sql: reference(sql)[0].to_pylist())
    streams = [literals.instances(query) for query in workload.queries]
    return [[next(stream) for stream in streams] for _ in range(ROUNDS)]


def _probe(
    server: Druid, rounds: list[list[Query]], reference: Client, deadline: float
) -> dict[str, Any]:
    """Ask whole rounds, at least one, until the deadline. Then check the first answers."""
    client, replies = server.connect(), []
    samples: dict[str, list[float]] = {query.name: [] for query in rounds[0]}
    for number, queries in enumerate(itertools.cycle(rounds)):
        for query in queries:
            request = server.prepare(query)
            time.sleep(PAUSE_SECONDS)
            started = time.perf_counter()
            reply = client(request)
            samples[query.name].append((time.perf_counter() - started) * 1000)
            if number < CHECKED_ROUNDS:
                replies.append((query, reply))
        if time.monotonic() >= deadline:
            break
    for query, reply in replies:
        check(query, server.decode(query, reply), reference(query.duckdb), reference)
    return {
        name: {"p50_ms": np.median(ms), "p99_ms": np.percentile(ms, 99), "samples_ms": ms}
        for name, ms in samples.items()
    }


def _disturb(url: str, heavy: list[Query], batch: Batch, deadline: float) -> dict[str, int]:
    """Keep the server busy until the deadline, and let the work in flight finish."""
    server = Druid("ogham", url, batch.path.parent)

    def ask(seed: int) -> int:
        client, rng, count = server.connect(), random.Random(seed), 0
        while time.monotonic() < deadline:
            client(server.prepare(rng.choice(heavy)))
            count += 1
        return count

    with ThreadPoolExecutor(HEAVY_CLIENTS) as pool:
        asked, loads = pool.map(ask, range(HEAVY_CLIENTS)), 0
        while time.monotonic() < deadline:
            with new_table(server) as table:
                server.ingest(replace(batch, target=table))
            loads += 1
        return {"heavy_queries": sum(asked), "loads": loads}


def measure(
    server: Druid,
    events: Workload,
    adhoc: Workload,
    batch: Batch,
    reference: Client,
    *,
    seed: int,
    seconds: float,
) -> dict[str, Any]:
    """Time the light queries idle and then under load, in about `seconds` altogether.

    The batch is loaded again and again, each time with a new target.
    """
    chosen = [COUNT_HOUR, *(query for query in events.queries if query.name in LIGHT)]
    events = replace(events, params=events.params | {"hour": HOUR}, queries=chosen)
    adhoc = replace(adhoc, queries=[q for q in adhoc.queries if q.name not in LARGE_RESULTS])
    light = _rounds(events, seed, reference)
    heavy = [query for queries in _rounds(adhoc, seed, reference) for query in queries]
    # The load comes from another process, so that it never holds the light client's GIL.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other:
        other.submit(log, "interference: idle").result()  # it has started once this returns
        _probe(server, light[-1:], reference, 0)  # a warm-up
        idle = _probe(server, light, reference, time.monotonic() + seconds * IDLE_SHARE)
        log("interference: loaded")
        deadline = time.monotonic() + RAMP_SECONDS + seconds * (1 - IDLE_SHARE)
        background = other.submit(_disturb, server.url, heavy, batch, deadline)
        time.sleep(RAMP_SECONDS)
        loaded = _probe(server, light, reference, deadline)
    queries = {name: {"idle": idle[name], "loaded": loaded[name]} for name in idle}
    for name, record in queries.items():
        for cut in ("p50", "p99"):
            record[f"{cut}_slowdown"] = loaded[name][f"{cut}_ms"] / idle[name][f"{cut}_ms"]
    return {"queries": queries, **background.result()}
