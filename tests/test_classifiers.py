"""A classifier with a rare class, through each way in. The histories are those of benchmarks/classes.py."""

import json

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import driftband
from benchmarks.classes import drawn, figures, fraud, scenarios
from driftband import Client, Monitor
from driftband.engine.alarms.signals import Settled
from driftband.engine.alarms.watch import Watch
from driftband.engine.class_tally import ClassTally
from driftband.engine.issued import COVERED, OUTSIDE
from driftband.engine.state import State
from driftband.model.config import stream_settings
from driftband.model.errors import InputError
from tests.engine.test_contract import as_sent, make_rows
from tests.support.services import command

CORRECTED = ["calibrated_probability_c0", "calibrated_probability_c1"]


@pytest.fixture(scope="module")
def histories():
    return dict(scenarios(np.random.default_rng(0)))


def test_the_summary_says_that_the_rare_class_is_missed(tmp_path):
    fraud(np.random.default_rng(0)).write_csv(file := tmp_path / "fraud.csv")
    summary = json.loads(command("backtest", str(file), "--json", "--out", str(out := tmp_path / "out.csv")).stdout)
    rows = pl.read_csv(out)
    frauds = rows.filter(outcome="c1")
    expected = {"class": "c1", "settled": len(frauds), "coverage": pytest.approx(frauds["covered_90"].mean())}
    assert {key: summary["classes"][0][key] for key in expected} == expected
    assert summary["classes"][0]["coverage"] < 0.1 < 0.89 < summary["levels"][0]["coverage"]
    assert summary["empty_sets"][0]["share"] == pytest.approx((rows["set_90"] == "[]").mean())
    given = np.where(rows["outcome"] == "c1", rows[CORRECTED[1]], rows[CORRECTED[0]])
    assert summary["calibrated_log_loss"] == pytest.approx(-np.log(given).mean())
    printed = command("backtest", str(out), "--per-class").stdout  # Its own output reads as the same history.
    assert any(line.split()[:2] == ["c1", str(len(frauds))] and "9" in line.split()[2] for line in printed.split("\n"))


@pytest.mark.parametrize("method", ["auto", "split", "rolling", "weighted", "aci", "dtaci", "pid"])
def test_per_class_covers_the_rare_class(histories, method):
    size, _, worst, summary = figures(histories["fraud triples"], method=method, per_class=True)
    assert (worst > 0.87, size < (1.9 if method == "pid" else 1.5)) == (True, True)  # Its long steps cost size.
    assert summary.warming_up == 100  # The first batch. The rare class then stays in the set, which is ready.


@pytest.mark.parametrize("method", ["auto", "rolling"])
def test_a_class_with_too_few_outcomes_stays_in_the_set(method):
    monitor, row = Monitor(method=method, per_class=True), {"probabilities": {"ok": 0.999, "odd": 0.001}}
    for number in range(60):
        monitor.predict(id=number, probabilities={"ok": 0.5, "odd": 0.5})
        monitor.observe(id=number, outcome="odd" if number < 8 else "ok")
    assert monitor.predict(row)["sets"][0]["classes"] == ["odd", "ok"]
    for number in range(60, 80):
        monitor.predict(id=number, probabilities={"ok": 0.5, "odd": 0.5}), monitor.observe(id=number, outcome="odd")
    assert monitor.predict(probabilities={"ok": 1, "odd": 0})["sets"][0]["classes"] == ["ok"]


def test_per_class_refuses_numbers_and_too_many_classes():
    with pytest.raises(InputError, match="`per_class` is for classes"):
        Monitor(per_class=True).predict(prediction=1)
    with pytest.raises(InputError, match="at most 1,000"):
        driftband.backtest(drawn(np.random.default_rng(0), np.zeros((3, 1001))), per_class=True)


@pytest.mark.slow
def test_corrected_probabilities_are_never_much_worse_and_learn_each_class(histories):
    ratios = {}
    for name, history in [*histories.items(), ("short", histories["a model that is right"][:100])]:
        summary = driftband.backtest(history).summary
        ratios[name] = summary.calibrated_log_loss / summary.log_loss
    assert max(ratios.values()) < 1.01
    assert ratios["60 classes, each biased"] < 0.85
    size, coverage, *_ = figures(histories["a class never seen"])
    # The model tells nothing of that class, so even the true chances, given what it does tell, need sets of 3.46.
    assert (size < 3.46, coverage) == (True, pytest.approx(0.9, abs=0.005))


@pytest.mark.parametrize("per_class", [False, True])
def test_every_way_in_gives_the_same_sets_and_probabilities(database_url, start, per_class):
    service, history = start(), fraud(np.random.default_rng(0), rows=900, batch=300)
    expected = driftband.backtest(history, per_class=per_class).frame.select("set_90", *CORRECTED)
    monitor, by_row, frames, replies = Monitor(per_class=per_class), Monitor(per_class=per_class), [], []
    with Client(service.url) as client:
        client.configure("s", per_class=per_class)
        for day in history.iter_slices(300):
            asked, outcomes = day.drop("outcome"), day.select("id", "outcome")
            frames.append((client.predict("s", asked), monitor.predict(asked)))
            rows = [{"id": id, "probabilities": {"c1": c1, "c0": c0}} for id, _, _, c0, c1 in asked.iter_rows()]
            replies += map(by_row.predict, rows)
            client.observe("s", outcomes, wait=True), monitor.observe(outcomes)
            for outcome in outcomes.to_dicts():
                by_row.observe(outcome)
        stored, (item,) = client.history("s", frame="polars"), client.history("s", id=899)
        again = client.predict("s", asked)
    for found in (*map(pl.concat, zip(*frames, strict=True)), stored.sort(pl.col("id").cast(int))):
        assert_frame_equal(found.select(expected.columns), expected, check_exact=True)
    assert_frame_equal(again, frames[-1][0])
    assert [tuple(reply["calibrated_probabilities"].values()) for reply in replies] == expected[CORRECTED].rows()
    assert (by_row.predict(rows[-1]), item["calibrated_probabilities"]) == (
        replies[-1],
        replies[-1]["calibrated_probabilities"],
    )


def test_the_status_and_the_metrics_give_each_class_as_the_backtest_does(service, monkeypatch):
    history, monitor = fraud(np.random.default_rng(0), rows=3000), Monitor()
    summary = driftband.backtest(history).summary.to_dict()
    monitor.import_frame(history)
    with Client(service.url) as client:
        client.import_frame("s", history)
        for status in (client.status("s"), monitor.status()):
            assert (status["classes"], status["empty_sets"]) == (summary["classes"], summary["empty_sets"])
        monkeypatch.setattr("driftband_daemon.http.metrics.EXPORTED_CLASSES", 1)
        metrics = {name: value for name, value in service.metrics().items() if "class_cov" in name or "empty" in name}
    assert metrics == {
        'driftband_class_coverage_ratio{class="c1",level="0.9",stream="s"}': summary["classes"][0]["recent_coverage"],
        'driftband_empty_set_ratio{level="0.9",stream="s"}': summary["empty_sets"][0]["recent_share"],
    }
    assert monitor.void(start="2026-01-02T01:00:00Z")["predictions"] == 500
    assert sum(one["settled"] for one in monitor.status()["classes"]) == 2500


def about_classes(history, **settings):
    episodes = driftband.backtest(history, **settings).summary.episodes
    return [episode for episode in episodes if episode.subject.startswith("class ")]


@pytest.mark.parametrize("batch", [1, 200])
def test_a_missed_class_and_a_shift_of_shares_are_named(batch):
    history = fraud(np.random.default_rng(0), rows=8000, shift=1.4, batch=batch)
    missed, shifted = about_classes(history)
    assert (missed.alarm, missed.subject, missed.started < 4000, missed.ended) == ("group", "class c1", True, None)
    assert "set per_class = true" in missed.summary
    assert (shifted.alarm, shifted.subject, 4000 < shifted.started < 7000) == ("drift", "class c1", True)
    assert shifted.evidence["share"] > 2 * shifted.evidence["reference_share"] > 0.03
    assert [episode.alarm for episode in about_classes(history, per_class=True)] == ["drift"]


def test_ordinary_unevenness_raises_nothing_and_a_class_that_worsens_does():
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(9000, 6)) - [2, 0, 0, 0, 0, 0]
    history = drawn(rng, logits, batch=20)
    assert (figures(history, method="rolling")[2] < 0.83, about_classes(history, method="rolling")) == (True, [])
    confused = (history["outcome"] == "c2").to_numpy() & (np.arange(9000) >= 6000) & (rng.random(9000) < 0.3)
    worse = drawn(rng, logits - np.outer(confused, [0, 0, 9, 0, 0, 0]), batch=20).with_columns(history["outcome"])
    (episode,) = about_classes(worse, method="rolling")
    assert (episode.alarm, episode.subject, episode.started > 6000) == ("group", "class c2", True)
    assert 0.5 < episode.evidence["coverage"] < 0.7 < 0.85 < episode.evidence["reference_coverage"]


def test_a_class_that_no_prediction_names_gets_its_own_cure():
    history = drawn(np.random.default_rng(0), np.zeros((3000, 3)))
    history = history.with_columns(outcome=pl.when(pl.col("id") % 40 == 0).then(pl.lit("new")).otherwise("outcome"))
    assert not about_classes(history, per_class=True)  # `auto` adopts it.
    assert "set per_class" in about_classes(history)[0].summary
    (episode,) = about_classes(history, method="aci", per_class=True)
    assert (episode.subject, "add it to their probabilities" in episode.summary) == ("class new", True)


def test_a_missed_class_can_be_accepted_for_good(service):
    history, monitor = fraud(np.random.default_rng(0), rows=9000), Monitor()
    expected = about_classes(history)
    with Client(service.url) as client:
        for part in history[:4000].iter_slices(1300):
            client.import_frame("s", part), monitor.import_frame(part)
        (alert,) = client.alerts(firing=True)
        assert (alert["subject"], monitor.status()["alarms"]) == (expected[0].subject, ["group"])
        assert [ended["subject"] for ended in client.accept("s", alarm="group")] == ["class c1"]
        monitor.accept("group")
        client.import_frame("s", history[4000:]), monitor.import_frame(history[4000:])
        service.rebuild("s")
        assert (len(client.alerts()), client.status("s")["alarms"], monitor.status()["alarms"]) == (1, [], [])


def test_the_alert_ends_once_its_cure_works(service):
    history = fraud(np.random.default_rng(0), rows=7000)
    with Client(service.url) as client:
        client.import_frame("s", history[:4000])
        assert "worst first: c1 " in command("status", "s", "--url", service.url).stdout
        client.configure("s", per_class=True)
        service.rebuild("s")
        assert client.status("s")["alarms"] == ["group"]
        client.import_frame("s", history[4000:])
        assert (client.status("s")["alarms"], "is back at" in client.alerts()[0]["resolution"]) == ([], True)


def test_the_classes_alarms_and_tally_do_not_depend_on_batches():
    rng = np.random.default_rng(0)
    predictions, outcomes = make_rows(rng, "class", 1500)  # Rows name different classes, and some not the true one.
    verdicts = np.where((outcomes == "c1") | (rng.random(1500) < 0.05), OUTSIDE, COVERED).astype(np.int8)[:, None]
    zeros, found = np.zeros(1500, np.int64), []
    for cuts in ([], np.unique(rng.integers(1, 1500, 60))):
        state, changes = State(), []
        watch, tally = Watch(stream_settings(), "class", state), ClassTally([0.9], state)
        for rows in np.split(np.arange(1500), cuts):
            own, sizes = verdicts[rows], np.ones((len(rows), 1))
            settled = Settled(as_sent(predictions[rows]), outcomes[rows], own, own < 0, zeros[rows], sizes, zeros[rows])
            changes += [change._replace(row=rows[change.row]) for change in watch.observe(settled).changes]
            tally.add(outcomes[rows], own, sizes)
        found.append((changes, list(state.pages())))
    assert found[0] == found[1]
    assert "class c1" in [change.subject for change in changes]


def with_a_new_class(rows=1500):
    """A third of the outcomes are of a class that has no column, and one is mistyped."""
    random = np.random.default_rng(0)
    chance = random.random(rows)
    outcomes = np.where(random.random(rows) < 1 / 3, "new", np.where(random.random(rows) < chance, "a", "z"))
    outcomes[7] = "nwe"
    return pl.DataFrame({"id": range(rows), "probability_a": chance, "probability_z": 1 - chance, "outcome": outcomes})


@pytest.mark.parametrize("per_class", [False, True])
def test_a_class_that_no_row_names_is_learned(per_class):
    result = driftband.backtest(history := with_a_new_class(), per_class=per_class, levels=[0.8, 0.9])
    named = driftband.backtest(history.with_columns(probability_new=0), per_class=per_class, levels=[0.8, 0.9])
    assert [level.coverage for level in result.summary.levels] == pytest.approx([0.8, 0.9], abs=0.03)
    assert result.summary.levels[1].width == pytest.approx(named.summary.levels[1].width, rel=0.05)
    sets = list(map(json.loads, result.frame["set_90"]))
    inside = [outcome in own for outcome, own in zip(history["outcome"], sets, strict=True)]
    assert inside == result.frame["covered_90"].to_list()
    assert not any("nwe" in own for own in sets)


def test_a_new_class_is_learned_alike_through_every_way_in(database_url, start, tmp_path):
    history, monitor, replies = with_a_new_class(300).with_columns(time=pl.col("id")), Monitor(), []
    expected = driftband.backtest(history, lead=5).frame  # So that the class is adopted while rows are pending.
    rows = history.rows()
    for id, first, last, _, _ in rows:
        if id >= 5:
            monitor.observe(id=id - 5, outcome=rows[id - 5][3])
        replies.append(monitor.predict(id=id, probabilities={"a": first, "z": last}))
        if id == 100:
            monitor.save(tmp_path / "monitor")
            monitor = Monitor.load(tmp_path / "monitor")
    assert [reply["sets"][0]["classes"] for reply in replies] == list(map(json.loads, expected["set_90"]))
    with Client(start().url) as client:
        client.import_frame("s", history, lead=5)
        stored, newest = client.history("s", frame="polars"), client.history("s")[-1]
    columns = ["set_90", "covered_90", "calibrated_probability_a"]
    assert_frame_equal(stored.select(columns), expected.select(columns), check_exact=True)
    assert newest["calibrated_probabilities"] == replies[-1]["calibrated_probabilities"]
    assert "new" in newest["sets"][0]["classes"]
