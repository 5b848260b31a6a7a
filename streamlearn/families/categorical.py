"""The probabilities of a field's levels, with a symmetric Dirichlet prior (Bishop, section 2.2)."""

from collections.abc import Mapping
from functools import reduce
from itertools import accumulate, repeat
from operator import add
from typing import Any, cast

import numpy as np

from streamlearn.errors import QueryError
from streamlearn.families import frozen
from streamlearn.families.beta import beta_variance, log_evidence
from streamlearn.families.contract import (
    ABSENT,
    UNSEEN,
    Answer,
    Family,
    KeyAnswers,
    Point,
    Points,
    Posterior,
    Prediction,
    Sums,
    Values,
)
from streamlearn.families.priors import parse_prior
from streamlearn.families.quantiles import beta_ends
from streamlearn.families.terms import Formula
from streamlearn.numerics import Floats
from streamlearn.numerics.elementwise import Numbers, full, log, sqrt

_NO_WEIGHT = "No event has any weight, so this is the prior, and ml is unknown."
_NEW_LEVEL = "The outcome is a new level, so log_density counts it as one more, without events."
_FEW_LEVELS = "Fewer than two levels have been seen, and no probability is kept for others."


class CategoricalPosterior(Posterior, frozen=True):
    """Dirichlet(a) over the levels in `terms`: those that any key has had. `ml` holds the observed shares."""

    terms: list[str]
    a: list[float]
    mean: list[float]
    sd: list[float]
    interval: list[tuple[float, float]]
    ml: Values
    log_evidence: float

    def _scipy(self) -> Any:
        return frozen.stats().dirichlet(_of_levels(self.a))

    def _marginal(self, place: int) -> Any:
        return frozen.beta(self.a[place], sum(self.a[:place]) + sum(self.a[place + 1 :]))


class CategoricalPrediction(Prediction, frozen=True):
    """`mean` is the probability that the next event has each level; `sd` and `interval` are of that probability."""

    terms: list[str]
    mean: Values
    sd: Values
    interval: list[tuple[float | None, float | None]]
    log_density: float | None = None

    def _scipy(self) -> Any:
        """The distribution is over the places in `terms`."""
        chances = _of_levels(*self._known(self.mean))
        return frozen.stats().rv_discrete(values=(range(len(chances)), chances))()

    def _marginal(self, place: int) -> Any:
        return frozen.stats().bernoulli(*self._known(self.mean[place]))


class Categorical(Family):
    """The categorical family keeps Σ w for each level."""

    usage = "colour", "a=1"
    default_prior = "a=1"
    posterior_type = CategoricalPosterior
    prediction_type = CategoricalPrediction
    elementwise = True

    def __init__(self, formula: Formula, options: Mapping[str, str]) -> None:
        super().__init__(formula, options)
        self.blocks = {(self._lone_field("colour"),): [0]}

    def parse_prior(self, text: str) -> float:
        return cast(dict[str, float], parse_prior(text, ["a=A"]))["a"]

    def key_answers(self, state: Any, prior: float) -> KeyAnswers:
        return _KeyAnswers(self, state, prior)

    def posteriors(self, sums: Sums, prior: float, level: float, matrix: bool) -> Answer:
        """Dirichlet(a) after counts m is Dirichlet(a + m) (equation 2.41)."""
        counts = sums.values[:, 0]
        total, later = _running_totals(counts)[:, -1], _later(counts)
        rivals = prior * np.arange(counts.shape[1] - 1, 0, -1, dtype=np.float64)
        columns = {
            "a": prior + counts,
            **_marginals(prior + counts, level),
            "ml": counts / total[:, np.newaxis],
            # A Dirichlet is a chain of Betas, each of one level against the later ones.
            "log_evidence": _running_totals(log_evidence(prior, rivals, counts[:, :-1], later[:, :-1]))[:, -1],
        }
        return Answer(columns, {_NO_WEIGHT: total == 0, _FEW_LEVELS: full(total, counts.shape[1] < 2)}, sums.levels[0])

    def predict(self, sums: Sums, points: Points, prior: float, level: float) -> Answer:
        """A level that no event has had is scored as one more level, with no counts."""
        a, codes = prior + sums.values[:, 0], points.levels[0]
        columns = {name: values[points.rows] for name, values in _marginals(a, level).items()}
        total, seen = _running_totals(a)[points.rows, -1], codes >= 0
        probability = np.where(codes == ABSENT, np.nan, prior / (total + prior))
        probability[seen] = a[points.rows[seen], codes[seen]] / total[seen]
        columns["log_density"] = np.log(probability)
        return Answer(columns, {_NEW_LEVEL: codes == UNSEEN, _FEW_LEVELS: full(total, a.shape[1] < 2)}, sums.levels[0])


class _KeyAnswers(KeyAnswers):
    """This takes the levels one by one. It leaves to the arrays whatever needs a note."""

    def posterior(self, row: int, now: float, level: float) -> Answer | None:
        counts, prior = self.state.key_totals(row, now).totals, self.prior
        if len(counts) < 2 or not any(counts):
            return None
        a, total, later = [prior + count for count in counts], reduce(add, counts), _later_of_one(counts)
        rivals = [prior * rank for rank in range(len(counts) - 1, 0, -1)]
        columns = {
            "a": a,
            **_marginals_of_one(a, level),
            "ml": [count / total for count in counts],
            "log_evidence": reduce(add, map(log_evidence, repeat(prior), rivals, counts, later)),
        }
        return Answer(columns, {}, self.state.levels.sorted()[0])

    def predict(self, row: int, now: float, point: Point, level: float) -> Answer | None:
        prior, terms = self.prior, self.state.levels.sorted()[0]
        if len(terms) < 2 or (point.scored and point.levels[0] not in terms):
            return None
        a = [prior + count for count in self.state.key_totals(row, now).totals]
        columns = _marginals_of_one(a, level)
        if point.scored:
            columns["log_density"] = log(a[terms.index(point.levels[0])] / reduce(add, a))
        return Answer(columns, {}, terms)


def _of_levels(figures: list[float]) -> list[float]:
    if not figures:
        raise QueryError("The distribution is not known, since no level has been seen.")
    return figures


def _running_totals(counts: Floats) -> Floats:
    """Give the sums of no levels, of the first, of the first two, and so on."""
    return np.hstack([np.zeros((len(counts), 1)), counts.cumsum(axis=1)])


def _later(counts: Floats) -> Floats:
    """Give for each level the sum over those after it."""
    return _running_totals(counts[:, ::-1])[:, :-1][:, ::-1]


def _later_of_one(counts: list[float]) -> list[float]:
    return [*accumulate(counts[:0:-1], initial=0.0)][::-1]


def _marginal(a: Numbers, others: Numbers, level: float) -> tuple[Numbers, Numbers, Any]:
    """Give the mean, sd and interval of a level's probability, which is Beta(its a, the sum of the others')."""
    return a / (a + others), sqrt(beta_variance(a, others)), beta_ends(a, others, level)


def _marginals(a: Floats, level: float) -> dict[str, Any]:
    others = _later(a) + _running_totals(a)[:, :-1]  # Subtracting from the total would cancel beside a huge count.
    mean, sd, ends = _marginal(a, others, level)
    return {"mean": mean, "sd": sd, "interval": np.where(others[..., np.newaxis] > 0, np.stack(ends, axis=-1), 1.0)}


def _marginals_of_one(a: list[float], level: float) -> dict[str, Any]:
    others = map(add, _later_of_one(a), accumulate(a, initial=0.0))
    mean, sd, interval = zip(*map(_marginal, a, others, repeat(level)))  # noqa: B905  # A keyword doubles the cost.
    return {"mean": mean, "sd": sd, "interval": interval}
