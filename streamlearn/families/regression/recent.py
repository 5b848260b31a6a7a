"""The last few fits, so that predictions from unchanged sums do not factor them again."""

from collections.abc import Hashable
from threading import Lock

import xxhash

from streamlearn.families.batches import Batch
from streamlearn.families.regression.basis import Basis
from streamlearn.families.regression.family import Regression
from streamlearn.families.regression.fit import Fit
from streamlearn.families.regression.prior import Prior

_MAX_FITS, _MAX_CELLS = 256, 2**19  # A cell takes about 100 bytes. The newest fit stays, whatever its size.

_fits: dict[Hashable, Fit] = {}
_cells: dict[Hashable, int] = {}
_lock = Lock()


def recent_fit(family: Regression, batch: Batch, prior: Prior) -> Fit:
    """A fit is known by the content of its sums, so a kept one is the same as a new one. Do not change it."""
    content = xxhash.xxh3_128_digest(b"".join(array.tobytes() for array in batch.sums.table))
    key = family, prior, content, batch.sums.peers, tuple(map(tuple, batch.sums.levels))
    if (fit := _fits.get(key)) is None:
        fit = Fit(Basis(family, batch), prior)
        with _lock:
            _fits[key], _cells[key] = fit, len(batch.rows) * fit.basis.size**2
            while len(_fits) > _MAX_FITS or (len(_fits) > 1 and sum(_cells.values()) > _MAX_CELLS):
                oldest = next(iter(_fits))
                del _fits[oldest], _cells[oldest]
    return fit
