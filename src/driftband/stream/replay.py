"""The one replay: take an engine through predictions and settlements, in a given order.

An import goes through it with new rows. A rebuild, a replica that has fallen behind and a monitor that unlearns go
through it with stored ones.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from driftband.engine.arrays import Array, Integers, locate
from driftband.engine.batch import Predictions, interleave
from driftband.engine.calibrator import Tickets
from driftband.engine.issued import Issued
from driftband.stream.engine import Engine
from driftband.stream.store import Lookup
from driftband.stream.stored import SettingsVersions, Stored, overlay
from driftband.stream.verdicts import Judgement, judge

TakeTickets = Callable[[Integers, Tickets], None]


class Settlements(NamedTuple):
    """Predictions that settle, in order. At one place, an issue comes before them."""

    numbers: Integers
    outcomes: Array
    known_at: Integers
    places: Integers


class Replayed(NamedTuple):
    issued: Issued  # For the new predictions.
    events: Integers
    waiting: Integers  # The numbers of the new predictions that have not settled,
    tickets: Tickets  # and their tickets.


def replay(
    engine: Engine, rows: Predictions, numbers: Integers, places: Integers, settlements: Settlements, take: TakeTickets
) -> Replayed:
    """The first rows are issued at `places`. The others were issued earlier, and `take` gives their tickets."""
    count, settling = len(places), locate(settlements.numbers, numbers)
    outcomes, tickets = engine.calibrator.no_outcomes(len(rows)), engine.calibrator.blank_tickets(len(rows))
    outcomes[settling] = settlements.outcomes
    take(numbers[count:], tickets[count:])
    events = interleave(np.arange(count), places, settling, settlements.places)
    issued = engine.replay(rows, outcomes, events, tickets)
    waiting = np.setdiff1d(np.arange(count), settling)
    return Replayed(issued[:count], events, numbers[waiting], tickets[waiting])


def replay_stored(
    store: Lookup,
    engine: Engine,
    editions: SettingsVersions,
    new: Stored,
    settlements: Settlements,
    take: TakeTickets,
    as_revised: bool = True,
) -> tuple[Judgement, Integers, Tickets]:
    """Repeat a stretch of the recorded order, for the calibrator and the alarms. Its places are positions in that.

    Returns the judgement of what settled, and the numbers and tickets of the new predictions that still wait.
    """
    stored = Stored.concat([new, store.load(settlements.numbers[~np.isin(settlements.numbers, new.number)])])
    settled = stored[locate(settlements.numbers, stored.number)]
    outcomes = overlay(settlements.outcomes, settled.revised if as_revised else settled.learned)
    waiting, tickets = stored.number, engine.calibrator.blank_tickets(0)
    if len(stored):
        *_, waiting, tickets = replay(
            engine, stored.predictions, stored.number, new.settled_before, settlements._replace(outcomes=outcomes), take
        )
    judgement = judge(settled, outcomes, editions)
    judgement.watch(engine, settlements.places, settlements.known_at, store)
    return judgement, waiting, tickets
