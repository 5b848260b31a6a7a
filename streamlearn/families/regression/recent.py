"""The last few fits, so that predictions from unchanged sums do not factor them again."""

from collections.abc import Callable, Hashable
from threading import Lock

import xxhash

from streamlearn.families.contract import Sums
from streamlearn.families.regression.fit import Fit

_MAX_FITS, _MAX_CELLS = 256, 2**19  # A cell takes about 100 bytes. The newest fit stays, whatever its size.

_fits: dict[Hashable, Fit] = {}
_lock = Lock()


def recent_fit(model: Hashable, sums: Sums, row: int, make: Callable[[], Fit]) -> Fit:
    """A fit is known by the content of its sums, so a kept one is the one that `make` would give. Do not change it."""
    content = xxhash.xxh3_128_digest(b"".join(array[row].tobytes() for array in sums.table))
    key = model, content, tuple(map(tuple, sums.levels))
    if (fit := _fits.get(key)) is None:
        fit = make()
        with _lock:
            _fits[key] = fit
            while len(_fits) > max(1, min(_MAX_FITS, _MAX_CELLS // max(f.basis.size for f in _fits.values()) ** 2)):
                del _fits[next(iter(_fits))]
    return fit
