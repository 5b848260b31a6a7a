"""The daemon: HTTP, followed files and upkeep, from start to a clean stop."""

import logging
import socket
from collections.abc import Iterator
from contextlib import closing
from threading import Event
from typing import Any, cast

import uvicorn
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from streamlearn.errors import StoreError, StreamlearnError
from streamlearn.limits import settings
from streamlearn.server.access import Access
from streamlearn.server.connections import Connections
from streamlearn.server.events import EventsRoute
from streamlearn.server.gate import Gate, Shortcut
from streamlearn.server.memory import MemoryBudget
from streamlearn.server.metrics import Metrics, topic_gauges
from streamlearn.server.predictions import PredictRoute
from streamlearn.server.routes import create_app
from streamlearn.service.database import Database
from streamlearn.service.serving.daemon import Daemon

_DRAIN_SECONDS = 20

logger = logging.getLogger("streamlearn")


class ServeError(StreamlearnError):
    """The daemon cannot start."""


class _Server(uvicorn.Server):
    """A server that also heeds a signal which came before uvicorn had set its own handlers."""

    def __init__(self, config: uvicorn.Config, stop: Event) -> None:
        super().__init__(config)
        self._stop = stop

    async def on_tick(self, counter: int) -> bool:
        return await super().on_tick(counter) or self._stop.is_set()


def listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address[:2], family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        reason = str(getattr(error, "strerror", None) or error).partition(" (")[0]
        raise ServeError(f"Cannot listen on {host}, port {port}: {reason}.") from None


def serve(db: Database, daemon: Daemon, listener: socket.socket, access: Access, stop: Event) -> None:
    """Until SIGINT or SIGTERM. Requests under way are then answered, and what has been read is committed."""
    metrics, memory = Metrics(), MemoryBudget()
    daemon.observe(metrics.observe)
    with (
        closing(EventsRoute(daemon.intake, memory)) as events,
        closing(PredictRoute(db, memory)) as predict,
        daemon.running(stop),
    ):
        shortcuts: dict[tuple[str, str], Shortcut] = {("streams", "events"): events, ("models", "predict"): predict}
        gate = Gate(create_app(db, daemon, events, predict, metrics), access, shortcuts, memory)
        metrics.gauges.append(lambda: _gauges(daemon, gate))
        host, port = listener.getsockname()[:2]
        url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
        logger.info("Listening on %s", url, extra={"fields": {"url": url, "database": db.name}})
        config = uvicorn.Config(
            gate,
            interface="asgi3",
            lifespan="off",
            http=cast(Any, Connections()),  # uvicorn only calls it, though its annotation asks for a class.
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=settings().keep_alive_seconds,
            timeout_graceful_shutdown=_DRAIN_SECONDS,
        )
        _Server(config, stop).run([listener])
    logger.info("Stopped")


def _gauges(daemon: Daemon, gate: Gate) -> Iterator[Metric]:
    yield GaugeMetricFamily("streamlearn_requests_in_flight", "Requests read but not yet answered", gate.requests)
    responses = CounterMetricFamily("streamlearn_responses", "HTTP responses", labels=["status"])
    for status, count in list(gate.statuses.items()):
        responses.add_metric([str(status)], count)
    lag = GaugeMetricFamily(
        "streamlearn_lag_bytes", "Written to followed files, and not yet read", labels=["stream", "path"]
    )
    for following in daemon.followed:
        if following.lag_bytes is not None:
            lag.add_metric([following.stream, following.pattern], following.lag_bytes)
    positions = GaugeMetricFamily(
        "streamlearn_position", "Entries in a stream's log, from any process", labels=["stream"]
    )
    try:
        for stream, position in daemon.positions().items():
            positions.add_metric([stream], position)
        yield from topic_gauges(daemon.topics())
    except StoreError:
        pass  # The other figures matter most when the database is away.
    yield from (responses, lag, positions)
