"""`driftband.Monitor`."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import driftband
from driftband import ConflictError, DriftbandError, InputError, Monitor
from driftband.stream import ingest, memory
from tests.tables.support import panel


def taught(errors=range(1, 11), **settings):
    monitor = Monitor(method="rolling", **settings)
    for error in errors:
        monitor.predict(id=error, prediction=0)
        monitor.observe(id=error, outcome=error)
    return monitor


def test_one_row_at_a_time():
    assert Monitor(method="rolling").predict(id="a", prediction=2) == {
        "id": "a",
        "series": None,
        "time": None,
        "horizon": None,
        "prediction": 2,
        "status": "warming_up",
        "intervals": [{"level": 0.9, "lower": None, "upper": None}],
    }
    monitor = taught()
    reply = monitor.predict({"prediction": np.float32(1), "labels": {"shop": np.int64(3)}})
    assert (reply["status"], reply["intervals"]) == ("ready", [{"level": 0.9, "lower": -9, "upper": 11}])
    assert monitor.observe(id=reply["id"], outcome=5) == {"stored": 1, "duplicates": 0, "unmatched": 0}
    status = monitor.status()
    assert (status["predictions"], status["settled"], status["pending"], status["alarms"]) == (11, 11, 0, [])
    assert status["levels"] == [
        {
            "level": 0.9,
            "covered": 10,
            "coverage": 10 / 11,
            "worst_case_coverage": 10 / 11,
            "recent_coverage": 10 / 11,
            "recent_width": 19,
        }
    ]


@pytest.mark.parametrize("method", ["auto", "aci"])
@pytest.mark.slow
def test_frames_get_the_backtests_bits_across_saves(method, tmp_path):
    frame, settings = panel(30), {"method": method, "levels": [0.5, 0.9]}
    expected, summary = driftband.backtest(frame, **settings)
    monitor, parts = Monitor(**settings), []
    for step, moment in enumerate(sorted({*frame["issued_at"], *frame["known_at"]})):
        monitor.observe(frame.filter(known_at=moment))
        parts.append(monitor.predict(frame.filter(issued_at=moment)))
        if step % 10 == 0:
            monitor.save(tmp_path / "state")
            monitor = Monitor.load(tmp_path / "state")
    assert pl.concat(parts).equals(expected.select(parts[0].columns))
    assert [level["covered"] for level in monitor.status()["levels"]] == [level.covered for level in summary.levels]


def test_a_pandas_frame_without_keys_is_given_ids():
    monitor = taught()
    issued = monitor.predict(pd.DataFrame({"prediction": [0, 5]}, index=[7, 7]))
    assert (issued.index.tolist(), issued["upper_90"].tolist()) == ([7, 7], [10, 15])
    assert monitor.observe(issued.assign(outcome=[np.nan, 3])) == {"stored": 1, "duplicates": 0, "unmatched": 0}
    assert monitor.status()["pending"] == 1


def test_repeats_are_free_and_conflicts_change_nothing():
    monitor = taught()
    before, first = monitor.status(), monitor.predict(id=1, prediction=0)
    assert first["status"] == "warming_up"
    first["intervals"].clear()
    assert monitor.predict(id=1, prediction=0)["intervals"]
    assert monitor.observe(id=1, outcome=1)["duplicates"] == 1
    with pytest.raises(ConflictError, match="row 1, field `prediction`"):
        monitor.predict([{"id": "new", "prediction": 0}, {"id": 1, "prediction": 9}])
    with pytest.raises(ConflictError, match="row 1"):
        monitor.observe([{"id": "new", "outcome": 0}, {"id": 1, "outcome": 9}])
    assert monitor.status() == before


def test_an_outcome_may_come_first_and_settles_later_predictions_too():
    monitor = Monitor(method="rolling")
    assert monitor.observe(time="2026-01-04T09:00Z", outcome=1)["unmatched"] == 1
    for horizon in (2, 1):
        monitor.predict(time=pd.Timestamp("2026-01-04T14:30+05:30"), horizon=horizon, prediction=0)
    assert [monitor.status()[key] for key in ("settled", "pending", "unmatched")] == [2, 0, 0]


def test_classes():
    monitor = Monitor(method="rolling")
    monitor.observe(id=0, outcome=1)
    monitor.predict([{"id": id, "probabilities": {np.int64(0): 0.2, np.int64(1): 0.8}} for id in range(10)])
    monitor.observe(pl.DataFrame({"id": range(10), "outcome": [1.0] * 10}))
    assert monitor.predict(probabilities={"0": 0.1, "1": 0.9})["sets"] == [{"level": 0.9, "classes": ["1"]}]
    assert monitor.status()["levels"][0]["covered"] == 10


def test_an_alarm_survives_a_save(tmp_path):
    monitor = Monitor(method="given")
    monitor.predict([{"id": id, "prediction": 0, "prediction_lower": -1, "prediction_upper": 1} for id in range(400)])
    monitor.observe([{"id": id, "outcome": 5 * (id % 2)} for id in range(400)])
    monitor.save(tmp_path / "state")
    assert "coverage" in monitor.status()["alarms"]
    assert Monitor.load(tmp_path / "state").status() == monitor.status()


def test_only_settled_targets_are_forgotten():
    monitor = taught(remember=2)
    monitor.predict([{"id": f"late{index}", "prediction": 0} for index in range(5)])
    assert monitor.observe(id=10, outcome=10)["duplicates"] == 1
    assert monitor.observe(id=1, outcome=1)["unmatched"] == 1
    assert monitor.observe([{"id": f"late{index}", "outcome": 0} for index in range(5)])["unmatched"] == 0


@pytest.mark.parametrize(
    ("call", "row", "message"),
    [
        ("predict", {"prediction": float("inf")}, "must be a finite number"),
        ("predict", {"prediction": "1"}, "field `prediction`"),
        ("predict", {"prediction": object()}, "not supported"),
        ("predict", {"predicton": 1}, "is not a known field"),
        ("predict", {"probabilities": {"a": 1}}, "this stream predicts numbers"),
        ("predict", [1.5], "expected a dict"),
        ("predict", None, "give a dict"),
        ("observe", {"id": "a", "outcome": float("nan")}, "must be a finite number"),
        ("observe", {"id": "a", "outcome": "up"}, "this stream predicts numbers"),
        ("observe", {"outcome": 1}, "needs the `id` or the `time`"),
        ("observe", pl.DataFrame({"id": [1, 2], "outcome": ["1", "x"]}), "row 1, column 'outcome', value 'x'"),
    ],
)
def test_bad_input_changes_nothing(call, row, message):
    monitor = taught([1])
    before = monitor.status()
    with pytest.raises(InputError, match=message):
        getattr(monitor, call)(row)
    assert monitor.status() == before


def test_a_damaged_file_is_refused(tmp_path):
    path = tmp_path / "state"
    taught([1]).save(path)
    for data, message in ((path.read_bytes()[:-1], "is damaged"), (b"text", "is not a saved monitor")):
        path.write_bytes(data)
        with pytest.raises(DriftbandError, match=message):
            Monitor.load(path)


@pytest.mark.parametrize(("name", "outcome"), [("True", True), ("up", "Up"), ("1", "1.0"), ("none", "none")])
def test_a_frames_classes_are_read_as_a_backtest_reads_them(name, outcome):
    frame = pd.DataFrame({"id": range(9), f"probability_{name}": 0.9, "probability_other": 0.1, "outcome": outcome})
    monitor = Monitor(method="rolling")
    monitor.predict(frame)
    assert monitor.observe(frame[["id", "outcome"]])["stored"] == 9
    assert monitor.predict(probabilities={name: 0.9, "other": 0.1})["sets"][0]["classes"] == [name]


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [{}, {"integer": True, "quantiles": [0.1, 0.5]}, {"method": "aci", "quantiles": [0.1, 0.5], "minimum": 0}],
)
def test_single_rows_skip_the_columns_and_change_no_result(settings, monkeypatch):
    rows = panel(200).with_columns(pl.col("time", "issued_at", "known_at").cast(pl.String)).drop_nulls().to_dicts()
    single, batched, batches = Monitor(levels=[0.5, 0.9], **settings), Monitor(levels=[0.5, 0.9], **settings), []
    predict = ingest.predict
    monkeypatch.setattr(ingest, "predict", lambda store, batch: batches.append(store) or predict(store, batch))
    for number, row in enumerate(rows):
        known = {"id": number, "series": row["series"], "outcome": row["outcome"] + 9 * (number > 1500)}
        sent = {field: row[field] for field in ("series", "time", "horizon", "issued_at")}
        sent |= {"id": number, "prediction": np.float64(row["prediction"]), "labels": {"odd": str(number % 2)}}
        assert single.predict(sent) == batched.predict((sent,))[0]
        assert single.observe(known) == batched.observe((known,))
    assert batches.count(batches[0]) == 3  # The first row of each horizon.
    assert len(batches) == 3 + len(rows)  # A tuple always goes as a batch, where a list of one row would not.
    assert single.status()["alarms"] == batched.status()["alarms"] != []
    assert single.status()["levels"] == [pytest.approx(level) for level in batched.status()["levels"]]


@pytest.mark.slow
def test_single_classes_skip_the_columns_and_change_no_result(monkeypatch):
    random, names = np.random.default_rng(0), ["1", "b", "c", "d"]
    single, batched, batches = Monitor(levels=[0.5, 0.9]), Monitor(levels=[0.5, 0.9]), []
    predict = ingest.predict
    monkeypatch.setattr(ingest, "predict", lambda store, batch: batches.append(store) or predict(store, batch))
    for number in range(400):
        classes = names[: 3 + (number > 100 and number % 2)]
        shares = random.dirichlet([0.5] * len(classes))
        sent = {"id": number, "probabilities": dict(zip(classes, shares, strict=True))}
        known = {"id": number, "outcome": [1, "b", "c", "d"][random.choice(len(classes), p=shares)]}
        assert single.predict(sent) == batched.predict((sent,))[0]
        assert single.observe(known) == batched.observe((known,))
    assert batches.count(batches[0]) == 2  # The first row, and the first to name "d".
    assert single.status() == batched.status()
    assert single.predict(sent) == batched.predict((sent,))[0]
    for probabilities in ({"1": 0.5, "b": 0.4}, {"1": 1.2, "b": -0.2}, {}):
        with pytest.raises(InputError, match="probabilities"):
            single.predict(id="bad", probabilities=probabilities)
    single.predict(sent | {"id": "blank"})
    with pytest.raises(InputError, match="is empty"):
        single.observe(id="blank", outcome="")


@pytest.mark.slow
def test_small_batches_are_counted_late_and_change_no_result(monkeypatch):
    def statuses():
        random, monitor = np.random.default_rng(0), Monitor(method="rolling", remember=3000)
        for step in range(300):
            ids = range(10 * step, 10 * step + 10)
            monitor.predict([{"id": id, "prediction": 0} for id in ids])
            outcomes = random.normal(20 * (step > 200), 1, 10)[: 5 if step > 250 else 10]
            monitor.observe([{"id": id, "outcome": outcome} for id, outcome in zip(ids, outcomes, strict=False)])
            if step in (120, 230):
                monitor.observe(id=ids[0], outcome=99, revise=True), monitor.void(id=ids[1]), monitor.accept()
            if step % 70 == 19:
                yield monitor.status()

    late = list(statuses())
    monkeypatch.setattr(memory, "_FEW", 0)
    assert late == list(statuses())
    assert late[-1]["overdue"] > 0


def lived(outcomes, remember=100_000):
    monitor = Monitor(remember=remember)
    for id, outcome in outcomes.items():
        monitor.predict(id=id, prediction=0)
        monitor.observe(id=id, outcome=outcome)
    return monitor


@pytest.mark.slow
def test_revisions_and_voids_reach_back_as_far_as_a_checkpoint(tmp_path):
    outcomes = dict(enumerate(np.random.default_rng(0).normal(size=9500).tolist()))
    monitor = lived(outcomes | {8000: 1e6, 8990: 1e6, 8995: 1e6}, remember=6000)
    with pytest.raises(ConflictError, match="can go back over only its last 3,500 settled"):
        monitor.void(id=5000)
    monitor.observe(id=8990, outcome=outcomes[8990], revise=True)
    monitor.save(tmp_path / "state")
    monitor = Monitor.load(tmp_path / "state")
    assert monitor.void(id=8000)["predictions"] == 1
    monitor.observe(id=8995, outcome=outcomes[8995], revise=True)
    del outcomes[8000]
    assert monitor.predict(id="next", prediction=0) == lived(outcomes).predict(id="next", prediction=0)
    assert monitor.status()["settled"] == 9499


def test_an_accepted_drift_stays_accepted_after_a_correction(tmp_path):
    errors = np.random.default_rng(0).normal(size=700) * np.repeat([1, 4], [600, 100])
    monitor = Monitor(method="rolling")
    for id, error in enumerate(errors):
        monitor.predict(id=id, prediction=0)
        monitor.observe(id=id, outcome=error)
    assert "drift" in monitor.status()["alarms"]
    monitor.accept()
    monitor.save(tmp_path / "state")
    monitor = Monitor.load(tmp_path / "state")
    monitor.void(id=5)
    assert "drift" not in monitor.status()["alarms"]


def test_voiding_overdue_predictions_ends_their_alarm():
    monitor = Monitor(method="rolling")
    for start in range(0, 1500, 10):
        targets = [{"id": id, "series": "junk" if id > 1000 and id % 2 else "a"} for id in range(start, start + 10)]
        monitor.predict([target | {"prediction": 0} for target in targets])
        monitor.observe([target | {"outcome": 1} for target in targets if target["series"] == "a"])
    assert monitor.status()["alarms"] == ["overdue"]
    monitor.void(series="junk")
    assert (monitor.status()["alarms"], monitor.status()["overdue"]) == ([], 0)


def test_a_void_frees_names_and_can_be_followed_by_one_of_the_outcomes():
    monitor = Monitor(method="rolling")
    monitor.predict(id=1, prediction=100, labels={f"junk{n}": "x" for n in range(64)})
    monitor.observe(id=1, outcome=100)
    monitor.void(id=1)
    assert monitor.void(id=1, only="outcomes")["outcomes"] == 1
    monitor.predict(id=1, prediction=1, labels={"region": "north"})
    assert monitor.status()["pending"] == 1


def test_a_row_with_a_mistyped_year_leaves_the_next_intervals_as_they_were():
    errors = np.random.default_rng(0).normal(size=600)
    for step in range(1, 600):
        errors[step] += 0.9 * errors[step - 1]
    times, bounds = [str(np.datetime64("2026-01-01T00:00") + 60 * step) for step in range(600)], []
    for typo in (times[500], "2042-01-21T20:00"):
        monitor, issued = Monitor(), []
        for time, error in zip([*times[:500], typo, *times[501:]], errors, strict=True):
            issued.append(monitor.predict(time=time, prediction=0)["intervals"][0])
            monitor.observe(time=time, outcome=error)
        bounds.append([[interval["lower"], interval["upper"]] for interval in issued[502:]])
    assert np.abs(np.subtract(*bounds)).max() < 0.7  # The intervals are about 3.4 wide.


@pytest.mark.parametrize("fields", [{"id": "\udce9"}, {"labels": {"a": "\udce9"}}, {"labels": {"\udce9": "a"}}])
def test_text_that_could_not_be_saved_is_refused(tmp_path, fields):
    monitor, row = Monitor(method="rolling"), {"prediction": 1, "labels": {"a": "b"}}
    monitor.predict(row)
    with pytest.raises(InputError, match="valid Unicode"):
        monitor.predict(row | fields)
    monitor.save(tmp_path / "monitor")
