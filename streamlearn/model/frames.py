"""Records and foreign data frames as polars frames, with every value kept."""

import json
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from streamlearn.model.conventions import PLAIN, Conventions
from streamlearn.model.names import as_object, folded, whatever_its_name
from streamlearn.model.spec import REST
from streamlearn.model.values import EXACT_INTEGERS, FEW, as_written, written

Record = Mapping[str, Any]

_FREE_CELLS = 2**20
_NOT_IN_POLARS = re.compile(r"decimal256|_interval|tz=[+-][0-9]{2}:?(?!00)[0-9]{2}")  # In the name of an Arrow type
_PER_DAY = {"days": 1, "ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}
_PYTHON_DAYS = (-719_161, 2_932_895)  # The days since 1970 that are within the years 1 to 9999 in every time zone
_POLARS_DAYS = (-(9 * 10**7), 9 * 10**7)  # Those that polars can write as dates


def is_frame(events: object) -> bool:
    if isinstance(events, np.ndarray):
        return events.ndim == 1 and events.dtype.names is not None
    return hasattr(events, "__arrow_c_stream__") or hasattr(events, "__arrow_c_array__")


def from_frame(frame: Any) -> pl.DataFrame:
    """Return a polars, pandas or Arrow frame, or a structured array, as a polars frame whose values all have a text."""
    converted = _as_polars(frame)
    if not any(dtype == pl.Binary or dtype.is_temporal() or dtype.is_nested() for dtype in converted.dtypes):
        return converted
    return pl.DataFrame([_as_uuids(column) if column.dtype == pl.Binary else _in_range(column) for column in converted])


@whatever_its_name
def _in_range(column: pl.Series) -> pl.Series:
    """Turn times into text, at any depth, if some lie beyond Python's years. Databases write "never" in that way."""
    dtype = column.dtype
    if isinstance(dtype, pl.Datetime | pl.Date | pl.Duration):
        unit = getattr(dtype, "time_unit", "days")
        counts, per_day = column.to_physical(), _PER_DAY[unit]
        if unit == "ns" or (counts // per_day).is_between(*_PYTHON_DAYS).all():
            return column
        beyond = ~(counts // per_day).is_between(*(_PYTHON_DAYS if dtype == pl.Duration else _POLARS_DAYS))
        texts = written(counts.set(beyond, None).cast(dtype))
        return texts.zip_with(~beyond, counts.cast(pl.String) + f" {unit}")
    if not dtype.is_nested() or not re.search("Date|Duration", str(dtype)):
        return column
    if dtype == pl.Struct:
        fields = pl.DataFrame([_in_range(field) for field in column.struct.unnest()]).to_struct(column.name)
        return pl.select(pl.when(column.is_not_null()).then(fields)).to_series()
    import pyarrow as pa

    lists = column.to_arrow()
    lists = lists.cast(pa.large_list(lists.type.field(0).type))
    values = _in_range(pl.Series(lists.values)).to_arrow()
    return pl.Series(column.name, pa.LargeListArray.from_arrays(lists.offsets.to_numpy(), values, mask=lists.is_null()))


@whatever_its_name
def _as_uuids(column: pl.Series) -> pl.Series:
    """Spell values as UUIDs if they all have 16 bytes and are not text, which is how Parquet and Arrow keep those."""
    if not (column.bin.size() == 16).all():
        return column
    with suppress(pl.exceptions.PolarsError):
        column.cast(pl.String)
        return column
    return column.bin.encode("hex").str.replace(r"(.{8})(.{4})(.{4})(.{4})", "${1}-${2}-${3}-${4}-")


def _as_polars(frame: Any) -> pl.DataFrame:
    if isinstance(frame, pl.DataFrame):
        objects = [column for column in frame if column.dtype == pl.Object]
        return frame.with_columns(from_values(column.name, column.to_list()) for column in objects)
    if isinstance(frame, np.ndarray):
        return pl.DataFrame([from_array(name, frame[name]) for name in frame.dtype.names or ()])
    if hasattr(frame, "iloc"):  # pandas, whose object columns may mix types, which Arrow refuses
        columns = zip(distinct_names(list(map(str, frame.columns))), frame.items(), strict=True)
        return pl.DataFrame(
            from_values(name, column.tolist())
            if column.dtype in (object, "category") or column.dtype.kind == "c"
            else pl.Series(name, column, nan_to_null=True)
            for name, (_, column) in columns
        )
    if hasattr(frame, "rename_columns"):
        frame = frame.rename_columns(distinct_names(frame.schema.names))
        if any(_NOT_IN_POLARS.search(str(kind)) for kind in frame.schema.types):
            return pl.DataFrame(map(_from_arrow, frame.schema.names, frame.columns))
    return pl.DataFrame(frame)


def from_array(name: str, values: Any) -> pl.Series:
    """Return a numpy vector as a column, in which NaN and a masked value are missing."""
    kind = values.dtype.kind
    if kind not in "biufM" or values.ndim > 1:
        return from_values(name, values.tolist())
    plain = np.ma.getdata(values)
    native: Any = {"f": np.float64, "M": "datetime64[us]"}.get(kind, plain.dtype.newbyteorder("="))
    column = pl.Series(name, np.ascontiguousarray(plain, native), nan_to_null=True)
    return column.scatter(np.flatnonzero(values.mask), None) if np.ma.is_masked(values) else column


def _from_arrow(name: str, column: Any) -> pl.Series:
    """Return an Arrow column as a polars one, which is text if polars lacks its type."""
    import pyarrow as pa

    if not _NOT_IN_POLARS.search(str(column.type)):
        return pl.Series(column).alias(name)
    if pa.types.is_timestamp(column.type):
        return pl.Series(name, column.cast(pa.timestamp(column.type.unit, "UTC")))
    return from_values(name, column.to_pylist())


def distinct_names(names: Sequence[str]) -> list[str]:
    """Add spaces to repeated names, so that they stay other spellings of one name, and none is the name itself.

    >>> distinct_names(["a", "b", "a"])
    ['a ', 'b', 'a  ']
    """
    counts, distinct = Counter(names), dict[str, None]()
    for name in names:
        spaced = name
        while counts[name] > 1 and (spaced in counts or spaced in distinct):
            spaced += " "
        distinct[spaced] = None
    return list(distinct)


def from_values(name: str, values: list[Any], conventions: Conventions = PLAIN) -> pl.Series:
    """Return the values as a column of the narrowest type that loses nothing.

    >>> [from_values("x", values).dtype for values in ([1, None], [1, 0.5], [2**60, 0.5], [True], [1, "a"])]
    [Int64, Float64, String, Boolean, String]
    """
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {str} or kinds == {bool}:
        return pl.Series(name, values, pl.String if kinds == {str} else pl.Boolean)
    if kinds == {float} and len(values) <= FEW and all(abs(value or 0) < EXACT_INTEGERS for value in values):
        return pl.Series(name, values, pl.Float64)
    if kinds and kinds <= {int, float}:
        column = pl.Series(name, values, pl.Int64 if kinds == {int} else pl.Float64, strict=False)
        if column.null_count() == values.count(None) and is_exact(column):
            return column
    return pl.Series(name, [as_written(value, conventions) for value in values], pl.String)


def is_exact(column: pl.Series) -> bool:
    """Tell whether no value can be a whole number that was rounded to fit."""
    if column.dtype != pl.Float64:
        return True
    ends: list[Any] = [column.min(), column.max()]  # Both pass over NaN.
    return not any(end is not None and abs(end) >= EXACT_INTEGERS for end in ends)


def from_records(
    records: Sequence[Record], wanted: Collection[str], height: int = 0, conventions: Conventions = PLAIN
) -> pl.DataFrame:
    """Give each field a column. Sparse records could make that table huge, so the rarest fields share one JSON column.

    The `wanted` fields always get their own. `height` is that of the whole table, if these records are a part of it.
    """
    counts = Counter(chain.from_iterable(records))
    room = max(_FREE_CELLS, 4 * counts.total()) // max(height, len(records), 1)
    kept = set(map(folded, wanted)) if len(counts) > room else set()
    rare = {name for name, _ in counts.most_common()[room:] if folded(name) not in kept}
    own = [name for name in counts if name not in rare and not (rare and name == REST)]
    columns = [from_values(name, [record.get(name) for record in records], conventions) for name in own]
    if rare:
        rests = [_rest_of(record, rare, conventions) for record in records]
        columns.append(pl.Series(REST, [json.dumps(rest) if rest else None for rest in rests], pl.String))
    return side_by_side(columns, len(records))


def _rest_of(record: Record, rare: Collection[str], conventions: Conventions) -> dict[str, Any]:
    """Return a record's rare fields, after those that an export has already gathered in one."""
    rest: dict[str, Any] = {}
    if REST in record:
        rest.update(as_object(record[REST]) or {REST: as_written(record[REST])})
    return rest | {name: as_written(record[name], conventions) for name in record if name in rare and name != REST}


def side_by_side(columns: Sequence[pl.Series], height: int) -> pl.DataFrame:
    """Return the columns as a frame, which keeps its height even without columns."""
    return pl.DataFrame(columns) if columns else pl.DataFrame(height=height)


def stacked(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Return the frames one below the other. A column whose type differs between them becomes text."""
    schema = shared_schema([frame.schema for frame in frames])
    return pl.concat([fitted(frame, schema) for frame in frames])


def shared_schema(schemas: Sequence[Mapping[str, pl.DataType]]) -> dict[str, pl.DataType]:
    shared: dict[str, pl.DataType] = {}
    for name, dtype in chain.from_iterable(schema.items() for schema in schemas):
        shared[name] = dtype if shared.get(name, dtype) == dtype else pl.String()
    return shared


def fitted(frame: pl.DataFrame, schema: Mapping[str, pl.DataType]) -> pl.DataFrame:
    """Return a frame in a schema from `shared_schema`."""
    if list(frame.schema.items()) == list(schema.items()):
        return frame
    columns = [
        frame.get_column(name, default=pl.Series(name, dtype=dtype).clear(len(frame))) for name, dtype in schema.items()
    ]
    return side_by_side(
        [column if column.dtype == schema[column.name] else written(column) for column in columns], len(frame)
    )
