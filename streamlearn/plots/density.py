"""Prior and posterior densities of one quantity."""

import numpy as np

from streamlearn.families.beliefs import Beliefs
from streamlearn.numerics import Floats
from streamlearn.plots import words
from streamlearn.plots.chart import Axis, Band, Line, Mark, Panel
from streamlearn.plots.estimates import beliefs_of, explain_gaps, summarised
from streamlearn.plots.scene import Drawing, Scene

_POINTS = 161
_TAIL = 2e-4
_FENCE = 4  # A heavy tail is cut so many interquartile ranges past its quartile.
_WIDER = 3
_STEP = 1e-4  # Of the interquartile range


def density(scene: Scene) -> Drawing:
    keys, axis, level = scene.keys(), words.quantity(scene.spec), scene.query.level
    prior, curves = beliefs_of(scene, None), []
    if len(keys):
        beliefs, counts = beliefs_of(scene, keys), scene.sums(keys).counts
        curves = [
            (row, label or "posterior", beliefs[row : row + 1])
            for row, label in enumerate(scene.labels(keys))
            if beliefs.proper()[row] and counts[row]
        ]
        if not beliefs.proper().all():
            explain_gaps(scene, keys)
    framed = [each for _, _, each in curves] or [prior] * int(prior.proper()[0])
    if not framed:
        if not len(keys):
            explain_gaps(scene, None)
        return Drawing(f"Posterior {axis.label}", [])

    spans = np.array([_span(each) for each in framed])
    low, high = spans[:, 0].min(), spans[:, 1].max()
    if prior.proper()[0]:  # It is shown whole, unless that would squeeze the posteriors.
        first, last = _span(prior)
        if max(high, last) - min(low, first) < _WIDER * (high - low):
            low, high = min(low, first), max(high, last)
            framed = [*framed, prior]
    shared, marks = np.linspace(low, high, _POINTS), list[Mark]()
    if prior.proper()[0]:
        label = "prior, fitted across keys" if scene.family.needs_all_keys(scene.prior) else "prior"
        marks.append(Line(x=shared, y=_density(prior, shared), label=label, role="prior"))
    for (colour, label, each), (first, last) in zip(curves, spans, strict=False):
        _, lower, upper = summarised(each, level).figures[0, 0]
        x = np.union1d(np.linspace(first, last, _POINTS), shared[(shared < first) | (shared > last)])
        inside = np.linspace(lower, upper, _POINTS)
        marks.insert(0, Band(x=inside, low=0 * inside, high=_density(each, inside), colour=colour))
        marks.append(Line(x=x, y=_density(each, x), label=label, colour=colour))

    # A density may be infinite at an end, so the top is set by the middle of each.
    tops = [_density(each, each.quantile(np.linspace(0.05, 0.95, 19))) for each in framed]
    top = float(np.nan_to_num(tops, posinf=0).max()) * 1.12
    x_axis = axis.model_copy(update={"low": float(low), "high": float(high)} if low < high else {})
    panel = Panel(x=x_axis, y=Axis(label="density", low=0, high=top or None), marks=marks)
    if not curves:
        return Drawing(f"Prior {axis.label}", [panel])
    return Drawing(f"Posterior {axis.label}, with the {words.percent(level)} interval shaded", [panel])


def _span(belief: Beliefs) -> tuple[float, float]:
    first, lower, upper, last = belief.quantile(np.array([_TAIL, 0.25, 0.75, 1 - _TAIL]))
    return max(first, lower - _FENCE * (upper - lower)), min(last, upper + _FENCE * (upper - lower))


def _density(belief: Beliefs, x: Floats) -> Floats:
    """The slope of the cdf, which every kind of belief has.

    >>> from streamlearn.families.beliefs import BetaBeliefs
    >>> _density(BetaBeliefs(np.array([2.0]), np.array([1.0])), np.array([0.25, 0.5])).round(6).tolist()
    [0.5, 1.0]
    """
    least, lower, upper, most = belief.quantile(np.array([0, 0.25, 0.75, 1]))
    step = np.maximum(_STEP * (upper - lower), 4 * np.spacing(np.abs(x)))
    below = np.maximum(x - step, least if least <= lower else -np.inf)
    above = np.minimum(x + step, most if most >= upper else np.inf)
    return np.asarray((belief.cdf(above) - belief.cdf(below)) / (above - below))
