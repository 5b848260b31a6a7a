"""The noise that a key borrows from the other keys while its own outcome has not varied.

Under p(σ²) ∝ 1/σ² such a key has no posterior, so a bandit could neither trust it nor rule it out. Let the other keys
have the variance s² and a mean at the distance δ from the key's constant value. After events of total weight n,

    σ² = s² / (1 + n·r / 2)        r = (s·δ / (s² + δ²))²

The key starts with the others' variance, and loses it as it goes on not varying. If the others leave the constant
value by jumps of one size J at the rate p, then r = p·(1 − p), so the loss starts once a few jumps are overdue. In the
end σ² = 2J²/n, much as by Laplace's rule of succession.
"""

from typing import NamedTuple

import numpy as np

from streamlearn.families.sums import Peers, Sums
from streamlearn.numerics import Floats, Mask
from streamlearn.numerics.elementwise import Flags, Numbers

BORROWED = "The outcome has not varied, so its spread is borrowed from the other keys."

_OVERDUE_JUMPS = 2  # With fewer, early zeros starve a good arm of a bandit. With more, a dead arm is tried too often.
_REMNANT = 1e-4  # The share of a key's weight below which its fading variation counts for nothing


class Outcomes(NamedTuple):
    """The moments of a model's outcomes, with a row for each key and a column for each outcome."""

    weight: Floats  # One column serves all outcomes.
    mean: Floats
    variance: Floats
    constant: Mask  # True where there are events, and all that are not forgotten have one value

    @classmethod
    def of(cls, sums: Sums, width: int, count: int) -> "Outcomes":
        """Read the last `count` of the `width` dense columns."""
        with np.errstate(all="ignore"):
            weight, offset, squares = _moments(sums.values, width, count)
            old = _moments(sums.lifetime, width, count) if sums.lifetime.size else None
            constant = _is_constant(offset, squares, old)
        return cls(weight, sums.origins[:, -count:] + offset, np.maximum(squares - offset**2, 0), constant)

    def peers(self) -> Peers:
        """Pool the keys that have varied. If none has, each key's constant value counts as one event."""
        means, variances = [], []
        for column in range(self.mean.shape[1]):
            weight, mean, variance = self.weight[:, 0], self.mean[:, column], self.variance[:, column]
            varied = (weight > 0) & ~self.constant[:, column]
            constants = np.sort(mean[self.constant[:, column]])
            if varied.any():
                means.append(_average(mean[varied], weight[varied]))
                variances.append(_average(variance[varied], weight[varied]))
            elif len(constants):
                means.append(float(constants.mean()))
                variances.append(float((constants - constants[0]).var()))
            else:
                means.append(0.0)
                variances.append(0.0)
        return Peers(tuple(means), tuple(variances))


def any_constant(sums: Sums, width: int, count: int) -> bool:
    """Tell whether `Outcomes.of` finds a constant outcome. Every query asks, so the usual answer comes quickly."""
    squares = [column * (column + 3) // 2 for column in range(width - count, width)]
    if not sums.lifetime.size and sums.values[:, 0].take(squares, axis=1).all():
        return False
    return bool(Outcomes.of(sums, width, count).constant.any())


def key_is_constant(sums: Sums, width: int, count: int) -> bool:
    """Do as `any_constant` for the sums of one key, in plain floats."""
    values, lifetime = sums.values, sums.lifetime
    weight = values.item(0)
    if not weight:
        return False
    for column in range(width - count, width):
        start, old = column * (column + 1) // 2, None
        if lifetime.size:
            total = lifetime.item(0)
            old = total, lifetime.item(start) / total, lifetime.item(start + column) / total
        if _is_constant(values.item(start) / weight, values.item(start + column) / weight, old):
            return True
    return False


def _is_constant(offset: Numbers, squares: Numbers, lifetime: tuple[Numbers, Numbers, Numbers] | None) -> Flags:
    """The origin is a recent value. If all others have faded, the mean lies far closer to it than their spread."""
    if lifetime is None:
        return squares == 0
    _, old_offset, old_squares = lifetime
    faded = squares < _REMNANT * (old_squares - old_offset * old_offset)
    return (squares == 0) | (faded & (offset * offset < _REMNANT * squares))


def borrowed_noise(peers: Peers, value: Floats, weight: Floats) -> Floats:
    """Give σ² for outcomes, one a column, that have kept this `value` over events of this `weight`.

    It is 0 if the other keys have no spread to lend.

    >>> clicks = Peers(mean=(0.1,), variance=(0.09,))
    >>> borrowed_noise(clicks, np.zeros((3, 1)), np.array([[0], [100], [10_000]])).round(4).ravel().tolist()
    [0.09, 0.0164, 0.0002]
    """
    variance, distance = np.array(peers.variance), value - np.array(peers.mean)
    rate = (np.sqrt(variance) * distance / (variance + distance**2)) ** 2
    return np.where(variance > 0, variance / (1 + weight * rate / _OVERDUE_JUMPS), 0.0)


def _moments(triangles: Floats, width: int, count: int) -> tuple[Floats, Floats, Floats]:
    """Give the weight, and the mean and mean square about the origins."""
    columns = np.arange(width - count, width)
    starts = columns * (columns + 1) // 2
    weight = triangles[:, 0, :1]
    return weight, triangles[:, 0, starts] / weight, triangles[:, 0, starts + columns] / weight


def _average(values: Floats, weights: Floats) -> float:
    """Sorting the terms makes the rounding independent of the order in which the keys are held."""
    return float(np.sort(values * (weights / np.sort(weights).sum())).sum())
