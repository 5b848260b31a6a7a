import numpy as np
import pytest
from scipy import stats

from streamlearn.analysis.policy.estimate import Sample, estimate
from tests.analysis.policy.simulation import Case, covered, outcomes_of


def sample_of(outcomes, keys=0, chances=1.0, propensities=1.0, demand=(1.0,), expected=0.0, of_policy=0.0):
    def column(values):
        return np.broadcast_to(values, len(outcomes)).copy()

    columns = keys, chances, propensities, np.asarray(outcomes, float), 1.0, expected, of_policy
    return Sample(*map(column, columns), np.array(demand))


@pytest.mark.parametrize("successes", [40, 400])
def test_equal_weights_and_rare_successes_give_the_exact_binomial_interval(successes):
    found = estimate(sample_of(np.arange(20_000) < successes), 0.95)
    assert found.value == pytest.approx(successes / 20_000)
    assert found.effective_n == pytest.approx(20_000)
    assert found.interval == pytest.approx(tuple(stats.binomtest(successes, 20_000).proportion_ci()), rel=0.01)


@pytest.mark.parametrize(("centre", "unit"), [(0, 1), (1e9, 1), (0, 1e140), (0, 1e-140)])
def test_equal_weights_and_gaussian_outcomes_give_nearly_the_t_interval(centre, unit):
    noise = np.random.default_rng(1).normal(size=20_000)
    ends = np.array(estimate(sample_of(centre + unit * noise), 0.9).interval)
    assert (ends - centre) / unit == pytest.approx(stats.ttest_1samp(noise, 0).confidence_interval(0.9), abs=5e-4)


def test_an_answer_with_barely_enough_successes_allows_for_luck():
    counts = np.arange(3, 30)
    lows = np.array([estimate(sample_of(np.arange(5000) < count), 0.95).interval[0] * 5000 for count in counts[1:]])
    for mean in 1.2, 2, 4:
        chances = stats.poisson.pmf(counts, mean)
        assert chances[1:][lows > mean].sum() / chances.sum() < 0.035


def test_weights_are_normalised_within_each_key():
    random = np.random.default_rng(2)
    propensities = random.uniform(0.2, 0.8, 1000)
    keys = (random.random(1000) < propensities).astype(int)
    propensities, outcomes = np.where(keys, propensities, 1 - propensities), random.normal(keys)
    found = estimate(sample_of(outcomes, keys, np.where(keys, 0.3, 0.7), propensities, [700, 300]), 0.95)
    means = [np.average(outcomes[keys == key], weights=1 / propensities[keys == key]) for key in (0, 1)]
    assert found.value == pytest.approx(0.7 * means[0] + 0.3 * means[1])


def test_a_model_that_explains_the_outcomes_narrows_the_interval():
    random = np.random.default_rng(3)
    expected, matches = random.normal(0, 10, 2000), random.random(2000) < 0.5
    outcomes = expected + random.normal(size=2000)
    plain = estimate(sample_of(outcomes, 0, matches, 0.5), 0.95)
    robust = estimate(sample_of(outcomes, 0, matches, 0.5, expected=expected, of_policy=expected), 0.95)
    assert robust.interval[0] < expected.mean() < robust.interval[1]
    assert np.ptp(robust.interval) < np.ptp(plain.interval) / 8


@pytest.mark.parametrize(
    ("sample", "reason"),
    [
        (sample_of(np.arange(20) % 2), "20 decisions count as only"),
        (sample_of(np.arange(999) % 2, chances=0.5), "covers only 50%"),
        (sample_of(np.arange(999) % 2, propensities=0.5), "a mean of 2,"),
        (sample_of(np.arange(999) % 2, chances=0.0), "no outcome of a key"),
        (sample_of(np.arange(999) < 2), "effective successes are too few"),
        (sample_of(np.arange(999) > 1), "effective failures are too few"),
        (sample_of(np.full(999, 0.1)), "the same outcome"),
        (sample_of(np.arange(999) % 2, propensities=np.where(np.arange(999), 1, 5e-324)), "count as only 1,"),
    ],
)
def test_it_declines_with_the_reason(sample, reason):
    found = estimate(sample, 0.95)
    assert reason in found.declined
    assert (found.value, found.interval) == (None, (None, None))


@pytest.mark.parametrize("logger", ["uniform", "greedy", "thompson"])
@pytest.mark.parametrize("case", [Case([0.2, 0.3, 0.4], 1000), Case([0.005, 0.01, 0.02], 3000)])
def test_intervals_cover_the_true_value_and_are_not_much_too_wide(case, logger):
    answers = np.concatenate(list(outcomes_of(case, logger, logs=100, seed=1).values()))
    assert len(answers) >= 0.85 * 300
    assert covered(answers).mean() >= 0.93
    assert np.mean(answers[:, 2] - answers[:, 1]) < 1.5 * 2 * 1.96 * np.sqrt(np.mean(answers[:, 0] ** 2))
