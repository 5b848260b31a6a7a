"""The logged decisions of HTTP requests. Many requests share one commit, and each gets its own answer."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from streamlearn.errors import StoreError, StreamlearnError
from streamlearn.service.asking.choices import Chosen, Draft, draft
from streamlearn.service.requests import ChooseRequest
from streamlearn.service.serving.idempotency import request_hash
from streamlearn.service.state import appending
from streamlearn.service.state.appending import IdempotencyKey
from streamlearn.service.state.context import Context
from streamlearn.service.state.stream import WouldBlock
from streamlearn.service.state.view import statistics_at, view_at_once

_QUICK_KEYS = 256  # To choose among more takes milliseconds.


class PostedChoice(NamedTuple):
    request: ChooseRequest
    body: bytes
    key: str | None

    def idempotency_key(self, name: str, answer: bytes) -> IdempotencyKey | None:
        if self.key is None:
            return None
        return IdempotencyKey(self.key, request_hash(f"choose {name}", self.body), answer.decode())


class DecisionLogger:
    """A retry draws anew, but its commit finds the key taken; it then stores nothing, and gets the first answer.

    The requests of a group have the same options, so that one view of the model serves them all.
    """

    def __init__(self, context: Context) -> None:
        self._context = context

    def log(self, name: str, group: Sequence[PostedChoice]) -> list[bytes | Exception]:
        """Return the JSON of each one's answer, or its error, once all are durable."""
        try:
            with statistics_at(self._context, name, group[0].request, {}) as view:
                drafts = [draft(self._context, view, posted.request) for posted in group]
            answers = [_json(made) for made in drafts]
            requests = [
                made.request(posted.idempotency_key(name, answer))
                for posted, made, answer in zip(group, drafts, answers, strict=True)
            ]
            receipts = appending.append(self._context, drafts[0].stream, requests)
        except StreamlearnError as error:
            if len(group) == 1 or isinstance(error, StoreError):
                return [error] * len(group)
            return [self.log(name, [alone])[0] for alone in group]  # One's fault is not the others'.
        return [receipt.first_answer or answer for receipt, answer in zip(receipts, answers, strict=True)]

    def log_at_once(self, name: str, group: Sequence[PostedChoice]) -> list[bytes]:
        """Do as `log` does, if that means no wait but for one write to a local disk. Otherwise answer none."""
        drafts: list[Draft] = []
        with suppress(StreamlearnError, WouldBlock):
            if view := view_at_once(self._context, name, group[0].request):
                with view:
                    if all(len(posted.request.among or view.statistics.keys) <= _QUICK_KEYS for posted in group):
                        drafts = [draft(self._context, view, posted.request) for posted in group]
        if not drafts:
            return []
        answers, requests = [_json(made) for made in drafts], []
        for posted, made, answer in zip(group, drafts, answers, strict=True):
            request = made.plain_request(posted.idempotency_key(name, answer))
            if request is None:
                return []
            requests.append(request)
        return answers if appending.append_at_once(self._context, drafts[0].stream, requests) else []


def _json(made: Draft) -> bytes:
    return Chosen.__pydantic_serializer__.to_json(made.chosen, exclude_unset=True)
