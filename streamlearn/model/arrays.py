"""Numpy arrays as frames. The columns of a plain array have no names, so a model's formula gives them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from streamlearn.errors import InputError
from streamlearn.model.frames import Record, from_array, from_frame, from_records, is_frame, side_by_side
from streamlearn.model.spec import Spec
from streamlearn.readable import counted


def is_array(values: Any) -> bool:
    """Tell whether this is a plain array, a pandas or polars series, or a list of rows or numbers; not of dicts."""
    if isinstance(values, list | tuple):
        return bool(values) and isinstance(values[0], list | tuple | np.ndarray | np.generic | int | float)
    if isinstance(values, np.ndarray) and values.dtype.names:
        return False
    if isinstance(values, np.ndarray | pl.Series) or (hasattr(values, "iloc") and values.ndim == 1):
        return not isinstance(next(iter(np.atleast_1d(values)), None), Mapping)
    return False


def is_table(values: Any) -> bool:
    """Tell whether events come in columns, and not as dicts."""
    return is_frame(values) or is_array(values) or isinstance(values, Mapping)


def events_frame(spec: Spec, events: Any, y: Any, columns: Sequence[str] | None) -> pl.DataFrame:
    """Return events as a frame. `y` holds their outcomes, if the events do not."""
    if is_array(events) and columns is None:
        columns = _event_columns(spec, has_outcome=y is None)
    frame = points_frame(spec, events, columns)
    if y is None:
        return frame
    outcomes = _array_frame(y, spec.raw_outcomes, "y")
    if len(frame) != len(outcomes):
        raise InputError(f"The inputs have {counted(len(frame), 'row')}, but y has {len(outcomes):,}.")
    return frame.with_columns(outcomes)


def points_frame(spec: Spec, points: Any, columns: Sequence[str] | None) -> pl.DataFrame:
    """Return points as a frame. Unless `columns` names them, those of an array are the formula's inputs in order."""
    if is_array(points):
        return _array_frame(points, _point_columns(spec) if columns is None else columns, "The array")
    if columns is not None:
        raise InputError("columns= names the columns of a plain array, but these have names of their own.")
    if isinstance(points, Mapping):
        return _columns_frame(points)
    if is_frame(points):
        return from_frame(points)
    return from_records([point_record(spec, point) for point in points], spec.point_types)


def event_record(spec: Spec, event: Any, y: Any) -> Any:
    """Return one event as a record. `y` is its outcome, if the event does not hold it."""
    if isinstance(event, np.ndarray | np.void):
        event = _row_record(event, event.dtype.names or _event_columns(spec, has_outcome=y is None))
    if y is None or not isinstance(event, Mapping):
        return event
    if len(spec.raw_outcomes) != 1:
        raise InputError(f"The outcome has the fields {', '.join(spec.raw_outcomes)}, so give them in the event.")
    return {**event, spec.raw_outcomes[0]: y}


def point_record(spec: Spec, point: Any) -> Any:
    """Return one point as a record."""
    if hasattr(point, "keys"):
        return point
    if isinstance(point, np.ndarray | np.void):
        return _row_record(point, point.dtype.names or _point_columns(spec))
    if point is not None:
        raise InputError(f"A point must be a dict of fields or a row of an array, not {type(point).__name__}.")
    return {}


def _row_record(row: Any, names: Sequence[str]) -> Record:
    if row.shape != (() if row.dtype.names else (len(names),)):
        raise InputError(f"One row holds {', '.join(names):.200}, but this has the shape {row.shape}.")
    return dict(zip(names, row.tolist(), strict=True))


def _event_columns(spec: Spec, has_outcome: bool) -> list[str]:
    """Name the columns of an array of events, unless their order would be a guess."""
    _refuse_unnamed([name for name, _ in spec.reads if name not in (*spec.raw_features, *spec.raw_outcomes)])
    if has_outcome and spec.raw_features:
        raise InputError(
            "An array does not say which column is the outcome; give it apart, as in learn_many(X, y), or name each "
            "column with columns=[...]."
        )
    return spec.raw_outcomes if has_outcome else spec.raw_features


def _point_columns(spec: Spec) -> list[str]:
    _refuse_unnamed([name for name in spec.by if name not in spec.raw_features])
    return spec.raw_features


def _refuse_unnamed(fields: list[str]) -> None:
    if fields:
        raise InputError(
            f"The model also reads {', '.join(fields)}; give dicts, or name all columns with columns=[...]."
        )


def _array_frame(values: Any, names: Sequence[str], subject: str) -> pl.DataFrame:
    if len(names) == 1 and (isinstance(values, pl.Series) or (hasattr(values, "iloc") and values.ndim == 1)):
        return from_frame(values.to_frame(names[0]))
    # numpy would turn a list's numbers into text if it also holds text, and round large whole numbers beside floats.
    array = np.array(values, dtype=object) if isinstance(values, list | tuple) else np.asanyarray(values)
    if isinstance(array, np.matrix):
        array = np.asarray(array)
    table = array[:, np.newaxis] if array.ndim == 1 else array
    if isinstance(names, str) or len(set(names)) < len(names):
        raise InputError(f"columns= takes a list of distinct names, not {names!r:.80}.")
    if table.ndim != 2 or table.shape[1] != len(names):
        wanted = f"a row for each event and {counted(len(names), 'column')} ({', '.join(names):.200})"
        raise InputError(f"{subject} must have {wanted}, but its shape is {array.shape}.")
    columns = [from_array(name, column) for name, column in zip(names, table.T, strict=True)]
    return from_frame(side_by_side(columns, len(table)))


def _columns_frame(columns: Mapping[str, Any]) -> pl.DataFrame:
    for name, values in columns.items():
        if isinstance(values, str | bytes | Mapping) or not hasattr(values, "__len__"):
            raise InputError(f"A dict of columns holds arrays, but {name} is one value; one event goes in a list.")
    frames = [_array_frame(values, [str(name)], str(name)) for name, values in columns.items()]
    if len(lengths := sorted(set(map(len, frames)))) > 1:
        raise InputError(f"The columns differ in length, from {lengths[0]:,} to {lengths[-1]:,}.")
    return pl.DataFrame([frame.to_series() for frame in frames])
