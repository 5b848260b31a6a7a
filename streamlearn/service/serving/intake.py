"""The events of HTTP requests. Many requests share one commit, and each gets its own answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from threading import Event

from streamlearn.batch import Batch
from streamlearn.errors import StoreError
from streamlearn.service.asking import sizes
from streamlearn.service.results import Received
from streamlearn.service.serving.once import request_hash
from streamlearn.service.state.appending import AppendRequest, IdempotencyKey, Receipt, SourceUpdate, append
from streamlearn.service.state.context import Context
from streamlearn.service.state.stream import ResidentStream, StreamDefinition
from streamlearn.service.wire import SOURCE, Appended
from streamlearn.sources.body import Body, Lines
from streamlearn.sources.inputs import Request
from streamlearn.sources.options import Options
from streamlearn.sources.plain import plain_json
from streamlearn.store.segments import Blobs

JSON = Options(format="json")

_SMALL_BYTES = 2**14
_REJECT_BYTES = 1000  # A reject takes so much memory on its way into the database.


@dataclass(slots=True)
class Submission:
    """One request's events. Unless it is small, `Intake.prepare` parses it before it joins a group."""

    body: bytes
    options: Options
    key: str | None = None
    batches: list[tuple[Batch, Blobs]] | None = None
    source: SourceUpdate | None = None  # A client that reads a source sets this, and is answered with an `Appended`.

    @property
    def is_small(self) -> bool:
        return self.options is JSON and len(self.body) < _SMALL_BYTES and self.body.startswith((b"{", b"["))

    def idempotency_key(self) -> IdempotencyKey | None:
        if self.key is None:
            return None
        manner = repr(sorted(item for item in vars(self.options).items() if item[1]))
        return IdempotencyKey(self.key, request_hash(manner, self.body))


class Intake:
    def __init__(self, context: Context) -> None:
        self._context = context

    def prepare(self, name: str, submission: Submission) -> None:
        stream = self._context.stream_named(name)
        submission.batches = _parse(stream.definition, submission, is_empty=not stream.head.position)

    def commit(self, name: str, submissions: Sequence[Submission]) -> list[str | Exception]:
        """Return the JSON of each one's answer, or its error, once all are durable."""
        try:
            stream = self._context.stream_named(name)
            receipts = append(self._context, stream, [_request(stream, submission) for submission in submissions])
        except Exception as error:
            if len(submissions) == 1 or isinstance(error, StoreError):
                return [error] * len(submissions)
            return [self.commit(name, [alone])[0] for alone in submissions]  # One's fault is not the others'.
        return [_answer(stream.definition, *pair) for pair in zip(submissions, receipts, strict=True)]


def _request(stream: ResidentStream, submission: Submission) -> AppendRequest:
    key, is_empty = submission.idempotency_key(), not stream.head.position
    if submission.batches is None and not is_empty:
        records = plain_json(submission.body)
        rows = records and stream.definition.plain_reader.read(records)
        if rows:
            return AppendRequest(rows, key=key)
    if submission.batches is None:
        submission.batches = _parse(stream.definition, submission, is_empty)
    return AppendRequest(None, submission.batches, submission.source, key)


def _parse(definition: StreamDefinition, submission: Submission, is_empty: bool) -> list[tuple[Batch, Blobs]]:
    types, validator, body = definition.types, definition.validator(SOURCE), submission.body
    if (
        submission.is_small and body.startswith(b"{") and b"\n" not in body.rstrip()
    ):  # Whatever it holds, it is one record.
        parts = iter([Lines(SOURCE).records(body.rstrip() + b"\n", types)])
    else:
        request = Request(submission.options, lambda: types, Event())
        parts = (part.parse(types) for part in Body(SOURCE, body).parts(request))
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


def _answer(definition: StreamDefinition, submission: Submission, receipt: Receipt) -> str:
    if submission.source:
        return Appended(position=receipt.position, tally=receipt.tally, notes=receipt.notes).model_dump_json()
    fields = receipt.tally.fields(definition.stream.name, receipt.position, definition.named, receipt.notes)
    return Received(**fields, rejects=receipt.rejects).model_dump_json()
