"""Pictures of whether a model is right: the answers of `evaluate` and `select`."""

import numpy as np

from streamlearn.analysis.evaluate import Evaluation
from streamlearn.analysis.select import select
from streamlearn.families.quantiles import beta_interval
from streamlearn.model import answers
from streamlearn.plots import words
from streamlearn.plots.chart import Axis, Intervals, Line, Mark, Panel, Points
from streamlearn.plots.scene import Drawing, Scene

_RARE = 0.1  # If most trials had less of a chance, a linear scale would crowd them into its corner.
_HOPELESS = 30.0  # An order whose log evidence is so far behind may run off the panel.


def calibration(scene: Scene) -> Drawing:
    found, panels = scene.past.evaluation(), []
    scene.notes += found.notes
    if found.calibration:
        panels.append(_reliability(found))
    if found.periods:
        x, y = [(each.first + each.last) / 2 for each in found.periods], [each.log_density for each in found.periods]
        x_axis, y_axis = Axis(label="position in the log", scale="count"), Axis(label="mean log density")
        marks: list[Mark] = [Line(x=x, y=y, colour=0), Points(x=x, y=y, colour=0)]
        panels.append(Panel(title="Score by period (higher is better)", x=x_axis, y=y_axis, marks=marks))
    title = f"Predictions of {words.outcomes(scene.spec)}, each made before its event was seen"
    return Drawing(title, panels, max(len(panels), 1))


def _reliability(found: Evaluation) -> Panel:
    """Each observed share has Jeffreys' interval, as if its trials were independent."""
    expected, observed, n = np.array([(each.expected, each.observed, each.n) for each in found.calibration]).T
    hits = np.clip(observed, 0, 1) * n
    low, high = beta_interval(hits + 0.5, n - hits + 0.5, found.level).T
    low, high = np.minimum(low, observed), np.maximum(high, observed)
    ends = [min(expected.min(), observed.min()), max(expected.max(), observed.max())]
    label = f"observed, with its {words.percent(found.level)} interval"
    marks: list[Mark] = [
        Line(x=ends, y=ends, label="perfect calibration", role="reference"),
        Intervals(along="y", x=expected, y=observed, low=low, high=high, label=label, colour=0),
    ]
    labels = "probability of the predictive interval", "share of outcomes inside it"
    if found.brier is not None:
        labels = "predicted probability", "observed share"
    rare = ends[0] > 0 and n[expected < _RARE].sum() > n.sum() / 2
    x_axis, y_axis = (Axis(label=label, scale="log" if rare else "percent") for label in labels)
    return Panel(title="Calibration", x=x_axis, y=y_axis, marks=marks)


def evidence(scene: Scene) -> Drawing:
    keys, logs, chances, gaps = scene.keys(), list[Mark](), list[Mark](), list[float]()
    for row, label in enumerate(scene.labels(keys)):
        key = answers.key_columns(scene.spec, keys).row(row, named=True) if scene.spec.by else {}
        (ranking,) = select(scene.statistics, key, scene.query)
        scene.tell(ranking.notes, len(keys))
        orders = sorted((each.order, each.log_evidence, each.probability) for each in ranking.orders)
        x, log_evidence, probability = np.array(orders, float).T
        behind = log_evidence - log_evidence.max()
        gaps += behind[np.isfinite(behind)].tolist()
        for marks, y in (logs, behind), (chances, probability):
            marks += [Line(x=x, y=y, label=label, colour=row), Points(x=x, y=y, colour=row)]
    axis, low = Axis(label="polynomial order", scale="count"), min(4 * float(np.median(gaps or 0)), -_HOPELESS)
    log_axis = Axis(label="log evidence, less the best order's")
    if min(gaps, default=0) < 2 * low:
        log_axis = Axis(label=log_axis.label, low=low, high=-low / 20)
        scene.notes.append(f"Orders that are more than {-low:,.0f} behind in log evidence lie below the panel.")
    panels = [
        Panel(x=axis, y=log_axis, marks=logs),
        Panel(x=axis, y=Axis(label="probability of the order", scale="percent", low=-0.03, high=1.03), marks=chances),
    ]
    return Drawing(f"Evidence for each order of {words.short(scene.spec.formula, 60)}", panels, 2)
