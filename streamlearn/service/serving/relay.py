"""The daemon's half of the work that a client begins: it has read a source, and sends it on in parts."""

import time
from collections.abc import Collection

import polars as pl

from streamlearn.errors import InputError
from streamlearn.model.arrow import to_arrow
from streamlearn.service.asking.rows import Rows, answer
from streamlearn.service.feeding.destination import CursorMoved, Here, check_same, move_cursor
from streamlearn.service.serving.intake import Submission
from streamlearn.service.serving.once import Once, request_hash
from streamlearn.service.state.context import Context
from streamlearn.service.state.view import Ask, checked_position, statistics_at
from streamlearn.service.wire import Appended, Columns, Ending, Parcel, RowsAnswered
from streamlearn.sources.options import Options
from streamlearn.store.catalog import Stream
from streamlearn.store.connection import Connection
from streamlearn.store.segments import Blobs


class Relay:
    def __init__(self, context: Context) -> None:
        self._context, self.once = context, Once(context)

    def destination(self, stream: str) -> Here:
        return Here(self._context, stream)

    def end(self, stream: str, ending: Ending) -> None:
        check_same((here := self.destination(stream)).stream, ending.stream_id)
        here.end(ending.starts, ending.position and checked_position(self._context, here.stream, ending.position))

    def submission(self, parcel: Parcel, body: bytes, key: str | None) -> Submission:
        def claim(connection: Connection, stream: Stream) -> None:
            check_same(stream, parcel.stream_id)
            if not move_cursor(parcel.claim, connection, stream.id):
                raise CursorMoved("Another process has read on in this source; look its cursor up again.")

        batch = parcel.batch()
        return Submission(body, Options(), key, [(batch, Blobs.of(batch.events))], claim)

    def commit_alone(self, stream: str, parcel: Parcel, body: bytes, key: str | None) -> str:
        """Commit a parcel that stores or voids a half-written record, and return the JSON of its `Appended`."""

        def work(context: Context) -> Appended:
            here, batch, began = Here(context, stream), parcel.batch(), time.perf_counter()
            check_same(here.stream, parcel.stream_id)
            receipt = here.commit(batch, Blobs.of(batch.events), parcel.claim)
            here.fold(receipt, time.perf_counter() - began)
            return Appended(position=receipt.position, tally=receipt.tally, notes=here.notes)

        return self.once.do(work, key, request_hash(stream, body), atomic=False)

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
