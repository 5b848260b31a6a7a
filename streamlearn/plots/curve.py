"""The curve chart: the outcome against each input, with the others fixed (Bishop, figures 1.17, 3.8 and 3.9)."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
import polars as pl

from streamlearn.errors import QueryError
from streamlearn.families.contract import SEPARATOR, Answer, Sums
from streamlearn.model.values import convert, dtype_of
from streamlearn.numerics import Floats
from streamlearn.plots import words
from streamlearn.plots.chart import Axis, Band, Line, Mark, Panel, Scatter
from streamlearn.plots.context import KEY, MAX_DOTS, MAX_PANELS, ChartBody, ChartContext, grid_columns
from streamlearn.readable import percentage

_DRAWS, _SEED = 8, 2
_MARGIN = 0.06
_LARGEST_LOG = 150.0  # No outcome has a logarithm as large as this.
_MIN_POINTS, _MAX_POINTS, _POINTS_PER_WAVE = 161, 1001, 16
_CYCLES = 3  # More cycles than these would be a blur.
_ENOUGH_EVENTS = 30  # A sample of this many events shows the range of an input.
_HALF_WIDTH = 3**0.5  # A uniform distribution reaches this many standard deviations from its mean.


@dataclass(frozen=True)
class _Group:
    """One key, or one level of a key, with its events and the values at which its inputs are fixed."""

    label: str
    sums: Sums
    events: pl.DataFrame
    fixed: dict[str, Any]


@dataclass(frozen=True)
class _InputRanges:
    """The ranges of a model's inputs, found from a sample of its events, or from its sums if those are too few.

    A time is a number of seconds since 1970, except in a column.
    """

    context: ChartContext
    events: pl.DataFrame
    sums: Sums

    def to_numbers(self, column: pl.Series) -> Floats:
        return np.asarray(column.to_physical().to_numpy() / (1e6 if self._is_time(column.name) else 1))

    def to_column(self, name: str, numbers: Floats) -> pl.Series:
        if self._is_time(name):
            return pl.Series(name, np.round(numbers * 1e6).astype(np.int64)).cast(dtype_of("time"))
        return pl.Series(name, numbers)

    def axis(self, name: str) -> Axis:
        low, high = self._range(name)
        margin = (high - low) / 60
        axis = Axis(label=words.shorten(name), scale="time" if self._is_time(name) else "linear")
        return axis.between(low - margin, high + margin)

    def grid(self, name: str) -> Floats:
        """Return the values of an input at which to compute the curve."""
        low, high = self._range(name)
        waves = max(((high - low) * order / period for period, order in self._periods(name)), default=0)
        return np.linspace(low, high, int(np.clip(waves * _POINTS_PER_WAVE, _MIN_POINTS, _MAX_POINTS)))

    def typical_value(self, name: str) -> Any:
        """Return an input's commonest level, or its median, or the middle of the range that the user asked for."""
        if self.context.is_text(name):
            return self.events[name].mode().min() if len(self.events) else self._any_level(name)
        if len(self.events) and name not in self.context.values:
            return self.events[name].sort()[len(self.events) // 2]
        return self.to_column(name, np.array([np.mean(self._range(name))]))[0]

    def _is_time(self, name: str) -> bool:
        return self.context.spec.point_types[name] == "time"

    def _any_level(self, name: str) -> str:
        for factor, levels in zip(self.context.family.blocks, self.sums.levels, strict=True):
            if name in factor and levels:
                return levels[0].split(SEPARATOR)[factor.index(name)]
        return "1"

    def _periods(self, name: str) -> list[tuple[float, int]]:
        """Return the period and the order of each Fourier term of an input."""
        atoms = self.context.spec.parsed.atoms
        return [(atom.period.size, atom.order) for atom in atoms if atom.variable.field == name and atom.period.size]

    def _range(self, name: str) -> tuple[float, float]:
        """Return the range of an input that is drawn. Of many cycles, it holds the last few.

        The range is never empty, and it is positive if the formula takes the input's logarithm.
        """
        if name in self.context.values:
            return self._requested_range(name)
        seen = self.to_numbers(self.events[name])
        if len(seen) < min(_ENOUGH_EVENTS, self.sums.counts.sum()):
            seen = np.append(seen, self._ends_from_moments(name))
        period = max((period for period, _ in self._periods(name)), default=0)
        variables = [atom.variable for atom in self.context.spec.parsed.atoms]
        logged = any(variable.field == name and variable.function == "log" for variable in variables)
        if len(seen):
            low, high = seen.min(), seen.max()
        elif logged:
            low, high = 1, 10
        else:
            low, high = 0, period or 1
        if low == high:
            reach = period / 2 or abs(low) / 2 or 1
            low, high = low - reach, high + reach
        if period and high - low > 2 * _CYCLES * period:
            low = high - _CYCLES * period
            self.context.notes.append(f"Of many cycles, the last {_CYCLES} are drawn; {name}=LOW..HIGH shows others.")
        if logged and low <= 0:
            low = high / 100
        return float(low), float(high)

    def _requested_range(self, name: str) -> tuple[float, float]:
        text = str(self.context.values[name])
        column = convert(pl.Series(name, text.split("..")), self.context.spec.point_types[name])[0]
        ends = self.to_numbers(column)
        if len(ends) != 2 or not ends[0] < ends[1]:
            raise QueryError(f"A range runs from low to high, as in {name}=0..10; {text!r:.60} does not.")
        return float(ends[0]), float(ends[1])

    def _ends_from_moments(self, name: str) -> Floats:
        """Return, for each key, the ends of the uniform distribution that has the input's mean and variance."""
        layout = self.context.family.layout
        if not layout or (name, "number") in self.context.spec.derivation.derived:
            return np.array([])
        ends = []
        for place, variable in enumerate(layout.variables):
            if variable.field != name or variable.period:
                continue
            for row in np.flatnonzero(self.sums.counts):
                mean, variance = self.sums.moments(int(row), place, layout.linear[place])
                pair = mean + _HALF_WIDTH * np.sqrt(variance) * np.array([-1, 1])
                ends += list(np.exp(pair) if variable.function else pair)
        return np.array([end for end in ends if np.isfinite(end)])


def curve(context: ChartContext) -> ChartBody:
    """Chart a regression's prediction along each free numeric input, with one panel for each group and input."""
    spec, fields = context.spec, context.free_numeric_inputs
    if len(fields) > MAX_PANELS:
        context.notes.append(
            f"Of {len(fields)} inputs, the first {MAX_PANELS} are drawn; a given value holds one still."
        )
        fields = fields[:MAX_PANELS]
    max_groups = MAX_PANELS // len(fields)
    keys = context.pick_keys(max_groups, max_groups)
    events = context.past.sample(keys)
    ranges = _InputRanges(context, events, context.sums(keys))
    typical = {name: ranges.typical_value(name) for name in context.free_inputs}
    groups, split_factor = _groups(context, keys, events, typical, max_groups)
    off_axis = {
        name: _value_text(value) for name, value in typical.items() if name != split_factor and [name] != fields
    }
    if not ranges.sums.counts.any():  # No level has occurred, and all are alike.
        off_axis = {name: value for name, value in off_axis.items() if not context.is_text(name)}
    adjusted = bool(off_axis) or any(name not in spec.by for name in context.fixed_values)
    adjusted = adjusted and not _is_probability(context)
    grids = {name: ranges.grid(name) for name in fields}
    max_dots = MAX_DOTS // (len(groups) * len(fields))
    if max(len(group.events) for group in groups) > max_dots or 0 < len(events) < ranges.sums.counts.sum():
        context.notes.append(f"The dots are a sample of the {'recent events' if spec.forgetting else 'events'}.")

    cells = [
        (group, name, _marks(context, group, ranges, name, grids[name], max_dots, adjusted))
        for group in groups
        for name in fields
    ]
    outcome = words.shorten(spec.parsed.outcome)
    title = f"{outcome} against {words.shorten(', '.join(fields), 60)}"
    all_marks = [mark for _, _, marks in cells for mark in marks]
    if all(y is None for mark in all_marks if isinstance(mark, Line) for y in mark.y):
        return ChartBody(title, [])
    if off_axis:
        values = words.shorten(words.assignments(off_axis), 300)
        context.notes.append(f"An input that is not on the axis is held at {values}.")
    if adjusted and len(events):
        context.notes.append("Each event is moved by what the model expects of its other inputs (a partial residual).")
    y_axis = _outcome_axis(outcome, all_marks, spec.parsed.logged)
    if context.family.discrete:
        y_axis = y_axis.model_copy(update=words.quantity_axis(spec).model_dump(include={"label", "scale"}))
    panels = [Panel(title=group.label, x=ranges.axis(name), y=y_axis, marks=marks) for group, name, marks in cells]
    one_row_per_group = len(fields) > 1 and len(groups) > 1
    return ChartBody(title, panels, len(fields) if one_row_per_group else grid_columns(len(panels)))


def _groups(
    context: ChartContext, keys: pl.Series, events: pl.DataFrame, typical: dict[str, Any], max_groups: int
) -> tuple[list[_Group], str | None]:
    """Make a group of each key, but split a lone key by the first free factor that has few levels.

    The second value is the name of that factor, if there is one.
    """
    fixed = typical | context.fixed_values
    if not len(keys):
        return [_Group("prior", context.sums(None), events, fixed)], None
    groups = []
    for row, label in enumerate(context.key_labels(keys)):
        key = keys[row : row + 1]
        key_values = {name: column[0] for name, column in context.key_values(key).items()}
        groups.append(_Group(label, context.sums(key), events.filter(events[KEY] == key[0]), fixed | key_values))
    if len(groups) > 1:
        return groups, None
    for name in context.spec.parsed.factors:
        if name in context.free_inputs and 1 < events[name].n_unique() <= max_groups:
            return _split_by_level(groups[0], events, name), name
    return groups, None


def _split_by_level(group: _Group, events: pl.DataFrame, factor: str) -> list[_Group]:
    levels = sorted(events[factor].unique(), key=words.natural_order)
    labels = words.distinct_labels(f"{words.shorten(factor)}={level}" for level in levels)
    return [
        _Group(label, group.sums, events.filter(events[factor] == level), group.fixed | {factor: level})
        for label, level in zip(labels, levels, strict=True)
    ]


def _value_text(value: Any) -> str:
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M}"
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _marks(
    context: ChartContext, group: _Group, ranges: _InputRanges, name: str, x: Floats, max_dots: int, adjusted: bool
) -> list[Mark]:
    """Make one panel's bands, posterior draws, dots and central curve, along the input `name`."""
    centre = "median" if context.spec.parsed.logged else "mean"
    level = percentage(context.query.level)
    points = context.points(group.sums, np.zeros(len(x), np.int64), group.fixed | {name: ranges.to_column(name, x)})
    answer = context.predict(group.sums, points)
    context.add_notes_of(answer)
    outer, inner = answer.columns["interval"].T, answer.columns[f"{centre}_interval"].T
    draws = context.family.draws(group.sums, points, context.prior, np.random.default_rng(_SEED), _DRAWS)
    marks: list[Mark] = [
        Band(x=x, low=inner[0], high=inner[1], label=f"{centre}, {level}", colour=0),
        *(Line(x=x, y=y, label="posterior draws", role="draw", colour=1) for y in draws),
    ]
    if not _is_probability(context):  # The next outcome is nearly always "0 or 1".
        label = f"next observation, {level}"
        marks.insert(0, Band(x=x, low=outer[0], high=outer[1], label=label, role="predictive", colour=0))
    places = ranges.to_numbers(group.events[name])
    events = group.events.filter((places >= x[0]) & (places <= x[-1])).head(max_dots)
    if len(events):
        y = events[context.spec.parsed.outcome].cast(pl.Float64, strict=False).to_numpy()
        if per := context.spec.trials or context.spec.exposure:
            y = y / events[per].cast(pl.Float64, strict=False).to_numpy()
        if adjusted:
            y = _partial_residuals(context, group, events, name, y)
        marks.append(
            Scatter(
                x=ranges.to_numbers(events[name]), y=y, label="units" if context.spec.unit else "events", role="data"
            )
        )
    marks.append(Line(x=x, y=answer.columns[centre], label=centre, colour=0))
    return marks


def _partial_residuals(context: ChartContext, group: _Group, events: pl.DataFrame, name: str, y: Floats) -> Floats:
    """Move outcomes to where the inputs other than `name` are fixed. Each keeps its distance from the prediction."""
    at_own = _predict(context, group, len(y), {field: events[field] for field in group.fixed})
    at_fixed = _predict(context, group, len(y), group.fixed | {name: events[name]})
    if context.spec.parsed.logged:
        return np.asarray(y * at_fixed.columns["median"] / at_own.columns["median"])
    if context.family.discrete:
        return np.asarray(y * at_fixed.columns["mean"] / at_own.columns["mean"])
    return np.asarray(y + (at_fixed.columns["mean"] - at_own.columns["mean"]))


def _is_probability(context: ChartContext) -> bool:
    return "probability" in context.family.prediction_type.model_fields


def _predict(context: ChartContext, group: _Group, count: int, given: dict[str, Any]) -> Answer:
    return context.predict(group.sums, context.points(group.sums, np.zeros(count, np.int64), given))


def _outcome_axis(label: str, marks: list[Mark], logged: bool) -> Axis:
    """Make the y axis that all panels share. It holds the events and the curves, but not a band that flares out."""
    lines = [np.array(mark.y, float) for mark in marks if isinstance(mark, Scatter | Line) and mark.role != "draw"]
    bands = [np.array(end, float) for mark in marks if isinstance(mark, Band) for end in (mark.low, mark.high)]
    values, edges = np.concatenate(lines), np.concatenate(bands)
    if logged:
        values, edges = np.log(values), np.log(edges)
    values, edges = values[np.isfinite(values)], edges[np.isfinite(edges)]
    low, high = (values.min(), values.max()) if len(values) else (0.0, 0.0)
    if len(edges):
        reach = max(high - low, np.subtract(*np.quantile(edges, [0.75, 0.25])))
        low = max(min(low, edges.min()), low - reach)
        high = min(max(high, edges.max()), high + reach)
    margin = _MARGIN * (high - low)
    low, high = low - margin, high + margin
    if logged:
        low, high = np.exp(np.clip([low, high], -_LARGEST_LOG, _LARGEST_LOG))
    axis = Axis(label=label, scale="log" if logged else "linear")
    return axis.between(low, high) if 0 < high - low < np.inf else axis
