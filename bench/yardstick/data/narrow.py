"""A narrow table that is quick to make at any size: 30 days of visits, in order of time."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from yardstick.limits import THREADS, bounded_duckdb

START_MS = 1_767_225_600_000  # 2026-01-01
SPAN_MS = 30 * 86_400_000
REGIONS = 200
MOST_USERS = 1_000_000
ROWS_PER_KEY = 10  # of a session, and of a user until there are `MOST_USERS`
SESSION_SPREAD = 10_000  # a session's rows lie among this many neighbours


def generate(folder: Path, rows: int, seed: int) -> None:
    """Write a Parquet file on each core, since DuckDB reads a `range` on one thread."""
    users = max(1, min(rows // ROWS_PER_KEY, MOST_USERS))
    regions = [f"region-{number}" for number in range(REGIONS)]
    columns = f"""
        epoch_ms({START_MS} + i * {SPAN_MS} // {rows})::TIMESTAMP_MS AS __time,
        (({regions})::ENUM{tuple(regions)}[])[1 + a % {REGIONS}] AS region,
        'user-' || (a >> 16) % {users} AS user_id,
        (hash((i + b % {SESSION_SPREAD}) // {ROWS_PER_KEY}) >> 24)::BIGINT AS session_id,
        (b >> 16) % 1000000 AS bytes_sent,
        (b >> 40) % 10000 / 100 AS cost"""
    draws = f"i, (hash(i + ({seed}::BIGINT << 40)) >> 1)::BIGINT AS a, (hash(a) >> 1)::BIGINT AS b"
    folder.mkdir()
    with bounded_duckdb(folder.with_name("spill")) as db, ThreadPoolExecutor(THREADS) as pool:

        def write(part: int) -> None:
            numbers = f"range({rows * part // THREADS}, {rows * (part + 1) // THREADS}) AS t(i)"
            select = f"SELECT {columns} FROM (SELECT {draws} FROM {numbers})"
            db.cursor().execute(f"COPY ({select}) TO '{folder}/{part}.parquet'")

        list(pool.map(write, range(THREADS)))
