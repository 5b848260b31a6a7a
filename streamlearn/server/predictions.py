"""POST /models/{name}/predict."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError

from streamlearn.errors import LimitError, QueryError, StreamlearnError
from streamlearn.server.access import Headers
from streamlearn.server.groups import Groups
from streamlearn.server.memory import MemoryBudget, reserve_for_json
from streamlearn.server.problems import Refusal
from streamlearn.server.schemas import PredictRequest, invalid, require_json
from streamlearn.service.database import Database
from streamlearn.service.results import Predictions, entry_notes

Inputs = list[dict[str, Any]]

_SHARED_BYTES = 2**12  # A larger request is no quicker in a group, and would hold that up.
_VALUE_BYTES = 200  # The memory of a name or a value of the body, once it is decoded
_MOST_FAULTS = 10_000  # To list more would take much memory.


class _Alike(NamedTuple):
    model: str
    options: tuple[tuple[str, Any], ...]
    fields: tuple[str, ...]


class PredictRoute:
    """Small requests that differ only in their inputs' values share one look at the log and one factorisation."""

    def __init__(self, db: Database, memory: MemoryBudget) -> None:
        self._db, self._memory, self._groups = db, memory, Groups(self._answer_group)

    async def __call__(self, name: str, headers: Headers, query: bytes, body: bytes) -> bytes:
        require_json(headers)
        if len(body) > _SHARED_BYTES:
            return await asyncio.to_thread(self._answer_large, name, body)
        options, inputs = _parsed(body)
        if inputs is None or len(inputs) != 1:
            return await asyncio.to_thread(self._alone, name, options, inputs)
        return await self._groups.submit(_Alike(name, tuple(options.items()), tuple(inputs[0])), inputs)

    def _answer_large(self, name: str, body: bytes) -> bytes:
        with self._memory.request():
            reserve_for_json(body, _VALUE_BYTES)
            options, inputs = _parsed(body)
            return _json(self._db.predict(name, inputs, **options))

    def _alone(self, name: str, options: dict[str, Any], inputs: Inputs | None) -> bytes:
        with self._memory.request():
            return _json(self._db.predict(name, inputs, **options))

    def _answer_group(self, alike: _Alike, requests: list[Inputs]) -> Sequence[bytes | Exception]:
        with suppress(LimitError, Refusal), self._memory.request():  # Each alone may fit where all do not.
            if replies := self._together(alike, requests):
                return replies
        alone = partial(self._alone, alike.model, dict(alike.options))
        return [_outcome(alone, inputs) for inputs in requests]

    def _together(self, alike: _Alike, requests: list[Inputs]) -> list[bytes] | None:
        """The replies from one prediction for all, or None if its notes cannot be shared out among them."""
        found = self._db.predict(alike.model, [inputs[0] for inputs in requests], **dict(alike.options))
        if found.unusable or found.notes != entry_notes(found.predictions, "row"):
            return None
        shared = partial(Predictions, model=found.model, position=found.position, unusable=0)
        before, _, after = _json(shared(notes=[], predictions=[])).rpartition(b"[]")  # Most replies differ only here.
        return [
            _json(shared(notes=entry.notes, predictions=[entry]))
            if entry.notes
            else b"%b[%b]%b" % (before, _json(entry), after)
            for entry in found.predictions
        ]

    def close(self) -> None:
        self._groups.close()


def _json(result: BaseModel) -> bytes:
    return result.__pydantic_serializer__.to_json(result, exclude_unset=True)


def _parsed(body: bytes) -> tuple[dict[str, Any], Inputs | None]:
    try:
        request = PredictRequest.model_validate_json(body)
    except ValidationError as error:
        if error.error_count() > _MOST_FAULTS:
            raise QueryError('The request is not valid: its form is {"inputs": [{FIELD: VALUE}]}.') from None
        raise invalid(error.errors()) from None
    return {name: getattr(request, name) for name in sorted(request.model_fields_set - {"inputs"})}, request.inputs


def _outcome(answer: partial[bytes], inputs: Inputs) -> bytes | Exception:
    try:
        return answer(inputs)
    except StreamlearnError as error:
        return error
