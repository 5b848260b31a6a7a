"""What a model with inputs expects where some are not given, and so stand at their means: its adjusted means."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from streamlearn.errors import QueryError
from streamlearn.families.averages import FeatureRows, Given, pooled_means, rows_at
from streamlearn.families.beliefs import Beliefs
from streamlearn.families.contract import SEPARATOR
from streamlearn.families.linear import JointStudent, LinearFamily
from streamlearn.families.terms import Variable
from streamlearn.model import answers
from streamlearn.model.answers import Query
from streamlearn.model.spec import Spec
from streamlearn.model.statistics import Statistics
from streamlearn.numerics import Ints
from streamlearn.readable import cell

_MEANS_NAMED = 6
_MAX_COUNT = 2.0**62


class LevelBeliefs(NamedTuple):
    """Some keys' levels of a field, and for each key the joint posterior of its linear predictor at those levels."""

    keys: pl.Series  # For each level its key, with the level as one more field
    counts: Ints
    counted: bool  # Whether `counts` are the levels' own events
    predictors: list[JointStudent]
    notes: list[str]


def _held_inputs(spec: Spec, values: Mapping[str, Any], compared: str | None = None) -> list[str]:
    """Give the inputs of a linear model that have no value, other than the one whose levels are `compared`."""
    if not isinstance(spec.likelihood, LinearFamily):
        return []
    held = []
    for name in dict.fromkeys([*spec.likelihood.predictors, *spec.parsed.factors]):
        fields = dict(spec.point_reads(name))
        missing = [field for field in fields if field not in values and field not in spec.by]
        if name in spec.by or name == compared or not missing:
            continue
        if len(missing) < len(fields):
            raise QueryError(
                f"{name} comes from {' and '.join(fields)}, so it can be held at its mean only if none of them has a "
                f"value; give {' and '.join(missing)} too."
            )
        held.append(name)
    return held


def key_beliefs(
    statistics: Statistics, keys: pl.Series, sizes: Ints, values: Mapping[str, Any], query: Query
) -> tuple[Beliefs, Ints, list[str]]:
    """Give what each key expects at `values`, how many events it has, and notes.

    The keys stand in consecutive groups of these sizes. An input that is not given is held at its mean over the group.
    """
    spec, family = statistics.spec, statistics.spec.likelihood
    held = _held_inputs(spec, values)
    if not held:
        return *answers.beliefs_at(statistics, keys, values, query), []
    assert isinstance(family, LinearFamily)
    given, sums = _given(spec, keys, values, held), answers.sums_of(statistics, keys, query)
    with np.errstate(all="ignore"):
        means = pooled_means(family.feature_totals(sums), sizes)
        rows = rows_at(means, given, spec.max_columns)
        predictors = family.linear_predictors(sums, rows, answers.prior_of(statistics, query))
    note = _held_note(held, means if len(sizes) == 1 else None, "over the keys compared")
    return family.beliefs_from(predictors.marginals()), sums.counts, [note]


def level_beliefs(
    statistics: Statistics, keys: pl.Series, field: str, values: Mapping[str, Any], query: Query
) -> LevelBeliefs:
    """Give what each key expects at each of its levels of `field`. An input that is not given is held at its mean."""
    spec, family = statistics.spec, statistics.spec.likelihood
    assert isinstance(family, LinearFamily)
    held = _held_inputs(spec, values, compared=field)
    given, all_sums = _given(spec, keys, values, [*held, field]), answers.sums_of(statistics, keys, query)
    prior, means = answers.prior_of(statistics, query), None
    counts: dict[str, int] = {}
    predictors = []
    for place, key in enumerate(keys):
        sums = all_sums[place : place + 1]
        totals = family.feature_totals(sums)
        levels = _level_counts(totals, field, int(sums.counts[0]))
        if not levels:
            continue
        counts |= {key + SEPARATOR + level if spec.by else level: count for level, count in levels.items()}
        with np.errstate(all="ignore"):
            means = pooled_means(totals, np.ones(1, np.int64))
            rows = rows_at(means, given.at_levels(place, field, list(levels)), spec.max_columns)
            predictors.append(family.linear_predictors(sums, rows, prior).of_key(0))
        if len(levels) > 1 and (rows.values == rows.values[..., :1]).all():
            raise QueryError(f"At these inputs the formula makes all levels of {field} equal; add the term C({field}).")

    notes = [_held_note(held, means if len(keys) == 1 else None, "over the levels compared")] if held else []
    has_indicators = any(field in factor and 0 in block for factor, block in family.blocks.items())
    if not has_indicators:
        notes.append(f"Without the term C({field}) itself, n counts the events of all levels.")
    elif spec.weight or spec.forgetting:
        notes.append("A level's n is the total weight of its events.")
    counted = has_indicators and not spec.weight
    return LevelBeliefs(pl.Series(list(counts)), np.array(list(counts.values()), np.int64), counted, predictors, notes)


def _level_counts(totals: FeatureRows, field: str, count: int) -> dict[str, int]:
    """Give the sorted levels of one key of `count` events, each with its weight if the sums hold that."""
    weights = totals.level_weights(field)
    if weights is not None:
        return {level: round(min(weight, _MAX_COUNT)) for level, weight in sorted(weights.items()) if weight > 0}
    factor, names = next(pair for pair in zip(totals.layout.blocks, totals.levels, strict=True) if field in pair[0])
    return dict.fromkeys(sorted(name.split(SEPARATOR)[factor.index(field)] for name in names if count), count)


def _given(spec: Spec, keys: pl.Series, values: Mapping[str, Any], left_open: list[str]) -> Given:
    """Read the inputs that `values` and the keys give, as one row for each key."""
    inputs = answers.inputs_at(spec, keys, values, left_open)
    numbers = {name: inputs.numbers[name] for name in spec.likelihood.predictors if name not in left_open}
    texts = {name: inputs.texts[name].to_numpy() for name in spec.parsed.factors if name not in left_open}
    return Given(
        (len(keys), 1),
        {name: column.reshape(-1, 1) for name, column in numbers.items()},
        {name: column.reshape(-1, 1) for name, column in texts.items()},
    )


def _held_note(held: list[str], means: FeatureRows | None, over: str) -> str:
    """Name the inputs that are held. If all keys share their `means`, give those of the plain numbers too."""
    named = []
    for name in held[:_MEANS_NAMED]:
        mean = np.nan if means is None else means.value_of(Variable(name))
        named.append(name if np.isnan(mean) else f"{name} ({cell(mean)})")
    more = f" and {len(held) - len(named):,} more" if len(held) > len(named) else ""
    return f"Inputs that were not given are held at their means {over}: {', '.join(named)}{more}."
