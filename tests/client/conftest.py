import os

import pytest

import streamlearn
from tests.client.proxy import Proxy
from tests.program import Program
from tests.server.daemon import Daemon

TOKEN, READ_TOKEN, BODY_BYTES = "full-7f3a9c", "read-51be02", 2**20


@pytest.fixture(scope="session")
def served(tmp_path_factory):
    """One daemon for all these tests. It has a folder of its own, so it cannot find a file by the client's name."""
    folder = tmp_path_factory.mktemp("daemon")
    (scratch := folder / "scratch").mkdir()
    settings = {
        "STREAMLEARN_TOKEN": TOKEN,
        "STREAMLEARN_READ_TOKEN": READ_TOKEN,
        "STREAMLEARN_MAX_BODY_BYTES": str(BODY_BYTES),
        "TMPDIR": str(scratch),
    }
    with Daemon(Program(str(folder / "served.db"), folder), env=os.environ | settings) as daemon:
        yield daemon
    assert TOKEN not in str(daemon.log())
    assert [*scratch.glob("streamlearn-*")] == []


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("STREAMLEARN_TOKEN", raising=False)


@pytest.fixture
def remote(served):
    with streamlearn.open(served.url, token=TOKEN) as db:
        for stream in db.status().streams:
            db.drop(stream.stream, stream=True)
        yield db


@pytest.fixture
def local(tmp_path):
    with streamlearn.open(tmp_path / "local.db") as db:
        yield db


@pytest.fixture(params=["local", "remote"])
def db(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def proxy(served, remote):
    with Proxy(served.url) as running:
        yield running
