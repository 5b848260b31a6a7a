"""A backfill's files folded again: for a model that came later, or to check what is stored."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import PurePath

from streamlearn.batch import HEAD_BYTES
from streamlearn.cluster import scan
from streamlearn.cluster.fold import Folded, Job, Planned, fold_files
from streamlearn.cluster.runner import Runner
from streamlearn.errors import InputError
from streamlearn.model.spec import Spec
from streamlearn.service.state.backfilled import BackfillEntry, EntryFile
from streamlearn.service.state.learner import Reporter
from streamlearn.sources.locations import Location, locations
from streamlearn.sources.options import Options
from streamlearn.sources.parts import Recipe
from streamlearn.sources.resume import head_hash


class Refolder:
    """A file is looked for among those `given`, by its content, and else where it lay."""

    def __init__(self, runner: Runner, stream: str, given: Sequence[Location], report: Reporter) -> None:
        self._runner, self._stream, self._given, self._report = runner, stream, given, report
        self._heads = cache(self._read_heads)
        self.used_up: set[Location] = set()  # Given files that were folded, and are too short for a cursor to vouch for

    def _read_heads(self, options: Options) -> dict[Location, bytes]:
        calls = ((location, options) for location in self._given)
        return dict(zip(self._given, self._runner.map(scan.head_if_readable, calls), strict=True))

    def among_given(self, entry: BackfillEntry) -> list[Location | None]:
        """For each of the entry's files, the given one that has its content."""
        heads, alike = self._heads(entry.options), dict[tuple[int, str], list[Location]]()
        for size in {min(file.size, HEAD_BYTES) for file in entry.files}:
            for location, head in heads.items():
                alike.setdefault((size, head_hash(head[:size])), []).append(location)

        taken: set[Location] = set()

        def holder(file: EntryFile) -> Location | None:
            """The likeliest is tried first, since each try hashes a file."""
            options, end, name = _recipe(entry, file).options, file.cursors()[1], PurePath(file.name).name
            candidates = alike.get((min(file.size, HEAD_BYTES), file.head), [])
            unmoved = [location.name for location in candidates] == [file.name]  # Its fold will verify it.
            for location in sorted(
                candidates, key=lambda other: (other.name != file.name, other in taken, not other.name.endswith(name))
            ):
                if unmoved or all(self._runner.map(scan.begins_with, [(location, options, end)])):
                    taken.add(location)
                    if len(heads[location]) == file.size < HEAD_BYTES:
                        self.used_up.add(location)
                    return location
            return None

        return list(map(holder, entry.files))

    def fold(
        self, position: int, entry: BackfillEntry, found: Sequence[Location | None], specs: Sequence[Spec]
    ) -> Folded:
        places = [place or self._where_it_lay(position, file) for place, file in zip(found, entry.files, strict=True)]
        calls = [
            (place, _recipe(entry, file), *file.cursors()) for place, file in zip(places, entry.files, strict=True)
        ]
        plans = self._runner.map(scan.plan_again, calls)
        planned = [Planned(place, recipe, plan) for (place, recipe, *_), plan in zip(calls, plans, strict=True)]
        total, accounts = fold_files(self._runner, Job(self._stream, specs, entry.began), planned, self._report)
        for place, file, account in zip(places, entry.files, accounts, strict=True):
            if (account.accepted, account.rejected.total()) != (file.accepted, file.rejected):
                raise InputError(
                    f"{place.name} now gives {account.accepted:,} events, and gave {file.accepted:,} when it was "
                    "backfilled; use the STREAMLEARN_MAX_RECORD_BYTES and the version of streamlearn of that time."
                )
        return total

    def _where_it_lay(self, position: int, file: EntryFile) -> Location:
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
