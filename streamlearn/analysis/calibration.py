"""Whether a model's predictions are as sure as they should be, and if not, what is likely to help."""

from math import sqrt

import numpy as np

from streamlearn.analysis.scorecard import ScoreSums
from streamlearn.model.answers import Query
from streamlearn.model.spec import Spec

# A gap is worth a warning if it is too large to be luck, and also large enough to matter.
_STANDARD_ERRORS = 3.5
_TOO_MANY_MISSES, _TOO_FEW_MISSES = 1.5, 0.4  # Against the share of outcomes that the intervals should miss
_TOO_MANY_LATELY = 2.0  # Misses come in bunches, so one period must be further off.
_WRONG_CHANCE = 0.2  # Of the smaller of a probability and its complement
_SHARE_OF_TRIALS = 0.05  # Fewer may be no more than each key's start from its prior.


def warnings(spec: Spec, query: Query, totals: ScoreSums, periods: list[ScoreSums]) -> list[str]:
    """Warn about all the events; or, if they pass, about the last period, which says most about the next."""
    checks = [(totals, "the outcomes", _TOO_MANY_MISSES)]
    if len(periods) > 1:
        checks.append((periods[-1], "the latest outcomes", _TOO_MANY_LATELY))
    for events, which, too_many in checks:
        if warning := _chances(spec, events, which) or _intervals(spec, query, events, which, too_many):
            return [warning]
    return []


def _intervals(spec: Spec, query: Query, totals: ScoreSums, which: str, too_many: float) -> str | None:
    if (held := totals.mean("calibrated", over="placed")) is None:
        return None
    missed, due = 1 - held, 1 - query.level
    if abs(missed - due) <= _STANDARD_ERRORS * sqrt(due * query.level * totals["placed_squared"]) / totals["placed"]:
        return None
    rounding = ", once their rounding to whole counts is taken out" if spec.likelihood.discrete else ""
    finding = f"The {100 * query.level:g}% intervals hold {held:.1%} of {which}{rounding}"
    if missed > too_many * due:
        return f"{finding}: the model is too sure of itself. {_remedies(spec, query, totals, narrow=True)}"
    if missed < _TOO_FEW_MISSES * due:
        return f"{finding}: they are wider than they need be. {_remedies(spec, query, totals, narrow=False)}"
    return None


def _chances(spec: Spec, totals: ScoreSums, which: str) -> str | None:
    if "chances" not in totals:
        return None
    trials, expected, observed, variance = totals["chances"][:, totals["chances"][0] > 0]
    gaps = np.abs(observed - expected)
    errors = gaps / np.sqrt(variance + 1)  # Adding 1 keeps a few hits from looking decisive.
    wrong = (errors > _STANDARD_ERRORS) & (gaps > _WRONG_CHANCE * np.minimum(expected, trials - expected))
    if not wrong.any() or trials[wrong].sum() < _SHARE_OF_TRIALS * trials.sum():
        return None
    expected, observed = expected / trials, observed / trials
    worst = np.where(wrong, errors, 0).argmax()
    finding = f"Among {which}, what was given a chance of about {expected[worst]:.1%} happened {observed[worst]:.1%}"
    remedies = ["If keys are many and small, the prior matters."]
    if spec.parsed.terms is not None:
        remedies = spec.likelihood.remedies(spec.parsed_prior, too_sure=True, always_positive=False)
    return " ".join([f"{finding} of the time. If the rates drift, {_forget(spec)}.", *remedies])


def _remedies(spec: Spec, query: Query, totals: ScoreSums, narrow: bool) -> str:
    drift = f"If the process drifts, {_forget(spec)}."
    if spec.forgetting and not narrow:
        drift = "If the model forgets faster than the process drifts, try a longer --half-life."
    always_positive = bool(totals.get("sign") == totals["weight"])
    return " ".join([drift, *spec.likelihood.remedies(query.prior_for(spec), narrow, always_positive)])


def _forget(spec: Spec) -> str:
    return "try a shorter --half-life" if spec.forgetting else "give the model a --half-life"
