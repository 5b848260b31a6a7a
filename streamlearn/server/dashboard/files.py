"""The page's files. They hold no data, so they need no token."""

import gzip
import hashlib
import re
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from starlette.datastructures import Headers
from starlette.responses import Response

from streamlearn.server.problems import HttpError

# Plotly 6 finds out what the browser can decode by loading an image from a data: URL.
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)

_STATIC = Path(__file__).with_name("static")
_PLOTLY = "plotly.min.js"
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_INLINE_STYLE = re.compile(rb'getElementById\("([0-9a-f]{64})"\)')

# Each by the path at which it is served. No other path leads to a file.
NAMES = {"/": "index.html", f"/static/{_PLOTLY}": _PLOTLY} | {
    f"/static/{path.name}": path.name for path in _STATIC.iterdir() if path.suffix in _TYPES.keys() - {".html"}
}


@dataclass(frozen=True)
class _File:
    plain: bytes
    gzipped: bytes
    tag: str


def respond(path: str, request: Headers) -> Response:
    """A browser keeps the file, and asks each time whether it has changed."""
    file = _load(name := NAMES[path])
    headers = {
        "cache-control": "no-cache",
        "content-security-policy": POLICY,
        "etag": file.tag,
        "referrer-policy": "same-origin",
        "vary": "accept-encoding",
    }
    if file.tag in request.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    if "gzip" in request.get("accept-encoding", ""):
        return Response(file.gzipped, 200, headers | {"content-encoding": "gzip"}, _TYPES[Path(name).suffix])
    return Response(file.plain, 200, headers, _TYPES[Path(name).suffix])


@cache
def _load(name: str) -> _File:
    content = _plotly() if name == _PLOTLY else (_STATIC / name).read_bytes()
    if name == NAMES["/"]:  # All modules at once, and not each only after the one that imports it
        links = (f'<link rel="modulepreload" href="static/{path.name}">' for path in sorted(_STATIC.glob("*.js")))
        content = content.replace(b"</head>", f"{''.join(links)}</head>".encode())
    return _File(content, gzip.compress(content, 5, mtime=0), f'W/"{hashlib.sha256(content).hexdigest()[:32]}"')


def _plotly() -> bytes:
    """The bundle of the installed package, which is found but not imported.

    It adds an inline style sheet for maps, which the policy refuses, unless the page has an element with that sheet's
    id. The id differs between releases, so a line that adds such an element goes before the bundle.
    """
    package = find_spec("plotly")
    path = Path(package.origin).with_name("package_data") / _PLOTLY if package and package.origin else None
    if path is None or not path.is_file():
        raise HttpError(500, "The dashboard draws with plotly, which is missing: pip install plotly.")
    bundle = path.read_bytes()
    placeholder = b'document.head.append(Object.assign(document.createElement("meta"), {id: "%b"}));\n'
    return b"".join(placeholder % name for name in _INLINE_STYLE.findall(bundle)) + bundle
