"""Tries a source as a pull would, on its first rows, and stores nothing."""

import threading

from msgspec import Struct

from driftband.engine.batch import Kind
from driftband.settings import Settings
from driftband_daemon.sources.cursors import BEGINNING
from driftband_daemon.sources.errors import SourceError
from driftband_daemon.sources.queries import fetch
from driftband_daemon.sources.rows import read_frames


class Trial(Struct):
    """The good rows among each query's first, and some of the bad ones by name."""

    predictions: int
    outcomes: int
    bad_rows: list[str]


def try_sources(settings: Settings, kinds: dict[str, Kind | None]) -> dict[str, Trial]:
    """By stream. `kinds` are those of the streams that exist. Raises one error that names every source that fails."""
    trials, failures = {}, []
    for name, stream in settings.streams.items():
        if stream.source:
            try:
                since = dict.fromkeys(("predictions", "outcomes"), BEGINNING)
                frames = fetch(stream.source, stream.timezone, since, threading.Event(), sample=True)
                predictions, outcomes = read_frames(frames, stream, kinds.get(name))
            except SourceError as error:
                failures.append(f"`streams.{name}.source`: {error}")
            else:
                bad_rows = predictions.faults.named + outcomes.faults.named
                trials[name] = Trial(len(predictions.rows), len(outcomes.rows), bad_rows)
    if failures:
        raise SourceError("; ".join(failures))
    return trials
