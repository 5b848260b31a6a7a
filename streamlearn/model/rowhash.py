"""A 64-bit hash of each row that is the same in every format, on every machine and under any models.

A model decides whether `7`, `yes` or `2024-01-31` is stored as a number, a time or text. So a value is hashed by what
it could mean: as a number if it reads as one, else as a time, else as text. A time is its Unix time, true is 1, and a
missing value adds nothing. A row's hash is a sum over its fields, so their order does not matter.

Databases hold these hashes. If the same rows would give others, raise `HASH_VERSION`.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import polars as pl
import xxhash
from numpy.typing import NDArray

from streamlearn.families.contract import FieldType
from streamlearn.model.conventions import RULES, Conventions
from streamlearn.model.events import Events
from streamlearn.model.names import folded, splits
from streamlearn.model.values import DASHES, READERS, convert, written

HASH_VERSION = 1

Hashes = NDArray[np.uint64]

_LARGE = 2.0**24  # Below this, float32 holds every whole number, and forgives the last digits of a fraction.
_UNIX_LIMITS, _UNIX_UNITS = [1e11, 1e14, 1e17], np.array([1e6, 1e3, 1.0, 1e-3])
_DAY_SECONDS = 86_400
_INDEX_NAMES = ("column_1", "Unnamed: 0", "__index_level_0__")  # What an unnamed index is called in files
_PROBES = 8  # So many of a text column's values show what the column is worth parsing as.
_GLANCE = 256
_LONGEST_WORD = 5  # Of those that stand for true, false or a missing value
_SHORT_BYTES = 48
_BYTE_MASKS = np.array([2 ** (8 * size) - 1 for size in range(9)], np.uint64)


class Detail(IntEnum):
    """This says what tells rows apart, and so how unlikely it is that a new row equals an old one."""

    PLAIN = 0
    MEASURED = 1  # A field of fractions, dates or long numbers differs in nearly every row.
    TIMED = 2  # A time of day differs in nearly every row, and so do the other fields taken together.


class HashedRows(NamedTuple):
    hashes: Hashes
    detail: Detail


def hash_rows(events: Events) -> HashedRows:
    """Hash each of the events.

    >>> text = pl.DataFrame({"at": ["1970-01-02"], "ok": ["yes"], "x": ["7.50"], "note": ["NA"]})
    >>> typed = pl.DataFrame({"X": [7.5], "ok": [True], "at": [86_400]})
    >>> [hex(hash_rows(Events.untyped(frame)).hashes[0]) for frame in (text, typed)]
    ['0x7a5a88110d0de325', '0x7a5a88110d0de325']
    >>> others = pl.DataFrame({"text": ["Zürich", "long " * 20], "at": [1_700_000_000.5, None]})
    >>> [hex(value) for value in hash_rows(Events.untyped(others)).hashes]
    ['0x92d19a93a3a713a9', '0xa5731176b86c123c']
    """
    total, detail = np.zeros(events.count, np.uint64), Detail.PLAIN
    conventions = replace(events.spelling, rules=RULES)  # Old rows must hash as they would if they came again.
    untimed = total[:_GLANCE].copy()
    for column in _columns(events):
        codes, found = _codes(column.alias(""), conventions)
        codes *= np.uint64(xxhash.xxh3_64_intdigest(folded(column.name).encode()) | 1)
        total += codes
        if found < Detail.TIMED:
            untimed += codes[:_GLANCE]
        if found > detail and _mostly_distinct(codes[:_GLANCE]):
            detail = found
    if not _mostly_distinct(untimed):  # Two sources may both report a flag on the hour.
        detail = min(detail, Detail.MEASURED)
    return HashedRows(mixed(total), detail)


def value_codes(column: pl.Series, conventions: Conventions) -> Hashes:
    """Return a code for what each value means, which is 0 for a missing one."""
    return _codes(column.alias(""), replace(conventions, rules=RULES))[0]


def mixed(values: Hashes) -> Hashes:
    """Spread each value over all 64 bits, in place, with the finaliser of SplitMix64."""
    values ^= values >> np.uint64(30)
    values *= np.uint64(0xBF58476D1CE4E5B9)
    values ^= values >> np.uint64(27)
    values *= np.uint64(0x94D049BB133111EB)
    values ^= values >> np.uint64(31)
    return values


def _columns(events: Events) -> Iterator[pl.Series]:
    """Yield the source's own columns. One that a model has copied out of a nested field is not among them.

    Nor are the row numbers that pandas and R write, which change with each export.
    """
    for column in (*events.typed.get_columns(), *events.invalid.get_columns(), *events.unread.get_columns()):
        if is_row_index(column) and column.name in events.unread:
            continue
        if not any(events.spellings(outer) for outer, _ in splits(column.name)):
            yield column


def is_row_index(column: pl.Series) -> bool:
    """Tell whether an unnamed column only numbers the rows. An index of dates, names or long ids is data instead."""
    return column.name in _INDEX_NAMES and bool(written(column.head(_GLANCE)).str.contains("^[0-9]{1,8}$").all())


def _mostly_distinct(codes: Hashes) -> bool:
    return len(set(codes.tolist())) >= 0.9 * len(codes)


def _codes(column: pl.Series, conventions: Conventions) -> tuple[Hashes, Detail]:
    """Return a code for each value, which is 0 for a missing one."""
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        return _number_codes(column)
    if column.dtype in (pl.Datetime, pl.Date):
        return _time_codes(convert(column, "time", conventions)[0])
    texts = _as_json(column) if column.dtype.is_nested() else written(column)
    if len(texts) > 4 * _GLANCE and texts.head(_GLANCE).n_unique() < 0.9 * _GLANCE:
        distinct = texts.drop_nulls().unique().sort()
        few = len(distinct) <= _GLANCE and distinct.estimated_size() <= _GLANCE * _SHORT_BYTES
        codes, detail = _level_codes(tuple(distinct), conventions) if few else _text_codes(distinct, conventions)
        places = texts.cast(pl.Enum(distinct)).to_physical().cast(pl.Int64).fill_null(len(distinct))
        return np.append(codes, np.uint64(0))[places.to_numpy()], detail
    return _text_codes(texts, conventions)


@lru_cache(64)
def _level_codes(levels: tuple[str, ...], conventions: Conventions) -> tuple[Hashes, Detail]:
    """Return the codes of a column's few distinct values, which the next batch is likely to have too."""
    return _text_codes(pl.Series(levels, dtype=pl.String), conventions)


def _as_json(column: pl.Series) -> pl.Series:
    if "Binary" in str(column.dtype):  # polars cannot write it as JSON.
        return written(column)
    wrapped = column.to_frame("v").to_struct().struct.json_encode()
    return wrapped.str.strip_prefix('{"v":').str.strip_suffix("}").set(column.is_null(), None)


def _number_codes(column: pl.Series) -> tuple[Hashes, Detail]:
    """Return the codes of numbers. A large one may be a Unix time in any unit, so it is brought to microseconds."""
    numbers = column.cast(pl.Float64).to_numpy()
    with np.errstate(over="ignore", invalid="ignore"):
        narrow = numbers.astype(np.float32)
        narrow += np.float32(0)  # This makes -0 into 0.
        codes = np.add(narrow.view(np.uint32), np.uint64(1), dtype=np.uint64)
        if not np.abs(narrow).max(initial=0) < _LARGE:  # Also if any is NaN
            sizes = np.abs(numbers)
            large = np.flatnonzero(sizes >= _LARGE)
            units = _UNIX_UNITS[sum(sizes[large] >= limit for limit in _UNIX_LIMITS)]
            codes[large] = mixed(np.rint(numbers[large] * units).view(np.uint64))
            codes[np.isnan(numbers)] = 0
        first = numbers[:_GLANCE]
        measured = ((first % 1 > 0) | (np.abs(first) >= _LARGE)).any()
    return codes, Detail.MEASURED if measured else Detail.PLAIN


def _time_codes(times: pl.Series) -> tuple[Hashes, Detail]:
    seconds = times.to_physical().to_numpy() / 1e6
    timed = (seconds[:_GLANCE] % _DAY_SECONDS > 0).any()
    return _number_codes(pl.Series(seconds))[0], Detail.TIMED if timed else Detail.MEASURED


def _text_codes(texts: pl.Series, conventions: Conventions) -> tuple[Hashes, Detail]:
    kind = _likely_kind(texts, conventions)
    if kind == "text":
        return _word_codes(texts, conventions), Detail.PLAIN
    values, wrong = convert(texts, kind, conventions)
    codes, detail = _time_codes(values) if kind == "time" else _number_codes(values)
    if wrong is not None:
        codes[wrong.to_numpy()] = _word_codes(texts.filter(wrong), conventions)
    return codes, detail


def _likely_kind(texts: pl.Series, conventions: Conventions) -> FieldType:
    """Return the type that most of a column's values have. Parsing the others fails slowly, one value at a time."""
    present = texts.drop_nulls()
    probes = present.gather_every(len(present) // _PROBES + 1).to_list()
    kinds: list[FieldType] = []
    for text in probes:
        kinds += _kind_of(text, conventions)
    return max(kinds, key=kinds.count, default="text")


def _kind_of(text: str, conventions: Conventions) -> list[FieldType]:
    """Return the first type that reads a text, or none if it stands for a missing value."""
    for kind in ("flag", "time"):
        with suppress(ValueError):
            return [] if READERS[kind](text, conventions) is None else [kind]
    return ["text"]


def _word_codes(texts: pl.Series, conventions: Conventions) -> Hashes:
    """Return the codes of a column that is mostly text, in which a plain number or a flag still counts as one."""
    tidy, untidy = convert(texts, "text")
    if untidy is not None:
        tidy = texts.zip_with(untidy, tidy)
    nested = tidy.str.starts_with("{") | tidy.str.starts_with("[")
    if nested.any():  # Writers of JSON differ in their spaces.
        tidy = tidy.str.replace_all(" ", "", literal=True).zip_with(nested.fill_null(False), tidy)
    codes = _byte_codes(tidy.fill_null(""))
    short = tidy.str.len_bytes() <= _LONGEST_WORD
    words = tidy.filter(short).str.contains(f"^(?i:[tfyn]|true|false|yes|no|n/?a|{'|'.join(DASHES)})$").to_numpy()
    numeric = tidy.cast(pl.Float64, strict=False).is_not_null() | tidy.is_null()
    rows = np.concatenate([numeric.arg_true().to_numpy(), short.arg_true().to_numpy()[words]])
    if len(rows):
        codes[rows] = _number_codes(convert(tidy.gather(rows), "flag", conventions)[0])[0]
    return codes


def _byte_codes(texts: pl.Series) -> Hashes:
    """Hash short texts side by side, eight bytes at a time, and long ones one by one."""
    sizes = texts.str.len_bytes().to_numpy().astype(np.int64)
    starts = np.cumsum(sizes) - sizes
    data = texts.str.join().cast(pl.Binary).item() + bytes(_SHORT_BYTES + 8)
    words: Hashes = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))  # One begins at every byte.
    short, codes = sizes <= _SHORT_BYTES, sizes.astype(np.uint64)
    for offset in range(0, sizes.max(where=short, initial=0), 8):
        word = words[starts + offset] & _BYTE_MASKS[np.clip(sizes - offset, 0, 8)]
        word *= np.uint64(xxhash.xxh3_64_intdigest(bytes([offset])) | 1)
        codes += mixed(word)  # Past a text's end, this adds 0.
    if not short.all():
        codes[~short] = [xxhash.xxh3_64_intdigest(text) for text in texts.filter(~short).cast(pl.Binary).to_list()]
    return codes
