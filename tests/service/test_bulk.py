import numpy as np
import pytest

from driftband_daemon.ledger import bulk, outbox, predictions, schema
from driftband_daemon.ledger.store import SqlStore
from driftband_daemon.ledger.streams import Head
from tests.support.streams import hour


def test_only_rows_with_a_free_key_count_as_new(database_url, service):
    with service.database.write() as connection:
        assert [outbox.register(connection, key) for key in "aab"] == [True, False, True]
        columns = {"stream": 1, "field": "series"}
        assert bulk.insert_new(connection, schema.names, 2, columns | {"name": ["a", "b"]}) == 2
        assert bulk.insert_new(connection, schema.names, 3, columns | {"name": ["a", "b", "c"]}) == 1


def test_one_row_unlike_its_neighbours_is_loaded_as_it_is(database_url, service):
    rows = [{"id": number, "prediction": number, "horizon": 1} for number in range(100)]
    rows[5] |= {"horizon": 2, "weight": 3, "labels": {"kind": "odd"}}
    service.predict("s", rows)
    numbers = np.array([99, *range(100), 5])
    batch = service.service.writer.run("s", lambda it: predictions.load(it.connection, it.id, numbers)).predictions
    assert batch.prediction.tolist() == numbers.tolist()
    for odd in (batch.horizon == 2, batch.weight == 3, batch.labels["kind"] == "odd"):
        assert odd.tolist() == (numbers == 5).tolist()


@pytest.mark.parametrize("count", [2, 64, 512])
def test_sqlite_finds_a_runs_steps_without_reading_the_stream(start, count):
    service = start("[defaults]\ntotals = [[1, 2]]")
    rows = [{"series": f"s{n}", "time": hour(1), "issued_at": hour(0), "horizon": 1} for n in range(4000)]
    service.predict("s", [row | {"prediction": 0} for row in rows])
    with service.database.read() as connection:
        batch, hundreds = predictions.load(connection, 1, np.arange(count)).predictions, []
        connection.connection.driver_connection.set_progress_handler(lambda: hundreds.append(1), 100)
        assert SqlStore(connection, Head(1)).has_steps(batch, settled=False).all()
        assert len(hundreds) <= count  # Of the virtual machine's instructions.
