"""Messages that a Schema Registry's serializers wrote, as JSON."""

import json
from collections.abc import Callable
from functools import lru_cache
from typing import Any
from uuid import UUID

from confluent_kafka.serialization import MessageField, SerializationContext

from streamlearn.errors import InputError, needing
from streamlearn.model.values import as_written
from streamlearn.sources.kafka.address import Address
from streamlearn.sources.kafka.cluster import ANSWER_SECONDS, Unreachable

_PREFIX_BYTES = {b"\0": 5, b"\1": 17}  # The first byte says whether a schema's id or its GUID follows.
_SCHEMA_HEADER = "__value_schema_id"  # A producer may put that prefix in this header instead.
_NO_SUCH_SCHEMA = 40403
_KNOWN_SCHEMAS = 2**10

NO_REGISTRY = "the message needs a Schema Registry (put its schema.registry.url in the file of --kafka-config)"
PROTOBUF = "the message is Protobuf (only JSON and Avro can be read)"
UNKNOWN_SCHEMA = "the Schema Registry lacks the message's schema (check schema.registry.url in --kafka-config)"
UNREADABLE_KINDS = (NO_REGISTRY, PROTOBUF, UNKNOWN_SCHEMA)  # These are no faults of one message alone.

Headers = list[tuple[str, Any]] | None


class Undecodable(ValueError):
    """A message has no JSON. The error's text is the reason for its reject."""


def prefix_of(value: bytes) -> bytes:
    """Return the bytes with which a value names its schema, if it begins with any."""
    size = _PREFIX_BYTES.get(value[:1], 0)
    return value[:size] if len(value) > size else b""


def without_registry(value: bytes, headers: Headers) -> bytes:
    r"""Return a message's JSON, which needs no schema to be read.

    >>> without_registry(b'\0\0\0\0\7{"x": 1}', None)
    b'{"x": 1}'
    """
    prefix = prefix_of(value)
    payload = value[len(prefix) :].strip()
    if not (payload.startswith(b"{") and payload.endswith(b"}")):
        if prefix or _SCHEMA_HEADER in dict(headers or ()):
            raise Undecodable(NO_REGISTRY)
        return value
    return payload


class Registry:
    """A client that decodes messages with the schemas of the registry that --kafka-config names."""

    def __init__(self, address: Address) -> None:
        with needing("kafka", "A Schema Registry"):
            from confluent_kafka.schema_registry import SchemaRegistryClient, topic_subject_name_strategy
            from confluent_kafka.schema_registry.avro import AvroDeserializer
            from confluent_kafka.schema_registry.json_schema import JSONDeserializer

        self._address = address
        try:
            self._client = SchemaRegistryClient({"timeout": ANSWER_SECONDS, "max.retries": 1} | address.registry)
        except (ValueError, TypeError, OSError) as error:
            raise InputError(
                f"Cannot use the Schema Registry: {address.redact(str(error))}; mend the file of --kafka-config."
            ) from None
        naming = {"subject.name.strategy": topic_subject_name_strategy}  # The default asks the registry.
        avro = AvroDeserializer(self._client, conf=naming)
        # JSON is handed on as it was written, so that it is judged as a file's line is.
        plain = JSONDeserializer(None, None, self._client, naming | {"validate": False}, json_decode=bytes)
        self._deserializers: dict[str, Callable[..., Any]] = {"AVRO": avro, "JSON": plain}
        self._kind = lru_cache(_KNOWN_SCHEMAS)(self._ask_for_kind)

    def close(self) -> None:
        self._client.close()

    def decode(self, value: bytes, headers: Headers) -> bytes:
        """Return a message's JSON. A message that names no schema is returned as it is."""
        in_header = dict(headers or ()).get(_SCHEMA_HEADER)
        prefix = in_header or prefix_of(value)
        if not prefix:
            return value
        kind = self._kind(prefix)
        if kind not in self._deserializers:
            raise Undecodable(PROTOBUF if kind == "PROTOBUF" else UNKNOWN_SCHEMA)
        context = SerializationContext(self._address.topic, MessageField.VALUE)
        try:
            record = self._deserializers[kind](prefix + value if in_header else value, context)
            return record if kind == "JSON" else json.dumps(record, default=as_written).encode()
        except Exception as error:  # fastavro has no error of its own for damaged bytes.
            self._raise_if_unanswered(error)
            raise Undecodable("the message does not fit its schema") from None

    def _ask_for_kind(self, prefix: bytes) -> str | None:
        """Return the type of the schema that a prefix names, or None if the registry has no such schema."""
        try:
            if prefix[0] == 0:
                schema = self._client.get_schema(int.from_bytes(prefix[1:5]))
            else:
                schema = self._client.get_schema_by_guid(str(UUID(bytes=prefix[1:17].ljust(16))))
        except Exception as error:
            if getattr(error, "error_code", None) == _NO_SUCH_SCHEMA:
                return None
            raise self._failure(error) from None
        return schema.schema_type or "AVRO"

    def _raise_if_unanswered(self, error: Exception) -> None:
        """Raise an error that came from the registry, which a deserializer asks for the schemas that one refers to."""
        if type(error).__module__.startswith(("httpx", "confluent_kafka.schema_registry")):
            raise self._failure(error) from None

    def _failure(self, error: Exception) -> InputError:
        cause = f"the Schema Registry of {self._address.name}: {self._address.redact(str(error)):.200}"
        if 400 <= getattr(error, "http_status_code", 0) < 500:
            return InputError(f"Cannot use {cause}; check its URL and credentials in the file of --kafka-config.")
        return Unreachable(f"Cannot reach {cause}; check schema.registry.url in the file of --kafka-config.")
