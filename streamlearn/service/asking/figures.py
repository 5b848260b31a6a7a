"""The dashboard's tables of one model. They share one look at its statistics, so all stand at one position."""

import unicodedata
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import numpy as np
import polars as pl
from pydantic import BaseModel, Field, SerializeAsAny

from streamlearn.analysis import compare, contenders
from streamlearn.analysis.verdicts import Verdict
from streamlearn.errors import QueryError
from streamlearn.families.contract import SEPARATOR, Entry, Family, Posterior, Prediction
from streamlearn.model import answers
from streamlearn.model.account import Account
from streamlearn.model.events import Events
from streamlearn.model.frames import from_records
from streamlearn.model.spec import Spec
from streamlearn.service.asking import decisions
from streamlearn.service.asking.overview import inputs
from streamlearn.service.requests import CompareRequest, QueryRequest, Value
from streamlearn.service.results import Result, entry_notes
from streamlearn.service.state.context import Context
from streamlearn.service.state.view import View, statistics_at

KEYS_LISTED = 10
KEYS_COMPARED = 200

Row = TypeVar("Row", bound=Entry)


class Choices(BaseModel, frozen=True, extra="forbid"):
    """These are the options that the reader has chosen on a model's page."""

    ask: QueryRequest = Field(default_factory=QueryRequest)
    key: dict[str, str] = {}  # Only the keys with these values
    search: str = Field("", max_length=4096)  # List only the keys that hold each of these words
    offset: int = Field(0, ge=0)
    minimize: bool = False
    against: dict[str, str] = {}
    point: dict[str, str] = {}  # Where to compare and predict


class Table(BaseModel, Generic[Row], frozen=True, defer_build=True):
    """This is one table of a model's page. Without rows, the notes say why."""

    rows: list[SerializeAsAny[Row]]
    notes: list[str]


class Standings(Table[compare.Standing], frozen=True):
    """This is the comparison of a model's keys. If it has rows, it has a verdict."""

    verdict: Verdict | None = None


class Figures(Result, Account, frozen=True):
    """These are the figures of a model's page.

    Of the model's `keys`, so many are `matching`, and `posteriors` has a page of them from `offset` on.
    """

    model: str
    position: int
    n: int
    skipped: dict[str, int]
    levels: dict[str, list[str]]
    keys: int
    matching: int
    offset: int
    page_size: int = KEYS_LISTED
    posteriors: Table[Posterior]
    comparison: Standings | None
    predictions: Table[Prediction]


def figures(context: Context, name: str, choices: Choices) -> Figures:
    with statistics_at(context, name, choices.ask, {}) as view:
        statistics, spec = view.statistics, view.model.spec
        answers.check_names(choices.key, list(spec.by), "key field")
        counts = statistics.at(np.arange(len(statistics.keys)), view.query.now).counts
        every = pl.DataFrame({"key": statistics.keys.texts, "n": counts})
        found = _searched(_having(every, spec, answers.key_parts(spec, choices.key)), choices.search)
        offset = min(choices.offset, max(len(found) - 1, 0) // KEYS_LISTED * KEYS_LISTED)
        keys = _page(found, offset)
        posteriors = answers.posteriors_of(statistics, keys, view.query) if len(keys) else []
        factors = zip(spec.likelihood.blocks, statistics.levels.sorted(), strict=True)
        return Figures(
            **view.heading([]),
            n=int(counts.sum()),
            skipped=dict(statistics.skipped),
            levels={factor[0]: levels for factor, levels in factors if len(factor) == 1},
            keys=len(every),
            matching=len(found),
            offset=offset,
            posteriors=_table(lambda: posteriors),
            comparison=_comparison(context, view, every, choices) if _comparable(spec) else None,
            predictions=_table(lambda: _predictions(view, [entry.key for entry in posteriors], choices.point)),
        )


def _table(rows: Callable[[], Sequence[Row]]) -> Table[Row]:
    """Build one table. A question that has no answer costs the other tables nothing."""
    try:
        found = list(rows())
    except QueryError as error:
        return Table(rows=[], notes=[str(error)])
    return Table(rows=found, notes=entry_notes(found, "key"))


def _having(keys: pl.DataFrame, spec: Spec, parts: dict[str, str]) -> pl.DataFrame:
    """Return the keys that agree with some fields. A whole key is always there, even without events."""
    if (key := answers.whole_key(spec, parts)) is not None:
        return pl.DataFrame({"key": [key], "n": [0]})
    for name, value in parts.items():
        keys = keys.filter(answers.key_columns(spec, keys["key"])[name] == value)
    return keys


def _searched(keys: pl.DataFrame, search: str) -> pl.DataFrame:
    """Return the keys that hold every word, in any letter case. One is `exact` if a whole field of it is the search."""
    if not (wanted := pl.Series([unicodedata.normalize("NFC", search.strip())]).str.to_lowercase().item()):
        return keys.with_columns(exact=False)
    lower = pl.col("key").str.to_lowercase()
    for word in dict.fromkeys(wanted.split()):
        keys = keys.filter(lower.str.contains(word, literal=True))
    return keys.with_columns(exact=lower.str.split(SEPARATOR).list.contains(pl.lit(wanted)))


def _page(keys: pl.DataFrame, offset: int) -> pl.Series:
    """Return a page of keys: exact matches first, then by events.

    Keys that all fit on one page stay in order, however their events grow.
    """
    if len(keys) <= KEYS_LISTED:
        return keys["key"].sort()
    ranked = keys.lazy().sort("exact", "n", "key", descending=[True, True, False])
    return ranked.head(offset + KEYS_LISTED).collect()["key"][offset:]


def _comparable(spec: Spec) -> bool:
    has_beliefs = type(spec.likelihood).beliefs is not Family.beliefs and len(spec.parsed.outcomes) == 1
    return has_beliefs and bool(spec.by or spec.parsed.factors)


def _comparison(context: Context, view: View, every: pl.DataFrame, choices: Choices) -> Standings:
    """Compare the keys, best first."""
    try:
        keys, (verdict,), notes = decisions.comparison(context, view, _compare_request(view, every, choices))
    except QueryError as error:
        return Standings(rows=[], notes=[str(error)])
    keys.sort(key=lambda row: (row.p_best is None, -(row.p_best or 0), row.expected_loss or 0))
    return Standings(rows=keys, notes=notes, verdict=verdict)


def _compare_request(view: View, every: pl.DataFrame, choices: Choices) -> CompareRequest:
    """Say what to compare. A whole key is compared with those that differ from it in the last field alone.

    A model without keys compares the levels of its control's field.
    """
    spec = view.model.spec
    parts = answers.key_parts(spec, choices.key)
    if spec.by:
        answers.check_names(choices.against, list(spec.by), "key field")
        if not contenders.open_fields(spec, parts):
            del parts[spec.by[-1]]
    else:
        _check_levels(view, choices.against)
    if (count := len(_having(every, spec, parts))) > KEYS_COMPARED:
        narrow = "choose a value in the table of keys" if len(spec.by) - len(parts) > 1 else None
        raise QueryError(
            f"{count:,} keys are too many to compare here, where the limit is {KEYS_COMPARED}; "
            f"{f'{narrow}, or ' if narrow else ''}run 'streamlearn compare {view.model.name}'."
        )
    given = {name: value for name, value in choices.point.items() if name in spec.predictors}
    values = parts | {name: value for name, value in given.items() if name not in choices.against}
    against: dict[str, Value] = {name: value for name, value in choices.against.items() if name not in parts}
    return CompareRequest(inputs=[values], minimize=choices.minimize, against=against or None, **choices.ask.options())


def _check_levels(view: View, against: dict[str, str]) -> None:
    if not against:
        raise QueryError("Choose a level as the control, to compare the other levels of its field with it.")
    for factor, levels in zip(view.model.spec.likelihood.blocks, view.statistics.levels.sorted(), strict=True):
        if factor == tuple(against) and len(levels) > KEYS_COMPARED:
            raise QueryError(
                f"{len(levels):,} levels are too many to compare here, where the limit is {KEYS_COMPARED}; "
                f"run 'streamlearn compare {view.model.name}' with --against."
            )


def _predictions(view: View, keys: list[dict[str, str]], point: dict[str, str]) -> list[Prediction]:
    """Predict at the point, for each of the keys that agrees with it, or for a whole key that it names."""
    spec = view.model.spec
    answers.check_names(point, [field.name for field in inputs(spec)], "field")
    if missing := [name for name in spec.predictors if name not in point]:
        raise QueryError(f"To predict, give {', '.join(missing)} in the prediction form.")
    parts = answers.key_parts(spec, point)
    keys = [key for key in keys if parts.items() <= key.items()] if len(parts) < len(spec.by) else [parts]
    if not keys:
        raise QueryError(f"No key in the table of keys suits; give {' and '.join(spec.by)} in the prediction form.")
    points = from_records([point | key for key in keys], [*point | keys[0]])
    return answers.predict(view.statistics, Events.untyped(points), view.query).entries()
