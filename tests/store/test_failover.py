"""State follows the log's content: after a failover, a restore or a flipped bit, no answer mixes or misleads."""

import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

import streamlearn
from streamlearn.errors import DamagedError
from tests.postgres import Server, programs
from tests.program import Program, sqlite_only, wait_until
from tests.server.daemon import Daemon


class Primary(Server):
    def make_standby(self):
        """A real standby's files, which hold all that has been committed so far and will get no more."""
        copy = [programs() / "pg_basebackup", "-d", self.url(), "-D", "standby", "-R", "-c", "fast", "--no-sync"]
        subprocess.run(copy, check=True, **self._as)

    def fail_over(self):
        """The standby takes the primary's place and address, and is promoted."""
        self.kill()
        shutil.rmtree(self._folder / "data")
        (self._folder / "standby").rename(self._folder / "data")
        self.start()
        assert self.sql("SELECT pg_is_in_recovery()") == [(True,)]
        self.sql("SELECT pg_promote(false)")
        wait_until(lambda: self.sql("SELECT pg_is_in_recovery()") == [(False,)])


@pytest.mark.parametrize("losses", [60, 100, 140], ids=["shorter", "as long", "longer"])
def test_a_daemon_follows_the_history_of_a_promoted_standby(postgres, tmp_path, losses):
    def ask():
        [found] = daemon.http.get("/models/s/posterior").json()["posteriors"]
        return found["a"], found["b"]

    with Primary() as server, streamlearn.open(server.url()) as db:
        db.create("s", "beta", "won")
        db.feed("s", [{"won": 0}] * 50)
        server.make_standby()
        with Daemon(Program(server.url(), tmp_path)) as daemon:
            daemon.post([{"won": 1}] * 100)
            db.retract("s", 1)
            assert ask() == (101, 50)
            assert db.posterior("s").posteriors[0].b == 50
            server.fail_over()
            with streamlearn.open(server.url()) as other:
                other.feed("s", [{"won": 0}] * (losses + 1))
            assert ask() == (1, 52 + losses)
            assert daemon.post({"won": 0}).json()["position"] == 52 + losses
            (tmp_path / "a.csv").write_text("won\n0\n")
            db.feed("s", tmp_path / "a.csv")  # This saves a snapshot.
            assert ask() == (1, 54 + losses)
        with streamlearn.open(server.url()) as fresh:
            assert (fresh.posterior("s").posteriors[0].a, fresh.replay("s").exit_status) == (1, 0)


def prepared(location):
    with streamlearn.open(location) as db:
        db.create("s", "beta", "won", prior="a=1,b=1")
        db.feed("s", [{"won": 1}] * 10)
        db.retract("s", 1, 2)


@sqlite_only
def test_a_flipped_bit_in_a_definition_is_found(location):
    prepared(location)
    Path(location).write_bytes(Path(location).read_bytes().replace(b"a=1,b=1", b"a=3,b=1"))
    with streamlearn.open(location) as db:
        for ask in db.posterior, db.replay:
            with pytest.raises(DamagedError, match="definition"):
                ask("s")


@sqlite_only
@pytest.mark.parametrize("table", ["models", "streams"])
def test_a_flipped_bit_in_a_name_is_an_error_and_no_endless_search(location, table):
    with streamlearn.open(location) as db:
        db.create("clicks", "beta", "won")
    with closing(sqlite3.connect(location)) as connection:
        [(page,)] = connection.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", [table])
        [(size,)] = connection.execute("PRAGMA page_size")
    damaged = bytearray(Path(location).read_bytes())
    damaged[damaged.index(b"clicks", (page - 1) * size)] ^= 1
    Path(location).write_bytes(damaged)
    with streamlearn.open(location) as db, pytest.raises(DamagedError):
        db.feed("clicks", {"won": 1})
        db.posterior("clicks")


@sqlite_only
def test_no_flipped_bit_in_the_index_of_retractions_changes_an_answer(location, tmp_path):
    prepared(location)
    with closing(sqlite3.connect(location)) as connection:
        [(page,)] = connection.execute("SELECT rootpage FROM sqlite_master WHERE name = 'special_segments'")
        [(size,)] = connection.execute("PRAGMA page_size")
    whole, outcomes = Path(location).read_bytes(), set()
    for place in [
        (page - 1) * size + 4,
        *range(page * size - 8, page * size),
    ]:  # Its count, and its one entry
        for bit in 1, 8:
            damaged = bytearray(whole)
            damaged[place] ^= bit
            (path := tmp_path / f"{place}-{bit}.db").write_bytes(damaged)
            with streamlearn.open(path) as db:
                try:
                    outcomes.add(db.posterior("s").posteriors[0].a)
                except DamagedError:
                    outcomes.add("damaged")
                    with pytest.raises(DamagedError):
                        db.replay("s")
    assert outcomes == {9, "damaged"}


@sqlite_only
@pytest.mark.parametrize(
    "change", ["streams SET retracted = 0", "streams SET position = 10", "segments SET last_arrival = 5"]
)
def test_damage_to_what_is_read_without_the_blobs_fails_replay(location, change):
    prepared(location)
    with closing(sqlite3.connect(location)) as connection, connection:
        connection.execute(f"UPDATE {change}")
    with streamlearn.open(location) as db, pytest.raises(DamagedError):
        db.replay("s")
