"""The routes, and their OpenAPI schema. Each is one call of the service."""

import asyncio
import json
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import version
from typing import Annotated, Any, get_type_hints

from fastapi import APIRouter, Depends, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from streamlearn.errors import QueryError, StoreError
from streamlearn.server import metrics, problems, schemas
from streamlearn.server.dashboard import routes as dashboard
from streamlearn.server.events import FORMATS, READING, EventsRoute
from streamlearn.server.gate import Shortcut
from streamlearn.server.problems import Problem, Refusal, problem
from streamlearn.server.relay import add_relay
from streamlearn.server.replies import JSON_BODY, Key, Write, as_json
from streamlearn.server.transfers import add_transfers
from streamlearn.service import results
from streamlearn.service.database import Database
from streamlearn.service.serving.daemon import Daemon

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
_PREDICT_AT = "Predict at one point, for each key that it matches."
_PREDICT_EACH = "As `predict`, with a header that names the class of the entries."
_READING = [{"name": name, "in": "query", "schema": {"type": "string"}} for name in READING]
_WATCHING_THREADS = 2

logger = logging.getLogger("streamlearn")


async def _leave_to_gate(request: Request, error: Exception) -> Response:
    """Which answers every error as a problem document, and logs those that are the daemon's."""
    raise error


async def _invalid(request: Request, error: RequestValidationError) -> Response:
    return problem(schemas.invalid(error.errors()))


async def _unrouted(request: Request, error: HTTPException) -> Response:
    detail = f"{error.detail}."
    if error.status_code in (404, 405):
        detail = f"There is no route {request.method} {request.scope['path']:.200}; /openapi.json lists them."
    return problem(Refusal(error.status_code, detail), error.headers)


class RetryRequest(BaseModel, extra="forbid", strict=True):
    encoding: str | None = None
    missing: list[str] = []
    separator: str | None = None
    decimal: str | None = None
    time_format: str | None = None
    timezone: str | None = None


def create_app(
    db: Database, daemon: Daemon, events: EventsRoute, predict: Shortcut, meters: metrics.Metrics
) -> FastAPI:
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
    app.state.once = daemon.relay.once
    app.exception_handler(Exception)(_leave_to_gate)
    app.exception_handler(RequestValidationError)(_invalid)
    app.exception_handler(HTTPException)(_unrouted)

    # Slow queries can hold all of FastAPI's threads, and that is when the daemon most needs watching.
    probes, scrapes = ThreadPoolExecutor(_WATCHING_THREADS), ThreadPoolExecutor(_WATCHING_THREADS)

    @app.head("/healthz", include_in_schema=False)
    @app.get("/healthz", response_model=schemas.Health)
    async def health() -> Response:
        """200 if the database answers and can store events. It needs no token."""
        try:
            await asyncio.wrap_future(probes.submit(daemon.check))
        except StoreError as error:  # Its words name the database, which is not for those without a token.
            logger.error("%s", error)
            raise Refusal(503, "Cannot reach the database, or write to it; the daemon's log says why.") from None
        return as_json(schemas.Health(status="ok"))

    api = APIRouter(
        dependencies=[Depends(HTTPBearer(auto_error=False))], generate_unique_id_function=lambda route: route.name
    )

    @api.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
    async def read_metrics() -> Response:
        """Figures for Prometheus."""
        return Response(await asyncio.wrap_future(scrapes.submit(meters.text)), media_type=metrics.MEDIA_TYPE)

    _add_streams(api, db, events)
    _add_models(api, db, predict)
    _add_question(api, "posterior", db.posterior, schemas.PosteriorRequest, schemas.Posteriors)
    _add_question(api, "predict_at", db.predict, schemas.Decision, schemas.Predictions, _PREDICT_AT)
    _add_question(api, "predict_each", partial(_each, db), schemas.RecordsRequest, schemas.Predictions, _PREDICT_EACH)
    for name, request in schemas.DECISIONS.items():
        _add_question(api, name, method := getattr(db, name), request, get_type_hints(method)["return"])
    add_transfers(api, db)
    add_relay(api, daemon.relay, events)
    app.include_router(api)
    app.include_router(dashboard.router(daemon))
    return app


def _each(db: Database, name: str, *records: dict[str, Any], **ask: Any) -> results.Predictions:
    return db.predict(name, records, **ask)


async def _by_shortcut(shortcut: Shortcut, name: str, request: Request) -> Response:
    reply = await shortcut(name, dict(request.scope["headers"]), request.scope["query_string"], await request.body())
    return Response(reply, media_type="application/json")


def _add_streams(api: APIRouter, db: Database, events: Shortcut) -> None:
    @api.post(
        "/streams/{stream}/events",
        response_model=results.Received,
        openapi_extra={"requestBody": {"required": True, "content": _EVENT_BODIES}, "parameters": _READING},
    )
    async def feed(stream: str, request: Request, key: Key = None) -> Response:
        """Append events, and answer once they are durable. A bad record is rejected alone.

        The same Idempotency-Key with the same body, type and options gets the first answer again, and appends nothing.
        """
        return await _by_shortcut(events, stream, request)

    @api.post("/streams/{stream}/retractions", response_model=results.Retracted, dependencies=JSON_BODY)
    def retract(stream: str, request: schemas.RetractRequest, write: Write) -> Response:
        """Void events from now on."""
        return as_json(write(lambda db: db.retract(stream, *request.positions, id=request.ids), atomic=True))

    @api.post("/streams/{stream}/replay", response_model=results.Replayed, dependencies=JSON_BODY)
    def replay(stream: str, request: schemas.ReplayRequest, write: Write) -> Response:
        """Refold the log from the start, and compare with the stored state."""
        return as_json(write(lambda db: db.replay(stream, rebuild=request.rebuild)))

    @api.get("/streams/{stream}/rejects", response_model=results.Rejects)
    def rejects(stream: str, query: Annotated[schemas.RejectsQuery, Query()]) -> Response:
        """The last records that were refused, and why."""
        return as_json(db.rejects(stream, limit=query.limit))

    @api.post("/streams/{stream}/rejects/retry", response_model=results.Fed, dependencies=JSON_BODY)
    def retry(stream: str, request: RetryRequest, write: Write) -> Response:
        """Read the kept rejects again, under these options, and append those that now fit."""
        return as_json(write(lambda db: db.rejects(stream, retry=True, **request.model_dump(exclude_none=True))))

    @api.get("/streams", response_model=results.Status)
    def status() -> Response:
        """Every stream, with its models' counts and digests."""
        return as_json(db.status())

    @api.get("/streams/{stream}", response_model=results.Status)
    def stream_status(stream: str) -> Response:
        """One stream, with its models' counts and digests."""
        return as_json(db.status(stream))

    @api.delete("/streams/{stream}", response_model=results.Dropped)
    def drop_stream(stream: str, write: Write) -> Response:
        """Remove a stream with its events and models, for good."""
        return as_json(write(lambda db: db.drop(stream, stream=True), atomic=True))


def _add_models(api: APIRouter, db: Database, predict_route: Shortcut) -> None:
    @api.get("/models", response_model=results.Models)
    def models() -> Response:
        """Every model's definition."""
        return as_json(db.models())

    @api.post(
        "/models",
        status_code=201,
        response_model=results.Created,
        responses={200: {"model": results.Created, "description": "The same definition was already there."}},
        dependencies=JSON_BODY,
    )
    def create(model: schemas.NewModel, write: Write) -> Response:  # type: ignore[valid-type]
        """Define a model. It learns from all that its stream already holds."""
        reply = write(lambda db: db.create(**BaseModel.model_dump(model, exclude_unset=True)))
        return as_json(reply, 201 if json.loads(reply)["created"] else 200)

    @api.delete("/models/{name}", response_model=results.Dropped)
    def drop(name: str, write: Write) -> Response:
        """Remove a model. Its stream's log stays."""
        return as_json(write(lambda db: db.drop(name), atomic=True))

    @api.post("/publications", response_model=results.Published, dependencies=JSON_BODY)
    def publish(request: schemas.PublishRequest, write: Write) -> Response:
        """Write current posteriors to the SQL view `posteriors`."""
        return as_json(write(lambda db: db.publish(*request.names, level=request.level, again=request.again)))

    @api.get("/models/{name}/posterior", response_model=schemas.Posteriors)
    def get_posterior(name: str, request: Request, query: Annotated[schemas.PosteriorQuery, Query()]) -> Response:
        """The posterior of all keys, or of those that match. Any other parameter is a key's FIELD=VALUE."""
        options, key = query.model_dump(exclude={"key"}), dict[str, str]()
        pairs = [
            pair for pair in request.query_params.multi_items() if pair[0] not in schemas.PosteriorQuery.model_fields
        ]
        for field, value in [*pairs, *(word.partition("=")[::2] for word in query.key)]:
            if key.setdefault(field, value) != value:
                raise QueryError(f"{field!r} is given twice.")
        return as_json(db.posterior(name, key, **options))

    @api.post("/models/{name}/predict", response_model=schemas.Predictions)
    async def predict(name: str, request: Request, body: schemas.PredictRequest) -> Response:
        """The distribution of the next outcome at each input."""
        return await _by_shortcut(predict_route, name, request)


def _add_question(
    api: APIRouter,
    name: str,
    method: Callable[..., BaseModel],
    request: type[schemas.Decision],
    result: type[BaseModel],
    about: str | None = None,
) -> None:
    """The gate lets the read-only token post to any route of this form, so none of them may write."""

    def ask(name: str, body: request) -> Response:  # type: ignore[valid-type]
        options: dict[str, Any] = dict(body)
        return as_json(method(name, *options.pop("inputs"), **options))

    path, about = f"/models/{{name}}/{name}", about or method.__doc__
    api.post(path, name=name, description=about, response_model=result, dependencies=JSON_BODY)(ask)
