"""Changes as readable text."""

from collections.abc import Callable
from datetime import datetime, time

from streamlearn.cli.tables import Writer, table
from streamlearn.readable import counted
from streamlearn.service.asking.changes import Changes


def changes_text(result: Changes, writer_of: Callable[[str], Writer]) -> str:
    found = counted(len(result.changes), "change") if result.changes else "no change"
    among = counted(result.n, "event" if result.pending is None else "unit")
    heading = f"{result.model}: {found} in {among}, up to position {result.position:,}"
    if not result.changes:
        return heading
    write, rows = writer_of(result.model), []
    times = _times([change.time for change in result.changes if change.time])
    for number, change in enumerate(result.changes):
        interval = "[{:,}, {:,}]".format(*change.position_interval)
        names = [*change.key.values(), *filter(None, [change.term]), *times[number : number + 1]]
        rows.append([*names, change.position, interval, change.noticed_at, *change.levels(write)])
    first = result.changes[0]
    named = [*first.key, *(name for name in ("term", "time") if getattr(first, name))]
    headings = [*named, "position", "position_interval", "noticed_at", "before", "after"]
    return f"{heading}\n\n{table(headings, rows, left=len(named))}"


def _times(moments: list[datetime]) -> list[str]:
    """Write times in UTC, or as dates if all fall at midnight."""
    are_dates = all(moment.time() == time.min for moment in moments)
    return [f"{moment:%Y-%m-%d}" if are_dates else f"{moment:%Y-%m-%d %H:%M:%S} UTC" for moment in moments]
