"""Finding an erased person in what a stream keeps as plain text: its rejects and its stored replies."""

import csv
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import compress
from typing import Any

import polars as pl

from streamlearn.model.events import Events
from streamlearn.model.frames import from_records
from streamlearn.model.names import as_object, folded
from streamlearn.model.selector import Selector
from streamlearn.store import rejects, replies
from streamlearn.store.catalog import Stream
from streamlearn.store.connection import Connection, Store
from streamlearn.store.rejects import KeptReject

_ERASED = "[erased]"
_QUOTING = ("record", "reason", "example", "notes")  # These parts of a reply may quote any of an event's values.


def rejects_that_mention(store: Store, stream: Stream, selector: Selector, unit_ids: Sequence[str]) -> list[int]:
    """Return the numbers of the rejects that hold the selected values, or the id of a unit that is erased."""
    numbers: list[int] = []
    after, last = 0, store.reading(partial(rejects.last_number, stream=stream))
    while rows := store.reading(partial(rejects.page, stream=stream, after=after, last=last)):
        texts = pl.Series([f"{row.record.decode(errors='replace')} {row.reason}" for row in rows])
        chosen = selector.mentioned_in(texts)
        if chosen.any():
            fields = store.reading(partial(_fields_of, stream, list(compress(rows, chosen))))
            chosen[chosen] = ~selector.has_other_number(Events.untyped(from_records(fields, selector.values)))
        if unit_ids:
            chosen |= Selector({"": list(unit_ids)}).mentioned_in(texts)
        numbers += [row.number for row in compress(rows, chosen)]
        after = rows[-1].number
    return numbers


def _fields_of(stream: Stream, rows: Sequence[KeptReject], connection: Connection) -> list[Mapping[str, Any]]:
    """Return each reject's fields, or none unless it is a JSON object or a row that fits its file's only header."""
    names = {row.reading for row in rows if row.reading}
    layouts = {name: (rejects.reading_named(connection, stream, name) or {}).get("layout") for name in names}
    found = []
    for row in rows:
        text, layout = row.record.decode(errors="replace"), layouts.get(row.reading)
        fields = as_object(text) or {}
        if layout and not layout.get("below"):
            with suppress(csv.Error, ValueError):
                [cells] = csv.reader([text], delimiter=layout["separator"])
                fields = dict(zip(layout["names"], cells, strict=True))
        found.append(fields)
    return found


def redacted_replies(store: Store, stream_id: int, selector: Selector, unit_ids: Sequence[str]) -> dict[str, str]:
    """Return new texts for the replies that hold such values. A reply must stay, or a retry would count again."""
    names, ids = {folded(name): set(values) for name, values in selector.values.items()}, set(unit_ids)
    any_value = Selector({"": [*ids, *(value for values in selector.values.values() for value in values)]})

    def is_personal(name: str, text: str) -> bool:
        if name in _QUOTING:
            return bool(any_value.mentioned_in(pl.Series([text]))[0])
        if name == "decision":
            return text in any_value.values[""]
        return text in names.get(folded(name), ())

    changed, after = {}, ""
    while page := store.reading(partial(replies.page, stream_id=stream_id, after=after)):
        for key, is_mentioned in zip(page, any_value.mentioned_in(pl.Series(page.values())), strict=True):
            if is_mentioned and (redacted := _redacted(reply := json.loads(page[key]), "", is_personal)) != reply:
                changed[key] = json.dumps(redacted)
        after = max(page)
    return changed


def _redacted(value: Any, name: str, is_personal: Callable[[str, str], bool]) -> Any:
    """Replace the personal texts in some JSON, each of which is judged with the name that it stands under."""
    if isinstance(value, dict):
        return {key: _redacted(item, key, is_personal) for key, item in value.items()}
    if isinstance(value, list):
        return [_redacted(item, name, is_personal) for item in value]
    return _ERASED if isinstance(value, str) and is_personal(name, value) else value
