"""A remote method takes its signature, defaults and docstring from the `Database` method of its name."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, NoReturn

from streamlearn.errors import LocalOnlyError
from streamlearn.service.database import Database


class _Twin:
    def __init__(self, body: Callable[..., Any]) -> None:
        self._body = body

    def __set_name__(self, owner: type, name: str) -> None:
        signature = inspect.signature(local := getattr(Database, name))

        @wraps(local)
        def method(*args: Any, **options: Any) -> Any:
            (call := signature.bind(*args, **options)).apply_defaults()
            return self._body(**call.arguments)

        setattr(owner, name, method)


def twin(body: Callable[..., Any]) -> Any:
    """`body` gets every parameter by its name: `*positions` as the tuple `positions`, `**ask` as the dict `ask`."""
    return _Twin(body)


def local_only(what: str) -> Any:
    def refuse(self: Database, **_: object) -> NoReturn:
        raise LocalOnlyError(f"{what} takes the database itself, by its path or URL; {self.name} is a daemon.")

    return twin(refuse)
