"""Each level's counters: for the whole stream and, where predictions name models, for each model."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection, literal, null, select

from driftband.engine.arrays import Integers
from driftband.stream.tally import Tally, to_entries
from driftband_daemon.ledger import bulk
from driftband_daemon.ledger.schema import model_tallies, models, tallies


class Figures(NamedTuple):
    covered: int = 0
    below: int = 0
    above: int = 0
    outside: int = 0
    recent_settled: int = 0
    recent_coverage: float | None = None
    recent_width: float | None = None
    recent_unbounded: float | None = None
    corrections: bytes | None = None

    def first_judged(self) -> list[int]:
        """The four counts without what revisions, voids and erasures have changed. They never fall."""
        counts: list[int] = (np.array(self[:4]) - _corrections(self.corrections)).tolist()
        return counts


class Use(NamedTuple):
    """Of one model."""

    settled: int  # It never falls.
    last_settled_at: int


def load(connection: Connection, stream: int, model: str | None = None) -> defaultdict[float, Tally]:
    """By level: of one model, or of the whole stream."""
    source = "tallies WHERE stream = ?" if model is None else "model_tallies WHERE stream = ? AND model = ?"
    statement = f'SELECT level, covered, below, above, outside, corrections, "last", minutes FROM {source}'
    loaded: defaultdict[float, Tally] = defaultdict(Tally)
    for level, *verdicts, corrections, last, minutes in bulk.run(
        connection, statement, stream, *[model] * (model is not None)
    ):
        loaded[level] = Tally(np.array(verdicts), to_entries(last), to_entries(minutes), _corrections(corrections))
    return loaded


def save(connection: Connection, stream: int, model: str | None, level: float, tally: Tally) -> None:
    figures = Figures._make([*tally.verdicts.tolist(), *tally.recent(), tally.corrections.astype("<i8").tobytes()])
    row = figures._asdict() | {"stream": stream, "level": level}
    row |= {"last": tally.last.tobytes(), "minutes": tally.minutes.tobytes()}
    bulk.upsert(connection, *((tallies, 1, row) if model is None else (model_tallies, 1, row | {"model": model})))


def start_models(connection: Connection, stream: int, use: Use) -> None:
    """All that has settled so far was predicted by the model without a name."""
    rows = select(literal(""), *tallies.c).filter_by(stream=stream)
    connection.execute(model_tallies.insert().from_select(["model", *tallies.c.keys()], rows))
    if use.settled:
        add_use(connection, stream, "", use)


def add_use(connection: Connection, stream: int, model: str, use: Use) -> None:
    statement = (
        "INSERT INTO models (stream, model, settled, last_settled_at) VALUES (?, ?, ?, ?) ON CONFLICT (stream, model)"
        " DO UPDATE SET settled = models.settled + excluded.settled, last_settled_at = excluded.last_settled_at"
    )
    bulk.run(connection, statement, stream, model, *use)


def delete_model(connection: Connection, stream: int, model: str) -> None:
    for table in (models, model_tallies):
        connection.execute(table.delete().filter_by(stream=stream, model=model))


def uses(connection: Connection, stream: int | None = None) -> defaultdict[int, dict[str, Use]]:
    """By stream and model, the latest used first: for all streams, or for the one given."""
    query = select(models).order_by(models.c.last_settled_at.desc(), models.c.model)
    found: defaultdict[int, dict[str, Use]] = defaultdict(dict)
    for number, model, *use in connection.execute(query if stream is None else query.filter_by(stream=stream)):
        found[number][model] = Use(*use)
    return found


def figures(connection: Connection, stream: int | None = None) -> dict[tuple[int, str | None, float], Figures]:
    """By stream, model and level: for all streams, or for the one given. The model None is the whole stream."""
    found: dict[tuple[int, str | None, float], Figures] = {}
    for table, model in ((tallies, null()), (model_tallies, model_tallies.c.model)):
        query = select(table.c.stream, model, table.c.level, *(table.c[name] for name in Figures._fields))
        rows = connection.execute(query if stream is None else query.where(table.c.stream == stream))
        found |= {(number, name, level): Figures(*values) for number, name, level, *values in rows}
    return found


def _corrections(data: bytes | None) -> Integers:
    return np.frombuffer(data or bytes(32), "<i8").copy()
