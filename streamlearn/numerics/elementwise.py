"""Functions that take either plain floats or numpy arrays, so that one formula serves one point and a million.

numpy costs a microsecond a call, however small the array. Floats go to the same routines as arrays do, and so get the
same bits. Unlike an array, a float that is divided by zero raises; a divisor that may be 0 goes through `positive`.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from math import inf, nan
from typing import Any

import numpy as np

Numbers = Any  # A float, or an array of them
Flags = Any  # A bool, or an array of them

_LARGEST_EXPONENT = 709.78  # numpy would warn of an overflow just past it.


def _import_special(kind: type) -> Any:
    """Give scipy's special functions for arguments of this type. They take long to import, so that is done late."""
    return import_module("scipy.special.cython_special" if kind is float else "scipy.special")


special: Callable[[type], Any] = cache(_import_special)


def where(condition: Flags, yes: Numbers, no: Numbers) -> Numbers:
    if type(condition) is bool:
        return yes if condition else no
    return np.where(condition, yes, no)


def piecewise(cases: Sequence[tuple[Flags, Callable[..., Numbers]]], *arguments: Numbers) -> Numbers:
    """Apply to each entry the function of the first case that holds. The last case must be True.

    >>> cases = lambda x: [(x < 0, abs), (True, sqrt)]
    >>> piecewise(cases(9.0), 9.0), piecewise(cases(np.array([-4.0, 9.0])), np.array([-4.0, 9.0])).tolist()
    (3.0, [4.0, 3.0])
    """
    if type(cases[0][0]) is bool:
        for holds, function in cases:
            if holds:
                return function(*arguments)
    arrays = np.broadcast_arrays(*arguments)
    found, left = np.empty(arrays[0].shape), np.ones(arrays[0].shape, dtype=bool)
    for holds, function in cases:
        chosen = left & holds
        if chosen.all():
            return np.asarray(function(*arrays))
        if chosen.any():
            found[chosen] = function(*(array[chosen] for array in arrays))
            left &= ~chosen
    return found


def positive(x: Numbers) -> Numbers:
    """Give x where it is positive, and NaN elsewhere."""
    if type(x) is float:
        return x if x > 0 else nan
    return np.where(x > 0, x, nan)


def given_or(x: Numbers, default: float) -> Numbers:
    """Give x where it is known, and `default` where it is NaN."""
    return where(x == x, x, default)


def full(like: Numbers, value: Any) -> Any:
    return value if type(like) is float else np.full(np.shape(like), value)


def interval(low: Numbers, high: Numbers) -> Any:
    """Join the two ends, as a tuple or along a new last axis."""
    return (low, high) if type(low) is float else np.stack([low, high], axis=-1)


def listing(entries: list[Any]) -> Any:
    """Join one entry for each term, as a list or along the second axis."""
    return np.stack(entries, axis=1) if type(entries[0]) is np.ndarray else entries


def anywhere(condition: Flags) -> bool:
    return condition if type(condition) is bool else bool(condition.any())


def has_fraction(x: Numbers) -> Flags:
    return x % 1 > 0 if type(x) is float else np.floor(x) < x


def clip(x: Numbers, low: Numbers, high: Numbers) -> Numbers:
    return min(max(x, low), high) if type(x) is float else np.clip(x, low, high)


def sqrt(x: Numbers) -> Numbers:
    if type(x) is float:
        return math.sqrt(x) if x >= 0 else nan
    return np.sqrt(x)


def log(x: Numbers) -> Numbers:
    if type(x) is not float:
        return np.log(x)
    if x > 0:
        return float(np.log(x))
    return -inf if x == 0 else nan


def log1p(x: Numbers) -> Numbers:
    if type(x) is not float:
        return np.log1p(x)
    return float(np.log1p(x)) if x > -1 else log(1 + x)


def exp(x: Numbers) -> Numbers:
    if type(x) is not float:
        return np.exp(x)
    return inf if x > _LARGEST_EXPONENT else float(np.exp(x))


def expm1(x: Numbers) -> Numbers:
    if type(x) is not float:
        return np.expm1(x)
    return inf if x > _LARGEST_EXPONENT else float(np.expm1(x))


def polynomial(coefficients: Sequence[Numbers], x: Numbers) -> Numbers:
    """Evaluate a polynomial whose highest coefficient comes first."""
    total = 0.0
    for coefficient in coefficients:
        total = total * x + coefficient
    return total
