"""Reads a stream's kept rejects again. Each is removed by the transaction that accepts it, so it counts once."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import PurePath
from typing import Any

import polars as pl

from streamlearn.batch import Reject
from streamlearn.model.frames import stacked
from streamlearn.readable import counted
from streamlearn.service.feeding.destination import Committer, LocalDestination
from streamlearn.service.feeding.readings import Reading, Step
from streamlearn.service.feeding.updates import CompareAndSet
from streamlearn.sources.blocks import INCOMPLETE, Block
from streamlearn.sources.formats import text_format
from streamlearn.sources.inputs import ReadRequest
from streamlearn.sources.options import Options
from streamlearn.sources.records import NOT_UTF8, Records, Types
from streamlearn.sources.resume import cursor_path
from streamlearn.sources.stacked import OTHER_TABLE
from streamlearn.sources.totals import MAYBE_TOTAL, TOTAL
from streamlearn.store import cursors, rejects
from streamlearn.store.rejects import KeptReject

Kept = dict[str, Any]  # How a source was read: its format, layout and conventions


class RejectsReading(Reading):
    """A reading of the rejects that a stream holds when it begins. Those that fail again stay, with a new reason."""

    reads_ahead = threaded = False
    resumed = True  # The first of them are no sign of a wrong source.

    def __init__(self, destination: LocalDestination) -> None:
        super().__init__(f"the rejects of {destination.stream.name}")
        self._store, self._stream = destination.store, destination.stream
        self._done, self._last = 0, self._store.reading(partial(rejects.last_number, stream=self._stream))
        self._left = 0

    def steps(self, request: ReadRequest, committer: Committer) -> Iterator[Step]:
        page = partial(rejects.page, stream=self._stream, last=self._last)
        while rows := self._store.reading(partial(page, after=self._done)):
            for _, grouped in groupby(rows, key=_group_key):
                group = list(grouped)
                kept = self._kept(group[0])
                if kept is None or _is_incomplete(group[0]):
                    self._left += len(group)
                elif not _is_no_event(group[0]):
                    parse = partial(_parse, group, kept, request.options)
                    update = CompareAndSet(partial(rejects.take, group))
                    yield Step(self.name, parse, self._done / self._last, partial(_as_kept, group), update=update)
                self._done = group[-1].number

    def finish(self, committer: Committer) -> list[str]:
        if not self._left:
            return []
        return [f"Left {counted(self._left, 'record')} untried, as only a part was kept or the header is not known."]

    def _kept(self, row: KeptReject) -> Kept | None:
        """Return how a reject was read, if that is known. Where it does not say, the cursor of its file may."""
        if row.reading is not None:
            return self._store.reading(partial(rejects.reading_named, stream=self._stream, name=row.reading))
        known = self._store.reading(partial(cursors.all_cursors, stream_id=self._stream.id))
        path = cursor_path(row.source)
        found = [cursor.conventions for cursor in known if cursor.path == path]
        found = found or [cursor.conventions for cursor in known if PurePath(cursor.path).name == PurePath(path).name]
        if found and all(conventions == found[0] for conventions in found):
            return found[0]
        return {} if row.record.startswith(b"{") else None


def _group_key(row: KeptReject) -> object:
    """Return what is equal for rejects that are read together."""
    return row.reading or (row.source, row.record.startswith(b"{")), _is_incomplete(row), _is_no_event(row)


def _is_no_event(row: KeptReject) -> bool:
    """Tell whether a row is a total or part of another table, which only the rows around it could show."""
    return bool(row.reason.startswith((TOTAL, MAYBE_TOTAL, OTHER_TABLE)))


def _is_incomplete(row: KeptReject) -> bool:
    return bool(row.reason.startswith(INCOMPLETE))


def _parse(rows: Sequence[KeptReject], kept: Kept, options: Options, types: Types) -> Records:
    """Return one record for each reject. A table's rows were kept as JSON, and JSON may have spanned lines."""
    layout = kept.get("layout")
    if layout and options.separator:
        layout = layout | {"separator": options.separator}
    known = kept | {"format": "CSV" if layout else "JSON Lines", "layout": layout}
    form = text_format("a reject", b"", replace(options, format=None), live=True, fields=types, kept=known)
    form.sniffer.questions = []  # No reject may bear on how another is read.
    lines = [_as_line(row, options.encoding, is_json=not layout) for row in rows]

    has_tables = bool(layout and layout.get("below"))  # Then a reject's line tells which header it stands under.

    def read(start: int, stop: int) -> Records:
        data, count = b"".join(lines[start:stop]), stop - start
        records = form.records(Block(data, rows[start].line, data.count(b"\n")), types)
        may_mix = layout and (has_tables or b'"' in data)  # A stray quote must not join two rejects.
        if len(records.frame) == count and (count == 1 or not may_mix):
            return records
        if count == 1:
            return replace(records, frame=pl.DataFrame(height=1), malformed={0: "the record is not one row"})
        half = count // 2
        first, second = read(start, start + half), read(start + half, stop)
        malformed = first.malformed | {half + row: reason for row, reason in second.malformed.items()}
        return replace(first, frame=stacked([first.frame, second.frame]), malformed=malformed)

    return replace(read(0, len(rows)), kept=kept, notes=(), locate=lambda chosen: ((row, b"") for row in chosen))


def _as_line(row: KeptReject, encoding: str | None, is_json: bool) -> bytes:
    record: bytes = row.record
    if encoding and row.reason == NOT_UTF8:  # The others are UTF-8 already.
        with suppress(UnicodeError):
            record = record.decode(encoding).encode()
    return (record.replace(b"\n", b" ") if is_json else record) + b"\n"


def _as_kept(rows: Sequence[KeptReject], failed: list[Reject]) -> list[Reject]:
    """Return the rejects that failed again as they were kept, but for their reasons. A `line` is a place in `rows`."""
    pairs = ((rows[reject.line], reject.reason) for reject in failed)
    return [Reject(row.source, row.line, reason, row.record) for row, reason in pairs]
