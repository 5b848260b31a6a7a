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
from numba import types
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Flags, compile_extra
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

Function = TypeVar("Function", bound=Callable[..., Any])

# Without numba's runtime a function cannot allocate, and in return counts no references and links to nothing.
_OPTIONS = {"error_model": "numpy", "_nrt": False}

# numba's cache notices edits to a kernel's own file only, so the name of each cache entry covers this whole folder.
_STAMP = xxhash.xxh32_hexdigest(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))

_entry_points: dict[Any, Callable[..., Any]] = {}  # By kernel and by the kinds of its arguments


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
    examples = (*arguments, *later)
    key = compiled, _kind(examples)
    if key not in _entry_points:
        _entry_points[key] = compiled.compile(tuple(map(numba.typeof, examples)))
    return partial(_entry_points[key], *arguments)


def _kind(value: Any) -> Any:
    """Give what decides a value's type in numba. This is much quicker than `numba.typeof`."""
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype, value.ndim, value.flags.num
    if isinstance(value, tuple):
        return type(value), *map(_kind, value)
    return type(value)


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
    return _register(function, inlined=False)


def inline(function: Function) -> Function:
    """Make a plain function callable from kernels too, at no cost a call."""
    return _register(function, inlined=True)


class _Unfinished(JITCodeLibrary):  # type: ignore[misc]
    """This holds a function that only kernels call. They optimise it and make its machine code, so it needs neither."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def _register(function: Function, inlined: bool) -> Function:
    """Let kernels call a function with positional arguments.

    numba's own `register_jitable` would compile it to machine code, and do so again for each kind of caller.
    """

    @cache
    def compiled(arguments: tuple[Any, ...]) -> Any:
        flags, context = Flags(), cpu_target.target_context
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        flags.forceinline, flags.error_model, flags.nrt = inlined, _OPTIONS["error_model"], _OPTIONS["_nrt"]
        library = _Unfinished(context.codegen(), function.__name__)
        return compile_extra(cpu_target.typing_context, context, function, arguments, None, flags, {}, library)

    class Typing(AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, arguments: tuple[Any, ...], keywords: Any) -> Any:
            return None if keywords else compiled(tuple(map(types.unliteral, arguments))).signature

    def call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        found = compiled(signature.args)
        context.add_linking_libs([found.library])
        return context.call_internal(builder, found.fndesc, signature, values)

    infer_global(function, types.Function(Typing))
    lower_builtin(function, types.VarArg(types.Any))(call)
    return function
