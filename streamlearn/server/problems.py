"""Errors as RFC 9457 problem documents. This is the one place where they get their status."""

import logging
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

from pydantic import BaseModel
from starlette.responses import Response

from streamlearn import errors
from streamlearn.service.wire import problem_type

MEDIA_TYPE = "application/problem+json"

_STATUSES: list[tuple[type[Exception], int]] = [
    (errors.NotFoundError, 404),
    (errors.ConflictError, 409),
    (errors.LimitError, 413),
    (errors.DamagedError, 500),
    (errors.StoreError, 503),
]
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 408: {"Connection": "close"}, 503: {"Retry-After": "1"}}
_NO_SUCH_OPTION = 'there is no such option (a question takes a model\'s fields as {"inputs": [{FIELD: VALUE}]})'

logger = logging.getLogger("streamlearn")


class Problem(BaseModel):
    """`type` names the error's class in Python, as in urn:streamlearn:NotFoundError, or else is about:blank."""

    type: str
    title: str
    status: int
    detail: str


class HttpError(errors.StreamlearnError):
    """The request is at fault as HTTP, rather than in what it asks."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail)
        self.status = status


def problem(error: errors.StreamlearnError, headers: Mapping[str, str] | None = None) -> Response:
    status = next((status for kind, status in _STATUSES if isinstance(error, kind)), getattr(error, "status", 422))
    detail = str(error).encode(errors="backslashreplace").decode()
    kind = errors.AccessError if status in (401, 403) else type(error)
    if status == 503 and isinstance(error, errors.StoreError):
        kind = errors.StoreError  # Its subclasses are the store's own.
    name = "about:blank" if kind is HttpError else problem_type(kind)
    body = Problem(type=name, title=HTTPStatus(status).phrase, status=status, detail=detail).model_dump_json()
    return Response(body, status, {**_HEADERS.get(status, {}), **(headers or {})}, MEDIA_TYPE)


def problem_for(error: Exception, path: str) -> Response:
    """Answer any error, and log it if it is the daemon's fault."""
    if not isinstance(error, errors.StreamlearnError):
        logger.error("A request to %r failed.", path, exc_info=error)
        return problem(HttpError(500, "The server has a fault; its log says more."))
    response = problem(error)
    if response.status_code >= 500 and not isinstance(error, HttpError):
        logger.error("%s", error)
    return response


def invalid_request(faults: Sequence[Mapping[str, Any]]) -> errors.QueryError:
    """Word the first of the faults that pydantic has found in a request."""
    first = faults[0]
    if first["type"] == "json_invalid":
        return errors.QueryError(f"The request is not valid JSON: {first['ctx']['error']}.")
    path, cause = first["loc"], first["msg"]
    if first["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        cause = _NO_SUCH_OPTION
    elif first["type"] == "dataclass_type":
        cause = "it must be a JSON object"
    if path[-1:] in [("str",), ("constrained-str",)]:  # Text is only the first of the types that were tried.
        path = path[:-1]
        cause = cause if first["type"] == "string_unicode" else "a value of this type has no meaning there"
    place = ".".join(str(part) for part in path if part not in ("body", "query"))
    return errors.QueryError(f"The request is not valid{f' at {place}' if place else ''}: {cause}.")
