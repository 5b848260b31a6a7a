"""What a policy would have chosen at each logged decision, by the outcomes that were known at the time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np
import polars as pl

from streamlearn.analysis.policy.decisions import Decisions, Observations
from streamlearn.families.beliefs import Beliefs
from streamlearn.families.spans import parse_horizon
from streamlearn.model import answers
from streamlearn.model.answers import Query
from streamlearn.model.inputs import ModelInputs
from streamlearn.model.statistics import Statistics
from streamlearn.numerics import Floats, Ints

PolicyName = Literal["best", "thompson", "uniform"]
POLICIES: tuple[str, ...] = get_args(PolicyName)

Known = Callable[[int], Statistics]  # It gives the statistics of what was known before a moment. Moments never fall.

_GROWTH = 32  # The policy is brought up to date when the decisions have grown by one part in so many.
_FASTEST_GROWTH, _UPDATES_A_HALF_LIFE = 512, 8
_MAX_CELLS = 2**18  # So many pairs of a situation and a key are held at a time.
_DRAWS_A_DECISION, _FEWEST_DRAWS, _MOST_DRAWS, _DRAWS_AT_A_TIME = 32, 8, 4096, 2**20


@dataclass(frozen=True)
class Replayed:
    """This is what a policy would have done. Expectations are the model's at the time."""

    chances: Floats  # For each decision, the probability of the key that was logged
    of_logged: Floats  # For each decision, the expected outcome of that key
    of_policy: Floats  # For each decision, the expected outcome of the policy's choice
    demand: Floats  # For each key, how many decisions the policy would have given it


class EarlierOutcomes:
    """This learns each observation once its outcome is known: after its moment, or else after its horizon."""

    def __init__(self, observations: Observations) -> None:
        horizon = observations.spec.horizon
        self._observations, self._statistics, self._learned = observations, Statistics(observations.spec), 0
        self._delay = round(parse_horizon(horizon).size * 1e6) if horizon else 0

    def __call__(self, moment: int) -> Statistics:
        stop = int(np.searchsorted(self._observations.moments, moment - self._delay))
        if stop > self._learned:
            self._statistics.fold(self._observations.events(slice(self._learned, stop)))
            self._learned = stop
        return self._statistics


def replay(
    observations: Observations, decisions: Decisions, known: Known, query: Query, policy: str, sign: int
) -> Replayed:
    """Follow the policy along the decisions. With a `sign` of −1, lower outcomes are better."""
    count, moments = len(decisions.rows), observations.moments[decisions.rows]
    found = Replayed(np.zeros(count), np.zeros(count), np.zeros(count), np.zeros(len(decisions.sets.texts)))
    for block in _blocks(observations, moments):
        statistics = known(int(moments[block[0]]))
        situations = _situations(observations, decisions, block)
        for part, numbers in _parts(decisions, block, situations):
            _follow(found, observations, decisions, part, numbers, statistics, query, policy, sign)
    return found


def _blocks(observations: Observations, moments: Ints) -> Iterator[Ints]:
    """Yield the decisions that go by one posterior. Decisions of the same moment have nothing new to go by."""
    forgetting, start = observations.spec.forgetting, 0
    while start < len(moments):
        size = start // _GROWTH
        if forgetting:
            step = forgetting.half_life / _UPDATES_A_HALF_LIFE
            fresh = np.searchsorted(moments, moments[start] + int(min(step, 2**60))) - start if forgetting.by_time else step
            size = max(min(size, int(fresh)), start // _FASTEST_GROWTH)
        last = min(start + max(size, 1), len(moments)) - 1
        stop = int(np.searchsorted(moments, moments[last], side="right"))
        yield np.arange(start, stop)
        start = stop


def _situations(observations: Observations, decisions: Decisions, block: Ints) -> Ints:
    """Number the decisions from 0 up, so that those with the same inputs and eligible keys have the same number."""
    spec, eligible = observations.spec, decisions.eligible[block]
    names = {*spec.likelihood.predictors, *spec.parsed.factors}
    if not names:
        return np.unique(eligible, return_inverse=True)[1]
    inputs = observations.events(decisions.rows[block]).inputs
    columns = [pl.Series(eligible), *(column for (name, _), column in inputs.items() if name in names)]
    frame = pl.DataFrame({str(place): column for place, column in enumerate(columns)})
    firsts = frame.select(pl.int_range(pl.len()).min().over(frame.columns)).to_series().to_numpy()
    return np.unique(firsts, return_inverse=True)[1]


def _parts(decisions: Decisions, block: Ints, situations: Ints) -> Iterator[tuple[Ints, Ints]]:
    """Yield the decisions of as many situations at a time as fit in memory, with their situations numbered anew."""
    step = max(_MAX_CELLS // int(decisions.sets.sizes[decisions.eligible[block]].max()), 1)
    order = np.argsort(situations, kind="stable")
    for rows in np.split(order, np.searchsorted(situations[order], np.arange(step, situations.max() + 1, step))):
        yield block[rows], situations[rows] - situations[rows[0]]


def _follow(
    found: Replayed,
    observations: Observations,
    decisions: Decisions,
    part: Ints,
    situations: Ints,
    statistics: Statistics,
    query: Query,
    policy: str,
    sign: int,
) -> None:
    """Record what the policy does at some decisions. A cell is one eligible key in one situation."""
    examples = part[np.flatnonzero(np.diff(situations, prepend=-1))]
    keys, owners = decisions.sets.of(decisions.eligible[examples])
    inputs = ModelInputs(observations.spec, observations.events(decisions.rows[examples]))
    beliefs = _beliefs(statistics, query, inputs, decisions.sets.texts, keys, owners)
    proper, means = beliefs.proper(), beliefs.mean()
    if policy == "thompson":
        draws = min(_DRAWS_A_DECISION * len(part) // len(examples), _DRAWS_AT_A_TIME // len(keys), _MOST_DRAWS)
        chances = _thompson_chances(beliefs, owners, sign, max(draws, _FEWEST_DRAWS), seed=int(part[0]))
    elif policy == "best":
        chances = _shares_of_highest(np.where(proper, sign * means, -np.inf), owners)
    else:
        chances = _shares_of_highest(np.zeros(len(keys)), owners)

    expected = np.where(proper, np.exp(means) if observations.spec.parsed.logged else means, np.nan)
    expected = _within(expected, decisions)
    width = len(decisions.sets.texts)
    logged = np.searchsorted(owners * width + keys, situations * width + decisions.keys[part])
    found.chances[part], found.of_logged[part] = chances[logged], expected[logged]
    found.of_policy[part] = np.bincount(owners, chances * expected)[situations]
    np.add.at(found.demand, keys, chances * np.bincount(situations)[owners])


def _within(expected: Floats, decisions: Decisions) -> Floats:
    """Tame the expectations of a model that knows little: none passes the logged outcomes, and none is unknown."""
    least, mean, greatest = decisions.rates
    return np.where(np.isnan(expected), mean, np.clip(expected, least, greatest))


def _beliefs(
    statistics: Statistics, query: Query, inputs: ModelInputs, texts: pl.Series, keys: Ints, owners: Ints
) -> Beliefs:
    """Give the posterior of each of the `keys` at the inputs of its owner, without a look at their outcomes."""
    spec = statistics.spec
    distinct, rows = np.unique(keys, return_inverse=True)
    sums = answers.sums_of(statistics, texts.gather(distinct), query)
    points = answers.points_of(inputs, np.arange(len(inputs.usable)), sums.levels).some(owners, rows)
    unknown = dict.fromkeys(spec.optional_inputs & {*points.numbers}, np.full(len(keys), np.nan))
    points = replace(points, numbers={**points.numbers, **unknown})
    return spec.likelihood.beliefs(sums, points, answers.prior_of(statistics, query))


def _thompson_chances(beliefs: Beliefs, owners: Ints, sign: int, count: int, seed: int) -> Floats:
    """Give each cell's share of so many draws. As in `choose`, keys without a proper posterior come first."""
    draws = beliefs[np.tile(np.arange(len(owners)), count)].draw(seed).reshape(count, -1)
    return np.asarray(_shares_of_highest(np.where(np.isnan(draws), np.inf, sign * draws), owners).mean(axis=0))


def _shares_of_highest(scores: Floats, owners: Ints) -> Floats:
    """Share a probability of 1 among each owner's highest scores, along the last axis.

    >>> _shares_of_highest(np.array([1.0, 3.0, 3.0, 0.0, -1.0]), np.array([0, 0, 0, 1, 1])).tolist()
    [0.0, 0.5, 0.5, 1.0, 0.0]
    """
    starts = np.flatnonzero(np.diff(owners, prepend=-1))
    is_highest = scores == np.maximum.reduceat(scores, starts, axis=-1)[..., owners]
    return np.asarray(is_highest / np.add.reduceat(is_highest, starts, axis=-1, dtype=np.int64)[..., owners])
