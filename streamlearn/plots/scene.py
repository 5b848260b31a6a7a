"""What every kind of chart is computed from, and what it gives back."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
import polars as pl

from streamlearn.analysis.evaluate import Evaluation
from streamlearn.errors import QueryError
from streamlearn.families.contract import Answer, Family, Points, Sums
from streamlearn.model import answers
from streamlearn.model.answers import Query
from streamlearn.model.events import Events
from streamlearn.model.frames import from_values
from streamlearn.model.inputs import ModelInputs
from streamlearn.model.spec import Spec
from streamlearn.model.statistics import Statistics
from streamlearn.numerics import Ints
from streamlearn.plots import words
from streamlearn.plots.chart import COLOURS, Panel

MOST_PANELS = 6
MOST_ROWS = 200  # Of an interval plot
_NOTES = 4


class Past(Protocol):
    """The log behind the statistics."""

    def sample(self, keys: pl.Series) -> pl.DataFrame:
        """Some usable events of these keys, in a fixed random order, with the model's fields, KEY and POSITION."""

    def steps(self, keys: pl.Series, count: int) -> Iterator[tuple[int, Statistics]]:
        """The statistics at about so many rising positions. Each is valid until the next is asked for."""

    def evaluation(self) -> Evaluation: ...


KEY = "\0key"  # No field can have this name.


class Drawing(NamedTuple):
    title: str
    panels: list[Panel]
    columns: int = 1


def inputs_of(spec: Spec) -> list[str]:
    """The fields, besides the key's, that a prediction needs."""
    return [name for name in dict.fromkeys([*spec.likelihood.predictors, *spec.parsed.factors]) if name not in spec.by]


@dataclass
class Scene:
    """A model at one position, and what the user asked to see of it. Drawing adds to `notes`."""

    statistics: Statistics
    position: int
    values: Mapping[str, Any]
    query: Query
    past: Past
    top: int | None = None
    minimize: bool = False
    notes: list[str] = field(default_factory=list)

    @property
    def spec(self) -> Spec:
        return self.statistics.spec

    @property
    def family(self) -> Family:
        return self.spec.likelihood

    @cached_property
    def held(self) -> dict[str, Any]:
        """The values, but for those that give a number's range as LOW..HIGH."""
        return {name: value for name, value in self.values.items() if name in self.spec.texts or ".." not in str(value)}

    @property
    def free(self) -> list[str]:
        """The inputs that the user gave no one value."""
        return [name for name in inputs_of(self.spec) if name not in self.held]

    @cached_property
    def parts(self) -> dict[str, str]:
        return answers.key_parts(self.spec, self.values)

    @cached_property
    def prior(self) -> Any:
        return answers.prior_of(self.statistics, self.query)

    @cached_property
    def matching(self) -> tuple[pl.Series, Ints]:
        """The keys that agree with the values, and how many events each has."""
        keys = answers.matching_keys(self.statistics, self.parts)
        return keys, answers.sums_of(self.statistics, keys, self.query).counts

    def keys(self, usual: int = len(COLOURS), most: int = len(COLOURS)) -> pl.Series:
        """Those to draw, sorted: the ones with the most events, if not all."""
        (keys, counts), room = self.matching, min(self.top or usual, most)
        if not len(keys):
            self.notes.append("No key that matches has events." if self.parts else "No key has events yet.")
        elif len(keys) > room:
            drawn = f"the {room} with the most events are" if room > 1 else "the one with the most events is"
            more = "--top" if room < most else "giving a key field a value"
            self.notes.append(f"Of {len(keys):,} keys, {drawn} drawn; {more} shows others.")
        return pl.Series(
            sorted(keys.gather(np.argsort(-counts, kind="stable")[:room]), key=words.natural), dtype=pl.String
        )

    @property
    def open_fields(self) -> list[str]:
        """The key fields in which the matching keys differ."""
        return [name for name in self.spec.by if name not in self.parts]

    def names(self, keys: pl.Series) -> list[str]:
        """Each key's values of the open fields; empty if there are none."""
        if not self.open_fields:
            return [""] * len(keys)
        return words.distinct(map(", ".join, answers.key_columns(self.spec, keys)[self.open_fields].rows()))

    def labels(self, keys: pl.Series) -> list[str]:
        """As `names`, but as FIELD=VALUE."""
        if not self.open_fields:
            return [""] * len(keys)
        return words.distinct(map(words.spelt, answers.key_columns(self.spec, keys)[self.open_fields].to_dicts()))

    def sums(self, keys: pl.Series | None) -> Sums:
        """Of these keys; or with None, of one that has no events, and so only the prior."""
        if keys is None:
            return self.statistics.at(np.array([-1]), self.query.now)
        return answers.sums_of(self.statistics, keys, self.query)

    def posteriors(self, keys: pl.Series | None) -> Answer:
        return self.family.posteriors(self.sums(keys), self.prior, self.query.level, False)

    def inputs(self, sums: Sums, rows: Ints, points: Mapping[str, Any]) -> Points:
        """Points for these rows of the sums, from a column or one value for each field."""
        columns = {
            name: value if isinstance(value, pl.Series) else from_values(name, [value]).new_from_index(0, len(rows))
            for name, value in (dict.fromkeys(self.spec.by, "1") | self.parts | dict(points)).items()
        }
        inputs = ModelInputs(self.spec, Events(len(rows), pl.DataFrame(), pl.DataFrame(columns)), self.spec.optional)
        for reason in inputs.faults:
            raise QueryError(f"There is nothing to draw at these values, because {reason}.")
        return answers.points_of(inputs, rows, sums.levels)

    def key_values(self, keys: pl.Series | None) -> dict[str, pl.Series]:
        """The keys' fields, which a formula may read too."""
        return {} if keys is None or not self.spec.by else answers.key_columns(self.spec, keys).to_dict()

    def note(self, answer: Answer, keys: int = 1) -> None:
        """Pass on what the family says of its answer about so many keys."""
        self.tell((note for note, mask in answer.notes.items() if mask.any()), keys)

    def tell(self, notes: Iterable[str], keys: int = 1) -> None:
        self.notes += [note if keys < 2 else f"For one key or more: {note}" for note in dict.fromkeys(notes)][:_NOTES]


def columns_for(panels: int) -> int:
    """
    >>> [columns_for(panels) for panels in range(1, 7)]
    [1, 2, 3, 2, 3, 3]
    """
    return 2 if panels == 4 else max(min(panels, 3), 1)
