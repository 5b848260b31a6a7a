"""The commands that show what a model believes and what a database holds."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from streamlearn.cli.options import level, minimize_option, query_options, reading_options
from streamlearn.cli.session import Session, command

if TYPE_CHECKING:
    from streamlearn.tabular import Result

# plots/chart.py has the same list, but takes too long to import for --help.
_CHART_KINDS = ("density", "intervals", "curve", "coefficients", "ellipse", "history", "calibration", "evidence")


@command
@query_options
@click.option("--matrix", is_flag=True, help="Add a regression's S⁻¹ and S.")
@click.option("--top", type=int, metavar="N", help="Only the N keys with the most events.")
def posterior(session: Session, name: str, values: dict[str, str], **options: Any) -> "Result":
    """Show what model NAME believes, for all keys or some.

    \b
    Example:
      streamlearn posterior cats version=gate_30 --at 10000
    """
    return session.open().posterior(name, values, **options)


@command
@query_options
@click.option("--input", "rows", metavar="FILE|-", help="Predict at each record of a file, in its order.")
@click.option("--output", metavar="FILE", help="Write those predictions as .csv, .jsonl or .parquet.")
@reading_options
def predict(session: Session, name: str, values: dict[str, str], rows: str | None, **options: Any) -> "Result":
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
    return session.open().predict(name, rows or values, **options)


@command
@query_options
@click.option("--output", "-o", required=True, metavar="FILE", type=click.Path(), help="A .png, .svg or .pdf file.")
@click.option("--kind", type=click.Choice(_CHART_KINDS), help="What to draw.  [default: what suits the model]")
@click.option("--top", type=click.IntRange(1), metavar="N", help="Draw the N keys with the most events.")
@minimize_option
def plot(session: Session, name: str, values: dict[str, str], output: str, **options: Any) -> "Result":
    """Draw what model NAME believes.

    FIELD=VALUE picks keys, or holds a regression's input still; FIELD=LOW..HIGH sets a curve's range.

    \b
    Example:
      streamlearn plot cats --output cats.png
      streamlearn plot cats --kind history --output history.svg
    """
    from streamlearn.service.asking.charts import check
    from streamlearn.service.results import Plotted

    check(Path(output))
    chart = session.open().plot(name, values, output=output, **options).chart
    return Plotted(model=chart.model, position=chart.position, kind=chart.kind, file=output, notes=chart.notes)


@command
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("--level", type=level, help="The probability that intervals hold.  [default: as last time, else 0.95]")
@click.option("--again", is_flag=True, help="Write the rows even if the model has not moved on.")
def publish(session: Session, names: tuple[str, ...], **options: Any) -> "Result":
    """Write current posteriors where SQL can read them.

    The view `posteriors` of the database then has a row for each key and term of these models, or of all.

    \b
    Example:
      streamlearn publish cats
      sqlite3 -readonly streamlearn.db "SELECT key, mean FROM posteriors WHERE model = 'cats'"
    """
    return session.open().publish(*names, **options)


@command
@click.argument("stream", required=False)
def status(session: Session, stream: str | None) -> "Result":
    """Show the streams, their sources and their models, and what needs attention.

    \b
    Example:
      streamlearn status
    """
    return session.open().status(stream)


@command
@click.argument("stream")
@click.option("--limit", type=click.IntRange(0), default=100, show_default=True, help="How many of the last to show.")
@click.option("--retry", is_flag=True, help="Read all again, under the options below, and feed those that now fit.")
@reading_options
def rejects(session: Session, stream: str, **options: Any) -> "Result":
    """Show the records that were refused, and why; or try them again.

    \b
    Example:
      streamlearn rejects cats --limit 10
      streamlearn rejects cats --retry --missing -
    """
    result: Result = session.open().rejects(stream, **options)
    return result


@command
@click.argument("name")
@click.option("--limit", type=click.IntRange(0), default=20, show_default=True, help="How many of the last to show.")
def skipped(session: Session, name: str, limit: int) -> "Result":
    """Show the last events that model NAME could not use, and why.

    \b
    Example:
      streamlearn skipped cats --limit 5
    """
    return session.open().skipped(name, limit=limit)
