"""What a model remembers of each key. A family owns its state, and nothing else knows what is in it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, Self

from streamlearn.errors import QueryError
from streamlearn.numerics import Floats, Ints, Mask


class LevelColumns(Protocol):
    """The levels of a model's factors. Each has some columns, in order of appearance, after the family's `width`."""

    size: int  # How many columns the levels have. It only grows.

    def sorted(self) -> list[list[str]]: ...

    def order(self, levels: Sequence[Sequence[str]]) -> Ints: ...

    def find(self, names: Sequence[str | None]) -> list[int]: ...


class Observations(NamedTuple):
    """Usable events in the log's order, along the last axis of each array."""

    rows: Ints  # Each event's key
    weights: Floats
    values: Floats  # What the family's `observe` gave
    places: Ints  # The columns that each event's levels select
    times: Floats  # In microseconds since 1970; empty unless the half-life is a duration


class StateArrays(NamedTuple):
    """The state of some keys as it is stored and hashed. Each array has a row for each key.

    The order in which keys and levels first appeared must leave no trace in it.
    """

    counts: Ints
    values: Floats
    extras: Floats
    varying: list[Floats] | None = None  # In place of the last two, if keys differ in how many numbers they have


class State(ABC):
    """The state of all keys, each of which has a row. Row −1 stands for a key without events.

    The same events must give the same bits on every machine, however they are split between calls. A query must not
    change them.
    """

    counts: Ints  # How many events each row has had

    @abstractmethod
    def bytes_per_key(self) -> int: ...

    def varying_bytes(self, rows: Ints | None = None) -> Any:
        """Give the memory beyond `bytes_per_key` that events have taken: that of each of these rows, or the total."""
        return 0

    @abstractmethod
    def reserve(self, keys: int) -> None:
        """Make room for so many keys, and for all levels. This precedes any other call that needs the room."""

    @abstractmethod
    def update(self, observations: Observations) -> None: ...

    @abstractmethod
    def update_one(self, row: int, weight: float, values: Sequence[float], places: Sequence[int], time: float) -> None:
        """Do what `update` does for one event."""

    @abstractmethod
    def to_arrays(self, rows: Ints) -> StateArrays: ...

    @abstractmethod
    def from_arrays(self, rows: Ints | slice, counts: Ints, numbers: Any) -> None:
        """Restore what `to_arrays` gave. `numbers` holds its values and extras side by side, or else its `varying`."""

    @abstractmethod
    def at(self, rows: Ints, now: float) -> Any:
        """Give these rows as the family's answers take them. It has `counts` and `levels`, and can be sliced."""

    def trace(self, observations: Observations, watched: Mask, nows: Floats) -> Any:
        """Update, and give what `at` would have given for each watched event's key just before it, at its "now"."""
        raise QueryError("This family cannot score each event by those before it; use --at with --next.")

    def merge(self, rows: Ints, other: Self) -> None:
        """Add the rows of `other`, in order, to these `rows`, as if its events came after. Its levels exist here."""
        raise QueryError("This family's statistics cannot be merged, so it must learn from the events themselves.")
