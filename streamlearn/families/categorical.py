"""The probabilities of a field's levels, with a symmetric Dirichlet prior (Bishop, section 2.2)."""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from streamlearn.errors import QueryError
from streamlearn.families import frozen
from streamlearn.families.beta import beta_variance, log_evidence
from streamlearn.families.contract import ABSENT, UNSEEN, Answer, Family, Points, Posterior, Prediction, Sums, Values
from streamlearn.families.priors import parse_prior
from streamlearn.families.quantiles import beta_interval
from streamlearn.families.terms import Formula
from streamlearn.numerics import Floats, Mask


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
        """Over the places in `terms`."""
        chances = _of_levels(*self._known(self.mean))
        return frozen.stats().rv_discrete(values=(range(len(chances)), chances))()

    def _marginal(self, place: int) -> Any:
        return frozen.stats().bernoulli(*self._known(self.mean[place]))


class Categorical(Family):
    """Keeps Σ w for each level."""

    usage = "colour", "a=1"
    default_prior = "a=1"
    posterior_type = CategoricalPosterior
    prediction_type = CategoricalPrediction

    def __init__(self, formula: Formula, options: Mapping[str, str]) -> None:
        super().__init__(formula, options)
        self.blocks = {(self._lone_field("colour"),): [0]}

    def parse_prior(self, text: str) -> float:
        return cast(dict[str, float], parse_prior(text, ["a=A"]))["a"]

    def posteriors(self, sums: Sums, prior: float, level: float, matrix: bool) -> Answer:
        """Dirichlet(a) after counts m is Dirichlet(a + m) (equation 2.41)."""
        counts = sums.values[:, 0]
        total, size = counts.sum(axis=1), counts.shape[1]
        columns = {
            "a": prior + counts,
            **_marginals(prior + counts, level),
            "ml": counts / total[:, np.newaxis],
            "log_evidence": _log_evidence(prior, counts),
        }
        notes = {"No event has any weight, so this is the prior, and ml is unknown.": total == 0}
        return Answer(columns, notes | _few_levels(size, len(total)), sums.levels[0])

    def predict(self, sums: Sums, inputs: Points, prior: float, level: float) -> Answer:
        """A level that no event has had is scored as one more level, with no counts."""
        a, codes = prior + sums.values[:, 0], inputs.levels[0]
        columns = {name: values[inputs.rows] for name, values in _marginals(a, level).items()}
        total, seen = a.sum(axis=1)[inputs.rows], codes >= 0
        probability = np.where(codes == ABSENT, np.nan, prior / (total + prior))
        probability[seen] = a[inputs.rows[seen], codes[seen]] / total[seen]
        notes = {"The outcome is a new level, so log_density counts it as one more, without events.": codes == UNSEEN}
        columns["log_density"] = np.log(probability)
        return Answer(columns, notes | _few_levels(a.shape[1], len(codes)), sums.levels[0])


def _of_levels(figures: list[float]) -> list[float]:
    if not figures:
        raise QueryError("The distribution is not known, since no level has been seen.")
    return figures


def _later(counts: Floats) -> Floats:
    """For each level, the sum over those after it."""
    later = np.zeros_like(counts)
    later[:, -2::-1] = counts[:, :0:-1].cumsum(axis=1)
    return later


def _log_evidence(prior: float, counts: Floats) -> Floats:
    """A Dirichlet is a chain of Betas, each of one level against the later ones."""
    rivals = prior * np.arange(counts.shape[1] - 1, 0, -1, dtype=np.float64)
    return np.asarray(log_evidence(prior, rivals, counts[:, :-1], _later(counts)[:, :-1]).sum(axis=1))


def _marginals(a: Floats, level: float) -> dict[str, Floats]:
    """Each level's probability is Beta(its a, the sum of the others')."""
    others = _later(a) + _later(a[:, ::-1])[:, ::-1]  # Subtracting from the total would cancel beside a huge count.
    interval = np.where(others[..., np.newaxis] > 0, beta_interval(a, others, level), 1.0)
    return {"mean": a / (a + others), "sd": np.sqrt(beta_variance(a, others)), "interval": interval}


def _few_levels(levels: int, size: int) -> dict[str, Mask]:
    return {"Fewer than two levels have been seen, and no probability is kept for others.": np.full(size, levels < 2)}
