"""The commands that write a log, check it and copy it."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from streamlearn.cli.options import dask_option, kafka_config_option, reading_options
from streamlearn.cli.session import Session, command, stop_on_signals

if TYPE_CHECKING:
    from streamlearn.tabular import Result


@command
@click.argument("stream")
@click.argument("files", metavar="[FILE|-]...", nargs=-1)
@click.option(
    "--follow",
    is_flag=True,
    help="Keep reading a topic, or files and quoted glob patterns as they grow and rotate.",
)
@click.option("--dry-run", is_flag=True, help="Show how one source would be read, and store nothing.")
@click.option("--again", is_flag=True, help="Feed each file or topic from its start, even if it has been fed.")
@click.option(
    "--skip-to",
    type=click.Choice(["oldest", "end"]),
    help="Pass over the messages that a topic has lost, or over all that it now holds.",
)
@kafka_config_option
@reading_options
def feed(
    session: Session, stream: str, files: tuple[str, ...], dry_run: bool, follow: bool, **options: Any
) -> "Result":
    """Append events from files, Kafka or standard input.

    A file counts once, however often it is fed: one that grew, or whose feed was cut short, goes on where it left off.
    Standard input is read until it ends, or until SIGINT or SIGTERM, and each event is committed as it comes.
    A topic, kafka://BROKERS/TOPIC, is read up to its present end, and each message counts once.

    \b
    Example:
      streamlearn feed cats players.csv.gz
      producer | streamlearn feed curve -
      streamlearn feed cats --follow kafka://localhost:9092/players
    """
    if not files and sys.stdin.isatty():
        raise click.UsageError("Name a file, or '-' to read standard input.")
    if dry_run and (follow or len(files) > 1):
        raise click.UsageError("--dry-run takes one source at a time, and does not go with --follow.")
    sources = files or ("-",)
    with stop_on_signals() as stop:
        if dry_run:
            return session.open().preview(stream, *sources, stop=stop, **options)
        return session.open().feed(stream, *sources, follow=follow, stop=stop, **options)


@command
@click.argument("stream")
@click.argument("files", metavar="[FILE]...", nargs=-1)
@dask_option
@click.option("--workers", type=click.IntRange(1), metavar="N", help="For --dask local.  [default: one for each core]")
@click.option("--again", is_flag=True, help="Count each file from its start, even if it has been counted.")
@reading_options
def backfill(session: Session, stream: str, files: tuple[str, ...], **options: Any) -> "Result":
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
    return session.open().backfill(stream, *files, **options)


@command
@click.argument("stream")
@click.argument("positions", metavar="[POSITION]...", type=int, nargs=-1)
@click.option("--id", multiple=True, help="Name an event by its id. Repeatable.")
def retract(session: Session, stream: str, positions: tuple[int, ...], id: tuple[str, ...]) -> "Result":
    """Void events or backfills from now on, and free their ids or files. Earlier positions answer as they did.

    \b
    Example:
      streamlearn retract cats 17 204
      streamlearn retract orders --id A-1041
    """
    if not positions and not id:
        raise click.UsageError("Name the events to retract, by position or with --id.")
    return session.open().retract(stream, *positions, id=id)


@command
@click.argument("stream", required=False)
@click.argument("moved", metavar="[FILE]...", nargs=-1)
@click.option("--files", is_flag=True, help="Fold backfilled files again too: where they lay, or among those named.")
@dask_option
@click.option("--rebuild", is_flag=True, help="Replace the snapshots with the refolded ones.")
@click.option("--from", "from_file", metavar="FILE", type=Path, help="Rebuild a stream from its Parquet export.")
def replay(
    session: Session,
    stream: str | None,
    moved: tuple[str, ...],
    files: bool,
    dask: str | None,
    rebuild: bool,
    from_file: Path | None,
) -> "Result":
    """Refold a log from the start, and compare with the stored state.

    \b
    Example:
      streamlearn replay cats
      streamlearn replay cats --files 'archive/*.parquet' --dask local
      streamlearn --db copy.db replay --from run.parquet
    """
    if bool(stream) == bool(from_file) or (rebuild and from_file):
        raise click.UsageError("Give STREAM, perhaps with --rebuild, or else --from FILE.")
    lacks_files = not files and (moved or dask)
    if lacks_files or (files and (rebuild or from_file)):
        raise click.UsageError("FILE and --dask go with --files, which does not go with --rebuild or --from.")
    if from_file:
        from streamlearn.service.history.manifest import read_manifest

        read_manifest(from_file)
    return session.open(create=bool(from_file)).replay(
        stream, rebuild=rebuild, from_file=from_file, files=moved or files, dask=dask
    )


@command
@click.argument("stream")
@click.argument("file")
def export(session: Session, stream: str, file: str) -> "Result":
    """Write a stream's events as .jsonl, .csv or .parquet.

    Parquet also carries the models and their digests, for replay --from.

    \b
    Example:
      streamlearn export cats run.parquet
    """
    return session.open().export(stream, file)


@command
@click.argument("file")
def backup(session: Session, file: str) -> "Result":
    """Copy the database, while others may go on using it.

    \b
    Example:
      streamlearn backup monday.db
    """
    return session.open().backup(file)
