"""Which of a backfill's files are new, and from where. Each is judged as if those before it had been fed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from streamlearn.batch import HEAD_BYTES, Cursor
from streamlearn.cluster import scan
from streamlearn.cluster.fold import Account, Planned
from streamlearn.cluster.runner import Call, Runner
from streamlearn.model.overlap import StreamRows, refusal
from streamlearn.model.spec import Spec
from streamlearn.service.state import sampling
from streamlearn.service.state.context import Context
from streamlearn.sources.locations import Location
from streamlearn.sources.parts import Plan, Recipe
from streamlearn.sources.resume import Known, head_hash, table_of
from streamlearn.store import cursors
from streamlearn.store.catalog import Stream
from streamlearn.store.connection import Connection
from streamlearn.store.samples import Stretch


class Planner:
    """Looks at the files' heads, and at what the stream knows of them."""

    def __init__(
        self, context: Context, stream_id: int, runner: Runner, recipe: Recipe, given: Sequence[Location]
    ) -> None:
        self._stream_id, self._runner, self._recipe, self._report = stream_id, runner, recipe, context.report
        self._heads: dict[Location, bytes] = {}
        heads = runner.map(scan.head, ((location, recipe.options) for location in given))
        for location, head in zip(given, heads, strict=True):
            self._heads[location] = head
            self._report("Looking at the files", len(self._heads) / len(given))
        self._known = context.store.reading(self._look_up)

    def _look_up(self, connection: Connection) -> dict[Location, Known]:
        stored = _ByHead(cursors.all_cursors(connection, self._stream_id))
        return {
            location: Known(stored.alike(head), cursors.at_path(connection, self._stream_id, location.cursor_path))
            for location, head in self._heads.items()
        }

    def is_overtaken(self, connection: Connection) -> bool:
        """Whether another process has since counted some of the files."""
        return self._look_up(connection) != self._known

    def plans(self, specs: Sequence[Spec], again: bool) -> Iterator[Planned]:
        """All are made side by side. That of a file which may repeat an earlier one is then made anew."""

        def call(location: Location, known: Known) -> Call:
            return location, self._recipe, known, again, specs

        earlier = _ByHead()
        plans = self._runner.map(scan.plan, (call(*file) for file in self._known.items()))
        for done, ((location, known), plan) in enumerate(zip(self._known.items(), plans, strict=True), start=1):
            rivals = [cursor for cursor in earlier.alike(self._heads[location]) if _may_repeat(plan, cursor)]
            if rivals and not again:
                together = {cursor.name: cursor for cursor in (*known.cursors, *rivals)}
                (plan,) = self._runner.map(scan.plan, [call(location, replace(known, cursors=[*together.values()]))])
            if plan.parts:
                earlier.put(replace(plan.end, version=plan.end.version + 1))
            self._report("Hashing the files", done / len(self._known))
            yield Planned(location, self._recipe, plan)


class RepeatCheck:
    """Refuses a file that repeats the rows of the stream, or of an earlier file of the same backfill."""

    def __init__(self, context: Context, stream: Stream, runner: Runner, again: bool) -> None:
        self._context, self._stream, self._runner, self._again = context, stream, runner, again
        self._stretches: list[Stretch] | None = None

    def check(self, file: Planned, account: Account) -> None:
        """Judge a file that has been folded, and then count its rows among the known ones."""
        if self._again:
            return
        if self._stretches is None:
            self._stretches = sampling.current_stretches(self._context, self._stream.id)
        if account.exported:
            logged = sampling.logged_rows(self._context, self._stream.id, *account.exported.span)
            if account.exported.is_exported_from(logged, self._stream.live_events):
                raise refusal(file.location.name, f"is an export of {self._stream.name!r} itself")
        known = StreamRows([stretch.sample for stretch in self._stretches])
        if known.suspects_sample(account.sample) and all(self._runner.map(scan.repeats, [(*file, known)])):
            cause = f"repeats rows that {self._stream.name!r} has already counted, or that an earlier file holds"
            raise refusal(file.location.name, cause)
        sampling.extend(self._stretches, Stretch(0, 0, account.sample))


def _may_repeat(plan: Plan, earlier: Cursor) -> bool:
    """A Parquet file ends with its footer, so no longer one begins with it."""
    return table_of(earlier) != "parquet" or earlier.hash == plan.end.hash


class _ByHead:
    """Cursors, to be found by the start of a file without a look at each."""

    def __init__(self, found: Iterable[Cursor] = ()) -> None:
        self._groups: dict[int, dict[str, dict[str, Cursor]]] = defaultdict(dict)  # By the head's size, hash and name
        self._group_of: dict[str, dict[str, Cursor]] = {}
        for cursor in found:
            self.put(cursor)

    def put(self, cursor: Cursor) -> None:
        """In the place of its earlier version."""
        self._group_of.get(cursor.name, {}).pop(cursor.name, None)
        group = self._group_of[cursor.name] = self._groups[min(cursor.size, HEAD_BYTES)].setdefault(cursor.head, {})
        group[cursor.name] = cursor

    def alike(self, head: bytes) -> list[Cursor]:
        groups = (heads.get(head_hash(head[:size]), {}) for size, heads in self._groups.items() if size <= len(head))
        return sorted((cursor for group in groups for cursor in group.values()), key=lambda cursor: cursor.name)
