"""One stream as a process keeps it in memory: its definition, the end of its log, and its models' statistics."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from threading import Lock

from streamlearn.families.contract import FieldType
from streamlearn.model.decision_events import DecisionEvents
from streamlearn.model.spec import Spec
from streamlearn.service.state.learner import Learner, Reporter
from streamlearn.sources.plain import PlainReader
from streamlearn.sources.validation import RecordValidator
from streamlearn.store import catalog, segments
from streamlearn.store.catalog import Head, StoredModel, Stream
from streamlearn.store.connection import Connection, Store
from streamlearn.store.log import Log, Revision

_NEAR_1970 = 10**14  # This is about three years, in microseconds.
_WAIT_SECONDS = 0.05  # After so long, loading another learner is better than queueing behind a long query.


class WouldBlock(Exception):
    """A kernel is not yet loaded, and the calling thread cannot wait for that."""


@dataclass(frozen=True)
class StreamDefinition:
    """This is a stream with its models, which decide how its records are read. Its counts may be out of date."""

    stream: Stream
    models: list[StoredModel]
    counts_seconds: bool  # Its last times lie near 1970, as on a simulated clock, so 1851 means seconds and no year.
    revision: Revision = field(default_factory=Revision)
    _decision_events: dict[int, DecisionEvents] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def read(cls, connection: Connection, stream_id: int) -> "StreamDefinition":
        stream, models = catalog.stream(connection, stream_id), catalog.models_of(connection, stream_id)
        is_timed = any(model.spec.raw_times for model in models)
        latest = segments.last_times(connection, stream_id, stream.position) if is_timed else []
        return cls(stream, models, any(0 <= time < _NEAR_1970 for time in latest), Revision.read(connection, stream_id))

    @cached_property
    def types(self) -> dict[str, FieldType]:
        return catalog.types_of(self.stream, self.models)

    @property
    def specs(self) -> list[Spec]:
        return [model.spec for model in self.models]

    @cached_property
    def named(self) -> dict[str, StoredModel]:
        return {model.name: model for model in self.models}

    @cached_property
    def plain_reader(self) -> PlainReader:
        return PlainReader(self.types, self.stream.id_field, self.counts_seconds)

    def decision_events(self, model: StoredModel) -> DecisionEvents:
        """Return what makes the events for a model's logged choices."""
        if model.id not in self._decision_events:
            self._decision_events[model.id] = DecisionEvents(model.spec, self.specs, self.stream.id_field)
        return self._decision_events[model.id]

    def validator(self, source: str, missing: Sequence[str] = ()) -> RecordValidator:
        readers = [model.spec.needs_always for model in self.models]
        return RecordValidator(source, missing, self.stream.id_field, readers, counts_seconds=self.counts_seconds)


class ResidentStream:
    """A process has one of these for each stream. Writers and queries share it, so each event is folded once.

    For each model it keeps the learner that has come furthest. A caller has a learner to itself from `acquire` until
    `release`, and gets a new one if the kept one is busy for long, or past the position that is wanted.
    """

    def __init__(self, store: Store, stream_id: int) -> None:
        self.id, self.store, self.log = stream_id, store, Log(store, stream_id)
        self.appending = Lock()  # Those who commit and then learn take turns, so that they learn in the log's order.
        self.failures: dict[int, str] = {}  # By its id, this says why a model cannot learn.
        self._learners: dict[int, Learner] = {}
        self._loaded: set[int] = set()  # These models have been loaded before.
        self.definition = self.reload()
        self.head = self.definition.stream.head

    def refresh(self) -> Head:
        """Learn what other processes have done, which as a rule takes one small read."""
        row = self.store.fetch(catalog.HEAD, {"id": self.id})
        if row is None:
            raise catalog.dropped()
        self.head = head = Head._make(row)
        if head.version != self.definition.stream.version:
            self.reload()
        return head

    def reload(self) -> StreamDefinition:
        """Read the definition anew, and let go of the states that no longer hold."""
        self.definition = definition = self.store.reading(lambda connection: StreamDefinition.read(connection, self.id))
        for learner in list(self._learners.values()):
            if learner.model not in definition.models or learner.revision != definition.revision:
                self.forget(learner.model)
        return definition

    def definition_for_parsing(self) -> StreamDefinition:
        """Return the definition, read anew if the events since may have shown that the stream counts seconds."""
        definition = self.definition
        if definition.counts_seconds or "time" not in definition.types.values():
            return definition
        fresh = self.store.reading(lambda connection: StreamDefinition.read(connection, self.id))
        return self.reload() if fresh.counts_seconds else definition

    def is_loaded(self, model: StoredModel) -> bool:
        return model.id in self._learners

    def forget(self, model: StoredModel) -> None:
        self._learners.pop(model.id, None)
        self.failures.pop(model.id, None)

    def _kept(self, model: StoredModel) -> Learner | None:
        learner = self._learners.get(model.id)
        if learner is None or learner.model != model or learner.revision < self.definition.revision:
            return None
        return learner

    def acquire(self, model: StoredModel, only: str | None = None) -> Learner:
        """Return a learner of the model, wherever it stands.

        With `only`, a new one may load no other key. That suits a single query, so it holds for the first alone.
        """
        learner = self._kept(model)
        if learner is not None and learner.lock.acquire(timeout=_WAIT_SECONDS):
            if learner.sound:
                return learner
            learner.lock.release()
        only = None if learner is None and model.id in self._loaded else only
        self._loaded.add(model.id)
        return self._new_learner(model, only)

    def acquire_at_once(self, model: StoredModel, head: Head) -> Learner | None:
        """Return the kept learner of the model, if it is free and stands where the log ends."""
        learner = self._kept(model)
        if learner is None or not learner.lock.acquire(blocking=False):
            return None
        if learner.sound and learner.mark.position == head.position and learner.mark.chain == head.chain:
            return learner
        learner.lock.release()
        return None

    def acquire_at(
        self, model: StoredModel, position: int, only: str | None, report: Reporter | None, or_later: bool = False
    ) -> Learner:
        """Return a learner at a position, or with `or_later` perhaps past it. The caller has just called `refresh`."""
        learner = self.acquire(model, only)
        try:
            mark, head = learner.mark, self.head
            is_wanted = mark.position == position or (or_later and mark.position > position)
            if is_wanted and mark.position == head.position and mark.chain == head.chain:
                return learner
            if mark.position > position and self.log.holds(mark):
                if or_later:
                    return learner
                earlier = self._new_learner(model, only)
                learner, passed = earlier, learner
                self.release(passed)
            learner.seek(position, report)
        except BaseException:
            self.release(learner)
            raise
        return learner

    def save(self, model: StoredModel, position: int) -> None:
        """Give a model a snapshot at a position, or at a later one that it has reached."""
        self.refresh()
        learner = self.acquire_at(model, position, None, None, or_later=True)
        try:
            learner.try_save()
        finally:
            self.release(learner)

    def _new_learner(self, model: StoredModel, only: str | None) -> Learner:
        learner = Learner(self.log, model, only)
        learner.lock.acquire()
        return learner

    def release(self, learner: Learner) -> None:
        model, is_whole = learner.model, learner.settle() and learner.revision >= self.definition.revision
        if self._learners.get(model.id) is learner:
            if not is_whole:
                del self._learners[model.id]
        elif is_whole and ((kept := self._kept(model)) is None or kept.position <= learner.position):
            self._learners[model.id] = learner
        learner.lock.release()
