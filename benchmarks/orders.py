"""An app that predicts delivery times, and the incidents that it can have. The drill and the tests share it.

Orders are independent, in five regions, with lognormal errors. Each outcome is known after its order's own duration,
so they settle out of order. Time is counted in orders: one is placed at each tick.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl

REGIONS = np.array(["north", "south", "east", "west", "centre"])
BRIEF = 200  # Orders in a passing incident.


class Orders(NamedTuple):
    region: np.ndarray
    prediction: np.ndarray
    outcome: np.ndarray  # As it is reported. NaN if it never is.
    known: np.ndarray  # The tick at which it is.
    start: int  # The first order of the incident.
    model: np.ndarray

    def frame(self, per_second: float = 10) -> pl.DataFrame:
        """For a backtest."""
        rows = np.arange(len(self.region))
        issued, known = (
            np.datetime64("2026-01-05", "us") + (t * 1e6 / per_second).astype(int) for t in (rows, self.known)
        )
        columns = {"id": rows, "label_region": self.region, "prediction": self.prediction, "issued_at": issued}
        columns |= {"model": self.model} if any(self.model) else {}
        return pl.DataFrame(columns | {"outcome": self.outcome, "known_at": known}, nan_to_null=True)


def _scale(factor: float, length: int | None = None, region: str | None = None) -> Callable[[Orders], None]:
    def incident(orders: Orders) -> None:
        rows = slice(orders.start, length and orders.start + length)
        orders.outcome[rows] *= np.where(orders.region[rows] == region, factor, 1) if region else factor

    return incident


def _deploy(share: float, factor: float) -> Callable[[Orders], None]:
    """A new model takes this share of the orders, with errors so many times as large."""

    def incident(orders: Orders) -> None:
        rows = np.arange(orders.start, len(orders.model), round(1 / share))
        orders.model[rows] = "v2"
        orders.outcome[rows] += (factor - 1) * (orders.outcome - orders.prediction)[rows]

    return incident


def _lose_worst(orders: Orders) -> None:
    errors = np.abs(orders.outcome - orders.prediction)[orders.start :]
    orders.outcome[orders.start :][errors > np.quantile(errors, 0.7)] = np.nan


def _copy(orders: Orders) -> None:
    orders.outcome[orders.start :] = orders.prediction[orders.start :]


class Incident(NamedTuple):
    stage: Callable[[Orders], None]
    alarms: str  # One of these must fire, with the subject if there is one.
    subject: str | None = None

    def is_told_by(self, alert) -> bool:
        return alert.alarm in self.alarms.split() and (self.subject or "") in alert.subject


INCIDENTS = {
    "healthy": Incident(lambda orders: None, ""),
    "brief-x60": Incident(_scale(60, BRIEF), "coverage"),
    "lasting-x60": Incident(_scale(60), "coverage"),
    "bias-30": Incident(_scale(1.3), "drift"),
    "bias-40": Incident(_scale(1.4), "drift"),
    "region-x2": Incident(_scale(2, region="east"), "group drift", "label_region east"),
    "region-x60": Incident(_scale(60, region="east"), "group", "label_region east"),
    "cutover-x3": Incident(_deploy(1, 3), "drift", "model v2"),
    "canary-x3": Incident(_deploy(0.1, 3), "drift", "model v2"),
    "cutover-as-good": Incident(_deploy(1, 1), ""),
    "worst-lost": Incident(_lose_worst, "overdue"),
    "region-lost": Incident(_scale(np.nan, region="east"), "overdue", "label_region east"),
    "copied": Incident(_copy, "drift"),
}


def simulate(incident: str, healthy: int, after: int, in_flight: int, seed: int) -> Orders:
    """The incident starts when about `healthy` outcomes are known, and `after` more orders follow."""
    rng, start = np.random.default_rng(seed), healthy + in_flight
    rows = start + after
    region = rng.integers(len(REGIONS), size=rows)
    prediction = (24 + 3 * region) * rng.lognormal(0, 0.3, rows)
    minutes = prediction * rng.lognormal(0, 0.25, rows)
    known = np.arange(rows) + minutes / minutes.mean() * in_flight
    orders = Orders(REGIONS[region], prediction, minutes, known, start, np.full(rows, "", "U2"))
    INCIDENTS[incident].stage(orders)
    orders.outcome[known > rows] = np.nan  # Still on their way at the end.
    return orders
