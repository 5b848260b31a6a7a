"""What all of the service's jobs share: the store, the streams kept in memory, and a way to show progress."""

from collections.abc import Iterator
from contextlib import contextmanager

from streamlearn.errors import DamagedError, NotFoundError
from streamlearn.service.state.learner import Learner, Reporter
from streamlearn.service.state.monitor import SourceMonitor
from streamlearn.service.state.stream import ResidentStream
from streamlearn.service.tally import Observer
from streamlearn.store import catalog
from streamlearn.store.catalog import Head, StoredModel
from streamlearn.store.connection import Store
from streamlearn.store.log import Log

_LOOKUPS = 100  # One is repeated only if another process has just dropped what it found, or an index is damaged.


class Context:
    """A process has one context for each open database, through which every job finds streams and models."""

    def __init__(self, store: Store, report: Reporter | None = None) -> None:
        self.store = store
        self.report: Reporter = report or (lambda task, share: None)
        self.observe: Observer | None = None
        self.sources = SourceMonitor(store)
        self._streams: dict[int, ResidentStream] = {}
        # Names are only hints, which the stream's fresh definition must bear out.
        self._by_name: dict[str, ResidentStream] = {}
        self._by_model: dict[str, ResidentStream] = {}

    def stream(self, stream_id: int) -> ResidentStream:
        if stream := self._streams.get(stream_id):
            return stream
        return self._streams.setdefault(stream_id, ResidentStream(self.store, stream_id))

    def remembered(self, name: str) -> ResidentStream | None:
        """Return the stream that had this name at the last look, without asking the database."""
        stream = self._by_name.get(name) if isinstance(name, str) else None
        return stream if stream is not None and stream.definition.stream.name == name else None

    def remembered_model(self, name: str) -> tuple[StoredModel, ResidentStream, Head] | None:
        """Return what `model_named` would have at the last look, without asking the database."""
        stream = self._by_model.get(name)
        model = stream and stream.definition.named.get(name)
        return (model, stream, stream.head) if stream and model else None

    def stream_named(self, name: str) -> ResidentStream:
        """Return the stream that has this name now, refreshed."""
        stream = self._by_name.get(name) if isinstance(name, str) else None
        for _ in range(_LOOKUPS):
            if stream is not None and self._refreshed(stream) and stream.definition.stream.name == name:
                return stream
            found = self.store.reading(lambda connection: catalog.stream_named(connection, name))
            stream = self._by_name[name] = self.stream(found.id)
            stream.reload()
        raise _damaged_name(name)

    def model_named(self, name: str) -> tuple[StoredModel, ResidentStream, Head]:
        """Return the model that has this name now, with its stream and where that ends."""
        stream = self._by_model.get(name) if isinstance(name, str) else None
        for _ in range(_LOOKUPS):
            if stream is not None:
                head = self._refreshed(stream)
                model = stream.definition.named.get(name)
                if head and model:
                    return model, stream, head
            found = self.store.reading(lambda connection: catalog.model_named(connection, name))
            stream = self._by_model[name] = self.stream(found.stream_id)
            stream.reload()
        raise _damaged_name(name)

    def _refreshed(self, stream: ResidentStream) -> Head | None:
        try:
            return stream.refresh()
        except NotFoundError:
            self._streams.pop(stream.id, None)
            for names in self._by_name, self._by_model:
                for name in [name for name, named in list(names.items()) if named is stream]:
                    names.pop(name, None)
            return None

    def forget_dropped(self) -> None:
        """Free the memory of the streams and models that any process has dropped."""
        for stream in list(self._streams.values()):
            self._refreshed(stream)

    def log(self, stream_id: int) -> Log:
        return self.stream(stream_id).log

    @contextmanager
    def learner(self, model: StoredModel, position: int) -> Iterator[Learner]:
        """Lend the model at a position, for the caller alone."""
        stream = self.stream(model.stream_id)
        stream.refresh()
        learner = stream.acquire_at(model, position, None, self.report)
        try:
            yield learner
        finally:
            stream.release(learner)


def _damaged_name(name: str) -> DamagedError:
    return DamagedError(f"The database's record of the name {name!r} is damaged; restore it from a backup.")
