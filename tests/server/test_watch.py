"""`serve --watch` logs each change once, and exports a bounded number of series."""

import os
import signal
from threading import Event

import numpy as np
import polars as pl
import pytest
from prometheus_client.parser import text_string_to_metric_families

import streamlearn
from streamlearn.errors import NotFoundError, StreamlearnError
from streamlearn.server.watch_metrics import watch_gauges
from streamlearn.service.serving.watch import MAX_KEYS, Watch
from tests.program import wait_until
from tests.server.daemon import Daemon

ON_SQLITE = pytest.mark.parametrize("location", ["sqlite"], indirect=True)


def latencies(level, host="a", count=100):
    values = level + np.random.default_rng(level).normal(size=count)
    return pl.DataFrame({"host": host, "ms": values})


def samples(families, name):
    found = (sample for family in families for sample in family.samples if sample.name == f"streamlearn_{name}")
    return {tuple(sample.labels[label] for label in sorted(sample.labels)): sample.value for sample in found}


def scraped_at(daemon, position):
    def scrape():
        families = list(text_string_to_metric_families(daemon.http.get("/metrics").text))
        return samples(families, "watch_position") == {("m",): position} and families

    return wait_until(scrape)


def logged(daemon):
    return [(line["key"], line["position"]) for line in daemon.log() if "noticed_at" in line]


def test_each_change_is_logged_once_across_restarts(db, cli):
    db.create("m", "gaussian", "ms", by="host")
    db.feed("m", latencies(10), latencies(50))
    with Daemon(cli, "--watch", "m", "--watch", "m") as daemon:
        first = scraped_at(daemon, 200)
        assert logged(daemon) == [({"host": "a"}, 101)]
        assert samples(first, "posterior_mean") == {("host=a", "m", ""): db.posterior("m").posteriors[0].mean}
        assert samples(first, "change_position") == {("host=a", "m"): 101}
        daemon.stop(signal.SIGKILL)
    with Daemon(cli, "--watch", "m") as daemon:
        again = scraped_at(daemon, 200)
        assert samples(again, "change_timestamp_seconds") == samples(first, "change_timestamp_seconds")
        for event in latencies(20, count=30).to_dicts():
            daemon.post(event, stream="m")
        assert samples(scraped_at(daemon, 230), "watch_changes") == {("m",): 2}
        assert logged(daemon) == [({"host": "a"}, 201)]


@ON_SQLITE
def test_the_client_and_the_command_line(db, cli, tmp_path):
    db.create("m", "gaussian", "ms", by="host")
    db.feed("m", latencies(10), latencies(50))
    assert "1 change in 200 events" in cli.run("changes", "m", "host=a").stdout
    assert "no model 'n'" in cli.error("serve", "--port", 0, "--watch", "n")
    tokens = {"STREAMLEARN_TOKEN": "write", "STREAMLEARN_READ_TOKEN": "read"}
    with Daemon(cli, env=os.environ | tokens) as daemon:
        with streamlearn.open(daemon.url, token="write") as remote:
            there = remote.evaluate("m", output=tmp_path / "there.csv")
        with streamlearn.open(daemon.url, token="read") as remote:
            assert remote.changes("m") == db.changes("m")
            with pytest.raises(StreamlearnError, match="may only read"):  # The file holds events, as an export does.
                remote.evaluate("m", output=tmp_path / "refused.csv")
    assert there.log_density == db.evaluate("m", output=tmp_path / "here.csv").log_density
    assert (tmp_path / "there.csv").read_text() == (tmp_path / "here.csv").read_text()


class Watching:
    """A watch without a daemon, which does not rest."""

    def __init__(self, db, caplog):
        self.watch, self._caplog = Watch(db._context, "m"), caplog

    def __call__(self):
        """Catch up, and give the positions of the changes that are logged."""
        self._caplog.clear()
        self.watch.catch_up(Event())
        return [record.fields["position"] for record in self._caplog.records]

    def samples(self, name):
        return samples(watch_gauges([self.watch]), name)


@pytest.fixture
def watching(db, caplog, monkeypatch):
    monkeypatch.setattr("streamlearn.service.serving.watch._REST", 0)
    return lambda: Watching(db, caplog)


@ON_SQLITE
@pytest.mark.parametrize(("family", "formula"), [("gaussian", "ms"), ("regression", "ms ~ x")])
def test_a_watch_reads_each_event_once_and_agrees_with_changes(db, watching, monkeypatch, family, formula):
    db.create("m", family, formula)
    events = pl.concat([latencies(10, count=500), latencies(12)]).with_columns(x=np.arange(600) % 7)
    watch, found = watching(), []
    log = db._context.model_named("m")[1].log
    read, starts = log.read, []
    monkeypatch.setattr(
        log, "read", lambda start, *rest, **options: starts.append(start) or read(start, *rest, **options)
    )
    for part in events.iter_slices(40):
        db.feed("m", part)
        found += watch()
    assert starts == sorted(starts)
    (change,) = db.changes("m").changes
    assert len(found) == 1 and abs(found[0] - change.position) <= 2
    assert watch.watch.watched.latest[""].change.noticed_at == change.noticed_at
    assert watching()() == []


@ON_SQLITE
def test_the_keys_in_the_metrics_are_bounded(db, watching):
    db.create("m", "gaussian", "ms", by="host")
    hosts = [f"h{number}" for number in range(MAX_KEYS + 20)]
    db.feed("m", pl.concat([latencies(level, host, 30) for level in (10, 50) for host in hosts]))
    watch = watching()
    assert len(watch()) == len(hosts) == watch.samples("watch_changes")["m",]
    assert len(watch.samples("posterior_mean")) == MAX_KEYS
    assert set(watch.samples("change_after")) == {(f"host={host}", "m") for host in hosts[20:]}


@ON_SQLITE
@pytest.mark.parametrize(
    ("family", "formula", "terms"),
    [("regression", "ms ~ x", ["1", "x"]), ("logistic", "slow ~ x", ["1", "x"]), ("gaussian", "ms + x", ["ms", "x"])],
)
def test_each_term_is_exported(db, watching, family, formula, terms):
    db.create("m", family, formula)
    watch = watching()
    watch()
    assert watch.samples("posterior_events") == {("", "m"): 0}
    db.feed("m", latencies(0).with_columns(x=np.arange(100) % 7, slow=pl.col("ms") > 0))
    watch()
    (posterior,) = db.posterior("m").posteriors
    lows = {("", "m", term): low for term, (low, _) in zip(terms, posterior.interval, strict=True)}
    assert watch.samples("posterior_low") == pytest.approx(lows)


def test_a_watch_follows_retractions_erasures_and_expiry(db, watching):
    db.create("m", "gaussian", "ms", by="host")
    db.feed("m", latencies(10), latencies(50), latencies(11, "b"), latencies(51, "b"))
    watch = watching()
    assert watch() == [101, 301]
    db.retract("m", 103)
    assert watch() == []
    db.erase("m", {"host": "b"})
    assert watch() == []
    assert set(watch.samples("change_after")) == set(watch.samples("posterior_events")) == {("host=a", "m")}
    db.expire("m", at=401)
    db.feed("m", latencies(90))
    assert watch() == [402]
    db.feed("m", latencies(20), latencies(21))
    db.expire("m", at=601)
    db.feed("m", latencies(70))
    assert watch() == [702]


@ON_SQLITE
def test_units_are_read_again_as_their_outcomes_come(db, watching):
    db.create("m", "beta", "bought", unit="user")
    db.feed("m", pl.DataFrame({"user": range(400), "bought": 0}))
    watch = watching()
    assert watch() == []
    db.feed("m", pl.DataFrame({"user": range(200, 400), "bought": 1}))
    assert watch() == [201]
    db.feed("m", {"user": 199, "bought": 1})
    assert watch() == []


@ON_SQLITE
def test_a_watch_outlives_its_model(db, watching):
    db.create("m", "gaussian", "ms")
    db.feed("m", latencies(10))
    watch = watching()
    watch()
    db.drop("m")
    with pytest.raises(NotFoundError):
        watch()
    assert (watch.samples("watch_failing"), watch.samples("posterior_mean")) == ({("m",): 1}, {})
    db.create("m", "amount", "ms")
    db.feed("m", latencies(50))
    assert (watch(), watch.samples("watch_failing")) == ([101], {("m",): 0})
