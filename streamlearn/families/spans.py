"""Half-lives and periods: a plain number, or a duration such as 7d."""

import re
from typing import NamedTuple

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_SPAN = re.compile(r"((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]+)?) *([smhdw]?)")


class Span(NamedTuple):
    size: float  # In seconds, if it is a duration
    is_duration: bool

    def __str__(self) -> str:
        """In the largest unit that holds it a whole number of times.

        >>> str(Span(172_800.0, True)), str(Span(0.5, True)), str(Span(24.0, False))
        ('2d', '0.5s', '24')
        """
        unit = next((unit for unit in "dhm" if self.size % _SECONDS[unit] == 0), "s") if self.is_duration else ""
        return repr(self.size / _SECONDS[unit]).removesuffix(".0") + unit


def parse_span(text: str) -> Span | None:
    """None if the text is neither a number nor a duration.

    >>> parse_span("1.5h"), parse_span("1000"), parse_span("-1")
    (Span(size=5400.0, is_duration=True), Span(size=1000.0, is_duration=False), None)
    """
    found = _SPAN.fullmatch(text.strip())
    return Span(float(found[1]) * _SECONDS[found[2]], bool(found[2])) if found else None
