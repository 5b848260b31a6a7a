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
from streamlearn.families.contract import SEPARATOR, Entry, Posterior, Prediction
from streamlearn.model import answers
from streamlearn.model.account import Account
from streamlearn.model.entries import entry_notes
from streamlearn.model.events import Events
from streamlearn.model.frames import from_records
from streamlearn.model.spec import Spec
from streamlearn.plots.words import long_labels, natural_order
from streamlearn.service.asking import decisions
from streamlearn.service.asking.experiment import (
    KEYS_COMPARED,
    MOST_ARMS,
    arms_of,
    is_comparable,
    levels_of,
    likely_control,
)
from streamlearn.service.asking.overview import inputs
from streamlearn.service.health import model_health
from streamlearn.service.requests import CompareRequest, QueryRequest
from streamlearn.service.results import reason_notes
from streamlearn.service.state.context import Context
from streamlearn.service.state.view import View, statistics_at
from streamlearn.tabular import Result

KEYS_LISTED = 10

Row = TypeVar("Row", bound=Entry)


class Choices(BaseModel, frozen=True, extra="forbid"):
    """These are the options that the reader has chosen on a model's page."""

    ask: QueryRequest = Field(default_factory=QueryRequest)
    key: dict[str, str] = {}  # Only the keys with these values are shown.
    search: str = Field("", max_length=4096)  # Only the keys that hold each of these words are listed.
    offset: int = Field(0, ge=0)
    minimize: bool = False
    against: dict[str, str] = {}
    point: dict[str, str] = {}  # Keys are compared, and predictions made, at these inputs.


class Table(BaseModel, Generic[Row], frozen=True, defer_build=True):
    """This is one table of a model's page. Without rows, the notes say why."""

    rows: list[SerializeAsAny[Row]]
    notes: list[str]


class Standings(Table[compare.Standing], frozen=True):
    """This is the comparison of a model's keys. If it has rows, it has a verdict and a control.

    `against` names the control by the fields in which the rows differ, and `labels` shortens their long values.
    """

    verdict: Verdict | None = None
    against: dict[str, str] = {}
    labels: dict[str, str] = {}


class Figures(Result, Account, frozen=True):
    """These are the figures of a model's page.

    Of the model's `keys`, so many are `matching`, and `posteriors` has a page of them from `offset` on. `focus`
    has the values to which the reader's choices and search narrow the comparison and the picture. The comparison
    is the page's main answer if the model `has_arms`: keys, or one C() term with few levels.
    """

    model: str
    position: int
    level: float
    minimize: bool
    n: int
    warning: str | None  # It is set if the model has lately stopped learning.
    focus: dict[str, str]
    levels: dict[str, list[str]]
    has_arms: bool
    keys: int
    matching: int
    offset: int
    page_size: int = KEYS_LISTED
    posteriors: Table[Posterior]
    comparison: Standings | None
    predictions: Table[Prediction]


def figures(context: Context, name: str, choices: Choices) -> Figures:
    warning = model_health(context, name).warning if choices.ask.at is None else None
    with statistics_at(context, name, choices.ask, {}) as view:
        statistics, spec = view.statistics, view.model.spec
        answers.check_names(choices.key, list(spec.by), "key field")
        counts = statistics.at(np.arange(len(statistics.keys)), view.query.now).counts
        every = pl.DataFrame({"key": statistics.keys.texts, "n": counts})
        parts = answers.key_parts(spec, choices.key)
        found = _searched(_having(every, spec, parts), choices.search)
        focus = parts | _shared_values(found, spec) if choices.search.strip() else parts
        offset = min(choices.offset, max(len(found) - 1, 0) // KEYS_LISTED * KEYS_LISTED)
        keys = _page(found, offset)
        posteriors = answers.posteriors_of(statistics, keys, view.query) if len(keys) else []
        skips = [] if spec.unit else reason_notes("Skipped", "event", statistics.skipped)  # Units have a note.
        return Figures(
            **view.heading(skips),
            level=view.query.level,
            minimize=choices.minimize,
            n=int(counts.sum()),
            warning=warning,
            focus=focus,
            levels=levels_of(statistics),
            has_arms=bool(spec.by or _few_levels(view)),
            keys=len(every),
            matching=len(found),
            offset=offset,
            posteriors=_table(lambda: posteriors),
            comparison=_comparison(context, view, every, focus, choices) if is_comparable(spec) else None,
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


def _shared_values(found: pl.DataFrame, spec: Spec) -> dict[str, str]:
    """Return the values that all the keys of a search share, or all its exact matches if it has any."""
    keys = found.filter("exact") if found["exact"].any() else found
    return {column.name: column[0] for column in answers.key_columns(spec, keys["key"]) if column.n_unique() == 1}


def _page(keys: pl.DataFrame, offset: int) -> pl.Series:
    """Return a page of keys: exact matches first, then by events.

    Keys that all fit on one page stay in order, however their events grow.
    """
    if len(keys) <= KEYS_LISTED:
        return pl.Series("key", sorted(keys["key"], key=natural_order), pl.String)
    ranked = keys.lazy().sort("exact", "n", "key", descending=[True, True, False])
    return ranked.head(offset + KEYS_LISTED).collect()["key"][offset:]


def _comparison(
    context: Context, view: View, every: pl.DataFrame, focus: dict[str, str], choices: Choices
) -> Standings:
    """Compare the keys in focus, best first.

    A whole key is compared with those that differ from it in the last field alone. A model without keys compares the
    levels of its control's field.
    """
    spec, parts = view.model.spec, dict(focus)
    try:
        if spec.by and not contenders.open_fields(spec, parts):
            del parts[spec.by[-1]]
        rivals = _rival_keys(view, every, parts, choices) if spec.by else _rival_levels(view, choices)
        against, notes = _control(spec, rivals, parts, choices)
        given = {name: value for name, value in choices.point.items() if name in spec.predictors}
        values = parts | {name: value for name, value in given.items() if name not in against}
        options = choices.ask.options()
        request = CompareRequest(inputs=[values], minimize=choices.minimize, against=dict(against) or None, **options)
        keys, (verdict,), remarks = decisions.comparison(context, view, request)
    except QueryError as error:
        return Standings(rows=[], notes=[str(error)])
    keys.sort(key=lambda row: (row.p_best is None, -(row.p_best or 0), row.expected_loss or 0))
    labels = long_labels(value for rival in rivals for value in rival.values())
    return Standings(rows=keys, notes=notes + remarks, verdict=verdict, against=against, labels=labels)


def _rival_keys(view: View, every: pl.DataFrame, parts: dict[str, str], choices: Choices) -> list[dict[str, str]]:
    """List the keys that agree with `parts`, each by its other fields."""
    spec = view.model.spec
    answers.check_names(choices.against, list(spec.by), "key field")
    keys, fields = _having(every, spec, parts)["key"], contenders.open_fields(spec, parts)
    if len(keys) > KEYS_COMPARED:
        command = f"run 'streamlearn compare {view.model.name}'"
        if choices.search.strip() and len(fields) > 1:
            raise QueryError(f"The search finds more than one {fields[0]}; for a verdict, choose one below.")
        remedy = f"search for one {fields[0]}, or choose one below" if len(fields) > 1 else command
        raise QueryError(f"{len(keys):,} keys are too many to compare here; for a verdict, {remedy}.")
    return answers.key_columns(spec, keys).select(fields).to_dicts()


def _rival_levels(view: View, choices: Choices) -> list[dict[str, str]]:
    """List the levels of the control's field. Without a control, list those of the only C() term, if they are few."""
    if choices.against:
        fields = {name: levels for name, levels in levels_of(view.statistics).items() if name in choices.against}
    else:
        fields = _few_levels(view)
    if not fields:
        raise QueryError("Choose a level as the control, to compare the other levels of its field with it.")
    name, levels = fields.popitem()
    if len(levels) > KEYS_COMPARED:
        command = f"run 'streamlearn compare {view.model.name}' with --against"
        raise QueryError(f"{len(levels):,} levels are too many to compare here; {command}.")
    return [{name: level} for level in levels]


def _few_levels(view: View) -> dict[str, list[str]]:
    """Give the levels of the only C() term of a model without keys, if they are as few as an experiment's arms."""
    return {name: levels for name, levels in arms_of(view.statistics).items() if len(levels) <= MOST_ARMS}


def _control(
    spec: Spec, rivals: list[dict[str, str]], parts: dict[str, str], choices: Choices
) -> tuple[dict[str, str], list[str]]:
    """Return the chosen control if it is among the rivals. Otherwise return the likeliest, and a note that says so."""
    spelt = choices.against | answers.key_parts(spec, choices.against)
    chosen = {name: value for name, value in spelt.items() if name not in parts}
    if chosen in rivals:
        return chosen, []
    if len(rivals) < 2:
        return {}, []
    control = likely_control(rivals)
    note = f"{contenders.spelt(chosen)} has no events here, so the control is {contenders.spelt(control)}."
    return control, [note] if chosen.keys() == control.keys() else []


def _predictions(view: View, keys: list[dict[str, str]], point: dict[str, str]) -> list[Prediction]:
    """Predict at the point, for each of the keys that agrees with it, or for a whole key that it names."""
    spec = view.model.spec
    answers.check_names(point, [field.name for field in inputs(spec)], "field")
    if missing := [name for name in spec.predictors if name not in point]:
        raise QueryError(f"To predict, give {', '.join(missing)} in the prediction form.")
    parts = answers.key_parts(spec, point)
    keys = [key for key in keys if parts.items() <= key.items()] if len(parts) < len(spec.by) else [parts]
    if not keys:
        unlisted = f"No key in the table of keys suits; give {' and '.join(spec.by)} in the prediction form."
        raise QueryError(" ".join(answers.why_no_key(view.statistics, parts)) or unlisted)
    points = from_records([point | key for key in keys], [*point | keys[0]])
    return answers.predict(view.statistics, Events.untyped(points), view.query).entries()
