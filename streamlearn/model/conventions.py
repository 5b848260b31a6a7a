"""How one source spells its numbers and times."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

POINT, COMMA = ".", ","
EITHER = POINT + COMMA  # Not known: a number counts only if it has one reading.
DAY_FIRST, MONTH_FIRST = "day-first", "month-first"

# The version of the rules by which values are read. Raise it whenever a stored value would come to mean something else,
# and keep the old meaning for older versions: each segment records its own. docs/storage.md lists the differences.
RULES = 2


@dataclass(frozen=True)
class Conventions:
    """How a source spells values. By default numbers have a point, and times can be read in one way only, in UTC."""

    decimal: str | None = None  # With POINT or COMMA, the other mark may stand between thousands.
    time_format: str | None = None  # A strptime pattern, DAY_FIRST, MONTH_FIRST, or the unit of numbers
    timezone: str | None = None  # Of times that name none
    rules: int = RULES

    def as_dict(self) -> dict[str, Any]:
        """Return the conventions that differ from the defaults."""
        return {name: value for name, value in vars(self).items() if value != getattr(PLAIN, name)}

    def marked(self, number: str) -> str:
        """Return a plain number with this source's decimal mark, so that it can stand among the source's own text."""
        return number.replace(POINT, COMMA) if self.decimal == COMMA else number


PLAIN = Conventions()


class Doubt(ValueError):
    """A value could be read if more were known. The message follows a field's name, and holds no value."""


@dataclass
class Votes:
    """What values show of a convention: how many fit only one answer, and one that would change with the answer."""

    counts: Counter[str] = field(default_factory=Counter)
    doubtful: str | None = None

    def __add__(self, other: "Votes") -> "Votes":
        return Votes(self.counts + other.counts, self.doubtful or other.doubtful)

    def __bool__(self) -> bool:
        return bool(self.counts.total() or self.doubtful)
