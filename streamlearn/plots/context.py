"""What every kind of chart is computed from: a model at one position, the user's options, and the keys' estimates."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
import polars as pl

from streamlearn.analysis.changes.result import Change
from streamlearn.analysis.evaluate import Evaluation
from streamlearn.errors import QueryError
from streamlearn.families.beliefs import Beliefs
from streamlearn.families.contract import Answer, Family, Points, Sums
from streamlearn.model import answers
from streamlearn.model.answers import Query
from streamlearn.model.events import Events
from streamlearn.model.frames import from_values
from streamlearn.model.inputs import ModelInputs
from streamlearn.model.spec import Spec
from streamlearn.model.statistics import Statistics
from streamlearn.numerics import Floats, Ints, Mask
from streamlearn.plots import words
from streamlearn.plots.chart import COLOURS, Panel

MAX_PANELS = 6
MAX_DOTS = 1200  # A chart shows at most this many events, in all its panels together.
KEY = "\0key"  # This column of a sample holds each event's key. No field can have this name.
_MAX_NOTES = 4


class Past(Protocol):
    """The log behind a model's statistics, as far as charts need it."""

    def sample(self, keys: pl.Series) -> pl.DataFrame:
        """Return some usable events of these keys in a fixed random order.

        It has the fields that a prediction needs, the outcomes, and the columns KEY and POSITION.
        """

    def steps(self, keys: pl.Series, count: int) -> Iterator[tuple[int, Statistics]]:
        """Yield the statistics at about `count` rising positions. Each is valid until the next is asked for."""

    def changes(self, keys: pl.Series) -> tuple[list[Change], int]:
        """Return these keys' changes, and the position after which they were looked for."""

    def evaluation(self) -> Evaluation:
        """Score the model's predictions along the log, as `evaluate` does."""


class ChartBody(NamedTuple):
    """The part of a chart that depends on its kind."""

    title: str
    panels: list[Panel]
    columns: int = 1


@dataclass(frozen=True)
class Estimates:
    """The posterior means and intervals of some keys, in one form for every family."""

    terms: list[str]  # A model of one quantity has the one term "".
    numbers: Floats  # The axes run over keys, terms, and (mean, low, high).

    @classmethod
    def from_beliefs(cls, beliefs: Beliefs, level: float) -> "Estimates":
        ends = beliefs.quantile(np.array([[1 - level], [1 + level]]) / 2)
        numbers = np.where(beliefs.proper(), np.vstack([beliefs.mean(), ends]), np.nan)
        return cls([""], numbers.T[:, np.newaxis])

    def select(self, places: Ints) -> "Estimates":
        """Keep only the terms at these places, in this order."""
        return Estimates([self.terms[place] for place in places], self.numbers[:, places])

    def are_references(self) -> Mask:
        """Tell for each key and term whether it is a reference level."""
        return np.asarray((self.numbers == 0).all(axis=2) & ["C(" in term for term in self.terms])

    def commonest_first(self) -> Ints:
        """Return the places of the terms by falling mean, which for a categorical model is a level's share."""
        return np.argsort(-self.numbers[:, :, 0].sum(axis=0), kind="stable")


@dataclass
class ChartContext:
    """A model at one position, and what the user asked to see of it. Computing a chart adds to `notes`.

    A method that is given no keys answers for the prior, as for one key without events.
    """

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
    def prior(self) -> Any:
        return answers.prior_of(self.statistics, self.query)

    @property
    def input_fields(self) -> list[str]:
        """The fields, besides the key's, that a prediction needs."""
        return self.spec.predictors

    def is_text(self, name: str) -> bool:
        return self.spec.point_types.get(name) == "text"

    @cached_property
    def fixed_values(self) -> dict[str, Any]:
        """The user's values, without those that give a number's range as LOW..HIGH."""
        return {name: value for name, value in self.values.items() if self.is_text(name) or ".." not in str(value)}

    @property
    def free_inputs(self) -> list[str]:
        """The inputs that the user has not fixed at one value."""
        return [name for name in self.input_fields if name not in self.fixed_values]

    @property
    def free_numeric_inputs(self) -> list[str]:
        """The inputs along which a curve can run."""
        return [name for name in self.free_inputs if not self.is_text(name)]

    @property
    def has_beliefs(self) -> bool:
        """Whether the model, at the given values, is about one number whose whole distribution the family knows."""
        family_has_beliefs = type(self.family).beliefs is not Family.beliefs
        return family_has_beliefs and len(self.spec.parsed.outcomes) == 1 and not self.free_inputs

    @property
    def outcome_has_levels(self) -> bool:
        """Whether the outcome is one of several levels, and not a number."""
        return self.spec.parsed.outcome not in self.family.fields

    @cached_property
    def fixed_key_fields(self) -> dict[str, str]:
        """The values that the user has given to key fields."""
        return answers.key_parts(self.spec, self.values)

    @property
    def free_key_fields(self) -> list[str]:
        """The key fields in which the matching keys differ."""
        return [name for name in self.spec.by if name not in self.fixed_key_fields]

    @cached_property
    def matching_keys(self) -> pl.Series:
        """The keys that agree with the user's values."""
        return answers.matching_keys(self.statistics, self.fixed_key_fields)

    @cached_property
    def event_counts(self) -> Ints:
        """The number of events of each matching key."""
        return answers.sums_of(self.statistics, self.matching_keys, self.query).counts

    def pick_keys(self, default: int = len(COLOURS), limit: int = len(COLOURS)) -> pl.Series:
        """Return the keys to draw, sorted. If there are too many, pick those with the most events, and note that."""
        keys = self.matching_keys
        room = min(self.top or default, limit)
        if not len(keys):
            self.notes.append("No key that matches has events." if self.fixed_key_fields else "No key has events yet.")
        elif len(keys) > room:
            drawn = f"the {room} with the most events are" if room > 1 else "the one with the most events is"
            remedy = "--top" if room < limit else "giving a key field a value"
            self.notes.append(f"Of {len(keys):,} keys, {drawn} drawn; {remedy} shows others.")
        busiest = keys.gather(np.argsort(-self.event_counts, kind="stable")[:room])
        return pl.Series(sorted(busiest, key=words.natural_order), dtype=pl.String)

    def key_names(self, keys: pl.Series) -> list[str]:
        """Name each key by its values of the free key fields. The names are empty if no key field is free."""
        if not self.free_key_fields:
            return [""] * len(keys)
        rows = answers.key_columns(self.spec, keys)[self.free_key_fields].rows()
        return words.distinct_labels(", ".join(row) for row in rows)

    def key_labels(self, keys: pl.Series) -> list[str]:
        """Label each key as FIELD=VALUE for the free key fields. The labels are empty if no key field is free."""
        if not self.free_key_fields:
            return [""] * len(keys)
        rows = answers.key_columns(self.spec, keys)[self.free_key_fields].to_dicts()
        return words.distinct_labels(words.assignments(row, short=False) for row in rows)

    def key_values(self, keys: pl.Series | None) -> dict[str, pl.Series]:
        """Return a column for each field of the keys, since a formula may read those fields too."""
        if keys is None or not len(keys) or not self.spec.by:
            return {}
        return answers.key_columns(self.spec, keys).to_dict()

    def sums(self, keys: pl.Series | None) -> Sums:
        if keys is None or not len(keys):
            empty: Sums = self.statistics.at(np.array([-1]), self.query.now)
            return empty
        return answers.sums_of(self.statistics, keys, self.query)

    def points(self, sums: Sums, rows: Ints, given: Mapping[str, Any]) -> Points:
        """Make a point for each of these rows of the sums. `given` has a column or one value for each field."""
        values = dict.fromkeys(self.spec.by, "1") | self.fixed_key_fields | dict(given)
        columns = {
            name: value if isinstance(value, pl.Series) else from_values(name, [value]).new_from_index(0, len(rows))
            for name, value in values.items()
        }
        events = Events(len(rows), pl.DataFrame(), pl.DataFrame(columns))
        inputs = ModelInputs.at_points(self.spec, events, given=self.spec.by)
        if inputs.faults:
            raise QueryError(
                f"There is nothing to draw at these values, because {next(iter(inputs.faults))}.", has_cause=True
            )
        return answers.points_of(inputs, rows, sums.levels)

    def predict(self, sums: Sums, points: Points) -> Answer:
        return self.family.predict(sums, points, self.prior, self.query.level)

    def posteriors(self, keys: pl.Series) -> Answer:
        return self.family.posteriors(self.sums(keys), self.prior, self.query.level, False)

    def beliefs(self, keys: pl.Series | None) -> Beliefs:
        """Return each key's distribution of the model's one quantity, which exists if `has_beliefs`."""
        sums = self.sums(keys)
        points = self.points(sums, np.arange(len(sums.counts)), {**self.fixed_values, **self.key_values(keys)})
        return self.family.beliefs(sums, points, self.prior)

    def term_estimates(self, keys: pl.Series) -> Estimates:
        """Estimate each term of the keys' posteriors. A term that a key lacks is NaN for that key.

        The coefficient of a level is arbitrary, so its effect takes its place. That of a reference level is exactly 0.
        """
        answer = self.posteriors(keys)
        names = ("effect", "effect_interval") if "effect" in answer.columns else ("mean", "interval")
        means, intervals = (answer.columns[name] for name in names)
        self.add_notes_of(answer, len(means))
        shared_terms = [""] if answer.terms is None else answer.terms
        terms_by_key = answer.columns.get("terms") or [shared_terms] * len(means)
        all_terms = list(dict.fromkeys(term for terms in terms_by_key for term in terms))
        places = {term: place for place, term in enumerate(all_terms)}
        numbers = np.full((len(means), len(all_terms), 3), np.nan)
        for row, terms, mean, interval in zip(numbers, terms_by_key, means, intervals, strict=True):
            row[[places[term] for term in terms]] = np.column_stack([np.ravel(mean), np.reshape(interval, (-1, 2))])
        return Estimates(all_terms, numbers)

    def explain_gaps(self, keys: pl.Series) -> None:
        """Note the family's reasons why a posterior of these keys is unknown."""
        self.add_notes_of(self.posteriors(keys), len(keys))

    def add_notes_of(self, answer: Answer, key_count: int = 1) -> None:
        """Pass on the notes of a family's answer about `key_count` keys."""
        self.add_notes((note for note, mask in answer.notes.items() if mask.any()), key_count)

    def add_notes(self, notes: Iterable[str], key_count: int = 1) -> None:
        """Add the first few distinct notes, each of which is about one or more of `key_count` keys."""
        for note in list(dict.fromkeys(notes))[:_MAX_NOTES]:
            self.notes.append(note if key_count < 2 else f"For one key or more: {note}")


def grid_columns(panels: int) -> int:
    """Return the number of columns in which to lay out so many panels.

    >>> [grid_columns(panels) for panels in range(1, 7)]
    [1, 2, 3, 2, 3, 3]
    """
    return 2 if panels == 4 else max(min(panels, 3), 1)
