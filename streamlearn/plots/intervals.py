"""Estimates with their intervals, one a row: of keys, of levels, or of a regression's terms."""

import re

import numpy as np
import polars as pl

from streamlearn.numerics import Floats, Ints
from streamlearn.plots import words
from streamlearn.plots.chart import Axis, Intervals, Line, Mark, Panel
from streamlearn.plots.estimates import Estimates, axis_of, estimates_of, explain_gaps, has_beliefs, posteriors_of
from streamlearn.plots.scene import MOST_PANELS, MOST_ROWS, Drawing, Scene, columns_for

_USUAL_ROWS, _USUAL_TERMS, _USUAL_KEYS = 25, 40, 3
_SPREAD = 0.6  # Of a row's height, over which the keys that share it lie
_DWARFS = 4  # An intercept so many times as large as any other coefficient would flatten them all.


def intervals(scene: Scene) -> Drawing:
    """Keys, best first; but levels, where the outcome is one of several."""
    if scene.spec.parsed.outcome not in scene.family.fields:
        return _levels(scene)
    keys, level = scene.keys(_USUAL_ROWS, MOST_ROWS), words.percent(scene.query.level)
    found, names = estimates_of(scene, keys if len(keys) else None), scene.names(keys) or ["prior"]
    if has_beliefs(scene) and np.isnan(found.figures).any():
        explain_gaps(scene, keys if len(keys) else None)
    if len(found.terms) > MOST_PANELS:
        scene.notes.append(f"Of {len(found.terms):,} terms, the first {MOST_PANELS} are drawn.")
    order = np.argsort(found.figures[:, 0, 0] * (1 if scene.minimize else -1), kind="stable")
    rows = _rows(words.short(", ".join(scene.open_fields)), [names[row] for row in order])
    panels = [
        Panel(x=axis_of(scene, term), y=rows, marks=[_bars(found.figures[order, place])])
        for place, term in enumerate(found.terms[:MOST_PANELS])
    ]
    subject = panels[0].x.label if len(panels) == 1 else "means"
    return Drawing(f"Posterior {subject}, with {level} intervals", panels, columns_for(len(panels)))


def _levels(scene: Scene) -> Drawing:
    keys, outcome = scene.keys(), words.short(scene.spec.parsed.outcome)
    found = posteriors_of(scene, keys if len(keys) else None)
    title = f"Posterior shares of {outcome}, with {words.percent(scene.query.level)} intervals"
    order = np.argsort(-found.figures[:, :, 0].sum(axis=0), kind="stable")[: _USUAL_ROWS * 2 // max(len(keys), 2)]
    if len(order) < len(found.terms):
        scene.notes.append(f"Of {len(found.terms):,} levels, the {len(order)} most common are drawn.")
    found = Estimates([found.terms[place] for place in order], found.figures[:, order])
    axis = words.quantity(scene.spec).model_copy(
        update={"low": -float(np.nan_to_num(found.figures).max(initial=0)) / 60}
    )
    rows = _rows(outcome, words.distinct(found.terms))
    return Drawing(title, [Panel(x=axis, y=rows, marks=_by_key(scene, keys, found))])


def coefficients(scene: Scene) -> Drawing:
    keys, outcome = scene.keys(_USUAL_KEYS), words.outcomes(scene.spec)
    found = posteriors_of(scene, keys if len(keys) else None)
    sizes, kept = np.nan_to_num(np.abs(found.figures)).max(axis=(0, 2), initial=0), _in_order(found.terms)
    if len(kept) > 1 and found.terms[0] == "1" and sizes[0] > _DWARFS * sizes[1:].max() > 0:
        mean, low, high = found.figures[0, 0]
        value = f", {mean:.4g} ({low:.4g} to {high:.4g})," if len(keys) < 2 and np.isfinite(low) else ""
        scene.notes.append(f"The intercept{value} is left out, since it would dwarf the others.")
        kept = kept[1:]
    if len(kept) > _USUAL_TERMS:
        scene.notes.append(f"Of {len(found.terms):,} terms, the {_USUAL_TERMS} most surely unlike 0 are drawn.")
        mean, low, high = found.figures[:, kept].T
        sureness = np.nan_to_num(np.abs(mean) / (high - low)).max(axis=1)
        kept = kept[np.sort(np.argsort(-sureness, kind="stable")[:_USUAL_TERMS])]
    found = Estimates([found.terms[place] for place in kept], found.figures[:, kept])
    names = words.distinct(map(words.term, found.terms))
    zero = Line(x=[0, 0], y=[-0.5, len(names) - 0.5], role="reference")
    axis = Axis(label=f"change in {outcome} for one unit of the term")
    panel = Panel(x=axis, y=_rows("term", names), marks=[zero, *_by_key(scene, keys, found)])
    return Drawing(f"Coefficients for {outcome}, with {words.percent(scene.query.level)} intervals", [panel])


def _in_order(terms: list[str]) -> Ints:
    """The formula's, with each factor's levels sorted as a reader would.

    >>> _in_order(["x", "C(hour)[10]", "C(hour)[9]", "a"]).tolist()
    [0, 2, 1, 3]
    """
    stems = [re.sub(r"\[.*\]", "", term, flags=re.DOTALL) for term in terms]
    ranks = {stem: rank for rank, stem in enumerate(dict.fromkeys(stems))}
    return np.array(sorted(range(len(terms)), key=lambda j: (ranks[stems[j]], words.natural(terms[j]))), np.int64)


def _rows(label: str, names: list[str]) -> Axis:
    return Axis(label=label, scale="category", categories=names)


def _by_key(scene: Scene, keys: pl.Series, found: Estimates) -> list[Mark]:
    """The terms as rows, and each key in its own colour."""
    labels = scene.labels(keys) or ["prior"]
    shifts = ((np.arange(len(labels)) + 0.5) / len(labels) - 0.5) * _SPREAD
    return [_bars(found.figures[row], shifts[row], row, label) for row, label in enumerate(labels)]


def _bars(figures: Floats, shift: float = 0.0, colour: int = 0, label: str = "") -> Intervals:
    mean, low, high = figures.T
    return Intervals(
        x=mean, y=np.arange(len(mean), dtype=np.float64) + shift, low=low, high=high, colour=colour, label=label
    )
