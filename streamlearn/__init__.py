"""Streaming Bayesian models that are exact, durable and reproducible."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamlearn import forks  # noqa: F401  # It must see every fork from now on.
from streamlearn.errors import StreamlearnError

if TYPE_CHECKING:
    from streamlearn.client import open
    from streamlearn.memory import Model
    from streamlearn.model.spec import Spec
    from streamlearn.service.database import Database

__all__ = ["Database", "Model", "Spec", "StreamlearnError", "open"]

_HOMES = {"Model": "memory", "Spec": "model.spec", "Database": "service.database", "open": "client"}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `streamlearn --help` does not wait for polars and SQLAlchemy."""
    if name in ("river", "sklearn"):
        return import_module(f"streamlearn.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'streamlearn' has no attribute {name!r}")
    return getattr(import_module(f"streamlearn.{_HOMES[name]}"), name)
