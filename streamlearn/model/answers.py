"""Questions put to statistics: pick the keys, ask the family, and shape what it says."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from math import isfinite
from typing import Any, TypeVar

import numpy as np
import polars as pl

from streamlearn.errors import QueryError, suggestion
from streamlearn.families.contract import Answer, Entry, Inputs, Posterior, Prediction, Sums
from streamlearn.model.events import Events
from streamlearn.model.frames import from_records, side_by_side
from streamlearn.model.reading import KEY_SEPARATOR, MISSING, Reading
from streamlearn.model.spec import Spec
from streamlearn.model.statistics import Statistics
from streamlearn.model.values import PROBLEMS, as_text
from streamlearn.numerics import Ints

Kind = TypeVar("Kind", bound=Entry)

_GIVEN_OUTCOME = ("log_density", "cdf")


@dataclass(frozen=True)
class Query:
    """`prior` replaces the model's own; `level` is the probability that intervals hold."""

    prior: str | None = None
    level: float = 0.95

    def __post_init__(self) -> None:
        if not 0 < self.level < 1:
            raise QueryError(f"The level must lie between 0 and 1, such as 0.95, not {self.level!r}.")

    def prior_for(self, spec: Spec) -> Any:
        return spec.likelihood.parse_prior(spec.prior if self.prior is None else self.prior)


def key_parts(spec: Spec, values: Mapping[str, Any]) -> dict[str, str]:
    """Those of `values` that are part of the key, spelt as keys are."""
    parts = {}
    for name in filter(values.__contains__, spec.by):
        try:
            text = as_text(values[name])
        except ValueError:
            raise QueryError(f"{name} {PROBLEMS['text']}.") from None
        if text is None:
            raise QueryError(f"{name}{MISSING}: give a value, or leave the field out for all keys.")
        parts[name] = text
    return parts


def whole_key(spec: Spec, parts: Mapping[str, str]) -> str | None:
    """The one key that `parts` names, or None if they leave a field open."""
    return KEY_SEPARATOR.join(parts[name] for name in spec.by) if len(parts) == len(spec.by) else None


def check_names(given: Mapping[str, Any], known: list[str], role: str) -> None:
    for name in given:
        if name not in known:
            listed = f"its {role}s are {', '.join(known)}" if known else "it has none"
            raise QueryError(f"{name!r} is not a {role} of the model{suggestion(str(name), known) or '; ' + listed}.")


def matching_keys(statistics: Statistics, parts: Mapping[str, str]) -> pl.Series:
    """The keys that agree with `parts`, sorted. A whole key is always there, even without events."""
    spec, keys = statistics.spec, statistics.keys.texts
    if (key := whole_key(spec, parts)) is not None:
        return pl.Series([key])
    columns = key_columns(spec, keys)
    return (
        keys.filter(columns.select(pl.all_horizontal(pl.col(n) == v for n, v in parts.items())).to_series())
        if parts
        else keys
    ).sort()


def key_columns(spec: Spec, keys: pl.Series) -> pl.DataFrame:
    if len(spec.by) < 2:
        return side_by_side([keys.alias(name) for name in spec.by], len(keys))
    return keys.str.split_exact(KEY_SEPARATOR, len(spec.by) - 1).struct.rename_fields(spec.by).struct.unnest()


def posteriors(
    statistics: Statistics, key: Mapping[str, Any], query: Query, matrix: bool = False, top: int | None = None
) -> list[Posterior]:
    """The posterior of each matching key, in key order; or of the `top` keys with the most events, in that order."""
    spec, family = statistics.spec, statistics.spec.likelihood
    check_names(key, list(spec.by), "key field")
    if matrix and not family.orders:
        raise QueryError(f"A {spec.family} model has no matrix to show.")
    if top is not None and top < 1:
        raise QueryError(f"--top must be at least 1, not {top}.")
    keys = matching_keys(statistics, key_parts(spec, key))
    sums = _sums(statistics, keys)
    if top is not None:
        order = np.argsort(-sums.counts, kind="stable")[:top]
        keys, sums = keys.gather(order), sums[order]
    with np.errstate(all="ignore"):
        answer = family.posteriors(sums, query.prior_for(spec), query.level, matrix)
    return entries(family.posterior_type, spec, keys, sums.counts, answer)


@dataclass(frozen=True)
class Predicted:
    """Predictions by column, one for each input and in its order; all unknown for an input that is of no use."""

    spec: Spec
    keys: pl.Series
    counts: Ints
    answer: Answer
    faults: dict[str, int]  # How many inputs were of no use, by reason
    scored: bool  # Whether any had its outcome

    def entries(self) -> list[Prediction]:
        columns = {
            name: values for name, values in self.answer.columns.items() if self.scored or name not in _GIVEN_OUTCOME
        }
        answer = Answer(columns, self.answer.notes)
        return entries(self.spec.likelihood.prediction_type, self.spec, self.keys, self.counts, answer)


def predict(statistics: Statistics, points: Events, query: Query, malformed: Collection[int] = ()) -> Predicted:
    spec, family = statistics.spec, statistics.spec.likelihood
    reading = Reading(spec, points, spec.numbers.keys() - family.predictors, malformed)
    answer, counts = Answer({}), np.zeros(points.count, np.int64)
    keys = reading.usable_texts(reading.keys())
    distinct = keys.unique() if len(keys) else pl.Series([""])
    sums = _sums(statistics, distinct)
    rows = _places(keys, distinct)
    levels = [
        _places(values, pl.Series(names, dtype=pl.String))
        for values, names in zip(reading.factors(), sums.levels, strict=True)
    ]
    inputs = Inputs(rows, reading.usable_numbers(), np.array(levels, np.int64).reshape(len(levels), len(rows)))
    with np.errstate(all="ignore"):
        found = family.predict(sums, inputs, query.prior_for(spec), query.level)

    counts[reading.usable] = sums.counts[rows]
    for name, values in found.columns.items():
        answer.columns[name] = np.full((points.count, *values.shape[1:]), np.nan)
        answer.columns[name][reading.usable] = values
    for note, mask in found.notes.items():
        answer.notes[note] = np.zeros_like(reading.usable)
        answer.notes[note][reading.usable] = mask
    answer.notes |= {f"There is no prediction, because {reason}.": mask for reason, mask in reading.faults.items()}
    scored = not np.isnan(reading.numbers[spec.parsed.outcome]).all()
    return Predicted(spec, reading.keys(), counts, answer, reading.skipped(), scored)


def predict_at(statistics: Statistics, point: Mapping[str, Any], query: Query) -> Predicted:
    """Predictions at one point, for each key that it matches. Unlike among many points, a fault here is an error."""
    spec = statistics.spec
    keys = key_columns(spec, matching_keys(statistics, key_parts(spec, point)))
    values = from_records([{name: value for name, value in point.items() if name not in spec.by}], point)
    columns = [column.new_from_index(0, len(keys)) for column in values]
    predicted = predict(statistics, Events.untyped(side_by_side([*keys, *columns], len(keys))), query)
    for reason in predicted.faults:
        raise QueryError(f"There is no prediction, because {reason}.")
    return predicted


def _places(texts: pl.Series, among: pl.Series) -> Ints:
    """Where each text stands among distinct others, or −1."""
    if len(among) < 2 or not len(texts):
        return np.where(texts == among[0], 0, -1) if len(among) else np.full(len(texts), -1)
    return texts.replace_strict(among, np.arange(len(among)), default=-1, return_dtype=pl.Int64).to_numpy(writable=True)


def _sums(statistics: Statistics, keys: pl.Series) -> Sums:
    found = _places(statistics.keys.texts, keys)
    rows = np.full(len(keys), -1)
    rows[found[found >= 0]] = np.flatnonzero(found >= 0)
    return statistics.read(rows)


def entries(kind: type[Kind], spec: Spec, keys: pl.Series, counts: Ints, answer: Answer) -> list[Kind]:
    notes: list[list[str]] = [[] for _ in counts]
    for note, mask in answer.notes.items():
        for row in np.flatnonzero(mask):
            notes[row].append(note)
    columns = {
        "key": [
            {} if key is None else dict(zip(spec.by, key.split(KEY_SEPARATOR), strict=False)) for key in keys.to_list()
        ],
        "n": counts.tolist(),
        "notes": notes,
    } | {name: _plain(values) for name, values in answer.columns.items()}
    return [kind.model_validate(dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True)]


def _plain(value: Any) -> Any:
    """Python's own types, with None for what is not finite."""
    if isinstance(value, np.ndarray):
        return value.tolist() if np.isfinite(value).all() else np.where(np.isfinite(value), value, None).tolist()  # type: ignore[call-overload]
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not isfinite(value) else value
