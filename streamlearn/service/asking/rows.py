"""Predictions at each record of a source. The reading and the answering are apart, as they may be on two machines."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from streamlearn.errors import InputError, suggestion
from streamlearn.families.contract import Prediction
from streamlearn.model import answers
from streamlearn.model.answers import Predicted
from streamlearn.model.entries import shared_notes
from streamlearn.model.events import Events
from streamlearn.model.frames import side_by_side
from streamlearn.model.spec import Spec
from streamlearn.readable import counted
from streamlearn.service.asking import sizes
from streamlearn.service.requests import QueryRequest
from streamlearn.service.results import Predictions, PredictionsWritten, unusable
from streamlearn.service.state.context import Context
from streamlearn.service.state.learner import Reporter
from streamlearn.service.state.view import View, statistics_at
from streamlearn.sources.inputs import ReadRequest, Source
from streamlearn.sources.options import Options
from streamlearn.sources.output import write_frames
from streamlearn.sources.validation import RecordValidator


class PredictedRows(NamedTuple):
    """These are the predictions at some points, either as entries or as a table."""

    entries: list[Prediction]
    table: pl.DataFrame
    notes: dict[str, int]  # This tells how many points each note is about.
    unusable: int


Answerer = Callable[[Events, Collection[int], bool], Iterable[PredictedRows]]  # It may answer in parts.


def predict_points(view: View, points: Events, malformed: Collection[int], as_table: bool) -> list[PredictedRows]:
    sizes.reserve_for_points(view.statistics, points, as_table)
    predicted = answers.predict(view.statistics, points, view.query, malformed)
    notes = {note: int(mask.sum()) for note, mask in predicted.answer.notes.items()}
    entries, table = ([], _table(points, predicted)) if as_table else (predicted.entries(), pl.DataFrame())
    return [PredictedRows(entries, table, notes, unusable(predicted.faults))]


def predict_many(
    context: Context, name: str, source: Source, options: Options, output: Path | None, request: QueryRequest
) -> Predictions:
    """Predict at each record, in order, into the result or else into `output`."""
    with statistics_at(context, name, request, {}) as view:
        return predict_in_view(view, source, options, output, context.report)


def predict_in_view(view: View, source: Source, options: Options, output: Path | None, report: Reporter) -> Predictions:
    return predict_rows(view.model.spec, view.heading, partial(predict_points, view), source, options, output, report)


def predict_rows(
    spec: Spec,
    heading: Callable[[list[str]], dict[str, Any]],
    answerer: Answerer,
    source: Source,
    options: Options,
    output: Path | None,
    report: Reporter,
) -> Predictions:
    """Read a source, have `answerer` predict at each of its parts, and gather or write the predictions."""
    notes, rows, faulty = Counter[str](), 0, 0

    def parts() -> Iterator[PredictedRows]:
        nonlocal rows, faulty
        types, validator = spec.point_types, RecordValidator(source.name, options.missing)
        for part in source.parts(ReadRequest(options, lambda: types, Event())):
            records = part.parse(types)
            if not len(records.frame):
                continue
            points = validator.fields(records, types)
            if not rows and len(records.malformed) < points.count:
                _check_columns(spec, points, source.name)
            for found in answerer(points, records.malformed, output is not None):
                notes.update(found.notes)
                faulty += found.unusable
                yield found
            rows += points.count
            report(f"{source.name}: {counted(rows, 'prediction')}", part.share)

    if output is None:
        entries = [entry for found in parts() for entry in found.entries]
        return Predictions(**heading(shared_notes(notes, rows, "row")), predictions=entries, unusable=faulty)
    frames = (found.table for found in parts())
    first = next(frames, pl.DataFrame(schema={"n": pl.Int64}))
    write_frames(output, chain([first], frames), first.schema)
    fields = heading(shared_notes(notes, rows, "row"))
    return PredictionsWritten(**fields, predictions=[], unusable=faulty, file=str(output), rows=rows)


def _check_columns(spec: Spec, points: Events, source: str) -> None:
    keys = [raw for name in spec.by if not points.has(name) for raw, _ in spec.point_reads(name)]
    for name in [*spec.predictors, *keys]:
        if not points.has(name):
            raise InputError(
                f"{source} has no field {name!r}{suggestion(name, points.names)}, which a prediction needs."
            )


def _table(points: Events, predicted: Predicted) -> pl.DataFrame:
    """Return the model's own fields, then the prediction's. Every part of one input has the same columns."""
    inputs = side_by_side([points.read(*read)[0] for read in predicted.spec.point_types.items()], points.count)
    known = {name: np.where(np.isfinite(values), values, np.nan) for name, values in predicted.flat().items()}
    answer = pl.DataFrame({"n": predicted.counts, **known}, nan_to_null=True)
    return inputs.rename({name: f"input_{name}" for name in inputs.columns if name in answer}).hstack(answer)
