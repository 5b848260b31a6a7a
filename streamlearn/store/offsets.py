"""How far each Kafka topic has been read. Whoever changes a topic has locked its stream."""

from collections.abc import Mapping
from dataclasses import asdict, fields
from pathlib import Path

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from streamlearn.batch import Partition, Topic
from streamlearn.store.tables import topic_partitions, topics

_TOPIC = [field.name for field in fields(Topic) if field.name != "partitions"]
_PARTITION = [field.name for field in fields(Partition)]
_POSTGRES_HOME = """
SELECT system_identifier || '/' || oid FROM pg_control_system(), pg_database WHERE datname = current_database()
"""


def find(connection: Connection, stream_id: int, name: str | None = None) -> list[Topic]:
    """Return the stream's topics, or those of one name."""
    key = {"stream_id": stream_id} | ({} if name is None else {"name": name})
    rows = connection.execute(select(topics).filter_by(**key).order_by(topics.c.name, topics.c.cluster)).mappings()
    found = {(row["cluster"], row["name"]): Topic(partitions={}, **{n: row[n] for n in _TOPIC}) for row in rows}
    query = select(topic_partitions).filter_by(**key).order_by(topic_partitions.c.number)
    for row in connection.execute(query).mappings() if found else ():
        found[row["cluster"], row["name"]].partitions[row["number"]] = Partition(*(row[n] for n in _PARTITION))
    return list(found.values())


def add(connection: Connection, stream_id: int, topic: Topic) -> None:
    connection.execute(insert(topics), {"stream_id": stream_id, **{name: getattr(topic, name) for name in _TOPIC}})
    rows = [{**_key(stream_id, topic), "number": number, **asdict(at)} for number, at in topic.partitions.items()]
    connection.execute(insert(topic_partitions), rows)


def advance(connection: Connection, stream_id: int, before: Topic, after: Topic) -> bool:
    """Store the partitions that have moved if they still stand as `before`, and tell whether they did."""
    moved = {number: at for number, at in after.partitions.items() if at != before.partitions[number]}
    stored = _stored(connection, stream_id, before)
    if not stored or any(stored.partitions[number] != before.partitions[number] for number in moved):
        return False
    columns = [name for name in _PARTITION if name != "end_offset"]
    _change(connection, stream_id, after, {n: {name: getattr(at, name) for name in columns} for n, at in moved.items()})
    if after.conventions != before.conventions:
        connection.execute(update(topics).filter_by(**_key(stream_id, after)).values(conventions=after.conventions))
    return True


def swap(connection: Connection, stream_id: int, before: Topic | None, after: Topic) -> bool:
    """Store a topic whole if it still stands as `before`, and tell whether it did."""
    stored = next((t for t in find(connection, stream_id, after.name) if t.cluster == after.cluster), None)
    if (stored and (stored.uuid, stored.partitions)) != (before and (before.uuid, before.partitions)):
        return False
    connection.execute(delete(topics).filter_by(**_key(stream_id, after)))
    add(connection, stream_id, after)
    return True


def note_ends(connection: Connection, stream_id: int, topic: Topic, ends: Mapping[int, int], time: int) -> None:
    if _stored(connection, stream_id, topic):
        _change(connection, stream_id, topic, {number: {"end_offset": end} for number, end in ends.items()})
        connection.execute(update(topics).filter_by(**_key(stream_id, topic)).values(checked=time))


def note_group(connection: Connection, stream_id: int, topic: Topic, group_id: str) -> None:
    connection.execute(update(topics).filter_by(**_key(stream_id, topic)).values(group_id=group_id))


def close(connection: Connection, stream_id: int, topic: Topic) -> None:
    """End a feed of this topic: its --again is over."""
    connection.execute(update(topics).filter_by(**_key(stream_id, topic)).values(again=False))


def home(connection: Connection) -> str:
    """Return what tells this database from its copies, and is the same for every process that opens it."""
    if connection.dialect.name == "postgresql":
        return str(connection.exec_driver_sql(_POSTGRES_HOME).scalar())
    return str(Path(connection.exec_driver_sql("PRAGMA database_list").all()[0].file).stat().st_ino)


def _key(stream_id: int, topic: Topic) -> dict[str, object]:
    return {"stream_id": stream_id, "cluster": topic.cluster, "name": topic.name}


def _stored(connection: Connection, stream_id: int, topic: Topic) -> Topic | None:
    found = find(connection, stream_id, topic.name)
    return next((other for other in found if (other.cluster, other.uuid) == (topic.cluster, topic.uuid)), None)


def _change(connection: Connection, stream_id: int, topic: Topic, changes: Mapping[int, Mapping[str, object]]) -> None:
    query = update(topic_partitions).filter_by(**_key(stream_id, topic), number=bindparam("partition"))
    connection.execute(query, [{"partition": number, **values} for number, values in changes.items()])
