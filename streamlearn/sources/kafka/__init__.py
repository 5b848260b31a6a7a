"""Kafka topics.

An `address` names a topic and holds the client's properties. The `cluster` is asked what the topic holds, and `resume`
decides from that where to go on. The `consumers` fetch `messages`, and share the partitions with other processes.
The `registry` decodes the messages that name a schema. `address` and `resume` do without confluent-kafka.
"""
