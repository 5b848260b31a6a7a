"""Refolding a log from position 0, to check the stored state against it or to replace that."""

from collections.abc import Iterable, Mapping

from streamlearn.errors import DamagedError
from streamlearn.model.snapshot import digest
from streamlearn.service.context import Context
from streamlearn.service.learner import Learner
from streamlearn.service.pipeline import ahead
from streamlearn.service.results import Check, Replayed
from streamlearn.store import catalog, log, snapshots
from streamlearn.store.catalog import StoredModel
from streamlearn.store.connection import Connection
from streamlearn.store.log import Run

_READ_AHEAD_BYTES = 2**26

Digests = Mapping[int, str | None]  # By position; None for a damaged snapshot


class Verifier:
    """Folds one model from the start, and compares its digests with the expected ones on the way."""

    def __init__(self, learner: Learner, expected: Digests) -> None:
        self.learner, self._expected = learner, expected
        self._pending = sorted(expected, reverse=True)
        self._first_difference: int | None = None
        self._compare()

    def learn(self, run: Run) -> None:
        while self.learner.position < run.stop:
            self.learner.learn(run.between(self.learner.position, self._pending[-1] if self._pending else run.stop))
            self._compare()

    def _compare(self) -> None:
        due = self._pending[-1:] == [self.learner.position]
        if due and digest(self.learner.statistics) != self._expected[self._pending.pop()]:
            self._first_difference, self._pending = self.learner.position, []

    def check(self) -> Check:
        difference = (
            self._pending[-1] if self._pending else self._first_difference
        )  # One past the log's end differs too.
        found = digest(self.learner.statistics)
        return Check(
            digest=found, matches=difference is None, snapshots=len(self._expected), first_difference=difference
        )


def replay(context: Context, name: str, rebuild: bool) -> Replayed:
    store = context.store
    with store.read() as connection:
        stream = catalog.stream_named(connection, name)
        models = catalog.models_of(connection, stream.id)
        verifiers = [Verifier(Learner(store, model), stored_digests(connection, model)) for model in models]
    for verifier in verifiers:
        verifier.learner.saving = rebuild
    with ahead(log.read(store, stream.id, 0, stream.position, None), _READ_AHEAD_BYTES, lambda run: run.cost) as runs:
        for run in runs:
            for verifier in verifiers:
                verifier.learn(run)
            context.report(f"Replaying {name}", run.stop / stream.position)
    if rebuild:
        for verifier in verifiers:
            _keep_only_new_snapshots(context, verifier.learner)
    checks = {verifier.learner.model.name: verifier.check() for verifier in verifiers}
    remedy = "its snapshots were replaced" if rebuild else "'replay --rebuild' replaces its snapshots"
    return Replayed(
        stream=name, position=stream.position, models=checks, rebuilt=rebuild, notes=differences(checks.items(), remedy)
    )


def stored_digests(connection: Connection, model: StoredModel) -> Digests:
    digests: dict[int, str | None] = {}
    for position in snapshots.positions(connection, model):
        try:
            if head := snapshots.header(connection, model, position):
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
    context.forget(learner.model)


def differences(checks: Iterable[tuple[str, Check]], remedy: str) -> list[str]:
    return [
        f"The stored state of {name} first differs from the log at position {check.first_difference:,}; {remedy}."
        for name, check in checks
        if not check.matches
    ]
