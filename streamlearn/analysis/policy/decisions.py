"""Logged decisions in the order in which they were made, each with its propensity and its eligible keys."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from streamlearn.analysis.backlog import EventRun
from streamlearn.families.contract import SEPARATOR
from streamlearn.model import answers
from streamlearn.model.decision_events import ELIGIBLE, TOP
from streamlearn.model.derived import Derived, key_text, remembered_key_text
from streamlearn.model.events import Events
from streamlearn.model.inputs import MISSING, ModelInputs
from streamlearn.model.spec import PROPENSITY, Spec
from streamlearn.model.values import PROBLEMS, written
from streamlearn.numerics import Floats, Ints, Mask


class Observations:
    """These are the events or units that a model can use, in the order of their `moments`.

    A moment is a time in microseconds if the model has a time field or a horizon, and otherwise a position.
    """

    def __init__(self, spec: Spec, runs: Iterable[EventRun]) -> None:
        self.spec = spec
        frames, positions, moments = [], [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
        for run in runs:
            arrivals = np.stack([np.ones(run.events.count, np.int64), run.arrival_times], axis=1)
            inputs = ModelInputs(spec, run.events, arrivals=arrivals)
            columns = {str(place): inputs.columns[read] for place, read in enumerate(spec.inputs)}
            frames.append(pl.DataFrame(columns).filter(inputs.usable))
            positions.append(run.positions[inputs.usable])
            if spec.time:
                moments.append(inputs.usable_times().astype(np.int64))
            else:
                moments.append((run.arrival_times if spec.horizon else run.positions)[inputs.usable])
        order = np.argsort(np.concatenate(moments), kind="stable")
        self.positions: Ints = np.concatenate(positions)[order]
        self.moments: Ints = np.concatenate(moments)[order]
        self._columns = pl.concat(frames)[order].get_columns() if frames else []

    def __len__(self) -> int:
        return len(self.moments)

    def events(self, rows: slice | Ints) -> Derived:
        columns = [column[rows] for column in self._columns]
        return Derived.of(len(columns[0]), dict(zip(self.spec.inputs, columns, strict=True)))


@dataclass(frozen=True)
class KeySets:
    """These are sets of keys, each key given by its place in the sorted `texts`."""

    texts: pl.Series
    members: Ints  # Those of each set stand together, in order.
    starts: Ints  # Where each set starts among the members, and where the last one ends

    @property
    def sizes(self) -> Ints:
        return np.diff(self.starts)

    def of(self, sets: Ints) -> tuple[Ints, Ints]:
        """Give the members of these sets, one set after the other, and for each the place of its set among them."""
        sizes = self.starts[sets + 1] - self.starts[sets]
        owners = np.repeat(np.arange(len(sets)), sizes)
        shifts = self.starts[sets] - (np.cumsum(sizes) - sizes)
        return self.members[np.arange(len(owners)) + shifts[owners]], owners


@dataclass(frozen=True)
class Decisions:
    """These are the observations by which a policy can be judged."""

    rows: Ints  # Their places among the observations
    keys: Ints  # The key that was chosen, as a place in `sets.texts`
    eligible: Ints  # The keys that could have been chosen, as one of `sets`. Set 0 holds all that match.
    sets: KeySets
    propensities: Floats  # Of a key that was one of several chosen together, its chance of being any one of them
    outcomes: Floats
    exposures: Floats  # The trials or exposure of each outcome, or else 1
    skipped: Counter[str]

    @cached_property
    def rates(self) -> tuple[float, float, float]:
        """The least, the mean and the greatest outcome for one unit of exposure."""
        exposed = self.exposures > 0
        if not exposed.any():
            return 0.0, 0.0, 0.0
        rates = self.outcomes[exposed] / self.exposures[exposed]
        return float(rates.min()), float(self.outcomes.sum() / self.exposures.sum()), float(rates.max())


def read_decisions(
    observations: Observations, logged: Iterable[EventRun], field: str, parts: Mapping[str, str], others: pl.Series
) -> Decisions:
    """Join the observations whose keys agree with `parts` to what the `logged` events at their positions hold.

    Where no eligible keys are logged, those of all these observations and the `others` were eligible.
    """
    spec = observations.spec
    inputs = ModelInputs(spec, observations.events(slice(None)))
    for name, value in parts.items():
        inputs.usable &= (inputs.texts[name] == value).to_numpy()
    rows, chosen = np.flatnonzero(inputs.usable), inputs.usable_texts(inputs.keys())
    found = _logged_fields(logged, field, observations.positions[rows])
    propensities, is_wrong = found[PROPENSITY].to_numpy(), found["is_wrong"].to_numpy()
    sets, eligible = _eligible_sets(spec, chosen, found[ELIGIBLE], parts, others)
    faults = {
        f"{field} {PROBLEMS['number']}": is_wrong,
        f"{field}{MISSING}": np.isnan(propensities),
        f"{field} is outside (0, 1]": (propensities <= 0) | (propensities > 1),
        f"{ELIGIBLE} is not a list of keys that holds the chosen one": sets.sizes[eligible] == 0,
    }
    sound, skipped = np.ones(len(rows), dtype=bool), Counter[str]()
    for reason, mask in faults.items():
        skipped[reason] = int(np.count_nonzero(mask & sound))
        sound &= ~mask
    rows, exposure = rows[sound], spec.trials or spec.exposure
    return Decisions(
        rows=rows,
        keys=answers.places(chosen, sets.texts)[sound],
        eligible=eligible[sound],
        sets=sets,
        propensities=(propensities / found[TOP].to_numpy())[sound],
        outcomes=inputs.numbers[spec.parsed.outcome][rows],
        exposures=inputs.numbers[exposure][rows] if exposure else np.ones(len(rows)),
        skipped=+skipped,
    )


def _logged_fields(logged: Iterable[EventRun], field: str, positions: Ints) -> pl.DataFrame:
    """Give the propensity and the eligible keys of the events at these positions, in their order."""
    order = np.argsort(positions, kind="stable")
    wanted, frames = positions[order], [_fields_of(Events.untyped(pl.DataFrame()), field)]
    for run in logged:
        held = run.positions
        if len(held):
            first, last = np.searchsorted(wanted, [held[0], held[-1] + 1])
            frames.append(_fields_of(run.events, field)[np.searchsorted(held, wanted[first:last])])
    return pl.concat(frames)[np.argsort(order)]


def _fields_of(events: Events, field: str) -> pl.DataFrame:
    propensities, wrong = events.read(field, "number")
    is_wrong: Mask = np.zeros(events.count, dtype=bool) if wrong is None else wrong.fill_null(False).to_numpy()
    eligible = written(events.written(ELIGIBLE)).replace("", None).cast(pl.Categorical)
    top = events.read(TOP, "number")[0].to_numpy()
    top = np.where(eligible.is_not_null().to_numpy() & (top > 1), top, 1)  # Alone, it may be any field of that name.
    return pl.DataFrame({PROPENSITY: propensities, "is_wrong": is_wrong, ELIGIBLE: eligible, TOP: top})


def _eligible_sets(
    spec: Spec, chosen: pl.Series, lists: pl.Series, parts: Mapping[str, str], others: pl.Series
) -> tuple[KeySets, Ints]:
    """Give the distinct sets of eligible keys, and each decision's. A list that is of no use gives an empty set."""
    pairs = pl.DataFrame({"key": chosen, ELIGIBLE: lists})
    distinct = pairs.drop_nulls().unique(maintain_order=True)
    numbers: dict[frozenset[str], int] = {}
    found = []
    for key, text in distinct.iter_rows():
        found.append(numbers.setdefault(_listed_keys(spec, key, text, parts), len(numbers) + 1))
    distinct = distinct.with_columns(pl.Series("set", found, pl.Int64))
    eligible = pairs.join(distinct, pairs.columns, "left", maintain_order="left")["set"].fill_null(0)

    sets = [pl.concat([chosen, others]).unique().sort().to_list(), *map(sorted, numbers)]
    members = pl.Series([key for keys in sets for key in keys], dtype=pl.String)
    texts, starts = members.unique().sort(), np.cumsum([0, *map(len, sets)])
    return KeySets(texts, answers.places(members, texts), starts), eligible.to_numpy()


def _listed_keys(spec: Spec, chosen: str, text: str, parts: Mapping[str, str]) -> frozenset[str]:
    """Give the keys of a JSON list that agree with `parts`, or none unless the chosen key is among them.

    An entry names the fields that were open, and has the chosen key's other fields. Bare values are of the last field
    that has one of them in the chosen key.
    """
    own = dict(zip(spec.by, chosen.split(SEPARATOR), strict=True))
    try:
        entries = json.loads(text)
        named = _named_parts(spec, own, entries) if isinstance(entries, list) else []
    except (ValueError, RecursionError):
        return frozenset()
    keys = (own | each for each in named)
    found = frozenset(SEPARATOR.join(key.values()) for key in keys if parts.items() <= key.items())
    return found if chosen in found else frozenset()


def _named_parts(spec: Spec, own: Mapping[str, str], entries: Sequence[Any]) -> list[dict[str, str]]:
    if all(isinstance(entry, dict) and entry.keys() <= own.keys() for entry in entries):
        return [{name: _part(spec, value) for name, value in entry.items()} for entry in entries]
    values = [_part(spec, entry) for entry in entries]
    name = next((name for name in reversed(spec.by) if own[name] in values), spec.by[-1])
    return [{name: value} for value in values]


def _part(spec: Spec, value: Any) -> str:
    text = (remembered_key_text if type(value) is str else key_text)(value, bool(spec.canonical_keys))
    if text is None:
        raise ValueError(value)
    return text
