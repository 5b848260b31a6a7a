"""A model folded from the log's start or its checkpoint, and held against the digests that it should have."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

from streamlearn.errors import BackfilledError, DamagedError
from streamlearn.model.snapshot import digest
from streamlearn.service.results import Check
from streamlearn.service.state.learner import Learner
from streamlearn.store import snapshots
from streamlearn.store.catalog import StoredModel
from streamlearn.store.connection import Connection
from streamlearn.store.log import Log
from streamlearn.store.run import Run

Digests = Mapping[int, str | None]  # By position; None for a damaged snapshot


class Verifier:
    """A verifier folds one model from the start, and compares its digests with the expected ones on the way.

    A model that lacks a backfill is checked up to it, and `notes` then says so.
    """

    def __init__(self, log: Log, model: StoredModel, expected: Digests, saving: bool) -> None:
        self.learner, self._expected = Learner(log, model), expected
        self._verified: set[int] = set()
        self._pending = sorted(expected, reverse=True)
        self._first_difference: int | None = None
        self.notes: list[str] = []
        self.learner.saving = saving
        self.learner.trusted = self.learner.saved if saving else self._verified
        self.learner.seek(self.learner.revision.expired)
        self._without_erased = log.retractions(0).live
        self._compare(self.learner.position)

    def learn(self, run: Run) -> None:
        """Fold the next run.

        After a retraction it falls behind, until a digest is due: only then is it worth refolding.
        """
        start = run.start
        while start < run.stop:
            part = run.between(start, self._pending[-1] if self._pending and self._pending[-1] > start else run.stop)
            start = part.stop
            with suppress(BackfilledError):
                if part.kind != "retractions" and self.learner.position == part.start:
                    self.learner.learn(self._without_erased(part))
                    self.learner.save_if_due()
                self._compare(start)

    def _compare(self, position: int) -> None:
        if self._pending[-1:] == [position]:
            self.learner.seek(position)
            if digest(self.learner.statistics) == self._expected[self._pending.pop()]:
                self._verified.add(position)
            else:
                self._first_difference, self._pending = position, []

    def check(self, position: int) -> Check:
        try:
            self.learner.seek(position)
        except BackfilledError as error:
            self.learner.seek(error.position - 1)
            self.notes = [f"{error} It was replayed up to there."]
        difference = self._pending[-1] if self._pending else self._first_difference  # One past the end differs too.
        found, compared = digest(self.learner.statistics), len(self._expected)
        return Check(digest=found, matches=difference is None, snapshots=compared, first_difference=difference)


def stored_digests(connection: Connection, model: StoredModel) -> Digests:
    digests: dict[int, str | None] = {}
    for position in snapshots.positions(connection, model):
        try:
            head = snapshots.header(connection, model, position)
            for _ in snapshots.parts(connection, model, position, head, None):
                pass  # Each part's checksum ties it to the digest.
            digests[position] = head.digest
        except DamagedError:
            digests[position] = None
    return digests


def differences(checks: Iterable[tuple[str, Check]], remedy: str) -> list[str]:
    return [
        f"The stored state of {name} first differs from the log at position {check.first_difference:,}; {remedy}."
        for name, check in checks
        if not check.matches
    ]
