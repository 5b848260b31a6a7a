"""Records and foreign data frames as polars frames, with every value kept."""

import json
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import polars as pl

from streamlearn.model.conventions import PLAIN, Conventions
from streamlearn.model.names import as_object, folded, whatever_its_name
from streamlearn.model.spec import REST
from streamlearn.model.values import EXACT_INTEGERS, FEW, as_written, written

Record = Mapping[str, Any]

_FREE_CELLS = 2**20


def is_frame(events: object) -> bool:
    return hasattr(events, "__arrow_c_stream__") or hasattr(events, "__arrow_c_array__")


def from_frame(frame: Any) -> pl.DataFrame:
    """A polars, pandas or Arrow frame as a polars frame."""
    converted = _as_polars(frame)
    if pl.Binary not in converted.dtypes:
        return converted
    return pl.DataFrame([_as_uuids(column) if column.dtype == pl.Binary else column for column in converted])


@whatever_its_name
def _as_uuids(column: pl.Series) -> pl.Series:
    """Values that all have 16 bytes and are not text are UUIDs, which Parquet and Arrow keep so."""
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
    if hasattr(frame, "iloc"):  # pandas, whose object columns may mix types, which Arrow refuses
        columns = zip(distinct_names(list(map(str, frame.columns))), frame.items(), strict=True)
        return pl.DataFrame(
            from_values(name, column.tolist())
            if column.dtype in (object, "category")
            else pl.Series(name, column, nan_to_null=True)
            for name, (_, column) in columns
        )
    if hasattr(frame, "rename_columns"):
        frame = frame.rename_columns(distinct_names(frame.schema.names))
    return pl.DataFrame(frame)


def distinct_names(names: Sequence[str]) -> list[str]:
    """Repeated names with spaces added, so that they stay other spellings of one name, and none is the name itself.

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
    """A column of the narrowest type that loses nothing.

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
    """Whether no value can be a whole number that was rounded to fit."""
    if column.dtype != pl.Float64:
        return True
    ends: list[Any] = [column.min(), column.max()]  # Both pass over NaN.
    return not any(end is not None and abs(end) >= EXACT_INTEGERS for end in ends)


def from_records(
    records: Sequence[Record], wanted: Collection[str], height: int = 0, conventions: Conventions = PLAIN
) -> pl.DataFrame:
    """One column a field. Sparse records could make that table huge, so the rarest fields share one JSON column.

    The `wanted` fields always get their own. `height` is that of the whole table, if these records are a part of it.
    """
    counts = Counter(chain.from_iterable(records))
    room = max(_FREE_CELLS, 4 * counts.total()) // max(height, len(records), 1)
    kept = set(map(folded, wanted)) if len(counts) > room else set()
    rare = {name for name, _ in counts.most_common()[room:] if folded(name) not in kept}
    own = [name for name in counts if name not in rare and not (rare and name == REST)]
    columns = [from_values(name, [record.get(name) for record in records], conventions) for name in own]
    if rare:
        rests = [
            {
                **(as_object(record.get(REST)) or {REST: as_written(record[REST])} if REST in record else {}),
                **{name: as_written(record[name], conventions) for name in record if name in rare and name != REST},
            }
            for record in records
        ]
        columns.append(pl.Series(REST, [json.dumps(rest) if rest else None for rest in rests], pl.String))
    return side_by_side(columns, len(records))


def side_by_side(columns: Sequence[pl.Series], height: int) -> pl.DataFrame:
    """A frame that keeps its height even without columns."""
    return pl.DataFrame(columns) if columns else pl.DataFrame(height=height)


def stacked(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Frames one below the other. A column whose type differs between them becomes text."""
    schema = shared_schema([frame.schema for frame in frames])
    return pl.concat([fitted(frame, schema) for frame in frames])


def shared_schema(schemas: Sequence[Mapping[str, pl.DataType]]) -> dict[str, pl.DataType]:
    shared: dict[str, pl.DataType] = {}
    for name, dtype in chain.from_iterable(schema.items() for schema in schemas):
        shared[name] = dtype if shared.get(name, dtype) == dtype else pl.String()
    return shared


def fitted(frame: pl.DataFrame, schema: Mapping[str, pl.DataType]) -> pl.DataFrame:
    """A frame in a schema from `shared_schema`."""
    if list(frame.schema.items()) == list(schema.items()):
        return frame
    columns = [
        frame.get_column(name, default=pl.Series(name, dtype=dtype).clear(len(frame))) for name, dtype in schema.items()
    ]
    return side_by_side(
        [column if column.dtype == schema[column.name] else written(column) for column in columns], len(frame)
    )
