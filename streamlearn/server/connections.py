"""Bounds on HTTP connections: their number, the size of their headers, and how long they may keep the daemon waiting.

uvicorn has none of these. A request pays for no timer here, since one sweep a second looks at every connection.
A small request to a short route is also answered here, without the task and the two writes that ASGI would take.
"""

import asyncio
import resource
import time
from contextlib import suppress
from http import HTTPStatus
from typing import Any, cast

from starlette.responses import Response
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from streamlearn.limits import settings
from streamlearn.server.access import Headers
from streamlearn.server.middleware import COMMON_HEADERS, Middleware
from streamlearn.server.problems import HttpError, problem
from streamlearn.server.short_routes import Outcome, Post, ShortRoute
from streamlearn.service.wire import ENTRY_HEADER

MAX_HEADER_BYTES = 2**16
_MAX_PIPELINED = 32
_SPARE_DESCRIPTORS = 256  # The database, followed files and downloads need these.
_HELD_ANSWERS = 4  # Answers that their clients have yet to take may hold as much as so many of the largest bodies.
_SWEEP_SECONDS = 1
_HEADERS_TOO_LARGE = f"The request's URL and headers are larger than {MAX_HEADER_BYTES:,} bytes; send less in them."
_COMMON_LINES = b"".join(b"%b: %b\r\n" % header for header in COMMON_HEADERS)
_JSON_RESPONSE = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n%b\r\n%b"
_ENTRY_LINE = ENTRY_HEADER.lower().encode() + b": %b\r\n"


class Connections:
    """These are the daemon's open connections. uvicorn calls this object for the protocol of each new one."""

    def __init__(self, middleware: Middleware) -> None:
        self.middleware, self.limits = middleware, settings()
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


class ShortRequest:
    """This is a request to a short route. It stands in for uvicorn's cycle, and so has these of its attributes."""

    more_body, keep_alive, response_started, response_complete = True, True, False, False

    def __init__(self, connection: "Connection", route: ShortRoute, name: str, headers: Headers) -> None:
        self._connection, self._route, self._name, self._headers = connection, route, name, headers
        self._url, self.body = connection.url, b""

    def start(self) -> None:
        self.more_body, middleware = False, self._connection.middleware
        try:
            middleware.check_load()
            self._route(Post(self._name, self._headers, b"", self.body), self._finish)
        except Exception as error:
            self._respond(error)
        else:
            middleware.requests += 1

    def _finish(self, outcome: Outcome) -> None:
        self._connection.middleware.requests -= 1
        self._respond(outcome)

    def _respond(self, outcome: Outcome) -> None:
        connection, lines = self._connection, _COMMON_LINES
        for header in connection.server_state.default_headers:
            lines += b"%b: %b\r\n" % header
        if not self.keep_alive:
            lines += b"connection: close\r\n"
        if isinstance(outcome, Exception):
            response = connection.middleware.refusal(outcome, self._url.decode())
            status, data = response.status_code, _encoded(response, lines)
        else:
            body, entry_kind = (outcome, None) if isinstance(outcome, bytes) else outcome
            if entry_kind:
                lines += _ENTRY_LINE % entry_kind.encode()
            status, data = 200, _JSON_RESPONSE % (len(body), lines, body)
        connection.middleware.statuses[status] += 1
        self.response_started = self.response_complete = True
        if not connection.transport.is_closing():
            connection.transport.write(data)
            if not self.keep_alive:
                connection.transport.close()
            connection.on_response_complete()


class Connection(HttpToolsProtocol):
    """This is uvicorn's protocol, within the bounds. Its `cycle` is the latest request whose headers are whole."""

    def __init__(self, connections: Connections, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._connections, self.middleware = connections, connections.middleware
        self._arriving: ShortRequest | None = None  # Its body is not yet whole.
        self._is_idle = False  # Nothing has come since the last answer.
        self.since = time.monotonic()  # The client last made progress at this time.
        self.unsent_bytes = 0  # The client has yet to take an answer of this size.
        self._header_bytes = 0  # So many have come since the parser last handed on headers or a piece of a body.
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
        if isinstance(self.cycle, ShortRequest):
            self.cycle = cast(Any, None)
        super().connection_lost(exc)

    def data_received(self, data: Any) -> None:
        if self._refused:
            return
        if self._is_idle and not self.unsent_bytes:
            self.since = time.monotonic()
        self._is_idle = False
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
            self._arriving = self._short_request()
            if self._arriving:
                self.cycle = cast(Any, self._arriving)
            else:
                super().on_headers_complete()

    def _short_request(self) -> ShortRequest | None:
        """Leave to uvicorn whatever must wait for an earlier answer, or needs more of HTTP than a plain exchange."""
        parser = self.parser
        if self.unsent_bytes or self.expect_100_continue or (self.cycle and not self.cycle.response_complete):
            return None
        if parser.get_method() != b"POST" or parser.get_http_version() != "1.1" or parser.should_upgrade():
            return None
        headers = dict(self.headers)
        found = self.middleware.short_route(self.url, headers)
        if found is None:
            return None
        request = ShortRequest(self, *found, headers)
        request.keep_alive = parser.should_keep_alive()
        return request

    def on_body(self, body: bytes) -> None:
        if self._refused:
            return
        self._header_bytes = 0
        if self._arriving:  # Its time runs from its headers on, so a trickle does not prolong it.
            self._arriving.body += body
            return
        if not self.cycle.response_complete:
            self.since = time.monotonic()
        super().on_body(body)

    def on_message_complete(self) -> None:
        if self._refused:
            return
        if self._arriving:
            request, self._arriving = self._arriving, None
            request.start()
        else:
            super().on_message_complete()

    def on_response_complete(self) -> None:
        """Start the next request, or else leave the wait for one to the sweep, where uvicorn would set a timer."""
        if self.pipeline:
            super().on_response_complete()
        elif not self.transport.is_closing():
            self._is_idle = True
            if not self.unsent_bytes:
                self.since = time.monotonic()
            self.flow.resume_reading()

    def send_400_response(self, msg: str) -> None:
        self._refuse(400, "The request is not valid HTTP/1.1; for HTTPS, put a proxy before the daemon.")

    def pause_writing(self) -> None:
        self.unsent_bytes, self.since = self.transport.get_write_buffer_size(), time.monotonic()
        super().pause_writing()

    def resume_writing(self) -> None:
        self.unsent_bytes, self.since = 0, time.monotonic()
        super().resume_writing()

    def waits_for_client(self) -> bool:
        """Tell whether the next move is the client's: to send a request or the rest of one, or to take an answer."""
        if self.unsent_bytes or self.cycle is None or self.cycle.response_complete:
            return True
        return self.cycle.more_body and not self.pipeline

    def check_time(self, now: float) -> None:
        """End the connection if the client has kept it waiting too long."""
        limits, waited = self._connections.limits, now - self.since
        if self.transport.get_write_buffer_size():
            if waited > limits.reply_seconds:
                self.abort()
        elif not self.waits_for_client():
            return
        elif self._is_idle:
            if waited > limits.keep_alive_seconds:
                self.transport.close()
        elif self._arriving and self._arriving.body:
            if waited > limits.body_seconds:
                self._refuse(408, f"The body took over {limits.body_seconds:g} s; send it again.")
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
            self.transport.write(_refusal(status, detail))
            self.transport.write_eof()  # To close while the client still sends would destroy the answer.
        elif not self.cycle.more_body:
            self.cycle.keep_alive = False
        else:
            if not self.pipeline and not self.cycle.response_started:
                self.transport.write(_refusal(status, detail))
            self.transport.close()


def _refusal(status: int, detail: str) -> bytes:
    return _encoded(problem(HttpError(status, detail), {"Connection": "close"}), b"")


def _encoded(response: Response, more_lines: bytes) -> bytes:
    status = response.status_code
    lines = b"".join(b"%b: %b\r\n" % header for header in response.raw_headers) + more_lines
    return b"HTTP/1.1 %d %b\r\n%b\r\n%b" % (status, HTTPStatus(status).phrase.encode(), lines, bytes(response.body))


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
