"""Confluent's own serializer writes the messages, and a small web server has the schemas."""

import datetime as dt
import json
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import SerializationContext

from correlator.persistence.outages import Unavailable
from support.brokers import opened, read_rows, service
from support.live import line, live, notes, shop
from support.running import rows


def record(name, **fields):
    parts = [{"name": key, "type": kind} for key, kind in fields.items()]
    return json.dumps({"type": "record", "name": name, "fields": parts})


MONEY = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
STAMP = {"type": "long", "logicalType": "timestamp-millis"}
SCHEMAS = {
    1: {"schema": record("Order", id="string", time=STAMP, total=MONEY, note=["null", "string"])},
    2: {"schema": "{}", "schemaType": "JSON"},
    3: {"schema": "message Order {}", "schemaType": "PROTOBUF"},
    4: {
        "schema": record("Order", id="string", to="Place"),
        "references": [{"name": "Place", "subject": "place", "version": 1}],
    },
}
ORDER = {"id": "a", "time": dt.datetime(2020, 1, 1, tzinfo=dt.UTC), "total": Decimal("1.50")}


def answer(request):
    path = request.path.partition("?")[0]
    if path == "/subjects/place/versions/1":
        return 200, {"subject": "place", "version": 1, "id": 9, "schema": record("Place", x="int")}
    if request.method == "POST":
        return 200, {"id": 1}
    if path.startswith("/schemas/ids/") and (schema := SCHEMAS.get(int(path.rpartition("/")[2]))):
        return 200, schema
    return 404, {"error_code": 40403 if path.startswith("/schemas") else 404, "message": "none"}


def framed(number, data):
    return number.to_bytes(5) + data


@pytest.fixture
def registry():
    with service(answer) as server, SchemaRegistryClient({"url": server.url}) as client:
        settings = {"subject.name.strategy.type": "TOPIC"}
        serialize = AvroSerializer(client, SCHEMAS[1]["schema"], conf=settings)
        server.order = serialize(ORDER, SerializationContext("orders", "value"))
        server.requests.clear()
        yield server


def test_avro_and_json_give_rows_and_each_schema_is_asked_for_once(kafka, registry):
    topic = kafka.new_topic()
    messages = registry.order, framed(2, b'{"id": "b"}'), framed(4, b"\2c\x0e"), '{"id": "d"}'
    kafka.publish(topic, *messages * 2, key="k")
    login = {"registry": registry.url, "registry_username": "me", "registry_password": "a/b"}
    with opened(kafka.url, topic=topic, key_field="key", **login) as source:
        found, _ = read_rows(source, 8)
    first = {"id": "a", "time": "2020-01-01T00:00:00Z", "total": 1.5, "note": None}
    expected = first, {"id": "b"}, {"id": "c", "to": {"x": 7}}, {"id": "d"}
    assert found == [each | {"key": "k"} for each in expected] * 2
    assert [each.headers["authorization"] for each in registry.requests] == ["Basic bWU6YS9i"] * 4


def test_what_cannot_be_read_goes_to_the_error_table_with_its_cause(tmp_path, kafka, registry):
    bad = {
        b"\0\0": "ends before the id of its schema",
        framed(77, b"x"): "the registry has no schema 77",
        framed(3, b"x"): "its schema 3 is PROTOBUF",
        registry.order[:7]: "does not fit its Avro schema 1",
        registry.order + b"x": "goes on beyond its Avro schema 1",
    }
    topic = kafka.new_topic()
    kafka.publish(topic, *bad, registry.order, framed(2, line("Order", "b", 1577836801).encode()))
    source = f'url = "{kafka.url}"\ntopic = "{topic}"\nregistry = "{registry.url}"'
    shop(tmp_path, source, more='event = "monitors:Order"\n[errors]\npath = "errors.jsonl"')
    with live(tmp_path) as run:
        run.expect("order b")
        run.stop(3)
    assert notes(tmp_path) == ["order a", "order b"]
    for entry, cause in zip(rows(tmp_path / "errors.jsonl"), bad.values(), strict=True):
        assert cause in entry["cause"]


def test_a_registry_that_does_not_answer_as_one_is_an_outage(kafka, registry):
    topic = kafka.new_topic()
    kafka.publish(topic, registry.order)
    with (
        opened(kafka.url, topic=topic, registry=f"{registry.url}/wrong") as source,
        pytest.raises(Unavailable, match="the schema registry answers 404"),
    ):
        read_rows(source, 1)
