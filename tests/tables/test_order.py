"""The order of events in a table."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from driftband.model.errors import ConflictError
from driftband.tables.table import TableError
from tests.tables.support import history_of, read, story


def rows(**columns):
    count = len(next(iter(columns.values())))
    return history_of({"prediction": [0] * count, "outcome": [1] * count} | columns)


def test_outcomes_come_first_at_equal_times_and_ties_keep_file_order():
    assert story(rows(id=list("abc"), issued_at=[2, 1, 1], time=[3, 2, 2])) == "+1 +2 -1 -2 +0 -0"


def test_one_outcome_settles_its_predictions_in_order_of_issue():
    assert story(rows(time=[5, 5, 5], issued_at=[3, 1, 2], outcome=[None, 1, None])) == "+1 +2 +0 -1 -2 -0"


def test_a_blank_outcome_is_pending():
    assert story(rows(time=[1, 2], outcome=[None, 1])) == "+0 +1 -1"


def test_issue_defaults_to_the_series_time_horizon_steps_earlier():
    history = rows(series=list("aaaab"), time=[10, 20, 70, 70, 30], horizon=[1, 0, 1, 2, 1])
    assert (history.times()[0] // 1_000_000).tolist() == [9, 10, 20, 10, 9]
    assert story(history) == "+0 +4 -0 +1 +3 -1 +2 -4 -3 -2"


def test_without_times_an_outcome_follows_its_targets_last_row():
    assert story(rows(id=list("abac"), horizon=[2, 1, 1, 1])) == "+0 +1 -1 +2 -0 -2 +3 -3"
    history = rows(outcome=[1, 1])
    assert (story(history), history.order.at) == ("+0 -0 +1 -1", None)


def test_an_outcome_never_settles_a_prediction_before_its_issue():
    history = rows(id=list("aab"), issued_at=[1, 4, 3], known_at=[2, None, 9])
    assert story(history) == "+0 -0 +2 +1 -1 -2"
    assert "settle at once; there are 1." in history.order.assumed[-1]


def test_with_times_of_issue_alone_predictions_made_together_learn_nothing_from_each_other():
    assert story(rows(issued_at=[1, 1, 2])) == "+0 +1 -0 -1 +2 -2"


def test_a_date_is_the_end_of_its_day():
    history = rows(time=["2026-01-02", "2026-01-03"], issued_at=["2026-01-01T12:00Z", "2026-01-02T12:00Z"])
    assert story(history) == "+0 +1 -0 -1"


def test_a_time_that_is_not_after_the_issue_cannot_stand_for_known_at():
    with pytest.raises(TableError, match=r"row 1, column 'time'.*add a `known_at` column"):
        rows(time=[2, 3], issued_at=[1, 3])
    assert story(rows(time=[2, 3], issued_at=[1, 3], known_at=[None, 4])) == "+0 -0 +1 -1"


@pytest.mark.parametrize("known_at", [2, 3])
def test_a_stated_known_at_must_be_after_the_issue_too(known_at):
    with pytest.raises(TableError, match=r"row 1, column 'known_at'.*known before it was predicted"):
        rows(time=[5, 6], issued_at=[1, 3], known_at=[5, known_at])
    assert story(rows(time=[5, 6], issued_at=[1, 3], known_at=[5, known_at], outcome=[1, None])) == "+0 +1 -0"


@pytest.mark.parametrize("field", ["time", "known_at"])
def test_an_issue_at_midnight_that_pandas_wrote_as_a_date_is_named(field):
    with pytest.raises(TableError, match=r"column 'issued_at', value '2026-01-01'.*give it a time of day"):
        rows(issued_at=["2026-01-01"], **{field: ["2026-01-01 09:00:00"]})


def test_midnight_as_r_writes_it_keeps_its_place():
    time = ["2026-01-01 18:00:00", "2026-01-02", "2026-01-02 06:00:00", "2026-01-02 12:00:00"]
    assert story(rows(time=time)) == "+0 -0 +1 -1 +2 -2 +3 -3"
    assert story(rows(time=[*time[:3], "2026-01-02 11:00:00"])) == "+0 -0 +2 -2 +3 -3 +1 -1"


def test_steps_are_not_ordered_against_dates():
    columns = {"time": [2020, 2021], "known_at": ["2020-12-31", "2021-12-31"], "prediction": [0, 0], "outcome": [1, 1]}
    with pytest.raises(TableError, match=r"column 'time', value '2020': counts steps.*--time-format %Y"):
        history_of(columns)
    assert story(history_of(columns, time_format="%Y")) == "+0 -0 +1 -1"
    assert story(history_of(columns | {"issued_at": ["2020-01-01", "2021-01-01"]})) == "+0 -0 +1 -1"


def test_a_column_of_dates_that_orders_nothing_is_pointed_out():
    assert "--column time=NAME" in rows(Date=["2026-01-01", "2026-01-02"]).notes[0]


def test_a_row_that_cannot_be_placed_is_refused():
    with pytest.raises(TableError, match="row 1: this row has no `issued_at` and no `time`"):
        rows(time=[1, None])
    with pytest.raises(TableError, match="row 1: this outcome has no `known_at` and no `time`"):
        rows(issued_at=[1, 2], known_at=[3, None])


def test_rows_that_disagree_on_an_outcome_are_both_named(save):
    with pytest.raises(
        ConflictError, match="line 4, column 'outcome', value '6': line 2 gives the same target the outcome '5'"
    ):
        read(save("id,horizon,prediction,outcome\na,1,0,5\nb,1,0,7\na,2,0,6\n"))


def test_an_identical_repeat_is_one_prediction_and_a_different_one_is_refused(save):
    history = read(save("id,prediction,outcome\na,1,\nb,2,7\na,1.0,5\n"))
    assert (history.of_row.tolist(), history.outcomes.tolist()) == ([0, 1, 0], [5, 7])
    with pytest.raises(ConflictError, match="line 4, column 'label_x', value 'q': line 2 has the same target"):
        read(save("id,prediction,label_x\na,1,p\nb,2,p\na,1,q\n"))


def by_the_book(table):
    """The rules for a table with times, one row at a time."""
    happenings = []
    for row, (series, time, horizon, delay) in enumerate(table):
        earlier = sorted({other[1] for other in table if other[0] == series and other[1] < time}, reverse=True)
        step = max(horizon, 1)
        happenings.append((earlier[step - 1] if step <= len(earlier) else -1, 1, row))
        if all(other[:2] != (series, time) for other in table[:row]):
            happenings.append((time + delay, 0, row))
    events, issued = [], []
    for _, is_issue, row in sorted(happenings):
        issued += [row] * is_issue
        events += [row] if is_issue else [~other for other in issued if table[other][:2] == table[row][:2]]
    return events


@settings(derandomize=True, deadline=None, max_examples=60, suppress_health_check=[HealthCheck.too_slow])
@given(
    st.lists(
        st.tuples(st.sampled_from("ab"), st.integers(0, 8), st.integers(0, 3), st.integers(0, 3)),
        min_size=1,
        max_size=25,
        unique_by=lambda row: row[:3],
    )
)
@pytest.mark.slow
def test_any_table_follows_the_rules(table):
    series, time, horizon, delay = map(list, zip(*table, strict=True))
    history = rows(series=series, time=time, horizon=horizon, known_at=np.add(time, delay))
    assert history.order.events.tolist() == by_the_book(table)
    assert (np.diff(history.order.at) >= 0).all()
