"""Tells which files of a data lake hold its rows, and which are drafts, marks, or old versions of a table."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from glob import has_magic
from itertools import takewhile
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote

from streamlearn.errors import InputError

# Hadoop, EMR, Flink, Flume, rclone and browsers leave these. Dask's own output may end in ".part" after a number.
_DRAFT_ENDINGS = ("._COPYING_", "_$folder$", ".inprogress", ".tmp", ".partial", ".crdownload")
_PARTIAL_DOWNLOAD = re.compile(r"\.[a-z]\w*\.part$")

# A table's log says which files hold it, and the others hold rows that have since been changed or deleted.
_DELTA_LOG = "_delta_log"
_TABLE_LOGS = {_DELTA_LOG: "a Delta Lake", ".hoodie": "a Hudi"}


def is_data(name: str) -> bool:
    """Tell whether a name is none of the marks, checksums and drafts that writers leave among their files.

    >>> [is_data(name) for name in ("part-0.csv", "_day=1", "_temporary", ".spark-staging-7", "a.csv._COPYING_")]
    [True, True, False, False, False]
    >>> [is_data(name) for name in ("00.part", "a.parquet.part", "a.parquet.crdownload")]
    [True, False, False]
    """
    hidden = name.startswith(".") or (name.startswith("_") and "=" not in name)
    return not hidden and not name.endswith(_DRAFT_ENDINGS) and not _PARTIAL_DOWNLOAD.search(name)


def is_wanted(path: str, pattern: str) -> bool:
    """Tell whether a match is data. A wildcard stands for no draft, unless its part of the pattern spells one.

    >>> [is_wanted("_old/_temporary/a.csv", pattern) for pattern in ("_old/**/*.csv", "_old/_*/*.csv")]
    [False, True]
    """
    wanted = PurePosixPath(pattern).parts
    fixed = len(list(takewhile(lambda part: not has_magic(part), wanted)))
    spelt = [part for part in wanted[fixed:] if not is_data(part)]
    found = PurePosixPath(path).parts[fixed:]
    return all(is_data(name) or any(fnmatchcase(name, part) for part in spelt) for name in found)


class TableGuard:
    """A guard refuses the files of tables that keep old versions among them. `system` is an fsspec file system."""

    def __init__(self, system: Any) -> None:
        self._system = system
        self._kinds: dict[PurePosixPath, str | None] = {}
        self._outdated: dict[PurePosixPath, set[str]] = {}

    def check_found(self, paths: Iterable[str]) -> None:
        """Refuse the files of a folder or pattern if a table holds any, however far above them its log is."""
        for folder in {folder for path in paths for folder in PurePosixPath(path).parents}:
            if kind := self._kind(folder):
                raise InputError(
                    f"The files of {kind} table also hold rows that were since changed or deleted; "
                    "name those of its current version, or copy that to plain Parquet."
                )

    def check_named(self, path: str) -> None:
        """Refuse a file that a Delta table has given up. A shell names every file that its pattern matches."""
        for folder in PurePosixPath(path).parents:
            if self._kind(folder) == _TABLE_LOGS[_DELTA_LOG] and path in self._outdated_files(folder):
                raise InputError(
                    "This file of a Delta Lake table holds rows that were since changed or deleted; "
                    "name those of its current version, or copy that to plain Parquet."
                )

    def _kind(self, folder: PurePosixPath) -> str | None:
        if folder not in self._kinds:
            self._kinds[folder] = None
            with suppress(OSError):  # The folders above a data set may be closed to its readers.
                self._kinds[folder] = self._look_in(folder)
        return self._kinds[folder]

    def _look_in(self, folder: PurePosixPath) -> str | None:
        from fsspec.archive import AbstractArchiveFileSystem

        if str(folder) == "." and not isinstance(self._system, AbstractArchiveFileSystem):  # This lies above a bucket.
            return None
        for log, kind in _TABLE_LOGS.items():
            if self._system.exists(str(folder / log)):
                return kind
        if self._system.isdir(metadata := str(folder / "metadata")):
            names = self._system.ls(metadata, detail=False)
            return "an Iceberg" if any(name.endswith(".metadata.json") for name in names) else None
        return None

    def _outdated_files(self, table: PurePosixPath) -> set[str]:
        """Return the files that the table's commits have removed, or have deleted rows from."""
        if table not in self._outdated:
            is_current: dict[str, bool] = {}
            names = self._system.ls(str(table / _DELTA_LOG), detail=False)
            for commit in sorted(name for name in names if name.endswith(".json")):
                actions = [json.loads(line) for line in self._system.cat_file(commit).splitlines() if line.strip()]
                for removed in (action["remove"] for action in actions if "remove" in action):
                    is_current[removed["path"]] = False
                for added in (action["add"] for action in actions if "add" in action):
                    is_current[added["path"]] = not added.get("deletionVector")
            self._outdated[table] = {str(table / unquote(path)) for path, current in is_current.items() if not current}
        return self._outdated[table]
