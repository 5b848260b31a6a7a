"""Whether the events have shown which key is best, in one sentence for each group of keys.

With K keys, the leader wins once it beats each rival by a one-sided sequential test at α/K. To be named wrongly, a key
must beat the one that is truly best, or another as good. That takes one of at most K tests to fail.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from streamlearn.analysis.contenders import spelt
from streamlearn.analysis.evidence import Evidence, as_normal
from streamlearn.analysis.quadrature import Contests
from streamlearn.analysis.rules import Objection, Rules
from streamlearn.analysis.sequential import USUAL_EFFECT, log_factor_of_split, shows_effect
from streamlearn.errors import QueryError, suggestion
from streamlearn.model.keys import canonical_column
from streamlearn.numerics import Floats, Ints, Mask
from streamlearn.tabular import Tabular

_SPLIT_ALPHA = 0.001  # A false alarm throws a whole experiment away, so the check of the split is stricter.


class Verdict(Tabular, frozen=True):
    """The verdict on one group of keys. `decided` without a `winner` means that all lie within the margin."""

    group: dict[str, str]
    decided: bool
    winner: dict[str, str] | None
    text: str


@dataclass(frozen=True)
class Entrants:
    """The keys to decide between, with one row each, in consecutive contests."""

    contests: Contests
    names: pl.DataFrame  # The fields in which rivals differ
    groups: pl.DataFrame  # The fields that tell the contests apart, if any
    traffic: Floats  # What --split checks
    controls: Ints  # The row of each key's control, or −1
    means: Floats | None = None  # The posterior means, if they are of the quantity that the evidence estimates


class _Lead(NamedTuple):
    """A leader and its closest rival, as a sentence names them."""

    leader: str
    rival: str
    leaders_value: float
    rivals_value: float
    is_control: bool
    beats_control: bool


@dataclass(frozen=True)
class Findings:
    """What the tests find, with one entry for each contest. Keys are given by their rows."""

    leader: Ints
    rival: Ints  # The key that the leader is least sure to beat
    silent: Ints  # A key about which the events say nothing, or −1
    varied: Mask  # Whether the outcome has had more than one value
    won: Mask
    equivalent: Mask  # Whether no key is better than another by the margin


def findings(evidence: Evidence, contests: Contests, rules: Rules) -> Findings:
    """Run the tests for a winner and for the margin."""
    sign, alpha = rules.sign, (1 - rules.level) / contests.sizes
    with np.errstate(all="ignore"):
        values = evidence.values()
        rows, unknown = np.arange(len(values)), np.isnan(values)
        silent = np.maximum.reduceat(np.where(unknown, rows, -1), contests.starts)
        leader = _highest(sign * values, contests)
        leaders = leader.repeat(contests.sizes)
        z, error = evidence.gap(leaders, rows)
        beaten = (rows == leaders) | shows_effect(sign * z, error, alpha.repeat(contests.sizes))
        won = np.logical_and.reduceat(beaten, contests.starts) & (silent < 0) & (contests.sizes > 1)
        rival = _highest(np.where(rows == leaders, np.nan, -sign * z), contests)
        equivalent = np.zeros(len(won), bool)
        if rules.margin is not None:
            equivalent = _equivalent(evidence, contests, values, rules.margin, alpha) & (silent < 0)
    return Findings(leader, rival, silent, ~np.isnan(z[rival]), won, equivalent & (contests.sizes > 1))


def _highest(values: Floats, contests: Contests) -> Ints:
    """Give the row of each contest's highest value: the first of equal ones, and NaN only if there is no other."""
    values = np.where(np.isnan(values), -np.inf, values)
    is_highest = values == contests.shared(np.maximum, values)
    return np.minimum.reduceat(np.where(is_highest, np.arange(len(values)), len(values)), contests.starts)


def _equivalent(evidence: Evidence, contests: Contests, values: Floats, margin: float, alpha: Floats) -> Mask:
    """Tell in which contests each pair of keys is shown to differ by less than the margin.

    The effect to find is the distance to the margin, so the test's prior is scaled to expect the whole of it.
    """
    limit = np.log1p(margin)

    def are_close(first: Ints, second: Ints, alpha: Floats) -> Mask:
        lift, error, df = evidence.log_lift(first, second)
        return shows_effect(as_normal((limit - np.abs(lift)) / error, df), error * (USUAL_EFFECT / limit), alpha)

    close = are_close(_highest(values, contests), _highest(-values, contests), alpha)  # This rules most out.
    contest = np.arange(len(close)).repeat(contests.sizes)
    rows, ends = np.arange(len(values)), contests.starts + contests.sizes
    for distance in range(1, contests.sizes.max()):
        rows = rows[close[contest[rows]] & (rows + distance < ends[contest[rows]])]
        if not len(rows):
            break
        apart = ~are_close(rows, rows + distance, alpha[contest[rows]])
        close[contest[rows[apart]]] = False
    return close


def decide(evidence: Evidence, entrants: Entrants, rules: Rules) -> tuple[list[Verdict], list[bool | None]]:
    """Give the verdict on each contest, and for each key whether it is shown to be better or worse than its control."""
    contests, names = entrants.contests, entrants.names
    found = findings(evidence, contests, rules)
    groups = entrants.groups[contests.starts].to_dicts() if entrants.groups.width else [{}]
    reasons = _silences(found, names, contests) | _mismatches(entrants.traffic, names, contests, rules)
    objections = {contest: Objection(reason) for contest, reason in reasons.items()}
    objections |= _objections(rules.objections, groups)
    stopped = np.isin(np.arange(len(groups)), list(objections)).repeat(contests.sizes)
    with np.errstate(all="ignore"):
        values = evidence.values()
        better, worse = _against_controls(evidence, np.where(stopped, -1, entrants.controls), contests, rules)

    pairs = values[[found.leader, found.rival]]
    if entrants.means is not None:  # With few events, two means can lie in another order than their estimates.
        means = entrants.means[[found.leader, found.rival]]
        pairs = np.where(((means[0] - means[1]) * (pairs[0] - pairs[1]) < 0) & ~found.won, means, pairs)
    leaders = names[found.leader].to_dicts()
    leads = map(
        _Lead,
        map(spelt, leaders),
        map(spelt, names[found.rival].to_dicts()),
        *pairs.tolist(),
        (entrants.controls[found.leader] == found.leader).tolist(),
        better[found.leader].tolist(),
    )
    outcomes = zip(groups, leaders, leads, found.won.tolist(), found.equivalent.tolist(), strict=True)
    verdicts = []
    for contest, (group, leader, lead, won, equivalent) in enumerate(outcomes):
        if contest in objections:
            won, equivalent, text = False, False, objections[contest].sentence()
        else:
            text = _sentence(won, equivalent, lead, rules)
        verdicts.append(Verdict(group=group, decided=won or equivalent, winner=leader if won else None, text=text))
    return verdicts, np.where(better | worse, better, np.array(None)).tolist()


def _against_controls(evidence: Evidence, controls: Ints, contests: Contests, rules: Rules) -> tuple[Mask, Mask]:
    """Tell which keys are shown to be better than their controls, and which worse, by the test for a winner."""
    rows, (better, worse) = np.flatnonzero(controls >= 0), np.zeros((2, len(controls)), bool)
    if len(rows):
        z, error = evidence.gap(rows, controls[rows])
        alpha = (1 - rules.level) / contests.sizes.repeat(contests.sizes)[rows]
        better[rows] = shows_effect(rules.sign * z, error, alpha)
        worse[rows] = shows_effect(-rules.sign * z, error, alpha)
    return better, worse


def _silences(found: Findings, names: pl.DataFrame, contests: Contests) -> dict[int, str]:
    """Give the reason for each contest in which the events have nothing to compare."""
    reasons = dict.fromkeys(
        np.flatnonzero(~found.varied).tolist(), "the outcome has not varied yet, so only the prior tells the keys apart"
    )
    quiet = np.flatnonzero(found.silent >= 0)
    for contest, name in zip(quiet.tolist(), names[found.silent[quiet]].to_dicts(), strict=True):
        reasons[contest] = f"the events of {spelt(name)} are too few or too alike, so only the prior speaks for it"
    return reasons | dict.fromkeys(np.flatnonzero(contests.sizes < 2).tolist(), "only one key has events")


def _mismatches(traffic: Floats, names: pl.DataFrame, contests: Contests, rules: Rules) -> dict[int, str]:
    """Give the reason for each contest whose traffic is not split as planned, with the key that is furthest off."""
    if rules.split is None:
        return {}
    shares = 1 / contests.sizes.repeat(contests.sizes) if rules.split == "equal" else _shares(names, rules.split)
    with np.errstate(all="ignore"):
        wrong = np.flatnonzero(log_factor_of_split(traffic, shares, contests) >= -np.log(_SPLIT_ALPHA))
        actual = traffic / contests.shared(np.add, traffic)
        worst = _highest(np.abs(actual - shares) / np.sqrt(shares * (1 - shares)), contests)[wrong]
    return {
        contest: f"{spelt(name)} has {_percent(actual[row], 4)} of the traffic where {_percent(shares[row], 4)} was "
        "planned, which is beyond chance, so check how it is assigned and logged"
        for contest, row, name in zip(wrong.tolist(), worst.tolist(), names[worst].to_dicts(), strict=True)
    }


def _shares(names: pl.DataFrame, split: Mapping[str, float]) -> Floats:
    if names.width > 1:
        raise QueryError(
            f"--split names the values of one field, but these keys differ in {' and '.join(names.columns)}; "
            f"use --split equal, or --within {names.columns[0]}."
        )
    values = canonical_column(names.to_series())
    for value in values.filter(~values.is_in(list(split))).head(1):
        raise QueryError(f"--split gives no share to {values.name}={value}{suggestion(value, split)}.")
    return values.replace_strict(split, return_dtype=pl.Float64).to_numpy()


def _objections(objections: Sequence[Objection], groups: list[dict[str, str]]) -> dict[int, Objection]:
    """Give the first objection to each contest that has one."""
    firsts: dict[int, Objection] = {}
    matches: dict[tuple[str, ...], dict[tuple[str, ...], list[int]]] = {}  # The contests, by some fields' values
    for objection in objections:
        fields = tuple(name for name in groups[0] if name in objection.group)
        if fields not in matches:
            matches[fields] = {}
            for contest, group in enumerate(groups):
                matches[fields].setdefault(tuple(group[name] for name in fields), []).append(contest)
        for contest in matches[fields].get(tuple(objection.group[name] for name in fields), ()):
            firsts.setdefault(contest, objection)
    return firsts


def _sentence(won: bool, equivalent: bool, lead: _Lead, rules: Rules) -> str:
    level, margin = f"at the {_percent(rules.level, 6)} level", _percent(rules.margin or 0, 6)
    if equivalent and not won:
        return f"The keys are equivalent {level}: none is as much as {margin} better than another."
    if lead.leaders_value == lead.rivals_value:
        return f"No winner yet: {lead.leader} and {lead.rival} are level."
    leader = "it" if won or lead.beats_control else lead.leader
    if lead.is_control:  # The lift then reads as it does in the table.
        gap = _gap(lead.rival, lead.rivals_value, leader, lead.leaders_value)
    else:
        gap = _gap(leader, lead.leaders_value, lead.rival, lead.rivals_value)
    if won:
        small = f", which is within the margin of {margin}" if equivalent else ""
        return f"{lead.leader} is best {level}: {gap}{small}."
    if lead.beats_control:
        return f"No winner yet: {lead.leader} beats the control, and {gap}, but that may be chance."
    open_margin = "" if rules.margin is None else f", and a difference of {margin} is not ruled out"
    return f"No winner yet: {gap}, but that may be chance{open_margin}."


def _gap(name: str, value: float, base_name: str, base: float) -> str:
    """Say how one key stands to another: as a lift, or as a difference if a lift has no meaning.

    >>> _gap("b", 3.0, "a", 4.0), _gap("b", 3.0, "a", -4.0)
    ('b is 25% below a', 'b is 7 above a')
    """
    size = _percent(abs(value / base - 1), 3) if base > 0 and value >= 0 else f"{abs(value - base):.3g}"
    return f"{name} is {size} {'above' if value > base else 'below'} {base_name}"


def _percent(share: float, digits: int) -> str:
    """Write a share as a percentage with so many digits, and never with an exponent.

    >>> _percent(0.045123, 3), _percent(0.95, 6), _percent(123.456, 3)
    ('4.51%', '95%', '12300%')
    """
    return np.format_float_positional(100 * share, digits, fractional=False, trim="-") + "%"
