"""Single events and predictions, which the daemon answers on its event loop whenever that takes no wait."""

import json
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import product

import pytest

import streamlearn
from streamlearn.model.statistics import Statistics
from streamlearn.service.serving.events import JSON, PostedEvents
from streamlearn.service.state.stream import WouldBlock
from tests.program import Program, digests, wait_until
from tests.server.daemon import Daemon
from tests.server.test_connections import HEALTH, answer, is_readable, post, rest
from tests.service.events import create, events, expected_digests


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("short")
    with Daemon(Program(str(folder / "test.db"), folder)) as daemon:
        yield daemon


@pytest.fixture
def db(daemon):
    """The daemon's database holds 20 events, each of which it has taken and predicted at."""
    with streamlearn.open(daemon.location) as db:
        create(db)
        for event in events(20):
            daemon.post(event)
            predict(daemon, event)
        yield db
        db.drop("s", stream=True)


def predict(daemon, point):
    return daemon.http.post("/models/line/predict", json={"inputs": [point]}).json()


def request(event):
    return post("/streams/s/events", len(body := json.dumps(event).encode())) + body


def test_another_process_and_the_daemon_see_each_others_writes_at_once(daemon, db):
    more = events(30, 1)
    for number, event in enumerate(more, 21):
        position = db.feed("s", event).position if number % 3 == 0 else daemon.post(event).json()["position"]
        assert [position, predict(daemon, event)["position"], db.predict("line", [event]).position] == [number] * 3
    assert digests(db) == expected_digests(events(20) + more)


def test_one_input_is_answered_as_in_a_batch(daemon, db):
    for x, shop in product([0.5, 2, "0.5", "1,5", True, "many", None, 1e300], ["shop1", " shop1", "new", 7, "NA"]):
        point = {"x": x, "shop": shop, "other": "a"}
        expected = db.predict("line", [point]).model_dump(mode="json", exclude_unset=True)
        assert [predict(daemon, point) for _ in range(2)] == [expected] * 2


def test_questions_are_answered_while_another_program_locks_the_database(daemon, db):
    with (
        closing(sqlite3.connect(daemon.location)) as other,
        socket.create_connection(("127.0.0.1", daemon.port)) as waiting,
    ):
        other.execute("BEGIN IMMEDIATE")
        waiting.sendall(request(events(1)[0]))
        wait_until(lambda: "streamlearn_requests_in_flight 2" in daemon.http.get("/metrics", timeout=10).text)
        assert (predict(daemon, events(1)[0])["position"], is_readable(waiting)) == (20, False)
        other.rollback()
        assert answer(waiting)[1]["position"] == 21


def test_concurrent_events_each_get_their_own_position(daemon, db):
    with ThreadPoolExecutor(16) as threads:
        positions = list(threads.map(lambda event: daemon.post(event).json()["position"], more := events(200, 1)))
    assert sorted(positions) == list(range(21, 221))
    in_order = [event for _, event in sorted(zip(positions, more, strict=True), key=lambda pair: pair[0])]
    assert digests(db) == expected_digests(events(20) + in_order)


def test_pipelined_requests_are_answered_in_order(daemon, db):
    one = request(events(1)[0])
    with socket.create_connection(("127.0.0.1", daemon.port)) as client:
        client.sendall(one + HEALTH + one + one.replace(b"Host:", b"Connection: close\r\nHost:"))
        bodies = [part.partition(b"\r\n\r\n")[2] for part in rest(client).split(b"HTTP/1.1 200 OK")[1:]]
    assert [json.loads(body).get("position") for body in bodies] == [21, None, 22, 23]


def test_the_client_feeds_dicts_as_a_local_feed_does(daemon, db, tmp_path):
    good = events(1)[0]
    with streamlearn.open(daemon.url) as remote, streamlearn.open(tmp_path / "local.db") as local:
        create(local)
        local.feed("s", events(20))
        for records in good, good | {"x": None}, [good, {"x": "many", "won": "no way"}], good | {"x": "1,5"}:
            assert remote.feed("s", records) == local.feed("s", records)
        found = [[(r.source, r.line, r.record) for r in each.rejects("s").rejects] for each in (remote, local)]
        assert (found[0], digests(remote)) == (found[1], digests(local))


def test_events_whose_kernel_is_not_loaded_are_stored_once_and_learned_later(tmp_path, monkeypatch):
    def refuse(*arguments):
        raise WouldBlock

    with streamlearn.open(tmp_path / "local.db") as db:
        create(db)
        writer, records = db.daemon().writer, events(5)
        late, *group = [PostedEvents(json.dumps(record).encode(), JSON) for record in records[2:]]
        for record in records[:2]:
            db.feed("s", record)
        with monkeypatch.context() as patch:
            patch.setattr(Statistics, "fold_one", refuse)
            assert writer.commit_at_once("s", [late]) == []
        assert db.status("s").streams[0].position == 3
        assert [json.loads(reply)["position"] for reply in writer.commit("s", [late, *group])] == [3, 4, 5]
        assert digests(db) == expected_digests(records)
