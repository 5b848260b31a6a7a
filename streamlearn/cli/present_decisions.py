"""Decisions as readable text."""

from collections.abc import Sequence
from typing import Any

from streamlearn.cli.present import present
from streamlearn.cli.tables import table
from streamlearn.families.contract import Entry
from streamlearn.readable import printable
from streamlearn.service.asking import decisions
from streamlearn.service.results import counted

_SMALLEST_CHANCE = 1e-10  # The quadrature's error is absolute, so the digits of anything less mean nothing.


@present.register
def _compared(result: decisions.Compared) -> str:
    parts = [
        f"{result.model} at position {result.position:,}; the {'lowest' if result.minimize else 'highest'} is best",
        _by_key(result.keys, ["n", "mean", "interval", "p_best", "expected_loss"]),
    ]
    if rivals := [entry for entry in result.keys if not getattr(entry, "control", True)]:
        names = ["p_beats_control", "difference", "difference_interval", "lift", "lift_interval"]
        parts += ["Against the control", _by_key(rivals, names)]
    return "\n\n".join(parts)


@present.register
def _chosen(result: decisions.Chosen) -> str:
    heading = f"{result.model} at position {result.position:,}, with the seed {result.seed}"
    return f"{heading}\n\n{_by_key(result.choices, ['n', 'draw', 'propensity'])}"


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
    parts = [f"{result.model} at position {result.position:,}"]
    for entry in result.keys:
        key = "".join(printable(f"{name}={value}  ") for name, value in entry.key.items())
        rows = ([order.order, order.log_evidence, order.probability] for order in entry.orders)
        parts.append(f"{key}n={entry.n:,}\n{table(['order', 'log_evidence', 'probability'], rows, left=0)}")
    return "\n\n".join(parts)


def _by_key(entries: Sequence[Entry], names: list[str]) -> str:
    rows = ([*entry.key.values(), *(_shown(name, getattr(entry, name)) for name in names)] for entry in entries)
    return table([*entries[0].key, *names], rows, left=len(entries[0].key))


def _shown(name: str, value: Any) -> Any:
    if name == "lift_interval":
        return f"[{', '.join(_shown('lift', end) for end in value)}]"
    if name == "lift":
        return "?" if value is None else f"{value:+.2%}"
    if name.startswith("p_") and value is not None and value < _SMALLEST_CHANCE:
        return f"<{_SMALLEST_CHANCE:.0e}"
    return value
