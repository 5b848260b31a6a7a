"""Estimates of the memory that an answer takes, from which a daemon refuses one that is too large before making it."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any

import polars as pl

from streamlearn.families.contract import Entry
from streamlearn.model import answers
from streamlearn.model.events import Events
from streamlearn.model.statistics import Statistics

# These are the measured costs of Python's objects and their JSON together.
ENTRY_BYTES = 2500
FIGURE_BYTES = 100
_JSON_VALUE_BYTES, _TEXT_COPIES = 200, 4
_FIGURES_A_TERM = 8
_MATRICES = 3
_SMALL_BYTES = 2**20  # An estimate below this is not worth making more exact.
_FEWER_KEYS = "ask about fewer keys, or run the command on the database itself"
_FEWER_INPUTS = "ask about fewer inputs at a time"

# A daemon sets this for each request. Without one, nothing is refused.
reserver: ContextVar[Callable[[int, str], None] | None] = ContextVar("reserver", default=None)


def reserve(size: int, remedy: str) -> None:
    """Claim so many more bytes for the present request. `remedy` ends the message of a refusal."""
    if claim := reserver.get():
        claim(size, remedy)


def reserve_for_json(body: bytes, value_bytes: int = _JSON_VALUE_BYTES) -> None:
    """Reserve so much for each name and value of a body, before it is decoded, by counting the marks before them."""
    values = sum(map(body.count, (b",", b":", b"[", b"{")))
    reserve(value_bytes * values + _TEXT_COPIES * len(body), "send it in parts")


def reserve_for_keys(statistics: Statistics, values: Mapping[str, Any], each: int, top: int | None = None) -> None:
    """Reserve `each` bytes for every key that matches `values`, or for the `top` ones."""
    count = max(len(statistics.keys), 1)
    if isinstance(top, int) and top > 0:
        count = min(count, top)
    if values and count * each > _SMALL_BYTES:
        count = min(count, len(answers.matching_keys(statistics, answers.key_parts(statistics.spec, values))))
    reserve(count * each, _FEWER_KEYS)


def reserve_for_entries(
    statistics: Statistics, values: Mapping[str, Any], kind: type[Entry], matrix: bool = False, top: int | None = None
) -> None:
    """Reserve for a posterior or a prediction of every key that matches `values`, or of the `top` ones."""
    if reserver.get():
        reserve_for_keys(statistics, values, entry_bytes(statistics, kind, matrix), top)


def reserve_for_named_keys(statistics: Statistics, count: int) -> None:
    """Reserve for the sums of keys that a request names, which may be many more than the model has."""
    reserve(statistics.nbytes(max(count - len(statistics.keys), 0)), "name fewer keys at a time")


def reserve_for_points(statistics: Statistics, points: Events, as_table: bool) -> None:
    spec = statistics.spec
    each = entry_bytes(statistics, spec.likelihood.prediction_type)
    reserve(points.count * (each // 4 if as_table else each), _FEWER_INPUTS)
    if spec.by and statistics.nbytes(points.count) > _SMALL_BYTES:
        types = spec.point_types
        keys = pl.DataFrame([points.read(name, types[name])[0].alias(name) for name in spec.by])
        reserve_for_named_keys(statistics, keys.n_unique())


def entry_bytes(statistics: Statistics, kind: type[Entry], matrix: bool = False) -> int:
    """Estimate the memory of one posterior or prediction, which grows with the terms that it lists."""
    if "terms" not in kind.model_fields:
        return ENTRY_BYTES
    terms = statistics.spec.likelihood.width + statistics.levels.size
    figures = _FIGURES_A_TERM * terms + (_MATRICES * terms**2 if matrix else 0)
    return ENTRY_BYTES + FIGURE_BYTES * figures
