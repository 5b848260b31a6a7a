"""Zeroing the unused bytes of a SQLite file's pages, where copies of deleted rows can outlast `secure_delete`.

When SQLite rearranges a page it leaves old rows in the gap before the new ones, even with `secure_delete = ON`, and a
reused page that ends a long row keeps its old tail. Only VACUUM would clear them, and it stops all writers while it
copies the database. The layout is that of https://www.sqlite.org/fileformat2.html.

SQLite never reads these bytes, so readers may go on, and a write that is cut short does no harm. After a power cut, the
bytes beside a write are as they were, which SQLite itself assumes by default (https://www.sqlite.org/psow.html).
"""

import os
import struct

from streamlearn.errors import DamagedError, StoreError

_ROOT, _FIRST_OVERFLOW, _LATER_OVERFLOW, _BRANCH = 1, 3, 4, 5  # The kinds of page in a pointer map
_INDEX_INTERIOR, _TABLE_INTERIOR, _INDEX_LEAF, _TABLE_LEAF = 2, 5, 10, 13  # The first byte of a B-tree's page
_LOCK_OFFSET = 2**30  # The page that holds this byte is never used.


class Pages:
    """The pages of a database with auto-vacuum. Its WAL must be empty, and its write lock held."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        size, reserved, self.count, largest_root = struct.unpack(">16xH2xB7xI20xI", os.pread(descriptor, 56, 0))
        if not largest_root:
            raise StoreError("Another program has turned off SQLite's auto_vacuum; run this command again.")
        self._size: int = 65536 if size == 1 else size
        self._usable: int = self._size - reserved
        self._lock_page = _LOCK_OFFSET // self._size + 1

    def clear(self, number: int) -> None:
        """Zero the unused bytes of a page other than the first, which holds only the schema."""
        if number in (self._lock_page, self._map_of(number)):
            return
        kind, _ = self._owner(number)
        if kind in (_ROOT, _BRANCH):
            page = self._tree_page(number)
            cells, content = struct.unpack_from(">HH", page, 3)
            self._zero(number, _header_bytes(page) + 2 * cells, content or 65536)
        elif kind in (_FIRST_OVERFLOW, _LATER_OVERFLOW) and self._read(number, 4) == bytes(4):  # No page follows it.
            self._zero(number, 4 + self._bytes_in_last(number), self._usable)

    def _bytes_in_last(self, number: int) -> int:
        """Return how many bytes of a row lie in its last overflow page, which only the row's cell can tell."""
        kind, parent = self._owner(number)
        for _ in range(self.count):  # A damaged map may lead in a circle.
            if kind != _LATER_OVERFLOW:
                break
            number = parent
            kind, parent = self._owner(number)
        room = self._usable - 4
        if parent == 1:  # The row is part of the schema.
            return room
        page = self._tree_page(parent)
        least = (self._usable - 12) * 32 // 255 - 23
        most = self._usable - 35 if page[0] == _TABLE_LEAF else (self._usable - 12) * 64 // 255 - 23
        for cell in struct.unpack_from(f">{int.from_bytes(page[3:5])}H", page, _header_bytes(page)):
            size, start = _varint(page, cell + 4 if page[0] == _INDEX_INTERIOR else cell)
            if page[0] == _TABLE_LEAF:
                _, start = _varint(page, start)  # The rowid
            local = least + (size - least) % room
            end = start + (local if local <= most else least)
            if size > most and int.from_bytes(page[end : end + 4]) == number:
                return room if local <= most else (size - least) % room
        return room

    def _map_of(self, number: int) -> int:
        """Return the page of the pointer map that describes a page."""
        stride = self._usable // 5 + 1
        found = (number - 2) // stride * stride + 2
        return found + 1 if found == self._lock_page else found

    def _owner(self, number: int) -> tuple[int, int]:
        """Return a page's kind, and the page that points to it."""
        holder = self._map_of(number)
        entry = os.pread(self._descriptor, 5, (holder - 1) * self._size + 5 * (number - holder - 1))
        return entry[0], int.from_bytes(entry[1:])

    def _tree_page(self, number: int) -> bytes:
        """Read a page that the pointer map calls part of a B-tree. If it is not, its bytes may all be in use."""
        page = self._read(number) if 0 < number <= self.count else b""
        if not page or page[0] not in (_INDEX_INTERIOR, _TABLE_INTERIOR, _INDEX_LEAF, _TABLE_LEAF):
            raise DamagedError(f"Page {number:,} of the database is damaged; restore it from a backup or an export.")
        return page

    def _read(self, number: int, size: int | None = None) -> bytes:
        return os.pread(self._descriptor, size or self._size, (number - 1) * self._size)

    def _zero(self, number: int, start: int, stop: int) -> None:
        if start < stop <= self._usable:
            offset, zeros = (number - 1) * self._size + start, bytes(stop - start)
            if os.pread(self._descriptor, len(zeros), offset) != zeros:
                os.pwrite(self._descriptor, zeros, offset)


def _header_bytes(page: bytes) -> int:
    return 8 if page[0] in (_INDEX_LEAF, _TABLE_LEAF) else 12


def _varint(page: bytes, start: int) -> tuple[int, int]:
    """Return the integer that starts here, and where it ends."""
    value = 0
    for place in range(start, start + 8):
        value = value << 7 | page[place] & 0x7F
        if page[place] < 0x80:
            return value, place + 1
    return value << 8 | page[start + 8], start + 9
