"""The Ogham under test."""

import json
import os
import subprocess
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

from broker import PASSWORD
from waiting import free_port, until

SUPERVISORS = "/druid/indexer/v1/supervisor"
ENVIRONMENT = {
    "KAFKA_PASSWORD": PASSWORD,
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test",
    "AWS_EC2_METADATA_DISABLED": "true",
}


def events(numbers, **fields):
    return [{"ts": f"2024-03-0{1 + n % 2}T10:00:00Z", "n": n} | fields for n in numbers]


def spec(kind, io, tuning=None, schema=None):
    """A supervisor of the datasource `t`, which reads JSON unless `io` says otherwise."""
    data_schema = {
        "dataSource": "t",
        "timestampSpec": {"column": "ts", "format": "auto"},
        "dimensionsSpec": {"useSchemaDiscovery": True},
        "granularitySpec": {"segmentGranularity": "day", "rollup": False},
    }
    parts = {
        "dataSchema": data_schema | (schema or {}),
        "ioConfig": {"type": kind, "inputFormat": {"type": "json"}} | io,
        "tuningConfig": {"type": kind} | (tuning or {}),
    }
    return {"type": kind, "spec": parts}


def kafka(broker, topic, tuning=None, schema=None, **io):
    properties = {"bootstrap.servers": broker.address()}
    defaults = {"topic": topic, "useEarliestOffset": True, "consumerProperties": properties}
    return spec("kafka", defaults | io, tuning, schema)


class Server:
    def __init__(self, folder):
        self.folder, self.address = folder, f"127.0.0.1:{free_port()}"
        self._opener = build_opener(ProxyHandler({}))
        self.start()

    def start(self):
        command = [os.environ["OGHAM"], "serve", "--listen", self.address]
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                command, cwd=self.folder, env=ENVIRONMENT, stdout=subprocess.PIPE, stderr=log
            )
        assert b"http://" in self.process.stdout.readline()

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def restart(self):
        self.kill()
        self.start()

    def send(self, path, body=None, headers=None):
        """The status and the text of the reply. With a body this is a POST."""
        data = None if body is None else json.dumps(body).encode()
        headers = {"Content-Type": "application/json"} | (headers or {})
        try:
            reply = self._opener.open(Request(f"http://{self.address}{path}", data, headers))
        except HTTPError as refusal:
            reply = refusal
        with reply:
            return reply.status, reply.read().decode()

    def call(self, path, body=None):
        status, text = self.send(path, body)
        assert status == 200, text
        return json.loads(text)

    def sql(self, query):
        """The rows, or the error's text."""
        status, text = self.send("/druid/v2/sql", {"query": query, "resultFormat": "array"})
        return json.loads(text) if status == 200 else text

    def load(self, rows, metrics, dimensions):
        """Rolls rows up into the datasource `t`, in a segment for each day."""
        schema = {
            "dataSource": "t",
            "timestampSpec": {"column": "ts", "format": "auto"},
            "dimensionsSpec": {"dimensions": dimensions},
            "metricsSpec": metrics,
        }
        source = {"type": "inline", "data": "\n".join(map(json.dumps, rows))}
        io = {"inputSource": source, "inputFormat": {"type": "json"}}
        task = {"type": "index_parallel", "spec": {"dataSchema": schema, "ioConfig": io}}
        path = f"/druid/indexer/v1/task/{self.call('/druid/indexer/v1/task', task)['task']}/status"
        until(lambda: self.call(path)["status"]["status"] != "RUNNING")
        assert self.call(path)["status"]["errorMsg"] is None

    def supervise(self, supervisor):
        assert self.call(SUPERVISORS, supervisor) == {"id": "t"}

    def change(self, action, body=None):
        return self.call(f"{SUPERVISORS}/t/{action}", body or {})

    def status(self):
        return self.call(f"{SUPERVISORS}/t/status")["payload"]

    def await_state(self, state):
        """Returns the last error's message."""
        until(lambda: self.status()["detailedState"], state)
        return "".join(error["message"] for error in self.status()["recentErrors"][-1:])

    def await_numbers(self, numbers):
        """Wait until `t` holds each of these once, and nothing else."""
        until(lambda: self.sql("SELECT n FROM t ORDER BY n"), [[n] for n in numbers])
