"""Posteriors and predictions at any position."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np
import polars as pl

from streamlearn.errors import InputError, PositionError, suggestion
from streamlearn.model import answers
from streamlearn.model.answers import Predicted, Query
from streamlearn.model.frames import side_by_side
from streamlearn.model.spec import Spec, field_types
from streamlearn.model.statistics import Statistics
from streamlearn.service.context import Context
from streamlearn.service.learner import Learner
from streamlearn.service.results import (
    Posteriors,
    Predictions,
    PredictionsWritten,
    counted,
    entry_notes,
    shared_notes,
    unusable,
)
from streamlearn.sources.door import Door
from streamlearn.sources.formats import Options
from streamlearn.sources.inputs import Request, Source
from streamlearn.sources.output import write_frames
from streamlearn.store import catalog


@contextmanager
def _at(context: Context, name: str, at: int | None, values: Mapping[str, Any]) -> Iterator[Learner]:
    with context.store.read() as connection:
        model = catalog.model_named(connection, name)
        stream = catalog.stream(connection, model.stream_id)
    if at is not None and at < 0:
        raise PositionError(f"A position counts events, so it cannot be {at}.")
    if at is not None and at > stream.position:
        raise PositionError(
            f"Position {at:,} is past the end of {stream.name!r}, which holds {counted(stream.position, 'event')}."
        )
    only = answers.whole_key(model.spec, answers.key_parts(model.spec, values))
    with context.learner(model, stream.position if at is None else at, only) as learner:
        yield learner


def _heading(learner: Learner, notes: list[str]) -> dict[str, Any]:
    repairs = [
        f"The snapshot at position {at:,} was damaged; this answer comes from the log." for at in learner.repaired
    ]
    return {"model": learner.model.name, "position": learner.position, "notes": repairs + notes}


def posterior(
    context: Context, name: str, key: Mapping[str, Any], at: int | None, query: Query, matrix: bool, top: int | None
) -> Posteriors:
    with _at(context, name, at, key) as learner:
        found = answers.posteriors(learner.statistics, key, query, matrix, top)
        notes = entry_notes(found, "key") if found else ["No key that matches has events."]
        return Posteriors(**_heading(learner, notes), posteriors=found)


def predict_at(context: Context, name: str, point: Mapping[str, Any], at: int | None, query: Query) -> Predictions:
    with _at(context, name, at, point) as learner:
        answers.check_names(point, list(field_types([learner.model.spec])), "field")
        found = answers.predict_at(learner.statistics, point, query).entries()
        notes = entry_notes(found, "key") if found else ["No key that matches has events."]
        return Predictions(**_heading(learner, notes), predictions=found, unusable=0)


def predict_many(
    context: Context, name: str, source: Source, options: Options, output: Path | None, at: int | None, query: Query
) -> Predictions:
    """One prediction for each record, in order, in the result or else in `output`."""
    notes, rows, faulty = Counter[str](), 0, 0

    def parts(statistics: Statistics) -> Iterator[tuple[pl.DataFrame, Predicted]]:
        nonlocal rows, faulty
        spec, door = statistics.spec, Door(source.name, options.missing)
        types = field_types([spec])
        for parse, _, share in source.parts(Request(options, lambda: types, Event())):
            if not len((records := parse(types)).frame):
                continue
            points = door.fields(records)
            if not rows and len(records.malformed) < points.count:
                _check_columns(spec, points.unread.columns, source.name)
            predicted = answers.predict(statistics, points, query, records.malformed)
            notes.update({note: int(mask.sum()) for note, mask in predicted.answer.notes.items()})
            rows, faulty = rows + points.count, faulty + unusable(predicted.faults)
            context.report(f"{source.name}: {counted(rows, 'prediction')}", share)
            yield side_by_side([points.read(*read)[0] for read in types.items()], points.count), predicted

    with _at(context, name, at, {}) as learner:
        if output is None:
            found = [entry for _, predicted in parts(learner.statistics) for entry in predicted.entries()]
            return Predictions(
                **_heading(learner, shared_notes(notes, rows, "row")), predictions=found, unusable=faulty
            )
        frames = (_table(inputs, predicted) for inputs, predicted in parts(learner.statistics))
        first = next(frames, pl.DataFrame(schema={"n": pl.Int64}))
        write_frames(output, chain([first], frames), first.schema)
        heading = _heading(learner, shared_notes(notes, rows, "row"))
        return PredictionsWritten(**heading, predictions=[], unusable=faulty, file=str(output), rows=rows)


def _check_columns(spec: Spec, present: list[str], source: str) -> None:
    for name in [*spec.likelihood.predictors, *spec.texts]:
        if name not in present:
            raise InputError(f"{source} has no field {name!r}{suggestion(name, present)}, which a prediction needs.")


def _table(inputs: pl.DataFrame, predicted: Predicted) -> pl.DataFrame:
    """The model's own fields, then the prediction's. Every part of one input has the same columns."""
    columns: dict[str, Any] = {"n": predicted.counts}
    for name, values in predicted.answer.columns.items():
        columns |= {name: values} if values.ndim == 1 else {f"{name}_low": values[:, 0], f"{name}_high": values[:, 1]}
    answer = [
        pl.Series(name, values if name == "n" else np.where(np.isfinite(values), values, np.nan), nan_to_null=True)
        for name, values in columns.items()
    ]
    return inputs.rename({name: f"input_{name}" for name in inputs.columns if name in columns}).hstack(answer)
