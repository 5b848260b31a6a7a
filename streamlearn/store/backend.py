"""What the store needs of a database."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext

from sqlalchemy import Connection

from streamlearn.errors import DamagedError, StoreError


class Interrupted(StoreError):
    """The connection was lost, and the transaction surely changed nothing: it can be run again."""


class Locked(StoreError):
    """Another process held a lock for longer than the caller would wait."""


class Unwritable(StoreError):
    """The database's disk is full or failing, or its server takes no writes."""


class Backend(ABC):
    name: str  # For messages, so without a password

    @abstractmethod
    def prepare(self, create: bool) -> None:
        """Check that there is a database, or with `create`, make an empty one."""

    @abstractmethod
    def read(self, timeout: float) -> AbstractContextManager[Connection]:
        """A transaction that sees one moment."""

    @abstractmethod
    def write(self, timeout: float, exclusive: bool) -> AbstractContextManager[Connection]:
        """A transaction that is durable once it has ended. Exclusive ones run one at a time, across all processes."""

    def check_files(self) -> None:  # noqa: B027
        """Raise a StoreError if the database's files have been removed or replaced."""

    def check_room(self) -> None:  # noqa: B027
        """Raise a StoreError if the database's disk can be seen to be full."""

    def migrating(self) -> AbstractContextManager[None]:
        """Around the transaction that changes the tables."""
        return nullcontext()

    @abstractmethod
    def explain(self, error: BaseException) -> StoreError:
        """The driver's error in the user's words."""

    @abstractmethod
    def close(self) -> None: ...

    def damaged(self) -> DamagedError:
        return DamagedError(f"The database {self.name} is damaged; restore it from a backup or an export.")

    def locked(self, timeout: float) -> Locked:
        return Locked(f"The database {self.name} stayed locked by another process for {timeout:g} s.")
