"""librdkafka's mock cluster, which speaks Kafka's protocol on a loopback port. It keeps 5 MiB a partition."""

import ctypes
import json

import confluent_kafka
from confluent_kafka import Consumer, Producer, TopicPartition

# confluent-kafka can start a cluster, but only the C interface can delete a topic or its old messages.
_library = ctypes.CDLL(confluent_kafka.cimpl.__file__)
_POINTER = ctypes.c_void_p
_BROKER = 1
_REQUESTS = {"Fetch": 1, "ListOffsets": 2, "JoinGroup": 11}  # Their numbers in the protocol


def _call(name, *arguments, returns=ctypes.c_int):
    function = getattr(_library, f"rd_kafka_{name}")
    function.restype = returns
    return function(*arguments)


class Cluster:
    """The topic "t", whose partitions the brokers lead in turn, the first broker being the controller.

    Without a `controller` it tells no topic's uuid, like Kafka before 2.8.
    """

    def __init__(self, partitions=3, controller=True, brokers=1):
        settings = _POINTER(_call("conf_new", returns=_POINTER))
        _call("conf_set", settings, b"log_level", b"0", None, ctypes.c_size_t(0))
        self._host = _POINTER(_call("new", 0, settings, None, ctypes.c_size_t(0), returns=_POINTER))
        self._cluster = _POINTER(_call("mock_cluster_new", self._host, brokers, returns=_POINTER))
        self.brokers = self._mock("cluster_bootstraps", returns=ctypes.c_char_p).decode()
        self.url, self.partitions = f"kafka://{self.brokers}/t", partitions
        self._mock("group_initial_rebalance_delay_ms", 0)
        if controller:
            self._mock("set_controller_id", _BROKER)
        self._create()
        for partition in range(partitions if brokers > 1 else 0):
            assert self._mock("partition_set_leader", b"t", partition, _BROKER + partition % brokers) == 0

    def _mock(self, name, *arguments, **options):
        return _call(f"mock_{name}", self._cluster, *arguments, **options)

    def _create(self):
        assert self._mock("topic_create", b"t", self.partitions, 1) == 0
        self.producer = Producer({"bootstrap.servers": self.brokers, "log_level": 0, "enable.idempotence": True})

    def send(self, values, partition=None):
        """Dicts, bytes or None; by default to each partition in turn."""
        for number, value in enumerate(values):
            text = json.dumps(value) if isinstance(value, dict) else value
            self.producer.produce("t", text, partition=number % self.partitions if partition is None else partition)
        assert self.producer.flush(60) == 0

    def expire(self, partition, before):
        start = ctypes.c_int64()
        assert self._mock("partition_delete_records", b"t", partition, ctypes.c_int64(before), ctypes.byref(start)) == 0

    def recreate(self, partitions=None):
        self.partitions = partitions or self.partitions
        assert self._mock("topic_delete", b"t") == 0
        self._create()

    def elect(self, partition):
        """The same leader, in a new epoch."""
        assert self._mock("partition_set_leader", b"t", partition, _BROKER) == 0

    def switch(self, on, broker=_BROKER):
        assert self._mock("broker_set_up" if on else "broker_set_down", broker) == 0

    def coordinate(self, group):
        """Have the first broker coordinate this group."""
        assert self._mock("coordinator_set", b"group", group.encode(), _BROKER) == 0

    def delay(self, broker, seconds):
        assert self._mock("broker_set_rtt", broker, int(seconds * 1000)) == 0

    def reset(self, group, offset, metadata=""):
        """Commit offsets as Kafka's own tool does."""
        with Consumer({"bootstrap.servers": self.brokers, "group.id": group, "log_level": 0}) as consumer:
            places = [TopicPartition("t", number, offset, metadata) for number in range(self.partitions)]
            consumer.commit(offsets=places, asynchronous=False)

    def refuse(self, error):
        assert self._mock("topic_set_error", b"t", error, returns=None) is None

    def advertise(self, port):
        """Send clients to another port of this machine."""
        self._mock("broker_set_host_port", _BROKER, b"127.0.0.1", port, returns=None)

    def fail(self, request, count, error):
        errors = (ctypes.c_int * count)(*[error] * count)
        self._mock("push_request_errors_array", _REQUESTS[request], ctypes.c_size_t(count), errors, returns=None)

    def committed(self, group):
        """As a monitoring tool sees them."""
        with Consumer({"bootstrap.servers": self.brokers, "group.id": group, "log_level": 0}) as consumer:
            places = [TopicPartition("t", number) for number in range(self.partitions)]
            return [place.offset for place in consumer.committed(places, timeout=60)]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.producer = None
        _call("mock_cluster_destroy", self._cluster, returns=None)
        _call("destroy", self._host, returns=None)
