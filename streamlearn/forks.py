"""Refusing work in a forked process in which polars would hang.

polars starts its threads once, when it first computes. A fork after that has none of them, and waits for them for
ever, in whichever operation is the first to be large enough to share out.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path
from threading import Thread

from streamlearn.errors import ForkError

_THREAD_NAMES = ("polars-0", "async-executor")
_FORKED_WITHOUT_EXEC = 0x40  # A flag in /proc/self/stat
_PROBE_SECONDS = 5


def check() -> None:
    """Raise a ForkError if this process was forked after polars had started its threads."""
    global suspect, _threads_lost
    if not suspect:
        return
    if _threads_lost is None:
        _threads_lost = not _polars_answers()
        suspect = _threads_lost
    if _threads_lost:
        raise ForkError(
            "This process was forked after its parent had computed with polars, as streamlearn does, and would hang; "
            "start workers with multiprocessing's 'spawn' or 'forkserver' method, or gunicorn without --preload."
        )


def _has_polars_threads() -> bool | None:
    """Tell whether polars has started its threads in this process. None means that the system does not say."""
    if "polars" not in sys.modules:
        return False
    names = []
    for file in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):  # The thread has ended.
            names.append(file.read_text(errors="replace"))
    return any(name.startswith(_THREAD_NAMES) for name in names) if names else None


def _polars_answers() -> bool:
    """Try polars on a thread that can be left behind. This serves where nothing is known of the parent."""
    import polars as pl

    frame = pl.DataFrame({"key": [2, 1, 2]})
    probe = Thread(target=lambda: frame.group_by("key").len().sort("key"), daemon=True)
    probe.start()
    probe.join(_PROBE_SECONDS)
    return not probe.is_alive()


def _is_fork() -> bool:
    try:
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
    except OSError:
        return False
    return bool(int(flags) & _FORKED_WITHOUT_EXEC)


def _before_fork() -> None:
    global _threads_lost_in_child
    _threads_lost_in_child = _threads_lost if suspect else _has_polars_threads()


def _after_fork_in_child() -> None:
    global suspect, _threads_lost
    _threads_lost = _threads_lost_in_child
    suspect = _threads_lost is not False


# Unless `suspect` is true, `check` does nothing; code that counts nanoseconds tests it first.
suspect = "polars" in sys.modules and _is_fork() and not _has_polars_threads()
_threads_lost: bool | None = None
_threads_lost_in_child: bool | None = None

os.register_at_fork(before=_before_fork, after_in_child=_after_fork_in_child)
