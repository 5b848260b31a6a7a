"""What the serve command reads from its options and its environment."""

import os
from pathlib import Path
from typing import Unpack

import click

from streamlearn.cli.door import Door, stop_on_signals
from streamlearn.server.access import Access, is_loopback
from streamlearn.server.logs import log_as_json
from streamlearn.server.run import ServeError, listen, serve
from streamlearn.service.options import ReadingOptions


def run_daemon(
    door: Door,
    host: str,
    port: int,
    follow: tuple[str, ...],
    allow_host: tuple[str, ...],
    token_file: Path | None,
    read_token_file: Path | None,
    kafka_config: Path | None,
    publish_every: float | None,
    **reading: Unpack[ReadingOptions],
) -> None:
    token, read_token = _token("STREAMLEARN_TOKEN", token_file), _token("STREAMLEARN_READ_TOKEN", read_token_file)
    if not is_loopback(host) and not (token or read_token):
        raise ServeError(
            f"Others could reach {host!r}, so it needs a token: set STREAMLEARN_TOKEN or pass --token-file."
        )
    if token and token == read_token:
        raise ServeError("The read-only token must differ from the full one.")
    hosts = frozenset(name.lower() for name in allow_host) if allow_host or is_loopback(host) else None
    pairs = [word.partition("=") for word in follow]
    if not all(stream and path for stream, _, path in pairs):
        raise click.UsageError("--follow takes STREAM=PATH.")
    with listen(host, port) as listener, stop_on_signals() as stop:
        db = door.open(create=True, progress=False)
        daemon = db.daemon()
        for stream, _, path in pairs:
            daemon.follow(stream, path, kafka_config, **reading)
        if publish_every:
            daemon.publish_every(publish_every)
        log_as_json()
        serve(db, daemon, listener, Access(token, read_token, hosts), stop)


def _token(variable: str, file: Path | None) -> bytes | None:
    try:
        token = file.read_bytes() if file else os.environb.get(variable.encode())
    except OSError as error:
        raise ServeError(f"Cannot read the token from {file}: {error.strerror}.") from None
    if token is not None and len(token.split()) != 1:  # An empty one must not pass for "no token needed".
        raise ServeError(f"The token in {file or variable} must be one word.")
    return token and token.strip()
