"""The command that draws a model."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from streamlearn.cli.commands import decisions
from streamlearn.cli.door import Door
from streamlearn.cli.options import command, query_options

if TYPE_CHECKING:
    from streamlearn.service.results import Result

KINDS = ("density", "intervals", "curve", "coefficients", "ellipse", "history", "calibration", "evidence")


@command
@query_options
@click.option("--output", "-o", required=True, metavar="FILE", type=click.Path(), help="A .png, .svg or .pdf file.")
@click.option("--kind", type=click.Choice(KINDS), help="What to draw.  [default: what suits the model]")
@click.option("--top", type=click.IntRange(1), metavar="N", help="Draw the N keys with the most events.")
@decisions.minimize
def plot(door: Door, name: str, values: dict[str, str], output: str, **options: Any) -> "Result":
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
    chart = door.open().plot(name, values, output=output, **options).chart
    return Plotted(model=chart.model, position=chart.position, kind=chart.kind, file=output, notes=chart.notes)
