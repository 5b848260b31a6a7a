"""The charts of a distribution's shape: the density of one quantity, and the ellipses of two."""

from itertools import combinations

import numpy as np
import polars as pl

from streamlearn.families.beliefs import Beliefs
from streamlearn.numerics import Floats
from streamlearn.plots import words
from streamlearn.plots.chart import Axis, Band, Line, Mark, Panel, Scatter
from streamlearn.plots.context import KEY, MAX_DOTS, ChartBody, ChartContext, Estimates, grid_columns
from streamlearn.readable import percentage

_POINTS = 161
_TAIL = 2e-4  # This much probability is left out at each end of a density.
_FENCE = 4  # A heavy tail is cut this many interquartile ranges past its quartile.
_MAX_WIDENING = 3  # The prior is shown whole unless that would make the axis this many times as wide.
_SOARING = 8  # A density soars if it reaches this many times its usual height.
_EDGE = 0.02  # Where all densities soar, they are cut off within this share of the axis from its ends.
_STEP = 1e-4  # The cdf is differentiated over this share of the interquartile range.
_MAX_FIELDS = 4
_ANGLES = np.linspace(0, 2 * np.pi, 121)


def density(context: ChartContext) -> ChartBody:
    """Chart the prior density of the model's one quantity, and each key's posterior density."""
    keys, level = context.pick_keys(), context.query.level
    axis = words.quantity_axis(context.spec)
    prior = context.beliefs(None)
    prior_is_proper = prior.proper()[0]
    curves = _posterior_curves(context, keys)
    if not curves and not prior_is_proper:
        if not len(keys):
            context.explain_gaps(keys)
        return ChartBody(f"Posterior {axis.label}", [])

    shown_whole = [belief for _, _, belief in curves] or [prior]
    ranges = np.array([_visible_range(belief) for belief in shown_whole])
    low, high = ranges[:, 0].min(), ranges[:, 1].max()
    if prior_is_proper:
        first, last = _visible_range(prior)
        if max(high, last) - min(low, first) < _MAX_WIDENING * (high - low):
            low, high = min(low, first), max(high, last)
            shown_whole.append(prior)

    grid = np.linspace(low, high, _POINTS)
    marks: list[Mark] = []
    if prior_is_proper:
        label = "prior, fitted across keys" if context.family.needs_all_keys(context.prior) else "prior"
        marks.append(Line(x=grid, y=_pdf(prior, grid), label=label, role="prior"))
    for (colour, label, belief), (first, last) in zip(curves, ranges, strict=False):
        _, lower, upper = Estimates.from_beliefs(belief, level).numbers[0, 0]
        x = np.union1d(np.linspace(first, last, _POINTS), grid[(grid < first) | (grid > last)])
        inside = np.linspace(lower, upper, _POINTS)
        marks.insert(0, Band(x=inside, low=0 * inside, high=_pdf(belief, inside), colour=colour))
        marks.append(Line(x=x, y=_pdf(belief, x), label=label, colour=colour))

    top = _top(shown_whole, low, high)
    x_axis = axis.between(*_to_near_bounds(low, high, shown_whole[0])) if low < high else axis
    panel = Panel(x=x_axis, y=Axis(label="density", low=0, high=top or None), marks=marks)
    if not curves:
        return ChartBody(f"Prior {axis.label}", [panel])
    return ChartBody(f"Posterior {axis.label}, with the {percentage(level)} interval shaded", [panel])


def _posterior_curves(context: ChartContext, keys: pl.Series) -> list[tuple[int, str, Beliefs]]:
    """Return the colour, label and posterior of each key that has events and a proper posterior."""
    if not len(keys):
        return []
    beliefs, counts = context.beliefs(keys), context.sums(keys).counts
    proper = beliefs.proper()
    if not proper.all():
        context.explain_gaps(keys)
    return [
        (row, label or "posterior", beliefs[row : row + 1])
        for row, label in enumerate(context.key_labels(keys))
        if proper[row] and counts[row]
    ]


def _top(beliefs: list[Beliefs], low: float, high: float) -> float:
    """Give the top of the axis. A density may be infinite at an end, so it is set by the middle of each.

    One that soars even there, as that of a key with only zeros does, would flatten the others, and is cut off. If all
    do, as Beta(0.1, 0.1) does, the top is set by their heights away from the ends of the axis.
    """
    heights = [_middle_heights(each).max() for each in beliefs if not _soars(each)]
    if not heights:
        inside = low + (high - low) * np.linspace(_EDGE, 1 - _EDGE, _POINTS)
        heights = [np.nan_to_num(_pdf(each, inside), posinf=0).max() for each in beliefs]
    return float(max(heights)) * 1.12


def _middle_heights(belief: Beliefs) -> Floats:
    return np.nan_to_num(_pdf(belief, belief.quantile(np.linspace(0.05, 0.95, 19))), posinf=0)


def _soars(belief: Beliefs) -> bool:
    """Tell whether a density is far higher in a part of its middle than at its median, or than is usual there."""
    heights = _middle_heights(belief)
    return bool(heights.max() > _SOARING * min(np.median(heights), heights[len(heights) // 2]))


def _visible_range(belief: Beliefs) -> tuple[float, float]:
    if _soars(belief):  # Its quartiles may lie too close together to tell how far it reaches.
        first, last = belief.quantile(np.array([0.01, 0.99]))
        return first, last
    first, lower, upper, last = belief.quantile(np.array([_TAIL, 0.25, 0.75, 1 - _TAIL]))
    return max(first, lower - _FENCE * (upper - lower)), min(last, upper + _FENCE * (upper - lower))


def _to_near_bounds(low: float, high: float, belief: Beliefs) -> tuple[float, float]:
    """Let an axis end at a bound of its quantity, such as 0% or 100%, if that is near."""
    (least, most), near = belief.quantile(np.array([0.0, 1.0])), _EDGE * (high - low)
    return least if 0 < low - least < near else low, most if 0 < most - high < near else high


def _pdf(belief: Beliefs, x: Floats) -> Floats:
    """Compute a density as the slope of the cdf, which every kind of belief has.

    >>> from streamlearn.families.beliefs import BetaBeliefs
    >>> _pdf(BetaBeliefs(np.array([2.0]), np.array([1.0])), np.array([0.25, 0.5])).round(6).tolist()
    [0.5, 1.0]
    """
    least, lower, upper, most = belief.quantile(np.array([0, 0.25, 0.75, 1]))
    step = np.maximum(_STEP * (upper - lower), 4 * np.spacing(np.abs(x)))
    below = np.maximum(x - step, least if least <= lower else -np.inf)
    above = np.minimum(x + step, most if most >= upper else np.inf)
    return np.asarray((belief.cdf(above) - belief.cdf(below)) / (above - below))


def ellipse(context: ChartContext) -> ChartBody:
    """Chart, for each pair of a joint model's fields, where the next event will lie and where the mean does."""
    keys, level = context.pick_keys(), context.query.level
    percent = percentage(level)
    labels = context.key_labels(keys) or ["prior"]
    sums, posterior = context.sums(keys), context.posteriors(keys)
    no_outcomes = {outcome.field: None for outcome in context.spec.parsed.outcomes}
    prediction = context.predict(sums, context.points(sums, np.arange(len(labels)), no_outcomes))
    context.add_notes_of(posterior, len(labels))
    fields, events = posterior.terms or [], context.past.sample(keys)
    if len(fields) > _MAX_FIELDS:
        context.notes.append(f"Of {len(fields)} fields, the first {_MAX_FIELDS} are drawn.")
    pairs = [list(pair) for pair in combinations(range(min(len(fields), _MAX_FIELDS)), 2)]
    max_dots = MAX_DOTS // (len(pairs) * len(labels))
    if len(events):
        shows_all = len(events) == sums.counts.sum() and sums.counts.max() <= max_dots
        context.notes.append(f"The small dots are {'' if shows_all else 'a sample of '}the events.")

    panels = []
    for pair in pairs:
        names = [fields[place] for place in pair]
        dots: list[Mark] = []
        lines: list[Mark] = []
        for row, label in enumerate(labels):
            mean = np.asarray(posterior.columns["mean"][row])[pair]
            covariance = np.asarray(posterior.columns["covariance"][row])[np.ix_(pair, pair)]
            df = float(posterior.columns["df"][row])
            outer = _outline(mean, covariance, df, level, prediction.columns["scale"][row][pair])
            inner = _outline(mean, covariance, df, level, np.asarray(posterior.columns["scale"][row])[pair])
            mean_colour = row if len(labels) > 1 else 1
            lines += [
                Line(x=outer[0], y=outer[1], label=label or f"next event, {percent}", colour=row),
                Line(x=inner[0], y=inner[1], label="" if label else f"mean, {percent}", colour=mean_colour),
                Scatter(x=mean[:1], y=mean[1:], colour=mean_colour),
            ]
            if len(keys):
                own = events.filter(events[KEY] == keys[row]).head(max_dots)
                x, y = (own[name].cast(pl.Float64, strict=False).to_numpy() for name in names)
                dots.append(Scatter(x=x, y=y, role="data", colour=row if len(labels) > 1 else None))
        x_axis, y_axis = (Axis(label=words.shorten(name)) for name in names)
        panels.append(Panel(x=x_axis, y=y_axis, marks=dots + lines))
    title = f"{percent} regions of the next event (outer) and of the mean (inner)"
    return ChartBody(title, panels, grid_columns(len(panels)))


def _outline(mean: Floats, covariance: Floats, df: float, level: float, scale: Floats) -> Floats:
    """Trace the region that holds `level` of a bivariate Student-t with this scale and this covariance's correlation.

    The probability within the radius r is 1 − (1 + r²/df)^(−df/2).
    """
    radius = np.sqrt(df * np.expm1(-2 * np.log1p(-level) / df))
    phase = np.arccos(np.clip(covariance[0, 1] / np.sqrt(covariance.diagonal()).prod(), -1, 1))
    return np.asarray(mean[:, np.newaxis] + radius * scale[:, np.newaxis] * np.cos([_ANGLES, _ANGLES + phase]))
