"""Posteriors and predictions at any position."""

from collections.abc import Mapping, Sequence
from typing import Any

from streamlearn.families.contract import Entry
from streamlearn.model import answers
from streamlearn.model.spec import field_types
from streamlearn.service.asking import sizes
from streamlearn.service.results import Posteriors, Predictions, entry_notes
from streamlearn.service.state.context import Context
from streamlearn.service.state.view import Ask, statistics_at


def posterior(
    context: Context, name: str, key: Mapping[str, Any], ask: Ask, matrix: bool, top: int | None
) -> Posteriors:
    with statistics_at(context, name, ask, key) as view:
        each = sizes.entry_bytes(view.statistics, view.model.spec.likelihood.posterior_type, matrix)
        sizes.reserve_for_keys(view.statistics, key, each, top)
        found = answers.posteriors(view.statistics, key, view.query, matrix, top)
    return Posteriors(**view.heading(_key_notes(found)), posteriors=found)


def predict_at(context: Context, name: str, point: Mapping[str, Any], ask: Ask) -> Predictions:
    with statistics_at(context, name, ask, point) as view:
        answers.check_names(point, list(field_types([view.model.spec])), "field")
        each = sizes.entry_bytes(view.statistics, view.model.spec.likelihood.prediction_type)
        sizes.reserve_for_keys(view.statistics, point, each)
        found = answers.predict_at(view.statistics, point, view.query)
    return Predictions(**view.heading(_key_notes(found)), predictions=found, unusable=0)


def _key_notes(found: Sequence[Entry]) -> list[str]:
    return entry_notes(found, "key") if found else ["No key that matches has events."]
