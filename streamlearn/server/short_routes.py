"""The busiest routes, for events, predictions and choices. FastAPI's handling costs several times their work."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from typing import Any, NamedTuple, TypeVar, cast
from urllib.parse import parse_qs

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from streamlearn.errors import QueryError, StreamlearnError
from streamlearn.server.access import Access, Headers, media_type, require_json
from streamlearn.server.batching import Batcher
from streamlearn.server.memory import MemoryBudget
from streamlearn.server.problems import HttpError, invalid_request
from streamlearn.service.asking import choices, sizes
from streamlearn.service.requests import (
    ChooseRequest,
    PredictAtRequest,
    PredictRequest,
    QueryRequest,
    adapter,
    reading_options,
)
from streamlearn.service.serving.daemon import Daemon
from streamlearn.service.serving.decisions import PostedChoice
from streamlearn.service.serving.events import JSON, PostedEvents
from streamlearn.service.serving.predictions import AnyPredictRequest, SeparatePredictions
from streamlearn.service.wire import entry_kind

# A page on another origin can send none of these without asking first, and is then refused.
FORMATS = {
    "application/json": "json",
    "application/x-ndjson": "jsonl",
    "application/jsonl": "jsonl",
    "application/jsonlines": "jsonl",
    "application/x-jsonlines": "jsonl",
    "application/ndjson": "jsonl",
    "text/csv": "csv",
    "text/tab-separated-values": "tsv",
    "application/vnd.apache.arrow.stream": "arrow",
    "application/vnd.apache.arrow.file": "arrow",
}
READING = ("missing", "separator", "decimal", "time_format", "timezone")
MAX_KEY_LENGTH = 255

Parsed = TypeVar("Parsed", bound=QueryRequest)

_PARSERS = 2
_GROUPED_BYTES = 2**12  # A larger request for predictions is no quicker in a group, and would hold that up.
_WORTH_COLUMNS = 8  # So many predictions are quicker together, where each alone is slow.
_MOST_FAULTS = 10_000  # To list more would take much memory.
_ONE_PREDICTION = b'{%b"notes":%b,"model":%b,"position":%d,"predictions":[%b],"unusable":0}'


class JsonAnswer(NamedTuple):
    """This is the JSON of a result, and the class of its entries if it has any."""

    body: bytes
    entry_kind: str | None = None

    @classmethod
    def of(cls, result: BaseModel) -> "JsonAnswer":
        return cls(result.__pydantic_serializer__.to_json(result, exclude_unset=True), entry_kind(result))


class Post(NamedTuple):
    """This is a request to a short route, whose path has the `name` of a stream or a model."""

    name: str
    headers: Headers
    query: bytes
    body: bytes


Outcome = JsonAnswer | bytes | Exception
Respond = Callable[[Outcome], None]
ShortRoute = Callable[[Post, Respond], None]  # It either raises an error, or responds once in a later turn of the loop.


class ShortRoutes:
    """Each of these routes takes a request's bytes, and lets it join a group of like requests."""

    def __init__(self, daemon: Daemon, access: Access, memory: MemoryBudget) -> None:
        self._context, self._logger, self._access = daemon.context, daemon.decision_logger, access
        self.writer, self._predictor, self._memory = daemon.writer, daemon.predictor, memory
        self._parsers = ThreadPoolExecutor(_PARSERS)
        self._commits = Batcher[str, PostedEvents, bytes](self.writer.commit, self.writer.commit_at_once)
        self._predictions = Batcher[tuple[Any, ...], AnyPredictRequest, JsonAnswer](
            self._predict_group, self._predict_at_once
        )
        self._decisions = Batcher[tuple[Any, ...], PostedChoice, bytes](self._log_group, self._log_at_once)
        self._tasks: set[asyncio.Task[JsonAnswer | bytes]] = set()
        self.by_path: dict[tuple[str, str], ShortRoute] = {
            ("streams", "events"): self.feed,
            ("streams", "records"): self.feed_dicts,
            ("models", "predict"): self.predict,
            ("models", "predict_each"): self.predict,
            ("models", "predict_at"): self.predict_at,
            ("models", "choose"): self.choose,
        }

    def close(self) -> None:
        self._parsers.shutdown()
        self._commits.close()
        self._predictions.close()
        self._decisions.close()

    def feed(self, post: Post, respond: Respond) -> None:
        kind, charset = media_type(post.headers.get(b"content-type", b""))
        if kind not in FORMATS:
            raise HttpError(415, f"Send events with one of these as their Content-Type: {', '.join(FORMATS)}.")
        if post.headers.get(b"content-encoding", b"identity").lower() not in (b"identity", b"gzip", b"zstd"):
            raise HttpError(415, "A body may be compressed with gzip or zstd.")
        options = JSON
        if FORMATS[kind] != "json" or charset or post.query:
            options = reading_options({"format": FORMATS[kind], "encoding": charset, **_reading(post.query)})
        self._append(post.name, PostedEvents(post.body, options, _idempotency_key(post.headers)), respond)

    def feed_dicts(self, post: Post, respond: Respond) -> None:
        require_json(post.headers)
        self._append(post.name, PostedEvents(post.body, JSON, _idempotency_key(post.headers), are_dicts=True), respond)

    def predict(self, post: Post, respond: Respond) -> None:
        self._predict(PredictRequest, post, respond)

    def predict_at(self, post: Post, respond: Respond) -> None:
        self._predict(PredictAtRequest, post, respond)

    def choose(self, post: Post, respond: Respond) -> None:
        """Group the small requests that log a decision, and have the same options."""
        require_json(post.headers)
        request = _parsed(ChooseRequest, post.body) if len(post.body) <= _GROUPED_BYTES else None
        if request is None or not request.log:
            self._start(asyncio.to_thread(self._parse_and_choose, post), respond)
            return
        options = request.at, request.since, request.until, request.prior, request.level, request.names_keys
        self._decisions.submit((post.name, options), self._to_log(post, request), respond)

    async def commit(self, stream: str, posted: PostedEvents) -> bytes:
        """Commit events that have been parsed, together with those of other requests."""
        return (await outcome_of(lambda respond: self._commits.submit(stream, posted, respond))).body

    def _append(self, stream: str, posted: PostedEvents, respond: Respond) -> None:
        if posted.is_small:
            self._commits.submit(stream, posted, respond)
        else:
            self._start(self._parse_and_commit(stream, posted), respond)

    async def _parse_and_commit(self, stream: str, posted: PostedEvents) -> bytes:
        with self._memory.request():
            loop, context = asyncio.get_running_loop(), copy_context()
            await loop.run_in_executor(self._parsers, context.run, self.writer.prepare, stream, posted)
            return await self.commit(stream, posted)

    def _predict(self, kind: type[AnyPredictRequest], post: Post, respond: Respond) -> None:
        """Group the requests that differ only in the values of their one input."""
        require_json(post.headers)
        request = _parsed(kind, post.body) if len(post.body) <= _GROUPED_BYTES else None
        if request is None or request.inputs is None or len(request.inputs) != 1:
            self._start(asyncio.to_thread(self._parse_and_predict, kind, post), respond)
            return
        options = request.at, request.since, request.until, request.prior, request.level
        self._predictions.submit((post.name, kind, options, *request.inputs[0]), request, respond)

    def _parse_and_predict(self, kind: type[AnyPredictRequest], post: Post) -> JsonAnswer:
        with self._memory.request():
            sizes.reserve_for_json(post.body)
            return JsonAnswer.of(self._predictor.predict(post.name, _parsed(kind, post.body)))

    def _predict_at_once(self, key: tuple[Any, ...], requests: list[AnyPredictRequest]) -> list[JsonAnswer]:
        return _replies(key[0], self._predictor.predict_at_once(key[0], requests))

    def _predict_group(
        self, key: tuple[Any, ...], requests: list[AnyPredictRequest]
    ) -> Sequence[JsonAnswer | Exception]:
        """Answer a group in a thread. The first goes alone, which loads the kernels that the loop will need."""
        name, kind = key[:2]
        first, rest = self._predict_alone(name, requests[0]), requests[1:]
        if kind is PredictRequest and len(rest) >= _WORTH_COLUMNS:
            with suppress(StreamlearnError), self._memory.request():  # Each alone may fit where all do not.
                if together := self._predictor.predict_together(name, cast(list[PredictRequest], rest)):
                    return [first, *_replies(name, together)]
        return [first, *(self._predict_alone(name, request) for request in rest)]

    def _predict_alone(self, name: str, request: AnyPredictRequest) -> JsonAnswer | Exception:
        try:
            with self._memory.request():
                return JsonAnswer.of(self._predictor.predict(name, request))
        except StreamlearnError as error:
            return error

    def _to_log(self, post: Post, request: ChooseRequest) -> PostedChoice:
        self._access.check_token(post.headers, writes=True)
        return PostedChoice(request, post.body, _idempotency_key(post.headers))

    def _parse_and_choose(self, post: Post) -> JsonAnswer | bytes:
        with self._memory.request():
            sizes.reserve_for_json(post.body)
            request = _parsed(ChooseRequest, post.body)
            if not request.log:
                return JsonAnswer.of(choices.choose(self._context, post.name, request))
            [outcome] = self._logger.log(post.name, [self._to_log(post, request)])
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _log_at_once(self, key: tuple[Any, ...], group: list[PostedChoice]) -> list[bytes]:
        return self._logger.log_at_once(key[0], group)

    def _log_group(self, key: tuple[Any, ...], group: list[PostedChoice]) -> list[bytes | Exception]:
        with self._memory.request():
            return self._logger.log(key[0], group)

    def _start(self, work: Coroutine[Any, Any, JsonAnswer | bytes], respond: Respond) -> None:
        def finish(task: asyncio.Task[JsonAnswer | bytes]) -> None:
            self._tasks.discard(task)
            if not task.cancelled():
                error = task.exception()
                respond(error if isinstance(error, Exception) else task.result())

        task = asyncio.create_task(work)
        task.add_done_callback(finish)
        self._tasks.add(task)


async def outcome_of(start: Callable[[Respond], None]) -> JsonAnswer:
    """Wait for the response to some work, and raise it if it is an error."""
    future: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
    start(lambda outcome: None if future.cancelled() else future.set_result(outcome))
    outcome = await future
    if isinstance(outcome, Exception):
        raise outcome
    return JsonAnswer(outcome) if isinstance(outcome, bytes) else outcome


def _replies(name: str, found: SeparatePredictions) -> list[JsonAnswer]:
    """Write each entry as the JSON of a `Predictions`, without the cost of making one."""
    replies, model = [], to_json(name)
    account = to_json(found.account)[1:-1] + b"," if found.account else b""
    for entry in found.entries:
        text = entry.__pydantic_serializer__.to_json(entry, exclude_unset=True)
        notes = to_json([*found.notes, *entry.notes]) if entry.notes or found.notes else b"[]"
        replies.append(
            JsonAnswer(_ONE_PREDICTION % (account, notes, model, found.position, text), type(entry).__name__)
        )
    return replies


def _parsed(kind: type[Parsed], body: bytes) -> Parsed:
    try:
        request: Parsed = adapter(cast(type, kind)).validator.validate_json(body)
    except ValidationError as error:
        if error.error_count() > _MOST_FAULTS:
            raise QueryError('The request is not valid: its form is {"inputs": [{FIELD: VALUE}]}.') from None
        raise invalid_request(error.errors()) from None
    return request


def _reading(query: bytes) -> dict[str, object]:
    given = parse_qs(query.decode("latin-1"))
    if unknown := given.keys() - READING:
        raise QueryError(f"There is no option {min(unknown)!r}; those for reading a body are {', '.join(READING)}.")
    return {name: values if name == "missing" else values[-1] for name, values in given.items()}


def _idempotency_key(headers: Headers) -> str | None:
    key = headers.get(b"idempotency-key")
    if key is None:
        return None
    if not 0 < len(key) <= MAX_KEY_LENGTH:
        raise QueryError(f"An Idempotency-Key has from 1 to {MAX_KEY_LENGTH} characters.")
    return key.decode("latin-1")
