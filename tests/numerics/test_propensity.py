import numpy as np
import pytest
from scipy import integrate, stats

from streamlearn.analysis.ranks import chance_of_first, chances_and_losses
from streamlearn.families.beliefs import BetaBeliefs, GammaBeliefs, StudentBeliefs


@pytest.mark.parametrize(
    ("beliefs", "distribution", "support"),
    [
        (BetaBeliefs(np.array([4.0, 2, 30]), np.array([2.0, 3, 25])), stats.beta([4, 2, 30], [2, 3, 25]), (0, 1)),
        (GammaBeliefs(np.array([3.0, 40]), np.array([2.0, 41])), stats.gamma([3, 40], scale=[1 / 2, 1 / 41]), (0, 40)),
        (
            StudentBeliefs(np.array([0.0, 1]), np.array([2.0, 1]), np.array([2, np.inf])),
            stats.t([2, np.inf], [0, 1], [2, 1]),
            (-np.inf, np.inf),
        ),
    ],
)
def test_a_chance_is_scipys_integral(beliefs, distribution, support):
    for sign, beaten in (1, distribution.cdf), (-1, distribution.sf):
        expected, _ = integrate.quad(lambda x, beaten=beaten: distribution.pdf(x)[0] * beaten(x)[1:].prod(), *support)
        assert chance_of_first(beliefs, 0, sign) == pytest.approx(expected, abs=3e-8)


@pytest.mark.parametrize("seed", range(30))
def test_chances_hold_however_few_or_many_the_events(seed):
    random, sign = np.random.default_rng(seed), 1 - 2 * (seed % 2)
    counts = 10 ** random.uniform(-2, random.uniform(0, 10), size=random.integers(1, 12))
    rates, prior = (
        0.05 * np.exp(random.normal(size=len(counts)).clip(-2, 2) / np.sqrt(1 + counts / 20)),
        10.0 ** -(seed % 4),
    )
    beliefs = [
        BetaBeliefs(counts * rates + prior, counts * (1 - rates) + prior),
        GammaBeliefs(counts * rates + prior, counts + prior),
        StudentBeliefs(rates, 1 / np.sqrt(counts), counts + 0.3),
    ][seed % 3]
    with np.errstate(all="ignore"):
        expected, _ = chances_and_losses(beliefs, np.array([len(counts)]), sign)
    assert [chance_of_first(beliefs, row, sign) for row in range(len(counts))] == pytest.approx(expected, abs=1e-6)
