"""What the store needs of a database."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from sqlalchemy import Connection

from streamlearn.errors import DamagedError, StoreError
from streamlearn.store.prepared import Parameters, Prepared


class Interrupted(StoreError):
    """The connection was lost. A transaction from `read` or `write` surely changed nothing, and can be run again."""


class Locked(StoreError):
    """Another process held a lock for longer than the caller would wait."""


class Unwritable(StoreError):
    """The database's disk is full or failing, or its server takes no writes."""


class Backend(ABC):
    name: str  # For messages, so without a password
    errors: tuple[type[Exception], ...]  # The driver raises these.

    @abstractmethod
    def prepare(self, create: bool) -> None:
        """Check that there is a database, or with `create`, make an empty one."""

    @abstractmethod
    def read(self, timeout: float) -> AbstractContextManager[Connection]:
        """Open a transaction that sees one moment."""

    @abstractmethod
    def write(self, timeout: float, exclusive: bool) -> AbstractContextManager[Connection]:
        """Open a transaction that is durable once it has ended.

        Exclusive ones run one at a time, across all processes.
        """

    @abstractmethod
    def fetch(self, query: Prepared, parameters: Parameters) -> Any:
        """Return the first row of a query that runs by itself, or None."""

    @abstractmethod
    def commit(self, statements: Sequence[Prepared], parameters: Parameters, timeout: float) -> bool:
        """Run statements as one durable transaction, or return False if one would break a constraint.

        The first takes its locks before the others run. After `Interrupted`, the transaction may have been committed.
        """

    def check_files(self) -> None:  # noqa: B027
        """Raise a StoreError if the database's files have been removed or replaced."""

    def check_room(self) -> None:  # noqa: B027
        """Raise a StoreError if the database's disk can be seen to be full."""

    @abstractmethod
    def scrub(self) -> Iterator[None]:
        """Remove what deleted rows have left in the files. Other writers take their turns wherever this yields."""

    def shrink(self) -> Iterator[None]:
        """Give free space back to the disk, if there is much. Other writers take their turns wherever this yields."""
        yield from ()

    def migrating(self, report: Callable[[float | None], None]) -> AbstractContextManager[None]:
        """Return what must surround the transaction that changes the tables."""
        return nullcontext()

    @abstractmethod
    def explain(self, error: BaseException) -> StoreError:
        """Return the driver's error in the user's words."""

    @abstractmethod
    def close(self) -> None: ...

    def damaged(self) -> DamagedError:
        return DamagedError(f"The database {self.name} is damaged; restore it from a backup or an export.")

    def locked(self, timeout: float) -> Locked:
        return Locked(f"The database {self.name} stayed locked by another process for {timeout:g} s.")

    def outcome_unknown(self) -> StoreError:
        return StoreError(
            f"The database {self.name} was lost during a commit, which may or may not have happened; "
            "a file, or events with ids, can safely be sent again."
        )
