"""Replacing a model's definition."""

import resource
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

import streamlearn
from streamlearn.errors import ConflictError, InputError, SpecError
from streamlearn.service.backfill import run as backfill_run
from streamlearn.service.replace import Replacement
from streamlearn.service.state.learner import Learner
from tests.program import digests, sqlite_only, wait_until
from tests.server.daemon import Daemon
from tests.service.backfill import history
from tests.service.events import create, events, expected_digests, logged
from tests.service.test_publish import sql, stored

BOTH = """
[models.rate]
family = "poisson"
formula = "won"
[models.line]
family = "regression"
formula = "y ~ x"
"""
NEW = {"rate": {"family": "poisson", "formula": "won"}, "line": {"family": "regression", "formula": "y ~ x"}}

# This runs a command, and is killed once the named function has returned.
KILLED = """
import importlib, os, signal, sys
from streamlearn.cli.main import run
module, _, name = sys.argv.pop(1).rpartition(".")
module = importlib.import_module(f"streamlearn.{module}")
function = getattr(module, name)
setattr(module, name, lambda *args, **options: (function(*args, **options), os.kill(os.getpid(), signal.SIGKILL)))
run()
"""


def run_until(cli, function, *words):
    command = [sys.executable, "-c", KILLED, function, "--db", cli.location, *words]
    assert subprocess.run(command, cwd=cli.folder, timeout=120, check=False).returncode == -signal.SIGKILL


def digest_of(records, **definition):
    model = streamlearn.Model(**definition)
    model.learn_many(records)
    return model.digest


def new_digests(records):
    return {name: digest_of(records, **definition) for name, definition in NEW.items()}


def shown(location):
    return sql(location, "SELECT model, count(*) FROM posteriors GROUP BY model ORDER BY model")


def before_the_swap(monkeypatch, act):
    """Have something happen, once, when a replacement is ready to be swapped in."""
    prepare, acts = Replacement.prepare, [act]
    monkeypatch.setattr(Replacement, "prepare", lambda self: (prepare(self), acts and acts.pop()()))


@pytest.fixture
def fed(db):
    create(db)
    db.feed("s", records := events(200))
    return records


def test_the_new_definition_has_learned_the_whole_log_in_every_process(db, location, fed, monkeypatch):
    with pytest.raises(ConflictError, match="add --replace"):
        db.create("rate", **NEW["rate"])
    with streamlearn.open(location) as other:
        other.posterior("rate")
        made = db.create("rate", **NEW["rate"], replace=True)
        assert (made.stream, made.created, made.replaced, made.position, made.notes) == ("s", True, True, 200, [])
        with monkeypatch.context() as patched:
            patched.setattr(Learner, "learn", None)  # Its snapshot came with it, so nobody has to catch up.
            assert other.posterior("rate").posteriors[0].n == 200
    assert digests(db) == expected_digests(fed) | {"rate": new_digests(fed)["rate"]}
    assert db.posterior("rate", at=10).posteriors[0].n == 10
    again = db.create("rate", **NEW["rate"], replace=True)
    assert (again.created, again.replaced, db.replay("s").exit_status) == (False, False, 0)
    assert not db.create("third", "beta", "won", replace=True).replaced


def test_another_prior_keeps_the_statistics_and_changes_the_published_rows(db, location, fed, monkeypatch):
    db.create("p", "beta", "won", stream="s")
    db.publish("p", level=0.5)
    monkeypatch.setattr(Learner, "learn", None)
    db.create("p", "beta", "won", prior="a=100,b=100", replace=True)
    mean = pytest.approx((100 + sum(event["won"] for event in fed)) / 400)
    assert db.posterior("p").posteriors[0].mean == mean
    assert sql(location, "SELECT mean, level, position FROM posteriors") == [(mean, 0.5, 200)]
    assert stored(location) == (1, 1)


@sqlite_only
def test_a_logistic_model_with_another_prior_is_one_created_with_it(db):
    db.create("old", "logistic", "won ~ x", stream="s", prior="flat")
    db.create("new", "logistic", "won ~ x", stream="s")
    db.feed("s", events(3000))
    db.create("old", "logistic", "won ~ x", replace=True)
    assert db.posterior("old").posteriors == db.posterior("new").posteriors
    assert db.replay("s").exit_status == 0


def test_what_happens_while_it_catches_up_is_not_lost(db, location, fed, monkeypatch):
    later = events(5, seed=1)
    with streamlearn.open(location) as other:

        def act():
            assert other.feed("s", later).skipped == {"rate": 0, "line": 0}
            other.retract("s", 7)
            other.publish("rate")  # It was not published when the replacement looked.

        before_the_swap(monkeypatch, act)
        db.create("rate", **NEW["rate"], replace=True)
    assert digests(db)["rate"] == new_digests(fed[:6] + fed[7:] + later)["rate"]
    assert sql(location, "SELECT n, position FROM posteriors") == [(204, 206)]


@sqlite_only
def test_a_publisher_of_the_old_prior_cannot_undo_the_new_rows(db, location, fed, monkeypatch):
    db.publish("rate")
    begin, acts = streamlearn.service.publish.Posteriors.of, [True]

    def of(*args):
        found = begin(*args)
        if acts and acts.pop():
            with streamlearn.open(location) as other:
                other.create("rate", "beta", "won", by="shop", prior="a=1e9,b=1e9", replace=True)
        return found

    monkeypatch.setattr(streamlearn.service.publish.Posteriors, "of", of)
    db.publish("rate", again=True)
    assert sql(location, "SELECT DISTINCT round(mean, 6) FROM posteriors") == [(0.5,)]


@sqlite_only
def test_apply_swaps_none_if_one_is_refused(db, fed, tmp_path):
    db.create("price", "gaussian", "x", stream="s")
    (tmp_path / "m.toml").write_text(BOTH + 'by = ["x"]\n')
    with pytest.raises(SpecError, match="has lost the spelling"):
        db.apply(tmp_path / "m.toml", replace=True)
    (tmp_path / "m.toml").write_text(BOTH.replace("y ~ x", "y ~ ex"))
    with pytest.raises(SpecError, match="would skip every event, most often because ex is missing"):
        db.apply(tmp_path / "m.toml", replace=True)
    assert digests(db).items() >= expected_digests(fed).items()


@sqlite_only
def test_a_field_may_change_its_type(db):
    db.create("m", "regression", "y ~ size")
    db.feed("m", [{"y": 1, "size": 0.5}, {"y": 2, "size": 7}, {"y": 3, "size": "XL"}])
    notes = db.create("m", "gaussian", "y", by="size", replace=True).notes
    assert ["rejects m --retry" in notes[0], "007 as 7" in notes[1]] == [True, True]
    db.rejects("m", retry=True), db.feed("m", {"y": 4, "size": "S"})
    assert {found.key["size"] for found in db.posterior("m").posteriors} == {"0.5", "7", "XL", "S"}
    assert "skipped 2 events" in db.create("m", "regression", "y ~ size", replace=True).notes[0]
    assert db.replay("m").exit_status == 0


@sqlite_only
def test_it_may_move_to_another_stream(db, location, fed):
    db.publish("rate")
    notes = db.create("rate", "beta", "won", stream="next", replace=True).notes
    assert notes == ["rate no longer learns from 's', whose log stays."]
    assert sql(location, "SELECT n, mean FROM posteriors") == [(0, 0.5)]
    db.create("rate", "beta", "won", by="shop", stream="s", replace=True)
    assert digests(db) == expected_digests(fed)


@sqlite_only
def test_backfilled_files_are_folded_for_it_or_it_is_refused(db, tmp_path):
    history.create(db)
    db.backfill("s", path := history.parquet(tmp_path / "a.parquet", 300))
    db.create("rate", "beta", "won", by="colour", replace=True)
    assert history.counts(db) == 300
    with pytest.raises(SpecError, match="holds a backfill"):
        db.create("rate", "beta", "won", unit="t", replace=True)
    moved = path.rename(tmp_path / "b.parquet")
    with pytest.raises(InputError, match=r"rate was not replaced.*Cannot read.*under another name"):
        db.create("rate", "poisson", "won", replace=True)
    assert history.counts(db) == 300
    db.create("next", "poisson", "won", stream="s"), db.backfill("s", moved)
    assert db.create("rate", "poisson", "won", replace=True).notes == []
    assert history.counts(db) == 300


@sqlite_only
def test_a_backfill_and_a_replacement_may_overtake_each_other(db, location, tmp_path, monkeypatch):
    history.create(db)
    with streamlearn.open(location) as other:
        before_the_swap(monkeypatch, lambda: other.backfill("s", history.parquet(tmp_path / "a.parquet", 300)))
        db.create("rate", "poisson", "won", replace=True)
        assert history.counts(db) == 300
        fold, acts = backfill_run.fold_files, [lambda: other.create("rate", "gaussian", "y", replace=True)]
        monkeypatch.setattr(backfill_run, "fold_files", lambda *args: (acts and acts.pop()(), fold(*args))[1])
        db.backfill("s", history.parquet(tmp_path / "b.parquet", 100, 300))
    assert (db.models().models[1].spec.family, history.counts(db)) == ("gaussian", 400)


@pytest.mark.parametrize("function", ["store.published.add", "store.catalog.drop_model", "store.published.abandon"])
def test_a_kill_leaves_all_old_or_all_new_and_the_same_command_finishes(db, cli, location, fed, function):
    db.publish()
    old, new = shown(location), [("line", 2), ("rate", 1)]
    (cli.folder / "m.toml").write_text(BOTH)
    run_until(cli, function, "apply", "m.toml", "--replace")
    is_done = function.endswith("abandon")
    assert (digests(db), shown(location)) == ((new_digests(fed), new) if is_done else (expected_digests(fed), old))
    db.apply(cli.folder / "m.toml", replace=True)
    assert (digests(db), shown(location), stored(location)) == (new_digests(fed), new, (2, 3))
    assert sql(location, "SELECT count(*) FROM models") == [(2,)]


@sqlite_only
def test_a_full_disk_leaves_the_old_definition(db, cli):
    db.create("m", "beta", "won")
    db.feed("m", records := events(30_000))
    db.close()
    words = "create", "m", "gaussian", "y", "--by", "id", "--replace"
    cli.error(*words, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2**19, 2**19)))
    with streamlearn.open(cli.location) as again:
        assert digests(again) == {"m": digest_of(records, family="beta", formula="won")}
    assert cli.run(*words).stdout.startswith("Replaced m (gaussian")


def test_a_daemon_answers_stores_and_publishes_throughout(db, cli, location, fed):
    stop = Event()
    with Daemon(cli, "--publish-every", "0.02s") as daemon, ThreadPoolExecutor() as pool:

        def use():
            rounds = 0
            while not stop.is_set():
                rounds += 1
                position = daemon.post(events(1, rounds)).raise_for_status().json()["position"]
                found = daemon.http.get("/models/rate/posterior").raise_for_status().json()["posteriors"]
                assert sum(entry["n"] for entry in found) == position
                [(count, at)] = sql(location, "SELECT sum(n), max(position) FROM posteriors WHERE model = 'rate'")
                assert count == at >= 200

        wait_until(lambda: len(shown(location)) == 2)
        user = pool.submit(use)
        try:
            for family, by in [("poisson", ()), ("beta", "id"), ("gaussian", "shop"), ("beta", "shop")]:
                position = db.create("rate", family, "won", by=by, replace=True).position
                wait_until(lambda at=position: user.done() or db.models().models[0].position > at + 3)
        finally:
            stop.set()
        user.result()
    assert digests(db) == expected_digests(logged(db, cli.folder))
