"""What every request passes: the checks of its access and its form, and the bounds on load."""

import logging
import re
from collections import Counter
from collections.abc import Awaitable, Callable

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from streamlearn.errors import StreamlearnError
from streamlearn.limits import settings
from streamlearn.server.access import Access, Headers
from streamlearn.server.bodies import Bodies, Gone, Room
from streamlearn.server.dashboard import files
from streamlearn.server.memory import MemoryBudget, reserve_for_json
from streamlearn.server.problems import Refusal, problem

Shortcut = Callable[[str, Headers, bytes, bytes], Awaitable[bytes]]  # Name, headers, query string and body → JSON

_NAMED_ROUTE = re.compile(r"/(streams|models)/([^/]+)/(\w+)")
_WITH_QUERY = {("POST", "streams", "events"), ("GET", "streams", "rejects"), ("GET", "models", "posterior")}
_PUBLIC = {"/healthz", *files.NAMES}
_TAKE_FILES = {"/definitions", "/streams"}
_VALUE_BYTES = 2500  # FastAPI describes every way in which each value of a body is not valid.
_NO_SNIFF, _NO_STORE = (b"x-content-type-options", b"nosniff"), (b"cache-control", b"no-store")
_JSON = (b"content-type", b"application/json")

logger = logging.getLogger("streamlearn")


class Gate:
    """`shortcuts` serve the busiest routes as plain ASGI: FastAPI's own handling costs several times their work."""

    def __init__(
        self, app: ASGIApp, access: Access, shortcuts: dict[tuple[str, str], Shortcut], memory: MemoryBudget
    ) -> None:
        self._app, self._access, self._shortcuts, self._memory = app, access, shortcuts, memory
        limits = settings()
        self._bodies, self._max_requests = Bodies(limits.max_body_bytes, limits.body_seconds), limits.max_requests
        self.requests, self.statuses = 0, Counter[int]()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        room, always = Room(), [_NO_SNIFF] if scope["path"] in files.NAMES else [_NO_SNIFF, _NO_STORE]

        async def respond(message: Message) -> None:
            if "status" in message:
                self.statuses[message["status"]] += 1
                message["headers"] = [*message["headers"], *always]
            await send(message)

        try:
            await self._handle(scope, receive, respond, room)
        except Gone:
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
            self._bodies.release(room)

    async def _handle(self, scope: Scope, receive: Receive, send: Send, room: Room) -> None:
        headers, path, posts = dict(scope["headers"]), scope["path"], scope["method"] == "POST"
        route = _NAMED_ROUTE.fullmatch(path)
        self._access.check_origin(headers)
        if path not in _PUBLIC:
            asks = scope["method"] in ("GET", "HEAD") or (posts and route is not None and route[1] == "models")
            self._access.check_token(headers, writes=not asks)
        body = await self._bodies.read(headers, receive, room)
        if path not in _PUBLIC:
            _check_nothing_is_ignored(scope, route, body)
        if self.requests >= self._max_requests:  # Counted only now, so that slow senders cannot fill the queue
            raise Refusal(503, "Too many requests are waiting; try again shortly.")
        self.requests += 1
        try:
            if posts and route and (shortcut := self._shortcuts.get((route[1], route[3]))):
                reply = await shortcut(route[2], headers, scope["query_string"], body)
                about = [_JSON, (b"content-length", b"%d" % len(reply))]
                await send({"type": "http.response.start", "status": 200, "headers": about})
                await send({"type": "http.response.body", "body": reply})
            else:
                with self._memory.request():
                    if path not in _TAKE_FILES:
                        reserve_for_json(body, _VALUE_BYTES)
                    await self._app(scope, _again(body, receive), send)
        finally:
            self.requests -= 1


def _again(body: bytes, receive: Receive) -> Receive:
    """For an app to read the body that has been read already."""
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def read() -> Message:
        return unread.pop() if unread else await receive()

    return read


def _check_nothing_is_ignored(scope: Scope, route: re.Match[str] | None, body: bytes) -> None:
    """Or else DELETE /streams/s?id=7 would drop the whole stream, and POST …/predict?at=7 answer for the present."""
    verb = scope["method"]
    if scope["query_string"] and (not route or (verb, route[1], route[3]) not in _WITH_QUERY):
        remedy = "; options go in its JSON body" * (verb == "POST")
        raise Refusal(422, f"This route takes no query string{remedy}. Nothing was done.")
    if verb != "POST" and body not in (b"", b"{}"):
        raise Refusal(422, f"A {verb} request takes no body. Nothing was done.")
