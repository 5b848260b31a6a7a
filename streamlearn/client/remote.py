"""A `Database` behind a daemon. Every path is the caller's: files are read and written here."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, get_type_hints

import httpx
from pydantic import BaseModel
from xopen import xopen

from streamlearn.client.codec import is_plain_and_few, plain
from streamlearn.client.feeding import RemoteDestination
from streamlearn.client.link import Link, TooLarge, segment
from streamlearn.client.predicting import predict_many
from streamlearn.client.twins import local_only, twin
from streamlearn.service import results
from streamlearn.service.database import Database, PathLike
from streamlearn.service.define import Definition, read_definitions
from streamlearn.service.history.manifest import read_manifest
from streamlearn.service.state.learner import Reporter
from streamlearn.service.state.view import Ask
from streamlearn.service.wire import RESULT_HEADER
from streamlearn.sources.inputs import Source
from streamlearn.sources.options import Options
from streamlearn.sources.output import output_format, replacing


def _question(method: str) -> Any:
    """The twin of a query that takes a model's name, values and options."""
    result = get_type_hints(getattr(Database, method))["return"]

    def body(self: "Remote", name: str, ask: dict[str, Any], key: Any = None, values: Any = None, **more: Any) -> Any:
        return self._ask(result, name, method, key or values or {}, Ask.of(ask), **more)

    return twin(body)


class Remote(Database):
    """An open daemon. Threads may share one; each process opens its own."""

    def __init__(self, link: Link, progress: Reporter | None) -> None:
        self._link, self.name = link, link.name
        self._report: Reporter = progress or (lambda task, share: None)

    def close(self) -> None:
        self._link.close()

    posterior = _question("posterior")
    compare = _question("compare")
    choose = _question("choose")
    evaluate = _question("evaluate")
    select = _question("select")
    chart = _question("chart")

    backfill = local_only("A backfill")
    daemon = local_only("Serving")
    _replay_files = local_only("Replaying backfilled files")

    @twin
    def create(self, options: dict[str, Any], **arguments: Any) -> results.Created:
        name, stream, spec, id = Definition.of(**arguments, **options)
        given = spec.model_dump(include={"family", "formula", "by", "prior", *options})  # The limits are the daemon's.
        body = {"name": name, "stream": stream, "id": id, **given}
        return self._link.call(results.Created, "POST", "/models", body, writes=True)

    @twin
    def apply(self, file: PathLike) -> results.Applied:
        read_definitions(path := Path(file))
        return self._link.call(
            results.Applied, "POST", "/definitions", path.read_bytes(), writes=True, media_type="application/toml"
        )

    @twin
    def predict(self, name: str, input: Any, output: PathLike | None, options: dict[str, Any]) -> results.Predictions:
        """A few plain records go as they are, in one request. All else is read here, which takes the model first."""
        if output is None and options.keys() <= Ask.model_fields.keys() and is_plain_and_few(input):
            with suppress(TooLarge):
                body = {"inputs": input, **dict(Ask.of(options))}
                return self._link.call(results.Predictions, "POST", f"{_model(name)}/predict_each", body)
        return Database.predict(self, name, input, output=output, **options)

    @twin
    def retract(self, stream: str, positions: tuple[int, ...], id: Any) -> results.Retracted:
        body = {"positions": positions, "ids": ids if isinstance(ids := plain(id), list) else [ids]}
        return self._link.call(results.Retracted, "POST", f"{_stream(stream)}/retractions", body, writes=True)

    @twin
    def export(self, stream: str, file: PathLike) -> results.Exported:
        body = {"format": output_format(path := self._target(file))}
        with replacing(path) as draft:
            text = self._download(f"{_stream(stream)}/export", body, lambda: xopen(draft, "wb", threads=0))
            return self._link.parsed(results.Exported, text).model_copy(update={"file": str(path)})

    @twin
    def publish(self, **body: Any) -> results.Published:
        return self._link.call(results.Published, "POST", "/publications", body, writes=True)

    @twin
    def status(self, stream: str | None) -> results.Status:
        found = self._link.call(results.Status, "GET", "/streams" if stream is None else _stream(stream))
        return found.model_copy(update={"database": self.name})

    @twin
    def models(self) -> results.Models:
        return self._link.call(results.Models, "GET", "/models")

    @twin
    def drop(self, name: str, stream: bool) -> results.Dropped:
        return self._link.call(results.Dropped, "DELETE", _stream(name) if stream else _model(name), writes=True)

    # The other methods are inherited whole, and reach the daemon through these.

    def _feed_few(self, stream: str, events: Any) -> None:
        return None

    def _destination(self, stream: str) -> RemoteDestination:
        return RemoteDestination(self._link, _stream(stream), self._report)

    def _predict_at(self, name: str, point: Mapping[str, Any], ask: Ask) -> results.Predictions:
        found: results.Predictions = self._ask(results.Predictions, name, "predict_at", point, ask)
        return found

    def _predict_many(
        self, name: str, source: Source, options: Options, output: Path | None, ask: Ask
    ) -> results.Predictions:
        path = f"{_model(name)}/predict_rows"
        options = replace(options, block_bytes=self._link.block_bytes)
        return predict_many(self._link, path, source, options, output, ask, self._report)

    def _rejects(self, stream: str, limit: int) -> results.Rejects:
        return self._link.call(results.Rejects, "GET", f"{_stream(stream)}/rejects", query={"limit": limit})

    def _retry(self, stream: str, options: Options) -> results.Fed:
        body = {name: value for name, value in vars(options).items() if value}
        return self._link.call(results.Fed, "POST", f"{_stream(stream)}/rejects/retry", body, writes=True)

    def _replay(self, stream: str, rebuild: bool) -> results.Replayed:
        return self._link.call(results.Replayed, "POST", f"{_stream(stream)}/replay", {"rebuild": rebuild}, writes=True)

    def _restore(self, export: Path) -> results.Replayed:
        read_manifest(export)
        self._link.check_size(export.stat().st_size, str(export), "; replay it into the database itself")
        body, kind = export.read_bytes(), "application/vnd.apache.parquet"
        return self._link.call(results.Replayed, "POST", "/streams", body, writes=True, media_type=kind)

    def _copy(self, draft: Path) -> None:
        self._download("/backup", {}, lambda: draft.open("wb"))

    def _ask(
        self, result: type[BaseModel], name: str, route: str, values: Mapping[str, Any], ask: Ask, **more: Any
    ) -> Any:
        return self._link.call(result, "POST", f"{_model(name)}/{route}", {"inputs": [values], **dict(ask), **more})

    def _download(self, path: str, body: Any, target: Callable[[], IO[bytes]]) -> str:
        """The result that came with the file. Each try opens the target anew."""

        def read(response: httpx.Response) -> str:
            size = int(response.headers.get("content-length", 0))
            with target() as file:
                for chunk in response.iter_bytes():
                    file.write(chunk)
                    self._report("Downloading", response.num_bytes_downloaded / size if size else None)
            return str(response.headers.get(RESULT_HEADER, ""))

        return self._link.send(read, "POST", path, body)


def _stream(name: str) -> str:
    return f"/streams/{segment(name, 'stream')}"


def _model(name: str) -> str:
    return f"/models/{segment(name, 'model')}"
