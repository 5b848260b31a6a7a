"""The HTTP connection to a daemon: its token, retries, and JSON as the results and errors that it stands for."""

import json
import logging
import os
import secrets
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import timedelta
from functools import cache, lru_cache, partial
from math import isfinite
from random import uniform
from typing import Any, TypeVar
from urllib.parse import quote
from urllib.request import getproxies, proxy_bypass

import httpx
import numpy as np
from pydantic import BaseModel
from pydantic_core import to_json

from streamlearn.errors import AccessError, LimitError, NotFoundError, StoreError, StreamlearnError
from streamlearn.families.contract import Entry
from streamlearn.limits import settings
from streamlearn.model.values import as_written
from streamlearn.service.requests import Request
from streamlearn.service.wire import ENTRY_HEADER, Server, WireMessage, problem_type, subclasses, with_entries

Outcome = TypeVar("Outcome")
Reply = TypeVar("Reply", bound=BaseModel)
Body = Request | BaseModel | bytes | None

_TRANSIENT_STATUSES = (408, 429, 502, 503, 504)  # The daemon's own are 408 and 503.
_CONNECT_SECONDS = 10
_EXPANSION = 8  # A byte of CSV seldom takes more, as a column in base64. A request that is too large is split.
_LARGEST_BLOCK_BYTES = 2**23
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.05, 2

_parsed_url = lru_cache(maxsize=256)(httpx.URL)

logger = logging.getLogger("streamlearn")


class TooLargeError(LimitError):
    """The request is past a limit of the daemon's, or of a proxy's. Nothing of it was stored."""


class _TransientError(StoreError):
    """After this failure the same request may well succeed."""

    def __init__(self, message: str, wait: float = 0, in_doubt: bool = False) -> None:
        super().__init__(message)
        self.wait, self.in_doubt = wait, in_doubt


def path_segment(name: object, noun: str) -> str:
    """Quote a name as one step of a path, which it must not be able to leave.

    >>> path_segment("é?", "model")
    '%C3%A9%3F'
    """
    if not isinstance(name, str) or "/" in name or not name.strip(".") or not name.isprintable():
        raise NotFoundError(f"There is no {noun} {name!r}.")
    return quote(name)


class DaemonConnection:
    """A pool of connections to one daemon, which threads may share."""

    def __init__(self, url: str, token: str | None) -> None:
        address, self._settings, self._process = _address(url), settings(), os.getpid()
        self.name = str(address).rstrip("/")
        token = (token or "").strip()
        if token and not (token.isprintable() and len(token.split()) == 1):
            raise AccessError("A token must be one word.")
        credentials = {b"authorization": b"Bearer " + token.encode()} if token else {}
        self._headers = httpx.Headers({b"host": address.netloc, **credentials})  # Its repr hides the token.
        self._timeout = httpx.Timeout(self._settings.reply_seconds, connect=_CONNECT_SECONDS).as_dict()
        self._transport, self._is_closed = _transport_to(address), False
        try:  # This is not retried, so that a wrong address shows at once.
            self.server = self._attempt(self._request("GET", "/server", b"", []), partial(self._read, Server))
        except BaseException as error:
            self.close()
            if isinstance(error, _TransientError):
                raise StoreError(str(error)) from None
            raise

    @property
    def block_bytes(self) -> int:
        """So many bytes of a source fit in a request, as a rule."""
        return min(self.server.max_body_bytes // _EXPANSION, _LARGEST_BLOCK_BYTES) or 1

    def close(self) -> None:
        if os.getpid() == self._process:
            self._is_closed = True
            self._transport.close()

    def call(self, result: type[Reply], verb: str, path: str, body: Body = None, **options: Any) -> Reply:
        """Send a request, and read its answer as a `result`."""
        return self.send(partial(self._read, result), verb, path, body, **options)

    def send(
        self,
        read: Callable[[httpx.Response], Outcome],
        verb: str,
        path: str,
        body: Body = None,
        *,
        writes: bool = False,
        media_type: str = "application/json",
    ) -> Outcome:
        """Try until `read` has had a whole answer. Every try of a write has the same key, so it is done once."""
        content = _encoded(body)
        self.check_size(len(content), "The request")
        headers = [(b"content-type", media_type.encode()), (b"content-length", b"%d" % len(content))]
        if writes:  # Keys that rise with time go to the end of the daemon's index, which is cheaper.
            headers.append((b"idempotency-key", f"{time.time_ns():x}{secrets.token_hex(12)}".encode()))
        request = self._request(verb, path, content, headers)
        began, pause, deadline, in_doubt = time.time(), _FIRST_PAUSE_SECONDS, None, False
        while True:
            try:
                return self._attempt(request, read)
            except _TransientError as failure:
                deadline = deadline or time.time() + self._settings.retry_seconds
                in_doubt |= writes and failure.in_doubt
                time.sleep(max(min(max(failure.wait, uniform(pause / 2, pause)), deadline - time.time()), 0))
                if pause < _LONGEST_PAUSE_SECONDS <= 2 * pause:  # Say so once, as the wait grows long.
                    logger.warning("%s Trying again for up to %g s.", failure, self._settings.retry_seconds)
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
                key_lives = time.time() - began < self.server.key_lifetime_seconds / 2
                if time.time() >= deadline or (in_doubt and not key_lives):
                    doubt = " The last request may or may not have been done; see 'status'." if in_doubt else ""
                    raise StoreError(f"{failure}{doubt}") from None

    def check_size(self, size: int, what: str, remedy: str = "") -> None:
        if size > (limit := self.server.max_body_bytes):
            raise TooLargeError(
                f"{what} is larger than the {limit:,} bytes of the daemon's STREAMLEARN_MAX_BODY_BYTES{remedy}."
            )

    def _request(self, verb: str, path: str, content: bytes, headers: list[tuple[bytes, bytes]]) -> httpx.Request:
        url, stream = _parsed_url(self.name + path), httpx.ByteStream(content)
        return httpx.Request(
            verb, url, headers=self._headers.raw + headers, stream=stream, extensions={"timeout": self._timeout}
        )

    def _attempt(self, request: httpx.Request, read: Callable[[httpx.Response], Outcome]) -> Outcome:
        if os.getpid() != self._process:
            raise StoreError(f"The database {self.name} was opened before a fork; open it anew in each process.")
        if self._is_closed:
            raise StoreError(f"The database {self.name} has been closed.")
        try:
            response = self._transport.handle_request(request)
            try:
                if not response.is_success:
                    raise self._error(response)
                return read(response)
            finally:
                response.close()
        except httpx.RequestError as error:
            sent = not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.PoolTimeout)
            # The words of a protocol error may quote what was sent or received.
            cause = "the connection broke" if isinstance(error, httpx.ProtocolError) else str(error) or "it timed out"
            message = f"There is no answer from {self.name}: {cause.rpartition('] ')[2].rstrip('.')}."
            raise _TransientError(message, in_doubt=sent) from None

    def _error(self, response: httpx.Response) -> StreamlearnError:
        """Return the error that a daemon has raised, or one that explains the answer of a proxy."""
        status, kind, detail = response.status_code, None, None
        with suppress(ValueError, TypeError, KeyError):
            problem = json.loads(response.read())
            kind, detail = str(problem["type"]), str(problem["detail"])
        said = detail or f"{self.name} answered with status {status}, and not as a streamlearn daemon does."
        if status in _TRANSIENT_STATUSES:
            wait = response.headers.get("retry-after", "")
            return _TransientError(said, int(wait) if wait.isdecimal() else 0, in_doubt=kind != "about:blank")
        if response.is_redirect:
            return StoreError(f"{self.name} redirects, and a token follows no redirect; open the daemon's own URL.")
        if status == 401:
            return AccessError(f"{self.name} needs a valid token: set STREAMLEARN_TOKEN, or pass open() a token.")
        if status == 413:
            return TooLargeError(detail or f"A proxy before {self.name} refuses a request of this size.")
        if kind == "about:blank" and status in (404, 405):
            return StoreError(f"{self.name} has no such route; check the URL, or upgrade the daemon.")
        classes = {problem_type(known): known for known in subclasses(StreamlearnError)}
        return classes.get(kind or "", StoreError)(said)

    def _read(self, result: type[Reply], response: httpx.Response) -> Reply:
        return self.parsed(result, response.read(), response.headers.get(ENTRY_HEADER))

    def parsed(self, result: type[Reply], text: str | bytes, entry_kind: str | None = None) -> Reply:
        """Read JSON as a `result`, whose entries are of the class that `entry_kind` names."""
        try:
            if entry_kind is None:
                return result.model_validate_json(text)
            exact = _with_entries_named(result, entry_kind).model_validate_json(text)
            return result.model_construct(exact.model_fields_set, **vars(exact))
        except (ValueError, LookupError):
            raise StoreError(f"The answer of {self.name} is not one of this version of streamlearn.") from None


def _transport_to(address: httpx.URL) -> httpx.HTTPTransport:
    """Use httpx without its `Client`, whose cookies, redirects and merging of URLs take longer than an answer."""
    if address.scheme != "https":  # Without TLS, the environment's proxy would see the token.
        return httpx.HTTPTransport(trust_env=False)
    proxies = {} if proxy_bypass(address.netloc.decode()) else getproxies()
    proxy = proxies.get("https") or proxies.get("all")
    return httpx.HTTPTransport(proxy=f"http://{proxy}" if proxy and "://" not in proxy else proxy)


def _address(url: str) -> httpx.URL:
    """Parse a URL, and refuse one that could not be shown in messages."""
    with suppress(httpx.InvalidURL, UnicodeError):
        address = httpx.URL(url)
        if address.host and not any(mark in url for mark in "@?#") and (address.port or 0) < 2**16:
            return address
    raise StoreError("A daemon's URL looks like http://HOST:PORT; a token goes in STREAMLEARN_TOKEN, not there.")


def _encoded(body: Body) -> bytes:
    if body is None or isinstance(body, bytes):
        return body or b""
    if isinstance(body, BaseModel):
        return to_json(body)
    fields = [b'"%b":%b' % (name.encode(), _as_json(value)) for name, value in vars(body).items() if value is not None]
    return b"{%b}" % b",".join(fields)


def _as_json(value: Any) -> bytes:
    """Write one field of a request. A message may hold megabytes, which `json` would be slow to go through again."""
    return to_json(value) if isinstance(value, WireMessage) else json.dumps(to_plain(value)).encode()


def to_plain(value: Any) -> Any:
    """Turn what JSON has no form for into the text that a model reads as the same value.

    >>> from datetime import date
    >>> to_plain({"n": np.int8(7), "x": (float("nan"), -np.inf), "day": date(2024, 3, 1), "ago": timedelta(hours=1)})
    {'n': 7, 'x': [None, '-inf'], 'day': '2024-03-01', 'ago': '3600.0s'}
    """
    if value is None:
        return None
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if isinstance(value, np.bool_ | np.integer | np.floating):
        value = value.item()
    if isinstance(value, int) or (isinstance(value, float) and isfinite(value)):
        return value
    if isinstance(value, timedelta):
        return f"{value.total_seconds()}s"
    if isinstance(value, Mapping):
        return {str(name): to_plain(item) for name, item in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return [to_plain(item) for item in value]
    return as_written(value)


@cache
def _with_entries_named(result: type[Reply], entry_kind: str) -> type[Reply]:
    return with_entries(result, {kind.__name__: kind for kind in subclasses(Entry)}[entry_kind])
