"""Kinesis supervisors, against moto."""

import json
import uuid

import boto3
import pytest
from moto.server import ThreadedMotoServer

from server import events, spec
from waiting import until


@pytest.fixture(scope="module")
def client():
    moto = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    moto.start()
    url = "http://{}:{}".format(*moto.get_host_and_port())
    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    yield boto3.client("kinesis", "us-east-1", endpoint_url=url, **keys)
    moto.stop()


class Stream:
    def __init__(self, client, shards):
        self.client, self.name = client, uuid.uuid4().hex
        client.create_stream(StreamName=self.name, ShardCount=shards)

    def send(self, numbers):
        records = [{"Data": json.dumps(e), "PartitionKey": str(e["n"])} for e in events(numbers)]
        assert self.client.put_records(StreamName=self.name, Records=records)["Records"]

    def supervisor(self, **io):
        return spec(
            "kinesis", {"stream": self.name, "endpoint": self.client.meta.endpoint_url} | io
        )


def shard(number):
    return f"shardId-{number:012}"


def test_splits_and_merges_lose_nothing(client, server):
    stream = Stream(client, 1)
    stream.send(range(10))
    server.supervise(stream.supervisor(useEarliestSequenceNumber=True))
    server.await_numbers(range(10))

    client.split_shard(
        StreamName=stream.name, ShardToSplit=shard(0), NewStartingHashKey=str(2**127)
    )
    stream.send(range(10, 30))
    server.await_numbers(range(30))

    server.kill()
    stream.send(range(30, 40))
    client.merge_shards(
        StreamName=stream.name, ShardToMerge=shard(1), AdjacentShardToMerge=shard(2)
    )
    stream.send(range(40, 50))
    server.start()
    server.await_numbers(range(50))
    until(lambda: list(server.status()["currentOffsets"].values()).count("EOS"), 3)
    assert server.status()["aggregateLagMillis"] == 0


def test_latest_skips_the_past_but_nothing_sent_while_down(client, server):
    stream = Stream(client, 2)
    stream.send(range(5))
    server.supervise(
        stream.supervisor(inputFormat={"type": "kinesis", "valueFormat": {"type": "json"}})
    )
    server.await_state("RUNNING")
    server.kill()
    stream.send(range(5, 10))
    server.start()
    server.await_numbers(range(5, 10))
    assert server.sql('SELECT "kinesis.partitionKey" FROM t WHERE n = 7') == [["7"]]


def test_a_missing_stream_is_named(client, server):
    server.supervise(spec("kinesis", {"stream": "absent", "endpoint": client.meta.endpoint_url}))
    assert "absent" in server.await_state("UNABLE_TO_CONNECT_TO_STREAM")
