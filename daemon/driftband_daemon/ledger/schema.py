"""The tables. Times are UTC microseconds.

Every key starts with the stream, so that Citus can shard on it. No key column is nullable, because NULLs never
collide: an absent series or id is '', and an absent horizon is -1.
"""

from typing import Any

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, LargeBinary, MetaData, Table, Text, text

from driftband.model.fields import FIELDS

metadata = MetaData()
BLOCK_BITS = 12  # Predictions are grouped, by number, into blocks of 4,096.

_IN_RUN = text("run IS NOT NULL")
KeyText = Text().with_variant(Text(collation="C"), "postgresql")  # Compared as bytes, as in SQLite.


def _key(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False)


def _required(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, nullable=False)


def _zero(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, nullable=False, server_default="0")


def _uncompressed(name: str) -> Column[Any]:
    """For bytes that are rewritten often: compressing them would take a fifth of PostgreSQL's time."""
    return Column(name, LargeBinary, nullable=False, info={"uncompressed": True})


def _by_stream(name: str, *parts: Any, large_rows: bool = False) -> Table:
    # SQLite keeps small rows best inside their primary key's tree, and large ones outside it.
    return Table(name, metadata, _key("stream", Integer), *parts, sqlite_with_rowid=large_rows)


def _other_fields() -> list[Column[Any]]:
    """A column for each of a prediction's fields that is no part of its key. A mapping is JSON."""
    types = {"text": Text, "time": BigInteger, "integer": BigInteger, "number": Double}
    others = [field for field in FIELDS.values() if field.owner == "prediction" and not field.key]
    return [Column(field.name, Text if field.prefix else types[field.type]) for field in others]


def _target() -> list[Column[Any]]:
    # The moment comes first so that new rows land together at the end of the index.
    return [_key("moment", BigInteger), _key("id", KeyText), _key("series", KeyText)]


# A deleted stream keeps its row, under a name that no stream can have. So its number is never used again.
streams = Table(
    "streams",
    metadata,
    Column("stream", Integer, primary_key=True),
    Column("name", KeyText, nullable=False, unique=True),
)

# When each replica last wrote to the ledger to show that it can.
pulse = Table("pulse", metadata, _key("slot", Integer), _required("at", BigInteger))

# A stream's counters, described in `ledger.streams`. Every write to a stream holds the lock on this row.
heads = _by_stream(
    "heads",
    Column("kind", Text),
    _required("edition", Integer),
    _required("generation", Integer),
    _required("size", BigInteger),
    _required("issued", BigInteger),
    _required("queued", BigInteger),
    _required("settled", BigInteger),
    _required("seeds", BigInteger),
    _required("unmatched", BigInteger),
    Column("last_settled_at", BigInteger),
    Column("newest_issued_at", BigInteger),
    Column("cut_time", BigInteger),
    _required("frontier", BigInteger),
    Column("stale_from", BigInteger),
    _zero("settings_change", Integer),
    _zero("journal", BigInteger),
    Column("last_predicted_at", BigInteger),
    Column("idle_from", BigInteger),
    *(_zero(name, BigInteger) for name in ("edits", "settled_seeds", "removed", "struck")),
    _zero("unsaved", BigInteger),
    _zero("ticketed", BigInteger),
    _zero("has_models", Boolean),
    _zero("unlearned", Double),
    Column("rebuild_at", BigInteger),
    Column("total_of", Text),
)

# Described in `ledger.stored_settings`. Settings are JSON.
settings_files = Table(
    "settings_files", metadata, _key("number", Integer), _required("adopted_at", BigInteger), _required("content", Text)
)

# Described in `ledger.journal`.
journal = _by_stream(
    "journal",
    _key("action", KeyText),
    _key("number", BigInteger),
    Column("at", BigInteger),
    _required("actor", Text),
    _required("issued", BigInteger),
    _required("settled", BigInteger),
    _required("details", Text),  # JSON
    Column("rows", LargeBinary),  # Little-endian 64-bit numbers of predictions.
    large_rows=True,
)

# Each version of the settings that has calibrated a stream, as JSON. An edition is the number of a version.
editions = _by_stream("editions", _key("edition", Integer), _required("settings", Text))

# Described in `ledger.names`.
names = _by_stream(
    "names", _key("field", KeyText), _key("name", KeyText), _zero("doubtful", Boolean), _zero("used_from", BigInteger)
)

# Described in `ledger.job_state`.
notes = _by_stream("notes", _key("name", KeyText), _required("content", Text), large_rows=True)

predictions = _by_stream(
    "predictions",
    _key("number", BigInteger),  # The order of issue, from 0 and without gaps.
    _required("block", Integer),
    _required("moment", BigInteger),  # The time where that names the target, otherwise 0.
    _required("id", KeyText),
    _required("series", KeyText),
    _required("horizon", Integer),
    _required("stated_at", BigInteger),  # `issued_at` if the client sent it, otherwise 0.
    Column("time", BigInteger),
    _required("issued_at", BigInteger),
    _required("edition", Integer),
    _required("seed", Boolean),  # Calibrates, but is not counted or shown.
    Column("missed", Integer),  # A bit for each of the edition's levels; NULL while pending.
    _required("warming", Integer),  # Which levels were warming up or provisional; see `issued.pack_status`.
    _required("settled_before", BigInteger),
    _required("issued", LargeBinary),  # As `Stored.issued`.
    *_other_fields(),
    Column("revised", Text),  # JSON: the outcome, if it has been revised since it was queued.
    Column("learned", Text),  # The revision that the calibrator has taken in, if any.
    Column("served", Text),  # JSON: the band that the client used without the service.
    Column("model", KeyText, nullable=False, server_default=""),
    _zero("void", Integer),  # The id of the void that marks it. A void row leaves its key free for another.
    Index(
        "predictions_by_key", "stream", "moment", "id", "series", "horizon", "stated_at", "model", "void", unique=True
    ),
    Column("run_missed", Integer),  # Like `missed` for a run with a joint band, on its last step once all have settled.
    Column("run", BigInteger),  # `issued_at` again, in a stream with totals or joint bands. Others pay for no index.
    Index(
        "predictions_by_run",
        "stream",
        "run",
        "series",
        "model",
        "horizon",
        sqlite_where=_IN_RUN,
        postgresql_where=_IN_RUN,
    ),
    # With the block first, a batch touches only the newest pages and not one page for each series.
    Index("predictions_by_series", "stream", "block", "series", "number"),
)

# The span of each block's times, so that a query for a period skips the other blocks.
blocks = _by_stream(
    "blocks", _key("block", Integer), _required("earliest", BigInteger), _required("latest", BigInteger)
)

# Described in `ledger.block_counts`. A part is a MessagePack list of buckets, each compressed MessagePack.
block_counts = _by_stream(
    "block_counts",
    _key("number", BigInteger),
    *(Column(name, BigInteger) for name in ("earliest", "latest")),
    _required("period", BigInteger),
    *(Column(f"by_{name}", LargeBinary) for name in ("period", "horizon", "class", "labels", "series", "band")),
    Column("misses", LargeBinary),
    large_rows=True,
)

outcomes = _by_stream(
    "outcomes",
    *_target(),
    Column("outcome", Double),
    Column("outcome_class", Text),
    _required("known_at", BigInteger),
    _required("stated", Boolean),  # The client sent `known_at`, so a repeat must agree with it.
    _required("matched", Boolean),
    _required("revisions", Integer),
    _zero("void", Integer),  # Like the next, described in `stream.store.Found`.
    _zero("orphaned", Integer),
)

# The values that an outcome had before it was revised, from revision 0.
revisions = _by_stream(
    "revisions",
    *_target(),
    _key("revision", Integer),
    Column("outcome", Double),
    Column("outcome_class", Text),
    _required("revised_at", BigInteger),
    _zero("void", Integer),  # If the value was void or orphaned when it was replaced, by which void.
    _zero("by_source", Boolean),  # The stream's source replaced it.
)

# The order of settling: lists of predictions with their outcomes, each ending just before the position `stop`.
settlements = _by_stream(
    "settlements",
    _key("stop", BigInteger),
    _required("entries", LargeBinary),  # MessagePack
    _required("queued_at", BigInteger),
    large_rows=True,
)


def _tally() -> list[Column[Any]]:
    return [
        _key("level", Double),
        *(_required(name, BigInteger) for name in ("covered", "below", "above", "outside", "recent_settled")),
        *(Column(name, Double) for name in ("recent_coverage", "recent_width", "recent_unbounded")),
        _required("last", LargeBinary),
        _required("minutes", LargeBinary),
        Column("corrections", LargeBinary),
    ]


# Described in `stream.tally`. The next two have rows only for streams whose predictions name models.
tallies = _by_stream("tallies", *_tally(), large_rows=True)
model_tallies = _by_stream("model_tallies", _key("model", KeyText), *_tally(), large_rows=True)
models = _by_stream(
    "models", _key("model", KeyText), _required("settled", BigInteger), _required("last_settled_at", BigInteger)
)

# A checkpoint is one generation's pages and tickets. The head names the generation in force, and `replays` the others.
pages = _by_stream(
    "pages",
    _key("generation", Integer),
    _key("name", KeyText),
    _key("number", Integer),
    _required("settled", BigInteger),  # The checkpoint's version, so that a replica reads only newer pages.
    _uncompressed("data"),
    Index("pages_by_settled", "stream", "generation", "settled"),
    large_rows=True,
)

# Bundles of tickets whose numbers lie within one span, as `ledger.tickets` packs them.
tickets = _by_stream(
    "tickets",
    _key("generation", Integer),
    _key("span", BigInteger),
    _key("number", BigInteger),  # Of the first.
    _required("numbers", LargeBinary),
    _uncompressed("data"),
    large_rows=True,
)

replays = _by_stream(
    "replays",
    _key("role", KeyText),
    _required("edition", Integer),
    _required("generation", Integer),
    _required("size", BigInteger),
    _required("issued", BigInteger),
    _required("settled", BigInteger),
    _required("as_revised", Boolean),
    _zero("edits", BigInteger),
)

alerts = _by_stream(
    "alerts",
    _key("number", BigInteger),
    _required("alarm", Text),
    _required("subject", Text),
    _required("started_at", BigInteger),
    Column("ended_at", BigInteger),
    _required("summary", Text),
    _required("evidence", Text),
    _required("held", Boolean),  # It began in imported history, and nobody has been told.
    Column("resolution", Text),  # Why it ended.
    Index("alerts_by_end", "stream", "ended_at"),
    large_rows=True,
)

outbox = _by_stream(
    "outbox",
    _key("receiver", KeyText),
    _key("queued_at", BigInteger),
    _required("content", Text),
    Index("outbox_by_receiver", "receiver", "queued_at", "stream"),
    large_rows=True,
)

# Described in `ledger.outbox`.
receivers = Table(
    "receivers",
    metadata,
    _key("receiver", KeyText),
    _required("holder", Text),
    _required("until", BigInteger),
    _required("failures", Integer),
    _required("repeated_at", BigInteger),
)

# The spans in which a worker was running. Described in `writes.silence.note_uptime`.
attendance = Table("attendance", metadata, _key("since", BigInteger), _required("until", BigInteger))
