"""Numbers, times and classes in their usual spellings. What could mean two things is refused."""

import re
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from driftband.stream.columns import format_times
from driftband.tables.table import TableError
from tests.tables.support import history_of, read


def times(values, zone="UTC", **hints):
    history = history_of({"time": values, "prediction": [0] * len(values)}, {"timezone": zone}, **hints)
    return format_times(history.columns.predictions.time)


@pytest.mark.parametrize(
    "text",
    [
        "2026-01-25T21:00:00Z",
        "2026-01-25t21:00:00z",
        "2026-01-25 21:00",
        "2026-01-25T21",
        "2026-01-25 21:00:00.000000000",
        "2026-01-25 21:00:00 UTC",
        "2026-01-26T02:30:00+05:30",
        "2026-01-25 16:00:00-0500",
        "2026-01-25 22:00:00+01",
        "20260125T210000Z",
        "202601252100",
        "2026/1/25 21:00",
        "25/01/2026 21:00",
        "1/25/26 9:00 PM",
        "1/25/2026 9 pm",
        "25.01.2026, 21:00:00",
        "25-01-2026 21:00",
        "25-Jan-26 21:00",
        "January 25th, 2026 at 9:00 p.m.",
        "Sun, 25 Jan 2026 21:00:00 GMT",
        "1769374800",
        "1769374800000",
        "1769374800000000000",
        1769374800,
        datetime(2026, 1, 25, 21, tzinfo=UTC),
    ],
)
def test_spellings_of_one_moment(text):
    assert times([text]) == ["2026-01-25T21:00:00Z"]


@pytest.mark.parametrize(
    "text", ["2026-09-25", "20260925", "25/9/2026", "25 Sept 2026", "Sep 25, 2026", date(2026, 9, 25)]
)
def test_a_date_names_its_start_and_is_ordered_by_its_end(text):
    history = history_of({"time": [text], "prediction": [0]}, {"timezone": "Europe/Paris"})
    assert format_times(history.predictions.time) == ["2026-09-24T22:00:00Z"]
    assert format_times(history.columns.clocks.time) == ["2026-09-25T21:59:59.999999Z"]


def test_a_month_ends_with_its_last_day():
    history = history_of({"time": ["2028-02", "Mar 2028"], "prediction": [0, 0]})
    assert format_times(history.columns.clocks.time) == ["2028-02-29T23:59:59.999999Z", "2028-03-31T23:59:59.999999Z"]


def test_twelve_o_clock_and_fractions():
    assert times(["2026-01-25 12:05 AM", "2026-01-25 12:05 PM", "2026-01-25 24:00", "2026-01-25 01:02:03,25"]) == [
        "2026-01-25T00:05:00Z",
        "2026-01-25T12:05:00Z",
        "2026-01-26T00:00:00Z",
        "2026-01-25T01:02:03.250000Z",
    ]


@pytest.mark.parametrize(
    ("values", "time_format", "first"),
    [
        (["03/04/2026", "13/04/2026"], None, "2026-04-03"),
        (["03/04/2026", "03/14/2026"], None, "2026-03-04"),
        (["03.04.2026"], None, "2026-04-03"),
        (["04/04/2026"], None, "2026-04-04"),
        (["03/04/2026"], "%d/%m/%Y", "2026-04-03"),
        (["03/04/2026 00:00"], "%m/%d/%Y", "2026-03-04"),
        (["03/04/2026 00h00"], "%m/%d/%Y %Hh%M", "2026-03-04"),
        (["03/04/2026"], "%d/%m/%Y %H:%M", "2026-04-03"),
        (["03042026"], "%d%m%Y", "2026-04-03"),
        (["2026-04-03"], "%m/%d/%Y", "2026-04-03"),
        (["46026"], "excel", "2026-01-04"),
        (["86400"], "%s", "1970-01-02"),
    ],
)
def test_day_against_month(values, time_format, first):
    assert times(values, time_format=time_format)[0] == f"{first}T00:00:00Z"


def test_one_column_settles_the_day_for_another():
    history = history_of({"issued_at": ["12/04/2026"], "time": ["13/04/2026"], "prediction": [0]})
    assert format_times(history.predictions.issued_at) == ["2026-04-12T00:00:00Z"]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (
            ["01/01/2026", "03/04/2026"],
            "row 1, column 'time', value '03/04/2026': could have the day or the month first",
        ),
        (["03/04/2026"], "give --time-format %d/%m/%Y or --time-format %m/%d/%Y"),
        (["13/04/2026", "04/14/2026"], "row 1, column 'time', value '04/14/2026': has the month first"),
        (["2026-01-01", "2026-02-30"], "row 1, column 'time', value '2026-02-30': is not a date"),
        (["26-01-04"], "is not a date"),
        (["09:00"], "is not a date"),
        (["2026-01-04 09:00 EST"], "write the UTC offset"),
        (["2026-W54"], "ISO 2026 has 53 weeks"),
        (["2026-01-04 25:00"], "is not a valid date and time of day"),
        (["2026-01-04 13:00 PM"], "is not a valid date and time of day"),
        (["46026", "46027"], "--time-format excel"),
        (["1", "2", "x"], "row 2, column 'time', value 'x'"),
        (["inf"], "is not a date"),
        (["1e300"], "outside the years"),
        (
            ["2026-10-25 01:30", "2026-10-25 02:30"],
            "row 1, column 'time', value '2026-10-25 02:30': 2026-10-25 02:30 occ",
        ),
        (["2026-03-29 02:30"], "never occurs in Europe/Paris"),
        ([datetime.fromisoformat("2026-10-25 02:30")], "occurs twice in Europe/Paris"),
    ],
)
def test_a_doubtful_time_is_refused(values, message):
    with pytest.raises(TableError, match=re.escape(message)):
        times(values, "Europe/Paris")


def test_local_times_around_a_change_of_the_clocks():
    local = ["2026-01-10 12:00", "2026-03-29 01:59", "2026-03-29 03:00", "2026-07-10 12:00", "2026-10-25 02:30+01:00"]
    utc = ["2026-01-10T11:00", "2026-03-29T00:59", "2026-03-29T01:00", "2026-07-10T10:00", "2026-10-25T01:30"]
    assert times(local, "Europe/Paris") == [f"{time}:00Z" for time in utc]


def test_a_day_without_a_midnight_starts_when_it_starts():
    assert times(["2018-11-04"], "America/Sao_Paulo") == ["2018-11-04T03:00:00Z"]


@pytest.mark.parametrize(
    ("text", "decimal", "expected"),
    [
        ("prediction;outcome\n1,234;2\n", None, 1.234),
        ("prediction;outcome\n1.234;2,5\n", None, 1234),
        ("prediction;outcome\n1.234;2.5\n", None, 1.234),
        ("prediction;outcome\n1.234;2\n", ",", 1234),
        ("prediction;outcome\n1.234;2\n", ".", 1.234),
        ("prediction,outcome\n1.234,2\n", None, 1.234),
        ('prediction,outcome\n"1,234",2.5\n', None, 1234),
        ('prediction,outcome\n"1,234","2,5"\n', None, 1.234),
        ("prediction\toutcome\n1,5E-3\t2\n", None, 0.0015),
    ],
)
def test_the_table_settles_its_decimal_mark(save, text, decimal, expected):
    assert read(save(text), decimal=decimal).predictions.prediction[0] == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("prediction;outcome\n1.234;2\n", "line 2, column 'prediction', value '1.234': the point could mark"),
        ('prediction,outcome\n1,"1,234"\n', "--decimal"),
        ("prediction;outcome\n1,5;1\n2,5;1\n3.5;1\n", "line 4, column 'prediction', value '3.5': has a decimal point"),
        ("prediction;outcome\n1,2,3;1\n", "is not a finite number"),
    ],
)
def test_a_doubtful_number_is_refused(save, text, message):
    with pytest.raises(TableError, match=re.escape(message)):
        read(save(text))


def test_a_feature_may_be_a_flag(save):
    history = read(save("prediction,feature_sale\n1,True\n1,FALSE\n"))
    assert history.predictions.features["sale"].tolist() == [1, 0]


def test_outcomes_take_the_names_of_the_classes(save):
    text = "probability_1,probability_None,probability_up,outcome\n" + "".join(
        f"0.5,0.25,0.25,{outcome}\n" for outcome in ("1.0", "None", "Up", "NA", "other")
    )
    history = read(save(text))
    assert history.outcomes.tolist() == ["1", "None", "up", "", "other"]
    assert any("'other', have no column of probabilities" in note for note in history.notes)


@pytest.mark.parametrize(
    ("texts", "first", "last"),
    [
        (["2026Q2", "2026 Q2", "2026-Q2", "Q2 2026"], "2026-04-01", "2026-06-30"),
        (["2026-W01", "2026 W01", "2025-12-29/2026-01-04"], "2025-12-29", "2026-01-04"),
        (["2026 Feb", "2026M02"], "2026-02-01", "2026-02-28"),
    ],
)
def test_periods_as_pandas_and_r_write_them(texts, first, last):
    columns = history_of({"time": texts, "prediction": [0] * len(texts)}).columns
    assert set(format_times(columns.predictions.time)) == {f"{first}T00:00:00Z"}
    assert set(format_times(columns.clocks.time)) == {f"{last}T23:59:59.999999Z"}


def test_points_between_tabs_that_could_part_thousands_are_refused(save):
    path = save("prediction\toutcome\n950\t7\n1.020\t8\n")
    with pytest.raises(TableError, match=r"line 3, column 'prediction', value '1.020'.*--decimal"):
        read(path)
    assert read(path, decimal=",").predictions.prediction.tolist() == [950, 1020]
    for other in ("950\t7.5", "950\t0.125", "950.000\t7"):
        assert read(save(f"prediction\toutcome\n{other}\n1.020\t8\n")).predictions.prediction[1] == 1.02


def test_flags_with_spaces_and_gaps(save):
    flags = read(save("prediction,feature_on\n0, TRUE\n0,NA\n0,FALSE\n0,\n")).predictions.features["on"]
    assert str(flags.tolist()) == "[1.0, nan, 0.0, nan]"


@pytest.mark.parametrize("dtype", ["float64", "Float64", "Int64", "category", "object"])
def test_a_whole_number_is_its_digits_in_every_type_of_pandas(dtype):
    frame = pd.DataFrame({"series": pd.Series([7.0, 8.0, None]).astype(dtype), "prediction": 1.0})
    assert read(frame).predictions.series.tolist() == ["7", "8", ""]


def test_numbers_among_objects_are_named_as_in_a_record():
    frame = pd.DataFrame({"id": pd.Series([Decimal("7.00"), np.float64(8)], dtype=object), "prediction": 1.0})
    assert read(frame).predictions.id.tolist() == ["7", "8"]


def test_flags_with_gaps_are_read_like_those_without():
    flags = pd.array([True, False, None], "boolean")
    history = read(pd.DataFrame({"prediction": 0.5, "outcome": flags, "label_sale": flags}))
    assert history.outcomes[:2].tolist() == [1, 0]
    assert history.predictions.labels["sale"].tolist() == ["true", "false", ""]


def test_dates_whose_short_year_may_come_first_are_refused():
    columns = {"time": [f"26/01/{day:02}" for day in range(1, 29)], "prediction": 1.0}
    with pytest.raises(TableError, match="could have the year first"):
        history_of(columns)
    assert format_times(history_of(columns, time_format="%y/%m/%d").predictions.time)[3] == "2026-01-04T00:00:00Z"
    monthly = {"time": [f"15/{month:02}/{year}" for year in range(15, 27) for month in range(1, 13)], "prediction": 1.0}
    assert format_times(history_of(monthly).predictions.time)[1] == "2015-02-15T00:00:00Z"


@pytest.mark.parametrize("form", ["%d/%m/%y", "%m/%d/%y"])
def test_twenty_years_of_days_show_that_the_year_is_last(form):
    days = pd.date_range("2001-01-01", "2024-12-31", freq="3D").strftime(form).tolist()
    assert format_times(history_of({"time": days, "prediction": 1.0}).predictions.time)[1] == "2001-01-04T00:00:00Z"
