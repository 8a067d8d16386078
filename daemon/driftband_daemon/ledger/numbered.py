"""Statements on the rows of a table that have given numbers. The numbers are distinct, and rows come in no order.

`where` holds the columns of the primary key that come before the number, and any others that the rows must equal.

On PostgreSQL each range of consecutive numbers is one scan of the primary key, which its ORDER BY enforces. With
`number = ANY(...)`, the planner may read the whole stream through any index. UPDATE and DELETE have no ORDER BY, so
they go by the `ctid` that such a scan finds.
"""

from collections.abc import Mapping, Sequence

import msgspec
import numpy as np
from sqlalchemy import Connection, Table

from driftband.engine.arrays import Integers
from driftband_daemon.ledger import bulk

Where = Mapping[str, object]
Clause = tuple[str, list[object]]  # SQL, and the values of its `?`.


def select(
    connection: Connection, table: Table, wanted: Sequence[str], where: Where, numbers: Integers, by: str = "number"
) -> bulk.Rows:
    if not len(numbers):
        return []
    if connection.dialect.name == "sqlite":
        test, arguments = _test_on_sqlite(where, numbers, by)
        return bulk.run(connection, f"SELECT {', '.join(wanted)} FROM {table.name} WHERE {test}", *arguments)
    query, arguments = _scan(table, wanted, where, numbers, by)
    return bulk.run(connection, query, *arguments)


def update(
    connection: Connection, table: Table, changes: str, where: Where, numbers: Integers, *values: object
) -> None:
    """`changes` is what follows SET, and its `?` take `values`."""
    if len(numbers):
        test, arguments = _test_to_change(connection, table, where, numbers, "number")
        statement = f"{bulk.verb(connection, 'UPDATE')} {table.name} SET {changes} WHERE {test}"
        bulk.run(connection, statement, *values, *arguments)


def update_each(
    connection: Connection, table: Table, change: str, where: Where, numbers: Integers, values: Sequence[object]
) -> None:
    """As `update`, for a change whose one `?` takes another value in each row."""
    if len(numbers):
        test, (*fixed, _, _) = _test_to_change(connection, table, where, numbers[:1], "number")
        rows = [(value, *fixed, number, number) for value, number in zip(values, numbers.tolist(), strict=True)]
        bulk.run_each(connection, f"UPDATE {table.name} SET {change} WHERE {test}", rows)


def delete(connection: Connection, table: Table, where: Where, numbers: Integers, by: str = "number") -> None:
    if len(numbers):
        test, arguments = _test_to_change(connection, table, where, numbers, by)
        bulk.run(connection, f"DELETE FROM {table.name} WHERE {test}", *arguments)


def _test_to_change(connection: Connection, table: Table, where: Where, numbers: Integers, by: str) -> Clause:
    if connection.dialect.name == "sqlite":
        return _test_on_sqlite(where, numbers, by)
    query, arguments = _scan(table, ["ctid"], where, numbers, by)
    # A ctid is unique only within one shard or partition, so the stream is tested too, in a way that no index serves.
    # Citus must still find the shard from it. It can read an OR, which only a bitmap scan could use, and those are off.
    own = "(stream = ? OR stream = ANY(ARRAY[?]))" if connection.info["citus"] else "stream + 0 = ?"
    return f"{own} AND ctid = ANY(ARRAY({query}))", [where["stream"]] * own.count("?") + arguments


def _test_on_sqlite(where: Where, numbers: Integers, by: str) -> Clause:
    test, arguments = _equal(where)
    if ends := _as_one_range(numbers):
        return f"{test} AND {by} BETWEEN ? AND ?", [*arguments, *ends]
    listed = msgspec.json.encode(numbers.tolist()).decode()
    return f"{test} AND {by} IN (SELECT value FROM json_each(?))", [*arguments, listed]


def _scan(table: Table, wanted: Sequence[str], where: Where, numbers: Integers, by: str) -> Clause:
    test, arguments = _equal(where)
    query = f"SELECT {', '.join(wanted)} FROM {table.name} WHERE {test} AND {by} BETWEEN"
    if ends := _as_one_range(numbers):
        return f"{query} ? AND ? ORDER BY {by}", [*arguments, *ends]
    ordered = np.sort(numbers)
    gaps = np.flatnonzero(np.diff(ordered) > 1)
    ranges = [ordered[np.append(0, gaps + 1)].tolist(), ordered[np.append(gaps, -1)].tolist()]
    each = f"LATERAL ({query} v.low AND v.high ORDER BY {by}) t"
    return f"SELECT t.* FROM unnest(?::bigint[], ?::bigint[]) v(low, high), {each}", [*ranges, *arguments]


def _equal(where: Where) -> Clause:
    tests = [f'"{name}" {"IS NULL" if value is None else "= ?"}' for name, value in where.items()]
    return " AND ".join(tests), [value for value in where.values() if value is not None]


def _as_one_range(numbers: Integers) -> tuple[int, int] | None:
    low, high = int(numbers.min()), int(numbers.max())
    return (low, high) if high - low + 1 == len(numbers) else None
