"""On PostgreSQL, a batch reads about as many rows as it has, whatever the statistics say."""

from collections import Counter
from contextlib import contextmanager
from xml.etree import ElementTree

import pytest

from driftband_daemon.ledger import bulk
from tests.support.streams import ROLLING, hour, sql

pytestmark = pytest.mark.slow
BATCH = 200
# The index entries that a session has gone through, and not yet reported.
READ = """
    SELECT relname, pg_stat_get_xact_tuples_returned(oid) FROM pg_class
    WHERE relnamespace = current_schema()::regnamespace AND relkind IN ('i', 'r')
"""


def by_id(first, count):
    return [{"id": f"order-{n * 7919 % 100_003}"} for n in range(first, first + count)]


def by_time(first, count):
    return [{"series": f"s{n % 100}", "time": hour(n // 100)} for n in range(first, first + count)]


def send(service, stream, keys):
    """Predictions at two horizons and their retry; outcomes for every other target, and a revision."""
    predictions = [key | {"horizon": horizon, "prediction": 0} for horizon in (1, 2) for key in keys]
    service.observe(stream, [keys[1] | {"outcome": 0}])
    for _ in range(2):
        service.predict(stream, predictions)
    service.observe(stream, [key | {"outcome": n % 17} for n, key in enumerate(keys[::2])])
    service.observe(stream, [key | {"outcome": 99} for key in keys[:6:2]], revise=True, wait=False)  # No rebuild.


def read_so_far(connection):
    if not connection.info["citus"]:
        return dict(bulk.run(connection, READ))
    # Citus sends this to the worker that has the stream, where the names end in a shard's number.
    [(schema, stream)] = bulk.run(connection, "SELECT current_schema(), stream FROM streams WHERE name = 's'")
    query = READ.replace("current_schema()", f"'{schema}'")
    statement = "SELECT query_to_xml(?, false, false, '')::text FROM heads WHERE stream = ?"
    [(rows,)] = bulk.run(connection, statement, query, stream)
    counts = Counter()
    for name, count in ElementTree.fromstring(rows):
        counts[name.text.rstrip("_0123456789")] += int(count.text)
    return counts


def count_reads(database, monkeypatch):
    """What the transactions from now on read, by table or index."""
    reads, transaction = Counter(), database.backend.transaction

    def counted(writing):
        with transaction(writing=writing) as connection:
            before = read_so_far(connection)
            yield connection
            reads.update({name: count - before[name] for name, count in read_so_far(connection).items()})

    monkeypatch.setattr(database.backend, "transaction", contextmanager(counted))
    return reads


@pytest.mark.parametrize("keys", [by_id, by_time])
@pytest.mark.parametrize("statistics", ["missing", "of empty tables", "of another stream"])
def test_a_batch_does_not_read_its_stream_s_history(postgres_url, start, monkeypatch, statistics, keys):
    service = start(ROLLING)
    service.service.schedule.close()
    tables = ("predictions", "outcomes", "tickets", "pages", "settlements")
    for table in tables:
        sql(service, f"ALTER TABLE {table} SET (autovacuum_enabled = off)")
    if statistics == "of another stream":
        send(service, "old", by_time(0, 2000))
    if statistics != "missing":
        sql(service, f"ANALYZE {', '.join(tables)}")
    for first in range(0, 20, 2):  # Plans that are made now, for small tables, are kept.
        send(service, "s", keys(first, 2))
    send(service, "s", keys(20, 6000))

    reads = count_reads(service.database, monkeypatch)
    send(service, "s", keys(6020, BATCH))
    assert len(service.history("s", limit=BATCH, order="newest")) == BATCH
    assert len(service.history("s", limit=10, series="s7")) <= 10
    assert BATCH < reads.total() < 25 * BATCH, +reads
    assert reads["tickets_pkey"] < BATCH, +reads


def test_a_run_s_steps_are_found_without_reading_the_history(postgres_url, start, monkeypatch):
    service = start(f"{ROLLING}\ntotals = [[1, 2]]\njoint = [1, 2]")
    service.service.schedule.close()
    sql(service, "ALTER TABLE predictions SET (autovacuum_enabled = off)")

    def send_runs(first, count):
        keys = [(f"s{n % 100}", n // 100, horizon) for n in range(first, first + count) for horizon in (1, 2)]
        rows = [
            {"series": s, "issued_at": hour(t), "time": hour(t + h), "horizon": h, "prediction": 0} for s, t, h in keys
        ]
        service.predict("s", rows)
        service.observe("s", [{"series": row["series"], "time": row["time"], "outcome": 1} for row in rows[::2]])

    for first in range(0, 20, 2):
        send_runs(first, 2)
    send_runs(20, 6000)
    reads = count_reads(service.database, monkeypatch)
    send_runs(6020, 50)
    assert 0 < sum(count for name, count in reads.items() if name.startswith("predictions")) < 6000, +reads
