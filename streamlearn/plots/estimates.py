"""What some keys believe, in one form for every family."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from streamlearn.families.beliefs import Beliefs
from streamlearn.families.contract import Family
from streamlearn.numerics import Floats
from streamlearn.plots import words
from streamlearn.plots.chart import Axis
from streamlearn.plots.scene import Scene


@dataclass(frozen=True)
class Estimates:
    """`figures` runs over keys, terms, and (mean, low, high). A model of one quantity has the one term ""."""

    terms: list[str]
    figures: Floats


def has_beliefs(scene: Scene) -> bool:
    """Whether the model, at the values given, is about one number whose whole distribution the family knows."""
    return type(scene.family).beliefs is not Family.beliefs and len(scene.spec.parsed.outcomes) == 1 and not scene.free


def has_terms(scene: Scene) -> bool:
    return "terms" in scene.family.posterior_type.model_fields


def beliefs_of(scene: Scene, keys: pl.Series | None) -> Beliefs:
    """Of these keys, or with None of the prior."""
    sums = scene.sums(keys)
    inputs = scene.inputs(sums, np.arange(len(sums.counts)), {**scene.held, **scene.key_values(keys)})
    return scene.family.beliefs(sums, inputs, scene.prior)


def summarised(beliefs: Beliefs, level: float) -> Estimates:
    ends = beliefs.quantile(np.array([[1 - level], [1 + level]]) / 2)
    figures = np.where(beliefs.proper(), np.vstack([beliefs.mean(), ends]), np.nan)
    return Estimates([""], figures.T[:, np.newaxis])


def estimates_of(scene: Scene, keys: pl.Series | None) -> Estimates:
    """Of the one quantity if there is one, else of the posterior's terms."""
    if has_beliefs(scene):
        return summarised(beliefs_of(scene, keys), scene.query.level)
    return posteriors_of(scene, keys)


def posteriors_of(scene: Scene, keys: pl.Series | None) -> Estimates:
    answer = scene.posteriors(keys)
    means, intervals = answer.columns["mean"], answer.columns["interval"]
    scene.note(answer, len(means))
    own = answer.columns.get("terms") or [[""] if answer.terms is None else answer.terms] * len(means)
    places = {term: place for place, term in enumerate(dict.fromkeys(term for terms in own for term in terms))}
    figures = np.full((len(means), len(places), 3), np.nan)
    for row, terms, mean, interval in zip(figures, own, means, intervals, strict=True):
        row[[places[term] for term in terms]] = np.column_stack([np.ravel(mean), np.reshape(interval, (-1, 2))])
    return Estimates(list(places), figures)


def axis_of(scene: Scene, term: str) -> Axis:
    """The axis of one term's estimates."""
    if len(scene.spec.parsed.outcomes) > 1:
        return Axis(label=f"mean of {words.short(term)}")
    return words.quantity(scene.spec)


def explain_gaps(scene: Scene, keys: pl.Series | None) -> None:
    """The family's reasons for which a posterior is unknown."""
    scene.note(scene.posteriors(keys), 1 if keys is None else len(keys))
