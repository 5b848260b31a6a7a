"""Settings for a process that is ours alone. A library must leave these to its host."""

import ctypes
import gc
import os
import signal
import sys
from contextlib import suppress

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def end_on_sigterm() -> None:
    """Linux drops each signal that the first process of a container has no handler for, so give SIGTERM one."""
    if os.getpid() == 1:
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))


def tune() -> None:
    gc.set_threshold(200_000)  # Imports make few cycles, and much to sift for them.
    sys.setswitchinterval(0.0002)  # The stages of a feed need the GIL only for moments, and should not queue for it.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # Or its idle threads spin for a tenth of a second.
    with suppress(AttributeError):  # glibc would hand each block's memory back, and fault it in again for the next.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2**25)
        mallopt(_M_TRIM_THRESHOLD, 2**28)
        mallopt(_M_ARENA_MAX, 1)
