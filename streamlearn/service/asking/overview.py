"""What the dashboard polls: every stream and model. It reads the catalog alone, and folds nothing."""

from typing import Literal

from pydantic import BaseModel

from streamlearn.families.contract import FieldType
from streamlearn.model.spec import Spec
from streamlearn.service.state.context import Context
from streamlearn.store import catalog
from streamlearn.store.catalog import StoredModel, Stream


class Input(BaseModel, frozen=True, defer_build=True):
    """A field that a prediction takes."""

    name: str
    type: FieldType
    role: Literal["key", "needed", "optional"]


class ModelOutline(BaseModel, frozen=True, defer_build=True):
    """This describes a model without its statistics. `id` tells a model from a dropped one of the same name."""

    model: str
    id: int
    spec: Spec
    inputs: list[Input]


class StreamOutline(BaseModel, frozen=True, defer_build=True):
    stream: str
    id: int
    position: int
    rejected: int
    retracted: int
    bytes: int
    fields: dict[str, FieldType]
    models: list[ModelOutline]


class Overview(BaseModel, frozen=True, defer_build=True):
    streams: list[StreamOutline]


def overview(context: Context) -> Overview:
    streams, models = context.store.reading(lambda c: (catalog.find_streams(c), catalog.find_models(c)))
    return Overview(streams=[_stream(s, [model for model in models if model.stream_id == s.id]) for s in streams])


def _stream(stream: Stream, models: list[StoredModel]) -> StreamOutline:
    return StreamOutline(
        stream=stream.name,
        id=stream.id,
        position=stream.position,
        rejected=stream.rejected,
        retracted=stream.retracted,
        bytes=stream.size,
        fields=catalog.types_of(stream, models),
        models=[ModelOutline(model=m.name, id=m.id, spec=m.spec, inputs=inputs(m.spec)) for m in models],
    )


def inputs(spec: Spec) -> list[Input]:
    """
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
