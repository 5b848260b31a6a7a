"""How functions are compiled. Never with `fastmath`, which would reorder sums."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import xxhash
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# numba's cache notices edits to a kernel's own file only, so the name of each cache entry covers this whole folder.
_STAMP = xxhash.xxh32_hexdigest(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))


def kernel(function: Function) -> Function:
    """Compile on first use, keep the machine code on disk, and run without the GIL."""
    function.__qualname__ += f"_{_STAMP}"
    compiled = numba.njit(function, nogil=True, error_model="numpy")
    with suppress(RuntimeError):  # No folder is writable, as in many containers: each process compiles for itself.
        compiled.enable_caching()
    return cast(Function, compiled)


def inline(function: Function) -> Function:
    """Make a plain function callable from kernels too, at no cost a call."""
    return cast(Function, register_jitable(forceinline=True, error_model="numpy", _nrt=False)(function))
