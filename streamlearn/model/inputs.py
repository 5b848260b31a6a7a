"""A model's judgement of events: which it can use, and why not the others."""

from collections import Counter
from collections.abc import Collection

import numpy as np
import polars as pl

from streamlearn.families.contract import SEPARATOR
from streamlearn.limits import MAX_MAGNITUDE, largest
from streamlearn.model.events import Events
from streamlearn.model.keys import canonical_column
from streamlearn.model.spec import Spec
from streamlearn.model.values import PROBLEMS
from streamlearn.numerics import Floats, Ints, Mask

MISSING = " is missing"
_NO_KEY = pl.Series([""])


class ModelInputs:
    """The fields that one model reads from a run of events. An event is held to the first of its faults alone."""

    def __init__(
        self,
        spec: Spec,
        events: Events,
        optional: Collection[str] = (),
        malformed: Collection[int] = (),
        arrivals: Ints | None = None,
    ) -> None:
        self.spec = spec
        self.usable = np.ones(events.count, dtype=bool)
        self.faults: dict[str, Mask] = {}
        if malformed:
            self.exclude("the record is malformed", np.isin(np.arange(events.count), list(malformed)))
        named = dict(spec.reads)
        columns = {read: events.read(*read, named) for read in spec.reads}
        for (name, kind), (_, wrong) in columns.items():
            if wrong is not None:
                self.exclude(f"{name} {PROBLEMS[kind]}", wrong.to_numpy())
        for (name, kind), (column, _) in columns.items():
            if column.has_nulls() and (name not in optional or (kind == "text" and name in spec.by)):
                self.exclude(name + MISSING, column.is_null().to_numpy())

        self.texts = {name: columns[name, "text"][0] for name in spec.texts}
        if spec.canonical_keys:
            self.texts = {name: canonical_column(column) for name, column in self.texts.items()}
        self.numbers: dict[str, Floats] = {}
        self._times = np.zeros(0)
        for name, kind in spec.numbers.items():
            column = columns[name, kind][0]
            if kind == "time":
                microseconds = column.cast(pl.Int64).to_numpy().astype(np.float64)
                self._times = microseconds if name == spec.time else self._times
            self.numbers[name] = microseconds / 1e6 if kind == "time" else column.to_numpy()
            self._limit(name, spec.likelihood.degrees.get(name, 1))
        if arrivals is not None and spec.forgetting and (lead := spec.max_half_lives_ahead):
            latest = np.repeat(arrivals[:, 1], arrivals[:, 0]) + lead * spec.forgetting.half_life
            ahead = "a half-life" if lead == 1 else f"{lead:g} half-lives"
            self.exclude(f"{spec.time} is more than {ahead} after the event's arrival", self._times > latest)
        if spec.weight:
            self.exclude(f"the weight {spec.weight} is negative", self.numbers[spec.weight] < 0)
        for reason, mask in spec.likelihood.faults(self.numbers).items():
            self.exclude(reason, mask)

    def _limit(self, name: str, degree: int) -> None:
        values, bound = self.numbers[name], largest(degree)
        if not (values.max(initial=0) <= bound and values.min(initial=0) >= -bound):
            limit = f"{bound:.3g} for a power or product of degree {degree}" if degree > 1 else f"{MAX_MAGNITUDE:.0e}"
            self.exclude(f"{name} is past the limit of ±{limit}", np.abs(values) > bound)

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

    def usable_times(self) -> Floats:
        """Of a model with a time field, in microseconds since 1970."""
        return self._times if self.usable.all() else self._times[self.usable]

    def factors(self) -> list[pl.Series]:
        """Each usable event's level of each factor."""
        return [self.usable_texts(self._joined(factor)) for factor in self.spec.likelihood.blocks]

    def keys(self) -> pl.Series:
        """Every event's key, as one text."""
        return self._joined(self.spec.by) if self.spec.by else _NO_KEY.new_from_index(0, len(self.usable))

    def _joined(self, names: tuple[str, ...]) -> pl.Series:
        parts = [self.texts[name] for name in names]
        return parts[0] if len(parts) == 1 else pl.select(pl.concat_str(parts, separator=SEPARATOR)).to_series()

    def scored(self) -> Mask:
        """Which events have their whole outcome."""
        given = (
            ~np.isnan(self.numbers[name]) if name in self.numbers else self.texts[name].is_not_null().to_numpy()
            for name, *_ in self.spec.parsed.outcomes
        )
        return np.asarray(np.all(list(given), axis=0))
