"""Creating and dropping models and streams."""

import re
import shlex
import tomllib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from streamlearn.database_files import refuse_database_file
from streamlearn.errors import BackfilledError, ConflictError, LimitError, SpecError, StoreError, suggestion
from streamlearn.model.account import ONLY_LOGGED, remarks
from streamlearn.model.events import Events
from streamlearn.model.formula_advice import advice_on_texts, has_dot, with_all_fields
from streamlearn.model.leaves import leaves
from streamlearn.model.numerals import two_currencies
from streamlearn.model.roles import check_spelling, check_texts_sought, currencies_in, unit_doubt
from streamlearn.model.spec import Spec
from streamlearn.service.results import Created, Dropped, reason_notes
from streamlearn.service.state import backfilled
from streamlearn.service.state.context import Context
from streamlearn.service.state.learner import Learner
from streamlearn.sources.chunks import read_errors
from streamlearn.sources.records import Types
from streamlearn.store import backfills, catalog, published
from streamlearn.store.catalog import StoredModel, Stream
from streamlearn.store.connection import Connection
from streamlearn.store.log import Log
from streamlearn.store.segments import Outline

_NAME = re.compile(r"\w[\w.-]{0,99}")
_HINTING_EVENTS = 1000


class Definition(NamedTuple):
    name: str
    stream: str
    spec: Spec
    id_field: str | None

    @classmethod
    def of(
        cls, name: str, family: str, formula: str, stream: str | None = None, id: str | None = None, **options: Any
    ) -> "Definition":
        for word in (name, name if stream is None else stream):
            if not isinstance(word, str) or not _NAME.fullmatch(word):
                raise SpecError(
                    f"{word!r} cannot be a name: use up to 100 letters, digits and '_', with '-' or '.' inside."
                )
        if id is not None and not (isinstance(id, str) and id.strip() and id.isprintable()):
            raise SpecError(f"{id!r} cannot be the name of an id field.")
        return cls(name, stream or name, Spec.of(family, formula, **options), id)


def read_definitions(path: Path) -> list[Definition]:
    """Read a TOML file with a table [models.NAME] for each model."""
    refuse_database_file(path)
    with read_errors(str(path)):
        data = path.read_bytes()
    try:
        document = tomllib.loads(data.decode("utf-8-sig"))
    except ValueError as error:
        raise SpecError(f"{path} is not valid TOML: {error}.") from None
    tables = document.get("models")
    if document.keys() != {"models"} or not isinstance(tables, Mapping) or not tables:
        raise SpecError(f"{path} must hold a table [models.NAME] for each model, and nothing else.")
    definitions = []
    for name, table in tables.items():
        if (
            not isinstance(table, Mapping)
            or not {"family", "formula"} <= table.keys()
            or table.keys() & {"name", "cls"}
        ):
            raise SpecError(
                f"In {path}, [models.{name}] needs a family and a formula, and takes its name from its heading."
            )
        try:
            definitions.append(Definition.of(name, **table))
        except SpecError as error:
            raise SpecError(f"In {path}, [models.{name}]: {error}") from None
    return definitions


def create(context: Context, definitions: list[Definition]) -> list[Created]:
    """Define all of these models or none. Each then learns from its stream's whole log."""
    findings = [_check_log(context, definition) for definition in definitions]
    with context.store.write(exclusive=True) as connection:
        stored = [_add(connection, definition) for definition in definitions]
        positions = [catalog.stream(connection, model.stream_id).position for model, _ in stored]
    results = []
    for definition, (model, new), position, notes in zip(definitions, stored, positions, findings, strict=True):
        if model.spec.unit and model.spec.unit == context.stream(model.stream_id).reload().stream.id_field:
            notes.append(
                f"{model.spec.unit} is also the stream's --id, so each event of a unit after its first is dropped as a "
                "duplicate; if units have several, use a stream whose id is the event's own."
            )
        if new and position:
            notes += _learn(context, model, position)
        elif new and model.spec.logs_decisions:
            notes.append(ONLY_LOGGED)
        results.append(
            Created(
                model=model.name, stream=definition.stream, spec=model.spec, created=new, position=position, notes=notes
            )
        )
    return results


def refuse_dot(context: Context, stream: str, formula: str, by: str | Iterable[str]) -> None:
    """Refuse `y ~ .` with the formula that names all fields of the stream's last events, if it has any."""
    if not has_dot(formula):
        return
    with context.store.read() as connection:
        streams = catalog.find_streams(connection, stream)
    for found in streams:
        for events in _last_events(context.log(found.id), found.position)[-1:]:
            taken = [found.id_field or "", *([by] if isinstance(by, str) else by)]
            raise SpecError(
                f"The formula {formula!r} has '.', but a stream has no fixed set of fields; for those that it has "
                f"now, write {shlex.quote(with_all_fields(formula, events, taken))}."
            )


def _learn(context: Context, model: StoredModel, position: int) -> list[str]:
    try:
        with context.learner(model, position) as learner:
            learner.try_save()
            skipped = reason_notes(f"{model.name} skipped", "event", learner.state.skipped)
            return skipped + remarks(learner.statistics) + _hints(context.log(model.stream_id), model.spec, learner)
    except (BackfilledError, LimitError) as error:
        return [str(error)]


def _hints(log: Log, spec: Spec, learner: Learner) -> list[str]:
    """Judge by the stream's last events: name the nearest to each field that none has held, and how to read texts."""
    unheld, hints = learner.state.probes.unmet_fields(), []
    unheld = [spec.unit] if spec.unit and spec.unit in unheld else unheld
    runs = _last_events(log, learner.position) if unheld or learner.state.skipped else []
    names = {name for events in runs for name in leaves(events)} - set(unheld)
    for name in unheld:
        if nearest := suggestion(name, names):
            hints.append(f"The stream has no field {name!r}{nearest}.")
    if runs and (advice := advice_on_texts(spec, runs[-1])):
        hints.append(f"Drop the model and create it with {advice}.")
    return hints


def _last_events(log: Log, position: int) -> list[Events]:
    runs = log.read(max(position - _HINTING_EVENTS, 0), position, None)
    return [run.events for run in runs if run.events.count]


def _add(connection: Connection, definition: Definition) -> tuple[StoredModel, bool]:
    name, stream, spec, id_field = definition
    found = (catalog.find_streams(connection, stream) or [catalog.add_stream(connection, stream)])[0]
    if id_field not in (None, found.id_field):
        if found.id_field or catalog.stream(connection, found.id, lock=True).position:
            state = f"has the id field {found.id_field!r}" if found.id_field else "holds events without ids"
            raise ConflictError(f"The stream {stream!r} already {state}; --id is set once, before the first event.")
        catalog.redefine(connection, found.id, id_field=id_field)
    for model in catalog.find_models(connection, name):
        if not (model.spec.same_as(spec) and model.stream_id == found.id):
            raise ConflictError(
                f"The model {name!r} already exists with another definition; drop it first, or choose another name."
            )
        return model, False
    as_in_format_1 = spec.model_copy(update={"canonical_keys": None})
    if backfills.positions(connection, found.id, as_in_format_1):  # Those statistics hold keys as they were written.
        spec = as_in_format_1
    return catalog.add_model(connection, name, found.id, spec), True


def _check_log(context: Context, definition: Definition) -> list[str]:
    """Refuse a new model that could never learn from what its stream holds, or return notes on that."""
    with context.store.read() as connection:
        streams = catalog.find_streams(connection, definition.stream)
        if not streams or catalog.find_models(connection, definition.name):
            return []
        [stream] = streams
        types = catalog.types_of(stream, catalog.models_of(connection, stream.id))
    log = context.log(stream.id)
    if (obstacle := backfilled.obstacle(definition.spec)) and log.backfills(0, stream.position):
        raise SpecError(
            f"A model with {obstacle.cause} needs the events themselves, and {stream.name!r} holds a backfill; "
            f"'feed' another stream{obstacle.alternative}."
        )
    return _check_values(log, stream, types, definition.spec)


def _check_values(log: Log, stream: Stream, types: Types, spec: Spec) -> list[str]:
    """Refuse a model that would misread stored values, or return notes on them.

    Segments of one layout have the same types and conventions, so one of each shows which need a closer look.
    """
    firsts: dict[str, Outline] = {}
    for outline in log.outlines(0, stream.position):
        if outline.kind == "events":
            firsts.setdefault(outline.layout, outline)
    stored_as_numbers, holds_money = set[str](), False
    for number, outline in enumerate(firsts.values()):
        events = next(log.read(outline.start, outline.position, dict(spec.reads))).events
        holds_money |= any(currencies_in(events, spec).values())
        stored_as_numbers |= {name for name in spec.raw_texts if events.typed.schema.get(name) == pl.Float64}
        if number == 0 and (doubt := unit_doubt(spec, events)):
            raise SpecError(
                f"In {stream.name!r}, {doubt.cause}; feed a new stream, with --time-format {doubt.time_format}, "
                "or else seconds or milliseconds."
            )
    check_texts_sought(stream.name, spec, stored_as_numbers)
    still_numbers = [name for name in stored_as_numbers if types.get(name) in ("number", "flag")]
    for run in log.read(0, stream.position, ()) if still_numbers else ():
        check_spelling(stream.name, run.events, still_numbers)
    if holds_money:
        _check_currencies(log, stream, spec)
    return [
        f"Earlier values of {name} were stored as numbers, so they are spelt as numbers: 007 as 7, and 2.50 as 2.5."
        for name in sorted(stored_as_numbers)
    ]


def _check_currencies(log: Log, stream: Stream, spec: Spec) -> None:
    """Refuse a model that would add up stored amounts of different currencies."""
    seen: dict[str, set[str]] = defaultdict(set)
    for run in log.read(0, stream.position, dict(spec.reads)):
        for name, codes in currencies_in(run.events, spec).items():
            seen[name].update(codes)
            if len(seen[name]) > 1:
                fault = two_currencies(*sorted(seen[name])[:2])
                raise SpecError(f"In {stream.name!r}, {name} {fault}, and feed a new stream.")


def drop(context: Context, name: str, whole_stream: bool) -> Dropped:
    with context.store.write(exclusive=True) as connection:
        if whole_stream:
            stream = catalog.stream_named(connection, name)
            models = catalog.models_of(connection, stream.id)
            catalog.drop_stream(connection, stream.id)
        else:
            models = [catalog.model_named(connection, name)]
            stream = catalog.stream(connection, models[0].stream_id, lock=True)
            catalog.drop_model(connection, models[0])
    context.forget_dropped()
    with suppress(StoreError):  # No reader sees these rows now, and the next publication would sweep them too.
        published.sweep(context.store)
    notes = [] if whole_stream or not stream.position else [f"The log of {stream.name!r} stays."]
    return Dropped(models=[model.name for model in models], stream=name if whole_stream else None, notes=notes)
