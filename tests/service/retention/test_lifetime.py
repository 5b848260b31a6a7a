"""Whatever is fed, retracted, erased, expired and compressed, and wherever that is cut short, the answers are right."""

import os
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import streamlearn
from streamlearn.errors import ExpiredError
from streamlearn.store import compact, snapshots
from streamlearn.store.connection import Store
from tests.program import digests, sqlite_only
from tests.service.retention.site import Reference, create, decoded_bytes, events, stored_bytes, user

NUMBER, CUT = st.integers(0, 10**6), st.none() | st.integers(0, 24)
STEPS = st.lists(
    st.one_of(
        st.tuples(st.just("feed"), st.sampled_from([1, 3, 20, 70]), st.none()),
        st.tuples(st.sampled_from(["retract", "query", "restart"]), NUMBER, st.none()),
        st.tuples(st.sampled_from(["erase", "expire", "erase", "expire", "compact"]), NUMBER, CUT),
    ),
    min_size=8,
    max_size=14,
)
# This runs a command, and kills its own process where that calls the function which is named first.
KILLED = """
import os, signal, sys
from unittest.mock import patch
from streamlearn.cli.main import run

with patch(sys.argv.pop(1), lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)):
    run()
"""


class Cut(BaseException):
    pass


@contextmanager
def cut_after(transactions):
    """Let so many write transactions through, and then none, as if the process had died."""
    write, begun = Store.write, []

    def limited(*arguments, **options):
        if len(begun) >= transactions:
            raise Cut
        begun.append(True)
        return write(*arguments, **options)

    with pytest.MonkeyPatch.context() as patch, suppress(Cut):
        patch.setattr(Store, "write", limited)
        yield


def checkpoint_of(db):
    return db.expire("s", at=0, dry_run=True).checkpoint


@settings(max_examples=int(os.getenv("STREAMLEARN_TEST_EXAMPLES", "8")), phases=[Phase.generate])
@given(STEPS)
def test_a_stream_answers_as_a_plain_list_would(db, location, tmp_path_factory, monkeypatch, steps):
    monkeypatch.setattr(snapshots, "SPACING_BYTES", 2**17)
    monkeypatch.setattr(compact, "_FULL_BYTES", 2**12)
    reference, fed, folder = Reference(), 0, tmp_path_factory.mktemp("run")
    create(db, id="id")
    worker = streamlearn.open(location)  # `db` looks on, as another process would.
    try:
        for step, number, cut in [("feed", 70, None), *steps]:
            end = len(reference.log)
            live = {at: event for at, event in reference.live(end).items() if at > reference.expired}
            if step == "feed":
                reference.log += (batch := events(fed, number))
                fed += number
                assert worker.feed("s", batch).position == len(reference.log)
            elif step == "retract" and live:
                reference.log.append(list(live)[number % len(live)])
                worker.retract("s", reference.log[-1])
            elif step == "query":
                reference.check(db, reference.expired + number % (end - reference.expired + 1))
            elif step == "restart":
                worker.close()
                worker = streamlearn.open(location)
            elif step == "erase":
                erase(db, worker, reference, user(number % (fed // 4 + 1)), cut)
            elif step == "expire":
                expire(db, worker, reference, number % (end + 1), cut)
            elif step == "compact":
                with cut_after(99 if cut is None else cut):
                    worker.compact()
            reference.check(db, len(reference.log))

        assert db.replay("s").exit_status == 0
        db.export("s", folder / "run.parquet")
        with streamlearn.open(folder / "copy.db") as copy:
            assert copy.replay(from_file=folder / "run.parquet").exit_status == 0
            assert digests(copy) == digests(db)
            reference.check(copy, reference.expired)
    finally:
        worker.close()
        db.drop("s", stream=True)


def erase(db, worker, reference, name, cut):
    if cut is not None:
        with cut_after(cut):
            worker.erase("s", {"user": name})
    has_happened = db.erase("s", {"user": name}, dry_run=True).is_empty
    if not has_happened:
        reference.check(db, len(reference.log))
    count = reference.erase(name)
    if has_happened:
        reference.check(db, len(reference.log))
    assert worker.erase("s", {"user": name}).erased == (0 if has_happened else count)
    assert name.encode() not in stored_bytes(db.location) + decoded_bytes(db)


def expire(db, worker, reference, position, cut):
    before, after = reference.expired, reference.expire(position)
    if cut is not None:
        with cut_after(cut):
            worker.expire("s", at=position)
        assert checkpoint_of(db) in (before, after)
        reference.check(db, len(reference.log))
    assert worker.expire("s", at=position).checkpoint == after
    reference.check(db, after)
    if after:
        with pytest.raises(ExpiredError, match=f"up to position {after} the log holds only a checkpoint"):
            db.posterior("arms", at=after - 1)


@pytest.fixture
def db(db, location):
    db.location = location
    return db


def filled(db, count=200):
    reference = Reference()
    create(db, id="id")
    for first in range(0, count, count // 2):
        reference.log += (batch := events(first, count // 2))
        db.feed("s", batch)
    db.publish()
    return reference


def test_the_same_command_finishes_the_job_after_a_kill(db, location):
    def killed(function, *words):
        command = [sys.executable, "-c", KILLED, f"streamlearn.store.{function}", "--db", location, *words]
        assert subprocess.run(command, capture_output=True, timeout=120).returncode == -signal.SIGKILL

    reference, erasing = filled(db, 600), ["erase", "s", f"user={user(20)}", "--yes"]
    db.feed("s", events(600, 2000))
    reference.log += events(600, 2000)
    killed("segments.exchange", "compact")
    killed("catalog.redefine", *erasing)
    reference.check(db, 2600)
    killed("segments.exchange", *erasing)
    reference.erase(user(20))
    reference.check(db, 600)
    assert user(20).encode() in stored_bytes(location)
    assert db.erase("s", {"user": user(20)}).notes == ["An earlier erasure had been cut short, and is now finished."]
    assert user(20).encode() not in stored_bytes(location) + decoded_bytes(db)

    killed("catalog.redefine", "expire", "s", "--at", "400", "--yes")
    reference.check(db, 10)
    killed("snapshots.sweep", "expire", "s", "--at", "400", "--yes")
    reference.check(db, reference.expire(400))
    assert db.expire("s", at=400).checkpoint == 400
    assert db.status("s").streams[0].segments == 3
    assert db.replay("s").exit_status == 0


@sqlite_only
def test_a_full_disk_leaves_the_old_state(db, cli):
    def without_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**15, 2**15))

    reference = filled(db)
    for words in ["erase", "s", f"user={user(20)}", "--yes"], ["expire", "s", "--at", "150", "--yes"]:
        assert "disk" in cli.error(*words, preexec_fn=without_room)
        reference.check(db, 200)
        reference.check(db, 10)
    assert cli.json("erase", "s", f"user={user(20)}", "--yes")["erased"] == reference.erase(user(20))
    reference.check(db, 200)
