"""What to say about dependent events and skewed amounts, and the model that mends them."""

import re
import shlex
from collections.abc import Iterator
from functools import partial
from math import sqrt
from typing import Any

from streamlearn.analysis.keyless import Keyless
from streamlearn.analysis.rules import Objection
from streamlearn.analysis.sample import MAX_UNITS, Contest, Finding, check_spread, needs_check
from streamlearn.analysis.skew import SAMPLE, find_skew
from streamlearn.errors import SpecError
from streamlearn.model.answers import Query
from streamlearn.model.events import Events
from streamlearn.model.expression_parser import spell_name
from streamlearn.model.spec import Spec
from streamlearn.model.statistics import Statistics
from streamlearn.model.units.state import ModelState, Units
from streamlearn.readable import printable

Options = dict[str, Any]  # Those of `Spec.of`

_NO_LOG = (
    "A Model keeps no log, so nothing has checked that its events are independent; if users repeat, give it a unit."
)
_NO_LOG_OF_UNITS = (
    "A Model keeps no log, so nothing has checked that its units are independent; the unit should be what was "
    "randomised, such as a user and not a session."
)
_NAME_CHARACTERS = 100
_OPTIONS = ("trials", "exposure", "weight", "by", "unit", "start", "horizon", "time", "half_life", "where", "let")


def doubts_without_log(state: ModelState, contest: Contest) -> tuple[list[Objection], list[str]]:
    """Give the objections to a verdict, and the notes, of a model that lives in memory alone."""
    if not isinstance(state, Units):
        return [], [*skipped_notes(state), *skew_notes(state.spec, find_skew(state, Query(), ())), _NO_LOG]
    finding = check_spread(state.statistics(), state.rows(most=MAX_UNITS), contest) if needs_check(state.spec) else None
    if finding:
        return [objection(state.spec, finding)], [_NO_LOG_OF_UNITS]
    return [], [*skew_notes(state.spec, find_skew(state.statistics(), Query(), _some_units(state))), _NO_LOG_OF_UNITS]


def _some_units(units: Units) -> Iterator[Events]:
    for rows in units.rows(most=SAMPLE):
        yield rows.events


def objection(
    spec: Spec, finding: Finding, model: str | None = None, stream: str | None = None, is_in_all_events: bool = True
) -> Objection:
    """Say why the intervals are too narrow. For a stored model, give the command that creates a sound one beside it.

    There is no such model if the field to blame spans keys, or unless it `is_in_all_events` of the present units.
    """
    times, rows = sqrt(finding.effect), "units" if spec.unit else "events"
    width = f"so the intervals are too narrow, and should be about {times:,.{int(times < 10)}f} times as wide"
    if finding.field:
        field = printable(finding.field)
        reason = f"{rows} with the same {field} are not independent, {width}"
        if finding.spans_keys:
            return Objection(f"{reason}; {field} cannot be the unit, as its values do not each keep to one key")
        if spec.logs_decisions or not is_in_all_events:
            return Objection(f"{reason}; to count each {field} once, a model needs it as its unit and in every event")
        reason, suffix = f"{reason}; count each {field} once", f"by_{finding.field}"
        options = _with_unit(spec, finding.field) if spec.unit else _by_unit(spec, finding.field, finding.has_negatives)
    else:
        rows = "units" if spec.unit else "rows"
        options = _as_amount(spec) if spec.parsed.terms is None else _as_shares(spec)
        suffix = options["family"]
        reason = f"the {rows} vary more than the {spec.family} family allows, {width}; use the {suffix} family"
    return Objection(reason, command=_command_beside(model, suffix, stream, options))


def keyless_objection(spec: Spec, keyless: Keyless, model: str, stream: str) -> Objection:
    """Say that the outcomes lack their key, and give the command for a model that joins them to it, if one can."""
    lacked = " or ".join(map(printable, keyless.lacked))
    reason = f"the events that hold the outcome are mostly skipped, as they have no {lacked}"
    if keyless.field is None:
        return Objection(f"{reason}; give them one, or a field to join them by with --unit, such as a user's id")
    command = _command_beside(model, f"by_{keyless.field}", stream, _joining(spec, keyless.field, keyless))
    return Objection(f"{reason}; join them by {printable(keyless.field)} to the events that do", command=command)


def skew_notes(spec: Spec, finding: str | None, model: str | None = None, stream: str | None = None) -> list[str]:
    """Point to the amount family, if a skew was found. For a stored model, give the command that creates one."""
    if finding is None:
        return []
    note = f"{finding}, so a gaussian's intervals can mislead, above all for a small key; use the amount family"
    command = _command_beside(model, "amount", stream, _as_amount(spec))
    return [f"{note}: {command}" if command else f"{note}."]


def _command_beside(model: str | None, suffix: str, stream: str | None, options: Options) -> str | None:
    if model and stream and _is_sound(options):  # Not every field's name can be an option.
        return _command(re.sub(r"[^\w.-]", "_", f"{model}_{suffix}")[:_NAME_CHARACTERS], stream, options)
    return None


def skipped_notes(statistics: Statistics) -> list[str]:
    """Say so if most events were skipped, since the rest may then be a biased choice. Units have their own notes."""
    skipped = statistics.skipped.total()
    if statistics.spec.unit or not skipped:
        return []
    total = skipped + int(statistics.state.counts.sum())
    if 2 * skipped <= total:
        return []
    [(reason, _)] = statistics.skipped.most_common(1)
    return [
        f"Most events were skipped ({skipped:,} of {total:,}), chiefly because {reason}, so this compares only the "
        "others. If exposures and outcomes are separate events, join them with --unit; --where leaves out the rest."
    ]


def _with_unit(spec: Spec, field: str) -> Options:
    """Give the same model with this field as its unit. A prior is left to its default, as in every suggestion."""
    fixed = {"prior", "max_columns", "max_half_lives_ahead", "canonical_keys"}
    return spec.model_dump(exclude=fixed) | {"unit": field}


def _joining(spec: Spec, field: str, keyless: Keyless) -> Options:
    """Give the model of each unit's total outcome. A filter that would leave out every start moves into the total."""
    options, lets, outcome = _with_unit(spec, field), dict(spec.let or {}), _outcome(spec)
    if keyless.filter_drops_keys:
        options["where"], outcome = None, f"({outcome}) if ({spec.where}) else 0"
    elif _is_sound(options):
        return options
    is_flag = spec.numbers[spec.parsed.outcome] == "flag"
    total = _define(spec, lets, "total", f"{'any' if is_flag else 'sum'}({outcome})", field)
    return options | {"formula": "".join([total, *spec.formula.partition(" ~ ")[1:]]), "let": lets}


def _is_sound(options: Options) -> bool:
    try:
        Spec.of(**options)
    except SpecError:
        return False
    return True


def _outcome(spec: Spec) -> str:
    return dict(spec.parsed.expressions).get(spec.parsed.outcome) or spell_name(spec.parsed.outcome)


def _as_amount(spec: Spec) -> Options:
    kept = spec.model_dump(include={"formula", "by", "weight", "time", "half_life", "where", "let", "unit", "start"})
    return kept | {"family": "amount", "exposure": spec.trials or spec.exposure, "horizon": spec.horizon}


def _as_shares(spec: Spec) -> Options:
    """Give a regression of each row's share of successes, which learns their spread. An `amount` takes no inputs."""
    lets = dict(spec.let or {})
    # A unit's total may be implied, so it is spelt out.
    texts = [
        f"({spec.derivation.inputs[name, spec.numbers[name]].text})" if spec.unit else spell_name(name)
        for name in spec.outcomes
    ]
    share = _define(spec, lets, "share", " / ".join(texts))
    formula = f"{share} ~ {spec.formula.partition(' ~ ')[2]}"
    return _as_amount(spec) | {"family": "regression", "formula": formula, "exposure": None, "let": lets}


def _define(spec: Spec, lets: dict[str, str], name: str, expression: str, unit: str | None = None) -> str:
    """Add a derived field under a name that is not taken, and give that name."""
    while name in lets or name in dict(spec.reads) or name == unit:
        name += "_"
    lets[name] = expression
    return name


def _by_unit(spec: Spec, field: str, has_negatives: bool) -> Options:
    """Give the model of the same outcome with one observation for each value of a field.

    An `amount` over the number of events keeps the quantity that was compared. With inputs or negative outcomes, which
    it cannot take, each unit has its mean. A filter must move into the totals, as it would judge whole units.
    """
    lets, size = dict(spec.let or {}), spec.trials or spec.exposure
    outcome = _outcome(spec)
    is_plain = not (spec.where or spec.weight)

    define = partial(_define, spec, lets, unit=field)

    def total(value: str) -> str:
        weighted = f"{spell_name(spec.weight)} * ({value})" if spec.weight else value
        return f"sum(({weighted}) if ({spec.where}) else 0)" if spec.where else f"sum({weighted})"

    held = f"not missing({outcome})"
    if size or spec.weight:
        sizes = total(spell_name(size) if size else held)
    else:
        sizes = f"count(({spec.where}) and {held})" if spec.where else f"count({held})"

    options: Options = {"by": spec.by, "unit": field, "start": spec.where, "time": spec.time}
    options |= {"half_life": spec.half_life, "let": lets}
    if spec.parsed.terms is None and not has_negatives:
        formula = spec.formula if is_plain else define("total", total(outcome))
        exposure = size if is_plain and size else define("exposure" if size else "events", sizes)
        return options | {"family": "amount", "formula": formula, "exposure": exposure}
    mean = define("average", f"mean({outcome})" if is_plain and not size else f"{total(outcome)} / {sizes}")
    if spec.parsed.terms is None:
        return options | {"family": "gaussian", "formula": mean}
    terms = spec.formula.partition(" ~ ")[2]
    return options | {"family": "regression", "formula": f"{f'log({mean})' if spec.parsed.logged else mean} ~ {terms}"}


def _command(name: str, stream: str, options: Options) -> str:
    words = ["streamlearn", "create", name, options["family"], options["formula"]]
    lists = {"by": options["by"], "let": [f"{field}={text}" for field, text in (options["let"] or {}).items()]}
    for option in _OPTIONS:
        for value in lists.get(option, [options.get(option)]):
            if value is not None:
                words += [f"--{option.replace('_', '-')}", value]
    return shlex.join([*words, "--stream", stream])
