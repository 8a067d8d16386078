"""A user's database with a table of forecasts and one of sales, and a stream that pulls from it."""

import json

from sqlalchemy import NullPool, create_engine, make_url, text

from driftband_daemon.sources.pull import Lease, pull
from tests.support.streams import ROLLING, hour

PREDICTIONS = "SELECT * FROM forecasts WHERE issued_at >= :since ORDER BY issued_at, series, horizon, id"
OUTCOMES = "SELECT * FROM sales WHERE known_at >= :since OR known_at IS NULL"


class Warehouse:
    def __init__(self, url):
        self.url, self.is_sqlite = url, url.startswith("sqlite")
        self._engine = create_engine(
            url if self.is_sqlite else make_url(url).set(drivername="postgresql+psycopg"), poolclass=NullPool
        )
        target = "id text, series text, time timestamptz"
        self.run(f"CREATE TABLE forecasts ({target}, horizon int, issued_at timestamptz, prediction float8)")
        self.run(f"CREATE TABLE sales ({target}, known_at timestamptz, outcome float8)")

    def run(self, statement, rows=None):
        with self._engine.begin() as connection:
            result = connection.execute(text(statement), rows)
            return result.all() if result.returns_rows else None

    def add(self, table, rows):
        names = sorted(set().union(*rows))
        statement = f"INSERT INTO {table} ({', '.join(names)}) VALUES ({', '.join(f':{name}' for name in names)})"
        self.run(statement, [dict.fromkeys(names) | row for row in rows])

    def forecast(self, steps, prediction=0):
        self.add("forecasts", [{"time": hour(s + 1), "issued_at": hour(s), "prediction": prediction} for s in steps])

    def sell(self, steps, outcome=1):
        self.add("sales", [{"time": hour(s + 1), "known_at": hour(s + 1), "outcome": outcome} for s in steps])

    def settings(self, stream="", **source):
        return source_settings(stream, **{"url": self.url} | source)


def source_settings(stream="", name="s", defaults=ROLLING, **source):
    source = {"predictions": PREDICTIONS, "outcomes": OUTCOMES} | source
    lines = "".join(f"{key} = {json.dumps(value)}\n" for key, value in source.items())
    return f"{defaults}[streams.{name}]\n{stream}\n[streams.{name}.source]\n{lines}"


def lease_of(service, name="s"):
    return Lease(service.service.writer, name, service.service.settings.stream(name).source)


def pulled(service, name="s"):
    """Pull once, on a service that has no schedule, and return the status."""
    pull(lease_of(service, name), at_once=True)
    return service.status(name)


def counts(status):
    return status["predictions"], status["settled"], status["unmatched"]


def problems(status):
    return [row["problem"] for row in status["source"]["latest_bad_rows"]]
