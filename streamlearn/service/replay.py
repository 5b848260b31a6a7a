"""Refolding a log from position 0, to check the stored state against it or to replace that."""

from collections.abc import Iterable, Mapping

from streamlearn.errors import DamagedError
from streamlearn.model.snapshot import digest
from streamlearn.service.context import Context
from streamlearn.service.learner import Learner
from streamlearn.service.pipeline import ahead
from streamlearn.service.results import Check, Replayed
from streamlearn.store import catalog, snapshots
from streamlearn.store.catalog import StoredModel, Stream
from streamlearn.store.connection import Connection
from streamlearn.store.log import Log
from streamlearn.store.run import Run

_READ_AHEAD_BYTES = 2**26

Digests = Mapping[int, str | None]  # By position; None for a damaged snapshot


class Verifier:
    """Folds one model from the start, and compares its digests with the expected ones on the way."""

    def __init__(self, log: Log, model: StoredModel, expected: Digests, saving: bool) -> None:
        self.learner, self._expected = Learner(log, model), expected
        self._verified: set[int] = set()
        self._pending = sorted(expected, reverse=True)
        self._first_difference: int | None = None
        self.learner.saving = saving
        self.learner.trusted = self.learner.saved if saving else self._verified
        self._compare(0)

    def learn(self, run: Run) -> None:
        """After a retraction it falls behind, until a digest is due: only then is it worth refolding."""
        start = run.start
        while start < run.stop:
            part = run.between(start, self._pending[-1] if self._pending else run.stop)
            if part.kind == "events" and self.learner.position == start:
                self.learner.learn(part)
                self.learner.save_if_due()
            self._compare(start := part.stop)

    def _compare(self, position: int) -> None:
        if self._pending[-1:] == [position]:
            self.learner.seek(position)
            if digest(self.learner.statistics) == self._expected[self._pending.pop()]:
                self._verified.add(position)
            else:
                self._first_difference, self._pending = position, []

    def check(self, position: int) -> Check:
        self.learner.seek(position)
        difference = self._pending[-1] if self._pending else self._first_difference  # One past the end differs too.
        found, compared = digest(self.learner.statistics), len(self._expected)
        return Check(digest=found, matches=difference is None, snapshots=compared, first_difference=difference)


def replay(context: Context, name: str, rebuild: bool) -> Replayed:
    def begin(connection: Connection) -> tuple[Stream, list[tuple[StoredModel, Digests]]]:
        stream = catalog.stream_named(connection, name)
        return stream, [
            (model, stored_digests(connection, model)) for model in catalog.models_of(connection, stream.id)
        ]

    stream, stored = context.store.reading(begin)
    log = Log(context.store, stream.id)
    verifiers = {model.name: Verifier(log, model, digests, saving=rebuild) for model, digests in stored}
    with ahead(log.read(0, stream.position, None), _READ_AHEAD_BYTES, lambda run: run.cost) as runs:
        for run in runs:
            for verifier in verifiers.values():
                verifier.learn(run)
            context.report(f"Replaying {name}", run.stop / stream.position)
    checks = {model: verifier.check(stream.position) for model, verifier in verifiers.items()}
    for verifier in verifiers.values() if rebuild else ():
        _keep_only_new_snapshots(context, verifier.learner)
    remedy = "its snapshots were replaced" if rebuild else "'replay --rebuild' replaces its snapshots"
    notes = differences(checks.items(), remedy)
    return Replayed(stream=name, position=stream.position, models=checks, rebuilt=rebuild, notes=notes)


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


def _keep_only_new_snapshots(context: Context, learner: Learner) -> None:
    """The old ones go last: should the log turn out damaged, they are all that is left of what lies beyond."""
    learner.save()
    with context.store.write() as connection:
        for position in set(snapshots.positions(connection, learner.model)) - set(learner.saved):
            snapshots.drop(connection, learner.model, position)
    context.forget(learner.model.id)


def differences(checks: Iterable[tuple[str, Check]], remedy: str) -> list[str]:
    return [
        f"The stored state of {name} first differs from the log at position {check.first_difference:,}; {remedy}."
        for name, check in checks
        if not check.matches
    ]
