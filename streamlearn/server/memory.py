"""Bounds on the memory of requests: of their bodies, and of the Python objects that can take hundreds of times more."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Lock

from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive

from streamlearn.errors import LimitError
from streamlearn.limits import settings
from streamlearn.server.access import Headers
from streamlearn.server.problems import HttpError
from streamlearn.service.asking import sizes

_SMALL_BYTES = 2**22  # Requests that take less are bounded by the threads, so that large ones cannot crowd them out.
_HELD = 2  # All requests together may take as much as so many of the largest.
SMALL_BODY_BYTES = 2**14  # These are bounded by their number alone, so that large ones cannot crowd them out.
_HELD_BODIES = 4  # All bodies together may be as large as so many of the largest.
# An upload has stalled if it has not grown by this share of its size in this time, so a trickle keeps no memory.
_LEAST_GROWTH, _PAUSE_SECONDS = 1 / 32, 1


class MemoryBudget:
    """This bounds the memory that one request may take as Python objects, and that all may take together."""

    def __init__(self) -> None:
        self._limit = settings().max_request_bytes
        self._free, self._lock = _HELD * self._limit, Lock()

    @contextmanager
    def request(self) -> Iterator[None]:
        """Within this block, `sizes.reserve` takes from the budget, which gets all of it back at the end."""
        needed = held = 0

        def reserve(size: int, remedy: str) -> None:
            nonlocal needed, held
            needed += size
            if needed > self._limit:
                raise LimitError(
                    f"The request or its answer would take more than the {self._limit:,} bytes of memory of "
                    f"STREAMLEARN_MAX_REQUEST_BYTES; {remedy}."
                )
            if needed > _SMALL_BYTES:
                self._take(needed - held)
                held = needed

        token = sizes.reserver.set(reserve)
        try:
            yield
        finally:
            sizes.reserver.reset(token)
            with self._lock:
                self._free += held

    def _take(self, size: int) -> None:
        with self._lock:
            if size > self._free:
                raise HttpError(503, "Other large requests hold the memory that this one needs; try again shortly.")
            self._free -= size


@dataclass(eq=False, slots=True)
class Upload:
    """This is what one request holds of the memory for bodies, until it is answered."""

    bytes: int = 0
    last_grown: float = 0
    grown_to: int = 0  # This was its size at that time.


class BodyReader:
    """This reads bodies, within bounds on their size, their time, and the memory of all together."""

    def __init__(self, limit: int, seconds: float) -> None:
        self._limit, self._free, self._seconds = limit, _HELD_BODIES * limit, seconds
        self._arriving: dict[Upload, asyncio.Timeout] = {}

    async def read(self, headers: Headers, receive: Receive, upload: Upload) -> bytes:
        """Read a whole body. The wait for its first bytes needs no timer, since `connections` bounds it."""
        self._check_size(int(headers.get(b"content-length", 0)))
        message = await receive()
        pieces = [self._piece(message, 0, upload)]
        if message.get("more_body"):
            size = len(pieces[0])
            try:
                async with asyncio.timeout(self._seconds) as self._arriving[upload]:
                    while message.get("more_body"):
                        message = await receive()
                        pieces.append(self._piece(message, size, upload))
                        size += len(pieces[-1])
            except TimeoutError:
                cause = f"took over {self._seconds:g} s, or stalled while others needed its room"
                raise HttpError(408, f"The body {cause}; send it again.") from None
            finally:
                del self._arriving[upload]
        return b"".join(pieces)

    def release(self, upload: Upload) -> None:
        self._free, upload.bytes = self._free + upload.bytes, 0

    def _piece(self, message: Message, before: int, upload: Upload) -> bytes:
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        piece: bytes = message["body"]
        size = before + len(piece)
        self._check_size(size)
        if size > SMALL_BODY_BYTES:
            self._free -= size - upload.bytes
            upload.bytes = size
            if size - upload.grown_to >= size * _LEAST_GROWTH:
                upload.grown_to, upload.last_grown = size, time.monotonic()
            if self._free < 0:
                self._make_room(upload)
        return piece

    def _make_room(self, needy: Upload) -> None:
        """End uploads that have stalled. Their timers do that, so none goes on with a part missing."""
        for upload, timer in self._arriving.items():
            stalled = time.monotonic() - upload.last_grown > _PAUSE_SECONDS
            if upload is not needy and upload.bytes and stalled and not timer.expired():
                timer.reschedule(0)
                self.release(upload)
                if self._free >= 0:
                    return
        self.release(needy)
        raise HttpError(503, "Too many large bodies are waiting; try again shortly.")

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            raise LimitError(f"The body is larger than the {self._limit:,} bytes of STREAMLEARN_MAX_BODY_BYTES.")
