"""Thompson sampling: draw once from each key's posterior, and take the highest."""

import os
import random
from collections.abc import Iterable, Mapping
from math import isfinite
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl
import xxhash
from pydantic import BaseModel

from streamlearn.analysis import contenders
from streamlearn.analysis.contenders import IMPROPER, Named
from streamlearn.analysis.ranks import chance_of_first, chances_among_first
from streamlearn.errors import QueryError
from streamlearn.families.beliefs import Beliefs
from streamlearn.families.contract import Answer, Entry
from streamlearn.model import answers
from streamlearn.model.account import Account
from streamlearn.model.answers import Query
from streamlearn.model.entries import entries, key_fields
from streamlearn.model.statistics import Statistics
from streamlearn.numerics import Floats, Ints
from streamlearn.tabular import Result

_SEED_BITS = 53  # Every reader of JSON keeps so many.
_FEW_KEYS, _MAX_KEPT = 1024, 1024
_KEPT = ("candidates",)  # In `Statistics.prepared`
_PLAIN_NAMES = frozenset({str, int})

_seeds = random.Random()  # It is our own, so that a program which seeds `random` does not repeat its decisions.
os.register_at_fork(after_in_child=_seeds.seed)


class Choice(Entry, frozen=True):
    """`draw` is the value drawn for this key, and `propensity` the probability that it would be among those chosen.

    `decision` is set if the choice was logged. It is the id that its reward must carry.
    """

    draw: float | None
    propensity: float
    decision: str | None = None


class Chosen(Result, Account, frozen=True):
    """The same `seed` at the same position gives the same choices."""

    model: str
    position: int
    seed: int
    choices: list[Choice]

    @property
    def key(self) -> dict[str, str]:
        """The first choice."""
        return self.choices[0].key


class _PendingChoice(Choice, frozen=True):
    """A choice whose propensity is yet to be computed, which takes a hundred times as long as the draw.

    It turns into a plain `Choice` as soon as anything reads the propensity, compares it, or reads all its fields
    through `__dict__`, as pydantic does. Until then, the field holds the arguments of `chances_among_first`.
    """

    __slots__ = ()

    @property
    def __dict__(self) -> dict[str, Any]:
        fields: dict[str, Any] = _FIELDS.__get__(self)
        pending = fields["propensity"]
        if type(pending) is tuple:
            beliefs, row, sign = pending
            with np.errstate(all="ignore"):
                fields["propensity"] = chances_among_first(beliefs, np.array([row]), sign).item()
        object.__setattr__(self, "__class__", Choice)
        return fields

    @__dict__.setter
    def __dict__(self, fields: dict[str, Any]) -> None:
        object.__setattr__(self, "__class__", Choice)
        _FIELDS.__set__(self, fields)

    def __eq__(self, other: object) -> bool:
        vars(self)
        return self == other

    def __repr__(self) -> str:
        vars(self)
        return repr(self)

    def __reduce_ex__(self, protocol: Any) -> Any:
        vars(self)
        return self.__reduce_ex__(protocol)


_FIELDS = vars(BaseModel)["__dict__"]  # This reaches an instance's fields, whatever its class has put in the way.
_PendingChoice.propensity = property(lambda choice: vars(choice)["propensity"])  # type: ignore[assignment]
_SET_EXTRA, _SET_GIVEN, _SET_PRIVATE = (
    vars(BaseModel)[f"__pydantic_{name}__"].__set__ for name in ("extra", "fields_set", "private")
)


def _pending_choice(fields: dict[str, Any]) -> Choice:
    choice = object.__new__(_PendingChoice)
    _FIELDS.__set__(choice, fields)
    _SET_GIVEN(choice, set(fields))
    fields["decision"] = None
    _SET_EXTRA(choice, None)
    _SET_PRIVATE(choice, None)
    return choice


class _Candidates(NamedTuple):
    keys: pl.Series
    texts: list[str]  # These two are empty if there are many keys.
    rows: Ints
    known: int  # How many keys the model had


def checked_seed(seed: int | None) -> int:
    """Give the seed that was asked for, or a fresh one."""
    if seed is None:
        return _seeds.getrandbits(_SEED_BITS)
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise QueryError(f"The seed must be a whole number from 0 up, not {seed!r}.")
    return int(seed)


def choose(
    statistics: Statistics,
    values: Mapping[str, Any],
    query: Query,
    seed: int,
    *,
    among: Iterable[Named] | None = None,
    top: int = 1,
    minimize: bool = False,
    explore: float = 0,
    propensity: Literal["plain", "lazy", "compiled"] = "plain",
) -> list[Choice]:
    """Give the `top` keys of one draw, best first, from `among` or else from those that match `values`.

    With the chance `explore`, they are picked uniformly instead. A lone choice may have its `propensity` computed
    only when that is first read, or by a kernel that takes a while to load.
    """
    (keys, texts, rows, _), sign = _candidates(statistics, values, among), -1 if minimize else 1
    if top != 1 and not 1 <= top <= len(keys):
        raise QueryError(f"--top must be from 1 to the number of eligible keys, {len(keys):,}, not {top}.")
    if explore and not (isinstance(explore, float | int) and 0 < explore <= 1):
        raise QueryError(f"--explore must be a share from 0 to 1, such as 0.02, not {explore!r}.")
    beliefs = answers.row_beliefs(statistics, rows, values, query) if texts else None
    if beliefs is not None and top == 1 and propensity != "plain":
        draws = beliefs.draw(seed)
        best = int(draws.argmin() if minimize else draws.argmax())  # Both stop at the NaN of an improper belief.
        if explore and isfinite(draws.item(best)) and _explores(seed, explore):
            best = _uniform_rows(seed, len(texts), 1).item()
        draw = float(beliefs.quantity(draws.item(best)))
        if isfinite(draw):
            key, count = key_fields(statistics.spec.by, texts[best]), statistics.state.counts.item(rows.item(best))
            fields = {"key": key, "n": count, "notes": [], "draw": draw, "propensity": (beliefs, best, sign)}
            if propensity == "lazy" and not explore:
                return [_pending_choice(fields)]
            fields["propensity"] = _mixed(chance_of_first(beliefs, best, sign), explore, 1 / len(texts))
            return [Choice.__pydantic_validator__.validate_python(fields)]

    if beliefs is None:
        beliefs, counts = answers.beliefs_at(statistics, keys, values, query)
    else:
        counts = statistics.state.counts[rows]
    with np.errstate(all="ignore"):
        chosen, draws, propensities = thompson(beliefs, seed, top, sign, explore)
    notes = {f"{IMPROPER}, so this key is explored first.": np.isnan(draws)}
    answer = Answer({"draw": draws, "propensity": propensities}, notes)
    return entries(Choice, statistics.spec, keys.gather(chosen), counts[chosen], answer)


def listed(among: Iterable[Named] | None) -> tuple[Named, ...] | None:
    """Give the names of `among`, which may be one bare name, in a form that can be read twice."""
    return None if among is None else (among,) if isinstance(among, str) else tuple(among)


def eligible_keys(statistics: Statistics, values: Mapping[str, Any], among: Iterable[Named] | None) -> list[str]:
    """Give the keys among which `choose` would choose, sorted."""
    found = _candidates(statistics, values, among)
    return found.texts or found.keys.to_list()


def _candidates(statistics: Statistics, values: Mapping[str, Any], among: Iterable[Named] | None) -> _Candidates:
    """Find the eligible keys. A plain question's are kept until the model has another key."""
    names = listed(among)
    asked: Any = names
    if values:
        asked = (
            names,
            *((name, statistics.reader.text(values[name]) if name in statistics.spec.by else None) for name in values),
        )
    is_plain = names is None or _PLAIN_NAMES.issuperset(map(type, names))
    with statistics.lock:
        kept = statistics.prepared.get(_KEPT)
        found: _Candidates | None = kept.get(asked) if kept and is_plain else None
        if found is None or found.known != len(statistics.keys):
            keys = _eligible(statistics, values, names)
            texts = keys.to_list() if len(keys) <= _FEW_KEYS else []
            found = _Candidates(
                keys, texts, np.array([*map(statistics.keys.code, texts)], np.int64), len(statistics.keys)
            )
            if is_plain and texts:
                if not kept or len(kept) >= _MAX_KEPT:
                    kept = statistics.prepared[_KEPT] = {}
                kept[asked] = found
    return found


def _eligible(statistics: Statistics, values: Mapping[str, Any], among: Iterable[Named] | None) -> pl.Series:
    spec = statistics.spec
    fields = contenders.open_fields(spec, values)
    keys = contenders.matching(statistics, values) if among is None else contenders.named(spec, values, among)
    if not fields:
        raise QueryError(f"Every key field has its value, which leaves nothing to choose; leave out {spec.by[-1]}.")
    if not len(keys):
        cause = "no key that matches has events yet" if among is None else "--among is empty"
        raise QueryError(f"There is nothing to choose from: {cause}. Name the eligible keys with --among.")
    return keys


def thompson(beliefs: Beliefs, seed: int, top: int, sign: int, explore: float = 0) -> tuple[Ints, Floats, Floats]:
    """Give the rows chosen, their draws and their propensities. Improper beliefs come first, in a random order.

    With the chance ε of `explore` the rows are picked uniformly. So if Thompson sampling would choose a key with the
    chance p, its propensity is (1 − ε)·p + ε·top / keys.
    """
    proper, draws = beliefs.proper(), np.full(len(beliefs), np.nan)
    unknown, known = np.flatnonzero(~proper), beliefs[proper]
    draws[proper] = known.draw(seed)
    if _explores(seed, explore):
        rows = _uniform_rows(seed, len(beliefs), top)
    else:
        first = np.random.default_rng(seed).permutation(unknown) if len(unknown) else unknown
        rows = np.concatenate([first, np.flatnonzero(proper)[np.argsort(-sign * draws[proper], kind="stable")]])[:top]
    chances, are_known = np.full(top, top / max(len(unknown), top)), proper[rows]
    chances[are_known] = _chances(known, proper.cumsum()[rows[are_known]] - 1, top - len(unknown), sign)
    return rows, np.asarray(beliefs.quantity(draws[rows])), _mixed(chances, explore, top / len(beliefs))


def _mixed(chances: Any, explore: float, uniform_chance: float) -> Any:
    return (1 - explore) * chances + explore * uniform_chance


def _explores(seed: int, share: float) -> bool:
    """Toss a coin that follows from the seed, and is independent of its draws."""
    return xxhash.xxh3_64_intdigest(b"explore", seed % 2**63) < share * 2**64


def _uniform_rows(seed: int, count: int, top: int) -> Ints:
    return np.random.default_rng(seed).permutation(count)[:top]


def _chances(beliefs: Beliefs, rows: Ints, places: int, sign: int) -> Floats:
    """Give for any number of rows the chance of being among the first so many."""
    if places <= 0 or not len(rows):
        return np.zeros(len(rows))
    if len(rows) == places:
        return chances_among_first(beliefs, rows, sign)
    if len(rows) > places:
        parts = np.split(rows, range(places, len(rows), places))
        return np.concatenate([_chances(beliefs, part, places, sign) for part in parts])
    others = np.setdiff1d(np.arange(places), rows)[: places - len(rows)]
    return chances_among_first(beliefs, np.concatenate([rows, others]), sign)[: len(rows)]
