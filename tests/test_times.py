import pytest

from driftband.model.times import parse_time
from driftband.stream.columns import parse_times

USUAL = "2027-01-04T09:00:00Z"


@pytest.mark.parametrize("zone", ["UTC", "Asia/Tokyo"])
@pytest.mark.parametrize(
    "text",
    [
        "1969-12-31T23:59:59.5Z",
        "2028-02-29T00:00:00+00:00",
        "2027-01-04T09:00:00",
        "2027-01-04T09:00:00+05:30",
        "2027-01",
    ],
)
def test_a_time_reads_the_same_in_a_batch_as_alone(text, zone):
    assert parse_times([USUAL, text], zone, "time")[0].tolist() == [parse_time(USUAL), parse_time(text, zone)]


@pytest.mark.parametrize(
    "text",
    [
        "2027-02-29T09:00:00Z",
        "2027-01-04T09:00:60Z",
        "2027-01-04T25:00:00Z",
        "0000-01-04T09:00:00Z",
        f"{USUAL} {USUAL}",
        "",
    ],
)
def test_a_wrong_time_in_a_batch_is_refused_with_its_row(text):
    _, (rejection,) = parse_times([USUAL, USUAL, text], "UTC", "time")
    assert rejection.rows == [2]
