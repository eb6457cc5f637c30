"""`kill -9` at random moments, while events keep coming: each is there exactly once."""

import itertools
import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException

from server import events, kafka
from waiting import until

KILLS = 100
AUDIT = "SELECT COUNT(*), COUNT(DISTINCT n), MIN(n), MAX(n) FROM t"


def kill_repeatedly(server, senders, after_kill=lambda _: None):
    """Each sender is called again and again until the last kill."""
    done, moments = threading.Event(), random.Random(1)

    def repeat(send):
        while not done.is_set():
            send()

    with ThreadPoolExecutor(len(senders)) as pool:
        sending = [pool.submit(repeat, send) for send in senders]
        try:
            for kill in range(KILLS):
                # Now and then the server lives long enough to merge.
                time.sleep(moments.uniform(0, 1.5 if kill % 5 == 0 else 0.3))
                server.restart()
                after_kill(kill)
        finally:
            done.set()
        for sender in sending:
            sender.result()


def test_pushes(server):
    batches, size = itertools.count(), 20
    unkeyed_acknowledged = []

    def push_with_retries():
        batch = next(batches)
        rows, key = events(range(batch * size, (batch + 1) * size)), {"Idempotency-Key": str(batch)}

        def attempt():
            try:
                return server.send("/v1/post/t?timeColumn=ts", rows, key)[0]
            except (OSError, HTTPException):
                return None

        until(attempt, 200)

    def push_once(numbers=itertools.count()):  # noqa: B008
        n = next(numbers)
        try:
            if server.send("/v1/post/unkeyed?timeColumn=ts", events([n]))[0] == 200:
                unkeyed_acknowledged.append(n)
        except (OSError, HTTPException):
            time.sleep(0.01)

    kill_repeatedly(server, [push_with_retries] * 3 + [push_once])
    total = next(batches) * size
    assert total > 100 * KILLS
    assert server.sql(AUDIT) == [[total, total, 0, total - 1]]
    stored = [n for (n,) in server.sql("SELECT n FROM unkeyed")]
    assert len(stored) == len(set(stored)) and set(stored) >= set(unkeyed_acknowledged)
    print(f"{total} events with keys, and {len(unkeyed_acknowledged)} without")


def test_kafka(broker, server):
    topic, numbers, errors = broker.topic(3), itertools.count(), []
    producer, counts = broker.producer({"queue.buffering.max.messages": 0}), set()
    server.supervise(kafka(broker, topic))

    def produce():
        for event in events(itertools.islice(numbers, 50)):
            producer.produce(topic, json.dumps(event), on_delivery=lambda e, _: errors.append(e))
        producer.poll(0)
        time.sleep(0.005)

    def after_kill(kill):
        counts.add(str(server.sql("SELECT COUNT(*) FROM t")))
        if kill % 30 == 20:
            broker.kill()
            broker.start()

    kill_repeatedly(server, [produce], after_kill)
    assert producer.flush(120) == 0 and not any(errors)
    total = next(numbers)
    until(lambda: server.sql(AUDIT), [[total, total, 0, total - 1]])
    assert server.status()["ledger"]["read"] == total
    assert len(counts) > KILLS / 5, "most kills must meet a supervisor at work"
    print(f"{total} events; {len(counts)} kills came after new commits")
