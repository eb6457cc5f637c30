"""Queries over rows that were pushed one at a time, beside the same rows loaded as a batch."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from yardstick import ingest
from yardstick.cache import log
from yardstick.engines.base import Batch
from yardstick.engines.druid import Druid
from yardstick.streaming.feeds import bodies, new_table, pusher
from yardstick.streaming.freshness import dashboard
from yardstick.tables import EVENTS, Dataset

ROWS = 100_000
WRITERS = 8
REPETITIONS = 9


def _push_singly(server: Druid, table: str, path: Path) -> float:
    """Pushes a second."""
    waiting, started = iter(bodies(path, 1)), time.perf_counter()
    with ThreadPoolExecutor(WRITERS) as pool:
        writers = [pusher(server, table) for _ in range(WRITERS)]
        list(pool.map(lambda send: [send(row) for row in waiting], writers))
    return ROWS / (time.perf_counter() - started)


def _medians_ms(server: Druid, queries: list[str]) -> list[float]:
    """The queries take turns, so that none alone pays for what else the server is doing."""
    client, requests = server.connect(), [server.sql_request(sql) for sql in queries]
    samples: list[list[float]] = [[] for _ in queries]
    for _ in range(REPETITIONS):
        for request, own in zip(requests, samples, strict=True):
            started = time.perf_counter()
            client(request)
            own.append(time.perf_counter() - started)
    return [statistics.median(own) * 1000 for own in samples]


def measure(server: Druid, source: Dataset) -> dict[str, Any]:
    """The pushed table is queried at once, with no time for merging to finish."""
    path, ask = ingest.files(source)["json"], server.asker()
    with new_table(server) as pushed, new_table(server) as loaded:
        server.ingest(Batch(loaded, EVENTS, path, "json", ROWS))
        log(f"trickle: {ROWS} pushes")
        results: dict[str, Any] = {"pushes_per_s": _push_singly(server, pushed, path), "tables": {}}
        for name, table in (("pushed", pushed), ("loaded", loaded)):
            segments = ask(f"SELECT COUNT(*) FROM sys.segments WHERE datasource = '{table}'")
            times = _medians_ms(server, dashboard(table, 0))
            results["tables"][name] = {"segments": segments[0][0], "median_ms": times}
        ingest.audit(
            server, pushed, ingest.expected_audit(source, rolled_up=False), rolled_up=False
        )
    return results
