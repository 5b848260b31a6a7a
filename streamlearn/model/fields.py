"""The records that a model in memory is given, whose fields may be spelt in any way that `feed` would take."""

import re
import struct
import warnings
from collections.abc import Callable, Iterable, Mapping
from operator import itemgetter
from typing import Any

import numpy as np
import polars as pl

from streamlearn.errors import InputError, suggestion
from streamlearn.families.contract import FieldType
from streamlearn.model.derived import PLAIN_NUMBERS
from streamlearn.model.events import Events
from streamlearn.model.formula_advice import advice_on_texts
from streamlearn.model.frames import Record, from_records
from streamlearn.model.keys import canonical
from streamlearn.model.names import UNREADABLE, at_path
from streamlearn.model.numerals import currency_of, two_currencies
from streamlearn.model.roles import unit_doubt
from streamlearn.model.spec import Spec, field_types
from streamlearn.model.values import READERS, column_of, problem

_OPTION = re.compile(r"\(see --[^)]*\)")
_TELLING_EVENTS = 100
_VALUES, _EVENTS = 2**20, 2**14


def mistyped(name: str, value: Any, kind: FieldType) -> InputError:
    """Return the error for a value that cannot be read. A model in memory has no reading options to point to."""
    remedy = "(give a datetime)" if kind == "time" else "(give a number, not text)"
    return InputError(f"{name} {_OPTION.sub(remedy, problem(value, kind))}: {value!r:.80}.")


def with_advice(error: InputError, spec: Spec, events: Events) -> InputError:
    """Add to an error the formula that would read these events' texts, if one would."""
    advice = advice_on_texts(spec, events)
    return InputError(f"{error} Make the model with {advice}.") if advice else error


class Fields:
    """This reads some of a model's fields from a record, under any spelling that `feed` would take."""

    def __init__(self, types: Mapping[str, FieldType], names: Iterable[str]) -> None:
        self._named, self.types = set(types), {name: types[name] for name in names}
        self.currencies: dict[str, str] = {}  # The one currency of each field that has held money

    def note_currency(self, name: str, code: str) -> None:
        """Raise an InputError if the field has held another currency."""
        known = self.currencies.setdefault(name, code)
        if known != code:
            raise InputError(f"{name} {two_currencies(known, code)}.")

    def given(self, record: Record) -> dict[str, Any]:
        """Give those that the record has, as they are written."""
        found = {name: self._find(record, name) for name in self.types}
        return {name: value for name, value in found.items() if value is not None or name in record}

    def typed(self, record: Record) -> tuple[Any, ...]:
        if not isinstance(record, dict | Mapping):
            raise InputError(f"An event must be a dict of fields, not {type(record).__name__}.")
        values = []
        for name, kind in self.types.items():
            value = self._find(record, name)
            try:
                read = READERS[kind](value)
            except ValueError:
                if value is UNREADABLE:
                    raise InputError(f"{name} has more than one value.") from None
                raise mistyped(name, value, kind) from None
            if kind in ("number", "flag") and isinstance(value, str) and (code := currency_of(value)):
                self.note_currency(name, code)
            values.append(canonical(read) if kind == "text" and read else read)
        return tuple(values)

    def _find(self, record: Record, name: str) -> Any:
        if (value := record.get(name)) is not None:
            return value
        return at_path({str(key): each for key, each in record.items() if key not in self._named}, name)


class PackedNumbers(Fields):
    """This packs number fields as float64, with NaN for a missing one."""

    def __init__(self, types: Mapping[str, FieldType], names: Iterable[str]) -> None:
        super().__init__(types, names)
        self._format = f"{len(self.types)}d"
        self._get: Callable[[Record], Any] = itemgetter(*self.types) if len(self.types) > 1 else self._few

    def _few(self, record: Record) -> list[Any]:
        return [record[name] for name in self.types]

    def packed(self, record: Record) -> bytes:
        try:
            if type(record) is dict:  # Another mapping may make up a value for a field that it lacks.
                values = self._get(record)
                if PLAIN_NUMBERS.issuperset(map(type, values)):
                    return struct.pack(self._format, *values)
        except (KeyError, struct.error):
            pass  # Whatever is not plainly a number goes through the definition.
        return struct.pack(self._format, *(np.nan if value is None else value for value in self.typed(record)))


class FirstEvents:
    """This looks at a model's events until each of its fields has been seen, to catch a slip early."""

    def __init__(self, spec: Spec) -> None:
        self._spec, self._types = spec, field_types([spec])
        self._needed = [] if spec.where and not spec.unit else spec.required  # Ignored events need none.
        self.unseen = list(dict.fromkeys([*self._needed, *spec.raw_times]))
        self._count = 0

    def check(self, event: Record) -> None:
        """Raise an InputError for a misspelt or mistyped field, or for a time that is a number of an unclear unit."""
        if not isinstance(event, Mapping):
            return
        given = Fields(self._types, self.unseen).given(event)
        others = [name for name in map(str, event) if name not in self._types]
        for name in self.unseen:
            if name not in given and name in self._needed and (hint := suggestion(name, others)):
                raise InputError(f"The event has no field {name!r}{hint}; give it as None if its value is missing.")
        try:
            Fields(self._types, [name for name in given if name in self._needed]).typed(given)
        except InputError as error:
            raise with_advice(error, self._spec, Events.untyped(from_records([given], given))) from None
        if given.keys() & self._spec.raw_times:
            self.check_times(Events.untyped(from_records([given], given)))
        self.unseen = [name for name in self.unseen if name not in given]
        self._count += 1
        if self.unseen and self._count == _TELLING_EVENTS:
            if self.unseen[0] in self._needed:
                warnings.warn(
                    f"The first {self._count} events were skipped: none has {self.unseen[0]!r}.", stacklevel=3
                )
            self.unseen = []

    def check_times(self, events: Events) -> None:
        if doubt := unit_doubt(self._spec, events):
            raise InputError(f"{doubt.cause}; give dates or datetimes.")


class EventBuffer:
    """A buffer gathers records into a batch of typed columns, of at most `room` events."""

    def __init__(self, types: Mapping[str, FieldType]) -> None:
        self._numbers = PackedNumbers(types, (name for name, kind in types.items() if kind in ("number", "flag")))
        self._others = Fields(types, (name for name in types if name not in self._numbers.types))
        self.currencies = self._numbers.currencies
        self._paired = bool(self._others.types)
        self.room = min(_VALUES // len(types), _EVENTS)
        self.rows: list[Any] = []  # Each event's packed numbers; with its other values, if the model reads any

    def add(self, event: Record) -> None:
        """Add an event, or raise an InputError and add nothing."""
        numbers = self._numbers.packed(event)
        self.rows.append((numbers, self._others.typed(event)) if self._paired else numbers)

    def take(self) -> Events:
        """Give the events so far, and start anew."""
        rows, self.rows = self.rows, []
        names = list(self._numbers.types)
        numbers = [row[0] for row in rows] if self._paired else rows
        table = np.frombuffer(b"".join(numbers)).reshape(len(rows), len(names))
        columns = pl.DataFrame(table, names, orient="row", nan_to_null=True).get_columns() if names else []
        columns += [
            column_of(name, [row[1][place] for row in rows], kind)
            for place, (name, kind) in enumerate(self._others.types.items())
        ]
        return Events(len(rows), pl.DataFrame(columns))
