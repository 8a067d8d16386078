"""Tables as files."""

from pathlib import Path

import polars as pl


def write_table(frame: pl.DataFrame, path: Path) -> None:
    frame.write_csv(path)
