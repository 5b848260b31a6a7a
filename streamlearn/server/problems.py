"""Errors as RFC 9457 problem documents. This is the one place where they get their status."""

from collections.abc import Mapping
from http import HTTPStatus

from pydantic import BaseModel
from starlette.responses import Response

from streamlearn import errors
from streamlearn.service.kinds import problem_type

MEDIA_TYPE = "application/problem+json"

_STATUSES: list[tuple[type[Exception], int]] = [
    (errors.NotFoundError, 404),
    (errors.ConflictError, 409),
    (errors.LimitError, 413),
    (errors.DamagedError, 500),
    (errors.StoreError, 503),
]
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 408: {"Connection": "close"}, 503: {"Retry-After": "1"}}


class Problem(BaseModel):
    """`type` names the error's class in Python, as in urn:streamlearn:NotFoundError, or else is about:blank."""

    type: str
    title: str
    status: int
    detail: str


class Refusal(errors.StreamlearnError):
    """A fault of the request as HTTP, rather than of what it asks."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail)
        self.status = status


def problem(error: errors.StreamlearnError, headers: Mapping[str, str] | None = None) -> Response:
    status = next((status for kind, status in _STATUSES if isinstance(error, kind)), getattr(error, "status", 422))
    detail = str(error).encode(errors="backslashreplace").decode()
    kind = errors.AccessError if status in (401, 403) else type(error)
    if status == 503 and isinstance(error, errors.StoreError):
        kind = errors.StoreError  # Its subclasses are the store's own.
    name = "about:blank" if kind is Refusal else problem_type(kind)
    body = Problem(type=name, title=HTTPStatus(status).phrase, status=status, detail=detail).model_dump_json()
    return Response(body, status, {**_HEADERS.get(status, {}), **(headers or {})}, MEDIA_TYPE)
