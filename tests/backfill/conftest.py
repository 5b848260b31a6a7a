import pytest

from streamlearn.service.history import backfill


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(backfill, "PART_BYTES", 2**13)
    monkeypatch.setattr(backfill, "PART_ROWS", 200)
