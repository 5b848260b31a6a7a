"""Simulated logs of a bandit, on which the true value of each policy is known."""

from typing import NamedTuple

import numpy as np
from scipy.special import digamma, ndtr, polygamma

from streamlearn.analysis.policy.estimate import Sample, estimate

POLICIES = "best", "thompson", "uniform"
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(12)


def thompson(a, b):
    """Give each arm's chance of the highest draw, where the logit of a Beta is taken for a Gaussian."""
    mean, sd = digamma(a) - digamma(b), np.sqrt(polygamma(1, a) + polygamma(1, b))
    draws = mean[..., None] + sd[..., None] * NODES
    below = ndtr((draws[..., None] - mean[..., None, None, :]) / sd[..., None, None, :])
    chances = (below.prod(axis=-1) / ndtr(NODES)) @ WEIGHTS
    return chances / chances.sum(axis=-1, keepdims=True)


def best(a, b):
    means = a / (a + b)
    is_best = means == means.max(axis=-1, keepdims=True)
    return is_best / is_best.sum(axis=-1, keepdims=True)


def uniform(a, b):
    return np.full(a.shape, 1 / a.shape[-1])


CHANCES = {
    "best": best,
    "thompson": thompson,
    "uniform": uniform,
    "greedy": lambda a, b: 0.9 * best(a, b) + 0.1 * uniform(a, b),
}


class Case(NamedTuple):
    """`rates` has a row for each context. The logging policy always sees the context, and the model unless `blind`."""

    rates: list
    count: int
    blind: bool = False
    skew: float = 0.0  # Each success is worth a lognormal amount with this sigma and a mean of 1.


def samples(case, logger, logs, seed):
    """Yield for each log and policy its name, its sample and its true value."""
    random, rates = np.random.default_rng(seed), np.atleast_2d(case.rates)
    a, b, each = np.ones((logs, *rates.shape)), np.ones((logs, *rates.shape)), np.arange(logs)[:, None]
    columns, start = [], 0
    demand, earned = np.zeros((3, logs, rates.shape[1])), np.zeros((3, logs))
    while start < case.count:
        size = min(max(start // 12, 4), case.count - start)
        contexts = random.integers(len(rates), size=(logs, size))
        offered = CHANCES[logger](a, b)[each, contexts]
        arms = (offered.cumsum(axis=-1)[..., :-1] < random.random((logs, size, 1))).sum(axis=-1)
        hits = random.random((logs, size)) < rates[contexts, arms]
        outcomes = hits * random.lognormal(-(case.skew**2) / 2, case.skew, hits.shape)
        known = [1 + (x - 1).sum(axis=1, keepdims=True) + 0 * x if case.blind else x for x in (a, b)]
        means = (known[0] / sum(known))[each, contexts]
        chances = np.array([CHANCES[policy](*known)[each, contexts] for policy in POLICIES])
        demand += chances.sum(axis=2)
        earned += (chances * rates[contexts]).sum(axis=(2, 3))
        logged = [values[each, np.arange(size), arms] for values in (offered, means, *chances)]
        columns.append([arms, outcomes, *logged, *(chances * means).sum(axis=-1)])
        np.add.at(a, (each, contexts, arms), hits)
        np.add.at(b, (each, contexts, arms), ~hits)
        start += size

    arms, outcomes, propensities, means, *rest = (np.concatenate(parts, axis=1) for parts in zip(*columns, strict=True))
    for log in range(logs):
        for place, policy in enumerate(POLICIES):
            sample = Sample(
                keys=arms[log],
                chances=rest[place][log],
                propensities=propensities[log],
                outcomes=outcomes[log],
                exposures=np.ones(case.count),
                of_logged=means[log],
                of_policy=rest[3 + place][log],
                demand=demand[place, log],
            )
            yield policy, sample, earned[place, log] / case.count


def outcomes_of(case, logger, logs, seed):
    """Give for each policy the error, and the distances to the interval's two ends, of each answer that is given."""
    found = {policy: [] for policy in POLICIES}
    for policy, sample, truth in samples(case, logger, logs, seed):
        answer = estimate(sample, 0.95)
        if not answer.declined:
            found[policy].append(np.array([answer.value, *answer.interval]) - truth)
    return {policy: np.reshape(rows, (-1, 3)) for policy, rows in found.items()}


def covered(rows):
    return (rows[:, 1] <= 0) & (rows[:, 2] >= 0)
