"""Events that came one at a time, and wait to be folded together: a fold has a fixed cost of hundreds of events."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from streamlearn.families.contract import FieldType
from streamlearn.model.events import Events
from streamlearn.model.fields import Fields, Numbers
from streamlearn.model.frames import Record
from streamlearn.model.values import column_of

Row = Any  # An event's numbers, packed; paired with a tuple of its other values, if the model reads any

_VALUES, _EVENTS = 2**20, 2**14


class Waiting:
    """Any thread may `add` at any time, since that is one append. The rest is for one thread at a time."""

    def __init__(self, types: Mapping[str, FieldType]) -> None:
        self._numbers = Numbers(types, (name for name, kind in types.items() if kind in ("number", "flag")))
        self._others = Fields(types, (name for name in types if name not in self._numbers.types))
        self._paired = bool(self._others.types)
        self.room = min(_VALUES // len(types), _EVENTS)
        self.rows: list[Row] = []

    def add(self, event: Record) -> None:
        """Or raise an InputError, and add nothing."""
        numbers = self._numbers.packed(event)
        self.rows.append((numbers, self._others.typed(event)) if self._paired else numbers)

    def events(self, rows: Sequence[Row]) -> Events:
        names = list(self._numbers.types)
        numbers = [row[0] for row in rows] if self._paired else rows
        table = np.frombuffer(b"".join(numbers)).reshape(len(rows), len(names))
        columns = pl.DataFrame(table, names, orient="row", nan_to_null=True).get_columns() if names else []
        columns += [
            column_of(name, [row[1][place] for row in rows], kind)
            for place, (name, kind) in enumerate(self._others.types.items())
        ]
        return Events(len(rows), pl.DataFrame(columns))
