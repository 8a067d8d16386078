"""Create the ledger."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

KeyText = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "alerts",
        sa.Column("stream", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("number", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("alarm", sa.Text(), nullable=False),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("started_at", sa.BigInteger(), nullable=False),
        sa.Column("ended_at", sa.BigInteger(), nullable=True),
        sa.Column("summary", sa.Text(), nullable=False),
        sa.Column("evidence", sa.Text(), nullable=False),
        sa.Column("held", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("stream", "number"),
    )
    op.create_index("alerts_by_end", "alerts", ["stream", "ended_at"])
    op.create_table(
        "attendance",
        sa.Column("since", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("until", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("since"),
    )
    op.create_table(
        "blocks",
        sa.Column("stream", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("block", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("earliest", sa.BigInteger(), nullable=False),
        sa.Column("latest", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("stream", "block"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "editions",
        sa.Column("stream", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("edition", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("settings", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("stream", "edition"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "heads",
        sa.Column("stream", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("kind", sa.Text(), nullable=True),
        sa.Column("edition", sa.Integer(), nullable=False),
        sa.Column("generation", sa.Integer(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("issued", sa.BigInteger(), nullable=False),
        sa.Column("queued", sa.BigInteger(), nullable=False),
        sa.Column("settled", sa.BigInteger(), nullable=False),
        sa.Column("seeds", sa.BigInteger(), nullable=False),
        sa.Column("unmatched", sa.BigInteger(), nullable=False),
        sa.Column("last_settled_at", sa.BigInteger(), nullable=True),
        sa.Column("newest_issued_at", sa.BigInteger(), nullable=True),
        sa.Column("newest_known_at", sa.BigInteger(), nullable=True),
        sa.Column("cut_time", sa.BigInteger(), nullable=True),
        sa.Column("frontier", sa.BigInteger(), nullable=False),
        sa.Column("stale_from", sa.BigInteger(), nullable=True),
        sa.PrimaryKeyConstraint("stream"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "names",
        sa.Column("stream", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("field", KeyText, autoincrement=False, nullable=False),
        sa.Column("name", KeyText, autoincrement=False, nullable=False),
        sa.PrimaryKeyConstraint("stream", "field", "name"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "notes",
        sa.Column("stream", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("name", KeyText, autoincrement=False, nullable=False),
        sa.Column("content", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("stream", "name"),
    )
    op.create_table(
        "outbox",
        sa.Column("stream", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("receiver", KeyText, autoincrement=False, nullable=False),
        sa.Column("queued_at", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("content", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("stream", "receiver", "queued_at"),
    )
    op.create_index("outbox_by_receiver", "outbox", ["receiver", "queued_at", "stream"])
    op.create_table(
        "outcomes",
        sa.Column("stream", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("moment", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("id", KeyText, autoincrement=False, nullable=False),
        sa.Column("series", KeyText, autoincrement=False, nullable=False),
        sa.Column("outcome", sa.Double(), nullable=True),
        sa.Column("outcome_class", sa.Text(), nullable=True),
        sa.Column("known_at", sa.BigInteger(), nullable=False),
        sa.Column("claimed", sa.Boolean(), nullable=False),
        sa.Column("matched", sa.Boolean(), nullable=False),
        sa.Column("revisions", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("stream", "moment", "id", "series"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "pages",
        sa.Column("stream", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("generation", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("name", KeyText, autoincrement=False, nullable=False),
        sa.Column("number", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("settled", sa.BigInteger(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("stream", "generation", "name", "number"),
    )
    op.create_index("pages_by_settled", "pages", ["stream", "generation", "settled"])
    op.create_table(
        "predictions",
        sa.Column("stream", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("number", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("block", sa.Integer(), nullable=False),
        sa.Column("moment", sa.BigInteger(), nullable=False),
        sa.Column("id", KeyText, nullable=False),
        sa.Column("series", KeyText, nullable=False),
        sa.Column("horizon", sa.Integer(), nullable=False),
        sa.Column("claimed", sa.BigInteger(), nullable=False),
        sa.Column("time", sa.BigInteger(), nullable=True),
        sa.Column("issued_at", sa.BigInteger(), nullable=False),
        sa.Column("edition", sa.Integer(), nullable=False),
        sa.Column("seed", sa.Boolean(), nullable=False),
        sa.Column("missed", sa.Integer(), nullable=True),
        sa.Column("warming", sa.Integer(), nullable=False),
        sa.Column("settled_before", sa.BigInteger(), nullable=False),
        sa.Column("issued", sa.LargeBinary(), nullable=False),
        sa.Column("prediction", sa.Double(), nullable=True),
        sa.Column("prediction_lower", sa.Double(), nullable=True),
        sa.Column("prediction_upper", sa.Double(), nullable=True),
        sa.Column("prediction_scale", sa.Double(), nullable=True),
        sa.Column("weight", sa.Double(), nullable=True),
        sa.Column("labels", sa.Text(), nullable=True),
        sa.Column("features", sa.Text(), nullable=True),
        sa.Column("probabilities", sa.Text(), nullable=True),
        sa.Column("revised", sa.Text(), nullable=True),
        sa.Column("learned", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("stream", "number"),
        sqlite_with_rowid=False,
    )
    op.create_index(
        "predictions_by_key", "predictions", ["stream", "moment", "id", "series", "horizon", "claimed"], unique=True
    )
    op.create_index("predictions_by_series", "predictions", ["stream", "block", "series", "number"])
    op.create_table(
        "pulse",
        sa.Column("slot", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("at", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("slot"),
    )
    op.create_table(
        "receivers",
        sa.Column("receiver", KeyText, autoincrement=False, nullable=False),
        sa.Column("holder", sa.Text(), nullable=False),
        sa.Column("until", sa.BigInteger(), nullable=False),
        sa.Column("failures", sa.Integer(), nullable=False),
        sa.Column("repeated_at", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("receiver"),
    )
    op.create_table(
        "replays",
        sa.Column("stream", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("role", KeyText, autoincrement=False, nullable=False),
        sa.Column("edition", sa.Integer(), nullable=False),
        sa.Column("generation", sa.Integer(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("issued", sa.BigInteger(), nullable=False),
        sa.Column("settled", sa.BigInteger(), nullable=False),
        sa.Column("as_revised", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("stream", "role"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "revisions",
        sa.Column("stream", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("moment", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("id", KeyText, autoincrement=False, nullable=False),
        sa.Column("series", KeyText, autoincrement=False, nullable=False),
        sa.Column("revision", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("outcome", sa.Double(), nullable=True),
        sa.Column("outcome_class", sa.Text(), nullable=True),
        sa.Column("revised_at", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("stream", "moment", "id", "series", "revision"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "settlements",
        sa.Column("stream", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("stop", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("run", sa.LargeBinary(), nullable=False),
        sa.Column("queued_at", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("stream", "stop"),
    )
    op.create_table(
        "streams",
        sa.Column("stream", sa.Integer(), nullable=False),
        sa.Column("name", KeyText, nullable=False),
        sa.PrimaryKeyConstraint("stream"),
        sa.UniqueConstraint("name"),
    )
    op.create_table(
        "tallies",
        sa.Column("stream", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("level", sa.Double(), autoincrement=False, nullable=False),
        sa.Column("covered", sa.BigInteger(), nullable=False),
        sa.Column("below", sa.BigInteger(), nullable=False),
        sa.Column("above", sa.BigInteger(), nullable=False),
        sa.Column("outside", sa.BigInteger(), nullable=False),
        sa.Column("recent_settled", sa.BigInteger(), nullable=False),
        sa.Column("recent_coverage", sa.Double(), nullable=True),
        sa.Column("recent_width", sa.Double(), nullable=True),
        sa.Column("recent_unbounded", sa.Double(), nullable=True),
        sa.Column("last", sa.LargeBinary(), nullable=False),
        sa.Column("minutes", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("stream", "level"),
    )
    op.create_table(
        "tickets",
        sa.Column("stream", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("generation", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("span", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("number", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("numbers", sa.LargeBinary(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("stream", "generation", "span", "number"),
    )
