"""Starting, stopping, tokens, overload and a full disk."""

import json
import os
import resource
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from streamlearn.store import replies
from tests.program import digests, postgres_only, sqlite_only, wait_until
from tests.server.daemon import Daemon, assert_problem
from tests.service.events import create, events, expected_digests, logged
from tests.stress import crash, rotate


@sqlite_only
def test_another_address_needs_a_token(cli):
    assert "needs a token" in cli.error("serve", "--host", "0.0.0.0")
    assert "must be one word" in cli.error("serve", env=os.environ | {"STREAMLEARN_TOKEN": ""})
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Cannot listen" in cli.error("serve", "--port", taken.getsockname()[1])
    assert not list(cli.folder.iterdir())


@sqlite_only
def test_tokens(db, cli):
    create(db)
    (cli.folder / "read").write_text("look-only\n")
    options = "--read-token-file", "read", "--allow-host", "learn.test"
    with Daemon(cli, *options, env=os.environ | {"STREAMLEARN_TOKEN": "open-sesame"}) as daemon:
        full, read = ({"authorization": f"Bearer {token}"} for token in ("open-sesame", "look-only"))
        assert daemon.http.get("/healthz", headers={"host": "learn.test:80"}).json() == {"status": "ok"}
        for headers in ({}, {"authorization": "Bearer open-sesam"}, {"authorization": "Basic open-sesame"}):
            assert_problem(daemon.post({}, **headers), 401, "token")
            for path in ("/models", "/metrics", "/openapi.json"):
                assert daemon.http.get(path, headers=headers).headers["www-authenticate"] == "Bearer"
        for path in ("/streams/s/events", "/streams/s/retractions", "/models"):
            assert_problem(daemon.http.post(path, json={}, headers=read), 403, "only read")
        assert daemon.post(events(1), **full).json()["position"] == 1
        assert daemon.http.post("/models/rate/predict", json={}, headers=read).json()["position"] == 1
    assert "sesam" not in json.dumps(daemon.log())


def test_upkeep_clears_expired_keys_and_no_others(db, cli):
    create(db)
    with db._context.store.write() as connection:
        replies.add(connection, replies.NO_STREAM, "lasting", replies.Reply("", ""))
    with Daemon(cli, env=os.environ | {"STREAMLEARN_KEY_LIFETIME_SECONDS": "0.01"}) as daemon:
        [event] = events(1)
        assert daemon.post(event, idempotency_key="k").json()["position"] == 1
        wait_until(lambda: daemon.post(event, idempotency_key="k").json()["position"] == 2)
    assert db._context.store.reading(lambda connection: replies.find(connection, replies.NO_STREAM, ["lasting"]))


def admitted(daemon, record):
    """The test's own polling may hold the last place just when this comes."""
    return wait_until(lambda: (reply := daemon.post(record)).status_code != 503 and reply)


@sqlite_only
def test_overload_gets_503_and_sigterm_answers_what_is_waiting(db, cli):
    create(db)
    with Daemon(cli, env=os.environ | {"STREAMLEARN_MAX_REQUESTS": "4"}) as daemon, ThreadPoolExecutor(4) as threads:
        with db._context.store.write():
            waiting = []
            for count, record in enumerate(events(4), start=1):
                assert daemon.http.get("/models/rate/posterior").json()["position"] == 0  # Queries do not wait.
                waiting.append(threads.submit(admitted, daemon, record))
                wait_until(
                    lambda count=count: count == 4 or f"in_flight {count + 1}" in daemon.http.get("/metrics").text
                )
            refused = wait_until(lambda: (reply := daemon.http.get("/models")).status_code == 503 and reply)
            assert refused.headers["retry-after"] == "1"
            daemon.process.send_signal(signal.SIGTERM)
            assert not any(reply.done() for reply in waiting)
        assert sorted(reply.result().json()["position"] for reply in waiting) == [1, 2, 3, 4]
        assert daemon.process.wait(60) == 0
        daemon.http.close()
    assert daemon.log()[-1]["message"] == "Stopped"


SIGNALLED_AT_THE_LAST_MOMENT = """
import signal, uvicorn
from streamlearn.cli.main import run

start = uvicorn.Server.run
uvicorn.Server.run = lambda *arguments: (signal.raise_signal(signal.SIGTERM), start(*arguments))
run()
"""


@sqlite_only
def test_sigterm_just_before_the_server_starts_stops_it(location):
    command = [sys.executable, "-c", SIGNALLED_AT_THE_LAST_MOMENT, "--db", location, "serve", "--port", "0"]
    assert subprocess.run(command, capture_output=True, timeout=60).returncode == 0


@sqlite_only
def test_a_full_disk_acknowledges_nothing_and_passes(db, cli):
    create(db, id="id")
    records = events(20)
    with Daemon(cli) as daemon:
        daemon.post(records[:10])
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (2**14, resource.RLIM_INFINITY))
        assert_problem(daemon.post(records[10:], idempotency_key="k"), 503, "is full")
        assert daemon.http.get("/models/rate/posterior").json()["position"] == 10
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert daemon.post(records[10:], idempotency_key="k").json()["accepted"] == 10
    assert digests(db) == expected_digests(records)


@sqlite_only
def test_a_model_past_its_limit_stops_no_other(db, cli):
    db.create("small", "beta", "won", stream="s")
    db.create("large", "beta", "won", by="id", stream="s")
    with Daemon(cli, env=os.environ | {"STREAMLEARN_MAX_MODEL_BYTES": "1000"}) as daemon:
        for seed in range(2):
            assert "large is not learning" in daemon.post(events(50, seed)).json()["notes"][0]
        assert daemon.http.get("/models/small/posterior").json()["posteriors"][0]["n"] == 100
    assert len(db.posterior("large").posteriors) == 100


@postgres_only
def test_two_daemons_share_one_database(db, cli, tmp_path, postgres):
    create(db, id="id")
    records = events(150)
    with Daemon(cli) as one, Daemon(cli) as other, ThreadPoolExecutor(8) as threads:
        replies = [threads.submit(daemon.post, record) for record in records for daemon in (one, other)]
        assert sum(reply.result().json()["accepted"] for reply in replies) == 150
        postgres.kill()
        assert_problem(
            one.http.get("/healthz"), 503, "Cannot reach the database, or write to it; the daemon's log says why."
        )
        assert one.log()[-1]["level"] == "error"
        postgres.start()
        assert one.http.get("/models/line/posterior").json() == other.http.get("/models/line/posterior").json()
    assert digests(db) == expected_digests(logged(db, tmp_path))


def test_kills_lose_nothing_and_double_nothing(request, cli, location):
    crash.run(cli, kills=4, server=request.getfixturevalue("postgres") if "://" in location else None)


@sqlite_only
@pytest.mark.parametrize("mode", rotate.MODES)
def test_logrotate(cli, mode):
    if not rotate.LOGROTATE:
        pytest.skip("needs logrotate")
    rotate.run(cli, mode, restarts=2)
