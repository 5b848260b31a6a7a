"""Group commit: many requests share one transaction and one fsync, and each gets its own account."""

import time
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from threading import Event

import numpy as np
import xxhash

from streamlearn.batch import Batch, Reject
from streamlearn.errors import InputError, LimitError, StreamlearnError
from streamlearn.limits import settings
from streamlearn.numerics import Mask
from streamlearn.service.context import Context
from streamlearn.service.feed import TELLING_RECORDS
from streamlearn.service.results import Received, RejectedRecord
from streamlearn.service.tally import Tally
from streamlearn.service.team import Behind, Team
from streamlearn.sources.body import Body
from streamlearn.sources.door import Door
from streamlearn.sources.inputs import Request
from streamlearn.sources.options import Options
from streamlearn.store import catalog, replies
from streamlearn.store.append import append
from streamlearn.store.catalog import StoredModel, Stream
from streamlearn.store.connection import Connection
from streamlearn.store.replies import Reply
from streamlearn.store.segments import Blobs

_SOURCE = "the request"
_LINE_BYTES = 2**14
_REJECTS_SHOWN, _RECORD_BYTES_SHOWN = 100, 1000
_EXPANSION = 32  # A byte of CSV can take 16 in a column, but nothing honest takes more.


@dataclass
class Submission:
    """One request's events. Unless it is a lone line, `Intake.prepare` parses it before it joins a group."""

    body: bytes
    options: Options
    key: str | None = None
    batches: list[tuple[Batch, Blobs]] | None = None

    @property
    def is_line(self) -> bool:
        """One small JSON object. Those of a group are parsed together, as parsing has a fixed cost."""
        body = self.body
        return self.options is JSON and len(body) < _LINE_BYTES and body[:1] == b"{" and b"\n" not in body.rstrip()

    @property
    def hash(self) -> str:
        return xxhash.xxh3_128_hexdigest(self.body)


JSON = Options(format="json")
_LINES = Options(format="jsonl")


@dataclass
class _Account:
    tally: Tally = field(default_factory=Tally)
    rejects: list[Reject] = field(default_factory=list)
    position: int = 0


class Intake:
    """One thread at a time may commit to each stream."""

    def __init__(self, context: Context) -> None:
        self._context, self._store = context, context.store
        self._teams: dict[str, Team] = {}

    def prepare(self, name: str, submission: Submission) -> None:
        stream, models = self._store.reading(partial(_stream_and_models, name))
        submission.batches = list(_parse(submission.body, submission.options, stream, models, lines=False))

    def commit(self, name: str, submissions: Sequence[Submission]) -> list[str | StreamlearnError]:
        """Each one's reply, as the JSON of a `Received`, once all are durable."""
        while True:
            began = time.perf_counter()
            try:
                outcomes, total, team = self._store.writing(partial(self._write, name, submissions))
            except Behind as behind:
                behind.catch_up()
                continue
            team.committed()
            self._context.observe(name, total, time.perf_counter() - began)
            return outcomes

    def keep_only(self, streams: Container[str]) -> None:
        for name in [name for name in list(self._teams) if name not in streams]:
            self._teams.pop(name, None)

    def _write(
        self, name: str, submissions: Sequence[Submission], connection: Connection
    ) -> tuple[list[str | StreamlearnError], Tally, Team]:
        stream = catalog.stream_named(connection, name, lock=True)
        models = catalog.models_of(connection, stream.id)
        team = self._teams.get(name) or self._teams.setdefault(name, Team(self._context))
        team.begin(stream, models)

        stored = replies.find(connection, stream.id, {s.key for s in submissions if s.key is not None})
        firsts = {s.key: index for index, s in reversed(list(enumerate(submissions))) if s.key not in stored}
        new = [index for index, s in enumerate(submissions) if s.key is None or firsts.get(s.key) == index]
        accounts, total = {index: _Account() for index in new}, Tally()
        for owners, batch, blobs in _batches(submissions, new, stream, models):
            stream = catalog.stream(connection, stream.id) if total.accepted or total.rejected else stream
            run, fresh = append(connection, stream, batch, blobs)
            _settle([accounts[index] for index in owners], batch, fresh, team.learn(run), run.start, total)

        names, texts = [model.name for model in models], {}
        for index, account in accounts.items():
            fields = account.tally.fields(name, account.position or stream.position, names, team.notes)
            texts[index] = Received(**fields, rejects=list(map(_shown, account.rejects))).model_dump_json()
        keyed = {s.key: Reply(s.hash, texts[i]) for i, s in enumerate(submissions) if i in texts and s.key is not None}
        replies.add(connection, stream.id, keyed)
        stored |= keyed
        return (
            [texts[i] if s.key is None else _replayed(s, stored[s.key]) for i, s in enumerate(submissions)],
            total,
            team,
        )


def _stream_and_models(name: str, connection: Connection) -> tuple[Stream, list[StoredModel]]:
    stream = catalog.stream_named(connection, name)
    return stream, catalog.models_of(connection, stream.id)


def _parse(
    body: bytes, options: Options, stream: Stream, models: list[StoredModel], lines: bool
) -> Iterator[tuple[Batch, Blobs]]:
    types, door = catalog.types_of(stream, models), Door(_SOURCE, id_field=stream.id_field)
    room, first = _EXPANSION * settings().max_body_bytes, True
    for part in Body(_SOURCE, body, separate=lines).parts(Request(options, lambda: types, Event())):
        if len((records := part.parse(types)).frame):
            if first and not lines and len(records.frame) >= TELLING_RECORDS:
                door.check_first(records, types, [model.spec for model in models])
            first, batch = False, door.admit(records, types)
            blobs = Blobs.of(batch.events)
            if (room := room - blobs.size - 500 * len(batch.rejects)) < 0:
                raise LimitError("The request's records are too many to hold at once; send them in smaller bodies.")
            yield batch, blobs


def _batches(
    submissions: Sequence[Submission], new: list[int], stream: Stream, models: list[StoredModel]
) -> Iterator[tuple[list[int], Batch, Blobs]]:
    """Each batch with the submissions that own its records: one for all of them, or one for each."""
    if lines := [index for index in new if submissions[index].batches is None]:
        joined = b"".join(submissions[index].body.rstrip() + b"\n" for index in lines)
        [(batch, blobs)] = _parse(joined, _LINES, stream, models, lines=True)
        yield lines, batch, blobs
    for index in new:
        for batch, blobs in submissions[index].batches or ():
            yield [index], batch, blobs


def _settle(
    accounts: list[_Account], batch: Batch, fresh: Mask, faults: dict[str, dict[str, Mask]], start: int, total: Tally
) -> None:
    """Enter a committed batch in its owners' accounts."""
    shared = len(accounts) > 1
    for reject in batch.rejects:
        account = accounts[reject.line - 1 if shared else 0]
        account.tally.reject([reject.reason])
        if len(account.rejects) < _REJECTS_SHOWN:
            account.rejects.append(reject._replace(line=1) if shared else reject)
    sizes = [int(not account.rejects) for account in accounts] if shared else [batch.events.count]
    stops = np.append(0, fresh.cumsum())[np.cumsum(sizes)].tolist()
    for account, size, first, stop in zip(accounts, sizes, [0, *stops], stops, strict=False):
        account.tally.accepted += stop - first
        account.tally.duplicates += size - (stop - first)
        account.position = start + stop
        for model, masks in faults.items():
            account.tally.skip(model, masks, slice(first, stop))
    total.add(Tally.of(batch, stops[-1], faults))


def _shown(reject: Reject) -> RejectedRecord:
    record = reject.record[:_RECORD_BYTES_SHOWN].decode(errors="backslashreplace")
    return RejectedRecord(line=reject.line, reason=reject.reason, record=record)


def _replayed(submission: Submission, stored: Reply) -> str | StreamlearnError:
    if stored.request_hash == submission.hash:
        return stored.reply
    return InputError("This Idempotency-Key was already used with another body; give each request a key of its own.")
