"""Refolding a log from its start or its checkpoint, to check the stored state against it or to replace that."""

from collections.abc import Sequence
from os import PathLike

from streamlearn.errors import DamagedError
from streamlearn.service.backfill.run import verify_files
from streamlearn.service.history.verifier import Digests, Verifier, differences, stored_digests
from streamlearn.service.pipeline import ahead
from streamlearn.service.results import Replayed
from streamlearn.service.state.context import Context
from streamlearn.service.state.learner import Learner
from streamlearn.sources.locations import locations
from streamlearn.store import catalog, segments, snapshots
from streamlearn.store.catalog import StoredModel, Stream
from streamlearn.store.connection import Connection
from streamlearn.store.log import Log

_READ_AHEAD_BYTES = 2**26


def replay(context: Context, name: str, rebuild: bool) -> Replayed:
    def begin(connection: Connection) -> tuple[Stream, list[tuple[StoredModel, Digests]]]:
        stream = catalog.stream_named(connection, name)
        if (end := segments.end(connection, stream.id)) > stream.position:
            raise DamagedError(
                f"{name!r} stands at position {stream.position:,}, but its log goes on to {end:,}, so the database "
                "is damaged; restore it from a backup or an export."
            )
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
    notes = differences(checks.items(), remedy) + [note for each in verifiers.values() for note in each.notes]
    return Replayed(stream=name, position=stream.position, models=checks, rebuilt=rebuild, notes=notes)


def replay_files(context: Context, name: str, patterns: Sequence[str | PathLike[str]], dask: str | None) -> Replayed:
    """Replay a log, and also fold each backfill's files again to compare with its stored statistics."""
    given = locations(patterns)
    return verify_files(context, replay(context, name, rebuild=False), given, dask)


def _keep_only_new_snapshots(context: Context, learner: Learner) -> None:
    """Replace a model's snapshots.

    The old ones go last: should the log turn out damaged, they are all that is left of what lies beyond.
    """
    learner.save()
    with context.store.write() as connection:
        for position in set(snapshots.positions(connection, learner.model)) - set(learner.saved):
            snapshots.drop(connection, learner.model, position)
    context.stream(learner.model.stream_id).forget(learner.model)
