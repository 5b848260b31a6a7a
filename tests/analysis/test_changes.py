"""`changes` finds the shifts that were put into events, and few others."""

from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamlearn.analysis.changes.detector import Detector, Observations
from streamlearn.errors import ExpiredError, LimitError, QueryError
from tests.stress import changes as stress

N, FIRST = 4000, 2001
LATE = np.arange(1, N + 1) >= FIRST


@pytest.fixture
def random():
    return np.random.default_rng(0)


def found(db, family, formula, columns, **options):
    db.create("m", family, formula, **options)
    db.feed("m", pl.DataFrame(columns))
    return db.changes("m").changes


def holds(change, position=FIRST):
    low, high = change.position_interval
    return low <= position <= high and low <= change.position <= high and change.position <= change.noticed_at


def test_the_nile_falls_in_1899(db, data):
    """Cobb (1978) puts the change after 1898."""
    db.create("nile", "gaussian", "volume", time="year")
    db.feed("nile", data / "nile.csv", time_format="years")
    (change,) = db.changes("nile").changes
    volumes = pl.read_csv(data / "nile.csv")["volume"]
    assert (change.position, change.time) == (29, datetime(1899, 1, 1, tzinfo=UTC))
    assert (change.before, change.after) == pytest.approx((volumes[:28].mean(), volumes[28:].mean()))
    assert 25 <= change.position_interval[0] <= 29 <= change.position_interval[1] <= 33
    assert not db.changes("nile", at=change.noticed_at - 1).changes
    assert db.changes("nile", at=change.noticed_at).changes[0].noticed_at == change.noticed_at


def test_coal_disasters_fall_in_1892(db, data):
    db.create("coal", "poisson", "disasters")
    db.feed("coal", data / "coal_yearly.csv")
    (change,) = db.changes("coal").changes
    assert 1850 + change.position == 1892
    assert (change.before, change.after) == pytest.approx((127 / 41, 64 / 71))


@pytest.mark.parametrize("kind", [kind for kind, (_, most) in stress.STEADY.items() if most])
def test_false_alarms_are_rare(kind):
    assert stress.false_alarms(kind, 200) <= stress.STEADY[kind][1]


@pytest.mark.parametrize(
    ("kind", "delta"), [("5% → 2.5%", 0.03), ("0.25 sd", 0.004), ("1 sd", 0.004), ("0.25 sd, t₃", 1e-9)]
)
def test_a_shift_is_noticed_about_as_soon_as_by_adwin_or_sooner(kind, delta):
    """The deltas are those at which the long run finds that ADWIN has at least as many false alarms."""
    pytest.importorskip("river")
    delay, coverage = stress.delay_and_coverage(kind, 100)
    assert delay <= stress.SHIFTED[kind][2] * stress.adwin_delay(kind, 100, delta)
    assert coverage >= 0.88


@pytest.mark.parametrize(("before", "after"), [(12, 12), (15, 15), (30, 30), (100, 100), (5003, 40)])
@pytest.mark.parametrize("noise", [0, 1])
def test_a_jump_is_placed_exactly(random, before, after, noise):
    for _ in range(10):
        values = noise * random.normal(size=before + after) + 40 * (np.arange(before + after) >= before)
        assert stress.shifts(values)[0].place(0.95)[:3:2] == (before + 1, (before + 1, before + 1))


def test_a_short_outage_has_two_ends(db, random):
    values = random.poisson(100, N)
    values[2000:2012] = 0
    fall, rise = found(db, "poisson", "y", {"y": values})
    assert (fall.position, fall.after, rise.position, rise.before) == (2001, 0, 2013, 0)
    assert rise.after == pytest.approx(values[2012:].mean())


@pytest.mark.parametrize("place", [0, 5, 700])
def test_one_wild_value_is_no_change_and_hides_none(random, place):
    values = random.normal(size=N) + LATE
    values[place] = 1e12
    (shift,) = stress.shifts(values)
    assert abs(shift.place(0.95).position - FIRST) < 15


@given(st.lists(st.integers(0, 3000), max_size=6), st.integers(0, 100))
def test_batches_make_no_difference(cuts, seed):
    random, counts = np.random.default_rng(seed), np.arange(3000)
    rows, sizes = random.integers(3, size=3000), random.uniform(1, 2, 3000)
    values = (sizes * (random.normal(size=3000) + counts // 700 % 2 * (rows + 1)))[np.newaxis]
    whole = Observations(rows, counts, counts + 1, sizes, sizes, values, values)

    def alarms(ends):
        detector = Detector(terms=1)
        parts = zip(*(np.split(column, ends, axis=-1) for column in whole), strict=True)
        shifts = [shift for part in parts for shift in detector.add(Observations(*part))]
        return [(shift.row, shift.noticed_at, shift.place(0.95)[:3]) for shift in shifts]

    assert alarms(sorted(cuts)) == alarms([]) != []


def test_each_key_has_its_own_changes(db, random):
    hosts = random.choice(["a", "b", "c"], N)
    failed = random.random(N) < np.where(LATE & (hosts == "b"), 0.3, 0.05)
    (change,) = found(db, "beta", "failed", {"host": hosts, "failed": failed}, by="host")
    own, later = hosts == "b", np.arange(1, N + 1) >= change.position
    assert change.key == {"host": "b"} and holds(change, np.flatnonzero(own & LATE)[0] + 1)
    assert (change.before, change.after) == pytest.approx((failed[own & ~later].mean(), failed[own & later].mean()))
    assert db.changes("m", {"host": "b"}).changes == [change]
    assert (db.changes("m", {"host": "a"}).changes, db.changes("m", {"host": "a"}).n) == ([], (hosts == "a").sum())
    assert "no matching events" in db.changes("m", {"host": "d"}).notes[0]
    low, high = db.changes("m", level=0.5).changes[0].position_interval
    assert high - low < change.position_interval[1] - change.position_interval[0]
    with pytest.raises(QueryError, match="'hots' is not a key field"):
        db.changes("m", {"hots": "a"})


def test_a_model_gives_what_the_detector_does(db, random):
    values = random.standard_t(3, N) + 0.5 * LATE
    (change,), (shift,) = found(db, "gaussian", "y", {"y": values}), stress.shifts(values)
    assert (change.position, change.position_interval) == shift.place(0.95)[:3:2]
    assert change.noticed_at == shift.noticed_at


@pytest.mark.parametrize("kind", ["Bernoulli, 5%", "Bernoulli, 50%", "t₃", "Counts, variance 18 × mean", "Lognormal"])
def test_many_short_keys_raise_no_more_alarms(kind):
    assert stress.false_alarms(kind, 100, keys=200) <= stress.STEADY[kind][1]


def test_a_burst_that_ends_as_it_is_noticed_keeps_its_own_level(db, random):
    values = random.normal(size=N)
    values[2000:2006] += 50
    (change,) = found(db, "gaussian", "y", {"y": values})[:1]
    assert change.position == FIRST and change.after == pytest.approx(values[2000:2006].mean())


def test_a_rise_in_rare_large_amounts_is_placed_within_its_interval():
    assert stress.delay_and_coverage("Orders double", 100)[1] >= 0.85


@pytest.mark.parametrize(("family", "option"), [("beta", "trials"), ("poisson", "exposure"), ("amount", "exposure")])
def test_a_rate_is_watched_and_not_its_volume(db, random, family, option):
    views = random.integers(50, 100, N) * np.where(np.arange(N) < 1000, 1, 3)
    clicks = random.binomial(views, np.where(LATE, 0.11, 0.1))
    (change,) = found(db, family, "clicks", {"clicks": clicks, "views": views}, **{option: "views"})
    earlier = slice(change.position - 1)
    assert holds(change) and change.before == pytest.approx(clicks[earlier].sum() / views[earlier].sum())


def test_an_amount_with_few_buyers(db, random):
    spend = random.lognormal(3, 1, N) * (random.random(N) < np.where(LATE, 0.2, 0.03))
    (change,) = found(db, "amount", "spend", {"spend": spend})
    assert holds(change) and change.after == pytest.approx(spend[change.position - 1 :].mean())


def test_weights_count(db, random):
    values, weights = random.normal(size=N) + LATE, random.choice([0, 1, 2.5], N)
    (change,) = found(db, "gaussian", "y", {"y": values, "w": weights}, weight="w")
    later = slice(change.position - 1, None)
    assert change.after == pytest.approx(np.average(values[later], weights=weights[later]))


def test_a_joint_model_names_the_field(db, random):
    (change,) = found(db, "gaussian", "x + y", {"x": random.normal(size=N), "y": 1e9 + random.normal(size=N) + LATE})
    assert change.term == "y" and holds(change)


def outcomes(random, family, eta):
    if family == "logistic":
        return random.random(N) < 1 / (1 + np.exp(-eta))
    return random.negative_binomial(5, 5 / (5 + np.exp(1 + eta))) if family == "negbin" else eta + random.normal(size=N)


@pytest.mark.parametrize("family", ["regression", "logistic", "negbin"])
class TestErrors:
    def test_a_new_intercept_is_one_change_though_the_model_then_learns_it(self, db, random, family):
        x = random.normal(size=N)
        (change,) = found(db, family, "y ~ x", {"x": x, "y": outcomes(random, family, x / 2 + 2 * LATE)})
        assert change.term == "error" and holds(change) and change.after > 10 * abs(change.before)

    def test_a_new_slope_is_a_change(self, db, random, family):
        x = random.uniform(-2, 2, N)
        changes = found(db, family, "y ~ x", {"x": x, "y": outcomes(random, family, np.where(LATE, -x, x))})
        assert [abs(change.position - FIRST) < 20 for change in changes] == [True]

    def test_new_inputs_are_no_change(self, db, random, family):
        x = random.normal(size=N) + 2 * LATE
        assert found(db, family, "y ~ x", {"x": x, "y": outcomes(random, family, x / 2 - 1)}) == []


def test_the_errors_of_a_logged_outcome_by_key(db, random):
    x, shops = random.normal(size=N), np.tile(["a", "b"], N // 2)
    y = np.exp(x + random.normal(0, 0.1, N) + (LATE & (shops == "a")))
    (change,) = found(db, "regression", "log(y) ~ x", {"x": x, "y": y, "shop": shops}, by="shop")
    assert (change.key, change.position) == ({"shop": "a"}, FIRST) and 0.7 < change.after < 1
    assert db.changes("m", {"shop": "b"}).changes == []


def test_units_change_where_they_start(db, random):
    db.create("m", "beta", "bought", unit="user", start="event == 'visit'", time="t", horizon="10s")
    users, times = np.arange(N), 1.7e9 + np.arange(N)
    buyers = random.random(N) < np.where(LATE, 0.5, 0.1)
    db.feed("m", pl.DataFrame({"user": users, "t": times, "event": "visit", "bought": 0}))
    assert db.changes("m").changes == []
    db.feed("m", pl.DataFrame({"user": users, "t": times + 5, "event": "order", "bought": 1}).filter(buyers))
    result = db.changes("m")
    (change,) = result.changes
    assert holds(change) and change.time.timestamp() == times[change.position - 1]
    assert (result.n + result.pending, change.before) == (N, pytest.approx(buyers[: change.position - 1].mean()))


def test_skipped_ignored_retracted_and_erased_events_do_not_count(db, random):
    db.create("m", "gaussian", "y", where="user != 'bot'")
    for user, values in [("a", 0), ("bot", 50), ("a", None), ("b", 50), ("c", 50), ("a", 0)]:
        db.feed("m", [{"user": user, "y": None if values is None else values + y} for y in random.normal(size=50)])
    assert [change.position for change in db.changes("m").changes] == [151, 251]
    db.retract("m", *range(151, 201))
    assert [change.position for change in db.changes("m").changes] == [201, 251]
    db.erase("m", {"user": "c"})
    assert (db.changes("m").changes, db.changes("m").n) == ([], 100)


def test_a_window(db, random):
    found(db, "gaussian", "y", {"y": random.normal(size=N) + LATE, "t": 1.7e9 + np.arange(N)}, time="t")
    assert holds(db.changes("m", since=1.7e9 + 1000).changes[0])
    assert db.changes("m", since=1.7e9 + 2100).changes == db.changes("m", until=1.7e9 + 1900).changes == []


@pytest.mark.parametrize(("family", "formula"), [("gaussian", "y"), ("regression", "y ~ x")])
@pytest.mark.parametrize("way", ["backfill", "expire"])
def test_the_search_starts_after_what_is_kept_as_sums(db, random, tmp_path, family, formula, way):
    events = pl.DataFrame({"x": random.normal(size=N), "y": random.normal(size=N) + 20 * LATE})
    db.create("m", family, formula)
    events[:1000].write_csv(tmp_path / "old.csv")
    (db.feed if way == "expire" else db.backfill)("m", tmp_path / "old.csv")
    start = db.status().streams[0].position
    db.feed("m", events[1000:])
    if way == "expire":
        db.expire("m", at=start)
        with pytest.raises(ExpiredError):
            db.changes("m", at=500)
    result = db.changes("m")
    assert (result.start, result.n, [each.position for each in result.changes]) == (start, 3000, [start + 1001])
    assert f"up to position {start:,}" in result.notes[0]


def test_levels_are_refused_with_a_way_forward(db):
    db.create("m", "categorical", "colour")
    with pytest.raises(QueryError, match="""--let "is_level=colour == 'LEVEL'\""""):
        db.changes("m")


def test_memory_is_bounded(db, monkeypatch):
    found(db, "beta", "y", {"user": np.arange(N), "y": LATE}, by="user")
    monkeypatch.setenv("STREAMLEARN_MAX_MODEL_BYTES", str(2**20))
    with pytest.raises(LimitError, match="give a key field a value"):
        db.changes("m")
    assert db.changes("m", {"user": 7}).n == 1


def test_the_history_marks_each_change(db, random):
    hosts = np.tile(["a", "b"], N // 2)
    (change,) = found(
        db, "gaussian", "y", {"host": hosts, "y": random.normal(size=N) + LATE * (hosts == "b")}, by="host"
    )
    chart = db.chart("m", kind="history")
    band, line = (mark for mark in chart.panels[0].marks if mark.role == "reference")
    assert (band.x, line.x, line.colour) == (list(change.position_interval), [change.position] * 2, 1)
    assert f"The mean of host=b changed at position {change.position:,}" in chart.notes[0]
    assert all(mark.role != "reference" for mark in db.chart("m", kind="history", at=1900).panels[0].marks)
