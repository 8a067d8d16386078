"""Keep what was done to a stream in one journal."""

import json
import re
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

KeyText = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
# A stream, an action, a number, when it was, how many had been issued and settled, and the details.
Entry = tuple[int, str, int, int | None, int, int, dict[str, Any]]


def upgrade() -> None:
    _name_seed_lists()
    _mark_totals()
    _add_journal()
    op.add_column("names", _zero("used_from"))
    _rename("settlements", "run", "entries")
    _rename("predictions", "claimed", "stated_at")
    _rename("outcomes", "claimed", "stated")
    _rename("outcomes", "released", "orphaned")


def _name_seed_lists() -> None:
    """Version 0.2.0 gave each seed without a key a name of its own. A list now has one, which is that of its first row.

    A seed goes on from the latest list that stopped just before its place, or else anywhere before it.
    """
    stream, ends, renamed = None, dict[str, int](), []  # Each list's last place, the latest list last.
    for row in _select("stream, id, series FROM predictions WHERE seed AND length(id) = 26 ORDER BY stream, number"):
        if not (match := re.fullmatch(r"([0-9a-f]{16})-([0-9]{9})", row.id)):
            continue
        name, place, ends = match[1], int(match[2]), ends if row.stream == stream else {}
        if place and name not in ends:
            following = (one for one in reversed(ends) if ends[one] == place - 1)
            name = next(following, None) or next((one for one in reversed(ends) if ends[one] < place), name)
        stream, ends[name] = row.stream, max(ends.pop(name, 0), place)
        if name != match[1]:
            renamed.append({"stream": stream, "old": row.id, "series": row.series, "new": f"{name}-{match[2]}"})
    for table in ("predictions", "outcomes", "revisions") if renamed else ():
        where = "stream = :stream AND moment = 0 AND id = :old AND series = :series"
        op.get_bind().execute(sa.text(f"UPDATE {table} SET id = :new WHERE {where}"), renamed)


def _mark_totals() -> None:
    """A stream is a total if its parent has ever had that range. Others with such a name are from 0.1.0."""
    op.add_column("heads", sa.Column("total_of", sa.Text()))
    mark = sa.text("UPDATE heads SET total_of = :parent WHERE stream = (SELECT stream FROM streams WHERE name = :name)")
    for parent, settings in _select("name, settings FROM streams JOIN settings_changes USING (stream)"):
        for first, last in json.loads(settings).get("totals") or ():
            op.execute(mark.bindparams(parent=parent, name=f"{parent}.total-{first}-{last}"))


def _add_journal() -> None:
    journal = op.create_table(
        "journal",
        sa.Column("stream", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("action", KeyText, primary_key=True),
        sa.Column("number", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("at", sa.BigInteger()),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("issued", sa.BigInteger(), nullable=False),
        sa.Column("settled", sa.BigInteger(), nullable=False),
        sa.Column("details", sa.Text(), nullable=False),
        sa.Column("rows", sa.LargeBinary()),
    )
    op.add_column("heads", _zero("journal"))
    names, last = ("stream", "action", "number", "at", "issued", "settled"), dict[int, int]()
    rows: list[dict[str, Any]] = [
        dict(zip(names, entry, strict=False), actor="", details=json.dumps(entry[-1])) for entry in _entries()
    ]
    op.bulk_insert(journal, rows)
    for stream, number in sorted((row["stream"], row["number"]) for row in rows):
        last[stream] = number
    for stream, number in last.items():
        op.execute(f"UPDATE heads SET journal = {number} WHERE stream = {stream}")
    for table in ("settings_changes", "voids", "rebuilds"):
        op.drop_table(table)
    op.execute("DELETE FROM names WHERE field = 'erased'")
    op.execute("DELETE FROM notes WHERE name IN ('accepted', 'model starts', 'erased at the cut')")


def _entries() -> Iterator[Entry]:
    """From the tables and notes that each kind of action had. Not all of those recorded a time or a place."""
    for row in _select("* FROM settings_changes"):
        parsed = {"overrides": json.loads(row.overrides), "settings": json.loads(row.settings)}
        yield row.stream, "settings", row.number, row.at, 0, 0, {"origin": row.origin, "file": row.file, **parsed}
    for row in _select("* FROM voids"):
        details = {"request": json.loads(row.request), "predictions": row.predictions, "outcomes": row.outcomes}
        yield row.stream, "void", row.number, row.at, row.issued, row.settled, {"id": row.number, **details}
        if row.undone_at is not None:
            yield row.stream, "unvoid", row.number, row.undone_at, row.issued, row.settled, {"id": row.number}
    for row in _select("* FROM rebuilds"):
        yield row.stream, "swap", row.generation, row.at, row.issued, row.settled, {}
    for number, row in enumerate(_select("* FROM names WHERE field = 'erased'")):
        yield row.stream, "erase", number, None, 0, 0, {"digest": row.name}
    for row in _select("* FROM notes WHERE name = 'accepted'"):
        for number, (settled, alarm) in enumerate(json.loads(row.content)):
            yield row.stream, "accept", number, None, 0, settled, {"alarm": alarm}
    for row in _select("* FROM notes WHERE name = 'model starts'"):
        query = f"model, min(series), max(series), min(number) FROM predictions WHERE stream = {row.stream} GROUP BY 1"
        own = {(model, first): series for model, series, last, first in _select(query) if series == last}
        for number, (model, first) in enumerate(json.loads(row.content).items()):
            yield row.stream, "model", number, None, first, 0, {"model": model, "series": own.get((model, first))}


def _select(query: str) -> list[Any]:
    return list(op.get_bind().exec_driver_sql(f"SELECT {query}"))


def _rename(table: str, old: str, new: str) -> None:
    op.execute(f"ALTER TABLE {table} RENAME COLUMN {old} TO {new}")


def _zero(name: str) -> sa.Column[Any]:
    return sa.Column(name, sa.BigInteger(), nullable=False, server_default="0")
