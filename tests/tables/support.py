"""Short ways to read a table in a test."""

import numpy as np
import polars as pl

from driftband.model.config import stream_settings
from driftband.stream.columns import from_batch
from driftband.tables.frames import read_frame
from driftband.tables.history import read_history
from driftband.tables.table import Table, to_hints


def read(path, settings=None, **hints):
    table, hints = read_frame(path, hints)
    return read_history(table, stream_settings(**settings or {}), hints)


def history_of(columns, /, settings=None, **hints):
    return read_history(Table(pl.DataFrame(columns)), stream_settings(**settings or {}), to_hints(hints))


def content(history):
    """All that a method is given, in a form that can be compared."""
    outcomes = [None if value != value else value for value in history.outcomes.tolist()]
    return from_batch(history.predictions), outcomes, history.order.events.tolist()


def story(history):
    """The events as `+row` for an issue and `-row` for a settling."""
    return " ".join(f"+{event}" if event >= 0 else f"-{~event}" for event in history.order.events.tolist())


def panel(steps=40, seed=0):
    """Three series at three horizons. Outcomes come late and out of order, and the last ones are pending."""
    rng = np.random.default_rng(seed)
    truth, delay = rng.normal(0, 5, (3, steps + 3)).round(3), rng.integers(0, 4, (3, steps + 3))

    def hour(step):
        return f"{np.datetime64('2026-01-01T00:00:00') + np.timedelta64(step, 'h')}Z"

    return pl.DataFrame(
        {
            "series": name,
            "time": hour(step + horizon),
            "horizon": horizon,
            "issued_at": hour(step),
            "known_at": hour(step + horizon + delay[index, step + horizon]),
            "prediction": rng.normal(),
            "outcome": truth[index, step + horizon] if step + horizon < steps else None,
            "label_shift": "day" if step % 24 < 12 else "night",
            "feature_load": rng.random(),
        }
        for step in range(steps)
        for index, name in enumerate(["north", "south", "007"])
        for horizon in (1, 2, 3)
    )
