"""Gives each field of some records its type, and rejects the records that no model can use."""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import polars as pl

from streamlearn.batch import Batch, Reject
from streamlearn.errors import InputError, suggestion
from streamlearn.families.contract import FieldType
from streamlearn.model.conventions import COMMA, EITHER, POINT, Conventions
from streamlearn.model.derived import IGNORED, derive
from streamlearn.model.events import Events
from streamlearn.model.formula import spell_field
from streamlearn.model.formula_advice import advice_on_texts
from streamlearn.model.frames import side_by_side
from streamlearn.model.names import UNREADABLE, whatever_its_name
from streamlearn.model.numerals import currencies, read_number, read_numbers, two_currencies
from streamlearn.model.roles import unit_doubt
from streamlearn.model.spec import ARRIVAL, INVALID, POSITION, Spec
from streamlearn.model.times import is_unit
from streamlearn.model.values import PROBLEMS, problem, written
from streamlearn.numerics import Mask
from streamlearn.sources.blocks import INCOMPLETE
from streamlearn.sources.records import NOT_UTF8, Records, Types

RETRACTED = "_retracted"  # The column with which an export marks void events

_TELLING_RECORDS = 100

Reads = Sequence[tuple[str, FieldType]]  # The fields that one model needs, each in its role


@dataclass(frozen=True)
class RecordValidator:
    """A validator gives the fields of one source's records their types, and rejects the records that do not fit."""

    source: str  # What messages and rejects call it
    missing: Sequence[str] = ()  # Further spellings of a missing value
    id_field: str | None = None
    readers: Sequence[Reads] = ()  # A mistyped value rejects its record unless one of these can do without it.
    counts_seconds: bool = False  # The stream has shown that small numbers are Unix times.

    def admit(self, records: Records, types: Types) -> Batch:
        """Return the records as a batch of typed events and rejects."""
        fields = self.fields(records, types)
        reasons, typed, mistyped = dict(records.malformed), [], {}
        if RETRACTED in records.frame:
            reasons |= dict.fromkeys(records.frame[RETRACTED].is_not_null().arg_true(), "the event was retracted")
        for name, kind in types.items():
            column, wrong = fields.read(name, kind)
            typed.append(column)
            if wrong is not None:
                mistyped[name] = wrong
        reasons = dict(_in_other_currencies(records, fields, types)) | reasons
        useful = self._useful(fields) if mistyped else None
        invalid = []
        for column in typed:
            name = column.name
            if name in mistyped:
                rejecting = mistyped[name] if name == self.id_field else mistyped[name] & ~pl.Series(useful)
                reasons = dict(_problems(fields, name, types[name], rejecting)) | reasons
                kept = mistyped[name] & ~rejecting
                if kept.any():
                    invalid.append(_as_invalid(fields, name, kept))
            if name == self.id_field and column.has_nulls():
                absent = column.is_null().arg_true()
                reasons = dict.fromkeys(absent, f"{name} is missing, and the stream needs an id") | reasons
        others = (fields.column(name) for name in fields.unread.columns if name not in types)
        unread = [_storable(column, records.conventions) for column in others]
        are_numbers = all(column.dtype == pl.Float64 for column in (*typed, *unread, *invalid))
        needs_conventions = not are_numbers or records.conventions.timezone or is_unit(records.conventions)
        conventions = fields.conventions if needs_conventions else {}
        events = Events(fields.count, pl.DataFrame(typed), pl.DataFrame(unread), conventions, pl.DataFrame(invalid))
        rows = sorted(reasons)
        reading = {name: value for name, value in dict(records.kept).items() if value}
        if not rows:
            return Batch(events, dict(types), [], reading, records.notes)
        keep = np.ones(fields.count, dtype=bool)
        keep[rows] = False
        places = zip(rows, records.locate(rows), strict=True)
        rejects = [Reject(self.source, line, reasons[row], text) for row, (line, text) in places]
        return Batch(events.filter(keep), dict(types), rejects, reading, records.notes)

    def _useful(self, fields: Events) -> Mask:
        """Return a mask of the records that give some model all its fields."""
        reads = {read for reader in self.readers for read in reader}
        given = {read: fields.read(*read)[0].is_not_null().to_numpy() for read in reads}
        useful = np.zeros(fields.count, dtype=bool)
        for reader in self.readers:
            useful |= np.all([given[read] for read in reader], axis=0)
        return useful

    def fields(self, records: Records, types: Types | None = None) -> Events:
        """Return the records' own fields with every missing value null, and those of `types` under these names."""
        types, missing = types or {}, self.missing or records.kept.get("missing") or ()
        if POSITION in records.frame:
            records = replace(records, frame=_with_invalid_restored(records.frame))
        own = [column for column in records.frame.get_columns() if column.name not in (POSITION, ARRIVAL, RETRACTED)]
        columns = {column.name: _blanked(column, missing, records.conventions) for column in own}
        given = records.untyped
        if missing or len(own) < records.frame.width:
            given = Events.untyped(side_by_side([*columns.values()], given.count), records.conventions)
        tabular, changes = records.tabular and POSITION not in records.frame, dict[str, pl.Series]()
        for name in types:
            spellings = given.spellings(name)
            if len(spellings) > 1 or not tabular:  # A name that a model spells exactly is that field and no other.
                spellings = [spelling for spelling in spellings if spelling == name or spelling not in types]
            if len(spellings) > 1 and tabular:
                first, second = (spelling.strip() for spelling in spellings[:2])
                raise InputError(f"{self.source} has two columns for {name!r}, {first!r} and {second!r}; rename one.")
            if "." in name and given.has(name):
                changes[name] = _blanked(given.written(name), missing, records.conventions)
            elif spellings != [name] and given.spellings(name):
                found = [given.column(spelling) for spelling in spellings] or [pl.Series().clear(given.count)]
                changes[name] = given.sole(found).alias(name)
        for name in columns:  # A later model must not fill the gaps of a table's `t` from its `T`.
            if tabular and name not in types and len(given.spellings(name)) > 1:
                changes[name] = written(columns[name], records.conventions).fill_null("")
        if not changes:
            return given
        taken = {spelling for name in types for spelling in given.spellings(name) if spelling != name}
        kept = [column for name, column in (columns | changes).items() if name in types or name not in taken]
        dotted = [name for name in types if "." in name and name in changes]
        extracted = frozenset(dotted if records.conventions.rules >= 2 else ())  # Rules 1 ignore --missing in these.
        return replace(given, unread=pl.DataFrame(kept), extracted=extracted)

    def screen(
        self,
        records: Records,
        types: Types,
        specs: Sequence[Spec],
        is_empty: bool,
        is_whole: bool,
        is_file: bool = False,
    ) -> None:
        """Judge a source by its first records, if they tell enough: a running stream's few odd events do not.

        `is_empty` says that the stream has no events yet, and `is_whole` that all of the source is there.
        """
        if is_file or len(records.frame) >= _TELLING_RECORDS or (is_whole and (is_empty or records.tabular)):
            self.check_first(records, types, specs)
            return
        if is_whole:
            check_soundness(self.source, records)
        if is_empty or is_whole:
            self._check_times(records, types, specs)

    def check_first(self, records: Records, types: Types, specs: Sequence[Spec]) -> None:
        """Refuse a source whose first records show that no model can learn from it, while nothing is stored yet."""
        check_soundness(self.source, records)
        if len(records.malformed) == len(records.frame):
            return
        fields = self.fields(records, types)
        if self.id_field:
            id_reads: Reads = [(self.id_field, "text")]
            if refusal := self._absent(fields, [self.id_field]) or self._mistyped(fields, id_reads):
                raise InputError(refusal)
        matched = [(spec, _matching(fields, spec)) for spec in specs]
        absent = [self._absent(events, spec.required) if events.count else None for spec, events in matched]
        present = [pair for pair, refusal in zip(matched, absent, strict=True) if not refusal]
        refusals = [self._refusal(events, spec) for spec, events in present]
        if specs and all(refusals):
            raise InputError((refusals or absent)[0])
        for name, found in _currencies(fields, types):
            if len(found) > 1:
                fault = two_currencies(*list(found)[:2]).replace(";", ", so nothing was stored;")
                raise InputError(f"In {self.source}, {name} {fault}.")
        self._check_times(records, types, specs)

    def _refusal(self, fields: Events, spec: Spec) -> str | None:
        """Say why a model that finds all its fields cannot learn from these records, if it cannot."""
        return self._mistyped(fields, spec.derivation.unconditional_reads, spec) or self._too_many_levels(fields, spec)

    def _check_times(self, records: Records, types: Types, specs: Sequence[Spec]) -> None:
        """Refuse first records whose times are numbers of an unclear unit."""
        timed = [] if self.counts_seconds else [spec for spec in specs if spec.raw_times]
        if not timed:
            return
        fields = self.fields(records, types)
        for spec in timed:
            if doubt := unit_doubt(spec, fields):
                raise InputError(
                    f"In {self.source}, {doubt.cause}, so nothing was stored; pass --time-format {doubt.time_format}, "
                    "or else seconds or milliseconds."
                )

    def _absent(self, fields: Events, names: Sequence[str]) -> str | None:
        """Say which of these fields the records lack, if any."""
        for name in names:
            if not fields.has(name):
                present = list(dict.fromkeys(name.strip() for name in fields.names))
                found = suggestion(name, present) or f" (it has {', '.join(map(repr, present[:8])) or 'none':.200})"
                return f"{self.source} has no field {name!r}{found}, so nothing was stored."
        return None

    def _mistyped(self, fields: Events, reads: Reads, spec: Spec | None = None) -> str | None:
        """Say which of these fields has many values of another type, if any."""
        for name, kind in reads:
            column, wrong = fields.read(name, kind)
            if wrong is None:
                continue
            count = int(wrong.sum())
            if not _are_many(count, count + column.count()):
                continue
            example = written(fields.written(name).filter(wrong))[0]
            fault, remedy = _fault(name, example, kind, fields.spelling), ""
            if fault.endswith(PROBLEMS[kind]):
                remedy = "; pass --missing if that marks a missing value"
                if spec and kind in ("number", "flag") and (advice := advice_on_texts(spec, fields)):
                    remedy += f", or drop the model and create it with {advice}"
            shown = "" if example == UNREADABLE else f", such as {example.removeprefix(UNREADABLE)!r:.60}"
            return (
                f"In {self.source}, {fault} in {count:,} of the first {fields.count:,} records{shown}, "
                f"so nothing was stored{remedy}."
            )
        return None

    def _too_many_levels(self, fields: Events, spec: Spec) -> str | None:
        """Say which factor takes a model past its limit of columns, if any."""
        raw = [name for name in spec.parsed.factors if (name, "text") not in spec.derivation.derived]
        levels = {name: fields.read(name, "text")[0].drop_nulls().n_unique() for name in raw}
        if sum(levels.values()) <= spec.level_room:
            return None
        name = max(levels, key=levels.__getitem__)
        return (
            f"In {self.source}, C({spell_field(name)}) has {levels[name]:,} levels, which takes the model past "
            f"its limit of {spec.max_columns:,} columns, so nothing was stored; drop it, and create it with "
            f"--by {shlex.quote(name)} in place of that term."
        )


def _matching(fields: Events, spec: Spec) -> Events:
    """Return the records that a model's filter does not ignore."""
    if spec.where is None or spec.unit:
        return fields
    ignored = derive(spec, fields).faults.get(IGNORED)
    return fields if ignored is None else fields.filter(~ignored)


def check_soundness(source: str, records: Records) -> None:
    """Refuse a source whose first records are in another encoding, or are all malformed."""
    reasons = Counter(records.malformed.values())
    if _are_many(reasons[NOT_UTF8], len(records.frame)):
        raise InputError(f"{source} is not UTF-8 text; name its encoding, as in --encoding latin-1.")
    if len(records.frame) < 2 or reasons.total() < len(records.frame):  # A lone record may be half written.
        return
    reason = reasons.most_common(1)[0][0]
    if not reason.startswith(INCOMPLETE):  # The length of some records says nothing of the others.
        raise InputError(
            f"None of the first records of {source} can be read ({reason}), so nothing was stored; check that it "
            "is the right source, in the right format."
        )


def _currencies(fields: Events, types: Types) -> Iterator[tuple[str, dict[str, pl.Series]]]:
    """Yield each number field that holds money, with a mask of its amounts in each currency."""
    for name, kind in types.items():
        if kind in ("number", "flag") and fields.spelling.rules >= 2 and name in fields.unread:
            found = currencies(fields.column(name))
            if found:
                yield name, found


def _in_other_currencies(records: Records, fields: Events, types: Types) -> Iterator[tuple[int, str]]:
    """Yield the rows whose currency is not the first that their field has held in this source, with the reason."""
    for name, found in _currencies(fields, types):
        known = cast(dict[str, Any], records.kept).setdefault("currencies", {})  # The source's cursor keeps these.
        first = known.setdefault(name, next(iter(found)))
        for code in found.keys() - {first}:
            for row in found[code].arg_true():
                yield row, f"{name} is in {code}, but its source began in {first}"


def _as_invalid(fields: Events, name: str, rows: pl.Series) -> pl.Series:
    """Return a field's values as they were written in these rows, and null in the others."""
    texts = written(fields.written(name), fields.spelling).set(~rows, None)
    return texts.str.replace(f"^{UNREADABLE}([\\[{{])", "${1}").alias(name)


def _with_invalid_restored(frame: pl.DataFrame) -> pl.DataFrame:
    """Return the frame of one of our own Parquet exports, with each invalid value back in its field."""
    marks = [name for name in frame.columns if name.startswith(INVALID) and name.removeprefix(INVALID) in frame]
    for mark in marks:
        name, invalid = mark.removeprefix(INVALID), written(frame[mark])
        frame = frame.with_columns(written(frame[name]).zip_with(invalid.is_null(), invalid)).drop(mark)
    return frame


def _problems(fields: Events, name: str, kind: FieldType, wrong: pl.Series) -> Iterator[tuple[int, str]]:
    """Return the rows in which a field is `wrong`, each with the reason."""
    values = written(fields.written(name).filter(wrong), fields.spelling).to_list()
    faults: Mapping[str, str] = {value: _fault(name, value, kind, fields.spelling) for value in set(values)}
    return zip(wrong.arg_true().to_list(), map(faults.__getitem__, values), strict=True)


def _fault(name: str, value: object, kind: FieldType, conventions: Conventions) -> str:
    return f"{name} {'has no single value' if value == UNREADABLE else problem(value, kind, conventions)}"


@whatever_its_name
def _blanked(column: pl.Series, missing: Sequence[str], conventions: Conventions) -> pl.Series:
    """Return a column with null for these texts, and for any spelling of those that are numbers."""
    if not missing or column.dtype.is_nested():
        return column
    numbers = [number for text in missing if (number := _number(text.strip(), conventions)) is not None]
    if column.dtype.is_numeric():
        dtype = column.dtype if column.dtype.is_float() else pl.Float64
        absent = column.cast(dtype).is_in(pl.Series(numbers, dtype=dtype).implode())
    else:
        text = written(column).str.strip_chars()
        absent = text.is_in([spelling.strip() for spelling in missing])
        for decimal in (EITHER if conventions.decimal == EITHER else [conventions.decimal]) if numbers else ():
            absent |= read_numbers(text, decimal).is_in(numbers).fill_null(False)
    return pl.select(pl.when(~absent).then(column)).to_series() if absent.any() else column


def _number(text: str, conventions: Conventions) -> float | None:
    for decimal in (conventions.decimal, POINT, COMMA):
        with suppress(ValueError):
            return read_number(text, decimal)
    return None


def _are_many(wrong: int, of: int) -> bool:
    """Tell whether so many wrong values show that a source is being misread."""
    return (wrong >= 3 and wrong > 0.75 * of) or (wrong >= 20 and wrong > 0.25 * of)


def _storable(column: pl.Series, conventions: Conventions) -> pl.Series:
    """Return an unread column as it is stored.

    Under a decimal comma fractions are kept as text, so that no later change of type can give them a point.
    """
    fractional = conventions.decimal == COMMA and (column.dtype.is_float() or column.dtype.is_decimal())
    return written(column, conventions) if fractional or column.dtype in (pl.Categorical, pl.Enum, pl.Null) else column
