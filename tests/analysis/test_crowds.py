"""Chances among very many keys, most of them alike or hopeless."""

import numpy as np
import pytest
from scipy import integrate, stats

from streamlearn.analysis.ranks import chances_among_first, chances_and_losses
from streamlearn.families.beliefs import BetaBeliefs, StudentBeliefs


def test_alike_keys_have_the_chances_of_their_closed_form():
    """Beta(a, 1) has the cdf xᵃ, so a key is best with the chance a / Σa, and the best is Beta(Σa, 1)."""
    a = np.random.default_rng(0).integers(1, 6, 100_000).astype(float)
    chances, losses = chances_and_losses(BetaBeliefs(a, np.ones(len(a))), np.array([len(a)]))
    np.testing.assert_allclose(chances, a / a.sum(), rtol=1e-8)
    np.testing.assert_allclose(losses, a.sum() / (a.sum() + 1) - a / (a + 1), atol=1e-9)


def test_keys_that_all_differ_have_the_chances_of_their_closed_form():
    a = np.random.default_rng(0).uniform(1, 6, 5000)
    beliefs = BetaBeliefs(a, np.ones(len(a)))
    np.testing.assert_allclose(chances_and_losses(beliefs, np.array([len(a)]))[0], a / a.sum(), rtol=1e-8)
    second = a[7] / a.sum() * (np.delete(a, 7) / (a.sum() - np.delete(a, 7))).sum()
    assert chances_among_first(beliefs, np.array([7, 9]))[0] == pytest.approx(a[7] / a.sum() + second, rel=1e-8)


def test_alike_keys_in_different_contests_stay_apart():
    chances, _ = chances_and_losses(BetaBeliefs(np.ones(9), np.ones(9)), np.array([2, 3, 4]))
    np.testing.assert_allclose(chances, np.repeat([1 / 2, 1 / 3, 1 / 4], [2, 3, 4]))


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("top", [1, 4, 100])
def test_one_key_among_a_crowd_and_a_hopeless_rest(top, sign):
    crowd = 1000
    centres = sign * np.concatenate([[2.5], np.zeros(crowd), -50 - np.arange(500)])
    beliefs = StudentBeliefs(centres, np.ones(len(centres)), np.full(len(centres), np.inf))

    def placed(x):
        return stats.norm.pdf(x, 2.5) * stats.binom.cdf(top - 1, crowd, stats.norm.sf(x))

    expected = integrate.quad(placed, -5, 12, points=[1, 2, 3], epsabs=1e-12)[0]
    assert chances_among_first(beliefs, np.arange(top), sign)[0] == pytest.approx(expected, abs=1e-9)
    chances, losses = chances_and_losses(beliefs, np.array([len(centres)]), sign)
    assert (chances[-1], losses[-1] - losses[0]) == (0, pytest.approx(551.5))
