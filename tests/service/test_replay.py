"""Restarts, rebuilds, recovery and retention all end in the state that the same events gave the first time."""

import polars as pl
import pytest

from driftband import Client
from driftband.model.times import parse_time
from driftband_daemon.jobs import maintenance
from driftband_daemon.writes import corrections, rebuild, retention
from tests.support.programs import eventually
from tests.support.streams import ROLLING, bounds, checkpoint, hour, play, rounds, sql, teach

ACI = '[defaults]\nmethod = "aci"\nlevels = [0.5, 0.8]\ngamma = 0.05\n'

pytestmark = pytest.mark.usefixtures("database_url")


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    """So that a short history takes many steps, and they cut through its batches."""
    for module in (rebuild, retention):
        monkeypatch.setattr(module, "STEP", 23)


@pytest.mark.parametrize("settings", ["", ACI], ids=["auto", "aci"])
def test_a_restart_and_a_rebuild_change_nothing(start, settings):
    steps = list(rounds(30))
    service = start(settings)
    expected = play(service, steps, "unbroken")
    replies = play(service, steps[:12])
    service.stop()
    service = start(settings)
    replies += play(service, steps[12:20])
    service.rebuild("s")
    assert replies + play(service, steps[20:]) == expected
    assert expected[-1]["status"] == "ready"
    assert checkpoint(service) == checkpoint(service, "unbroken")


def test_new_settings_start_warm_and_leave_what_was_issued(start):
    steps = list(rounds(30))
    service = start(ROLLING)
    play(service, steps[:20])
    before = service.history("s")
    service.stop()

    service = start(ACI)
    assert service.history("s") == before
    assert play(service, steps[20:]) == play(service, steps, "fresh")[-60:]
    assert [level["level"] for level in service.status("s")["levels"]] == [0.5, 0.8]
    by_level = {item["level"]: item["settled"] for item in service.get("/v1/streams/s/coverage")["items"]}
    assert by_level[0.9] == 120
    assert by_level[0.9] + by_level[0.8] == service.status("s")["settled"]


def test_a_stream_goes_on_while_it_is_rebuilt(start):
    steps = list(rounds(30))
    service = start(ACI, role="all")
    expected = play(service, steps, "unbroken")
    service.service.schedule.close()
    replies = play(service, steps[:20])
    service.service.writer.run("s", rebuild.begin)
    progress = []
    for step in steps[20:]:
        progress.append(service.service.writer.run("s", rebuild.step))
        replies += play(service, [step])
    assert replies == expected
    assert progress[0] is not None
    assert progress[-1] is None
    assert checkpoint(service) == checkpoint(service, "unbroken")


def test_rows_that_lack_what_new_settings_need_teach_them_nothing(start):
    service = start(ROLLING)
    teach(service, [1000] * 20)
    teach(service, range(2, 22, 2), prefix="scaled", prediction_scale=2)
    service.predict("s", {"id": "pending", "prediction": 0})
    service.reload(ROLLING + 'score = "scaled"')
    eventually(lambda: not service.status("s")["rebuilding"])
    service.observe("s", {"id": "pending", "outcome": 1000})
    assert bounds(service.predict("s", {"prediction": 0, "prediction_scale": 1})) == [[-10, 10]]


def test_settings_that_do_not_suit_a_stream_are_refused(start):
    service = start(ROLLING)
    service.predict("s", {"probabilities": {"a": 1}})
    service.reload('[defaults]\nmethod = "given"')
    assert service.metrics()["driftband_config_last_reload_successful"] == 0
    assert service.status("s")["method"] == "rolling"


@pytest.mark.parametrize(
    "damage",
    [
        ("UPDATE pages SET data = ? WHERE number = 0", b"not a page"),
        ("DELETE FROM pages WHERE name NOT LIKE ?", "alarm%"),
        ("UPDATE tickets SET data = ?", b"?"),
    ],
    ids=["corrupt page", "missing page", "corrupt ticket"],
)
def test_a_damaged_checkpoint_is_remade_with_outcomes_as_first_learned(start, damage, monkeypatch):
    monkeypatch.setattr(corrections, "_plan_rebuild", lambda stream, size: None)
    steps = list(rounds(20))
    service = start(ACI)
    for stream in ("s", "unbroken"):
        play(service, steps[:10], stream)
        checkpoint(service, stream)
        play(service, steps[10:15], stream)
        service.observe(stream, {"series": "s0", "time": hour(3), "outcome": 1e6}, revise=True)
    expected = play(service, steps[15:], "unbroken")
    wanted = checkpoint(service, "unbroken")
    sql(service, *damage)
    service.stop()

    service = start(ACI)
    assert play(service, steps[15:]) == expected
    assert checkpoint(service) == wanted


def trim(service, before):
    """Run the retention job at the moment when rows known before this time are just too old."""
    task = service.service.schedule.task("test")
    maintenance.delete_old_rows(service.service.writer, task, parse_time(before) + 36500 * 86_400_000_000)


def test_retention_leaves_counters_calibration_and_pending_rows_whole(start):
    steps = [
        ([outcome | {"known_at": hour(step)} for outcome in outcomes], predictions)
        for step, (outcomes, predictions) in enumerate(rounds(40))
    ]
    service = start(ACI + '[streams.s]\nretain = "36500d"')
    for stream in ("s", "kept"):
        service.predict(stream, {"series": "s0", "time": hour(-5), "horizon": 1, "prediction": 0})
        play(service, steps[:30], stream)
    status = service.status("s")
    trim(service, hour(10))
    trim(service, hour(20))

    times = sorted(item["time"] for item in service.history("s"))
    assert times[0] == hour(-5)
    assert hour(16) <= times[1] <= hour(20)
    assert service.status("s") == status | {"cut": hour(18)}
    assert sql(service, "SELECT count(*) FROM outcomes WHERE moment < ?", parse_time(hour(16))) == [(45,)]  # Of `kept`.
    for route, row in (("predictions", steps[0][1][0]), ("outcomes", {"series": "s0", "time": hour(1), "outcome": 0})):
        assert service.http.post(f"/v1/streams/s/{route}", json=row).status_code == 409

    for stream in ("s", "kept"):
        assert service.observe(stream, {"series": "s0", "time": hour(-5), "outcome": 3})["unmatched"] == 0
    service.rebuild("s")
    assert play(service, steps[30:]) == play(service, steps[30:], "kept")
    assert checkpoint(service) == checkpoint(service, "kept")


def test_after_retention_new_settings_learn_from_the_rows_that_are_left(start):
    service = start(ROLLING + 'retain = "36500d"')
    service.predict("s", [{"id": index, "time": hour(index), "prediction": 0} for index in range(40)])
    service.observe("s", [{"id": n, "outcome": 1000 if n < 20 else n - 19, "known_at": hour(n)} for n in range(39)])
    trim(service, hour(20))
    service.reload(ROLLING + 'retain = "36500d"\nwindow = 100')
    eventually(lambda: not service.status("s")["rebuilding"])
    assert bounds(service.predict("s", {"prediction": 0})) == [[-18, 18]]
    trim(service, hour(30))
    service.observe("s", {"id": 39, "outcome": 20})
    before = checkpoint(service)
    service.rebuild("s")
    assert checkpoint(service) == before


@pytest.mark.parametrize("key", ["time", "id"])
def test_a_whole_export_can_be_imported_again_after_retention(start, key):
    service = start(ROLLING + 'retain = "36500d"')
    export = pl.DataFrame({"time": map(hour, range(50)), "prediction": 0, "outcome": range(50)})
    export = export.with_row_index("id") if key == "id" else export
    with Client(service.url) as client:
        client.import_frame("s", export[:40].with_columns(pl.col("outcome").replace(3, None)))
        trim(service, hour(20))
        assert service.status("s")["cut"] == hour(19)
        imported = client.import_frame("s", export)
    assert (imported.predictions, imported.outcomes, imported.unmatched) == (10, 11, 0)
    assert "were left out; there are 19." in str(imported)  # The one that was pending is still there, and is a repeat.
    assert (service.status("s")["settled"], service.status("s")["pending"]) == (50, 0)
