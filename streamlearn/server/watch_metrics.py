"""What the daemon tells Prometheus about the models that it watches."""

from collections.abc import Iterable, Iterator
from itertools import islice
from math import nan
from typing import Any

from prometheus_client.core import GaugeMetricFamily, Metric

from streamlearn.families.contract import Posterior
from streamlearn.service.serving.watch import Watch, key_label

_MAX_TERMS = 20

_OF_MODELS = {
    "watch_failing": "1 while the watch cannot go on; the daemon's log says why",
    "watch_position": "The position up to which the watch has looked",
    "watch_changes": "The changes of all keys that the watch has found, which can fall when it reads the log again",
}
_OF_KEYS = {
    "posterior_events": "The events or units behind a key's posterior",
    "change_timestamp_seconds": "When a key's last change was first logged",
    "change_position": "The position of the first event after a key's last change",
    "change_before": "The mean before a key's last change",
    "change_after": "The mean between a key's last change and its being logged",
}
_OF_TERMS = {
    "posterior_mean": "The posterior mean",
    "posterior_low": "The lower end of the 95% interval",
    "posterior_high": "The upper end of the 95% interval",
}


def watch_gauges(watches: Iterable[Watch]) -> Iterator[Metric]:
    """Yield what each watch last knew, without asking the database."""
    gauges = {
        name: GaugeMetricFamily(f"streamlearn_{name}", about, labels=["model", *labels])
        for abouts, labels in [(_OF_MODELS, []), (_OF_KEYS, ["key"]), (_OF_TERMS, ["key", "term"])]
        for name, about in abouts.items()
    }

    def add(labels: list[str], **values: float | None) -> None:
        for name, value in values.items():
            gauges[name].add_metric(labels, nan if value is None else value)

    for watch in watches:
        add([watch.name], watch_failing=watch.is_failing)
        if (watched := watch.watched) is None:
            continue
        add([watch.name], watch_position=watched.position, watch_changes=watched.changes)
        for label, (change, logged) in watched.latest.items():
            add([watch.name, label], change_timestamp_seconds=logged, change_position=change.position)
            add([watch.name, label], change_before=change.before, change_after=change.after)
        for posterior in watched.posteriors:
            labels = [watch.name, key_label(posterior.key)]
            add(labels, posterior_events=posterior.n)
            for term, mean, (low, high) in islice(_estimates(posterior), _MAX_TERMS):
                add([*labels, term], posterior_mean=mean, posterior_low=low, posterior_high=high)
    if gauges["watch_failing"].samples:
        yield from gauges.values()


def _estimates(posterior: Posterior) -> Iterator[tuple[str, Any, Any]]:
    """Yield each term with its mean and interval. A model of one quantity has the one term ""."""
    if isinstance(posterior.mean, list):
        return zip(posterior.terms, posterior.mean, posterior.interval, strict=True)
    return iter([("", posterior.mean, posterior.interval)] if not hasattr(posterior, "terms") else [])
