"""A backup or an export that is cut short leaves nothing behind."""

import signal
import subprocess
import sys

import pytest

from tests.program import sqlite_only
from tests.service.events import create, events

pytestmark = sqlite_only

# The program pauses where it would sync its finished draft.
PAUSING = """
import os, signal, time
from streamlearn.cli.main import run

def pause(descriptor):
    print(flush=True)
    while True:
        time.sleep(0.01)

os.fsync = pause
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests may run under nohup.
run()
"""


@pytest.fixture
def folder(db, tmp_path):
    create(db)
    db.feed("s", events(10))
    (path := tmp_path / "out").mkdir()
    return path


def paused(location, folder, *words):
    command = [sys.executable, "-c", PAUSING, "--db", location, *words]
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE)
    assert process.stdout.readline() == b"\n"
    return process


@pytest.mark.parametrize(
    ("number", "command"),
    [(signal.SIGTERM, "backup copy.db"), (signal.SIGTERM, "export s s.parquet"), (signal.SIGHUP, "export s s.csv")],
)
def test_a_signal_leaves_no_draft(location, folder, number, command):
    with paused(location, folder, *command.split()) as process:
        drafts = list(folder.iterdir())
        process.send_signal(number)
    assert (process.returncode, len(drafts), list(folder.iterdir())) == (-number, 1, [])


def test_the_next_write_removes_a_killed_processs_draft_but_not_a_living_ones(db, location, folder):
    with paused(location, folder, "backup", "copy.db") as process:
        try:
            db.export("s", folder / "s.csv")
            assert len(list(folder.iterdir())) == 2
        finally:
            process.kill()
    db.export("s", folder / "s.csv")
    assert list(folder.iterdir()) == [folder / "s.csv"]
