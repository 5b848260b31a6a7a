"""What a model knew along its log: each estimate with its interval, and each key's probability of being best."""

from dataclasses import replace

import numpy as np

from streamlearn.analysis.ranks import chances_and_losses
from streamlearn.families.beliefs import Beliefs
from streamlearn.numerics import Floats, Mask
from streamlearn.plots import words
from streamlearn.plots.chart import Axis, Band, Line, Mark, Panel
from streamlearn.plots.estimates import (
    Estimates,
    axis_of,
    beliefs_of,
    explain_gaps,
    has_beliefs,
    posteriors_of,
    summarised,
)
from streamlearn.plots.scene import MOST_PANELS, Drawing, Scene

_STEPS, _STEPS_IF_LARGE, _LARGE_BYTES = 120, 30, 2**20
_IN_ORDER = 0.75  # The share of the steps that must bring a newer event, for time to serve as the axis
_SETTLING = 0.1  # The share of the steps whose intervals may run off the panel


def history(scene: Scene) -> Drawing:
    keys, level = scene.keys(), scene.query.level
    title = f"What was known of {words.outcomes(scene.spec)} along the log, with {words.percent(level)} intervals"
    if not scene.matching[1].any():
        return Drawing(title, [])
    count = _STEPS if scene.statistics.nbytes() < _LARGE_BYTES else _STEPS_IF_LARGE
    positions, times, found, chances = [], [], [], []
    for position, statistics in scene.past.steps(keys, count):
        then = replace(scene, statistics=statistics, query=replace(scene.query, now=None), notes=[])
        if position == scene.position:
            then = replace(then, query=scene.query)
        positions.append(position)
        now = then.query.now if then.query.now is not None and scene.spec.forgetting else statistics.newest
        times.append(np.nan if now is None else now / 1e6)
        begun = then.sums(keys).counts > 0  # Before its first event, the model did not know of a key.
        if has_beliefs(scene):
            found.append(summarised(beliefs := beliefs_of(then, keys), level))
            chances.append(_chances(beliefs, begun, scene.minimize))
        else:
            found.append(posteriors_of(then, keys))
        found[-1].figures[~begun] = np.nan
    if not np.isfinite(found[-1].figures).all():
        explain_gaps(scene, keys)

    x, axis = _clock(scene, np.array(positions, float), np.array(times))
    first, last = np.nanmin(x), np.nanmax(x)
    if first < last:  # A level that came late would otherwise have an axis of its own.
        axis = axis.model_copy(
            update={"low": float(first - (last - first) / 50), "high": float(last + (last - first) / 50)}
        )
    labels, terms = scene.labels(keys), _terms(scene, found[-1])
    panels = []
    for term in terms:
        unknown = np.full((len(keys), 3), np.nan)
        figures = np.array([f.figures[:, f.terms.index(term)] if term in f.terms else unknown for f in found])
        mean, low, high = figures.T
        marks: list[Mark] = [Band(x=x, low=low[row], high=high[row], colour=row) for row in range(len(keys))]
        marks += [Line(x=x, y=mean[row], label=label, colour=row) for row, label in enumerate(labels)]
        panels.append(
            Panel(title=_heading(scene, term), x=axis, y=_framed(_quantity(scene, term), figures), marks=marks)
        )
    if chances and len(keys) > 1:
        if len(keys) < len(scene.matching[0]):
            scene.notes.append("The probability of being best is among the keys that are drawn.")
        best = f"probability of being {'lowest' if scene.minimize else 'best'}"
        marks = [Line(x=x, y=np.array(chances)[:, row], label=label, colour=row) for row, label in enumerate(labels)]
        panels.append(Panel(x=axis, y=Axis(label=best, scale="percent", low=-0.02, high=1.02), marks=marks))
    return Drawing(title, panels, 1 if len(panels) < 4 else 2)


def _heading(scene: Scene, term: str) -> str:
    if term and scene.spec.parsed.outcome not in scene.family.fields:
        return words.spelt({scene.spec.parsed.outcome: term})
    return words.term(term) if scene.spec.parsed.terms is not None else ""


def _quantity(scene: Scene, term: str) -> Axis:
    return Axis(label="coefficient") if term and scene.spec.parsed.terms is not None else axis_of(scene, term)


def _chances(beliefs: Beliefs, begun: Mask, minimize: bool) -> Floats:
    proper, chances = beliefs.proper() & begun, np.full(len(beliefs), np.nan)
    if proper.sum() > 1:
        chances[proper] = chances_and_losses(beliefs[proper], np.array([proper.sum()]), -1 if minimize else 1)[0]
    return chances


def _clock(scene: Scene, positions: Floats, times: Floats) -> tuple[Floats, Axis]:
    if scene.spec.time and np.isfinite(times).sum() > 1:
        if (np.diff(times[np.isfinite(times)]) > 0).mean() >= _IN_ORDER:
            return times, Axis(label=words.short(scene.spec.time), scale="time")
        scene.notes.append(
            f"{words.short(scene.spec.time)} does not rise steadily along the log, so this is by position."
        )
    return positions, Axis(label="position in the log", scale="count")


def _terms(scene: Scene, last: Estimates) -> list[str]:
    if len(last.terms) <= MOST_PANELS:
        return last.terms
    if scene.spec.parsed.outcome in scene.family.fields:
        scene.notes.append(f"Of {len(last.terms):,} terms, the first {MOST_PANELS} are drawn.")
        return last.terms[:MOST_PANELS]
    scene.notes.append(f"Of {len(last.terms):,} levels, the {MOST_PANELS} most common are drawn.")
    return [last.terms[place] for place in np.argsort(-last.figures[:, :, 0].sum(axis=0), kind="stable")[:MOST_PANELS]]


def _framed(axis: Axis, figures: Floats) -> Axis:
    """The first intervals are so wide that they would flatten the rest."""
    known = (each[np.isfinite(each).all(axis=1)] for each in figures.swapaxes(0, 1))
    settled = np.concatenate([each[int(len(each) * _SETTLING) :] for each in known])
    if not len(settled) or not (width := np.ptp(settled)) > 0:
        return axis
    finite = figures[np.isfinite(figures)]
    low, high = max(settled.min() - width / 3, finite.min()), min(settled.max() + width / 3, finite.max())
    return axis.model_copy(update={"low": float(low - width / 30), "high": float(high + width / 30)})
