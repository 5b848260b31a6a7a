"""Keys in batches: one call of numpy or of a kernel serves many, and their arrays stay in the processor's cache."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from streamlearn.families.contract import Answer, Sums
from streamlearn.numerics import Floats, Ints, Mask

_WORK = 2**18  # Keys × columns³. With much more, a refit for one key's new event would be slowed by the other keys.
_CELLS = 2**16  # Of the keys' sums


class KeyBatch(NamedTuple):
    rows: Ints  # Of the whole, rising
    sums: Sums
    seen: tuple[Mask, ...] = ()  # For each factor, which levels each key has
    fit: Any = None  # Set once the family has fitted the keys


def batches(sums: Sums, columns: int, rows: Ints | None = None, seen: Iterable[Mask] = ()) -> Iterator[KeyBatch]:
    """Split these rising `rows`, or all, for a fit of so many `columns`. Without any rows, one batch is empty."""
    rows = np.arange(len(sums.counts)) if rows is None else rows
    step = max(1, min(_WORK // columns**3, _CELLS // sums.values.shape[2]))
    for start in range(0, len(rows) or 1, step):
        part = rows[start : start + step]
        yield KeyBatch(part, sums if len(part) == len(sums.counts) else sums[part], tuple(each[part] for each in seen))


def at_points(batches: Iterable[KeyBatch], rows: Ints, keys: int) -> Iterator[tuple[KeyBatch, Ints, Ints]]:
    """Give each batch of so many `keys`, with its points and their keys in it, given each point's row of the whole.

    A key's points keep their order.
    """
    order = None
    for batch in batches:
        if len(batch.rows) == keys:
            yield batch, np.arange(len(rows)), np.array(rows)
            continue
        if order is None:
            order, counts = np.argsort(rows, kind="stable"), np.bincount(rows, minlength=keys)
            ends = np.cumsum(counts)
        own = counts[batch.rows]
        owners = np.repeat(np.arange(len(own)), own)
        yield batch, order[(ends[batch.rows] - np.cumsum(own))[owners] + np.arange(len(owners))], owners


def joined(size: int, parts: Iterable[tuple[Ints, dict[str, Floats]]]) -> dict[str, Floats]:
    """Build columns of this `size`, from those of some entries at a time."""
    return Answer.of_parts(size, ((rows, columns, {}) for rows, columns in parts)).columns


def distinct(*columns: np.ndarray) -> tuple[Ints, Ints]:
    """Give the first of each kind of row, in the order of the last column, and each row's kind.

    >>> [each.tolist() for each in distinct(np.array([5, 3, 5, 5]), np.array([1, 1, 1, 2]))]
    [[1, 0, 3], [1, 0, 1, 2]]
    """
    if len(columns[0]) < 2:
        return np.arange(len(columns[0])), np.arange(len(columns[0]))
    order, starts = _sorted(columns)
    kinds = np.empty_like(order)
    kinds[order] = np.cumsum(starts) - 1
    return order[starts], kinds


def grouped(*columns: np.ndarray) -> list[Ints]:
    """Give the rows of each kind, rising. Without any rows, one group is empty.

    >>> [rows.tolist() for rows in grouped(np.array([5, 3, 5]))]
    [[1], [0, 2]]
    """
    if len(columns[0]) < 2:
        return [np.arange(len(columns[0]))]
    order, starts = _sorted(columns)
    return [order[start:stop] for start, stop in pairwise([*np.flatnonzero(starts).tolist(), len(order)])]


def _sorted(columns: tuple[np.ndarray, ...]) -> tuple[Ints, Mask]:
    """Give the order of the rows, and where in it a new kind starts."""
    order = np.lexsort(columns)
    starts = np.arange(len(order)) == 0
    for column in columns:
        ordered = column[order]
        starts[1:] |= ordered[1:] != ordered[:-1]
    return order, starts
