"""Bounds on HTTP connections: their number, the size of their headers, and how long they may keep the daemon waiting.

uvicorn has none of these. A request pays for no timer here, since one sweep a second looks at every connection.
"""

import asyncio
import resource
import time
from contextlib import suppress
from http import HTTPStatus
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from streamlearn.limits import settings
from streamlearn.server.problems import Refusal, problem

MAX_HEADER_BYTES = 2**16
_MAX_PIPELINED = 32
_SPARE_DESCRIPTORS = 256  # For the database, followed files and downloads
_HELD_ANSWERS = 4  # Answers that their clients have yet to take may hold as much as so many of the largest bodies.
_SWEEP_SECONDS = 1
_HEADERS_TOO_LARGE = f"The request's URL and headers are larger than {MAX_HEADER_BYTES:,} bytes; send less in them."


class Connections:
    """The daemon's open connections. uvicorn calls this object for the protocol of each new one."""

    def __init__(self) -> None:
        self.limits = settings()
        self.most = _make_descriptors_available(self.limits.max_connections)
        self.open: set[Connection] = set()
        self._next_sweep: asyncio.TimerHandle | None = None

    def __call__(self, **arguments: Any) -> "Connection":
        if self._next_sweep is None:
            self._sweep()
        return Connection(self, **arguments)

    def make_room(self) -> bool:
        """Close the connections that have been silent for longest, and tell whether another now fits."""
        if len(self.open) >= self.most:
            silent = sorted((each for each in self.open if each.waits_for_client()), key=lambda each: each.since)
            for connection in silent[: 1 + self.most // 16]:  # Several, so that a flood does not sort at each arrival
                connection.abort()
        return len(self.open) < self.most

    def _sweep(self) -> None:
        self._next_sweep = asyncio.get_running_loop().call_later(_SWEEP_SECONDS, self._sweep)
        now = time.monotonic()
        for connection in list(self.open):
            connection.check_time(now)
        unsent = sorted((each for each in self.open if each.unsent_bytes), key=lambda each: each.since)
        excess = sum(each.unsent_bytes for each in unsent) - _HELD_ANSWERS * self.limits.max_body_bytes
        for connection in unsent[:-1]:  # One answer may be larger than all the room.
            if excess > 0 and now - connection.since > _SWEEP_SECONDS:
                excess -= connection.unsent_bytes
                connection.abort()


class Connection(HttpToolsProtocol):
    """uvicorn's protocol, within the bounds. Its `cycle` is the latest request whose headers are whole."""

    def __init__(self, connections: Connections, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._connections = connections
        self.since = time.monotonic()  # When the client last made progress
        self.unsent_bytes = 0  # The size of an answer that the client has yet to take
        self._header_bytes = 0  # Received since the parser last handed on whole headers or a piece of a body
        self._refused = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if self._connections.make_room():
            self._connections.open.add(self)
        else:
            self._refuse(503, f"All {self._connections.most:,} connections are busy; try again shortly.")
            transport.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self._connections.open.discard(self)
        self._unset_keepalive_if_required()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._refused:
            return
        if self.timeout_keep_alive_task is not None and not self.unsent_bytes:
            self.since = time.monotonic()
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > MAX_HEADER_BYTES:
            self._refuse(431, _HEADERS_TOO_LARGE)

    def on_headers_complete(self) -> None:
        # The bytes received may include the start of a body, so they only tell when the headers are worth measuring.
        if self._header_bytes > MAX_HEADER_BYTES and self._measure_headers() > MAX_HEADER_BYTES:
            self._refuse(431, _HEADERS_TOO_LARGE)
        elif len(self.pipeline) >= _MAX_PIPELINED:
            self._refuse(503, "Too many requests are waiting on this connection; send the rest on a new one.")
        if not self._refused:
            self._header_bytes, self.since = 0, time.monotonic()
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if not self._refused:
            self._header_bytes = 0
            if not self.cycle.response_complete:
                self.since = time.monotonic()
            super().on_body(body)

    def on_message_complete(self) -> None:
        if not self._refused:
            super().on_message_complete()

    def send_400_response(self, msg: str) -> None:
        self._refuse(400, "The request is not valid HTTP/1.1; for HTTPS, put a proxy before the daemon.")

    def pause_writing(self) -> None:
        self.unsent_bytes, self.since = self.transport.get_write_buffer_size(), time.monotonic()
        super().pause_writing()

    def resume_writing(self) -> None:
        self.unsent_bytes, self.since = 0, time.monotonic()
        super().resume_writing()

    def waits_for_client(self) -> bool:
        """Whether the next move is the client's: to send a request or the rest of one, or to take an answer."""
        if self.unsent_bytes or self.cycle is None or self.cycle.response_complete:
            return True
        return self.cycle.more_body and not self.pipeline

    def check_time(self, now: float) -> None:
        """End the connection if the client has kept it waiting too long. uvicorn times the wait between requests."""
        limits, waited = self._connections.limits, now - self.since
        if self.transport.get_write_buffer_size():
            if waited > limits.reply_seconds:
                self.abort()
        elif not self.waits_for_client() or self.timeout_keep_alive_task is not None:
            return
        elif self.cycle is not None and not self.cycle.response_complete:
            if waited > limits.body_seconds + _SWEEP_SECONDS:  # A body that has begun has a timer of its own.
                self._refuse(408, f"No body came within {limits.body_seconds:g} s; send the request again.")
        elif waited > limits.header_seconds:
            if self._header_bytes:
                self._refuse(408, f"The headers took over {limits.header_seconds:g} s; send the request again.")
            self.transport.close()

    def abort(self) -> None:
        self._connections.open.discard(self)
        self.transport.abort()

    def _measure_headers(self) -> int:
        return len(self.url) + sum(len(name) + len(value) + len(b": \r\n") for name, value in self.headers)

    def _refuse(self, status: int, detail: str) -> None:
        """Take no more requests, and say why, unless the client would take that for the answer to an earlier one."""
        if self._refused or self.transport.is_closing():
            return
        self._refused = True
        if self.cycle is None or self.cycle.response_complete:
            self.transport.write(_response(status, detail))
            self.transport.write_eof()  # To close while the client still sends would destroy the answer.
        elif not self.cycle.more_body:
            self.cycle.keep_alive = False
        else:
            if not self.pipeline and not self.cycle.response_started:
                self.transport.write(_response(status, detail))
            self.transport.close()


def _response(status: int, detail: str) -> bytes:
    response = problem(Refusal(status, detail), {"Connection": "close"})
    lines = [f"HTTP/1.1 {status} {HTTPStatus(status).phrase}".encode(), *map(b": ".join, response.raw_headers)]
    return b"\r\n".join([*lines, b"", response.body])


def _make_descriptors_available(connections: int) -> int:
    """Raise the process's limit on open files for so many connections, and return how many it then allows."""
    wanted = connections + _SPARE_DESCRIPTORS
    soft, hard = (wanted if n == resource.RLIM_INFINITY else n for n in resource.getrlimit(resource.RLIMIT_NOFILE))
    if soft < wanted:
        with suppress(ValueError, OSError):  # macOS may allow less than its hard limit.
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (min(wanted, hard), resource.getrlimit(resource.RLIMIT_NOFILE)[1])
            )
            soft = min(wanted, hard)
    return min(connections, max(soft - _SPARE_DESCRIPTORS, soft // 2))
