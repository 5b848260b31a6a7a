import gc
import logging
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import streamlearn
from tests.postgres import Server, programs
from tests.program import ROOT, Program
from tests.schema import recorded_migrations

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

os.environ["PYTHONPATH"] = str(ROOT)  # Child processes run this checkout, wherever they start.
os.environ.pop("STREAMLEARN_DB", None)
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its idle threads would spin on the cores of other workers.
logging.getLogger("streamlearn.compiling").disabled = True  # Whichever test first needs a kernel would get its note.
gc.set_threshold(50_000)  # By default, a test spends much of its time searching the libraries for cycles.


def pytest_collection_finish():
    gc.freeze()


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.getenv("STREAMLEARN_TEST_ALL") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("STREAMLEARN_TEST_ALL is set, so no test may be skipped.")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(scope="session", autouse=True)
def quick_databases(tmp_path_factory):
    with recorded_migrations(tmp_path_factory.mktemp("schema") / "migrated.db"):
        yield


@pytest.fixture(scope="session")
def postgres():
    if not programs():
        pytest.skip("needs PostgreSQL's server programs, initdb and postgres")
    with Server() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def location(request, tmp_path):
    """Where a new database may be made. A test that uses it runs on both kinds, unless it is marked `sqlite_only`."""
    if request.param == "sqlite":
        return str(tmp_path / "test.db")
    server = request.getfixturevalue("postgres")
    server.empty()
    return server.url()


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
