"""Streams for the page to show."""

import numpy as np

from tests.support.streams import hour

SETTINGS = """
[defaults]
method = "rolling"
[streams.shops]
levels = [0.8, 0.9]
[streams.ceiling]
sides = "upper"
"""


def load(service, stream, rows):
    """Each row is a prediction with its outcome, if it has one, which is known straight after."""
    events = []
    for row in rows:
        events.append({"prediction": {name: value for name, value in row.items() if name != "outcome"}})
        if "outcome" in row:
            events.append({"outcome": {name: row[name] for name in ("series", "id", "time", "outcome") if name in row}})
    service.post(f"/v1/streams/{stream}/events", events)


def shops(hours=400):
    """Three series. Errors are larger on promotion, and the last two hours are pending."""
    rng = np.random.default_rng(0)
    for step in range(hours):
        for series in ("north", "south", "west"):
            offer = rng.random() < 0.15
            row = {"series": series, "time": hour(step), "horizon": 1 + step % 2, "prediction": 10.0}
            row["labels"] = {"offer": "yes" if offer else "no"}
            yield row | ({"outcome": rng.normal(10, 6 if offer else 1)} if step < hours - 2 else {})


def decaying(rows=900):
    """The errors grow without end from two thirds on, so the coverage alarm fires."""
    rng = np.random.default_rng(1)
    for step in range(rows):
        yield {"time": hour(step), "prediction": 0.0, "outcome": rng.normal(max(step - rows * 2 // 3, 0) / 20)}


def weather(rows=200):
    rng = np.random.default_rng(2)
    for step in range(rows):
        chances = dict(zip(("rain", "snow", "sun"), rng.dirichlet([1, 1, 1]).tolist(), strict=True))
        yield {
            "id": str(step),
            "probabilities": chances,
            "outcome": str(rng.choice(list(chances), p=[*chances.values()])),
        }
