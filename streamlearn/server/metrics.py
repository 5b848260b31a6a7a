"""What the daemon tells Prometheus."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from streamlearn.readable import truncate
from streamlearn.service.results import ModelHealth, SourceStatus, TopicStatus
from streamlearn.service.tally import Tally

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_ERROR_CHARACTERS = 300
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


def source_gauges(sources: Mapping[str, list[SourceStatus]]) -> Iterator[Metric]:
    """Yield the figures of each stream's sources, whichever process reads them."""
    labels = ["stream", "kind", "source"]

    def gauge(name: str, about: str, *more: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(f"streamlearn_source_{name}", about, labels=[*labels, *more])

    records = CounterMetricFamily("streamlearn_source_records", "Records read", labels=[*labels, "outcome"])
    refusals = CounterMetricFamily("streamlearn_source_refusals", "Requests or readings that failed", labels=labels)
    last_event = gauge("last_event_timestamp_seconds", "When the last event was accepted")
    lag = gauge("lag", "Written, and not yet read", "unit")
    error = gauge("error_timestamp_seconds", "When the last error was last seen", "error")
    warning = gauge("warning", "1 while the source needs attention")
    for stream, found in sources.items():
        for source in found:
            names = [stream, source.kind, source.name]
            for outcome in "accepted", "duplicates", "rejected":
                records.add_metric([*names, outcome], getattr(source, outcome))
            refusals.add_metric(names, source.refused)
            warning.add_metric(names, source.warning is not None)
            if source.last_event:
                last_event.add_metric(names, source.last_event.timestamp())
            if source.lag is not None and source.lag_unit:
                lag.add_metric([*names, source.lag_unit], source.lag)
            if source.error and source.failed:
                error.add_metric([*names, truncate(source.error, _ERROR_CHARACTERS)], source.failed.timestamp())
    yield from (records, refusals, last_event, lag, error, warning)


def model_gauges(models: Iterable[tuple[str, ModelHealth]]) -> Iterator[Metric]:
    """Yield what each model of a stream has left out of the whole log."""
    labels = ["stream", "model"]
    skipped = GaugeMetricFamily("streamlearn_model_skipped", "Events or units of no use to a model", labels=labels)
    ignored = GaugeMetricFamily("streamlearn_model_ignored", "Events or units that --where leaves out", labels=labels)
    warning = GaugeMetricFamily("streamlearn_model_warning", "1 while a model needs attention", labels=labels)
    for stream, model in models:
        names = [stream, model.model]
        warning.add_metric(names, model.warning is not None)
        if model.skipped is not None:
            skipped.add_metric(names, sum(model.skipped.values()))
            ignored.add_metric(names, model.ignored or 0)
    yield from (skipped, ignored, warning)
