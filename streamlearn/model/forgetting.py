"""A model's half-life, and the clock by which its events age."""

from dataclasses import dataclass, replace

import numpy as np

from streamlearn.errors import SpecError
from streamlearn.families.contract import Sums
from streamlearn.families.spans import Span, parse_span
from streamlearn.numerics import Floats

_SHORTEST, _LONGEST = 1e-3, 1e15  # In seconds or events


def parse_half_life(text: str) -> Span:
    span = parse_span(text)
    if span is None or not _SHORTEST <= span.size <= _LONGEST:
        raise SpecError(
            "--half-life takes a duration in s, m, h, d or w, such as 7d, or a number of events, such as 1000; "
            f"from {_SHORTEST:g} to {_LONGEST:g} seconds or events, not {text!r}."
        )
    return span


@dataclass(frozen=True)
class Forgetting:
    """Time is in microseconds since 1970, or else the number of a key's earlier events."""

    half_life: float
    by_time: bool

    @classmethod
    def of(cls, text: str) -> "Forgetting":
        size, by_time = parse_half_life(text)
        return cls(size * 1e6 if by_time else size, by_time)

    def faded(self, sums: Sums, now: Floats | float) -> Sums:
        """The sums in which an event at `now` counts 1. Without times, a key's own last event does."""
        times = np.full(len(sums.counts), now if self.by_time else sums.counts - 1, np.float64)
        return replace(sums, values=self.scaled(sums.values, sums.epochs[:, 0], times))

    def scaled(self, values: Floats, exponents: Floats, times: Floats) -> Floats:
        """Each key's values times 2^(exponent − time / half-life)."""
        from streamlearn.numerics.accumulate import fade

        fade(result := values.copy(), np.array(exponents), times, self.half_life)
        return result
