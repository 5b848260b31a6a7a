"""The one way by which events enter a log: from files, Python, HTTP, a client and Kafka alike.

Some requests share one transaction, and so one fsync. Each is stored whole or not at all, and gets its own receipt.
The stream's models then learn the events, which tells what each of them skips.
"""

import json
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from itertools import groupby
from random import Random
from typing import NamedTuple, Protocol

import numpy as np

from streamlearn.batch import Batch, Reject
from streamlearn.errors import BackfilledError, DamagedError, InputError, LimitError, StoreError
from streamlearn.model.conflicts import Conflicts
from streamlearn.model.rows import EventRows
from streamlearn.service.results import Fed, RejectedRecord
from streamlearn.service.state.context import Context
from streamlearn.service.state.learner import Learner
from streamlearn.service.state.stream import ResidentStream, WouldBlock
from streamlearn.service.tally import Tally
from streamlearn.sources.plain import MOST_RECORDS
from streamlearn.store import catalog, replies
from streamlearn.store.append import append as append_batch
from streamlearn.store.append import append_rows, try_append_rows
from streamlearn.store.backend import Locked
from streamlearn.store.catalog import Head, Stream
from streamlearn.store.compact import compact
from streamlearn.store.connection import Connection
from streamlearn.store.replies import Reply
from streamlearn.store.run import Mark, Run
from streamlearn.store.segments import Blobs

_REJECTS_SHOWN = 100
_COMMITS_A_MERGE = 512
_chance = Random()  # The host program may have seeded the shared one.


class SourceUpdate(Protocol):
    """This is the cursor or offsets that a source stores in the transaction of its events, so that they count once."""

    def before(self, connection: Connection, stream: Stream) -> None:
        """Compare and set the source's place, or raise if another process has moved it. The stream is locked."""

    def after(self, connection: Connection, run: Run, refused: Sequence[Reject]) -> None:
        """Take note of what the records have become."""


class IdempotencyKey(NamedTuple):
    """A request that comes again with its key is answered as before, and stores nothing."""

    text: str
    request_hash: str
    answer: str | None = None  # This is kept for a retry, if the request is answered with other than its receipt.

    def check(self, stored: Reply) -> None:
        if stored.request_hash != self.request_hash:
            raise InputError(
                "This Idempotency-Key was already used with another body, type or options; give each request a key "
                "of its own."
            )


class AppendRequest(NamedTuple):
    """A request holds validated events: a few as `rows`, or else any number as `batches`."""

    rows: EventRows | None = None
    batches: Sequence[tuple[Batch, Blobs]] = ()
    source: SourceUpdate | None = None
    key: IdempotencyKey | None = None


class _Appended(NamedTuple):
    """These are committed events that the models have yet to see.

    Without `events`, they must be read back from the log.
    """

    start: Mark | None
    end: Head
    size: int
    events: EventRows | Run | None


@dataclass(slots=True)
class Receipt:
    """A receipt says what became of one request. Its accepted events end at `position`."""

    position: int
    tally: Tally
    rejects: list[RejectedRecord] = field(default_factory=list)  # These are the first few.
    notes: list[str] = field(default_factory=list)
    is_repeat: bool = False  # An earlier request with its idempotency key stored the events.
    first_answer: bytes | None = None  # That request's key had this answer.
    unlearned: list[_Appended] = field(default_factory=list)

    @property
    def cost(self) -> int:
        """Return about how many bytes its events hold until they have been learned."""
        return sum(part.events.cost for part in self.unlearned if isinstance(part.events, Run))

    def as_reply(self, key: IdempotencyKey) -> Reply:
        """Return what is stored under the request's key.

        What the models skip is not known before the commit, so a retry works that out from the log.
        """
        if key.answer:
            return Reply(key.request_hash, key.answer)
        tally, rejects = self.tally, [reject.model_dump() for reject in self.rejects]
        facts = [self.position, tally.accepted, tally.duplicates, tally.rejected, rejects]
        if tally.conflicts:
            facts.append(asdict(tally.conflicts))
        return Reply(key.request_hash, json.dumps(facts))

    @classmethod
    def of_reply(cls, key: IdempotencyKey, reply: Reply) -> "Receipt":
        key.check(reply)
        if key.answer:
            return cls(0, Tally(), is_repeat=True, first_answer=reply.reply.encode())
        position, accepted, duplicates, rejected, rejects, *conflicts = json.loads(reply.reply)
        tally = Tally(accepted, duplicates, rejected, conflicts=Conflicts(**conflicts[0]) if conflicts else None)
        receipt = cls(position, tally, [RejectedRecord(**each) for each in rejects])
        receipt.is_repeat = True
        if accepted:
            receipt.unlearned.append(_Appended(None, Head(position, 0, 0, 0), accepted, None))
        return receipt


def append(
    context: Context, stream: ResidentStream, requests: Sequence[AppendRequest], only_unopposed: bool = False
) -> list[Receipt]:
    """Commit the requests and learn their events. If one of them raises an error, none is stored.

    The learners are held throughout, so that no query of this process finds them behind the log. With
    `only_unopposed`, the stream need not have been refreshed: if it has changed, nothing is done or returned.
    """
    began = time.perf_counter()
    with stream.appending:
        learners = [stream.acquire(model) for model in stream.definition.models]
        try:
            receipts = _commit_unopposed(stream, requests) if only_unopposed else commit(stream, requests)
            if receipts is None:
                return []
            for learner in learners:
                _learn(stream, learner, receipts)
        finally:
            for learner in learners:
                stream.release(learner)
    _observe(context, stream, receipts, began)
    return receipts


def append_at_once(context: Context, stream: ResidentStream, requests: Sequence[AppendRequest]) -> list[Receipt] | None:
    """Do as `append` does for a caller that cannot wait, such as an event loop.

    Nothing is done or returned if a lock is held, the stream has changed, or a model is behind or due for a snapshot.
    Should a kernel turn out not to be loaded, the receipts keep their `unlearned`, and the caller must `learn` them.
    """
    began, learners = time.perf_counter(), []
    if not stream.appending.acquire(blocking=False):
        return None
    try:
        for model in stream.definition.models:
            learner = stream.acquire_at_once(model, stream.head)
            if learner is None:
                return None
            learners.append(learner)
            if learner.is_snapshot_due():
                return None
        try:
            receipts = _commit_unopposed(stream, requests, patient=False)
        except Locked:
            return None
        if receipts is None:
            return None
        with suppress(WouldBlock):
            for learner in learners:
                _learn(stream, learner, receipts, save=False)
            for receipt in receipts:
                receipt.unlearned.clear()
    finally:
        for learner in learners:
            stream.release(learner)
        stream.appending.release()
    _observe(context, stream, receipts, began)
    return receipts


def _observe(context: Context, stream: ResidentStream, receipts: Sequence[Receipt], began: float) -> None:
    if context.observe:
        tallies = [receipt.tally for receipt in receipts if not receipt.is_repeat]
        context.observe(stream.definition.stream.name, Tally.sum(tallies), time.perf_counter() - began)


def feed_plain(context: Context, name: str, events: object) -> Fed | None:
    """Append a dict, or a short list of them, as rows. Return None, with nothing done, if they need the full parser."""
    records = [events] if type(events) is dict else events
    if type(records) is not list or not 0 < len(records) <= MOST_RECORDS:
        return None
    remembered = context.remembered(name)
    fed = remembered and _feed_rows(context, remembered, records, only_unopposed=True)
    return fed or _feed_rows(context, context.stream_named(name), records, only_unopposed=False)


def _feed_rows(context: Context, stream: ResidentStream, records: list[object], only_unopposed: bool) -> Fed | None:
    definition = stream.definition
    rows = definition.plain_reader.read(records) if stream.head.position else None  # First events are screened.
    receipts = rows and append(context, stream, [AppendRequest(rows)], only_unopposed)
    if not receipts:
        return None
    merge_now_and_then(stream)
    [receipt] = receipts
    return Fed(**receipt.tally.fields(definition.stream.name, receipt.position, definition.named, receipt.notes))


def merge_now_and_then(stream: ResidentStream) -> None:
    """Merge small segments after some commits. Chance picks them, so that many short feeds also come to it."""
    if _chance.random() * _COMMITS_A_MERGE < 1:
        with suppress(StoreError):
            compact(stream.store, stream.id)


def learn(stream: ResidentStream, receipt: Receipt) -> None:
    """Do the second half of `append`, for a feed that has the halves run side by side."""
    for model in stream.definition.models:
        learner = stream.acquire(model)
        try:
            _learn(stream, learner, [receipt])
        finally:
            stream.release(learner)


def commit(stream: ResidentStream, requests: Sequence[AppendRequest]) -> list[Receipt]:
    """Do the first half of `append`. As a rule, rows find the log as this process last saw it, and need no read."""
    return _commit_unopposed(stream, requests) or stream.store.writing(partial(_commit_locked, stream, requests))


def _commit_unopposed(
    stream: ResidentStream, requests: Sequence[AppendRequest], patient: bool = True
) -> list[Receipt] | None:
    definition, before = stream.definition, stream.head
    if before.version != definition.stream.version:
        return None
    rows = EventRows(definition.types, [], [])
    receipts, reply = [], None
    for request in requests:
        if request.rows is None or request.rows.types is not rows.types or request.source or (request.key and reply):
            return None
        rows.typed.extend(request.rows.typed)
        rows.unread.extend(request.rows.unread)
        receipts.append(Receipt(before.position + len(rows.typed), Tally(len(request.rows.typed))))
        if request.key:
            reply = request.key.text, receipts[-1].as_reply(request.key)
    after = try_append_rows(stream.store, definition.stream, before, rows, reply, patient)
    if after is None:
        return None
    stream.head = after
    _share_out(before, after, [request.rows for request in requests if request.rows], receipts)
    return receipts


def _share_out(before: Head, after: Head, parts: Sequence[EventRows], receipts: Sequence[Receipt]) -> None:
    """Give each receipt its part of one commit's rows."""
    start = Mark(before.position, before.chain)
    for rows, receipt in zip(parts, receipts, strict=True):
        if count := len(rows.typed):
            end = Head(start.position + count, after.chain, after.arrival, after.version)
            receipt.unlearned.append(_Appended(start, end, count, rows))
            start = Mark(end.position, end.chain)


def _commit_locked(
    resident: ResidentStream, requests: Sequence[AppendRequest], connection: Connection
) -> list[Receipt]:
    stream_id = catalog.stream(connection, resident.id, lock=True).id
    stored = replies.find(connection, stream_id, {request.key.text for request in requests if request.key})
    seen, new = set(stored), dict[int, AppendRequest]()
    for number, request in enumerate(requests):
        if request.key is None or request.key.text not in seen:
            new[number] = request
        if request.key:
            seen.add(request.key.text)

    stored_now: list[Receipt] = []
    for types, alike in groupby(new.values(), key=lambda request: request.rows and request.rows.types):
        if types is None:
            stored_now += [_store_batches(connection, stream_id, request) for request in alike]
        else:
            stored_now += _store_rows(connection, stream_id, [request.rows for request in alike if request.rows])

    receipts = dict(zip(new, stored_now, strict=True))
    for number, request in enumerate(requests):
        if request.key and number in new:
            stored[request.key.text] = receipts[number].as_reply(request.key)
            replies.add(connection, stream_id, request.key.text, stored[request.key.text])
        elif request.key:
            receipts[number] = Receipt.of_reply(request.key, stored[request.key.text])
    return [receipts[number] for number in range(len(requests))]


def _store_rows(connection: Connection, stream_id: int, parts: Sequence[EventRows]) -> list[Receipt]:
    """Store several requests' rows as one segment."""
    stream = catalog.stream(connection, stream_id)
    after, kept, conflicts = append_rows(connection, stream, parts)
    receipts, position = [], stream.position
    for rows, fresh, found in zip(parts, kept, conflicts, strict=True):
        accepted = len(fresh.typed)
        position += accepted
        receipts.append(Receipt(position, Tally(accepted, len(rows.typed) - accepted, conflicts=found)))
    _share_out(stream.head, after, kept, receipts)
    return receipts


def _store_batches(connection: Connection, stream_id: int, request: AppendRequest) -> Receipt:
    if request.source:
        request.source.before(connection, catalog.stream(connection, stream_id))
    stream = catalog.stream(connection, stream_id)
    receipt = Receipt(stream.position, Tally())
    for number, (batch, blobs) in enumerate(request.batches):
        stream = catalog.stream(connection, stream_id) if number else stream
        run, conflicts, notes = append_batch(connection, stream, batch, blobs)
        receipt.notes += [note for note in notes if note not in receipt.notes]
        receipt.position = run.stop
        receipt.tally.add(Tally.of(batch, run.events.count, conflicts))
        receipt.rejects += map(RejectedRecord.of, batch.rejects[: _REJECTS_SHOWN - len(receipt.rejects)])
        if run.events.count:
            end = Head(run.stop, run.end.chain, int(run.arrivals[-1, 1]), stream.version)
            receipt.unlearned.append(_Appended(stream.end, end, run.events.count, run))
        if request.source:
            request.source.after(connection, run, batch.rejects)
    return receipt


def _learn(stream: ResidentStream, learner: Learner, receipts: Sequence[Receipt], save: bool = True) -> None:
    """Have one model learn the receipts' events.

    A model that cannot learn, being too large, on a damaged log or short of a backfill, stops no other.
    """
    model = learner.model
    failure = stream.failures.get(model.id)
    try:
        for receipt in receipts if failure is None else ():
            for part in receipt.unlearned:
                if skipped := _follow(stream, learner, part):
                    receipt.tally.skip(model.name, skipped)
        if save:
            learner.save_if_due()
    except BackfilledError as error:  # Another process may mend this at any time, and finding it again is quick.
        failure = str(error)
    except (DamagedError, LimitError) as error:
        failure = stream.failures[model.id] = str(error)
    if failure is not None:
        for receipt in receipts:
            if model.id in stream.failures and receipt.tally.accepted:
                receipt.tally.skipped[model.name] = {"the model cannot learn": receipt.tally.accepted}
            receipt.notes.append(f"{model.name} is not learning, but the events are kept: {failure}")


def _follow(stream: ResidentStream, learner: Learner, part: _Appended) -> Counter[str] | None:
    """Bring a learner past some committed events, and count those that it skips by reason."""
    start, events = part.end.position - part.size, part.events
    if learner.mark != part.start:
        is_past = learner.position > start and stream.log.holds(learner.mark)
        if is_past or events is None:
            return _skipped_in_log(stream, learner, start, part.end.position, is_past)
        learner.seek(start)
    if isinstance(events, EventRows) and events.types is stream.definition.types:
        reasons = learner.learn_rows(events, part.end.arrival, Mark(part.end.position, part.end.chain))
        return Counter(reasons) if reasons else None
    if isinstance(events, Run):
        return _counted(learner.learn(events))
    return _skipped_in_log(stream, learner, start, part.end.position, is_past=False)


def _skipped_in_log(stream: ResidentStream, learner: Learner, start: int, stop: int, is_past: bool) -> Counter[str]:
    """Count the events that a model skips by reading them back. A query may have taken its learner past them."""
    if not is_past or learner.position < stop:
        learner.seek(stop)
    skipped = Counter[str]()
    for run in stream.log.live_events(start, stop, learner.fields, as_of=0):
        skipped += _counted(learner.state.faults(run.events, run.arrivals))
    return skipped


def _counted(faults: dict[str, np.ndarray]) -> Counter[str]:
    return Counter({reason: int(mask.sum()) for reason, mask in faults.items()})
