"""Single events and batches, of plain and odd values, give one result through every interface."""

import json
from collections import Counter
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamlearn
from tests.formats.test_formats import assert_close
from tests.program import Program, digests
from tests.server.daemon import Daemon

MODELS = {
    "rate": {"family": "beta", "formula": "won", "by": "user.shop"},
    "line": {"family": "regression", "formula": "log(y) ~ poly(x, 2) + C(colour)", "prior": "alpha=1,a=2,b=2"},
    "recent": {"family": "gaussian", "formula": "y", "by": "colour", "time": "t", "half_life": "1d"},
    "calls": {"family": "poisson", "formula": "calls", "weight": "y"},
    "shares": {"family": "categorical", "formula": "colour", "half_life": 5},
}
FIRST = {"id": "first", "won": 1, "user": {"shop": "a"}, "x": 1, "y": 2, "colour": "red", "t": "2024-01-01", "calls": 1}

ODD = st.sampled_from(
    [None, "", "NA", "abc", " 2 ", "1e3", "5%", True, "yes", -1, -0.0, 1e70, 2**70, [1], {"a": 1}, "é"]
)
TEXTS = st.sampled_from(["red", "blue", " red", "TRUE", "cafe\u0301", "7.0", 7, 7.0, 1.5, "2024-01-31 00:00:00"])
TIMES = st.sampled_from(["2024-01-02T03:04:05.678+01:00", "2 Jan 2024", 1_704_200_000, 1_704_200_000_123, "2204-01-01"])
NUMBERS = st.floats(0.125, 100) | st.integers(1, 9)


def mostly(plain):
    return st.integers(0, 7).flatmap(lambda draw: plain if draw < 7 else ODD)


EVENTS = st.fixed_dictionaries(
    {"id": st.integers(0, 60), "y": mostly(NUMBERS), "colour": mostly(TEXTS), "t": mostly(TIMES)},
    optional={
        "won": mostly(st.sampled_from([0, 1, True, "n"])),
        "user": mostly(st.fixed_dictionaries({"shop": mostly(TEXTS)})),
        "X": mostly(NUMBERS),
        "calls": mostly(st.integers(0, 5)),
        "later": mostly(NUMBERS),
    },
)
WAYS = ["dicts", "columns", "http", "json lines", "client"]


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def served(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("interfaces")
    location = str(folder / "test.db")
    if request.param == "postgresql":
        server = request.getfixturevalue("postgres")
        server.sql("CREATE DATABASE interfaces")
        location = server.url("interfaces")
    with (
        streamlearn.open(location) as db,
        Daemon(Program(location, folder)) as daemon,
        streamlearn.open(daemon.url) as client,
    ):
        yield db, daemon, client, count()


def new_stream(db, name):
    for model, options in MODELS.items():
        db.create(f"{name}.{model}", stream=name, id="id", **options)
    db.feed(name, FIRST)


def send(served, stream, way, events):
    db, daemon, client, _ = served
    if way == "http":
        return daemon.post(events[0] if len(events) == 1 else events, stream=stream).json()
    if way == "json lines":
        return daemon.post("\n".join(map(json.dumps, events)), "application/x-ndjson", stream).json()
    given = iter(events) if way == "columns" else events[0] if len(events) == 1 else events
    return (client if way == "client" else db).feed(stream, given).model_dump()


def outcome(db, stream, replies):
    """All that a user can see, without the stream's own name."""
    db.create(f"{stream}.late", "gaussian", "later", stream=stream)
    counts = Counter()
    for reply in replies:
        counts.update({name: reply[name] for name in ("read", "accepted", "duplicates", "rejected")})
        for kind in "skipped", "unusable":
            counts.update({(kind, model.partition(".")[2]): number for model, number in reply[kind].items()})
    skipped = [model.skipped for model in db.status(stream).streams[0].models]
    return counts, list(digests(db, stream).values()), skipped, db.rejects(stream).reasons


@settings(max_examples=25)
@given(
    parts=st.lists(st.tuples(st.sampled_from(WAYS), st.lists(EVENTS, min_size=1, max_size=4)), min_size=4, max_size=12)
)
def test_any_mix_of_interfaces_gives_what_one_batch_gives(served, parts):
    db, _, client, numbers = served
    mixed, whole = f"mixed{next(numbers)}", f"whole{next(numbers)}"
    new_stream(db, mixed)
    new_stream(db, whole)
    replies = [send(served, mixed, way, events) for way, events in parts]
    batch = send(served, whole, "columns", [event for _, events in parts for event in events])
    assert outcome(db, mixed, replies) == outcome(db, whole, [batch])
    point = {"x": 2, "colour": "red", "user.shop": "red"}
    for model in MODELS:
        fields = {
            name: point[name]
            for name, _ in db.create(f"{whole}.{model}", stream=whole, **MODELS[model]).spec.reads
            if name in point
        }
        expected = db.predict(f"{whole}.{model}", iter([fields])).predictions[0].model_dump()
        for asked in db, client:
            assert_close(asked.predict(f"{mixed}.{model}", fields).predictions[0].model_dump(), expected, digits=12)
    assert db.replay(mixed).exit_status == 0


def test_two_daemons_and_a_command_see_each_others_writes_at_once(db, cli):
    db.create("s", "beta", "won")
    with Daemon(cli) as first, Daemon(cli) as second:
        writers = [
            lambda: first.post({"won": 1}),
            lambda: second.post({"won": 1}),
            lambda: db.feed("s", {"won": 1}),
        ] * 10
        writers.insert(15, lambda: cli.run("feed", "s", "-", input='{"won": 1}\n'))
        for written, write in enumerate(writers, start=1):
            write()
            seen = [daemon.http.get("/models/s/posterior").json()["posteriors"][0]["n"] for daemon in (first, second)]
            assert [*seen, db.posterior("s").posteriors[0].n] == [written] * 3
        db.drop("s", stream=True)
        db.create("s", "gaussian", "y")
        assert first.post({"y": 1}).json()["position"] == 1
        assert second.post({"y": 3}).json()["position"] == 2
        assert first.http.get("/models/s/posterior").json()["posteriors"][0]["mean"] == 2
