"""The outcome against each input, with the other inputs held still (Bishop, figures 1.17, 3.8 and 3.9)."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
import polars as pl

from streamlearn.families.contract import Answer, Sums
from streamlearn.numerics import Floats
from streamlearn.plots import words
from streamlearn.plots.chart import Axis, Band, Line, Mark, Panel, Points
from streamlearn.plots.domain import Domain, axes_of
from streamlearn.plots.scene import KEY, MOST_PANELS, Drawing, Scene, columns_for

_DRAWS, _SEED = 8, 2
_DOTS = 1200  # In all panels together
_MARGIN = 0.06
_LARGEST_LOG = 150.0  # No outcome has one as large.


@dataclass(frozen=True)
class _Group:
    """One key, or one level of a key, with its events and the values at which its inputs are held."""

    label: str
    sums: Sums
    events: pl.DataFrame
    held: dict[str, Any]


def curve(scene: Scene) -> Drawing:
    fields = axes_of(scene)
    if len(fields) > MOST_PANELS:
        scene.notes.append(
            f"Of {len(fields)} inputs, the first {MOST_PANELS} are drawn; a given value holds one still."
        )
    fields = fields[:MOST_PANELS]
    keys = scene.keys(MOST_PANELS // len(fields), MOST_PANELS // len(fields))
    events = scene.past.sample(keys)
    domain = Domain(scene, events, scene.sums(keys))
    held = {name: domain.usual(name) for name in scene.free}
    groups, split = _groups(scene, keys, events, held, MOST_PANELS // len(fields))
    others = {name: _shown(value) for name, value in held.items() if name != split and [name] != fields}
    adjusted = bool(others) or any(name not in scene.spec.by for name in scene.held)
    grids, dots = {name: domain.grid(name) for name in fields}, _DOTS // (len(groups) * len(fields))
    if max(len(group.events) for group in groups) > dots or 0 < len(events) < domain.sums.counts.sum():
        scene.notes.append(f"The dots are a sample of the {'recent ' * bool(scene.spec.forgetting)}events.")

    found = [
        (group, name, _marks(scene, group, domain, name, grids[name], dots, adjusted))
        for group in groups
        for name in fields
    ]
    outcome = words.short(scene.spec.parsed.outcome)
    title = f"{outcome} against {words.short(', '.join(fields), 60)}"
    marks = [mark for *_, each in found for mark in each]
    if not any(isinstance(mark, Line) and any(y is not None for y in mark.y) for mark in marks):
        return Drawing(title, [])
    if others:
        scene.notes.append(f"An input that is not on the axis is held at {words.short(words.spelt(others), 300)}.")
    if adjusted and len(events):
        scene.notes.append("Each event is moved by what the model expects of its other inputs (a partial residual).")
    y_axis = _outcome_axis(outcome, marks, scene.spec.parsed.logged)
    panels = [Panel(title=group.label, x=domain.axis(name), y=y_axis, marks=each) for group, name, each in found]
    return Drawing(title, panels, len(fields) if len(fields) > 1 < len(groups) else columns_for(len(panels)))


def _groups(
    scene: Scene, keys: pl.Series, events: pl.DataFrame, held: dict[str, Any], room: int
) -> tuple[list[_Group], str | None]:
    """One for each key; or for a lone key, one for each level of the first factor that has few, and that factor."""
    held = held | scene.held
    if not len(keys):
        return [_Group("prior", scene.sums(None), events, held)], None
    groups = [
        _Group(label, scene.sums(key), events.filter(events[KEY] == key[0]), held | _first(scene.key_values(key)))
        for label, key in zip(scene.labels(keys), (keys[row : row + 1] for row in range(len(keys))), strict=True)
    ]
    for name in scene.spec.parsed.factors if len(groups) == 1 else ():
        if name in scene.free and 1 < len(levels := sorted(events[name].unique(), key=words.natural)) <= room:
            lone, labels = groups[0], words.distinct(f"{words.short(name)}={level}" for level in levels)
            return [
                _Group(label, lone.sums, events.filter(events[name] == level), lone.held | {name: level})
                for label, level in zip(labels, levels, strict=True)
            ], name
    return groups, None


def _first(columns: dict[str, pl.Series]) -> dict[str, Any]:
    return {name: column[0] for name, column in columns.items()}


def _shown(value: Any) -> str:
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M}"
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _marks(scene: Scene, group: _Group, domain: Domain, name: str, x: Floats, dots: int, adjusted: bool) -> list[Mark]:
    centre, level = "median" if scene.spec.parsed.logged else "mean", words.percent(scene.query.level)
    inputs = scene.inputs(group.sums, np.zeros(len(x), np.int64), group.held | {name: domain.column(name, x)})
    answer = scene.family.predict(group.sums, inputs, scene.prior, scene.query.level)
    scene.note(answer)
    outer, inner = answer.columns["interval"].T, answer.columns[f"{centre}_interval"].T
    draws = scene.family.draws(group.sums, inputs, scene.prior, np.random.default_rng(_SEED), _DRAWS)
    return [
        Band(x=x, low=outer[0], high=outer[1], label=f"next observation, {level}", role="predictive", colour=0),
        Band(x=x, low=inner[0], high=inner[1], label=f"{centre}, {level}", colour=0),
        *(Line(x=x, y=y, label="posterior draws", role="draw", colour=1) for y in draws),
        *_dots(scene, group, domain, name, x, dots, adjusted),
        Line(x=x, y=answer.columns[centre], label=centre, colour=0),
    ]


def _dots(scene: Scene, group: _Group, domain: Domain, name: str, x: Floats, most: int, adjusted: bool) -> list[Mark]:
    """Where other inputs are held, an event keeps its distance from the curve, and so can be judged by the bands."""
    places = domain.numbers(group.events[name])
    events = group.events.filter((places >= x[0]) & (places <= x[-1])).head(most)
    if not len(events):
        return []
    y = events[scene.spec.parsed.outcome].cast(pl.Float64, strict=False).to_numpy()
    if adjusted:
        own = {field: events[field] for field in group.held}
        there, here = (_predicted(scene, group, len(y), points) for points in (own, group.held | {name: events[name]}))
        if scene.spec.parsed.logged:
            y = y * here.columns["median"] / there.columns["median"]
        else:
            y = y + (here.columns["mean"] - there.columns["mean"])
    return [Points(x=domain.numbers(events[name]), y=y, label="events", role="data")]


def _predicted(scene: Scene, group: _Group, count: int, points: dict[str, Any]) -> Answer:
    inputs = scene.inputs(group.sums, np.zeros(count, np.int64), points)
    return scene.family.predict(group.sums, inputs, scene.prior, scene.query.level)


def _outcome_axis(label: str, marks: list[Mark], logged: bool) -> Axis:
    """One for all panels. It holds the events and the curves, but not a band where that flares out."""
    held = [np.array(mark.y, float) for mark in marks if isinstance(mark, Points | Line) and mark.role != "draw"]
    ends = [np.array(end, float) for mark in marks if isinstance(mark, Band) for end in (mark.low, mark.high)]
    values, edges = (np.concatenate(each) for each in (held, ends))
    values, edges = (np.log(values), np.log(edges)) if logged else (values, edges)
    values, edges = values[np.isfinite(values)], edges[np.isfinite(edges)]
    low, high = (values.min(), values.max()) if len(values) else (0.0, 0.0)
    if len(edges):
        reach = max(high - low, np.subtract(*np.quantile(edges, [0.75, 0.25]))) / 2
        low, high = max(min(low, edges.min()), low - 2 * reach), min(max(high, edges.max()), high + 2 * reach)
    limits = np.array([low, high]) + _MARGIN * (high - low) * np.array([-1, 1])
    low, high = np.exp(np.clip(limits, -_LARGEST_LOG, _LARGEST_LOG)) if logged else limits
    axis = Axis(label=label, scale="log" if logged else "linear")
    return axis.model_copy(update={"low": float(low), "high": float(high)}) if 0 < high - low < np.inf else axis
