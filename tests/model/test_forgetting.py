import numpy as np
import polars as pl
import pytest

from streamlearn import Model, Spec
from streamlearn.errors import QueryError
from streamlearn.model import answers, snapshot
from streamlearn.model.events import Events
from streamlearn.model.inputs import ModelInputs
from streamlearn.model.statistics import Statistics
from tests.families.reference import Ridge, close, learned, mp, noted, powers


def folded(spec, arrivals=None, **columns):
    statistics = Statistics(spec)
    statistics.fold(Events.untyped(pl.DataFrame(columns)), arrivals)
    return statistics


def test_an_idle_model_returns_to_its_prior():
    statistics = folded(
        Spec.of("beta", "y", prior="a=3,b=9", time="t", half_life="1m"), t=[0] * 6, y=[1, 1, 1, 1, 0, 0]
    )
    found = [answers.posteriors(statistics, {}, answers.Query(now=now * 10**6))[0] for now in (0, 120, 60_000)]
    assert [(each.a, each.b) for each in found] == [(7, 11), (4, 9.5), (3, 9)]
    with pytest.raises(QueryError, match="later than the time asked for"):
        answers.posteriors(statistics, {}, answers.Query(now=-1))


def test_an_idle_feature_does_not_wind_up():
    frame = pl.DataFrame({"x": np.ones(50_000), "u": 0, "y": 3})
    model = learned("regression", "y ~ x + u - 1", frame, prior="alpha=4,beta=1", half_life=-1 / np.log2(0.98))
    assert model.posterior().mean == close([25 / 9, 0], floor=1e-25)
    assert [found.variance for found in model.predict_many([{"x": 1, "u": 0}, {"x": 0, "u": 1}])] == close(
        [55 / 54, 1.25]
    )


@pytest.mark.parametrize("idle", [3_000, 21_000, 30_000])
def test_under_auto_what_has_gone_idle_keeps_a_finite_prior(idle):
    random = np.random.default_rng(0)
    x, noise, early = random.normal(size=100 + idle), random.normal(size=100 + idle), np.arange(100 + idle) < 100
    frame = pl.DataFrame({"x": x, "u": early * x[::-1], "c": early, "y": x + 9 * early * x[::-1] + noise})
    found = learned("regression", "y ~ x + u + C(c)", frame, half_life=20).posterior()
    assert found.mean[2] == pytest.approx(0, abs=1e-12)
    assert found.scale[2] == close(found.noise_sd / np.sqrt(found.shrinkage) / frame["u"].std(ddof=0))


@pytest.mark.parametrize("order", [np.sort, lambda times: np.sort(times)[::-1], np.array])
@pytest.mark.parametrize("half_life", [7, 600])
def test_events_weigh_by_their_age_in_any_order(order, half_life):
    times = order(1_700_000_000 + np.random.default_rng(0).integers(2000, size=150)).tolist()
    rows = [(t % 7, t % 11) for t in times]
    weights = [2 ** (mp.mpf(t - max(times)) / half_life) for t in times]
    exact = Ridge([[1, x, x * x] for x, _ in rows], [y for _, y in rows], 0.5, weights=weights)
    frame = pl.DataFrame(rows, ["x", "y"], orient="row").with_columns(t=pl.Series(times))
    found = learned(
        "regression", "y ~ poly(x, 2)", frame, time="t", half_life=f"{half_life}s", prior="alpha=0.5,a=1,b=1"
    )
    assert [*found.posterior().mean, found.posterior().df] == close([*exact.mean, 2 + sum(weights)])


def test_now_is_the_newest_time_of_any_key_but_events_are_a_keys_own():
    events = [{"k": k, "t": t, "y": 1} for k, t in [("a", 0), ("a", 60), ("b", 180), ("b", 120)]]
    by_time, by_events = (learned("beta", "y", events, by="k", time="t", half_life=h) for h in ("60s", 1))
    assert [found.a for found in by_time.posteriors()] == [1.375, 2.5]
    assert [found.a for found in by_events.posteriors()] == [2.5, 2.5]


def test_a_key_that_is_long_forgotten_says_so():
    events = [{"k": "old", "t": t, "y": t % 3} for t in range(9)] + [{"k": "new", "t": 1040, "y": 0}]
    found = learned("gaussian", "y", events, by="k", time="t", half_life="1s").posterior({"k": "old"})
    assert (found.n, found.mean, noted(found, "No event has any weight")) == (9, None, True)


@pytest.mark.parametrize(("setting", "kept"), [("1", 3), ("2", 4)])
def test_an_event_from_the_future_is_skipped(monkeypatch, setting, kept):
    monkeypatch.setenv("STREAMLEARN_MAX_HALF_LIVES_AHEAD", setting)
    spec, arrivals = Spec.of("beta", "y", time="t", half_life="1m"), np.array([[3, 100 * 10**6], [2, 200 * 10**6]])
    statistics = folded(spec, arrivals, t=[0, 160, 161, 230, 10**9], y=[1] * 5)
    [(reason, count)] = statistics.skipped.items()
    assert ("after the event's arrival" in reason, count, statistics.newest) == (True, 5 - kept, 230 * 10**6)


@pytest.mark.parametrize("options", [{}, {"half_life": 0.05}, {"half_life": "0.1s", "time": "t"}])
@pytest.mark.parametrize(("family", "formula"), [("poisson", "y"), ("regression", "y ~ t * C(c)")])
def test_a_trace_holds_what_a_query_saw_before_each_event(family, formula, options):
    frame = pl.DataFrame(
        {"k": [*"aabababbaa"], "c": [*"pqpqppqqpq"], "t": [1, 5, 2, 9, 8, 20, 3, 21, 22, 23], "y": range(10)}
    )
    spec = Spec.of(family, formula, by="k", **options)
    statistics, inputs = folded(spec, **frame[:2].to_dict()), ModelInputs(spec, Events.untyped(frame[2:]))
    times, nows = statistics.clock(inputs)
    trace = statistics.trace(inputs, watch=np.arange(8) != 1)
    for row, event in enumerate([2, *range(4, 10)]):
        before = answers.sums_of(
            folded(spec, **frame[:event].to_dict()), frame["k"][event : event + 1], answers.Query()
        )
        assert all(map(np.array_equal, trace[row : row + 1].table, before.table))
    assert snapshot.digest(statistics) == learned(family, formula, frame, by="k", **options).digest
    expected = [[2e6, 9e6, 8e6], [5e6, 5e6, 9e6]] if spec.time else [[0, 2, 1], [-1, 1, 0]]
    assert [times[:3].tolist(), nows[:3].tolist()] == expected


def test_flights_shuffled_or_sorted_agree_to_12_digits(data):
    fields = ["arr_delay", "dep_delay", "distance", "origin", "time_hour"]
    flights, found = pl.read_csv(data / "flights.csv.gz", columns=fields, null_values="NA"), []
    for frame in (flights.sort("time_hour"), flights.sample(fraction=1, shuffle=True, seed=0)):
        model = Model("regression", "arr_delay ~ dep_delay + distance + C(origin)", time="time_hour", half_life="2d")
        model.learn_many(frame)
        found.append(
            [*model.posterior().mean, *model.posterior().sd, *model.predict_one(flights.row(0, named=True)).interval]
        )
    assert found[0] == close(found[1], 12)


def recent_fit(rows, outcomes, half_life, shrinkage=0):
    """Of the last 100 half-lives; the rest weigh nothing."""
    rows, outcomes = rows[-100 * half_life :], outcomes[-100 * half_life :]
    weights = [2 ** (mp.mpf(place + 1 - len(rows)) / half_life) for place in range(len(rows))]
    return Ridge(rows, outcomes, shrinkage, weights=weights)


@pytest.mark.parametrize("first", [30_000, 100], ids=["folded", "merged"])
@pytest.mark.parametrize("clock", [{"half_life": 5}, {"half_life": "5s", "time": "t"}], ids=["events", "time"])
def test_a_polynomial_keeps_its_digits_however_far_its_field_drifts(first, clock):
    t = list(range(30_000))
    frame = pl.DataFrame({"t": t, "y": [each % 7 for each in t]})
    early, late = (
        learned("regression", "y ~ poly(t, 4)", part, prior="flat", **clock) for part in (frame[:first], frame[first:])
    )
    found = early.merge(late).predict_one({"t": 30_000})
    exact = recent_fit([powers(each, 4) for each in t[-500:]], frame["y"].to_list(), 5)
    assert (found.mean, found.notes) == (close(exact.at(powers(30_000, 4))[0]), [])


def test_a_wild_first_event_is_forgotten_too():
    values = [1e18, *np.random.default_rng(0).normal(size=2000)]
    found = learned("gaussian", "y", pl.DataFrame({"y": values}), half_life=5).posterior()
    recent = learned("gaussian", "y", pl.DataFrame({"y": values[-600:]}), half_life=5).posterior()
    assert (found.mean, found.sd, found.notes) == (close(recent.mean), close(recent.sd), [])


def test_origins_move_alike_for_levels_however_the_events_are_cut():
    random, formula = np.random.default_rng(0), "y ~ x * C(a) + x * C(b)"
    x, a, b = np.arange(500) + random.random(500), random.integers(2, size=500), random.integers(3, size=500)
    a[:200], b[:100] = 1, 2
    frame = pl.DataFrame({"x": x, "a": a, "b": b, "y": x * a + b + random.normal(size=500)})
    whole, cut = (Model("regression", formula, half_life=2, prior="alpha=0.5,a=1,b=1") for _ in range(2))
    whole.learn_many(frame)
    for part in frame.iter_slices(70):
        cut.learn_many(part)
    assert whole.digest == cut.digest

    def row(x, a, b):
        levels = [int(a == 0), int(a == 1), int(b == 0), int(b == 1), int(b == 2)]
        return [1, x, *levels, *(x * level for level in levels)]

    exact = recent_fit([row(*event[:3]) for event in frame.rows()], frame["y"].to_list(), 2, 0.5)
    assert whole.predict_one({"x": 500, "a": 0, "b": 1}).mean == close(exact.at(row(500, 0, 1))[0])


@pytest.mark.parametrize("count", range(200, 1400, 195))
def test_a_move_makes_up_no_slope_for_a_level_with_one_value(count):
    random = np.random.default_rng(0)
    fixed = np.arange(count) % 2 == 1
    x = np.where(fixed, 5.1, random.normal(size=count))
    frame = pl.DataFrame({"x": x, "c": fixed, "y": random.normal(size=count)})
    model = learned("regression", "y ~ x * C(c)", frame, half_life=3, prior="flat")
    merged, rest = (learned("regression", "y ~ x * C(c)", part, prior="flat") for part in (frame[1:2], frame[2:]))
    for each in model, merged.merge(rest):
        assert [each.predict_one({"x": x, "c": True}).mean is None for x in (5.1, 6)] == [False, True]


@pytest.mark.parametrize("wild", [1e3, 1e5, 1e9, -1e18])
@pytest.mark.parametrize("place", [0, 5000])
@pytest.mark.parametrize("formula", ["y ~ x + u", "y ~ u + x - 1", "y ~ poly(x, 2) + u", "y ~ x * u", "y ~ u + x:C(c)"])
def test_auto_forgets_a_wild_value_of_a_feature(formula, place, wild):
    x, u, noise = np.random.default_rng(0).normal(size=(3, 40_000))
    y = 0.5 * x + u + noise + (x * x / 2 if "poly" in formula else 0)
    frame = pl.DataFrame({"x": x, "u": u, "c": np.arange(len(x)) % 2, "y": y})
    spoilt = frame.with_columns(frame["x"].clone().scatter(place, wild))
    point = {"x": 2, "u": 1, "c": 0}
    found, clean = (learned("regression", formula, each, half_life=100).predict_one(point) for each in (spoilt, frame))
    assert found.mean_interval == pytest.approx(clean.mean_interval, abs=0.04)
    assert found.notes == []


@pytest.mark.parametrize("half_lives", range(5, 70, 8))
def test_under_auto_a_feature_does_not_wind_up_while_it_fades(half_lives):
    x, u, noise = np.random.default_rng(0).normal(size=(3, 2000 + 20 * half_lives))
    u[2000:] = 0
    found = learned("regression", "y ~ x + u", pl.DataFrame({"x": x, "u": u, "y": x + u + noise}), half_life=20)
    assert found.posterior().scale[2] < 4
