"""The drawing of a chart as a matplotlib figure. Nothing here touches pyplot or matplotlib's settings."""

import textwrap
from collections.abc import Iterable
from datetime import UTC
from functools import cache
from io import BytesIO
from math import ceil
from typing import Any

import numpy as np
from matplotlib import dates, font_manager, ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.textpath import TextToPath

from streamlearn.numerics import Floats
from streamlearn.plots.chart import COLOURS, Axis, Band, Chart, Intervals, Line, Mark, Panel
from streamlearn.plots.words import shorten

_INK, _MUTED, _GREY, _GRID = "#1a1a1a", "#595959", "#6e6e6e", "#e8e8e8"

# All lengths are in inches.
_FIGURE_WIDTHS = (8.0, 9.5, 11.0)  # These are for one, two and more columns.
_PANEL_HEIGHTS = (4.0, 2.9, 2.5)  # These are for one, two and more rows.
_MARGIN, _LINE_HEIGHT, _CATEGORY_HEIGHT = 0.15, 0.19, 0.24
_LEGEND_SYMBOL_WIDTH, _LABEL_WIDTH = 0.48, 3.4

_LARGEST = 1e100  # matplotlib's margins overflow near the ends of float64.
_DAY_SECONDS = 86_400
_LINE_STYLES: dict[str, dict[str, Any]] = {
    "estimate": {"linewidth": 1.8},
    "prior": {"linewidth": 1.4, "linestyle": "--"},
    "draw": {"linewidth": 0.7, "alpha": 0.55},
    "reference": {"linewidth": 1.1, "linestyle": ":"},
}
_DEFAULT_FONT = "DejaVu Sans"  # This font comes with matplotlib.
_MIN_CHARACTERS = 6  # A shortened text keeps at least this many characters.


class ChartFigure(Figure):
    """A matplotlib figure that keeps its `chart`, and shows itself in a notebook."""

    chart: Chart

    def _repr_png_(self) -> bytes:
        buffer = BytesIO()
        self.savefig(buffer, format="png", dpi=100)
        return buffer.getvalue()


class _Fonts:
    """The installed fonts that some texts need. A character that no font has is spelt as its code point."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._families = [_DEFAULT_FONT]
        self.missing = {ord(c) for text in texts for c in text} - _code_points(font_manager.findfont(_DEFAULT_FONT))
        for font in sorted(font_manager.fontManager.ttflist, key=lambda font: font.name):
            if not self.missing:
                break
            is_regular = font.style == "normal" and font.weight == 400 and not font.name.startswith("Last Resort")
            if is_regular and self.missing & _code_points(font.fname):
                self._families.append(font.name)
                self.missing -= _code_points(font.fname)

    def inches(self, text: str, size: float) -> float:
        """Measure the width of a text in a font of `size` points."""
        if not text:
            return 0.0
        font = font_manager.FontProperties(family=self._families, size=size)
        return float(TextToPath().get_text_width_height_descent(text, font, ismath=False)[0]) / 72

    def fit(self, text: str, inches: float, size: float) -> str:
        """Drop as much of a text's middle as it takes to fit a width."""
        shown = text = self._escape_missing(text)
        while (width := self.inches(shown, size)) > inches and len(shown) > _MIN_CHARACTERS:
            shown = shorten(text, max(int(len(shown) * inches / width), _MIN_CHARACTERS))
        return shown

    def wrap(self, text: str, inches: float, size: float) -> list[str]:
        """Break a text into lines that fit a width."""
        text = self._escape_missing(text)
        lines = [text]
        while (width := max(self.inches(line, size) for line in lines)) > inches:
            lines = textwrap.wrap(text, int(max(map(len, lines)) * inches / width))
        return lines

    def style(self, size: float) -> dict[str, Any]:
        """Return matplotlib's options for a text that stays plain, whatever dollar signs it holds."""
        return {"fontfamily": self._families, "fontsize": size, "parse_math": False, "usetex": False}

    def _escape_missing(self, text: str) -> str:
        return text.translate({code: ascii(chr(code))[1:-1] for code in self.missing})


@cache
def _code_points(font_path: str) -> frozenset[int]:
    try:
        font = font_manager.get_font(font_path)
    except (OSError, RuntimeError):  # matplotlib's list of fonts outlives the fonts themselves.
        return frozenset()
    return frozenset(font.get_charmap() if font.scalable else ())


def draw(chart: Chart) -> ChartFigure:
    """Draw a chart's title, subtitle, legend, panels and notes, in that order from the top."""
    all_labels = list(dict.fromkeys(mark.label for panel in chart.panels for mark in panel.marks if mark.label))
    fonts = _Fonts([chart.model_dump_json(exclude={"panels": {"__all__": {"marks"}}}), *all_labels])
    notes = list(chart.notes)
    if fonts.missing:
        notes.append("Characters that no installed font has are shown as code points.")

    width = _FIGURE_WIDTHS[min(chart.columns, 3) - 1]
    text_width = width - 2 * _MARGIN
    title = fonts.wrap(chart.title, text_width, 12.5)
    subtitle = fonts.wrap(chart.subtitle, text_width, 9)
    note_lines = [line for note in notes for line in fonts.wrap(note, text_width, 8.5)]
    labels = {label: fonts.fit(label, text_width - _LEGEND_SYMBOL_WIDTH, 9) for label in all_labels}
    label_widths = [fonts.inches(label, 9) + _LEGEND_SYMBOL_WIDTH for label in labels.values()]
    legend_columns = _legend_columns(label_widths, text_width)

    rows = ceil(len(chart.panels) / chart.columns)
    heading = _MARGIN + 1.4 * _LINE_HEIGHT * len(title) + _LINE_HEIGHT * len(subtitle)
    above = heading + 1.15 * _LINE_HEIGHT * ceil(len(labels) / legend_columns) + 0.1
    below = 0.9 * _LINE_HEIGHT * len(note_lines) + _MARGIN
    row_height = max((_panel_height(panel, rows, chart.columns) for panel in chart.panels), default=0)
    height = above + rows * row_height + below

    figure = ChartFigure(figsize=(width, height), dpi=150, facecolor="white")
    figure.chart = chart
    left = _MARGIN / width
    for lines, top, size, colour in (
        (title, _MARGIN, 12.5, _INK),
        (subtitle, heading - _LINE_HEIGHT * len(subtitle), 9, _MUTED),
        (note_lines, height - below + 0.04, 8.5, _MUTED),
    ):
        figure.text(left, 1 - top / height, "\n".join(lines), va="top", color=colour, **fonts.style(size))
    if not chart.panels:
        return figure

    rect = left / 2, below / height, 1 - 1.5 * left, 1 - (above + below) / height
    figure.set_layout_engine(ConstrainedLayoutEngine(rect=rect, hspace=0.05, wspace=0.04))
    artists: dict[str, Artist] = {}
    for place, panel in enumerate(chart.panels):
        axes = figure.add_subplot(rows, chart.columns, place + 1)
        panel_title = fonts.fit(panel.title, width / chart.columns - 0.8, 9.5)
        axes.set_title(panel_title, loc="left", color=_INK, **fonts.style(9.5))
        artists = _draw_panel(axes, panel, fonts, leftmost=place % chart.columns == 0) | artists
    figure.align_ylabels()
    if labels:
        legend = figure.legend(
            [artists[label] for label in labels],
            ["label"] * len(labels),  # matplotlib would drop a label that starts with an underscore.
            loc="upper left",
            bbox_to_anchor=(left, 1 - (heading + 0.04) / height),
            ncols=legend_columns,
            frameon=False,
            fontsize=9,
            borderpad=0,
            borderaxespad=0,
            handlelength=1.6,
            columnspacing=1.4,
        )
        for text, label in zip(legend.get_texts(), labels.values(), strict=True):
            text.set(text=label, color=_INK, **fonts.style(9))
    return figure


def _legend_columns(label_widths: list[float], inches: float) -> int:
    """Return the most columns in which a legend's labels fit a width."""
    for count in range(len(label_widths), 1, -1):
        if sum(max(column) for column in np.array_split(label_widths, count)) <= inches:
            return count
    return 1


def _panel_height(panel: Panel, rows: int, columns: int) -> float:
    if panel.y.scale == "category":
        bars = sum(isinstance(mark, Intervals) for mark in panel.marks)
        return 0.9 + max(len(panel.y.categories), 2) * _CATEGORY_HEIGHT * max(1, 0.5 * bars)
    height = _PANEL_HEIGHTS[min(rows, 3) - 1]
    return 0.9 * height if rows == 1 and columns > 1 else height


def _draw_panel(axes: Axes, panel: Panel, fonts: _Fonts, leftmost: bool) -> dict[str, Artist]:
    """Draw a panel, and return the artist that stands for each label in the legend."""
    axes.set(facecolor="white", axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color("#b0b0b0")
    axes.tick_params(which="both", color="#b0b0b0", labelcolor=_MUTED, labelsize=9)
    axes.grid(color=_GRID, linewidth=0.7)
    axes.set_xscale("log" if panel.x.scale == "log" else "linear")
    axes.set_yscale("log" if panel.y.scale == "log" else "linear")
    axes.set_xmargin(0.03)
    artists = {mark.label: _draw_mark(axes, mark, panel, zorder) for zorder, mark in enumerate(panel.marks, 2)}
    axes.set_xlim(*_limits(panel.x))
    axes.set_ylim(*_limits(panel.y))
    _format_axis(axes.xaxis, panel.x, fonts)
    _format_axis(axes.yaxis, panel.y, fonts)
    if panel.y.scale == "category" and not leftmost:
        axes.tick_params(labelleft=False)
        axes.set_ylabel("")
    return artists


def _coordinates(values: Any, axis: Axis) -> Floats:
    """Convert values on an axis to matplotlib's coordinates, in which time counts in days."""
    least = 1 / _LARGEST if axis.scale == "log" else -_LARGEST
    numbers: Floats = np.clip(np.array(values, dtype=np.float64), least, _LARGEST)
    if axis.scale != "time":
        return numbers
    return np.asarray(numbers / _DAY_SECONDS + dates.date2num(np.datetime64(0, "s")))  # type: ignore[no-untyped-call]


def _limits(axis: Axis) -> list[Any]:
    if axis.scale == "category":
        return [len(axis.categories) - 0.5, -0.5]
    return [None if end is None else float(_coordinates(end, axis)) for end in (axis.low, axis.high)]


def _draw_mark(axes: Axes, mark: Mark, panel: Panel, zorder: int) -> Artist:
    x = _coordinates(mark.x, panel.x)
    colour = _GREY if mark.colour is None else COLOURS[mark.colour % len(COLOURS)]
    style: dict[str, Any] = {"color": colour, "zorder": zorder}
    if isinstance(mark, Band):
        low, high = _coordinates(mark.low, panel.y), _coordinates(mark.high, panel.y)
        bands = sum(isinstance(other, Band) and other.role != "reference" for other in panel.marks)
        alpha = 0.11 if mark.role in ("predictive", "reference") else min(0.24, 0.54 / bands)  # Many would be mud.
        return axes.fill_between(x, low, high, alpha=alpha, linewidth=0, **style)
    y = _coordinates(mark.y, panel.y)
    if isinstance(mark, Line):
        marker = "o" if np.isfinite(x + y).sum() == 1 else ""  # A line of one point would not show.
        return axes.plot(x, y, marker=marker, **_LINE_STYLES.get(mark.role, {}), **style)[0]
    if isinstance(mark, Intervals):
        low, high = _coordinates(mark.low, panel.y), _coordinates(mark.high, panel.y)
        if mark.along == "x":
            axes.hlines(y, low, high, linewidth=1.8, **style)
        else:
            axes.vlines(x, low, high, linewidth=1.8, **style)
    if mark.role == "data":
        size, alpha = _dot_size_and_alpha(sum(len(other.x) for other in panel.marks if other.role == "data"))
        if mark.colour is None:
            style["color"] = "#333333"
        return axes.plot(x, y, "o", markersize=size, alpha=alpha, markeredgewidth=0, **style)[0]
    return axes.plot(x, y, "o", markersize=5.5, markeredgecolor="white", markeredgewidth=0.6, **style)[0]


def _dot_size_and_alpha(dots: int) -> tuple[float, float]:
    if dots <= 60:
        return 5.5, 0.9
    if dots <= 150:
        return 3.6, 0.6
    return 2.8, 0.4


def _format_axis(drawn: Any, axis: Axis, fonts: _Fonts) -> None:
    """Give matplotlib's axis `drawn` the label and the ticks of a chart's axis."""
    drawn.set_label_text(fonts.fit(axis.label, _LABEL_WIDTH, 9.5), color=_INK, **fonts.style(9.5))
    if axis.scale == "category":
        names = [fonts.fit(name, _LABEL_WIDTH, 9) for name in axis.categories]
        drawn.set_ticks(range(len(names)), names, color=_INK, **fonts.style(9))
        drawn.set_tick_params(length=0)
    elif axis.scale == "time":
        locator = dates.AutoDateLocator(UTC, minticks=3, maxticks=8)  # type: ignore[no-untyped-call]
        drawn.set_major_locator(locator)
        drawn.set_major_formatter(dates.ConciseDateFormatter(locator, UTC))  # type: ignore[no-untyped-call]
    elif axis.scale == "log":
        low, high = drawn.get_view_interval()
        decades = np.log10(high) - np.log10(low)
        drawn.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if decades < 2.5 else (1,)))
        drawn.set_major_formatter(ticker.StrMethodFormatter("{x:,.10g}"))
        drawn.set_minor_locator(ticker.NullLocator())
    else:
        drawn.set_major_locator(ticker.MaxNLocator("auto", steps=[1, 2, 5, 10], integer=axis.scale == "count"))
        if axis.scale == "percent":
            drawn.set_major_formatter(ticker.FuncFormatter(lambda share, _: f"{round(100 * share, 12):z.10g}%"))
        elif axis.scale == "count":
            drawn.set_major_formatter(ticker.EngFormatter(sep=""))
        else:
            low, high = drawn.get_view_interval()
            formatter = ticker.ScalarFormatter(useOffset=bool(high - low < 1e-6 * abs(high)))
            formatter.set_powerlimits((-5, 7))
            drawn.set_major_formatter(formatter)
