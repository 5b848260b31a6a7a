"""Messages as the lines of a block, so that they are read as a file's are."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from streamlearn.batch import Reject
from streamlearn.limits import settings
from streamlearn.sources.blocks import NEWLINE, count

_NOT_JSON, _NOT_TEXT = b"?", b"\xff"


class Message(Protocol):
    def value(self) -> bytes | None: ...
    def partition(self) -> int | None: ...
    def offset(self) -> int | None: ...


@dataclass(frozen=True)
class Messages:
    """Those with a value, in the order in which they were fetched."""

    source: str
    messages: Sequence[Message]
    values: list[bytes]

    def lines(self, encoding: str | None) -> bytes:
        r"""One for each message. A tab, like a line feed, is space between JSON's values and a fault within one.

        >>> Messages("topic", [], [b'{\n"x": 1}', b"", b"\xe9"]).lines("latin-1")
        b'{\t"x": 1}\n?\n\xc3\xa9\n'
        """
        values = [_as_utf8(value, encoding) for value in self.values] if encoding else self.values
        data = b"\n".join([*values, b""])
        if count(data, NEWLINE) == len(values) and all(map(bytes.strip, values)):
            return data
        return b"".join((value.replace(b"\n", b"\t") if value.strip() else _NOT_JSON) + b"\n" for value in values)

    def placed(self, rejects: list[Reject]) -> list[Reject]:
        """The rejects of those lines, each with its message's partition, offset and bytes."""
        limit = settings().max_record_bytes
        found = ((self.messages[reject.line - 1], reject.reason) for reject in rejects)
        return [
            Reject(f"{self.source} partition {m.partition()}", m.offset() or 0, reason, (m.value() or b"")[:limit])
            for m, reason in found
        ]


def _as_utf8(value: bytes, encoding: str) -> bytes:
    try:
        return value.decode(encoding).encode()
    except UnicodeError:
        return _NOT_TEXT
