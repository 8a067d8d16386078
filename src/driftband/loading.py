"""From a frame, a file or records to a history that is safe to replay."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from driftband.analysis.look_ahead import refuse_unknown_lead
from driftband.model.settings import StreamSettings
from driftband.tables.columns import read_columns
from driftband.tables.frames import read_frame
from driftband.tables.history import History, history_of
from driftband.tables.reading import from_records


def to_history(data: Any, settings: StreamSettings, options: Mapping[str, Any]) -> History:
    """A checked history from a frame, a file or a list of records. A `History` has been checked already."""
    if isinstance(data, History):
        return data
    table, hints = read_frame(
        from_records(dict(enumerate(data)), "", "row") if isinstance(data, list) else data, options
    )
    columns = read_columns(table, settings, hints, skip=True)
    del table  # So that the text of a large file can be let go.
    columns = replace(columns, table=columns.table.compacted())
    history = history_of(columns, settings.timezone)
    refuse_unknown_lead(history, settings)
    return history
