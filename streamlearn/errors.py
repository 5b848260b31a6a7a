"""The errors that a user can cause or mend. Each message is one sentence that names the cause."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any


class StreamlearnError(Exception):
    """The base of all errors that streamlearn raises on purpose."""


class SpecError(StreamlearnError, ValueError):
    """A model's name, formula, prior or options are not valid."""


class QueryError(StreamlearnError, ValueError):
    """A query asks for something that the model cannot answer.

    Unless the message `has_cause`, that of a model without keys is extended by what may have kept it from learning.
    """

    def __init__(self, *args: object, has_cause: bool = False) -> None:
        super().__init__(*args)
        self.has_cause = has_cause


class PositionError(QueryError):
    """A position lies outside the log."""


class BackfilledError(QueryError):
    """The work needs events of which the log holds only the statistics, in the backfill at `position`."""

    def __init__(self, message: str, position: int = 0) -> None:
        super().__init__(message)
        self.position = position


class ExpiredError(QueryError):
    """The work needs events that have expired, of which only a checkpoint is left."""


class NotFoundError(StreamlearnError, LookupError):
    """No database, stream or model has that name."""


class ConflictError(StreamlearnError):
    """A request conflicts with what the database holds, as when a name is already taken."""


class InputError(StreamlearnError, ValueError):
    """A source cannot be read as events, or a file cannot be written."""


class LimitError(StreamlearnError):
    """A stated limit was passed."""


class StoreError(StreamlearnError):
    """The database is full, locked, foreign or otherwise out of use."""


class DamagedError(StoreError):
    """Stored bytes are not the bytes that were written."""


class AccessError(StreamlearnError):
    """The daemon needs a token, or does not accept the one that was given."""


class LocalOnlyError(StreamlearnError):
    """An operation needs the database itself, and cannot be done through a daemon."""


class ClusterError(StreamlearnError):
    """A Dask cluster is out of reach, or cannot do the work."""


class ForkError(StreamlearnError):
    """This process is a fork that cannot do the work."""


class ExtraError(StreamlearnError):
    """A feature needs an optional dependency that is not installed."""


@contextmanager
def needing(extra: str, feature: str) -> Iterator[None]:
    """Turn a failed import into an error that names the extra to install.

    >>> with needing("plot", "Plotting"):
    ...     import a_missing_library
    Traceback (most recent call last):
    streamlearn.errors.ExtraError: Plotting needs a_missing_library: pip install 'streamlearn[plot]'.
    """
    try:
        yield
    except ImportError as error:
        library = (error.name or "another library").partition(".")[0]
        raise ExtraError(f"{feature} needs {library}: pip install 'streamlearn[{extra}]'.") from None


def invalid_option(faults: Sequence[Mapping[str, Any]]) -> str:
    """Word the first of the faults that pydantic has found as a message.

    >>> invalid_option([{"loc": ("at",), "type": "int_type", "msg": "Input should be a valid integer"}])
    "The option 'at' is not valid: input should be a valid integer."
    """
    first = faults[0]
    is_unknown = first["type"] in ("extra_forbidden", "unexpected_keyword_argument")
    cause = "there is no such option" if is_unknown else first["msg"]
    return f"The option {first['loc'][0]!r} is not valid: {cause[:1].lower()}{cause[1:]}."


def suggestion(name: str, known: Iterable[str]) -> str:
    """Suggest the nearest known name, as a clause for an error message.

    >>> suggestion("Clickd", ["clicked", "shop"])
    " (did you mean 'clicked'?)"
    >>> suggestion("x", ["clicked"])
    ''
    """
    folded = {candidate.casefold(): candidate for candidate in known}
    nearest = get_close_matches(name.casefold(), folded, n=1)
    return f" (did you mean {folded[nearest[0]]!r}?)" if nearest else ""
