"""The limits on input, as listed in docs/limits.md."""

import os
import sys
from decimal import Context, Decimal
from functools import cache

from pydantic import BaseModel, PositiveFloat, PositiveInt, ValidationError

from streamlearn.errors import LimitError

MAX_MAGNITUDE = 1e60  # A weight times two features then stays far inside float64's range.
MAX_ORDER = 20
MAX_NESTING = 32
MAX_EXPRESSION_LENGTH = 4000
MAX_EXPRESSION_DEPTH = 64
MAX_KEY_BYTES = 1024
MAX_PREDICTED_TRIALS = 10_000_000


@cache
def largest(order: int) -> float:
    """Return the largest value whose powers are within the limit.

    `decimal`, unlike `pow`, gives the same on every machine.
    """
    if order == 0:
        return sys.float_info.max
    context = Context(prec=30)
    return float(context.power(Decimal(repr(MAX_MAGNITUDE)), context.divide(1, order)))


class Settings(BaseModel, frozen=True):
    """The limits that an environment variable can move, such as STREAMLEARN_MAX_COLUMNS."""

    max_record_bytes: PositiveInt = 2**20
    max_columns: PositiveInt = 2048
    max_model_bytes: PositiveInt = 4 * 2**30
    max_body_bytes: PositiveInt = 64 * 2**20
    max_request_bytes: PositiveInt = 512 * 2**20
    max_rejects: PositiveInt = 1_000_000
    max_reject_bytes: PositiveInt = 256 * 2**20
    max_requests: PositiveInt = 2048
    max_connections: PositiveInt = 4096
    header_seconds: PositiveFloat = 10
    body_seconds: PositiveFloat = 60
    keep_alive_seconds: PositiveInt = 75  # Longer than the 60 s of common proxies, so that they are the ones to close.
    max_half_lives_ahead: PositiveFloat = 1
    lock_timeout_seconds: PositiveFloat = 30
    key_lifetime_seconds: PositiveFloat = 86_400
    reply_seconds: PositiveFloat = 600
    retry_seconds: PositiveFloat = 60


def settings() -> Settings:
    given = {name: value for name in Settings.model_fields if (value := os.getenv(f"STREAMLEARN_{name.upper()}"))}
    try:
        return Settings.model_validate(given)
    except ValidationError as error:
        name = str(error.errors()[0]["loc"][0])
        raise LimitError(f"STREAMLEARN_{name.upper()} must be a positive number, not {given[name]!r}.") from None
