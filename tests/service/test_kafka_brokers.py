"""What real brokers do, played on the mock: elections, passing errors, logs cut back, and damaged messages."""

import gc
import json
import socket
import sys
import threading
import tracemalloc
from contextlib import closing, contextmanager, suppress

import pytest
from confluent_kafka import KafkaError, Producer, Uuid

from streamlearn.errors import InputError
from streamlearn.sources.kafka import cluster as brokers
from streamlearn.sources.kafka.address import Address
from tests.kafka import Cluster
from tests.program import sqlite_only, wait_until
from tests.service.events import create, events
from tests.service.test_kafka import following, position, topic

pytestmark = sqlite_only


@pytest.fixture
def cluster(db, monkeypatch):
    """It tells no uuid, so a topic that is created anew passes for the same one, cut back."""
    monkeypatch.delenv("STREAMLEARN_KAFKA_CONFIG", raising=False)
    create(db)
    with Cluster(partitions=1, controller=False) as started:
        yield started


def send_in_a_transaction(cluster, records):
    producer = Producer({"bootstrap.servers": cluster.brokers, "transactional.id": "x", "log_level": 0})
    producer.init_transactions(60)
    producer.begin_transaction()
    for record in records:
        producer.produce("t", json.dumps(record), partition=0)
    producer.commit_transaction(60)


@pytest.mark.parametrize(
    ("asked", "error"),
    [
        ("JoinGroup", "REBALANCE_IN_PROGRESS"),
        ("Fetch", "INCONSISTENT_TOPIC_ID"),
        ("ListOffsets", "NOT_LEADER_FOR_PARTITION"),
        ("ListOffsets", "OFFSET_NOT_AVAILABLE"),
        ("ListOffsets", "UNKNOWN_TOPIC_OR_PART"),
    ],
)
def test_a_passing_error_stops_nothing(db, cluster, asked, error):
    cluster.send(events(3))
    cluster.fail(asked, 1, getattr(KafkaError, error))
    with following(db, cluster.url) as feed:
        wait_until(lambda: feed.done() or position(db) == 3)
    assert feed.result().accepted == 3


def test_a_partition_that_stays_without_a_leader_is_named(db, cluster, monkeypatch):
    monkeypatch.setattr(brokers, "ANSWER_SECONDS", 2)
    cluster.fail("ListOffsets", 1000, KafkaError.LEADER_NOT_AVAILABLE)
    with pytest.raises(InputError, match="has had no leader"):
        db.feed("s", cluster.url)


@pytest.mark.parametrize("controller", [True, False])
def test_a_follower_outlasts_a_topic_that_is_unknown_for_a_while(db, caplog, controller):
    create(db)
    with Cluster(controller=controller) as cluster:
        cluster.refuse(KafkaError.UNKNOWN_TOPIC_OR_PART)  # As a topic that has just been created may be
        with following(db, cluster.url) as feed:
            for turn in (1, 2):
                wait_until(lambda turn=turn: feed.done() or caplog.text.count("has no topic") == turn)
                cluster.refuse(KafkaError.NO_ERROR)
                cluster.send(events(30, seed=turn))
                wait_until(lambda turn=turn: feed.done() or position(db) == 30 * turn)
                cluster.refuse(KafkaError.UNKNOWN_TOPIC_OR_PART)
    assert feed.result().accepted == 60


def test_a_topic_that_stays_unknown_ends_the_feed(db, cluster, monkeypatch, caplog):
    monkeypatch.setattr("streamlearn.service.feeding.topics._UNKNOWN_SECONDS", 0.5)
    db.feed("s", cluster.url)
    cluster.refuse(KafkaError.UNKNOWN_TOPIC_OR_PART)
    for follow in (False, True):
        with pytest.raises(InputError, match="has no topic 't'"):
            db.feed("s", cluster.url, follow=follow)
    assert caplog.text.count("will be retried") == 2


@pytest.mark.parametrize("fault", ["down", "down from the start", "silent"])
def test_one_broker_holds_up_no_other(db, tmp_path, monkeypatch, caplog, fault):
    """Any wait for that broker would outlast the test's patience."""
    monkeypatch.setattr(brokers, "ANSWER_SECONDS", 90)
    (config := tmp_path / "kafka.properties").write_text("group.id=g\nreconnect.backoff.max.ms=200")
    create(db)
    with Cluster(partitions=2, brokers=2) as cluster:
        cluster.coordinate("g")
        cluster.send(events(2))
        db.feed("s", cluster.url)
        cluster.switch(on=fault != "down from the start", broker=2)
        with following(db, cluster.url, kafka_config=config) as feed:
            cluster.send(events(1), partition=0)
            wait_until(lambda: feed.done() or position(db) == 3)
            if fault == "silent":
                cluster.delay(2, seconds=4)
            else:
                cluster.switch(on=False, broker=2)
            wait_until(lambda: feed.done() or "Partition 1 of" in caplog.text)
            cluster.send(events(5), partition=0)
            wait_until(lambda: feed.done() or position(db) == 8)
            wait_until(lambda: [p.offset for p in topic(db).partitions] == cluster.committed("g") == [7, 1])
            cluster.delay(2, seconds=0)
            cluster.switch(on=True, broker=2)
            cluster.send(events(4), partition=1)
            wait_until(lambda: feed.done() or position(db) == 12)
    assert feed.result().accepted == 10


def test_checking_a_topics_uuid_keeps_no_memory(location):
    size = sys.getsizeof(Uuid(0, 0))
    with Cluster() as cluster, closing(brokers.Cluster(Address(cluster.url))) as asked:
        tracemalloc.start()
        try:
            uuids = {asked.uuid() for _ in range(500)}
            gc.collect()
            kept = [trace for trace in tracemalloc.take_snapshot().traces if trace.size == size]
        finally:
            tracemalloc.stop()
    assert len(uuids - {""}) == 1
    assert len(kept) < 100


@pytest.mark.parametrize("send", [Cluster.send, send_in_a_transaction])
def test_an_unclean_election_shows_though_the_partition_has_regrown(db, cluster, tmp_path, monkeypatch, send):
    (config := tmp_path / "kafka.properties").write_text("check.crcs=false")  # The mock's markers have no checksum.
    monkeypatch.setenv("STREAMLEARN_KAFKA_CONFIG", str(config))
    epochs = brokers.Cluster.epochs  # A real broker tells its epoch with a partition's end. The mock's is 0 so far.
    monkeypatch.setattr(brokers.Cluster, "epochs", lambda *given: dict.fromkeys(epochs(*given), 0))
    send(cluster, events(10))
    assert db.feed("s", cluster.url).accepted == 10
    cluster.recreate()
    cluster.send(events(4))
    cluster.elect(0)
    cluster.send(events(20, seed=1))
    with pytest.raises(InputError, match="has been cut back"):
        db.feed("s", cluster.url)
    assert position(db) == 10


@contextmanager
def damaging(cluster, sound, damaged):
    """A relay through which the cluster's clients then get other bytes than were sent."""

    def copy(source, target):
        with source, suppress(OSError):
            while data := source.recv(2**20):
                target.sendall(data.replace(sound, damaged))
            target.shutdown(socket.SHUT_RDWR)

    def accept():
        with suppress(OSError):
            while True:
                ends = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=copy, args=pair, daemon=True).start()

    port = int(cluster.brokers.rpartition(":")[2])
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        cluster.advertise(listener.getsockname()[1])
        try:
            yield
        finally:
            cluster.advertise(port)
            listener.shutdown(socket.SHUT_RDWR)


def test_a_damaged_message_is_neither_counted_nor_passed_over(db, cluster):
    cluster.send([events(1)[0] | {"won": 0}])
    with damaging(cluster, b'"won": 0', b'"won": 1'), pytest.raises(InputError, match="CRC"):
        db.feed("s", cluster.url)
    assert (position(db), db.feed("s", cluster.url).accepted) == (0, 1)
