"""Python's values become the same plain ones, whichever library made them."""

import enum
import math
import uuid
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from driftband import InputError
from driftband.model.rows import plain, to_rows


@dataclass
class Order:
    id: object
    prediction: object


@pytest.mark.parametrize(
    ("value", "wanted"),
    [
        (Decimal("2.50"), 2.5),
        (Decimal("12345678901234567890"), 12345678901234567890),
        (Decimal("1E+999999"), math.inf),
        (np.float32(0.5), 0.5),
        (np.longdouble("inf"), math.inf),
        (np.int8(3), 3),
        (np.str_("a"), "a"),
        (np.array([0.8, 0.9]), [0.8, 0.9]),
        (np.datetime64("2027-01-04T09:00", "ns"), "2027-01-04T09:00:00.000000"),
        (np.datetime64("NaT", "s"), None),
        (pd.Timestamp("2027-01-04T09:00Z"), "2027-01-04T09:00:00+00:00"),
        (pd.NaT, None),
        (pd.NA, None),
        (datetime(2027, 1, 4, 9, tzinfo=UTC), "2027-01-04T09:00:00Z"),
        (date(2027, 1, 4), "2027-01-04"),
        (uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        (enum.StrEnum("Zone", ["north"]).north, "north"),
        ({np.int64(1): Decimal("0.5"), 2.0: 0.5}, {"1": 0.5, "2": 0.5}),
        (Order(np.int64(1), Decimal("1.5")), {"id": 1, "prediction": 1.5}),
    ],
    ids=repr,
)
def test_plain(value, wanted):
    assert repr(plain(value)) == repr(wanted)


@pytest.mark.parametrize("data", [[{"prediction": object()}], [{"labels": {(1, 2): "a"}}], 3, [3], "text"])
def test_what_is_no_row_is_refused(data):
    with pytest.raises(InputError, match="expected a dict"):
        to_rows(data)
