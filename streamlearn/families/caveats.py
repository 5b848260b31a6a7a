"""Notes on digits that sums of products can lose. Each comes with the keys that it is about."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from itertools import groupby
from math import log

import numpy as np

from streamlearn.families.layout import Layout
from streamlearn.families.terms import power_name
from streamlearn.limits import MAX_MAGNITUDE
from streamlearn.numerics import Floats, Mask

TRUSTED_DIGITS = 11


def worded(applies: Mask, note: Callable[[int], str]) -> dict[str, Mask]:
    """Give a note whose words depend on the key."""
    notes: dict[str, Mask] = defaultdict(lambda: np.zeros(len(applies), bool))
    for key in applies.nonzero()[0].tolist():
        notes[note(key)][key] = True
    return dict(notes)


def among(keys: Mask, notes: Mapping[str, Mask]) -> dict[str, Mask]:
    """Give the notes as far as they are about these keys."""
    return {note: applies & keys for note, applies in notes.items() if np.count_nonzero(applies)}


def few_digits(what: str, worst: Floats) -> dict[str, Mask]:
    cause = f"The {what} are nearly dependent, or a first value lay far out"
    return worded(worst < TRUSTED_DIGITS, lambda key: f"{cause}: trust about {max(worst[key], 0):.0f} digits.")


def least_safe_size(layout: Layout) -> float:
    """Give the size of the variables above which `tiny_values` has nothing to say."""
    return float(2 * MAX_MAGNITUDE ** (-1 / max(*layout.degrees.values(), 1)))


def tiny_values(layout: Layout, origins: Floats, triangles: Floats) -> dict[str, Mask]:
    """Give a note about the products of plain fields that are so small that their squares underflow."""
    starts = layout.linear * (layout.linear + 1) // 2
    weight, sums, squares = triangles[:, 0, :1], triangles[:, 0, starts], triangles[:, 0, starts + layout.linear]
    sizes = np.maximum(np.abs(origins), np.maximum(np.abs(sums) / weight, np.sqrt(squares / weight)))
    logs = np.where(sizes > 0, np.log(sizes), MAX_MAGNITUDE)  # A field of zeros makes its products exact.
    tiny = np.einsum("kv,vc->kc", logs, layout.powers) < -log(MAX_MAGNITUDE)

    def note(key: int) -> str:
        products = [monomial for monomial, column in layout.columns.items() if tiny[key, column]]
        highest = {variable: monomial for monomial in sorted(products, key=len) for variable in monomial}
        names = [":".join(power_name(tuple(run)) for _, run in groupby(m)) for m in dict.fromkeys(highest.values())]
        return f"Every value of {listed(names)} is below {1 / MAX_MAGNITUDE:.0e}, where digits are lost; rescale."

    return worded(tiny.any(axis=1), note)


def listed(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
