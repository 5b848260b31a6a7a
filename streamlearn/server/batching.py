"""Requests that wait for the same thing are served together, on the event loop if that takes no wait."""

import asyncio
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Generic, TypeVar

from numba.core import event

from streamlearn.service.state.stream import WouldBlock

Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_GROUP_ITEMS = 256
_THREADS = 8
_QUICK_SECONDS, _QUICK_ITEM_SECONDS = 0.002, 0.0001  # A group is quick if it takes this, and that for each item.
_QUICK_KEYS = 4096


class Batcher(Generic[Key, Item, Outcome]):
    """For each key, one group is worked on while the next gathers.

    A group is what one turn of the loop has read, or what came during the last group. Nothing waits on a timer.
    `in_thread` serves any group. `at_once` runs on the loop, and answers as many of the first items as it can without
    a wait. It is tried only while the key's last group was quick, so a slow disk or model stays in the threads.
    """

    def __init__(
        self,
        in_thread: Callable[[Key, list[Item]], Sequence[Outcome | Exception]],
        at_once: Callable[[Key, list[Item]], Sequence[Outcome]],
    ) -> None:
        self._in_thread, self._at_once, self._threads = in_thread, at_once, ThreadPoolExecutor(_THREADS)
        self._waiting: dict[Key, list[tuple[Item, Callable[[Outcome | Exception], None]]]] = {}
        self._quick: set[Key] = set()

    def submit(self, key: Key, item: Item, respond: Callable[[Outcome | Exception], None]) -> None:
        waiting = self._waiting.get(key)
        if waiting is None:
            waiting = self._waiting[key] = []
            asyncio.get_running_loop().call_soon(self._serve, key)
        waiting.append((item, respond))

    def close(self) -> None:
        self._threads.shutdown()

    def _serve(self, key: Key) -> None:
        items = [item for item, _ in self._waiting[key][:_GROUP_ITEMS]]
        if key in self._quick:
            outcomes, is_quick = _timed(self._at_once, key, items)
            if not is_quick:
                self._quick.discard(key)
            self._respond(key, outcomes)
            items = items[len(outcomes) :]
        if items:
            work = asyncio.get_running_loop().run_in_executor(self._threads, _timed, self._in_thread, key, items)
            work.add_done_callback(partial(self._finish, key))
        else:
            self._serve_next(key)

    def _finish(self, key: Key, work: "asyncio.Future[tuple[Sequence[Outcome | Exception], bool]]") -> None:
        outcomes, is_quick = work.result()
        if len(self._quick) >= _QUICK_KEYS:
            self._quick.clear()
        if is_quick and not isinstance(outcomes[0], Exception):
            self._quick.add(key)
        else:
            self._quick.discard(key)
        self._respond(key, outcomes)
        self._serve_next(key)

    def _respond(self, key: Key, outcomes: Sequence[Outcome | Exception]) -> None:
        waiting = self._waiting[key]
        for (_, respond), outcome in zip(waiting, outcomes, strict=False):
            respond(outcome)
        del waiting[: len(outcomes)]

    def _serve_next(self, key: Key) -> None:
        if self._waiting[key]:
            asyncio.get_running_loop().call_soon(self._serve, key)
        else:
            del self._waiting[key]


def _timed(
    work: Callable[[Key, list[Item]], Sequence[Outcome]], key: Key, items: list[Item]
) -> tuple[Sequence[Outcome | Exception], bool]:
    """Return the outcomes of a group, and whether it was quick."""
    began = time.perf_counter()
    try:
        outcomes: Sequence[Outcome | Exception] = work(key, items)
    except Exception as error:
        outcomes = [error] * len(items)
    return outcomes, time.perf_counter() - began < _QUICK_SECONDS + _QUICK_ITEM_SECONDS * len(items)


class _CompilationGuard(event.Listener):  # type: ignore[misc]
    def on_start(self, event: Any) -> None:
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            return
        raise WouldBlock

    def on_end(self, event: Any) -> None:
        pass


def forbid_compiling_on_loop() -> None:
    """Have a kernel raise `WouldBlock` on the event loop, rather than be compiled or loaded there."""
    event.register("numba:compiler_lock", _CompilationGuard())
