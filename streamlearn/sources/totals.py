"""Tells the totals of a report from its events."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from streamlearn.model.conventions import COMMA, POINT, Conventions
from streamlearn.model.names import folded
from streamlearn.model.values import FEW, convert
from streamlearn.numerics import Floats, Ints, Mask
from streamlearn.sources.records import Types

TOTAL = "the row is a total of others"
MAYBE_TOTAL = "the row has no label and equals the sum of the others"

_WORD = "(?:totals?|total[et]|totaal|gesamt|summe|sum|razem|итого|всего|合計|合计|总计|総計|합계)"
_GRAND = (
    "(?:grand|overall|report) totals?|total g[eé]n[eé]ral|total geral|totale complessivo|eindtotaal"
    "|gesamt(?:ergebnis|summe)|общий итог"
)
_CLEAR = rf"(?:{_GRAND}) ?:?|{_WORD}\s?[:\x{{ff1a}}](?:\s*[^\d\s].*)?"  # Such as "Grand total" or "Total: Account"
# A shop may have a name like these.
_BARE = rf"sub[- ]?totals?:?|{_WORD}(?: (?:[-\x{{2013}}\x{{2014}}] |\(|for |of ).*| results)?"
# Only a row that equals a sum is a total under labels such as "East Total" and "Total Income".
_SUMMED = (
    r".+ (?:sub)?total|overall|total (?:[a-z]+ )?"
    "(?:sales|revenues?|income|expenses?|costs?|spend|amount|assets|liabilities|equity|orders|units|hours)"
)
_STEMS = "total|totaal|gesamt|sum|overall|razem|итог|всего|合計|合计|总计|総計|합계"
_HINTS = "|".join([_STEMS, _STEMS.title(), _STEMS.upper()])
_EMPTY = ["", "-", "--", "\u2014"]
_AGREEMENT = 10  # Smaller values may equal their sums by chance.
_SMALL_TABLE_ROWS = 10_000
_TELLING_ROWS = 50  # Fewer rows from the middle of a table say nothing about its totals.


@dataclass
class Totals:
    """The rows that are no events, each with its reason, and the rows that count though they may be totals."""

    reasons: dict[int, str] = field(default_factory=dict)
    doubtful: list[int] = field(default_factory=list)


def is_label(text: str) -> bool:
    """Tell whether a cell may label a total.

    >>> [is_label(text) for text in ("Total: Account", "GRAND TOTAL", "Total", "Total Wine")]
    [True, True, True, False]
    """
    return bool(_matches(pl.Series([text]), f"{_CLEAR}|{_BARE}")[0])


def may_hold_labels(frame: pl.DataFrame) -> bool:
    """Rule out quickly the many blocks in which no word for a total occurs."""
    texts = pl.DataFrame([column.alias(str(n)) for n, column in enumerate(frame) if column.dtype == pl.String])
    return bool(texts.width) and any(texts.select(pl.all().str.join().str.contains(_HINTS)).row(0))


def leading_totals(frame: pl.DataFrame, types: Types) -> dict[int, str]:
    """Return the rows that start with "Total" in a column that is no key or level."""
    keys = {folded(name) for name, kind in types.items() if kind == "text"}
    if frame.width < 2 or frame.dtypes[0] != pl.String or folded(frame.columns[0]) in keys:
        return {}
    labels = ["Total", "Totals", "Grand Total", "Grand total", "TOTAL", "TOTALS", "GRAND TOTAL"]
    return dict.fromkeys(frame.to_series().alias("").is_in(labels).arg_true(), TOTAL)


def find_totals(frame: pl.DataFrame, types: Types, decimal: str | None, is_whole: bool, is_last: bool) -> Totals:
    """Find the totals among a table's sound rows.

    `is_whole` says that the frame holds all of the table, and `is_last` that nothing follows it. A word such as "Total"
    may also be a value, so it marks a total only with some other sign: its row is emptier than the others, equals
    their sum, or stands at an end and outweighs them.
    """
    leading = leading_totals(frame, types)
    frame = pl.DataFrame([column.alias(str(place)) for place, column in enumerate(frame)])  # No name is a pattern.
    labels = {
        column.name: found
        for column in frame
        if column.dtype == pl.String and (found := _matches(column, f"{_CLEAR}|{_BARE}|{_SUMMED}")).any()
    }
    is_small = is_whole and 1 < len(frame) <= _SMALL_TABLE_ROWS
    if frame.width < 2 or not (labels or is_small):
        return Totals()
    table = _Cells(frame, decimal)
    is_total = np.zeros(len(frame), dtype=bool)
    is_total[list(leading)] = True
    if labels:
        signs = _Signs(table, np.logical_or.reduce(list(labels.values())))
        for name in labels:
            column, is_first = frame[name], name == frame.columns[0]
            clear, bare = _matches(column, _CLEAR), _matches(column, _BARE)
            is_total |= clear & (is_first | signs.at_end | signs.emptier | signs.sums_run)
            if is_whole or len(frame) >= _TELLING_ROWS:
                shown = bare & (signs.emptier | signs.sums_run)
                if not (bare & ~shown & ~signs.at_end).any():  # Size says little of a word that is a value elsewhere.
                    shown |= bare & signs.outweighs
                if 2 * shown.sum() >= bare.sum():  # Otherwise the word is one of the column's values.
                    is_total |= bare if shown.sum() > 1 else shown
                is_total |= (bare & signs.sums_all) | (labels[name] & ~bare & signs.sums_run)
            elif is_last:
                is_total[-1] |= bare[-1] and (is_first or table.empty[-1].any())
    totals = Totals(dict.fromkeys(np.flatnonzero(is_total).tolist(), TOTAL))
    if is_small and not _add_rollups(totals, table, is_total):
        _add_unlabelled(totals, table, np.flatnonzero(~is_total))
    return totals


class _Cells:
    """A frame as two matrices: the values in its columns of numbers, and which cells of the others are empty."""

    def __init__(self, frame: pl.DataFrame, decimal: str | None) -> None:
        numbers, empty = list[Floats](), list[Mask]()
        for column in frame:
            is_empty = column.is_null()
            if column.dtype == pl.String:
                is_empty |= column.str.strip_chars().is_in(_EMPTY).fill_null(True)
            values = _as_numbers(column, decimal)
            is_numeric = 2 * values.count() > len(frame) - is_empty.sum()
            if is_numeric:
                numbers.append(np.nan_to_num(values.to_numpy(), posinf=0, neginf=0).clip(-1e100, 1e100))
            if not is_numeric or column.name == frame.columns[0]:  # The first may number the days, say.
                empty.append(is_empty.to_numpy())
        self.numbers = np.array(numbers, dtype=float).reshape(-1, len(frame)).T
        self.empty = np.array(empty, dtype=bool).reshape(-1, len(frame)).T

    def is_emptier(self, others: Ints | Mask) -> Mask:
        """Tell which rows lack a label that all the `others` have."""
        always_filled = ~self.empty[others].any(axis=0)
        return np.asarray(self.empty[:, always_filled].any(axis=1) & bool(len(self.empty[others])))


class _Signs:
    """What speaks for each labelled row's being a total, judged against the rows without a label."""

    def __init__(self, table: _Cells, labelled: Mask) -> None:
        numbers, size = table.numbers, len(labelled)
        counts = np.append(0, np.cumsum(~labelled))
        others = np.where(labelled[:, None], 0.0, numbers)
        sums = np.vstack([np.zeros(numbers.shape[1]), np.cumsum(others, axis=0)])
        leading, trailing = counts[:-1] == 0, counts[1:] == counts[-1]
        self.at_end = leading | trailing
        self.emptier = table.is_emptier(~labelled)
        self.sums_all = np.zeros(size, dtype=bool)
        for end in (leading, trailing):  # A report with segments has a total for each.
            together = _agreement(numbers[end].sum(axis=0), sums[-1], counts[-1]) >= _AGREEMENT
            self.sums_all |= end & (together | (_agreement(numbers, sums[-1], counts[-1]) >= _AGREEMENT))
        rows = np.flatnonzero(labelled)
        self.sums_run = self.sums_all.copy()
        for first, stop in ((np.append(0, rows[:-1]), rows), (rows, np.append(rows[1:], size))):
            terms = (counts[stop] - counts[first])[:, None]
            self.sums_run[rows] |= _agreement(numbers[rows], sums[stop] - sums[first], terms) >= _AGREEMENT
        # A total of users, say, is less than their sum.
        great = (numbers > others.max(axis=0)) & (2 * numbers >= sums[-1]) & (sums[-1] > 0)
        self.outweighs = self.at_end & great.any(axis=1)


def _add_rollups(totals: Totals, table: _Cells, is_total: Mask) -> bool:
    """Add the subtotals that SQL's ROLLUP writes with empty labels, and tell whether the table has such."""
    unlabelled = table.empty.any(axis=1) & ~is_total
    if unlabelled.sum() < 2:
        return False
    summed = unlabelled & _Signs(table, unlabelled | is_total).sums_run
    if summed.sum() < 3 or 2 * summed.sum() <= unlabelled.sum():
        return False
    totals.reasons |= dict.fromkeys(np.flatnonzero(summed).tolist(), MAYBE_TOTAL)
    return True


def _add_unlabelled(totals: Totals, table: _Cells, rows: Ints) -> None:
    """Judge the first and the last of these rows, which hold no label of a total."""
    while len(rows) and not table.numbers[rows[0]].any():  # A row of units may stand under the header.
        rows = rows[1:]
    if len(rows) < 2:
        return
    for row, others in ((rows[0], rows[1:]), (rows[-1], rows[:-1])):
        values, terms = table.numbers[row], table.numbers[others]
        agreement = _agreement(values, terms.sum(axis=0), len(others))
        columns = (_agrees(values, terms.sum(axis=0), len(others)) & (values != 0)).sum()
        if table.is_emptier(others)[row] and agreement >= _AGREEMENT and (len(others) > 1 or columns > 1):
            totals.reasons[int(row)] = MAYBE_TOTAL
            return
        lacks_label = row == rows[-1] and table.is_emptier(others)[row]
        exceeds = lacks_label and (values > terms.sum(axis=0)).any() and (values >= terms.min(axis=0)).all()
        is_telling = agreement >= (_AGREEMENT if len(others) > 2 else _AGREEMENT**2)
        if len(others) > 1 and (exceeds or (is_telling and 2 * columns > len(values))):
            totals.doubtful.append(int(row))


def _agrees(values: Floats, sums: Floats, terms: Ints | int) -> Mask:
    """Tell which values equal their sums. Terms with fractions may each have been rounded to two decimals."""
    rounding = np.minimum(0.005 * (terms + 1), 1e-3 * np.abs(sums))
    is_whole = (values % 1 == 0) & (sums % 1 == 0)
    return np.asarray(np.abs(values - sums) <= np.where(is_whole, 0, rounding))


def _agreement(values: Floats, sums: Floats, terms: Ints | int) -> Floats:
    """Return the product of a row's values that equal their sums. The greater it is, the less likely is chance."""
    sizes = np.abs(values) * np.where(values % 1 == 0, 1, 10)  # A fraction has at least one more digit.
    with np.errstate(over="ignore"):
        return np.asarray(np.where(_agrees(values, sums, terms), np.maximum(sizes, 1), 1).prod(axis=-1))


def _as_numbers(column: pl.Series, decimal: str | None) -> pl.Series:
    """Read a column with the decimal mark that suits it best, since its source may not have settled that yet."""
    values = column.cast(pl.Float64, strict=False)
    marks = (POINT, COMMA) if decimal in (None, POINT) else (COMMA, POINT)
    if column.dtype != pl.String or (values.count() == column.count() and marks[0] == POINT):
        return values
    probes = column.gather_every(len(column) // FEW + 1)  # Text is slow to fail as a number, so a few values decide.
    counts = {mark: convert(probes, "number", Conventions(mark))[0].count() for mark in marks}
    mark = max(counts, key=counts.__getitem__)
    if not counts[mark]:
        return values
    has_digits = column.str.contains(r"\d").fill_null(False)  # Yes and no are not summed.
    return convert(column, "number", Conventions(mark))[0].set(~has_digits, None)


def _matches(column: pl.Series, pattern: str) -> Mask:
    return column.str.contains(rf"(?i)^\s*(?:{pattern})\s*$").fill_null(False).to_numpy()
