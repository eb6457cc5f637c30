"""Lookups that follow PostgreSQL and Kafka."""

import tempfile
from pathlib import Path

import pytest

from postgres import PASSWORD, USER, Postgres
from waiting import until

LOOKUPS = "/druid/coordinator/v1/lookups"


@pytest.fixture
def postgres():
    with tempfile.TemporaryDirectory() as folder:
        postgres = Postgres(Path(folder))
        yield postgres
        postgres.stop()


def put(server, factory, version="1"):
    body = {"version": version, "lookupExtractorFactory": factory}
    status, text = server.send(f"{LOOKUPS}/config/__default/names", body)
    assert status == 202, text


def entries(server):
    return server.sql("SELECT k, v FROM lookup.names ORDER BY k")


def test_a_table_is_polled_and_its_password_is_never_shown(postgres, server):
    def factory(password):
        uri = f"jdbc:postgresql://127.0.0.1:{postgres.port}/postgres"
        namespace = {
            "type": "jdbc",
            "connectorConfig": {"connectURI": uri, "user": USER, "password": password},
            "table": "shops",
            "keyColumn": "id",
            "valueColumn": "name",
            "filter": "id < 9",
            "tsColumn": "changed",
            "pollPeriod": "PT0.2S",
        }
        return {"type": "cachedNamespace", "extractionNamespace": namespace}

    postgres.run(
        "CREATE TABLE shops (id int, name text, changed timestamp DEFAULT now());"
        "INSERT INTO shops VALUES (1, 'Café'), (2, NULL), (3, 'Kiosk'), (9, 'Closed')"
    )
    put(server, factory("wrong"))
    assert "password authentication failed" in entries(server)
    put(server, factory(PASSWORD), "2")
    assert entries(server) == [["1", "Café"], ["3", "Kiosk"]]
    postgres.run("DELETE FROM shops WHERE id = 3")
    until(lambda: entries(server), [["1", "Café"]])
    server.restart()
    postgres.run("UPDATE shops SET name = 'Bar', changed = now() WHERE id = 2")
    until(lambda: entries(server), [["1", "Café"], ["2", "Bar"]])
    for path in ["config/all", "nodeStatus"]:
        assert PASSWORD not in server.send(f"{LOOKUPS}/{path}")[1]


def test_a_topic_is_read_whole_and_followed(broker, server):
    topic = broker.topic(2)
    broker.send(topic, ["old", "one"], key="1")
    broker.send(topic, ["two"], key="2")
    properties = {"bootstrap.servers": broker.address()}
    put(server, {"type": "kafka", "kafkaTopic": topic, "kafkaProperties": properties})
    until(lambda: entries(server), [["1", "one"], ["2", "two"]])
    broker.send(topic, [None], key="1")
    broker.send(topic, ["three"], key="3")
    until(lambda: entries(server), [["2", "two"], ["3", "three"]])
    server.restart()
    until(lambda: entries(server), [["2", "two"], ["3", "three"]])
