"""They serve the page alone and change with it, so the OpenAPI schema leaves them out."""

from fastapi import APIRouter, Request, Response

from streamlearn.server.access import require_json
from streamlearn.server.dashboard import files
from streamlearn.service.asking.figures import Choices
from streamlearn.service.serving.daemon import Daemon


def router(daemon: Daemon) -> APIRouter:
    routes = APIRouter(include_in_schema=False)

    def static(request: Request) -> Response:
        return files.respond(request.scope["path"], request.headers)

    for path in files.NAMES:
        routes.add_api_route(path, static, methods=["GET", "HEAD"])

    @routes.get("/overview")
    def overview() -> Response:
        return Response(daemon.overview().model_dump_json(), media_type="application/json")

    @routes.post("/models/{name}/figures")
    def figures(name: str, choices: Choices, request: Request) -> Response:
        require_json(dict(request.scope["headers"]))
        return Response(daemon.figures(name, choices).model_dump_json(), media_type="application/json")

    return routes
