"""A model's judgement of events: which it can use, and why not the others."""

from collections import Counter
from collections.abc import Collection
from decimal import Context, Decimal
from functools import cache

import numpy as np
import polars as pl

from streamlearn.limits import MAX_MAGNITUDE
from streamlearn.model.events import Events
from streamlearn.model.spec import Spec
from streamlearn.model.values import PROBLEMS
from streamlearn.numerics import Floats, Mask

MISSING = " is missing"
KEY_SEPARATOR = "\0"  # No key holds it, and it sorts before everything else.


class Reading:
    """The fields that one model reads from a run of events. An event is held to the first of its faults alone."""

    def __init__(
        self, spec: Spec, events: Events, optional: Collection[str] = (), malformed: Collection[int] = ()
    ) -> None:
        self.spec = spec
        self.usable = np.ones(events.count, dtype=bool)
        self.faults: dict[str, Mask] = {}
        if malformed:
            self.exclude("the record is malformed", np.isin(np.arange(events.count), list(malformed)))
        columns = {read: events.read(*read) for read in spec.reads}
        for (name, kind), (_, wrong) in columns.items():
            if wrong is not None:
                self.exclude(f"{name} {PROBLEMS[kind]}", wrong.to_numpy())
        for (name, kind), (column, _) in columns.items():
            if column.has_nulls() and (kind == "text" or name not in optional):
                self.exclude(name + MISSING, column.is_null().to_numpy())

        self.texts = {name: columns[name, "text"][0] for name in spec.texts}
        self.numbers: dict[str, Floats] = {}
        for name, kind in spec.numbers.items():
            values = self.numbers[name] = columns[name, kind][0].to_numpy()
            order = spec.parsed.powers.get(name, 1)
            if not (values.max(initial=0) <= _largest(order) and values.min(initial=0) >= -_largest(order)):
                term = name if order == 1 else f"{name}^{order}"
                self.exclude(f"{term} is past the limit of ±{MAX_MAGNITUDE:.0e}", np.abs(values) > _largest(order))
        if spec.weight:
            self.exclude(f"the weight {spec.weight} is negative", self.numbers[spec.weight] < 0)
        for reason, mask in spec.likelihood.faults(self.numbers).items():
            self.exclude(reason, mask)

    def exclude(self, reason: str, mask: Mask) -> None:
        mask = mask & self.usable
        if mask.any():
            self.faults[reason] = mask | self.faults.get(reason, False)
            self.usable &= ~mask

    def skipped(self) -> Counter[str]:
        return Counter({reason: int(mask.sum()) for reason, mask in self.faults.items()})

    def usable_numbers(self) -> dict[str, Floats]:
        return (
            self.numbers if self.usable.all() else {name: values[self.usable] for name, values in self.numbers.items()}
        )

    def usable_texts(self, column: pl.Series) -> pl.Series:
        return column if self.usable.all() else column.filter(self.usable)

    def factors(self) -> list[pl.Series]:
        return [self.usable_texts(self.texts[name]) for name in self.spec.parsed.factors]

    def keys(self) -> pl.Series:
        """Every event's key, as one text."""
        parts = [self.texts[name] for name in self.spec.by] or [pl.repeat("", len(self.usable), eager=True)]
        return parts[0] if len(parts) == 1 else pl.select(pl.concat_str(parts, separator=KEY_SEPARATOR)).to_series()


@cache
def _largest(order: int) -> float:
    """The largest value whose powers are within the limit. `decimal`, unlike `pow`, gives the same on every machine."""
    context = Context(prec=30)
    return float(context.power(Decimal(repr(MAX_MAGNITUDE)), context.divide(1, order)))
