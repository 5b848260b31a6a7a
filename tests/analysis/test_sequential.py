"""The tests behind a verdict keep their error rates under peeking. tests/stress/verdicts.py runs more experiments."""

import numpy as np
import pytest
from scipy import integrate, stats

from streamlearn.analysis.evidence import CountEstimates, Counts, Estimates, as_normal
from streamlearn.analysis.quadrature import Contests
from streamlearn.analysis.sequential import log_factor_of_effect, log_factor_of_split
from tests.stress import verdicts as simulations

FIRST, SECOND = np.array([0]), np.array([1])


@pytest.mark.parametrize("error", [0.001, 0.03, 2.0])
def test_without_an_effect_the_factor_has_a_mean_of_1(error):
    """The effects that lie beyond 60 standard errors have their share of the mean out there."""
    z = np.linspace(-10, 60, 7001) if error > 1 else np.linspace(-10, 50 / error, round(100 / error))
    density = np.exp(log_factor_of_effect(z, np.full(len(z), error)) + stats.norm.logpdf(z))
    assert integrate.trapezoid(density, z) == pytest.approx(1, abs=1e-6)


def test_under_the_planned_split_its_factor_has_a_mean_of_1():
    first = np.arange(41.0)
    counts = np.column_stack([first, 40 - first]).ravel()
    factors = np.exp(log_factor_of_split(counts, np.tile([0.3, 0.7], 41), Contests(np.full(41, 2))))
    assert factors @ stats.binom(40, 0.3).pmf(first) == pytest.approx(1, abs=1e-9)


def test_the_z_of_two_rates_is_that_of_the_g_test():
    evidence = Counts(np.array([3.0, 40.0]), np.array([10.0, 1000.0]), np.full(2, np.inf), binomial=True)
    expected = stats.chi2_contingency([[3, 7], [40, 960]], correction=False, lambda_="log-likelihood").statistic
    assert evidence.gap(SECOND, FIRST)[0] == pytest.approx(-np.sqrt(expected))


def test_estimates_of_two_logits_get_the_z_of_the_counts_behind_them():
    hits, misses = np.array([3.0, 40.0]), np.array([7.0, 960.0])
    evidence = CountEstimates(np.log(hits / misses), 1 / hits + 1 / misses, np.full(2, np.inf), hits + misses, "logit")
    expected = stats.chi2_contingency([[3, 7], [40, 960]], correction=False, lambda_="log-likelihood").statistic
    assert evidence.gap(FIRST, SECOND)[0] == pytest.approx(np.sqrt(expected))


def test_the_z_of_two_means_is_close_to_welchs_test():
    sizes, sd = np.array([12.0, 12.0]), np.array([1.0, 2.0])
    evidence = Estimates(np.array([2.0, 0.0]), sd**2 / sizes, sizes - 1, sizes)
    welch = stats.ttest_ind_from_stats(2, 1, 12, 0, 2, 12, equal_var=False, alternative="greater")
    assert evidence.gap(FIRST, SECOND)[0] == pytest.approx(stats.norm.isf(welch.pvalue), abs=0.01)


@pytest.mark.parametrize("df", [1.0, 2.0, 5.0, 30.0, 1e6])
def test_a_t_never_becomes_a_z_that_is_too_large(df):
    t = np.geomspace(0.5, 30, 50)
    assert np.all(as_normal(t, np.full(50, df)) <= stats.norm.isf(stats.t(df).sf(t)) + 1e-9)


def test_what_two_estimates_share_cancels_in_their_difference():
    covariance = np.array([[101.0, 100.0], [100.0, 103.0]])
    shared = np.array([6.0, 0.0]), covariance.diagonal(), np.full(2, np.inf), np.full(2, 500.0)
    evidence = Estimates(*shared, covariance=lambda first, second: covariance[first, second])
    assert evidence.gap(FIRST, SECOND)[0] == pytest.approx(3)


@pytest.mark.parametrize("name", simulations.EQUALS)
def test_equal_keys_seldom_get_a_winner_however_often_one_looks(name):
    """The test fails if so many winners would have a chance of under 1% at a true share of 5%."""
    runs = 60 if "amount" in name else 200
    assert simulations.share_with_a_winner(simulations.EQUALS[name], runs) * runs <= stats.binom(runs, 0.05).ppf(0.99)


def test_a_margin_is_found_where_keys_are_equal_and_seldom_where_they_are_that_far_apart():
    assert simulations.share_found_equivalent(simulations.rates([0.05, 0.05], most=10**8), 100, margin=0.02) == 1
    assert simulations.share_found_equivalent(simulations.rates([0.05, 0.051], most=10**9), 200, margin=0.02) <= 0.05


def test_a_split_that_is_off_by_a_hundredth_is_found_and_a_true_one_is_not():
    assert simulations.share_with_a_wrong_split([0.495, 0.505], [0.5, 0.5], 100) == 1
    assert simulations.share_with_a_wrong_split([0.8, 0.1, 0.1], [0.8, 0.1, 0.1], 200) <= 0.005


def test_our_copy_of_growthbooks_test_gives_the_interval_of_gbstats_0_8():
    lift, half_width = simulations.growthbook_interval(np.array([500, 560]), np.array([10_000, 10_100]))
    assert (lift - half_width, lift + half_width) == pytest.approx((-0.09880317723320878, 0.31662495941142654))


def test_verdicts_come_sooner_than_growthbooks():
    ratios = [np.divide(*simulations.median_units(rate, lift, runs=200)) for rate, lift in simulations.CASES]
    assert stats.gmean(ratios) <= 0.9
