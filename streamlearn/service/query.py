"""Posteriors and predictions at any position."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np
import polars as pl

from streamlearn.errors import InputError, suggestion
from streamlearn.families.contract import Entry
from streamlearn.model import answers
from streamlearn.model.answers import Predicted
from streamlearn.model.events import Events
from streamlearn.model.frames import side_by_side
from streamlearn.model.spec import Spec, field_types
from streamlearn.service.context import Context
from streamlearn.service.results import (
    Posteriors,
    Predictions,
    PredictionsWritten,
    counted,
    entry_notes,
    shared_notes,
    unusable,
)
from streamlearn.service.view import Ask, View, statistics_at
from streamlearn.sources.door import Door
from streamlearn.sources.inputs import Request, Source
from streamlearn.sources.options import Options
from streamlearn.sources.output import write_frames


def posterior(
    context: Context, name: str, key: Mapping[str, Any], ask: Ask, matrix: bool, top: int | None
) -> Posteriors:
    with statistics_at(context, name, ask, key) as view:
        found = answers.posteriors(view.statistics, key, view.query, matrix, top)
    return Posteriors(**view.heading(_key_notes(found)), posteriors=found)


def predict_at(context: Context, name: str, point: Mapping[str, Any], ask: Ask) -> Predictions:
    with statistics_at(context, name, ask, point) as view:
        answers.check_names(point, list(field_types([view.model.spec])), "field")
        found = answers.predict_at(view.statistics, point, view.query).entries()
    return Predictions(**view.heading(_key_notes(found)), predictions=found, unusable=0)


def _key_notes(found: Sequence[Entry]) -> list[str]:
    return entry_notes(found, "key") if found else ["No key that matches has events."]


def predict_many(
    context: Context, name: str, source: Source, options: Options, output: Path | None, ask: Ask
) -> Predictions:
    """One prediction for each record, in order, in the result or else in `output`."""
    notes, rows, faulty = Counter[str](), 0, 0

    def parts(view: View) -> Iterator[tuple[pl.DataFrame, Predicted]]:
        nonlocal rows, faulty
        spec, door = view.model.spec, Door(source.name, options.missing)
        types = field_types([spec])
        for parse, _, share in source.parts(Request(options, lambda: types, Event())):
            if not len((records := parse(types)).frame):
                continue
            points = door.fields(records, types)
            if not rows and len(records.malformed) < points.count:
                _check_columns(spec, points, source.name)
            predicted = answers.predict(view.statistics, points, view.query, records.malformed)
            notes.update({note: int(mask.sum()) for note, mask in predicted.answer.notes.items()})
            rows, faulty = rows + points.count, faulty + unusable(predicted.faults)
            context.report(f"{source.name}: {counted(rows, 'prediction')}", share)
            yield side_by_side([points.read(*read)[0] for read in types.items()], points.count), predicted

    with statistics_at(context, name, ask, {}) as view:
        if output is None:
            found = [entry for _, predicted in parts(view) for entry in predicted.entries()]
            return Predictions(**view.heading(shared_notes(notes, rows, "row")), predictions=found, unusable=faulty)
        frames = (_table(inputs, predicted) for inputs, predicted in parts(view))
        first = next(frames, pl.DataFrame(schema={"n": pl.Int64}))
        write_frames(output, chain([first], frames), first.schema)
        heading = view.heading(shared_notes(notes, rows, "row"))
        return PredictionsWritten(**heading, predictions=[], unusable=faulty, file=str(output), rows=rows)


def _check_columns(spec: Spec, points: Events, source: str) -> None:
    for name, _ in spec.reads:
        if (name in spec.by or name not in spec.optional) and not points.has(name):
            raise InputError(
                f"{source} has no field {name!r}{suggestion(name, points.names)}, which a prediction needs."
            )


def _table(inputs: pl.DataFrame, predicted: Predicted) -> pl.DataFrame:
    """The model's own fields, then the prediction's. Every part of one input has the same columns."""
    known = {name: np.where(np.isfinite(values), values, np.nan) for name, values in predicted.flat().items()}
    answer = pl.DataFrame({"n": predicted.counts, **known}, nan_to_null=True)
    return inputs.rename({name: f"input_{name}" for name in inputs.columns if name in answer}).hstack(answer)
