from itertools import count

import pytest

import streamlearn
from streamlearn.sources import chunks
from tests.program import digests


class Bench:
    """Streams of their own for files of their own, in one SQLite database."""

    def __init__(self, db, folder):
        self.db, self.folder, self._numbers = db, folder, count()

    def stream(self, formula="y ~ x", family="regression", **options):
        name = f"s{next(self._numbers)}"
        self.db.create(name, family, formula, **options)
        return name

    def file(self, content, name="events.csv"):
        path = self.folder / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def feed(self, content, name="events.csv", model=None, **options):
        source = self.file(content, name) if isinstance(content, str | bytes) else content
        fed = self.db.feed(self.stream(**(model or {})), source, **options)
        assert fed.read == fed.accepted + fed.duplicates + fed.rejected
        return fed

    def digest(self, stream, model=None):
        return digests(self.db, stream)[model or stream]

    def rejects(self, fed):
        return sorted((found.line, found.reason, found.record) for found in self.db.rejects(fed.stream).rejects)


@pytest.fixture
def bench(tmp_path):
    with streamlearn.open(tmp_path / "reading.db") as db:
        yield Bench(db, tmp_path)


@pytest.fixture
def block_size(monkeypatch):
    return lambda size: monkeypatch.setattr(chunks, "CHUNK_BYTES", size)
