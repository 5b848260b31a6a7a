"""Texts numbered in order of first appearance, at about 50 bytes each."""

import numpy as np
import polars as pl

from streamlearn.numerics import Ints

_MAX_CHUNKS = 32
_SCANS, _SCANNED = 8, 10_000


class Vocabulary:
    """Looks texts up by hash, then compares them, so that a collision costs time but never merges two keys.

    >>> vocabulary = Vocabulary()
    >>> vocabulary.codes(pl.Series(["b", "a", "b"]), add=True).tolist()
    [0, 1, 0]
    >>> vocabulary.codes(pl.Series(["a", "c"])).tolist()
    [1, -1]
    """

    def __init__(self, texts: pl.Series | None = None) -> None:
        self.texts = pl.Series(dtype=pl.String) if texts is None else texts
        self._seed = self._questions = 0
        self._slots = np.zeros(0, np.int32)  # Built at the first look-up, which most queries never make
        self._hashes = np.zeros(0, np.int64)
        self._order = np.zeros(0, np.uint32)

    def __len__(self) -> int:
        return len(self.texts)

    def order(self) -> Ints:
        """The numbers, in the order of their texts. Sorting is quick where most were in order the last time."""
        if len(self._order) < len(self):
            known = np.append(self._order, np.arange(len(self._order), len(self), dtype=np.uint32))
            self.texts = self.texts.rechunk()
            self._order = known[self.texts.gather(known).arg_sort().to_numpy()]
        return self._order.astype(np.int64)

    def worth_asking(self) -> bool:
        """Whether `codes` is quicker than a scan: not for the first few questions, as it must load a kernel."""
        self._questions += 1
        return len(self._slots) > 0 or (self._questions > _SCANS and len(self) > _SCANNED)

    def codes(self, texts: pl.Series, add: bool = False) -> Ints:
        """Each text's number. An unknown one is added, or else gets −1. No text may be null."""
        try:
            return self._codes(texts, len(texts) if add else 0)
        except BaseException:  # An interrupt can leave the table with fewer texts than there are, or with more.
            self._slots = np.zeros(0, np.int32)
            raise

    def _codes(self, texts: pl.Series, room: int) -> Ints:
        if 3 * (len(self) + room + 1) > 2 * len(self._slots):
            self._index(room)
        while True:
            codes, firsts = self._number(texts, len(self), room)
            # Adding "" copies the new texts, which would otherwise keep their whole batch's buffer alive.
            known = pl.concat([self.texts, texts.gather(firsts) + ""], rechunk=False) if len(firsts) else self.texts
            found = codes >= 0
            if known.gather(codes[found]).equals(texts if found.all() else texts.filter(found)):
                self.texts = known.rechunk() if known.n_chunks() > _MAX_CHUNKS else known
                return codes
            self._seed += 1
            self._index(room)

    def _index(self, room: int) -> None:
        while True:
            size = 1 << (3 * (len(self) + room + 1) // 2).bit_length()
            self._slots, self._hashes = np.zeros(size, np.int32), np.empty(size, np.int64)
            if len(self._number(self.texts, 0, len(self))[1]) == len(self):
                return
            self._seed += 1

    def _number(self, texts: pl.Series, size: int, room: int) -> tuple[Ints, Ints]:
        from streamlearn.numerics.lookup import number

        hashes = texts.hash(self._seed).to_numpy(writable=True).view(np.int64)
        codes, firsts = np.empty(len(texts), np.int64), np.empty(room, np.int64)
        return codes, firsts[: number(self._slots, self._hashes, size, hashes, codes, firsts)]
