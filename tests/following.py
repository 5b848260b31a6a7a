"""A real follower that looks at its files only when a test lets it."""

from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from threading import Event

from streamlearn.sources.follow import source


def hurry(monkeypatch):
    """Have faults reported, and stopped files tried again, at once."""
    monkeypatch.setattr(source, "SETTLE_SECONDS", 0)
    monkeypatch.setattr(source, "REST_FACTOR", 0)


class Stepped:
    def __init__(self, monkeypatch, db, *patterns, **options):
        self._stop, self._idle, self._go = Event(), SimpleQueue(), SimpleQueue()
        monkeypatch.setattr(source, "pause", self._pause)
        self._thread = ThreadPoolExecutor(1)
        self._fed = self._thread.submit(db.feed, "s", *patterns, follow=True, stop=self._stop, **options)
        self._fed.add_done_callback(self._idle.put)
        self._wait()

    def _pause(self, seconds):
        self._idle.put(None)
        self._go.get()

    def _wait(self):
        if ended := self._idle.get(timeout=60):
            ended.result()

    def settle(self):
        """Let it read until it has twice found nothing to do."""
        for _ in range(2):
            self._go.put(None)
            self._wait()

    def stop(self):
        self._stop.set()
        self._go.put(None)
        self._thread.shutdown()
        return self._fed.result()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
