"""Pictures of whether a model is right: the answers of `evaluate` and `select`."""

import numpy as np

from streamlearn.analysis.select import select
from streamlearn.families.quantiles import beta_interval
from streamlearn.model import answers
from streamlearn.plots import words
from streamlearn.plots.chart import Axis, Intervals, Line, Mark, Panel, Points
from streamlearn.plots.scene import Drawing, Scene


def calibration(scene: Scene) -> Drawing:
    found, title = (
        scene.past.evaluation(),
        f"Predictions of {words.short(scene.spec.formula.partition('~')[0].strip())}",
    )
    scene.notes += found.notes
    panels = []
    if found.calibration:
        expected, observed, n = np.array([(each.expected, each.observed, each.n) for each in found.calibration]).T
        hits = np.clip(observed, 0, 1) * n
        low, high = beta_interval(hits + 0.5, n - hits + 0.5, scene.query.level).T  # Jeffreys' interval
        low, high = np.minimum(low, observed), np.maximum(high, observed)
        ends, label = (
            [expected.min(), expected.max()],
            f"observed, with its {words.percent(scene.query.level)} interval",
        )
        ends = [min(ends[0], observed.min()), max(ends[1], observed.max())]
        marks: list[Mark] = [
            Line(x=ends, y=ends, label="perfect calibration", role="reference"),
            Intervals(along="y", x=expected, y=observed, low=low, high=high, label=label, colour=0),
        ]
        said, seen = "probability of the predictive interval", "share of outcomes inside it"
        if found.brier is not None:
            said, seen = "predicted probability", "observed share"
        x_axis, y_axis = Axis(label=said, scale="percent"), Axis(label=seen, scale="percent")
        panels.append(Panel(title="Calibration", x=x_axis, y=y_axis, marks=marks))
    if found.periods:
        x, y = [(each.first + each.last) / 2 for each in found.periods], [each.log_density for each in found.periods]
        x_axis, y_axis = Axis(label="position in the log", scale="count"), Axis(label="mean log density")
        marks = [Line(x=x, y=y, colour=0), Points(x=x, y=y, colour=0)]
        panels.append(Panel(title="Score by period (higher is better)", x=x_axis, y=y_axis, marks=marks))
    return Drawing(f"{title}, each made before its event was seen", panels, max(len(panels), 1))


def evidence(scene: Scene) -> Drawing:
    keys, logs, chances = scene.keys(), list[Mark](), list[Mark]()
    for row, label in enumerate(scene.labels(keys)):
        key = answers.key_columns(scene.spec, keys).row(row, named=True) if scene.spec.by else {}
        (ranking,) = select(scene.statistics, key, scene.query)
        scene.tell(ranking.notes, len(keys))
        orders = sorted(ranking.orders, key=lambda each: each.order)
        x = [each.order for each in orders]
        for marks, y in (logs, [o.log_evidence for o in orders]), (chances, [o.probability for o in orders]):
            marks += [Line(x=x, y=y, label=label, colour=row), Points(x=x, y=y, colour=row)]
    axis = Axis(label="polynomial order", scale="count")
    panels = [
        Panel(x=axis, y=Axis(label="log evidence"), marks=logs),
        Panel(x=axis, y=Axis(label="probability of the order", scale="percent", low=-0.03, high=1.03), marks=chances),
    ]
    return Drawing(f"Evidence for each order of {words.short(scene.spec.formula, 60)}", panels, 2)
