"""Decisions at any position: compare, choose, evaluate and select."""

import secrets
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pydantic import SerializeAsAny

from streamlearn.analysis import choose as choosing
from streamlearn.analysis import compare as comparing
from streamlearn.analysis.contenders import Named
from streamlearn.errors import QueryError
from streamlearn.service.context import Context
from streamlearn.service.results import Result, entry_notes
from streamlearn.service.view import Ask, statistics_at

_SEED_BITS = 53  # Every reader of JSON keeps so many.


class Compared(Result, frozen=True):
    model: str
    position: int
    minimize: bool
    keys: list[SerializeAsAny[comparing.Standing]]


class Chosen(Result, frozen=True):
    """The same `seed` at the same position gives the same choices."""

    model: str
    position: int
    seed: int
    choices: list[choosing.Choice]

    @property
    def key(self) -> dict[str, str]:
        """The first choice."""
        return self.choices[0].key


def compare(
    context: Context,
    name: str,
    values: Mapping[str, Any],
    ask: Ask,
    *,
    minimize: bool = False,
    against: Named | None = None,
    within: str | Sequence[str] = (),
) -> Compared:
    within = [within] if isinstance(within, str) else within
    with statistics_at(context, name, ask, values) as view:
        keys = comparing.compare(view.statistics, values, view.query, minimize=minimize, against=against, within=within)
        return Compared(**view.heading(entry_notes(keys, "key")), minimize=minimize, keys=keys)


def choose(
    context: Context,
    name: str,
    values: Mapping[str, Any],
    ask: Ask,
    *,
    seed: int | None = None,
    among: Sequence[Named] | None = None,
    top: int = 1,
    minimize: bool = False,
) -> Chosen:
    seed = secrets.randbits(_SEED_BITS) if seed is None else seed
    if seed < 0:
        raise QueryError(f"The seed must be a whole number from 0 up, not {seed}.")
    among, random = [among] if isinstance(among, str) else among, np.random.default_rng(seed)
    with statistics_at(context, name, ask, values) as view:
        choices = choosing.choose(view.statistics, values, view.query, random, among=among, top=top, minimize=minimize)
        return Chosen(**view.heading(entry_notes(choices, "choice")), seed=seed, choices=choices)
