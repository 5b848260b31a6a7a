"""An open-addressing table from 64-bit hashes to consecutive numbers, at a fraction of a dict's size."""

import numpy as np
from numpy.typing import NDArray

from streamlearn.numerics import Ints
from streamlearn.numerics.jit import kernel


@kernel
def number(slots: NDArray[np.int32], known: Ints, size: int, hashes: Ints, codes: Ints, firsts: Ints) -> int:
    """Write each hash's place in `known` to `codes`, and return how many hashes were added to it.

    `slots` has a power-of-two length and holds places plus one. While `firsts` has room, an unknown hash is added and
    its index noted there; after that its code is −1.
    """
    mask, added = len(slots) - 1, 0
    for index in range(len(hashes)):
        slot = hashes[index] & mask
        while slots[slot] != 0 and known[slots[slot] - 1] != hashes[index]:
            slot = (slot + 1) & mask
        if slots[slot] == 0 and added < len(firsts):
            known[size + added] = hashes[index]
            firsts[added] = index
            added += 1
            slots[slot] = size + added
        codes[index] = slots[slot] - 1
    return added
