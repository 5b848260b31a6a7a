"""How the class of an error, or of a result's entries, is told over HTTP, where their fields alone may not tell it."""

from collections.abc import Iterator
from functools import cache, reduce
from operator import or_
from types import GenericAlias
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from pydantic import BaseModel, create_model

from streamlearn.errors import StreamlearnError
from streamlearn.families.contract import Entry

ENTRY_HEADER = "Streamlearn-Entry"

Base = TypeVar("Base")
Model = TypeVar("Model", bound=BaseModel)


def kinds(base: type[Base]) -> Iterator[type[Base]]:
    """All that derive from a class."""
    for subclass in base.__subclasses__():
        yield subclass
        yield from kinds(subclass)


def problem_type(kind: type[StreamlearnError]) -> str:
    """
    >>> problem_type(StreamlearnError)
    'urn:streamlearn:StreamlearnError'
    """
    return f"urn:streamlearn:{kind.__name__}"


def entry_kind(result: BaseModel) -> str | None:
    lists = (value for _, value in result if isinstance(value, list) and value)
    return next((type(entries[0]).__name__ for entries in lists if isinstance(entries[0], Entry)), None)


@cache
def with_entries(result: type[Model], *entries: type[Entry]) -> type[Model]:
    """A result's class, with these kinds of entry wherever it lists their base."""
    fields: dict[str, Any] = {
        name: (GenericAlias(list, reduce(or_, entries)), ...)
        for name, hint in get_type_hints(result).items()
        if get_origin(hint) is list and get_args(hint)[0] in entries[0].__mro__
    }
    return create_model(result.__name__, __base__=result, __doc__=result.__doc__, **fields)
