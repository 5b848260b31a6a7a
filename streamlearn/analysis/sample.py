"""A sample of a model's events, in the form that the checks for dependence take, and what those find in it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from streamlearn.analysis.contenders import Named
from streamlearn.analysis.dependence import (
    LEAST_EFFECT,
    Sample,
    effect_of_field,
    effect_of_spread,
    keeps_to_one_key,
    numbered,
    repeats_within_keys,
)
from streamlearn.analysis.lineup import level_field
from streamlearn.model import answers
from streamlearn.model.answers import Query
from streamlearn.model.decision_events import ELIGIBLE, TOP
from streamlearn.model.derived import Derived
from streamlearn.model.events import Events
from streamlearn.model.inputs import ModelInputs
from streamlearn.model.keys import canonical_column
from streamlearn.model.leaves import leaves
from streamlearn.model.names import folded
from streamlearn.model.spec import PROPENSITY, Spec
from streamlearn.model.statistics import Statistics
from streamlearn.model.units.table import UnitRows
from streamlearn.model.values import EXACT_INTEGERS, written
from streamlearn.numerics import Floats, Ints

BLOCK = 2**12  # A log is sampled in blocks of so many neighbouring positions.
MAX_UNITS = 2**15

_FIELD, _DATE = "field ", "date "  # The names of a table's columns of codes start with one of these.
_MAX_LEAVES, _MAX_FIELDS = 500, 50  # So many fields are looked at, and so many of those are checked.
_LARGEST_MEASURE = 1e6  # A larger number with a point may be an id, as Google Analytics writes them.
_DATE_TEXT = "^[0-9]{4}-[0-9]{2}-[0-9]{2}"
_ID_NAME = re.compile(r"(?i:(\b|_|u)id)$|Id$|ID$")
_NEARLY_AS_LARGE = 0.7


class Contest(NamedTuple):
    """This says what is compared: the events with the `given` key fields, by `varying`, for each value of `within`."""

    given: tuple[tuple[str, str], ...]
    varying: tuple[str, ...]
    within: tuple[str, ...]

    @classmethod
    def of(cls, spec: Spec, values: Mapping[str, Any], against: Named | None, within: str | Sequence[str]) -> Self:
        """Read the arguments of `compare`. Where `against` names a level, levels are compared within each key."""
        given = answers.key_parts(spec, values)
        open_fields = [name for name in spec.by if name not in given]
        if level := level_field(spec, against):
            return cls(tuple(given.items()), (level,), tuple(open_fields))
        within = [within] if isinstance(within, str) else within
        varying = tuple(name for name in open_fields if name not in within)
        return cls(tuple(given.items()), varying, tuple(name for name in open_fields if name in within))


class Finding(NamedTuple):
    """The variance of a comparison is `effect` times too small. `field` is to blame, or else the rows' own spread.

    A field that `spans_keys` has values with several keys, and so cannot be the unit.
    """

    effect: float
    field: str | None
    has_negatives: bool
    spans_keys: bool = False

    def diluted(self, share: float) -> "Finding | None":
        """Give what a finding in this share of the events comes to for all of them, if that still matters."""
        effect = 1 + (self.effect - 1) * share
        return self._replace(effect=effect) if effect > LEAST_EFFECT else None


def needs_check(spec: Spec) -> bool:
    """Tell whether a model has the one numeric outcome that the checks take."""
    return len(spec.parsed.outcomes) == 1 and spec.parsed.outcome in spec.numbers


def table_of(spec: Spec, events: Events, positions: Ints, arrivals: Ints | None = None) -> pl.DataFrame:
    """Give the usable events' places and inputs, and a code for their value of each field that might name a unit."""
    inputs = ModelInputs(spec, events, arrivals=arrivals)
    table = inputs_table(inputs, positions).filter(inputs.usable)
    if spec.unit or table.is_empty():
        return table
    return joined([table.hstack(field_codes(spec, events.filter(inputs.usable)))])


def inputs_table(inputs: ModelInputs, positions: Ints) -> pl.DataFrame:
    """Give every row's position, block and inputs."""
    columns = [pl.Series("position", positions), pl.Series("block", (positions - 1) // BLOCK)]
    return pl.DataFrame(columns + [column.alias(column_name(*read)) for read, column in inputs.columns.items()])


def field_codes(spec: Spec, events: Events) -> list[pl.Series]:
    """Give the codes of each field that might name a unit. What a logged decision says of its own choice does not."""
    own = [*spec.by, *spec.likelihood.fields, *(spec.let or ()), spec.unit or "", ELIGIBLE, PROPENSITY, TOP]
    passed_over = set(map(folded, own))
    fields = [_codes(column) for name, column in leaves(events, _MAX_LEAVES).items() if name not in passed_over]
    return [codes for codes in fields if codes.count()]


def fields_of(table: pl.DataFrame, with_dates: bool) -> list[pl.Series]:
    """Give a table's columns of codes."""
    return [column for column in table if column.name.startswith((_FIELD, _DATE) if with_dates else _FIELD)]


def field_name(column: str) -> str:
    """Give the field whose codes are in the column of this name."""
    return column.partition(" ")[2]


def is_named_like_id(name: str) -> bool:
    return bool(_ID_NAME.search(name))


def column_name(name: str, kind: str) -> str:
    """Give the name of an input's column."""
    return f"{kind}:{name}"


def _codes(column: pl.Series) -> pl.Series:
    """Give a whole number as itself and a text as its hash. A fraction measures something, and gets no code."""
    name, column = column.name, column.alias("")
    if column.dtype.is_nested() or column.dtype == pl.Boolean:
        return pl.Series(dtype=pl.Int64)
    if column.dtype.is_numeric():
        texts, numbers = None, column.cast(pl.Float64).to_numpy()
    else:
        texts = written(column).str.strip_chars()
        numbers = texts.cast(pl.Float64, strict=False).to_numpy()
    with np.errstate(invalid="ignore"):
        is_whole = (np.abs(numbers) < EXACT_INTEGERS) & (numbers == np.floor(numbers))
    codes = np.where(is_whole, numbers, 0).astype(np.int64)
    is_text = ~is_whole & ~(np.abs(numbers) < _LARGEST_MEASURE) & column.is_not_null().to_numpy()
    has_code, prefix = is_whole.copy(), _FIELD
    if is_text.any():
        words = canonical_column(written(column.filter(is_text)) if texts is None else texts.filter(is_text))
        codes[is_text] = words.hash().to_numpy().view(np.int64)
        has_code[is_text] = (words.str.len_bytes() > 0).fill_null(False).to_numpy()
        prefix = _DATE if words.head(1).str.contains(_DATE_TEXT).any() else _FIELD
    return pl.Series(prefix + name, codes).set(pl.Series(~has_code), None)


def joined(tables: list[pl.DataFrame]) -> pl.DataFrame:
    """Join tables. Of too many fields, keep those that are named like ids, and then those with the most values."""
    fields = {name for table in tables for name in table.columns if name.startswith((_FIELD, _DATE))}
    if len(fields) > _MAX_FIELDS:
        values = {name: sum(table[name].n_unique() for table in tables if name in table) for name in fields}
        ranked = sorted(fields, key=lambda name: (not is_named_like_id(name), -values[name], name))
        tables = [table.drop(ranked[_MAX_FIELDS:], strict=False) for table in tables]
    return pl.concat(tables, how="diagonal", rechunk=True) if tables else pl.DataFrame()


def check(
    spec: Spec,
    table: pl.DataFrame,
    contest: Contest,
    fit: Statistics | None = None,
    share: float = 1.0,
    with_dates: bool = True,
) -> Finding | None:
    """Check a table that holds a `share` of the events. Without the model's `fit`, a regression is fitted to the table.

    In a log that is sorted by key, a part may hold each date under one key alone, so dates are left out of parts.
    """
    whole, table = table, _given(table, contest)
    if table.is_empty():
        return None
    with np.errstate(all="ignore"):
        table, sample = _sample(spec, table, contest, fit, share)
        if table.is_empty() or not sample.variance > 0:
            return None
        has_negatives = bool((sample.outcomes < 0).any())
        effects = {column.name: effect_of_field(sample, column) for column in fields_of(table, with_dates)}
        variances = spec.likelihood.fixed_variance(sample.rates + sample.fitted / sample.sizes)
        spread = 1.0 if variances is None else effect_of_spread(sample, variances)
    if not (largest := _largest(effects)):
        return Finding(spread, None, has_negatives) if spread > 1 else None
    keys = key_numbers(whole, tuple(dict.fromkeys(spec.by + contest.varying)))  # A unit has one of all the keys.
    units = [name for name in largest if keeps_to_one_key(keys, whole[name])]
    blamed = (units or largest)[0]
    return Finding(effects[blamed] * spread, field_name(blamed), has_negatives, spans_keys=not units)


def check_spread(statistics: Statistics, units: Iterable[UnitRows], contest: Contest) -> Finding | None:
    """Check whether units vary more than their family allows, if it sets a limit."""
    if statistics.spec.likelihood.fixed_variance(np.zeros(0)) is None:
        return None
    tables = [table_of(statistics.spec, rows.events, rows.positions) for rows in units]
    return check(statistics.spec, joined(tables), contest, statistics)


def coarser_fields(
    spec: Spec, starts: UnitRows, codes: pl.DataFrame, contest: Contest, with_dates: bool
) -> pl.DataFrame:
    """Give those `codes` of some units' start events, by position, that several units of one key tend to share."""
    inputs = ModelInputs(spec, starts.events)
    table = inputs_table(inputs, starts.positions).filter(~inputs.ignored).drop_nulls(key_columns(spec.texts))
    whole = table.join(codes, on="position", maintain_order="left")
    table = _given(whole, contest)
    if table.is_empty():
        return pl.DataFrame()
    keys, contests = key_numbers(table, contest.within + contest.varying), key_numbers(table, contest.within)
    zeros, ones = np.zeros(len(table)), np.ones(len(table))
    sample = Sample(keys, contests, table["block"].to_numpy(), zeros, ones, ones, zeros, 1.0)
    with np.errstate(all="ignore"):
        found = [column.name for column in fields_of(table, with_dates) if repeats_within_keys(sample, column)]
    return pl.DataFrame([whole[name] for name in ["position", *found]] if found else [])


def check_coarser_fields(
    statistics: Statistics, units: Iterable[UnitRows], codes: pl.DataFrame, contest: Contest, share: float
) -> Finding | None:
    """Check the `share` of the units whose start events have `codes`."""
    tables = [table_of(statistics.spec, rows.events, rows.positions) for rows in units]
    sampled = [table.join(codes, on="position", maintain_order="left") for table in tables]
    return check(statistics.spec, joined(sampled), contest, statistics, share)


def _given(table: pl.DataFrame, contest: Contest) -> pl.DataFrame:
    for name, value in contest.given if len(table) else ():
        table = table.filter(table[column_name(name, "text")] == value)
    return table


def _largest(effects: dict[str, float]) -> list[str]:
    """List the fields with nearly the largest effect. Those that are named like ids come first, and dates last."""
    largest = max(effects.values(), default=1.0)
    near = [name for name, effect in effects.items() if effect > 1 + _NEARLY_AS_LARGE * (largest - 1)]

    def rank(name: str) -> tuple[bool, bool, float, str]:
        return name.startswith(_DATE), not is_named_like_id(name), -round(effects[name], 6), name

    return sorted(near, key=rank)


def _sample(
    spec: Spec, table: pl.DataFrame, contest: Contest, fit: Statistics | None, share: float
) -> tuple[pl.DataFrame, Sample]:
    """Give the rows that count for something, as a table and as a sample."""

    def numbers(name: str | None) -> Floats:
        return table[column_name(name, spec.numbers[name])].to_numpy() if name else np.ones(len(table))

    outcomes = np.log(numbers(spec.parsed.outcome)) if spec.parsed.logged else numbers(spec.parsed.outcome)
    sizes, weights = numbers(spec.trials or spec.exposure), numbers(spec.weight)
    fitted = sizes * _expected(spec, table, fit) if spec.parsed.terms else np.zeros(len(table))
    counts = (sizes > 0) & (weights > 0) & np.isfinite(fitted)
    table = table if counts.all() else table.filter(counts)
    keys, contests = key_numbers(table, contest.within + contest.varying), key_numbers(table, contest.within)
    outcomes, sizes, weights, fitted = (column[counts] for column in (outcomes, sizes, weights, fitted))
    return table, Sample(keys, contests, table["block"].to_numpy(), outcomes, sizes, weights, fitted, share)


def _expected(spec: Spec, table: pl.DataFrame, fit: Statistics | None) -> Floats:
    """Give what a regression expects of each row for a size of 1, or NaN."""
    events = Derived.of(len(table), {read: table[column_name(*read)] for read in spec.inputs})
    if fit is None:
        fit = Statistics(spec)
        fit.fold(events)
    inputs, expected = ModelInputs(spec, events), np.full(len(table), np.nan)
    expected[inputs.usable] = spec.likelihood.beliefs(*answers.prepare(fit, inputs, Query())).mean()
    return expected


def key_columns(names: Iterable[str]) -> list[str]:
    return [column_name(name, "text") for name in names]


def key_numbers(table: pl.DataFrame, names: tuple[str, ...]) -> Ints:
    """Number the distinct values of some fields from 0."""
    if not names:
        return np.zeros(len(table), np.int64)
    hashes = table.select(key_columns(names)).hash_rows().to_numpy()
    return numbered(hashes.view(np.int64))[0]
