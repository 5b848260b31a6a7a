"""Reads bytes that are all there at once, such as the body of an HTTP request."""

import io
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from streamlearn.errors import LimitError
from streamlearn.limits import settings
from streamlearn.sources.blocks import NEWLINE, Block, count
from streamlearn.sources.chunks import decompressed, is_packed, read_errors
from streamlearn.sources.files import FileReader
from streamlearn.sources.inputs import Part, Request, whole_file_parts
from streamlearn.sources.jsonlines import JsonLines
from streamlearn.sources.options import Options
from streamlearn.sources.records import Records, Types
from streamlearn.sources.survey import Survey
from streamlearn.sources.tables import unpacked_bytes


class Lines:
    """Reads JSON Lines from different senders, so that no line may bear on how another is read."""

    def __init__(self, name: str, options: Options | None = None, kept: Mapping[str, Any] | None = None) -> None:
        survey = Survey(name, options or Options(), kept)
        survey.questions = []
        self._form, self.kept = JsonLines(survey), survey.kept

    def records(self, data: bytes, types: Types) -> Records:
        return self._form.records(Block(data, 1, count(data, NEWLINE)), types)


class Body:
    """The body of an HTTP request, which is read as a file is."""

    def __init__(self, name: str, data: bytes) -> None:
        self.name, self._data = name, data

    def parts(self, request: Request) -> Iterator[Part]:
        with read_errors(self.name):
            chunks, size = [], 0
            for chunk in decompressed(io.BytesIO(self._data)) if is_packed(self._data[:16]) else [self._data]:
                size += len(chunk)
                self._check_size(size)
                chunks.append(chunk)
            data = b"".join(chunks)
            reader = FileReader(self.name, partial(io.BytesIO, data), request.options)
            reader.is_compressed = False  # Unpacking it twice would evade the limit.
            if reader.table:
                self._check_size(unpacked_bytes(reader.table, self.name, data))
            yield from whole_file_parts(reader, request)

    def _check_size(self, size: int) -> None:
        limit = settings().max_body_bytes
        if size > limit:
            raise LimitError(f"Unpacked, {self.name} is larger than the {limit:,} bytes of STREAMLEARN_MAX_BODY_BYTES.")
