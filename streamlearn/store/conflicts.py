"""Telling a plain duplicate from an event that repeats an id with other values.

A repeat is compared with its first event, which is read back from the log. So nothing more is kept for each id, and
only repeats cost any time.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from sqlalchemy import Connection

from streamlearn.errors import DamagedError
from streamlearn.model.conflicts import differing_rows
from streamlearn.model.events import Events
from streamlearn.numerics import Ints, Mask
from streamlearn.store import catalog
from streamlearn.store.ids import ERASED
from streamlearn.store.log import read_page
from streamlearn.store.run import Run, joined

_PAGE_SEGMENTS = 256


def record(connection: Connection, stream_id: int, events: Events, firsts: Ints) -> dict[str, Mask]:
    """Tell, for each field, which events differ there from the first with their id, and count them for the stream.

    `firsts` has the position of that event, 0 for an event whose id is new, or ERASED. The stream is locked.
    """
    differences: dict[str, Mask] = defaultdict(lambda: np.zeros(events.count, dtype=bool))
    rows = np.flatnonzero((firsts > 0) & (firsts != ERASED))
    rows = rows[np.argsort(firsts[rows], kind="stable")]
    positions = firsts[rows]
    with suppress(DamagedError):  # A damaged log still takes events, and its models say what is wrong.
        for run in _runs_holding(connection, stream_id, positions):
            here = slice(*positions.searchsorted([run.start, run.stop], side="right"))
            if not len(rows[here]):
                continue
            originals = run.events.gather(positions[here] - run.start - 1)
            for name, differing in differing_rows(events.gather(rows[here]), originals).items():
                differences[name][rows[here][differing]] = True
    if differences:
        count = int(np.any(list(differences.values()), axis=0).sum())
        catalog.change(connection, stream_id, conflicts=catalog.stream(connection, stream_id).conflicts + count)
    return dict(differences)


def _runs_holding(connection: Connection, stream_id: int, positions: Ints) -> Iterator[Run]:
    """Yield runs that hold all of these sorted positions."""
    while len(positions):
        runs = read_page(connection, stream_id, int(positions[0]) - 1, int(positions[-1]), None, _PAGE_SEGMENTS)
        yield from joined(runs)
        positions = positions[positions > runs[-1].stop]
