"""The design effects against their formulas, and how seldom independent events raise an alarm."""

import numpy as np
import polars as pl
import pytest

from streamlearn.analysis.dependence import Sample, effect_of_field, effect_of_spread


def sample_of(keys, outcomes, sizes=None, blocks=None, share=1.0):
    zeros, ones = np.zeros(len(keys), np.int64), np.ones(len(keys))
    sizes = ones if sizes is None else sizes.astype(float)
    return Sample(
        keys, zeros, zeros if blocks is None else blocks, outcomes.astype(float), sizes, ones, 0 * ones, share
    )


def test_the_effect_is_the_ratio_of_the_cluster_robust_variance_to_the_plain_one():
    random = np.random.default_rng(0)
    users = random.integers(300, size=3000)
    keys, outcomes = (users % 4 == 0).astype(int), random.normal(size=300)[users] + random.normal(size=3000)
    design = np.column_stack([np.ones(3000), keys])
    residuals = outcomes - design @ np.linalg.lstsq(design, outcomes, rcond=None)[0]
    scores = np.linalg.pinv(design)[1] * residuals
    expected = np.sum(np.bincount(users, scores) ** 2) / np.sum(scores**2)
    assert effect_of_field(sample_of(keys, outcomes), pl.Series(users)) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("order", ["by user", "shuffled"])
def test_a_part_of_the_log_gives_the_effect_of_the_whole(order):
    """With 10 events a user and a correlation of 1/2, Kish's design effect is 1 + 9/2."""
    random = np.random.default_rng(1)
    users = np.arange(1_000_000) // 10
    users = random.permutation(users) if order == "shuffled" else users
    blocks = np.arange(len(users)) // 4096
    users, blocks = users[blocks % 8 == 0], blocks[blocks % 8 == 0]
    outcomes = random.normal(size=100_000)[users] + random.normal(size=len(users))
    effect = effect_of_field(sample_of(users % 2, outcomes, blocks=blocks, share=1 / 8), pl.Series(users))
    assert effect == pytest.approx(5.5, rel=0.05)


def test_the_spread_of_beta_binomial_rows_is_found():
    """Rates from Beta(2, 8) have a correlation of 1/11 within a row, so 50 trials spread 1 + 49/11 times as much."""
    random = np.random.default_rng(2)
    trials = np.full(20_000, 50)
    sample = sample_of(np.arange(20_000) % 2, random.binomial(trials, random.beta(2, 8, 20_000)), trials)
    assert effect_of_spread(sample, sample.rates * (1 - sample.rates)) == pytest.approx(1 + 49 / 11, rel=0.03)


OUTCOMES = {
    "even": lambda random, size: random.random(size) < 0.5,
    "rare": lambda random, size: random.random(size) < 0.02,
    "skewed": lambda random, size: random.lognormal(0, 2, size),
}


@pytest.mark.parametrize("outcome", OUTCOMES)
@pytest.mark.parametrize(("events", "users", "zipf"), [(200, 50, 0), (1000, 20, 0), (1000, 300, 1)])
def test_users_whose_events_are_independent_seldom_raise_an_alarm(outcome, events, users, zipf):
    random, shares, alarms = np.random.default_rng(3), np.arange(1.0, users + 1) ** -zipf, 0
    for _ in range(250):
        drawn = random.choice(users, events, p=shares / shares.sum())
        sample = sample_of(random.integers(2, size=users)[drawn], OUTCOMES[outcome](random, events))
        alarms += effect_of_field(sample, pl.Series(drawn)) > 1
    assert alarms / 250 < 0.02


@pytest.mark.parametrize("rate", [0.005, 0.1, 20])
@pytest.mark.parametrize("rows", [8, 60, 1000])
def test_poisson_counts_seldom_raise_an_alarm(rate, rows):
    random, alarms = np.random.default_rng(4), 0
    for draw in range(400):
        exposures = random.lognormal(0, 2 * (draw % 2), rows)
        sample = sample_of(np.arange(rows) % 2, random.poisson(rate * exposures), exposures)
        alarms += effect_of_spread(sample, sample.rates) > 1
    assert alarms / 400 < 0.02
