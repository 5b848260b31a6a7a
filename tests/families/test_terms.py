"""log(), interactions and fourier()."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from streamlearn import Model
from streamlearn.analysis.select import select
from streamlearn.model import answers
from streamlearn.model.events import Events
from streamlearn.model.statistics import Statistics
from tests.families.reference import Ridge, close, learned, mp, noted


def sample(count=50):
    random = np.random.default_rng(0)
    x, u, shop = random.normal(size=count), random.uniform(1, 9, count), random.integers(2, size=count)
    y = np.exp(x * shop + np.log(u) + random.normal(size=count) / 4)
    return pl.DataFrame({"x": x + 2000, "u": u, "s": shop, "d": random.integers(2, size=count), "y": y})


def waves(u):
    return [wave(2 * mp.pi * k * u / 2.5) for k in (1, 2) for wave in (mp.sin, mp.cos)]


def each(s, value=1):
    return [value * (s == level) for level in (0, 1)]


DESIGNS = {
    "x * u": lambda x, u, s, d: [1, x, u, x * u],
    "x:u - 1": lambda x, u, s, d: [x * u],
    "x * C(s)": lambda x, u, s, d: [1, x, *each(s), *each(s, x)],
    "u + x:C(s)": lambda x, u, s, d: [1, u, *each(s, x)],
    "C(s) + C(s):poly(x, 2) - 1": lambda x, u, s, d: [*each(s), *each(s, x), *each(s, x * x)],
    "C(s):C(d) + u:C(d) + x:C(s)": lambda x, u, s, d: [1, *each(s, d == 0), *each(s, d == 1), *each(d, u), *each(s, x)],
    "poly(x, 2) * poly(u, 2)": lambda x, u, s, d: [1, x, x * x, u, u * u, x * u, x * u * u, x * x * u, (x * u) ** 2],
    "poly(log(u), 2) + fourier(u, 2.5, 2)": lambda x, u, s, d: [1, mp.log(u), mp.log(u) ** 2, *waves(u)],
}


@pytest.mark.parametrize("terms", DESIGNS)
def test_terms_stand_for_their_columns(terms):
    frame = sample()
    rows = [DESIGNS[terms](*map(mp.mpf, row[:4])) for row in frame.rows()]
    exact = Ridge(rows[1:], frame["y"].to_list()[1:], 0.25, mean=0.5)
    model = learned("regression", f"y ~ {terms}", frame[1:], prior="alpha=1,beta=4,mean=0.5")
    assert model.posterior().mean == close(exact.mean)
    found, (mean, leverage) = model.predict_one(frame.row(0, named=True)), exact.at(rows[0])
    assert [found.mean, found.model_variance] == close([mean, leverage / 4])


def test_terms_are_named_in_the_formulas_order():
    found = learned("regression", "y ~ C(s):C(d) + log(u):x + fourier(x, 24, 2)", sample()).posterior().terms
    assert found[:3] == ["1", "C(s)[0]:C(d)[0]", "C(s)[1]:C(d)[0]"]
    assert found[5:] == ["log(u):x", "sin(x/24)", "cos(x/24)", "sin(2x/24)", "cos(2x/24)"]


def test_an_unseen_level_has_the_prior_of_its_slope_too():
    frame = sample()
    exact = Ridge(
        [[1, u, *each(s), 0, *each(s, u), 0] for _, u, s, *_ in frame.rows()], frame["y"].to_list(), 2, mean=1
    )
    found = learned("regression", "y ~ u * C(s)", frame, prior="alpha=2,beta=1,mean=1").predict_one(
        {"u": 3, "s": "new"}
    )
    assert [found.mean, found.model_variance] == close(exact.at([1, 3, 0, 0, 1, 0, 0, 3]))


def test_under_auto_an_interaction_ignores_units_and_offsets():
    frames = sample(), sample().with_columns(x=(pl.col("x") - 2000) * 50, u=pl.col("u") / 1000 + 1)
    one, other = (
        [found.interval for found in learned("regression", "y ~ x * u * C(s)", frame[5:]).predict_many(frame[:5])]
        for frame in frames
    )
    assert one == close(other, 10)


@pytest.mark.parametrize("prior", ["flat", "alpha=1,beta=9"])
def test_a_log_outcome_is_answered_in_its_own_units(prior):
    frame, point = sample(), {"u": 3, "y": 2.5}
    model = learned("regression", "log(y) ~ u", frame, prior=prior)
    plain = learned("regression", "y ~ u", frame.with_columns(pl.col("y").log()), prior=prior)
    found, logs = model.predict_one(point), plain.predict_one(point | {"y": np.log(2.5)})
    assert [found.median, *found.interval] == close(np.exp([logs.mean, *logs.interval]))
    assert [found.log_density, found.cdf] == close([logs.log_density - np.log(2.5), logs.cdf])
    assert model.posterior().log_evidence == close(plain.posterior().log_evidence - frame["y"].log().sum())
    if prior == "flat":
        assert (found.mean, found.variance, noted(found, "no mean")) == (None, None, True)
    else:
        exact = stats.lognorm(logs.scale, scale=found.median)
        assert [found.mean, found.variance] == close([exact.mean(), exact.var()])
        assert found.noise_variance + found.model_variance == close(found.variance)


def test_values_without_a_feature_are_skipped():
    events = [{"y": y, "u": u, "t": t} for y, u, t in [(0, 1, 1), (1, -1, 1), (1, 1, 1e30), (1e300, 5e-324, 1)]]
    assert learned("regression", "log(y) ~ log(u) + fourier(t, 24, 1)", events).skipped == {
        "y is not positive, so it has no log": 1,
        "u is not positive, so it has no log": 1,
        "t is too large for a period of 24": 1,
    }


@pytest.mark.parametrize("term", ["x:u", "poly(x, 2)"])
def test_a_factor_out_of_range_is_named_with_its_own_bound(term):
    model = learned("regression", f"y ~ {term}", [{"x": 4e29 * j, "u": j, "y": j} for j in (1, 2, 3)])
    assert model.skipped == {"x is past the limit of ±1e+30 for a power or product of degree 2": 1}


def test_a_period_that_is_a_duration_reads_times():
    events = [{"t": f"2024-03-0{1 + h // 24}T{h % 24:02}:00Z", "y": 5 + 2 * np.cos(h * np.pi / 12)} for h in range(40)]
    model = learned("regression", "y ~ fourier(t, 24h, 1)", events, prior="flat")
    assert model.predict_one({"t": "2031-01-01T13:00+01:00"}).mean == close(3)


@pytest.mark.parametrize(("order", "terms"), [(0, "u + C(s)"), (1, "u + x * C(s)"), (2, "u + poly(x, 2) * C(s)")])
def test_a_lower_order_needs_no_other_sums(order, terms):
    statistics = Statistics(Model("regression", "y ~ u + poly(x, 3) * C(s)").spec)
    statistics.fold(Events.untyped(sample()))
    (ranking,) = select(statistics, {}, answers.Query())
    found = {each.order: each.log_evidence for each in ranking.orders}
    assert found[order] == close(learned("regression", f"y ~ {terms}", sample()).posterior().log_evidence)
