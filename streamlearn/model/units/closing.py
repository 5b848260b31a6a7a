"""Choosing the units that a checkpoint can close, so that no answer after it changes."""

import numpy as np

from streamlearn.model.derived import EventScope
from streamlearn.model.events import Events
from streamlearn.model.roles import DAY
from streamlearn.model.units.reading import read_events
from streamlearn.model.units.state import Units
from streamlearn.model.units.table import FOREVER
from streamlearn.numerics import Ints


class Closing:
    """This takes the units at a checkpoint's position, and is then shown the events that the log holds after it.

    A unit closes if its horizon has passed, and no later event changes it or any unit that starts before it. The
    closed units are then the first in the fold's order at every later position.
    """

    def __init__(self, units: Units) -> None:
        table = units.table
        assert table.horizon is not None
        self._units, self._horizon = units, table.horizon
        self._before = max(units.clock, -FOREVER) - table.horizon + 1  # Units that start before this time close.
        self._returns = np.zeros(len(table.ids), dtype=bool)  # Whether a unit has later events

    def look_at(self, events: Events, arrivals: Ints) -> None:
        table, closed = self._units.table, self._units.closed
        batch = read_events(table.plan, EventScope(self._units.spec, events), arrivals, DAY)
        among = batch.placed & ~closed.among(batch) if closed else batch.placed
        rows, times = table.ids.codes(batch.ids.filter(among)), batch.times[among]
        known = table.units[rows[rows >= 0]]
        self._returns[rows[rows >= 0]] = True
        starts = np.full(len(rows), FOREVER)
        starts[rows >= 0] = np.where(known["position"] > 0, known["time"], FOREVER)

        starts_earlier = batch.is_start[among] & (times < starts)
        changes_unit = batch.is_kept[among] & (times <= starts + self._horizon)
        for at_fault in batch.faults.values():
            changes_unit |= at_fault[among]
        self._before = int(np.append(times[starts_earlier], starts[changes_unit]).min(initial=self._before))

    def close(self, secret: bytes) -> None:
        """Close those units. Also forget the units without a start whose events can no longer count for one."""
        table = self._units.table
        looking_back = max((total.before or 0 for total in table.plan.totals), default=0)
        may_count = table.having(table.events["time"][: table.kept] >= self._before - looking_back)
        unstarted = table.units["position"][: len(table.ids)] == 0
        self._units.close(self._before, unstarted & ~may_count & ~self._returns, secret)
