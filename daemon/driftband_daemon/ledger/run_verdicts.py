"""The verdicts of whole runs under joint bands. Each is kept on the run's last step, and changes with the tallies."""

import numpy as np
from sqlalchemy import Connection

from driftband.engine.arrays import Integers
from driftband.stream.stored import Stored
from driftband.stream.verdicts import Judgement
from driftband_daemon.ledger import block_counts, numbered
from driftband_daemon.ledger.schema import predictions


def write(connection: Connection, stream: int, judgement: Judgement, *, counted: bool = True) -> None:
    """Keep the verdicts of the runs among what `runs.counted` gave. Those that are no longer `counted` lose theirs."""
    joint = [edition for edition, settings in judgement.editions.items() if settings.joint]
    if not joint:
        return
    whole = judgement[np.flatnonzero(np.isin(judgement.stored.edition, joint))]
    numbers = whole.stored.number
    block_counts.forget(connection, stream, numbers)
    for value in set(whole.missed.tolist()):
        own, verdict = numbers[whole.missed == value], value if counted else None
        numbered.update(connection, predictions, "run_missed = ?", {"stream": stream}, own, verdict)


def over_steps(connection: Connection, stream: int, stored: Stored) -> Integers:
    """The `missed` of these predictions, with the run's in place of each last step's own."""
    runs = dict(numbered.select(connection, predictions, ["number", "run_missed"], {"stream": stream}, stored.number))
    pairs = zip(map(runs.get, stored.number.tolist()), stored.missed.tolist(), strict=True)
    return np.array([step if run is None else run for run, step in pairs], np.int64)
