"""Runs when DRIFTBAND_TEST_DATABASE names a Citus coordinator."""

from contextlib import ExitStack

import psycopg
import pytest
from sqlalchemy import event

from driftband_daemon.ledger import schema
from driftband_daemon.writes import rebuild
from tests.support.services import ThreadService
from tests.support.streams import ROLLING, hour, play, rounds, sql


@pytest.fixture(autouse=True)
def on_citus(postgres_server):
    with psycopg.connect(postgres_server) as connection:
        if not connection.execute("SELECT 1 FROM pg_extension WHERE extname = 'citus'").fetchone():
            pytest.skip("DRIFTBAND_TEST_DATABASE does not name a Citus coordinator")


def test_a_transaction_s_settings_hold_on_the_worker(postgres_url, start):
    service = start(ROLLING)
    service.predict("s", {"prediction": 0})
    names = ("lock_timeout", "enable_seqscan", "enable_sort", "idle_in_transaction_session_timeout")
    each = ", ".join(f"current_setting('{name}')" for name in names)
    [(port, *values)] = sql(service, f"SELECT inet_server_port(), {each} FROM heads WHERE stream = 1")
    assert [(port,)] != sql(service, "SELECT inet_server_port()")
    assert values == ["5s", "off", "off", "0"]


def test_totals_on_other_workers_give_the_same_answers(postgres_url, start, sqlite_url):
    def use(service):
        replies = []
        for now in range(12):
            key = {"series": "a", "issued_at": hour(now), "prediction": 0}
            replies += service.predict("s", [key | {"time": hour(now + n), "horizon": n} for n in (1, 2, 3, 4)])
            service.observe("s", {"series": "a", "time": hour(now + 1), "outcome": now % 5})
        service.post("/v1/streams/s/void", {"from": hour(3), "to": hour(4), "only": "outcomes"})
        return replies, [(each["stream"], each["levels"]) for each in service.get("/v1/streams")["items"]]

    settings = ROLLING + "levels = [0.5]\ntotals = [[1, 2], [1, 3], [1, 4], [2, 4]]"
    with ExitStack() as stack:
        stack.callback((alone := ThreadService(sqlite_url, settings)).stop)
        assert use(service := start(settings)) == use(alone)
    assert len(set(sql(service, "SELECT inet_server_port() FROM heads"))) > 1


def test_tables_are_distributed_and_a_stream_s_queries_go_to_one_shard(postgres_url, start):
    service = start(ROLLING)
    distributed = {name for (name,) in sql(service, "SELECT logicalrelid::text FROM pg_dist_partition")}
    assert distributed >= set(schema.metadata.tables)

    service.observe("s", {"id": "first", "outcome": 0})  # Making a stream counts those on all shards.
    service.service.schedule.close()  # Its jobs look through all streams, and so all shards.
    for engine in service.database.backend.engines.values():
        event.listen(engine, "begin", lambda it: it.exec_driver_sql("SET citus.multi_task_query_log_level = error"))
    assert service.http.get("/v1/streams").status_code != 200  # So the check can fail.

    play(service, rounds(8))
    service.observe("s", {"series": "s0", "time": hour(1), "outcome": 99}, revise=True)
    service.post(
        "/v1/streams/s/events", [{"prediction": {"id": 1, "prediction": 0}}, {"outcome": {"id": 1, "outcome": 0}}]
    )
    service.service.writer.run("s", rebuild.begin)
    while service.service.writer.run("s", rebuild.step):
        pass
    assert service.status("s")["predictions"] == len(service.history("s")) == 49
    assert len(service.history("s", series="s0", to=hour(3))) == 3
    assert service.get("/v1/streams/s/coverage", by="series")["items"]
