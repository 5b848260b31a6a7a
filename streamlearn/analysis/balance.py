"""Whether one key's units have had longer for their outcomes than another's, or have been skipped more often.

Either alone makes a key look better or worse. Where units are dealt to the keys at random, they differ in these only by
chance, so any difference beyond chance stands in the way of a verdict.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl

from streamlearn.analysis.contenders import spelt
from streamlearn.analysis.rules import Objection
from streamlearn.analysis.sample import Contest
from streamlearn.model.expressions import DIVIDES_BY_0
from streamlearn.model.inputs import MISSING, ModelInputs
from streamlearn.model.statistics import Statistics
from streamlearn.model.units.state import ModelState, Units
from streamlearn.numerics import Floats, Mask

_SAMPLED_UNITS = 2**15
_STANDARD_ERRORS = 4.0  # For two keys. More keys get more, as they have more chances to differ.
_LEAST_SHARE = 0.0025  # Of the mean of all keys
_LEAST_SKIPS = 8  # With fewer, a normal approximation does not hold.


def balance_objections(
    state: ModelState, statistics: Statistics, contest: Contest, window: tuple[int | None, int | None] = (None, None)
) -> list[Objection]:
    """Object to a verdict on each group of keys whose units are out of balance. The caller holds the state's lock."""
    spec, units = state.spec, statistics.units
    if not (isinstance(state, Units) and units and contest.varying):
        return []
    differ_in_age = units.cut_short > 0 or not spec.horizon
    reasons = (reason for reason, _ in statistics.skipped.most_common())
    faults = [reason for reason in reasons if not reason.endswith((MISSING, DIVIDES_BY_0))]  # Those are by design.
    if not (differ_in_age or faults):
        return []
    events, ages = state.ages(*window, _SAMPLED_UNITS)
    inputs, objections = ModelInputs(spec, events), []

    skipped = np.zeros(events.count, dtype=bool)
    for reason in inputs.faults.keys() & faults:
        skipped |= inputs.faults[reason]
    if skipped.sum() >= _LEAST_SKIPS:
        for key, group in _highest_keys(inputs, contest, inputs.usable | skipped, skipped.astype(np.float64)):
            cause = f"units of {key} are skipped more often than the others ({faults[0]})"
            objections.append(
                Objection(f"{cause}, so those that count are not alike; mend or retract the events", group)
            )

    remedy = "ask about an earlier --until, which leaves the newest units pending"
    if not spec.horizon:
        options = "--horizon" if spec.time else "--time and --horizon"
        remedy = f"create the model with {options}, as in --horizon 7d, to give all the same time"
    for key, group in _highest_keys(inputs, contest, inputs.usable, ages) if differ_in_age else ():
        cause = f"the units of {key} are older than the others, so they have had longer for their outcomes"
        objections.append(Objection(f"{cause}; {remedy}", group))
    return objections


def _highest_keys(
    inputs: ModelInputs, contest: Contest, rows: Mask, values: Floats
) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield the key with the highest mean value, and its group, for each group whose keys differ beyond chance."""
    columns = {name: f"key {place}" for place, name in enumerate([*contest.within, *contest.varying])}
    for name, value in contest.given:
        rows = rows & inputs.texts[name].eq_missing(value).to_numpy()
    units = pl.DataFrame({column: inputs.texts[name] for name, column in columns.items()} | {"value": values})
    groups = [columns[name] for name in contest.within]
    keys = _key_means(units.filter(rows).drop_nulls(), list(columns.values()), groups)
    highest = keys.unique(groups, keep="first", maintain_order=True) if groups else keys.head(1)
    for row in highest.iter_rows(named=True):
        named = {name: row[column] for name, column in columns.items()}
        yield spelt({name: named[name] for name in contest.varying}), {name: named[name] for name in contest.within}


def _key_means(units: pl.DataFrame, keys: list[str], groups: list[str]) -> pl.DataFrame:
    """Give the keys, highest first, of the groups in which some key's mean is too far from that of all."""
    value, n, gap, total = map(pl.col, ["value", "n", "gap", "total"])

    def over_group(expression: pl.Expr) -> pl.Expr:
        return expression.over(groups) if groups else expression

    variance = over_group((pl.col("squares") + n * gap**2).sum()) / total
    limit = _STANDARD_ERRORS**2 + 2 * (over_group(pl.len()) / 2).log()
    differs = (gap**2 > limit * variance * (1 / n - 1 / total)) & (gap.abs() > _LEAST_SHARE * pl.col("overall"))
    return (
        units.lazy()
        .group_by(keys)
        .agg(n=pl.len(), mean=value.mean(), squares=((value - value.mean()) ** 2).sum())
        .with_columns(total=over_group(n.sum()))
        .with_columns(overall=over_group((n * pl.col("mean")).sum()) / total)
        .with_columns(gap=pl.col("mean") - pl.col("overall"))
        .with_columns(differs=differs)
        .filter(over_group(pl.col("differs").any()))
        .sort("gap", *keys, descending=True)
        .collect()
    )
