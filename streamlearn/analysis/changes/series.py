"""What is watched for changes in a model: its outcome, or if it has features, the errors of its predictions."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamlearn.analysis.backlog import Backlog, BacklogBlock
from streamlearn.analysis.forecasts import Forecasts, one_step_ahead, weights_of
from streamlearn.errors import QueryError
from streamlearn.model.answers import Query
from streamlearn.model.spec import Spec
from streamlearn.model.statistics import Statistics
from streamlearn.numerics import Floats

ERROR_TERMS = ["error", "absolute error"]

_BLOCK_EVENTS = 2**16


class Measured(NamedTuple):
    """The usable events of a block, as `Observations` describes them. Both kinds of value have a row for each term."""

    block: BacklogBlock
    sizes: Floats
    values: Floats
    shown: Floats


def watches_errors(spec: Spec) -> bool:
    return spec.parsed.terms is not None


def terms_of(spec: Spec) -> list[str]:
    """Name the series that each key has, or refuse a model that has none."""
    outcome = spec.parsed.outcome
    if outcome not in spec.numbers:
        raise QueryError(
            f"Changes are found in numbers, and {outcome} has levels. To watch one level's share, create a beta model "
            f"of is_level with --let \"is_level={outcome if outcome.isidentifier() else f'`{outcome}`'} == 'LEVEL'\"."
        )
    return ERROR_TERMS if watches_errors(spec) else [each.field for each in spec.parsed.outcomes]


def measure(statistics: Statistics, backlog: Backlog, query: Query) -> Iterator[Measured]:
    """Measure the backlog's events. The statistics learn from them only if predictions are needed."""
    spec = statistics.spec
    if watches_errors(spec):
        found = one_step_ahead(statistics, backlog, query, with_cdf=False)
        yield from (_errors(spec, forecasts) for forecasts in found if forecasts.columns)
        return
    while block := backlog.peek(_BLOCK_EVENTS):
        backlog.drop(block)
        numbers, weights = block.inputs.usable_numbers(), weights_of(block.inputs)
        values = weights * np.array([numbers[each.field] for each in spec.parsed.outcomes])
        yield Measured(block, weights * numbers.get(spec.trials or spec.exposure or "", 1.0), values, values)


def _errors(spec: Spec, found: Forecasts) -> Measured:
    """Give each error and its size. A change of intercept moves the first, and one of a slope the second.

    The variance of a discrete outcome follows from its mean. So that a new mix of inputs is no change, the size of its
    error is measured against that variance, and a count's error in standard deviations.
    """
    columns, numbers, weights = found.columns, found.points.numbers, weights_of(found.block.inputs)
    outcomes, sizes = numbers[spec.parsed.outcome], numbers.get(spec.trials or spec.exposure or "", 1.0)
    errors = np.log(outcomes / columns["median"]) if spec.parsed.logged else outcomes - columns["mean"]
    values = shown = weights * np.array([errors, np.abs(errors)])
    if spec.likelihood.discrete:
        scale = sizes if "probability" in columns else columns["variance"]
        values = weights * np.array([errors * np.sqrt(sizes / scale), (errors**2 - columns["variance"]) / scale])
    return Measured(found.block, np.where(np.isfinite(columns["log_density"]), weights * sizes, 0.0), values, shown)
