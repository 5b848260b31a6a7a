"""Bytes that are all there at once, such as the body of an HTTP request."""

import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from streamlearn.errors import LimitError
from streamlearn.limits import settings
from streamlearn.sources.blocks import NEWLINE, Block, Consumed, blocks, count
from streamlearn.sources.chunks import CHUNK_BYTES, as_utf8, decompressed, read_errors
from streamlearn.sources.formats import TABLES, table_format
from streamlearn.sources.inputs import Part, Request, surveyed_format, table_parts
from streamlearn.sources.jsonlines import JsonLines
from streamlearn.sources.options import Options
from streamlearn.sources.records import Records, Types
from streamlearn.sources.survey import Survey
from streamlearn.sources.tables import unpacked_bytes


class Lines:
    """JSON Lines from different senders, so that no line may bear on how another is read."""

    def __init__(self, name: str, options: Options | None = None, kept: Mapping[str, Any] | None = None) -> None:
        survey = Survey(name, options or Options(), kept)
        survey.questions = []
        self._form, self.kept = JsonLines(survey), survey.kept

    def records(self, data: bytes, types: Types) -> Records:
        return self._form.records(Block(data, 1, count(data, NEWLINE)), types)


class Body:
    def __init__(self, name: str, data: bytes) -> None:
        self.name, self._data = name, data

    def parts(self, request: Request) -> Iterator[Part]:
        with read_errors(self.name):
            data = b"".join(self._limited(decompressed(io.BytesIO(self._data)), len))
            if table := table_format(self.name, data, request.options):
                next(self._limited([data], partial(unpacked_bytes, table, self.name)))
                survey = Survey(self.name, request.options)
                yield from table_parts(survey, lambda: TABLES[table](io.BytesIO(data), self.name))
                return

            def content(size: int = CHUNK_BYTES) -> Iterator[bytes]:
                pieces = (data[start : start + size] for start in range(0, len(data), size))
                return as_utf8(pieces, request.options.encoding)

            form = surveyed_format(self.name, content, request, live=True)
            for block in blocks(content(), form, Consumed()):
                yield Part(partial(form.records, block))

    def _limited(self, chunks: Iterable[bytes], weigh: Callable[[bytes], int]) -> Iterator[bytes]:
        size, limit = 0, settings().max_body_bytes
        for chunk in chunks:
            if (size := size + weigh(chunk)) > limit:
                raise LimitError(
                    f"Unpacked, {self.name} is larger than the {limit:,} bytes of STREAMLEARN_MAX_BODY_BYTES."
                )
            yield chunk
