import numpy as np
import polars as pl
import pytest
from scipy import special, stats
from scipy.optimize import minimize

from streamlearn import Model
from tests.families.reference import close, learned, noted

SIZES = {"beta": "trials", "poisson": "exposure"}


def pooled(family, outcomes, sizes):
    frame = pl.DataFrame({"k": 10**6 + np.arange(len(outcomes)), "y": outcomes, "m": np.resize(sizes, len(outcomes))})
    return learned(family, "y", frame, by="k", prior="pooled", **{SIZES[family]: "m"})


def simulated(family, random, keys, concentration, size):
    sizes = random.integers(1, size, keys)
    if family == "beta":
        truth = random.beta(0.3 * concentration, 0.7 * concentration, keys)
        return truth, random.binomial(sizes, truth), sizes
    truth = random.gamma(concentration, 0.3 / concentration, keys)
    return truth, random.poisson(sizes * truth), sizes


def objective(family, a, b, outcomes, sizes):
    if family == "beta":
        evidence = (special.betaln(a + outcomes, b + sizes - outcomes) - special.betaln(a, b)).sum()
        return evidence + np.log(a * b / (a + b) ** 2 * np.sqrt(a + b) / (1 + a + b))
    return stats.nbinom.logpmf(outcomes, a, b / (b + sizes)).sum() + np.log(np.sqrt(a) / (1 + a))


@pytest.mark.parametrize("family", SIZES)
@pytest.mark.parametrize(("keys", "concentration", "size"), [(1, 5, 99), (30, 0.1, 50), (30, 1e6, 50), (2000, 20, 500)])
def test_the_prior_is_the_mode(family, keys, concentration, size):
    _, outcomes, sizes = simulated(family, np.random.default_rng(keys), keys, concentration, size)
    found = pooled(family, outcomes, sizes).posterior({"k": "new"})
    options = {"xatol": 1e-7, "fatol": 1e-9}
    best = minimize(
        lambda x: -objective(family, *np.exp(x), outcomes, sizes), [0, 0], method="Nelder-Mead", options=options
    )
    assert [found.prior_a, found.prior_b] == [found.a, found.b] == close(np.exp(best.x), 4)


@pytest.mark.parametrize("family", SIZES)
def test_identical_keys_keep_intervals_of_some_width(family):
    found = pooled(family, [3 * 10**8] * 5, 10**9).posteriors()[0]
    assert found.mean == close(0.3, 8)
    assert 3e-6 < found.sd < 2e-5


def test_with_nothing_to_pool():
    empty = Model("beta", "y", prior="pooled").posterior()
    assert [empty.a, empty.b] == close([0.5, 0.5], 9)
    quiet = pooled("poisson", [0, 0], 4).posteriors()[0]
    assert (quiet.a, quiet.b, noted(quiet, "nothing to pool")) == (0.5, 4, True)


def test_efron_and_morris_batting_averages(data):
    players = pl.read_csv(data / "efron_morris.csv")
    found = pooled("beta", players["r"], 45).posteriors()
    assert [found[0].prior_a, found[0].prior_b] == pytest.approx([34.91, 96.05], abs=0.005)
    assert ((players["p"] - pl.Series(each.mean for each in found)) ** 2).sum() == pytest.approx(0.02165, abs=5e-6)


@pytest.mark.parametrize("family", SIZES)
@pytest.mark.parametrize("concentration", [5, 50])
def test_intervals_cover_with_20_keys(family, concentration):
    random, covered = np.random.default_rng(0), []
    for _ in range(60):
        truth, *counts = simulated(family, random, 20, concentration, 100)
        low, high = np.transpose([found.interval for found in pooled(family, *counts).posteriors()])
        covered.append((low < truth) & (truth < high))
    assert np.mean(covered) >= 0.9
