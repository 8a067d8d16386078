"""Small histories for tests of the service."""

from datetime import UTC, datetime, timedelta

import numpy as np

from driftband.stream.stored import PENDING
from driftband_daemon.ledger import bulk, tickets

ROLLING = '[defaults]\nmethod = "rolling"\n'


def hour(step):
    return (datetime(2026, 1, 1, tzinfo=UTC) + timedelta(hours=step)).isoformat().replace("+00:00", "Z")


def teach(service, errors, stream="s", prefix="taught", **fields):
    """Settle predictions of 0 with these errors."""
    ids = [f"{prefix}{index}" for index in range(len(errors))]
    service.predict(stream, [{"id": id, "prediction": 0} | fields for id in ids])
    series = {"series": fields["series"]} if "series" in fields else {}
    service.observe(stream, [{"id": id, "outcome": error} | series for id, error in zip(ids, errors, strict=True)])


def bounds(reply):
    return [[interval["lower"], interval["upper"]] for interval in reply["intervals"]]


def rounds(count, series=3, seed=0):
    """For each hour, the outcomes that become known, late and shuffled, and then forecasts for the next two hours."""
    rng = np.random.default_rng(seed)
    names = [f"s{index}" for index in range(series)]
    delays = rng.integers(0, 4, (count, series))
    for step in range(count):
        due = np.argwhere(np.arange(count)[:, None] + delays == step)
        outcomes = [
            {"series": names[index], "time": hour(time), "outcome": round(rng.normal(index, 1 + step / 20), 3)}
            for time, index in rng.permutation(due).tolist()
            if time
        ]
        predictions = [
            {"series": name, "time": hour(step + horizon), "horizon": horizon, "prediction": round(rng.normal(), 3)}
            for name in names
            for horizon in (1, 2)
        ]
        yield outcomes, predictions


def play(service, steps, stream="s"):
    """Send rounds, and return every reply."""
    replies = []
    for outcomes, predictions in steps:
        service.observe(stream, outcomes)
        replies += service.predict(stream, predictions)
    return replies


def checkpoint(service, stream="s"):
    """The pages and the pending tickets in force, without what differs between generations."""

    def read(stream):
        stream.save_state()
        statement = "SELECT name, number, data FROM pages WHERE stream = ? AND generation = ?"
        pages = sorted(map(tuple, bulk.run(stream.connection, statement, stream.id, stream.head.generation)))
        held = stream.find(tickets.holders(stream.connection, stream.head))
        pending = held.number[(held.missed == PENDING) & (held.void == 0)]
        data = stream.engine().calibrator.blank_tickets(len(pending))
        tickets.read(stream.connection, stream.head, pending, data)
        return pages, pending.tolist(), data.tobytes()

    return service.service.writer.run(stream, read)


def sql(service, statement, *values):
    with service.database.write() as connection:
        return [tuple(row) for row in bulk.run(connection, statement, *values)]
