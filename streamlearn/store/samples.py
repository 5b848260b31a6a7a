"""Samples of a log's row hashes. Like snapshots they only save time: the log can give them again."""

from collections.abc import Sequence
from typing import NamedTuple

from pydantic import ValidationError
from sqlalchemy import Connection, delete, insert, select

from streamlearn.model.rowhash import HASH_VERSION
from streamlearn.model.samples import Sample
from streamlearn.store import catalog
from streamlearn.store.tables import row_samples


class Stretch(NamedTuple):
    """The sample of the live events after position `start` and up to `stop`."""

    start: int
    stop: int
    sample: Sample


def load(connection: Connection, stream_id: int) -> list[Stretch]:
    """Return the stretches from the log's start, up to the first that is missing, damaged or of other hashes."""
    query = select(row_samples.c.start, row_samples.c.stop, row_samples.c.sample).filter_by(stream_id=stream_id)
    stretches: list[Stretch] = []
    for start, stop, text in connection.execute(query.order_by(row_samples.c.stop)).all():
        try:
            sample = Sample.model_validate_json(text)
        except ValidationError:
            break
        if start != end_of(stretches) or sample.version != HASH_VERSION:
            break
        stretches.append(Stretch(start, stop, sample))
    return stretches


def save(connection: Connection, stream_id: int, stretches: Sequence[Stretch]) -> None:
    """Replace the stored stretches, unless another process has stored later ones. Only the difference is written."""
    stream = catalog.stream(connection, stream_id, lock=True)
    stored = load(connection, stream_id)
    if not end_of(stored) < end_of(stretches) <= stream.position:
        return
    unchanged = [stretch.stop for stretch in set(stored) & set(stretches)]
    connection.execute(delete(row_samples).filter_by(stream_id=stream_id).where(row_samples.c.stop.not_in(unchanged)))
    rows = [
        {"stream_id": stream_id, "start": start, "stop": stop, "sample": sample.model_dump_json()}
        for start, stop, sample in stretches
        if stop not in unchanged
    ]
    connection.execute(insert(row_samples), rows)


def end_of(stretches: Sequence[Stretch]) -> int:
    return stretches[-1].stop if stretches else 0
