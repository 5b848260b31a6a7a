"""Topics that a Schema Registry's serializers wrote, against a small registry on loopback."""

import base64
import json
from datetime import UTC, datetime
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import urlsplit
from uuid import UUID

import pytest
from confluent_kafka.schema_registry import (
    SchemaRegistryClient,
    header_schema_id_serializer,
    topic_subject_name_strategy,
)
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

import streamlearn
from streamlearn.errors import InputError
from tests.kafka import Cluster
from tests.program import digests, wait_until
from tests.service.test_kafka import following

CREDENTIALS = "reader:hunter2-sesame"
FIELDS = [
    {"name": "x", "type": ["null", "double"]},
    {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
    {"name": "price", "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}},
    {"name": "user", "type": {"type": "record", "name": "User", "fields": [{"name": "city", "type": "string"}]}},
]
AVRO = json.dumps({"type": "record", "name": "Sale", "fields": FIELDS})
JSON_SCHEMA = json.dumps({"title": "Sale", "type": "object"})
SALES = [
    {"x": n / 7, "at": datetime(2027, 1, 1, 0, n, tzinfo=UTC), "price": Decimal(n) / 4, "user": {"city": "ÅB"[n % 2]}}
    for n in range(30)
]
AS_JSON = [json.loads(json.dumps(sale, default=str)) for sale in SALES]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        schema = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.answer(200, self.server.register(schema))

    def do_GET(self):
        name = urlsplit(self.path).path.rpartition("/")[2]
        found = [schema for schema in self.server.schemas if name in (str(schema["id"]), schema["guid"])]
        if self.headers["authorization"] != f"Basic {base64.b64encode(CREDENTIALS.encode()).decode()}":
            self.answer(401, {"error_code": 401, "message": "Unauthorized"})
        elif self.server.is_down:
            self.answer(503, {"error_code": 50301, "message": "Starting"})
        elif found:
            self.answer(200, found[0])
        else:
            self.answer(404, {"error_code": 40403, "message": "Schema not found"})

    def answer(self, status, body):
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


class Registry(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.schemas, self.is_down, self.url = [], False, f"http://127.0.0.1:{self.server_port}"

    def register(self, schema):
        number = len(self.schemas) + 1
        self.schemas.append(schema | {"id": number, "guid": str(UUID(int=number)), "subject": "t-value", "version": 1})
        return self.schemas[-1]


@pytest.fixture
def registry():
    with Registry() as server:
        Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def config(registry, tmp_path):
    """The properties as Confluent Cloud hands them out."""
    path = tmp_path / "client.properties"
    lines = [f"schema.registry.url={registry.url}", "basic.auth.credentials.source=USER_INFO"]
    lines += [f"basic.auth.user.info={CREDENTIALS}", "schema.registry.max.retries=0"]
    path.write_text("\n".join(lines))
    return path


@pytest.fixture
def db(tmp_path, monkeypatch):
    monkeypatch.delenv("STREAMLEARN_KAFKA_CONFIG", raising=False)
    with streamlearn.open(tmp_path / "test.db") as opened:
        for name in ("s", "expected"):
            opened.create(name, "regression", "price ~ x", by="user.city", time="at", half_life="1h")
        opened.feed("expected", AS_JSON)
        yield opened


@pytest.fixture
def cluster():
    with Cluster(partitions=1) as started:
        yield started


def produce(cluster, registry, kind, count=None, **conf):
    with SchemaRegistryClient({"url": registry.url}) as client:
        conf["subject.name.strategy"] = topic_subject_name_strategy
        is_avro = kind == "avro"
        write = AvroSerializer(client, AVRO, conf=conf) if is_avro else JSONSerializer(JSON_SCHEMA, client, conf=conf)
        for sale in (SALES if is_avro else AS_JSON)[:count]:
            context = SerializationContext("t", MessageField.VALUE, [])
            cluster.producer.produce("t", write(sale, context), headers=context.headers)
    assert cluster.producer.flush(60) == 0


def has_learned_all(db):
    return digests(db, "s")["s"] == digests(db, "expected")["expected"]


@pytest.mark.parametrize("conf", [{}, {"schema.id.serializer": header_schema_id_serializer}], ids=["prefix", "header"])
@pytest.mark.parametrize("kind", ["avro", "json"])
def test_a_registrys_messages_are_read_as_plain_json_is(db, cluster, registry, config, kind, conf):
    produce(cluster, registry, kind, **conf)
    fed = db.feed("s", cluster.url, kafka_config=config)
    assert (fed.accepted, fed.rejected, has_learned_all(db)) == (30, 0, True)


def test_json_needs_no_registry(db, cluster, registry):
    produce(cluster, registry, "json")
    assert (db.feed("s", cluster.url).accepted, has_learned_all(db)) == (30, True)


def test_avro_without_a_registry_is_refused_and_the_advice_works(db, cluster, registry, config):
    produce(cluster, registry, "avro")
    for follow in (False, True):
        with pytest.raises(InputError, match=r"30 of the next 30 messages.*schema\.registry\.url in the file"):
            db.feed("s", cluster.url, follow=follow)
    assert (db.feed("s", cluster.url, kafka_config=config).accepted, has_learned_all(db)) == (30, True)
    produce(cluster, registry, "avro", count=1)
    with pytest.raises(InputError, match="needs a Schema Registry"):
        db.feed("s", cluster.url)
    assert db.feed("s", cluster.url, kafka_config=config).accepted == 1


def test_protobuf_is_named_in_a_refusal(db, cluster, registry, config):
    registry.register({"schemaType": "PROTOBUF", "schema": 'syntax = "proto3"; message Sale { int32 x = 1; }'})
    cluster.send([b"\0\0\0\0\1\0\x08\x07"] * 3)
    with pytest.raises(InputError, match="the message is Protobuf"):
        db.feed("s", cluster.url, kafka_config=config)
    assert db.status("s").streams[0].rejected == 0


def test_a_few_bad_messages_among_good_ones_are_only_rejected(db, cluster, registry, config):
    produce(cluster, registry, "avro")
    db.feed("s", cluster.url, kafka_config=config)
    for value, reason in [(b"\0\0\0\0\1\2", "does not fit its schema"), (b"\0\0\0\0\x09ab", "lacks"), (b"x", "JSON")]:
        cluster.send([value])
        assert reason in " ".join(db.feed("s", cluster.url, kafka_config=config).notes)
    cluster.send([AS_JSON[0]])
    assert db.feed("s", cluster.url, kafka_config=config).accepted == 1


def test_a_registry_that_refuses_or_is_down_moves_no_offset_and_a_follower_waits(db, cluster, registry, config, caplog):
    produce(cluster, registry, "avro")
    wrong = config.with_name("wrong.properties")
    wrong.write_text(config.read_text().replace("sesame", "wrong"))
    with pytest.raises(InputError, match=r"Unauthorized.*credentials"):
        db.feed("s", cluster.url, kafka_config=wrong)
    registry.is_down = True
    with pytest.raises(InputError, match="Cannot reach the Schema Registry"):
        db.feed("s", cluster.url, kafka_config=config)
    with following(db, cluster.url, kafka_config=config):
        wait_until(lambda: "Schema Registry" in caplog.text)
        registry.is_down = False
        wait_until(lambda: has_learned_all(db))


@pytest.mark.parametrize("line", [f"schema.registry.url=ftp://{CREDENTIALS}@127.0.0.1", "schema.registry.colour=red"])
def test_a_wrong_property_is_refused_without_its_secret(db, cluster, config, line):
    config.write_text(f"{config.read_text()}\n{line}")
    cluster.send([AS_JSON[0]])
    with pytest.raises(InputError, match="mend the file of --kafka-config") as refused:
        db.feed("s", cluster.url, kafka_config=config)
    assert "sesame" not in str(refused.value)


@pytest.mark.parametrize("follow", [False, True])
def test_a_topic_that_begins_with_nothing_sound_is_refused_and_keeps_its_offsets(db, cluster, follow):
    cluster.send([b"1,2,a"] * 5)
    with pytest.raises(InputError, match="None of the first records"):
        db.feed("expected", cluster.url, follow=follow)
    cluster.send([AS_JSON[0]])
    fed = db.feed("expected", cluster.url)
    assert (fed.accepted, fed.rejected) == (1, 5)
