"""The schema, as the newest migration leaves it. docs/storage.md describes it."""

import secrets

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Double,
    ForeignKey,
    ForeignKeyConstraint,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    false,
    text,
)

REVISION = "0002"
VERSION_TABLE = "streamlearn_version"

metadata = MetaData()

_BYTEWISE = Text().with_variant(Text(collation="C"), "postgresql")
_SPECIAL = text("kind != 'events'")


def _stream_id() -> Column[int]:
    return Column("stream_id", ForeignKey("streams.id", ondelete="CASCADE"), primary_key=True)


# Ids are never reused, so that no process takes a new model or stream for a dropped one of the same name.
streams = Table(
    "streams",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    Column("position", BigInteger, nullable=False, default=0),
    Column("rejected", BigInteger, nullable=False, default=0),
    Column("retracted", BigInteger, nullable=False, default=0),
    Column("settled", BigInteger, nullable=False, default=0),
    Column("size", BigInteger, nullable=False, default=0),
    Column("arrival", BigInteger, nullable=False, default=0),
    Column("id_field", Text),
    Column("chain", BigInteger, nullable=False, server_default="0"),
    Column("version", BigInteger, nullable=False, server_default="0"),
    Column("backfills", BigInteger, nullable=False, server_default="0"),
    Column("conflicts", BigInteger, nullable=False, server_default="0"),
    Column("secret", LargeBinary, nullable=False, server_default="", default=lambda: secrets.token_bytes(16)),
    sqlite_autoincrement=True,
)

models = Table(
    "models",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    Column("stream_id", ForeignKey("streams.id", ondelete="CASCADE"), nullable=False),
    Column("spec", Text, nullable=False),
    Column("checksum", Text, nullable=False, server_default=""),
    sqlite_autoincrement=True,
)

# Blobs come last: SQLite reads through a blob to reach any column after it.
segments = Table(
    "segments",
    metadata,
    _stream_id(),
    Column("position", BigInteger, primary_key=True),
    Column("entries", BigInteger, nullable=False),
    Column("kind", Text, nullable=False),
    Column("format", Integer, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("first_arrival", BigInteger, nullable=False),
    Column("last_arrival", BigInteger, nullable=False),
    Column("times", Text, nullable=False),
    Column("layout", Text, nullable=False),
    Column("conventions", Text, nullable=False),
    Column("decimals", Text, nullable=False),
    Column("checksum", Text, nullable=False),
    Column("unread_checksum", Text, nullable=False),
    Column("arrivals", LargeBinary, nullable=False),
    Column("typed", LargeBinary, nullable=False),
    Column("unread", LargeBinary, nullable=False),
    Index("special_segments", "stream_id", "position", sqlite_where=_SPECIAL, postgresql_where=_SPECIAL),
)

# Part of the log: nothing in the database can rebuild these. Part 0 is the header.
backfill_statistics = Table(
    "backfill_statistics",
    metadata,
    _stream_id(),
    Column("spec_hash", Text, primary_key=True),
    Column("fold_version", Integer, primary_key=True),
    Column("position", BigInteger, primary_key=True),
    Column("part", Integer, primary_key=True),
    Column("checksum", Text, nullable=False),
    Column("data", LargeBinary, nullable=False),
)

# Part of the log: a definition's state where the expired entries end. Part 0 is the summary.
checkpoints = Table(
    "checkpoints",
    metadata,
    _stream_id(),
    Column("spec_hash", Text, primary_key=True),
    Column("part", Integer, primary_key=True),
    Column("checksum", Text, nullable=False),
    Column("data", LargeBinary, nullable=False),
)

# Part of the log: `targets` has the positions of the erased events, as little-endian int64.
erasures = Table(
    "erasures",
    metadata,
    _stream_id(),
    Column("number", Integer, primary_key=True),
    Column("position", BigInteger, nullable=False),
    Column("arrival", BigInteger, nullable=False),
    Column("events", BigInteger, nullable=False),
    Column("finished", Boolean, nullable=False),
    Column("checksum", Text, nullable=False),
    Column("targets", LargeBinary, nullable=False),
)

# The sample of the row hashes of the live events after position `start` and up to `stop`, as JSON
row_samples = Table(
    "row_samples",
    metadata,
    _stream_id(),
    Column("stop", BigInteger, primary_key=True),
    Column("start", BigInteger, nullable=False),
    Column("sample", Text, nullable=False),
)

# The ids of the latest small commits. All others are in `id_runs`.
event_ids = Table(
    "event_ids",
    metadata,
    Column("stream_id", Integer, primary_key=True),  # A foreign key would cost a look-up for each event.
    Column("hash", LargeBinary, primary_key=True),
    Column("position", BigInteger, nullable=False),
    sqlite_with_rowid=False,
)

id_runs = Table(
    "id_runs",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("stream_id", ForeignKey("streams.id", ondelete="CASCADE"), nullable=False),
    Column("node", BigInteger, nullable=False),
    Column("entries", BigInteger, nullable=False),
    Column("width", BigInteger, nullable=False),
    Column("median", BigInteger, nullable=False),
    Column("forgotten", BigInteger, nullable=False),
    Index("id_runs_by_node", "stream_id", "node", "width", "id"),
)

id_pages = Table(
    "id_pages",
    metadata,
    Column("run", ForeignKey("id_runs.id", ondelete="CASCADE"), primary_key=True),
    Column("page", BigInteger, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

replies = Table(
    "replies",
    metadata,
    Column("stream_id", Integer, primary_key=True),  # 0 for a request that is not about one stream's events
    Column("key", _BYTEWISE, primary_key=True),
    Column("expires", BigInteger, nullable=False, default=0),
    Column("request_hash", Text, nullable=False),
    Column("reply", Text, nullable=False),
    Index("replies_by_expiry", "expires"),
)

writers = Table(
    "writers",
    metadata,
    Column("name", Text, primary_key=True),
    Column("serial", BigInteger, nullable=False),
)

rejects = Table(
    "rejects",
    metadata,
    _stream_id(),
    Column("number", BigInteger, primary_key=True),
    Column("position", BigInteger, nullable=False),
    Column("arrival", BigInteger, nullable=False),
    Column("source", Text, nullable=False),
    Column("line", BigInteger, nullable=False),
    Column("reason", Text, nullable=False),
    Column("record", LargeBinary, nullable=False),
    Column("reading", Text),  # The hash of a row of `reject_readings`; null in format 1 and for a backfill
)

reject_counts = Table(
    "reject_counts",
    metadata,
    _stream_id(),
    Column("kept", BigInteger, nullable=False),
    Column("peak", BigInteger, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("dropped", BigInteger, nullable=False),
)

reject_readings = Table(
    "reject_readings",
    metadata,
    _stream_id(),
    Column("hash", Text, primary_key=True),
    Column("reading", JSON, nullable=False),
)

currencies = Table(
    "currencies",
    metadata,
    _stream_id(),
    Column("field", Text, primary_key=True),
    Column("code", Text, nullable=False),
)

cursors = Table(
    "cursors",
    metadata,
    _stream_id(),
    Column("name", Text, primary_key=True),
    Column("version", BigInteger, nullable=False),
    Column("path", Text, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("hash", Text, nullable=False),
    Column("head", Text, nullable=False),
    Column("lines", BigInteger, nullable=False),
    Column("open_line", Boolean, nullable=False),
    Column("again", Boolean, nullable=False),
    Column("conventions", JSON, nullable=False),
    Column("inode", Text),
    Column("modified", BigInteger, nullable=False),
    Column("following", Boolean, nullable=False),
    Column("host", Text),
    Column("sample", Text, nullable=False, server_default=""),
    Column("copied", Boolean, nullable=False, server_default=false()),
    Column("stopped", Text),
    Column("open_start", BigInteger),
    Column("open_entries", JSON, nullable=False, server_default="{}"),
    Index("cursors_by_head", "stream_id", "head"),
    Index("cursors_by_size", "stream_id", "size"),
)

# A report on each source, which holds no event's values. Nothing depends on it.
sources = Table(
    "sources",
    metadata,
    _stream_id(),
    Column("kind", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("activity", JSON, nullable=False),
)

cursor_paths = Table(
    "cursor_paths",
    metadata,
    _stream_id(),
    Column("path_hash", Text, primary_key=True),
    Column("cursor", Text, nullable=False),
)

topics = Table(
    "topics",
    metadata,
    _stream_id(),
    Column("cluster", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("uuid", Text, nullable=False),
    Column("token", Text, nullable=False),
    Column("again", Boolean, nullable=False),
    Column("conventions", JSON, nullable=False),
    Column("checked", BigInteger, nullable=False),
    Column("group_id", Text, nullable=False, server_default=""),
)

topic_partitions = Table(
    "topic_partitions",
    metadata,
    Column("stream_id", Integer, primary_key=True),
    Column("cluster", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("next_offset", BigInteger, nullable=False),
    Column("epoch", Integer),
    Column("tombstones", BigInteger, nullable=False),
    Column("missed", BigInteger, nullable=False),
    Column("end_offset", BigInteger, nullable=False),
    ForeignKeyConstraint(
        ["stream_id", "cluster", "name"], [topics.c.stream_id, topics.c.cluster, topics.c.name], ondelete="CASCADE"
    ),
)

snapshots = Table(
    "snapshots",
    metadata,
    Column("model_id", ForeignKey("models.id", ondelete="CASCADE"), primary_key=True),
    Column("position", BigInteger, primary_key=True),
    Column("fold_version", Integer, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("checksum", Text, nullable=False),
    Column("header", LargeBinary, nullable=False),
    Column("chain", BigInteger),  # Null in those that format 1 saved
)

snapshot_parts = Table(
    "snapshot_parts",
    metadata,
    Column("model_id", Integer, primary_key=True),
    Column("position", BigInteger, primary_key=True),
    Column("part", Integer, primary_key=True),
    Column("checksum", Text, nullable=False),
    Column("data", LargeBinary, nullable=False),
    ForeignKeyConstraint(["model_id", "position"], [snapshots.c.model_id, snapshots.c.position], ondelete="CASCADE"),
)

# The last change of each key that `serve --watch` has logged, with the time of that in seconds since 1970
logged_changes = Table(
    "logged_changes",
    metadata,
    Column("model_id", ForeignKey("models.id", ondelete="CASCADE"), primary_key=True),
    Column("key_hash", Text, primary_key=True),
    Column("noticed_at", BigInteger, nullable=False),
    Column("logged", Double, nullable=False),
)

# Other programs read these two through the view `posteriors`, which shows the rows of the live publications.
publications = Table(
    "publications",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("model_id", ForeignKey("models.id", ondelete="CASCADE"), nullable=False),
    Column("position", BigInteger, nullable=False),
    Column("level", Double, nullable=False),
    Column("rows", BigInteger, nullable=False),
    Column("live", Boolean, nullable=False),
    Column("published_utc", DateTime),
    Index("publications_by_model", "model_id"),
    sqlite_autoincrement=True,
)

published_rows = Table(
    "published_rows",
    metadata,
    Column("publication", BigInteger, primary_key=True),  # A foreign key would delete a million rows at one stroke.
    Column("ordinal", BigInteger, primary_key=True),
    Column("key", _BYTEWISE),
    Column("key1", Text),
    Column("key2", Text),
    Column("key3", Text),
    Column("key4", Text),
    Column("term", Text),
    Column("n", BigInteger, nullable=False),
    Column("mean", Double),
    Column("sd", Double),
    Column("interval_low", Double),
    Column("interval_high", Double),
    Index("published_keys", "publication", "key"),  # SQLite would pass it over in a table without rowids.
)
