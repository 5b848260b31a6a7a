"""What can go wrong between a client and its server."""

import socket
import threading
from contextlib import suppress

import pytest

import streamlearn
from tests.postgres import free_port
from tests.program import Program, digests
from tests.service.events import create, events, expected_digests, lines


class Relay:
    """Stands between a client and our own server, and cuts the line once: at the commit of the next segment."""

    def __init__(self, port):
        self._port, self._listener = port, socket.create_server(("127.0.0.1", 0))
        self.url = f"postgresql://postgres@127.0.0.1:{self._listener.getsockname()[1]}/postgres"
        self.cut = None  # "before" the server hears of the commit, or "after"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                ends = self._listener.accept()[0], socket.create_connection(("127.0.0.1", self._port))
                state = {}
                for source, target in (ends, ends[::-1]):
                    threading.Thread(target=self._copy, args=[source, target, state], daemon=True).start()

    def _copy(self, source, target, state):
        with source, suppress(OSError):
            while data := source.recv(2**20):
                state["writing"] = state.get("writing") or (
                    self.cut and b"events" in data and b"\xff\xff\xff\xff" in data
                )
                is_whole_commit = b'"rows":' in data  # A few rows are committed by one statement.
                if self.cut and (is_whole_commit or (state["writing"] and b"COMMIT" in data)):
                    if self.cut == "before" or state.get("heard"):
                        self.cut = None
                        break
                    state["heard"] = True
                elif self.cut and state.get("heard"):
                    self.cut = None
                    break
                target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()


@pytest.mark.parametrize("form", [list, iter], ids=["rows", "columns"])
@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_commit_whose_answer_is_lost_counts_once(postgres, moment, form):
    postgres.empty()
    relay, records = Relay(postgres.port), events(20)
    with streamlearn.open(relay.url) as db:
        create(db)
        db.feed("s", records[:10])
        relay.cut = moment
        fed = db.feed("s", form(records[10:]))
        assert relay.cut is None
        assert (fed.accepted, fed.position, digests(db)) == (10, 20, expected_digests(records))
    relay.close()


def test_a_pipe_outlives_a_restart_of_the_server(postgres, tmp_path):
    postgres.empty()
    records = events(40)
    with streamlearn.open(postgres.url()) as db:
        create(db)
        with Program(postgres.url(), tmp_path).start("feed", "s", "-", text=True) as feeder:
            feeder.stdin.write(lines(records[:20]))
            feeder.stdin.flush()
            while db.posterior("rate").position < 20:
                assert feeder.poll() is None
            postgres.kill()
            feeder.stdin.write(lines(records[20:]))
            feeder.stdin.flush()
            postgres.start()
            assert (feeder.communicate(timeout=60)[1], feeder.returncode) == ("", 0)
        assert digests(db) == expected_digests(records)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2@127.0.0.1:{port}/shop",
        "postgresql://me@127.0.0.1:{port}/shop?password=hunter2",
        "postgresql://me:a@hunter2@127.0.0.1:{port}/shop",
        "postgresql://me:hunter2@127.0.0.1:port/shop",
        "host=127.0.0.1 port={port} password=hunter2",
        "postgresql://me:a@127.0.0.1:{port}/hunter2@127.0.0.1:{port}/shop",
        "mysql://me:hunter2@127.0.0.1:{port}/shop",
    ],
)
def test_a_password_is_in_no_error(url):
    with pytest.raises(streamlearn.StreamlearnError) as raised:
        streamlearn.open(url.format(port=free_port()))
    assert "hunter2" not in str(raised.value)


def test_other_tables_in_the_database_are_left_alone(postgres):
    postgres.empty()
    postgres.sql("CREATE TABLE public.models AS SELECT 'theirs' AS name")
    with streamlearn.open(postgres.url().replace("postgres@", "postgres:hunter2@")) as db:
        create(db)
        assert "hunter2" not in db.status().model_dump_json()
    assert postgres.sql("SELECT name FROM public.models") == [("theirs",)]
    postgres.sql("DROP TABLE public.models")
