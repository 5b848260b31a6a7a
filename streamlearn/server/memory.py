"""The memory that requests take as Python objects, which can be hundreds of times the size of their bodies."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock

from streamlearn.errors import LimitError
from streamlearn.limits import settings
from streamlearn.server.problems import Refusal
from streamlearn.service.asking import sizes

_SMALL_BYTES = 2**22  # Requests that take less are bounded by the threads, so that large ones cannot crowd them out.
_HELD = 2  # All requests together may take as much as so many of the largest.
_TEXT_COPIES = 4


class MemoryBudget:
    def __init__(self) -> None:
        self._limit = settings().max_request_bytes
        self._free, self._lock = _HELD * self._limit, Lock()

    @contextmanager
    def request(self) -> Iterator[None]:
        """Within this block, `sizes.reserve` takes from the budget, which gets all of it back at the end."""
        needed = held = 0

        def reserve(size: int, remedy: str) -> None:
            nonlocal needed, held
            needed += size
            if needed > self._limit:
                raise LimitError(
                    f"The request or its answer would take more than the {self._limit:,} bytes of memory of "
                    f"STREAMLEARN_MAX_REQUEST_BYTES; {remedy}."
                )
            if needed > _SMALL_BYTES:
                self._take(needed - held)
                held = needed

        token = sizes.reserver.set(reserve)
        try:
            yield
        finally:
            sizes.reserver.reset(token)
            with self._lock:
                self._free += held

    def _take(self, size: int) -> None:
        with self._lock:
            if size > self._free:
                raise Refusal(503, "Other large requests hold the memory that this one needs; try again shortly.")
            self._free -= size


def reserve_for_json(body: bytes, value_bytes: int) -> None:
    """Reserve so much for each name and value of a body, before it is decoded, by counting the marks before them."""
    values = sum(map(body.count, (b",", b":", b"[", b"{")))
    sizes.reserve(value_bytes * values + _TEXT_COPIES * len(body), "send it in parts")
