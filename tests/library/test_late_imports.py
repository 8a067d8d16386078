"""Late is ordinary: no row's age keeps it, or any later one, from being imported."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pytest

from driftband import Client, DriftbandError
from tests.support.programs import eventually
from tests.support.streams import hour

CASES = Path(__file__).parents[1] / "tables/cases"


def sales(steps, series="a"):
    return pl.DataFrame(
        {"series": series, "time": list(map(hour, steps)), "prediction": 5, "outcome": [s % 4 for s in steps]}
    )


def counts(client):
    status = client.status("s")
    return status["predictions"], status["settled"], status["unmatched"]


@pytest.fixture
def client(database_url, service):
    with Client(service.url) as client:
        yield client


def test_a_later_export_fills_a_blank(client):
    for name, expected in (("late1.csv", (3, 2, 0)), ("late2.csv", (4, 4, 0)), ("late1.csv", (4, 4, 0))):
        client.import_frame("s", CASES / name)
        assert counts(client) == expected


def test_a_mistyped_year_and_an_older_history_block_nothing(client):
    client.import_frame("s", sales([*range(100, 130), 140_000]))
    client.import_frame("s", sales(range(130, 140)))
    client.import_frame("s", sales(range(50), "new store"))
    assert counts(client) == (91, 91, 0)
    assert client.predict("s", series="a", time=hour(140), prediction=5)["status"] == "ready"


def test_overlapping_imports_at_once_leave_no_gap(client, monkeypatch):
    monkeypatch.setattr("driftband.client.batches.BATCH_ROWS", 25)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda first: client.import_frame("s", sales(range(first, first + 100))), (0, 30, 60)))
    assert counts(client) == (160, 160, 0)


def test_a_conflict_late_in_an_import_is_found_before_anything_is_stored(client, monkeypatch):
    monkeypatch.setattr("driftband.client.batches.BATCH_ROWS", 20)
    client.predict("s", series="a", time=hour(25), prediction=99)
    with pytest.raises(DriftbandError, match=r"row 25.*nothing was imported"):
        client.import_frame("s", sales(range(30)))
    assert counts(client) == (1, 0, 0)


def test_an_import_that_meets_a_conflict_made_meanwhile_says_how_much_it_stored(client, monkeypatch):
    monkeypatch.setattr("driftband.client.batches.BATCH_ROWS", 20)
    row = {"series": "a", "time": hour(25), "prediction": 99}
    with pytest.raises(DriftbandError, match=r"row 25.*the 40 events before it were stored"):
        client.import_frame("s", sales(range(30)), progress=lambda _: client.predict("s", row))
    assert counts(client) == (21, 20, 0)


@pytest.mark.parametrize("key", ["time", "id"])
def test_an_import_leaves_out_what_retain_has_deleted_but_settles_what_was_pending(client, monkeypatch, key):
    monkeypatch.setattr("driftband.client.batches.BATCH_ROWS", 7)
    days = [f"2020-01-{day:02}" for day in range(1, 21)]
    frame = pl.DataFrame({"time": days, "prediction": 5, "outcome": 1} | ({"id": days} if key == "id" else {}))
    client.import_frame("s", frame.with_columns(outcome=pl.when(pl.col("time") != days[3]).then("outcome")))
    client.configure("s", retain="30d")
    eventually(lambda: len(client.history("s")) == 1)
    imported = client.import_frame("s", frame)
    assert (imported.predictions, imported.outcomes, imported.unmatched) == (0, 1, 0)
    assert "there are 19" in imported.notes[-1]
    assert counts(client) == (20, 20, 0)
