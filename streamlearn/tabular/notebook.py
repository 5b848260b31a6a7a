"""A table as a notebook shows it: of a bounded size, and with users' text as text."""

from collections.abc import Sequence
from html import escape
from typing import Any

import polars as pl
from pydantic import BaseModel

from streamlearn.readable import cell, printable, truncate

_ROWS, _COLUMNS, _NOTES = 40, 30, 10
_CELL_CHARACTERS, _NOTE_CHARACTERS = 80, 400
_TEXT_CHARACTERS = 10_000
_NO_MATHS = "tex2jax_ignore mathjax_ignore"  # Or a notebook would typeset a key such as $x^$.


def html(frame: pl.DataFrame, notes: Sequence[str]) -> str:
    """The notes stand below the table, and not in it."""
    frame = frame.drop("notes", strict=False)
    names = frame.columns[:_COLUMNS]
    lines = ["".join(f"<th>{_text(name, _CELL_CHARACTERS)}</th>" for name in names)]
    for row in frame.head(_ROWS).iter_rows(named=True):
        lines.append("".join(f"<td>{_cell(name, row, frame.schema[name].is_numeric())}</td>" for name in names))
    below = [_text(note, _NOTE_CHARACTERS) for note in notes[:_NOTES]]
    if frame.height > _ROWS or frame.width > _COLUMNS:
        below.insert(0, f"The start of {frame.height:,} rows and {frame.width:,} columns; to_pandas() has them all.")
    head, *body = (f"<tr>{line}</tr>" for line in lines)
    return (
        f'<div class="{_NO_MATHS}"><table class="dataframe"><thead>{head}</thead><tbody>{"".join(body)}</tbody></table>'
        f"{''.join(f'<p><small>{line}</small></p>' for line in below)}</div>"
    )


def text(record: BaseModel) -> str:
    """The record's repr, with the start of each long list."""
    cut = {name: [*value[:_ROWS], ...] for name, value in record if isinstance(value, list) and len(value) > _ROWS}
    return truncate(repr(record.model_copy(update=cut)), _TEXT_CHARACTERS)


def _cell(name: str, row: dict[str, Any], numeric: bool) -> str:
    if not numeric:
        return "" if row[name] is None else _text(str(row[name]), _CELL_CHARACTERS)
    spread = row.get("scale") or row.get("sd")
    placed = isinstance(spread, float) and name.endswith(("mean", "_low", "_high"))
    return cell(row[name], spread if placed else None)


def _text(text: str, limit: int) -> str:
    """Isolated, so that right-to-left text does not carry its neighbours along."""
    return f"<bdi>{escape(printable(truncate(text, limit)))}</bdi>"
