"""The program."""

import os
import sys

import click

from streamlearn.cli import completion
from streamlearn.cli.commands import backfill, decisions, definitions, logs, plots, queries
from streamlearn.cli.door import Command, Door
from streamlearn.cli.process import end_on_sigterm, tune

_COMMANDS = [
    found
    for module in (definitions, logs, backfill, queries, decisions, plots)
    for found in vars(module).values()
    if isinstance(found, Command)
]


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
    context.obj = Door(db)


completion.attach(cli)


def run() -> None:
    """Ends without tearing the imports down, which would take a tenth of a second."""
    end_on_sigterm()
    tune()
    try:
        cli(prog_name="streamlearn")
    except SystemExit as done:
        sys.stderr.flush()
        os._exit(done.code if isinstance(done.code, int) else 1)
