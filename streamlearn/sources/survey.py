"""How a source spells its numbers and times. Each question is settled once, by the first records that bear on it."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import islice
from threading import Lock
from typing import Any, NamedTuple

import polars as pl

from streamlearn.errors import InputError
from streamlearn.model.conventions import COMMA, DAY_FIRST, EITHER, MONTH_FIRST, POINT, Conventions, Votes
from streamlearn.model.events import Events
from streamlearn.model.numerals import NUMBER_LIKE, decimal_votes
from streamlearn.model.times import DATE_LIKE, order_votes
from streamlearn.sources.options import Options
from streamlearn.sources.records import Parser, Records, Types

WINDOW_BYTES = 2**18  # A file is surveyed in pieces of this size, whatever the size of the blocks that are fed.

_COMMAS = Conventions(COMMA)
_GLANCE = 16  # So many of an unread field's values show whether it is worth polling.


class _Question(NamedTuple):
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
_ORDER = _Question(
    "time_format",
    ("time",),
    DATE_LIKE,
    order_votes,
    f"whether the day or the month comes first; pass --time-format {DAY_FIRST} or {MONTH_FIRST}",
)


class Survey:
    """`kept` is all that is known of how the source is written, as JSON for its cursor. It fills in as blocks are read.

    `ahead` gives the whole source from its start, if that can be read twice. Then the answers do not depend on where
    blocks end, and a source that never settles a doubt is refused; otherwise each doubtful record is rejected.
    """

    def __init__(self, source: str, options: Options, kept: Mapping[str, Any] | None = None) -> None:
        self.source, self.block_bytes = source, options.block_bytes
        given = {name: getattr(options, name) for name in ("decimal", "time_format", "timezone")}
        given |= {"missing": list(options.missing), "format": None, "layout": None}
        self.kept: dict[str, Any] = {name: value or (kept or {}).get(name) for name, value in given.items()}
        self.ahead: Callable[[], Iterable[Parser]] | None = None
        self.questions = [_DECIMAL, _ORDER]  # Those that the source may yet answer
        self._lock, self._glanced = Lock(), False

    @property
    def conventions(self) -> Conventions:
        # Semicolons are the sign of a country with decimal commas, so there 1.234 is not taken on trust.
        wary = (self.kept["layout"] or {}).get("separator") == ";"
        decimal = self.kept["decimal"] or (EITHER if wary else None)
        return Conventions(decimal, self.kept["time_format"], self.kept["timezone"])

    def glance(self, types: Types) -> None:
        """Settle what the source's first piece shows, which spares a large block the slower reading that polls take."""
        if self.ahead and not self._glanced:
            self._glanced = True
            for parse in islice(self.ahead(), 2):  # The first may be a header alone.
                self.read(parse, types)

    def read(self, parse: Parser, types: Types) -> Records:
        """Some records, with the conventions that hold for them."""
        before = self.conventions
        records = parse(types, before)
        for question in self.questions if self.questions and pl.String in records.frame.dtypes else ():
            if not self.kept[question.convention] and any(_poll(question, records, types)):
                with self._lock:
                    if not self.kept[question.convention] and question in self.questions:
                        self._settle(question, parse, types)
        after = self.conventions
        if after.decimal == COMMA != before.decimal and not records.tabular:  # Its bare numbers have points.
            records = parse(types, after)
        return replace(records, conventions=after, kept=self.kept)

    def _settle(self, question: _Question, here: Parser, types: Types) -> None:
        doubtful = None
        for parse in self.ahead() if self.ahead else [here]:
            read, unread = _poll(question, records := parse(types, self.conventions), types)
            both = read + unread
            if not records.tabular and (both.counts[COMMA] or COMMA in (both.doubtful or "")):
                # Bare numbers among quoted ones are no sign of a point. Parsed for a comma, they have none.
                quoted = _poll(question, replace(parse(types, _COMMAS), conventions=_COMMAS), types)
                for votes, recount in zip((read, unread), quoted, strict=True):
                    votes.counts[POINT] = recount.counts[POINT]
            doubtful = doubtful or read.doubtful
            trusted = doubtful and COMMA not in doubtful and question is _DECIMAL and not self.conventions.decimal
            if answer := _leader(read) or (POINT if trusted else _leader(unread)):
                self.kept[question.convention] = answer
                return
        if self.ahead and doubtful:
            raise InputError(f"In {self.source}, {doubtful!r:.60} is ambiguous, as nothing shows {question.remedy}.")
        if self.ahead:
            self.questions = [other for other in self.questions if other is not question]


def _poll(question: _Question, records: Records, types: Types) -> tuple[Votes, Votes]:
    """The votes of the fields that are read in such a type, and those of the unread fields that look like them."""
    read, unread = Votes(), Votes()
    texts = [column for column in records.frame if column.dtype == pl.String]
    fields = Events.untyped(records.frame, records.conventions)
    for name in (name for name, kind in types.items() if kind in question.kinds):
        for column in [fields.written(name)] if "." in name else map(fields.column, fields.spellings(name)):
            read += question.votes(column) if column.dtype == pl.String else Votes()
    taken = {spelling for name in types for spelling in fields.spellings(name)}
    for column in (column for column in texts if column.name not in taken):
        values = (column.drop_nulls() if column.has_nulls() else column).head(_GLANCE).to_list()
        if 2 * sum(bool(question.looks.match(value)) for value in values) > len(values):
            unread += question.votes(column.alias(""))
    return read, unread


def _leader(votes: Votes) -> str | None:
    ranked = (+votes.counts).most_common()
    if len(ranked) == 2 and ranked[0][1] == ranked[1][1]:
        return POINT if votes.counts[POINT] else None
    return ranked[0][0] if ranked else None
