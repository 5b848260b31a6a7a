"""What the dashboard polls: every stream, source and model. It reads no log, and folds nothing."""

from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel

from streamlearn.families.contract import FieldType
from streamlearn.model.spec import Spec
from streamlearn.plots.chart import Axis
from streamlearn.plots.words import quantity_axis
from streamlearn.service import status
from streamlearn.service.health import time_of
from streamlearn.service.results import SourceStatus
from streamlearn.service.state.context import Context
from streamlearn.store import catalog, segments
from streamlearn.store.catalog import StoredModel, Stream


class Input(BaseModel, frozen=True, defer_build=True):
    """This is a field that a prediction takes."""

    name: str
    type: FieldType
    role: Literal["key", "needed", "optional"]


class ModelOutline(BaseModel, frozen=True, defer_build=True):
    """This describes a model without its statistics. `id` tells a model from a dropped one of the same name."""

    model: str
    id: int
    spec: Spec
    quantity: Axis
    inputs: list[Input]


class StreamOutline(BaseModel, frozen=True, defer_build=True):
    """This describes a stream without reading its log.

    `version` changes with the stream's models or its past, and `chain` tells its log from another of that length.
    `arrived` counts the events that have entered the log, and so leaves out the entries of retractions and backfills.
    """

    stream: str
    id: int
    version: str
    chain: str
    position: int
    expired: int  # The log answers from this position on.
    arrived: int
    rejected: int
    retracted: int
    bytes: int
    last_event: datetime | None
    fields: dict[str, FieldType]
    sources: list[SourceStatus]
    models: list[ModelOutline]


class Overview(BaseModel, frozen=True, defer_build=True):
    """The page tells ages by `now`, which is the daemon's time, since the reader's clock may be wrong."""

    now: datetime
    streams: list[StreamOutline]


def overview(context: Context) -> Overview:
    """Describe every stream. If the database does not answer, this fails at once, so that the page can say so."""
    with context.store.read(patient=False) as connection:
        streams, models = catalog.find_streams(connection), catalog.find_models(connection)
        expired = {stream.id: segments.expired(connection, stream.id) for stream in streams}
    sources = status.sources(context, patient=False)
    outlines = [_stream(stream, models, sources.get(stream.name, []), expired[stream.id]) for stream in streams]
    return Overview(now=datetime.now(UTC), streams=outlines)


def _stream(stream: Stream, models: list[StoredModel], sources: list[SourceStatus], expired: int) -> StreamOutline:
    models = [model for model in models if model.stream_id == stream.id]
    return StreamOutline(
        stream=stream.name,
        id=stream.id,
        version=str(stream.version),
        chain=str(stream.chain),
        position=stream.position,
        expired=expired,
        arrived=stream.live_events + stream.retracted,
        rejected=stream.rejected,
        retracted=stream.retracted,
        bytes=stream.size,
        last_event=time_of(stream.arrival) if stream.arrival else None,
        fields=catalog.types_of(stream, models),
        sources=sources,
        models=[_model(model) for model in models],
    )


def _model(model: StoredModel) -> ModelOutline:
    spec = model.spec
    return ModelOutline(model=model.name, id=model.id, spec=spec, quantity=quantity_axis(spec), inputs=inputs(spec))


def inputs(spec: Spec) -> list[Input]:
    """List the fields of the prediction form.

    >>> [(field.name, field.role) for field in inputs(Spec.of("regression", "y ~ x", by="shop", weight="w"))]
    [('shop', 'key'), ('x', 'needed'), ('y', 'optional')]
    """
    types = spec.point_types
    outcomes = {raw for name in spec.outcomes for raw, _ in spec.point_reads(name)}
    others = [name for name in types if name not in spec.by]
    return [
        *(Input(name=name, type="text", role="key") for name in spec.by),
        *(Input(name=name, type=types[name], role="needed") for name in others if name not in spec.optional),
        *(Input(name=name, type=types[name], role="optional") for name in others if name in spec.optional & outcomes),
    ]
