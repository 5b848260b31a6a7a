"""What stored fields are worth in the roles that a model gives them."""

from collections.abc import Iterable

import numpy as np

from streamlearn.errors import SpecError
from streamlearn.model.events import Events
from streamlearn.model.spec import Spec
from streamlearn.model.values import EXACT_INTEGERS
from streamlearn.numerics import Ints

NEVER = -(2**63)


def times_of(events: Events, name: str) -> Ints:
    """A field in microseconds since 1970; NEVER where an event has no time."""
    return np.asarray(events.read(name, "time")[0].to_physical().fill_null(NEVER).to_numpy())


def believed(spec: Spec, times: Ints, arrivals: Ints | int) -> Ints:
    """The times that are given, and not so far ahead of their arrival that the model skips them."""
    lead = (
        spec.forgetting.half_life * spec.max_half_lives_ahead
        if spec.forgetting and spec.max_half_lives_ahead
        else np.inf
    )
    return times[(times != NEVER) & (times - arrivals <= lead)]  # type: ignore[no-any-return]


def check_spelling(stream: str, events: Events, names: Iterable[str]) -> None:
    """A field stored as numbers can serve as keys or levels only if that loses nothing."""
    for column in (events.typed[name] for name in names if name in events.typed):
        if column.dtype.is_float() and len(
            inexact := column.filter((column != column.floor()) | (column.abs() >= EXACT_INTEGERS))
        ):
            raise SpecError(
                f"{stream!r} stores {column.name} as numbers, and {inexact[0]!r} has lost the "
                "spelling that a key or level needs; only whole numbers keep it, so feed a new stream."
            )
