"""On real worker processes."""

import os
import signal
import socket
from pathlib import Path

import pytest

import streamlearn
from streamlearn.errors import ClusterError, InputError
from tests.program import digests, sqlite_only
from tests.service.backfill.history import assert_as_fed, create, parquet, rows

distributed = pytest.importorskip("distributed")
psutil = pytest.importorskip("psutil")

pytestmark = sqlite_only


@pytest.fixture(scope="module")
def cluster():
    from streamlearn.service.backfill.dask import local_cluster

    environment = dict(os.environ)
    with local_cluster(2) as cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client
    assert {*os.environ} == {*environment}


@pytest.fixture(autouse=True)
def certificate(cluster):
    """Give a backfill the cluster's certificate, as the Dask configuration of its user would."""
    from dask import config

    security = cluster.security
    own = {"cert": security.tls_client_cert, "key": security.tls_client_key}
    with config.set({"distributed.comm.tls.ca-file": security.tls_ca_file, "distributed.comm.tls.client": own}):
        yield


def test_a_peer_without_the_certificate_is_not_let_in(db, cluster, tmp_path, monkeypatch):
    from dask import config

    monkeypatch.setattr("streamlearn.service.backfill.dask._CONNECT_SECONDS", 0.5)
    create(db)
    with (
        config.set({"distributed.comm.tls.client": {"cert": None, "key": None}}),
        pytest.raises(ClusterError, match="Cannot reach the Dask scheduler at tls://"),
    ):
        db.backfill("s", parquet(tmp_path / "a.parquet", 10), dask=cluster.scheduler.address)


def test_it_listens_on_loopback_alone_and_each_worker_has_one_thread(location, cluster):
    processes = [psutil.Process(), *map(psutil.Process, cluster.run(os.getpid).values())]
    sockets = [found for process in processes for found in process.net_connections() if found.status == "LISTEN"]
    assert len(sockets) > 4
    assert {found.laddr.ip for found in sockets} == {"127.0.0.1"}
    assert list(cluster.run(lambda: __import__("polars").thread_pool_size()).values()) == [1, 1]


def test_an_error_on_a_worker_names_the_file(db, cluster, tmp_path):
    create(db)
    (tmp_path / "bad.parquet").write_bytes(b"PAR1 and no more")
    with pytest.raises(InputError, match=r"bad\.parquet"):
        db.backfill("s", parquet(tmp_path / "a.parquet", 500), tmp_path / "bad.parquet", dask=cluster.scheduler.address)
    assert db.status().streams[0].position == 0


@pytest.mark.parametrize("late", [False, True])
def test_a_worker_of_another_version_is_refused(db, location, cluster, tmp_path, late):
    def become(version):
        from streamlearn.service.backfill import dask

        dask.original = getattr(dask, "original", dask._code_version)
        dask._code_version = (lambda: version) if version else dask.original

    create(db)
    cluster.run(become, None if late else "streamlearn 0.0.1", workers=list(cluster.nthreads())[:1])
    change = (lambda task, share: cluster.run(become, "streamlearn 0.0.1")) if late else None
    try:
        with (
            streamlearn.open(location, progress=change) as other,
            pytest.raises(ClusterError, match=r"has streamlearn 0\.0\.1, and"),
        ):
            other.backfill("s", parquet(tmp_path / "a.parquet", 500), dask=cluster.scheduler.address)
    finally:
        cluster.run(become, None)
    assert db.status().streams[0].position == 0


def test_a_killed_worker_changes_no_bit(db, location, cluster, tmp_path):
    def kill(task, share):
        if Path(task).is_file() and share > 0.2 and not killed:
            held = cluster.has_what()
            killed.append(cluster.run(os.getpid)[max(held, key=lambda worker: len(held[worker]))])
            os.kill(killed[0], signal.SIGKILL)

    files, killed = [parquet(tmp_path / "a.parquet", 3000), tmp_path / "b.csv", tmp_path / "c.jsonl"], []
    rows(1000, 3000).write_csv(files[1]), rows(500, 4000).write_ndjson(files[2])
    for stream in "s", "alone", "fed":
        create(db, stream)
    with streamlearn.open(location, progress=kill) as other:
        assert other.backfill("s", *files, dask=cluster.scheduler.address).parts > 20
    assert killed and killed[0] not in cluster.run(os.getpid).values()
    db.backfill("alone", *files), db.feed("fed", *files)
    assert list(digests(db, "s").values()) == list(digests(db, "alone").values())
    assert_as_fed(db)


@pytest.mark.parametrize("listening", [False, True])
def test_an_unreachable_scheduler(db, listening, tmp_path, monkeypatch):
    monkeypatch.setattr("streamlearn.service.backfill.dask._CONNECT_SECONDS", 0.3)
    create(db)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        if listening:
            closed.listen()
        for address in f"tcp://127.0.0.1:{closed.getsockname()[1]}", "pigeon://127.0.0.1:1":
            with pytest.raises(ClusterError, match=f"Cannot reach the Dask scheduler at {address}"):
                db.backfill("s", parquet(tmp_path / "a.parquet", 10), dask=address)


def test_from_the_command_line(db, cli, tmp_path):
    create(db)
    parquet(tmp_path / "a.parquet", 500)
    done = cli.run("backfill", "s", "*.parquet", "--dask", "local", "--workers", 1)
    assert (done.stdout.splitlines()[0], done.stderr) == ("Backfilled 1 file in 1 part.", "")
    assert cli.json("replay", "s", "--files", "a.parquet")["models"]["curve"]["digest"] == digests(db)["curve"]
