"""The migration from format 1 shows its progress, and loses nothing when it is cut short."""

import gzip
import os
import pty
import resource
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest

import streamlearn
from tests.formats.test_formats import assert_goes_on, assert_whole, unpacked
from tests.program import sqlite_only

KEPT = Path(__file__).with_name("1")
IDS = 60_000

KILLED = """
import os, signal, sys, streamlearn

def report(task, share):
    if str(share) == sys.argv[2]:
        os.kill(os.getpid(), signal.SIGKILL)

streamlearn.open(sys.argv[1], progress=report)
"""


@pytest.fixture
def large(tmp_path):
    """Return the stored sample with many more ids, as if the events that they belong to were in its log."""
    (path := tmp_path / "test.db").write_bytes(gzip.decompress((KEPT / "sample.db.gz").read_bytes()))
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.executemany("INSERT INTO event_ids VALUES (2, ?, 1)", [(f"n{number}",) for number in range(IDS)])
    return path


def assert_nothing_lost(location, folder, ids):
    with streamlearn.open(location, create=False) as db:
        assert_whole(db, KEPT)
        assert_goes_on(db, folder)
        assert db.feed("orders", [{"id": f"n{number}", "y": 0} for number in range(ids + 1)]).accepted == 1


def kill_at(location, share):
    assert subprocess.run([sys.executable, "-c", KILLED, location, str(share)]).returncode == -signal.SIGKILL


def test_a_kill_after_the_ids_were_hashed_loses_nothing(location, tmp_path):
    kill_at(unpacked(KEPT / "sample.db.gz", location, tmp_path), 1.0)
    assert_nothing_lost(location, tmp_path, 0)


def test_a_kill_while_the_file_is_rewritten_leaves_that_to_scrubbing(large, tmp_path):
    kill_at(large, None)
    assert_nothing_lost(large, tmp_path, IDS)
    with streamlearn.open(large) as db:
        db._context.store.scrub()
    assert large.read_bytes()[52:56] != bytes(4)  # The header now says that the file can shrink.


@sqlite_only
def test_a_full_disk_loses_nothing(large, cli, tmp_path):
    room = 2**20
    assert "is full" in cli.error("status", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)))
    assert_nothing_lost(large, tmp_path, IDS)


def test_a_terminal_shows_the_progress(large):
    program = "from streamlearn.cli import session, main; session._QUIET_SECONDS = 0; main.run()"
    screen, terminal = pty.openpty()
    command, shown = [sys.executable, "-c", program, "--db", large.name, "status"], b""
    with subprocess.Popen(command, cwd=large.parent, stderr=terminal, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(terminal)
        with suppress(OSError):  # Linux ends a terminal's output with an error.
            while more := os.read(screen, 2**16):
                shown += more
    os.close(screen)
    assert process.returncode == 0
    assert b"Migrating test.db" in shown
