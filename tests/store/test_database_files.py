"""A SQLite database's files: never a source or an output, safe from the host program, and missed when they go."""

import gzip
import json
import os
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import streamlearn
from streamlearn.errors import InputError, StoreError
from tests.postgres import closed_port
from tests.program import ROOT, Program, digests, sqlite_only, wait_until
from tests.server.daemon import Daemon, assert_problem
from tests.service.events import create, events, expected_digests, lines

pytestmark = sqlite_only


def feed_a_topic(db, config):
    with closed_port() as port:
        db.feed("s", f"kafka://127.0.0.1:{port}/topic", kafka_config=config)


SUFFIXES = ["", "-wal", "-shm", "-lock"]
USES = {
    "feed": lambda db, path: db.feed("s", path),
    "preview": lambda db, path: db.preview("s", path),
    "predict from": lambda db, path: db.predict("line", path),
    "predict to": lambda db, path: db.predict("line", events(1), output=path),
    "export": lambda db, path: db.export("s", path),
    "plot": lambda db, path: db.plot("rate", output=path),
    "backup": lambda db, path: db.backup(path),
    "apply": lambda db, path: db.apply(path),
    "restore": lambda db, path: db.replay(from_file=path),
    "kafka config": feed_a_topic,
}
BACKFILLS = {
    "path": lambda db, path: db.backfill("s", path),
    "file URL": lambda db, path: db.backfill("s", f"file://{path}"),
    "local URL": lambda db, path: db.backfill("s", f"local://{path}"),
    "archive": lambda db, path: db.backfill("s", f"zip://*.csv::{path}"),
}


def names_of(location, suffixes=SUFFIXES):
    """Each of the database's files by its own name, a symbolic link and a hard link."""
    for suffix in suffixes:
        own = Path(location + suffix)
        symbolic, hard = own.with_name(f"symbolic{suffix}.csv"), own.with_name(f"hard{suffix}.csv")
        symbolic.symlink_to(own)
        hard.hardlink_to(own)
        yield from (own, symbolic, hard)


def stored(location):
    with streamlearn.open(location) as db:
        return digests(db)


@pytest.mark.parametrize("use", [*USES.values(), *BACKFILLS.values()], ids=[*USES, *BACKFILLS])
def test_no_name_of_the_databases_files_is_a_source_or_an_output(db, location, use):
    create(db)
    for path in names_of(location):
        with pytest.raises(InputError, match="is the database itself, or one of its files"):
            use(db, path)
    assert (db.status("s").streams[0].position, db.rejects("s").rejected) == (0, 0)


def test_a_client_refuses_its_daemons_files(cli, location):
    with Daemon(cli) as daemon, streamlearn.open(daemon.url) as client:
        create(client)
        for path in [*names_of(location, SUFFIXES[:3]), f"{location}-lock"]:
            for use in USES.values():
                with pytest.raises(InputError, match="is the database itself, or one of its files"):
                    use(client, path)


def test_the_database_is_refused_on_standard_input(db, cli, location):
    create(db)
    with Path(location).open("rb") as file:
        assert "Standard input is the database itself" in cli.error("feed", "s", "-", input=None, stdin=file)


def test_a_backfill_of_the_databases_folder_passes_over_its_files(db, tmp_path):
    create(db)
    (tmp_path / "old.jsonl").write_text(lines(events(10)))
    for pattern in (tmp_path, tmp_path / "*"):
        db.backfill("s", pattern)
        assert db.posterior("line").posteriors[0].n == 10


def test_a_daemon_that_follows_its_own_folder_loses_nothing(cli, location, tmp_path):
    with streamlearn.open(location) as db:
        create(db)
    (folder := tmp_path / "logs").mkdir()
    cli.location = str(Path(location).rename(folder / "test.db"))
    records = events(23)
    (folder / "z.jsonl").write_text(lines(records[:3]))
    with Daemon(cli, "--follow", f"s={folder}/*") as daemon:
        wait_until(lambda: daemon.http.get("/models/rate/posterior").json()["position"] >= 3)
        cli.run("status")
        assert daemon.post(records[3:]).json()["position"] == 23
        daemon.stop(signal.SIGKILL)
    with streamlearn.open(cli.location) as db:
        assert (digests(db), db.rejects("s").rejected) == (expected_digests(records), 0)


HOST = """
import glob, json, os, signal, subprocess, sys, streamlearn
location, records = sys.argv[1], json.load(sys.stdin)
db = streamlearn.open(location)
db.feed("s", records[:3])
for path in glob.glob(location + "*"):
    open(path, "rb").close()
subprocess.run([sys.executable, "-m", "streamlearn", "--db", location, "create", "other", "beta", "won"], check=True)
for record in records[3:]:
    db.feed("s", record)
os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_host_program_may_open_and_close_the_files(location):
    with streamlearn.open(location) as db:
        create(db)
    records = events(23)
    host = subprocess.run(
        [sys.executable, "-c", HOST, location], input=json.dumps(records), text=True, capture_output=True
    )
    assert host.returncode == -signal.SIGKILL, host.stderr
    assert stored(location).items() >= expected_digests(records).items()


def test_closing_leaves_a_host_programs_own_connection_its_locks(cli, location):
    with closing(sqlite3.connect(location)) as own:
        with streamlearn.open(location) as db:
            create(db)
            assert own.execute("SELECT count(*) FROM models").fetchall() == [(2,)]
        cli.run("create", "other", "beta", "won")
        assert Path(f"{location}-wal").exists()


def test_opening_and_closing_leaves_no_descriptor_and_no_wal(location, tmp_path):
    def descriptors():
        links = [os.path.realpath(link) for link in Path("/dev/fd").iterdir()]
        return len([link for link in links if link.startswith(location)])

    with streamlearn.open(location) as db:
        create(db)
        counts = set()
        for _ in range(5):
            with streamlearn.open(location) as other:
                other.feed("s", events(1))
            counts.add(descriptors())
        assert len(counts) == 1
    assert (descriptors(), sorted(path.name for path in tmp_path.iterdir())) == (0, ["test.db", "test.db-lock"])


def test_a_program_that_never_closes_leaves_all_in_the_one_file(location, tmp_path):
    program = "import sys, streamlearn; db = streamlearn.open(sys.argv[1]); db.create('m', 'beta', 'y'); db.status()"
    subprocess.run([sys.executable, "-c", program, location], check=True)
    assert list(stored(shutil.copy(location, tmp_path / "copy.db"))) == ["m"]


def remove(*suffixes):
    return lambda location, backup: [Path(location + suffix).unlink() for suffix in suffixes]


# Each has the file that must then hold all that was acknowledged, if any can.
MISHAPS = {
    "all removed": (remove(*SUFFIXES), None),
    "database removed": (remove(""), None),
    "WAL removed": (remove("-wal"), "test.db"),
    "index removed": (remove("-shm"), "test.db"),
    "WAL and index removed": (remove("-wal", "-shm"), "test.db"),
    "renamed": (lambda location, backup: Path(location).rename(backup.with_name("moved.db")), "moved.db"),
    "replaced": (lambda location, backup: backup.replace(location), None),
    "overwritten": (lambda location, backup: shutil.copyfile(backup, location), None),
}


@pytest.mark.parametrize("mishap", MISHAPS)
def test_nothing_is_acknowledged_once_the_files_are_gone(location, tmp_path, mishap):
    damage, keeper = MISHAPS[mishap]
    records, backup = events(30), tmp_path / "backup.db"
    with streamlearn.open(location) as db:
        create(db)
        db.feed("s", records[:10])
        db.backup(backup)
        db.feed("s", records[10:20])
        damage(location, backup)
        for _ in range(2):
            with pytest.raises(StoreError, match="while it was in use, so nothing more is stored"):
                db.feed("s", records[20:])
    if keeper:
        assert stored(tmp_path / keeper) == expected_digests(records[:20])
    if mishap == "replaced":
        assert stored(location) == expected_digests(records[:10])


@pytest.mark.parametrize("mishap", ["all removed", "WAL and index removed", "overwritten"])
def test_a_daemon_tells_that_its_files_are_gone(cli, location, tmp_path, mishap):
    damage, keeper = MISHAPS[mishap]
    with Daemon(cli) as daemon, streamlearn.open(daemon.url) as client:
        create(client)
        client.backup(backup := tmp_path / "backup.db")
        assert daemon.post(events(10)).json()["accepted"] == 10
        damage(location, backup)
        assert_problem(daemon.http.get("/healthz"), 503, "the daemon's log says why")
        assert_problem(daemon.post(events(1, seed=1)), 503, "nothing more is stored")
        daemon.stop(signal.SIGKILL)
    if keeper:
        assert stored(tmp_path / keeper) == expected_digests(events(10))


def test_no_process_starts_a_second_wal_beside_a_removed_one(cli, location):
    with streamlearn.open(location) as db:
        create(db)
        db.feed("s", events(10))
        remove("-wal", "-shm")(location, None)
        assert "while a process had them open" in cli.error("feed", "s", "-", input=lines(events(1, seed=1)))
    assert stored(location) == expected_digests(events(10))


def test_what_does_no_harm_stops_nothing(db, location):
    create(db)
    records = events(8)
    for record in records:
        db.feed("s", record)
        Path(location).touch()
        Path(f"{location}-lock").unlink()
        db.drop(db.create("passing", "beta", "won").model, stream=True)
        with closing(sqlite3.connect(location)) as other:
            other.execute("PRAGMA wal_checkpoint(TRUNCATE)" if record["won"] else "PRAGMA wal_checkpoint")
    assert digests(db) == expected_digests(records)


def test_health_fails_from_a_failed_write_until_there_is_room_again(db, cli):
    create(db)
    with Daemon(cli) as daemon:
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (2**14, resource.RLIM_INFINITY))
        assert_problem(refused := daemon.post(events(1)), 503, "is full")
        assert refused.json()["type"] == "urn:streamlearn:StoreError"
        assert_problem(daemon.http.get("/healthz"), 503, "the daemon's log says why")
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        wait_until(lambda: daemon.http.get("/healthz").status_code == 200)


def test_health_fails_on_a_full_disk_before_any_write_does(db, monkeypatch):
    daemon = db.daemon()
    daemon.check()
    monkeypatch.setattr(os, "statvfs", lambda path: os.statvfs_result((4096, 4096, 10**6, 0, 0, 9, 9, 9, 0, 255)))
    with pytest.raises(StoreError, match="is full"):
        daemon.check()


class Unprivileged(Program):
    """The command line, bound by permissions even if the tests run as root."""

    def _command(self, words):
        limited = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
        return limited + super()._command(words)


@pytest.mark.parametrize("age", ["new", "format 1"])
def test_a_backup_is_read_in_a_read_only_folder(db, tmp_path, age):
    (folder := tmp_path / "archive").mkdir()
    if age == "new":
        create(db, stream="shop")
        db.feed("shop", events(10))
        db.backup(folder / "backup.db")
    else:
        (folder / "backup.db").write_bytes(gzip.decompress((ROOT / "tests/formats/1/sample.db.gz").read_bytes()))
    expected = stored(shutil.copy(folder / "backup.db", tmp_path / "writable.db"))
    before = (folder / "backup.db").read_bytes()
    folder.chmod(0o500)
    cli = Unprivileged(str(folder / "backup.db"), tmp_path)
    assert {
        name: check["digest"] for name, check in cli.json("replay", "shop")["models"].items()
    }.items() <= expected.items()
    cli.run("backup", "again.db")
    assert stored(tmp_path / "again.db") == expected
    assert "is in a read-only folder" in cli.error("create", "other", "beta", "won")
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == {"backup.db": before}
    folder.chmod(0o700)
