"""Current posteriors, written where SQL can read them. docs/publish.md describes the columns."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from threading import Event
from typing import Any, Self

import numpy as np
import polars as pl
import xxhash

from streamlearn.errors import BackfilledError, NotFoundError, StoreError, StreamlearnError
from streamlearn.families.contract import SEPARATOR, Sums
from streamlearn.model import answers
from streamlearn.model.account import answering
from streamlearn.model.answers import Query
from streamlearn.model.spec import Spec
from streamlearn.model.units.state import ModelState
from streamlearn.service.results import Publication, Published
from streamlearn.service.state.context import Context
from streamlearn.store import catalog, published
from streamlearn.store.catalog import DefinitionChanged, StoredModel
from streamlearn.store.connection import Connection
from streamlearn.store.log import Revision
from streamlearn.tabular import columns_frame

_FIELDS: list[str] = ["terms", "mean", "sd", "interval"]
_SUMS_AT_ONCE = 2**14  # A key has no more rows than sums, so this bounds each transaction.
_KEY_BYTES = 2600  # An entry of a PostgreSQL index holds little more.
_KEY_START = 500  # Characters, of up to four bytes each

logger = logging.getLogger("streamlearn")


def publish(context: Context, names: Sequence[str], level: float | None, again: bool) -> Published:
    """Publish these models, or else all. Each is replaced by itself."""

    def find(connection: Connection) -> list[StoredModel]:
        named = [catalog.model_named(connection, name) for name in dict.fromkeys(names)]
        return named or catalog.find_models(connection)

    done, notes = [], []
    for model in context.store.reading(find):
        try:
            done.append(_publish_current(context, model, level, again))
        except (BackfilledError, NotFoundError) as error:
            if names:
                raise
            notes.append(f"Left out {model.name}: {error}")
    return Published(models=done, notes=notes if done or notes else ["There is no model to publish."])


def _publish_current(context: Context, model: StoredModel, level: float | None, again: bool) -> Publication:
    """Publish a model, or the definition that replaces it meanwhile."""
    while True:
        try:
            return _publish(context, model, level, again, Event())
        except NotFoundError:
            found = context.store.reading(partial(catalog.find_models, name=model.name))
            if found in ([], [model]):
                raise
            [model] = found


def keep_published(context: Context, seconds: float, stop: Event) -> None:
    """Publish every model now, and again so long after each round. One model's failure holds up no other."""
    told: dict[int, str] = {}  # A failure that lasts is logged once.
    while not stop.is_set():
        models: list[StoredModel] = []
        with suppress(StoreError):  # The daemon's upkeep reports a database that is away.
            models = context.store.reading(catalog.find_models)
        for model in (model for model in models if not stop.is_set()):
            try:
                _publish(context, model, None, False, stop)
                told.pop(model.id, None)
            except (NotFoundError, _Stopped):
                pass
            except Exception as error:
                if told.get(model.id) != str(error):
                    unforeseen, told[model.id] = not isinstance(error, StreamlearnError), str(error)
                    logger.warning("Publishing %s was put off: %s", model.name, error, exc_info=unforeseen)
        stop.wait(seconds)


class _Stopped(Exception):
    """The daemon is stopping."""


def _publish(context: Context, model: StoredModel, level: float | None, again: bool, stop: Event) -> Publication:
    store, find_live = context.store, partial(published.live, model=model)
    published.sweep(store, stop)  # What an interrupted publisher left
    shown, position = store.reading(lambda c: (find_live(c), catalog.stream(c, model.stream_id).position))
    query = Query(level=(shown.level if shown else Query.level) if level is None else level)
    written = False
    if again or not shown or (shown.position, shown.level) != (position, query.level):
        written = _replace(context, model, position, query, stop)
        published.sweep(store, stop)
        shown = store.reading(find_live)
    if shown is None:
        raise published.dropped(model)
    return Publication(model=model.name, position=shown.position, level=shown.level, rows=shown.rows, written=written)


def _replace(context: Context, model: StoredModel, position: int, query: Query, stop: Event) -> bool:
    store = context.store
    with context.learner(model, position) as learner:  # Queries may have it back before the slow part begins.
        posteriors, revision = Posteriors.of(learner.state, query), learner.revision

    def begin(connection: Connection) -> int | None:
        catalog.stream(connection, model.stream_id, lock=True)  # An erasure after this will remove the draft.
        if Revision.read(connection, model.stream_id).erasures != revision.erasures:
            raise DefinitionChanged
        return published.begin(connection, model, position, query.level)

    try:
        draft = store.writing(begin)
    except DefinitionChanged:
        return _replace(context, model, position, query, stop)
    if draft is None:
        return False
    finished = False
    try:
        if (rows := fill(context, model.name, draft, posteriors, stop)) is not None:
            finished = store.writing(partial(_finish, model, draft, position, rows))
        return finished
    finally:
        if not finished:
            with suppress(StoreError), store.write(patient=False) as connection:  # Or the next publication will
                published.abandon(connection, draft)


def fill(context: Context, name: str, draft: int, posteriors: "Posteriors", stop: Event | None = None) -> int | None:
    """Give a draft its rows and count them, or return None if it has been removed meanwhile."""
    count = 0
    for share, part in posteriors.parts():
        if stop and stop.is_set():
            raise _Stopped
        if not context.store.writing(partial(published.add, draft=draft, start=count, rows=part)):
            return None
        count += len(part)
        context.report(f"Publishing {name}", share)
    return count


def _finish(model: StoredModel, draft: int, position: int, rows: int, connection: Connection) -> bool:
    """Make a draft live, unless the model has got another prior. That is asked last, when its row is locked."""
    finished = published.finish(connection, model, draft, position, rows)
    if not any((now.id, now.spec) == (model.id, model.spec) for now in catalog.models_of(connection, model.stream_id)):
        raise published.dropped(model)
    return finished


@dataclass(frozen=True)
class Posteriors:
    spec: Spec
    keys: pl.Series
    sums: Sums
    prior: Any
    level: float

    @classmethod
    def of(cls, state: ModelState, query: Query) -> Self:
        statistics = answering(state)
        keys = answers.matching_keys(statistics, {})
        sums, prior = answers.sums_of(statistics, keys, query), answers.prior_of(statistics, query)
        return cls(statistics.spec, keys, sums, prior, query.level)

    def parts(self) -> Iterator[tuple[float, pl.DataFrame]]:
        """Yield the rows of some keys at a time, and the share of all keys that is then done."""
        step = max(_SUMS_AT_ONCE // max(self.sums.cells, 1), 1)
        for start in range(0, len(self.keys), step):
            yield min((start + step) / len(self.keys), 1), self._rows(slice(start, start + step))

    def _rows(self, part: slice) -> pl.DataFrame:
        """Build rows straight from the family's columns, as an entry for each key would take ten times as long."""
        family, sums = self.spec.likelihood, self.sums[part]
        with np.errstate(all="ignore"):
            answer = family.posteriors(sums, self.prior, self.level, False)
        found = answer.columns | ({} if answer.terms is None else {"terms": [answer.terms] * len(sums.counts)})
        columns = {name: found[name] for name in _FIELDS if name in found}
        keys = _key_columns(self.spec, self.keys[part])
        return columns_frame(family.posterior_type, {"n": sums.counts, **columns}, beside=keys)


def _key_columns(spec: Spec, keys: pl.Series) -> list[pl.Series]:
    r"""Return the whole key as one text, then its first fields by themselves.

    >>> spec = Spec.of("beta", "won", by=["shop", "arm"])
    >>> print(*(column[0] for column in _key_columns(spec, pl.Series(["a|b\0c"]))))
    a\|b|c a|b c
    """
    if not spec.by:
        return []
    fields = answers.key_columns(spec, keys).get_columns()[: published.KEY_COLUMNS]
    if len(spec.by) > 1:
        keys = keys.str.replace_many({"\\": "\\\\", "|": "\\|", SEPARATOR: "|"})
    if (keys.str.len_bytes() > _KEY_BYTES).any():
        keys = pl.Series([_shortened(key) if len(key.encode()) > _KEY_BYTES else key for key in keys])
    return [keys.alias("key"), *(field.alias(f"key{number}") for number, field in enumerate(fields, start=1))]


def _shortened(key: str) -> str:
    return f"{key[:_KEY_START]}…{xxhash.xxh3_128_hexdigest(key.encode())}"
