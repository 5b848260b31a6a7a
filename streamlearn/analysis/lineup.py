"""What a comparison is between: a model's keys, or the levels of one of its `C()` terms within each key."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from streamlearn.analysis import contenders
from streamlearn.analysis.contenders import Named
from streamlearn.analysis.quadrature import Contests
from streamlearn.analysis.rivals import JointRivals, Rivals
from streamlearn.errors import QueryError
from streamlearn.families.linear import LinearFamily
from streamlearn.model import adjusted, answers
from streamlearn.model.answers import Query
from streamlearn.model.spec import Spec
from streamlearn.model.statistics import Statistics


@dataclass(frozen=True)
class Lineup:
    """The rivals of a comparison, with their names. A level is named as if its field were one more key field."""

    spec: Spec  # Its `by` lists the fields of `keys`. It serves only to name them.
    keys: pl.Series
    varying: list[str]  # The fields in which rivals differ
    within: list[str]  # The fields that tell the contests apart
    rivals: Rivals
    counted: bool = True  # Whether the rivals' counts are their own events


def line_up(
    statistics: Statistics, values: Mapping[str, Any], query: Query, against: Named | None, within: list[str]
) -> Lineup:
    """Estimate the keys that match `values`; or their levels, if `against` names a level."""
    answers.check_names(dict.fromkeys(within), list(statistics.spec.by), "key field")
    field = level_field(statistics.spec, against)
    if field is None:
        return _of_keys(statistics, values, query, within)
    return _of_levels(statistics, values, query, within, field)


def level_field(spec: Spec, against: Named | None) -> str | None:
    """Give the field of a `C()` term whose level `against` names, or None if keys are to be compared."""
    fields = [name for name in spec.parsed.factors if name not in spec.by]
    if not fields or (spec.by and not isinstance(against, Mapping)):
        return None
    if against is None:
        raise QueryError(
            f"The model has no keys; to compare the levels of C({fields[0]}), name a control with "
            f"--against {shlex.quote(f'{fields[0]}=VALUE')}."
        )
    names = list(against) if isinstance(against, Mapping) else fields
    answers.check_names(dict.fromkeys(names), [*spec.by, *fields], "key field or C() field")
    if spec.by and set(names) <= set(spec.by):
        return None
    if len(names) != 1:
        raise QueryError(f"--against must name either a key or one level, as in {fields[0]}=VALUE.")
    return names[0]


def _of_keys(statistics: Statistics, values: Mapping[str, Any], query: Query, within: list[str]) -> Lineup:
    spec = statistics.spec
    varying = [name for name in contenders.open_fields(spec, values) if name not in within]
    keys = contenders.matching(statistics, values)
    if len(keys) < 2 or not varying:
        raise QueryError(f"A comparison needs at least two keys, but {_too_few(spec, values, len(keys), varying)}.")
    keys, contests = _grouped(spec, keys, within)
    beliefs, counts, notes = adjusted.key_beliefs(statistics, keys, contests.sizes, values, query)
    return Lineup(spec, keys, varying, within, Rivals(beliefs, counts, contests, notes))


def _of_levels(
    statistics: Statistics, values: Mapping[str, Any], query: Query, within: list[str], field: str
) -> Lineup:
    spec, family = statistics.spec, statistics.spec.likelihood
    assert isinstance(family, LinearFamily)
    if field in values:
        raise QueryError(f"The levels of {field} are to be compared, so give it a value in --against alone.")
    answers.check_names(values, [*spec.predictors, *spec.by], "key field or input")
    found = adjusted.level_beliefs(statistics, contenders.matching(statistics, values), field, values, query)
    if all(len(each.centre) < 2 for each in found.predictors):
        having = _too_few(spec, values, len(found.predictors), [field])
        raise QueryError(f"A comparison needs at least two levels of {field}, but {having}.")
    named = spec.model_copy(update={"by": (*spec.by, field)})
    within = [name for name in spec.by if name in within or name not in values]
    rivals = JointRivals(family, found.predictors, found.counts, found.notes)
    return Lineup(named, found.keys, [field], within, rivals, found.counted)


def _too_few(spec: Spec, values: Mapping[str, Any], found: int, varying: list[str]) -> str:
    if not varying:
        return f"no key field is left for them to differ in; leave out {spec.by[-1]}"
    having = "only one has events" if found else "none has events"
    parts = answers.key_parts(spec, values)
    return f"{having} with {contenders.spelt(parts)}" if parts else having


def _grouped(spec: Spec, keys: pl.Series, within: list[str]) -> tuple[pl.Series, Contests]:
    if not within:
        return keys, Contests(np.array([len(keys)]))
    groups = answers.key_columns(spec, keys).select(pl.struct(within).rank("dense")).to_series().to_numpy()
    return keys.gather(np.argsort(groups, kind="stable")), Contests(np.bincount(groups)[1:])
