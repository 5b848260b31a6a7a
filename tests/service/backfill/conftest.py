import pytest

from streamlearn.service.backfill import run


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(run, "PART_BYTES", 2**13)
    monkeypatch.setattr(run, "PART_ROWS", 200)
