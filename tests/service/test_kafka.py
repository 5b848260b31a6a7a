"""Feeding from Kafka's protocol on loopback: each message once, and none passed over in silence."""

import json
import logging
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import pytest
from confluent_kafka import KafkaError, Producer
from prometheus_client.parser import text_string_to_metric_families

import streamlearn
from streamlearn.errors import InputError
from streamlearn.service.feeding.topics import StoredOffsets
from streamlearn.sources.kafka.consumers import Fetcher
from streamlearn.store import catalog
from tests.kafka import Cluster
from tests.postgres import free_port
from tests.program import digests, postgres_only, sqlite_only, wait_until
from tests.server.daemon import Daemon
from tests.service.events import create, events, expected_digests, logged
from tests.stress import kafka as stress

SECRET = "hunter2-sesame"


@pytest.fixture
def cluster(db, monkeypatch):
    monkeypatch.delenv("STREAMLEARN_KAFKA_CONFIG", raising=False)
    monkeypatch.setattr("streamlearn.service.feeding.topics._LOOK_SECONDS", 0.04)  # Less than a batch takes
    create(db)
    with Cluster() as started:
        yield started


@pytest.fixture
def config(tmp_path):
    def write(text):
        (path := tmp_path / "kafka.properties").write_text(text)
        return path

    return write


@contextmanager
def following(db, url, stream="s", **options):
    stop = Event()
    with ThreadPoolExecutor(1) as thread:
        try:
            yield thread.submit(db.feed, stream, url, follow=True, stop=stop, **options)
        finally:
            stop.set()


def topic(db, stream="s"):
    (found,) = db.status(stream).streams[0].topics
    return found


def position(db, stream="s"):
    return next(model.position for model in db.models().models if model.stream == stream)


def ids(records):
    return sorted(record["id"] for record in records)


def default_group(db, stream="s"):
    store = db._context.store
    stored_offsets = StoredOffsets(store, store.reading(lambda c: catalog.stream_named(c, stream)), "t", dry=True)
    return stored_offsets.group(stored_offsets.known()[0])


def test_a_feed_reads_to_the_end_and_the_next_goes_on_from_there(db, cluster, tmp_path):
    assert db.feed("s", cluster.url).read == 0
    cluster.send(first := events(300))
    assert db.feed("s", cluster.url).accepted == 300
    assert db.feed("s", cluster.url).read == 0
    cluster.send(second := events(30, seed=1))
    assert db.feed("s", cluster.url).accepted == 30

    log = logged(db, tmp_path)
    assert ids(log) == ids(first + second)
    order = [event["id"] for event in first[::3] + second[::3]]
    assert [event["id"] for event in log if event["id"] in order] == order
    assert digests(db) == expected_digests(log)
    assert [(p.offset, p.lag) for p in topic(db).partitions] == [(110, 0)] * 3
    assert cluster.committed(default_group(db)) == [110] * 3


@sqlite_only
@pytest.mark.parametrize("neighbours", [0, 200])
def test_each_message_is_accepted_rejected_or_a_tombstone(db, cluster, neighbours):
    one = json.dumps(events(1)[0])
    good = [json.dumps(events(1)[0], indent=2), one.replace(", ", ",\r\n") + "\n", "\ufeff" + one]
    bad = [b"", b" \n", b"\xff\x00", f"{one}\n{one}", f"[{one}]", '{"won":', "1}", '{"shop": "a\nb"}', '{"x": "much"}']
    bad = [value if isinstance(value, bytes) else value.encode() for value in bad]
    cluster.send([*events(neighbours + 20), None], partition=0)
    cluster.send([None, *good, *bad, None], partition=2)

    fed = db.feed("s", cluster.url)
    assert (fed.read, fed.accepted, fed.rejected, fed.tombstones) == (neighbours + 32, neighbours + 23, 9, 3)
    assert [(r.source, r.line, r.record) for r in db.rejects("s").rejects] == [
        (f"{cluster.url} partition 2", offset, value.decode(errors="backslashreplace"))
        for offset, value in enumerate(bad, start=4)
    ]
    cluster.send([None], partition=1)
    assert (db.feed("s", cluster.url).tombstones, position(db)) == (1, neighbours + 23)
    assert [p.tombstones for p in topic(db).partitions] == [1, 1, 2]


@sqlite_only
def test_the_options_for_reading_apply_and_are_remembered(db, cluster, tmp_path):
    cluster.send(['{"shop": "Köln", "won": 1, "x": "1,5", "y": "?"}'.encode("latin-1")])
    db.feed("s", cluster.url, encoding="latin-1", decimal=",", missing="?")
    cluster.send([{"shop": "Bonn", "won": 0, "x": "2,5", "y": "?"}])
    db.feed("s", cluster.url)
    assert [(e["shop"], e["x"], e.get("y")) for e in logged(db, tmp_path)] == [("Köln", 1.5, None), ("Bonn", 2.5, None)]


@sqlite_only
def test_a_wrong_topic_is_refused_before_anything_is_stored(db, cluster):
    cluster.send([{"wonn": 1}] * 150, partition=0)
    with pytest.raises(InputError, match="no field 'won'"):
        db.feed("s", cluster.url)
    assert (position(db), topic(db).lag) == (0, 150)


@sqlite_only
def test_a_dry_run_stores_and_reports_nothing(db, cluster, config):
    cluster.send([*events(5), b"junk"], partition=1)
    shown = db.preview("s", cluster.url, kafka_config=config("group.id=g"))
    assert (shown.accepted, [(reject.line, reject.record) for reject in shown.rejects]) == (5, [(5, "junk")])
    assert (position(db), db.status().streams[0].topics) == (0, [])
    assert max(cluster.committed("g")) < 0


@sqlite_only
def test_again_counts_all_anew_and_resumes_if_interrupted(db, cluster, location, monkeypatch):
    cluster.send(events(90))
    db.feed("s", cluster.url)
    assert db.feed("s", cluster.url, again=True).accepted == 90
    monkeypatch.setattr("streamlearn.sources.kafka.consumers._BATCH_MESSAGES", 10)
    stop = Event()
    with streamlearn.open(location, progress=lambda *_: stop.set()) as other, pytest.raises(InputError, match="Stop"):
        other.feed("s", cluster.url, again=True, stop=stop)
    db.feed("s", cluster.url, again=True)
    assert position(db) == 270


@sqlite_only
def test_a_committed_transaction_is_read_and_leaves_no_lag(db, cluster, config):
    producer = Producer({"bootstrap.servers": cluster.brokers, "transactional.id": "x", "log_level": 0})
    producer.init_transactions(60)
    producer.begin_transaction()
    for event in events(4):
        producer.produce("t", json.dumps(event), partition=0)
    producer.commit_transaction(60)
    unchecked = config("check.crcs=false")  # The mock's markers have no checksum.
    assert (db.feed("s", cluster.url, kafka_config=unchecked).accepted, topic(db).lag) == (4, 0)
    assert topic(db).partitions[0].offset == 5  # Past the transaction's marker


def test_feeds_side_by_side_count_each_message_once(db, cluster, location, tmp_path, monkeypatch):
    def feed(_):
        with streamlearn.open(location) as own:
            return own.feed("s", cluster.url).accepted

    monkeypatch.setattr("streamlearn.sources.kafka.consumers._BATCH_MESSAGES", 50)
    cluster.send(sent := events(600))
    with ThreadPoolExecutor(3) as threads:
        assert sum(threads.map(feed, range(3))) == 600
    assert ids(logged(db, tmp_path)) == ids(sent)


def test_a_feed_that_is_overtaken_commits_nothing_of_what_it_had_read(db, cluster, location, monkeypatch):
    fetch, rivals = Fetcher.fetch, []

    def slow_fetch(fetcher):
        if (fetched := fetch(fetcher)).partitions and not rivals:
            rivals.append(streamlearn.open(location))
            with rivals[0] as rival:
                assert rival.feed("s", cluster.url).accepted == 30
        return fetched

    monkeypatch.setattr(Fetcher, "fetch", slow_fetch)
    cluster.send([*events(30), b"junk", None])
    fed = db.feed("s", cluster.url)
    assert (fed.read, fed.tombstones, position(db), db.rejects("s").rejected) == (0, 0, 30, 1)


def test_offsets_lost_to_retention_stop_the_feed(db, cluster, tmp_path):
    cluster.send(events(5, seed=9), partition=1)
    cluster.expire(1, before=5)  # What was gone before the first feed is no loss.
    cluster.send(first := events(10), partition=1)
    db.feed("s", cluster.url)
    cluster.send(second := events(10, seed=1), partition=1)
    cluster.expire(1, before=19)
    with pytest.raises(InputError, match=r"Offsets 15 to 18 of partition 1 .* --skip-to oldest"):
        db.feed("s", cluster.url)
    assert (position(db), topic(db).lag) == (10, 10)

    assert db.feed("s", cluster.url, skip_to="oldest").notes == [f"Passed over 4 offsets of {cluster.url} unread."]
    assert ids(logged(db, tmp_path)) == ids(first + second[4:])
    assert [p.missed for p in topic(db).partitions] == [0, 4, 0]


@sqlite_only
def test_offsets_lost_while_reading_stop_the_feed(db, cluster, monkeypatch):
    start = Fetcher.start
    monkeypatch.setattr(Fetcher, "start", lambda *given: (cluster.expire(0, before=3), start(*given)))
    cluster.send(events(10), partition=0)
    with pytest.raises(InputError, match="Offsets 0 to 2 of partition 0"):
        db.feed("s", cluster.url)


@pytest.mark.parametrize(("remedy", "accepted"), [({"again": True}, 60), ({"skip_to": "end"}, 0)])
def test_a_recreated_topic_stops_the_feed_even_if_it_has_outgrown_the_offsets(db, cluster, remedy, accepted):
    cluster.send(events(30))
    db.feed("s", cluster.url)
    group = default_group(db)
    cluster.recreate()
    cluster.send(events(60, seed=1))
    for options in ({}, {"skip_to": "oldest"}):
        with pytest.raises(InputError, match=r"created anew .* --again .* --skip-to end"):
            db.feed("s", cluster.url, **options)
    assert db.feed("s", cluster.url, **remedy).accepted == accepted
    cluster.send(events(3, seed=2))
    assert (db.feed("s", cluster.url).accepted, default_group(db)) == (3, group)


@sqlite_only
def test_a_topic_recreated_under_a_follower_adds_nothing(db, cluster, monkeypatch):
    monkeypatch.setattr(
        "streamlearn.service.feeding.topics._LOOK_SECONDS", 600
    )  # Only the check of each batch can tell.
    cluster.send(events(30))
    with following(db, cluster.url) as feed:
        wait_until(lambda: position(db) == 30)
        cluster.recreate()
        cluster.send(events(60, seed=1))
        with pytest.raises(InputError, match="created anew"):
            feed.result(60)
    assert position(db) == 30


@sqlite_only
def test_without_uuids_a_recreated_topic_shows_by_its_offsets(db):
    create(db)
    with Cluster(controller=False) as cluster:
        cluster.send(events(30))
        assert db.feed("s", cluster.url).accepted == 30
        cluster.recreate()
        cluster.send(events(6, seed=1))
        with pytest.raises(InputError, match="no longer holds what was read up to offset 10"):
            db.feed("s", cluster.url)
        assert db.feed("s", cluster.url, again=True).accepted == 6


@sqlite_only
def test_a_new_partition_is_read_from_its_first_offset(db):
    create(db)
    with Cluster(controller=False) as cluster:  # The mock cannot add one, but without uuids this looks the same.
        db.feed("s", cluster.url)
        cluster.recreate(partitions=5)
        cluster.send(events(10))
        assert db.feed("s", cluster.url).accepted == 10
    assert [partition.offset for partition in topic(db).partitions] == [2] * 5


@sqlite_only
def test_a_feed_goes_on_after_a_change_of_leader(db, cluster):
    for seed in range(3):
        cluster.send(events(5, seed), partition=0)
        cluster.elect(0)
        assert db.feed("s", cluster.url).accepted == 5


@sqlite_only
def test_a_topic_is_known_by_its_cluster_and_not_by_its_address(db, cluster, config):
    cluster.send(events(30))
    db.feed("s", cluster.url)
    assert db.feed("s", "kafka:///t", kafka_config=config(f"bootstrap.servers = {cluster.brokers}")).read == 0
    with Cluster() as other:
        other.send(events(60, seed=1))
        with pytest.raises(InputError, match="has read a topic of that name on"):
            db.feed("s", other.url)
        assert db.feed("s", other.url, again=True).accepted == 60
        for each in (cluster, other):
            each.send(events(3, seed=2))
        assert db.feed("s", cluster.url, other.url).accepted == 6


@pytest.mark.parametrize("way", ["backup", "export"])
def test_a_copy_goes_on_from_its_offsets_in_a_group_of_its_own(db, cluster, tmp_path, way):
    cluster.send(first := events(30))
    db.feed("s", cluster.url)
    db.backup(tmp_path / "copy.db") if way == "backup" else db.export("s", tmp_path / "s.parquet")
    cluster.send(second := events(12, seed=1))
    db.feed("s", cluster.url)
    with streamlearn.open(tmp_path / "copy.db") as copy:
        if way == "export":
            copy.replay(from_file=tmp_path / "s.parquet")
        assert copy.feed("s", cluster.url).accepted == 12
        assert ids(logged(copy, tmp_path)) == ids(first + second)
        assert default_group(copy) != default_group(db)


@postgres_only
def test_the_group_is_the_same_for_every_user_of_a_database(db, cluster, postgres):
    db.feed("s", cluster.url)
    postgres.sql("DROP ROLE IF EXISTS plain; CREATE ROLE plain LOGIN IN ROLE pg_read_all_data")
    with streamlearn.open(postgres.url().replace("postgres@", "plain@"), create=False) as other:
        assert default_group(other) == default_group(db)


@sqlite_only
def test_two_streams_on_one_topic_each_get_all_of_it(db, cluster):
    db.create("other", "beta", "won")
    with following(db, cluster.url) as one, following(db, cluster.url, "other") as two:
        cluster.send(events(30))
        wait_until(lambda: position(db) == position(db, "other") == 30)
        wait_until(lambda: cluster.committed(default_group(db)) == [10] * 3)
    assert one.result().accepted == two.result().accepted == 30


@sqlite_only
def test_a_named_group_serves_one_stream(db, cluster, config):
    db.create("other", "beta", "won")
    cluster.send(events(30))
    db.feed("s", cluster.url, kafka_config=(path := config("group.id=ours")))
    with pytest.raises(InputError, match=r"'ours' has read .* for another stream"):
        db.feed("other", cluster.url, follow=True, kafka_config=path)
    assert cluster.committed("ours") == [10] * 3
    assert db.feed("s", cluster.url, kafka_config=path).read == 0


@pytest.mark.parametrize("offset", [0, 15])
def test_a_reset_of_the_streams_own_group_moves_nothing(db, cluster, config, offset):
    cluster.send(events(30))
    db.feed("s", cluster.url, kafka_config=(path := config("group.id=ours")))
    cluster.send(events(15, seed=1))
    cluster.reset("ours", offset)
    assert db.feed("s", cluster.url, kafka_config=path).accepted == 15
    cluster.reset("ours", offset)
    assert db.feed("s", cluster.url, kafka_config=path, again=True).accepted == 45
    cluster.reset("ours", offset)
    with following(db, cluster.url, kafka_config=path) as feed:
        cluster.send(events(3, seed=2))
        wait_until(lambda: feed.done() or cluster.committed("ours") == [16] * 3)
    assert feed.result().accepted == 3


@sqlite_only
def test_another_programs_group_is_refused_and_keeps_its_offsets(db, cluster, config):
    cluster.send(events(30))
    db.feed("s", cluster.url, kafka_config=config("group.id=ours"))
    for group, metadata in [("theirs", ""), ("ours", "another program's")]:
        cluster.reset(group, 4, metadata)
        with pytest.raises(InputError, match="for another stream or program"):
            db.feed("s", cluster.url, kafka_config=config(f"group.id={group}"))
        assert cluster.committed(group) == [4] * 3


@sqlite_only
def test_a_follower_waits_for_a_broker_that_is_away(db, cluster, config, monkeypatch, caplog, tmp_path):
    cluster.send(first := events(30))
    with following(db, cluster.url, kafka_config=config(stress.QUICK + "reconnect.backoff.max.ms=200")) as feed:
        wait_until(lambda: position(db) == 30)
        monkeypatch.setattr("streamlearn.sources.kafka.cluster.ANSWER_SECONDS", 0.5)
        cluster.switch(on=False)
        wait_until(lambda: "Cannot reach" in caplog.text)
        monkeypatch.setattr("streamlearn.sources.kafka.cluster.ANSWER_SECONDS", 5)
        cluster.switch(on=True)
        cluster.send(second := events(30, seed=1))
        wait_until(lambda: position(db) >= 60)
    assert feed.result().accepted == 60
    assert ids(logged(db, tmp_path)) == ids(first + second)


@sqlite_only
def test_a_passing_fault_of_the_broker_is_borne(db, cluster):
    cluster.send(events(3))
    cluster.fail("Fetch", 1, KafkaError.REQUEST_TIMED_OUT)
    assert db.feed("s", cluster.url).accepted == 3


@sqlite_only
def test_a_partition_that_gives_nothing_ends_the_feed(db, cluster, monkeypatch):
    monkeypatch.setattr("streamlearn.service.feeding.topics._STALLED_SECONDS", 0.2)
    cluster.send(events(3), partition=1)
    cluster.fail("Fetch", 10_000, KafkaError.REQUEST_TIMED_OUT)
    with pytest.raises(InputError, match=r"Partition 1 .* has given nothing"):
        db.feed("s", cluster.url)


@sqlite_only
def test_what_cannot_be_read_is_named(db, cluster, monkeypatch):
    for source, options, words in [
        (cluster.url + "t", {}, r"has no topic 'tt' \(did you mean 't'\?\)"),
        (f"kafka://{cluster.brokers}", {}, "A topic is named as in"),
        (f"kafka+ssl://{cluster.brokers}/t", {"follow": True}, "A topic is named as in"),
        ("kafka:///t", {}, "names no broker"),
        (cluster.url, {"format": "csv"}, "read as JSON"),
        (cluster.url, {"kafka_config": "absent"}, "Cannot read absent"),
        (cluster.url, {"follow": True, "again": True}, "does not go with --again"),
        (cluster.url, {"skip_to": "start"}, "'oldest' or 'end'"),
        (events(1), {"skip_to": "end"}, "takes a Kafka topic"),
    ]:
        with pytest.raises(InputError, match=words):
            db.feed("s", source, **options)
    cluster.refuse(KafkaError.TOPIC_AUTHORIZATION_FAILED)
    with pytest.raises(InputError, match="needs the rights"):
        db.feed("s", cluster.url)
    monkeypatch.setattr("streamlearn.sources.kafka.cluster.ANSWER_SECONDS", 0.5)
    with pytest.raises(InputError, match=r"Cannot reach kafka://127\.0\.0\.1"):
        db.feed("s", f"kafka://127.0.0.1:{free_port()}/t", follow=True)
    assert db.status().streams[0].topics == []


@sqlite_only
@pytest.mark.parametrize(
    "line",
    [
        "enable.auto.commit=true",
        "auto.commit.enable=true",
        "auto.offset.reset = latest",
        "topic.auto.offset.reset=earliest",
        "isolation.level: read_uncommitted",
        "debug=all",
    ],
)
def test_properties_cannot_undo_the_promises(db, cluster, config, line):
    with pytest.raises(InputError, match=r"Remove .* streamlearn sets it"):
        db.feed("s", cluster.url, kafka_config=config(f"# A remark\nenable.auto.commit=False\n{line}\n"))


@sqlite_only
def test_no_secret_reaches_an_error_a_log_or_the_database(db, cluster, config, tmp_path, monkeypatch, capfd, caplog):
    caplog.set_level(logging.DEBUG, "streamlearn")
    cluster.send([*events(3), b"junk"])
    db.feed("s", cluster.url, kafka_config=config(f"sasl.username=me\nsasl.password={SECRET}"))
    db.export("s", tmp_path / "s.parquet")
    monkeypatch.setattr("streamlearn.sources.kafka.cluster.ANSWER_SECONDS", 0.5)
    sasl = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism="
    for url, text in [
        (f"kafka://me:{SECRET}@{cluster.brokers}/t", ""),
        (cluster.url, f"sasl.password=\\\n  {SECRET}"),
        (cluster.url, f"sasl.pasword={SECRET}"),
        (cluster.url, f"{SECRET.replace('-', '.')}="),
        (cluster.url, f'sasl.jaas.config=Module required password="{SECRET}";'),
        (cluster.url, f"security.protocol=SSL\nssl.key.pem={SECRET}"),
        (cluster.url, f"{sasl}PLAIN\nsasl.username=someone\nsasl.password={SECRET}"),
        (
            cluster.url,
            f"{sasl}OAUTHBEARER\nenable.sasl.oauthbearer.unsecure.jwt=true\n"
            f"sasl.oauthbearer.config=principal=a x={SECRET}",
        ),
    ]:
        with pytest.raises(InputError) as refused:
            db.feed("s", url, kafka_config=config(text))
        assert "hunter2" not in "".join(traceback.format_exception(refused.value))
    assert "hunter2" not in caplog.text + "".join(capfd.readouterr())
    (tmp_path / "kafka.properties").unlink()
    assert [path for path in tmp_path.iterdir() if b"hunter2" in path.read_bytes()] == []


@sqlite_only
def test_the_daemon_shows_its_lag_while_held_up_and_goes_on_after_the_remedy(db, cluster, cli):
    def metric(name):
        families = text_string_to_metric_families(daemon.http.get("/metrics").text)
        return [sample.value for family in families for sample in family.samples if sample.name == name]

    db.feed("s", cluster.url)
    cluster.send(events(30))
    cluster.expire(2, before=4)
    with Daemon(cli, "--follow", f"s={cluster.url}") as daemon:
        wait_until(lambda: any("--skip-to oldest" in line["message"] for line in daemon.log()))
        assert metric("streamlearn_lag_messages") == [10, 10, 10]
        assert cli.run("status").stdout.split()[-2:] == ["3", "30"]
        assert cli.json("feed", "s", cluster.url, "--skip-to", "oldest")["stream"] == "s"
        cluster.send([*events(2, seed=1), None])
        wait_until(lambda: metric("streamlearn_tombstones_total") == [1] and position(db) == 28)
        assert metric("streamlearn_lag_messages") == [0, 0, 0]
    assert cluster.committed(default_group(db)) == [11] * 3


@postgres_only
def test_three_consumers_killed_and_paused_count_each_message_once(cli):
    stress.run(cli, blows=5)
