"""The events of HTTP requests. Many requests share one commit, and each gets its own answer."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from threading import Event

from pydantic_core import to_json

from streamlearn.batch import Batch
from streamlearn.errors import InputError, StoreError
from streamlearn.service.asking import sizes
from streamlearn.service.feeding.updates import CursorUpdate
from streamlearn.service.serving.idempotency import request_hash
from streamlearn.service.state import appending
from streamlearn.service.state.appending import AppendRequest, IdempotencyKey, Receipt
from streamlearn.service.state.context import Context
from streamlearn.service.state.stream import ResidentStream, StreamDefinition
from streamlearn.service.tally import Tally
from streamlearn.service.wire import SOURCE, Appended, SourceBatch
from streamlearn.sources.inputs import Body, IndependentLines, ReadRequest, Values
from streamlearn.sources.options import Options
from streamlearn.sources.plain import plain_json
from streamlearn.store.activity import SourceKey
from streamlearn.store.segments import Blobs

JSON = Options(format="json")

_SMALL_BYTES = 2**14
_REJECT_BYTES = 1000  # A reject takes so much memory on its way into the database.


@dataclass(slots=True)
class PostedEvents:
    """These are one request's events. Unless it is small, `HttpWriter.prepare` parses it before it joins a group."""

    body: bytes
    options: Options
    key: str | None = None
    are_dicts: bool = False  # The body holds a Python caller's dicts, which are read as a local `feed` reads them.
    batches: list[tuple[Batch, Blobs]] | None = None
    source: CursorUpdate | None = None  # A client that reads a source sets this, and is answered with an `Appended`.
    stored: tuple[ResidentStream, Receipt] | None = None  # The events are durable, but not yet learned.

    @property
    def is_small(self) -> bool:
        return self.options is JSON and len(self.body) < _SMALL_BYTES and self.body.startswith((b"{", b"["))

    def idempotency_key(self) -> IdempotencyKey | None:
        return None if self.key is None else IdempotencyKey(self.key, request_hash(_spelt(self.options), self.body))


class HttpWriter:
    """This parses the bodies of requests, and commits a group of them to one stream."""

    def __init__(self, context: Context) -> None:
        self._context = context

    def prepare(self, name: str, posted: PostedEvents) -> None:
        stream = self._context.stream_named(name)
        posted.batches = _parse(stream.definition_for_parsing(), posted, is_empty=not stream.head.position)

    def prepare_batch(self, message: SourceBatch, body: bytes, key: str | None) -> PostedEvents:
        """Check and encode a part of a source that a client has read."""
        batch, update = message.batch(), CursorUpdate(self._context, message.stream_id, message.claim)
        return PostedEvents(body, Options(), key, batches=[(batch, Blobs.of(batch.events))], source=update)

    def commit(self, name: str, group: Sequence[PostedEvents]) -> list[bytes | Exception]:
        """Return the JSON of each one's answer, or its error, once all are durable."""
        if any(posted.stored for posted in group):
            fresh = [posted for posted in group if not posted.stored]
            answers = iter(self.commit(name, fresh) if fresh else ())
            return [_learn_stored(posted, *posted.stored) if posted.stored else next(answers) for posted in group]
        try:
            stream = self._context.stream_named(name)
            receipts = appending.append(self._context, stream, [_request(stream, posted) for posted in group])
        except Exception as error:
            if len(group) == 1 or isinstance(error, StoreError):
                return [error] * len(group)
            return [self.commit(name, [alone])[0] for alone in group]  # One's fault is not the others'.
        self._count(name, group, receipts)
        return [_answer(stream.definition, *pair) for pair in zip(group, receipts, strict=True)]

    def commit_at_once(self, name: str, group: Sequence[PostedEvents]) -> list[bytes]:
        """Do as `commit` does, if that means no wait but for one write to a local disk. Otherwise answer none."""
        stream = self._context.remembered(name)
        if stream is None or not stream.store.is_local:
            return []
        requests = []
        for posted in group:
            request = _plain_request(stream, posted)
            if request is None:
                return []
            requests.append(request)
        definition, receipts = stream.definition, appending.append_at_once(self._context, stream, requests)
        if receipts is None:
            return []
        self._count(name, group, receipts)
        if any(receipt.unlearned for receipt in receipts):
            for posted, receipt in zip(group, receipts, strict=True):
                posted.stored = stream, receipt
            return []
        return [_answer(definition, *pair) for pair in zip(group, receipts, strict=True)]

    def _count(self, name: str, group: Sequence[PostedEvents], receipts: Sequence[Receipt]) -> None:
        """Count each request's records for its source. Those that an idempotency key stops are duplicates."""
        count, http = self._context.sources.count, _http_source(name)
        for posted, receipt in zip(group, receipts, strict=True):
            claim, tally = posted.source and posted.source.claim, receipt.tally
            source = SourceKey.of(name, "file", claim.cursor.path) if claim else http
            rejected = sum(tally.rejected.values()) if tally.rejected else 0
            if receipt.is_repeat:
                count(source, 0, tally.accepted + tally.duplicates + rejected, 0)
            else:
                count(source, tally.accepted, tally.duplicates, rejected)

    def note_refusal(self, name: str, error: Exception) -> None:
        """Note that a request with events for this stream was refused."""
        stream = self._context.remembered(name)
        self._context.sources.refuse(_http_source(name), error, stream.definition.types if stream else ())


@lru_cache(maxsize=1024)
def _http_source(stream: str) -> SourceKey:
    return SourceKey(stream, "http", "HTTP")


@lru_cache(maxsize=64)
def _spelt(options: Options) -> str:
    return repr(sorted(item for item in vars(options).items() if item[1]))


def _learn_stored(posted: PostedEvents, stream: ResidentStream, receipt: Receipt) -> bytes:
    receipt.tally.skipped.clear()
    appending.learn(stream, receipt)
    return _answer(stream.definition, posted, receipt)


def _plain_request(stream: ResidentStream, posted: PostedEvents) -> AppendRequest | None:
    """Read a body as rows, unless it needs the full parser, as a stream's first events do to be screened."""
    if posted.batches is not None or not stream.head.position:
        return None
    records = plain_json(posted.body)
    rows = records and stream.definition.plain_reader.read(records)
    return AppendRequest(rows, key=posted.idempotency_key()) if rows else None


def _request(stream: ResidentStream, posted: PostedEvents) -> AppendRequest:
    if request := _plain_request(stream, posted):
        return request
    if posted.batches is None:
        posted.batches = _parse(stream.definition_for_parsing(), posted, is_empty=not stream.head.position)
    return AppendRequest(None, posted.batches, posted.source, posted.idempotency_key())


def _parse(definition: StreamDefinition, posted: PostedEvents, is_empty: bool) -> list[tuple[Batch, Blobs]]:
    types, body = definition.types, posted.body
    source = _dicts(body) if posted.are_dicts else Body(SOURCE, body)
    validator = definition.validator(Values.name if posted.are_dicts else SOURCE)
    if posted.is_small and not posted.are_dicts and body.startswith(b"{") and b"\n" not in body.rstrip():
        # Whatever such a line holds, it is one record.
        parts = iter([IndependentLines(SOURCE).records(body.rstrip() + b"\n", types)])
    else:
        parts = (part.parse(types) for part in source.parts(ReadRequest(posted.options, lambda: types, Event())))
    batches: list[tuple[Batch, Blobs]] = []
    for records in parts:
        if not len(records.frame):
            continue
        if not batches:
            validator.screen(records, types, definition.specs, is_empty=is_empty, is_whole=True)
        batch = validator.admit(records, types)
        blobs = Blobs.of(batch.events)
        batches.append((batch, blobs))
        columns = int(batch.events.typed.estimated_size() + batch.events.unread.estimated_size())
        sizes.reserve(columns + blobs.size + _REJECT_BYTES * len(batch.rejects), "send smaller bodies")
    return batches


def _dicts(body: bytes) -> Values:
    sizes.reserve_for_json(body)
    try:
        records = json.loads(body)
    except (ValueError, RecursionError):
        records = None
    if type(records) is not list:
        raise InputError("The body must be a JSON array of objects.")
    return Values(records)


def _answer(definition: StreamDefinition, posted: PostedEvents, receipt: Receipt) -> bytes:
    """Return the JSON of an `Appended` or a `Received`."""
    name, tally, position = definition.stream.name, receipt.tally, receipt.position
    if posted.source:
        return to_json(Appended(position=position, tally=tally, notes=receipt.notes))
    if receipt.notes or tally != Tally(tally.accepted):
        return to_json(tally.fields(name, position, definition.named, receipt.notes) | {"rejects": receipt.rejects})
    return b"%b%d}" % (_start_of_answer(name, tally.accepted, *definition.named), position)


@lru_cache(maxsize=1024)
def _start_of_answer(stream: str, accepted: int, *models: str) -> bytes:
    """If every event was accepted and learned, answers differ only in the position, which comes last."""
    fields = Tally(accepted).fields(stream, 0, models, [])
    del fields["position"]
    return to_json(fields | {"rejects": [], "position": 0}).removesuffix(b"0}")
