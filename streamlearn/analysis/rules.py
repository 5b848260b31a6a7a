"""What a verdict is asked to show, and what stands in its way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Any, Literal, Self

from streamlearn.errors import QueryError
from streamlearn.model.keys import canonical
from streamlearn.model.values import as_text

Margin = str | float | None
Split = str | Mapping[Any, float] | None


@dataclass(frozen=True)
class Objection:
    """A reason why nothing may be decided, as a clause that follows "Nothing is decided: ", with no full stop.

    It is about each group of keys that has the values of `group`, and so by default about all. A `command` that
    mends it comes last, where no full stop follows, so that it can be pasted.
    """

    reason: str
    group: Mapping[str, str] = field(default_factory=dict)
    command: str | None = None

    def sentence(self) -> str:
        return f"Nothing is decided: {self.reason}{f', with: {self.command}' if self.command else '.'}"


@dataclass(frozen=True)
class Rules:
    """The rules of a verdict. `margin` is a share, and `split` gives each key's share of the traffic, by its value.

    A group's verdict gives the first of the `objections` that is about it. Such an objection also comes before a
    mismatch of the split, since the check of that takes the events to be independent too.
    """

    minimize: bool = False
    level: float = 0.95
    margin: float | None = None
    split: Mapping[str, float] | Literal["equal"] | None = None
    objections: Sequence[Objection] = ()

    @property
    def sign(self) -> int:
        """The sign of a difference that is for the better."""
        return -1 if self.minimize else 1

    @classmethod
    def of(cls, minimize: bool, level: float, margin: Margin, split: Split, objections: Sequence[Objection]) -> Self:
        """Read the options as users give them."""
        return cls(minimize, level, parse_margin(margin), parse_split(split), objections)


def parse_margin(given: Margin) -> float | None:
    """Read a margin, which like a lift is a share.

    >>> parse_margin("2.5%"), parse_margin(0.01)
    (0.025, 0.01)
    """
    if given is None:
        return None
    text = str(given).strip()
    number, is_percentage = _positive(text.removesuffix("%")), text.endswith("%")
    if number is None or (number >= 1 and not is_percentage):
        raise QueryError(f"--margin is the smallest lift that matters, such as 1% or 0.01, and not {given!r}.")
    return number / 100 if is_percentage else number


def parse_split(given: Split) -> dict[str, float] | Literal["equal"] | None:
    """Read the planned split of the traffic as shares that add up to 1.

    >>> parse_split("a=90%, b=10%"), parse_split({1: 1, 2: 3})
    ({'a': 0.9, 'b': 0.1}, {'1': 0.25, '2': 0.75})
    """
    if given is None:
        return None
    if isinstance(given, Mapping):
        pairs: list[tuple[Any, Any]] = list(given.items())
    elif str(given).strip() == "equal":
        return "equal"
    else:
        pairs = [part.rpartition("=")[::2] for part in str(given).split(",")]
    shares: dict[str, float] = {}
    for value, share in pairs:
        name, number = _key_value(value), _positive(str(share).strip().removesuffix("%"))
        if name is None or number is None:
            raise QueryError(f"--split is 'equal', or a share above 0 for each key, as in a=50,b=50; not {given!r}.")
        if name in shares:
            raise QueryError(f"--split names {name!r} twice.")
        shares[name] = number
    if len(shares) < 2:
        raise QueryError("--split needs the share of every key, as in a=50,b=50.")
    total = sum(shares.values())
    return {name: share / total for name, share in shares.items()}


def _key_value(value: Any) -> str | None:
    try:
        text = as_text(value)
    except ValueError:
        return None
    return text and canonical(text)


def _positive(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if 0 < number < inf else None
