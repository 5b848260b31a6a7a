"""Messages as the lines of a block, so that they are read as a file's are."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from streamlearn.batch import Reject
from streamlearn.errors import InputError
from streamlearn.limits import settings
from streamlearn.sources.kafka.registry import UNREADABLE_KINDS, Registry, Undecodable, without_registry

_NOT_JSON, _NOT_TEXT = b"?", b"\xff"
_MANY = 20  # So many messages that cannot be decoded are no accident.


class Message(Protocol):
    def value(self) -> bytes | None: ...
    def headers(self) -> Any: ...
    def partition(self) -> int | None: ...
    def offset(self) -> int | None: ...


@dataclass(frozen=True)
class Messages:
    """The messages of one fetch that have a value, in the order in which they came."""

    source: str
    messages: Sequence[Message]
    values: list[bytes]
    faults: dict[int, str] = field(default_factory=dict)  # Why some of the values cannot be decoded

    def decoded(self, registry: Registry | None, encoding: str | None) -> "Messages":
        """Return the messages with JSON in place of each value that names a schema."""
        if registry is None and (encoding or min(self.values, default=b"{").startswith(b"{")):
            return self  # A prefix sorts before a brace.
        decode = registry.decode if registry else without_registry
        values, faults = list(self.values), {}
        for row, message in enumerate(self.messages):
            try:
                values[row] = decode(values[row], message.headers())
            except Undecodable as error:
                faults[row] = str(error)
        return replace(self, values=values, faults=faults)

    def check_decodable(self, strictly: bool) -> None:
        """Refuse a topic if many of these messages are of a kind that cannot be read, or `strictly` if all are."""
        reasons = Counter(reason for reason in self.faults.values() if reason in UNREADABLE_KINDS)
        count, total = reasons.total(), len(self.values)
        if (count >= _MANY and 4 * count > total) or (strictly and 0 < count == total):
            raise InputError(
                f"In {count:,} of the next {total:,} messages of {self.source}, {reasons.most_common(1)[0][0]}, so "
                "its offsets stay where they are."
            )

    def lines(self, encoding: str | None) -> bytes:
        r"""Return a line for each message. A tab, like a line feed, is space between JSON's values and a fault in one.

        >>> Messages("topic", [], [b'{\n"x": 1}', b"", b"\xe9"]).lines("latin-1")
        b'{\t"x": 1}\n?\n\xc3\xa9\n'
        """
        values = [_as_utf8(value, encoding) for value in self.values] if encoding else self.values
        if self.faults:
            values = [_NOT_JSON if row in self.faults else value for row, value in enumerate(values)]
        data = b"\n".join([*values, b""])
        if data.count(b"\n") == len(values) and all(map(bytes.strip, values)):
            return data
        return b"".join((value.replace(b"\n", b"\t") if value.strip() else _NOT_JSON) + b"\n" for value in values)

    def placed(self, rejects: list[Reject]) -> list[Reject]:
        """Return the rejects of those lines, each with its message's partition, offset and value."""
        limit, placed = settings().max_record_bytes, []
        for reject in rejects:
            message, value = self.messages[reject.line - 1], self.values[reject.line - 1]
            source = f"{self.source} partition {message.partition()}"
            placed.append(Reject(source, message.offset() or 0, reject.reason, value[:limit]))
        return placed


def _as_utf8(value: bytes, encoding: str) -> bytes:
    with suppress(UnicodeError):
        return value.decode(encoding).encode()
    return _NOT_TEXT
