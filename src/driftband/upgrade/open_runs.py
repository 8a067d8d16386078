"""In 0.2.0, each series had a table row with room for all the runs that could ever be open at once."""

import numpy as np

from driftband.engine.answers.open_runs import FIRST, ISSUED_AT, NEXT, ROWS
from driftband.engine.state import Arena, State, Table
from driftband.model.settings import Span, StreamSettings
from driftband.upgrade import OldTable

TABLES = {f"{name}.{part}" for name in ("joint.open", "alarm_runs") for part in ("entries", "largest")}


def convert(old: dict[str, OldTable], state: State, settings: StreamSettings) -> None:
    for name in {table.rpartition(".")[0] for table in TABLES & old.keys()}:
        series, arena = state.tables.get(f"{name}.series"), state.tables.get(f"{name}.runs")
        keys = old[f"{name}.entries"].keys
        if not (isinstance(series, Table) and isinstance(arena, Arena) and settings.joint):
            continue
        shape = len(keys), 33 + 4 * Span.of(settings.joint).steps, -1
        entries = np.frombuffer(old[f"{name}.entries"].records, np.int64).reshape(shape)
        largest = np.frombuffer(old[f"{name}.largest"].records, np.float32).reshape(shape)
        # An entry was today's without NEXT and the values. A series' first one only counted its rows.
        for key, own, values in zip(keys, entries, largest, strict=True):
            slot = series.slot(key, write=True)
            series.records[slot, ROWS] = own[0, 2]
            for place in np.flatnonzero(own[:, 1]).tolist():
                record = np.concatenate(
                    [np.zeros(ISSUED_AT, np.int64), own[place], values[place].astype(float).view(np.int64)]
                )
                record[NEXT], start = series.records[slot, FIRST], arena.extend(len(record))
                arena.values.view(np.int64)[start : start + len(record)] = record
                series.records[slot, FIRST] = start + len(record)
