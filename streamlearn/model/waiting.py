"""Events that came one at a time, and wait to be folded together: a fold has a fixed cost of hundreds of events."""

import struct
from collections.abc import Callable, Mapping
from operator import itemgetter
from typing import Any

import numpy as np
import polars as pl

from streamlearn.errors import InputError
from streamlearn.families.contract import FieldType
from streamlearn.model.events import Events
from streamlearn.model.frames import Record
from streamlearn.model.values import PROBLEMS, READERS, column_of

_VALUES, _EVENTS = 2**20, 2**14


class Numbers:
    """Packs some number fields of a record as float64, with NaN for a missing one."""

    def __init__(self, types: Mapping[str, FieldType]) -> None:
        self.types, self._format = types, f"{len(types)}d"
        self._get: Callable[[Record], Any] = itemgetter(*types) if len(types) > 1 else self._few

    def _few(self, record: Record) -> list[Any]:
        return [record[name] for name in self.types]

    def of(self, record: Record) -> bytes:
        try:
            if type(record) is dict:  # Another mapping may make up a value for a field that it lacks.
                return struct.pack(self._format, *self._get(record))
        except (KeyError, struct.error):
            pass  # Whatever is not plainly a number goes through the definition.
        return struct.pack(self._format, *(np.nan if value is None else value for value in typed(record, self.types)))


def typed(record: Record, types: Mapping[str, FieldType]) -> list[Any]:
    if not isinstance(record, dict | Mapping):
        raise InputError(f"An event must be a dict of fields, not {type(record).__name__}.")
    values = []
    for name, kind in types.items():
        try:
            values.append(READERS[kind](record.get(name)))
        except ValueError:
            raise InputError(f"{name} {PROBLEMS[kind]}: {record[name]!r:.80}.") from None
    return values


class Waiting:
    def __init__(self, types: Mapping[str, FieldType]) -> None:
        self._numbers = Numbers({name: kind for name, kind in types.items() if kind in ("number", "flag")})
        self._others = {name: kind for name, kind in types.items() if name not in self._numbers.types}
        self.room = min(_VALUES // len(types), _EVENTS)
        self.numbers: list[bytes] = []
        self.others: list[list[Any]] = []

    def add(self, event: Record) -> None:
        """Or raise an InputError, and add nothing."""
        numbers = self._numbers.of(event)
        if self._others:
            self.others.append(typed(event, self._others))
        self.numbers.append(numbers)

    def take(self) -> Events:
        numbers, others, self.numbers, self.others = self.numbers, self.others, [], []
        names = list(self._numbers.types)
        table = np.frombuffer(b"".join(numbers)).reshape(len(numbers), len(names))
        columns = pl.DataFrame(table, names, orient="row", nan_to_null=True).get_columns() if names else []
        columns += [
            column_of(name, values, kind)
            for (name, kind), values in zip(self._others.items(), zip(*others, strict=True), strict=False)
        ]
        return Events(len(numbers), pl.DataFrame(columns))
