"""A stream's samples of row hashes, brought up to date when a file is to be compared with them.

So appending an event does no work for them, and they cover every event, by whichever way or version it came.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from streamlearn.errors import DamagedError, StoreError
from streamlearn.model.overlap import Numbered
from streamlearn.model.rowhash import HASH_VERSION
from streamlearn.model.samples import Hashed, Hasher, Sample
from streamlearn.service.state.backfilled import entry_at
from streamlearn.service.state.context import Context
from streamlearn.store import catalog, samples
from streamlearn.store.log import Log
from streamlearn.store.run import Run
from streamlearn.store.samples import Stretch, end_of

_MOST_STRETCHES = 128  # With the next, this bounds what a feed loads, however long the log is.
_MERGED_HASHES = 1024
_RECENT_STRETCHES = 32  # These are never merged, since the newest rows are the likeliest to come again.
_STRETCH_EVENTS = 2**15


def current_stretches(context: Context, stream_id: int) -> list[Stretch]:
    """Return the stretches that cover all of the log."""
    stretches, stream = context.store.reading(lambda c: (samples.load(c, stream_id), catalog.stream(c, stream_id)))
    log, reached = context.log(stream_id), end_of(stretches)
    if reached >= stream.position:
        return stretches
    retractions = log.retractions(stream.position)
    voided = retractions.targets[retractions.positions > reached]
    for place, (start, stop, _) in enumerate(stretches):
        if ((voided > start) & (voided <= stop)).any():
            parts = [part.sample for part in _sampled(log, start, stop, stream.position)]
            stretches[place] = Stretch(start, stop, Sample.joined(parts, _MERGED_HASHES))
    for stretch in _sampled(log, reached, stream.position, stream.position):
        extend(stretches, stretch)
        context.report(f"Sampling the rows of {stream.name}", stretch.stop / stream.position)
    keep(context, stream_id, stretches)
    return stretches


def extend(stretches: list[Stretch], stretch: Stretch) -> None:
    """Add a stretch. Once there are too many, the two smallest neighbours among the older ones become one."""
    stretches.append(stretch)
    if len(stretches) > _MOST_STRETCHES:
        sizes = np.array([each.sample.events for each in stretches[:-_RECENT_STRETCHES]])
        place = int((sizes[:-1] + sizes[1:]).argmin())
        first, second = stretches[place : place + 2]
        merged = Sample.joined([first.sample, second.sample], _MERGED_HASHES)
        stretches[place : place + 2] = [Stretch(first.start, second.stop, merged)]


def keep(context: Context, stream_id: int, stretches: Sequence[Stretch]) -> None:
    """Store the stretches, if the database can be written to."""
    with suppress(StoreError):
        context.store.writing(lambda connection: samples.save(connection, stream_id, stretches))


def logged_rows(context: Context, stream_id: int, start: int, stop: int) -> Numbered:
    """Return the live events after position `start` and up to `stop`, as an export would have them."""
    stream, models = context.store.reading(lambda c: (catalog.stream(c, stream_id), catalog.models_of(c, stream_id)))
    log, types = context.log(stream_id), catalog.types_of(stream, models)
    retractions = log.retractions(stream.position)
    parts = [Numbered(np.zeros(0, np.int64), np.zeros(0, np.uint64))]
    for run in map(retractions.live, _sound_runs(log, start, min(stop, stream.position))):
        if run.events.count:
            parts.append(Numbered.of(run.positions, run.events, types))
    return Numbered(*map(np.concatenate, zip(*parts, strict=True)))


def _sampled(log: Log, start: int, stop: int, position: int) -> Iterator[Stretch]:
    """Yield stretches from `start` to `stop`, without the events that were retracted up to `position`."""
    retractions, hasher, waiting = log.retractions(position), Hasher(), list[Hashed]()

    def sample_waiting() -> Sample:
        sample = Sample.of(Hashed.joined(waiting)) if waiting else Sample()
        waiting.clear()
        return sample

    events = 0
    for run in map(retractions.live, _sound_runs(log, start, stop)):
        if run.kind == "backfill":
            if start < run.start:
                yield Stretch(start, run.start, sample_waiting())
            yield Stretch(run.start, run.stop, _backfill_sample(log, run.stop))
            start, events = run.stop, 0
            continue
        if run.events.count:
            waiting.append(hasher.enough(run.events))
            events += run.events.count
        if events >= _STRETCH_EVENTS:
            yield Stretch(start, run.stop, sample_waiting())
            start, events = run.stop, 0
    if start < stop:
        yield Stretch(start, stop, sample_waiting())


def _backfill_sample(log: Log, position: int) -> Sample:
    sample = entry_at(log, position).sample
    return sample if sample and sample.version == HASH_VERSION else Sample()


def _sound_runs(log: Log, start: int, stop: int) -> Iterator[Run]:
    """Yield the log's entries, but for those of damaged segments, which must not keep new events out."""
    try:
        for run in log.read(start, stop, None):
            start = run.stop
            yield run
    except DamagedError:
        for outline in log.outlines(start, stop):
            with suppress(DamagedError):
                yield from log.read(max(outline.start, start), min(outline.position, stop), None)
