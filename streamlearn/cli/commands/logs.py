"""Commands that write a log, check it and copy it."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from streamlearn.cli.commands.backfill import dask_option
from streamlearn.cli.door import Door, stop_on_signals
from streamlearn.cli.options import command, reading_options, seconds

if TYPE_CHECKING:
    from streamlearn.service.results import Result

kafka_config = click.option(
    "--kafka-config",
    type=Path,
    metavar="FILE",
    help="librdkafka properties, as for TLS and SASL.  [default: $STREAMLEARN_KAFKA_CONFIG]",
)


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
@kafka_config
@reading_options
def feed(door: Door, stream: str, files: tuple[str, ...], dry_run: bool, follow: bool, **options: Any) -> "Result":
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
    with stop_on_signals() as stop:
        if dry_run:
            return door.open().preview(stream, *(files or ["-"]), stop=stop, **options)
        return door.open().feed(stream, *(files or ["-"]), follow=follow, stop=stop, **options)


@command
@click.option("--host", default="127.0.0.1", show_default=True, help="Any but a loopback address needs a token.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 takes a free one.")
@click.option(
    "--follow", metavar="STREAM=PATH", multiple=True, help="Feed a growing file, glob or kafka:// topic. Repeatable."
)
@click.option("--token-file", type=Path, metavar="FILE", help="Holds the bearer token.  [default: $STREAMLEARN_TOKEN]")
@click.option(
    "--read-token-file", type=Path, metavar="FILE", help="A read-only one.  [default: $STREAMLEARN_READ_TOKEN]"
)
@click.option("--allow-host", metavar="NAME", multiple=True, help="Answer to this name too, as behind a proxy.")
@kafka_config
@click.option("--publish-every", metavar="30s|5m", callback=seconds, help="Publish every model, and again so often.")
@reading_options
def serve(door: Door, **options: Any) -> None:
    """Run the daemon: HTTP, followed files and upkeep.

    It runs until SIGINT or SIGTERM, and logs JSON lines to standard error. The options for reading
    apply to followed files and topics.

    \b
    Example:
      streamlearn serve --port 8000 --follow 'cats=/var/log/game/*.jsonl'
    """
    from streamlearn.cli.serve import run_daemon

    run_daemon(door, **options)


@command
@click.argument("stream")
@click.argument("positions", metavar="[POSITION]...", type=int, nargs=-1)
@click.option("--id", multiple=True, help="Name an event by its id. Repeatable.")
def retract(door: Door, stream: str, positions: tuple[int, ...], id: tuple[str, ...]) -> "Result":
    """Void events from now on, and free their ids. Earlier positions answer as they did.

    \b
    Example:
      streamlearn retract cats 17 204
      streamlearn retract orders --id A-1041
    """
    if not positions and not id:
        raise click.UsageError("Name the events to retract, by position or with --id.")
    return door.open().retract(stream, *positions, id=id)


@command
@click.argument("stream", required=False)
@click.argument("moved", metavar="[FILE]...", nargs=-1)
@click.option("--files", is_flag=True, help="Fold backfilled files again too: where they lay, or among those named.")
@dask_option
@click.option("--rebuild", is_flag=True, help="Replace the snapshots with the refolded ones.")
@click.option("--from", "from_file", metavar="FILE", type=Path, help="Rebuild a stream from its Parquet export.")
def replay(
    door: Door,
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
    if (moved or dask) if not files else (rebuild or from_file):
        raise click.UsageError("FILE and --dask go with --files, which does not go with --rebuild or --from.")
    if from_file:
        from streamlearn.service.history.manifest import read_manifest

        read_manifest(from_file)
    return door.open(create=bool(from_file)).replay(
        stream, rebuild=rebuild, from_file=from_file, files=moved or files, dask=dask
    )


@command
@click.argument("stream")
@click.argument("file")
def export(door: Door, stream: str, file: str) -> "Result":
    """Write a stream's events as .jsonl, .csv or .parquet.

    Parquet also carries the models and their digests, for replay --from.

    \b
    Example:
      streamlearn export cats run.parquet
    """
    return door.open().export(stream, file)


@command
@click.argument("file")
def backup(door: Door, file: str) -> "Result":
    """Copy the database, while others may go on using it.

    \b
    Example:
      streamlearn backup monday.db
    """
    return door.open().backup(file)
