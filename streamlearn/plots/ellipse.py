"""Each pair of fields of a joint model: where the next event will lie, and where the mean does."""

from itertools import combinations

import numpy as np
import polars as pl

from streamlearn.numerics import Floats
from streamlearn.plots import words
from streamlearn.plots.chart import Axis, Line, Mark, Panel, Points
from streamlearn.plots.scene import KEY, Drawing, Scene, columns_for

_MOST_FIELDS = 4
_DOTS = 1200  # In all panels together
_ANGLES = np.linspace(0, 2 * np.pi, 121)


def ellipse(scene: Scene) -> Drawing:
    keys, level = scene.keys(), words.percent(scene.query.level)
    drawn = keys if len(keys) else None
    sums, labels = scene.sums(drawn), scene.labels(keys) or ["prior"]
    posterior = scene.posteriors(drawn)
    inputs = scene.inputs(sums, np.arange(len(labels)), {each.field: None for each in scene.spec.parsed.outcomes})
    prediction = scene.family.predict(sums, inputs, scene.prior, scene.query.level)
    scene.note(posterior, len(labels))
    fields, events = posterior.terms or [], scene.past.sample(keys)
    if len(fields) > _MOST_FIELDS:
        scene.notes.append(f"Of {len(fields)} fields, the first {_MOST_FIELDS} are drawn.")
    pairs = [list(pair) for pair in combinations(range(min(len(fields), _MOST_FIELDS)), 2)]

    panels, room = [], _DOTS // (len(pairs) * len(labels))
    if len(events):
        whole = len(events) == sums.counts.sum() and sums.counts.max() <= room
        scene.notes.append(f"The small dots are {'' if whole else 'a sample of '}the events.")
    for pair in pairs:
        dots, lines, names = list[Mark](), list[Mark](), [fields[place] for place in pair]
        for row, label in enumerate(labels):
            mean, scale, covariance, df = (
                np.asarray(posterior.columns[name][row]) for name in ("mean", "scale", "covariance", "df")
            )
            shape = mean[pair], covariance[np.ix_(pair, pair)], float(df), scene.query.level
            outer, inner = (_outline(*shape, each[pair]) for each in (prediction.columns["scale"][row], scale))
            lines.append(Line(x=outer[0], y=outer[1], label=label or f"next event, {level}", colour=row))
            colour = row if len(labels) > 1 else 1
            lines.append(Line(x=inner[0], y=inner[1], label="" if label else f"mean, {level}", colour=colour))
            lines.append(Points(x=mean[pair[:1]], y=mean[pair[1:]], colour=colour))
            if len(keys):
                own = events.filter(events[KEY] == keys[row]).head(room)
                x, y = (own[name].cast(pl.Float64, strict=False).to_numpy() for name in names)
                dots.append(Points(x=x, y=y, role="data", colour=row if len(labels) > 1 else None))
        x_axis, y_axis = (Axis(label=words.short(name)) for name in names)
        panels.append(Panel(x=x_axis, y=y_axis, marks=dots + lines))
    title = f"{level} regions of the next event (outer) and of the mean (inner)"
    return Drawing(title, panels, columns_for(len(panels)))


def _outline(mean: Floats, covariance: Floats, df: float, level: float, scale: Floats) -> Floats:
    """Of a bivariate Student-t with this covariance's correlation. It holds 1 − (1 + r²/df)^(−df/2) within radius r."""
    radius = np.sqrt(df * np.expm1(-2 * np.log1p(-level) / df))
    turn = np.arccos(np.clip(covariance[0, 1] / np.sqrt(covariance.diagonal()).prod(), -1, 1))
    return np.asarray(mean[:, np.newaxis] + radius * scale[:, np.newaxis] * np.cos([_ANGLES, _ANGLES + turn]))
