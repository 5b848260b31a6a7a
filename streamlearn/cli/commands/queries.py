"""Commands that ask."""

from typing import TYPE_CHECKING, Any

import click

from streamlearn.cli.door import Door
from streamlearn.cli.options import command, query_options, reading_options

if TYPE_CHECKING:
    from streamlearn.service.results import Result


@command
@query_options
@click.option("--matrix", is_flag=True, help="Add a regression's S⁻¹ and S.")
@click.option("--top", type=int, metavar="N", help="Only the N keys with the most events.")
def posterior(door: Door, name: str, values: dict[str, str], **options: Any) -> "Result":
    """Show what model NAME believes, for all keys or some.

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
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("--level", type=float, help="The probability that intervals hold.  [default: as last time, else 0.95]")
@click.option("--again", is_flag=True, help="Write the rows even if the model has not moved on.")
def publish(door: Door, names: tuple[str, ...], **options: Any) -> "Result":
    """Write current posteriors where SQL can read them.

    The view `posteriors` of the database then has a row for each key and term of these models, or of all.

    \b
    Example:
      streamlearn publish cats
      sqlite3 -readonly streamlearn.db "SELECT key, mean FROM posteriors WHERE model = 'cats'"
    """
    return door.open().publish(*names, **options)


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
@click.option("--retry", is_flag=True, help="Read all again, under the options below, and feed those that now fit.")
@reading_options
def rejects(door: Door, stream: str, **options: Any) -> "Result":
    """Show the records that were refused, and why; or try them again.

    \b
    Example:
      streamlearn rejects cats --limit 10
      streamlearn rejects cats --retry --missing -
    """
    result: Result = door.open().rejects(stream, **options)
    return result
