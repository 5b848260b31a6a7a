"""The daemon's half of the work that a client begins: it has read a source, and sends it on in parts."""

from collections.abc import Collection

import polars as pl

from streamlearn.errors import InputError
from streamlearn.model.arrow import to_arrow
from streamlearn.service.asking.rows import Rows, answer
from streamlearn.service.feeding.destination import LocalDestination
from streamlearn.service.feeding.updates import CursorUpdate
from streamlearn.service.serving.intake import Submission
from streamlearn.service.serving.once import IdempotentWrites
from streamlearn.service.state.context import Context
from streamlearn.service.state.view import Ask, checked_position, statistics_at
from streamlearn.service.wire import Columns, Ending, Parcel, RowsAnswered
from streamlearn.sources.options import Options
from streamlearn.store import catalog
from streamlearn.store.segments import Blobs


class Relay:
    def __init__(self, context: Context) -> None:
        self._context, self.once = context, IdempotentWrites(context)

    def destination(self, stream: str) -> LocalDestination:
        return LocalDestination(self._context, stream)

    def end(self, stream: str, ending: Ending) -> None:
        destination = self.destination(stream)
        if destination.stream.id != ending.stream_id:
            raise catalog.dropped()
        position = ending.position and checked_position(self._context, destination.stream, ending.position)
        destination.end(ending.starts, position)

    def submission(self, parcel: Parcel, body: bytes, key: str | None) -> Submission:
        batch, update = parcel.batch(), CursorUpdate(self._context, parcel.stream_id, parcel.claim)
        return Submission(body, Options(), key, [(batch, Blobs.of(batch.events))], update)

    def predict(
        self, name: str, ask: Ask, points: Columns | None, malformed: Collection[int], as_table: bool
    ) -> RowsAnswered:
        """Without points it tells only the model, the position and the notes that they would be answered with."""
        events, found = points and points.events(), Rows([], pl.DataFrame(), {}, 0)
        if not all(events and 0 <= row < events.count for row in malformed):
            raise InputError("The malformed rows must be among the points, counted from 0.")
        with statistics_at(self._context, name, ask, {}) as view:
            if events and events.count:
                [found] = answer(view, events, malformed, as_table)
            return RowsAnswered(
                **view.heading([]),
                spec=view.model.spec,
                predictions=found.entries,
                table=to_arrow(found.table),
                counts=found.notes,
                unusable=found.unusable,
            )
