"""Statements that every event or query runs. SQLAlchemy compiles each once, and the driver runs it directly.

Running a statement through SQLAlchemy, or taking a connection from its pool, costs more than SQLite's own work.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy import ClauseElement, Connection, Dialect, Engine, PoolProxiedConnection

Parameters = Mapping[str, Any]


class Prepared:
    """A statement whose every value is a named parameter of a type that the drivers take as it is."""

    def __init__(self, statement: ClauseElement, **variants: ClauseElement) -> None:
        """A variant takes the statement's place in the dialect that it is named after."""
        self._statement, self._variants = statement, variants
        self._texts: dict[str, str] = {}

    def text(self, dialect: Dialect) -> str:
        text = self._texts.get(dialect.name)
        if text is None:
            statement = self._variants.get(dialect.name, self._statement)
            text = self._texts[dialect.name] = str(statement.compile(dialect=dialect))
        return text

    def run(self, connection: Connection, parameters: Parameters) -> Any:
        """Run the statement in the connection's transaction, and return the driver's cursor."""
        driver: Any = connection.connection.dbapi_connection
        return driver.execute(self.text(connection.dialect), parameters)

    def run_each(self, connection: Connection, rows: Sequence[Parameters]) -> None:
        driver: Any = connection.connection.dbapi_connection
        driver.cursor().executemany(self.text(connection.dialect), rows)


class IdleConnections:
    """This keeps some of an engine's connections, which stay out of its pool between statements.

    Threads may share them.
    """

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._idle: list[PoolProxiedConnection] = []

    def take(self) -> PoolProxiedConnection:
        try:
            return self._idle.pop()
        except IndexError:
            return self.engine.raw_connection()

    def give_back(self, connection: PoolProxiedConnection) -> None:
        self._idle.append(connection)

    def close(self) -> None:
        """Close every connection of the engine that is not in use."""
        with suppress(IndexError):
            while True:
                self._idle.pop().invalidate()
        self.engine.pool.dispose()
