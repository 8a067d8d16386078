"""Files as tables."""

from pathlib import Path

import numpy as np
import polars as pl

from driftband.tables.layouts import Hints
from driftband.tables.table import Table


def read_table(path: Path, hints: Hints) -> Table:
    frame = pl.read_csv(path, infer_schema=False)
    return Table(frame, str(path), np.arange(frame.height) + 2, "line")
