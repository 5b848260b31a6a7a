"""Folds an earlier backfill's files again: for a model that came later, or to check what is stored."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath

from streamlearn.batch import HEAD_BYTES
from streamlearn.errors import InputError
from streamlearn.model.spec import Spec
from streamlearn.service.backfill import tasks
from streamlearn.service.backfill.tasks import FoldJob, FoldResult, PlannedFile, TaskRunner, fold_files
from streamlearn.service.state.backfilled import BackfillEntry, EntryFile
from streamlearn.service.state.learner import Reporter
from streamlearn.sources.locations import Location, locations
from streamlearn.sources.options import Options
from streamlearn.sources.parts import Recipe
from streamlearn.sources.resume import head_hash


class Refolder:
    """A reader of earlier backfills. It looks for each file among those `given`, by content, and else where it lay."""

    def __init__(self, runner: TaskRunner, stream: str, given: Sequence[Location], report: Reporter) -> None:
        self._runner, self._stream, self._given, self._report = runner, stream, given, report
        self._heads: dict[Options, dict[Location, bytes]] = {}
        # These given files were found in an earlier backfill, and are too short for a cursor to vouch for them.
        self.already_counted: set[Location] = set()

    def find_among_given(self, entry: BackfillEntry) -> list[Location | None]:
        """Return, for each of an entry's files, the given file that has its content, if there is one."""
        heads = self._read_heads(entry.options)
        by_head: dict[tuple[int, str], list[Location]] = {}
        for size in {min(file.size, HEAD_BYTES) for file in entry.files}:
            for location, head in heads.items():
                by_head.setdefault((size, head_hash(head[:size])), []).append(location)
        found: list[Location | None] = []
        taken: set[Location] = set()
        for file in entry.files:
            match = self._find(entry, file, by_head.get((min(file.size, HEAD_BYTES), file.head), []), taken)
            found.append(match)
            if match is not None:
                taken.add(match)
                if len(heads[match]) == file.size < HEAD_BYTES:
                    self.already_counted.add(match)
        return found

    def _read_heads(self, options: Options) -> dict[Location, bytes]:
        if options not in self._heads:
            heads = self._runner.map(tasks.read_head_if_decodable, ((location, options) for location in self._given))
            self._heads[options] = dict(zip(self._given, heads, strict=True))
        return self._heads[options]

    def _find(
        self, entry: BackfillEntry, file: EntryFile, candidates: list[Location], taken: set[Location]
    ) -> Location | None:
        """Find the candidate that has a file's content. The likeliest is tried first, since each try hashes a file."""
        if [location.name for location in candidates] == [file.name]:
            return candidates[0]  # The file has not moved, and its fold will verify it.
        options, base_name = _recipe(entry, file).options, PurePath(file.name).name
        _, end = file.cursors()
        likeliest_first = sorted(
            candidates, key=lambda other: (other.name != file.name, other in taken, not other.name.endswith(base_name))
        )
        for location in likeliest_first:
            if self._runner.run(tasks.begins_with, location, options, end):
                return location
        return None

    def fold(
        self, position: int, entry: BackfillEntry, found: Sequence[Location | None], specs: Sequence[Spec]
    ) -> FoldResult:
        """Fold an entry's files for these specs. `found` is what `find_among_given` returned for the entry."""
        places = [
            place or self._original_location(position, file) for place, file in zip(found, entry.files, strict=True)
        ]
        calls = [
            (place, _recipe(entry, file), *file.cursors()) for place, file in zip(places, entry.files, strict=True)
        ]
        plans = self._runner.map(tasks.plan_file_again, calls)
        planned = [PlannedFile(place, recipe, plan) for (place, recipe, *_), plan in zip(calls, plans, strict=True)]
        total, summaries = fold_files(self._runner, FoldJob(self._stream, specs, entry.began), planned, self._report)
        for place, file, summary in zip(places, entry.files, summaries, strict=True):
            if (summary.tally.accepted, summary.rejected) != (file.accepted, file.rejected):
                raise InputError(
                    f"{place.name} now gives {summary.tally.accepted:,} events, and gave {file.accepted:,} when it was "
                    "backfilled; use the STREAMLEARN_MAX_RECORD_BYTES and the version of streamlearn of that time."
                )
        return total

    def _original_location(self, position: int, file: EntryFile) -> Location:
        try:
            return locations([file.name])[0]
        except InputError as error:
            raise InputError(
                f"{str(error).rstrip('.')}, which the backfill at position {position:,} of {self._stream!r} needs; "
                "name that file where it is now, with any credentials."
            ) from None


def _recipe(entry: BackfillEntry, file: EntryFile) -> Recipe:
    options = replace(entry.options, format=file.format)
    return Recipe(options, entry.types, entry.part_bytes, entry.part_rows, entry.readers)
