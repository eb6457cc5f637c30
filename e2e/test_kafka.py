"""Kafka supervisors, against a real broker."""

import json
import time

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import NewPartitions

from server import SUPERVISORS, events, kafka
from waiting import until

HOUR_MS = 3_600_000


def test_earliest_reads_what_was_there_and_resumes_after_a_restart(broker, server):
    topic = broker.topic(2)
    broker.send(topic, events(range(5)), partition=0)
    server.supervise(kafka(broker, topic))
    server.await_numbers(range(5))
    server.kill()
    broker.send(topic, events(range(5, 8), added="x"), partition=1)
    server.start()
    server.await_numbers(range(8))
    assert server.sql("SELECT added, COUNT(*) FROM t GROUP BY 1") == [[None, 5], ["x", 3]]
    until(lambda: server.status()["latestOffsets"], {"0": 5, "1": 3})
    assert server.status()["aggregateLag"] == 0
    assert server.call(f"{SUPERVISORS}/t/health") == {"healthy": True}
    columns = "supervisor_id, state, healthy, type, source, suspended"
    listed = server.sql(f"SELECT {columns} FROM sys.supervisors")
    assert listed == [["t", "RUNNING", 1, "kafka", topic, 0]]


def test_latest_skips_the_past_but_nothing_sent_while_down(broker, server):
    topic = broker.topic()
    broker.send(topic, events(range(3)))
    server.supervise(kafka(broker, topic, useEarliestOffset=False))
    server.await_state("RUNNING")
    server.kill()
    broker.send(topic, events(range(3, 6)))
    server.start()
    server.await_numbers(range(3, 6))


def test_new_partitions_and_topics_are_read_from_their_start(broker, server):
    first = broker.topic()
    server.supervise(kafka(broker, None, topicPattern=f"{first}.*", useEarliestOffset=False))
    server.await_state("RUNNING")
    broker.admin.create_partitions([NewPartitions(first, 2)])[first].result()
    until(lambda: broker.partition_count(first), 2)
    broker.send(broker.topic(name=f"other-{first}"), events([9]))
    broker.send(first, events([0, 1]), partition=1)
    broker.send(broker.topic(name=f"{first}-more"), events([2]))
    server.await_numbers(range(3))
    offsets = {f"{first}:0": 0, f"{first}:1": 2, f"{first}-more:0": 1}
    until(lambda: server.status()["currentOffsets"], offsets)


def test_only_committed_transactions_are_read(broker, server):
    topic = broker.topic()
    server.supervise(kafka(broker, topic))
    producer = broker.producer({"transactional.id": topic})
    producer.init_transactions(60)
    for numbers, commits in [([0, 1], True), ([100], False), ([2], True), ([101], False)]:
        producer.begin_transaction()
        for event in events(numbers):
            producer.produce(topic, json.dumps(event))
        producer.flush()
        server.restart()
        (producer.commit_transaction if commits else producer.abort_transaction)(60)
    server.await_numbers(range(3))
    until(lambda: server.status()["currentOffsets"], {"0": 9})


def test_suspend_update_reset_and_terminate(broker, server):
    topic = broker.topic()
    broker.send(topic, events(range(2)))
    server.supervise(kafka(broker, topic))
    server.await_numbers(range(2))

    server.change("suspend")
    broker.send(topic, events(range(2, 6), hidden="x"))
    server.restart()
    server.await_state("SUSPENDED")
    offsets = {"type": "end", "stream": topic, "partitionOffsetMap": {"0": 4}}
    server.change("resetOffsets", {"type": "kafka", "partitions": offsets})
    only_n = {"dimensionsSpec": {"dimensions": [{"name": "n", "type": "long"}]}}
    server.supervise(kafka(broker, topic, schema=only_n))
    server.await_numbers([0, 1, 4, 5])
    assert "not found" in server.sql("SELECT hidden FROM t")

    server.change("reset")
    server.await_numbers([0, 0, 1, 1, 2, 3, 4, 4, 5, 5])
    server.change("terminate")
    assert server.call(SUPERVISORS) == []
    assert len(server.call(f"{SUPERVISORS}/t/history")) == 4
    assert len(server.call(f"{SUPERVISORS}/t/history?count=2")) == 2
    broker.send(topic, events([6]))
    server.supervise(kafka(broker, topic))
    server.await_numbers([0, 0, 1, 1, 2, 3, 4, 4, 5, 5, 6])


@pytest.mark.parametrize("resets", [False, True])
def test_deleted_offsets_stop_the_supervisor_unless_it_may_reset(broker, server, resets):
    topic = broker.topic()
    broker.send(topic, events(range(2)))
    server.supervise(kafka(broker, topic, {"resetOffsetAutomatically": resets}))
    server.await_numbers(range(2))
    server.kill()
    broker.send(topic, events(range(2, 7)))
    for deletion in broker.admin.delete_records([TopicPartition(topic, 0, 5)]).values():
        deletion.result()
    server.start()
    message = server.await_state("RUNNING" if resets else "UNHEALTHY_SUPERVISOR")
    assert "no longer has offset 2 of partition 0" in message
    if not resets:
        assert server.send(f"{SUPERVISORS}/t/health")[0] == 503
        server.await_numbers(range(2))
        server.change("reset")
    server.await_numbers([0, 1, 5, 6])


def test_a_topic_that_does_not_exist_yet_is_waited_for(broker, server):
    server.supervise(kafka(broker, "made-later"))
    assert "[made-later]" in server.await_state("UNABLE_TO_CONNECT_TO_STREAM")
    broker.send(broker.topic(name="made-later"), events([0]))
    server.await_numbers([0])


def test_late_and_early_rows_are_left_out_and_counted(broker, server):
    topic, now = broker.topic(), int(time.time() * 1000)
    hours = [-3, -1, 0, 2, 4]
    broker.send(topic, [{"ts": now + hour * HOUR_MS, "n": hour} for hour in hours])
    periods = {"lateMessageRejectionPeriod": "PT2H", "earlyMessageRejectionPeriod": "PT2H"}
    server.supervise(kafka(broker, topic, **periods))
    server.await_numbers([-1, 0, 2])
    (stats,) = server.call(f"{SUPERVISORS}/t/stats")["0"].values()
    assert stats["totals"]["buildSegments"]["thrownAway"] == 2


def test_bad_messages_are_kept_with_their_offsets(broker, server):
    topic = broker.topic()
    bad = [b"{oops", json.dumps({"ts": "someday", "n": 9}), b"\xff\x00"]
    broker.send(topic, [*events([0]), *bad, None, *events([1])])
    server.supervise(kafka(broker, topic))
    server.await_numbers([0, 1])
    server.restart()
    rows = server.sql('SELECT "offset", message, reason FROM sys.rejected_rows ORDER BY 1')
    assert [row[:2] for row in rows] == [["1", "{oops"], ["2", bad[1]], ["3", "/wA="]]
    assert "someday" in rows[1][2]
    assert server.status()["ledger"]["rejected"] == 3


def test_a_bad_message_stops_the_stream_if_the_spec_says_so(broker, server):
    topic = broker.topic()
    broker.send(topic, [*events([0]), b"{oops", *events([1])])
    server.supervise(kafka(broker, topic, {"maxParseExceptions": 0}))
    assert "partition 0, offset 1" in server.await_state("UNHEALTHY_SUPERVISOR")
    server.await_numbers([0])
    server.supervise(kafka(broker, topic))
    server.await_numbers([0, 1])


def test_rows_roll_up_across_messages(broker, server):
    topic = broker.topic()
    schema = {
        "dimensionsSpec": {"dimensions": ["page"]},
        "metricsSpec": [{"type": "longSum", "name": "total", "fieldName": "n"}],
        "granularitySpec": {"queryGranularity": "hour"},
    }
    server.supervise(kafka(broker, topic, schema=schema))
    for start in range(0, 40, 10):
        broker.send(topic, events(range(start, start + 10), page="/"))
    until(lambda: server.sql("SELECT page, total FROM t"), [["/", 380], ["/", 400]])
