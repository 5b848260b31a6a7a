"""Refolding a log from position 0, to check the stored state against it or to replace that."""

from collections.abc import Iterator, Sequence
from functools import partial
from os import PathLike

from streamlearn.cluster.runner import running
from streamlearn.errors import DamagedError
from streamlearn.model.snapshot import digest
from streamlearn.service.history.refold import Refolder
from streamlearn.service.history.verifier import Digests, Verifier, differences, stored_digests
from streamlearn.service.pipeline import ahead
from streamlearn.service.results import Replayed, counted
from streamlearn.service.state import backfilled
from streamlearn.service.state.context import Context
from streamlearn.service.state.learner import Learner
from streamlearn.sources.locations import locations
from streamlearn.store import backfills, catalog, segments, snapshots
from streamlearn.store.backfills import Place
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
    """Also fold each backfill's files again, and compare with its stored statistics."""
    given, replayed = locations(patterns), replay(context, name, rebuild=False)
    stream, models = context.store.reading(
        lambda c: (found := catalog.stream_named(c, name), catalog.models_of(c, found.id))
    )
    checks, notes, files = dict(replayed.models), list(replayed.notes), 0
    with running(dask, None) as runner:
        refolder = Refolder(runner, name, given, context.report)
        for position, entry in backfilled.entries(context.log(stream.id), replayed.position):
            files += len(entry.files)
            for model in _differing(context, refolder, position, entry, [m for m in models if m.name in checks]):
                first = min(position, checks[model].first_difference or position)
                checks[model] = checks[model].model_copy(update={"matches": False, "first_difference": first})
                notes.append(
                    f"The statistics of {model} in the backfill at position {position:,} are not those of its files; "
                    "backfill a new stream."
                )
    notes.append(f"Folded {counted(files, 'backfilled file')} again.")
    return replayed.model_copy(update={"models": checks, "notes": notes})


def _differing(
    context: Context, refolder: Refolder, position: int, entry: backfilled.BackfillEntry, models: list[StoredModel]
) -> Iterator[str]:
    def stored(model: StoredModel, connection: Connection) -> str | None:
        if position not in backfills.positions(connection, model.stream_id, model.spec):
            return None
        return backfills.summary(connection, Place.of(model.stream_id, model.spec, position)).header.digest

    expected = [(model, found) for model in models if (found := context.store.reading(partial(stored, model)))]
    folded = refolder.fold(position, entry, refolder.among_given(entry), [model.spec for model, _ in expected])
    for (model, found), statistics in zip(expected, folded.statistics, strict=True):
        if digest(statistics) != found:
            yield model.name


def _keep_only_new_snapshots(context: Context, learner: Learner) -> None:
    """The old ones go last: should the log turn out damaged, they are all that is left of what lies beyond."""
    learner.save()
    with context.store.write() as connection:
        for position in set(snapshots.positions(connection, learner.model)) - set(learner.saved):
            snapshots.drop(connection, learner.model, position)
    context.stream(learner.model.stream_id).forget(learner.model)
