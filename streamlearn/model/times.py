"""Text and numbers as instants. `read_time` is the definition, and `read_times` the same for a column.

Nothing here depends on the machine's zone or language.
"""

import re
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache
from importlib import resources
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from streamlearn.model.conventions import DAY_FIRST, MONTH_FIRST, Conventions, Doubt, Votes
from streamlearn.model.numerals import read_number, read_numbers
from streamlearn.numerics import Ints

EPOCH, MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
UNITS = {"seconds": 1e6, "milliseconds": 1e3, "microseconds": 1.0, "nanoseconds": 1e-3}
SPREADSHEET = "spreadsheet"  # Days since 30 December 1899, on the local clock
DAYS, YEARS = "days", "years"  # Days since 1970, and the number of a year, likewise
_CALENDAR_UNITS = (SPREADSHEET, DAYS, YEARS)
NAMED_FORMATS = (DAY_FIRST, MONTH_FIRST, *UNITS, *_CALENDAR_UNITS)

_DAY, _QUARTER_HOUR = 86_400_000_000, 900_000_000
_EARLIEST, _LATEST = ((datetime(*day, tzinfo=UTC) - EPOCH) // MICROSECOND for day in [(1, 1, 3), (9999, 12, 30)])
_UNIX_LIMITS = [1e11, 1e14, 1e17]  # Each is the year 5138 in one unit, and 1973 in the next.
_FEW = 32

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_NAMES = {name[:size]: month for month, name in enumerate(_MONTHS, start=1) for size in (3, 9)} | {"sept": 9}
_OFFSET = r"(?:utc|gmt)?(?P<sign>[+-])(?P<hours>[01]\d|2[0-3])(?::?(?P<minutes>[0-5]\d))?"
_ZONE = rf"(?: ?(?P<zone>z|utc|gmt|{_OFFSET}))?"
_SECOND = r"(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?"
_CLOCK = rf"(?:(?:t|,? +|:)(?P<hour>\d\d?):(?P<minute>\d\d)(?::{_SECOND})?(?:[ \u202f]?(?P<half>[ap]m))?{_ZONE})?"
_WEEKDAY, _NAME = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?", rf"(?P<name>{'|'.join(_NAMES)})\.?"
_DAY_NUMBER, _YEAR = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?", r"(?P<year>\d{4})"
_LAYOUTS = [
    re.compile(layout, re.ASCII | re.IGNORECASE)
    for layout in (
        rf"{_YEAR}(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?){_CLOCK}",
        rf"(?P<first>\d\d?)(?P<mark>[-/.])(?P<next>\d\d?)(?P=mark){_YEAR}{_CLOCK}",
        rf"{_WEEKDAY}{_DAY_NUMBER}[-/ ]?{_NAME},?[-/ ]?{_YEAR}{_CLOCK}",
        rf"{_WEEKDAY}{_NAME}[-/ ]{_DAY_NUMBER},?[-/ ]{_YEAR}{_CLOCK}",
        rf"{_YEAR}[-/ ]{_NAME}[-/ ]{_DAY_NUMBER}{_CLOCK}",
        rf"{_YEAR}(?P<month>\d\d)(?P<day>\d\d)t(?P<hour>\d\d)(?P<minute>\d\d)(?:{_SECOND})?{_ZONE}",
    )
]
# What each part may be in the other texts of a column, and its code for strptime, which would take a 60th second.
_PARTS = dict.fromkeys(("month", "day", "first", "next", "hour"), "[0-9][0-9]?") | {
    "year": "[0-9]{4}",
    "name": f"(?i-u:{'|'.join(_NAMES)})",
    "minute": "[0-5][0-9]",
    "second": "[0-5][0-9]",
    "fraction": "[0-9]+",
    "half": "(?i-u:[ap]m)",
}
_CODES = {"year": "%Y", "month": "%m", "name": "%B", "day": "%d", "minute": "%M", "second": "%S", "half": "%p"}
_ORDERS = {DAY_FIRST: {"first": "%d", "next": "%m"}, MONTH_FIRST: {"first": "%m", "next": "%d"}}
_OWN = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d")  # How typed times are written, whatever the source's pattern
DATE_LIKE = re.compile(r"^\s*([0-9]{1,2})[-/.]([0-9]{1,2})[-/.][0-9]{4}\b")

_MONTH_DIGITS, _FRACTION = "(19|20)[0-9]{2}(0[1-9]|1[0-2])", "([.,][0-9]+)?"
_NOT_UNIX = {
    f"^(1[0-9]|2[0-2])[0-9]{{2}}{_FRACTION}$": YEARS,  # 1000 to 2299
    f"^([3-9]|[12][0-9]|3[0-2])[0-9]{{3}}{_FRACTION}$": DAYS,  # 1978 to 2060
    f"^(3[3-9]|4[0-9]|5[0-4])[0-9]{{3}}{_FRACTION}$": SPREADSHEET,  # 1990 to 2050
    f"^{_MONTH_DIGITS}$": "%Y%m",
    f"^{_MONTH_DIGITS}[0-3][0-9]$": "%Y%m%d",
    f"^{_MONTH_DIGITS}[0-3][0-9][0-2][0-9][0-5][0-9]$": "%Y%m%d%H%M",
    f"^{_MONTH_DIGITS}[0-3][0-9][0-2][0-9]([0-5][0-9]){{2}}$": "%Y%m%d%H%M%S",
}
MAY_NOT_BE_UNIX = re.compile("|".join(_NOT_UNIX))


@cache
def zone_named(name: str | None) -> tzinfo:
    """Return an IANA zone or an offset, or raise a ValueError. Zones come from tzdata, never from the machine."""
    if name is None or name.upper() in ("UTC", "GMT", "Z"):
        return UTC
    if offset := re.fullmatch(_OFFSET, name.lower(), re.ASCII):
        span = timedelta(hours=int(offset["hours"]), minutes=int(offset["minutes"] or 0))
        return timezone(-span if offset["sign"] == "-" else span)
    package = resources.files("tzdata")
    if name not in (package / "zones").read_text().split():
        raise ValueError(name)
    with (package / "zoneinfo" / name).open("rb") as file:
        return ZoneInfo.from_file(file, name)


def is_unit(conventions: Conventions) -> bool:
    """Tell whether the conventions say what a bare number means as a time."""
    return conventions.time_format not in (None, DAY_FIRST, MONTH_FIRST)


def is_pattern(conventions: Conventions) -> bool:
    return conventions.time_format not in (None, *NAMED_FORMATS)


def read_time(text: str, conventions: Conventions) -> datetime:
    """Return a trimmed text as an instant in UTC, or raise a ValueError.

    >>> {str(read_time(text, Conventions())) for text in ("2024-01-31T01:00+01:00", "31 Jan 2024", "1706659200000")}
    {'2024-01-31 00:00:00+00:00'}
    """
    try:
        moment = _as_spelt(text, conventions)
        if moment.tzinfo is None:
            moment = moment.replace(tzinfo=zone_named(conventions.timezone))
            if moment.utcoffset() != moment.replace(fold=1).utcoffset():
                raise Doubt("is skipped or repeated by a change of the clocks (see --timezone)")
        return moment.astimezone(UTC)
    except OverflowError:
        raise ValueError(text) from None


def _as_spelt(text: str, conventions: Conventions) -> datetime:
    if is_pattern(conventions):
        try:
            return datetime.strptime(text, str(conventions.time_format))
        except ValueError:
            if not _OWN.match(text):
                raise Doubt("does not fit --time-format") from None
    match = _layout(text)
    if match is None:
        moment = EPOCH + MICROSECOND * int(_counted(np.float64(read_number(text, conventions.decimal)), conventions))
        return moment.replace(tzinfo=None) if conventions.time_format in _CALENDAR_UNITS else moment
    parts = match.groupdict()
    day, month = _day_and_month(parts, conventions.time_format)
    hour, minute, second = (int(parts[name] or 0) for name in ("hour", "minute", "second"))
    if half := parts.get("half"):
        if hour > 12:
            raise ValueError(text)
        hour = hour % 12 + (12 if half.lower() == "pm" else 0)
    microsecond = int((parts["fraction"] or "")[:6].ljust(6, "0"))
    zone = zone_named(parts["zone"]) if parts["zone"] else None
    return datetime(int(parts["year"]), month, day, hour, minute, second, microsecond, zone)


def _layout(text: str) -> re.Match[str] | None:
    return next((match for layout in _LAYOUTS if (match := layout.fullmatch(text))), None)


def _day_and_month(parts: dict[str, str], order: str | None) -> tuple[int, int]:
    if "name" in parts:
        return int(parts["day"]), _NAMES[parts["name"].lower()]
    if "month" in parts:
        return int(parts["day"]), int(parts["month"])
    first, following = int(parts["first"]), int(parts["next"])
    if order not in _ORDERS:
        if first != following and max(first, following) <= 12:
            raise Doubt("is ambiguous, as it may be day-first or month-first (see --time-format)")
        order = DAY_FIRST if first > 12 else MONTH_FIRST
    return (first, following) if order == DAY_FIRST else (following, first)


def _counted(numbers: Any, conventions: Conventions) -> Any:
    """Return Unix times, days or years in whole microseconds since 1970."""
    with np.errstate(over="ignore", invalid="ignore"):
        if conventions.time_format == YEARS:
            years = np.clip(np.floor(np.nan_to_num(numbers)), 0, 10_000).astype(np.int64)
            first, following = (_first_day((years - 1970 + later) * 12) for later in (0, 1))
            return np.rint((first + (numbers - years) * (following - first)) * (_DAY / 1000)) * 1000
        if conventions.time_format == DAYS:
            return np.rint(numbers * (_DAY / 1000)) * 1000
        if conventions.time_format == SPREADSHEET:  # Days hold a time only to about a millisecond.
            return np.rint((numbers - 25_569) * (_DAY / 1000)) * 1000
        by_size = np.take([*UNITS.values()], np.searchsorted(_UNIX_LIMITS, np.abs(numbers), side="right"))
        return np.rint(numbers * UNITS.get(conventions.time_format or "", by_size))


def read_times(column: pl.Series, conventions: Conventions) -> pl.Series:
    """Return texts, numbers or typed times in microseconds since 1970, with null where `read_time` has to decide."""
    if isinstance(column.dtype, pl.Datetime | pl.Date):
        times = column.dt.epoch("us")
        return _in_range(times if getattr(column.dtype, "time_zone", None) else _localised(times, conventions))
    if is_pattern(conventions) or len(column) < _FEW:
        return pl.Series(column.name, dtype=pl.Int64).clear(len(column))
    if column.dtype != pl.String:
        times = pl.Series(column.name, _counted(column.cast(pl.Float64).to_numpy(), conventions))
        times = _in_range(times).cast(pl.Int64)
        return _localised(times, conventions) if conventions.time_format in _CALENDAR_UNITS else times
    times, rows = pl.Series(column.name, dtype=pl.Int64).clear(len(column)), column.is_not_null().arg_true()
    texts, effort = column.drop_nulls().str.strip_chars(" "), 0
    while len(texts) >= _FEW and effort < _FEW:  # Each shape, such as 0/00/0000, takes one round, while that pays.
        if match := _layout(texts[0]):
            alike = texts.str.contains(_shape(match))
            found = _of_one_shape(texts.filter(alike), match, conventions)
        else:
            numbers = read_numbers(texts, conventions.decimal)
            alike = numbers.is_not_null()
            found = read_times(numbers.filter(alike), conventions)
        times.scatter(rows.filter(alike), found)
        rest = ~alike & (texts != texts[0])
        texts, rows = texts.filter(rest), rows.filter(rest)
        effort += 1 if match else 8
    return _in_range(times)


def _pieces(match: re.Match[str]) -> Iterator[tuple[str | None, str]]:
    """Yield the pieces of a time's text, each with the name of the part that it is, if it is one."""
    end = 0
    for name, text in match.groupdict().items():
        if text and name in _PARTS:
            yield None, match.string[end : match.start(name)]
            yield name, text
            end = match.end(name)
    yield None, match.string[end:]


def _shape(match: re.Match[str]) -> str:
    """Return a regular expression for the texts that differ from this one only in their parts."""
    parts = _PARTS | {"fraction": f"[0-9]{{{len(match['fraction'] or '')}}}"}
    if match.re is _LAYOUTS[-1]:  # Nothing stands between its parts.
        parts |= dict.fromkeys(("month", "day", "hour"), "[0-9]{2}")
    pieces = (parts[name] if name else pl.escape_regex(text) for name, text in _pieces(match))
    return f"^{''.join(pieces)}$"


def _of_one_shape(texts: pl.Series, match: re.Match[str], conventions: Conventions) -> pl.Series:
    """Parse texts with the strptime pattern that the first of them shows."""
    parts = match.groupdict()
    codes = _CODES | {"hour": "%I" if parts.get("half") else "%H", "fraction": f"%{len(parts['fraction'] or '')}f"}

    def parse(order: str) -> pl.Series:
        pattern = "".join((codes | _ORDERS[order])[name] if name else text for name, text in _pieces(match))
        pattern = re.sub("[.,]%(?![369]f)[0-9]+f", "%.f", pattern)  # Only the others are fast.
        return texts.str.to_datetime(pattern, time_unit="us", strict=False, cache=False).to_physical()

    if conventions.time_format in _ORDERS:
        times = parse(conventions.time_format)
    elif "first" in parts:
        day_first, month_first = map(parse, _ORDERS)
        times = day_first.fill_null(month_first).set((day_first != month_first).fill_null(False), None)
    else:
        times = parse(DAY_FIRST)
    return _localised(times, Conventions(timezone=match["zone"]) if match["zone"] else conventions)


def _first_day(months: Ints) -> Ints:
    return months.astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)


def _localised(clocks: pl.Series, conventions: Conventions) -> pl.Series:
    """Return readings of the zone's clocks as instants, with null near a change of the clocks."""
    zone = zone_named(conventions.timezone)
    if (fixed := zone.utcoffset(None)) is not None:
        return clocks - fixed // MICROSECOND
    quarters = _in_range(clocks) // _QUARTER_HOUR
    distinct = quarters.drop_nulls().unique()

    def offset(quarter: int) -> int | None:
        ends = (EPOCH + MICROSECOND * (quarter * _QUARTER_HOUR + past) for past in (0, _QUARTER_HOUR - 1))
        found, *others = {end.replace(tzinfo=zone, fold=fold).utcoffset() for end in ends for fold in (0, 1)}
        return None if others or found is None else found // MICROSECOND

    offsets = pl.Series([offset(quarter) for quarter in distinct], dtype=pl.Int64)
    return clocks - quarters.replace_strict(distinct, offsets, default=None, return_dtype=pl.Int64)


def _in_range(times: pl.Series) -> pl.Series:
    return times.set(~times.is_between(_EARLIEST, _LATEST), None)


def likelier_format(times: pl.Series) -> str | None:
    """Return the --time-format that is far likelier to be meant by these texts than Unix time, if there is one.

    >>> [likelier_format(pl.Series(texts)) for texts in (["1851", "1962.5"], ["20454"], ["20240131"], ["5", "1851"])]
    ['years', 'days', '%Y%m%d', None]
    """
    times = times.drop_nulls().str.strip_chars()
    times = times.filter(times.str.contains("[1-9]"))  # A 0 often stands for an unknown time.
    for pattern, time_format in _NOT_UNIX.items():
        if len(times) and times.str.contains(pattern).sum() >= 0.9 * len(times):  # A few may be slips.
            return time_format
    return None


def order_votes(texts: pl.Series) -> Votes:
    """Count the dates that fit only one order of day and month, and find one that fits both.

    >>> order_votes(pl.Series(["01/02/2024", "13/02/2024 10:00", "2024-01-31"]))
    Votes(counts=Counter({'day-first': 1}), doubtful='01/02/2024')
    """
    texts = texts.filter(texts.str.contains(DATE_LIKE.pattern))
    first, following = (texts.str.extract(DATE_LIKE.pattern, group).cast(pl.Int8) for group in (1, 2))
    may_follow, may_lead = first <= 12, following <= 12
    counts = {DAY_FIRST: int((may_lead & ~may_follow).sum()), MONTH_FIRST: int((may_follow & ~may_lead).sum())}
    doubtful = texts.filter(may_lead & may_follow & (first != following))
    return Votes(+Counter(counts), doubtful[0] if len(doubtful) else None)


def spelt_time(microseconds: int) -> str:
    """Give a time in microseconds since 1970 as messages show it.

    >>> spelt_time(86_400_000_000)
    '1970-01-02T00:00:00Z'
    """
    return (EPOCH + microseconds * MICROSECOND).isoformat().replace("+00:00", "Z")
