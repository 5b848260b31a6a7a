"""Checking a sample of a log for dependent events, before a comparison is decided.

The sample depends on the position alone, and has two parts. The *wide* part is up to 64 whole blocks at even distances.
It changes seldom, so its finding is kept. The *recent* part is the last block or two, so that a burst counts at once.
A short log is all recent.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from streamlearn.analysis.doubts import objection, skipped_notes
from streamlearn.analysis.rules import Objection
from streamlearn.analysis.sample import (
    BLOCK,
    MAX_UNITS,
    Contest,
    Finding,
    check,
    check_units,
    joined,
    needs_check,
    table_of,
)
from streamlearn.numerics import Ints
from streamlearn.service.state.context import Context
from streamlearn.service.state.view import View
from streamlearn.store.log import Log

_MAX_BLOCKS, _SHORT_BLOCKS = 64, 4
_MAX_FINDINGS, _MAX_KEPT_BYTES = 64, 2**24
_KEPT = ("dependence",)  # In `Statistics.prepared`


@dataclass
class _Part:
    """A part holds the table of some blocks, as far as `position`. When the log grows, it reads only what is new."""

    table: pl.DataFrame = field(default_factory=pl.DataFrame)
    position: int = 0

    def read(self, log: Log, view: View, blocks: range, stop: int) -> pl.DataFrame:
        """Return the table of these blocks up to position `stop`. Those that begin before `position` are in it."""
        positions = (np.array(blocks, np.int64)[:, np.newaxis] * BLOCK + np.arange(1, BLOCK + 1)).ravel()
        tables = list(_tables(log, view, positions[(positions > self.position) & (positions <= stop)]))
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
    findings: dict[tuple[range, Contest], Finding | None] = field(default_factory=dict)


def doubts(context: Context, view: View, contest: Contest) -> tuple[list[Objection], list[str]]:
    """Return the objection to a verdict if the view's events are dependent, and notes on what was not checked."""
    spec, stream = view.model.spec, context.stream(view.model.stream_id)
    notes = skipped_notes(view.statistics)
    if not (needs_check(spec) and contest.varying):
        return [], notes
    if spec.unit:
        finding = check_units(view.statistics, view.units(MAX_UNITS), contest)
    else:
        finding = _check_log(stream.log, view, contest)
        if view.window.backfills(0, view.position) if view.window else stream.log.backfills(0, view.position):
            notes.append(
                "A backfill leaves no log of its events, so nothing has checked that they are independent; if users "
                "repeat, 'feed' the files to a model with --unit."
            )
    if finding is None:
        return [], notes
    return [objection(spec, finding, view.model.name, stream.definition.stream.name)], notes


def _check_log(log: Log, view: View, contest: Contest) -> Finding | None:
    spec = view.model.spec
    kept: _Kept = view.statistics.prepared.setdefault(_KEPT, _Kept())
    start, stop = view.window.extent(view.position) if view.window else (0, view.position)
    first, whole = start // BLOCK, stop // BLOCK
    is_short = whole - first < _SHORT_BLOCKS
    if not is_short:
        blocks = _wide_blocks(first, whole)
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


def _wide_blocks(first: int, stop: int) -> range:
    """Choose evenly among these blocks, so that the choice stays the same until the next of them is whole.

    >>> _wide_blocks(0, 64), _wide_blocks(0, 997), _wide_blocks(0, 997) == _wide_blocks(0, 1008)
    (range(0, 64), range(0, 997, 16), True)
    """
    step = 1
    while stop - first > step * _MAX_BLOCKS:
        step *= 2
    return range(first, stop, step)


def _tables(log: Log, view: View, positions: Ints) -> Iterator[pl.DataFrame]:
    """Yield the view's events at these positions."""
    for run in log.read_at(positions, BLOCK):
        run = log.retractions(view.position).live(run)
        run = view.window.only_inside(run) if view.window and run.events.count else run
        if run.events.count:
            yield table_of(view.model.spec, run.events, run.positions, run.arrivals)
