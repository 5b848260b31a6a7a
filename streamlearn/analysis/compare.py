"""Which key is best, whether that is decided, what choosing each would lose, and how each stands against a control."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from pydantic import Field, SerializeAsAny

from streamlearn.analysis import contenders
from streamlearn.analysis.contenders import IMPROPER, Named
from streamlearn.analysis.evidence import Counts, Evidence, evidence_of
from streamlearn.analysis.lineup import line_up
from streamlearn.analysis.overdispersion import overdispersed
from streamlearn.analysis.quadrature import Contests
from streamlearn.analysis.rivals import Rivals
from streamlearn.analysis.rules import Objection, Rules
from streamlearn.analysis.verdicts import Entrants, Verdict, decide
from streamlearn.errors import QueryError, suggestion
from streamlearn.families.batches import distinct
from streamlearn.families.contract import Answer, Entry, Interval
from streamlearn.model import answers
from streamlearn.model.account import Account, why_nothing_counts
from streamlearn.model.answers import Query
from streamlearn.model.entries import entries, entry_notes
from streamlearn.model.spec import Spec
from streamlearn.model.statistics import Statistics
from streamlearn.numerics import Floats, Ints, Mask
from streamlearn.tabular import Result

_OWN_PRIOR = "This prior bears on the table only: a verdict rests on the events alone."
_FORGETS = Objection(
    "a half-life forgets old events, so sooner or later chance alone would name a winner; "
    "compare a model without --half-life"
)


class Standing(Entry, frozen=True):
    """`mean` and `interval` are of the quantity compared. `expected_loss` is E[the best key's − this key's]."""

    mean: float | None
    interval: Interval
    p_best: float | None
    expected_loss: float | None


class StandingAgainst(Standing, frozen=True):
    """`difference` is this key's mean less the control's, and `lift` that as a share of the control's.

    `beats_control` is None until the verdict's test has shown this key to be better than the control, or worse.
    """

    control: bool
    p_beats_control: float | None
    difference: float | None
    difference_interval: Interval
    lift: float | None
    lift_interval: Interval
    beats_control: bool | None = None


class Compared(Result, Account, frozen=True):
    model: str
    position: int
    minimize: bool
    verdicts: list[Verdict] = Field(default_factory=list)
    keys: list[SerializeAsAny[Standing]]


class Comparison(NamedTuple):
    """The standing of each key, and the verdict on each group of keys. `notes` include those of the keys."""

    keys: list[Standing]
    verdicts: list[Verdict]
    notes: list[str]


def comparison(
    statistics: Statistics,
    values: Mapping[str, Any],
    query: Query,
    rules: Rules,
    *,
    against: Named | None = None,
    within: str | Sequence[str] = (),
) -> Comparison:
    """Compare each key that matches `values` with those that have its values of the `within` fields.

    If `against` names a level of a `C()` term, compare instead the levels of that term within each of those keys.
    """
    spec, sign = statistics.spec, rules.sign
    within = [within] if isinstance(within, str) else list(dict.fromkeys(within))
    if spec.forgetting:
        rules = replace(rules, objections=[_FORGETS, *rules.objections])
    if reason := why_nothing_counts(statistics):
        rules = replace(rules, objections=[Objection(reason), *rules.objections])
    lineup = line_up(statistics, values, query, against, within)
    rules = replace(rules, objections=[*rules.objections, *overdispersed(statistics, values, query)])
    named, keys, rivals = lineup.spec, lineup.keys, lineup.rivals
    if rules.split is not None and not lineup.counted:
        raise QueryError(
            f"--split needs the events of each level, which this model does not count; use --by {lineup.varying[0]}."
        )
    controls = np.full(len(keys), -1)
    with np.errstate(all="ignore"):
        answer = _standings(rivals, sign, query.level)
        if against is not None:
            control = contenders.parts(named, lineup.varying, against, "--against")
            controls = _controls(named, keys, rivals.contests, control)
            more = _against(rivals, controls, sign, query.level, in_logs=spec.parsed.logged)
            answer = Answer(answer.columns | more.columns, answer.notes | more.notes)

    neutral = neutral_query(spec, query)
    tested = rivals if neutral is query else line_up(statistics, values, neutral, against, within).rivals
    evidence = evidence_of(tested.beliefs, tested.counts, spec.likelihood.discrete, in_logs=spec.parsed.logged)
    columns = answers.key_columns(named, keys)
    entrants = Entrants(
        contests=rivals.contests,
        names=columns.select(lineup.varying),
        groups=columns.select(lineup.within),
        traffic=_traffic(spec, evidence, rivals.counts),
        controls=controls,
        means=tested.beliefs.mean() if not spec.parsed.logged else None,
    )
    verdicts, beats_control = decide(tested.with_dependence(evidence), entrants, rules)

    if against is not None:
        answer.columns["beats_control"] = beats_control
    standings = entries(Standing if against is None else StandingAgainst, named, keys, rivals.counts, answer)
    notes = rivals.notes + entry_notes(standings, "key")
    if neutral is not query:
        notes.append(_OWN_PRIOR)
    notes += [objection.sentence() for objection in rules.objections[1:] if objection.command]  # The first hides them.
    return Comparison(standings, verdicts, notes)


def _traffic(spec: Spec, evidence: Evidence, counts: Ints) -> Floats:
    """Give what was assigned to each key: its units or events, or the trials that a rate's events stand for."""
    if isinstance(evidence, Counts) and evidence.binomial and not spec.unit:
        return evidence.exposures
    return counts.astype(np.float64)


def neutral_query(spec: Spec, query: Query) -> Query:
    """Give the query itself if its prior favours no key, and otherwise the same under the family's default prior."""
    default = spec.likelihood.default_prior
    if (query.prior or spec.prior) == "flat" or query.prior_for(spec) == spec.likelihood.parse_prior(default):
        return query
    return replace(query, prior=default)


def _standings(rivals: Rivals, sign: int, level: float) -> Answer:
    beliefs, tail = rivals.beliefs, (1 - level) / 2
    proper = beliefs.proper()
    ranked = proper & (rivals.contests.shared(np.add, proper.astype(np.int64)) > 1)
    chances, losses = rivals.ranks(ranked, sign)
    firsts, kinds = distinct(*vars(beliefs[proper]).values())
    columns = {
        "mean": beliefs.mean(),
        "interval": _placed(proper, beliefs[proper][firsts].quantile(np.array([[tail], [1 - tail]])).T[kinds]),
        "p_best": _placed(ranked, chances),
        "expected_loss": _placed(ranked, losses),
    }
    notes = {
        f"{IMPROPER}, so this key is left out, and the others are compared without it.": ~proper,
        "No other key has a proper posterior, so there is nothing to compare with.": proper & ~ranked,
        "A posterior is too vague to have a finite mean, so the expected loss is not finite.": (
            ranked & np.isnan(columns["expected_loss"])
        ),
    }
    return Answer(columns, notes)


def _controls(spec: Spec, keys: pl.Series, contests: Contests, parts: dict[str, str]) -> Ints:
    """Give the row of each key's control, or −1."""
    columns = answers.key_columns(spec, keys)
    found = np.all([columns[name] == value for name, value in parts.items()], axis=0)
    if not found.any():
        name, value = next(iter(parts.items()))
        hint = "" if value in columns[name] else suggestion(value, columns[name].unique().head(1000))
        raise QueryError(f"The control {contenders.spelt(parts)} is not among the keys that have events{hint}.")
    return contests.shared(np.maximum, np.where(found, np.arange(len(keys)), -1))


def _against(rivals: Rivals, controls: Ints, sign: int, level: float, in_logs: bool) -> Answer:
    beliefs, is_control = rivals.beliefs, controls == np.arange(len(controls))
    proper = beliefs.proper()
    controlled = (controls >= 0) & proper[controls]
    paired = proper & controlled & ~is_control
    firsts, kinds = rivals.distinct_pairs(np.flatnonzero(paired), controls[paired])
    rows, bases = np.flatnonzero(paired)[firsts], controls[paired][firsts]
    own, control = beliefs[rows], beliefs[bases]
    difference, interval = own.mean() - control.mean(), rivals.difference_interval(rows, bases, level)
    if in_logs:
        lift, lift_interval = np.expm1(difference), np.expm1(interval)
    else:
        positive = np.asarray(control.cdf(0.0) < (1 - level) / 200)
        lift = np.where(positive, difference / control.mean(), np.nan)
        lift_interval = _placed(positive, rivals.ratio_interval(rows[positive], bases[positive], level) - 1)
    found = {
        "p_beats_control": rivals.chances_of_beating(rows, bases, sign),
        "difference": difference,
        "difference_interval": interval,
        "lift": lift,
        "lift_interval": lift_interval,
    }
    columns = {name: _placed(paired, values[kinds]) for name, values in found.items()}
    signless = paired & np.isnan(columns["lift"])
    notes = {
        "The control has no proper posterior to compare with.": ~controlled & ~is_control,
        "The control's mean may be 0 or negative, so a relative lift has no meaning.": signless,
        "The posteriors are too vague for float64 to hold an interval of the difference or lift.": (
            paired & ~signless & ~np.isfinite(columns["lift_interval"] + columns["difference_interval"]).all(axis=1)
        ),
    }
    return Answer(columns | {"control": is_control.tolist()}, notes)


def _placed(rows: Mask, values: Floats) -> Floats:
    """Put `values` at these rows, and NaN at the others."""
    placed = np.full((len(rows), *values.shape[1:]), np.nan)
    placed[rows] = values
    return placed
