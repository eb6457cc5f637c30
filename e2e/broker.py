"""A one-process Kafka, with a listener for each way of signing in. Run this file to start one."""

import json
import os
import subprocess
import tempfile
import uuid
from pathlib import Path

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

from waiting import free_port, is_listening, until

USER, PASSWORD, STORE_PASSWORD = "reader", "open-sesame", "store-secret"
PROTOCOLS = {
    "PLAINTEXT": "PLAINTEXT",
    "SCRAM": "SASL_PLAINTEXT",
    "SECURE": "SASL_SSL",
    "MUTUAL": "SSL",
    "CONTROLLER": "PLAINTEXT",
}
LOGIN = "org.apache.kafka.common.security"


class Broker:
    def __init__(self, folder):
        self.folder = folder
        self.ports = {name: free_port() for name in PROTOCOLS}
        self._make_keys()
        (folder / "properties").write_text(
            "".join(f"{key}={value}\n" for key, value in self._properties().items())
        )
        scram = f"SCRAM-SHA-512=[name={USER},password={PASSWORD}]"
        formatting = ["format", "--standalone", "-t", "A" * 21 + "Q", "--add-scram", scram]
        assert self._java("kafka.tools.StorageTool", *formatting, "-c", "properties").wait() == 0
        self.start()
        self.admin = AdminClient(self.client_settings())

    def address(self, listener="PLAINTEXT"):
        return f"127.0.0.1:{self.ports[listener]}"

    def client_settings(self):
        return {"bootstrap.servers": self.address(), "log_level": 0}

    def start(self):
        self.process = self._java("kafka.Kafka", "properties")
        until(lambda: is_listening(self.ports["PLAINTEXT"]), seconds=180)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def topic(self, partitions=1, name=None):
        name = name or f"t{uuid.uuid4().hex[:8]}"
        self.admin.create_topics([NewTopic(name, partitions)])[name].result()
        until(lambda: self.partition_count(name), partitions)
        return name

    def partition_count(self, topic):
        return len(self.admin.list_topics(topic).topics[topic].partitions)

    def producer(self, settings=None):
        return Producer(self.client_settings() | {"enable.idempotence": True} | (settings or {}))

    def send(self, topic, values, **options):
        """Dictionaries go as JSON."""
        producer, errors = self.producer(), []
        for value in values:
            body = json.dumps(value) if isinstance(value, dict) else value
            producer.produce(topic, body, on_delivery=lambda e, _: errors.append(e), **options)
        assert producer.flush(60) == 0 and not any(errors)

    def _java(self, *arguments):
        command = ["java", "-Xmx1g", "-cp", f"{os.environ['KAFKA_LIBS']}/*", *arguments]
        with (self.folder / "log").open("a") as log:
            return subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)

    def _make_keys(self):
        """One key pair stands for the broker and the client, in both of Java's store formats."""

        def keytool(arguments):
            command = ["keytool", *arguments.split(), "-storepass", STORE_PASSWORD, "-noprompt"]
            subprocess.run(command, cwd=self.folder, check=True, capture_output=True)

        keytool("-genkeypair -keyalg RSA -dname CN=kafka -ext san=ip:127.0.0.1 -keystore key.p12")
        keytool("-exportcert -rfc -keystore key.p12 -file trust.pem")
        keytool("-importcert -file trust.pem -keystore trust.p12")
        keytool("-importcert -file trust.pem -keystore trust.jks -storetype JKS")
        keytool(
            f"-importkeystore -srckeystore key.p12 -srcstorepass {STORE_PASSWORD} "
            "-destkeystore key.jks -deststoretype JKS"
        )

    def _properties(self):
        return {
            "process.roles": "broker,controller",
            "node.id": 1,
            "log.dirs": "data",
            "listeners": ",".join(f"{name}://{self.address(name)}" for name in PROTOCOLS),
            "listener.security.protocol.map": ",".join(map(":".join, PROTOCOLS.items())),
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.bootstrap.servers": self.address("CONTROLLER"),
            "auto.create.topics.enable": "false",
            "broker.session.timeout.ms": 3000,
            "broker.heartbeat.interval.ms": 500,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "ssl.keystore.location": "key.p12",
            "ssl.keystore.password": STORE_PASSWORD,
            "ssl.truststore.location": "trust.jks",
            "ssl.truststore.password": STORE_PASSWORD,
            "listener.name.mutual.ssl.client.auth": "required",
            "listener.name.scram.sasl.enabled.mechanisms": "SCRAM-SHA-512",
            "listener.name.scram.scram-sha-512.sasl.jaas.config": (
                f"{LOGIN}.scram.ScramLoginModule required;"
            ),
            "listener.name.secure.sasl.enabled.mechanisms": "PLAIN",
            "listener.name.secure.plain.sasl.jaas.config": (
                f'{LOGIN}.plain.PlainLoginModule required user_{USER}="{PASSWORD}";'
            ),
        }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        broker = Broker(Path(scratch))
        print(f"Kafka is listening on {broker.address()}", flush=True)
        try:
            broker.process.wait()
        finally:
            broker.kill()
