"""The predictions of HTTP requests. Those at one point are answered at once, or else several together."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import polars as pl

from streamlearn.errors import InputError, StreamlearnError
from streamlearn.model import answers
from streamlearn.model.arrow import to_arrow
from streamlearn.model.spec import Spec, field_types
from streamlearn.service.asking import query, rows, sizes
from streamlearn.service.requests import PredictAtRequest, PredictRequest, QueryRequest
from streamlearn.service.results import Predictions, entry_notes
from streamlearn.service.state.context import Context
from streamlearn.service.state.stream import WouldBlock
from streamlearn.service.state.view import View, query_of, statistics_at
from streamlearn.service.wire import RowsAnswered, RowsRequest
from streamlearn.sources.inputs import Values
from streamlearn.sources.options import Options
from streamlearn.sources.plain import PlainReader

AnyPredictRequest = PredictRequest | PredictAtRequest

# Past these sizes, the first prediction after a write can take milliseconds.
_QUICK_COLUMNS, _QUICK_POOLED_KEYS = 64, 1000


class Predictor:
    def __init__(self, context: Context) -> None:
        self._context = context

    def predict(self, name: str, request: AnyPredictRequest) -> Predictions:
        if isinstance(request, PredictAtRequest):
            return query.predict_at(self._context, name, request)
        if request.inputs is None:
            return query.predict_at(self._context, name, PredictAtRequest(**request.options()))
        with statistics_at(self._context, name, request, {}) as view:
            found = None
            if len(request.inputs) == 1:
                sizes.reserve_for_entries(view.statistics, {}, view.model.spec.likelihood.prediction_type, top=1)
                found = _predict_one_key(view, _point_reader(view.model.spec), request)
            return found or rows.predict_in_view(view, Values(request.inputs), Options(), None, self._context.report)

    def predict_together(self, name: str, requests: Sequence[PredictRequest]) -> list[Predictions] | None:
        """Answer requests that differ only in the values of their one input, by one prediction for all.

        Return None if its notes cannot be shared out among them.
        """
        inputs = [point for request in requests for point in request.inputs or ()]
        found = self.predict(name, PredictRequest(inputs=inputs, **requests[0].options()))
        if found.unusable or found.notes != entry_notes(found.predictions, "row"):
            return None
        return [
            Predictions(model=name, position=found.position, notes=entry.notes, predictions=[entry], unusable=0)
            for entry in found.predictions
        ]

    def _view_at_once(self, name: str, request: QueryRequest) -> View | None:
        """Return a view of the present for a `with` block, if the model is small, up to date and not in use."""
        if not self._context.store.is_local or (request.at, request.since, request.until) != (None, None, None):
            return None
        options = query_of(request)
        model, stream, head = self._context.model_named(name)
        needs_all_keys = answers.needs_all_keys(model.spec, options)
        learner = stream.acquire_at_once(model, head)
        if learner is None:
            return None
        statistics = learner.statistics
        is_wide = model.spec.likelihood.width + statistics.levels.size > _QUICK_COLUMNS
        if is_wide or (needs_all_keys and len(statistics.keys) > _QUICK_POOLED_KEYS):
            stream.release(learner)
            return None
        return View(model, head.position, statistics, options, [], (stream, learner))

    def predict_at_once(self, name: str, requests: Sequence[AnyPredictRequest]) -> list[Predictions]:
        """Answer the first so many of some requests with the same options, as far as that takes no wait."""
        try:
            view = self._view_at_once(name, requests[0])
        except (StreamlearnError, WouldBlock):
            return []
        if view is None:
            return []
        answered = []
        with view:
            reader = _point_reader(view.model.spec)
            for request in requests:
                found = _predict_one_key(view, reader, request)
                if found is None:
                    break
                answered.append(found)
        return answered

    def predict_rows(self, name: str, request: RowsRequest) -> RowsAnswered:
        """Without points, tell only the model, the position and the notes that they would be answered with."""
        events, found = request.points and request.points.events(), rows.PredictedRows([], pl.DataFrame(), {}, 0)
        if not all(events and 0 <= row < events.count for row in request.malformed):
            raise InputError("The malformed rows must be among the points, counted from 0.")
        with statistics_at(self._context, name, request, {}) as view:
            if events and events.count:
                [found] = rows.predict_points(view, events, request.malformed, request.as_table)
            return RowsAnswered(
                **view.heading([]),
                spec=view.model.spec,
                predictions=found.entries,
                table=to_arrow(found.table),
                counts=found.notes,
                unusable=found.unusable,
            )


class _PointReader:
    """This reads a record of plain values as a point with a whole key, as a column of such records is read."""

    def __init__(self, spec: Spec) -> None:
        types = field_types([spec])
        self._reader = PlainReader(types, None)
        self._needed = {name for name in types if name in spec.by or name not in spec.optional}

    def read(self, record: Mapping[str, Any]) -> dict[str, Any] | None:
        read = self._reader.read([record])
        if read is None:
            return None
        point = {name: value for name, value in read.typed[0].items() if value is not None}
        return point if point.keys() >= self._needed else None


_point_reader = lru_cache(maxsize=1024)(_PointReader)


def _predict_one_key(view: View, reader: _PointReader, request: AnyPredictRequest) -> Predictions | None:
    """Return None for a point that names no whole key or has a fault, which the general way then explains."""
    point: Mapping[str, Any] | None
    if isinstance(request, PredictAtRequest):
        point = request.values if all(name in request.values for name in view.model.spec.by) else None
    else:
        point = reader.read(request.inputs[0]) if request.inputs else None
    try:
        return None if point is None else query.predict_in_view(view, point)
    except (StreamlearnError, WouldBlock):
        return None
