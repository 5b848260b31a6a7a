"""The way to a daemon: its token, retries, and its problem documents as the errors that they stand for."""

import json
import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from random import uniform
from typing import Any, TypeVar
from urllib.parse import quote
from uuid import uuid4

import httpx
from pydantic import BaseModel

from streamlearn.client.codec import decoded, encoded
from streamlearn.errors import AccessError, LimitError, NotFoundError, StoreError, StreamlearnError
from streamlearn.limits import settings
from streamlearn.service.kinds import ENTRY_HEADER, kinds, problem_type
from streamlearn.service.wire import Server

Outcome = TypeVar("Outcome")
Reply = TypeVar("Reply", bound=BaseModel)

_PASSING = (408, 429, 502, 503, 504)  # The daemon's own are 408 and 503.
_CONNECT_SECONDS = 10
_EXPANSION = 32  # A byte of CSV can take 16 in a column, and a third more in base64.
_LARGEST_BLOCK_BYTES = 2**21
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.05, 2

logger = logging.getLogger("streamlearn")


class TooLarge(LimitError):
    """The request is past a limit of the daemon's, or of a proxy's. Nothing of it was stored."""


class _Passing(StoreError):
    """A failure after which the same request may well succeed."""

    def __init__(self, message: str, wait: float = 0, in_doubt: bool = False) -> None:
        super().__init__(message)
        self.wait, self.in_doubt = wait, in_doubt


def segment(name: object, noun: str) -> str:
    """A name as one step of a path, which it must not be able to leave.

    >>> segment("é?", "model")
    '%C3%A9%3F'
    """
    if not isinstance(name, str) or "/" in name or not name.strip(".") or not name.isprintable():
        raise NotFoundError(f"There is no {noun} {name!r}.")
    return quote(name)


class Link:
    def __init__(self, url: str, token: str | None) -> None:
        address, self._settings, self._process = _address(url), settings(), os.getpid()
        self.name = str(address).rstrip("/")
        if (token := (token or "").strip()) and not (token.isprintable() and len(token.split()) == 1):
            raise AccessError("A token must be one word.")
        self._http = httpx.Client(
            base_url=address,
            headers={b"authorization": b"Bearer " + token.encode()} if token else {},
            timeout=httpx.Timeout(self._settings.reply_seconds, connect=_CONNECT_SECONDS),
            follow_redirects=False,
            trust_env=address.scheme == "https",  # Without TLS, the environment's proxy would see the token.
        )
        try:  # Not retried: a wrong address should show at once.
            self.server = self._attempt(self._http.build_request("GET", "/server"), self._reader(Server))
        except BaseException as error:
            self.close()
            raise (StoreError(str(error)) if isinstance(error, _Passing) else error) from None

    @property
    def block_bytes(self) -> int:
        """So much of a source nearly always fits in a request."""
        return min(self.server.max_body_bytes // _EXPANSION, _LARGEST_BLOCK_BYTES) or 1

    def close(self) -> None:
        if os.getpid() == self._process:
            self._http.close()

    def call(self, result: type[Reply], verb: str, path: str, body: Any = None, **options: Any) -> Reply:
        return self.send(self._reader(result), verb, path, body, **options)

    def send(
        self,
        read: Callable[[httpx.Response], Outcome],
        verb: str,
        path: str,
        body: Any = None,
        *,
        writes: bool = False,
        media_type: str = "application/json",
        query: dict[str, Any] | None = None,
    ) -> Outcome:
        """Until `read` has had a whole answer. Every try of a write has the same key, so it is done once."""
        content = b"" if body is None else body if isinstance(body, bytes) else encoded(body)
        self.check_size(len(content), "The request")
        headers = {"content-type": media_type} | ({"idempotency-key": uuid4().hex} if writes else {})
        request = self._http.build_request(verb, path, content=content, headers=headers, params=query)
        began, pause, deadline, in_doubt = time.time(), _FIRST_PAUSE_SECONDS, None, False
        while True:
            try:
                return self._attempt(request, read)
            except _Passing as failure:
                deadline = deadline or time.time() + self._settings.retry_seconds
                in_doubt |= writes and failure.in_doubt
                time.sleep(max(min(max(failure.wait, uniform(pause / 2, pause)), deadline - time.time()), 0))
                if pause < _LONGEST_PAUSE_SECONDS <= 2 * pause:  # Once, as the wait begins to look like a hang
                    logger.warning("%s Trying again for up to %g s.", failure, self._settings.retry_seconds)
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
                key_lives = time.time() - began < self.server.key_lifetime_seconds / 2
                if time.time() >= deadline or (in_doubt and not key_lives):
                    doubt = " The last request may or may not have been done; see 'status'." * in_doubt
                    raise StoreError(f"{failure}{doubt}") from None

    def check_size(self, size: int, what: str, remedy: str = "") -> None:
        if size > (limit := self.server.max_body_bytes):
            raise TooLarge(
                f"{what} is larger than the {limit:,} bytes of the daemon's STREAMLEARN_MAX_BODY_BYTES{remedy}."
            )

    def _attempt(self, request: httpx.Request, read: Callable[[httpx.Response], Outcome]) -> Outcome:
        if os.getpid() != self._process:
            raise StoreError(f"The database {self.name} was opened before a fork; open it anew in each process.")
        if self._http.is_closed:
            raise StoreError(f"The database {self.name} has been closed.")
        try:
            response = self._http.send(request, stream=True)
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
            raise _Passing(message, in_doubt=sent) from None

    def _error(self, response: httpx.Response) -> StreamlearnError:
        status, kind, detail = response.status_code, None, None
        with suppress(ValueError, TypeError, KeyError):
            problem = json.loads(response.read())
            kind, detail = str(problem["type"]), str(problem["detail"])
        said = detail or f"{self.name} answered with status {status}, and not as a streamlearn daemon does."
        if status in _PASSING:
            wait = response.headers.get("retry-after", "")
            return _Passing(said, int(wait) if wait.isdecimal() else 0, in_doubt=kind != "about:blank")
        if response.is_redirect:
            return StoreError(f"{self.name} redirects, and a token follows no redirect; open the daemon's own URL.")
        if status == 401:
            return AccessError(f"{self.name} needs a valid token: set STREAMLEARN_TOKEN, or pass open() a token.")
        if status == 413:
            return TooLarge(detail or f"A proxy before {self.name} refuses a request of this size.")
        if kind == "about:blank" and status in (404, 405):
            return StoreError(f"{self.name} has no such route; check the URL, or upgrade the daemon.")
        return next((known for known in kinds(StreamlearnError) if problem_type(known) == kind), StoreError)(said)

    def _reader(self, result: type[Reply]) -> Callable[[httpx.Response], Reply]:
        return lambda response: self.parsed(result, response.read(), response.headers.get(ENTRY_HEADER))

    def parsed(self, result: type[Reply], text: str | bytes, entry_kind: str | None = None) -> Reply:
        try:
            return decoded(result, text, entry_kind)
        except (ValueError, LookupError):
            raise StoreError(f"The answer of {self.name} is not one of this version of streamlearn.") from None


def _address(url: str) -> httpx.URL:
    """A URL that may be shown in messages."""
    with suppress(httpx.InvalidURL, UnicodeError):
        address = httpx.URL(url)
        if address.host and not any(mark in url for mark in "@?#") and (address.port or 0) < 2**16:
            return address
    raise StoreError("A daemon's URL looks like http://HOST:PORT; a token goes in STREAMLEARN_TOKEN, not there.")
