"""The `streamlearn` program: its list of commands, and the settings of its process."""

import ctypes
import gc
import os
import signal
import sys
from contextlib import suppress

import click

from streamlearn.cli import completion
from streamlearn.cli.commands import decisions, definitions, logs, queries, retention, serve
from streamlearn.cli.session import Session

_COMMANDS = [
    definitions.create,
    definitions.apply,
    definitions.rename,
    definitions.drop,
    logs.feed,
    logs.backfill,
    logs.retract,
    logs.replay,
    logs.export,
    logs.backup,
    retention.erase,
    retention.expire,
    retention.compact,
    queries.posterior,
    queries.predict,
    queries.plot,
    queries.publish,
    queries.status,
    queries.rejects,
    queries.skipped,
    decisions.compare,
    decisions.report,
    decisions.choose,
    decisions.evaluate,
    decisions.changes,
    decisions.select,
    serve.serve,
]
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # These are glibc's parameters for mallopt.


@click.group(commands=_COMMANDS, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.option(
    "--db", metavar="PATH|URL", help="The database, or a daemon.  [default: $STREAMLEARN_DB, else ./streamlearn.db]"
)
@click.version_option(package_name="streamlearn")
@click.pass_context
def cli(context: click.Context, db: str | None) -> None:
    """Streaming Bayesian models that are exact, durable and reproducible.

    \b
    Example:
      streamlearn create cats beta retained --by version
      streamlearn feed cats players.csv
      streamlearn posterior cats

    Exit status: 0 done; 1 failed; 2 wrong usage; 3 done, but some records were rejected or held a value that a model
    cannot use.
    """
    context.obj = Session(db)


completion.attach(cli)


def run() -> None:
    """Run the program, and end without tearing the imports down, which would take a tenth of a second."""
    _end_on_sigterm()
    _tune_process()
    try:
        cli(prog_name="streamlearn")
    except SystemExit as done:
        sys.stderr.flush()
        os._exit(done.code if isinstance(done.code, int) else 1)


def _end_on_sigterm() -> None:
    """Handle SIGTERM in the first process of a container, where Linux drops each signal that has no handler."""
    if os.getpid() == 1:
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))


def _tune_process() -> None:
    """Change the settings of the whole process, which a library must leave to its host."""
    gc.set_threshold(200_000)  # Imports make few cycles, and much to sift for them.
    sys.setswitchinterval(0.0002)  # The stages of a feed need the GIL only for moments, and should not queue for it.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # Its idle threads would spin for a tenth of a second.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # A pool of its own would keep 100 MB more.
    with suppress(AttributeError):  # glibc would hand each block's memory back, and fault it in again for the next.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2**25)
        mallopt(_M_TRIM_THRESHOLD, 2**28)
        mallopt(_M_ARENA_MAX, 1)
