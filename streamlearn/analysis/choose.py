"""Thompson sampling: draw once from each key's posterior, and take the highest."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from streamlearn.analysis import contenders
from streamlearn.analysis.contenders import IMPROPER, Named
from streamlearn.analysis.ranks import chances_among_first
from streamlearn.errors import QueryError
from streamlearn.families.beliefs import Beliefs
from streamlearn.families.contract import Answer, Entry
from streamlearn.model import answers
from streamlearn.model.answers import Query
from streamlearn.model.entries import entries
from streamlearn.model.statistics import Statistics
from streamlearn.numerics import Floats, Ints


class Choice(Entry, frozen=True):
    """`draw` is the value drawn for this key, and `propensity` the probability that it would be among those chosen."""

    draw: float | None
    propensity: float


def choose(
    statistics: Statistics,
    values: Mapping[str, Any],
    query: Query,
    random: np.random.Generator,
    *,
    among: Iterable[Named] | None = None,
    top: int = 1,
    minimize: bool = False,
) -> list[Choice]:
    """The `top` keys of one draw, best first, from `among` or else from those that match `values`."""
    spec = statistics.spec
    fields = contenders.open_fields(spec, values)
    keys = contenders.matching(statistics, values) if among is None else contenders.named(spec, values, among)
    if not fields:
        raise QueryError(f"Every key field has its value, which leaves nothing to choose; leave out {spec.by[-1]}.")
    if not len(keys):
        cause = "no key that matches has events yet" if among is None else "--among is empty"
        raise QueryError(f"There is nothing to choose from: {cause}. Name the eligible keys with --among.")
    if not 1 <= top <= len(keys):
        raise QueryError(f"--top must be from 1 to the number of eligible keys, {len(keys):,}, not {top}.")
    beliefs, counts = answers.beliefs_at(statistics, keys, values, query)
    with np.errstate(all="ignore"):
        rows, draws, propensities = thompson(beliefs, random, top, -1 if minimize else 1)
    notes = {f"{IMPROPER}, so this key is explored first.": np.isnan(draws)}
    answer = Answer({"draw": draws, "propensity": propensities}, notes)
    return entries(Choice, spec, keys.gather(rows), counts[rows], answer)


def thompson(beliefs: Beliefs, random: np.random.Generator, top: int, sign: int) -> tuple[Ints, Floats, Floats]:
    """The rows chosen, their draws and their propensities. Improper beliefs come first, each as likely as another."""
    proper = beliefs.proper()
    unknown, known = random.permutation(np.flatnonzero(~proper)), beliefs[proper]
    explored, draws = unknown[:top], known.draw(random)
    best = np.argsort(-sign * draws, kind="stable")[: top - len(explored)]
    return (
        np.concatenate([explored, np.flatnonzero(proper)[best]]),
        np.concatenate([np.full(len(explored), np.nan), known.quantity(draws[best])]),
        np.concatenate([np.full(len(explored), len(explored)) / len(unknown), chances_among_first(known, best, sign)]),
    )
