"""Running streamlearn as its users do."""

import json
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

sqlite_only = pytest.mark.parametrize("location", ["sqlite"], indirect=True)
postgres_only = pytest.mark.parametrize("location", ["postgresql"], indirect=True)


class Program:
    def __init__(self, location, folder):
        self.location, self.folder = location, folder

    def _command(self, words):
        return [sys.executable, "-m", "streamlearn", "--db", self.location, *map(str, words)]

    def run(self, *words, status=0, **options):
        """Run a command to its end, and check its exit status."""
        options.setdefault("input", "")
        done = subprocess.run(
            self._command(words), cwd=self.folder, capture_output=True, text=True, timeout=120, **options
        )
        done.stderr = re.sub("Note: Compiling .*\n", "", done.stderr)  # Whichever test first needs a kernel gets this.
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == status, done.stderr
        return done

    def json(self, *words, **options):
        return json.loads(self.run(*words, "--json", **options).stdout, parse_constant=_refuse)

    def error(self, *words, status=1, **options):
        """The one line with which a command fails."""
        done = self.run(*words, status=status, **options)
        assert done.stdout == ""
        assert status == 2 or len(done.stderr.splitlines()) == 1, done.stderr
        return done.stderr

    def start(self, *words, **options):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        return subprocess.Popen(self._command(words), cwd=self.folder, **(pipes | options))


def _refuse(constant):
    raise AssertionError(f"{constant} is not JSON")


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.005)
    return found


def digests(db, stream=None):
    return {model.model: model.digest for found in db.status(stream).streams for model in found.models}
