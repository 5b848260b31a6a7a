"""One record's fields, read without a frame."""

import struct
from collections.abc import Callable, Iterable, Mapping
from operator import itemgetter
from typing import Any

import numpy as np

from streamlearn.errors import InputError
from streamlearn.families.contract import FieldType
from streamlearn.model.frames import Record
from streamlearn.model.names import UNREADABLE, at_path
from streamlearn.model.values import READERS, problem


class Fields:
    """Reads some of a model's fields from a record, under any spelling that `feed` would take."""

    def __init__(self, types: Mapping[str, FieldType], names: Iterable[str]) -> None:
        self._named, self.types = set(types), {name: types[name] for name in names}

    def given(self, record: Record) -> dict[str, Any]:
        """Those that the record has, as they are written."""
        found = {name: self._find(record, name) for name in self.types}
        return {name: value for name, value in found.items() if value is not None or name in record}

    def typed(self, record: Record) -> tuple[Any, ...]:
        if not isinstance(record, dict | Mapping):
            raise InputError(f"An event must be a dict of fields, not {type(record).__name__}.")
        values = []
        for name, kind in self.types.items():
            value = self._find(record, name)
            try:
                values.append(READERS[kind](value))
            except ValueError:
                if value is UNREADABLE:
                    raise InputError(f"{name} has more than one value.") from None
                raise InputError(f"{name} {problem(value, kind)}: {value!r:.80}.") from None
        return tuple(values)

    def _find(self, record: Record, name: str) -> Any:
        if (value := record.get(name)) is not None:
            return value
        return at_path({str(key): each for key, each in record.items() if key not in self._named}, name)


class Numbers(Fields):
    """Packs number fields as float64, with NaN for a missing one."""

    def __init__(self, types: Mapping[str, FieldType], names: Iterable[str]) -> None:
        super().__init__(types, names)
        self._format = f"{len(self.types)}d"
        self._get: Callable[[Record], Any] = itemgetter(*self.types) if len(self.types) > 1 else self._few

    def _few(self, record: Record) -> list[Any]:
        return [record[name] for name in self.types]

    def packed(self, record: Record) -> bytes:
        try:
            if type(record) is dict:  # Another mapping may make up a value for a field that it lacks.
                return struct.pack(self._format, *self._get(record))
        except (KeyError, struct.error):
            pass  # Whatever is not plainly a number goes through the definition.
        return struct.pack(self._format, *(np.nan if value is None else value for value in self.typed(record)))
