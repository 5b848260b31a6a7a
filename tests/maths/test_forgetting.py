import numpy as np
import polars as pl
import pytest

from streamlearn import Model, Spec
from streamlearn.errors import QueryError
from streamlearn.model import answers, snapshot
from streamlearn.model.events import Events
from streamlearn.model.reading import Reading
from streamlearn.model.statistics import Statistics
from tests.maths.reference import Ridge, close, learned, mp, noted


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
    statistics, reading = folded(spec, **frame[:2].to_dict()), Reading(spec, Events.untyped(frame[2:]))
    times, nows = statistics.clock(reading)
    trace = statistics.trace(reading, watch=np.arange(8) != 1)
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


def test_a_polynomial_that_drifts_far_from_its_origin_says_so():
    t = np.arange(30_000)
    model = learned("regression", "y ~ poly(t, 4)", pl.DataFrame({"t": t, "y": t % 7}), half_life=10, prior="flat")
    assert noted(model.posterior(), "far out")
