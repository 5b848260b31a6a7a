"""The routes, and their OpenAPI schema. Each is one call of the service.

The routes without a body here are only described: the middleware hands their requests to `ShortRoutes`.
"""

import asyncio
import json
import logging
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import fields
from functools import partial
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Annotated, Any, Literal

from fastapi import APIRouter, Depends, FastAPI, Header, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import StreamingResponse
from fastapi.security import HTTPBearer
from pydantic import BaseModel, Field, NonNegativeInt, ValidationError
from starlette.exceptions import HTTPException

from streamlearn.errors import QueryError, StoreError, StreamlearnError
from streamlearn.families.contract import Posterior, Prediction
from streamlearn.limits import settings
from streamlearn.model.overlap import EXPORT_ROWS
from streamlearn.plots.chart import Chart
from streamlearn.server import metrics, problems
from streamlearn.server.access import require_json, require_type
from streamlearn.server.dashboard import routes as dashboard
from streamlearn.server.problems import HttpError, Problem, invalid_request, problem
from streamlearn.server.short_routes import FORMATS, MAX_KEY_LENGTH, READING, ShortRoutes
from streamlearn.service import requests, results, wire
from streamlearn.service import status as stored
from streamlearn.service.asking import changes, charts, choices, decisions, query, report, sizes
from streamlearn.service.database import Database
from streamlearn.service.history.manifest import read_manifest
from streamlearn.service.serving.daemon import Daemon
from streamlearn.service.serving.idempotency import IdempotentWrites, request_hash
from streamlearn.service.state.context import Context
from streamlearn.service.wire import ENTRY_HEADER, RESULT_HEADER, SOURCE

_PROBLEM = {"content": {problems.MEDIA_TYPE: {"schema": Problem.model_json_schema()}}}
_PROBLEMS: dict[int | str, dict[str, Any]] = {
    "4XX": {"description": "The request is at fault, and nothing was stored.", **_PROBLEM},
    "5XX": {"description": "With 503, the server is overloaded or cannot use its database: retry.", **_PROBLEM},
}
_EVENT = {"type": "object", "examples": [{"version": "gate_30", "retained": True}]}
_EVENT_BODIES = {
    kind: {"schema": {"anyOf": [_EVENT, {"type": "array", "items": _EVENT}]} if name == "json" else {"type": "string"}}
    for kind, name in FORMATS.items()
}
_READING = [{"name": name, "in": "query", "schema": {"type": "string"}} for name in READING]
_WATCHING_THREADS = 2
_POSTERIOR_OPTIONS = [option.name for option in fields(requests.PosteriorRequest) if option.name != "inputs"]
_TOML, _PARQUET, _BYTES = "application/toml", "application/vnd.apache.parquet", "application/octet-stream"
_BINARY = {"schema": {"type": "string", "format": "binary"}}
_FILE: dict[str, Any] = {
    "response_class": Response,
    "responses": {200: {"description": f"The file. {RESULT_HEADER} holds the result.", "content": {_BYTES: _BINARY}}},
}
_CHUNK_BYTES = 2**20
_TOML_EXPANSION, _PARQUET_EXPANSION = 256, 4  # A byte may take so much memory, once it is decoded.

logger = logging.getLogger("streamlearn")


class Health(BaseModel):
    status: Literal["ok"]


class RejectsQuery(BaseModel, extra="forbid"):
    limit: int = Field(100, ge=0, le=10_000)
    characters: int | None = Field(None, ge=1, le=10**6, description="Cut each record to so many characters.")


class SkippedQuery(BaseModel, extra="forbid"):
    limit: int = Field(20, ge=0, le=10_000)


Key = Annotated[str | None, Header(alias="Idempotency-Key", min_length=1, max_length=MAX_KEY_LENGTH)]


async def _json_body(request: Request) -> None:
    require_json(dict(request.scope["headers"]))


JSON_BODY = [Depends(_json_body)]


def as_json(result: BaseModel | str | bytes, status: int = 200) -> Response:
    if isinstance(result, str | bytes):
        return Response(result, status, media_type="application/json")
    headers = {ENTRY_HEADER: kind} if (kind := wire.entry_kind(result)) else {}
    whole = isinstance(result, Chart)  # Its defaults say how to draw it.
    return Response(result.model_dump_json(exclude_unset=not whole), status, headers, "application/json")


class _IdempotentWrite:
    """A route does its write through this, so that a retry with the same Idempotency-Key does not do it again."""

    def __init__(self, writes: IdempotentWrites, key: str | None, route: str, body: bytes) -> None:
        self._writes, self._key, self._route, self.body = writes, key, route, body

    def __call__(self, work: Callable[[Database], BaseModel], atomic: bool = False) -> str:
        """Return the result's JSON, which is the first answer if the key is known."""
        asked = request_hash(self._route, self.body)
        return self._writes.do(lambda context: work(Database(context)), self._key, asked, atomic=atomic)


async def _write(request: Request, key: Key = None) -> _IdempotentWrite:
    return _IdempotentWrite(
        request.app.state.idempotent_writes, key, f"{request.method} {request.scope['path']}", await request.body()
    )


Write = Annotated[_IdempotentWrite, Depends(_write)]


async def _leave_to_middleware(request: Request, error: Exception) -> Response:
    """The middleware answers every error as a problem document, and logs those that are the daemon's."""
    raise error


async def _invalid(request: Request, error: RequestValidationError) -> Response:
    return problem(invalid_request(error.errors()))


async def _unrouted(request: Request, error: HTTPException) -> Response:
    detail = f"{error.detail}."
    if error.status_code in (404, 405):
        detail = f"There is no route {request.method} {request.scope['path']:.200}; /openapi.json lists them."
    return problem(HttpError(error.status_code, detail), error.headers)


def create_app(db: Database, daemon: Daemon, short_routes: ShortRoutes, meters: metrics.Metrics) -> FastAPI:
    app = FastAPI(
        title="streamlearn",
        version=version("streamlearn"),
        description="Streaming Bayesian models. A bearer token is needed only if the server was given one.",
        docs_url=None,  # Those pages load scripts from elsewhere.
        redoc_url=None,
        redirect_slashes=False,
        responses=_PROBLEMS,
        separate_input_output_schemas=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.idempotent_writes = daemon.idempotent_writes
    app.exception_handler(Exception)(_leave_to_middleware)
    app.exception_handler(RequestValidationError)(_invalid)
    app.exception_handler(HTTPException)(_unrouted)

    # Slow queries can hold all of FastAPI's threads, and that is when the daemon most needs watching.
    probes, scrapes = ThreadPoolExecutor(_WATCHING_THREADS), ThreadPoolExecutor(_WATCHING_THREADS)

    @app.head("/healthz", include_in_schema=False)
    @app.get("/healthz", response_model=Health)
    async def health() -> Response:
        """Answer 200 if the database answers and can store events. It needs no token."""
        try:
            await asyncio.wrap_future(probes.submit(daemon.check))
        except StoreError as error:  # Its words name the database, which is not for those without a token.
            logger.error("%s", error)
            raise HttpError(503, "Cannot reach the database, or write to it; the daemon's log says why.") from None
        return as_json(Health(status="ok"))

    api = APIRouter(
        dependencies=[Depends(HTTPBearer(auto_error=False))], generate_unique_id_function=lambda route: route.name
    )

    @api.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
    async def read_metrics() -> Response:
        """Get figures for Prometheus."""
        return Response(await asyncio.wrap_future(scrapes.submit(meters.text)), media_type=metrics.MEDIA_TYPE)

    _add_streams(api, db, daemon.context)
    _add_models(api, db)
    _add_questions(api, daemon.context)
    _add_transfers(api, db)
    _add_client_routes(api, daemon, short_routes)
    app.include_router(api)
    app.include_router(dashboard.router(daemon))
    return app


def _add_streams(api: APIRouter, db: Database, context: Context) -> None:
    @api.post(
        "/streams/{stream}/events",
        response_model=results.Received,
        openapi_extra={"requestBody": {"required": True, "content": _EVENT_BODIES}, "parameters": _READING},
    )
    def feed(stream: str, key: Key = None) -> None:
        """Append events, and answer once they are durable. A bad record is rejected alone.

        The same Idempotency-Key with the same body, type and options gets the first answer again, and appends nothing.
        """

    @api.post("/streams/{stream}/retractions", response_model=results.Retracted, dependencies=JSON_BODY)
    def retract(stream: str, request: requests.RetractRequest, write: Write) -> Response:
        """Void events or backfills from now on."""
        return as_json(write(lambda db: db.retract(stream, *request.positions, id=request.ids), atomic=True))

    @api.post("/streams/{stream}/erasures", response_model=results.Erased, dependencies=JSON_BODY)
    def erase(stream: str, request: requests.EraseRequest, write: Write) -> Response:
        """Remove the matching events for good, as if they had never come."""
        return as_json(write(lambda db: db.erase(stream, request.values, dry_run=request.dry_run)))

    @api.post("/streams/{stream}/expire", response_model=results.Expired, dependencies=JSON_BODY)
    def expire(stream: str, request: requests.ExpireRequest, write: Write) -> Response:
        """Replace the old part of the log with a checkpoint of its models."""
        return as_json(write(lambda db: db.expire(stream, **vars(request))))

    @api.post("/compact", response_model=results.Compacted, dependencies=JSON_BODY)
    def compact(request: requests.CompactRequest, write: Write) -> Response:
        """Compress the logs now, and give free space back to the disk."""
        return as_json(write(lambda db: db.compact(request.stream)))

    @api.post("/streams/{stream}/replay", response_model=results.Replayed, dependencies=JSON_BODY)
    def replay(stream: str, request: requests.ReplayRequest, write: Write) -> Response:
        """Refold the log from the start, and compare with the stored state."""
        return as_json(write(lambda db: db.replay(stream, rebuild=request.rebuild)))

    @api.get("/streams/{stream}/rejects", response_model=results.Rejects)
    def rejects(stream: str, options: Annotated[RejectsQuery, Query()]) -> Response:
        """List the last records that were refused, and why."""
        return as_json(stored.rejects(context, stream, options.limit, options.characters))

    @api.post("/streams/{stream}/rejects/retry", response_model=results.Fed, dependencies=JSON_BODY)
    def retry(stream: str, request: requests.RetryRequest, write: Write) -> Response:
        """Read the kept rejects again, under these options, and append those that now fit."""
        return as_json(write(lambda db: db.rejects(stream, retry=True, **vars(request))))

    @api.get("/streams", response_model=results.Status)
    def status() -> Response:
        """Describe every stream, with its models' counts and digests."""
        return as_json(db.status())

    @api.get("/streams/{stream}", response_model=results.Status)
    def stream_status(stream: str) -> Response:
        """Describe one stream, with its models' counts and digests."""
        return as_json(db.status(stream))

    @api.delete("/streams/{stream}", response_model=results.Dropped)
    def drop_stream(stream: str, write: Write) -> Response:
        """Remove a stream with its events and models, for good."""
        return as_json(write(lambda db: db.drop(stream, stream=True), atomic=True))


def _add_models(api: APIRouter, db: Database) -> None:
    @api.get("/models", response_model=results.Models)
    def models() -> Response:
        """List every model's definition."""
        return as_json(db.models())

    @api.post(
        "/models",
        status_code=201,
        response_model=results.Created,
        responses={200: {"model": results.Created, "description": "The same definition was already there."}},
        dependencies=JSON_BODY,
    )
    def create(request: requests.CreateRequest, write: Write) -> Response:
        """Define a model. It learns from all that its stream already holds."""
        given = {name: value for name, value in vars(request).items() if value is not None}
        reply = write(lambda db: db.create(**given))
        return as_json(reply, 201 if json.loads(reply)["created"] else 200)

    @api.post("/renames", response_model=results.Renamed, dependencies=JSON_BODY)
    def rename(request: requests.RenameRequest, write: Write) -> Response:
        """Rename a model or a stream."""
        return as_json(write(lambda db: db.rename(request.old, request.new, stream=request.stream), atomic=True))

    @api.get("/models/{name}/skipped", response_model=results.Skipped)
    def skipped(name: str, options: Annotated[SkippedQuery, Query()]) -> Response:
        """List the last events that a model could not use, and why."""
        return as_json(db.skipped(name, limit=options.limit))

    @api.delete("/models/{name}", response_model=results.Dropped)
    def drop(name: str, write: Write) -> Response:
        """Remove a model. Its stream's log stays."""
        return as_json(write(lambda db: db.drop(name), atomic=True))

    @api.post("/publications", response_model=results.Published, dependencies=JSON_BODY)
    def publish(request: requests.PublishRequest, write: Write) -> Response:
        """Write current posteriors to the SQL view `posteriors`."""
        return as_json(write(lambda db: db.publish(*request.names, level=request.level, again=request.again)))


def _add_questions(api: APIRouter, context: Context) -> None:
    """Add the queries. The read-only token may post under /models/{name}/, so a write there must check it again."""
    posteriors = wire.with_entries(results.Posteriors, *wire.subclasses(Posterior))
    predictions = wire.with_entries(results.Predictions, *wire.subclasses(Prediction))

    @api.get("/models/{name}/posterior", response_model=posteriors, openapi_extra={"parameters": _posterior_query()})
    def get_posterior(name: str, request: Request) -> Response:
        """Get the posterior of all keys, or of those that match. Any other parameter is a key's FIELD=VALUE."""
        return as_json(query.posterior(context, name, _posterior_request(request.query_params.multi_items())))

    @api.post("/models/{name}/predict", response_model=predictions)
    def predict(name: str, request: requests.PredictRequest) -> None:
        """Get the distribution of the next outcome at each input."""

    @api.post("/models/{name}/predict_each", response_model=predictions)
    def predict_each(name: str, request: requests.PredictRequest) -> None:
        """This is the Python client's name for `predict`."""

    @api.post("/models/{name}/predict_at", response_model=predictions)
    def predict_at(name: str, request: requests.PredictAtRequest) -> None:
        """Predict at one point, for each key that it matches."""

    @api.post("/models/{name}/posterior", response_model=posteriors, dependencies=JSON_BODY)
    def posterior(name: str, request: requests.PosteriorRequest) -> Response:
        """Get the posterior of all keys, or of those that match."""
        return as_json(query.posterior(context, name, request))

    @api.post("/models/{name}/compare", response_model=decisions.Compared, dependencies=JSON_BODY)
    def compare(name: str, request: requests.CompareRequest) -> Response:
        """Get a verdict, and each matching key's probability of being best, expected loss and lift over `against`."""
        return as_json(decisions.compare(context, name, request))

    @api.post("/streams/{stream}/report", response_model=report.Report, dependencies=JSON_BODY)
    def experiment_report(stream: str, request: requests.ReportRequest) -> Response:
        """Get the value, lift and verdict of every model that has the control's field, all at one position."""
        return as_json(report.report(context, stream, request))

    @api.post("/models/{name}/choose", response_model=choices.Chosen)
    def choose(name: str, request: requests.ChooseRequest, key: Key = None) -> None:
        """Make a Thompson draw among the matching keys, or those named by `among`, and get its propensity.

        With `log`, the answer comes once the decision is durable. That needs the token that may write, and the same
        Idempotency-Key with the same body gets the same decision again.
        """

    @api.post("/models/{name}/evaluate", response_model=decisions.Evaluated, dependencies=JSON_BODY)
    def evaluate(name: str, request: requests.EvaluateRequest) -> Response:
        """Score each event with a posterior that has not seen it; or the `next` events with the posterior `at`."""
        return as_json(decisions.evaluate(context, name, request))

    @api.post("/scores/{name}", dependencies=JSON_BODY, **_FILE)
    def scores(name: str, request: requests.ScoresRequest) -> Response:
        """Get each event's prediction and scores as a file. Like an export, it needs the token that may write."""
        evaluate = partial(decisions.evaluate, context, name, request)
        return _download(f"scores.{request.format}", evaluate, fields={"model", "position", "start", "n"})

    @api.post("/models/{name}/changes", response_model=changes.Changes, dependencies=JSON_BODY, name="changes")
    def find_changes(name: str, request: requests.ChangesRequest) -> Response:
        """Find where the rate or mean of each matching key has changed, or where its errors of prediction grew."""
        return as_json(changes.changes(context, name, request))

    @api.post("/models/{name}/select", response_model=decisions.Selected, dependencies=JSON_BODY)
    def select(name: str, request: requests.SelectRequest) -> Response:
        """Rank the polynomial orders up to the model's own by evidence."""
        return as_json(decisions.select(context, name, request))

    @api.post("/models/{name}/chart", response_model=Chart, dependencies=JSON_BODY)
    def chart(name: str, request: requests.ChartRequest) -> Response:
        """Get what `plot` draws, as data."""
        return as_json(charts.chart(context, name, request))


def _posterior_query() -> list[dict[str, Any]]:
    """Describe the fields of a `PosteriorRequest` as the parameters of a query string."""
    schemas = requests.adapter(requests.PosteriorRequest).json_schema()["properties"]
    key = {"type": "array", "items": {"type": "string"}, "description": "FIELD=VALUE picks the keys that match."}
    named = {"key": key} | {name: schemas[name] for name in _POSTERIOR_OPTIONS}
    return [{"name": name, "in": "query", "schema": schema} for name, schema in named.items()]


def _posterior_request(parameters: list[tuple[str, str]]) -> requests.PosteriorRequest:
    options, key = dict[str, Any](), dict[str, str]()
    for name, value in parameters:
        if name in _POSTERIOR_OPTIONS:
            options[name] = value
            continue
        if name == "key":
            name, _, value = value.partition("=")
        if key.setdefault(name, value) != value:
            raise QueryError(f"{name!r} is given twice.")
    try:
        checked = requests.adapter(requests.PosteriorRequest).validate_python(options, strict=False)
    except ValidationError as error:
        raise invalid_request(error.errors()) from None
    return requests.PosteriorRequest(**vars(checked) | {"inputs": [key]})


def _add_transfers(api: APIRouter, db: Database) -> None:
    """Add the routes whose body or answer is a file. It passes through a temporary folder: no request names a path."""

    @api.post("/definitions", response_model=results.Applied, openapi_extra=_takes(_TOML))
    def apply(request: Request, write: Write) -> Response:
        """Define all the models of a TOML file, or none."""
        sizes.reserve(_TOML_EXPANSION * len(write.body), "apply the definitions in parts")
        return _upload(request, _TOML, write, Database.apply)

    @api.post("/definitions/replace", response_model=results.Applied, openapi_extra=_takes(_TOML))
    def apply_replacing(request: Request, write: Write) -> Response:
        """Do as `apply` does, and swap in together the models that differ, once they have caught up."""
        sizes.reserve(_TOML_EXPANSION * len(write.body), "apply the definitions in parts")
        return _upload(request, _TOML, write, partial(Database.apply, replace=True))

    @api.post("/streams", response_model=results.Replayed, openapi_extra=_takes(_PARQUET))
    def restore(request: Request, write: Write) -> Response:
        """Rebuild a stream and its models from their Parquet export."""
        return _upload(request, _PARQUET, write, _restore)

    @api.post("/streams/{stream}/export", dependencies=JSON_BODY, **_FILE)
    def export(stream: str, body: requests.ExportRequest) -> Response:
        """Get a stream's events as a file."""
        return _download(f"events.{body.format}", partial(db.export, stream))

    @api.post("/backup", **_FILE)
    def backup() -> Response:
        """Get a consistent copy of the database, as an SQLite file."""
        return _download("backup.db", db.backup)


def _restore(db: Database, path: Path) -> BaseModel:
    """Replay an export, unless one of its row groups would unpack to too much."""
    import pyarrow.parquet as pq

    read_manifest(path)  # It refuses what is not an export.
    footer = pq.read_metadata(path)
    largest = max((footer.row_group(group).total_byte_size for group in range(footer.num_row_groups)), default=0)
    sizes.reserve(_PARQUET_EXPANSION * largest, "replay it into the database itself")
    return db.replay(from_file=path)


def _takes(media_type: str) -> dict[str, Any]:
    return {"requestBody": {"required": True, "content": {media_type: _BINARY}}}


@contextmanager
def _temporary_file(name: str, called: str) -> Iterator[Path]:
    """Lend a path that is gone afterwards, and that no message shows."""
    with TemporaryDirectory(prefix="streamlearn-") as folder:
        path = Path(folder, name)
        try:
            yield path
        except StreamlearnError as error:
            message = str(error).replace(str(path), called)
            error.args = (message[:1].upper() + message[1:] if message.startswith(called) else message,)
            raise


def _upload(request: Request, media_type: str, write: Write, use: Callable[[Database, Path], BaseModel]) -> Response:
    def work(db: Database) -> BaseModel:
        with _temporary_file("body", SOURCE) as path:
            path.write_bytes(write.body)
            return use(db, path)

    require_type(dict(request.scope["headers"]), media_type)
    return as_json(write(work))


def _download(name: str, make: Callable[[Path], BaseModel], fields: set[str] | None = None) -> Response:
    """Answer with a file, and in a header with the result of making it, or with some of its `fields`."""
    with _temporary_file(name, "the daemon's temporary file") as path:
        result = make(path).model_dump(mode="json", include=fields) | {"file": name}
        file = path.open("rb")  # It outlives its name, and so no way of ending can leave it behind.
    headers = {
        "Content-Length": str(os.fstat(file.fileno()).st_size),
        "Content-Disposition": f'attachment; filename="{name}"',
        RESULT_HEADER: json.dumps(result),
    }
    return StreamingResponse(_chunks(file), headers=headers, media_type=_BYTES)


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        yield from iter(partial(file.read, _CHUNK_BYTES), b"")


def _add_client_routes(api: APIRouter, daemon: Daemon, short_routes: ShortRoutes) -> None:
    """Add the routes for a client that reads its own sources, and sends what it has read."""
    for message in wire.Lookup, wire.SourceBatch, wire.Ending:  # FastAPI warns of a body whose building is deferred.
        message.model_config["defer_build"] = False
        message.model_rebuild()
    rows_answered = wire.with_entries(wire.RowsAnswered, *wire.subclasses(Prediction))

    @api.post("/streams/{stream}/records", response_model=results.Received)
    def feed_dicts(stream: str, records: list[dict[str, Any]], key: Key = None) -> None:
        """Append a few of a Python caller's dicts, which are read as a local `feed` reads them."""

    @api.get("/server", response_model=wire.Server)
    def server() -> Response:
        """Get the daemon's version, and the limits that a client must keep to."""
        limits = settings().model_dump(include=set(wire.Server.model_fields))
        return as_json(wire.Server(version=version("streamlearn"), **limits))

    @api.get("/streams/{stream}/readers", response_model=wire.Readers)
    def readers(stream: str) -> Response:
        """Get a stream and its models, which decide how a source is read."""
        definition = daemon.destination(stream).definition
        return as_json(
            wire.Readers(stream=definition.stream, models=definition.models, counts_seconds=definition.counts_seconds)
        )

    @api.post("/streams/{stream}/cursors", response_model=wire.Found, dependencies=JSON_BODY)
    def look_up(stream: str, body: wire.Lookup) -> Response:
        """Find how far the sources that could be this one have been read."""
        return as_json(daemon.destination(stream).look_up(body))

    @api.get("/streams/{stream}/samples", response_model=wire.StreamSamples)
    def samples(stream: str) -> Response:
        """Get samples of the hashes of a stream's rows, by which a file that repeats them is known."""
        return as_json(wire.StreamSamples(stretches=daemon.destination(stream).stretches()))

    @api.get("/streams/{stream}/hashes/{start}/{stop}", response_model=wire.RowHashes)
    def hashes(stream: str, start: NonNegativeInt, stop: NonNegativeInt) -> Response:
        """Get the hashes of up to 65,536 live events after `start` and up to `stop`, by which an export is known."""
        return as_json(wire.RowHashes.of(daemon.destination(stream).logged_rows(start, min(stop, start + EXPORT_ROWS))))

    @api.post("/streams/{stream}/parcels", response_model=wire.Appended, dependencies=JSON_BODY)
    async def append(stream: str, body: wire.SourceBatch, request: Request, key: Key = None) -> Response:
        """Commit typed events together with their rejects and their source's cursor."""
        posted = await asyncio.to_thread(daemon.writer.prepare_batch, body, await request.body(), key)
        return as_json(await short_routes.commit(stream, posted))

    @api.post("/streams/{stream}/endings", status_code=204, dependencies=JSON_BODY)
    def end(stream: str, body: wire.Ending) -> None:
        """End a feed: its models get a snapshot, and its files' `again` is over."""
        daemon.end_feed(stream, body)

    @api.post("/models/{name}/predict_rows", response_model=rows_answered, dependencies=JSON_BODY)
    def predict_rows(name: str, body: wire.RowsRequest) -> Response:
        """Do as `predict` does, at points that come in columns."""
        return as_json(daemon.predictor.predict_rows(name, body))
