"""Forecast files as their publishers write them."""

import re
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import driftband
from driftband.analysis.comparison import compare
from driftband.stream.columns import format_times
from driftband.tables.table import TableError
from tests.tables.support import history_of, read, story

CASES = Path(__file__).with_name("cases")


@pytest.mark.parametrize(
    ("name", "options", "settled", "pending", "said"),
    [
        ("missing_prediction.csv", {}, 24, 0, "no prediction were skipped; there are 2."),
        ("missing_words.csv", {"missing": ["missing", "ND"]}, 23, 2, ""),
        ("footer.tsv", {}, 25, 0, "closing remark 'These figures are provisional"),
        ("spaces.txt", {}, 25, 0, "'# station 7'"),
        ("crossed_band.csv", {}, 25, 0, "put in order; there are 1."),
        ("infinite_band.csv", {}, 25, 0, "taken as blank; there are 1."),
        ("time_range.csv", {}, 26, 0, "A range of times"),
        ("date_and_clock.csv", {"columns": {"time": "Date+Clock"}}, 27, 0, ""),
        ("one_probability.csv", {}, 40, 0, "goes to the class '0'"),
        ("mean_and_median.csv", {}, 25, 0, "'Net' as `prediction`, 'Net-lo-90' as `prediction_lower`"),
        ("quantile_columns.csv", {}, 25, 0, "'Net-q-5' as `prediction_lower`, 'Net-q-95' as `prediction_upper`"),
    ],
)
def test_a_published_file(name, options, settled, pending, said):
    frame, summary = driftband.backtest(CASES / name, method="rolling", **options)
    assert (summary.settled, summary.pending) == (settled, pending)
    assert said in " ".join(summary.notes)
    assert (frame["status"] != "skipped").sum() == settled + pending == len(frame) - summary.skipped


def test_a_row_with_no_prediction_still_gives_its_outcome():
    history = history_of({"id": list("aab"), "horizon": [2, 1, 1], "prediction": [None, 1, 2], "outcome": [5, None, 6]})
    assert (history.outcomes.tolist(), history.of_row.tolist(), story(history)) == ([5, 6], [-1, 0, 1], "+0 -0 +1 -1")


def test_words_and_codes_for_a_blank():
    with pytest.raises(TableError, match=r"line 8.*give --missing MISSING --missing ND \(in Python, missing="):
        read(CASES / "missing_words.csv")
    history = history_of({"id": [-999, 2], "prediction": [1, 1], "outcome": [-999.0, 3]}, missing=-999)
    assert (history.predictions.id[0], story(history)) == ("-999", "+0 +1 -1")


def test_a_code_for_a_blank_is_pointed_out():
    columns = {"prediction": [1, 1, 1], "outcome": [2, -9999, None]}
    assert "`outcome` holds -9999; if that stands for no value, give --missing -9999." in history_of(columns).notes
    assert not history_of(columns, missing=-9999).notes


def test_bands_are_repaired_in_files_and_live(save):
    batch = read(save("prediction;prediction_lower;prediction_upper\n1;2,5;0,5\n1;-Inf;3\n")).predictions
    assert str([batch.prediction_lower.tolist(), batch.prediction_upper.tolist()]) == "[[0.5, nan], [2.5, 3.0]]"
    reply = driftband.Monitor(method="given").predict(prediction=1, prediction_lower=1.0001, prediction_upper=0.9999)
    assert reply["intervals"] == [{"level": 0.9, "lower": 0.9999, "upper": 1.0001}]


@pytest.mark.parametrize(
    "text",
    [
        "13.03.2026 23:00 - 14.03.2026 00:00",
        "13.03.2026 23:00 - 14.03.2026 00:00 (CET/CEST)",
        "13/03/2026 23:00:00 - 14/03/2026 00:00:00 (UTC)",
        "2026-03-13 23:00 - 00:00",
        "2026-03-13 23:00 to 24:00",
        "2026-03-13T23:00Z/2026-03-14T00:00Z",
    ],
)
def test_a_range_is_named_by_its_start_and_known_at_its_end(text):
    history = history_of({"time": [text], "prediction": [0], "outcome": [1]})
    assert format_times(history.predictions.time) == ["2026-03-13T23:00:00Z"]
    assert format_times(history.times()[1]) == ["2026-03-14T00:00:00Z"]


def test_a_range_of_dates_includes_its_last_day():
    history = history_of({"time": ["2026-01-05 - 2026-01-11"], "prediction": [0]})
    assert format_times(history.columns.clocks.time) == ["2026-01-11T23:59:59.999999Z"]


@pytest.mark.parametrize(
    "parts",
    [
        {"Date": "13.03.2026", "Hour": 9},
        {"Date": 20260313, "Clock": "0900"},
        {"Date": pd.Timestamp("2026-03-13"), "Clock": "9:00 AM"},
        {"Date": "2026-03-13", "Period": "09:00-10:00"},
        {"Year": 2026, "Month": 3, "Day": 13, "Hour": 9},
    ],
    ids=str,
)
def test_a_time_in_several_columns(parts):
    columns = {name: [value] for name, value in parts.items()}
    history = history_of(columns | {"prediction": [0]}, columns={"time": "+".join(parts)})
    assert format_times(history.predictions.time) == ["2026-03-13T09:00:00Z"]
    assert history.columns.mapping.passed_through == ()


def test_flags_and_digits_name_the_same_classes():
    assert read(CASES / "boolean_outcome.csv").outcomes[:2].tolist() == ["0", "1"]
    halves = {"probability_True": [0.5] * 2, "probability_False": [0.5] * 2}
    assert history_of(halves | {"outcome": [1.0, 0.0]}).outcomes.tolist() == ["True", "False"]
    with pytest.raises(TableError, match="no outcome is one of the classes"):
        history_of(halves | {"outcome": ["up", "down"]})


def test_one_probability_takes_its_other_class_from_the_outcomes_or_the_stream():
    monitor = driftband.Monitor(method="rolling")
    monitor.import_frame(pl.DataFrame({"probability_spam": [0.9, 0.1] * 10, "outcome": ["spam", "ham"] * 10}))
    assert monitor.predict(pl.DataFrame({"probability_spam": [0.05]}))["set_90"].to_list() == ['["ham"]']
    several = history_of({"probability_spam": [0.9, 0.1, 0.2], "outcome": ["spam", "ham", "eggs"]})
    assert several.outcomes.tolist() == ["spam", "not spam", "not spam"]


def test_beside_one_probability_none_is_the_other_class_and_pythons_none_is_a_gap():
    frame = pl.DataFrame({"id": [1, 2, 3, 4], "probability_fraud": 0.1, "outcome": ["fraud", "none", "None", None]})
    history = history_of(frame.to_dict())
    assert history.outcomes.tolist() == ["fraud", "not fraud", "", ""]
    assert any("`None` is not yet known" in note for note in history.notes)
    monitor = driftband.Monitor(method="rolling")
    monitor.predict(frame.drop("outcome"))
    assert monitor.observe(frame.select("id", "outcome"))["stored"] == 2


def test_a_hub_with_its_targets():
    frame, summary = driftband.backtest(CASES / "hub_long.csv", outcomes=CASES / "hub_targets.csv", method="given")
    assert (summary.predictions, summary.levels[0].covered) == (3, 2)
    assert summary.passed_through == []
    assert frame.select("series", "prediction", "lower_90", "upper_90", "outcome").row(2) == ("06", 100, 80, 120, 130)


def hub(weeks):
    rows = [
        (str(day.date()), "US", "hosp", horizon, str((day + pd.Timedelta(weeks=horizon)).date()), kind, share, value)
        for day in pd.date_range("2026-01-10", periods=weeks, freq="7D")
        for horizon in (-1, 0, 1)
        for kind, share, value in [
            *(("quantile", q, 100 * float(q)) for q in (".05", ".1", ".5", ".95")),
            ("pmf", "up", 1),
        ]
    ]
    names = "reference_date location target horizon target_end_date output_type output_type_id value"
    return pd.DataFrame([*rows, ("2026-01-10", "US", "peak", None, None, "quantile", ".5", 1)], columns=names.split())


def test_a_hubs_nowcasts_are_known_a_step_after_their_issue():
    days = ["2026-01-03", "2026-01-10", "2026-01-17", "2026-01-24"]
    targets = pd.DataFrame({"date": days * 2, "location": "US", "value": [0] * 4 + [1, 2, 3, 4]})
    history = read(hub(2), outcomes=targets.assign(as_of=["2026-02-01"] * 4 + ["2026-03-01"] * 4))
    assert (history.predictions.series[0], history.predictions.horizon.tolist()) == ("US/hosp", [0, 0, 1] * 2)
    assert history.outcomes.tolist() == [1, 2, 3, 2, 3, 4]
    assert [time[:10] for time in format_times(history.times()[1][:3])] == ["2026-01-17", "2026-01-24", "2026-01-24"]
    assert "were skipped; there are 7." in " ".join(history.notes)
    assert (
        history.predictions.prediction_lower[0],
        read(hub(1), {"levels": [0.8]}).predictions.prediction_lower[0],
    ) == (5, 10)


def test_a_total_from_horizon_0_leaves_out_a_hubs_earlier_weeks():
    targets = pd.DataFrame(
        {"date": ["2026-01-03", "2026-01-10", "2026-01-17"], "location": "US", "value": [1, 20, 300]}
    )
    assert driftband.backtest(hub(1), outcomes=targets, total=(0, 1)).frame["outcome"].tolist() == [320]


def test_a_joint_band_from_horizon_0_leaves_out_a_hubs_earlier_weeks():
    dates = pd.date_range("2026-01-03", periods=82, freq="7D").astype(str)
    targets = pd.DataFrame({"date": dates, "location": "US", "value": np.arange(82) % 5 + 50})
    forecasts = hub(80)
    forecasts.loc[(forecasts["horizon"] == -1) & (forecasts["reference_date"] == dates[70]), "value"] += 1000
    result = driftband.backtest(forecasts, outcomes=targets, joint=True, method="rolling")
    without = driftband.backtest(forecasts[forecasts["horizon"] != -1], outcomes=targets, joint=True, method="rolling")
    assert result.summary.levels == without.summary.levels
    assert "below 0 were skipped; there are 80." in str(result.summary)


def test_a_total_of_rows_with_only_a_lead_names_the_columns_that_it_needs():
    frame = pd.DataFrame({"time": pd.date_range("2026-01-01", periods=48, freq="h"), "prediction": 0, "outcome": 1})
    with pytest.raises(driftband.InputError, match="add a column `cutoff`"):
        driftband.backtest(frame, issued="D-1 23:00", total=(1, 24))
    cutoff = frame["time"].dt.floor("D") - pd.Timedelta(hours=1)
    assert driftband.backtest(frame.assign(cutoff=cutoff), total=(1, 24)).frame["outcome"].tolist() == [24, 24]


def test_a_hubs_models_are_kept_apart():
    both = pd.concat([hub(1).assign(model_id=name) for name in "ab"])
    assert read(both).predictions.model.tolist() == list("aaabbb")
    with pytest.raises(TableError, match="another value for this quantile"):
        read(pd.concat([hub(1), hub(1).assign(value=7)]))
    with pytest.raises(TableError, match="row 4: its `output_type` is 'pmf2'"):
        read(hub(1).replace("pmf", "pmf2"))


def test_outcomes_from_a_second_table_are_matched_by_every_shared_column(save):
    forecasts = save("Day,zone,id,prediction\n2026-01-13,a,1,0\n2026-01-13,b,2,0\n2026-01-14,a,3,0\n")
    actuals = save("Day;Zone;Load\n13.01.2026;b;2,5\n13.01.2026;a;1,5\n15.01.2026;a;9\n", "actuals.csv")
    history = read(forecasts, outcomes=actuals, columns={"time": "Day", "outcome": "Load"})
    assert str(history.outcomes.tolist()) == "[1.5, 2.5, nan]"
    assert "matched by 'time', 'Zone'; 1 have no prediction." in " ".join(history.notes)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,outcome\n1,5\n1,6\n", "actuals.csv, line 3, column 'outcome', value '6': line 2 has the same 'time'"),
        ("time,outcome\n7,5\n", "no outcome matches a prediction in 'time'"),
        ("when,outcome\n1,5\n", "has no `time`, `id` or other column in common"),
        ("time,load\n1,5\n", "actuals.csv: there is no `outcome` column"),
        ("time,outcome\n1,x\n", "actuals.csv, line 2, column 'outcome', value 'x'"),
    ],
)
def test_a_mistake_in_the_second_table_is_named(save, text, message):
    with pytest.raises(TableError, match=re.escape(message)):
        read(save("time,prediction\n1,0\n"), outcomes=save(text, "actuals.csv"))


def test_a_saved_index_or_a_flag_is_no_model():
    frame = {"unique_id": ["a", "a"], "ds": [1, 2], "y": [5, 6]}
    extra = {"__index_level_0__": [3, 8], "note": ["x", "y"]}
    assert history_of(frame | extra | {"Naive": [4, 5]}).predictions.prediction.tolist() == [4, 5]
    with pytest.raises(TableError, match="'holiday' holds only yes or no"):
        history_of(frame | {"holiday": [0, 1]})
    assert history_of(frame | {"holiday": [0, 1]}, model="holiday").predictions.prediction.tolist() == [0, 1]
    with pytest.warns(UserWarning, match="'price' was read as the prediction"):
        driftband.Monitor(method="rolling").predict(pl.DataFrame(frame | {"price": [2.5, 3.5]}))


def test_day_ahead_by_rule_or_by_column():
    stated = read(CASES / "day_ahead.csv", columns={"issued_at": "made"})
    assert (
        story(read(CASES / "day_ahead.csv", issued="D-1 23:00"))
        == story(stated)
        != story(read(CASES / "day_ahead.csv"))
    )
    assert story(read(CASES / "day_ahead.csv", lead="24h")) == story(read(CASES / "day_ahead.csv", lead=4))
    assert story(read(CASES / "day_ahead.csv", lead=1)) == story(read(CASES / "day_ahead.csv"))


def test_the_hour_that_ends_at_24_belongs_to_its_day():
    columns = {"Date": ["2026-01-02"] * 2, "Hour": [23, 24], "prediction": [0, 0]}
    history = history_of(columns, {"timezone": "Asia/Tokyo"}, columns={"time": "Date+Hour"}, issued="D-1 12:00")
    assert format_times(history.times()[0]) == ["2026-01-01T03:00:00Z"] * 2


@pytest.mark.parametrize("lead", ["24h", "1d", "1"])
def test_a_day_of_lead_is_a_calendar_day_for_dates(lead):
    columns = {"time": ["2026-03-28", "2026-03-29", "2026-03-30"], "prediction": [0] * 3, "outcome": [1] * 3}
    assert story(history_of(columns, {"timezone": "Europe/Paris"}, lead=lead)) == "+0 -0 +1 -1 +2 -2"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lead": 0}, "is not a lead"),
        ({"lead": "a day"}, "is not a lead"),
        ({"issued": "noon"}, "write 'D-1 12:00'"),
        ({"issued": "D 12:00"}, "line 2, column 'time'.*is not after its issue"),
        ({"lead": 1, "issued": "D-1 12:00"}, "not both"),
        ({"lead": 1, "columns": {"issued_at": "made"}}, "'made' says when"),
    ],
)
def test_a_mistaken_lead_is_named(options, message):
    with pytest.raises(driftband.InputError, match=message):
        read(CASES / "day_ahead.csv", **options)


def hourly(persistence, rows=1200):
    noise, errors = np.random.default_rng(0).normal(size=rows), np.zeros(rows)
    for row in range(1, rows):
        errors[row] = persistence * errors[row - 1] + noise[row]
    return pd.DataFrame({"time": pd.date_range("2026", periods=rows, freq="h"), "prediction": 0.0, "outcome": errors})


@pytest.mark.slow
def test_a_table_whose_width_depends_on_its_lead_must_state_it():
    widths = [f"{driftband.backtest(hourly(0.95), lead=lead).summary.levels[0].width:.4g}" for lead in (1, "24h")]
    with pytest.raises(TableError, match=f"is {widths[0]} if.*{widths[1]} if 24h before.*--lead 1.*--issued"):
        driftband.backtest(hourly(0.95))
    for frame, settings in ((hourly(0.95, 999), {}), (hourly(0.2), {}), (hourly(0.95), {"method": "rolling"})):
        assert driftband.backtest(frame, **settings).summary.settled == len(frame)


def _starts(history):
    return format_times(history.predictions.time)


@pytest.mark.parametrize(
    ("name", "numbers", "second"),
    [
        ("QUARTER", [1, 2], "2024-04-01"),
        ("period", [1, 2, 3, 4], "2024-04-01"),
        ("Week", [1, 2, 30], "2024-01-08"),
        ("Month", [1, 2, 3, 4], "2024-02-01"),
    ],
)
def test_a_year_beside_its_quarter_week_or_month(name, numbers, second):
    history = history_of({"Year": 2024, name: numbers, "prediction": 1}, columns={"time": f"Year+{name}"})
    assert _starts(history)[1] == f"{second}T00:00:00Z"


@pytest.mark.parametrize("text", ["2024:Q2", "2Q2024", "2024Apr", "20240401_000000"])
def test_spellings_of_surveys_and_verification_files(text):
    assert _starts(history_of({"time": [text], "prediction": 1})) == ["2024-04-01T00:00:00Z"]


@pytest.mark.parametrize("hours", [[1, 2, 2, *range(3, 25)], [1, 1, *range(2, 25)]])
def test_the_hour_that_comes_twice_in_a_day_that_ends_at_24(hours):
    columns = {"Date": "2024-11-03", "Hour": hours, "prediction": 1, "outcome": range(25)}
    history = history_of(columns, {"timezone": "America/Chicago"}, columns={"time": "Date+Hour"})
    assert _starts(history) == [f"{time:%FT%TZ}" for time in pd.date_range("2024-11-03 06:00", periods=25, freq="h")]


def test_ranges_that_name_the_zone_where_the_clocks_change():
    ends = ["00:00", "01:00", "02:00 (CEST)", "02:00 (CET)", "03:00", "04:00"]
    ranges = [f"27/10/2024 {start} - 27/10/2024 {end}" for start, end in pairwise(ends)]
    history = history_of({"time": ranges, "prediction": 1, "outcome": range(5)}, {"timezone": "Europe/Berlin"})
    hours = [f"{time:%FT%TZ}" for time in pd.date_range("2024-10-26 22:00", periods=6, freq="h")]
    assert (_starts(history), format_times(history.times()[1])) == (hours[:-1], hours[1:])


def test_a_lead_in_years_is_refused_where_times_count_steps():
    columns = {"time": range(2000, 2005), "prediction": 1, "outcome": 2}
    with pytest.raises(TableError, match=r"counts steps.*--time-format %Y"):
        history_of(columns, lead="2y")
    assert story(history_of(columns, lead="2y", time_format="%Y")) == story(history_of(columns, lead=2))


def test_a_horizon_that_is_a_duration_can_be_left_out():
    frame = pd.DataFrame({"ds": pd.date_range("2024-01-02", periods=2), "cutoff": pd.Timestamp("2024-01-01")})
    frame = frame.assign(yhat=1.0, y=2.0, horizon=frame["ds"] - frame["cutoff"])
    with pytest.raises(TableError, match="--column horizon= "):
        read(frame)
    assert read(frame, columns={"horizon": ""}).predictions.horizon.tolist() == [1, 2]


def test_the_series_can_be_a_label_too():
    frame = pl.DataFrame({"unique_id": ["a", "b"], "ds": "2024-01-02", "yhat": 1.0, "y": [2.0, 3.0]})
    batch = read(frame, labels=["unique_id"]).predictions
    assert batch.series.tolist() == batch.labels["unique_id"].tolist() == ["a", "b"]


def test_darts_quantiles_give_a_band():
    batch = history_of({"y_q0.05": [1], "y_q0.50": 2, "y_q0.95": 3}, model="y_q0.50").predictions
    assert (batch.prediction_lower[0], batch.prediction[0], batch.prediction_upper[0]) == (1, 2, 3)


def _earlier_hub(*targets):
    rows = [
        ("2021-01-04", f"{ahead} wk ahead {target}", f"2021-01-{2 + 7 * ahead:02}", "06", kind, level, value)
        for target in targets
        for ahead in (1, 2)
        for kind, level, value in [
            ("point", None, 7),
            ("quantile", 0.05, 1),
            ("quantile", 0.5, 5),
            ("quantile", 0.95, 9),
        ]
    ]
    names = ["forecast_date", "target", "target_end_date", "location", "type", "quantile", "value"]
    return pl.DataFrame(rows, names, orient="row")


TRUTH = pl.DataFrame({"date": ["2021-01-09", "2021-01-16"], "location": "06", "value": [4, 10]})


def test_the_covid_hubs_format():
    history = read(_earlier_hub("inc death"), outcomes=TRUTH)
    batch = history.predictions
    assert (batch.series.tolist(), batch.horizon.tolist()) == (["06/inc death"] * 2, [1, 2])
    assert (batch.prediction[0], batch.prediction_upper[0], history.outcomes.tolist()) == (5, 9, [4, 10])
    points = _earlier_hub("inc death").filter(type="point")
    assert read(points, columns={"prediction": "value", "time": ""}).predictions.prediction.tolist() == [7, 7]


def test_a_hubs_outcomes_must_say_which_of_several_targets_they_are():
    forecasts = _earlier_hub("inc death", "cum death")
    with pytest.raises(TableError, match="could be of 'inc death' or of 'cum death'"):
        read(forecasts, outcomes=TRUTH)
    history = read(forecasts, outcomes=TRUTH.with_columns(target=pl.lit("inc death")))
    assert str(history.outcomes.tolist()) == "[4.0, 10.0, nan, nan]"
    assert "Some series, such as '06/cum death', match no outcome; there are 1." in history.notes


def test_a_hubs_file_with_its_observations_beside_it():
    history = read(pl.read_csv(CASES / "hub_long.csv").with_columns(observation=3))
    assert set(history.outcomes.tolist()) == {3}


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("unused_date_columns.csv", {}, "the dates in 'made_date' do not strictly rise"),
        ("hub_quartiles_only.csv", {"method": "given"}, "its quantiles are 0.25, 0.5, 0.75, which make bands at 50%"),
        ("mmwr_week53.csv", {"columns": {"time": "year+week"}}, "ISO 2025 has 52 weeks"),
        ("state_id_header.csv", {}, "no `prediction` column among 'day', 'state', 'forecast', 'actual'"),
        ("settlement_periods.csv", {"columns": {"time": "SettlementDate+SettlementPeriod"}}, "the 48 half-hours"),
    ],
)
def test_a_message_names_the_cause(name, options, message):
    with pytest.raises(TableError, match=re.escape(message)):
        driftband.backtest(CASES / name, **options)


@pytest.mark.parametrize("dates", [["2026-01-02", "2026-01-01"], ["25/01/2026"] * 2, [20260102, 20260101]])
def test_unused_dates_that_do_not_rise_need_a_word(dates):
    rows = {"when": dates, "prediction": [1, 2], "outcome": [1, 2]}
    with pytest.raises(TableError, match="'when' do not strictly rise"):
        history_of(rows)
    assert story(history_of(rows, columns={"time": ""})) == "+0 -0 +1 -1"


@pytest.mark.parametrize(("name", "last", "count"), [("fiscal_445.csv", 3, 28), ("closed_sundays.csv", 6, 18)])
def test_totals_on_calendars_that_no_step_fits(name, last, count):
    assert len(driftband.backtest(CASES / name, total=(1, last), method="rolling").frame) == count


def test_a_band_at_another_level_is_no_rival():
    for level, shown in ((0.9, False), (0.5, True)):
        [comparison] = compare(driftband.backtest(CASES / "hub_quartiles_only.csv", levels=[level])._simulation)
        assert ("given" in [entry.method for entry in comparison.entries]) == shown


def test_words_under_a_header_that_starts_with_feature_pass_through():
    assert read(CASES / "feature_name_text.csv").columns.mapping.passed_through == ("Feature Name",)


def test_settlement_periods_count_half_hours_from_local_midnight():
    columns = {"time": "SettlementDate+SettlementPeriod"}
    history = read(CASES / "settlement_periods.csv", {"timezone": "Europe/London"}, columns=columns)
    times = format_times(history.predictions.time)
    assert (len(times), set(np.diff(history.predictions.time))) == (146, {1_800_000_000})
    assert (times[48], times[98]) == ("2026-10-24T23:00:00Z", "2026-10-26T00:00:00Z")
    assert (history.times()[1] - history.predictions.time == 1_800_000_000).all()


def test_the_earliest_vintage_is_the_outcome():
    forecasts = pl.DataFrame({"quarter": ["2025Q1", "2025Q2"], "prediction": [1, 2], "source": "survey"})
    published = ["2025-07-30", "2025-04-30", "2025-07-30", "2025-10-30"]
    vintages = {"quarter": ["2025Q1", "2025Q1", "2025Q2", "2025Q2"], "outcome": [11, 10, 20, 21], "vintage": published}
    options = {"outcomes": pl.DataFrame(vintages | {"source": "office"}), "columns": {"time": "quarter"}}
    with pytest.raises(TableError, match=r"no outcome matches.*--on"):
        read(forecasts, **options)
    with pytest.raises(TableError, match="--column known_at=NAME"):
        read(forecasts, **options, on="quarter")
    with pytest.raises(TableError, match="there is no column 'vintage'"):
        read(forecasts, **options, on=["quarter", "vintage"])
    options["columns"]["known_at"] = "vintage"
    history = read(forecasts, **options, on="quarter")
    assert history.outcomes.tolist() == [10, 20]
    assert [time[:10] for time in format_times(history.times()[1])] == ["2025-04-30", "2025-07-30"]


@pytest.mark.parametrize("dtype", [pl.String, pl.Float64])
def test_the_long_format_keeps_the_type_of_a_hubs_ids(dtype):
    hub = pl.read_csv(CASES / "hub_quartiles_only.csv", schema_overrides={"output_type_id": dtype})
    long = driftband.to_hubverse(driftband.backtest(hub, quantiles=[0.25, 0.5, 0.75], method="rolling").frame)
    assert long["output_type_id"].unique().sort().equals(hub["output_type_id"].unique().sort(), check_dtypes=True)
