"""Creating, replacing, renaming and dropping models and streams."""

import re
import shlex
import tomllib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from streamlearn.database_files import refuse_database_file
from streamlearn.errors import (
    BackfilledError,
    ConflictError,
    LimitError,
    NotFoundError,
    SpecError,
    StoreError,
    suggestion,
)
from streamlearn.model.account import ONLY_LOGGED, remarks
from streamlearn.model.formula_advice import advice_on_texts, has_dot, with_all_fields
from streamlearn.model.leaves import leaves
from streamlearn.model.numerals import two_currencies
from streamlearn.model.roles import check_spelling, check_texts_sought, currencies_in, unit_doubt
from streamlearn.model.spec import Spec
from streamlearn.readable import counted
from streamlearn.service.late_ids import LateIds, clear_unused
from streamlearn.service.replace import Replacement, keeps_statistics
from streamlearn.service.results import Created, Dropped, Renamed, reason_notes
from streamlearn.service.state import backfilled
from streamlearn.service.state.context import Context
from streamlearn.service.state.learner import Learner
from streamlearn.sources.chunks import read_errors
from streamlearn.sources.records import Types
from streamlearn.store import backfills, catalog, checkpoints, published, segments
from streamlearn.store.catalog import DefinitionChanged, StoredModel, Stream
from streamlearn.store.connection import Connection
from streamlearn.store.log import Log
from streamlearn.store.segments import Outline

_NAME = re.compile(r"\w[\w.-]{0,99}")


class Definition(NamedTuple):
    name: str
    stream: str | None  # By default a model keeps its stream, and a new one reads the stream of its own name.
    spec: Spec
    id_field: str | None

    @classmethod
    def of(
        cls, name: str, family: str, formula: str, stream: str | None = None, id: str | None = None, **options: Any
    ) -> "Definition":
        _check_names(name, name if stream is None else stream)
        if id is not None and not (isinstance(id, str) and id.strip() and id.isprintable()):
            raise SpecError(f"{id!r} cannot be the name of an id field.")
        return cls(name, stream, Spec.of(family, formula, **options), id)


def _check_names(*names: object) -> None:
    for name in names:
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise SpecError(
                f"{name!r} cannot be a name: use up to 100 letters, digits and '_', with '-' or '.' inside."
            )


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


def create(context: Context, definitions: list[Definition], replace: bool = False) -> list[Created]:
    """Define all of these models or none. Each learns from its stream's whole log; one that replaces another, first."""

    def attempt() -> list[tuple[_Plan, StoredModel, Stream]]:
        with ExitStack() as clean_ups:
            return _carry_out(context, _plans(context, definitions, replace), clean_ups)

    done = catalog.restarting(attempt)
    context.forget_dropped()
    if replace:
        with suppress(StoreError):  # These are the rows that were replaced, here or by a command that was killed.
            published.sweep(context.store)
    return [_result(context, plan, model, stream) for plan, model, stream in done]


class _Plan(NamedTuple):
    """This is what a definition comes to, given the database as it was found."""

    definition: Definition
    stream_name: str
    stream: Stream | None
    old: StoredModel | None  # The model that has its name
    replaces: bool
    notes: list[str]


def _plans(context: Context, definitions: list[Definition], replace: bool) -> list[_Plan]:
    plans = context.store.reading(lambda connection: [_plan(connection, each, replace) for each in definitions])
    leaving = [plan.old for plan in plans if plan.replaces]
    for plan in plans:
        if plan.stream and (plan.replaces or not plan.old):
            staying = [model for model in context.stream(plan.stream.id).reload().models if model not in leaving]
            plan.notes.extend(_check_log(context, plan.stream, staying, plan.definition.spec))
    return plans


def _plan(connection: Connection, definition: Definition, replace: bool) -> _Plan:
    name, spec = definition.name, definition.spec
    old = next(iter(catalog.find_models(connection, name)), None)
    old_stream = catalog.stream(connection, old.stream_id) if old else None
    stream_name = definition.stream or (old_stream.name if old_stream else name)
    stream = next(iter(catalog.find_streams(connection, stream_name)), None)
    if stream:
        _check_id(stream, definition.id_field)
        as_in_format_1 = spec.model_copy(update={"canonical_keys": None})  # Its statistics hold keys as written.
        has_backfills = backfills.positions(connection, stream.id, as_in_format_1)
        if has_backfills or checkpoints.find(connection, stream.id, as_in_format_1):
            definition = definition._replace(spec=as_in_format_1)
    if old is None or old_stream is None:
        return _Plan(definition, stream_name, stream, None, False, [])
    is_same = old_stream.name == stream_name and old.spec.same_as(spec)
    if not (is_same or replace):
        raise ConflictError(
            f"The model {name!r} already exists with another definition; add --replace, or choose another name."
        )
    replaces = replace and not (is_same and keeps_statistics(old.spec, spec))
    notes = []
    if old_stream.name != stream_name:
        notes.append(f"{name} no longer learns from {old_stream.name!r}, whose log stays.")
    elif replaces and old_stream.rejected and set(old.spec.needs_always) - set(spec.needs_always):
        notes.append(
            f"{stream_name!r} has rejected {counted(old_stream.rejected, 'record')}, which the new definition may "
            f"be able to use; 'streamlearn rejects {stream_name} --retry' reads them again."
        )
    return _Plan(definition, stream_name, stream, old, replaces, notes)


def _check_id(stream: Stream, id_field: str | None) -> None:
    if stream.id_field and id_field not in (None, stream.id_field):
        raise ConflictError(
            f"The stream {stream.name!r} already has the id field {stream.id_field!r}; --id is set once, so for "
            "another, feed an export to a new stream."
        )


def _carry_out(context: Context, plans: list[_Plan], clean_ups: ExitStack) -> list[tuple[_Plan, StoredModel, Stream]]:
    """Do the long work while feeds go on, and then make all changes in one transaction."""
    replacements, late_ids = dict[str, Replacement](), dict[int, tuple[LateIds, _Plan]]()
    for plan in plans:
        if plan.old and plan.replaces:
            replacement = Replacement(context, plan.old, plan.definition.spec, plan.stream)
            replacements[plan.old.name] = replacement
            clean_ups.callback(replacement.clean_up)
            replacement.catch_up()
    for plan in plans:
        stream, id_field = plan.stream, plan.definition.id_field
        if id_field and stream and stream.position and not stream.id_field and stream.id not in late_ids:
            late = LateIds(context, stream, id_field)
            late_ids[stream.id] = late, plan
            clean_ups.callback(late.clean_up)
            late.catch_up()
    for replacement in replacements.values():
        replacement.prepare()
    for late, _ in late_ids.values():
        late.catch_up()
    with context.store.write(exclusive=True) as connection:
        for late, plan in late_ids.values():
            plan.notes.extend(late.finish(connection))
        models = [_store(connection, plan, replacements.get(plan.definition.name)) for plan in plans]
        streams = [catalog.stream(connection, model.stream_id) for model in models]
    return list(zip(plans, models, streams, strict=True))


def _store(connection: Connection, plan: _Plan, replacement: Replacement | None) -> StoredModel:
    name, _, spec, id_field = plan.definition
    found = catalog.find_streams(connection, plan.stream_name) or [catalog.add_stream(connection, plan.stream_name)]
    stream = catalog.stream(connection, found[0].id, lock=True)
    _check_id(stream, id_field)
    if id_field and not stream.id_field:
        if stream.position:
            raise DefinitionChanged
        catalog.redefine(connection, stream.id, id_field=id_field)
    is_other_stream = plan.stream and plan.stream.id != stream.id
    if is_other_stream or catalog.find_models(connection, name) != ([plan.old] if plan.old else []):
        raise DefinitionChanged
    if replacement:
        return replacement.swap(connection, stream)
    return plan.old or catalog.add_model(connection, name, stream.id, spec)


def _result(context: Context, plan: _Plan, model: StoredModel, stream: Stream) -> Created:
    notes, is_new = plan.notes, plan.replaces or not plan.old
    if model.spec.unit and model.spec.unit == stream.id_field:
        notes.append(
            f"{model.spec.unit} is also the stream's --id, so each event of a unit after its first is dropped as a "
            "duplicate; if units have several, use a stream whose id is the event's own."
        )
    if is_new and stream.position:
        notes += context.store.reading(partial(_what_is_gone, plan, model))
        notes += _learn(context, model, stream.position)
        with suppress(StoreError):
            clear_unused(context.store, stream)
    elif is_new and model.spec.logs_decisions:
        notes.append(ONLY_LOGGED)
    return Created(
        model=model.name,
        stream=stream.name,
        spec=model.spec,
        created=is_new,
        replaced=plan.replaces,
        position=stream.position,
        notes=notes,
    )


def _what_is_gone(plan: _Plan, model: StoredModel, connection: Connection) -> list[str]:
    """Say which expired events a new definition lacks, and whether the one that it replaced had learned from them."""
    checkpoint, notes = checkpoints.find(connection, model.stream_id, model.spec), []
    start = checkpoint.start if checkpoint else segments.expired(connection, model.stream_id)
    if start:
        notes.append(
            f"The events of {plan.stream_name!r} up to position {start:,} have expired, so {model.name} learns only "
            "from later ones."
        )
    old = plan.old
    if old and old.id != model.id and checkpoints.find(connection, old.stream_id, old.spec):
        notes.append(
            "What the old definition had learned from expired events is kept only until the next expiry; until then, "
            "creating it again brings that back."
        )
    return notes


def refuse_dot(context: Context, stream: str, formula: str, by: str | Iterable[str]) -> None:
    """Refuse `y ~ .` with the formula that names all fields of the stream's last events, if it has any."""
    if not has_dot(formula):
        return
    with context.store.read() as connection:
        streams = catalog.find_streams(connection, stream)
    latest = context.log(streams[0].id).last_events(streams[0].position) if streams else []
    if latest:
        taken = [streams[0].id_field or "", *([by] if isinstance(by, str) else by)]
        raise SpecError(
            f"The formula {formula!r} has '.', but a stream has no fixed set of fields; for those that it has "
            f"now, write {shlex.quote(with_all_fields(formula, latest[-1], taken))}."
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
    runs = log.last_events(learner.position) if unheld or learner.state.skipped else []
    names = {name for events in runs for name in leaves(events)} - set(unheld)
    for name in unheld:
        if nearest := suggestion(name, names):
            hints.append(f"The stream has no field {name!r}{nearest}.")
    if runs and (advice := advice_on_texts(spec, runs[-1])):
        hints.append(f"Create it again with --replace and {advice}.")
    return hints


def _check_log(context: Context, stream: Stream, readers: list[StoredModel], spec: Spec) -> list[str]:
    """Refuse a definition that could never learn from what its stream holds, or return notes on that."""
    log = context.log(stream.id)
    if (obstacle := backfilled.obstacle(spec)) and log.backfills(0, stream.position):
        raise SpecError(
            f"A model with {obstacle.cause} needs the events themselves, and {stream.name!r} holds a backfill; "
            f"'feed' another stream{obstacle.alternative}."
        )
    return _check_values(log, stream, catalog.types_of(stream, readers), spec)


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
    if still_numbers:
        for run in log.read(0, stream.position, ()):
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


def rename(context: Context, old: str, new: str, is_stream: bool) -> Renamed:
    """Rename a model or a stream. All that belongs to either is found by its id, and so stays with it."""
    _check_names(old, new)
    with context.store.write(exclusive=True) as connection:
        notes = (_rename_stream if is_stream else _rename_model)(connection, old, new)
    return Renamed(kind="stream" if is_stream else "model", old=old, new=new, notes=notes)


def _rename_model(connection: Connection, old: str, new: str) -> list[str]:
    if not catalog.find_models(connection, old) and catalog.find_streams(connection, old):
        raise NotFoundError(f"{old!r} is a stream and no model; to rename it, add --stream.")
    model = catalog.model_named(connection, old)
    if catalog.find_models(connection, new):
        raise ConflictError(f"There is already a model {new!r}; drop or rename that first, or choose another name.")
    catalog.redefine(connection, model.stream_id)
    catalog.rename_model(connection, model.id, new)
    if catalog.stream(connection, model.stream_id).name == old:
        return [f"Its stream is still called {old}; the same command with --stream renames that too."]
    return []


def _rename_stream(connection: Connection, old: str, new: str) -> list[str]:
    stream = catalog.stream_named(connection, old, lock=True)
    if catalog.find_streams(connection, new):
        raise ConflictError(f"There is already a stream {new!r}; drop or rename that first, or choose another name.")
    catalog.redefine(connection, stream.id, name=new)
    notes = [f"Feeds and followers that have the database open go on; requests and new commands must name {new}."]
    if any(model.name == old for model in catalog.models_of(connection, stream.id)):
        notes.append(f"Its model {old} keeps its name; the same command without --stream renames that too.")
    return notes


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
    with suppress(StoreError):  # The drop has happened, and later upkeep would do this too.
        published.sweep(context.store)
        context.store.shrink()
    notes = [] if whole_stream or not stream.position else [f"The log of {stream.name!r} stays."]
    return Dropped(models=[model.name for model in models], stream=name if whole_stream else None, notes=notes)
