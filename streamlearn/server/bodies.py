"""The reading of requests' bodies, within bounds on their size, their time, and the memory of all together."""

import asyncio
import time
from dataclasses import dataclass

from starlette.types import Message, Receive

from streamlearn.errors import LimitError
from streamlearn.server.access import Headers
from streamlearn.server.problems import Refusal

_SMALL_BYTES = 2**14  # These are bounded by their number alone, so that large ones cannot crowd them out.
_HELD = 4  # As many of the largest size
# An upload has stalled if it has not grown by this share of its size in this time, so a trickle keeps no room.
_LEAST_GROWTH, _PAUSE_SECONDS = 1 / 32, 1


class Gone(Exception):
    """The client left before its body was whole. None of that counts."""


@dataclass(eq=False, slots=True)
class Room:
    """What one request holds of the memory for bodies, until it is answered."""

    bytes: int = 0
    last_grown: float = 0
    grown_to: int = 0  # Its size at that time


class Bodies:
    def __init__(self, limit: int, seconds: float) -> None:
        self._limit, self._free, self._seconds = limit, _HELD * limit, seconds
        self._arriving: dict[Room, asyncio.Timeout] = {}

    async def read(self, headers: Headers, receive: Receive, room: Room) -> bytes:
        """Read a whole body. The wait for its first bytes needs no timer, since `connections` bounds it."""
        self._check_size(int(headers.get(b"content-length", 0)))
        pieces = [self._piece(message := await receive(), 0, room)]
        if message.get("more_body"):
            size = len(pieces[0])
            try:
                async with asyncio.timeout(self._seconds) as self._arriving[room]:
                    while message.get("more_body"):
                        pieces.append(self._piece(message := await receive(), size, room))
                        size += len(pieces[-1])
            except TimeoutError:
                cause = f"took over {self._seconds:g} s, or stalled while others needed its room"
                raise Refusal(408, f"The body {cause}; send it again.") from None
            finally:
                del self._arriving[room]
        return b"".join(pieces)

    def release(self, room: Room) -> None:
        self._free, room.bytes = self._free + room.bytes, 0

    def _piece(self, message: Message, before: int, room: Room) -> bytes:
        if message["type"] == "http.disconnect":
            raise Gone
        piece: bytes = message["body"]
        self._check_size(size := before + len(piece))
        if size > _SMALL_BYTES:
            self._free -= size - room.bytes
            room.bytes = size
            if size - room.grown_to >= size * _LEAST_GROWTH:
                room.grown_to, room.last_grown = size, time.monotonic()
            if self._free < 0:
                self._make_room(room)
        return piece

    def _make_room(self, needy: Room) -> None:
        """At the cost of uploads that have stalled. Their timers end them, so none goes on with a part missing."""
        for room, timer in self._arriving.items():
            stalled = time.monotonic() - room.last_grown > _PAUSE_SECONDS
            if room is not needy and room.bytes and stalled and not timer.expired():
                timer.reschedule(0)
                self.release(room)
                if self._free >= 0:
                    return
        self.release(needy)
        raise Refusal(503, "Too many large bodies are waiting; try again shortly.")

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            raise LimitError(f"The body is larger than the {self._limit:,} bytes of STREAMLEARN_MAX_BODY_BYTES.")
