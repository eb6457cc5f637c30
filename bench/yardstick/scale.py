"""How time and memory grow with the rows, with the segments, and past the memory limit."""

import functools
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from yardstick.answers import check
from yardstick.cache import log
from yardstick.engines.base import Batch
from yardstick.engines.druid import Druid
from yardstick.engines.process import serving
from yardstick.latency import describe
from yardstick.limits import PEER_MEMORY_MIB, bounded_duckdb
from yardstick.queries import Query
from yardstick.tables import NARROW

SMALLEST_LIMIT_MIB = 64  # that the server accepts
FINE_GRANULARITY = "PT4M"  # 10,800 segments in 30 days
DELETERS = 32  # deleting a file may wait for the disk, and there are thousands
TOP = "SELECT {}, SUM(bytes_sent) AS traffic FROM narrow GROUP BY 1 ORDER BY 2 DESC LIMIT 10"
TOTALS = "COUNT(*), SUM(bytes_sent), SUM(cost) FROM narrow"
QUERIES = (
    Query("totals", f"SELECT {TOTALS} WHERE region = 'region-7'"),
    Query("by_region", f"SELECT region, {TOTALS} GROUP BY 1 ORDER BY 1"),
    Query("top_users", TOP.format("user_id"), ranked_by=2),
    Query("top_sessions", TOP.format("session_id"), ranked_by=2),
    Query("distinct", "SELECT COUNT(DISTINCT session_id) FROM narrow"),
)


@dataclass(frozen=True)
class Size:
    """The cases on one generated table. Each load and each set of queries has a new server."""

    binary: Path
    parquet: Path
    rows: int
    reference: Callable[[str], pa.Table]
    repeats: int

    def case(self, granularity: str, limit_mib: int | None = None) -> dict[str, Any]:
        """Load and query the table. A limit applies to an earlier case's load."""
        folder = self.parquet.with_name(granularity)
        record: dict[str, Any] = {"rows": self.rows, "limit_mib": limit_mib}
        try:
            if not limit_mib:
                record |= self._load(folder, granularity)
            started = time.perf_counter()
            with serving(self.binary, folder, self.parquet, limit_mib) as (server, peak):
                record["start_s"] = time.perf_counter() - started
                segments = "SELECT COUNT(*) FROM sys.segments WHERE is_active = 1"
                record["segments"] = server.asker()(segments)[0][0]
                record["bytes"] = server.stored_bytes(NARROW.name)
                record["queries"] = {q.name: self._time(server, q.filled({})) for q in QUERIES}
                record["query_peak_mib"] = peak.mib
        except Exception as error:
            record["error"] = describe(error)
        return record

    def _load(self, folder: Path, granularity: str) -> dict[str, Any]:
        table = replace(NARROW, segment_granularity=granularity)
        with serving(self.binary, folder, self.parquet) as (server, peak):
            os.sync()  # so that the load does not pay for writing its input out
            started = time.perf_counter()
            server.ingest(Batch(table.name, table, self.parquet, "parquet", self.rows))
            return {"load_s": time.perf_counter() - started, "load_peak_mib": peak.mib}

    def _time(self, server: Druid, query: Query) -> dict[str, Any]:
        request, samples, replies = server.prepare(query), [], []
        try:
            expected, client = self.reference(query.duckdb), server.connect()
            for _ in range(self.repeats + 1):
                started = time.perf_counter()
                replies.append(client(request))
                samples.append((time.perf_counter() - started) * 1000)
            for reply in replies:
                check(query, server.decode(query, reply), expected, self.reference)
        except Exception as error:
            return {"error": describe(error)}
        first, *rest = samples
        return {"median_ms": statistics.median(rest), "first_ms": first, "samples_ms": rest}


@contextmanager
def _generated(binary: Path, rows: int, seed: int, work: Path, repeats: int) -> Iterator[Size]:
    """The rows and the servers' data are deleted on leaving."""
    with tempfile.TemporaryDirectory(prefix="scale-", dir=work) as folder:
        parquet = Path(folder, "parquet")
        log(f"scale: making {rows:,} rows")
        NARROW.generate(parquet, rows, seed)
        with bounded_duckdb(parquet.with_name("spill"), PEER_MEMORY_MIB) as db:
            db.execute(f"CREATE VIEW {NARROW.name} AS FROM '{parquet}/*.parquet'")
            reference = functools.cache(lambda sql: db.sql(sql).to_arrow_table())
            yield Size(binary, parquet, rows, reference, repeats)
        with ThreadPoolExecutor(DELETERS) as pool:
            list(pool.map(Path.unlink, filter(Path.is_file, list(Path(folder).rglob("*")))))


def measure(binary: Path, sizes: list[int], seed: int, work: Path, repeats: int) -> dict[str, Any]:
    """Every size, then the middle one in many segments, and one under a small memory limit."""
    sizes, daily = sorted(set(sizes)), NARROW.segment_granularity
    middle = sizes[(len(sizes) - 1) // 2]
    plain, variants = {}, {}
    for rows in sizes:
        with _generated(binary, rows, seed, work, repeats) as size:
            log(f"scale: {rows:,} rows")
            plain[str(rows)] = size.case(daily)
            stored_mib = plain[str(rows)].get("bytes", 0) >> 20
            if rows == middle:
                log("scale: many segments")
                variants["many segments"] = size.case(FINE_GRANULARITY)
            suits = rows == sizes[-1] or (rows == middle and stored_mib > SMALLEST_LIMIT_MIB)
            if suits and "little memory" not in variants:
                log("scale: little memory")
                limit_mib = max(SMALLEST_LIMIT_MIB, stored_mib // 2)
                if limit_mib >= stored_mib:
                    log(f"scale: no table is larger than the smallest limit, {limit_mib} MiB")
                variants["little memory"] = size.case(daily, limit_mib)
    return plain | variants
