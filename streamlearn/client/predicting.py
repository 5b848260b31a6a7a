"""Predictions at each record of a source that is read here, some at a time, and all at one position."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from streamlearn.client.link import Link, TooLarge
from streamlearn.errors import ConflictError
from streamlearn.model.arrow import from_arrow
from streamlearn.model.events import Events
from streamlearn.service.asking.rows import Rows, predict_rows
from streamlearn.service.results import Predictions
from streamlearn.service.state.learner import Reporter
from streamlearn.service.state.view import Ask
from streamlearn.service.wire import Columns, RowsAnswered
from streamlearn.sources.inputs import Source
from streamlearn.sources.options import Options


def predict_many(
    link: Link, path: str, source: Source, options: Options, output: Path | None, ask: Ask, report: Reporter
) -> Predictions:
    first = link.call(RowsAnswered, "POST", path, dict(ask))
    fields = {name for name, _ in first.spec.reads}

    def heading(notes: list[str]) -> dict[str, Any]:
        return {"model": first.model, "position": first.position, "notes": first.notes + notes}

    def answer(points: Events, malformed: Collection[int], as_table: bool) -> Iterator[Rows]:
        needed = replace(points, unread=points.unread[[name for name in points.unread.columns if name in fields]])
        body = {"points": Columns.of(needed).model_dump(mode="json"), "malformed": [*malformed], "as_table": as_table}
        try:
            found = link.call(RowsAnswered, "POST", path, dict(ask) | body | {"at": first.position})
        except TooLarge:
            if not (half := points.count // 2):
                raise
            for start, stop in (0, half), (half, points.count):
                yield from answer(
                    needed.slice(start, stop), [r - start for r in malformed if start <= r < stop], as_table
                )
        else:
            if found.spec != first.spec:
                raise ConflictError(f"The model {first.model!r} was defined anew during these predictions; ask again.")
            yield Rows(found.predictions, from_arrow(found.table), found.counts, found.unusable)

    return predict_rows(first.spec, heading, answer, source, options, output, report)
