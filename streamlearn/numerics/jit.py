"""How functions are compiled. Never with `fastmath`, which would reorder sums."""

import logging
import os
import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
import xxhash
from numba.core.caching import FunctionCache
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# Without numba's runtime a function cannot allocate, and in return counts no references and links to nothing.
_OPTIONS = {"error_model": "numpy", "_nrt": False}

# numba compiles a function anew for each constant that is passed to it, unless the constant goes through this.
variable_int: Callable[[int], int] = cast(Any, np.int64)

# numba's cache notices edits to a kernel's own file only, so the name of each cache entry covers this whole folder.
_STAMP = xxhash.xxh32_hexdigest(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))


class _Cache(FunctionCache):  # type: ignore[misc]
    """numba sets up its whole compiler before it loads cached code, which takes longer than most of our queries."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(Exception):  # Compiling anew also mends an unreadable entry.
            # Two processes that save at once can leave one's code under the other's signature.
            if (code := self._load_overload(signature, context)) and code.signature.args == tuple(signature):
                return code
        _tell("Compiling for this machine, which takes a few seconds; later runs reuse the result.")
        return None

    def save_overload(self, signature: Any, code: Any) -> None:
        with suppress(OSError):  # A full disk
            try:
                super().save_overload(signature, code)
            except Exception:  # numba first reads its index, which a power cut can leave empty.
                self.flush()
                super().save_overload(signature, code)


def kernel(function: Function) -> Function:
    """Compile on first use, keep the machine code on disk, and run without the GIL."""
    function.__qualname__ += f"_{_STAMP}"
    compiled = numba.njit(function, nogil=True, no_cfunc_wrapper=True, **_OPTIONS)
    try:
        compiled._cache = _cache_for(function)
    except (RuntimeError, OSError):
        _tell("No folder can keep compiled code, so each run compiles it anew; name one in NUMBA_CACHE_DIR.")
    return cast(Function, compiled)


def prepared(compiled: Any, *arguments: Any, later: tuple[Any, ...] = ()) -> Callable[..., Any]:
    """Fix a kernel's first arguments, for calls that skip numba's check of their types, which takes a microsecond.

    `later` holds examples of the arguments that each call adds. Nothing checks those, so they must be of these types.
    """
    return partial(compiled.compile(tuple(map(numba.typeof, (*arguments, *later)))), *arguments)


def _cache_for(function: Function) -> _Cache:
    """In numba's own places; or where none is writable, as in many containers, in a private temporary folder."""
    with suppress(RuntimeError):
        return _Cache(function)
    folder = Path(tempfile.gettempdir(), f"streamlearn-{os.geteuid()}")
    folder.mkdir(0o700, exist_ok=True)
    if (found := folder.lstat()).st_uid != os.geteuid() or found.st_mode != stat.S_IFDIR | 0o700:
        raise PermissionError(folder)  # What lies there would be run.
    before, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
    try:
        return _Cache(function)
    finally:
        numba.config.CACHE_DIR = before


@cache
def _tell(note: str) -> None:
    logging.getLogger("streamlearn.compiling").warning(note)


def called(function: Function) -> Function:
    """Make a long function callable from kernels, and compile it once for all of them."""
    return cast(Function, register_jitable(**_OPTIONS)(function))


def inline(function: Function) -> Function:
    """Make a plain function callable from kernels too, at no cost a call."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))
