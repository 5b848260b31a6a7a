"""The predictions of HTTP requests. Those at one point are answered at once, or else several together."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import polars as pl

from streamlearn.errors import InputError, StreamlearnError
from streamlearn.families.contract import Prediction
from streamlearn.model import answers
from streamlearn.model.account import account_in, account_of
from streamlearn.model.arrow import to_arrow
from streamlearn.model.entries import entry_notes
from streamlearn.service.asking import query, rows, sizes
from streamlearn.service.requests import PredictAtRequest, PredictRequest
from streamlearn.service.results import Predictions
from streamlearn.service.state.context import Context
from streamlearn.service.state.stream import WouldBlock
from streamlearn.service.state.view import View, statistics_at, view_at_once
from streamlearn.service.wire import RowsAnswered, RowsRequest
from streamlearn.sources.inputs import Values
from streamlearn.sources.options import Options

AnyPredictRequest = PredictRequest | PredictAtRequest


class SeparatePredictions(NamedTuple):
    """Each of these entries answers a request of its own."""

    position: int
    entries: list[Prediction]
    notes: Sequence[str] = ()  # These are about the model, and so about each entry.
    account: Mapping[str, int] | None = None


class Predictor:
    """This answers the daemon's requests for predictions, alone or in groups."""

    def __init__(self, context: Context) -> None:
        self._context = context

    def predict(self, name: str, request: AnyPredictRequest) -> Predictions:
        if isinstance(request, PredictAtRequest):
            return query.predict_at(self._context, name, request)
        if request.inputs is None:
            return query.predict_at(self._context, name, PredictAtRequest(**request.options()))
        with statistics_at(self._context, name, request, {}) as view:
            if len(request.inputs) == 1:
                sizes.reserve_for_entries(view.statistics, {}, view.model.spec.likelihood.prediction_type, top=1)
                if entry := _predict_one_key(view, request):
                    return Predictions(**view.heading(entry.notes), predictions=[entry], unusable=0)
            return rows.predict_in_view(view, Values(request.inputs), Options(), None, self._context.report)

    def predict_together(self, name: str, requests: Sequence[PredictRequest]) -> SeparatePredictions | None:
        """Answer requests that differ only in the values of their one input, by one prediction for all.

        Return None if its notes cannot be shared out among them.
        """
        inputs = [point for request in requests for point in request.inputs or ()]
        found = self.predict(name, PredictRequest(inputs=inputs, **requests[0].options()))
        if found.unusable or found.notes != entry_notes(found.predictions, "row"):
            return None
        return SeparatePredictions(found.position, found.predictions, (), account_in(found))

    def predict_at_once(self, name: str, requests: Sequence[AnyPredictRequest]) -> SeparatePredictions:
        """Answer the first so many of some requests with the same options, as far as that takes no wait."""
        found = SeparatePredictions(0, [])
        with suppress(StreamlearnError, WouldBlock):
            if view := view_at_once(self._context, name, requests[0]):
                with view:
                    found = SeparatePredictions(view.position, [], view.notes, account_of(view.statistics))
                    for request in requests:
                        entry = _predict_one_key(view, request)
                        if entry is None:
                            break
                        found.entries.append(entry)
        return found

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


def _predict_one_key(view: View, request: AnyPredictRequest) -> Prediction | None:
    """Predict at a plain point that names a whole key. Return None for any other, or one with a fault to explain."""
    if not request.inputs:
        return None
    [point] = request.inputs
    if isinstance(request, PredictAtRequest) and not point.keys() <= view.model.spec.point_types.keys():
        return None
    return answers.key_prediction(view.statistics, point, view.query)
