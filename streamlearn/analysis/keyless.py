"""Outcomes that a model without units skips, because their key is in another event of the same user."""

from typing import NamedTuple

import numpy as np
import polars as pl

from streamlearn.analysis.dependence import enough_values, keeps_to_one_key
from streamlearn.analysis.sample import (
    column_name,
    field_codes,
    field_name,
    fields_of,
    inputs_table,
    is_named_like_id,
    joined,
    key_columns,
    key_numbers,
)
from streamlearn.model.events import Events
from streamlearn.model.inputs import ModelInputs, missing_reason
from streamlearn.model.spec import Spec
from streamlearn.model.statistics import Statistics
from streamlearn.numerics import Ints

_LEAST_SHARED = 0.5  # Of the keyless outcomes, so many must have a value that an event with a key has too.


class Keyless(NamedTuple):
    """Most outcomes lack the key fields `lacked`. They share `field` with events that have those, if it is set.

    `filter_drops_keys` tells that the model's `--where` leaves out all events that have a key.
    """

    lacked: tuple[str, ...]
    field: str | None
    filter_drops_keys: bool


def may_be_keyless(statistics: Statistics) -> bool:
    """Tell whether events have been skipped for lack of a key, or of an input that would come with it."""
    spec = statistics.spec
    return any(statistics.skipped[missing_reason(spec, name)] for name, _ in spec.inputs if name not in spec.outcomes)


def keyless_table(spec: Spec, events: Events, positions: Ints, arrivals: Ints | None = None) -> pl.DataFrame:
    """Give the inputs and codes of all events, usable or not, and whether the filter ignores each."""
    inputs = ModelInputs(spec, events, arrivals=arrivals)
    columns = [pl.Series("ignored", inputs.ignored), *field_codes(spec, events)]
    return joined([inputs_table(inputs, positions).hstack(columns)])


def find_keyless(spec: Spec, table: pl.DataFrame, share: float) -> Keyless | None:
    """Look in a `share` of the log for more outcomes without a key than with one. An outcome of 0 does not count."""
    if table.is_empty():
        return None
    outcomes = table[column_name(spec.parsed.outcome, spec.numbers[spec.parsed.outcome])].to_numpy()
    has_outcome = (np.abs(outcomes) > 0) & ~table["ignored"].to_numpy()
    has_key = np.all([table[name].is_not_null().to_numpy() for name in key_columns(spec.texts)], axis=0)
    if np.sum(has_outcome & ~has_key) <= np.sum(has_outcome & has_key) or not has_key.any():
        return None
    keyed, keyless = table.filter(has_key), table.filter(has_outcome & ~has_key)
    lacked = tuple(name for name in spec.texts if keyless[column_name(name, "text")].has_nulls())
    field = _shared_field(spec, keyed, keyless, share)
    if field is None and np.any(has_outcome & has_key):
        return None  # The others may well be from outside the experiment.
    return Keyless(lacked, field, keyed["ignored"].all())


def _shared_field(spec: Spec, keyed: pl.DataFrame, keyless: pl.DataFrame, share: float) -> str | None:
    """Choose a field that gives keyless events a key: one named like an id, or else the one that serves most."""
    keys, ranked = key_numbers(keyed, tuple(spec.texts)), []
    for values in fields_of(keyed, with_dates=False):
        name, is_id = field_name(values.name), is_named_like_id(values.name)
        shared = keyless[values.name].is_in(values.drop_nulls().implode()).sum() / len(keyless)
        has_many = is_id or values.n_unique() >= enough_values(keys.max() + 1)
        if name != spec.time and has_many and shared >= _LEAST_SHARED * share and keeps_to_one_key(keys, values):
            ranked.append((not is_id, -shared, values.n_unique(), name))
    return min(ranked)[-1] if ranked else None
