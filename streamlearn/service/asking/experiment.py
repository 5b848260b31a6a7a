"""The experiment that the dashboard finds in a stream: its field, its control, and the report on it."""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from pydantic import BaseModel

from streamlearn.errors import BackfilledError
from streamlearn.families.contract import Family
from streamlearn.model import answers
from streamlearn.model.spec import Spec
from streamlearn.model.statistics import Statistics
from streamlearn.plots.words import long_labels, natural_order
from streamlearn.service.asking.report import Report, report
from streamlearn.service.requests import QueryRequest, ReportRequest
from streamlearn.service.state.context import Context
from streamlearn.service.state.view import statistics_at

KEYS_COMPARED = 200
MOST_ARMS = 10

_CONTROL = re.compile(r"control|^(baseline|default|original|old|holdout|placebo|none|no|off|false)(\b|_)", re.I)


class ReportChoices(BaseModel, frozen=True, extra="forbid"):
    """These are the options that the reader has chosen on a stream's page."""

    field: str = ""
    control: str = ""
    minimize: list[str] = []
    level: float = 0.95


class Experiment(BaseModel, frozen=True, defer_build=True):
    """`arms` has the values of each field that could be an experiment's, and `labels` shortens the long ones.

    Without such a field there is no report.
    """

    arms: dict[str, list[str]]
    labels: dict[str, str]
    report: Report | None


def experiment(context: Context, stream: str, choices: ReportChoices) -> Experiment:
    """Report on the chosen field and control. Where the stream has no such field or value, take the likeliest."""
    arms, models, large = _survey(context, stream)
    if not arms:
        return Experiment(arms={}, labels={}, report=None)
    field = choices.field if choices.field in arms else max(arms, key=lambda name: len(models[name]))
    against = {field: choices.control}
    if choices.control not in arms[field]:
        against = likely_control({field: value} for value in arms[field])
    minimize = [name for name in choices.minimize if name in models[field]]
    request = ReportRequest(against=against, minimize=minimize, level=choices.level)
    labels = long_labels(value for values in arms.values() for value in values)
    return Experiment(arms=arms, labels=labels, report=report(context, stream, request, too_large=large))


def _survey(context: Context, stream: str) -> tuple[dict[str, list[str]], dict[str, list[str]], list[str]]:
    """Find the values of each experiment's field, the models that have it, and the models too large to report on."""
    values: dict[str, set[str]] = defaultdict(set)
    models: dict[str, list[str]] = defaultdict(list)
    large = []
    for name, model in sorted(context.stream_named(stream).definition.named.items()):
        if not is_comparable(model.spec):
            continue
        for field in [*model.spec.by, *model.spec.parsed.factors]:
            models[field].append(name)
        with suppress(BackfilledError), statistics_at(context, name, QueryRequest(), {}) as view:
            if len(view.statistics.keys) > KEYS_COMPARED:
                large.append(name)
            else:
                for field, found in arms_of(view.statistics).items():
                    values[field].update(found)
    arms = {field: sorted(found, key=natural_order) for field, found in values.items() if 1 < len(found) <= MOST_ARMS}
    return arms, models, large


def arms_of(statistics: Statistics) -> dict[str, list[str]]:
    """Give the field in which a model's arms would differ, with its values: its last key field, or its only C()."""
    spec = statistics.spec
    if spec.by:
        return {spec.by[-1]: answers.key_columns(spec, statistics.keys.texts)[spec.by[-1]].unique().to_list()}
    return levels_of(statistics) if len(spec.parsed.factors) == 1 else {}


def levels_of(statistics: Statistics) -> dict[str, list[str]]:
    """Give the levels of each C() term of one field."""
    factors = zip(statistics.spec.likelihood.blocks, statistics.levels.sorted(), strict=True)
    return {factor[0]: sorted(levels, key=natural_order) for factor, levels in factors if len(factor) == 1}


def is_comparable(spec: Spec) -> bool:
    has_beliefs = type(spec.likelihood).beliefs is not Family.beliefs and len(spec.parsed.outcomes) == 1
    return has_beliefs and bool(spec.by or spec.parsed.factors)


def likely_control(keys: Iterable[dict[str, str]]) -> dict[str, str]:
    """Pick the key that is named like a control, or else the first in order.

    >>> [likely_control({"arm": arm} for arm in arms) for arms in (["Mail", "No mail"], ["gate_100", "gate_30"])]
    [{'arm': 'No mail'}, {'arm': 'gate_30'}]
    """
    return min(keys, key=lambda key: [(not _CONTROL.search(value), natural_order(value)) for value in key.values()])
