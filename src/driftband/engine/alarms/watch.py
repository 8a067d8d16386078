"""Runs a stream's alarms over its settled predictions."""

import numpy as np

from driftband.engine.alarms.signals import Change, GroupCoverage, Observed, Settled
from driftband.engine.batch import Kind
from driftband.engine.state import State
from driftband.settings import StreamSettings


class Watch:
    def __init__(self, settings: StreamSettings, kind: Kind, state: State) -> None:
        self.settings = settings

    def observe(self, settled: Settled) -> Observed:
        """Take in settled predictions. The result does not depend on how they are cut into batches."""
        return Observed(np.zeros(len(settled.outcomes), np.uint8), [])

    def firing(self) -> list[Change]:
        """What is firing now, with the present evidence."""
        return []

    def groups(self, dimension: str, most: int) -> list[GroupCoverage]:
        """Recent coverage at each level for the `most` busiest values of `horizon` or `label_<name>`."""
        return []
