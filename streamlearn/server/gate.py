"""What every request passes: the access checks, the bounds on load, and the reading of its body."""

import asyncio
import logging
import re
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from streamlearn.errors import LimitError, StreamlearnError
from streamlearn.limits import settings
from streamlearn.server.access import Access, Headers
from streamlearn.server.dashboard import files
from streamlearn.server.problems import Refusal, problem

Shortcut = Callable[[str, Headers, bytes, bytes], Awaitable[bytes]]  # Name, headers, query string and body → JSON

_SMALL_BODY_BYTES = 2**14  # These are bounded by their number alone, so that large ones cannot crowd them out.
_BODIES_HELD = 4  # As many of the largest size
_BODY_SECONDS = 60
_NAMED_ROUTE = re.compile(r"/(streams|models)/([^/]+)/(\w+)")
_PUBLIC = {"/healthz", *files.NAMES}
_NO_SNIFF, _NO_STORE = (b"x-content-type-options", b"nosniff"), (b"cache-control", b"no-store")
_JSON = (b"content-type", b"application/json")

logger = logging.getLogger("streamlearn")


@dataclass
class Load:
    requests: int = 0
    bytes: int = 0


class Gate:
    """`shortcuts` serve the busiest routes as plain ASGI: FastAPI's own handling costs several times their work."""

    def __init__(self, app: ASGIApp, access: Access, shortcuts: dict[tuple[str, str], Shortcut]) -> None:
        self._app, self._access, self._shortcuts = app, access, shortcuts
        self._limit, self._max_requests = settings().max_body_bytes, settings().max_requests
        self.load, self.statuses = Load(), Counter[int]()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        held, always = Load(), [_NO_SNIFF] if scope["path"] in files.NAMES else [_NO_SNIFF, _NO_STORE]

        async def respond(message: Message) -> None:
            if "status" in message:
                self.statuses[message["status"]] += 1
                message["headers"] = [*message["headers"], *always]
            await send(message)

        try:
            await self._handle(scope, receive, respond, held)
        except _Gone:
            pass
        except StreamlearnError as error:
            response = problem(error)
            if response.status_code >= 500 and not isinstance(error, Refusal):
                logger.error("%s", error)
            await response(scope, receive, respond)
        except Exception:
            logger.exception("A request to %r failed.", scope["path"])
            await problem(Refusal(500, "The server has a fault; its log says more."))(scope, receive, respond)
        finally:
            self.load.requests -= held.requests
            self.load.bytes -= held.bytes

    async def _handle(self, scope: Scope, receive: Receive, send: Send, held: Load) -> None:
        headers, path, posts = dict(scope["headers"]), scope["path"], scope["method"] == "POST"
        route = _NAMED_ROUTE.fullmatch(path)
        self._access.check_origin(headers)
        if path not in _PUBLIC:
            asks = scope["method"] in ("GET", "HEAD") or (posts and route is not None and route[1] == "models")
            self._access.check_token(headers, writes=not asks)
        body = await self._read(headers, receive, held) if posts else b""
        if self.load.requests >= self._max_requests:  # Counted only now, so that slow senders cannot fill the queue
            raise Refusal(503, "Too many requests are waiting; try again shortly.")
        self.load.requests, held.requests = self.load.requests + 1, 1
        if posts and route and (shortcut := self._shortcuts.get((route[1], route[3]))):
            reply = await shortcut(route[2], headers, scope["query_string"], body)
            await send(
                {
                    "type": "http.response.start",
                    "status": 200,
                    "headers": [_JSON, (b"content-length", b"%d" % len(reply))],
                }
            )
            await send({"type": "http.response.body", "body": reply})
            return
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        await self._app(scope, replay, send)

    async def _read(self, headers: Headers, receive: Receive, held: Load) -> bytes:
        """Until its first bytes come, a request holds no more than an idle connection does, and needs no timer."""
        self._check_size(int(headers.get(b"content-length", 0)))
        pieces = [self._piece(message := await receive(), 0, held)]
        if message.get("more_body"):
            size = len(pieces[0])
            try:
                async with asyncio.timeout(_BODY_SECONDS):
                    while message.get("more_body"):
                        pieces.append(self._piece(message := await receive(), size, held))
                        size += len(pieces[-1])
            except TimeoutError:
                raise Refusal(408, f"The body did not arrive within {_BODY_SECONDS} s.") from None
        return b"".join(pieces)

    def _piece(self, message: Message, before: int, held: Load) -> bytes:
        if message["type"] == "http.disconnect":
            raise _Gone
        piece: bytes = message["body"]
        self._check_size(size := before + len(piece))
        if size > _SMALL_BODY_BYTES:
            self.load.bytes, held.bytes = self.load.bytes + size - held.bytes, size
            if self.load.bytes > _BODIES_HELD * self._limit:
                raise Refusal(503, "Too many large bodies are waiting; try again shortly.")
        return piece

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            raise LimitError(f"The body is larger than the {self._limit:,} bytes of STREAMLEARN_MAX_BODY_BYTES.")


class _Gone(Exception):
    """The client left before its body was whole. None of that counts."""
