"""Half-lives, horizons and periods: a plain number, or a duration such as 7d."""

import re
from datetime import timedelta
from typing import NamedTuple

from streamlearn.errors import SpecError

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_SPAN = re.compile(r"((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]+)?) *([smhdw]?)")
_SHORTEST, _LONGEST = 1e-3, 1e15  # Of a half-life, in seconds or events
_LONGEST_HORIZON = 36_525 * 86_400


class Span(NamedTuple):
    size: float  # In seconds, if it is a duration
    is_duration: bool

    def __str__(self) -> str:
        """Spell the span in the largest unit that holds it a whole number of times.

        >>> str(Span(172_800.0, True)), str(Span(0.5, True)), str(Span(24.0, False))
        ('2d', '0.5s', '24')
        """
        unit = next((unit for unit in "dhm" if self.size % _SECONDS[unit] == 0), "s") if self.is_duration else ""
        return repr(self.size / _SECONDS[unit]).removesuffix(".0") + unit


def parse_span(text: str) -> Span | None:
    """Read a number or a duration, or give None if the text is neither.

    >>> parse_span("1.5h"), parse_span("1000"), parse_span("-1")
    (Span(size=5400.0, is_duration=True), Span(size=1000.0, is_duration=False), None)
    """
    found = _SPAN.fullmatch(text.strip())
    return Span(float(found[1]) * _SECONDS[found[2]], bool(found[2])) if found else None


def parse_half_life(text: str) -> Span:
    span = parse_span(text)
    if span is None or not _SHORTEST <= span.size <= _LONGEST:
        raise SpecError(
            "--half-life takes a duration in s, m, h, d or w, such as 7d, or a number of events, such as 1000; "
            f"from {_SHORTEST:g} to {_LONGEST:g} seconds or events, not {text!r}."
        )
    return span


def parse_horizon(value: object) -> Span:
    text = f"{value.total_seconds()}s" if isinstance(value, timedelta) else str(value)
    span = parse_span(text.lower())
    if span is None or not span.is_duration or not _SHORTEST <= span.size <= _LONGEST_HORIZON:
        raise SpecError(f"--horizon takes a duration in s, m, h, d or w, such as 7d, of up to 100 years; not {text!r}.")
    return span


class Forgetting(NamedTuple):
    """A model's half-life. Time is in microseconds since 1970, or else the number of a key's earlier events."""

    half_life: float
    by_time: bool

    @classmethod
    def of(cls, text: str) -> "Forgetting":
        size, by_time = parse_half_life(text)
        return cls(size * 1e6 if by_time else size, by_time)
