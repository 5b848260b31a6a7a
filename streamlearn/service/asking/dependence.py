"""Checking a sample of a log for dependent events, before a comparison is decided.

The sample is a function of the position alone, and has two parts. The *spread* part is up to 64 whole blocks at even
distances, so it changes seldom, and its finding is kept. The *recent* part is the last block or two, so that a burst
counts at once; its table is kept and extended. A short log is all recent.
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
_MAX_FINDINGS = 64
_KEPT = ("dependence",)  # In `Statistics.prepared`


@dataclass
class _Kept:
    """This is what the next check can use. It lives with the statistics, which a retraction or a failover replaces."""

    findings: dict[tuple[range, Contest], Finding | None] = field(default_factory=dict)
    recent: pl.DataFrame = field(default_factory=pl.DataFrame)
    position: int = 0  # Where `recent` ends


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
        blocks = _spread_blocks(first, whole)
        if (blocks, contest) not in kept.findings:
            if len(kept.findings) >= _MAX_FINDINGS:
                kept.findings.clear()
            positions = (np.array(blocks)[:, np.newaxis] * BLOCK + np.arange(1, BLOCK + 1)).ravel()
            table = joined(list(_tables(log, view, positions)))
            kept.findings[blocks, contest] = check(spec, table, contest, None, 1 / blocks.step, blocks.step == 1)
        if finding := kept.findings[blocks, contest]:
            return finding
        first = whole - 1

    tables = list(_tables(log, view, np.arange(max(first * BLOCK, kept.position), stop) + 1))
    if tables or not is_short:
        table = joined([kept.recent, *tables] if len(kept.recent) else tables)
        kept.recent = table.filter(table["block"] >= first) if len(table) else table
    kept.position = stop
    finding = check(spec, kept.recent, contest, view.statistics, with_dates=is_short)
    return finding and finding.diluted(min((stop - first * BLOCK) / (stop - start), 1))


def _spread_blocks(first: int, stop: int) -> range:
    """Choose evenly among these blocks, so that the choice stays the same until the next of them is whole.

    >>> _spread_blocks(0, 64), _spread_blocks(0, 997), _spread_blocks(0, 997) == _spread_blocks(0, 1008)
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
