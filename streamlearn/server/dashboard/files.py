"""The page's files. They hold no data, so they need no token."""

import gzip
import hashlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from starlette.datastructures import Headers
from starlette.responses import Response

POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)

_STATIC = Path(__file__).with_name("static")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}

# These are the files' names, by the paths at which they are served. No other path leads to a file.
NAMES = {"/": "index.html"} | {
    f"/static/{path.name}": path.name for path in _STATIC.iterdir() if path.suffix in _TYPES.keys() - {".html"}
}


@dataclass(frozen=True)
class _File:
    plain: bytes
    gzipped: bytes
    tag: str


def respond(path: str, request: Headers) -> Response:
    """Answer with a file. A browser keeps it, and asks each time whether it has changed."""
    name = NAMES[path]
    file = _load(name)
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
    content = (_STATIC / name).read_bytes()
    if name == NAMES["/"]:  # The browser then fetches all modules at once, and not one import after another.
        links = (f'<link rel="modulepreload" href="static/{path.name}">' for path in sorted(_STATIC.glob("*.js")))
        content = content.replace(b"</head>", f"{''.join(links)}</head>".encode())
    return _File(content, gzip.compress(content, 5, mtime=0), f'W/"{hashlib.sha256(content).hexdigest()[:32]}"')
