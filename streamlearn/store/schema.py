"""Whose database this is, which version, and the way to the newest."""

from collections.abc import Callable
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING

from sqlalchemy import Connection, column, inspect, select, table

from streamlearn.errors import NotFoundError, StoreError
from streamlearn.store.tables import REVISION, VERSION_TABLE

if TYPE_CHECKING:
    from alembic.config import Config

_ALEMBIC = Lock()  # It keeps the connection in a global, so two threads would change each other's databases.


def is_current(connection: Connection, name: str, create: bool) -> bool:
    """Return False if the database is empty or older. A foreign or newer one is refused, and left untouched."""
    tables = inspect(connection).get_table_names()
    if VERSION_TABLE not in tables:
        if tables:
            raise StoreError(f"{name} is another program's database; give streamlearn one of its own with --db.")
        if not create:
            raise NotFoundError(f"The database {name} is empty; define a model with 'streamlearn create'.")
        return False
    revision = str(connection.scalar(select(column("version_num")).select_from(table(VERSION_TABLE))))
    if revision > REVISION:
        raise StoreError(
            f"The database {name} was written by a newer streamlearn (format {revision}); upgrade to open it."
        )
    return revision == REVISION


def upgrade(connection: Connection, report: Callable[[float], None]) -> None:
    """Run the missing migrations inside the caller's transaction, and report the share that is done."""
    from alembic import command  # A quarter of a second, which most runs are spared

    config = alembic_config()
    config.attributes.update(connection=connection, report=report)
    with _ALEMBIC:
        command.upgrade(config, "head")


def alembic_config() -> "Config":
    from alembic.config import Config

    package = Path(__file__).parents[1]
    installed = package / "migrations"  # In a checkout, the folder stands beside the package.
    config = Config()
    config.set_main_option(
        "script_location", str(installed if installed.is_dir() else package.parent / "migrations").replace("%", "%%")
    )
    return config
