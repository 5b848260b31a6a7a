"""Who may ask what. A web page on another origin can neither write nor read."""

import hmac
import ipaddress
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from streamlearn.server.problems import HttpError

Headers = Mapping[bytes, bytes]


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    """Tell whether a host is this machine alone.

    >>> [is_loopback(host) for host in ("localhost", "127.0.0.2", "::1", "0.0.0.0", "127.0.0.1.example.com")]
    [True, True, True, False, False]
    """
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@dataclass(frozen=True)
class Access:
    """These are the tokens and host names that the daemon accepts."""

    token: bytes | None = field(default=None, repr=False)
    read_token: bytes | None = field(default=None, repr=False)
    hosts: frozenset[str] | None = frozenset()  # It answers to these besides loopback; with None, to any.

    def check_origin(self, headers: Headers) -> None:
        """Refuse pages of other origins. One may point its own name at loopback, which only the Host header shows."""
        host = headers.get(b"host", b"").lower()
        if self.hosts is not None and not is_loopback(name := _host_name(host)) and name not in self.hosts:
            raise HttpError(403, "The Host header names another server; if that is this one's name, pass --allow-host.")
        origin = headers.get(b"origin")
        if origin is not None and not _is_own(origin.lower(), host, headers.get(b"sec-fetch-site")):
            raise HttpError(403, "Web pages on other origins are refused; a proxy must pass the Host header on.")

    def check_token(self, headers: Headers, writes: bool) -> None:
        if self.token is None and self.read_token is None:
            return
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        full, read = (
            token is not None and hmac.compare_digest(given.strip(), token) for token in (self.token, self.read_token)
        )
        if scheme.lower() != b"bearer" or not (full or read):
            raise HttpError(401, "Send a valid token in the header 'Authorization: Bearer TOKEN'.")
        if writes and not full:
            raise HttpError(403, "This token may only read.")


def _is_own(origin: bytes, host: bytes, site: bytes | None) -> bool:
    """Tell whether a request comes from one of the daemon's own pages.

    A proxy may drop the port from the Host, as nginx's `Host $host` does. The browser's Sec-Fetch-Site then tells the
    ports apart. Over plain HTTP to another machine it sends none, and a page on another port passes here, but its
    browser still lets it read no answer, nor send a content type that can write.

    >>> [_is_own(b"http://a:8080", host, None) for host in (b"a:8080", b"a", b"a:8000", b"b")]
    [True, True, False, False]
    """
    scheme, _, address = origin.partition(b"://")
    if scheme not in (b"http", b"https"):
        return False
    name, _, port = address.rpartition(b":")
    return address == host or (name == host and port.isdigit() and site in (None, b"same-origin"))


@lru_cache(maxsize=64)
def _host_name(host: bytes) -> str:
    text = host.decode("latin-1")
    return text[1:].partition("]")[0] if text.startswith("[") else text.partition(":")[0]


@lru_cache(maxsize=64)
def media_type(header: bytes) -> tuple[str, str | None]:
    """Return the body's type and character set.

    >>> media_type(b'Text/CSV; charset="latin-1"')
    ('text/csv', 'latin-1')
    """
    kind, _, parameters = header.decode("latin-1").lower().partition(";")
    charset = parameters.partition("charset=")[2].partition(";")[0].strip(' "')
    return kind.strip(), None if charset in ("", "utf-8", "utf8") else charset


def require_json(headers: Headers) -> None:
    require_type(headers, "application/json")


def require_type(headers: Headers, kind: str) -> None:
    """Refuse any other type. A page on another origin cannot send this one without asking first."""
    if media_type(headers.get(b"content-type", b""))[0] != kind:
        raise HttpError(415, f"Send the body with 'Content-Type: {kind}'.")
