"""Units that have expired. They are sums without names, and a keyed hash of each keeps it from starting again."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamlearn.model.expressions import is_missing, is_true
from streamlearn.model.keyed_hash import keyed_hash, keyed_hashes
from streamlearn.model.statistics import Statistics
from streamlearn.model.units.reading import UnitEvent, UnitEvents
from streamlearn.model.units.table import UnitTable
from streamlearn.numerics import Mask


@dataclass
class ClosedUnits:
    """These are the first units in the order of starts. The fold of all others goes on from their `statistics`."""

    statistics: Statistics
    secret: bytes
    hashes: NDArray[np.uint64]  # In rising order; each is the first word of a unit's keyed hash.
    span: tuple[int, int] | None  # The first and the last start, in microseconds since 1970
    left_out: list[int]  # As `UnitTable.left_out` counts them
    without_unit: int  # The expired events of units that never started

    @classmethod
    def none(cls, statistics: Statistics, secret: bytes) -> Self:
        return cls(statistics, secret, np.zeros(0, np.uint64), None, [0, 0, 0], 0)

    def extended(self, table: UnitTable, stop: int, statistics: Statistics, unstarted: Mask) -> Self:
        """Add the first `stop` units of a settled table, and the events of those of its units that are `unstarted`."""
        hashes = keyed_hashes(self.secret, table.ids.texts.gather(table.order[:stop]))[:, 0]
        times = [*(self.span or ()), *([table.time_at(0), table.time_at(stop - 1)] if stop else ())]
        return replace(
            self,
            statistics=statistics,
            hashes=np.sort(np.append(self.hashes, hashes), kind="stable"),
            span=(min(times), max(times)) if times else None,
            left_out=np.add(self.left_out, table.left_out(slice(stop))).tolist(),
            without_unit=self.without_unit + int(table.units["events"][: len(unstarted)][unstarted].sum()),
        )

    def among(self, batch: UnitEvents) -> Mask:
        """Tell which events of a batch belong to these units."""
        found = np.zeros(len(batch.placed), dtype=bool)
        if len(self.hashes):
            found[batch.placed] = self._holds(keyed_hashes(self.secret, batch.ids.filter(batch.placed))[:, 0])
        return found

    def pass_over(self, batch: UnitEvents, outcome: int | None) -> UnitEvents:
        """Give a batch without the events of these units. Those with the argument `outcome` are counted as late."""
        closed = self.among(batch)
        if outcome is not None:
            values = batch.arguments[outcome]
            are_outcomes = ~is_missing(values) if isinstance(values, pl.Series) else is_true(values)
            self.left_out[-1] += int(np.count_nonzero(closed & batch.is_kept & are_outcomes))
        is_open = ~closed
        return batch._replace(
            placed=batch.placed & is_open, is_start=batch.is_start & is_open, is_kept=batch.is_kept & is_open
        )

    def pass_over_one(self, event: UnitEvent, outcome: int | None) -> bool:
        """Do as `pass_over` for one event, and tell whether it belongs to these units."""
        assert event.id is not None
        if not (len(self.hashes) and self._holds(np.frombuffer(keyed_hash(self.secret, event.id), "<u8")[0])):
            return False
        value = event.arguments[outcome] if outcome is not None and event.arguments else None
        if value is not None and (isinstance(value, str) or is_true(value)):
            self.left_out[-1] += 1
        return True

    def _holds(self, hashes: Any) -> Any:
        return self.hashes.take(self.hashes.searchsorted(hashes), mode="clip") == hashes
