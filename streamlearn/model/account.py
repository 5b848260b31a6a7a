"""What an answer says about the events and units that it does not rest on."""

from typing import Any

from pydantic import BaseModel

from streamlearn.errors import QueryError
from streamlearn.model.spec import IS_DECISION
from streamlearn.model.statistics import Statistics
from streamlearn.model.units.state import ModelState, Units
from streamlearn.readable import counted

ONLY_LOGGED = "With --horizon and no --time, only 'choose --log' starts units; for other events, add --time FIELD."

_NAMED = 5
_MANY_IGNORED = 0.2
_AT_PRIOR = ("at prior",)  # In `Statistics.prepared`


class Account(BaseModel, frozen=True, defer_build=True):
    """An account counts what an answer leaves out.

    `ignored` counts the events or units that `--where` leaves out, and is set for a model that has it. For a model with
    units, `pending` counts those whose horizon has not passed, and `without_unit` the events that belong to none.
    """

    ignored: int | None = None
    pending: int | None = None
    without_unit: int | None = None


def account_of(statistics: Statistics) -> dict[str, Any]:
    """Give the fields of an `Account` that apply to a model."""
    fields = {"ignored": statistics.ignored} if statistics.spec.where else {}
    if statistics.units:
        fields |= {"pending": statistics.units.pending, "without_unit": statistics.units.without_unit}
    return fields


def account_in(answer: Account) -> dict[str, Any]:
    """Give the fields that `account_of` gave to an answer."""
    return answer.model_dump(include=set(Account.model_fields), exclude_none=True)


def skipped_of(state: ModelState) -> dict[str, int]:
    """Count by reason the events that were of no use, and with them the units that were."""
    if isinstance(state, Units):
        return dict(state.skipped + state.statistics().skipped)
    return dict(state.skipped)


def answering(
    state: ModelState, since: int | None = None, until: int | None = None, names_keys: bool = False
) -> Statistics:
    """Give the statistics to answer from. A window applies to units alone, since only they can be chosen anew.

    An outcome that no event has held would be all zeros, so it has taught nothing. Keys that have taught nothing for
    that reason, or because all units are pending, stand at their prior. A query that `names_keys` has no need of
    the latter.
    """
    statistics = state.statistics(since, until)
    units = statistics.units
    if isinstance(state, Units) and units and units.all_pending and not names_keys:
        pending = state.pending_inputs(since, until)
        return statistics.emptied(pending.usable_texts(pending.keys()).unique().sort())
    return _at_prior(statistics) if statistics.probes.lacks_outcome else statistics


def _at_prior(statistics: Statistics) -> Statistics:
    """Give the same keys without their events. They are kept, as a bandit may ask often before its first reward."""
    empty: Statistics | None = statistics.prepared.get(_AT_PRIOR)
    if empty is None or len(empty.keys) != len(statistics.keys):
        empty = statistics.prepared[_AT_PRIOR] = statistics.emptied(statistics.keys.texts)
    empty.take_account(statistics)
    return empty


def remarks(statistics: Statistics) -> list[str]:
    """Say what may be a slip in a model's expressions, and which of its units do not count as they seem to."""
    return slips(statistics) + (_unit_remarks(statistics) if statistics.units else [])


def slips(statistics: Statistics) -> list[str]:
    """Name the fields that no event has held, the texts that none has had, and a filter that matches nothing."""
    spec, probes = statistics.spec, statistics.probes
    notes, noun = [], "unit" if spec.unit else "event"
    if probes.unmet and probes.has_seen_events:
        fields, tests = probes.unmet_fields(), probes.unmet_tests()
        if spec.unit in fields:  # Nothing else has been looked at.
            return [f"No event has held {spec.unit}, so there are no units."]
        if spec.logs_decisions and IS_DECISION in fields:
            notes.append(f"No decision has been logged. {ONLY_LOGGED}")
        elif fields:
            effect = ", so nothing is learned until one does" if probes.lacks_outcome else ""
            notes.append(f"No event has held {' or '.join(fields[:_NAMED])}{effect}.")
        notes += [f"No event has had {test}." for test in tests[:_NAMED]]
    if statistics.ignored and not (statistics.has_learned or statistics.skipped):
        notes.append(f"--where matches none of the {counted(statistics.ignored, noun)}: {spec.where}.")
    if statistics.skipped and not (statistics.has_learned or spec.unit):
        reason = statistics.skipped.most_common(1)[0][0]
        notes.append(f"The model has skipped every event so far, most often because {reason}.")
    return notes


def why_nothing_counts(statistics: Statistics) -> str | None:
    """Give the reason, as a clause, if a model stands at its prior though it has had events."""
    units = statistics.units
    if units and units.all_pending:
        return f"no unit's horizon of {statistics.spec.horizon} has passed yet, so only the prior speaks"
    if statistics.probes.lacks_outcome:
        return "no event has held the outcome yet, so only the prior speaks"
    return None


def explain(error: QueryError, statistics: Statistics) -> None:
    """Add the remarks to the message of an error, if the model has no keys, since they then tell the likely cause."""
    if not (len(statistics.keys) or error.has_cause) and (notes := remarks(statistics)):
        error.args = (" ".join([str(error), *notes]),)


def _unit_remarks(statistics: Statistics) -> list[str]:
    spec, units, notes = statistics.spec, statistics.units, []
    assert units is not None
    noun = "decision" if spec.logs_decisions else "unit"
    if units.pending:
        verb = "is" if units.pending == 1 else "are"
        clock = "the stream's last arrival" if spec.logs_decisions else "the stream's newest time"
        notes.append(
            f"{counted(units.pending, noun)} {verb} pending, as the horizon of {spec.horizon} has not passed by "
            f"{clock}, or by --until."
        )
    if units.cut_short and not spec.logs_decisions:
        notes.append(
            f"--until lies after the stream's newest time, so {counted(units.cut_short, noun)} may lack outcomes, "
            "as the log ends within the horizon."
        )
    if units.without_unit:
        verb = "belongs" if units.without_unit == 1 else "belong"
        unknown = "is not an id that 'choose --log' gave" if spec.logs_decisions else "the unit has no start event"
        causes = f"{spec.unit}{' or ' + spec.time if spec.time else ''} is missing, or {unknown}"
        notes.append(f"{counted(units.without_unit, 'event')} {verb} to no {noun}: {causes}.")
    if units.switched:
        notes.append(f"{counted(units.switched, 'unit')} also started under another key, and kept the first.")
    if units.early and not spec.derivation.looks_back:
        notes.append(f"{counted(units.early, 'outcome')} came before the {noun}'s start, and did not count.")
    if units.late:
        notes.append(f"{counted(units.late, 'outcome')} came after the {noun}'s horizon, and did not count.")
    if statistics.ignored > _MANY_IGNORED * units.started and not (spec.start or spec.logs_decisions):
        notes.append(
            f"--where ignores {counted(statistics.ignored, noun)}, each by its first event that has a key; to start "
            "each at its first event that matches, give the condition as --start."
        )
    for reason, count in statistics.skipped.most_common(_NAMED):
        notes.append(f"Skipped {counted(count, noun)}: {reason}.")
    return notes
