"""Reads a sink's table as its user would, and compares it with the history."""

from datetime import datetime

import sqlalchemy as sql

from driftband.model.settings import parent_of


def execute(url, *statements):
    """Returns the last statement's rows, as dicts."""
    engine = sql.create_engine(url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sql.NullPool)
    with engine.begin() as connection:
        for statement in statements:
            result = connection.exec_driver_sql(statement)
        return [dict(row) for row in result.mappings()] if statement.startswith("SELECT") else None


def read_table(url, table):
    return execute(url, f"SELECT * FROM {table} ORDER BY stream, number")


def assert_follows(client, stream, url, table):
    names = sorted(one["stream"] for one in client.streams() if stream in (one["stream"], parent_of(one["stream"])))
    wanted = [row | {"stream": name} for name in names for row in client.history(name, frame="polars").to_dicts()]
    found = [row for row in read_table(url, table) if stream in (row["stream"], parent_of(row["stream"]))]
    assert list(map(_given, found)) == list(map(_given, wanted))


def _given(row):
    """SQLite holds times as text."""
    times = {
        name: datetime.fromisoformat(row[name]) for name in ("time", "issued_at", "known_at") if type(row[name]) is str
    }
    return {
        name: value
        for name, value in (row | times).items()
        if value is not None and name not in ("number", "provisional")
    }
