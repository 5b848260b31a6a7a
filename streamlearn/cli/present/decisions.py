"""Decisions as readable text."""

from streamlearn.cli.present.tables import by_key, table
from streamlearn.cli.present.text import origin, present
from streamlearn.readable import printable
from streamlearn.service.asking import decisions
from streamlearn.service.results import counted


@present.register
def _compared(result: decisions.Compared) -> str:
    parts = [
        f"{origin(result)}; the {'lowest' if result.minimize else 'highest'} is best",
        by_key(result.keys, ["n", "mean", "interval", "p_best", "expected_loss"]),
    ]
    if rivals := [entry for entry in result.keys if not getattr(entry, "control", True)]:
        names = ["p_beats_control", "difference", "difference_interval", "lift", "lift_interval"]
        parts += ["Against the control", by_key(rivals, names)]
    return "\n\n".join(parts)


@present.register
def _chosen(result: decisions.Chosen) -> str:
    heading = f"{origin(result)}, with the seed {result.seed}"
    return f"{heading}\n\n{by_key(result.choices, ['n', 'draw', 'propensity'])}"


@present.register
def _evaluated(result: decisions.Evaluated) -> str:
    heading = f"{result.model}: {counted(result.n, 'event')} scored, up to position {result.position:,}"
    if not result.n:
        return heading
    names = [name for name in ("n", "log_density", "rmse", "brier", "coverage") if getattr(result, name) is not None]
    names += ["calibrated_coverage"] * (result.calibrated_coverage != result.coverage)
    rows = [(f"{period.first:,} to {period.last:,}", period) for period in result.periods] + [("all", result)]
    calibration = [[f"{row.expected:.3%}", f"{row.observed:.3%}", round(row.n)] for row in result.calibration]
    headings = ["interval", "held", "events"] if result.brier is None else ["chance given", "happened", "trials"]
    parts = [
        f"{heading}\n{result.method}",
        table(["positions", *names], ([label, *(getattr(each, name) for name in names)] for label, each in rows)),
        *([table(headings, calibration, left=0)] if calibration else []),
    ]
    return "\n\n".join(parts)


@present.register
def _selected(result: decisions.Selected) -> str:
    parts = [origin(result)]
    for entry in result.keys:
        key = "".join(printable(f"{name}={value}  ") for name, value in entry.key.items())
        rows = ([order.order, order.log_evidence, order.probability] for order in entry.orders)
        parts.append(f"{key}n={entry.n:,}\n{table(['order', 'log_evidence', 'probability'], rows, left=0)}")
    return "\n\n".join(parts)
