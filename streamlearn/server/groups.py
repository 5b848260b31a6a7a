"""Requests that wait for the same thing are served together."""

import asyncio
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_GROUP_ITEMS = 256
_IDLE_TURNS = 3  # From an answer to reading the next request, and from that to its handler
_THREADS = 8


class Groups(Generic[Key, Item, Outcome]):
    """For each key, one group at a time is worked on, in a thread, while the next gathers. Nothing waits on a timer."""

    def __init__(self, work: Callable[[Key, list[Item]], Sequence[Outcome | Exception]]) -> None:
        self._work, self._threads = work, ThreadPoolExecutor(_THREADS)
        self._waiting: dict[Key, list[tuple[Item, asyncio.Future[Outcome]]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def submit(self, key: Key, item: Item) -> asyncio.Future[Outcome]:
        future: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        if key not in self._waiting:
            self._waiting[key] = []
            self._tasks.add(task := asyncio.create_task(self._serve(key)))
            task.add_done_callback(self._tasks.discard)
        self._waiting[key].append((item, future))
        return future

    async def _serve(self, key: Key) -> None:
        waiting = self._waiting[key]
        while await _gathered(waiting):
            group, waiting[:] = waiting[:_GROUP_ITEMS], waiting[_GROUP_ITEMS:]
            items = [item for item, _ in group]
            try:
                outcomes = await asyncio.get_running_loop().run_in_executor(self._threads, self._work, key, items)
            except Exception as error:
                outcomes = [error] * len(group)
            for (_, future), outcome in zip(group, outcomes, strict=True):
                if future.cancelled():
                    continue
                if isinstance(outcome, Exception):
                    future.set_exception(outcome)
                else:
                    future.set_result(outcome)
        del self._waiting[key]

    def close(self) -> None:
        self._threads.shutdown()


async def _gathered(waiting: Sequence[object]) -> int:
    """Let the loop turn for as long as that brings in more: a group's fixed cost is that of dozens of requests."""
    seen, idle = len(waiting), 0
    while idle < _IDLE_TURNS and seen < _GROUP_ITEMS:
        await asyncio.sleep(0)
        seen, idle = len(waiting), 0 if len(waiting) > seen else idle + 1
    return seen
