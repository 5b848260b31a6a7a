"""Routes whose body or answer is a file. It passes through a temporary folder: no request names a path."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from streamlearn.errors import StreamlearnError
from streamlearn.server import schemas
from streamlearn.server.replies import JSON_BODY, Write, as_json
from streamlearn.service import results
from streamlearn.service.asking import sizes
from streamlearn.service.database import Database
from streamlearn.service.history.manifest import read_manifest
from streamlearn.service.wire import RESULT_HEADER, SOURCE

_TOML, _PARQUET, _BYTES = "application/toml", "application/vnd.apache.parquet", "application/octet-stream"
_BINARY = {"schema": {"type": "string", "format": "binary"}}
_FILE: dict[str, Any] = {
    "response_class": Response,
    "responses": {200: {"description": f"The file. {RESULT_HEADER} holds the result.", "content": {_BYTES: _BINARY}}},
}
_CHUNK_BYTES = 2**20
_TOML_EXPANSION, _PARQUET_EXPANSION = 256, 4  # The memory that a byte may take, once it is decoded


def add_transfers(api: APIRouter, db: Database) -> None:
    @api.post("/definitions", response_model=results.Applied, openapi_extra=_takes(_TOML))
    def apply(request: Request, write: Write) -> Response:
        """Define all the models of a TOML file, or none."""
        sizes.reserve(_TOML_EXPANSION * len(write.body), "apply the definitions in parts")
        return _upload(request, _TOML, write, Database.apply)

    @api.post("/streams", response_model=results.Replayed, openapi_extra=_takes(_PARQUET))
    def restore(request: Request, write: Write) -> Response:
        """Rebuild a stream and its models from their Parquet export."""
        return _upload(request, _PARQUET, write, _restore)

    @api.post("/streams/{stream}/export", dependencies=JSON_BODY, **_FILE)
    def export(stream: str, body: schemas.ExportRequest) -> Response:
        """A stream's events as a file."""
        return _download(f"events.{body.format}", partial(db.export, stream))

    @api.post("/backup", **_FILE)
    def backup() -> Response:
        """A consistent copy of the database, as an SQLite file."""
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
def _passing(name: str, called: str) -> Iterator[Path]:
    """A path that is gone afterwards, and that no message shows."""
    with TemporaryDirectory(prefix="streamlearn-") as folder:
        try:
            yield (path := Path(folder, name))
        except StreamlearnError as error:
            message = str(error).replace(str(path), called)
            error.args = (message[:1].upper() + message[1:] if message.startswith(called) else message,)
            raise


def _upload(request: Request, media_type: str, write: Write, use: Callable[[Database, Path], BaseModel]) -> Response:
    def work(db: Database) -> BaseModel:
        with _passing("body", SOURCE) as path:
            path.write_bytes(write.body)
            return use(db, path)

    schemas.require_type(dict(request.scope["headers"]), media_type)
    return as_json(write(work))


def _download(name: str, make: Callable[[Path], BaseModel]) -> Response:
    with _passing(name, "the daemon's temporary file") as path:
        result = make(path).model_dump(mode="json") | {"file": name}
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
