"""The notes on a prediction at a key or level that the model has never met, which is often a slip in its spelling.

The search for the nearest known value takes a bounded time, since a stream of new users asks for it at each event.
"""

import re
from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import polars as pl

from streamlearn.families.contract import SEPARATOR, UNSEEN, Points
from streamlearn.model.inputs import ModelInputs
from streamlearn.model.statistics import Statistics
from streamlearn.model.vocabulary import Vocabulary
from streamlearn.numerics import Ints, Mask
from streamlearn.readable import shared_start, truncate

_MOST_INDEXED = 20_000  # Among more keys, only the usual slips are looked up.
_MOST_ASKED_SINGLY = 100_000
_MOST_NAMED = 32  # Of the unknown values of one field among many points, so many get a note of their own.
_CHARACTERS = 200
_INDEX = "nearest"  # In `Statistics.prepared`, with the number of a factor, or None for the keys
_DIGITS, _GAPS = re.compile(r"[0-9]+"), re.compile(r"[ _-]+")


class SpellingIndex:
    """This keeps texts sorted by their starts and by their ends. A slip leaves one of those whole, and so sorts close.

    >>> index = SpellingIndex()
    >>> index.extend(["gate_30", "gate_40", "8", "23", "control"])
    >>> [index.nearest(text) for text in ("Gate-40", "08", "25", "kontrol")]
    ['gate_40', '8', '23', 'control']
    """

    def __init__(self) -> None:
        self._by_start: list[tuple[str, str]] = []
        self._by_end: list[tuple[str, str]] = []

    def __len__(self) -> int:
        return len(self._by_start)

    def extend(self, texts: Iterable[str]) -> None:
        for text in texts:
            form = _normal_form(text)
            insort(self._by_start, (form, text))
            insort(self._by_end, (form[::-1], text))

    def nearest(self, text: str) -> str | None:
        form = _normal_form(text)
        by_end = [(backward[::-1], known) for backward, known in _neighbours(self._by_end, form[::-1])]
        candidates = _neighbours(self._by_start, form) + by_end
        return max(candidates, key=lambda each: _likeness(form, each[0]))[1] if candidates else None


def _normal_form(text: str) -> str:
    """Spell alike the texts that differ in case, gaps or leading zeros, and so that numbers sort by size."""
    text = _DIGITS.sub(lambda digits: digits[0].lstrip("0").zfill(12), text[:_CHARACTERS].casefold())
    return _GAPS.sub("", text)


def _neighbours(order: list[tuple[str, str]], form: str) -> list[tuple[str, str]]:
    place = bisect_left(order, (form,))
    return order[max(place - 1, 0) : place + 1]


def _likeness(one: str, other: str) -> tuple[float, int]:
    """Give the share of the longer text that a common start and a common end cover, and then the start's length."""
    start = len(shared_start([one, other]))
    end = len(shared_start([one[start:][::-1], other[start:][::-1]]))
    return (start + end) / max(len(one), len(other), 1), start


def _slips(text: str) -> Iterator[str]:
    """Yield what may have been meant, likeliest first: another case, gap or padding, or one character less or moved."""
    unpadded = _DIGITS.sub(lambda digits: digits[0].lstrip("0") or "0", text)
    for spelling in text, unpadded, *(_GAPS.sub(gap, text) for gap in ("_", "-", " ", "")):
        yield from (spelling, spelling.lower(), spelling.upper(), spelling.capitalize(), spelling.title())
    places = range(len(text) - 1, max(len(text) - _MOST_NAMED, 0) - 1, -1)
    yield from (text[:at] + text[at + 1 :] for at in places)
    yield from (text[: at - 1] + text[at] + text[at - 1] + text[at + 1 :] for at in places if at)


def _nearest_key(keys: Vocabulary, index: SpellingIndex, key: str) -> str | None:
    if len(keys) <= _MOST_INDEXED:
        index.extend(map(keys.text, range(len(index), len(keys))))
        return index.nearest(key)
    slips = list(dict.fromkeys(_slips(key)))
    if len(keys) <= _MOST_ASKED_SINGLY:
        return next((slip for slip in slips if keys.code(slip) >= 0), None)
    if keys.worth_asking():
        return next((slip for slip, code in zip(slips, keys.codes(pl.Series(slips)), strict=True) if code >= 0), None)
    known = set(keys.texts.filter(keys.texts.is_in(slips)))
    return next((slip for slip in slips if slip in known), None)


def _index(statistics: Statistics, factor: int | None) -> SpellingIndex:
    index: SpellingIndex = statistics.prepared.setdefault((_INDEX, factor), SpellingIndex())
    return index


def _note(fields: Sequence[str], value: str, nearest: str | None) -> str:
    def spelt(text: str) -> str:
        parts = zip(fields, text.split(SEPARATOR), strict=False)
        return ", ".join(f"{field}={truncate(part, _CHARACTERS)!r}" for field, part in parts)

    hint = "" if nearest is None else f"; the nearest known is {spelt(nearest)}"
    return f"The model has learned nothing about {spelt(value)}{hint}."


def _knows_keys(statistics: Statistics) -> bool:
    """Tell whether a key without events stands out, as it does not where no key has any."""
    units = statistics.units
    return bool(len(statistics.keys)) and not (statistics.probes.lacks_outcome or (units and units.all_pending))


def _key_note(statistics: Statistics, key: str) -> str:
    with statistics.lock:
        return _note(statistics.spec.by, key, _nearest_key(statistics.keys, _index(statistics, None), key))


def _level_note(statistics: Statistics, factor: int, fields: Sequence[str], level: str) -> str:
    with statistics.lock:
        index, known = _index(statistics, factor), statistics.levels.known(factor)
        if len(index) < len(known):
            index.extend(list(known)[len(index) :])
        return _note(fields, level, index.nearest(level))


def _input_factors(statistics: Statistics) -> Iterator[tuple[int, tuple[str, ...]]]:
    """Yield the number and the fields of each factor that has levels, and is no outcome."""
    for factor, fields in enumerate(statistics.spec.likelihood.blocks):
        if statistics.levels.known(factor) and fields[0] not in statistics.spec.outcomes:
            yield factor, fields


def point_notes(statistics: Statistics, new_key: str | None, levels: Sequence[str | None]) -> list[str]:
    """Name what is unknown of one point: its key if that is given as new, and its levels."""
    notes = [_key_note(statistics, new_key)] if new_key is not None and _knows_keys(statistics) else []
    named: list[set[str]] = []
    for factor, fields in _input_factors(statistics) if levels else ():
        level = levels[factor]
        if level is not None and level not in statistics.levels.known(factor):
            if not any(earlier <= set(fields) for earlier in named):
                notes.append(_level_note(statistics, factor, fields, level))
            named.append(set(fields))
    return notes


def points_notes(statistics: Statistics, inputs: ModelInputs, points: Points, counts: Ints) -> dict[str, Mask]:
    """Do as `point_notes` for the usable inputs, given the counts of events in their rows of the sums."""
    notes: dict[str, Mask] = {}
    by = statistics.spec.by
    if by and (is_new := counts[points.rows] == 0).any() and _knows_keys(statistics):
        keys = inputs.usable_texts(inputs.keys())
        named, others = _commonest(by, keys, is_new)
        notes |= {_key_note(statistics, key): rows for key, rows in named.items()} | others
    unseen = points.levels == UNSEEN
    factors = list(_input_factors(statistics)) if unseen.any() else []
    for place, (factor, fields) in enumerate(factors):
        simpler = [number for number, earlier in factors[:place] if set(earlier) <= set(fields)]
        named, others = _commonest(fields, inputs.factors()[factor], unseen[factor] & ~unseen[simpler].any(axis=0))
        notes |= {_level_note(statistics, factor, fields, level): rows for level, rows in named.items()} | others
    return notes


def _commonest(fields: Sequence[str], values: pl.Series, unknown: Mask) -> tuple[dict[str, Mask], dict[str, Mask]]:
    """Give the rows of each of the commonest unknown values, and then a note with those of all the others."""
    counts = values.filter(unknown).alias("value").to_frame().group_by("value").len()
    commonest = counts.top_k(_MOST_NAMED, by=["len", "value"], reverse=[False, True]).sort("value")["value"]
    named = {value: np.asarray((values == value).fill_null(False).to_numpy() & unknown) for value in commonest}
    if len(counts) <= _MOST_NAMED:
        return named, {}
    note = f"The model has learned nothing about this value of {', '.join(fields)}."
    return named, {note: unknown & ~np.any(list(named.values()), axis=0)}


def part_notes(columns: pl.DataFrame, parts: Mapping[str, str]) -> list[str]:
    """Name the parts of a key that none has, given a column for each field of all keys."""
    notes = []
    for field, value in parts.items():
        known = Vocabulary(columns[field].unique())
        if len(known) and known.code(value) < 0:
            notes.append(_note([field], value, _nearest_key(known, SpellingIndex(), value)))
    return notes
