"""Textbook formulas in 120-digit arithmetic, which share no code with the package."""

import mpmath
import numpy as np
from pytest import approx

from streamlearn import Model

mp = mpmath.mp.clone()
mp.dps = 120


def learned(family, formula, events, **options):
    model = Model(family, formula, **options)
    model.learn_many(events)
    return model


def close(expected, digits=13, floor=0.0):
    """Equal to so many significant digits, however small the value."""
    values = np.array(expected.tolist() if isinstance(expected, mp.matrix) else expected, dtype=float)
    column = isinstance(expected, mp.matrix) and expected.cols == 1
    return approx(values.ravel() if column else values if values.ndim else float(values), rel=10.0**-digits, abs=floor)


def noted(entry, words):
    return any(words in note for note in entry.notes)


class Ridge:
    """Weights N(mean, σ²/shrinkage), given rows φ(x), outcomes and the events' weights."""

    def __init__(self, rows, outcomes, shrinkage, size=None, mean=0, weights=None):
        size = size or len(rows[0])
        self.gram = mp.eye(size) * shrinkage
        moment, squares = mp.ones(size, 1) * shrinkage * mean, mp.mpf(shrinkage) * mean**2 * size
        for row, outcome, weight in zip(rows, outcomes, weights or [1] * len(rows), strict=True):
            self.gram += mp.matrix(row) * mp.matrix(row).T * weight
            moment += mp.matrix(row) * outcome * weight
            squares += mp.mpf(outcome) ** 2 * weight
        self.inverse = self.gram**-1
        self.mean = self.inverse * moment
        self.residual = squares - (moment.T * self.mean)[0]

    def at(self, row):
        """The mean at a row, and its variance in units of σ²."""
        row = mp.matrix(row)
        return (row.T * self.mean)[0], (row.T * self.inverse * row)[0]


def powers(x, order):
    return [mp.mpf(x) ** k for k in range(order + 1)]
