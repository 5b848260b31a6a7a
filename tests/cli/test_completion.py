"""Tab, as click asks for it and in a real bash."""

import os
import pty
import select
import shlex
import shutil
import subprocess
import sys

import pytest
from click.testing import CliRunner

import streamlearn
from streamlearn.cli.main import cli as commands
from tests.program import sqlite_only, wait_until
from tests.service.events import create


def offered(line, **environment):
    words = line.split(" ")
    asked = {
        "_STREAMLEARN_COMPLETE": "bash_complete",
        "COMP_WORDS": f"streamlearn {line}",
        "COMP_CWORD": str(len(words)),
    }
    result = CliRunner().invoke(commands, prog_name="streamlearn", env=asked | environment, catch_exceptions=False)
    assert (result.exit_code, result.stderr) == (0, "")
    return [word.removeprefix("plain,") for word in result.stdout.split()]


def test_models_streams_and_files_are_offered_where_they_fit(db, location):
    create(db)
    for line, expected in [
        ("posterior ", ["line", "rate"]),
        ("compare --at 3 r", ["rate"]),
        ("publish line r", ["rate"]),
        ("posterior rate ", []),
        ("feed ", ["s"]),
        ("feed s ", ["file,"]),
        ("predict line --input ", ["file,"]),
        ("create ", []),
        ("create m beta won --stream ", ["s"]),
        ("drop ", ["line", "rate"]),
        ("drop --stream ", ["s"]),
        ("--db ", ["file,"]),
    ]:
        assert offered(line, STREAMLEARN_DB=location) == expected, line
    assert offered(f"--db {location} status ", STREAMLEARN_DB="elsewhere.db") == ["s"]


def test_it_creates_nothing_and_fails_in_silence(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with streamlearn.open("closed.db") as db:
        create(db)
    (tmp_path / "junk.db").write_text("junk" * 100)
    before = sorted(tmp_path.iterdir())
    assert offered("--db closed.db posterior ") == ["line", "rate"]
    for words in ("", "--db junk.db ", "--db . ", "--db no/such.db ", "--db mysql://x ", "--db postgresql://[ "):
        assert offered(f"{words}posterior ") == []
    assert sorted(tmp_path.iterdir()) == before


@sqlite_only
def test_it_imports_nothing_heavy(db, location):
    create(db)
    asked = {"_STREAMLEARN_COMPLETE": "bash_complete", "COMP_WORDS": "streamlearn posterior r", "COMP_CWORD": "2"}
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "streamlearn"],
        env=os.environ | asked | {"STREAMLEARN_DB": location},
        capture_output=True,
        text=True,
    )
    assert done.stdout == "plain,rate\n"
    assert not {"numpy", "polars", "pydantic", "sqlalchemy"} & set(done.stderr.split())


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_a_real_bash_completes_names(db, location, tmp_path):
    create(db, stream="shop")
    program = tmp_path / "streamlearn"
    program.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m streamlearn "$@"\n')
    program.chmod(0o755)
    (tmp_path / "events.csv").touch()
    (tmp_path / "rc").write_text('eval "$(_STREAMLEARN_COMPLETE=bash_source streamlearn)"; PS1="ready> "')
    screen, terminal = pty.openpty()
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "TERM": "dumb", "HISTFILE": "", "INPUTRC": os.devnull}
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], terminal)
    shell = subprocess.Popen(
        ["bash", "--rcfile", "rc", "-i"], cwd=tmp_path, env=os.environ | environment, start_new_session=True, **streams
    )
    heard = bytearray()

    def listen():
        heard.extend(os.read(screen, 2**16) if select.select([screen], [], [], 0)[0] else b"")
        return heard

    def completed(typed):
        """The line after Tab, which is then echoed into a file and not run."""
        os.write(screen, f"streamlearn {typed}\t > line\x01echo \n".encode())
        line = tmp_path / "line"
        text = wait_until(lambda: listen() and line.exists() and line.read_text())
        line.unlink()
        return text.split()[-1]

    try:
        wait_until(lambda: b"ready> " in listen())
        assert completed(f"--db {location} posterior r") == "rate"
        assert completed(f"--db={location} create m beta won --stream=") == "--stream=shop"
        assert completed(f"--db {location} feed shop ev") == "events.csv"
    finally:
        shell.kill()
        shell.wait()
        os.close(screen)
        os.close(terminal)
