"""Message formats, written by the libraries that producers use."""

import base64
import io
import json
from datetime import UTC, datetime
from decimal import Decimal

import fastavro
import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, timestamp_pb2

from registry import Registry
from server import events, kafka
from waiting import until

TIME, TIME_TEXT = datetime(2024, 3, 1, 10, tzinfo=UTC), "2024-03-01T10:00:00.000Z"
KIND = {"type": "enum", "name": "Kind", "symbols": ["VIEW", "CLICK"]}
PRICE = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
PROTO = """syntax = "proto3";
import "google/protobuf/timestamp.proto";
message Other {}
message Event { google.protobuf.Timestamp ts = 1; int64 n = 2; repeated string page_tags = 3; }"""


@pytest.fixture
def registry():
    with Registry() as registry:
        yield registry
        registry.shutdown()


def record(**types):
    types = {"ts": {"type": "long", "logicalType": "timestamp-micros"}, "n": "int"} | types
    fields = [{"name": name, "type": type_} for name, type_ in types.items()]
    return {"type": "record", "name": "Event", "fields": fields}


def assert_rows(broker, server, input_format, messages, columns, rows, **options):
    topic = broker.topic()
    broker.send(topic, messages, **options)
    server.supervise(kafka(broker, topic, inputFormat=input_format))
    until(lambda: server.sql(f"SELECT {columns} FROM t"), rows)


def test_csv(broker, server):
    input_format = {"type": "csv", "columns": ["ts", "page"]}
    messages = ['2024-03-01,"a,b"', "2024-03-02,c\n2024-03-03,d\n"]
    assert_rows(broker, server, input_format, messages, "page", [["a,b"], ["c"], ["d"]])


def test_key_headers_and_timestamp(broker, server):
    input_format = {
        "type": "kafka",
        "valueFormat": {"type": "json"},
        "headerFormat": {"type": "string"},
        "keyFormat": {"type": "tsv", "findColumnsFromHeader": False, "columns": ["x"]},
    }
    columns = '"kafka.key", "kafka.header.zone", "kafka.timestamp", n'
    envelope = {"key": "k1", "headers": {"zone": "eu"}, "timestamp": 1_700_000_000_123}
    rows = [["k1", "eu", 1_700_000_000_123, 0]]
    assert_rows(broker, server, input_format, events([0]), columns, rows, **envelope)


def test_avro_with_an_inline_schema(broker, server):
    place = {"type": "record", "name": "Place", "fields": [{"name": "kind", "type": "Kind"}]}
    tags = {"type": "array", "items": "string"}
    schema = record(kind=KIND, price=["null", PRICE], tags=tags, start=place, end="Place")
    row = {"ts": TIME, "n": 1, "kind": "CLICK", "price": Decimal("-12.34"), "tags": ["a", "b"]}
    row |= {"start": {"kind": "VIEW"}, "end": {"kind": "CLICK"}}
    message = io.BytesIO()
    fastavro.schemaless_writer(message, schema, row)
    decoder = {"type": "schema_inline", "schema": schema}
    input_format = {"type": "avro_stream", "avroBytesDecoder": decoder}
    messages = [message.getvalue()[:-2], message.getvalue()]
    rows = [[TIME_TEXT, 1, "CLICK", -12.34, '["a","b"]', '{"kind":"CLICK"}']]
    assert_rows(broker, server, input_format, messages, '__time, n, kind, price, tags, "end"', rows)
    assert server.sql('SELECT "offset" FROM sys.rejected_rows') == [["0"]]


def test_avro_schemas_evolve_and_wait_for_the_registry(broker, server, registry):
    topic, client = broker.topic(), SchemaRegistryClient({"url": registry.url})
    kind = SchemaReference("Kind", "kind", client.register_schema("kind", Schema(json.dumps(KIND))))
    schemas = [
        Schema(json.dumps(record())),
        Schema(json.dumps(record(kind="Kind")), "AVRO", [kind]),
    ]
    context = SerializationContext(topic, MessageField.VALUE)
    settings = {"subject.name.strategy.type": "TOPIC"}
    for n, schema in enumerate(schemas):
        serialize = AvroSerializer(client, schema, conf=settings)
        broker.send(topic, [serialize({"ts": TIME, "n": n, "kind": "VIEW"}, context)])
    broker.send(topic, [b"\0\0\0\0\x63\0"])

    registry.is_down = True
    decoder = {"type": "schema_registry", "url": registry.url}
    input_format = {"type": "avro_stream", "avroBytesDecoder": decoder}
    server.supervise(kafka(broker, topic, inputFormat=input_format))
    assert "schema registry" in server.await_state("LOST_CONTACT_WITH_STREAM")
    registry.is_down = False
    until(lambda: server.sql("SELECT n, kind FROM t ORDER BY n"), [[0, None], [1, "VIEW"]])
    reason = "schema 99: the schema registry does not know it"
    until(lambda: server.sql("SELECT reason FROM sys.rejected_rows"), [[reason]])


def protobuf_event():
    """The descriptors of `PROTO`, and one message."""
    files, field = descriptor_pb2.FileDescriptorSet(), descriptor_pb2.FieldDescriptorProto
    timestamp_pb2.DESCRIPTOR.CopyToProto(files.file.add())
    file = files.file.add(name="event.proto", syntax="proto3", dependency=[files.file[0].name])
    fields = file.message_type.add(name="Event").field
    fields.add(name="ts", number=1, type=field.TYPE_MESSAGE, type_name=".google.protobuf.Timestamp")
    fields.add(name="n", number=2, type=field.TYPE_INT64)
    fields.add(name="page_tags", number=3, type=field.TYPE_STRING, label=field.LABEL_REPEATED)
    event = message_factory.GetMessages(files.file, descriptor_pool.DescriptorPool())["Event"]
    message = event(ts={"seconds": int(TIME.timestamp())}, n=2**60 + 1, page_tags=["a"])
    return files.SerializeToString(), message.SerializeToString()


@pytest.mark.parametrize("source", ["inline", "file", "schema_registry"])
def test_protobuf(broker, server, registry, source):
    descriptors, message = protobuf_event()
    decoder = {"type": source, "protoMessageType": "Event"}
    if source == "inline":
        decoder["descriptorString"] = base64.b64encode(descriptors).decode()
    elif source == "file":
        (server.folder / "event.desc").write_bytes(descriptors)
        decoder["descriptor"] = (server.folder / "event.desc").as_uri()
    else:
        registry.schemas.append({"id": 1, "schemaType": "PROTOBUF", "schema": PROTO})
        # Schema 1, then a path of one index: the file's second message type.
        decoder, message = {"type": source, "url": registry.url}, b"\0\0\0\0\1\2\2" + message
    input_format = {"type": "protobuf", "protoBytesDecoder": decoder}
    rows = [[TIME_TEXT, 2**60 + 1, '["a"]']]
    assert_rows(broker, server, input_format, [message], "__time, n, pageTags", rows)
