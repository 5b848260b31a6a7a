"""A chart as a matplotlib figure. Nothing here touches pyplot or matplotlib's settings."""

from datetime import UTC
from io import BytesIO
from typing import Any

import numpy as np
from matplotlib import dates, ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from streamlearn.numerics import Floats
from streamlearn.plots.chart import COLOURS, Axis, Band, Chart, Intervals, Line, Mark, Panel
from streamlearn.plots.fonts import Lettering

_INK, _MUTED, _GREY, _GRID = "#1a1a1a", "#595959", "#6e6e6e", "#e8e8e8"
_WIDTHS, _HEIGHTS = (8.0, 9.5, 11.0), (4.0, 2.9, 2.5)  # In inches: of a figure by columns, of a panel by rows
_MARGIN, _LINE, _ROW = 0.15, 0.19, 0.24
_KEY, _LABEL = 0.48, 3.4  # The room for a legend's symbol, and for a row's or an axis's label
_LARGEST = 1e100
_DAY_SECONDS = 86_400
_LINES: dict[str, dict[str, Any]] = {
    "estimate": {"linewidth": 1.8},
    "prior": {"linewidth": 1.4, "linestyle": "--"},
    "draw": {"linewidth": 0.7, "alpha": 0.55},
    "reference": {"linewidth": 1.1, "linestyle": ":"},
}
_NO_FONT = "Characters that no installed font has are shown as code points."


class Picture(Figure):
    """A figure that keeps its `chart`, and shows itself in a notebook."""

    chart: Chart

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := BytesIO(), format="png", dpi=100)
        return buffer.getvalue()


def figure(chart: Chart) -> Picture:
    """From the top: title, subtitle, legend, panels and notes."""
    lettering = Lettering([chart.model_dump_json(exclude={"panels": {"__all__": {"marks"}}}), *_labels(chart)])
    width, rows = _WIDTHS[min(chart.columns, 3) - 1], -(-len(chart.panels) // chart.columns)

    room, remarks = width - 2 * _MARGIN, chart.notes + [_NO_FONT] * bool(lettering.lacking)
    title, subtitle = lettering.wrapped(chart.title, room, 12.5), lettering.wrapped(chart.subtitle, room, 9)
    notes = [line for remark in remarks for line in lettering.wrapped(remark, room, 8.5)]
    labels = {label: lettering.fitted(label, room - _KEY, 9) for label in _labels(chart)}
    across = _across([lettering.inches(label, 9) + _KEY for label in labels.values()], room)
    heading = _MARGIN + 1.4 * _LINE * len(title) + _LINE * len(subtitle)
    above, below = heading + 1.15 * _LINE * -(-len(labels) // across) + 0.1, 0.9 * _LINE * len(notes) + _MARGIN
    height = above + rows * max((_height(panel, rows, chart.columns) for panel in chart.panels), default=0) + below

    picture = Picture(figsize=(width, height), dpi=150, facecolor="white")
    picture.chart, left = chart, _MARGIN / width
    for lines, top, size, colour in (
        (title, _MARGIN, 12.5, _INK),
        (subtitle, heading - _LINE * len(subtitle), 9, _MUTED),
        (notes, height - below + 0.04, 8.5, _MUTED),
    ):
        picture.text(left, 1 - top / height, "\n".join(lines), va="top", color=colour, **lettering.style(size))
    if not chart.panels:
        return picture

    rect = left / 2, below / height, 1 - 1.5 * left, 1 - (above + below) / height
    picture.set_layout_engine(ConstrainedLayoutEngine(rect=rect, hspace=0.05, wspace=0.04))
    handles: dict[str, Artist] = {}
    for place, panel in enumerate(chart.panels):
        axes = picture.add_subplot(rows, chart.columns, place + 1)
        name = lettering.fitted(panel.title, width / chart.columns - 0.8, 9.5)
        axes.set_title(name, loc="left", color=_INK, **lettering.style(9.5))
        handles = _draw(axes, panel, lettering, first=place % chart.columns == 0) | handles
    picture.align_ylabels()
    if labels:
        legend = picture.legend(
            [handles[label] for label in labels],
            ["label"] * len(labels),  # matplotlib would drop a label that starts with an underscore.
            loc="upper left",
            bbox_to_anchor=(left, 1 - (heading + 0.04) / height),
            ncols=across,
            frameon=False,
            fontsize=9,
            borderpad=0,
            borderaxespad=0,
            handlelength=1.6,
            columnspacing=1.4,
        )
        for text, label in zip(legend.get_texts(), labels.values(), strict=True):
            text.set(text=label, color=_INK, **lettering.style(9))
    return picture


def _labels(chart: Chart) -> list[str]:
    return list(dict.fromkeys(mark.label for panel in chart.panels for mark in panel.marks if mark.label))


def _across(widths: list[float], room: float) -> int:
    """How many columns of a legend fit."""
    fitting = (n for n in range(len(widths), 1, -1) if sum(map(max, np.array_split(widths, n))) <= room)
    return next(fitting, 1)


def _height(panel: Panel, rows: int, columns: int) -> float:
    if panel.y.scale == "category":
        bars = sum(isinstance(mark, Intervals) for mark in panel.marks)
        return 0.9 + max(len(panel.y.categories), 2) * _ROW * max(1, 0.5 * bars)
    return _HEIGHTS[min(rows, 3) - 1] * (0.9 if rows == 1 < columns else 1)


def _draw(axes: Axes, panel: Panel, lettering: Lettering, first: bool) -> dict[str, Artist]:
    """Gives the artist for each label."""
    axes.set(facecolor="white", axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color("#b0b0b0")
    axes.tick_params(which="both", color="#b0b0b0", labelcolor=_MUTED, labelsize=9)
    axes.grid(color=_GRID, linewidth=0.7)
    axes.set_xscale("log" if panel.x.scale == "log" else "linear")
    axes.set_yscale("log" if panel.y.scale == "log" else "linear")
    axes.set_xmargin(0.03)
    handles = {mark.label: _mark(axes, mark, panel, order) for order, mark in enumerate(panel.marks, 2)}
    axes.set_xlim(*_limits(panel.x))
    axes.set_ylim(*_limits(panel.y))
    _axis(axes.xaxis, panel.x, lettering)
    _axis(axes.yaxis, panel.y, lettering)
    if panel.y.scale == "category" and not first:
        axes.tick_params(labelleft=False)
        axes.set_ylabel("")
    return handles


def _placed(values: Any, axis: Axis) -> Floats:
    """matplotlib counts time in days, and its margins overflow near the ends of float64."""
    least = 1 / _LARGEST if axis.scale == "log" else -_LARGEST
    numbers: Floats = np.clip(np.array(values, dtype=np.float64), least, _LARGEST)
    if axis.scale != "time":
        return numbers
    return np.asarray(numbers / _DAY_SECONDS + dates.date2num(np.datetime64(0, "s")))  # type: ignore[no-untyped-call]


def _limits(axis: Axis) -> list[Any]:
    if axis.scale == "category":
        return [len(axis.categories) - 0.5, -0.5]
    return [None if end is None else float(_placed(end, axis)) for end in (axis.low, axis.high)]


def _mark(axes: Axes, mark: Mark, panel: Panel, order: int) -> Artist:
    x, colour = _placed(mark.x, panel.x), _GREY if mark.colour is None else COLOURS[mark.colour % len(COLOURS)]
    style: dict[str, Any] = {"color": colour, "zorder": order}
    if isinstance(mark, Band):
        low, high = _placed(mark.low, panel.y), _placed(mark.high, panel.y)
        bands = sum(isinstance(each, Band) for each in panel.marks)  # Many would add up to mud.
        alpha = 0.11 if mark.role == "predictive" else min(0.24, 0.54 / bands)
        return axes.fill_between(x, low, high, alpha=alpha, linewidth=0, **style)
    y = _placed(mark.y, panel.y)
    if isinstance(mark, Line):
        marker = "o" if np.isfinite(x + y).sum() == 1 else ""  # A line of one point would not show.
        return axes.plot(x, y, marker=marker, **_LINES.get(mark.role, {}), **style)[0]
    if isinstance(mark, Intervals):
        low, high = _placed(mark.low, panel.y), _placed(mark.high, panel.y)
        bars, places = (axes.hlines, y) if mark.along == "x" else (axes.vlines, x)
        bars(places, low, high, linewidth=1.8, **style)
    if mark.role == "data":
        dots = sum(len(each.x) for each in panel.marks if each.role == "data")
        size, alpha = (5.5, 0.9) if dots <= 60 else (3.6, 0.6) if dots <= 150 else (2.8, 0.4)
        style |= {"color": "#333333"} if mark.colour is None else {}
        return axes.plot(x, y, "o", markersize=size, alpha=alpha, markeredgewidth=0, **style)[0]
    return axes.plot(x, y, "o", markersize=5.5, markeredgecolor="white", markeredgewidth=0.6, **style)[0]


def _axis(drawn: Any, axis: Axis, lettering: Lettering) -> None:
    drawn.set_label_text(lettering.fitted(axis.label, _LABEL, 9.5), color=_INK, **lettering.style(9.5))
    if axis.scale == "category":
        names = [lettering.fitted(name, _LABEL, 9) for name in axis.categories]
        drawn.set_ticks(range(len(names)), names, color=_INK, **lettering.style(9))
        drawn.set_tick_params(length=0)
    elif axis.scale == "time":
        locator = dates.AutoDateLocator(UTC, minticks=3, maxticks=8)  # type: ignore[no-untyped-call]
        drawn.set_major_locator(locator)
        drawn.set_major_formatter(dates.ConciseDateFormatter(locator, UTC))  # type: ignore[no-untyped-call]
    elif axis.scale == "log":
        drawn.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if _decades(drawn) < 2.5 else (1,)))
        drawn.set_major_formatter(ticker.StrMethodFormatter("{x:,.10g}"))
        drawn.set_minor_locator(ticker.NullLocator())
    else:
        drawn.set_major_locator(ticker.MaxNLocator("auto", steps=[1, 2, 5, 10], integer=axis.scale == "count"))
        if axis.scale == "percent":
            drawn.set_major_formatter(ticker.FuncFormatter(lambda share, _: f"{round(100 * share, 12) + 0:.10g}%"))
        elif axis.scale == "count":
            drawn.set_major_formatter(ticker.EngFormatter(sep=""))
        else:
            low, high = drawn.get_view_interval()
            drawn.set_major_formatter(
                formatter := ticker.ScalarFormatter(useOffset=bool(high - low < 1e-6 * abs(high)))
            )
            formatter.set_powerlimits((-5, 7))


def _decades(drawn: Any) -> float:
    low, high = drawn.get_view_interval()
    return float(np.log10(high) - np.log10(low))
