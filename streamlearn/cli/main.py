"""The commands. Each imports the service only when it runs, so that --help is quick."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from streamlearn.cli.door import Command, Door, stop_on_signals
from streamlearn.cli.process import tune

if TYPE_CHECKING:
    from streamlearn.service.results import Result

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.option("--db", metavar="PATH|URL", help="The database.  [default: $STREAMLEARN_DB, else ./streamlearn.db]")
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


def command(function: Callable[..., "Result"]) -> click.Command:
    return cli.command(cls=Command)(click.pass_obj(function))


def _all(*decorators: Decorator) -> Decorator:
    def apply(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def _pairs(context: click.Context, parameter: click.Parameter, words: tuple[str, ...]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not equals or name in pairs:
            raise click.BadParameter(f"{name!r} is given twice." if equals else f"{word!r} has no '='.")
        pairs[name] = value
    return pairs


query_options = _all(
    click.argument("name"),
    click.argument("values", metavar="[FIELD=VALUE]...", nargs=-1, callback=_pairs),
    click.option("--at", type=int, metavar="POSITION", help="Answer as of this many events; 0 is the prior."),
    click.option(
        "--since", metavar="TIME", help="Only events from this time on; 30d counts back from the window's end."
    ),
    click.option("--until", metavar="TIME", help="Only events before this time."),
    click.option("--prior", help="Answer under this prior instead of the model's own."),
    click.option("--level", type=float, default=0.95, show_default=True, help="The probability that intervals hold."),
)
reading_options = _all(
    click.option(
        "--format", metavar="FORMAT", help="jsonl, json, csv, tsv, parquet or arrow, if the name does not tell."
    ),
    click.option("--encoding", help="The text's encoding, if it is not UTF-8."),
    click.option("--missing", metavar="TEXT", multiple=True, help="Another spelling of a missing value. Repeatable."),
    click.option("--separator", metavar="CHAR", help="What parts the cells of a row, if the file does not tell."),
    click.option("--decimal", metavar=".|,", help="The decimal mark, if the file does not tell."),
    click.option(
        "--time-format", metavar="FORMAT", help="How times are spelt, as in %d/%m/%Y, if the file does not tell."
    ),
    click.option("--timezone", metavar="ZONE", help="The zone of times that name none.  [default: UTC]"),
)


@command
@click.argument("name")
@click.argument("family")
@click.argument("formula")
@click.option("--by", metavar="FIELD", multiple=True, help="Keep a posterior for each value of FIELD. Repeatable.")
@click.option("--prior", help="The prior, if not the family's default.")
@click.option("--stream", help="The stream to learn from.  [default: NAME]")
@click.option("--weight", metavar="FIELD", help="Count each event as this many copies.")
@click.option("--trials", metavar="FIELD", help="For beta: the outcome counts successes out of this many.")
@click.option(
    "--id", metavar="FIELD", help="Give the stream ids: repeats are dropped, and events without one rejected."
)
def create(door: Door, **definition: Any) -> "Result":
    """Define a model. It learns from all that its stream already holds.

    \b
    FAMILY      FORMULA                          PRIOR (default first)
    beta        clicked                          a=1,b=1; jeffreys
    regression  y ~ x + poly(u, 3) + C(shop)     auto; flat; alpha=A,beta=B;
                (- 1 drops the intercept)        alpha=A,a=A,b=B

    \b
    Example:
      streamlearn create curve regression "t ~ poly(x, 9)" --prior alpha=0.005,beta=11.1
    """
    from streamlearn.service.define import Definition

    Definition.of(**definition)  # A mistake should not leave an empty database behind.
    return door.open(create=True).create(**definition)


@command
@click.argument("file", type=Path)
def apply(door: Door, file: Path) -> "Result":
    """Define all the models of a TOML file, or none.

    \b
    Each has a table, with the arguments and options of create:
      [models.cats]
      family = "beta"
      formula = "retained"
      by = ["version"]

    \b
    Example:
      streamlearn apply models.toml
    """
    from streamlearn.service.define import read_definitions

    read_definitions(file)
    return door.open(create=True).apply(file)


@command
@click.argument("stream")
@click.argument("files", metavar="[FILE|-]...", nargs=-1)
@click.option("--again", is_flag=True, help="Feed each file from its start, even if it has been fed.")
@reading_options
def feed(door: Door, stream: str, files: tuple[str, ...], **options: Any) -> "Result":
    """Append events from files or standard input.

    A file counts once, however often it is fed: one that grew, or whose feed was cut short, goes on where it left off.
    Standard input is read until it ends, or until SIGINT or SIGTERM, and each event is committed as it comes.

    \b
    Example:
      streamlearn feed cats players.csv.gz
      producer | streamlearn feed curve -
    """
    if not files and sys.stdin.isatty():
        raise click.UsageError("Name a file, or '-' to read standard input.")
    with stop_on_signals() as stop:
        return door.open().feed(stream, *(files or ["-"]), stop=stop, **options)


@command
@query_options
@click.option("--matrix", is_flag=True, help="Add a regression's S⁻¹ and S.")
@click.option("--top", type=int, metavar="N", help="Only the N keys with the most events.")
def posterior(door: Door, name: str, values: dict[str, str], **options: Any) -> "Result":
    """Show what model NAME believes, for all keys or those that match.

    \b
    Example:
      streamlearn posterior cats version=gate_30 --at 10000
    """
    return door.open().posterior(name, values, **options)


@command
@query_options
@click.option("--input", "rows", metavar="FILE|-", help="Predict at each record of a file, in its order.")
@click.option("--output", metavar="FILE", help="Write those predictions as .csv, .jsonl or .parquet.")
@reading_options
def predict(door: Door, name: str, values: dict[str, str], rows: str | None, **options: Any) -> "Result":
    """Show the distribution of model NAME's next outcome.

    Given the outcome too, it adds that value's log density and cdf.

    \b
    Example:
      streamlearn predict curve x=0.5
      streamlearn predict curve --input points.csv --output predictions.csv
    """
    if values and rows:
        raise click.UsageError("Give FIELD=VALUE or --input, not both.")
    if options["output"] and not rows:
        raise click.UsageError("--output goes with --input.")
    return door.open().predict(name, rows or values, **options)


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
@click.option("--rebuild", is_flag=True, help="Replace the snapshots with the refolded ones.")
@click.option("--from", "from_file", metavar="FILE", type=Path, help="Rebuild a stream from its Parquet export.")
def replay(door: Door, stream: str | None, rebuild: bool, from_file: Path | None) -> "Result":
    """Refold a log from the start, and compare with the stored state.

    \b
    Example:
      streamlearn replay cats
      streamlearn --db copy.db replay --from run.parquet
    """
    if bool(stream) == bool(from_file) or (rebuild and from_file):
        raise click.UsageError("Give STREAM, perhaps with --rebuild, or else --from FILE.")
    if from_file:
        from streamlearn.service.manifest import read_manifest

        read_manifest(from_file)
    return door.open(create=bool(from_file)).replay(stream, rebuild=rebuild, from_file=from_file)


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
@click.argument("stream", required=False)
def status(door: Door, stream: str | None) -> "Result":
    """Show the streams and their models.

    \b
    Example:
      streamlearn status
    """
    return door.open().status(stream)


@command
@click.argument("stream")
@click.option("--limit", type=click.IntRange(0), default=100, show_default=True, help="How many of the last to show.")
def rejects(door: Door, stream: str, limit: int) -> "Result":
    """Show the records that were refused, and why.

    \b
    Example:
      streamlearn rejects cats --limit 10
    """
    return door.open().rejects(stream, limit=limit)


@command
@click.argument("name")
@click.option("--stream", is_flag=True, help="NAME is a stream: remove it, its events and its models, for good.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
def drop(door: Door, name: str, stream: bool, yes: bool) -> "Result":
    """Remove a model. Its stream's log stays.

    \b
    Example:
      streamlearn drop cats
    """
    db = door.open()
    if stream and not yes:
        events = db.status(name).streams[0].position
        door.end_progress()
        click.confirm(
            f"Remove the stream {name!r}, its {events:,} events and its models, for good?", abort=True, err=True
        )
    return db.drop(name, stream=stream)


@command
@click.argument("file")
def backup(door: Door, file: str) -> "Result":
    """Copy the database, while others may go on using it.

    \b
    Example:
      streamlearn backup monday.db
    """
    return door.open().backup(file)


def run() -> None:
    """The program. It ends without tearing its imports down, which would take a tenth of a second."""
    tune()
    try:
        cli(prog_name="streamlearn")
    except SystemExit as done:
        sys.stderr.flush()
        os._exit(done.code if isinstance(done.code, int) else 1)
