"""When the truth is drawn from the prior, 95% intervals hold it 95% of the time."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from tests.families.reference import learned

EVENTS = 6


def beta(random, keys):
    truth = random.beta(2, 5, (keys, 1))
    return truth, {"y": random.random((keys, EVENTS)) < truth}


def poisson(random, keys):
    truth = random.gamma(2, 1 / 0.5, (keys, 1))
    return truth, {"y": random.poisson(truth, (keys, EVENTS))}


def categorical(random, keys):
    truth = random.dirichlet([0.5] * 4, keys)
    return truth, {"y": (random.random((keys, EVENTS, 1)) > truth.cumsum(axis=1)[:, None]).sum(axis=2)}


def gaussian(random, keys):
    roots = np.linalg.cholesky(stats.invwishart(2 * 3 + 1, 4 * np.eye(2)).rvs(keys, random_state=random))
    draws = roots @ random.normal(size=(keys, 2, 1 + EVENTS))
    truth = 1 + draws[:, :, 0] / np.sqrt(0.5)
    return truth, dict(zip("xy", (truth[:, :, None] + draws[:, :, 1:]).swapaxes(0, 1), strict=True))


def regression(random, keys):
    sd, x = np.sqrt(2 / random.gamma(3, size=(keys, 1))), random.normal(size=(keys, EVENTS))
    truth = sd * random.normal(size=(keys, 3)) / np.sqrt(0.5)
    return truth, {"x": x, "y": (truth.T[:, :, None] * [x**0, x, x * x]).sum(axis=0) + sd * random.normal(size=x.shape)}


@pytest.mark.parametrize(
    ("simulate", "formula", "prior", "keys"),
    [
        (beta, "y", "a=2,b=5", 8000),
        (poisson, "y", "a=2,b=0.5", 8000),
        (categorical, "y", "a=0.5", 4000),
        (gaussian, "x + y", "alpha=0.5,a=3,b=2,mean=1", 2500),
        (regression, "y ~ poly(x, 2)", "alpha=0.5,a=3,b=2", 2000),
    ],
)
def test_intervals_cover_the_truth(simulate, formula, prior, keys):
    truth, columns = simulate(np.random.default_rng(0), keys)
    frame = pl.DataFrame({name: values.ravel() for name, values in columns.items()})
    frame = frame.with_columns(k=10**6 + np.arange(len(frame)) // EVENTS)
    found = learned(simulate.__name__, formula, frame, by="k", prior=prior).posteriors()
    ends = np.reshape([each.interval for each in found], (*truth.shape, 2))
    assert 0.94 < np.mean((ends[..., 0] < truth) & (truth < ends[..., 1])) < 0.96
