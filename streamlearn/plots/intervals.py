"""The charts with one estimate and its interval in each row: of keys, of levels, or of a regression's terms."""

import numpy as np
import polars as pl

from streamlearn.numerics import Floats
from streamlearn.plots import words
from streamlearn.plots.chart import Axis, Intervals, Line, Mark, Panel
from streamlearn.plots.context import MAX_PANELS, ChartBody, ChartContext, Estimates, grid_columns
from streamlearn.readable import percentage

_DEFAULT_ROWS, _MAX_ROWS = 25, 200
_MAX_COEFFICIENTS, _DEFAULT_COEFFICIENT_KEYS = 40, 3
_SPREAD = 0.6  # The keys that share a row are spread over this share of its height.
_LARGE_INTERCEPT = 4  # An intercept this many times as large as any other coefficient would flatten them all.


def intervals(context: ChartContext) -> ChartBody:
    """Chart a row for each key, best first; or a row for each level, if the outcome is one of several."""
    if context.outcome_has_levels:
        return _level_shares(context)
    keys = context.pick_keys(_DEFAULT_ROWS, _MAX_ROWS)
    if context.has_beliefs:
        estimates = Estimates.from_beliefs(context.beliefs(keys), context.query.level)
        if np.isnan(estimates.numbers).any():
            context.explain_gaps(keys)
    else:
        estimates = context.term_estimates(keys)
    if len(estimates.terms) > MAX_PANELS:
        context.notes.append(f"Of {len(estimates.terms):,} terms, the first {MAX_PANELS} are drawn.")
    means = estimates.numbers[:, 0, 0]
    order = np.argsort(means if context.minimize else -means, kind="stable")
    names = context.key_names(keys) or ["prior"]
    y_axis = _category_axis(words.shorten(", ".join(context.free_key_fields)), [names[row] for row in order])
    panels = [
        Panel(x=words.quantity_axis(context.spec, term), y=y_axis, marks=[_bars(estimates.numbers[order, place])])
        for place, term in enumerate(estimates.terms[:MAX_PANELS])
    ]
    subject = panels[0].x.label if len(panels) == 1 else "means"
    title = f"Posterior {subject}, with {percentage(context.query.level)} intervals"
    return ChartBody(title, panels, grid_columns(len(panels)))


def _level_shares(context: ChartContext) -> ChartBody:
    keys, outcome = context.pick_keys(), words.shorten(context.spec.parsed.outcome)
    estimates = context.term_estimates(keys)
    max_levels = _DEFAULT_ROWS * 2 // max(len(keys), 2)
    if len(estimates.terms) > max_levels:
        context.notes.append(f"Of {len(estimates.terms):,} levels, the {max_levels} most common are drawn.")
    estimates = estimates.select(estimates.commonest_first()[:max_levels])
    margin = float(np.nan_to_num(estimates.numbers).max(initial=0)) / 60
    x_axis = words.quantity_axis(context.spec).model_copy(update={"low": -margin})
    y_axis = _category_axis(outcome, words.distinct_labels(estimates.terms))
    title = f"Posterior shares of {outcome}, with {percentage(context.query.level)} intervals"
    return ChartBody(title, [Panel(x=x_axis, y=y_axis, marks=_bars_by_key(context, keys, estimates))])


def coefficients(context: ChartContext) -> ChartBody:
    """Chart a row for each term of a regression."""
    keys, outcome = context.pick_keys(_DEFAULT_COEFFICIENT_KEYS), words.outcomes(context.spec)
    estimates = context.term_estimates(keys)
    sizes = np.nan_to_num(np.abs(estimates.numbers)).max(axis=(0, 2), initial=0)
    kept = np.array(words.term_order(estimates.terms), np.int64)
    if len(kept) > 1 and estimates.terms[0] == "1" and sizes[0] > _LARGE_INTERCEPT * sizes[1:].max() > 0:
        mean, low, high = estimates.numbers[0, 0]
        value = f", {mean:.4g} ({low:.4g} to {high:.4g})," if len(keys) < 2 and np.isfinite(low) else ""
        context.notes.append(f"The intercept{value} is left out, since it would dwarf the others.")
        kept = kept[1:]
    if len(kept) > _MAX_COEFFICIENTS:
        context.notes.append(
            f"Of {len(estimates.terms):,} terms, the {_MAX_COEFFICIENTS} most surely unlike 0 are drawn."
        )
        mean, low, high = estimates.numbers[:, kept].T
        certainty = np.nan_to_num(np.abs(mean) / (high - low)).max(axis=1)
        kept = kept[np.sort(np.argsort(-certainty, kind="stable")[:_MAX_COEFFICIENTS])]
    estimates = estimates.select(kept)
    names, references = words.distinct_labels(map(words.term, estimates.terms)), estimates.are_references()
    for place in np.flatnonzero(references.all(axis=0)):
        names[place] += " (reference)"
    if references.any():
        context.notes.append("Each level is drawn against its reference level, which stands at 0.")
    zero = Line(x=[0, 0], y=[-0.5, len(names) - 0.5], role="reference")
    x_axis = Axis(label=f"change in {context.family.linear_scale.format(outcome)} for one unit of the term")
    panel = Panel(x=x_axis, y=_category_axis("term", names), marks=[zero, *_bars_by_key(context, keys, estimates)])
    return ChartBody(f"Coefficients for {outcome}, with {percentage(context.query.level)} intervals", [panel])


def _category_axis(label: str, names: list[str]) -> Axis:
    return Axis(label=label, scale="category", categories=names)


def _bars_by_key(context: ChartContext, keys: pl.Series, estimates: Estimates) -> list[Mark]:
    """Make one set of bars for each key, in the key's own colour, with the terms as rows."""
    labels = context.key_labels(keys) or ["prior"]
    shifts = ((np.arange(len(labels)) + 0.5) / len(labels) - 0.5) * _SPREAD
    return [_bars(estimates.numbers[row], shifts[row], row, label) for row, label in enumerate(labels)]


def _bars(numbers: Floats, shift: float = 0.0, colour: int = 0, label: str = "") -> Intervals:
    mean, low, high = numbers.T
    y = np.arange(len(mean), dtype=np.float64) + shift
    return Intervals(x=mean, y=y, low=low, high=high, colour=colour, label=label)
