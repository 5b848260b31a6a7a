"""Feeding from Kafka. The broker is librdkafka's mock, in this process, and shares the cores with each contestant."""

import json
import sys
import time
from functools import partial

from benchmarks.data import path_of
from benchmarks.files import MODELS, compare, feed
from benchmarks.measure import Timing, best_of_rounds, process

MOST_MESSAGES = 3_000_000  # The mock holds them all in memory,
MESSAGES_A_PARTITION = 25_000  # and drops all but 5 MiB of a partition.
SAMPLE = 500_000


def kafka(folder, rows):
    from tests.kafka import Cluster

    rows = min(rows, MOST_MESSAGES)
    with Cluster(-(-rows // MESSAGES_A_PARTITION)) as cluster, path_of(folder, "numbers", "jsonl", rows).open() as file:
        for partition in range(cluster.partitions):
            cluster.send((line.rstrip() for _, line in zip(range(MESSAGES_A_PARTITION), file, strict=False)), partition)
        best = best_of_rounds(
            {"us": partial(ours, folder, cluster, rows), "confluent-kafka + river": partial(peer, cluster, rows)}
        )
    compare(rows, best, "", f"feed {rows:,} messages from Kafka", "us", "confluent-kafka + river", 3)


def ours(folder, cluster, rows):
    timing = feed(folder, MODELS["numbers"], cluster.url)
    assert f"{rows:,}" in timing.output, "the mock has dropped messages"
    return timing


def peer(cluster, rows):
    """The time that all messages would take, from the loop over a sample."""
    sample = min(SAMPLE, rows)
    seconds = process(sys.executable, "-m", "benchmarks.kafka", cluster.brokers, cluster.partitions, sample).output
    return Timing(float(seconds) * rows / sample)


def _river_loop(brokers, partitions, sample):
    """In its quickest form: messages in batches, no group to join, and no offset or event stored."""
    from confluent_kafka import Consumer, TopicPartition
    from river.linear_model import BayesianLinearRegression

    settings = {
        "group.id": "river",
        "enable.auto.commit": False,
        "fetch.queue.backoff.ms": 10,
        "fetch.wait.max.ms": 100,
    }
    model = BayesianLinearRegression()
    with Consumer({"bootstrap.servers": brokers, **settings}) as consumer:
        consumer.assign([TopicPartition("t", number, 0) for number in range(partitions)])
        messages = consumer.consume(1)
        start = time.perf_counter()
        while messages:
            for message in messages:
                event = json.loads(message.value())
                y = event.pop("y")
                model.learn_one(event, y)
            sample -= len(messages)
            messages = consumer.consume(min(sample, 1000)) if sample else []
        return time.perf_counter() - start


if __name__ == "__main__":
    print(_river_loop(sys.argv[1], *map(int, sys.argv[2:])))
