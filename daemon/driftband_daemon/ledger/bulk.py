"""Statements over many rows at once, in the form that each database runs fastest.

Rows go in as one relation: a VALUES list on SQLite, `unnest` of arrays on PostgreSQL. Unlike `executemany`, that
releases the GIL once and not for every row. A column with one value throughout is bound once.

`select`, `update` and `delete` work on the rows that have given numbers, which are distinct; rows come in no order.
`where` holds the columns of the primary key that come before the number, and any others that the rows must equal.
On PostgreSQL each range of consecutive numbers is one scan of the primary key, which its ORDER BY enforces. With
`number = ANY(...)`, the planner may read the whole stream through any index. UPDATE and DELETE have no ORDER BY, so
they go by the `ctid` that such a scan finds.
"""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain, takewhile
from typing import Any, cast

import msgspec
import numpy as np
from sqlalchemy import Connection, Table
from sqlalchemy.dialects import postgresql

from driftband.engine.arrays import Integers

Columns = Mapping[str, Any]  # Each value is an array or a list with one entry per row, or one value for all rows.
Rows = Sequence[Any]  # Of tuples.
_MOST_ROWS = 512  # In one VALUES list. Lists come in powers of two, so that few statements need preparing.
Where = Mapping[str, object]
Clause = tuple[str, list[object]]  # SQL, and the values of its `?`.


def insert(connection: Connection, table: Table, rows: int, columns: Columns, on_conflict: str = "") -> Rows:
    if not rows:
        return []
    constant, varying = _split(columns)
    if not varying:
        name, value = constant.popitem()
        varying[name] = [value] * rows
    head = f"{_verb(connection, 'INSERT')} INTO {table.name} ({_quoted([*constant, *varying])}) SELECT "
    head += "".join(f"{_mark(connection, table, name)}, " for name in constant)
    tail = f" WHERE true ON CONFLICT {on_conflict}" if on_conflict else ""
    return [
        row
        for relation, values in _relations(connection, table, varying)
        for row in _execute(connection, f"{head}* FROM {relation}{tail}", (*constant.values(), *values))
    ]


def insert_new(connection: Connection, table: Table, rows: int, columns: Columns) -> int:
    """Insert the rows whose key is free, and return how many. Citus's own count includes those skipped."""
    return len(insert(connection, table, rows, columns, "DO NOTHING RETURNING 1"))


def upsert(connection: Connection, table: Table, rows: int, columns: Columns) -> None:
    """Insert rows, each in place of any with its primary key. No key may come twice."""
    key = [column.name for column in table.primary_key]
    changes = ", ".join(f'"{name}" = excluded."{name}"' for name in columns if name not in key)
    insert(connection, table, rows, columns, f"({_quoted(key)}) DO UPDATE SET {changes}")


def lookup(connection: Connection, table: Table, rows: int, keys: Columns, wanted: Sequence[str]) -> Rows:
    """For each stored row that equals one of the keys: that key's index, and then the wanted columns.

    The keys are the leading columns of an index. On PostgreSQL the last of them is tested as a range and named in an
    ORDER BY. Sorting is switched off, so no other index will do, whatever the statistics say.
    """
    columns = ", ".join(["v.column1", *(f't."{name}"' for name in wanted)])
    return _probe(connection, table, rows, keys, wanted, columns)


def match(connection: Connection, table: Table, rows: int, keys: Columns, *wanted: str) -> list[Integers]:
    """As `lookup` for columns of integers, by key and then by the first. Arrays are quicker to fetch than rows."""
    gather = "json_group_array" if connection.dialect.name == "sqlite" else "json_agg"
    names = ["v.column1", *(f't."{name}"' for name in wanted)]
    result = ", ".join(f"coalesce(CAST({gather}({name}) AS text), '[]')" for name in names)
    parts = _probe(connection, table, rows, keys, wanted, result)
    columns = [
        np.fromiter(chain.from_iterable(msgspec.json.decode(part[place]) for part in parts), np.int64)
        for place in range(len(names))
    ]
    order = np.lexsort((columns[1], columns[0]))
    return [column[order] for column in columns]


def select(
    connection: Connection, table: Table, wanted: Sequence[str], where: Where, numbers: Integers, by: str = "number"
) -> Rows:
    if not len(numbers):
        return []
    if connection.dialect.name == "sqlite":
        test, arguments = _test_on_sqlite(where, numbers, by)
        return run(connection, f"SELECT {', '.join(wanted)} FROM {table.name} WHERE {test}", *arguments)
    query, arguments = _scan(table, wanted, where, numbers, by)
    return run(connection, query, *arguments)


def update(
    connection: Connection, table: Table, changes: str, where: Where, numbers: Integers, *values: object
) -> None:
    """`changes` is what follows SET, and its `?` take `values`."""
    if len(numbers):
        test, arguments = _test_to_change(connection, table, where, numbers, "number")
        statement = f"{_verb(connection, 'UPDATE')} {table.name} SET {changes} WHERE {test}"
        run(connection, statement, *values, *arguments)


def update_each(
    connection: Connection, table: Table, change: str, where: Where, numbers: Integers, values: Sequence[object]
) -> None:
    """As `update`, for a change whose one `?` takes another value in each row."""
    if len(numbers):
        test, (*fixed, _, _) = _test_to_change(connection, table, where, numbers[:1], "number")
        rows = [(value, *fixed, number, number) for value, number in zip(values, numbers.tolist(), strict=True)]
        run_each(connection, f"UPDATE {table.name} SET {change} WHERE {test}", rows)


def delete(connection: Connection, table: Table, where: Where, numbers: Integers, by: str = "number") -> None:
    if len(numbers):
        test, arguments = _test_to_change(connection, table, where, numbers, by)
        run(connection, f"DELETE FROM {table.name} WHERE {test}", *arguments)


def run(connection: Connection, statement: str, *values: object) -> Rows:
    """Run SQL as it is written, with `?` for values. For the statements of every request, where Core's cost shows."""
    return _execute(connection, _marked(connection, statement), values)


def run_each(connection: Connection, statement: str, rows: Rows) -> None:
    """Run a statement once for each row of values."""
    if rows:
        connection.exec_driver_sql(_marked(connection, statement), rows)


def transpose(rows: Rows, names: Sequence[str]) -> dict[str, Any]:
    cells = list(chain.from_iterable(rows))  # zip(*rows) would make an iterator for each row.
    return {name: cells[place :: len(names)] for place, name in enumerate(names)}


def _verb(connection: Connection, word: str) -> str:
    """INSERT or UPDATE. An error rolls back the transaction, so SQLite need not copy pages to undo one statement."""
    return f"{word} OR FAIL" if connection.dialect.name == "sqlite" else word


def _marked(connection: Connection, statement: str) -> str:
    """The statement with the driver's own mark in place of each `?`."""
    return statement if connection.dialect.name == "sqlite" else statement.replace("?", "%s")


def _execute(connection: Connection, statement: str, values: tuple[object, ...]) -> Rows:
    if connection.dialect.name == "sqlite":  # SQLAlchemy would take ten times as long as a small statement does.
        return cast(sqlite3.Connection, connection.connection.driver_connection).execute(statement, values).fetchall()
    result = connection.exec_driver_sql(statement, values)
    return result.all() if result.returns_rows else []


def _probe(connection: Connection, table: Table, rows: int, keys: Columns, wanted: Sequence[str], result: str) -> Rows:
    if not rows:
        return []
    constant, varying = _split(keys)
    sought = {name: _mark(connection, table, name) for name in constant}
    sought |= {name: f"v.column{place}" for place, name in enumerate(varying, 2)}
    tests, arguments = {name: f't."{name}" = {value}' for name, value in sought.items()}, list(constant.values())
    # Both forms make the planner go through the keys and probe the table, and never the other way round.
    index, last = _best_index(table, frozenset(keys))
    if connection.dialect.name == "sqlite":
        # Where the index lacks a column that is needed, SQLite would rather read the whole stream for each key.
        hint = f"INDEXED BY {index}" if index else ""
        join = f"CROSS JOIN {table.name} t {hint} WHERE {' AND '.join(tests.values())}"
    else:
        tests[last] = f't."{last}" BETWEEN {sought[last]} AND {sought[last]}'
        if last in constant:
            arguments.insert(list(constant).index(last), constant[last])
        query = f'SELECT {_quoted(wanted)} FROM {table.name} t WHERE {" AND ".join(tests.values())} ORDER BY t."{last}"'
        join = f"CROSS JOIN LATERAL ({query}) t"
    found: list[Any] = []
    for relation, values in _relations(connection, table, {"": list(range(rows)), **varying}):
        statement = f"SELECT {result} FROM {relation} {join}"
        found += _execute(connection, statement, (*values, *arguments))
    return found


@lru_cache(512)
def _best_index(table: Table, names: frozenset[str]) -> tuple[str, str]:
    """The index of which these columns make up the longest prefix, or "" for the primary key; and that prefix's end."""
    indexes = {"": table.primary_key} | {str(index.name): index for index in table.indexes}
    prefixes = {name: list(takewhile(names.__contains__, own.columns.keys())) for name, own in indexes.items()}
    best = max(sorted(prefixes), key=lambda name: len(prefixes[name]))
    return best, prefixes[best][-1]


def _split(columns: Columns) -> tuple[dict[str, Any], dict[str, list[Any]]]:
    constant: dict[str, Any] = {}
    varying: dict[str, list[Any]] = {}
    for name, column in columns.items():
        values = column
        if isinstance(column, np.ndarray):
            alike = column.dtype != object and column[0] == column[-1] and (column == column[0]).all()
            values = (column[:1] if alike else column).tolist()
        if not isinstance(values, list):
            constant[name] = values
        elif values[0] == values[-1] and values.count(values[0]) == len(values):
            constant[name] = values[0]
        else:
            varying[name] = values
    return constant, varying


def _relations(
    connection: Connection, table: Table, columns: dict[str, list[Any]]
) -> Iterator[tuple[str, Sequence[Any]]]:
    """SQL for a relation `v` with the columns `column1`, `column2`..., and the values to bind."""
    width = len(columns)
    if connection.dialect.name != "sqlite":
        arrays = ", ".join(f"%b::{_type(table, name) if name else 'integer'}[]" for name in columns)
        yield f"unnest({arrays}) v({', '.join(f'column{n + 1}' for n in range(width))})", list(columns.values())
        return
    cells: list[Any] = [None] * sum(map(len, columns.values()))
    for place, values in enumerate(columns.values()):
        # The driver binds other types only after a slow search for an adapter.
        quicker = {bytes: bytearray, bool: int}.get(type(values[0]))
        cells[place::width] = map(quicker, values) if quicker else values
    start = 0
    while left := (len(cells) - start) // width:
        rows = left if left <= 16 else min(_MOST_ROWS, 1 << (left.bit_length() - 1))
        yield _values(rows, width), cells[start : start + rows * width]
        start += rows * width


@lru_cache(512)
def _values(rows: int, width: int) -> str:
    row = f"({','.join('?' * width)})"
    return f"(VALUES {','.join([row] * rows)}) v"


def _mark(connection: Connection, table: Table, name: str) -> str:
    return "?" if connection.dialect.name == "sqlite" else f"%s::{_type(table, name)}"


@lru_cache(512)
def _type(table: Table, name: str) -> str:
    return table.c[name].type.compile(postgresql.dialect()).partition(" COLLATE")[0]  # type: ignore[no-untyped-call]


def _quoted(names: Sequence[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)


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
