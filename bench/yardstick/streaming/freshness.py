"""How soon an event shows in an answer, while a stream runs and dashboards watch it."""

import itertools
import random
import re
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from yardstick.cache import log
from yardstick.engines.druid import Druid
from yardstick.engines.http import HttpError
from yardstick.engines.process import anonymous_mib
from yardstick.latency import describe
from yardstick.streaming.feeds import BATCH_ROWS, Send, Topic, bodies, new_table, pusher

PUSH_WRITERS = 16
PROBE_PAUSE_SECONDS = 0.005
GRACE_SECONDS = 60
MEMORY_SAMPLES = 10
TIME_VALUE = re.compile(rb'(?<="__time":)"[^"]*"')
PANELS = (
    "SELECT COUNT(*), SUM(clicks), SUM(cost), MAX(latency_ms) FROM {rows}",
    "SELECT FLOOR(__time TO SECOND), COUNT(*), SUM(revenue) FROM {rows} GROUP BY 1",
    "SELECT country, COUNT(*) FROM {rows} GROUP BY 1 ORDER BY 2 DESC LIMIT 10",
    "SELECT device, SUM(cost) FROM {rows} AND country = 'DE' GROUP BY 1",
    "SELECT __time, country, url FROM {rows} AND event_type = 'purchase' ORDER BY 1 DESC LIMIT 20",
)


@dataclass(frozen=True)
class Load:
    """What the server is put under."""

    events_per_s: int
    clients: int
    refresh_s: float
    window_s: int
    seconds: int
    server_pid: int | None


def dashboard(table: str, since_ms: int) -> list[str]:
    """The panels' queries."""
    rows = f"{table} WHERE __time >= MILLIS_TO_TIMESTAMP({since_ms})"
    return [panel.format(rows=rows) for panel in PANELS]


def _sleep_until(moment: float) -> None:
    time.sleep(max(0.0, moment - time.time()))


def _percentiles(name: str, seconds: list[float]) -> dict[str, float]:
    cuts = statistics.quantiles(seconds, n=100, method="inclusive")
    return {f"{name}_p50_ms": cuts[49] * 1000, f"{name}_p99_ms": cuts[98] * 1000}


class Run:
    """A batch's rows carry the moment when it was due, so falling behind counts as delay."""

    def __init__(self, server: Druid, table: str, load: Load, templates: list[list[bytes]]) -> None:
        self._server, self._table, self._load, self._templates = server, table, load, templates
        self._start = time.time() + 2
        count = load.seconds * load.events_per_s // BATCH_ROWS
        period = BATCH_ROWS / load.events_per_s
        self._due_ms = [int((self._start + number * period) * 1000) for number in range(count)]
        self._unsent = iter(enumerate(self._due_ms))
        self._unseen = dict.fromkeys(self._due_ms)

    def play(self, writers: list[Send]) -> dict[str, Any]:
        """Returns when every batch has been seen."""
        with ThreadPoolExecutor(len(writers) + self._load.clients + 2) as pool:
            writing = [pool.submit(self._write, send) for send in writers]
            watching = [pool.submit(self._watch, seed) for seed in range(self._load.clients)]
            delays, memory = pool.submit(self._probe), pool.submit(self._memory_mib)
            for writer in writing:
                writer.result()
        latencies = [latency for client in watching for latency in client.result()]
        self._server.await_rows(self._table, "COUNT(*)", len(self._due_ms) * BATCH_ROWS)
        return {
            "qps": len(latencies) / self._load.seconds,
            "memory_mib": memory.result(),
            **_percentiles("visible", delays.result()),
            **_percentiles("query", latencies),
        }

    def _write(self, send: Send) -> None:
        for number, due_ms in self._unsent:
            body = str(due_ms).encode().join(self._templates[number % len(self._templates)])
            _sleep_until(due_ms / 1000)
            send(body)

    def _probe(self) -> list[float]:
        ask = self._server.asker()
        delays: list[float] = []
        deadline = self._start + self._load.seconds + GRACE_SECONDS
        while self._unseen:
            if time.time() > deadline:
                raise TimeoutError(f"{len(self._unseen)} batches were never seen whole")
            time.sleep(PROBE_PAUSE_SECONDS)
            oldest = next(iter(self._unseen))
            recent = f"{self._table} WHERE __time >= MILLIS_TO_TIMESTAMP({oldest})"
            try:
                rows = ask(f"SELECT TIMESTAMP_TO_MILLIS(__time), COUNT(*) FROM {recent} GROUP BY 1")
            except HttpError:
                if delays:  # before the first batch there is no table
                    raise
                continue
            for due_ms, count in rows:
                if count == BATCH_ROWS and self._unseen.pop(due_ms, True) is None:
                    delays.append(time.time() - due_ms / 1000)
        return delays

    def _watch(self, seed: int) -> list[float]:
        ask, rng, load, latencies = self._server.asker(), random.Random(seed), self._load, []
        due = self._start + 1 + rng.random() * load.refresh_s
        while (due := max(due, time.time())) < self._start + load.seconds:
            _sleep_until(due)
            ask(rng.choice(dashboard(self._table, int((due - load.window_s) * 1000))))
            latencies.append(time.time() - due)
            due += load.refresh_s
        return latencies

    def _memory_mib(self) -> list[int]:
        """The most that the server held in each tenth of the run, leaving out mapped files."""
        if not self._load.server_pid:
            return []
        peaks = [0] * MEMORY_SAMPLES
        for second in range(self._load.seconds):
            _sleep_until(self._start + second)
            held = anonymous_mib(self._load.server_pid)
            tenth = second * MEMORY_SAMPLES // self._load.seconds
            peaks[tenth] = max(peaks[tenth], held)
        return peaks


def measure(
    server: Druid, kafka: str | None, path: Path, load: Load, feeds: list[str]
) -> dict[str, Any]:
    """Play the load through each feed."""
    whole = itertools.takewhile(lambda body: body.count(b"\n") == BATCH_ROWS, bodies(path))
    templates = [TIME_VALUE.split(body) for body in whole]

    def push(table: str) -> dict[str, Any]:
        writers = [pusher(server, table) for _ in range(PUSH_WRITERS)]
        return Run(server, table, load, templates).play(writers)

    def produce(table: str) -> dict[str, Any]:
        with closing(Topic(str(kafka))) as topic, topic.supervised(server, table):
            return Run(server, table, load, templates).play([topic.send])

    plays: dict[str, Callable[[str], dict[str, Any]]] = {"push": push, "kafka": produce}
    results = {}
    for feed in feeds:
        log(f"freshness: {feed}")
        try:
            with new_table(server) as table:
                results[feed] = plays[feed](table)
        except Exception as error:
            results[feed] = {"error": describe(error)}
    return results
