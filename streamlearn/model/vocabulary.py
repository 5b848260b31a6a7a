"""Texts numbered in order of first appearance, at about 50 bytes each."""

from copy import copy
from typing import Any

import numpy as np
import polars as pl

from streamlearn.numerics import Ints

_MAX_CHUNKS = 32
_SCANS, _SCANNED = 8, 10_000
_LONE_SCANS = 64  # So many scans for one text take about as long as loading the kernel.
_FEW, _MAX_RECENT = 1000, 2**17  # An entry of a dict costs about 120 bytes.


class Vocabulary:
    """A vocabulary looks texts up by hash and then compares them, so a collision never merges two keys.

    >>> vocabulary = Vocabulary()
    >>> vocabulary.codes(pl.Series(["b", "a", "b"]), add=True).tolist()
    [0, 1, 0]
    >>> vocabulary.codes(pl.Series(["a", "c"])).tolist()
    [1, -1]
    >>> from copy import deepcopy
    >>> other = deepcopy(vocabulary)
    >>> other.codes(pl.Series(["c"]), add=True).tolist(), other.append("d"), vocabulary.codes(other.texts).tolist()
    ([2], 3, [0, 1, -1, -1])
    """

    def __init__(self, texts: pl.Series | None = None) -> None:
        self._texts = pl.Series(dtype=pl.String) if texts is None else texts
        self._stored = len(self._texts)
        self._added: list[str] = []  # Texts that came one at a time, and are not yet in the column
        self._recent: dict[str, int] = {}  # The numbers of those, and of others that were asked for one at a time
        self._listed = 0  # All texts before this one are among the recent, unless there are too many for that.
        self._seed = self._questions = 0
        self._slots = np.zeros(0, np.int32)  # Built at the first look-up, which most queries never make
        self._hashes = np.zeros(0, np.int64)
        self._order = np.zeros(0, np.uint32)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Vocabulary":
        """Copy each container whole. The texts in them never change, so they need not be visited."""
        other = copy(self)
        vars(other).update({name: copy(value) for name, value in vars(self).items()})
        return other

    def __len__(self) -> int:
        return self._stored + len(self._added)

    @property
    def texts(self) -> pl.Series:
        if self._added:
            added, known = pl.Series(self._added, dtype=pl.String), self._stored
            slots, self._slots = self._slots, np.zeros(0, np.int32)  # The table is built anew unless it takes these.
            self._store(pl.concat([self._texts, added], rechunk=False))
            if 3 * (len(self) + 1) <= 2 * len(slots):
                self._slots = slots
                if len(self._number(added, known, len(added))[1]) < len(added):
                    self._slots = np.zeros(0, np.int32)
        return self._texts

    def _store(self, texts: pl.Series) -> None:
        texts = texts.rechunk() if texts.n_chunks() > _MAX_CHUNKS else texts
        self._texts, self._stored, self._added = texts, len(texts), []

    def code(self, text: str) -> int:
        """Give one text's number, or −1. Unless there are very many texts, that takes no call of polars."""
        code = self._recent.get(text)
        if code is not None:
            return code
        if len(self._recent) == len(self):
            return -1
        if len(self) <= _MAX_RECENT and (len(self) <= _FEW or self._questions >= _SCANS):
            self._recent.update(zip(self.texts[self._listed :].to_list(), range(self._listed, len(self)), strict=True))
            self._listed = len(self)
            return self._recent.get(text, -1)
        self._questions += 1
        indexed = len(self._slots) > 0 or self._questions > _LONE_SCANS
        code = self._probe(text) if indexed else self._texts.index_of(text)
        if code is None:
            return -1
        self._remember(text, code)
        return code

    def text(self, code: int) -> str:
        return self._texts[code] if code < self._stored else self._added[code - self._stored]

    def _probe(self, text: str) -> int | None:
        if not len(self._slots):
            self._index(0)
        code = int(self._number(pl.Series([text]), self._stored, 0)[0][0])
        return code if code >= 0 and self._texts[code] == text else None

    def append(self, text: str) -> int:
        """Add a text that is not yet known, and give its number."""
        code = len(self)
        self._remember(text, code)
        self._added.append(text)
        return code

    def _remember(self, text: str, code: int) -> None:
        if len(self._recent) >= _MAX_RECENT:
            self._store(self.texts)
            self._recent, self._listed = {}, 0
        self._recent[text] = code

    def order(self) -> Ints:
        """Give the numbers, in the order of their texts. Sorting is quick where most were in order the last time."""
        if len(self._order) < len(self):
            known = np.append(self._order, np.arange(len(self._order), len(self), dtype=np.uint32))
            self._store(self.texts.rechunk())
            self._order = known[self.texts.gather(known).arg_sort().to_numpy()]
        return self._order.astype(np.int64)

    def worth_asking(self) -> bool:
        """Tell whether `codes` is quicker than a scan: not for the first few questions, as it must load a kernel."""
        self._questions += 1
        return len(self._slots) > 0 or (self._questions > _SCANS and len(self) > _SCANNED)

    def codes(self, texts: pl.Series, add: bool = False) -> Ints:
        """Give each text's number. An unknown one is added, or else gets −1. No text may be null."""
        try:
            return self._codes(texts, len(texts) if add else 0)
        except BaseException:  # An interrupt can leave the table with fewer texts than there are, or with more.
            self._slots = np.zeros(0, np.int32)
            raise

    def _codes(self, texts: pl.Series, room: int) -> Ints:
        self._store(self.texts)
        if 3 * (len(self) + room + 1) > 2 * len(self._slots):
            self._index(room)
        while True:
            codes, firsts = self._number(texts, len(self), room)
            # Adding "" copies the new texts, which would otherwise keep their whole batch's buffer alive.
            known = pl.concat([self.texts, texts.gather(firsts) + ""], rechunk=False) if len(firsts) else self.texts
            found = codes >= 0
            if known.gather(codes[found]).equals(texts if found.all() else texts.filter(found)):
                self._store(known)
                return codes
            self._seed += 1
            self._index(room)

    def _index(self, room: int) -> None:
        self._store(self.texts)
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
