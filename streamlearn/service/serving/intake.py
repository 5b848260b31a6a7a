"""Group commit: many requests share one transaction and one fsync, and each gets its own account."""

import time
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from threading import Event

from streamlearn.batch import Batch
from streamlearn.errors import StoreError
from streamlearn.service.asking import sizes
from streamlearn.service.feeding.readings import TELLING_RECORDS
from streamlearn.service.serving.ledger import Ledger
from streamlearn.service.serving.once import replayed, request_hash
from streamlearn.service.serving.team import Behind, Team
from streamlearn.service.state.context import Context
from streamlearn.service.tally import Tally
from streamlearn.service.wire import SOURCE
from streamlearn.sources.body import Body, Lines
from streamlearn.sources.door import Door
from streamlearn.sources.inputs import Request
from streamlearn.sources.options import Options
from streamlearn.store import catalog, replies
from streamlearn.store.append import append
from streamlearn.store.catalog import StoredModel, Stream
from streamlearn.store.connection import Connection
from streamlearn.store.replies import Reply
from streamlearn.store.segments import Blobs

_LINE_BYTES = 2**14
_REJECT_BYTES = 1000  # The memory that a reject takes on its way into the database


@dataclass
class Submission:
    """One request's events. Unless it is a lone line, `Intake.prepare` parses it before it joins a group."""

    body: bytes
    options: Options
    key: str | None = None
    batches: list[tuple[Batch, Blobs]] | None = None
    claim: Callable[[Connection, Stream], None] | None = None  # Of a client's parcel, whose reply is an `Appended`

    @property
    def is_line(self) -> bool:
        """One small JSON object. Those of a group are parsed together, as parsing has a fixed cost."""
        body = self.body
        return self.options is JSON and len(body) < _LINE_BYTES and body[:1] == b"{" and b"\n" not in body.rstrip()

    @cached_property
    def hash(self) -> str:
        return request_hash(repr(sorted(item for item in vars(self.options).items() if item[1])), self.body)


JSON = Options(format="json")


class Intake:
    """One thread at a time may commit to each stream."""

    def __init__(self, context: Context) -> None:
        self._context, self._store = context, context.store
        self._streams: dict[str, tuple[Team, Lines]] = {}

    def prepare(self, name: str, submission: Submission) -> None:
        stream, models = self._store.reading(
            lambda c: (found := catalog.stream_named(c, name), catalog.models_of(c, found.id))
        )
        types, door = catalog.types_of(stream, models), _door(stream, models)
        batches: list[tuple[Batch, Blobs]] = []
        for part in Body(SOURCE, submission.body).parts(Request(submission.options, lambda: types, Event())):
            if len((records := part.parse(types)).frame):
                if not batches and len(records.frame) >= TELLING_RECORDS:
                    door.check_first(records, types, [model.spec for model in models])
                elif not batches and not stream.position:
                    door.check_times(records, types, [model.spec for model in models])
                batches.append((batch := door.admit(records, types), blobs := Blobs.of(batch.events)))
                columns = int(batch.events.typed.estimated_size() + batch.events.unread.estimated_size())
                sizes.reserve(columns + blobs.size + _REJECT_BYTES * len(batch.rejects), "send smaller bodies")
        submission.batches = batches

    def commit(self, name: str, submissions: Sequence[Submission]) -> list[str | Exception]:
        """Each one's reply, as the JSON of a `Received`, once all are durable."""
        while True:
            began = time.perf_counter()
            try:
                outcomes, total, team = self._store.writing(partial(self._write, name, submissions))
            except Behind as behind:
                behind.catch_up()
                continue
            except Exception as error:
                if len(submissions) == 1 or isinstance(error, StoreError):
                    return [error] * len(submissions)
                return [self.commit(name, [alone])[0] for alone in submissions]  # One's fault is not the others'.
            team.committed()
            self._context.observe(name, total, time.perf_counter() - began)
            return outcomes

    def keep_only(self, streams: Container[str]) -> None:
        for name in [name for name in list(self._streams) if name not in streams]:
            self._streams.pop(name, None)

    def _write(
        self, name: str, submissions: Sequence[Submission], connection: Connection
    ) -> tuple[list[str | Exception], Tally, Team]:
        stream = catalog.stream_named(connection, name, lock=True)
        models = catalog.models_of(connection, stream.id)
        team, lines = self._streams.get(name) or self._streams.setdefault(name, (Team(self._context), Lines(SOURCE)))
        team.begin(stream, models)

        stored = replies.find(connection, stream.id, {s.key for s in submissions if s.key is not None})
        firsts = {s.key: number for number, s in reversed(list(enumerate(submissions))) if s.key not in stored}
        new = {number: s for number, s in enumerate(submissions) if s.key is None or firsts.get(s.key) == number}
        for claim in (s.claim for s in new.values() if s.claim):
            claim(connection, stream)
        batches = [([number], *encoded) for number, s in new.items() for encoded in s.batches or ()]
        if lone := {number: s.body.rstrip() + b"\n" for number, s in new.items() if s.batches is None}:
            types = catalog.types_of(stream, models)
            door, records = _door(stream, models), lines.records(b"".join(lone.values()), types)
            if not stream.position:
                door.check_times(records, types, [model.spec for model in models])
            batch = door.admit(records, types)
            batches.insert(0, (list(lone), batch, Blobs.of(batch.events)))

        ledger = Ledger(name, stream.position, [model.name for model in models], team.notes)
        for place, (owners, batch, blobs) in enumerate(batches):
            run, fresh = append(connection, catalog.stream(connection, stream.id) if place else stream, batch, blobs)
            ledger.enter(owners, batch, fresh, team.learn(run), run.start)
        answers = {number: (ledger.account if s.claim else ledger.reply)(number) for number, s in new.items()}
        keyed = {s.key: Reply(s.hash, answers[number]) for number, s in new.items() if s.key is not None}
        replies.add(connection, stream.id, keyed)
        stored |= keyed
        outcomes: list[str | Exception] = [
            answers[n] if s.key is None else replayed(s.hash, stored[s.key]) for n, s in enumerate(submissions)
        ]
        return outcomes, ledger.total, team


def _door(stream: Stream, models: Sequence[StoredModel]) -> Door:
    return Door(SOURCE, id_field=stream.id_field, readers=[model.spec.reads for model in models])
