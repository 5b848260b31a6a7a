"""What the daemon tells Prometheus."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from streamlearn.service.results import TopicStatus
from streamlearn.service.tally import Tally

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Metrics(Collector):
    """The counters cover this process since it started. Figures that are read when asked for come from `gauges`."""

    def __init__(self) -> None:
        self.gauges: list[Callable[[], Iterable[Metric]]] = []
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(self)

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(f"streamlearn_{name}", about, ["stream", *labels], registry=registry)

        self._events = counter("events", "Events accepted")
        self._duplicates = counter("duplicates", "Events dropped because their id was taken")
        self._conflicts = counter("conflicts", "Duplicates that held other values than the first event with their id")
        self._rejects = counter("rejects", "Records rejected")
        self._tombstones = counter("tombstones", "Kafka messages without a value")
        self._skips = counter("skips", "Accepted events of no use to a model", "model")
        self._seconds = Histogram(
            "streamlearn_commit_seconds", "The time of a commit", ["stream"], buckets=_BUCKETS, registry=registry
        )
        self._of_stream = cache(self._add_stream)

    def observe(self, stream: str, tally: Tally, seconds: float) -> None:
        events, commit_seconds = self._of_stream(stream)
        events.inc(tally.accepted)
        commit_seconds.observe(seconds)
        if tally.duplicates or tally.rejected or tally.tombstones:
            self._duplicates.labels(stream).inc(tally.duplicates)
            self._conflicts.labels(stream).inc(tally.conflicts.count if tally.conflicts else 0)
            self._rejects.labels(stream).inc(sum(tally.rejected.values()))
            self._tombstones.labels(stream).inc(tally.tombstones)
        for model, reasons in tally.skipped.items():
            self._skips.labels(stream, model).inc(sum(reasons.values()))

    def _add_stream(self, stream: str) -> tuple[Counter, Histogram]:
        """Start all of a stream's counters at 0, and return the two meters that every commit moves."""
        for counter in self._duplicates, self._conflicts, self._rejects, self._tombstones:
            counter.labels(stream)
        return self._events.labels(stream), self._seconds.labels(stream)

    def collect(self) -> Iterable[Metric]:
        return [metric for gauge in self.gauges for metric in gauge()]

    def text(self) -> bytes:
        return generate_latest(self._registry)


def topic_gauges(topics: Mapping[str, list[TopicStatus]]) -> Iterator[Metric]:
    """Yield the lag of each stream's topics, whichever process reads them."""
    labels = ["stream", "topic", "cluster"]
    lag = GaugeMetricFamily("streamlearn_lag_messages", "Offsets not yet read", labels=[*labels, "partition"])
    checked = GaugeMetricFamily(
        "streamlearn_lag_checked_timestamp_seconds", "When a topic's end was last asked for", labels=labels
    )
    for stream, found in topics.items():
        for topic in found:
            names = [stream, topic.topic, topic.cluster]
            checked.add_metric(names, topic.checked.timestamp())
            for partition in topic.partitions:
                lag.add_metric([*names, str(partition.partition)], partition.lag)
    yield from (lag, checked)
