"""Notes on digits that sums of products can lose."""

import numpy as np

from streamlearn.families.layout import Layout
from streamlearn.limits import MAX_MAGNITUDE
from streamlearn.numerics import Floats
from streamlearn.numerics.factor import TRUSTED_DIGITS


def few_digits(what: str, digits: Floats) -> list[str]:
    if (worst := digits.min(initial=np.inf)) >= TRUSTED_DIGITS:
        return []
    return [f"The {what} are nearly dependent, or a first value lay far out: trust about {max(worst, 0):.0f} digits."]


def tiny_values(layout: Layout, origins: Floats, gram: Floats) -> list[str]:
    """About the plain fields that are so small that their highest product underflows."""
    weight, sums, squares = gram[0, 0, 0], gram[0, 0, layout.linear], gram[layout.linear, 0, layout.linear]
    sizes = np.max([np.abs(origins), np.abs(sums) / weight, np.sqrt(squares / weight)], axis=0)
    degrees = np.array([0 if each.function else layout.degrees[each.field] for each in layout.variables])
    tiny = np.flatnonzero((sizes > 0) & (sizes**degrees < 1 / MAX_MAGNITUDE))
    names = [str(layout.variables[j]) + (f"^{degrees[j]}" if degrees[j] > 1 else "") for j in tiny]
    note = f"Every value of {listed(names)} is below {1 / MAX_MAGNITUDE:.0e}, where digits are lost; rescale."
    return [note] if names else []


def listed(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
