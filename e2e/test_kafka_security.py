"""SASL and TLS from the Java client's properties."""

import pytest

from broker import LOGIN, PASSWORD, STORE_PASSWORD, USER
from server import SUPERVISORS, events, kafka


def store(broker, kind, name):
    return {
        f"ssl.{kind}.location": str(broker.folder / name),
        f"ssl.{kind}.password": STORE_PASSWORD,
    }


def plain_over_tls(broker, password=PASSWORD):
    login = f'{LOGIN}.plain.PlainLoginModule required username="{USER}" password="{password}";'
    return {
        "bootstrap.servers": broker.address("SECURE"),
        "security.protocol": "SASL_SSL",
        "sasl.mechanism": "PLAIN",
        "sasl.jaas.config": login,
    }


def assert_reads(broker, server, properties):
    topic = broker.topic()
    broker.send(topic, events([0]))
    server.supervise(kafka(broker, topic, consumerProperties=properties))
    server.await_numbers([0])

    # A spec that was read from the API, without its secrets, can be sent back.
    server.supervise(server.call(f"{SUPERVISORS}/t"))
    server.restart()
    broker.send(topic, events([1]))
    server.await_numbers([0, 1])
    views = ["/t", "/t/status", "/t/history", "/history", "?full"]
    shown = [server.call(SUPERVISORS + view) for view in views]
    shown += [server.sql("SELECT * FROM sys.supervisors"), (server.folder / "log").read_text()]
    assert PASSWORD not in str(shown) and STORE_PASSWORD not in str(shown)


@pytest.mark.parametrize("name", ["trust.jks", "trust.p12", "trust.pem"])
def test_plain_over_tls(broker, server, name):
    assert_reads(broker, server, plain_over_tls(broker) | store(broker, "truststore", name))


@pytest.mark.parametrize("extension", ["jks", "p12"])
def test_a_client_certificate(broker, server, extension):
    properties = {"bootstrap.servers": broker.address("MUTUAL"), "security.protocol": "SSL"}
    properties |= store(broker, "truststore", f"trust.{extension}")
    assert_reads(broker, server, properties | store(broker, "keystore", f"key.{extension}"))


def test_scram_with_the_password_in_the_environment(broker, server):
    provider = {"type": "environment", "variables": {"sasl.password": "KAFKA_PASSWORD"}}
    properties = {
        "bootstrap.servers": broker.address("SCRAM"),
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": "SCRAM-SHA-512",
        "sasl.username": USER,
        "druid.dynamic.config.provider": provider,
    }
    assert_reads(broker, server, properties)


def test_a_wrong_password_is_named(broker, server):
    properties = plain_over_tls(broker, "wrong") | store(broker, "truststore", "trust.jks")
    server.supervise(kafka(broker, "any", consumerProperties=properties))
    assert "Invalid username or password" in server.await_state("UNABLE_TO_CONNECT_TO_STREAM")


def test_an_untrusted_broker_is_refused(broker, server):
    server.supervise(kafka(broker, "any", consumerProperties=plain_over_tls(broker)))
    assert "certificate" in server.await_state("UNABLE_TO_CONNECT_TO_STREAM")
