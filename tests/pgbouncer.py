"""A throw-away PgBouncer in transaction mode, in front of a throw-away PostgreSQL server."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg

from tests.postgres import free_port
from tests.program import wait_until

PROGRAM = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
SETTINGS = """
[databases]
postgres = host=127.0.0.1 port={server} user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = {sessions}
server_round_robin = 1
"""


@contextmanager
def pooled(server, sessions):
    """Yield the URL of a pooler whose clients all share so many sessions."""
    port = free_port()
    url = f"postgresql://postgres@127.0.0.1:{port}/postgres"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        Path(folder, "pgbouncer.ini").write_text(SETTINGS.format(server=server.port, port=port, sessions=sessions))
        user = "postgres" if os.geteuid() == 0 else None  # PgBouncer refuses to run as root.
        with subprocess.Popen([PROGRAM, "--quiet", "pgbouncer.ini"], cwd=folder, user=user) as process:
            try:
                wait_until(lambda: _answers(url))
                yield url
            finally:
                process.kill()


def _answers(url):
    with suppress(psycopg.OperationalError), psycopg.connect(url):
        return True
    return False
