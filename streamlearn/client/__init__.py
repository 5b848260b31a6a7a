"""The service's methods over HTTP, and `open`, which chooses between that and the database itself."""

import os

from streamlearn import forks
from streamlearn.errors import AccessError
from streamlearn.service.database import Database, PathLike
from streamlearn.service.state.context import Context
from streamlearn.service.state.learner import Reporter
from streamlearn.store.connection import Store


def open(
    location: PathLike | None = None, *, create: bool = True, progress: Reporter | None = None, token: str | None = None
) -> Database:
    """Open a database by its path or URL, or a daemon by its URL; by default $STREAMLEARN_DB, else ./streamlearn.db.

    `progress` is called during long work with a description and the share done, if that is known. `token` is the
    daemon's; by default $STREAMLEARN_TOKEN.

    >>> import streamlearn, tempfile
    >>> with tempfile.TemporaryDirectory() as folder, streamlearn.open(f"{folder}/shop.db") as db:
    ...     _ = db.create("clicks", "beta", "clicked")
    ...     _ = db.feed("clicks", [{"clicked": 1}, {"clicked": 0}, {"clicked": 1}])
    ...     [db.posterior("clicks", at=position).posteriors[0].mean for position in (0, 2, 3)]
    [0.5, 0.5, 0.6]
    """
    place = os.getenv("STREAMLEARN_DB") or "streamlearn.db" if location is None else os.fspath(location)
    if place.lower().startswith(("http://", "https://")):
        from streamlearn.client.connection import DaemonConnection
        from streamlearn.client.remote import RemoteDatabase

        token = os.getenv("STREAMLEARN_TOKEN") if token is None else token
        return RemoteDatabase(DaemonConnection(place, token), progress)
    if token is not None:
        raise AccessError("A token goes with a daemon's URL, such as http://localhost:8000.")
    forks.check()
    return Database(Context(Store(place, create, progress), progress))
