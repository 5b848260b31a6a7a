"""Posteriors and predictions at any position."""

from collections.abc import Sequence

from streamlearn.families.contract import Entry
from streamlearn.model import answers
from streamlearn.model.entries import entry_notes
from streamlearn.service.asking import sizes
from streamlearn.service.requests import PosteriorRequest, PredictAtRequest
from streamlearn.service.results import Posteriors, Predictions
from streamlearn.service.state.context import Context
from streamlearn.service.state.view import statistics_at


def posterior(context: Context, name: str, request: PosteriorRequest) -> Posteriors:
    key, matrix, top = request.values, request.matrix, request.top
    with statistics_at(context, name, request, key) as view:
        sizes.reserve_for_entries(view.statistics, key, view.model.spec.likelihood.posterior_type, matrix, top)
        found = answers.posteriors(view.statistics, key, view.query, matrix, top)
    return Posteriors(**view.heading(_key_notes(found)), posteriors=found)


def predict_at(context: Context, name: str, request: PredictAtRequest) -> Predictions:
    point = request.values
    with statistics_at(context, name, request, point) as view:
        sizes.reserve_for_entries(view.statistics, point, view.model.spec.likelihood.prediction_type)
        answers.check_names(point, list(view.model.spec.point_types), "field")
        found = answers.predict_at(view.statistics, point, view.query)
        notes = _key_notes(found) + ([] if found else answers.why_no_key(view.statistics, point))
    return Predictions(**view.heading(notes), predictions=found, unusable=0)


def _key_notes(found: Sequence[Entry]) -> list[str]:
    if len(found) == 1:
        return found[0].notes
    return entry_notes(found, "key") if found else ["No key that matches has events."]
