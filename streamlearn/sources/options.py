"""Holds and checks what the user says about a source."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime

from streamlearn.errors import InputError
from streamlearn.model.conventions import COMMA, POINT
from streamlearn.model.times import NAMED_FORMATS, zone_named

FORMATS = ("jsonl", "json", "csv", "tsv", "parquet", "arrow")

_SHORTHANDS = {"%F": "%Y-%m-%d", "%T": "%H:%M:%S", "%R": "%H:%M", "%D": "%m/%d/%y", "%s": "seconds"}


@dataclass(frozen=True)
class Options:
    """The options for reading a source. Whatever is left out is taken from its cursor, or else from the source."""

    format: str | None = None
    encoding: str | None = None
    missing: tuple[str, ...] = ()
    time_format: str | None = None
    timezone: str | None = None
    decimal: str | None = None
    separator: str | None = None
    block_bytes: int | None = None  # About the most to read at once, where that must fit in a request

    def __post_init__(self) -> None:
        if self.format not in (None, *FORMATS):
            raise InputError(f"There is no format {self.format!r}; choose from {', '.join(FORMATS)}.")
        try:
            "".encode(self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise InputError(f"There is no encoding {self.encoding!r}; try latin-1, cp1252 or utf-16.") from None
        try:
            zone_named(self.timezone)
        except ValueError:
            raise InputError(f"There is no time zone {self.timezone!r}; try Europe/Paris or +01:00.") from None
        if self.decimal not in (None, POINT, COMMA):
            raise InputError(f"--decimal is '.' or ',', not {self.decimal!r}.")
        if self.separator is not None:
            object.__setattr__(self, "separator", _separator(self.separator))
        if self.time_format is not None:
            object.__setattr__(self, "time_format", _time_format(self.time_format))


def _separator(text: str) -> str:
    text = {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
    if len(text) != 1 or not text.isascii() or text.isalnum() or text in '\0\r\n"':
        raise InputError(f"--separator is one mark, such as ';', or 'tab' or 'space'; not {text!r}.")
    return text


def _time_format(text: str) -> str:
    """Check a time format. A pattern must give the year back, and may not use the machine's names for zones."""
    pattern = re.sub("%.", lambda code: _SHORTHANDS.get(code[0], code[0]), text)
    sample = datetime(2001, 2, 3, tzinfo=UTC)
    try:
        sound = "%Z" not in pattern and datetime.strptime(sample.strftime(pattern), pattern).year == sample.year
    except (ValueError, re.error):
        sound = False
    if not sound and pattern not in NAMED_FORMATS:
        raise InputError(
            f"--time-format is a strptime pattern with a year and without %Z, such as '%d/%m/%y %H:%M', or one of "
            f"{', '.join(NAMED_FORMATS)}; not {text!r}."
        )
    return pattern
