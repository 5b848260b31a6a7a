"""An id field for a stream that already has events. It then answers as if it had had that field from its start.

The ids are taken in short transactions while feeds go on, and count for nothing until the last one sets the field.
The stream's version says whose they are, so what an interrupted attempt left is cleared by whoever changes it next.
"""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from streamlearn.errors import BackfilledError, ConflictError, LimitError, StoreError, suggestion
from streamlearn.model import snapshot
from streamlearn.model.conflicts import differing_rows
from streamlearn.model.leaves import leaves
from streamlearn.numerics import Ints
from streamlearn.readable import counted
from streamlearn.service.state.context import Context
from streamlearn.service.state.learner import Learner
from streamlearn.store import catalog, ids, snapshots
from streamlearn.store.append import append_retractions
from streamlearn.store.catalog import DefinitionChanged, Stream
from streamlearn.store.connection import Connection, Store
from streamlearn.store.run import Run

_STEP = 2**15  # So many ids are taken in one transaction.
# A field is no id if more repeats than this, and than this share of all events, hold other values than their first.
_FEW_CONFLICTS, _CONFLICT_SHARE = 10, 0.01


class LateIds:
    """This gives a stream its id field. Call `catch_up` and `finish`, and then `clean_up` whatever came of them."""

    def __init__(self, context: Context, stream: Stream, field: str) -> None:
        self._context, self._store, self._log, self._field = context, context.store, context.log(stream.id), field
        if backfills := self._log.backfills(0, stream.position):
            raise ConflictError(
                f"The backfill at position {backfills[0]:,} of {stream.name!r} kept no ids, so its events could not be "
                "known again; retract it, give the stream --id, and 'feed' its files."
            )
        self._stream = self._store.writing(partial(_take_over, stream))
        self._retractions = self._log.retractions(self._stream.position)  # Later ones are left to `finish`.
        self._position = self._with_id = self._without_id = 0
        self._names: set[str] = set()  # The fields of the last events that lack the id
        self._repeats = [np.zeros((0, 3), np.int64)]  # Rows of a repeat's position, its first's, and 1 if they differ
        self._conflicts = 0
        self._learners: list[Learner] | None = None  # These learn without the repeats, once there are any.

    def catch_up(self) -> None:
        """Take the ids of all but the last few events, and have the models learn from those without the repeats."""
        if not self._position:
            clear_unused(self._store, self._stream)
        while (end := self._context.stream(self._stream.id).refresh().position) > self._position + _STEP:
            for run in self._log.read(self._position, end, None):
                for start in range(run.start, run.stop, _STEP):
                    self._take(self._retractions.live(run.between(start, start + _STEP)))
                    self._context.report(f"Reading the ids of {self._stream.name}", start / end)
            self._position = end
            self._learn()

    def _learn(self) -> None:
        """Fold up to the ids that have been taken. Otherwise every process would refold just after the retractions."""
        repeats = np.concatenate(self._repeats)[:, 0]
        if not len(repeats):
            return
        if self._learners is None:
            self._learners = [
                Learner(self._log, model) for model in self._context.stream(self._stream.id).reload().models
            ]
        start = self._retractions.last_sound(int(repeats.min()) - 1)
        live = replace(self._retractions, targets=np.append(self._retractions.targets, repeats)).live
        for learner in list(self._learners):
            learner.saving = False
            try:
                if learner.position < start:
                    learner.seek(start)
                for run in self._log.read(learner.position, self._position, learner.fields):
                    learner.learn(live(run))
            except (BackfilledError, LimitError):
                self._learners.remove(learner)

    def _take(self, run: Run, connection: Connection | None = None) -> None:
        """Take the ids of some events and note the repeats, within the given transaction or else in a new one."""
        if not run.events.count:
            return
        names = run.events.read(self._field, "text")[0]
        has_id = names.is_not_null().to_numpy()
        self._with_id += int(has_id.sum())
        self._without_id += names.null_count()
        if not has_id.any():
            self._names = set(leaves(run.events.slice(0, 100)))
            return
        run = run.only(has_id)

        def add(connection: Connection) -> Ints:
            return ids.add(connection, self._locked(connection), names.drop_nulls(), run.positions)

        firsts = add(connection) if connection else self._store.writing(add)
        if firsts.any():
            self._compare(run.only(firsts > 0), firsts[firsts > 0])

    def _locked(self, connection: Connection) -> Stream:
        stream = catalog.lock_unchanged(connection, self._stream)
        if stream.backfills != self._stream.backfills:
            raise DefinitionChanged
        return stream

    def _compare(self, repeats: Run, firsts: Ints) -> None:
        """Note which repeats hold other values than their first, and refuse the field if too many do."""
        differs, fields = np.zeros(len(firsts), dtype=bool), set[str]()
        for run in self._log.read_at(np.unique(firsts), ahead=_STEP):
            rows = np.flatnonzero((firsts > run.start) & (firsts <= run.stop))
            if len(rows):
                originals = run.events.gather(run.positions.searchsorted(firsts[rows]))
                for name, differing in differing_rows(repeats.events.gather(rows), originals).items():
                    differs[rows[differing]] = True
                    fields.add(name)
        self._repeats.append(np.stack([repeats.positions, firsts, differs], axis=1))
        self._conflicts += int(differs.sum())
        if self._conflicts > max(_FEW_CONFLICTS, _CONFLICT_SHARE * self._stream.live_events):
            row = differs.argmax()
            raise ConflictError(
                f"{self._field!r} does not tell the events of {self._stream.name!r} apart, so nothing was changed: at "
                f"least {self._conflicts:,} repeat an earlier one's but differ in {', '.join(sorted(fields)[:5])}, as "
                f"at positions {firsts[row]:,} and {repeats.positions[row]:,}; for one observation of each value, use "
                "--unit, or to keep only the first of each, feed an export to a new stream with this --id."
            )

    def finish(self, connection: Connection) -> list[str]:
        """Take the last ids, retract the repeats and set the field. Return notes on what that did."""
        stream = self._locked(connection)
        for run in self._log.read(self._position, stream.position, None):
            self._take(self._retractions.live(run), connection)
        if self._without_id and not self._with_id:
            raise ConflictError(
                f"No event of {stream.name!r} has the field {self._field!r}{suggestion(self._field, self._names)}, and "
                "with --id each new one without it would be rejected; first feed some that have it."
            )
        self._position, without_id = stream.position, self._without_id
        void = self._log.retractions(stream.position).targets[len(self._retractions.targets) :]
        if len(void):
            self._undo_retracted(connection, stream, void)
            self._learners = []  # They may have learned from those events.
        elif self._learners:
            self._learn()
        repeats = np.concatenate(self._repeats)
        conflicts = int(repeats[:, 2].sum())
        if len(repeats):
            end = append_retractions(connection, stream, np.sort(repeats[:, 0]).tolist()).end
            for learner in self._learners or ():
                snapshots.save(connection, learner.model, end, *snapshot.pack_state(learner.state))
        catalog.redefine(connection, stream.id, id_field=self._field, conflicts=stream.conflicts + conflicts)
        return self._notes(stream, len(repeats), conflicts, without_id)

    def _undo_retracted(self, connection: Connection, stream: Stream, void: Ints) -> None:
        """Free the ids of the events that were retracted meanwhile, and give each to its next live event, if any."""
        for names, _ in self._log.ids_at(np.sort(void), self._field):
            ids.free(connection, stream, names)
        repeats = np.concatenate(self._repeats)
        is_affected = np.isin(repeats[:, 1], [*void, *repeats[np.isin(repeats[:, 0], void), 1]])
        self._repeats = [repeats[~is_affected]]
        self._conflicts = int(repeats[~is_affected, 2].sum())
        for run in self._log.read_at(np.setdiff1d(repeats[is_affected, :2], void), ahead=1):
            self._take(run, connection)

    def _notes(self, stream: Stream, repeats: int, conflicts: int, without_id: int) -> list[str]:
        start = f"{stream.name} now drops events that repeat an earlier {self._field}"
        if repeats:
            differing = f", though {conflicts:,} held other values than the first" if conflicts else ""
            notes = [
                f"{start}. It held {counted(repeats, 'such event')}, which no model counts any more{differing}: each "
                f"was retracted, and positions up to {stream.position:,} answer as they did."
            ]
        else:
            notes = [f"{start}. It held no such event."]
        if without_id:
            notes.append(
                f"It still counts {counted(without_id, 'earlier event')} without {self._field}, "
                "but rejects such events from now on."
            )
        if expired := self._log.expired():
            notes.append(f"The events up to position {expired:,} have expired, so repeats of those cannot be known.")
        if len(self._retractions.erased):
            notes.append("The events that were erased had left no ids, so they would count if they were sent again.")
        return notes

    def clean_up(self) -> None:
        with suppress(StoreError):
            clear_unused(self._store, self._stream)


def _take_over(stream: Stream, connection: Connection) -> Stream:
    now = catalog.stream(connection, stream.id, lock=True)
    if now.id_field or now.backfills != stream.backfills:
        raise DefinitionChanged
    catalog.redefine(connection, stream.id)
    return catalog.stream(connection, stream.id)


def clear_unused(store: Store, stream: Stream) -> None:
    """Remove the ids of a stream that has no id field, while it has the version that the caller gave it."""

    def clear_some(connection: Connection) -> bool:
        is_ours = catalog.stream(connection, stream.id, lock=True).version == stream.version
        return is_ours and ids.clear(connection, stream.id)

    while not stream.id_field and store.writing(clear_some):
        pass
