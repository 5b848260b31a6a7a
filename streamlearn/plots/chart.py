"""A chart as data. Every text in it may be a user's, and is plain text: never markup, never mathematics."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

import numpy as np
from pydantic import BaseModel, BeforeValidator, Field

from streamlearn.numerics import Floats

Kind = Literal["density", "intervals", "curve", "coefficients", "ellipse", "history", "calibration", "evidence"]
KINDS: tuple[Kind, ...] = get_args(Kind)

Role = Literal["estimate", "predictive", "prior", "draw", "data", "reference"]

# Readers with any common colour blindness can tell these apart. They are Okabe and Ito's, without yellow and black.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")


def _with_gaps(values: Any) -> Any:
    """Turn numbers into a list in which None stands for each one that is not finite."""
    numbers = np.asarray(values, dtype=np.float64)
    return np.where(np.isfinite(numbers), numbers.astype(object), np.full(numbers.shape, None)).tolist()


if TYPE_CHECKING:
    Numbers = Sequence[float | None] | Floats  # A mark may be given a list or an array.
else:
    Numbers = Annotated[list[float | None], BeforeValidator(_with_gaps)]  # It keeps a list, with None for a gap.


class _ChartModel(BaseModel, frozen=True, defer_build=True):
    """The base of a chart and of everything in it."""


class Axis(_ChartModel, frozen=True):
    """One axis of a panel.

    Values are seconds since 1970 on a `time` scale, shown in UTC, and indices into `categories` on a `category` one.
    Categories run from the top down. A `percent` scale is linear, with 1 shown as 100%, and a `count` scale has ticks
    at whole numbers. Marks are clipped at `low` and `high`; where one is None, the axis fits the marks.
    """

    label: str
    scale: Literal["linear", "percent", "count", "log", "time", "category"] = "linear"
    low: float | None = None
    high: float | None = None
    categories: list[str] = []

    def between(self, low: float, high: float) -> "Axis":
        """Return a copy of this axis with these limits."""
        return self.model_copy(update={"low": float(low), "high": float(high)})


class _Mark(_ChartModel, frozen=True):
    """Something that is drawn in a panel.

    The legend lists each distinct `label` that is not empty. `colour` is an index into COLOURS, or None for grey.
    The `role` sets the style. An estimate is strong, a predictive band and a draw are faint, data are small dots, a
    prior is dashed and a reference is dotted.
    """

    label: str = ""
    role: Role = "estimate"
    colour: int | None = None


class Line(_Mark, frozen=True):
    """A line that joins its points in order. Its x need not rise, as in an ellipse."""

    mark: Literal["line"] = "line"
    x: Numbers
    y: Numbers


class Band(_Mark, frozen=True):
    """The area between `low` and `high`, over a rising x."""

    mark: Literal["band"] = "band"
    x: Numbers
    low: Numbers
    high: Numbers


class Scatter(_Mark, frozen=True):
    """A dot at each (x, y)."""

    mark: Literal["points"] = "points"
    x: Numbers
    y: Numbers


class Intervals(_Mark, frozen=True):
    """A dot at each (x, y), on a bar from `low` to `high` that lies `along` one axis."""

    mark: Literal["intervals"] = "intervals"
    along: Literal["x", "y"] = "x"
    x: Numbers
    y: Numbers
    low: Numbers
    high: Numbers


Mark = Annotated[Line | Band | Scatter | Intervals, Field(discriminator="mark")]


class Panel(_ChartModel, frozen=True):
    """One pair of axes. Later marks lie over earlier ones."""

    title: str = ""
    x: Axis
    y: Axis
    marks: list[Mark]


class Chart(_ChartModel, frozen=True):
    """A chart of what a model knew at a position. Without panels, the notes say why there is nothing to draw.

    `kinds` are those that suit the model. Panels fill a grid of so many `columns`, row by row.
    """

    model: str
    position: int
    kind: Kind
    kinds: list[Kind]
    title: str
    subtitle: str
    notes: list[str]
    columns: int = 1
    panels: list[Panel]
