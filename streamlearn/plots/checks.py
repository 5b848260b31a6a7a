"""The calibration and evidence charts, which show the answers of `evaluate` and `select`."""

import numpy as np

from streamlearn.analysis.evaluate import Evaluation
from streamlearn.analysis.select import select
from streamlearn.families.quantiles import beta_interval
from streamlearn.model import answers
from streamlearn.plots import words
from streamlearn.plots.chart import Axis, Intervals, Line, Mark, Panel, Scatter
from streamlearn.plots.context import ChartBody, ChartContext
from streamlearn.readable import percentage

_RARE = 0.1  # If most trials had less of a chance than this, a linear scale would crowd them into its corner.
_FAR_BEHIND = 30.0  # An order whose log evidence is this far behind the best may run off the panel.


def calibration(context: ChartContext) -> ChartBody:
    """Chart how often predictions came true, and how their score changed along the log."""
    evaluation = context.past.evaluation()
    context.notes += evaluation.notes
    panels = []
    if evaluation.calibration:
        panels.append(_reliability_panel(evaluation))
    if evaluation.periods:
        x = [(period.first + period.last) / 2 for period in evaluation.periods]
        y = [period.log_density for period in evaluation.periods]
        x_axis, y_axis = Axis(label="position in the log", scale="count"), Axis(label="mean log density")
        marks: list[Mark] = [Line(x=x, y=y, colour=0), Scatter(x=x, y=y, colour=0)]
        panels.append(Panel(title="Score by period (higher is better)", x=x_axis, y=y_axis, marks=marks))
    title = f"Predictions of {words.outcomes(context.spec)}, each made before its event was seen"
    return ChartBody(title, panels, max(len(panels), 1))


def _reliability_panel(evaluation: Evaluation) -> Panel:
    """Plot observed against expected shares. Each share has Jeffreys' interval, as if its trials were independent."""
    expected, observed, n = np.array([(row.expected, row.observed, row.n) for row in evaluation.calibration]).T
    hits = np.clip(observed, 0, 1) * n
    low, high = beta_interval(hits + 0.5, n - hits + 0.5, evaluation.level).T
    low, high = np.minimum(low, observed), np.maximum(high, observed)
    ends = [min(expected.min(), observed.min()), max(expected.max(), observed.max())]
    label = f"observed, with its {percentage(evaluation.level)} interval"
    marks: list[Mark] = [
        Line(x=ends, y=ends, label="perfect calibration", role="reference"),
        Intervals(along="y", x=expected, y=observed, low=low, high=high, label=label, colour=0),
    ]
    if evaluation.brier is None:
        labels = "probability of the predictive interval", "share of outcomes inside it"
    else:
        labels = "predicted probability", "observed share"
    mostly_rare = ends[0] > 0 and n[expected < _RARE].sum() > n.sum() / 2
    x_axis, y_axis = (Axis(label=label, scale="log" if mostly_rare else "percent") for label in labels)
    return Panel(title="Calibration", x=x_axis, y=y_axis, marks=marks)


def evidence(context: ChartContext) -> ChartBody:
    """Chart the log evidence and the probability of each polynomial order."""
    spec, keys = context.spec, context.pick_keys()
    evidence_marks: list[Mark] = []
    probability_marks: list[Mark] = []
    gaps: list[float] = []
    for row, label in enumerate(context.key_labels(keys)):
        key = answers.key_columns(spec, keys).row(row, named=True) if spec.by else {}
        (ranking,) = select(context.statistics, key, context.query)
        context.add_notes(ranking.notes, len(keys))
        orders = sorted((each.order, each.log_evidence, each.probability) for each in ranking.orders)
        x, log_evidence, probability = np.array(orders, float).T
        behind = log_evidence - log_evidence.max()
        gaps += behind[np.isfinite(behind)].tolist()
        evidence_marks += [Line(x=x, y=behind, label=label, colour=row), Scatter(x=x, y=behind, colour=row)]
        probability_marks += [
            Line(x=x, y=probability, label=label, colour=row),
            Scatter(x=x, y=probability, colour=row),
        ]

    order_axis = Axis(label="polynomial order", scale="count")
    evidence_axis = Axis(label="log evidence, less the best order's")
    probability_axis = Axis(label="probability of the order", scale="percent", low=-0.03, high=1.03)
    low = min(4 * float(np.median(gaps or 0)), -_FAR_BEHIND)
    if min(gaps, default=0) < 2 * low:
        evidence_axis = evidence_axis.between(low, -low / 20)
        context.notes.append(f"Orders that are more than {-low:,.0f} behind in log evidence lie below the panel.")
    panels = [
        Panel(x=order_axis, y=evidence_axis, marks=evidence_marks),
        Panel(x=order_axis, y=probability_axis, marks=probability_marks),
    ]
    return ChartBody(f"Evidence for each order of {words.shorten(spec.formula, 60)}", panels, 2)
