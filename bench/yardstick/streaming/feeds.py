"""The two ways in which a server takes a stream: HTTP pushes, and a Kafka topic."""

import itertools
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

from yardstick.engines.base import Batch
from yardstick.engines.druid import Druid
from yardstick.engines.druid_task import data_schema
from yardstick.engines.http import Connection, HttpError, encode
from yardstick.limits import THREADS
from yardstick.tables import EVENTS

BATCH_ROWS = 1000
SUPERVISORS = "/druid/indexer/v1/supervisor"

# Sends some JSON lines.
Send = Callable[[bytes], None]


def bodies(path: Path, rows: int = BATCH_ROWS) -> list[bytes]:
    """A file of JSON lines, cut into batches."""
    with path.open("rb") as lines:
        return list(iter(lambda: b"".join(itertools.islice(lines, rows)), b""))


@contextmanager
def new_table(server: Druid) -> Iterator[str]:
    """The name of a table, which is dropped afterwards."""
    table = f"stream_{uuid.uuid4().hex[:8]}"
    try:
        yield table
    finally:
        server.drop(table)


def pusher(server: Druid, table: str) -> Send:
    """Pushes on one connection. Each returns once it is durable and visible."""
    connection = Connection(server.url)

    def push(body: bytes) -> None:
        while True:
            try:
                connection(encode(server.url, "POST", f"/v1/post/{table}", body))
                return
            except HttpError as error:
                if not str(error).startswith("429"):
                    raise
                time.sleep(0.05)

    return push


class Topic:
    """A new topic, with a producer."""

    def __init__(self, address: str) -> None:
        self._address, self._name = address, f"bench-{uuid.uuid4().hex[:8]}"
        self._admin = AdminClient({"bootstrap.servers": address})
        topic = NewTopic(self._name, THREADS, config={"retention.bytes": str(2 << 30)})
        self._admin.create_topics([topic])[self._name].result()
        self._producer = Producer(
            {
                "bootstrap.servers": address,
                "enable.idempotence": True,
                "queue.buffering.max.messages": 0,
                "delivery.report.only.error": True,
            }
        )

    def send(self, body: bytes) -> None:
        """One message for each line."""
        produce, name = self._producer.produce, self._name
        for line in body.splitlines():
            produce(name, line)
        self._producer.poll(0)

    def flush(self) -> None:
        self._producer.flush()

    def close(self) -> None:
        self._producer.purge()
        self._admin.delete_topics([self._name])[self._name].result()

    @contextmanager
    def supervised(self, server: Druid, table: str) -> Iterator[None]:
        """Reads the topic from its start, with the batch load's schema."""
        schema = data_schema(Batch(table, EVENTS, Path(), "json", 0))
        del schema["granularitySpec"]["intervals"]
        schema["timestampSpec"]["format"] = "auto"
        io_config: dict[str, Any] = {
            "topic": self._name,
            "useEarliestOffset": True,
            "inputFormat": {"type": "json"},
            "consumerProperties": {"bootstrap.servers": self._address},
        }
        spec = {"type": "kafka", "spec": {"dataSchema": schema, "ioConfig": io_config}}
        control = Connection(server.url)
        control(encode(server.url, "POST", SUPERVISORS, spec))
        try:
            yield
        finally:
            control(encode(server.url, "POST", f"{SUPERVISORS}/{table}/terminate"))
