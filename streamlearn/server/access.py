"""Who may ask what. A web page on another origin can neither write nor read."""

import hmac
import ipaddress
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from streamlearn.server.problems import Refusal

Headers = Mapping[bytes, bytes]


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    """
    >>> [is_loopback(host) for host in ("localhost", "127.0.0.2", "::1", "0.0.0.0", "127.0.0.1.example.com")]
    [True, True, True, False, False]
    """
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@dataclass(frozen=True)
class Access:
    token: bytes | None = field(default=None, repr=False)
    read_token: bytes | None = field(default=None, repr=False)
    hosts: frozenset[str] | None = frozenset()  # The names that it answers to besides loopback's; None for any

    def check_origin(self, headers: Headers) -> None:
        """A page can point a name of its own at loopback, which makes it our origin in all but the Host header."""
        host = headers.get(b"host", b"").lower()
        if self.hosts is not None and not is_loopback(name := _host_name(host)) and name not in self.hosts:
            raise Refusal(403, "The Host header names another server; if that is this one's name, pass --allow-host.")
        origin = headers.get(b"origin")
        if origin is not None and origin.lower() not in (b"http://" + host, b"https://" + host):
            raise Refusal(403, "Web pages on other origins are refused; a proxy must pass the Host header on.")

    def check_token(self, headers: Headers, writes: bool) -> None:
        if self.token is None and self.read_token is None:
            return
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        full, read = (
            token is not None and hmac.compare_digest(given.strip(), token) for token in (self.token, self.read_token)
        )
        if scheme.lower() != b"bearer" or not (full or read):
            raise Refusal(401, "Send a valid token in the header 'Authorization: Bearer TOKEN'.")
        if writes and not full:
            raise Refusal(403, "This token may only read.")


@lru_cache(maxsize=64)
def _host_name(host: bytes) -> str:
    text = host.decode("latin-1")
    return text[1:].partition("]")[0] if text.startswith("[") else text.partition(":")[0]
