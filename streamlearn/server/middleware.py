"""What every request passes: the checks of its access and its form, and the bounds on load."""

import re
from collections import Counter
from functools import lru_cache, partial
from urllib.parse import unquote

from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from streamlearn.limits import settings
from streamlearn.server.access import Access, Headers
from streamlearn.server.dashboard import files
from streamlearn.server.memory import SMALL_BODY_BYTES, BodyReader, MemoryBudget, Upload
from streamlearn.server.problems import HttpError, problem_for
from streamlearn.server.short_routes import Post, ShortRoute, ShortRoutes, outcome_of
from streamlearn.service.asking import sizes
from streamlearn.service.wire import ENTRY_HEADER

_NAMED_ROUTE = re.compile(r"/(streams|models)/([^/]+)/(\w+)")
_WITH_QUERY = {
    ("POST", "streams", "events"),
    ("GET", "streams", "rejects"),
    ("GET", "streams", "experiment"),
    ("GET", "models", "posterior"),
    ("GET", "models", "skipped"),
}
_PUBLIC = {"/healthz", *files.NAMES}
_TAKE_FILES = {"/definitions", "/definitions/replace", "/streams"}
_NOT_A_PRODUCERS = (401, 403, 404)  # Whoever gets one of these must leave no trace in the database.
_LONGEST_SHORT_URL = 1024
_VALUE_BYTES = 2500  # FastAPI describes every way in which each value of a body is not valid.
_NO_SNIFF, _NO_STORE = (b"x-content-type-options", b"nosniff"), (b"cache-control", b"no-store")
COMMON_HEADERS = [_NO_SNIFF, _NO_STORE]


class Middleware:
    """This ASGI application checks each request, and hands it to a short route or else to `app`."""

    def __init__(self, app: ASGIApp, access: Access, short_routes: ShortRoutes, memory: MemoryBudget) -> None:
        self._app, self._access, self._short_routes, self._memory = app, access, short_routes.by_path, memory
        self._writer, limits = short_routes.writer, settings()
        self._bodies, self._max_requests = BodyReader(limits.max_body_bytes, limits.body_seconds), limits.max_requests
        self._small_body_bytes = min(SMALL_BODY_BYTES, limits.max_body_bytes)
        self._route_at = lru_cache(maxsize=1024)(self._find_route)
        self.requests, self.statuses = 0, Counter[int]()

    def short_route(self, url: bytes, headers: Headers) -> tuple[ShortRoute, str] | None:
        """Return the route and the name of a small POST that passes every check, so that it can do without ASGI."""
        found = self._route_at(url) if len(url) < _LONGEST_SHORT_URL else None
        if found is None or not 0 < int(headers.get(b"content-length", 0)) <= self._small_body_bytes:
            return None
        try:
            self._access.check_origin(headers)
            self._access.check_token(headers, writes=not url.startswith(b"/models/"))
        except HttpError:
            return None
        return found

    def _find_route(self, url: bytes) -> tuple[ShortRoute, str] | None:
        if not url.isascii() or b"?" in url or b"#" in url:
            return None
        match = _NAMED_ROUTE.fullmatch(unquote(url.decode()))
        route = match and self._short_routes.get((match[1], match[3]))
        return (route, match[2]) if match and route else None

    def check_load(self) -> None:
        """Refuse a request if too many are waiting. It counts only once it is whole, so slow senders take no place."""
        if self.requests >= self._max_requests:
            raise HttpError(503, "Too many requests are waiting; try again shortly.")

    def refusal(self, error: Exception, path: str, method: str = "POST") -> Response:
        """Answer an error. If it keeps a producer's events out of a stream, the stream's status will show it."""
        response, route = problem_for(error, path), _NAMED_ROUTE.fullmatch(path)
        if route and (method, route[1]) == ("POST", "streams") and route[3] in ("events", "records"):
            will_be_split = response.status_code == 413 and route[3] == "records"
            if response.status_code not in _NOT_A_PRODUCERS and not will_be_split:
                self._writer.note_refusal(route[2], error)
        return response

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        upload, always = Upload(), [_NO_SNIFF] if scope["path"] in files.NAMES else COMMON_HEADERS

        async def respond(message: Message) -> None:
            if "status" in message:
                self.statuses[message["status"]] += 1
                message["headers"] = [*message["headers"], *always]
            await send(message)

        try:
            await self._handle(scope, receive, respond, upload)
        except ClientDisconnect:
            pass  # The client left before its body was whole, so none of that counts.
        except Exception as error:
            await self.refusal(error, scope["path"], scope["method"])(scope, receive, respond)
        finally:
            self._bodies.release(upload)

    async def _handle(self, scope: Scope, receive: Receive, send: Send, upload: Upload) -> None:
        headers, path, posts = dict(scope["headers"]), scope["path"], scope["method"] == "POST"
        route = _NAMED_ROUTE.fullmatch(path)
        self._access.check_origin(headers)
        if path not in _PUBLIC:
            is_question = route is not None and (route[1] == "models" or route[3] == "report")
            asks = scope["method"] in ("GET", "HEAD") or (posts and is_question)
            self._access.check_token(headers, writes=not asks)
        body = await self._bodies.read(headers, receive, upload)
        if path not in _PUBLIC:
            _check_nothing_is_ignored(scope, route, body)
        self.check_load()
        self.requests += 1
        try:
            short_route = self._short_routes.get((route[1], route[3])) if posts and route else None
            if route and short_route:
                reply = await outcome_of(partial(short_route, Post(route[2], headers, scope["query_string"], body)))
                about = {ENTRY_HEADER: reply.entry_kind} if reply.entry_kind else {}
                await Response(reply.body, 200, about, "application/json")(scope, receive, send)
            else:
                with self._memory.request():
                    if path not in _TAKE_FILES:
                        sizes.reserve_for_json(body, _VALUE_BYTES)
                    await self._app(scope, _again(body, receive), send)
        finally:
            self.requests -= 1


def _again(body: bytes, receive: Receive) -> Receive:
    """Let an application read the body that has been read already."""
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def read() -> Message:
        return unread.pop() if unread else await receive()

    return read


def _check_nothing_is_ignored(scope: Scope, route: re.Match[str] | None, body: bytes) -> None:
    """Refuse what a route would ignore, or else DELETE /streams/s?id=7 would drop the whole stream."""
    verb = scope["method"]
    if scope["query_string"] and (not route or (verb, route[1], route[3]) not in _WITH_QUERY):
        remedy = "; options go in its JSON body" if verb == "POST" else ""
        raise HttpError(422, f"This route takes no query string{remedy}. Nothing was done.")
    if verb != "POST" and body not in (b"", b"{}"):
        raise HttpError(422, f"A {verb} request takes no body. Nothing was done.")
