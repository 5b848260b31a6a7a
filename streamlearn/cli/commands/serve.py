"""The command that runs the daemon, and what it reads from its environment."""

import os
from pathlib import Path
from typing import Any

import click

from streamlearn.cli.options import kafka_config_option, parse_seconds, reading_options
from streamlearn.cli.session import Command, Session, stop_on_signals


@click.command(cls=Command, has_csv=False)
@click.pass_obj
@click.option("--host", default="127.0.0.1", show_default=True, help="Any but a loopback address needs a token.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 takes a free one.")
@click.option(
    "--follow", metavar="STREAM=PATH", multiple=True, help="Feed a growing file, glob or kafka:// topic. Repeatable."
)
@click.option(
    "--watch", metavar="NAME", multiple=True, help="Log a model's changes, and export its metrics. Repeatable."
)
@click.option("--token-file", type=Path, metavar="FILE", help="Holds the bearer token.  [default: $STREAMLEARN_TOKEN]")
@click.option(
    "--read-token-file", type=Path, metavar="FILE", help="A read-only one.  [default: $STREAMLEARN_READ_TOKEN]"
)
@click.option("--allow-host", metavar="NAME", multiple=True, help="Answer to this name too, as behind a proxy.")
@kafka_config_option
@click.option(
    "--publish-every", metavar="30s|5m", callback=parse_seconds, help="Publish every model, and again so often."
)
@click.option(
    "--keep", metavar="STREAM=90d", multiple=True, help="Keep expiring the stream's older events. Repeatable."
)
@reading_options
def serve(
    session: Session,
    host: str,
    port: int,
    follow: tuple[str, ...],
    watch: tuple[str, ...],
    allow_host: tuple[str, ...],
    token_file: Path | None,
    read_token_file: Path | None,
    kafka_config: Path | None,
    publish_every: float | None,
    keep: tuple[str, ...],
    **reading: Any,
) -> None:
    """Run the daemon: HTTP, the dashboard, followed files and upkeep.

    It runs until SIGINT or SIGTERM, and logs JSON lines to standard error. The options for reading
    apply to followed files and topics.

    \b
    Example:
      streamlearn serve --port 8000 --follow 'cats=/var/log/game/*.jsonl'
    """
    from streamlearn.server.access import Access, is_loopback
    from streamlearn.server.run import ServeError, listen, log_as_json
    from streamlearn.server.run import serve as serve_http

    token = _token("STREAMLEARN_TOKEN", token_file)
    read_token = _token("STREAMLEARN_READ_TOKEN", read_token_file)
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
    kept = [word.partition("=") for word in keep]
    if not all(stream and duration for stream, _, duration in kept):
        raise click.UsageError("--keep takes STREAM=DURATION, as in site=90d.")
    with listen(host, port) as listener, stop_on_signals() as stop:
        db = session.open(create=True, progress=False)
        daemon = db.daemon()
        for stream, _, path in pairs:
            daemon.follow(stream, path, kafka_config, **reading)
        for name in watch:
            daemon.watch(name)
        if publish_every:
            daemon.publish_every(publish_every)
        for stream, _, duration in kept:
            daemon.keep(stream, duration)
        log_as_json()
        serve_http(db, daemon, listener, Access(token, read_token, hosts), stop)


def _token(variable: str, file: Path | None) -> bytes | None:
    """Read a token from its file if one is named, and else from an environment variable."""
    from streamlearn.server.run import ServeError

    try:
        token = file.read_bytes() if file else os.environb.get(variable.encode())
    except OSError as error:
        raise ServeError(f"Cannot read the token from {file}: {error.strerror}.") from None
    if token is not None and len(token.split()) != 1:  # An empty one must not pass for "no token needed".
        raise ServeError(f"The token in {file or variable} must be one word.")
    return token and token.strip()
