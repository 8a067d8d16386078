"""`driftband import` leaves the service where the backtest ends."""

import json
from functools import partial

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import driftband
from driftband.client import batches
from driftband.model import limits
from driftband.tables.order import Order
from driftband_daemon.app.cli import app
from tests.support.streams import ROLLING, hour
from tests.tables.support import panel

BOUNDS = ["lower_50", "upper_50", "lower_90", "upper_90"]


@pytest.fixture
def send(tmp_path, monkeypatch):
    """Imports a frame as a file, in small batches, and returns the command's report."""
    monkeypatch.setattr(batches, "BATCH_ROWS", 150)

    def send(service, frame, *options):
        frame.write_csv(tmp_path / "rows.csv")
        arguments = ["import", str(tmp_path / "rows.csv"), "--stream", "s", "--url", service.url, "--json"]
        return json.loads(CliRunner().invoke(app, [*arguments, *options], catch_exceptions=False).stdout)

    return send


def history(service):
    with driftband.Client(service.url) as client:
        return client.history("s", frame="polars")


def bits(frame):
    return frame.select(BOUNDS).to_numpy().view(np.int64).tolist()


@pytest.mark.parametrize(
    ("method", "dropped"), [("auto", []), ("aci", ["issued_at"]), ("auto", ["issued_at", "known_at"])], ids=str
)
def test_a_panel_gets_the_backtests_bits_and_so_does_the_next_live_prediction(start, send, method, dropped):
    service = start(f'[defaults]\nmethod = "{method}"\nlevels = [0.5, 0.9]')
    frame = panel().drop(dropped).sample(fraction=1, shuffle=True, seed=0)
    report = send(service, pl.concat([frame, frame.head(5)]))
    assert (report["predictions"], report["outcomes"], report["duplicates"]) == (len(frame), 3 * 39, 0)

    live = {"series": "north", "time": "2027-01-01T01:00:00Z", "issued_at": "2027-01-01T00:00:00Z", "horizon": 1}
    service.predict("s", live | {"prediction": 0.5})
    both = pl.concat([frame, pl.DataFrame([live | {"prediction": 0.5}])], how="diagonal")
    expected, summary = driftband.backtest(both, method=method, levels=[0.5, 0.9])
    key = ["series", "time", "horizon"]
    assert bits(history(service).sort(key)) == bits(expected.sort(key))
    assert np.isfinite(expected["upper_90"][-1])
    status = service.status("s")
    assert [level["covered"] for level in status["levels"]] == [level.covered for level in summary.levels]


def test_rows_without_keys_can_be_interrupted_rerun_and_added_to(start, send):
    service = start(ROLLING + "levels = [0.5, 0.9]")
    frame = pl.DataFrame({"prediction": 0, "outcome": np.random.default_rng(0).integers(0, 30, 300)})

    def interrupt(_):
        raise KeyboardInterrupt

    with driftband.Client(service.url) as client, pytest.raises(KeyboardInterrupt):
        client.import_frame("s", frame.head(200), progress=interrupt)
    assert send(service, frame.head(200))["duplicates"] == 150
    assert send(service, frame)["predictions"] == 100
    assert bits(history(service)) == bits(driftband.backtest(frame, method="rolling", levels=[0.5, 0.9]).frame)
    report = send(service, frame.reverse())
    assert report["predictions"] == 300
    assert "would all be imported again" in report["notes"][-1]


@pytest.mark.parametrize("kind", ["numbers", "classes", "stated"])
def test_a_short_file_without_keys_can_grow_and_have_its_blanks_filled(start, database_url, send, kind):
    service, monitor, random = start(ROLLING), driftband.Monitor(method="rolling"), np.random.default_rng(0)
    up = random.random(130)
    columns = {
        "numbers": {"prediction": 0, "outcome": up, "label_shop": "a"},
        "classes": {"probability_1": up, "probability_0": 1 - up, "outcome": up.round().astype(int)},
        "stated": {"prediction": up, "outcome": 1, "series": "a", "issued_at": list(map(hour, range(130)))},
    }
    frame = pl.DataFrame(columns[kind])

    def added(rows, blanks=(), frame=frame):
        known = ~pl.int_range(pl.len()).is_in(list(blanks))
        version = frame.head(rows).with_columns(outcome=pl.when(known).then("outcome"))
        report, own = send(service, version), monitor.import_frame(version)
        assert (report["predictions"], report["outcomes"]) == (own.predictions, own.outcomes)
        return own.predictions, own.outcomes

    assert added(20, blanks=[3, 19]) == (20, 18)
    assert added(21, blanks=[3, 20]) == (1, 1)
    assert added(130) == (109, 111)
    assert added(130) == added(21, blanks=[3, 20]) == added(20, blanks=[3, 19]) == (0, 0)
    assert added(25, frame=pl.concat([frame[:10], frame[11:]])) == (25, 25)  # Another file, which only starts alike.
    assert service.status("s")["settled"] == 155


def test_a_short_file_keeps_the_ids_that_the_first_release_gave_it(start, database_url, send):
    service, frame = start(ROLLING), pl.DataFrame({"prediction": 0, "outcome": [1, 2, 3, 4]})
    for name, rows in (("3906edec85f8da71", 2), ("bee8a64063685faf", 3)):  # It imported the file twice, as it grew.
        ids = [f"{name}-{place:09}" for place in range(rows)]
        service.predict("s", [{"id": id, "prediction": 0} for id in ids])
        service.observe("s", [{"id": id, "outcome": place + 1} for place, id in enumerate(ids)])
    assert [send(service, frame.head(rows))["predictions"] for rows in (2, 3, 4, 4)] == [0, 0, 1, 0]
    assert service.history("s")[-1]["id"] == "bee8a64063685faf-000000003"


@pytest.mark.parametrize("into", ["service", "monitor"])
def test_a_challengers_file_with_an_outcome_from_before_a_restatement(service, monkeypatch, into):
    monkeypatch.setattr(batches, "BATCH_ROWS", 50)
    monkeypatch.setattr(limits, "BATCH_ROWS", 50)
    champion = pl.DataFrame({"time": list(map(hour, range(100))), "prediction": 0, "outcome": range(100)})
    challenger = champion.with_columns(model=pl.lit("new"))
    with driftband.Client(service.url) as client:
        names = ("import_frame", "observe", "status")
        monitor = driftband.Monitor()
        calls = (getattr(monitor, name) if into == "monitor" else partial(getattr(client, name), "s") for name in names)
        import_frame, observe, status = calls
        import_frame(champion)
        observe(time=hour(90), outcome=-1, revise=True)
        with pytest.raises(
            driftband.ConflictError, match=r"row 90, column 'outcome'.* -1.0; .*--keep-outcomes.*nothing was imported"
        ):
            import_frame(challenger)
        assert status()["predictions"] == 100
        with pytest.raises(driftband.DriftbandError, match="not both"):
            import_frame(challenger, keep_outcomes=True, revise=True)

        imported = import_frame(challenger, keep_outcomes=True)
        assert (imported.predictions, imported.outcomes, imported.duplicates, imported.kept) == (100, 0, 100, 1)
        assert (status()["settled"], status()["pending"]) == (200, 0)
        assert observe(time=hour(90), outcome=-1)["duplicates"] == 1
        assert import_frame(challenger, revise=True).outcomes == 1
        assert observe(time=hour(90), outcome=90)["duplicates"] == 1


def test_a_challengers_import_that_was_interrupted_settles_whole_when_it_is_run_again(service, monkeypatch):
    monkeypatch.setattr(batches, "BATCH_ROWS", 10)
    times = {"issued_at": hour(0), "time": list(map(hour, range(1, 21)))}
    champion = pl.DataFrame(times | {"prediction": 0, "outcome": 1})
    challenger, sent = champion.with_columns(model=pl.lit("new")), []

    def interrupt(events):
        sent.append(events)
        if sum(sent) == 30:
            raise KeyboardInterrupt

    with driftband.Client(service.url) as client:
        client.import_frame("s", champion)
        with pytest.raises(KeyboardInterrupt):
            client.import_frame("s", challenger, progress=interrupt)
        assert client.status("s")["pending"] == 10
        sent.clear()
        assert client.import_frame("s", challenger, progress=sent.append).duplicates == sum(sent) == 40
        assert client.status("s")["pending"] == 0


def test_the_command_can_keep_the_streams_outcomes(start, send):
    service, frame = start(ROLLING), pl.DataFrame({"id": [1], "prediction": 0, "outcome": 1})
    send(service, frame)
    with pytest.raises(driftband.InputError, match=r"line 2, .*--keep-outcomes"):
        send(service, frame.with_columns(outcome=2))
    assert send(service, frame.with_columns(outcome=2, model=pl.lit("b")), "--keep-outcomes")["kept"] == 1
    assert [item["outcome"] for item in service.history("s")] == [1, 1]


def test_seeds_and_imports_of_the_same_rows_are_not_taken_for_each_other(service):
    frame = pl.DataFrame({"prediction": 0, "outcome": [1, 2, 3]})
    with driftband.Client(service.url) as client:
        assert client.seed("s", frame[:2])["predictions"] == 2
        assert client.import_frame("s", frame).predictions == 3
        assert client.seed("s", frame)["predictions"] == 1


def test_classes_with_local_dates(start, send):
    service = start(ROLLING + 'timezone = "Asia/Tokyo"')
    up = np.random.default_rng(0).random(28)
    days = [f"{day}.02.2026" for day in range(1, 29)]
    frame = pl.DataFrame({"time": days, "probability_1": up, "probability_0": 1 - up, "outcome": up.round()})
    send(service, frame)
    expected = driftband.backtest(frame, method="rolling", timezone="Asia/Tokyo").frame
    assert history(service)["set_90"].to_list() == expected["set_90"].to_list()
    assert service.observe("s", {"time": "2026-02-28", "outcome": int(up[-1].round())})["duplicates"] == 1


def test_older_history_is_taken(start, send):
    service, frame = start(ROLLING), panel(10)
    send(service, frame.tail(45))
    send(service, frame.head(45))
    assert service.status("s")["predictions"] == 90


def test_a_row_that_the_method_cannot_take_stops_the_import_before_it_starts(start, send):
    service = start('[defaults]\nmethod = "given"')
    frame = pl.DataFrame({"prediction": 0, "prediction_lower": -1, "prediction_upper": [1] * 200 + [None]})
    with pytest.raises(driftband.InputError, match="line 202, column 'prediction_upper'"):
        send(service, frame)
    assert service.get("/v1/streams")["items"] == []


def test_the_times_of_all_events_are_not_worked_out_again_for_each_batch(monkeypatch):
    passes, at = [], Order.at.fget
    monkeypatch.setattr(Order, "at", property(lambda order: passes.append(1) or at(order)))
    monkeypatch.setattr(limits, "BATCH_ROWS", 10)
    frame = pl.DataFrame({"time": list(map(hour, range(100))), "prediction": 0, "outcome": range(100)})
    assert driftband.Monitor(method="rolling").import_frame(frame).outcomes == 100
    assert len(passes) == 1
