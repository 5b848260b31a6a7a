import os

import pytest

import streamlearn
from tests.program import Program
from tests.server.daemon import Daemon


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def shared(request, tmp_path_factory):
    """One daemon for a whole module, since it takes a second to start."""
    folder = tmp_path_factory.mktemp("daemon")
    location = str(folder / "test.db")
    if request.param == "postgresql":
        server = request.getfixturevalue("postgres")
        server.sql("DROP DATABASE IF EXISTS served")
        server.sql("CREATE DATABASE served")
        location = server.url("served")
    with Daemon(Program(location, folder), env=os.environ | {"STREAMLEARN_MAX_BODY_BYTES": str(2**20)}) as daemon:
        yield daemon, location


@pytest.fixture
def daemon(shared):
    return shared[0]


@pytest.fixture
def served(shared):
    """The daemon's database, empty, as another process sees it."""
    with streamlearn.open(shared[1]) as db:
        for stream in db.status().streams:
            db.drop(stream.stream, stream=True)
        yield db
