"""Where tasks run."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

from streamlearn.errors import ClusterError, needing
from streamlearn.sources.locations import Location

Outcome = TypeVar("Outcome")
Call = tuple[Location, *tuple[Any, ...]]  # A task's arguments. The first is the file that it reads.

LOCAL = "local"


class Runner:
    """Runs tasks in this process, one after another."""

    def map(self, task: Callable[..., Outcome], calls: Iterable[Call]) -> Iterator[Outcome]:
        """The outcomes in the order of the calls. An error names its file."""
        for location, *arguments in calls:
            with location.errors():
                outcome = task(location, *arguments)
            yield outcome


def running(dask: str | None, workers: int | None) -> AbstractContextManager[Runner]:
    """In this process; on a cluster of so many new processes, if `dask` is "local"; or at a scheduler's address."""
    if workers is not None and (dask != LOCAL or workers < 1):
        raise ClusterError("--workers takes a number from 1 up, and goes with --dask local.")
    if dask is None:
        return nullcontext(Runner())
    with needing("dask", "--dask"):
        from streamlearn.cluster.dask import connected
    return connected(dask, workers)
