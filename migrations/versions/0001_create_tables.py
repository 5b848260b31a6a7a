"""Create the tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "event_ids",
        sa.Column("stream_id", sa.Integer, nullable=False),
        sa.Column("id", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=False),
        sa.Column("position", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("stream_id", "id"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "published_rows",
        sa.Column("publication", sa.BigInteger, nullable=False),
        sa.Column("ordinal", sa.BigInteger, nullable=False),
        sa.Column("key", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=True),
        sa.Column("key1", sa.Text, nullable=True),
        sa.Column("key2", sa.Text, nullable=True),
        sa.Column("key3", sa.Text, nullable=True),
        sa.Column("key4", sa.Text, nullable=True),
        sa.Column("term", sa.Text, nullable=True),
        sa.Column("n", sa.BigInteger, nullable=False),
        sa.Column("mean", sa.Double, nullable=True),
        sa.Column("sd", sa.Double, nullable=True),
        sa.Column("interval_low", sa.Double, nullable=True),
        sa.Column("interval_high", sa.Double, nullable=True),
        sa.PrimaryKeyConstraint("publication", "ordinal"),
    )
    op.create_index("published_keys", "published_rows", ["publication", "key"], unique=False)
    op.create_table(
        "replies",
        sa.Column("stream_id", sa.Integer, nullable=False),
        sa.Column("key", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=False),
        sa.Column("expires", sa.BigInteger, nullable=False),
        sa.Column("request_hash", sa.Text, nullable=False),
        sa.Column("reply", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("stream_id", "key"),
    )
    op.create_index("replies_by_expiry", "replies", ["expires"], unique=False)
    op.create_table(
        "streams",
        sa.Column("id", sa.Integer, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("position", sa.BigInteger, nullable=False),
        sa.Column("rejected", sa.BigInteger, nullable=False),
        sa.Column("retracted", sa.BigInteger, nullable=False),
        sa.Column("settled", sa.BigInteger, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("arrival", sa.BigInteger, nullable=False),
        sa.Column("fields", sa.JSON, nullable=False),
        sa.Column("id_field", sa.Text, nullable=True),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("name"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "writers",
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("serial", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "backfill_statistics",
        sa.Column("stream_id", sa.Integer, nullable=False),
        sa.Column("spec_hash", sa.Text, nullable=False),
        sa.Column("fold_version", sa.Integer, nullable=False),
        sa.Column("position", sa.BigInteger, nullable=False),
        sa.Column("part", sa.Integer, nullable=False),
        sa.Column("checksum", sa.Text, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.ForeignKeyConstraint(["stream_id"], ["streams.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("stream_id", "spec_hash", "fold_version", "position", "part"),
    )
    op.create_table(
        "cursor_paths",
        sa.Column("stream_id", sa.Integer, nullable=False),
        sa.Column("path_hash", sa.Text, nullable=False),
        sa.Column("cursor", sa.Text, nullable=False),
        sa.ForeignKeyConstraint(["stream_id"], ["streams.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("stream_id", "path_hash"),
    )
    op.create_table(
        "cursors",
        sa.Column("stream_id", sa.Integer, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("version", sa.BigInteger, nullable=False),
        sa.Column("path", sa.Text, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("hash", sa.Text, nullable=False),
        sa.Column("head", sa.Text, nullable=False),
        sa.Column("lines", sa.BigInteger, nullable=False),
        sa.Column("open_line", sa.Boolean, nullable=False),
        sa.Column("again", sa.Boolean, nullable=False),
        sa.Column("conventions", sa.JSON, nullable=False),
        sa.Column("inode", sa.Text, nullable=True),
        sa.Column("modified", sa.BigInteger, nullable=False),
        sa.Column("following", sa.Boolean, nullable=False),
        sa.Column("host", sa.Text, nullable=True),
        sa.ForeignKeyConstraint(["stream_id"], ["streams.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("stream_id", "name"),
    )
    op.create_index("cursors_by_head", "cursors", ["stream_id", "head"], unique=False)
    op.create_table(
        "models",
        sa.Column("id", sa.Integer, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("stream_id", sa.Integer, nullable=False),
        sa.Column("spec", sa.Text, nullable=False),
        sa.ForeignKeyConstraint(["stream_id"], ["streams.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("name"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "rejects",
        sa.Column("stream_id", sa.Integer, nullable=False),
        sa.Column("number", sa.BigInteger, nullable=False),
        sa.Column("position", sa.BigInteger, nullable=False),
        sa.Column("arrival", sa.BigInteger, nullable=False),
        sa.Column("source", sa.Text, nullable=False),
        sa.Column("line", sa.BigInteger, nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("record", sa.LargeBinary, nullable=False),
        sa.ForeignKeyConstraint(["stream_id"], ["streams.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("stream_id", "number"),
    )
    op.create_table(
        "segments",
        sa.Column("stream_id", sa.Integer, nullable=False),
        sa.Column("position", sa.BigInteger, nullable=False),
        sa.Column("entries", sa.BigInteger, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("format", sa.Integer, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("first_arrival", sa.BigInteger, nullable=False),
        sa.Column("last_arrival", sa.BigInteger, nullable=False),
        sa.Column("times", sa.Text, nullable=False),
        sa.Column("layout", sa.Text, nullable=False),
        sa.Column("conventions", sa.Text, nullable=False),
        sa.Column("decimals", sa.Text, nullable=False),
        sa.Column("checksum", sa.Text, nullable=False),
        sa.Column("unread_checksum", sa.Text, nullable=False),
        sa.Column("arrivals", sa.LargeBinary, nullable=False),
        sa.Column("typed", sa.LargeBinary, nullable=False),
        sa.Column("unread", sa.LargeBinary, nullable=False),
        sa.ForeignKeyConstraint(["stream_id"], ["streams.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("stream_id", "position"),
    )
    op.create_index(
        "special_segments",
        "segments",
        ["stream_id", "position"],
        unique=False,
        sqlite_where=sa.text("kind != 'events'"),
        postgresql_where=sa.text("kind != 'events'"),
    )
    op.create_table(
        "topics",
        sa.Column("stream_id", sa.Integer, nullable=False),
        sa.Column("cluster", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("uuid", sa.Text, nullable=False),
        sa.Column("token", sa.Text, nullable=False),
        sa.Column("again", sa.Boolean, nullable=False),
        sa.Column("conventions", sa.JSON, nullable=False),
        sa.Column("checked", sa.BigInteger, nullable=False),
        sa.ForeignKeyConstraint(["stream_id"], ["streams.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("stream_id", "cluster", "name"),
    )
    op.create_table(
        "publications",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("model_id", sa.Integer, nullable=False),
        sa.Column("position", sa.BigInteger, nullable=False),
        sa.Column("level", sa.Double, nullable=False),
        sa.Column("rows", sa.BigInteger, nullable=False),
        sa.Column("live", sa.Boolean, nullable=False),
        sa.Column("published_utc", sa.DateTime, nullable=True),
        sa.ForeignKeyConstraint(["model_id"], ["models.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("publications_by_model", "publications", ["model_id"], unique=False)
    op.create_table(
        "snapshots",
        sa.Column("model_id", sa.Integer, nullable=False),
        sa.Column("position", sa.BigInteger, nullable=False),
        sa.Column("fold_version", sa.Integer, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("checksum", sa.Text, nullable=False),
        sa.Column("header", sa.LargeBinary, nullable=False),
        sa.ForeignKeyConstraint(["model_id"], ["models.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("model_id", "position"),
    )
    op.create_table(
        "topic_partitions",
        sa.Column("stream_id", sa.Integer, nullable=False),
        sa.Column("cluster", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("number", sa.Integer, nullable=False),
        sa.Column("next_offset", sa.BigInteger, nullable=False),
        sa.Column("epoch", sa.Integer, nullable=True),
        sa.Column("tombstones", sa.BigInteger, nullable=False),
        sa.Column("missed", sa.BigInteger, nullable=False),
        sa.Column("end_offset", sa.BigInteger, nullable=False),
        sa.ForeignKeyConstraint(
            ["stream_id", "cluster", "name"], ["topics.stream_id", "topics.cluster", "topics.name"], ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("stream_id", "cluster", "name", "number"),
    )
    op.create_table(
        "snapshot_parts",
        sa.Column("model_id", sa.Integer, nullable=False),
        sa.Column("position", sa.BigInteger, nullable=False),
        sa.Column("part", sa.Integer, nullable=False),
        sa.Column("checksum", sa.Text, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.ForeignKeyConstraint(
            ["model_id", "position"], ["snapshots.model_id", "snapshots.position"], ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("model_id", "position", "part"),
    )
    # PostgreSQL would compress each large blob, which takes longer than all the rest of a commit.
    if op.get_bind().dialect.name == "postgresql":
        op.execute("ALTER TABLE segments ALTER typed SET STORAGE EXTERNAL, ALTER unread SET STORAGE EXTERNAL")
        op.execute("ALTER TABLE snapshot_parts ALTER data SET STORAGE EXTERNAL")
        op.execute("ALTER TABLE backfill_statistics ALTER data SET STORAGE EXTERNAL")
    op.execute(
        """
        CREATE VIEW posteriors AS
        SELECT m.name AS model, r.key, r.key1, r.key2, r.key3, r.key4, r.term, r.n, r.mean, r.sd,
               r.interval_low, r.interval_high, p.level, p.position, p.published_utc, r.ordinal
        FROM models m
        JOIN publications p ON p.model_id = m.id
        JOIN published_rows r ON r.publication = p.id
        WHERE p.live
        """
    )
