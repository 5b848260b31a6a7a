"""The health of all models for a caller that cannot wait for one of them to catch up, as Prometheus cannot."""

from contextlib import suppress
from threading import Lock, Thread
from typing import NamedTuple

from streamlearn.errors import StreamlearnError
from streamlearn.service.health import model_health
from streamlearn.service.results import ModelHealth
from streamlearn.service.state.context import Context
from streamlearn.store import catalog
from streamlearn.store.catalog import Stream

_WAIT_SECONDS = 1


class _Checked(NamedTuple):
    stream: Stream  # This is the stream as it stood before the check.
    health: ModelHealth


class LatestHealth:
    """This keeps each model's last known health, and checks again those whose stream has moved on."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._checked: dict[str, _Checked] = {}
        self._checking = Lock()

    def of_models(self) -> list[tuple[str, ModelHealth]]:
        """Return each model's stream and health. If a new check takes long, it goes on and the last one serves."""
        if self._checking.acquire(blocking=False):
            thread = Thread(target=self._check, daemon=True)
            thread.start()
            thread.join(_WAIT_SECONDS)
        return [(stream.name, health) for stream, health in list(self._checked.values())]

    def _check(self) -> None:
        try:
            with suppress(StreamlearnError):  # The database is away, or a model has just been dropped.
                with self._context.store.read(patient=False) as connection:
                    streams = {stream.id: stream for stream in catalog.find_streams(connection)}
                    models = {model.name: streams[model.stream_id] for model in catalog.find_models(connection)}
                self._checked = {name: last for name, last in self._checked.items() if name in models}
                for name, stream in models.items():
                    last = self._checked.get(name)
                    if last is None or last.stream.head != stream.head or last.health.n is None:
                        self._checked[name] = _Checked(stream, model_health(self._context, name))
        finally:
            self._checking.release()
