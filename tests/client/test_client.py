"""What only a client faces: a network that fails, tokens, and methods that it cannot offer."""

import inspect
import logging
import os
import re
import socket
import traceback
from pathlib import Path
from threading import Event

import pytest

import streamlearn
from streamlearn import Database, errors
from tests.client.conftest import BODY_BYTES, READ_TOKEN, TOKEN
from tests.client.test_contract import wide
from tests.program import ROOT, Program, digests
from tests.service.events import create, events, expected_digests, lines

METHODS = [name for name in vars(Database) if not name.startswith("_")]


def test_every_method_error_and_route_is_in_the_manual(served):
    python, http = ((ROOT / "docs" / name).read_text() for name in ("python.md", "http.md"))
    names = [*METHODS, *(name for name in vars(streamlearn.Model) if not name.startswith("_")), *streamlearn.__all__]
    names += [name for name in vars(errors) if name.endswith("Error")]
    assert [name for name in names if not re.search(rf"`(streamlearn\.)?{name}[`(]", python)] == []
    for name in METHODS:
        parameters = inspect.signature(getattr(Database, name)).parameters.values()
        options = [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]
        assert [option for option in options if not re.search(rf"`({name}\(.*\b)?{option}\b", python)] == []
    paths = served.http.get("/openapi.json", headers={"authorization": f"Bearer {TOKEN}"}).json()["paths"]
    routes = {f"{verb.upper()} {path}" for path, verbs in paths.items() for verb in verbs}
    assert set(re.findall(r"`((?:GET|POST|DELETE) /[^`]*)`", http)) == routes


@pytest.mark.parametrize("fault", ["lost", "cut", 502])
def test_every_write_is_done_once_however_its_first_try_fails(proxy, fault):
    Path("a.jsonl").write_text(lines(records := events(400)))
    Path("m.toml").write_text('[models.more]\nfamily = "poisson"\nformula = "won"\nstream = "s"\n')
    with streamlearn.open(proxy.url, token=TOKEN) as db:
        proxy.fail_first_tries(fault)
        create(db)
        assert db.apply("m.toml").models[0].created
        assert db.drop("more").models == ["more"]
        assert (db.feed("s", records[:5]).position, db.feed("s", "a.jsonl", again=True).accepted) == (5, 400)
        assert db.retract("s", 1, 2).retracted == [1, 2]
        db.export("s", "a.parquet")
        db.drop("s", stream=True)
        assert db.replay(from_file="a.parquet").position == 407
        assert digests(db) == expected_digests(records[2:5] + records)
        assert db.create("named", "beta", "won", id="id").created
        db.feed("named", records[:1])
        assert db.retract("named", id="0-0").retracted == [1]
    assert proxy.paths.count("/streams/named/retractions") == 2


def test_a_feed_that_is_given_up_or_stopped_goes_on_where_it_was(proxy, remote, monkeypatch):
    create(remote)
    Path("a.jsonl").write_text(lines(records := events(2000)))
    monkeypatch.setenv("STREAMLEARN_RETRY_SECONDS", "0.1")
    with streamlearn.open(proxy.url, token=TOKEN) as db:
        proxy.fault = lambda request: "lost" if request.path.endswith("parcels") else None
        with pytest.raises(errors.StoreError, match=r"no answer from .* may or may not have been done"):
            db.feed("s", "a.jsonl")
        assert 0 < (first := remote.status().streams[0].position) < 2000
        stop = Event()
        proxy.fault = lambda request: stop.set() if request.path.endswith("parcels") else None
        with pytest.raises(errors.InputError, match="Stopped after"):
            db.feed("s", "a.jsonl", stop=stop)
    assert remote.status().streams[0].position > first
    remote.feed("s", "a.jsonl")
    assert digests(remote) == expected_digests(records)


def test_a_proxys_smaller_limit_is_found_by_trying(proxy, remote):
    create(remote)
    Path("a.jsonl").write_text(lines(records := events(300)))
    proxy.fault = lambda request: 413 if len(request.body) > 2**13 else None
    with streamlearn.open(proxy.url, token=TOKEN) as db:
        assert [(fed.accepted, fed.notes) for fed in (db.feed("s", "a.jsonl"), db.feed("s", records))] == [
            (300, [])
        ] * 2
        with pytest.raises(errors.LimitError, match="refuses a request of this size"):
            db.feed("s", records[0] | {"note": "x" * 2**13})
    assert digests(remote) == expected_digests(records * 2)


def test_a_stream_that_is_made_anew_gets_none_of_an_older_feed(proxy, remote):
    create(remote)
    with streamlearn.open(proxy.url, token=TOKEN) as db:
        proxy.fault = lambda request: (
            (request.path.endswith("parcels") and remote.drop("s", stream=True) and create(remote)) or None
        )
        with pytest.raises(errors.NotFoundError, match="dropped while it was in use"):
            db.feed("s", iter(events(3)))
    assert remote.status().streams[0].position == 0


def test_predictions_are_all_at_one_position(proxy, remote):
    create(remote)
    remote.feed("s", events(20))
    Path("a.jsonl").write_text(lines(events(4000)))
    with streamlearn.open(proxy.url, token=TOKEN) as db:
        proxy.fault = lambda request: remote.feed("s", events(1)) and None
        found = db.predict("line", "a.jsonl")
    assert (found.position, {entry.n for entry in found.predictions}) == (21, {21})
    assert proxy.paths.count("/models/line/predict_rows") > 2


def test_small_calls_take_few_requests(proxy, remote, local):
    points = [*events(2), {"shop": "new", "x": "0.5", "other": None}, {"shop": 7, "x": "many"}, {}]
    create(remote)
    create(local)
    with streamlearn.open(proxy.url, token=TOKEN) as db:
        assert db.feed("s", events(9)) == local.feed("s", events(9))
        assert db.predict("line", points, at=8) == local.predict("line", points, at=8)
        assert [path.rpartition("/")[2] for path in proxy.paths] == ["server", "records", "predict_each"]
        assert db.predict("line", iter(points)) == db.predict("line", points)
        assert db.predict("line", []) == local.predict("line", [])


def test_a_long_wait_for_the_daemon_is_told_once(proxy, monkeypatch, caplog):
    monkeypatch.setattr("streamlearn.client.connection._LONGEST_PAUSE_SECONDS", 0.1)
    with streamlearn.open(proxy.url, token=TOKEN) as db:
        proxy.fault = lambda request: 502 if len(proxy.paths) < 6 else None
        assert db.models().models == []
    assert caplog.text.count("Trying again for up to 60 s") == 1


def test_the_read_only_token_asks_and_does_no_more(served, remote):
    create(remote)
    remote.feed("s", events(20))
    remote.export("s", "a.parquet")
    Path("m.toml").write_text('[models.more]\nfamily = "poisson"\nformula = "won"\n')
    before = remote.status()
    with streamlearn.open(served.url, token=READ_TOKEN) as db:
        assert (db.status(), db.predict("line", events(2))) == (before, remote.predict("line", events(2)))
        for call in (lambda: db.feed("s", events(1)), lambda: db.apply("m.toml"), lambda: db.drop("rate")):
            with pytest.raises(errors.AccessError, match="may only read"):
                call()
    headers = {"authorization": f"Bearer {READ_TOKEN}"}
    paths = served.http.get("/openapi.json", headers=headers).json()["paths"]
    allowed = {
        path.rpartition("/")[2]
        for path, verbs in paths.items()
        for verb in verbs.keys() - {"get"}
        if served.http.request(verb, path.format(name="rate", stream="s"), headers=headers, json={}).status_code != 403
    }
    questions = {"posterior", "predict", "predict_at", "predict_rows", "compare", "choose", "evaluate", "select"}
    assert allowed == questions | {"changes", "chart", "predict_each", "report"}
    assert remote.status() == before


def test_the_token_shows_nowhere_and_follows_no_redirect(served, proxy, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        proxy.fault = lambda request: 307
        for kind, words, url, token in [
            (errors.AccessError, "needs a valid token", served.url, None),
            (errors.AccessError, "needs a valid token", served.url, f"{TOKEN}é"),
            (errors.AccessError, "one word", served.url, f"{TOKEN}\nx: y"),
            (errors.AccessError, "goes with a daemon's URL", "a.db", TOKEN),
            (errors.StoreError, "redirects", proxy.url, TOKEN),
            (errors.StoreError, "no such route", f"{served.url}/api", TOKEN),
            (errors.StoreError, "Connection refused", f"http://127.0.0.1:{unheard.getsockname()[1]}", TOKEN),
            (errors.StoreError, "looks like", served.url.replace("//", f"//me:{TOKEN}@"), None),
            (errors.StoreError, "looks like", f"{served.url}?token={TOKEN}", None),
        ]:
            with pytest.raises(kind, match=words) as raised:
                streamlearn.open(url, token=token)
            assert TOKEN not in "".join(traceback.format_exception(raised.value))
    assert proxy.paths == ["/server"]
    monkeypatch.setenv("STREAMLEARN_TOKEN", TOKEN)
    monkeypatch.setenv("STREAMLEARN_DB", f"{served.url}/")
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    with streamlearn.open() as db:
        assert (db.name, db.status().streams) == (served.url, [])
        assert TOKEN not in f"{db!r} {vars(db)} {vars(db._connection)} {caplog.text}"


def test_what_cannot_be_done_through_a_daemon_says_so(remote):
    create(remote)
    remote.feed("s", wide(200) + wide(200, 1))
    remote.export("s", "a.parquet")
    for kind, words, call in [
        (errors.LocalOnlyError, "Serving takes the database itself", lambda: remote.daemon()),
        (errors.LocalOnlyError, "A backfill takes", lambda: remote.backfill("s", "a.parquet")),
        (errors.LocalOnlyError, "backfilled files takes", lambda: remote.replay("s", files=True)),
        (errors.LocalOnlyError, "serve --follow", lambda: remote.feed("s", "kafka://127.0.0.1:1/topic")),
        (
            errors.LimitError,
            f"a.parquet is larger than the {BODY_BYTES:,}",
            lambda: remote.replay(from_file="a.parquet"),
        ),
        (errors.LimitError, "STREAMLEARN_MAX_BODY_BYTES", lambda: remote.feed("s", {"note": "x" * BODY_BYTES})),
        (errors.StoreError, "has been closed", lambda: remote.close() or remote.models()),
    ]:
        with pytest.raises(kind, match=words):
            call()


def test_the_command_line_takes_a_url(served, remote, tmp_path):
    cli, options = Program(served.url, tmp_path), {"env": os.environ | {"STREAMLEARN_TOKEN": TOKEN}}
    create(remote)
    fed = cli.json("feed", "s", input=lines(records := events(5)) + "{oops\n", status=3, **options)
    assert (fed["accepted"], remote.rejects("s").rejects[0].source) == (5, "standard input")
    assert digests(remote) == expected_digests(records)
    assert (
        cli.run("posterior", "rate", **options).stdout
        == Program(served.location, tmp_path).run("posterior", "rate").stdout
    )
    assert "needs a valid token" in cli.error("status")
