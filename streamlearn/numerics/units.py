"""The kernels of a table of units: filing events under their units, totalling them, and ordering the units.

The records are those of `model/units/table.py`. A unit's kept events form a linked list, newest in the log first.
"""

from typing import Any

import numpy as np

from streamlearn.numerics import Floats, Ints, Mask
from streamlearn.numerics.double import add
from streamlearn.numerics.jit import inline, kernel

ANY, SUM, MEAN, FIRST, LAST = range(5)
_ROUNDING = 2.0**-53  # Decimals that cancel, as 0.3 − 0.1 − 0.2 do, leave at most this share of their sizes.
KEPT, WAITING, UNSTARTED, SWITCHED = range(4)  # The first of the table's counters


@kernel
def file_events(
    table: tuple[Any, Floats, Any, Ints, Ints],
    batch: tuple[Ints, Ints, Ints, Mask, Mask, Any],
    starts: tuple[Floats, Any, int],
) -> None:
    """Count a batch of events, link those that are kept, and let the earliest start of each unit win.

    `starts` has a row of values and a fault for each start event, and says how many of the values make up the key.
    """
    units, values, events, waiting, counters = table
    rows, times, positions, is_start, is_kept, faults = batch
    start_values, start_faults, key_width = starts
    start = -1
    for index in range(len(rows)):
        row = rows[index]
        unit = units[row]
        unit.events += 1
        if not unit.position:
            counters[UNSTARTED] += 1
        changed = is_kept[index]
        if faults[index] and not unit.event_fault:
            unit.event_fault, changed = faults[index], True
        if is_kept[index]:
            event = events[counters[KEPT]]
            event.time, event.previous = times[index], unit.last_event
            counters[KEPT] += 1
            unit.last_event = counters[KEPT]
        if is_start[index]:
            start += 1
            for column in range(key_width if unit.position else 0):
                if not unit.switched and abs(values[row, column] - start_values[start, column]) > 0:
                    unit.switched = True
                    counters[SWITCHED] += 1
            if not unit.position or times[index] < unit.time:
                if not unit.position:
                    counters[UNSTARTED] -= unit.events
                unit.time, unit.position, unit.start_fault = times[index], positions[index], start_faults[start]
                unit.kept_before, unit.moved, changed = counters[KEPT], True, True
                for column in range(start_values.shape[1]):
                    values[row, column] = start_values[start, column]
        if changed and unit.position and not unit.waits:
            unit.waits = True
            waiting[counters[WAITING]] = row
            counters[WAITING] += 1


@kernel
def total_events(
    rows: Ints, table: tuple[Any, Any, Floats, Any], plan: Ints, until: int, found: tuple[Floats, Any, Ints]
) -> None:
    """Give these units their totals, the fault of any event that counts, and counts of too early and late outcomes.

    A row of `plan` has a total's method, the column of its argument, and the first and last time that count, from
    the unit's start; then whether the argument is a text, and whether it is the one whose events are counted so. An
    outcome is a text, or a number other than 0. Only events before `until` count.
    """
    units, events, values, faults = table
    totals, unit_faults, outside = found
    for index in range(len(rows)):
        unit = units[rows[index]]
        unit_faults[index] = outside[index, 0] = outside[index, 1] = 0
        for total in range(len(plan)):
            method, column = plan[total, 0], plan[total, 1]
            low, high = unit.time + plan[total, 2], unit.time + plan[total, 3]
            so_far, size, count, chosen_time = (0.0, 0.0), 0.0, 0, 0
            link = unit.last_event
            while link:
                event = link - 1
                link, time, value = events[event].previous, events[event].time, values[event, column]
                is_outcome = value == value and (value != 0 or plan[total, 4] != 0)
                if (time < low or time > high) and plan[total, 5] and is_outcome:
                    outside[index, int(time > high)] += 1
                if time < low or time > high or time >= until:
                    continue
                if faults[event, column]:
                    unit_faults[index] = faults[event, column]
                if value != value:
                    continue
                if method < FIRST:
                    so_far, size = add(so_far, (value, 0.0)), size + abs(value)
                elif not count or (time <= chosen_time if method == FIRST else time > chosen_time):
                    so_far, chosen_time = (value, 0.0), time
                count += 1
            if abs(so_far[0]) < _ROUNDING * size:
                so_far = 0.0, 0.0
            if method == ANY:
                totals[index, total] = so_far[0] > 0
            elif method == SUM or (count and method != MEAN):
                totals[index, total] = so_far[0]
            else:
                totals[index, total] = so_far[0] / count if count else np.nan


@inline
def _place(units: Any, order: Any, stop: int, unit: Any) -> int:
    """Count the units among the first `stop` of the order that start before this one."""
    low = 0
    while low < stop:
        middle = (low + stop) // 2
        other = units[order[middle]]
        if other.time < unit.time or (other.time == unit.time and other.position < unit.position):
            low = middle + 1
        else:
            stop = middle
    return low


@kernel
def place_units(units: Any, order: Any, rows: Ints, started: int) -> tuple[int, int]:
    """Put the moved ones of these changed units in their places. Give the first place that changed, and the new end.

    `rows` are in the order of their starts. A start only ever moves to an earlier time, so the search for the first
    of them is not misled by those that stand in their old places.
    """
    first, moved, any_placed = _place(units, order, started, units[rows[0]]), 0, False
    for row in rows:
        moved += units[row].moved
        any_placed |= units[row].moved and units[row].placed
    stop = first if any_placed else started
    for place in range(stop, started):
        if not units[order[place]].moved:
            order[stop] = order[place]
            stop += 1
    end = stop + moved
    for index in range(len(rows) - 1, -1, -1):
        unit = units[rows[index]]
        if unit.moved:
            place = _place(units, order, stop, unit)
            for later in range(stop - 1, place - 1, -1):
                order[later + moved] = order[later]
            moved, stop = moved - 1, place
            order[place + moved], unit.moved, unit.placed = rows[index], False, True
    return first, end
