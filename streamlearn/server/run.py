"""The daemon: HTTP, followed files and upkeep, from start to a clean stop."""

import gc
import json
import logging
import socket
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from threading import Event
from typing import Any, cast

import uvicorn
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from streamlearn.errors import StoreError, StreamlearnError
from streamlearn.server.access import Access
from streamlearn.server.batching import forbid_compiling_on_loop
from streamlearn.server.connections import Connections
from streamlearn.server.memory import MemoryBudget
from streamlearn.server.metrics import Metrics, model_gauges, source_gauges, topic_gauges
from streamlearn.server.middleware import Middleware
from streamlearn.server.routes import create_app
from streamlearn.server.short_routes import ShortRoutes
from streamlearn.server.watch_metrics import watch_gauges
from streamlearn.service.database import Database
from streamlearn.service.serving.daemon import Daemon
from streamlearn.service.serving.latest_health import LatestHealth
from streamlearn.service.status import sources

_DRAIN_SECONDS = 20

logger = logging.getLogger("streamlearn")


class ServeError(StreamlearnError):
    """The daemon cannot start."""


class _Server(uvicorn.Server):
    """This server also heeds a signal which came before uvicorn had set its own handlers."""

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
    """Serve until SIGINT or SIGTERM. Requests under way are then answered, and what has been read is committed."""
    metrics, memory = Metrics(), MemoryBudget()
    daemon.observe(metrics.observe)
    forbid_compiling_on_loop()
    saving = daemon.context.sources.saving()
    with saving, closing(ShortRoutes(daemon, access, memory)) as short_routes, daemon.running(stop):
        host, port = listener.getsockname()[:2]
        url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
        logger.info("Listening on %s", url, extra={"fields": {"url": url, "database": db.name}})
        middleware = Middleware(create_app(db, daemon, short_routes, metrics), access, short_routes, memory)
        metrics.gauges.append(partial(_gauges, daemon, middleware, LatestHealth(daemon.context)))
        metrics.gauges.append(lambda: watch_gauges(daemon.watches.values()))
        config = uvicorn.Config(
            middleware,
            interface="asgi3",
            lifespan="off",
            http=cast(Any, Connections(middleware)),  # uvicorn only calls it, so it need not be a class.
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=_DRAIN_SECONDS,
        )
        gc.freeze()  # What has been loaded lives as long as the daemon, so no collection needs to look at it.
        gc.set_threshold(2000)  # The command line collects seldom, which suits only a short run.
        _Server(config, stop).run([listener])
    logger.info("Stopped")


def _gauges(daemon: Daemon, middleware: Middleware, health: LatestHealth) -> Iterator[Metric]:
    yield GaugeMetricFamily("streamlearn_requests_in_flight", "Requests read but not yet answered", middleware.requests)
    responses = CounterMetricFamily("streamlearn_responses", "HTTP responses", labels=["status"])
    for status, count in list(middleware.statuses.items()):
        responses.add_metric([str(status)], count)
    lag = GaugeMetricFamily(
        "streamlearn_lag_bytes", "Written to followed files, and not yet read", labels=["stream", "path"]
    )
    for follower in daemon.followed:
        if follower.lag_bytes is not None:
            lag.add_metric([follower.stream, follower.pattern], follower.lag_bytes)
    positions = GaugeMetricFamily(
        "streamlearn_position", "Entries in a stream's log, from any process", labels=["stream"]
    )
    try:
        for stream, position in daemon.positions().items():
            positions.add_metric([stream], position)
        yield from topic_gauges(daemon.topics())
        yield from source_gauges(sources(daemon.context, patient=False))
        yield from model_gauges(health.of_models())
    except StoreError:
        pass  # The other figures matter most when the database is away.
    yield from (responses, lag, positions)


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        return json.dumps(line | ({"exception": self.formatException(record.exc_info)} if record.exc_info else {}))


def log_as_json() -> None:
    """Write the log to standard error, one JSON object a line."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger("streamlearn").setLevel(logging.INFO)
