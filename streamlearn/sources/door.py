"""The door judges records: it gives each field its type, and rejects the records that do not fit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from streamlearn.batch import Batch, Reject
from streamlearn.errors import InputError, suggestion
from streamlearn.model.events import Events
from streamlearn.model.frames import side_by_side
from streamlearn.model.spec import ARRIVAL, POSITION, Spec
from streamlearn.model.values import PROBLEMS, written
from streamlearn.sources.records import NOT_UTF8, Records, Types


@dataclass(frozen=True)
class Door:
    source: str  # What messages and rejects call it
    missing: Sequence[str] = ()  # Further spellings of a missing value

    def admit(self, records: Records, types: Types) -> Batch:
        fields = self.fields(records)
        reasons, typed = dict(records.malformed), []
        for name, kind in types.items():
            column, wrong = fields.read(name, kind)
            typed.append(column)
            if wrong is not None:
                reasons = dict.fromkeys(wrong.arg_true().to_list(), f"{name} {PROBLEMS[kind]}") | reasons
        unread = [_storable(column) for column in fields.unread if column.name not in types]
        rows = sorted(reasons)
        if rows:
            keep = np.ones(fields.count, dtype=bool)
            keep[rows] = False
            typed, unread = ([column.filter(keep) for column in columns] for columns in (typed, unread))
        rejects = [
            Reject(self.source, line, reasons[row], text)
            for row, (line, text) in zip(rows, records.locate(rows) if rows else (), strict=True)
        ]
        return Batch(Events(fields.count - len(rows), pl.DataFrame(typed), pl.DataFrame(unread)), dict(types), rejects)

    def fields(self, records: Records) -> Events:
        """The records' own fields, with every spelling of a missing value made null."""
        columns = [column for column in records.frame if column.name not in (POSITION, ARRIVAL)]
        return Events.untyped(side_by_side([self._blanked(column) for column in columns], len(records.frame)))

    def _blanked(self, column: pl.Series) -> pl.Series:
        if not self.missing or column.dtype.is_nested():
            return column
        spellings = pl.Series([spelling.strip() for spelling in self.missing])
        numbers = spellings.cast(pl.Float64, strict=False).drop_nulls().to_list()
        if column.dtype.is_numeric():
            absent = column.cast(pl.Float64).is_in(numbers)
        else:
            text = written(column).str.strip_chars()
            absent = text.is_in(spellings.to_list()) | text.cast(pl.Float64, strict=False).is_in(numbers)
        return column.clone().scatter(absent.arg_true(), None) if absent.any() else column

    def check_first(self, records: Records, types: Types, specs: Sequence[Spec]) -> None:
        """Refuse a source whose first records show that it was not meant this way, while nothing is stored yet."""
        fields, sound = self.fields(records), len(records.frame) - len(records.malformed)
        if _much(sum(reason == NOT_UTF8 for reason in records.malformed.values()), len(records.frame)):
            raise InputError(f"{self.source} is not UTF-8 text; name its encoding, as in --encoding latin-1.")
        if not sound:
            return
        present = [*fields.unread.columns, *{name for rest in fields.rests for name in rest}]
        absent = [[name for name, _ in spec.reads if name not in present] for spec in specs]
        if absent and all(absent):
            name = absent[0][0]
            found = suggestion(name, present) or f" (it has {', '.join(map(repr, present[:8])) or 'none'})"
            raise InputError(f"{self.source} has no field {name!r}{found}, so nothing was stored.")
        for name, kind in types.items():
            column, wrong = fields.read(name, kind)
            if wrong is not None and _much(count := int(wrong.sum()), count + column.count()):
                example = fields.written(name).filter(wrong)[0]
                remedy = "" if kind == "text" else f"write C({name}) if it is a category, or "
                raise InputError(
                    f"In {self.source}, {name} {PROBLEMS[kind]} in {count:,} of the first {fields.count:,} "
                    f"records, such as {example!r:.60}, so nothing was stored; {remedy}pass --missing if that marks "
                    "a missing value."
                )
        for spec in specs:
            levels = {name: fields.read(name, "text")[0].drop_nulls().n_unique() for name in spec.parsed.factors}
            if sum(levels.values()) > spec.level_room:
                name = max(levels, key=levels.__getitem__)
                raise InputError(
                    f"In {self.source}, C({name}) has {levels[name]:,} levels, which takes the model past its limit of "
                    f"{spec.max_columns:,} columns, so nothing was stored; try --by {name}."
                )


def _much(wrong: int, of: int) -> bool:
    return (wrong >= 3 and wrong > 0.75 * of) or (wrong >= 20 and wrong > 0.25 * of)


def _storable(column: pl.Series) -> pl.Series:
    return column.cast(pl.String) if column.dtype in (pl.Categorical, pl.Enum, pl.Null) else column
