"""What a daemon and its Python client tell each other besides requests and results.

The client reads its own sources, so most of these messages carry parts of a source.
"""

import json
from collections.abc import Iterator
from dataclasses import astuple, dataclass, field, replace
from functools import cache, reduce
from operator import or_
from types import GenericAlias
from typing import Annotated, Any, Self, TypeVar, get_args, get_origin, get_type_hints

import numpy as np
import polars as pl
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SerializeAsAny, StrictBool, StrictInt, create_model

from streamlearn.batch import Batch, Cursor, Reject
from streamlearn.errors import InputError, LimitError, StreamlearnError
from streamlearn.families.contract import Entry, FieldType, Prediction
from streamlearn.limits import settings
from streamlearn.model.account import Account
from streamlearn.model.arrow import from_arrow, to_arrow
from streamlearn.model.conventions import EITHER
from streamlearn.model.events import Events
from streamlearn.model.overlap import Numbered
from streamlearn.model.spec import ARRIVAL, POSITION, Spec
from streamlearn.model.values import convert, dtype_of, written
from streamlearn.service.requests import QueryRequest
from streamlearn.service.tally import Tally
from streamlearn.sources.options import Options
from streamlearn.sources.tables import table_errors, unpacked_bytes
from streamlearn.sources.validation import RETRACTED
from streamlearn.store.catalog import StoredModel, Stream
from streamlearn.store.decimals import unpacked
from streamlearn.store.samples import Stretch
from streamlearn.store.segments import Blobs
from streamlearn.tabular import Result

RESULT_HEADER = "Streamlearn-Result"  # It holds the result where the body is a file.
ENTRY_HEADER = "Streamlearn-Entry"
SOURCE = "the request"

_UNPACKS_TOO_LARGE = "Unpacked, the request is larger than STREAMLEARN_MAX_BODY_BYTES allows."
_CONVENTIONS = ("decimal", "time_format", "timezone")
_MOST_EVENTS = 2**24  # Those without fields take no room in a body, but would in memory.

Base = TypeVar("Base")
Model = TypeVar("Model", bound=BaseModel)


def _storable(value: Any) -> Any:
    """Check that every database can hold the parts of a reject or a cursor."""
    parts = value if isinstance(value, tuple) else astuple(value)
    for part in parts:
        if (isinstance(part, int) and not 0 <= part < 2**63) or (isinstance(part, str) and "\0" in part):
            raise ValueError(f"{part!r:.40} cannot be stored")
        if isinstance(part, dict):
            json.dumps(part, allow_nan=False)
    return value


Text = Annotated[str, Field(pattern=r"^[^\x00]*$")]
StorableCursor = Annotated[Cursor, AfterValidator(_storable)]


class WireMessage(BaseModel, frozen=True):
    model_config = ConfigDict(extra="forbid", defer_build=True, ser_json_bytes="base64", val_json_bytes="base64")


class Server(BaseModel, frozen=True, defer_build=True):
    version: str
    max_body_bytes: int
    key_lifetime_seconds: float


class ArrowEvents(WireMessage, frozen=True):
    """Some events as Arrow IPC, in base64: the typed fields, and the others as they were written."""

    count: int = Field(ge=0, le=_MOST_EVENTS)
    typed: bytes
    unread: bytes
    conventions: dict[str, str]
    decimals: dict[str, Annotated[int, Field(ge=0, le=15)]] = Field(
        {}, description="These typed columns hold numbers of so many decimals, as integers."
    )

    @classmethod
    def of(cls, events: Events, blobs: Blobs | None = None) -> Self:
        """Encode events, or reuse `blobs` if they have been encoded already. Arrow has no integers of 128 bits."""
        wide = [written(column) for column in events.unread if column.dtype in (pl.Int128, pl.UInt128)]
        if blobs is None or wide:
            typed, unread, decimals = to_arrow(events.stored()), to_arrow(events.unread.with_columns(wide)), {}
        else:
            typed, unread, decimals = blobs.typed, blobs.unread, json.loads(blobs.decimals)
        return cls(count=events.count, typed=typed, unread=unread, conventions=events.conventions, decimals=decimals)

    def events(self) -> Events:
        typed, unread = _frame_of(self.typed), _frame_of(self.unread)
        names = [*typed.columns, *unread.columns, POSITION, ARRIVAL, RETRACTED]
        if len(set(names)) < len(names) or any(frame.width and len(frame) != self.count for frame in (typed, unread)):
            raise InputError("The request's columns must have names of their own, and a row for each event.")
        if self.conventions.keys() - _CONVENTIONS:
            raise InputError(f"The conventions of a source are {', '.join(_CONVENTIONS)}.")
        if not all(name in typed and typed[name].dtype.is_integer() for name in self.decimals):
            raise InputError("In the request, a column with decimals must be a typed one of integers.")
        if 8 * self.count * len(self.decimals) > settings().max_body_bytes:
            raise LimitError(_UNPACKS_TOO_LARGE)
        events = Events.from_stored(self.count, unpacked(typed, self.decimals), unread, self.conventions)
        if any(column.name not in events.typed or column.dtype != pl.String for column in events.invalid):
            raise InputError("In the request, invalid values must be text, and belong to a typed column.")
        spelling = events.spelling
        Options(**replace(spelling, decimal=None if spelling.decimal == EITHER else spelling.decimal).as_dict())
        return events


def _frame_of(data: bytes) -> pl.DataFrame:
    """Read Arrow IPC. pyarrow checks every buffer, but would hand a column's name over only up to its first NUL."""
    import pyarrow as pa

    if not data:
        return pl.DataFrame()
    if unpacked_bytes("arrow", SOURCE, data) > settings().max_body_bytes:
        raise LimitError(_UNPACKS_TOO_LARGE)
    with table_errors(SOURCE):
        pa.ipc.open_stream(data).read_all().validate(full=True)
        return from_arrow(data)


class Readers(WireMessage, frozen=True):
    """A stream and its models, which decide how a source is read."""

    stream: Stream
    models: list[StoredModel]
    counts_seconds: bool


class Lookup(WireMessage, frozen=True):
    """A lookup has a source's first bytes, in base64, and its name, which is only compared with stored names."""

    path: Text = ""
    start: bytes | None = Field(default=None, description="Without it, the answer holds all the stream's cursors.")


class Found(WireMessage, frozen=True):
    """The cursors that could be a source's, and the one last fed under its name."""

    cursors: list[Cursor]
    at_path: str | None


class StreamSamples(WireMessage, frozen=True):
    """The samples of the hashes of a stream's rows, which tell when a file repeats them."""

    stretches: list[Stretch]


class RowHashes(WireMessage, frozen=True):
    """The positions and hashes of some live events, as little-endian 64-bit integers in base64."""

    positions: bytes
    hashes: bytes

    @classmethod
    def of(cls, rows: Numbered) -> Self:
        return cls(positions=rows.positions.astype("<i8").tobytes(), hashes=rows.hashes.astype("<u8").tobytes())

    def rows(self) -> Numbered:
        return Numbered(np.frombuffer(self.positions, "<i8"), np.frombuffer(self.hashes, "<u8"))


class Claim(WireMessage, frozen=True):
    """A claim is a cursor's next version. A first version holds only if the reader has seen all cursors like it.

    With `voids`, what the stored cursor's half-written record became is voided.
    """

    cursor: StorableCursor
    seen: list[str]
    at_path: str | None
    voids: bool = False


class SourceBatch(WireMessage, frozen=True):
    """A part of a source, which is committed whole. A reject is its source, line, reason, and record in base64."""

    stream_id: int
    events: ArrowEvents
    types: dict[str, FieldType]
    rejects: list[Annotated[Reject, AfterValidator(_storable)]]
    reading: Annotated[dict[str, Any], AfterValidator(lambda reading: _storable((reading,))[0])] = {}
    claim: Claim | None

    def batch(self) -> Batch:
        """Check once more what another machine has typed, since the log is for good."""
        events = self.events.events()
        if events.count and dict(events.typed.schema) != {name: dtype_of(kind) for name, kind in self.types.items()}:
            raise InputError("The request's typed columns are not those that its types name.")
        for column in events.typed:
            if events.count and not convert(column, self.types[column.name])[0].equals(column):
                raise InputError(f"In the request, {column.name!r} holds a value that is not of its type.")
        return Batch(events, self.types, self.rejects, self.reading)


class Appended(WireMessage, frozen=True):
    position: int
    tally: Tally
    notes: list[str]


class Ending(WireMessage, frozen=True):
    """An ending names the cursors at which a feed's files began, and where its models get a snapshot."""

    stream_id: int
    position: int | None
    starts: list[StorableCursor]


@dataclass(kw_only=True)
class RowsRequest(QueryRequest):
    """A request for predictions at points that come in columns."""

    points: ArrowEvents | None = None
    malformed: Annotated[list[StrictInt], Field(description="These rows could not be parsed.")] = field(
        default_factory=list
    )
    as_table: Annotated[StrictBool, Field(description="Answer in `table`, and not in `predictions`.")] = False


class RowsAnswered(Result, Account, WireMessage, frozen=True):
    """The answer to a `RowsRequest`. `table` is Arrow IPC, in base64. `counts` has the points of each note."""

    model: str
    position: int
    spec: Spec
    predictions: list[SerializeAsAny[Prediction]]
    table: bytes
    counts: dict[str, int]
    unusable: int


def subclasses(base: type[Base]) -> Iterator[type[Base]]:
    """Yield all the classes that derive from one."""
    for subclass in base.__subclasses__():
        yield subclass
        yield from subclasses(subclass)


def problem_type(kind: type[StreamlearnError]) -> str:
    """Name an error's class for a problem document.

    >>> problem_type(StreamlearnError)
    'urn:streamlearn:StreamlearnError'
    """
    return f"urn:streamlearn:{kind.__name__}"


def entry_kind(result: BaseModel) -> str | None:
    """Name the class of a result's entries, which their fields alone may not tell."""
    for value in vars(result).values():
        if isinstance(value, list) and value and isinstance(value[0], Entry):
            return type(value[0]).__name__
    return None


@cache
def with_entries(result: type[Model], *entries: type[Entry]) -> type[Model]:
    """Return a result's class, with these kinds of entry wherever it lists their base."""
    fields: dict[str, Any] = {
        name: (GenericAlias(list, reduce(or_, entries)), ...)
        for name, hint in get_type_hints(result).items()
        if get_origin(hint) is list and get_args(hint)[0] in entries[0].__mro__
    }
    return create_model(result.__name__, __base__=result, __doc__=result.__doc__, **fields)
