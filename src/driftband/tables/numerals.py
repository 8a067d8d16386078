"""Cells that hold numbers."""

from collections.abc import Mapping

import polars as pl

from driftband.errors import InputError
from driftband.tables.cells import BLANKS


class Numerals:
    def __init__(self, columns: Mapping[str, pl.Series], decimal: str | None) -> None:
        self.values = {}
        for field, column in columns.items():
            numbers = column.cast(pl.Float64, strict=False)
            bad = (numbers.is_null() & column.is_not_null()) | numbers.is_infinite()
            if bad.any() and (bad := bad & ~column.cast(pl.String).str.to_lowercase().is_in(BLANKS)).any():
                raise InputError("is not a finite number", field=field, row=bad.arg_true()[0])
            self.values[field] = numbers
