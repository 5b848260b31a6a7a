"""What a policy would have chosen at each logged decision, by the outcomes that were known at the time."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from streamlearn.analysis.policy.decisions import Decisions, Observations
from streamlearn.analysis.policy.estimate import Sample
from streamlearn.families.beliefs import Beliefs
from streamlearn.families.spans import Forgetting, parse_horizon
from streamlearn.model import answers
from streamlearn.model.answers import Query
from streamlearn.model.inputs import ModelInputs
from streamlearn.model.statistics import Statistics
from streamlearn.numerics import Floats, Ints

POLICIES = ["best", "thompson", "uniform"]

Known = Callable[[int], Statistics]  # It gives the statistics of what was known before a moment. Moments never fall.

_GROWTH = 32  # The policy is brought up to date when the decisions have grown by one part in so many.
_UPDATES_A_HALF_LIFE, _SLOWEST_GROWTH = 8, 512  # A model that forgets needs that more often, though within bounds.
_MAX_CELLS = 2**18  # So many cells are held at a time.
_DRAWS_A_DECISION, _FEWEST_DRAWS, _MOST_DRAWS, _DRAWS_AT_A_TIME = 32, 8, 4096, 2**20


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


class Replay:
    """This follows a policy along some decisions. With a `sign` of −1, lower outcomes are better.

    Decisions with the same inputs and eligible keys are in the same situation. A cell is one key in one situation.
    """

    def __init__(self, observations: Observations, decisions: Decisions, query: Query, policy: str, sign: int) -> None:
        self._observations, self._decisions = observations, decisions
        self._query, self._policy, self._sign = query, policy, sign
        count = len(decisions.rows)
        self._sample = Sample(
            keys=decisions.keys,
            chances=np.zeros(count),
            propensities=decisions.propensities,
            outcomes=decisions.outcomes,
            exposures=decisions.exposures,
            of_logged=np.zeros(count),
            of_policy=np.zeros(count),
            demand=np.zeros(len(decisions.sets.texts)),
        )

    def run(self, known: Known, report: Callable[[float], None]) -> Sample:
        """Give the decisions with what the policy would have done at each."""
        decisions, situations = self._decisions, _situations(self._observations, self._decisions)
        moments, sizes = self._observations.moments[decisions.rows], decisions.sets.sizes[decisions.eligible]
        for block in _blocks(self._observations.spec.forgetting, moments):
            report(block[0] / len(moments))
            statistics = known(int(moments[block[0]]))
            for rows, numbers in _parts(situations[block], max(_MAX_CELLS // int(sizes[block].max()), 1)):
                self._follow(statistics, block[rows], numbers)
        return self._sample

    def _follow(self, statistics: Statistics, part: Ints, situations: Ints) -> None:
        """Record what the policy does at some decisions, which are sorted by their situations."""
        decisions, sample, spec = self._decisions, self._sample, statistics.spec
        examples = part[np.flatnonzero(np.diff(situations, prepend=-1))]
        keys, owners = decisions.sets.of(decisions.eligible[examples])
        inputs = ModelInputs(spec, self._observations.events(decisions.rows[examples]))
        beliefs = _beliefs(statistics, self._query, inputs, decisions.sets.texts, keys, owners)
        means = np.where(beliefs.proper(), beliefs.mean(), np.nan)
        if self._policy == "thompson":
            draws = min(_DRAWS_A_DECISION * len(part) // len(examples), _DRAWS_AT_A_TIME // len(keys), _MOST_DRAWS)
            chances = _thompson_chances(beliefs, owners, self._sign, max(draws, _FEWEST_DRAWS), seed=int(part[0]))
        elif self._policy == "best":
            chances = _shares_of_highest(np.where(np.isnan(means), -np.inf, self._sign * means), owners)
        else:
            chances = _shares_of_highest(np.zeros(len(keys)), owners)

        expected = _within(np.exp(means) if spec.parsed.logged else means, decisions)
        width = len(sample.demand)
        logged = np.searchsorted(owners * width + keys, situations * width + decisions.keys[part])
        sample.chances[part], sample.of_logged[part] = chances[logged], expected[logged]
        sample.of_policy[part] = np.bincount(owners, chances * expected)[situations]
        np.add.at(sample.demand, keys, chances * np.bincount(situations)[owners])


def _blocks(forgetting: Forgetting | None, moments: Ints) -> Iterator[Ints]:
    """Yield the decisions that go by one posterior. Decisions of the same moment have nothing new to go by."""
    start = 0
    while start < len(moments):
        size = start // _GROWTH
        if forgetting:
            fresh = int(min(forgetting.half_life / _UPDATES_A_HALF_LIFE, 2**60))
            if forgetting.by_time:
                fresh = int(np.searchsorted(moments, moments[start] + fresh)) - start
            size = max(min(size, fresh), start // _SLOWEST_GROWTH)
        last = min(start + max(size, 1), len(moments)) - 1
        stop = int(np.searchsorted(moments, moments[last], side="right"))
        yield np.arange(start, stop)
        start = stop


def _situations(observations: Observations, decisions: Decisions) -> Ints:
    """Give for each decision the first one that has the same inputs and eligible keys."""
    spec, inputs = observations.spec, observations.events(decisions.rows).inputs
    names = {*spec.likelihood.predictors, *spec.parsed.factors}
    columns = [pl.Series(decisions.eligible), *(column for (name, _), column in inputs.items() if name in names)]
    frame = pl.DataFrame({str(place): column for place, column in enumerate(columns)})
    return frame.with_row_index().select(pl.col("index").first().over(frame.columns)).to_series().to_numpy()


def _parts(situations: Ints, most: int) -> Iterator[tuple[Ints, Ints]]:
    """Yield the places of the decisions of at `most` so many situations, with those numbered from 0 up."""
    numbers = np.unique(situations, return_inverse=True)[1]
    order = np.argsort(numbers, kind="stable")
    for rows in np.split(order, np.searchsorted(numbers[order], np.arange(most, numbers.max() + 1, most))):
        yield rows, numbers[rows] - numbers[rows[0]]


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
