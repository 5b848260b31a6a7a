"""Checking a sample of a log for dependent events, before a comparison is decided.

The sample depends on the position alone, and has two parts. The *wide* part is up to 64 whole blocks at even distances.
It changes seldom, so its finding is kept. The *recent* part is the last block or two, so that a burst counts at once.
A short log is all recent.

For a model with units, the log only tells which fields several units of one key share. That is kept until the log has
grown by a good part. Mostly there are none; any others are checked against the units' outcomes as they are now.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from streamlearn.analysis.doubts import keyless_objection, objection, skipped_notes
from streamlearn.analysis.keyless import Keyless, find_keyless, keyless_table, may_be_keyless
from streamlearn.analysis.rules import Objection
from streamlearn.analysis.sample import (
    BLOCK,
    MAX_UNITS,
    Contest,
    Finding,
    check,
    check_coarser_fields,
    check_spread,
    coarser_fields,
    field_codes,
    joined,
    needs_check,
    table_of,
)
from streamlearn.errors import QueryError
from streamlearn.model.derived import EventScope
from streamlearn.model.events import Events
from streamlearn.model.spec import Spec
from streamlearn.model.units.reading import read_events
from streamlearn.model.units.state import Units
from streamlearn.numerics import Ints
from streamlearn.service.state.context import Context
from streamlearn.service.state.view import View
from streamlearn.store.log import Log
from streamlearn.store.run import Run

_MAX_BLOCKS, _FEW_BLOCKS, _SHORT_BLOCKS = 64, 16, 4
_MAX_FINDINGS, _MAX_KEPT_BYTES = 64, 2**24
_LEADING_BITS = 4  # A position that is cut to these changes whenever the log has grown by a 15th to an 8th.
_MOST_LACKING = 0.05  # So many of the events that make up the units' totals may lack a field that is to be the unit.
_KEPT = ("dependence",)  # In `Statistics.prepared`


@dataclass
class _Part:
    """A part holds the table of some blocks, as far as `position`. When the log grows, it reads only what is new."""

    tabulate: Callable[[Spec, Events, Ints, Ints], pl.DataFrame] = table_of
    table: pl.DataFrame = field(default_factory=pl.DataFrame)
    position: int = 0

    def read(self, log: Log, view: View, blocks: Sequence[int], stop: int) -> pl.DataFrame:
        """Return the table of these blocks up to position `stop`. Those that begin before `position` are in it."""
        runs = _runs(log, view, blocks, self.position, stop)
        tables = [self.tabulate(view.model.spec, run.events, run.positions, run.arrivals) for run in runs]
        if len(self.table):
            tables.insert(0, self.table.filter(np.isin(self.table["block"].to_numpy(), blocks)))
        table = joined(tables)
        is_small = table.estimated_size() <= _MAX_KEPT_BYTES
        self.table, self.position = (table, stop) if is_small else (pl.DataFrame(), 0)
        return table


@dataclass
class _Kept:
    """This is what the next check can use. It lives with the statistics, which a retraction or a failover replaces."""

    wide: _Part = field(default_factory=_Part)
    recent: _Part = field(default_factory=_Part)
    keyless: _Part = field(default_factory=lambda: _Part(keyless_table))
    findings: dict[tuple[range, Contest], Finding | None] = field(default_factory=dict)


class _Shared(NamedTuple):
    """These are the codes of the fields that units share, by the position of their start, in a `share` of the log."""

    codes: pl.DataFrame
    share: float


# A model's statistics are replaced whenever an early unit changes, but its `Units` last until a retraction.
_SHARED: WeakKeyDictionary[Units, dict[object, _Shared]] = WeakKeyDictionary()


def doubts(context: Context, view: View, contest: Contest) -> tuple[list[Objection], list[str]]:
    """Return the objection to a verdict if the view's events are dependent, and notes on what was not checked.

    There is also an objection if its outcomes lack their key. Where that leaves nothing to compare, it is an error.
    """
    spec, stream = view.model.spec, context.stream(view.model.stream_id)
    log, names = stream.log, (view.model.name, stream.definition.stream.name)
    notes = skipped_notes(view.statistics)
    if not (needs_check(spec) and contest.varying):
        return [], notes
    if isinstance(view.state, Units):
        finding = _check_units(log, view, view.state, contest)
        is_held = not (finding and finding.field) or _is_in_all_events(log, view, view.state, finding.field)
        return [objection(spec, finding, *names, is_held)] if finding else [], notes
    if keyless := _check_keys(log, view):
        found = keyless_objection(spec, keyless, *names)
        if not len(view.statistics.keys):
            raise QueryError(found.sentence(), has_cause=True)
        return [found], []
    finding = _check_log(log, view, contest)
    if view.window.backfills(0, view.position) if view.window else log.backfills(0, view.position):
        notes.append(
            "A backfill leaves no log of its events, so nothing has checked that they are independent; if users "
            "repeat, 'feed' the files to a model with --unit."
        )
    return [objection(spec, finding, *names)] if finding else [], notes


def _check_keys(log: Log, view: View) -> Keyless | None:
    if not may_be_keyless(view.statistics):
        return None
    kept: _Kept = view.statistics.prepared.setdefault(_KEPT, _Kept())
    start, stop = _extent(log, view, view.position)
    table = kept.keyless.read(log, view, _few_blocks(start, stop), stop)
    return find_keyless(view.model.spec, table, len(table) / max(stop - start, 1))


def _check_units(log: Log, view: View, units: Units, contest: Contest) -> Finding | None:
    cut = max(view.position.bit_length() - _LEADING_BITS, 0)
    position = view.position >> cut << cut
    kept = _SHARED.setdefault(units, {})
    asked = position, view.ends, contest
    if asked not in kept:
        if len(kept) >= _MAX_FINDINGS or sum(each.codes.estimated_size() for each in kept.values()) > _MAX_KEPT_BYTES:
            kept.clear()
        kept[asked] = _shared_fields(log, view, contest, position)
    codes, share = kept[asked]
    if len(codes):
        finding = check_coarser_fields(view.statistics, view.units(), codes, contest, share)
        if finding and finding.field:
            return finding
    return check_spread(view.statistics, view.units(MAX_UNITS), contest)


def _shared_fields(log: Log, view: View, contest: Contest, position: int) -> _Shared:
    """Make units of a sample of the log up to a position, and find the fields that their start events share."""
    spec, (start, stop) = view.model.spec, _extent(log, view, position)
    blocks = _wide_blocks(start // BLOCK, -(-stop // BLOCK), _MAX_BLOCKS)
    units, tables = Units(spec), []
    for run in _runs(log, view, blocks, 0, stop):
        units.fold(run.events, run.arrivals, run.positions)
        starting = run.only(np.isin(run.positions, units.table.units["position"]))
        columns = [pl.Series("position", starting.positions), *field_codes(spec, starting.events)]
        tables.append(joined([pl.DataFrame(columns)]))
    units.table.settle()
    if not units.table.started:
        return _Shared(pl.DataFrame(), 1)
    starts = units.table.rows(slice(None))
    return _Shared(coarser_fields(spec, starts, joined(tables), contest, blocks.step == 1), 1 / blocks.step)


def _is_in_all_events(log: Log, view: View, units: Units, name: str) -> bool:
    """Tell whether the events that add to the units' totals hold a field, as they must if it is to be the unit."""
    spec, plan, adding, lacking = units.spec, units.table.plan, 0, 0
    start, stop = _extent(log, view, view.position)
    for run in _runs(log, view, _few_blocks(start, stop), 0, stop):
        batch = read_events(plan, EventScope(spec, run.events), run.arrival_times, 0)
        adds = batch.is_kept & ~batch.is_start
        adding += int(adds.sum())
        lacking += int(np.sum(adds & run.events.read(name, "text")[0].is_null().to_numpy()))
    return lacking <= _MOST_LACKING * adding


def _check_log(log: Log, view: View, contest: Contest) -> Finding | None:
    spec = view.model.spec
    kept: _Kept = view.statistics.prepared.setdefault(_KEPT, _Kept())
    start, stop = _extent(log, view, view.position)
    first, whole = start // BLOCK, stop // BLOCK
    is_short = whole - first < _SHORT_BLOCKS
    if not is_short:
        blocks = _wide_blocks(first, whole, _MAX_BLOCKS)
        if (blocks, contest) not in kept.findings:
            if len(kept.findings) >= _MAX_FINDINGS:
                kept.findings.clear()
            table = kept.wide.read(log, view, blocks, whole * BLOCK)
            kept.findings[blocks, contest] = check(spec, table, contest, None, 1 / blocks.step, blocks.step == 1)
        if finding := kept.findings[blocks, contest]:
            return finding
        first = whole - 1

    table = kept.recent.read(log, view, range(first, whole + 1), stop)
    finding = check(spec, table, contest, view.statistics, with_dates=is_short)
    return finding.diluted(min((stop - first * BLOCK) / (stop - start), 1)) if finding else None


def _extent(log: Log, view: View, position: int) -> tuple[int, int]:
    return view.window.extent(position) if view.window else (min(log.expired(), position), position)


def _wide_blocks(first: int, stop: int, most: int) -> range:
    """Choose evenly among these blocks, so that the choice stays the same until the next of them is whole.

    >>> _wide_blocks(0, 64, 64), _wide_blocks(0, 997, 64), _wide_blocks(0, 997, 64) == _wide_blocks(0, 1008, 64)
    (range(0, 64), range(0, 997, 16), True)
    """
    step = 1
    while stop - first > step * most:
        step *= 2
    return range(first, stop, step)


def _few_blocks(start: int, stop: int) -> list[int]:
    """Choose a few blocks evenly between two positions, and the last two."""
    first, whole = start // BLOCK, stop // BLOCK
    return sorted({*_wide_blocks(first, whole, _FEW_BLOCKS), max(whole - 1, first), whole})


def _runs(log: Log, view: View, blocks: Sequence[int], start: int, stop: int) -> Iterator[Run]:
    """Yield the view's events in these blocks, after position `start` and up to `stop`."""
    positions = (np.array(blocks, np.int64)[:, np.newaxis] * BLOCK + np.arange(1, BLOCK + 1)).ravel()
    for run in log.read_at(positions[(positions > start) & (positions <= stop)], BLOCK):
        run = log.retractions(view.position).live(run)
        run = view.window.only_inside(run) if view.window and run.events.count else run
        if run.events.count:
            yield run
