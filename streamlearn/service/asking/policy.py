"""What a policy would have earned on the decisions in a model's log."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from math import inf

import numpy as np
import polars as pl

from streamlearn.analysis import contenders
from streamlearn.analysis.policy.decisions import Decisions, Observations, read_decisions
from streamlearn.analysis.policy.estimate import Estimate, estimate, is_sorted_by_key
from streamlearn.analysis.policy.replay import POLICIES, EarlierOutcomes, Known, Replay
from streamlearn.errors import QueryError, suggestion
from streamlearn.families.contract import Interval
from streamlearn.model import answers
from streamlearn.model.account import answering
from streamlearn.model.decision_events import ELIGIBLE, TOP
from streamlearn.model.spec import PROPENSITY, Spec
from streamlearn.model.statistics import Statistics
from streamlearn.readable import counted
from streamlearn.service.asking import sizes
from streamlearn.service.requests import EvaluateRequest
from streamlearn.service.state.context import Context
from streamlearn.service.state.learner import Learner
from streamlearn.service.state.view import View, history, statistics_at
from streamlearn.tabular import Tabular

_DECISION_BYTES, _INPUT_BYTES = 300, 24
_SORTED = (
    "a key follows itself more often than its propensity allows, so the log is not in the order of the decisions, "
    "or the propensities are too low; if it is the order, define the model with --time FIELD"
)


class PolicyValue(Tabular, frozen=True, allow_inf_nan=False):
    """`value` is the mean outcome that the policy would have had, and `logged` the one that the `n` decisions had.

    Both are for each decision, or for one unit of the field `per`. `declined` says why there is no value.
    """

    name: str
    value: float | None
    interval: Interval
    logged: float | None
    effective_n: float
    n: int
    per: str | None
    skipped: dict[str, int]
    declined: str | None


def check_policy_options(spec: Spec, request: EvaluateRequest) -> None:
    """Raise a QueryError unless the options about a policy suit each other and the model."""
    if request.policy is None:
        if request.propensity is not None or request.minimize:
            raise QueryError("--propensity and --minimize go with --policy best, thompson or uniform.")
        return
    if request.policy not in POLICIES:
        hint = suggestion(str(request.policy), POLICIES)
        raise QueryError(f"--policy is best, thompson or uniform, not {request.policy!r:.60}{hint}.")
    if request.propensity is not None and not (isinstance(request.propensity, str) and request.propensity):
        raise QueryError(f"--propensity takes the name of a field, not {request.propensity!r:.60}.")
    if not spec.by:
        raise QueryError("The model has no keys for a policy to choose between; define it with --by FIELD.")
    answers.check_names(request.values, list(spec.by), "key field")
    if not contenders.open_fields(spec, request.values):
        raise QueryError(f"Every key field has its value, which leaves a policy no choice; leave out {spec.by[-1]}.")
    if len(spec.parsed.outcomes) > 1 or spec.parsed.outcome not in spec.numbers:
        raise QueryError("A policy can be evaluated only where the outcome is one number.")


def evaluate_policy(context: Context, view: View, stop: int, request: EvaluateRequest) -> tuple[PolicyValue, list[str]]:
    """Judge the policy by the decisions after the view's position and up to `stop`, and give notes with its value."""
    assert request.policy is not None
    model, spec, field = view.model, view.model.spec, request.propensity or PROPENSITY
    each = _DECISION_BYTES + _INPUT_BYTES * len(spec.inputs)
    sizes.reserve(each * (stop - view.position), "use --at with --next, or run the command on the database itself")
    log = context.log(model.stream_id)
    start = max(view.position, log.expired())  # A unit can outlive the event that held its propensity.
    observations = Observations(spec, history(context, model, request, start, stop))
    if not len(observations):
        return _value(spec, request, None, Estimate(0.0, "no decision has a known outcome yet")), []

    parts = answers.key_parts(spec, request.values)
    first, last = int(observations.positions.min()), int(observations.positions.max())
    logged = log.live_events(first - 1, last, {field, ELIGIBLE, TOP}, stop)
    earlier_keys = answers.matching_keys(view.statistics, parts) if request.next else pl.Series(dtype=pl.String)
    decisions = read_decisions(observations, logged, field, parts, earlier_keys)
    notes = [f"The policy's value leaves out {counted(n, 'decision')}: {why}." for why, n in decisions.skipped.items()]
    if not len(decisions.rows):
        reason = "no decision matches"
        if decisions.skipped:
            reason = "every decision was skipped; --propensity names the field that holds the probability of its key"
        return _value(spec, request, decisions, Estimate(0.0, reason)), notes

    goes_by_order = request.policy != "uniform" and not (spec.time or request.next)
    if goes_by_order and is_sorted_by_key(decisions.keys, decisions.propensities):
        return _value(spec, request, decisions, Estimate(0.0, _SORTED)), notes

    query = view.query if request.next else replace(view.query, now=None)
    replay = Replay(observations, decisions, query, request.policy, -1 if request.minimize else 1)
    with _knowledge(context, view, stop, request, observations) as known, np.errstate(all="ignore"):
        sample = replay.run(known, partial(context.report, f"Replaying {model.name}"))
        estimated = estimate(sample, query.level, _limits(decisions))
    return _value(spec, request, decisions, estimated), notes + _assumptions(spec, request, decisions)


@contextmanager
def _knowledge(
    context: Context, view: View, stop: int, request: EvaluateRequest, observations: Observations
) -> Iterator[Known]:
    """Give what the policy knows at each moment.

    Without a horizon no unit's outcome is ever final, so the policy knows the totals so far, as the model did.
    """
    model, spec = view.model, view.model.spec
    if request.next:
        yield lambda moment: view.statistics
    elif spec.horizon or not spec.unit:
        yield EarlierOutcomes(observations)
    else:
        with statistics_at(context, model.name, replace(request, at=stop), {}) as whole:
            learner = Learner(context.log(model.stream_id), model)
            learner.saving = False

            def by_time(moment: int) -> Statistics:
                return answering(whole.state, whole.ends[0], moment)

            def by_position(position: int) -> Statistics:
                learner.seek(position - 1)
                return answering(learner.state, *whole.ends)

            yield by_time if spec.time else by_position


def _limits(decisions: Decisions) -> tuple[float, float]:
    """Outcomes that have never been negative, or never other than 0 and 1, are taken to stay so."""
    least, _, greatest = decisions.rates
    is_binary = greatest == 1 and np.isin(decisions.outcomes, (0, 1)).all()
    return 0.0 if least >= 0 else -inf, 1.0 if is_binary else inf


def _assumptions(spec: Spec, request: EvaluateRequest, decisions: Decisions) -> list[str]:
    if not (decisions.eligible == 0).any():
        return []
    keys = counted(int(decisions.sets.sizes[0]), "key")
    note = f"Where no field {ELIGIBLE} lists the keys to choose from, the policy chooses among all {keys}."
    if len(contenders.open_fields(spec, request.values)) > 1:
        note += " If a key field was given and not chosen, fix it with FIELD=VALUE."
    return [note]


def _value(spec: Spec, request: EvaluateRequest, decisions: Decisions | None, estimated: Estimate) -> PolicyValue:
    assert request.policy is not None
    return PolicyValue(
        name=request.policy,
        logged=decisions.rates[1] if decisions and decisions.exposures.any() else None,
        n=len(decisions.rows) if decisions else 0,
        per=spec.trials or spec.exposure,
        skipped=dict(decisions.skipped) if decisions else {},
        **estimated._asdict(),
    )
