"""Tells which format a source is in."""

import codecs
import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

from streamlearn.errors import InputError
from streamlearn.sources.blocks import Consumed, TextFormat
from streamlearn.sources.delimited import Delimited
from streamlearn.sources.jsonlines import JsonArray, JsonLines, JsonObjects
from streamlearn.sources.layout import ALIGNED, SEPARATORS
from streamlearn.sources.options import FORMATS, Options
from streamlearn.sources.records import Types
from streamlearn.sources.sniffer import WINDOW_BYTES, Sniffer

TABLES = ("parquet", "arrow")

_SUFFIXES = {f".{name}": name for name in FORMATS} | {".ndjson": "jsonl"}
_MARKS = {b"PAR1": "parquet", b"ARROW1": "arrow", b"\xff\xff\xff\xff": "arrow"}
_COMPRESSED = (".gz", ".zst", ".zstd", ".bz2", ".xz")
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_JSON = {"JSON Lines": JsonLines, "JSON array": JsonArray, "JSON objects": JsonObjects}
# A line of JSON Lines may be a stray array, and a CSV header may begin with a name in brackets.
_ARRAY_STARTS = {"jsonl": rb"\[\s*\n", None: rb"\[(?![A-Za-z])"}
# The first object goes on in the next line, or has another beside it.
_SPREAD = re.compile(rb'\{\s*\n(?!\{)|\{[^\n]*[,:\[{][ \r]*\n[ \t]*[ \t"]|\{[^\n{}]*\}[ ,]*\{"')
_REMARKED = re.compile(rb"(?:(?://|#|```)[^\n]*\n\s*)+(?:\[|\{\s*\n)")  # The remarks are then rejected, and no more.


def uncompressed_name(path: str) -> str:
    """Return a path without the suffix of its compression.

    >>> uncompressed_name("logs/a.csv.GZ")
    'logs/a.csv'
    """
    pure = PurePath(path)
    return str(pure.with_suffix("")) if pure.suffix.lower() in _COMPRESSED else path


def named_format(path: str) -> str | None:
    """Return the format that a file's suffix names, if it names one."""
    return _SUFFIXES.get(PurePath(uncompressed_name(path)).suffix.lower())


def table_format(path: str, start: bytes, options: Options) -> str | None:
    """Return "parquet" or "arrow" for such a file, and None for text."""
    if start.startswith(_WORKBOOKS):
        raise InputError(f"{path} is a workbook or a zip archive; save the sheet as CSV, or unpack it.")
    marked = next((name for mark, name in _MARKS.items() if start.startswith(mark)), None)
    name = options.format or named_format(path) or marked
    return name if name in TABLES else None


def text_format(
    path: str,
    start: bytes,
    options: Options,
    live: bool = False,
    fields: Types | None = None,
    kept: Mapping[str, Any] | None = None,
) -> TextFormat:
    """Choose a text's format by what was `kept` with its cursor, or else by the options, the suffix or its start.

    A header is told from a title by the `fields` that it names. With `kept`, blocks may begin at any record.
    """
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or start[:8].count(0) > 2:
        raise InputError(f"{path} is not UTF-8 text; name its encoding, as in --encoding utf-16.")
    sniffer, start = Sniffer(path, options, kept), Consumed().with_line_feeds(start[:WINDOW_BYTES])
    name = options.format or named_format(path) or ("csv" if options.separator else None)
    found = sniffer.kept["format"] or _json_format(name, start.lstrip()) or "CSV"
    sniffer.kept["format"] = found
    if found in _JSON:
        return _JSON[found](sniffer)
    return Delimited(sniffer, _separators(name, options), fields or {}, start, live)


def _separators(name: str | None, options: Options) -> Sequence[str]:
    """Return the separators to try, the likeliest first."""
    if options.separator:
        return list(ALIGNED) if options.separator == " " else [options.separator]
    return ["\t", *SEPARATORS] if name == "tsv" else SEPARATORS


def _json_format(name: str | None, start: bytes) -> str | None:
    """Return the kind of JSON that a text holds, given the format that it is said to have, or None for CSV."""
    if name in ("csv", "tsv"):
        return None
    if re.match(_ARRAY_STARTS.get(name, rb"\["), start):
        return "JSON array"
    if _SPREAD.match(start) or (name == "json" and _REMARKED.match(start)):
        return "JSON objects"
    return "JSON Lines" if name or start.startswith(b"{") else None
