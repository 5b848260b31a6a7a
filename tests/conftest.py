import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import streamlearn
from tests.program import ROOT, Program

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

os.environ["PYTHONPATH"] = str(ROOT)  # Child processes run this checkout, wherever they start.
os.environ.pop("STREAMLEARN_DB", None)


@pytest.fixture
def location(tmp_path):
    """Where a new database may be made."""
    return str(tmp_path / "test.db")


@pytest.fixture
def db(location):
    with streamlearn.open(location) as opened:
        yield opened


@pytest.fixture
def cli(location, tmp_path):
    """The command line, as real processes on the same database as `db`."""
    return Program(location, tmp_path)


@pytest.fixture(scope="session")
def data():
    """Public data sets, which are not part of the project."""
    folder = os.getenv("STREAMLEARN_TEST_DATA")
    if not folder:
        pytest.skip("needs the public data sets; see docs/development.md")
    return Path(folder)
