"""Batch loads from a server that speaks S3's API."""

import gzip
import json

import boto3
import pytest
from moto.server import ThreadedMotoServer

from waiting import free_port


@pytest.fixture(scope="module")
def endpoint():
    port = free_port()
    store, url = ThreadedMotoServer("127.0.0.1", port, verbose=False), f"http://127.0.0.1:{port}"
    store.start()
    login = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    client = boto3.client("s3", endpoint_url=url, region_name="us-east-1", **login)
    client.create_bucket(Bucket="logs")
    # More than a listing gives on one page.
    for n in range(1010):
        body = gzip.compress(json.dumps({"n": n}).encode())
        client.put_object(Bucket="logs", Key=f"web/day {n:04}.json.gz", Body=body)
    for key, body in [("web/day.txt", b"not JSON"), ("web/other.json.gz", b'{"n": -1}')]:
        client.put_object(Bucket="logs", Key=key, Body=body)
    yield url
    store.stop()


def total(server, endpoint, **places):
    login = {"accessKeyId": "test", "secretAccessKey": {"type": "default", "password": "test"}}
    source = {"type": "s3", "endpointConfig": {"url": endpoint}, "properties": login} | places
    table = f"""TABLE(EXTERN('{json.dumps(source)}', '{{"type": "json"}}')) (n BIGINT)"""
    return server.sql(f"SELECT COUNT(*), SUM(n) FROM {table}")


def test_a_prefix_is_listed_whole_and_filtered_by_its_glob(server, endpoint):
    found = total(server, endpoint, prefixes=["s3://logs/web/da"], objectGlob="**/*.gz")
    assert found == [[1010, sum(range(1010))]]


def test_objects_are_read_by_name_and_a_missing_one_is_named(server, endpoint):
    objects = [{"bucket": "logs", "path": "web/day 0007.json.gz"}]
    assert total(server, endpoint, objects=objects) == [[1, 7]]
    assert "s3://logs/web/absent" in total(server, endpoint, uris=["s3://logs/web/absent"])
