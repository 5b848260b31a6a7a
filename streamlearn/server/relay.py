"""Routes for a client that reads its own sources, and sends what it has read."""

import asyncio
from importlib.metadata import version

from fastapi import APIRouter, Request, Response
from pydantic import NonNegativeInt

from streamlearn.limits import settings
from streamlearn.model.overlap import EXPORT_ROWS
from streamlearn.server import schemas
from streamlearn.server.events import EventsRoute
from streamlearn.server.replies import JSON_BODY, Key, as_json
from streamlearn.service import wire
from streamlearn.service.serving.relay import Relay
from streamlearn.service.state.view import Ask


def add_relay(api: APIRouter, relay: Relay, events: EventsRoute) -> None:
    @api.get("/server", response_model=wire.Server)
    def server() -> Response:
        """The daemon's version, and the limits that a client must keep to."""
        limits = settings().model_dump(include=set(wire.Server.model_fields))
        return as_json(wire.Server(version=version("streamlearn"), **limits))

    @api.get("/streams/{stream}/readers", response_model=wire.Readers)
    def readers(stream: str) -> Response:
        """A stream and its models, which decide how a source is read."""
        definition = relay.destination(stream).definition
        return as_json(wire.Readers(stream=definition.stream, models=definition.models))

    @api.post("/streams/{stream}/cursors", response_model=wire.Found, dependencies=JSON_BODY)
    def look_up(stream: str, body: schemas.Lookup) -> Response:
        """How far the sources that could be this one have been read."""
        return as_json(relay.destination(stream).look_up(body))

    @api.get("/streams/{stream}/samples", response_model=wire.Sampled)
    def samples(stream: str) -> Response:
        """Samples of the hashes of a stream's rows, by which a file that repeats them is known."""
        return as_json(wire.Sampled(stretches=relay.destination(stream).stretches()))

    @api.get("/streams/{stream}/hashes/{start}/{stop}", response_model=wire.RowHashes)
    def hashes(stream: str, start: NonNegativeInt, stop: NonNegativeInt) -> Response:
        """The hashes of the live events after `start` and up to `stop`, at most 65,536, by which an export is known."""
        return as_json(wire.RowHashes.of(relay.destination(stream).logged_rows(start, min(stop, start + EXPORT_ROWS))))

    @api.post("/streams/{stream}/parcels", response_model=wire.Appended, dependencies=JSON_BODY)
    async def append(stream: str, body: schemas.Parcel, request: Request, key: Key = None) -> Response:
        """Commit typed events together with their rejects and their source's cursor."""
        submission = await asyncio.to_thread(relay.submission, body, await request.body(), key)
        return as_json(await events.commit(stream, submission))

    @api.post("/streams/{stream}/endings", status_code=204, dependencies=JSON_BODY)
    def end(stream: str, body: schemas.Ending) -> None:
        """End a feed: its models get a snapshot, and its files' `again` is over."""
        relay.end(stream, body)

    @api.post("/models/{name}/predict_rows", response_model=schemas.RowsAnswered, dependencies=JSON_BODY)
    def predict_rows(name: str, body: schemas.RowsRequest) -> Response:
        """As `predict`, at points that come in columns."""
        ask = Ask.of({option: getattr(body, option) for option in Ask.model_fields})
        return as_json(relay.predict(name, ask, body.points, body.malformed, body.as_table))
