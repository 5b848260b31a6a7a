"""A model's picture at any position: as data, as a figure, or as a file."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from streamlearn.errors import InputError, needing
from streamlearn.plots.chart import Chart
from streamlearn.service.requests import ChartRequest
from streamlearn.service.state.context import Context
from streamlearn.service.state.view import statistics_at
from streamlearn.sources.output import replacing

if TYPE_CHECKING:
    from streamlearn.plots.figure import ChartFigure

_UNDATED: dict[str, dict[str, Any]] = {".png": {}, ".svg": {"Date": None}, ".pdf": {"CreationDate": None}}


def chart(context: Context, name: str, request: ChartRequest) -> Chart:
    from streamlearn.plots import kinds, words
    from streamlearn.plots.context import ChartContext
    from streamlearn.service.asking.past import LoggedPast

    values = request.values
    with statistics_at(context, name, request, values) as view:
        past = LoggedPast(context, view, values, request)
        chart_context = ChartContext(
            view.statistics, view.position, values, view.query, past, request.top, request.minimize, list(view.notes)
        )
        options = {
            "since": request.since,
            "until": request.until,
            "half-life": view.model.spec.half_life,
            "prior": request.prior,
        }
        scope = [f"{option} {words.shorten(str(value))}" for option, value in options.items() if value is not None]
        return kinds.chart(chart_context, name, request.kind, [f"position {view.position:,}", *scope])


def check(output: Path | None) -> None:
    """Refuse a file that `plot` could not write, before any time is spent on its chart."""
    with needing("plot", "Plotting"):
        import matplotlib  # noqa: F401
    if output is not None and output.suffix.lower() not in _UNDATED:
        raise InputError(f"Cannot tell what to write to {output}; end its name in .png, .svg or .pdf.")


def plot(chart: Chart, output: Path | None) -> "ChartFigure":
    """Draw a chart, and write it to `output` if that is given."""
    check(output)
    from streamlearn.plots.figure import draw

    figure = draw(chart)
    if output is not None:
        with replacing(output) as draft:
            figure.savefig(draft, metadata=_UNDATED[output.suffix.lower()])
    return figure
