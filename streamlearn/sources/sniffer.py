"""Finds how a source spells numbers and times. The first records that bear on a question settle it for good."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice
from threading import Lock
from typing import Any, NamedTuple

import polars as pl

from streamlearn.errors import InputError
from streamlearn.model.conventions import COMMA, DAY_FIRST, EITHER, MONTH_FIRST, POINT, RULES, Conventions, Votes
from streamlearn.model.frames import side_by_side
from streamlearn.model.names import folded
from streamlearn.model.numerals import NUMBER_LIKE, PLAIN_NUMBER_LIKE, currency_of, decimal_votes
from streamlearn.model.times import DATE_LIKE, order_votes
from streamlearn.model.values import written
from streamlearn.sources.options import Options
from streamlearn.sources.records import Parser, Records, Types

WINDOW_BYTES = 2**18  # A file is sniffed in pieces of this size, whatever the size of the blocks that are fed.

_CARRIED = ("currencies", "partition", "registry", "rules")  # What only some cursors hold
_FIRST_VALUES = 16  # So many of an unread field's values show whether it is worth polling.


class _Question(NamedTuple):
    """A convention that a source's values may settle, and how they do."""

    convention: str
    kinds: tuple[str, ...]
    looks: re.Pattern[str]
    votes: Callable[[pl.Series], Votes]
    remedy: str


_DECIMAL = _Question(
    "decimal",
    ("number", "flag"),
    NUMBER_LIKE,
    decimal_votes,
    "whether that mark is for decimals or for thousands; pass --decimal . or --decimal ,",
)
# Rules 1 know no percentages and currencies.
_PLAIN_DECIMAL = _DECIMAL._replace(looks=PLAIN_NUMBER_LIKE, votes=partial(decimal_votes, in_quantities=False))
_ORDER = _Question(
    "time_format",
    ("time",),
    DATE_LIKE,
    order_votes,
    f"whether the day or the month comes first; pass --time-format {DAY_FIRST} or {MONTH_FIRST}",
)


class Sniffer:
    """A sniffer finds out how one source is written.

    `kept` is all that is known of that, as JSON for the source's cursor. It fills in as blocks are read.

    `ahead` gives the whole source from its start, if that can be read twice. Then the answers do not depend on where
    blocks end, and a source that never settles a doubt is refused; otherwise each doubtful record is rejected.
    """

    def __init__(self, source: str, options: Options, kept: Mapping[str, Any] | None = None) -> None:
        self.source, self.block_bytes = source, options.block_bytes
        given = {name: getattr(options, name) for name in ("decimal", "time_format", "timezone")}
        given |= {"missing": list(options.missing), "format": None, "layout": None}
        self.kept: dict[str, Any] = {name: value or (kept or {}).get(name) for name, value in given.items()}
        self.kept |= {name: value for name, value in (kept or {}).items() if name in _CARRIED}
        self.rules: int = self.kept.get("rules", RULES)  # Older ones apply where an old backfill is folded again.
        self.ahead: Callable[[], Iterable[Parser]] | None = None
        self.questions = [_DECIMAL if self.rules >= 2 else _PLAIN_DECIMAL, _ORDER]  # The source may yet answer these.
        self._lock, self._has_read_start = Lock(), False

    @property
    def conventions(self) -> Conventions:
        # Semicolons are the sign of a country with decimal commas, so there 1.234 is not taken on trust.
        has_semicolons = (self.kept["layout"] or {}).get("separator") == ";"
        decimal = self.kept["decimal"] or (EITHER if has_semicolons else None)
        return Conventions(decimal, self.kept["time_format"], self.kept["timezone"], self.rules)

    def settle_from_start(self, types: Types) -> None:
        """Settle what the source's first piece shows, which spares a large block the slower reading that polls take."""
        if self.ahead and not self._has_read_start:
            self._has_read_start = True
            for parse in islice(self.ahead(), 2):  # The first may be a header alone.
                self.read(parse, types)

    def read(self, parse: Parser, types: Types) -> Records:
        """Parse some records, and return them with the conventions that hold for them."""
        before = self.conventions
        records = replace(parse(types, before), conventions=before, kept=self.kept)
        for question in self.questions:
            is_open = not self.kept[question.convention] and pl.String in records.frame.dtypes
            if is_open and any(_poll(question, records, types)):
                with self._lock:
                    if not self.kept[question.convention] and question in self.questions:
                        self._settle(question, parse, types)
        after = self.conventions
        if after == before and not self.kept.get("partition"):
            return records
        if after.decimal == COMMA and before.decimal != COMMA and not records.tabular:  # Its bare numbers have points.
            records = parse(types, after)
        frame = _with_partition(records.frame, self.kept.get("partition") or {})
        return replace(records, frame=frame, conventions=after, kept=self.kept)

    def _settle(self, question: _Question, here: Parser, types: Types) -> None:
        """Answer a question from the first records that can, which are those `here` unless the source reads ahead."""
        doubtful = None
        for parse in self.ahead() if self.ahead else [here]:
            records = parse(types, self.conventions)
            read, unread = _poll(question, records, types)
            both = read + unread
            if not records.tabular and (both.counts[COMMA] or COMMA in (both.doubtful or "")):
                # Bare numbers among quoted ones are no sign of a point. Parsed for a comma, they have none.
                commas = Conventions(COMMA, rules=self.rules)
                quoted = _poll(question, replace(parse(types, commas), conventions=commas), types)
                for votes, recount in zip((read, unread), quoted, strict=True):
                    votes.counts[POINT] = recount.counts[POINT]
            doubtful = doubtful or read.doubtful
            is_plain = doubtful and COMMA not in doubtful and not currency_of(doubtful)  # It is like 1.234.
            trusted = is_plain and question is not _ORDER and not self.conventions.decimal
            if answer := _leader(read) or (POINT if trusted else _leader(unread)):
                self.kept[question.convention] = answer
                return
        if self.ahead and doubtful:
            raise InputError(f"In {self.source}, {doubtful!r:.60} is ambiguous, as nothing shows {question.remedy}.")
        if self.ahead:
            self.questions = [other for other in self.questions if other is not question]


def _with_partition(frame: pl.DataFrame, partition: Mapping[str, str | None]) -> pl.DataFrame:
    """Add the fields that a file's folders give. A value in the file itself goes before them."""
    if not partition:
        return frame
    columns = {column.name: column for column in frame}
    spellings = {folded(name): name for name in columns}
    for name, value in partition.items():
        given = pl.repeat(value, len(frame), dtype=pl.String, eager=True).alias(name)
        own = columns.get(spellings.get(folded(name), name))
        if own is None:
            columns[name] = given
        elif own.has_nulls():
            columns[own.name] = written(own).zip_with(own.is_not_null(), given)
    return side_by_side(list(columns.values()), len(frame))


def _poll(question: _Question, records: Records, types: Types) -> tuple[Votes, Votes]:
    """Return the votes of the fields that are read in such a type, and of the unread fields that look like them."""
    read, unread = Votes(), Votes()
    fields = records.untyped
    for name in [name for name, kind in types.items() if kind in question.kinds]:
        columns = [fields.written(name)] if "." in name else map(fields.column, fields.spellings(name))
        for column in columns:
            if column.dtype == pl.String:
                read += question.votes(column)
    taken = {spelling for name in types for spelling in fields.spellings(name)}
    for column in records.frame:
        if column.dtype != pl.String or column.name in taken:
            continue
        values = (column.drop_nulls() if column.has_nulls() else column).head(_FIRST_VALUES).to_list()
        if 2 * sum(bool(question.looks.match(value)) for value in values) > len(values):
            unread += question.votes(column.alias(""))
    return read, unread


def _leader(votes: Votes) -> str | None:
    """Return the answer with the most votes. A tie goes to the decimal point, and else to no answer."""
    ranked = (+votes.counts).most_common()
    if len(ranked) == 2 and ranked[0][1] == ranked[1][1]:
        return POINT if votes.counts[POINT] else None
    return ranked[0][0] if ranked else None
