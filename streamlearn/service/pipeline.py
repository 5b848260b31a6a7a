"""Stages of a job that run side by side."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from threading import Condition, Thread
from typing import Generic, TypeVar

Item = TypeVar("Item")

_WAKE_SECONDS = 0.05  # A signal may reach any thread, but its handler runs only once the main one wakes.


@contextmanager
def ahead(items: Iterable[Item], room: int, weigh: Callable[[Item], int] = lambda item: 1) -> Iterator[Iterator[Item]]:
    """Run an iterator on its own thread, up to `room` ahead in weight. Its error arrives after its items."""
    stage = _Stage(weigh, room)
    thread = Thread(target=stage.fill, args=[iter(items)], daemon=True)
    thread.start()
    try:
        yield stage.drain()
    finally:
        stage.close()
        thread.join()


class _Stage(Generic[Item]):
    """A queue between two threads, which is bounded by the weight of its items."""

    def __init__(self, weigh: Callable[[Item], int], room: int) -> None:
        self._weigh, self._room = weigh, room
        self._queue: deque[tuple[Item, int]] = deque()
        self._changed = Condition()
        self._closed = False
        self._error: BaseException | None = None

    def fill(self, items: Iterator[Item]) -> None:
        try:
            for item in items:
                weight = self._weigh(item)
                with self._changed:
                    self._queue.append((item, weight))
                    self._room -= weight
                    self._changed.notify()
                    self._changed.wait_for(lambda: self._room > 0 or self._closed)
                if self._closed:
                    break
        except BaseException as error:
            self._error = error
        finally:
            self.close()

    def drain(self) -> Iterator[Item]:
        while True:
            with self._changed:
                while not (self._queue or self._closed):
                    self._changed.wait(_WAKE_SECONDS)
                if not self._queue:
                    break
                item, weight = self._queue.popleft()
                self._room += weight
                self._changed.notify()
            yield item
        if self._error:
            raise self._error

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
