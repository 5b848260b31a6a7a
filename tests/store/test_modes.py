"""Who can read the files that streamlearn writes."""

import os

import pytest

import streamlearn


@pytest.fixture
def db(tmp_path):
    before = os.umask(0o022)
    with streamlearn.open(tmp_path / "a.db") as opened:
        opened.create("s", "beta", "won")
        opened.feed("s", {"won": 1})
        yield opened
    os.umask(before)


def test_new_files_are_for_their_owner_alone(db, tmp_path):
    exports = ["a.parquet", "a.csv", "a.jsonl.gz", "a.tsv.zst"]
    for name in exports:
        db.export("s", tmp_path / name)
    db.backup(tmp_path / "copy.db")
    db.plot("s", output=tmp_path / "a.svg")
    names = [*exports, "copy.db", "a.svg", "a.db", "a.db-wal", "a.db-shm", "a.db-lock"]
    assert {path.name: path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == dict.fromkeys(names, 0o600)


@pytest.mark.parametrize("mode", [0o400, 0o640, 0o664])
def test_a_file_that_is_replaced_keeps_its_mode(db, tmp_path, mode):
    (path := tmp_path / "a.csv").touch()
    path.chmod(mode)
    db.export("s", path)
    assert (path.stat().st_mode & 0o777, "won" in path.read_text()) == (mode, True)
