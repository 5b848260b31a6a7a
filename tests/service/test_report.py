"""`report` gives what `compare` does, for every metric of an experiment."""

import csv
import json

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

import streamlearn
from streamlearn import errors
from streamlearn.cli.main import cli as commands
from streamlearn.cli.present import as_text
from streamlearn.service.asking import decisions
from tests.program import sqlite_only
from tests.server.daemon import Daemon

pytestmark = sqlite_only

CONTROL = {"variant": "a"}


def visits(count, seed=0):
    random = np.random.default_rng(seed)
    treated = random.random(count) < 0.5
    columns = {
        "variant": np.where(treated, "b", "a"),
        "shop": random.choice(["x", "y"], count),
        "bought": random.random(count) < 0.1 + 0.1 * treated,
        "latency": random.normal(100 + 5 * treated, 10),
        "pages": random.poisson(3, count),
    }
    return pl.DataFrame(columns)


@pytest.fixture
def db(db):
    db.create("paid", "beta", "bought", by="variant", stream="site")
    db.create("speed", "gaussian", "latency", by="variant", stream="site")
    db.create("depth", "poisson", "pages", by=["shop", "variant"], stream="site")
    db.create("mix", "categorical", "shop", by="variant", stream="site")
    db.create("overall", "beta", "bought", stream="site")
    db.feed("site", visits(4000))
    return db


def test_each_model_with_the_key_has_its_rows(db):
    found = db.report("site", against=CONTROL, minimize="speed", margin="15%", split="equal")
    assert [(row.model, row.key.get("shop"), row.decided, row.winner) for row in found.metrics] == [
        ("depth", "x", True, None),
        ("depth", "y", True, None),
        ("mix", None, False, None),
        ("paid", None, True, "b"),
        ("speed", None, True, "a"),
    ]
    assert "outcome is one number" in found.metrics[2].verdict
    assert found.notes == ["Left out, since variant is not among their keys: overall."]


def test_the_figures_are_those_of_compare_at_the_same_position(db):
    found, compared = (
        db.report("site", against=CONTROL, at=900, level=0.8),
        db.compare("paid", against="a", at=900, level=0.8),
    )
    row, (control, treated) = found.metrics[3], compared.keys
    assert (found.position, row.control_n + row.n) == (900, 900)
    assert (row.control_value, row.value, row.lift) == (control.mean, treated.mean, treated.lift)
    assert (row.lift_interval, row.verdict) == (treated.lift_interval, compared.verdicts[0].text)


def test_events_that_arrive_during_a_report_are_in_none_of_its_rows(db, monkeypatch):
    before, compare = db.report("site", against=CONTROL), decisions.compare

    def feed_and_compare(*arguments):
        db.feed("site", visits(10, seed=1).to_dicts())
        return compare(*arguments)

    monkeypatch.setattr(decisions, "compare", feed_and_compare)
    assert db.report("site", against=CONTROL) == before


def test_values_narrow_the_models_that_have_their_field(db):
    found = db.report("site", {"shop": "y"}, against=CONTROL).metrics
    assert found[0].key == {"shop": "y", "variant": "b"}
    assert "'shop' is not a key field" in found[2].verdict


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"against": {"varient": "a"}}, errors.QueryError, "did you mean 'variant'"),
        ({"against": {"variant": "z"}}, errors.QueryError, "variant=z is not among the keys"),
        ({"against": "a"}, errors.QueryError, "one control"),
        ({"minimize": ["sped"]}, errors.QueryError, "did you mean 'speed'"),
        ({"margin": "wide"}, errors.QueryError, "such as 1%"),
        ({"level": 95}, errors.QueryError, "between 0 and 1"),
        ({"since": "lately"}, errors.QueryError, "--since"),
        ({"at": 4001}, errors.PositionError, "past the end"),
    ],
)
def test_a_wrong_question_is_an_error_and_not_a_row(db, options, kind, words):
    with pytest.raises(kind, match=words):
        db.report("site", **{"against": CONTROL} | options)


def test_the_command_prints_a_table_json_or_csv(db, location):
    def call(line):
        result = CliRunner().invoke(commands, ["--db", location, *line.split()], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    line, found = (
        "report site --against variant=a --minimize speed",
        db.report("site", against=CONTROL, minimize="speed"),
    )
    assert json.loads(call(f"{line} --json")) == found.model_dump(mode="json")
    rows = list(csv.DictReader(call(f"{line} --csv").splitlines()))
    assert [(row["model"], row["winner"]) for row in rows[2:]] == [("mix", ""), ("paid", "b"), ("speed", "a")]
    assert float(rows[3]["lift_interval_low"]) == found.metrics[3].lift_interval[0]
    assert all(row.verdict in call(line) for row in found.metrics)
    text = call("compare paid --margin 1% --split a=50,b=50")
    assert text.index("variant=b is best") < text.index("p_best")


def test_the_table_tells_of_keys_that_beat_the_control_while_none_has_won(db):
    db.create("ads", "beta", "hits", trials="shown", by="ad")
    arms = {"a": 500, "b": 700, "c": 710, "d": 505, "e": 300}
    db.feed("ads", [{"ad": ad, "hits": hits, "shown": 10_000} for ad, hits in arms.items()])
    rows = as_text(db.report("ads", against={"ad": "a"})).splitlines()[4:8]
    assert [row.split()[2] for row in rows] == ["beats", "beats", "undecided", "trails"]


def test_a_daemon_gives_the_same_answers(db, cli):
    options = {"against": CONTROL, "margin": 0.15, "split": {"a": 1, "b": 1}, "at": 3000}
    with Daemon(cli) as daemon, streamlearn.open(daemon.url) as remote:
        assert remote.report("site", minimize=["speed"], **options) == db.report("site", minimize="speed", **options)
        assert remote.compare("paid", **options) == db.compare("paid", **options)
        answer = daemon.http.post("/streams/site/report", json=options).json()
        assert answer == db.report("site", **options).model_dump(mode="json")
        assert daemon.http.post("/streams/site/report", json={}).status_code == 422
        assert daemon.http.post("/streams/none/report", json=options).status_code == 404
