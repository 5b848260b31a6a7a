"""A last line that was fed half written is voided once it has grown, so the stream ends up as if fed whole."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamlearn
from streamlearn.errors import InputError
from tests.following import Stepped
from tests.server.daemon import Daemon
from tests.service.events import logged

FILES = {
    "a.csv": 'id,x,note,y\n1,1,a,5\r\n2,2,"b\nc",70\n3,3,"d",1000\n4,4,e,2\n',
    "a.jsonl": '{"id":1,"x":1,"y":5}\n{"id":2,"x":2,"y":70}\n{"x": 3, "y": 1000, "id": 3}\n{"x":4,"y":2,"id":4}',
}


def pairs(db, folder, stream="s"):
    return [(float(event["x"]), float(event["y"])) for event in logged(db, folder, stream)]


@pytest.fixture(params=["directly", "through a daemon"])
def feeder(request, db, cli):
    if request.param == "directly":
        yield db
        return
    with Daemon(cli) as daemon, streamlearn.open(daemon.url) as remote:
        yield remote


def test_the_cut_off_event_or_reject_is_voided(feeder, tmp_path):
    feeder.create("s", "regression", "y ~ x")
    path, accounts = tmp_path / "a.csv", []
    for text in ["x,y\n1,5\n3", ",10", "00\n4,2\n", ""]:
        with path.open("a") as file:
            file.write(text)
        fed = feeder.feed("s", path)
        accounts.append((fed.accepted, feeder.rejects("s").rejected, any("half written" in note for note in fed.notes)))
    assert accounts == [(1, 1, False), (1, 0, True), (2, 0, True), (0, 0, False)]
    whole = streamlearn.Model("regression", "y ~ x")
    whole.learn_many([{"x": 1, "y": 5}, {"x": 3, "y": 1000}, {"x": 4, "y": 2}])
    assert feeder.status("s").streams[0].models[0].digest == whole.digest
    assert feeder.replay("s").exit_status == 0


@given(name=st.sampled_from(list(FILES)), cuts=st.lists(st.integers(12, 120), max_size=4), ids=st.booleans())
def test_a_file_may_be_fed_at_any_length(bench, name, cuts, ids):
    stream = bench.stream(id="id") if ids else bench.stream()
    for cut in [*sorted(cuts), None]:
        bench.db.feed(stream, bench.file(FILES[name][:cut], name))
    assert pairs(bench.db, bench.folder, stream) == [(1, 5), (2, 70), (3, 1000), (4, 2)]
    assert bench.db.rejects(stream).rejected == 0


@pytest.mark.parametrize(("cut", "rest"), [("7", "1\n5,5,7\n"), ("1", "7\n5,5,7\n")], ids=["taken", "a repeat"])
def test_a_cut_off_id_is_freed_and_costs_no_other_event(db, tmp_path, cut, rest):
    db.create("s", "regression", "y ~ x", id="id")
    for text in (f"x,y,id\n1,1,1\n2,2,{cut}", f"x,y,id\n1,1,1\n2,2,{cut}{rest}"):
        (tmp_path / "a.csv").write_text(text)
        db.feed("s", tmp_path / "a.csv")
    assert pairs(db, tmp_path) == [(1, 1), (2, 2), (5, 5)]


@pytest.mark.parametrize("retracted", [False, True])
def test_events_that_came_in_between_stay(bench, retracted):
    stream = bench.stream()
    bench.db.feed(stream, bench.file("x,y\n3,10"))
    bench.db.feed(stream, {"x": 8, "y": 9})
    if retracted:
        bench.db.retract(stream, 1)
    bench.db.feed(stream, bench.file("x,y\n3,1000\n"))
    assert pairs(bench.db, bench.folder, stream) == [(8, 9), (3, 1000)]


def test_a_follower_voids_what_a_plain_feed_cut_off(bench, monkeypatch):
    bench.db.create("s", "regression", "y ~ x")
    bench.db.feed("s", path := bench.file("x,y\n3,10"))
    with Stepped(monkeypatch, bench.db, path) as follower:
        for text in ("x,y\n3,100", "x,y\n3,1000\n4,2\n"):
            bench.file(text)
            follower.settle()
    assert pairs(bench.db, bench.folder) == [(3, 1000), (4, 2)]


def test_a_backfilled_line_cannot_be_voided(bench):
    stream = bench.stream()
    bench.db.backfill(stream, bench.file("x,y\n3,10"))
    with pytest.raises(InputError, match=r"line 2 was half written.*--again"):
        bench.db.feed(stream, bench.file("x,y\n3,1000\n"))
