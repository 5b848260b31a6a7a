"""The code of version 0.1.0, taken from git, writes a database and goes on running while it is migrated."""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from sqlalchemy import select

import streamlearn
from streamlearn.store.tables import metadata, writers
from tests.formats.test_formats import assert_close
from tests.program import ROOT, digests

RELEASE = "84adf15"
COMMIT_BYTES = 16  # A segment of format 1 has two int64 for each commit.
PIPES = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)


@pytest.fixture(scope="session")
def release(request):
    """Return a folder with the release's code. It lasts from run to run, and so do the kernels compiled in it."""
    folder = request.config.cache.mkdir(f"release-{RELEASE}") / "code"
    if not folder.exists():
        archive = shutil.which("git") and subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
        if not archive or archive.returncode:
            pytest.skip(f"needs git, and the commit {RELEASE} in this checkout's history")
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(draft := folder.with_name(str(os.getpid())), filter="data")
        if not folder.exists():
            draft.rename(folder)
    return folder


def contents(db):
    with db._context.store.read() as connection:
        tables = [table for table in metadata.sorted_tables if table is not writers]  # A client leaves it on closing.
        return {table.name: connection.execute(select(table)).all() for table in tables}


def assert_same(db, held):
    assert digests(db) == held["digests"]
    for model, at, expected in held["answers"]:
        assert_close(db.posterior(model, at=at).model_dump(mode="json")["posteriors"], expected)
    assert [db.replay(stream).exit_status for stream in ("shop", "orders")] == [0, 0]
    assert db.feed("orders", [{"id": f"order {number}", "y": number} for number in range(5000)]).accepted == 1


def test_the_release_stops_writing_and_all_that_it_wrote_gives_the_same_answers(release, location, tmp_path):
    command = [sys.executable, "-P", Path(__file__).with_name("release.py"), location]
    environment = os.environ | {"PYTHONPATH": str(release)}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, text=True, **PIPES) as old:
        held = json.loads(old.stdout.readline() or pytest.fail(old.stderr.read()))
        with streamlearn.open(location) as db:
            before = contents(db)
            output, errors = old.communicate("\n")
            assert contents(db) == before
            assert "Traceback" not in errors
            assert [name for name, error in json.loads(output).items() if not error] == []
            assert "newer streamlearn" in json.loads(output)["open"]

            assert Path(held["code"]).is_relative_to(release)
            assert {model.spec.family for model in db.models().models} == set(held["families"])
            assert {row.kind for row in before["segments"]} == {"events", "retractions", "backfill"}
            assert max(len(row.arrivals) for row in before["segments"]) > COMMIT_BYTES  # Some were merged.
            assert_same(db, held)
    with streamlearn.open(tmp_path / "imported.db") as db:
        assert [db.replay(from_file=tmp_path / f"{name}.parquet").exit_status for name in ("shop", "orders")] == [0, 0]
        assert_same(db, held)
