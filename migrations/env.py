"""Alembic's entry point. streamlearn migrates a database itself when it opens it.

To draft a revision against a database at the current head: `alembic -x db=PATH revision --autogenerate`.
"""

from alembic import context

from streamlearn.store.connection import Store
from streamlearn.store.tables import VERSION_TABLE, metadata


def migrate(connection: object) -> None:
    context.configure(connection, target_metadata=metadata, version_table=VERSION_TABLE, render_as_batch=True)  # type: ignore[arg-type]
    context.run_migrations()


if "connection" in context.config.attributes:
    migrate(context.config.attributes["connection"])
else:
    with Store(context.get_x_argument(as_dictionary=True)["db"], create=False).write() as opened:
        migrate(opened)
