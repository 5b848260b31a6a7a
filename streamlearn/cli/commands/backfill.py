"""The command for history too large to log."""

from typing import TYPE_CHECKING, Any

import click

from streamlearn.cli.door import Door
from streamlearn.cli.options import command, reading_options

if TYPE_CHECKING:
    from streamlearn.service.results import Result

dask_option = click.option(
    "--dask", metavar="local|ADDRESS", help="Run the parts on new processes here, or on this scheduler's workers."
)


@command
@click.argument("stream")
@click.argument("files", metavar="[FILE]...", nargs=-1)
@dask_option
@click.option("--workers", type=click.IntRange(1), metavar="N", help="For --dask local.  [default: one for each core]")
@click.option("--again", is_flag=True, help="Count each file from its start, even if it has been counted.")
@reading_options
def backfill(door: Door, stream: str, files: tuple[str, ...], **options: Any) -> "Result":
    """Fold files too large to log, and log their statistics.

    FILE is a path, a folder, a quoted glob pattern or an fsspec URL. Each counts once, whether it is fed or
    backfilled. Running it again, with or without the files, brings models that were created since up to date.

    \b
    Example:
      streamlearn backfill cats 'history/*.parquet' --dask local
      streamlearn backfill cats s3://game/2026/ --dask tcp://scheduler:8786
    """
    if options["workers"] and options["dask"] != "local":
        raise click.UsageError("--workers goes with --dask local.")
    return door.open().backfill(stream, *files, **options)
