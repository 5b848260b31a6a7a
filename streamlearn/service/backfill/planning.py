"""Finds what is new in a backfill's files. Each is judged as if those before it had been fed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from streamlearn.batch import HEAD_BYTES, Cursor
from streamlearn.model.overlap import StreamRows, refusal
from streamlearn.model.spec import Spec
from streamlearn.service.backfill import tasks
from streamlearn.service.backfill.tasks import PlannedFile, ReadSummary, TaskRunner
from streamlearn.service.state import sampling
from streamlearn.service.state.context import Context
from streamlearn.sources.locations import Location
from streamlearn.sources.parts import Plan, Recipe
from streamlearn.sources.resume import Known, head_hash, table_of
from streamlearn.store import cursors
from streamlearn.store.catalog import Stream
from streamlearn.store.connection import Connection
from streamlearn.store.samples import Stretch


class FilePlanner:
    """The planner of a backfill's files, which compares their heads with the stream's cursors."""

    def __init__(
        self, context: Context, stream_id: int, runner: TaskRunner, recipe: Recipe, given: Sequence[Location]
    ) -> None:
        self._stream_id, self._runner, self._recipe, self._report = stream_id, runner, recipe, context.report
        self._heads: dict[Location, bytes] = {}
        heads = runner.map(tasks.read_head, ((location, recipe.options) for location in given))
        for location, head in zip(given, heads, strict=True):
            self._heads[location] = head
            self._report("Looking at the files", len(self._heads) / len(given))
        self._known = context.store.reading(self._look_up)

    def _look_up(self, connection: Connection) -> dict[Location, Known]:
        stored = _CursorIndex(cursors.all_cursors(connection, self._stream_id))
        return {
            location: Known(stored.matching(head), cursors.at_path(connection, self._stream_id, location.cursor_path))
            for location, head in self._heads.items()
        }

    def is_stale(self, connection: Connection) -> bool:
        """Tell whether another process has counted some of the files since the planner looked."""
        return self._look_up(connection) != self._known

    def plans(self, specs: Sequence[Spec], again: bool) -> Iterator[PlannedFile]:
        """Plan all files side by side, and then plan again each one that may repeat an earlier file."""
        earlier = _CursorIndex()
        calls = ((location, self._recipe, known, again, specs) for location, known in self._known.items())
        plans = self._runner.map(tasks.plan_file, calls)
        for done, ((location, known), plan) in enumerate(zip(self._known.items(), plans, strict=True), start=1):
            rivals = [cursor for cursor in earlier.matching(self._heads[location]) if _may_repeat(plan, cursor)]
            if rivals and not again:
                together = {cursor.name: cursor for cursor in (*known.cursors, *rivals)}
                with_rivals = replace(known, cursors=list(together.values()))
                plan = self._runner.run(tasks.plan_file, location, self._recipe, with_rivals, again, specs)
            if plan.parts:
                earlier.put(replace(plan.end, version=plan.end.version + 1))
            self._report("Hashing the files", done / len(self._known))
            yield PlannedFile(location, self._recipe, plan)


class RepeatCheck:
    """A check against a file that repeats the rows of the stream, or of an earlier file of the same backfill."""

    def __init__(self, context: Context, stream: Stream, runner: TaskRunner, again: bool) -> None:
        self._context, self._stream, self._runner, self._again = context, stream, runner, again
        self._stretches: list[Stretch] | None = None

    def check(self, file: PlannedFile, summary: ReadSummary) -> None:
        """Judge a file that has been folded, and then count its rows among the known ones."""
        if self._again:
            return
        if self._stretches is None:
            self._stretches = sampling.current_stretches(self._context, self._stream.id)
        if summary.exported:
            logged = sampling.logged_rows(self._context, self._stream.id, *summary.exported.span)
            if summary.exported.is_exported_from(logged, self._stream.live_events):
                raise refusal(file.location.name, f"is an export of {self._stream.name!r} itself")
        known = StreamRows([stretch.sample for stretch in self._stretches])
        if known.suspects_sample(summary.sample) and self._runner.run(tasks.repeats_rows, *file, known):
            cause = f"repeats rows that {self._stream.name!r} has already counted, or that an earlier file holds"
            raise refusal(file.location.name, cause)
        sampling.extend(self._stretches, Stretch(0, 0, summary.sample))


def _may_repeat(plan: Plan, earlier: Cursor) -> bool:
    """Tell whether a file may begin with an earlier one. A Parquet file, with its footer, must equal it."""
    return table_of(earlier) != "parquet" or earlier.hash == plan.end.hash


class _CursorIndex:
    """An index that finds cursors by the head of a file, without a look at each."""

    def __init__(self, found: Iterable[Cursor] = ()) -> None:
        # Cursors are grouped by the size of their head, then by its hash, and then by their own name.
        self._groups: dict[int, dict[str, dict[str, Cursor]]] = defaultdict(dict)
        self._group_of: dict[str, dict[str, Cursor]] = {}
        for cursor in found:
            self.put(cursor)

    def put(self, cursor: Cursor) -> None:
        """Add a cursor, in the place of any earlier version of it."""
        self._group_of.get(cursor.name, {}).pop(cursor.name, None)
        group = self._groups[min(cursor.size, HEAD_BYTES)].setdefault(cursor.head, {})
        group[cursor.name] = cursor
        self._group_of[cursor.name] = group

    def matching(self, head: bytes) -> list[Cursor]:
        """Return the cursors whose content starts as a file with this head does, sorted by name."""
        groups = (heads.get(head_hash(head[:size]), {}) for size, heads in self._groups.items() if size <= len(head))
        return sorted((cursor for group in groups for cursor in group.values()), key=lambda cursor: cursor.name)
