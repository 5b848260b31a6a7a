"""Predictions between single events, from running fits where the family has them."""

import struct
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from streamlearn.errors import InputError
from streamlearn.families.contract import SEPARATOR, Prediction, Running
from streamlearn.families.terms import Variable
from streamlearn.limits import MAX_MAGNITUDE
from streamlearn.model import answers
from streamlearn.model.answers import Query
from streamlearn.model.fields import Fields, Numbers
from streamlearn.model.frames import Record
from streamlearn.model.spec import Spec, field_types
from streamlearn.model.statistics import Statistics
from streamlearn.model.waiting import Row
from streamlearn.numerics import Floats

_MAX_BYTES = 2**27
_MOST_BEHIND = 256  # After so many events without a prediction, a new fit is about as quick.
_ZERO, _ONE = struct.pack("d", 0), struct.pack("d", 1)

Key = tuple[Any, ...]


class _Fit(NamedTuple):
    running: Running
    behind: list[bytes]  # The numbers and weight of each event that it has yet to see


class Turns:
    """Keeps fits for the keys that have been asked about, and lets go of one whenever anything is unusual."""

    def __init__(self, spec: Spec, waiting: list[Row]) -> None:
        self._spec, family, types = spec, spec.likelihood, field_types([spec])
        self._outcome, self._validate = spec.parsed.outcome, family.prediction_type.model_validate
        order = [*family.predictors, self._outcome, *[spec.weight] * bool(spec.weight)]
        self._possible = not spec.half_life and spec.reads == [(name, "number") for name in order] + [
            (name, "text") for name in spec.by if name not in order
        ]
        self._by, self._inputs = Fields(types, spec.by), Numbers(types, family.predictors)
        self._optional, self._needed = Fields(types, spec.optional), {*spec.by, *family.predictors}
        self._unit = b"" if spec.weight else _ONE
        variables = family.layout.variables if family.layout else []
        self._plain = variables == [Variable(name) for name in family.fields]
        self.fits: dict[Key, _Fit] = {}
        self._waiting, self.seen = waiting, 0  # How many of those events the fits have been given

    def start(self, statistics: Statistics, prediction: Prediction) -> None:
        """From here on, answer for the key of this prediction, which the statistics have just given."""
        if self._possible and not prediction.notes:
            key, query = tuple(prediction.key.values()), Query()
            sums = answers.sums_of(statistics, pl.Series([SEPARATOR.join(key)]), query)
            if running := self._spec.likelihood.running(sums, answers.prior_of(statistics, query)):
                while self.fits and len(self.fits) * running.nbytes > _MAX_BYTES:
                    del self.fits[next(iter(self.fits))]
                self.fits[key] = _Fit(running, [])

    def catch_up(self, count: int) -> None:
        """With the first so many waiting events."""
        try:
            for row in self._waiting[self.seen : count]:
                numbers, key = row if self._by.types else (row, ())
                if fit := self.fits.get(key):
                    fit.behind.append(numbers + self._unit)
                    if len(fit.behind) > _MOST_BEHIND:
                        del self.fits[key]
            self.seen = count
        except BaseException:  # An interrupt
            self.fits.clear()
            raise

    def predict(self, point: Record, level: float) -> Prediction | None:
        self.catch_up(len(self._waiting))
        try:
            key = self._by.typed(point) if self._by.types else ()
            if (fit := self.fits.pop(key, None)) is None:
                return None
            rows = [*fit.behind, self._inputs.packed(point) + 2 * _ZERO]
            outcome = None if self._needed.issuperset(point) else self._given_outcome(point)
        except InputError:
            return None
        values = np.ndarray((len(rows[0]) // 8, len(rows)), np.float64, b"".join(rows), order="F")
        if not (fields := fit.running.predict(values if self._plain else self._observed(values), outcome, level)):
            return None
        fit.behind.clear()
        self.fits[key] = fit
        fields["key"], fields["notes"] = dict(zip(self._by.types, key, strict=True)) if key else {}, []
        return self._validate(fields)

    def _given_outcome(self, point: Record) -> float | None:
        """NaN if it, or the weight, is of no use."""
        given = dict(zip(self._optional.types, self._optional.typed(point), strict=True))
        outcome, weight = given.pop(self._outcome), next(iter(given.values()), None) or 0
        return outcome if abs(outcome or 0) <= MAX_MAGNITUDE and 0 <= weight <= MAX_MAGNITUDE else np.nan

    def _observed(self, values: Floats) -> Floats:
        """The layout's variables and the weights, with NaN for an event that is at fault."""
        family, numbers = self._spec.likelihood, dict(zip(self._spec.numbers, values, strict=False))
        observed = np.array([*family.observe(numbers), values[-1]], order="F")
        observed[:, np.any([*family.faults(numbers).values(), *np.isinf(values)], axis=0)] = np.nan
        observed.flags.writeable = False  # As the plain ones are, so that the kernel is compiled once
        return observed
