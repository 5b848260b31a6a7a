"""Hashed ids with their positions, in sorted runs that are written whole, and so at a steady cost for each id.

The runs form a trie over the hashes, like Wu, Xu, Shao and Jiang's LSM-trie. A new run joins the root, and the runs of
a full node are merged and shared among its eight children. So no merge is large, an id is rewritten once each time
that the stream grows eightfold, and a search looks at a few runs on each level.

A run is stored in pages, each for a range of hashes, and has one more page with a 32-bit fingerprint of each hash.
Writers keep the fingerprints in memory, so a new id seldom costs a read.
"""

import secrets
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, bindparam, delete, insert, select, update

from streamlearn.errors import DamagedError
from streamlearn.model.keyed_hash import KeyedHashes
from streamlearn.numerics import Ints
from streamlearn.store.catalog import Stream
from streamlearn.store.prepared import Prepared
from streamlearn.store.tables import id_pages, id_runs

Entries = NDArray[np.uint64]  # Each row holds a hash's two words and a position. Rows are sorted by the first word.
Fingerprints = NDArray[np.uint32]

# A node's number is a 1 followed by the first bits of its hashes, three for each level. A path is such a number too.
PATH_BITS, LEVEL_BITS, LEVELS = 48, 3, 7
_ROOT, _CHILDREN = 1, 2**LEVEL_BITS
_RUN_ENTRIES = 2**18  # So many are shared among a node's children.
_NODE_RUNS, _NODE_ENTRIES = 8, 2**19  # With either, a node is full.
_PAGE_ENTRIES = 128
_FINGERPRINTS = -1  # The number of their page
_CACHED_BYTES = 2**27  # For one stream. The fingerprints of further runs are read for each commit.
_PAGES_AT_ONCE = 500


class IdRun(NamedTuple):
    id: int  # It is random, so that no cache takes one run for another after a rollback or a restore.
    node: int
    entries: int
    width: int  # A hash lies in the page whose number is its path divided by this.
    median: int  # Of its positions
    forgotten: int  # Entries with positions up to this one no longer count.


class _Filter:
    """A run's fingerprints. A bitmap rules out nine tenths of all others, which is far quicker than a search."""

    def __init__(self, fingerprints: Fingerprints) -> None:
        self._fingerprints, self._shift = fingerprints, 32 - (3 * len(fingerprints) // 2).bit_length()
        bits = np.zeros(8 << (32 - self._shift), dtype=bool)
        bits[(fingerprints >> self._shift << 3 | fingerprints & 7).astype(np.intp)] = True
        self._bitmap = np.packbits(bits, bitorder="little")
        self.size = fingerprints.nbytes + self._bitmap.nbytes

    def among(self, wanted: Fingerprints) -> Ints:
        """Return the rows of those wanted fingerprints that the run has."""
        bits = self._bitmap.take(wanted >> self._shift) >> (wanted.astype(np.uint8) & 7) & 1
        rows = bits.view(bool).nonzero()[0]
        likely = wanted[rows]
        nearest = self._fingerprints.take(self._fingerprints.searchsorted(likely), mode="clip")
        return rows.compress(nearest == likely)


_RUNS = select(*id_runs.c[*IdRun._fields]).where(id_runs.c.stream_id == bindparam("stream")).order_by(id_runs.c.node)
_ALL_RUNS, _ADD_RUN, _ADD_PAGE = Prepared(_RUNS), Prepared(insert(id_runs)), Prepared(insert(id_pages))
_OF_RUN = select(id_pages.c.data).where(id_pages.c.run == bindparam("run")).order_by(id_pages.c.page)
_PAGES_FROM = Prepared(_OF_RUN.where(id_pages.c.page.between(bindparam("first"), bindparam("last"))))
_PAGES_AMONG = _OF_RUN.where(id_pages.c.page.in_(bindparam("pages", expanding=True)))


def add(connection: Connection, stream: Stream, entries: Entries) -> None:
    """Store sorted entries whose hashes are not taken, and do a share of the merging that keeps up with them."""
    _write(connection, stream, _ROOT, entries)
    allowance = LEVELS * len(entries)
    while allowance > 0 and (merged := merge_next(connection, stream)):
        allowance -= merged


def find(connection: Connection, stream: Stream, hashes: KeyedHashes) -> Ints:
    """Return the position of each of these sorted hashes, or 0."""
    positions = np.zeros(len(hashes), np.int64)
    for _, entries, rows, places in _search(connection, stream, hashes):
        positions[rows] = entries[places, 2]
    return positions


def move(connection: Connection, stream: Stream, hashes: KeyedHashes, position: int) -> None:
    """Give another position to those of these sorted hashes that have one. The position 0 frees a hash."""
    change = update(id_pages).where(id_pages.c.run == bindparam("of"), id_pages.c.page == bindparam("number"))
    for run, entries, _, places in _search(connection, stream, hashes):
        changed = entries.copy()
        changed[places, 2] = position
        pages = _paged(changed, run.width)
        connection.execute(change, [{"of": run.id, "number": number, "data": data} for number, data in pages])


def hashes_at(connection: Connection, stream: Stream, position: int) -> Iterator[KeyedHashes]:
    for run in _runs(connection, stream.id):
        entries = _read(connection, run)
        yield entries[entries[:, 2] == position, :2]


def forget(connection: Connection, stream_id: int, position: int) -> None:
    """Let the entries up to a position no longer count. Merging removes them."""
    earlier = (id_runs.c.stream_id == stream_id) & (id_runs.c.forgotten < position)
    connection.execute(update(id_runs).where(earlier).values(forgotten=position))


def remove_some(connection: Connection, stream_id: int) -> bool:
    """Remove a few of a stream's runs, and tell whether any are left."""
    runs = _runs(connection, stream_id)
    _remove(connection, runs[:_NODE_RUNS])
    return len(runs) > _NODE_RUNS


def merge_next(connection: Connection, stream: Stream) -> int:
    """Rewrite the runs that need it most, if any do, and return how many entries they had."""
    due = _due(_runs(connection, stream.id))
    if not due:
        return 0
    entries = np.concatenate([_counting(_read(connection, run), run) for run in due])
    _remove(connection, due)
    _write(connection, stream, due[0].node, in_order(entries))
    return sum(run.entries for run in due)


def _due(runs: Sequence[IdRun]) -> Sequence[IdRun]:
    """Choose the runs of the first full node, or else a run of which half is forgotten."""
    for node, grouped in groupby(runs, key=lambda run: run.node):
        group = sorted(grouped, key=lambda run: run.entries)
        total = sum(run.entries for run in group)
        if total >= _NODE_ENTRIES and _has_children(node):
            return group
        if len(group) >= _NODE_RUNS:
            while len(group) > 2 and total < _RUN_ENTRIES and 2 * group[-1].entries > total:
                total -= group.pop().entries  # A large run is not rewritten for the sake of small ones.
            return group
    return [run for run in runs if run.median <= run.forgotten][:1]


def in_order(entries: Entries) -> Entries:
    """Sort entries that consist of a few sorted stretches."""
    return entries.take(entries[:, 0].argsort(kind="stable"), axis=0)


def matches(entries: Entries, hashes: KeyedHashes) -> tuple[Ints, Ints]:
    """Return the rows of those hashes that are among the entries, and their places there."""
    words = np.ascontiguousarray(entries[:, 0])
    starts = words.searchsorted(hashes[:, 0])
    counts = words.searchsorted(hashes[:, 0], side="right") - starts  # Two hashes may share their first word.
    rows = np.arange(len(hashes)).repeat(counts)
    places = np.arange(len(rows)) + (starts - counts.cumsum() + counts)[rows]
    same = entries[places, 1] == hashes[rows, 1]
    return rows[same], places[same]


def path_of(word: int) -> int:
    """Return the path of the hash with this first word."""
    return word >> (64 - PATH_BITS) | 1 << PATH_BITS


def _paths(words: NDArray[np.uint64]) -> Ints:
    return (words >> (64 - PATH_BITS)).astype(np.int64) | 1 << PATH_BITS


def _has_children(node: int) -> bool:
    return _bits(node) < LEVEL_BITS * (LEVELS - 1)


def _bits(node: int) -> int:
    """Count the first bits that a node's hashes share."""
    return node.bit_length() - 1


def _under(node: int, paths: Ints) -> slice:
    """Return the part of some sorted paths that leads through a node."""
    below = PATH_BITS - _bits(node)
    return slice(*paths.searchsorted([node << below, (node + 1) << below]).tolist())


def _fingerprints(words: NDArray[np.uint64], node: int) -> Fingerprints:
    """Return the 32 bits that follow those of the node, which keep the order of its hashes."""
    return (words >> (32 - _bits(node))).astype("<u4")


def _counting(entries: Entries, run: IdRun) -> Entries:
    counts = entries[:, 2] > run.forgotten
    return entries if counts.all() else entries[counts]


def _search(connection: Connection, stream: Stream, hashes: KeyedHashes) -> Iterator[tuple[IdRun, Entries, Ints, Ints]]:
    """Yield each run that holds any of the sorted hashes, some of its pages, the hashes' rows and their places."""
    runs, cache = _runs(connection, stream.id), _cache(stream.secret)
    for gone in cache.keys() - {run.id for run in runs}:
        cache.pop(gone, None)
    words = np.ascontiguousarray(hashes[:, 0])
    paths = _paths(words)
    for node, group in groupby(runs, key=lambda run: run.node):
        part = _under(node, paths)
        wanted = _fingerprints(words[part], node)
        for run in group if len(wanted) else ():
            rows = (cache.get(run.id) or _load_filter(connection, stream, run)).among(wanted) + part.start
            if not len(rows):
                continue
            entries = _read(connection, run, np.unique(paths[rows] // run.width).tolist())
            found, places = matches(entries, hashes[rows])
            counts = entries[places, 2] > run.forgotten
            if counts.any():
                yield run, entries, rows[found[counts]], places[counts]


@lru_cache(maxsize=16)
def _cache(secret: bytes) -> dict[int, _Filter]:
    """Return the filters that are in memory for one stream's runs. A run's filter never changes."""
    return {}


def _load_filter(connection: Connection, stream: Stream, run: IdRun) -> _Filter:
    data = _pages_from(connection, run, _FINGERPRINTS, _FINGERPRINTS)
    if len(data) != 4 * run.entries:
        raise _damaged()
    loaded, cache = _Filter(np.frombuffer(data, "<u4")), _cache(stream.secret)
    if sum(each.size for each in list(cache.values())) < _CACHED_BYTES:
        cache[run.id] = loaded
    return loaded


def _runs(connection: Connection, stream_id: int) -> list[IdRun]:
    return [IdRun(*row) for row in _ALL_RUNS.run(connection, {"stream": stream_id})]


def _read(connection: Connection, run: IdRun, pages: Sequence[int] | None = None) -> Entries:
    """Read the entries of some rising pages, or of all."""
    if pages is None:
        data = _pages_from(connection, run, 0, 2 << PATH_BITS)
    elif pages[-1] - pages[0] < 2 * len(pages):
        data = _pages_from(connection, run, pages[0], pages[-1])
    else:
        groups = (pages[start : start + _PAGES_AT_ONCE] for start in range(0, len(pages), _PAGES_AT_ONCE))
        found = (connection.scalars(_PAGES_AMONG, {"run": run.id, "pages": group}).all() for group in groups)
        data = b"".join(page for group in found for page in group)
    if len(data) % 24 or (pages is None and len(data) != 24 * run.entries):
        raise _damaged()
    return np.frombuffer(data, "<u8").reshape(-1, 3)


def _pages_from(connection: Connection, run: IdRun, first: int, last: int) -> bytes:
    return b"".join([data for (data,) in _PAGES_FROM.run(connection, {"run": run.id, "first": first, "last": last})])


def _write(connection: Connection, stream: Stream, node: int, entries: Entries) -> None:
    if len(entries) >= _RUN_ENTRIES and _has_children(node):
        paths = _paths(entries[:, 0])
        for child in range(node * _CHILDREN, (node + 1) * _CHILDREN):
            _write(connection, stream, child, entries[_under(child, paths)])
    elif len(entries):
        width = max(1, 2 ** (PATH_BITS - _bits(node)) * _PAGE_ENTRIES // len(entries))
        median = int(np.partition(entries[:, 2], len(entries) // 2)[len(entries) // 2])
        run = IdRun(secrets.randbits(63), node, len(entries), width, median, 0)
        pages = [(_FINGERPRINTS, _fingerprints(entries[:, 0], node).tobytes()), *_paged(entries, width)]
        _ADD_RUN.run(connection, {"stream_id": stream.id, **run._asdict()})
        _ADD_PAGE.run_each(connection, [{"run": run.id, "page": number, "data": data} for number, data in pages])


def _paged(entries: Entries, width: int) -> list[tuple[int, bytes]]:
    """Return the number and the bytes of each page that these entries fill."""
    numbers, data = _paths(entries[:, 0]) // width, entries.tobytes()
    starts = np.flatnonzero(np.diff(numbers, prepend=-1))
    spans = pairwise([*(24 * starts).tolist(), len(data)])
    return [(number, data[start:stop]) for number, (start, stop) in zip(numbers[starts].tolist(), spans, strict=True)]


def _remove(connection: Connection, runs: Sequence[IdRun]) -> None:
    connection.execute(delete(id_runs).where(id_runs.c.id.in_([run.id for run in runs])))


def _damaged() -> DamagedError:
    return DamagedError("The index of a stream's ids is damaged; restore the database from a backup or an export.")
