"""Rows per second: pushes beside ClickHouse's durable inserts, and Kafka beside a batch load."""

import functools
import os
import statistics
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import pyarrow as pa

from yardstick import ingest
from yardstick.cache import log
from yardstick.engines.base import Batch, Engine
from yardstick.engines.druid import Druid
from yardstick.latency import describe
from yardstick.streaming.feeds import Send, Topic, bodies, pusher
from yardstick.tables import EVENTS, Dataset

WRITERS = (1, 4, 16)


def _send_all(writers: list[Send], batches: list[bytes]) -> float:
    """Seconds until the last acknowledgement. Each writer waits for its own."""
    waiting, started = iter(batches), time.perf_counter()
    with ThreadPoolExecutor(len(writers)) as pool:
        list(pool.map(lambda send: [send(batch) for batch in waiting], writers))
    return time.perf_counter() - started


def _push(server: Druid, batches: list[bytes], writers: int, table: str) -> float:
    return _send_all([pusher(server, table) for _ in range(writers)], batches)


def _insert(clickhouse: Any, batches: list[bytes], writers: int, table: str) -> float:
    return _send_all(clickhouse.inserters(table, EVENTS, writers), batches)


def _load(server: Druid, path: Path, rows: int, table: str) -> float:
    started = time.perf_counter()
    server.ingest(Batch(table, EVENTS, path, "json", rows))
    return time.perf_counter() - started


def _drain(server: Druid, topic: Topic, rows: int, table: str) -> float:
    started = time.perf_counter()
    with topic.supervised(server, table):
        server.await_rows(table, "COUNT(*)", rows)
        return time.perf_counter() - started


def _rate(
    engine: Engine, fill: Callable[[str], float], rows: int, expected: pa.Table, repeats: int
) -> dict[str, Any]:
    samples = []
    try:
        for _ in range(repeats):
            table = f"stream_{uuid.uuid4().hex[:8]}"
            os.sync()
            try:
                samples.append(fill(table))
                ingest.audit(engine, table, expected, rolled_up=False)
            finally:
                engine.drop(table)
    except Exception as error:
        return {"error": describe(error)}
    return {"samples_s": samples, "rows_per_s": rows / statistics.median(samples)}


def _compared(ours: dict[str, Any], other: dict[str, Any]) -> dict[str, Any]:
    both = "rows_per_s" in ours and "rows_per_s" in other
    ratio = ours["rows_per_s"] / other["rows_per_s"] if both else None
    return {"ogham": ours, "baseline": other, "ratio": ratio}


def measure(
    server: Druid, clickhouse: Engine | None, kafka: str | None, source: Dataset, repeats: int
) -> dict[str, Any]:
    """The baseline of a push is ClickHouse; that of Kafka is Ogham's own load of the file."""
    path, results = ingest.files(source)["json"], {}
    batches, expected = bodies(path), ingest.expected_audit(source, rolled_up=False)
    rows = sum(batch.count(b"\n") for batch in batches)

    def rate(engine: Engine, fill: Callable[..., float], *arguments: Any) -> dict[str, Any]:
        return _rate(engine, functools.partial(fill, engine, *arguments), rows, expected, repeats)

    for writers in WRITERS:
        log(f"stream: {writers} writers")
        inserts = rate(clickhouse, _insert, batches, writers) if clickhouse else {}
        results[f"push, {writers} writers"] = _compared(
            rate(server, _push, batches, writers), inserts
        )
    if kafka:
        log("stream: Kafka")
        with closing(Topic(kafka)) as topic:
            for batch in batches:
                topic.send(batch)
            topic.flush()
            results["kafka"] = _compared(
                rate(server, _drain, topic, rows), rate(server, _load, path, rows)
            )
    return results
