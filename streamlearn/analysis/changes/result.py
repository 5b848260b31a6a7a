"""A change, as results hold it."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from streamlearn.readable import number
from streamlearn.tabular import Tabular


class Change(Tabular, frozen=True):
    """A change in one key. `position` and `time` are those of the first event after it.

    `noticed_at` is the position at which the events so far first showed it. `before` and `after` are means up to the
    neighbouring changes; but if this one has not lasted, `after` ends where it was noticed. `term` says of what, if the
    model has more than one thing that can change.
    """

    key: dict[str, str]
    term: str | None = None
    position: int
    position_interval: tuple[int, int]
    time: datetime | None
    noticed_at: int
    before: float
    after: float

    def levels(self, write: Callable[[Any, float | None], str] = number) -> tuple[str, str]:
        """Write `before` and `after` with enough digits to tell them apart."""
        spread = abs(self.after - self.before) / 10
        return write(self.before, spread), write(self.after, spread)
