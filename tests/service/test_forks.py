"""A forked worker works, or fails at once with the remedy. Each case runs in a new process, where polars is unused."""

import json
import socket
import subprocess
import sys

import httpx
import pytest

import streamlearn
from tests.program import sqlite_only

REMEDY = "start workers with multiprocessing's 'spawn'"


def run(program, *arguments):
    command = [sys.executable, "-W", "ignore", "-c", program, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def count(location):
    with streamlearn.open(location) as db:
        return db.posterior("m").posteriors[0].n


OUTLIVING_WORKER = """
import multiprocessing, os, sys, streamlearn
context = multiprocessing.get_context("fork")
fed, closed = context.Event(), context.Event()

def work():
    own = streamlearn.open(sys.argv[1])
    own.feed("m", {"y": 1})
    fed.set()
    closed.wait()
    for _ in range(10):
        own.feed("m", {"y": 1})
    os._exit(0)

with streamlearn.open(sys.argv[1]) as db:
    db.create("m", "beta", "y")
    (worker := context.Process(target=work, daemon=True)).start()
    assert fed.wait(100)
    db.feed("m", {"y": 0})
closed.set()
worker.join()
"""


def test_a_worker_keeps_its_events_when_the_parent_closes(location):
    run(OUTLIVING_WORKER, location)
    assert count(location) == 12


AFTER_A_FEED = """
import json, multiprocessing, sys, streamlearn
db, model = streamlearn.open(sys.argv[1]), streamlearn.Model("beta", "y", by="key")
db.create("m", "beta", "y")
db.feed("m", sys.argv[2])
model.learn_many({"y": 1, "key": str(key)} for key in range(3000))
model.predict_one({"key": "1"})
WORK = [
    lambda: streamlearn.open(sys.argv[1]).feed("m", sys.argv[2], again=True),
    lambda: streamlearn.Model("beta", "y"),
    lambda: model.learn_one({"y": 1, "key": "1"}),
    lambda: model.learn_many([{"y": 1, "key": "1"}]),
    lambda: model.predict_one({"key": "1"}),
    lambda: model.predict_many([{"key": "1"}]),
    lambda: model.posteriors(),
    lambda: model.digest,
]

def attempt(number):
    try:
        WORK[number]()
    except streamlearn.StreamlearnError as error:
        return str(error)

with multiprocessing.get_context("fork").Pool(1) as pool:
    print(json.dumps(pool.map_async(attempt, range(len(WORK))).get(60)))
db.feed("m", {"y": 0})
"""


def test_a_fork_after_a_feed_fails_with_the_remedy_and_the_parent_goes_on(location, tmp_path):
    (path := tmp_path / "events.jsonl").write_text('{"y": 1}\n' * 50)
    assert [REMEDY in str(message) for message in json.loads(run(AFTER_A_FEED, location, path))] == [True] * 8
    assert count(location) == 51


LATE_IMPORT = """
import os, sys, polars as pl
if sys.argv[1] == "computed":
    pl.DataFrame({"key": [1, 2, 1]}).group_by("key").len()
if os.fork() == 0:
    import streamlearn
    try:
        print(streamlearn.Model("beta", "y").posterior().mean, flush=True)
    except streamlearn.StreamlearnError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
"""


@pytest.mark.parametrize(("parent", "expected"), [("imported", "0.5"), ("computed", REMEDY)])
def test_a_worker_that_is_the_first_to_import_streamlearn(parent, expected):
    assert expected in run(LATE_IMPORT, parent)


IN_A_TRANSACTION = """
import os, sys, streamlearn
db = streamlearn.open(sys.argv[1])
reading, writing = os.pipe()
with db._context.store.write():
    if os.fork() == 0:
        os.read(reading, 1)
        try:
            streamlearn.open(sys.argv[1])
        except streamlearn.StreamlearnError as error:
            print(error, flush=True)
        os._exit(0)
try:
    db.create("m", "beta", "y")  # The child has a copy of the descriptor that held the writers' lock.
finally:
    os.write(writing, b".")
os.wait()
"""


@sqlite_only
def test_a_fork_during_a_transaction_is_refused_and_holds_no_lock(location):
    assert "was forked while its parent was using" in run(IN_A_TRANSACTION, location)


APPLICATION = """
import os, streamlearn
with streamlearn.open() as db:
    db.create("m", "beta", "y")
    if os.getenv("FEED_FIRST"):
        db.feed("m", "events.jsonl")
kept_open, own = streamlearn.open(), []

def application(request, start):
    start("200 OK", [])
    try:
        if not own:
            own.append(streamlearn.open())
        return [b"%d accepted" % own[0].feed("m", {"y": 1}).accepted]
    except streamlearn.StreamlearnError as error:
        return [str(error).encode()]
"""


@sqlite_only
@pytest.mark.parametrize(("feed_first", "reply", "total"), [("", "1 accepted", 10), ("yes", "without --preload", 50)])
def test_gunicorn_with_preload(location, tmp_path, monkeypatch, feed_first, reply, total):
    (tmp_path / "shop.py").write_text(APPLICATION)
    (tmp_path / "events.jsonl").write_text('{"y": 1}\n' * 50)
    for name, value in {"STREAMLEARN_DB": location, "FEED_FIRST": feed_first}.items():
        monkeypatch.setenv(name, value)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = [
            "--preload",
            "--workers=2",
            "--timeout=120",
            "--no-control-socket",
            f"--bind=fd://{listener.fileno()}",
        ]
        command = [sys.executable, "-m", "gunicorn", *options, "shop"]
        with subprocess.Popen(command, cwd=tmp_path, pass_fds=[listener.fileno()]) as server:
            try:
                url = f"http://127.0.0.1:{listener.getsockname()[1]}"
                for _ in range(10):
                    assert reply in httpx.get(url, timeout=120, trust_env=False).text
            finally:
                server.terminate()
    assert count(location) == total
