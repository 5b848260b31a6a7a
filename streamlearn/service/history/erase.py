"""Removing events for good, as if they had never come.

All the long work of finding them and of refolding the models is done first, and changes nothing. One short transaction
then records the erasure, and from that moment no answer rests on those events. Last, `upkeep` clears their bytes.
"""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from streamlearn.errors import BackfilledError, LimitError, suggestion
from streamlearn.model import snapshot
from streamlearn.model.arrow import from_arrow
from streamlearn.model.expressions import Field
from streamlearn.model.selector import Selector
from streamlearn.model.spec import Spec
from streamlearn.model.statistics import Statistics
from streamlearn.model.units.reading import unit_ids
from streamlearn.model.units.state import ModelState, Units
from streamlearn.numerics import Ints
from streamlearn.readable import counted
from streamlearn.service.history import upkeep
from streamlearn.service.history.redaction import redacted_replies, rejects_that_mention
from streamlearn.service.pipeline import ahead
from streamlearn.service.results import Erased
from streamlearn.service.state.context import Context
from streamlearn.service.state.learner import Learner
from streamlearn.service.state.stream import StreamDefinition
from streamlearn.store import (
    backfills,
    catalog,
    checkpoints,
    erasures,
    ids,
    published,
    rejects,
    replies,
    segments,
    snapshots,
)
from streamlearn.store.backfills import Place, Summary, spec_hash
from streamlearn.store.catalog import DefinitionChanged, StoredModel
from streamlearn.store.checkpoints import Checkpoint
from streamlearn.store.connection import Connection
from streamlearn.store.erasures import Erasure
from streamlearn.store.log import Log
from streamlearn.store.run import Run

_READ_AHEAD_BYTES = 2**26
_NONE = np.zeros(0, np.int64)


def erase(context: Context, name: str, values: Mapping[str, Any], dry_run: bool) -> Erased:
    """Erase the events that match. If the stream's definition changes meanwhile, the search starts over."""
    selector = Selector.of(values)

    def attempt() -> tuple[StreamDefinition, _Found]:
        definition = context.stream_named(name).reload()
        found = _Search(context, definition, selector).run()
        if not (dry_run or found.is_empty):
            _commit(context, definition, found)
        return definition, found

    definition, found = catalog.restarting(attempt)
    if not dry_run:
        stream_id = definition.stream.id
        if found.is_empty and context.store.reading(partial(erasures.unfinished, stream_id=stream_id)):
            found.notes.append("An earlier erasure had been cut short, and is now finished.")
        upkeep.finish_erasures(context, stream_id)  # Even if nothing matches, expired events may have left bytes.
    return _result(context, definition, found, dry_run)


class _Revised(NamedTuple):
    """This is a stored checkpoint, and the state that is to take the place of its own."""

    checkpoint: Checkpoint
    state: ModelState


@dataclass
class _Found:
    """This is all that an erasure will change."""

    positions: Ints = field(default_factory=lambda: _NONE)
    matching: int = 0  # The other events belong to units that these started.
    rejects: list[int] = field(default_factory=list)
    replies: dict[int, dict[str, str]] = field(default_factory=dict)  # By stream, and by stored key
    checkpoints: dict[str, _Revised] = field(default_factory=dict)  # By the hash of their definition
    backfills: dict[Place, Statistics | None] = field(default_factory=dict)  # None stands for their removal.
    notes: list[str] = field(default_factory=list)

    @property
    def is_empty(self) -> bool:
        return not (len(self.positions) or self.rejects or self.checkpoints or self.backfills or self.replies)


class _Search:
    """A search reads a stream up to the position that its definition holds."""

    def __init__(self, context: Context, definition: StreamDefinition, selector: Selector) -> None:
        self._context, self._definition, self._selector = context, definition, selector
        self._stream, self._log = definition.stream, context.log(definition.stream.id)
        self._found = _Found()
        self._units: list[tuple[Spec, pl.Series]] = []  # A definition, and the ids of its units that go whole
        self._aliases: dict[str, str] = {}

    def run(self) -> _Found:
        found, store = self._found, self._context.store
        found.positions = self._matching_events()
        found.matching = len(found.positions)
        for model in self._definition.models:
            self._find_started_units(model)
        store.reading(self._revise_checkpoints)
        store.reading(self._revise_backfills)
        found.positions = np.union1d(found.positions, self._events_of_units())

        gone = pl.concat([pl.Series(dtype=pl.String), *(units for _, units in self._units)]).unique().to_list()
        found.rejects = rejects_that_mention(store, self._stream, self._selector, gone)
        for stream_id in self._stream.id, replies.NO_STREAM:
            if texts := redacted_replies(store, stream_id, self._selector, gone):
                found.replies[stream_id] = texts
        return found

    def _runs(self, fields: set[str]) -> Iterator[Run]:
        """Yield the events that have not been erased. Retracted ones are among them."""
        runs = self._log.live_events(0, self._stream.position, fields, as_of=0)
        with ahead(runs, _READ_AHEAD_BYTES, lambda run: run.cost) as read:
            for run in read:
                yield run
                self._context.report(f"Searching {self._stream.name}", run.stop / self._stream.position)

    def _matching_events(self) -> Ints:
        """Return the positions of the events that match, and note what the user may have meant besides."""
        selector, names = self._selector, list(self._selector.values)
        positions, lacking = [_NONE], set(names)
        partly = in_other_case = 0
        for run in self._runs(set(names)):
            holding = np.array([selector.holds(run.events, name) for name in names])
            alike = np.array([selector.holds_in_other_case(run.events, name) for name in names]) | holding
            matches = holding.all(axis=0)
            positions.append(run.positions[matches])
            partly += int((holding.any(axis=0) & ~matches).sum())
            in_other_case += int((alike.all(axis=0) & ~matches).sum())
            lacking = {name for name in lacking if not run.events.has(name)}
        notes = self._found.notes
        if lacking and (latest := self._log.last_events(self._stream.position)):
            known = {name for events in latest for name in events.names}
            notes += [f"No event has a field {name!r}{suggestion(name, known)}." for name in sorted(lacking)]
        if partly:
            notes.append(
                f"Left alone: {counted(partly, 'event')} that match only some of the fields; to erase those too, name "
                "one field at a time."
            )
        if in_other_case:
            notes.append(f"Left alone: {counted(in_other_case, 'event')} with such a value in another letter case.")
        return np.concatenate(positions)

    def _find_started_units(self, model: StoredModel) -> None:
        """Note the units of a model that one of the matching events starts."""
        unit, names = model.spec.derivation.unit, list(self._selector.values)
        if unit is None or not len(self._found.positions):
            return
        if isinstance(unit, Field) and [unit.name] == names:  # All their events match anyway.
            return
        with self._context.learner(model, self._stream.position) as learner:
            assert isinstance(learner.state, Units)
            table = learner.state.table
            started = np.isin(table.units["position"][: len(table.ids)], self._found.positions)
            self._units.append((model.spec, table.ids.texts.filter(started)))

    def _events_of_units(self) -> Ints:
        """Return the positions of all events of the units that go whole."""
        units = [(spec, names.implode()) for spec, names in self._units if len(names)]
        if not units:
            return _NONE
        positions = [_NONE]
        for run in self._runs({name for spec, _ in units for name, _ in spec.reads}):
            for spec, names in units:
                belongs = unit_ids(spec, run.events).is_in(names).fill_null(False)
                positions.append(run.positions[belongs.to_numpy()])
        return np.concatenate(positions)

    def _alias(self, level: str) -> str:
        """Return a level's new name, which is the same in the checkpoint and all backfills, and no other level's."""
        number = self._definition.revision.erasures + 1
        return self._aliases.setdefault(level, f"~erased {number}.{len(self._aliases) + 1}")

    def _revise_checkpoints(self, connection: Connection) -> None:
        """Take out of each checkpoint the units, keys and levels that bear the values."""
        for checkpoint in checkpoints.find_all(connection, self._stream.id):
            state = checkpoints.load(connection, self._stream.id, checkpoint.spec)
            assert state is not None
            is_changed = False
            if isinstance(state, Units) and (named := self._selector.named_units(state.table)).any():
                self._units.append((checkpoint.spec, state.table.ids.texts.filter(named)))
                state.remove(named)
                is_changed = True
            revised = self._selector.remove_from(state, self._alias)
            if revised or is_changed:
                self._found.checkpoints[spec_hash(checkpoint.spec)] = _Revised(checkpoint, revised or state)

    def _revise_backfills(self, connection: Connection) -> None:
        """Do likewise for backfills. Statistics that no model uses cannot be read, so they go whole."""
        specs = {spec_hash(spec): spec for spec in self._definition.specs}
        for place in backfills.places(connection, self._stream.id):
            header = backfills.summary(connection, place).header
            parts = backfills.parts(connection, place, header)
            if (spec := specs.get(place.spec_hash)) and place == Place.of(self._stream.id, spec, place.position):
                revised = self._selector.remove_from(snapshot.unpack(spec, header, parts), self._alias)
                if isinstance(revised, Statistics):
                    self._found.backfills[place] = revised
                continue
            levels = pl.Series([name for names in header.levels for name in names], dtype=pl.String)
            if self._selector.mentioned_in(pl.concat([levels, *(from_arrow(part)["key"] for part in parts)])).any():
                self._found.backfills[place] = None


def _commit(context: Context, definition: StreamDefinition, found: _Found) -> None:
    """Record the erasure, or raise `DefinitionChanged` if the stream has changed since the search."""
    stream, draft = definition.stream, snapshots.new_draft()
    packed = {name: snapshot.pack_state(revised.state) for name, revised in found.checkpoints.items()}
    packed_backfills = {place: snapshot.pack(each) for place, each in found.backfills.items() if each is not None}
    taken = list(context.log(stream.id).ids_at(found.positions, stream.id_field)) if stream.id_field else []
    changes_sums = found.checkpoints or found.backfills
    first = 0 if changes_sums else int(found.positions.min(initial=upkeep.ANY_POSITION))
    if first <= stream.position:
        for model in definition.models:
            with suppress(BackfilledError, LimitError):
                _refold(context, definition, model, found, first, draft)

    def write(connection: Connection) -> None:
        locked = catalog.lock_unchanged(connection, stream)
        if not segments.holds(connection, stream.id, stream.end):
            raise DefinitionChanged
        number, now = erasures.count(connection, stream.id) + 1, time.time_ns() // 1000
        record = Erasure(number, locked.position, now, len(found.positions), finished=False)
        erasures.add(connection, stream.id, record, found.positions)
        for model in definition.models:
            snapshots.supersede(connection, model, first, upkeep.ANY_POSITION, draft)
            published.abandon_all(connection, model)
        for name, (header, parts) in packed.items():
            checkpoints.save(connection, stream.id, found.checkpoints[name].checkpoint._replace(header=header), parts)
        for place, (header, parts) in packed_backfills.items():
            backfills.save(connection, place, Summary(header, backfills.summary(connection, place).span), parts)
        for place in found.backfills.keys() - packed_backfills.keys():
            backfills.remove(connection, place)
        for names, positions in taken:
            ids.erase(connection, locked, names, positions)
        rejects.remove(connection, stream.id, found.rejects)
        for stream_id, texts in found.replies.items():
            replies.rewrite(connection, stream_id, texts)
        catalog.redefine(connection, stream.id)

    context.store.writing(write)


def _refold(
    context: Context, definition: StreamDefinition, model: StoredModel, found: _Found, first: int, draft: int
) -> None:
    """Prepare a snapshot without the erased events, so that no process has to refold the log while others wait."""
    stream, name = definition.stream, spec_hash(model.spec)
    if any(place.spec_hash == name for place in found.backfills):
        return
    learner = Learner(Log(context.store, stream.id, erasing=found.positions), model)
    learner.saving, learner.trusted = False, range(first)
    if name in found.checkpoints:
        learner.start_from(found.checkpoints[name].state)
    learner.seek(stream.position, context.report)
    learner.save_draft(stream, draft)


def _result(context: Context, definition: StreamDefinition, found: _Found, dry_run: bool) -> Erased:
    stream, notes = definition.stream, list(found.notes)
    anonymous = ["checkpoint"] if definition.revision.expired else []
    if context.log(stream.id).backfills(0, stream.position):
        anonymous.append("backfills")
    if anonymous:
        notes.append(
            f"In the {' and '.join(anonymous)} of {stream.name!r}, what has no name cannot be told apart, and stays: "
            "sums, and a logistic or count regression's live rows."
        )
    if not found.is_empty:
        copies = "" if context.store.is_local else ", and PostgreSQL's own WAL, archives and replicas"
        notes.append(f"Erasing cannot reach earlier backups and exports, or the sources of the events{copies}.")
    return Erased(
        stream=stream.name,
        position=stream.position,
        erased=len(found.positions),
        with_units=len(found.positions) - found.matching,
        rejects=len(found.rejects),
        summaries=len(found.checkpoints) + len(found.backfills),
        dry_run=dry_run,
        notes=notes,
    )
