"""The history chart: each estimate with its interval along the log, and each key's probability of being best."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from streamlearn import readable
from streamlearn.analysis.ranks import chances_and_losses
from streamlearn.families.beliefs import Beliefs
from streamlearn.families.contract import SEPARATOR
from streamlearn.numerics import Floats, Mask
from streamlearn.plots import words
from streamlearn.plots.chart import Axis, Band, Line, Mark, Panel
from streamlearn.plots.context import MAX_PANELS, ChartBody, ChartContext, Estimates

_STEPS, _STEPS_IF_LARGE, _LARGE_BYTES = 120, 30, 2**20
_IN_ORDER = 0.75  # Time serves as the axis if this share of the steps brings a newer event.
_MOST_MARKED, _MOST_DESCRIBED = 30, 3
_SETTLING = 0.1  # The intervals of this first share of the steps may run off the panel.


class _Step(NamedTuple):
    """What the model knew at one position of the log."""

    position: int
    seconds: float  # The model's time is in seconds since 1970, or NaN if it has none.
    estimates: Estimates
    p_best: Floats | None  # Only a model of one quantity gives its keys a probability of being best.


class _DrawnChange(NamedTuple):
    """A change of the key in one `row`, with its place and the ends of its interval on the x axis."""

    row: int
    term: str | None
    at: float
    ends: list[float]


def history(context: ChartContext) -> ChartBody:
    """Chart what the model knew along its log, with one panel for each term."""
    keys, level = context.pick_keys(), readable.percentage(context.query.level)
    title = f"What was known of {words.outcomes(context.spec)} along the log, with {level} intervals"
    if not context.event_counts.any():
        return ChartBody(title, [])
    steps = _steps(context, keys)
    if not np.isfinite(steps[-1].estimates.numbers).all():
        context.explain_gaps(keys)

    x, x_axis = _x_axis(context, steps)
    first, last = np.nanmin(x), np.nanmax(x)
    if first < last:  # A level that came late would otherwise have an axis of its own.
        margin = (last - first) / 50
        x_axis = x_axis.between(first - margin, last + margin)
    labels = context.key_labels(keys)
    changes, panels = _changes(context, keys, steps, x, x_axis), []
    for term in _terms_to_draw(context, steps[-1].estimates):
        numbers = np.array([_numbers_of_term(step.estimates, term) for step in steps])
        mean, low, high = numbers.T
        y_axis = _y_axis(context, term, numbers)
        is_of_field = len(context.spec.parsed.outcomes) > 1
        marks = _change_marks([each for each in changes if not is_of_field or each.term == term], y_axis)
        marks += [Band(x=x, low=low[row], high=high[row], colour=row) for row in range(len(keys))]
        marks += [Line(x=x, y=mean[row], label=label, colour=row) for row, label in enumerate(labels)]
        panels.append(Panel(title=_panel_title(context, term), x=x_axis, y=y_axis, marks=marks))
    if context.has_beliefs and len(keys) > 1:
        if len(keys) < len(context.matching_keys):
            context.notes.append("The probability of being best is among the keys that are drawn.")
        p_best = np.array([step.p_best for step in steps])
        marks = [Line(x=x, y=p_best[:, row], label=label, colour=row) for row, label in enumerate(labels)]
        y_label = f"probability of being {'lowest' if context.minimize else 'best'}"
        panels.append(Panel(x=x_axis, y=Axis(label=y_label, scale="percent", low=-0.02, high=1.02), marks=marks))
    return ChartBody(title, panels, 1 if len(panels) < 4 else 2)


def _steps(context: ChartContext, keys: pl.Series) -> list[_Step]:
    count = _STEPS if context.statistics.nbytes() < _LARGE_BYTES else _STEPS_IF_LARGE
    steps = []
    for position, statistics in context.past.steps(keys, count):
        query = context.query if position == context.position else replace(context.query, now=None)
        then = replace(context, statistics=statistics, query=query, notes=[])
        now = query.now if query.now is not None and context.spec.forgetting else statistics.newest
        has_events = then.sums(keys).counts > 0
        if context.has_beliefs:
            beliefs = then.beliefs(keys)
            estimates = Estimates.from_beliefs(beliefs, query.level)
            p_best = _p_best(beliefs, has_events, context.minimize)
        else:
            estimates, p_best = then.term_estimates(keys), None
        estimates.numbers[~has_events] = np.nan  # Before its first event, the model did not know of a key.
        steps.append(_Step(position, np.nan if now is None else now / 1e6, estimates, p_best))
    return steps


def _changes(context: ChartContext, keys: pl.Series, steps: list[_Step], x: Floats, axis: Axis) -> list[_DrawnChange]:
    """Find the keys' changes, and describe the last few in notes."""
    if context.outcome_has_levels:
        return []
    changes, start = context.past.changes(keys)
    if start:
        context.notes.append(f"Only changes after position {start:,} are marked.")
    if len(changes) > _MOST_MARKED:
        context.notes.append(f"Of {len(changes):,} changes, the last {_MOST_MARKED} are marked.")
    is_rate = words.quantity_axis(context.spec).scale == "percent"
    labels, drawn = context.key_labels(keys), []
    for number, change in enumerate(changes[-_MOST_MARKED:], -min(len(changes), _MOST_MARKED)):
        row = keys.to_list().index(SEPARATOR.join(change.key.values()))
        places = np.array([change.position, *change.position_interval], float)
        if change.time and axis.scale == "time":  # Only the time of the change itself is known exactly.
            known = np.isfinite(x)
            places = np.interp(places, np.array([step.position for step in steps])[known], x[known])
            places += change.time.timestamp() - places[0]
        drawn.append(_DrawnChange(row, change.term, places[0], places[1:].tolist()))
        if number >= -_MOST_DESCRIBED:
            subject = " of ".join(filter(None, [f"The {words.shorten(change.term or 'mean')}", labels[row]]))
            before, after = change.levels(readable.percent if is_rate else readable.number)
            context.notes.append(f"{subject} changed at position {change.position:,}, from {before} to {after}.")
    return drawn


def _change_marks(changes: list[_DrawnChange], axis: Axis) -> list[Mark]:
    """Mark each change with an upright line, in a band for its interval."""
    if axis.low is None or axis.high is None:
        return []
    marks: list[Mark] = []
    for row, _, at, ends in changes:
        marks.append(Band(x=ends, low=[axis.low] * 2, high=[axis.high] * 2, role="reference", colour=row))
        marks.append(Line(x=[at, at], y=[axis.low, axis.high], label="change", role="reference", colour=row))
    return marks


def _p_best(beliefs: Beliefs, has_events: Mask, minimize: bool) -> Floats:
    known = beliefs.proper() & has_events
    p_best = np.full(len(beliefs), np.nan)
    if known.sum() > 1:
        p_best[known] = chances_and_losses(beliefs[known], np.array([known.sum()]), -1 if minimize else 1)[0]
    return p_best


def _numbers_of_term(estimates: Estimates, term: str) -> Floats:
    """Return each key's mean, low and high for a term, or NaN if the model did not have the term yet."""
    if term not in estimates.terms:
        return np.full((len(estimates.numbers), 3), np.nan)
    return estimates.numbers[:, estimates.terms.index(term)]


def _terms_to_draw(context: ChartContext, last: Estimates) -> list[str]:
    last = last.select(np.flatnonzero(~last.are_references().all(axis=0)))
    if len(last.terms) <= MAX_PANELS:
        return last.terms
    if context.outcome_has_levels:
        context.notes.append(f"Of {len(last.terms):,} levels, the {MAX_PANELS} most common are drawn.")
        return last.select(last.commonest_first()[:MAX_PANELS]).terms
    context.notes.append(f"Of {len(last.terms):,} terms, the first {MAX_PANELS} are drawn.")
    return last.terms[:MAX_PANELS]


def _panel_title(context: ChartContext, term: str) -> str:
    if term and context.outcome_has_levels:
        return words.assignments({context.spec.parsed.outcome: term})
    return words.term(term) if context.spec.parsed.terms is not None else ""


def _x_axis(context: ChartContext, steps: list[_Step]) -> tuple[Floats, Axis]:
    """Return each step's x and their axis: the model's time if that rises along the log, and else the position."""
    times = np.array([step.seconds for step in steps])
    known = times[np.isfinite(times)]
    if context.spec.time and len(known) > 1:
        name = words.shorten(context.spec.time)
        if (np.diff(known) > 0).mean() >= _IN_ORDER:
            return times, Axis(label=name, scale="time")
        context.notes.append(f"{name} does not rise steadily along the log, so this is by position.")
    return np.array([step.position for step in steps], float), Axis(label="position in the log", scale="count")


def _y_axis(context: ChartContext, term: str, numbers: Floats) -> Axis:
    """Make a term's axis. It leaves out the first intervals, which are so wide that they would flatten the rest."""
    is_coefficient = term and context.spec.parsed.terms is not None
    axis = Axis(label="coefficient") if is_coefficient else words.quantity_axis(context.spec, term)
    known_by_key = [rows[np.isfinite(rows).all(axis=1)] for rows in numbers.swapaxes(0, 1)]
    settled = np.concatenate([rows[int(len(rows) * _SETTLING) :] for rows in known_by_key])
    width = np.ptp(settled) if len(settled) else 0
    if not width:
        return axis
    finite = numbers[np.isfinite(numbers)]
    low = max(settled.min() - width / 3, finite.min())
    high = min(settled.max() + width / 3, finite.max())
    return axis.between(low - width / 30, high + width / 30)
