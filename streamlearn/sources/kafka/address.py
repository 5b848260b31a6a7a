"""Which topic to read, and how to reach it. No secret of the properties file leaves this module in a message."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from streamlearn.database_files import refuse_database_file
from streamlearn.errors import InputError
from streamlearn.sources.chunks import read_errors

_SCHEME = re.compile(r"kafka[\w+]*:/", re.IGNORECASE)  # A near miss must not be followed as a file that never comes.
_URL = re.compile(r"kafka://([\w.:,\[\]-]*)/([\w.-]{1,249})", re.ASCII)
_PROPERTY = re.compile(r"([a-z][a-z0-9_]*(?:\.[a-z0-9_]+)+|debug)\s*[=:]\s*(.*)")
_SECRET = re.compile(r"password|passphrase|secret|username|\.pem$|\.config$|user\.info|token")
_URL_SECRET = re.compile(r"://([^/\s]*)@")
_OF_THE_REGISTRY = ("schema.registry.", "basic.auth.", "bearer.auth.")
_REGISTRY_NUMBER = re.compile(r"timeout|capacity|retries|\.sec$")
_ALIASES = {"auto.commit.enable": "enable.auto.commit", "metadata.broker.list": "bootstrap.servers"}

_DEFAULTS = {
    "client.id": "streamlearn",
    "check.crcs": "true",  # librdkafka would hand on a damaged message, and brokers send them from disk unchecked.
    "session.timeout.ms": "10000",  # How long a killed process keeps its partitions
    "topic.metadata.refresh.interval.ms": "30000",  # How long the group may overlook a new partition
    "fetch.wait.max.ms": "100",
    "fetch.queue.backoff.ms": "10",  # librdkafka would rest for a second whenever its queue is full.
}
_ONCE = "each message must count once"
_SHARING = "it shares out the partitions in its own way"
_QUIET = "librdkafka's own log could show secrets"
_FIXED = {
    "enable.auto.commit": ("false", _ONCE),
    "auto.offset.reset": ("error", "no message may be skipped unnoticed (see --skip-to)"),
    "isolation.level": ("read_committed", "aborted messages must not count"),
    "enable.partition.eof": ("true", "it must know where a partition ends"),
    "allow.auto.create.topics": ("false", "a misspelt topic must not be created"),
    "group.protocol": ("classic", _SHARING),
    "partition.assignment.strategy": ("range", _SHARING),
    "log_level": ("0", _QUIET),
    "debug": ("", _QUIET),
}


def is_address(source: object) -> bool:
    return isinstance(source, str) and bool(_SCHEME.match(source))


class Address:
    """A topic, with the properties of the clients of its brokers and of its Schema Registry.

    >>> address = Address("kafka://one:9092,two:9092/clicks")
    >>> address.topic, address.properties["bootstrap.servers"]
    ('clicks', 'one:9092,two:9092')
    """

    def __init__(
        self, url: str, config: str | os.PathLike[str] | None = None, follow: bool = False, skip_to: str | None = None
    ) -> None:
        found = _URL.fullmatch(url)
        if not found:  # It is not repeated, as it may hold a password.
            raise InputError(
                "A topic is named as in kafka://HOST:9092,HOST:9092/TOPIC; a password, a group.id and other "
                "properties go in the file of --kafka-config."
            )
        if skip_to not in (None, "oldest", "end"):
            raise InputError(f"--skip-to is 'oldest' or 'end', not {skip_to!r}.")
        self.name, self.topic, self.follow, self.skip_to = url, found[2], follow, skip_to
        self._file = config or os.getenv("STREAMLEARN_KAFKA_CONFIG")
        lines = list(_read(Path(self._file).expanduser())) if self._file else []
        given = {name: value for _, name, value in lines if not name.startswith(_OF_THE_REGISTRY)}
        self.registry = _registry_properties({name: value for _, name, value in lines if name not in given})
        if found[1]:
            given["bootstrap.servers"] = found[1]
        if not given.get("bootstrap.servers"):
            raise InputError(f"{url} names no broker, and neither does a bootstrap.servers in --kafka-config.")
        self.group = given.pop("group.id", None)
        self.properties = _DEFAULTS | given | {name: value for name, (value, _) in _FIXED.items() if value}
        self._lines = {name: number for number, name, _ in lines}
        secrets = [value for _, name, value in lines if value and _SECRET.search(name)]
        secrets += _URL_SECRET.findall(self.registry.get("url", ""))
        pieces = [piece for secret in secrets for piece in re.findall(r"[^\s=:,\"']{4,}", secret)]
        self._secrets = sorted({*secrets, *pieces}, key=len, reverse=True)

    def redact(self, words: str) -> str:
        """Return a client's words without secrets. A name that it does not know may be a stray part of one."""
        if unknown := re.match(r'No such configuration property: "(.*)"', words):
            return f"librdkafka has no property such as that in line {self._lines.get(unknown[1])} of {self._file}"
        for secret in self._secrets:
            words = re.sub(re.escape(secret) if len(secret) > 3 else rf"(?<!\w){re.escape(secret)}(?!\w)", "***", words)
        return " ".join(re.sub(r" \(after \d+ms in state .*", "", words).split()).rstrip(".")


def _registry_properties(given: dict[str, str]) -> dict[str, Any]:
    """Return the properties that Kafka's Java clients take for a Schema Registry, as confluent-kafka takes them."""
    properties: dict[str, Any] = {}
    for written, value in given.items():
        name = written.removeprefix("schema.registry.")
        if name != "basic.auth.credentials.source":  # The client takes whichever credentials there are.
            properties[name] = int(value) if value.isdecimal() and _REGISTRY_NUMBER.search(name) else value
    return properties


def _read(path: Path) -> Iterator[tuple[int, str, str]]:
    """Yield each property's line, name and value."""
    refuse_database_file(path)
    with read_errors(str(path)):
        text = path.read_bytes().decode("utf-8-sig", errors="replace")
    for number, line in enumerate(map(str.strip, text.split("\n")), start=1):
        if not line or line.startswith(("#", "!")):
            continue
        found = _PROPERTY.fullmatch(line)
        if not found or re.search("[\0\ufffd]", line):
            raise InputError(f"Line {number} of {path} is not a property in UTF-8, such as security.protocol=SASL_SSL.")
        name, value = _ALIASES.get(found[1], found[1]), found[2]
        plain = name.removeprefix("topic.")  # librdkafka takes a topic's properties with this prefix too.
        fixed = _FIXED.get(_ALIASES.get(plain, plain))
        if fixed and value.lower() != fixed[0]:
            raise InputError(f"Remove {name} from {path}: streamlearn sets it, as {fixed[1]}.")
        if not fixed:
            yield number, name, value
