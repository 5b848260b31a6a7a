"""What the routes share: results as responses, and writes that are done once."""

from collections.abc import Callable
from typing import Annotated

from fastapi import Depends, Header, Request, Response
from pydantic import BaseModel

from streamlearn.plots.chart import Chart
from streamlearn.server import schemas
from streamlearn.server.events import MAX_KEY_LENGTH
from streamlearn.service.database import Database
from streamlearn.service.kinds import ENTRY_HEADER, entry_kind
from streamlearn.service.serving.once import IdempotentWrites, request_hash

Key = Annotated[str | None, Header(alias="Idempotency-Key", min_length=1, max_length=MAX_KEY_LENGTH)]


async def _json_body(request: Request) -> None:
    schemas.require_json(dict(request.scope["headers"]))


JSON_BODY = [Depends(_json_body)]


def as_json(result: BaseModel | str, status: int = 200) -> Response:
    if isinstance(result, str):
        return Response(result, status, media_type="application/json")
    headers = {ENTRY_HEADER: kind} if (kind := entry_kind(result)) else {}
    whole = isinstance(result, Chart)  # Its defaults say how to draw it.
    return Response(result.model_dump_json(exclude_unset=not whole), status, headers, "application/json")


class _Write:
    def __init__(self, once: IdempotentWrites, key: str | None, route: str, body: bytes) -> None:
        self._once, self._key, self._route, self.body = once, key, route, body

    def __call__(self, work: Callable[[Database], BaseModel], atomic: bool = False) -> str:
        """The result's JSON, which is the first answer if the key is known."""
        asked = request_hash(self._route, self.body)
        return self._once.do(lambda context: work(Database(context)), self._key, asked, atomic=atomic)


async def _write(request: Request, key: Key = None) -> _Write:
    return _Write(request.app.state.once, key, f"{request.method} {request.scope['path']}", await request.body())


Write = Annotated[_Write, Depends(_write)]
