"""What may be shown of a URL, and of a message that quotes one."""

import re
from urllib.parse import unquote

from streamlearn.sources.resume import shown_path

# A password may hold any mark, so one reaches up to the last "@". What Azure writes there is a container.
_USER = re.compile(r"(?<=://)(?:[^/@:\[]*:(?!\d+/).*|[^/]*(?!@\w+\.\w+\.core\.windows\.net))@")
_QUERY = re.compile(r"\?[\w.%-]+=.*")
_HTTP_QUERY = re.compile(r"\?.*")
# Between the URLs of a chain, as in zip://*.csv::s3://logs/a.zip; but not in an IPv6 address or a password
_LINK = re.compile(r"::(?![\w:]*\]|[^/]*@)")


def links(url: str) -> list[str]:
    return _LINK.split(url)


def public(url: str) -> str:
    """A URL without its user, password and query.

    >>> public("zip://a?.csv::sftp://ann:p@ss/word@host:22/logs.zip"), public("https://host/a@b.csv?signature=f00")
    ('zip://a?.csv::sftp://host:22/logs.zip', 'https://host/a@b.csv')
    """
    return shown_path("::".join(_split(link)[0] for link in links(url)))


def scrubbed(text: str, url: str, name: str) -> str:
    """Without the URL's secrets, whole or in pieces. What stands in its file's name is none."""
    found = [secret for link in links(url) for secret in _split(link)[1]]
    pieces = [piece for secret in found for piece in re.split("[:@?&=]", secret) if len(piece) > 7]
    passwords = [secret[:-1].partition(":")[2] for secret in found if secret.endswith("@")]
    spellings = {spelling for secret in (*found, *pieces, *passwords) for spelling in (secret, unquote(secret))}
    for secret in sorted(spellings, key=len, reverse=True):
        if secret not in name:
            text = text.replace(secret, "***")
    return text


def _split(url: str) -> tuple[str, list[str]]:
    """What may be shown, and what may not."""
    secrets = []
    for pattern in _USER, _HTTP_QUERY if url.startswith(("http:", "https:")) else _QUERY:
        secrets += pattern.findall(url)
        url = pattern.sub("", url)
    return url, secrets
