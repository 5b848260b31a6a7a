"""A `Database` behind a daemon. Every path is the caller's: files are read and written here."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, NoReturn, Unpack
from urllib.parse import urlencode

import httpx
import polars as pl
from xopen import xopen

from streamlearn.client.connection import DaemonConnection, TooLargeError, path_segment, to_plain
from streamlearn.client.feeding import RemoteDestination
from streamlearn.errors import ConflictError, LocalOnlyError
from streamlearn.model.account import account_in
from streamlearn.model.arrow import from_arrow
from streamlearn.model.events import Events
from streamlearn.model.selector import Selector
from streamlearn.service import requests, results
from streamlearn.service.asking.decisions import Evaluated
from streamlearn.service.asking.report import Report
from streamlearn.service.asking.rows import PredictedRows, predict_rows
from streamlearn.service.database import Answer, Asked, Database, PathLike
from streamlearn.service.define import Definition, read_definitions
from streamlearn.service.history.manifest import read_manifest
from streamlearn.service.requests import ModelOptions, QueryRequest, ReadingOptions
from streamlearn.service.state.context import Context
from streamlearn.service.state.learner import Reporter
from streamlearn.service.wire import RESULT_HEADER, ArrowEvents, RowsAnswered, RowsRequest
from streamlearn.sources.inputs import source_of
from streamlearn.sources.options import Options
from streamlearn.sources.output import output_format, replacing

_FEW_RECORDS = 100


class RemoteDatabase(Database):
    """An open daemon. Threads may share one; each process opens its own."""

    def __init__(self, connection: DaemonConnection, progress: Reporter | None) -> None:
        self._connection, self.name = connection, connection.name
        self._report: Reporter = progress or (lambda task, share: None)

    def close(self) -> None:
        self._connection.close()

    def create(
        self,
        name: str,
        family: str,
        formula: str,
        *,
        by: str | Iterable[str] = (),
        prior: str | None = None,
        stream: str | None = None,
        id: str | None = None,
        replace: bool = False,
        **options: Unpack[ModelOptions],
    ) -> results.Created:
        spec = Definition.of(name, family, formula, stream, id, by=by, prior=prior, **options).spec
        given = spec.model_dump(include={"family", "formula", "by", "prior", *options})  # The limits are the daemon's.
        request = requests.CreateRequest(name=name, stream=stream, id=id, replace=replace, **given)
        return self._connection.call(results.Created, "POST", "/models", request, writes=True)

    def apply(self, file: PathLike, *, replace: bool = False) -> results.Applied:
        read_definitions(Path(file))
        body, kind = Path(file).read_bytes(), "application/toml"
        path = "/definitions/replace" if replace else "/definitions"
        return self._connection.call(results.Applied, "POST", path, body, writes=True, media_type=kind)

    def backfill(
        self,
        stream: str,
        *files: PathLike,
        dask: str | None = None,
        workers: int | None = None,
        again: bool = False,
        **reading: Unpack[ReadingOptions],
    ) -> NoReturn:
        self._refuse("A backfill")

    def retract(self, stream: str, *positions: int, id: Any = ()) -> results.Retracted:
        ids = to_plain(id)
        request = requests.RetractRequest(positions=list(positions), ids=ids if isinstance(ids, list) else [ids])
        return self._connection.call(results.Retracted, "POST", f"{_stream(stream)}/retractions", request, writes=True)

    def erase(self, stream: str, values: Mapping[str, Any], *, dry_run: bool = False) -> results.Erased:
        request = requests.checked(requests.EraseRequest, values=Selector.of(values).values, dry_run=dry_run)
        return self._connection.call(results.Erased, "POST", f"{_stream(stream)}/erasures", request, writes=True)

    def compact(self, stream: str | None = None) -> results.Compacted:
        request = requests.CompactRequest(stream=stream)
        return self._connection.call(results.Compacted, "POST", "/compact", request, writes=True)

    def export(self, stream: str, file: PathLike) -> results.Exported:
        path = self._target(file)
        file_format: Any = output_format(path)
        request = requests.ExportRequest(format=file_format)
        with replacing(path) as draft:
            text = self._download(f"{_stream(stream)}/export", request, lambda: xopen(draft, "wb", threads=0))
            return self._connection.parsed(results.Exported, text).model_copy(update={"file": str(path)})

    def publish(self, *names: str, level: float | str | None = None, again: bool = False) -> results.Published:
        request = requests.PublishRequest(names=list(names), level=level, again=again)
        return self._connection.call(results.Published, "POST", "/publications", request, writes=True)

    def status(self, stream: str | None = None) -> results.Status:
        found = self._connection.call(results.Status, "GET", "/streams" if stream is None else _stream(stream))
        return found.model_copy(update={"database": self.name})

    def skipped(self, name: str, *, limit: int = 20) -> results.Skipped:
        return self._connection.call(results.Skipped, "GET", f"{_model(name)}/skipped?{urlencode({'limit': limit})}")

    def models(self) -> results.Models:
        return self._connection.call(results.Models, "GET", "/models")

    def rename(self, old: str, new: str, *, stream: bool = False) -> results.Renamed:
        request = requests.RenameRequest(old=old, new=new, stream=stream)
        return self._connection.call(results.Renamed, "POST", "/renames", request, writes=True)

    def drop(self, name: str, *, stream: bool = False) -> results.Dropped:
        return self._connection.call(results.Dropped, "DELETE", _stream(name) if stream else _model(name), writes=True)

    def daemon(self) -> NoReturn:
        self._refuse("Serving")

    # The other methods are inherited whole, and reach the daemon through these.

    def _feed_few(self, stream: str, events: Any) -> results.Fed | None:
        records = [events] if type(events) is dict else events
        if type(records) is list and records and _is_plain_and_few(records):
            with suppress(TooLargeError):
                path, body = f"{_stream(stream)}/records", json.dumps(records).encode()
                return self._connection.call(results.Fed, "POST", path, body, writes=True)
        return None

    def _destination(self, stream: str) -> RemoteDestination:
        return RemoteDestination(self._connection, _stream(stream), self._report)

    def _answer(
        self, name: str, request: Asked, answer: Callable[[Context, str, Asked], Answer], result: type[Answer]
    ) -> Answer:
        return self._connection.call(result, "POST", f"{_model(name)}/{request.route}", request, writes=request.writes)

    def _answer_report(self, stream: str, request: requests.ReportRequest) -> Report:
        return self._connection.call(Report, "POST", f"{_stream(stream)}/{request.route}", request)

    def _evaluate_into(self, name: str, request: requests.EvaluateRequest, output: Path) -> Evaluated:
        """Ask for the result, which is too long for a header, and then for the file about the same events."""
        file_format: Any = output_format(output)
        found = self._connection.call(Evaluated, "POST", f"{_model(name)}/{request.route}", request)
        at = found.position if request.at is None else request.at
        scores = requests.ScoresRequest(**vars(replace(request, at=at)), format=file_format)
        with replacing(output) as draft:
            self._download(f"/scores/{path_segment(name, 'model')}", scores, lambda: xopen(draft, "wb", threads=0))
        return found.model_copy(update={"file": str(output)})

    def _predict_many(
        self, name: str, input: Any, options: Options, output: Path | None, request: QueryRequest
    ) -> results.Predictions:
        """Send a few plain records as they are. Read all else here, and send it in parts, all about one position."""
        if output is None and options == Options() and type(input) is list and _is_plain_and_few(input):
            with suppress(TooLargeError):
                few = requests.PredictRequest(inputs=input, **request.options())
                return self._connection.call(results.Predictions, "POST", f"{_model(name)}/predict_each", few)

        source, path = source_of(input), f"{_model(name)}/predict_rows"
        first = self._connection.call(RowsAnswered, "POST", path, RowsRequest(**request.options()))
        fields, at_first = first.spec.point_types, RowsRequest(**replace(request, at=first.position).options())

        def heading(notes: list[str]) -> dict[str, Any]:
            return {"model": first.model, "position": first.position, "notes": first.notes + notes, **account_in(first)}

        def answer(points: Events, malformed: Collection[int], as_table: bool) -> Iterator[PredictedRows]:
            needed = replace(points, unread=pl.DataFrame([column for column in points.unread if column.name in fields]))
            part = replace(at_first, points=ArrowEvents.of(needed), malformed=list(malformed), as_table=as_table)
            try:
                found = self._connection.call(RowsAnswered, "POST", path, part)
            except TooLargeError:
                if points.count < 2:
                    raise
                for start, stop in (0, points.count // 2), (points.count // 2, points.count):
                    among = [row - start for row in malformed if start <= row < stop]
                    yield from answer(needed.slice(start, stop), among, as_table)
                return
            if found.spec != first.spec:
                raise ConflictError(f"The model {first.model!r} was defined anew during these predictions; ask again.")
            yield PredictedRows(found.predictions, from_arrow(found.table), found.counts, found.unusable)

        options = replace(options, block_bytes=self._connection.block_bytes)
        return predict_rows(first.spec, heading, answer, source, options, output, self._report)

    def _expire(self, stream: str, request: requests.ExpireRequest) -> results.Expired:
        return self._connection.call(results.Expired, "POST", f"{_stream(stream)}/expire", request, writes=True)

    def _rejects(self, stream: str, limit: int) -> results.Rejects:
        return self._connection.call(results.Rejects, "GET", f"{_stream(stream)}/rejects?{urlencode({'limit': limit})}")

    def _retry(self, stream: str, options: Options) -> results.Fed:
        request = requests.RetryRequest(**{name: value for name, value in vars(options).items() if value})
        return self._connection.call(results.Fed, "POST", f"{_stream(stream)}/rejects/retry", request, writes=True)

    def _replay(self, stream: str, rebuild: bool) -> results.Replayed:
        request = requests.ReplayRequest(rebuild=rebuild)
        return self._connection.call(results.Replayed, "POST", f"{_stream(stream)}/replay", request, writes=True)

    def _replay_files(self, stream: str, files: Sequence[PathLike], dask: str | None) -> NoReturn:
        self._refuse("Replaying backfilled files")

    def _restore(self, export: Path) -> results.Replayed:
        read_manifest(export)
        self._connection.check_size(export.stat().st_size, str(export), "; replay it into the database itself")
        body, kind = export.read_bytes(), "application/vnd.apache.parquet"
        return self._connection.call(results.Replayed, "POST", "/streams", body, writes=True, media_type=kind)

    def _copy(self, draft: Path) -> None:
        self._download("/backup", requests.Request(), lambda: draft.open("wb"))

    def _download(self, path: str, request: requests.Request, target: Callable[[], IO[bytes]]) -> str:
        """Write an answer to a file, and return the result that came with it. Each try opens the target anew."""

        def read(response: httpx.Response) -> str:
            size = int(response.headers.get("content-length", 0))
            with target() as file:
                for chunk in response.iter_bytes():
                    file.write(chunk)
                    self._report("Downloading", response.num_bytes_downloaded / size if size else None)
            return str(response.headers.get(RESULT_HEADER, ""))

        return self._connection.send(read, "POST", path, request)

    def _refuse(self, what: str) -> NoReturn:
        raise LocalOnlyError(f"{what} takes the database itself, by its path or URL; {self.name} is a daemon.")


def _stream(name: str) -> str:
    return f"/streams/{path_segment(name, 'stream')}"


def _model(name: str) -> str:
    return f"/models/{path_segment(name, 'model')}"


def _is_plain_and_few(records: list[Any]) -> bool:
    """Tell whether this is a short list of dicts that JSON gives back exactly as they are.

    >>> [_is_plain_and_few([{"x": x}]) for x in (1.5, "a", None, float("inf"), [1])]
    [True, True, True, False, False]
    """
    if len(records) > _FEW_RECORDS or any(type(record) is not dict for record in records):
        return False
    return all(
        type(name) is str and name.isprintable() and _is_plain(value)
        for record in records
        for name, value in record.items()
    )


def _is_plain(value: Any) -> bool:
    if type(value) is str:
        return value.isprintable()
    return value is None or (type(value) in (bool, int, float) and abs(value) < 2**63)
