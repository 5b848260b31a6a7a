"""Following files or a topic for the daemon, which outlives any one failure."""

import logging
from threading import Event

from streamlearn.errors import StreamlearnError
from streamlearn.service.feeding.destination import LocalDestination
from streamlearn.service.feeding.feed import Feed
from streamlearn.service.feeding.feedable import Feedable
from streamlearn.service.state.context import Context
from streamlearn.sources.follow.source import Followed
from streamlearn.sources.options import Options

_RETRY_SECONDS = 2

logger = logging.getLogger("streamlearn")


class Following:
    def __init__(self, context: Context, stream: str, pattern: str, source: Feedable, options: Options) -> None:
        self._context, self.stream, self.pattern = context, stream, pattern
        self._source, self._options = source, options
        self.failure: str | None = None  # The last one, until something has been committed again

    @property
    def lag_bytes(self) -> int | None:
        """None for a topic, whose lag is in the database."""
        return self._source.lag_bytes if isinstance(self._source, Followed) else None

    def _recover(self, task: str, share: float | None) -> None:
        self.failure = None

    def run(self, stop: Event) -> None:
        """The cursor stays where it is on a failure, so trying again loses nothing."""
        while not stop.is_set():
            try:
                Feed(LocalDestination(self._context, self.stream, self._recover), self._options, False, stop).run(
                    [self._source]
                )
            except Exception as error:
                if str(error) != self.failure:
                    fields = {"stream": self.stream, "path": self.pattern}
                    fault = not isinstance(error, StreamlearnError)
                    logger.error(
                        "Following is held up, and will be retried: %s", error, exc_info=fault, extra={"fields": fields}
                    )
                self.failure = str(error)
                stop.wait(_RETRY_SECONDS)
