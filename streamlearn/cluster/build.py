"""What two processes must have in common to give the same bits."""

from functools import cache
from importlib import metadata
from pathlib import Path

import xxhash

from streamlearn.limits import Settings, settings

_READING = ("sources", "model", "families", "numerics", "cluster")


def build() -> str:
    """The version, with a hash of the code that tasks run, since checkouts share a version; and any moved limit."""
    limit = settings().max_record_bytes
    return _code() + f" with STREAMLEARN_MAX_RECORD_BYTES={limit}" * (limit != Settings().max_record_bytes)


@cache
def _code() -> str:
    package = Path(__file__).parents[1]
    paths = [path for folder in _READING for path in sorted((package / folder).rglob("*.py"))]
    version = next((found.version for found in metadata.distributions(name="streamlearn")), "from a checkout")
    return f"streamlearn {version} ({xxhash.xxh32_hexdigest(b''.join(map(Path.read_bytes, paths)))})"
