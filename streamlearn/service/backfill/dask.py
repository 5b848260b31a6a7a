"""Runs tasks on a Dask cluster. Dask places them, and runs again those of a worker that dies."""

import asyncio
import logging
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar

import dask
import xxhash
from dask.system import CPU_COUNT
from distributed import Client, Future, KilledWorker, LocalCluster, Security, rpc

from streamlearn.errors import ClusterError, StreamlearnError, needing
from streamlearn.limits import Settings, settings
from streamlearn.service.backfill.tasks import Arguments, TaskRunner
from streamlearn.sources.locations import Location, public

T = TypeVar("T")

_TASK_FOLDERS = ("sources", "model", "families", "numerics", "service/backfill")
_CONNECT_SECONDS = 5
_POLL_SECONDS = 1
_IDLE_SECONDS = 120  # A cluster that scales up on demand may have no worker for a while.
_TASKS_PER_THREAD = 3  # This bounds the tasks that are running or waiting to be added up, and so the memory.

# Each worker gets one core. glibc would hand each block's memory back, and fault it in again for the next.
_WORKER_ENVIRONMENT = {
    **dict.fromkeys(["POLARS_MAX_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], 1),
    "MALLOC_MMAP_THRESHOLD_": 2**25,
    "MALLOC_TRIM_THRESHOLD_": 2**28,
}


@contextmanager
def connect(address: str | None, workers: int | None) -> Iterator[TaskRunner]:
    """Connect to the scheduler at an address. Without an address, start a local cluster of so many workers."""
    name = "the local cluster" if address is None else f"the Dask scheduler at {public(address)}"
    with ExitStack() as stack:
        for logger in map(logging.getLogger, ["distributed", "distributed.client"]):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)  # They narrate each step, and each failure that is raised here anyway.
        target = stack.enter_context(local_cluster(workers or CPU_COUNT)) if address is None else address
        try:
            if address is not None:
                with ThreadPoolExecutor(1) as aside:  # The caller's thread may have an event loop running.
                    aside.submit(asyncio.run, asyncio.wait_for(_check_scheduler(address), _CONNECT_SECONDS)).result()
            client = Client(target, set_as_default=False)
        except Exception:  # Whatever else listens there can answer anything.
            raise ClusterError(
                f"Cannot reach {name}; give the address that 'dask scheduler' prints, as in tcp://HOST:8786, "
                "or --dask local."
            ) from None
        stack.callback(client.close)
        runner = _DaskRunner(client, name)
        with runner.connection_errors():
            runner.check_builds()
        yield runner


async def _check_scheduler(address: str) -> None:
    """Raise unless a scheduler answers, since a client would wait for good on a port that is open but silent."""
    async with rpc(address, connection_args=Security().get_connection_args("client")) as peer:
        if (await peer.identity())["type"] != "Scheduler":
            raise ConnectionError(address)


@contextmanager
def local_cluster(workers: int) -> Iterator[LocalCluster]:
    """Start a cluster whose ports are all on loopback. Dask runs whatever a peer sends, so peers need its certificate.

    Dask starts workers through this process's environment, which is put back afterwards.
    """
    with ExitStack() as stack:
        stack.callback(_restore_environment, dict(os.environ))
        config = {f"distributed.nanny.pre-spawn-environ.{name}": value for name, value in _WORKER_ENVIRONMENT.items()}
        stack.enter_context(dask.config.set(config | {"distributed.worker.profile.enabled": False}))
        with needing("dask", "--dask local"):
            import cryptography  # noqa: F401
        security = Security.temporary()
        try:
            cluster = LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                processes=True,
                memory_limit=0,
                host="127.0.0.1",
                security=security,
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


def _restore_environment(environment: dict[str, str]) -> None:
    for name in os.environ.keys() - environment.keys():
        del os.environ[name]
    os.environ.update(environment)


class _DaskRunner(TaskRunner):
    """A runner of tasks on the workers of a Dask cluster."""

    def __init__(self, client: Client, name: str) -> None:
        self._client, self._name = client, name

    @contextmanager
    def connection_errors(self) -> Iterator[None]:
        """Turn the loss of the connection into an error for the user."""
        try:
            yield
        except (OSError, CancelledError):
            raise self._lost() from None

    def _lost(self) -> ClusterError:
        return ClusterError(f"The connection to {self._name} was lost, so nothing was stored.")

    def check_builds(self) -> None:
        """Refuse workers with another build, and a scheduler without streamlearn, which it needs to unpack tasks."""
        try:
            self._client.run_on_scheduler(build_id)
        except ImportError:
            raise _build_mismatch(self._name.replace("the", "The", 1), None, build_id()) from None
        for worker, found in self._client.run(build_id, on_error="return").items():
            if found != build_id():
                raise _build_mismatch(f"The Dask worker at {worker}", found, build_id())

    def map(self, task: Callable[..., T], calls: Iterable[Arguments]) -> Iterator[T]:
        waiting: deque[tuple[Location, Future[Any]]] = deque()
        max_waiting = self._max_waiting()
        for call in calls:
            if self._client.status != "running":
                raise self._lost()
            # Earlier tasks go first, since their results are needed first.
            opaque = _OpaqueTask(task, call)
            future = self._client.submit(_run_on_worker, build_id(), opaque, pure=False, fifo_timeout="0ms")
            waiting.append((call[0], future))
            while len(waiting) >= max_waiting:
                yield self._result(*waiting.popleft())
                max_waiting = self._max_waiting()
        while waiting:
            yield self._result(*waiting.popleft())

    def _threads(self) -> int:
        if self._client.status != "running":
            raise self._lost()
        with self.connection_errors():
            return sum(self._client.nthreads().values())

    def _max_waiting(self) -> int:
        return _TASKS_PER_THREAD * max(self._threads(), 1)

    def _result(self, location: Location, future: "Future[Any]") -> Any:
        """Wait for a task's result for as long as the cluster has workers, and raise the task's error if it failed."""
        workers_seen = time.monotonic()
        with self.connection_errors():
            while True:
                try:
                    result = future.result(_POLL_SECONDS)
                    break
                except TimeoutError:
                    if self._threads():
                        workers_seen = time.monotonic()
                except KilledWorker:
                    raise ClusterError(
                        f"Each worker that read a part of {location.name} died, so nothing was stored; "
                        "give the workers more memory."
                    ) from None
                except (ImportError, AttributeError):  # It joined late, and cannot unpack the task.
                    raise _build_mismatch("A Dask worker", None, build_id()) from None
                if time.monotonic() - workers_seen > _IDLE_SECONDS:
                    raise ClusterError(f"No worker has joined {self._name} in {_IDLE_SECONDS} s; start some.")
        if isinstance(result, Exception):
            raise result
        return result


class _OpaqueTask:
    """A task with its arguments. Dask neither looks inside this nor shows it in its logs and its dashboard."""

    def __init__(self, task: Callable[..., Any], call: Arguments) -> None:
        self.task, self.call = task, call


def _run_on_worker(expected: str, opaque: _OpaqueTask) -> Any:
    """Run a task on a worker, and return its error in place of raising it, since Dask would log that.

    Each task checks the build, because workers come and go.
    """
    if build_id() != expected:
        return _build_mismatch("A Dask worker", build_id(), expected)
    try:
        return TaskRunner().run(opaque.task, *opaque.call)
    except StreamlearnError as error:
        return type(error)(str(error))


def _build_mismatch(who: str, found: object, expected: str) -> ClusterError:
    has = found if isinstance(found, str) else "no streamlearn, or another version"
    return ClusterError(f"{who} has {has}, and this process has {expected}; install and set the same everywhere.")


def build_id() -> str:
    """Describe what two processes must have in common to give the same bits: their code, and the limit on a record."""
    limit = settings().max_record_bytes
    if limit == Settings().max_record_bytes:
        return _code_version()
    return f"{_code_version()} with STREAMLEARN_MAX_RECORD_BYTES={limit}"


@cache
def _code_version() -> str:
    """Return the version, with a hash of the code that tasks run, since checkouts share a version."""
    package = Path(__file__).parents[2]
    paths = [path for folder in _TASK_FOLDERS for path in sorted((package / folder).rglob("*.py"))]
    version = next((found.version for found in metadata.distributions(name="streamlearn")), "from a checkout")
    return f"streamlearn {version} ({xxhash.xxh32_hexdigest(b''.join(map(Path.read_bytes, paths)))})"
