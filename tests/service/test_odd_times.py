"""A mistyped year, and numbers that are years or days, mislead no one."""

import importlib.resources
import os
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

import streamlearn
from streamlearn.errors import InputError, QueryError, SpecError
from tests.program import sqlite_only
from tests.server.daemon import Daemon, assert_problem

pytestmark = sqlite_only


def daily(start, count):
    return [{"t": start + timedelta(days=day), "won": day % 2} for day in range(count)]


def test_one_mistyped_year_moves_no_window_and_wipes_no_model(db):
    events = daily(datetime(2023, 6, 1), 400)
    slip = {"t": datetime(2204, 1, 1), "won": 1}
    db.create("s", "beta", "won", time="t")
    db.feed("s", [*events[:200], slip, *events[200:]])
    assert db.posterior("s", since="30d").posteriors[0].n == 30

    clean, slipped = (streamlearn.Model("beta", "won", time="t", half_life="30d") for _ in range(2))
    clean.learn_many(events)
    slipped.learn_many(events)
    slipped.learn_one(slip)
    slipped.learn_many([slip])
    assert (slipped.digest, sum(slipped.skipped.values())) == (clean.digest, 2)


@pytest.mark.parametrize("days_ago", [10, -100], ids=["from the past", "all ahead"])
def test_a_stream_that_runs_into_the_future_keeps_its_own_clock(db, days_ago):
    events = daily(datetime.now(UTC) - timedelta(days=days_ago), 100)
    db.create("s", "beta", "won", time="t")
    db.feed("s", events)
    assert db.posterior("s", since="7d").posteriors[0].a == 1 + sum(event["won"] for event in events[-7:])
    assert db.posterior("s", since="7d").posteriors[0].n == 7


def test_years_are_refused_until_they_are_named(db, data):
    db.create("s", "poisson", "disasters", time="year", half_life="3650d")
    with pytest.raises(InputError, match="--time-format years"):
        db.feed("s", data / "coal_yearly.csv")
    db.feed("s", data / "coal_yearly.csv", time_format="years")
    table = pd.read_csv(data / "coal_yearly.csv")
    ages = np.array([(datetime(1962, 1, 1) - datetime(year, 1, 1)).days for year in table["year"]])
    weights = 0.5 ** (ages / 3650)
    expected = (0.5 + weights @ table["disasters"]) / weights.sum()
    assert db.posterior("s").posteriors[0].mean == pytest.approx(expected, rel=1e-9)
    with pytest.raises(QueryError, match="write a date"):
        db.posterior("s", since="1900")


@pytest.mark.parametrize(("first", "unit", "day"), [(20454, "days", "2026-01-01"), (2020, "years", "2020-01-01")])
@pytest.mark.parametrize("count", [1, 50])
def test_every_way_in_asks_for_the_unit(db, cli, first, unit, day, count):
    events = [{"t": first - number, "won": 1} for number in range(count)]
    db.create("s", "beta", "won", time="t")
    with pytest.raises(InputError, match=f"--time-format {unit}"):
        db.feed("s", events)
    with pytest.raises(InputError, match="give dates"):
        streamlearn.Model("beta", "won", time="t", half_life="30d").learn_many(events)
    if count == 1:
        with Daemon(cli) as daemon:
            assert_problem(daemon.post(events[0]), 422, f"--time-format {unit}")
    db.feed("s", events, time_format=unit)
    assert db.posterior("s", since=day, until=f"{day} 00:00:01").posteriors[0].n == 1

    db.create("plain", "beta", "won")
    db.feed("plain", events)
    with pytest.raises(SpecError, match=f"--time-format {unit}"):
        db.create("late", "beta", "won", time="t", stream="plain")


def test_zones_come_from_the_tzdata_package_alone(db, cli, tmp_path):
    (tmp_path / "zones" / "Europe").mkdir(parents=True)
    tokyo = importlib.resources.files("tzdata") / "zoneinfo" / "Asia" / "Tokyo"
    (tmp_path / "zones" / "Europe" / "Paris").write_bytes(tokyo.read_bytes())
    db.create("s", "beta", "won", time="t")
    machine = os.environ | {"PYTHONTZPATH": str(tmp_path / "zones")}
    cli.run("feed", "s", "-", "--timezone", "Europe/Paris", input="t,won\n2024-01-31 12:00,1\n", env=machine)
    assert db.posterior("s", since="2024-01-31T11:00Z", until="2024-01-31T11:01Z").posteriors[0].n == 1


@pytest.mark.parametrize("slip", [0, 199, 19901])
def test_one_slip_among_years_does_not_make_them_unix_times(db, slip):
    db.create("s", "poisson", "count", time="year")
    with pytest.raises(InputError, match="--time-format years"):
        db.feed("s", [{"year": year, "count": 1} for year in (*range(1980, 2000), slip)])


def test_a_numpy_duration_is_rejected_as_no_number(db):
    db.create("s", "gaussian", "wait")
    db.feed("s", {"wait": 1})
    assert db.feed("s", {"wait": np.timedelta64(3, "s")}).rejected == 1


@pytest.mark.parametrize("time", [1963, "1963", 20454])
def test_one_event_of_a_running_stream_needs_its_unit_too(db, time):
    db.create("s", "poisson", "count", time="year", half_life="3650d")
    db.feed("s", {"year": 1962, "count": 1}, time_format="years")
    with pytest.raises(InputError, match="may not be Unix times"):
        db.feed("s", {"year": time, "count": 1})
    assert db.feed("s", {"year": 1_700_000_000, "count": 1}).position == 2


def test_a_simulated_clock_runs_on_through_numbers_that_look_like_years(db, cli):
    db.create("s", "beta", "won", time="t")
    with Daemon(cli) as daemon, streamlearn.open(daemon.url) as client:
        assert daemon.post({"t": 5, "won": 1}).status_code == 200
        assert daemon.post({"t": 1851, "won": 1}).status_code == 200
        db.feed("s", {"t": 20454, "won": 1})
        client.feed("s", iter([{"t": 45322, "won": 1}]))
    assert db.posterior("s", until="1970-01-02").posteriors[0].n == 4
