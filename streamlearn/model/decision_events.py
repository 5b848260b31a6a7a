"""The events that `choose --log` writes. Each holds one choice, and starts a unit whose rewards come later."""

import json
import os
import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from streamlearn.errors import QueryError
from streamlearn.model import answers
from streamlearn.model.derived import IGNORED
from streamlearn.model.entries import key_fields
from streamlearn.model.inputs import missing_reason
from streamlearn.model.roles import DAY
from streamlearn.model.spec import IS_DECISION, PROPENSITY, Spec
from streamlearn.model.units.reading import UnitPlan, UnitRecordReader

ELIGIBLE = "eligible"  # A JSON array of the keys that could have been chosen, held as text
TOP = "top"  # How many keys were chosen together, if more than one. A propensity is the chance of being among them.

Event = dict[str, Any]


def new_id() -> str:
    """Give a UUID of version 7. It rises with time, which keeps indexes cheap, and cannot be guessed.

    >>> from uuid import UUID
    >>> UUID(new_id()).version
    7
    """
    now, noise = f"{time.time_ns() // 10**6:012x}", os.urandom(10).hex()
    return f"{now[:8]}-{now[8:]}-7{noise[:3]}-{'89ab'[ord(noise[3]) % 4]}{noise[4:7]}-{noise[7:19]}"


class DecisionEvents:
    """This makes the events for one model's choices. `specs` are those of all models on its stream."""

    def __init__(self, spec: Spec, specs: Sequence[Spec], id_field: str | None) -> None:
        self._spec, self._id_field, self.unit = spec, id_field, _checked_unit(spec, id_field)
        self._plan = UnitPlan(spec)
        self._reader = UnitRecordReader(self._plan)
        self._filled = {self.unit, PROPENSITY, ELIGIBLE, IS_DECISION, id_field}
        self._times = {each.time for each in specs if each.time and each.time in each.raw_times}
        self._has_conditions = any([spec.where, spec.start, spec.let, spec.weight, spec.time, spec.parsed.expressions])
        self._asked = {*spec.by, *spec.predictors}
        read = [name for each in (spec, *specs) for name, _ in each.reads if name != spec.parsed.outcome]
        self._known = [name for name in dict.fromkeys([*spec.by, *read]) if name not in self._filled]

    def context(self, values: Mapping[str, Any]) -> Event:
        """Give the fields that all events of one call share: the caller's, and the time unless that is among them."""
        if filled := [name for name in values if name in self._filled]:
            raise QueryError(f"--log fills in {filled[0]} by itself; leave it out.")
        answers.check_names(values, self._known, "field")
        return {**dict.fromkeys(self._times, datetime.now(UTC)), **values} if self._times else dict(values)

    def point(self, context: Event) -> Event:
        """Give the part of a context that the choice depends on. The rest is for filters and for other models."""
        whole = answers.with_derived_keys(self._spec, context) if self._spec.derivation.derived else context
        return {name: value for name, value in whole.items() if name in self._asked}

    def events(self, context: Event, eligible: Sequence[str], choices: Sequence[tuple[Event, float]]) -> list[Event]:
        """Give an event for each key and its propensity, or refuse if one would not start a unit under its key."""
        spec, point = self._spec, self.point(context)
        open_fields = tuple(name for name in spec.by if name not in point)
        shared = {ELIGIBLE: _spelt_keys(spec.by, open_fields, tuple(eligible)), IS_DECISION: True}
        if len(choices) > 1 and TOP in self._known:
            raise QueryError(f"With --top, --log writes a field {TOP}, but a model reads another of that name.")
        counted = {TOP: len(choices)} if len(choices) > 1 else {}
        is_in_doubt = self._has_conditions or len(context) > len(point)  # The choice has checked the point.
        events = []
        for key, propensity in choices:
            chosen = {name: key[name] for name in open_fields}
            event = {self.unit: new_id(), **chosen, **context, PROPENSITY: propensity, **shared, **counted}
            if self._id_field:  # It is another id, so that a reward may take the decision's as its own.
                event[self._id_field] = new_id()
            if is_in_doubt and (obstacle := self._obstacle(event, key)):
                raise QueryError(f"Nothing was logged, since the decision would not start a unit: {obstacle}.")
            events.append(event)
        return events

    def _obstacle(self, event: Event, key: Mapping[str, str]) -> str | None:
        spec, plan = self._spec, self._plan
        found = self._reader.read(event, time.time_ns() // 1000, DAY)
        if fault := found.first_fault():
            return fault
        if found.start_values is None and spec.start:
            return f"it does not match --start {spec.start}; give the fields for that as FIELD=VALUE"
        if found.start_fault == IGNORED:
            return f"it does not match --where {spec.where}; give the fields for that as FIELD=VALUE"
        values = found.start_values or [None] * len(plan.from_start)
        for (name, kind), column in plan.input_columns.items():
            if column is None or column >= len(values):  # The time and the totals
                continue
            value = values[column]
            if kind == "text" and name in key and value != key[name]:
                fields = " and ".join(raw for raw, _ in spec.point_reads(name))
                return f"its {name} is derived, and would not be {key[name]!r}; give {fields} as FIELD=VALUE"
            if value is None or value != value:
                return missing_reason(spec, name)
        return None


def _checked_unit(spec: Spec, id_field: str | None) -> str:
    """Give the field for a decision's id, or refuse a model for which no decision can be logged."""
    if spec.unit is None:
        raise QueryError(
            "--log needs a model that joins each reward to its decision; create one with --unit decision --horizon 10m."
        )
    if spec.unit == id_field:
        raise QueryError(
            f"{spec.unit} is both the stream's --id and the model's --unit, so each reward would be dropped as a "
            "duplicate of its decision; create the model on a new stream, with another --id or none."
        )
    if spec.unit in (spec.let or ()):
        raise QueryError(f"--log writes a new id in {spec.unit}, so that cannot be a derived field.")
    for total in UnitPlan(spec).totals:
        if total.before:
            raise QueryError(f"--log starts a new unit each time, which has no past for {total.text}.")
    for name in PROPENSITY, ELIGIBLE, IS_DECISION:
        if name in (spec.unit, id_field, *spec.by, *spec.predictors, *spec.outcomes):
            raise QueryError(f"--log writes a field {name}, but the model reads another of that name.")
    return spec.unit


@lru_cache(maxsize=16)
def _spelt_keys(by: tuple[str, ...], open_fields: tuple[str, ...], keys: tuple[str, ...]) -> str:
    """Spell keys by the fields in which they differ: bare values for one field, and objects for more.

    >>> _spelt_keys(("arm",), ("arm",), ("a", "b"))
    '["a","b"]'
    """
    named = [key_fields(by, key) for key in keys]
    items: list[Any] = [{name: key[name] for name in open_fields} for key in named]
    if len(open_fields) == 1:
        items = [key[open_fields[0]] for key in named]
    return json.dumps(items, ensure_ascii=False, separators=(",", ":"))
