"""The family of docs/families.md, through every interface. test_docs.py runs this in a checkout that has it."""

import csv
import sqlite3
from contextlib import closing

import polars as pl
import pytest
from click.testing import CliRunner
from scipy import stats

import streamlearn
from streamlearn.cli.main import cli as commands
from tests.pages import follow
from tests.program import ROOT, digests, sqlite_only
from tests.server.daemon import Daemon

pytestmark = sqlite_only

WAITS = pl.DataFrame({"desk": ["a", "a", "a", "b", "b", "b"], "wait": [1.0, 2.0, 4.0, 5.0, 9.0, -1.0]})
RATES = [stats.gamma(1 + 3, scale=1 / (1 + 7)), stats.gamma(1 + 2, scale=1 / (1 + 14))]
A_IS_QUICKER = stats.beta(4, 3).sf(8 / (8 + 15))  # Of two Gammas of one rate, the first's share of the sum is a Beta.


@pytest.fixture
def db(db, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    db.create("queue", "exponential", "wait", by="desk")
    assert db.feed("queue", WAITS).skipped == {"queue": 1}
    return db


def test_exponential_on_its_page(tmp_path, monkeypatch, location):
    monkeypatch.chdir(tmp_path)
    follow(ROOT / "docs" / "families.md")


def test_exponential_on_the_command_line(db, location):
    def call(line, location=location):
        result = CliRunner().invoke(commands, ["--db", location, *line.split()], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    def column(line, name):
        return [float(row[name]) for row in csv.DictReader(call(f"{line} --csv").splitlines())]

    means = pytest.approx([rate.mean() for rate in RATES])
    assert ["exponential", "wait", "a=1,b=1"] in [line.split() for line in call("create --help").splitlines()]
    assert column("posterior queue", "mean") == means
    assert column("predict queue desk=a wait=3", "cdf") == pytest.approx([1 - (8 / 11) ** 4])
    assert column("compare queue", "p_best") == pytest.approx([A_IS_QUICKER, 1 - A_IS_QUICKER])
    assert sum(column("choose queue --top 2", "propensity")) == pytest.approx(2)
    assert column("evaluate queue", "n")[-1] == 5
    assert "density" in call("plot queue --output queue.svg")

    call("publish")
    with closing(sqlite3.connect(f"file:{location}?mode=ro", uri=True)) as reader:
        assert [mean for (mean,) in reader.execute("SELECT mean FROM posteriors ORDER BY key")] == means

    WAITS.head(3).write_parquet("old.parquet")
    call("backfill queue old.parquet")
    assert column("posterior queue", "b") == [15, 15]
    call("export queue queue.parquet")
    assert digests(db)["queue"] in call("replay --from queue.parquet", location="copy.db")


def test_exponential_over_http(db, cli):
    with Daemon(cli) as daemon, streamlearn.open(daemon.url) as remote:
        schemas = daemon.http.get("/openapi.json").json()["components"]["schemas"]
        assert {"ExponentialPosterior", "ExponentialPrediction"} <= schemas.keys()
        assert "exponential" in schemas["CreateRequest"]["properties"]["family"]["enum"]

        assert remote.create("again", "exponential", "wait", by="desk", stream="queue").created
        found = remote.posterior("again").posteriors
        assert [each.to_scipy().sf(0.3) for each in found] == pytest.approx([rate.sf(0.3) for rate in RATES])
        assert remote.predict("again", WAITS).predictions == db.predict("queue", WAITS).predictions

        assert remote.chart("again").panels[0].x.label == "1 / mean of wait"
        assert all(remote.chart("again", kind=kind).panels for kind in ("intervals", "history", "calibration"))
        dashboard = daemon.http.post("/models/again/figures", json={}).json()
        assert dashboard["comparison"]["rows"][0]["p_best"] == pytest.approx(A_IS_QUICKER)
        assert [row["mean"] for row in dashboard["predictions"]["rows"]] == pytest.approx([8 / 3, 15 / 2])
