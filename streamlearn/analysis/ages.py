"""Whether the units of one key have had longer to gather their outcomes than those of another.

Without a horizon that alone makes a key look better. Where units are dealt to the keys at random, their ages differ
only by chance, so any difference beyond chance stands in the way of a verdict.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from streamlearn.analysis.contenders import spelt
from streamlearn.analysis.rules import Objection
from streamlearn.model import answers
from streamlearn.model.inputs import ModelInputs
from streamlearn.model.units.state import ModelState, Units

_SAMPLED_UNITS = 2**15
_STANDARD_ERRORS = 4.0  # For two keys. More keys get more, as they have more chances to differ.
_LEAST_SHARE = 0.005  # Of the mean age


def age_objections(
    state: ModelState,
    values: Mapping[str, Any],
    within: str | Sequence[str],
    window: tuple[int | None, int | None] = (None, None),
) -> list[Objection]:
    """Object to a verdict on each group of keys whose units differ in age. The caller holds the state's lock."""
    spec = state.spec
    if not isinstance(state, Units) or spec.horizon or not spec.by:
        return []
    events, ages = state.ages(*window, _SAMPLED_UNITS)
    inputs, parts = ModelInputs(spec, events), answers.key_parts(spec, values)
    groups = [name for name in spec.by if name in ([within] if isinstance(within, str) else within)]
    columns = {name: f"key {place}" for place, name in enumerate(spec.by)}
    units = pl.DataFrame({column: inputs.texts[name] for name, column in columns.items()} | {"age": ages})
    units = units.filter(inputs.usable, *(pl.col(columns[name]) == value for name, value in parts.items()))
    oldest = _oldest_keys(units, list(columns.values()), [columns[name] for name in groups])
    remedy = "--horizon" if spec.time else "--time and --horizon"
    return [
        Objection(
            f"the units of {spelt({name: row[columns[name]] for name in spec.by if name not in groups})} are older "
            f"than the others, so they have had longer for their outcomes; create the model with {remedy}, as in "
            "--horizon 7d, to give all the same time",
            {name: row[columns[name]] for name in groups},
        )
        for row in oldest.iter_rows(named=True)
    ]


def _oldest_keys(units: pl.DataFrame, keys: list[str], groups: list[str]) -> pl.DataFrame:
    """Give the oldest key of each group in which some key's mean age is too far from that of all."""
    age, n = pl.col("age"), pl.col("n")
    found = units.group_by(keys).agg(n=pl.len(), mean=age.mean(), squares=((age - age.mean()) ** 2).sum())

    def over_group(expression: pl.Expr) -> pl.Expr:
        return expression.over(groups) if groups else expression

    found = found.with_columns(total=over_group(n.sum()), keys=over_group(pl.len()))
    found = found.with_columns(overall=over_group((n * pl.col("mean")).sum()) / pl.col("total"))
    found = found.with_columns(gap=pl.col("mean") - pl.col("overall"))
    gap, total = pl.col("gap"), pl.col("total")
    variance = over_group((pl.col("squares") + n * gap**2).sum()) / total
    limit = _STANDARD_ERRORS**2 + 2 * (pl.col("keys") / 2).log()
    differs = (gap**2 > limit * variance * (1 / n - 1 / total)) & (gap.abs() > _LEAST_SHARE * pl.col("overall") / 2)
    found = found.with_columns(differs=differs).filter(over_group(pl.col("differs").any()))
    found = found.sort("gap", *keys, descending=True)
    return found.unique(groups, keep="first", maintain_order=True) if groups else found.head(1)
