"""POST /streams/{stream}/events."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import lru_cache
from urllib.parse import parse_qs

from streamlearn.errors import QueryError
from streamlearn.server.access import Headers
from streamlearn.server.groups import Groups
from streamlearn.server.memory import MemoryBudget
from streamlearn.server.problems import Refusal
from streamlearn.service.options import reading_options
from streamlearn.service.serving.intake import JSON, Intake, Submission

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

_PARSERS = 2


@lru_cache(maxsize=64)
def media_type(header: bytes) -> tuple[str, str | None]:
    """The body's type and character set.

    >>> media_type(b'Text/CSV; charset="latin-1"')
    ('text/csv', 'latin-1')
    """
    kind, _, parameters = header.decode("latin-1").lower().partition(";")
    charset = parameters.partition("charset=")[2].partition(";")[0].strip(' "')
    return kind.strip(), None if charset in ("", "utf-8", "utf8") else charset


class EventsRoute:
    def __init__(self, intake: Intake, memory: MemoryBudget) -> None:
        self._intake, self._memory, self._parsers = intake, memory, ThreadPoolExecutor(_PARSERS)
        self._commits = Groups[str, Submission, str](intake.commit)

    async def __call__(self, stream: str, headers: Headers, query: bytes, body: bytes) -> bytes:
        kind, charset = media_type(headers.get(b"content-type", b""))
        if kind not in FORMATS:
            raise Refusal(415, f"Send events with one of these as their Content-Type: {', '.join(FORMATS)}.")
        if headers.get(b"content-encoding", b"identity").lower() not in (b"identity", b"gzip", b"zstd"):
            raise Refusal(415, "A body may be compressed with gzip or zstd.")
        options = JSON
        if FORMATS[kind] != "json" or charset or query:
            options = reading_options({"format": FORMATS[kind], "encoding": charset, **_reading(query)})
        submission = Submission(body, options, _idempotency_key(headers))
        if submission.is_small:
            return (await self.commit(stream, submission)).encode()
        with self._memory.request():
            loop, context = asyncio.get_running_loop(), copy_context()
            await loop.run_in_executor(self._parsers, context.run, self._intake.prepare, stream, submission)
            return (await self.commit(stream, submission)).encode()

    def commit(self, stream: str, submission: Submission) -> asyncio.Future[str]:
        return self._commits.submit(stream, submission)

    def close(self) -> None:
        self._parsers.shutdown()
        self._commits.close()


def _reading(query: bytes) -> dict[str, object]:
    given = parse_qs(query.decode("latin-1"))
    for name in given.keys() - READING:
        raise QueryError(f"There is no option {name!r}; those for reading a body are {', '.join(READING)}.")
    return {name: values if name == "missing" else values[-1] for name, values in given.items()}


def _idempotency_key(headers: Headers) -> str | None:
    if (key := headers.get(b"idempotency-key")) is None:
        return None
    if not 0 < len(key) <= MAX_KEY_LENGTH:
        raise QueryError(f"An Idempotency-Key has from 1 to {MAX_KEY_LENGTH} characters.")
    return key.decode("latin-1")
