"""Tasks on a Dask cluster. Dask places them, and runs again those of a worker that dies."""

import asyncio
import logging
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Client, Future, KilledWorker, LocalCluster, Security, rpc

from streamlearn.cluster.build import build
from streamlearn.cluster.runner import LOCAL, Call, Outcome, Runner
from streamlearn.errors import ClusterError, StreamlearnError
from streamlearn.sources.locations import Location
from streamlearn.sources.urls import public

_CONNECT_SECONDS = 5
_LOOK_SECONDS = 1
_IDLE_SECONDS = 120  # A cluster that scales up on demand may have no worker for a while.
_TASKS_A_THREAD = 3  # Under way or waiting for their turn to be added up. It bounds the memory, here and there.

# Each worker gets one core. glibc would hand each block's memory back, and fault it in again for the next.
_WORKER_ENVIRONMENT = {
    **dict.fromkeys(["POLARS_MAX_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], 1),
    "MALLOC_MMAP_THRESHOLD_": 2**25,
    "MALLOC_TRIM_THRESHOLD_": 2**28,
}


@contextmanager
def connected(address: str, workers: int | None) -> Iterator[Runner]:
    name = "the local cluster" if address == LOCAL else f"the Dask scheduler at {public(address)}"
    with ExitStack() as stack:
        for logger in map(logging.getLogger, ["distributed", "distributed.client"]):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)  # They narrate each step, and each failure that is raised here anyway.
        target = stack.enter_context(local_cluster(workers or CPU_COUNT)) if address == LOCAL else address
        try:
            if address != LOCAL:
                with ThreadPoolExecutor(1) as aside:  # The caller's thread may have an event loop running.
                    aside.submit(asyncio.run, asyncio.wait_for(_greet(address), _CONNECT_SECONDS)).result()
            client = Client(target, set_as_default=False)
        except Exception:  # Whatever else listens there can answer anything.
            raise ClusterError(
                f"Cannot reach {name}; give the address that 'dask scheduler' prints, as in tcp://HOST:8786, "
                "or --dask local."
            ) from None
        stack.callback(client.close)
        runner = _Cluster(client, name)
        with runner.connection():
            runner.check_builds()
        yield runner


async def _greet(address: str) -> None:
    """A client would wait for good on a port that is open but silent."""
    async with rpc(address, connection_args=Security().get_connection_args("client")) as peer:
        if (await peer.identity())["type"] != "Scheduler":
            raise ConnectionError(address)


@contextmanager
def local_cluster(workers: int) -> Iterator[LocalCluster]:
    """Every port is on loopback. Dask starts workers through this process's environment, which is put back after."""
    with ExitStack() as stack:
        stack.callback(_restore, dict(os.environ))
        settings = {f"distributed.nanny.pre-spawn-environ.{name}": value for name, value in _WORKER_ENVIRONMENT.items()}
        stack.enter_context(dask.config.set(settings | {"distributed.worker.profile.enabled": False}))
        try:
            cluster = LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                processes=True,
                memory_limit=0,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # It serves HTTP even without a dashboard.
                silence_logs=logging.CRITICAL,
            )
        except (OSError, RuntimeError) as error:
            raise ClusterError(
                f"Cannot start a local cluster ({str(error).rstrip('.')}); "
                "a script must do so under 'if __name__ == \"__main__\":'."
            ) from None
        yield stack.enter_context(cluster)


def _restore(environment: dict[str, str]) -> None:
    for name in os.environ.keys() - environment.keys():
        del os.environ[name]
    os.environ.update(environment)


class _Cluster(Runner):
    def __init__(self, client: Client, name: str) -> None:
        self._client, self._name = client, name

    @contextmanager
    def connection(self) -> Iterator[None]:
        try:
            yield
        except (OSError, CancelledError):
            raise self._lost() from None

    def _lost(self) -> ClusterError:
        return ClusterError(f"The connection to {self._name} was lost, so nothing was stored.")

    def check_builds(self) -> None:
        """The scheduler unpacks each task, so it needs streamlearn too."""
        try:
            self._client.run_on_scheduler(build)
        except ImportError:
            raise _refused(self._name.replace("the", "The", 1), None, build()) from None
        for worker, found in self._client.run(build, on_error="return").items():
            if found != build():
                raise _refused(f"The Dask worker at {worker}", found, build())

    def map(self, task: Callable[..., Outcome], calls: Iterable[Call]) -> Iterator[Outcome]:
        waiting: deque[tuple[Location, Future[Any]]] = deque()
        room = self._room()
        for call in calls:
            if self._client.status != "running":
                raise self._lost()
            # Earlier tasks go first, since their outcomes are needed first.
            future = self._client.submit(_attempt, build(), _Sealed(task, call), pure=False, fifo_timeout="0ms")
            waiting.append((call[0], future))
            while len(waiting) >= room:
                yield self._outcome(*waiting.popleft())
                room = self._room()
        while waiting:
            yield self._outcome(*waiting.popleft())

    def _threads(self) -> int:
        if self._client.status != "running":
            raise self._lost()
        with self.connection():
            return sum(self._client.nthreads().values())

    def _room(self) -> int:
        return _TASKS_A_THREAD * max(self._threads(), 1)

    def _outcome(self, location: Location, future: "Future[Any]") -> Any:
        staffed = time.monotonic()
        with self.connection():
            while True:
                try:
                    outcome = future.result(_LOOK_SECONDS)
                    break
                except TimeoutError:
                    staffed = time.monotonic() if self._threads() else staffed
                except KilledWorker:
                    raise ClusterError(
                        f"Each worker that read a part of {location.name} died, so nothing was stored; "
                        "give the workers more memory."
                    ) from None
                except (ImportError, AttributeError):  # It joined late, and cannot unpack the task.
                    raise _refused("A Dask worker", None, build()) from None
                if time.monotonic() - staffed > _IDLE_SECONDS:
                    raise ClusterError(f"No worker has joined {self._name} in {_IDLE_SECONDS} s; start some.")
        if isinstance(outcome, Exception):
            raise outcome
        return outcome


class _Sealed:
    """Dask neither looks inside it nor shows it in its logs and its dashboard."""

    def __init__(self, task: Callable[..., Any], call: Call) -> None:
        self.task, self.call = task, call


def _attempt(expected: str, sealed: _Sealed) -> Any:
    """An error is an outcome, as Dask would log one that was raised. Each task checks, as workers come and go."""
    if build() != expected:
        return _refused("A Dask worker", build(), expected)
    try:
        return next(Runner().map(sealed.task, [sealed.call]))
    except StreamlearnError as error:
        return type(error)(str(error))


def _refused(who: str, found: object, expected: str) -> ClusterError:
    has = found if isinstance(found, str) else "no streamlearn, or another version"
    return ClusterError(f"{who} has {has}, and this process has {expected}; install and set the same everywhere.")
