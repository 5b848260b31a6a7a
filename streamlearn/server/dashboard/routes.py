"""The routes that serve the page alone. They change with it, so the OpenAPI schema leaves them out."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel

from streamlearn.server.access import require_json
from streamlearn.server.dashboard import files
from streamlearn.service.asking.experiment import ReportChoices, experiment
from streamlearn.service.asking.figures import Choices, figures
from streamlearn.service.asking.overview import overview
from streamlearn.service.health import model_health
from streamlearn.service.results import ModelHealth
from streamlearn.service.serving.daemon import Daemon


class StreamHealth(BaseModel, frozen=True, defer_build=True):
    models: list[ModelHealth]


def _as_json(answer: BaseModel) -> Response:
    return Response(answer.model_dump_json(), media_type="application/json")


def router(daemon: Daemon) -> APIRouter:
    routes, context = APIRouter(include_in_schema=False), daemon.context

    def static(request: Request) -> Response:
        return files.respond(request.scope["path"], request.headers)

    for path in files.NAMES:
        routes.add_api_route(path, static, methods=["GET", "HEAD"])

    @routes.get("/overview")
    def read_overview() -> Response:
        return _as_json(overview(context))

    @routes.get("/streams/{name}/health")
    def read_health(name: str) -> Response:
        models = sorted(context.stream_named(name).definition.named)
        return _as_json(StreamHealth(models=[model_health(context, model) for model in models]))

    @routes.get("/streams/{name}/experiment")
    def read_experiment(name: str, choices: Annotated[ReportChoices, Query()]) -> Response:
        return _as_json(experiment(context, name, choices))

    @routes.post("/models/{name}/figures")
    def read_figures(name: str, choices: Choices, request: Request) -> Response:
        require_json(dict(request.scope["headers"]))
        return _as_json(figures(context, name, choices))

    return routes
