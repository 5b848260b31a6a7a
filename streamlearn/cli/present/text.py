"""The function with which each kind of result registers its text, and the wording that several share."""

from functools import singledispatch
from typing import Any

from streamlearn.service.results import Result


@singledispatch
def present(result: Result) -> str:
    raise TypeError(type(result))


def origin(answer: Any) -> str:
    return f"{answer.model} at position {answer.position:,}"
